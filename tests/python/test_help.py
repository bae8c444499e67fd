"""What the command line says of itself, and the files that come with it."""

import configparser
import json
import plistlib
import re
import subprocess

import pytest
from mock_hub import MockHub, Repository
from person import eventually
from scripted import write_scripted_model
from serving import PATIENCE


@pytest.fixture(scope="module")
def helps(dunlin):
    def ask(*words):
        return subprocess.run([dunlin, *words], env={}, capture_output=True, text=True, check=True).stdout

    assert re.fullmatch(r"dunlin \d+\.\d+\.\d+\n", ask("--version"))
    assert ask("help", "serve") == ask("serve", "--help") == ask("serve", "-h")
    helps = {verb: ask("help", verb) for verb in re.findall(r"^  ([a-z]+)  ", ask("--help"), re.MULTILINE)}
    assert {"launch", "run", "serve", "ps", "logs", "stop", "pull", "ls", "rm", "cache"} <= helps.keys()
    assert "(default: 8080)" in helps["serve"]
    return helps


def flags_in(text):
    return re.findall(r"^  (--[a-z-]+)", text, re.MULTILINE)


def test_every_verb_has_examples_and_the_docs_have_every_flag(helps, repository):
    manual = (repository / "docs" / "cli.md").read_text()
    pages = "".join(page.read_text() for page in (repository / "docs").glob("*.md"))
    for verb, text in helps.items():
        assert f"dunlin {verb}" in text.partition("Examples:")[2]
        assert f"`dunlin {verb}" in manual
        assert [flag for flag in flags_in(text) if f"`{flag}" not in pages] == []


def test_the_man_page_has_every_verb_and_flag(helps, build_dir):
    page = (build_dir / "manual/dunlin.1").read_text()
    assert all(
        re.match(r"\.(TH|SH|SS|TP|PP|nf|fi|nh|ad)\b", line) for line in re.findall(r"(?m)^[.'].*", page)
    )
    sections = {part.split()[0]: part.replace("\\-", "-") for part in page.split(".SS dunlin ")[1:]}
    assert sections.keys() == helps.keys()
    for verb, text in helps.items():
        assert [flag for flag in flags_in(text) if flag not in sections[verb]] == []


@pytest.fixture
def downloaded(person, tmp_path):
    with MockHub() as hub:
        files = write_scripted_model(tmp_path / "model", ["Yes."]).iterdir()
        hub.repositories["owner/model"] = Repository({path.name: path.read_bytes() for path in files})
        person.run("pull", "owner/model", HF_ENDPOINT=hub.url, HF_HUB_OFFLINE="")
    return "owner/model"


def test_dunlin_alone_shows_the_machine_the_models_and_what_to_type(person, request):
    shown = person.run().stdout
    assert re.search(r"Models run on .*, with [\d.]+G of memory", shown)
    assert re.search(r"qwen3.8:27b +[\d.]+ GB +(fits|does not fit)", shown)
    assert "No model is downloaded" in shown and not person.home.exists()
    best = re.search(r"(\S+) +[\d.]+ [GM]B +fits.*the best", shown)[1]
    assert f"dunlin run {best} " in shown and "dunlin launch claude" in shown
    person.run("run", request.getfixturevalue("downloaded"), "Hi")
    shown = person.run().stdout
    assert "owner/model (" in shown and person.servers()[0]["url"] in shown


def test_colour_is_for_a_terminal_that_wants_it(person):
    assert "\x1b" not in person.run("--help", TERM="xterm").stdout
    for variables, bold in [
        ({"TERM": "xterm"}, True),
        ({"TERM": "xterm", "NO_COLOR": "1"}, False),
        ({}, False),
    ]:
        assert ("\x1b[1m" in person.open_terminal("--help", **variables).until("launch")) == bold


def test_every_list_can_be_json(person, downloaded):
    person.run("run", downloaded, "x" * 100, "--foreground", "--quant", "q8")
    assert [model["name"] for model in json.loads(person.run("ls", "--json").stdout)] == [downloaded]
    cache = json.loads(person.run("cache", "--json").stdout)
    assert cache["models"][0]["tokens"] >= 96 and cache["prompts_size"] > 0 and cache["quantized_count"] == 1
    assert json.loads(person.run("cache", "clear", "--json").stdout)["models"] == []


