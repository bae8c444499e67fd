"""The real coding agents, started by `dunlin launch`, each mend a script in three tool calls.

The model's tokens are scripted (see script.c), and all else is real. Each agent runs with an empty
environment and a fresh home, in namespaces where loopback is the only network and nothing outlives the test.
scripts/install-agents fills the folder `agents` in the build, or the one that $DUNLIN_AGENTS names.
"""

import itertools
import json
import os
import subprocess
from pathlib import Path

import pytest
from hybrid import write_hybrid

PATIENCE = 600
CONTEXT = "96K"
TASK = "Mend the greeting in greet.sh, and run it."
BROKEN = '# marker 5e1f\necho "Helo, $((6 * 7))"\n'
MENDED = BROKEN.replace("Helo", "Hello")
ANSWER = "It greets properly now."
# "<|im_start|>assistant\n<think>\n" ends a prompt. An agent that rewrites the reply is read again from there.
HEADER_TOKENS = 5
RUN = "sh greet.sh"

SEALED = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
SESSION = 'ip link set lo up && "$0" "$@"; status=$?; "$0" stop; exit $status'
QUIET = {
    "DISABLE_TELEMETRY": "1",
    "DISABLE_ERROR_REPORTING": "1",
    "DISABLE_AUTOUPDATER": "1",
    "PI_OFFLINE": "1",
    "PI_SKIP_VERSION_CHECK": "1",
    "PI_TELEMETRY": "0",
    **{
        f"OPENCODE_DISABLE_{feature}": "1"
        for feature in ["AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "SHARE"]
    },
}
QUIET_CODEX = [
    word
    for setting in [
        "check_for_update_on_startup=false",
        "analytics.enabled=false",
        "feedback.enabled=false",
        'otel.metrics_exporter="none"',
        "features.plugins=false",
    ]
    for word in ["-c", setting]
]

# What makes each agent do one task and leave, with the right to use its tools.
ARGUMENTS = {
    "claude": ["-p", TASK, "--allowedTools", "Read,Edit,Bash"],
    "codex": [*QUIET_CODEX, "exec", "--skip-git-repo-check", "--sandbox", "workspace-write", TASK],
    "opencode": ["run", TASK],
    "pi": ["-p", TASK],
    "hermes": ["chat", "--quiet", "--query", TASK],
}

# Settings of the user's own that would send the agent elsewhere, if they were not outranked.
ELSEWHERE = "http://127.0.0.1:9"
OWN_SETTINGS = {
    "claude": (".claude/settings.json", json.dumps({"env": {"ANTHROPIC_BASE_URL": ELSEWHERE}})),
    "codex": (".codex/config.toml", 'model = "another"\nmodel_provider = "openai"\n'),
    "opencode": (
        ".config/opencode/opencode.json",
        json.dumps({"$schema": "https://opencode.ai/config.json", "agent": {"build": {"model": "an/other"}}}),
    ),
    "pi": (".pi/agent/settings.json", json.dumps({"defaultProvider": "openai", "defaultModel": "another"})),
    "hermes": (".hermes/config.yaml", f"model:\n  provider: custom\n  base_url: {ELSEWHERE}/v1\n"),
}


def tool_calls(agent, path):
    """To read the file, to mend it and to run it, each in the agent's own tools."""
    old, new = BROKEN.splitlines()[1], MENDED.splitlines()[1]
    patch = f"*** Begin Patch\n*** Update File: greet.sh\n@@\n-{old}\n+{new}"
    return {
        "claude": [
            ("Read", {"file_path": path}),
            ("Edit", {"file_path": path, "old_string": "Helo", "new_string": "Hello"}),
            ("Bash", {"command": RUN, "description": "Run it", "timeout": 60000}),
        ],
        "codex": [
            ("exec_command", {"cmd": "cat greet.sh"}),
            ("exec_command", {"cmd": f"apply_patch <<'END'\n{patch}\n*** End Patch\nEND"}),
            ("exec_command", {"cmd": RUN, "yield_time_ms": 30000}),
        ],
        "opencode": [
            ("read", {"filePath": path}),
            ("edit", {"filePath": path, "oldString": "Helo", "newString": "Hello"}),
            ("bash", {"command": RUN, "timeout": 60000}),
        ],
        "pi": [
            ("read", {"path": path}),
            ("edit", {"path": path, "edits": [{"oldText": "Helo", "newText": "Hello"}]}),
            ("bash", {"command": RUN, "timeout": 60}),
        ],
        "hermes": [
            ("read_file", {"path": path}),
            ("patch", {"mode": "replace", "path": path, "old_string": "Helo", "new_string": "Hello"}),
            ("terminal", {"command": RUN, "timeout": 60}),
        ],
    }[agent]


def spell_call(name, arguments):
    values = {key: value if isinstance(value, str) else json.dumps(value) for key, value in arguments.items()}
    parameters = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in values.items())
    return f"<tool_call>\n<function={name}>\n{parameters}</function>\n</tool_call>"


def write_script(path, record, calls):
    """Turn 0 answers side requests, such as for a title. Turns 2 and 4 need a tool's real output."""
    read, mend, run = (spell_call(*call) for call in calls)
    turns = [
        ([], "A title.", "Mend a greeting"),
        ([TASK], "I must see the file first.", read),
        (["marker 5e1f"], "A letter is missing.", f"I will add the letter.\n\n{mend}"),
        (["I will add the letter."], "Now to try it.", run),
        (["Hello, 42"], "That is right.", ANSWER),
    ]
    cued = [{"after": cues and ["<tools>", *cues], "think": think, "say": say} for cues, think, say in turns]
    path.write_text(json.dumps({"record": str(record), "turns": cued}))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_hybrid(tmp_path_factory.mktemp("hybrid"))


@pytest.fixture(scope="module")
def search_path(build_dir):
    """Only the agents that were installed for this test, never the user's own."""
    folder = Path(os.environ.get("DUNLIN_AGENTS", build_dir / "agents")).resolve()
    folders = [folder / "node_modules/.bin", folder / "node/bin", folder / "hermes/bin"]
    for agent in ARGUMENTS:
        assert any((place / agent).exists() for place in folders), f"no {agent}: run `make test-agents`"
    return ":".join([*map(str, folders), "/usr/sbin:/usr/bin:/sbin:/bin"])


@pytest.mark.parametrize("agent", ARGUMENTS)
def test_an_agent_finishes_a_task_and_every_later_turn_reuses_the_one_before(
    program, model, search_path, tmp_path, agent
):
    home, project, record = tmp_path / "home", tmp_path / "project", tmp_path / "record.jsonl"
    own_settings = home / OWN_SETTINGS[agent][0]
    own_settings.parent.mkdir(parents=True)
    own_settings.write_text(OWN_SETTINGS[agent][1])
    project.mkdir()
    (project / "greet.sh").write_text(BROKEN)
    write_script(tmp_path / "script.json", record, tool_calls(agent, str(project / "greet.sh")))

    flags = ["--model", model, "--backend", "cpu", "--max-context", CONTEXT, "--port", "0"]
    launch = [program("scripted_dunlin"), "launch", agent, *flags, "--", *ARGUMENTS[agent]]
    result = subprocess.run(
        [*SEALED, "sh", "-c", SESSION, *launch],
        env=QUIET | {"HOME": str(home), "PATH": search_path, "TEST_SCRIPT": str(tmp_path / "script.json")},
        cwd=project,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    log = (home / ".dunlin/logs/server.log").read_text()
    assert (result.returncode, ANSWER in result.stdout) == (0, True), result.stdout + result.stderr + log
    assert (project / "greet.sh").read_text() == MENDED
    assert OWN_SETTINGS[agent][1].strip() in own_settings.read_text()
    assert ": 400: " not in log and ": 500: " not in log, log

    turns = [turn for turn in map(json.loads, record.read_text().splitlines()) if turn["turn"] > 0]
    print(f"\n{agent}: " + ", ".join(f"{turn['reused']} of {turn['prompt']}" for turn in turns))
    assert [turn["turn"] for turn in turns] == [1, 2, 3, 4]
    for earlier, later in itertools.pairwise(turns):
        assert later["reused"] >= earlier["prompt"] - HEADER_TOKENS, log