def test_bash_completes_verbs_flags_values_and_models(person, dunlin, helps, downloaded):
    def tab(line):
        script = (
            'eval "$("$0" completions bash)"; COMP_LINE="dunlin $1"; COMP_POINT=${#COMP_LINE}; _dunlin "$0"'
        )
        command = ["/bin/bash", "-c", script + '; echo "${COMPREPLY[@]}"', dunlin, line]
        return subprocess.check_output(command, env=person.env, text=True, timeout=PATIENCE).split()

    assert tab("") == [*helps, "help", "--version"]
    assert set(tab("serve --")) == {*flags_in(helps["serve"]), "--help"}
    assert tab("launch c") == ["claude", "codex"]
    assert tab("chat --backend c") == tab("run --backend=c") == ["cpu", "cuda"]
    assert tab("run --threads 2 ow") == tab("launch pi --model ow") == tab("rm a/b ow") == [downloaded]
    assert tab("pull smollm2:3") == ["360m"]
    assert tab("cache ") == ["clear"]
    assert tab("run owner/model ow") == tab("launch pi -- --") == tab("run --threads ") == tab("fly ") == []


# ---- Settings ----


def test_settings_are_defaults_for_every_verb_that_has_them(person, tmp_path):
    model = write_scripted_model(tmp_path / "my model", ["One", " two", " three"])
    lines = ["\ufeff# Mine", "", f'model = "{model}"', " max-tokens=2 ", "timings = true", "raw = false"]
    person.write_settings("\r\n".join([*lines, "--max-context = 1K", "port = 0"]))
    result = person.run("run", "--model", model, "Hi")
    assert result.stdout == "One two\n" and "context of 1024" in result.stderr and "reused" in result.stderr
    [server] = person.servers()
    process = person.start("run", "--max-tokens", 1)
    assert process.communicate("Hi", timeout=PATIENCE)[0] == "One\n"
    assert person.servers()[0]["pid"] == server["pid"]
    assert "context of 512" in person.run("run", model, "Hi", "--max-context", 512).stderr
    assert person.run("pull").stdout == f"{model}\n"


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_settings_take_any_line_ending_and_a_path_from_the_home(person, ending):
    model = write_scripted_model(person.folder / "mine", ["One"])
    lines = ["# Mine", "", "model = ~/mine"]
    person.write_settings(ending.join(lines))
    assert person.run("pull").stdout == f"{model}\n"
    person.write_settings(ending.join([*lines, "port"]))
    assert "settings, line 4: " in person.refusal("pull")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("prot = 9000", "there is no setting 'prot'; did you mean port?"),
        ("model =", "expected a model's name"),
        ("port 9000", "expected 'name = value'"),
        ("port = high", "--port: expected a whole number"),
        ("timings = yes", "expected true or false"),
        ("api-key = abc", "the API key belongs in the file 'key'"),
    ],
)
def test_a_bad_setting_is_named_with_its_line(person, line, cause):
    person.write_settings(f"# Mine\n{line}\n")
    assert f"{person.home}/settings, line 2: {cause}" in person.refusal("run", "./model", "Hi")
    person.run("stop")


# ---- Units ----


def read_systemd_unit(folder, home):
    unit = configparser.ConfigParser(interpolation=None)
    unit.read(folder / "dunlin.service")
    assert unit["Install"]["WantedBy"] == "default.target" and unit["Service"]["StandardOutput"] == "null"
    name, value = unit["Service"]["Environment"].replace("%h", str(home)).split("=")
    return unit["Service"]["ExecStart"].split(), {name: value}


def read_launchd_unit(folder, home):
    unit = plistlib.loads((folder / "dunlin.plist").read_bytes())
    assert unit["Label"] == "dunlin" and "StandardOutPath" not in unit
    return unit["ProgramArguments"], {}


@pytest.mark.parametrize(
    ("manager", "read"), [("systemd", read_systemd_unit), ("launchd", read_launchd_unit)]
)
def test_a_units_command_serves_any_download_and_stops_for_good(
    person, dunlin, repository, downloaded, manager, read
):
    (person.folder / ".local/bin").mkdir(parents=True)
    (person.folder / ".local/bin/dunlin").symlink_to(dunlin)
    person.write_settings("port = 0\n")
    command, variables = read(repository / "packaging", person.folder)
    with subprocess.Popen(command, env=person.env | variables, stdout=subprocess.DEVNULL) as service:
        try:
            eventually(person.servers)
            assert person.run("run", downloaded, "Hi").stdout == "Yes.\n"
            assert [server["manager"] for server in person.servers()] == [manager]
            person.run("stop")
            assert service.wait(PATIENCE) == 0
        finally:
            service.kill()
