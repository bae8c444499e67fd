"""`dunlin run` on a background server and in its own process, and the chat in a pseudo-terminal."""

import re
import signal
import stat

import pytest
from mock_hub import MockHub, Repository
from person import eventually
from scripted import write_scripted_model
from serving import PATIENCE, serving

BOTH_WAYS = pytest.mark.parametrize("way", [[], ["--foreground"]], ids=["background", "foreground"])


def pids(person):
    return [server["pid"] for server in person.servers()]


def requests(person):
    return [request for server in person.servers() for request in server["status"]["models"][0]["requests"]]


def test_a_second_run_finds_the_model_warm_and_both_ways_say_the_same(person, fixtures_dir):
    words = ["run", fixtures_dir / "qwen3_5", "Why so? é\n", "--backend", "cpu", "--timings", "--seed", 2**52]
    choices = [
        ["--max-tokens", "0.02K", "--temperature", "+.9", "--top-k", 9, "--system", "Be brief."],
        ["--max-tokens", 30, "--top-p", 0.8, "--min-p", 0.01, "--repetition-penalty", 1.3, "--raw"],
        ["--max-tokens", 30, "--presence-penalty", 1, "--reasoning-effort", "high", "--thinking-budget", 4],
    ]
    alone = [person.run(*words, *flags, "--foreground", "--max-cache-disk", 0) for flags in choices]
    assert pids(person) == []
    assert "stays loaded in the background" in person.run(*words, "--max-tokens", 1).stderr
    first = pids(person)
    for flags, expected in zip(choices, alone, strict=True):
        result = person.run(*words, *flags)
        assert result.stdout == expected.stdout != ""
        figures = r"\(\d+ reused\)|at [\d.]+/s|quantizing.*\n"
        assert re.sub(figures, "", result.stderr) == re.sub(figures, "", expected.stderr)
    assert pids(person) == first and len(first) == 1
    assert re.search(r"\([1-9]\d* reused\)", person.run(*words, *choices[0]).stderr)


def test_a_server_is_replaced_when_its_flags_or_its_files_change(person, tmp_path):
    model = write_scripted_model(tmp_path / "model", ["One."])
    seen = []
    for flags, context in [(["--max-context", 64], 64), ([], 4096)]:
        assert f"context of {context} tokens" in person.run("run", model, "Hi", *flags).stderr
        seen += pids(person)
    (model / "chat_template.jinja").unlink()
    for _ in range(2):
        result = person.run("run", model, "Hi")
        assert (result.stdout, "no chat template" in result.stderr) == ("One.\n", True)
    assert len({*seen, *pids(person)}) == len([*seen, *pids(person)]) == 3


def test_downloaded_models_share_one_server(person, tmp_path):
    with MockHub() as hub:
        person.env |= {"HF_ENDPOINT": hub.url, "HF_HUB_OFFLINE": ""}
        for name in ["one", "two"]:
            files = write_scripted_model(tmp_path / name, [f"I am {name}."]).iterdir()
            hub.repositories[f"owner/{name}"] = Repository({path.name: path.read_bytes() for path in files})
        for name in ["one", "two", "one"]:
            assert person.run("run", f"owner/{name}", "Who?").stdout == f"I am {name}.\n"
    [server] = person.servers()
    assert [model["name"] for model in server["status"]["models"]] == ["owner/one", "owner/two"]


def test_a_server_that_will_not_do_is_left_alone(person, dunlin, tmp_path):
    own, other = (write_scripted_model(tmp_path / name, [name]) for name in ["own", "other"])
    with serving(dunlin, own, person.home, key="") as server:
        assert person.run("run", own, "Hi", HTTP_PROXY="http://:", http_proxy="http://:").stdout == "own\n"
        assert pids(person) == [server.process.pid]
        result = person.run("run", other, "Hi")
        assert (result.stdout, "Not using the server" in result.stderr) == ("other\n", True)
        assert len(pids(person)) == 2


def test_a_server_that_cannot_start_gives_its_one_line(person, fixtures_dir, tmp_path):
    (tmp_path / "bad.gguf").write_bytes((fixtures_dir / "qwen3.gguf").read_bytes()[:3000])
    words = ["run", tmp_path / "bad.gguf", "Hi", "--backend", "cpu"]
    assert person.run(*words, status=1).stderr == person.run(*words, "--foreground", status=1).stderr
    assert "truncated" in person.run("logs").stdout and pids(person) == []


@BOTH_WAYS
@pytest.mark.parametrize(("ending", "status"), [("pipe", 1), ("interrupt", -signal.SIGINT)])
def test_an_endless_answer_can_be_ended(person, tmp_path, way, ending, status):
    process = person.start(
        "run", write_scripted_model(tmp_path / "model", ["la "], endless=True), "Sing", *way
    )
    assert process.stdout.read(6) == "la la "
    if ending == "pipe":
        process.stdout.close()
    else:
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=PATIENCE)
    assert process.wait(PATIENCE) == status
    eventually(lambda: requests(person) == [])


# ---- A chat ----


@pytest.fixture
def chat(person, tmp_path):
    def chat(script, *flags, endless=False, **variables):
        model = tmp_path / "model"
        if not model.exists():
            write_scripted_model(model, script, endless)
        terminal = person.open_terminal("chat", model, *flags, LC_ALL="C", **variables)
        terminal.until(">>> ")
        return terminal

    return chat


def send(terminal, keys):
    """Waits out the reply, and returns its prompt's length."""
    terminal.type(keys, until="prompt ")
    figures = re.match(
        r"(\d+) tokens \(\d+ reused\) at \d+/s, reply \d+ tokens at [\d.]+/s", terminal.until(">>> ")
    )
    return int(figures[1])


@BOTH_WAYS
def test_a_chat_remembers_until_it_is_cleared(chat, way):
    terminal = chat(["Indeed.", "\x1b[2J"], "--system", "Agree.", *way)
    first = send(terminal, "Hi\n")
    assert send(terminal, "Hi\n") > first
    # The model has one token a byte, so a prompt's length tells what the editor made of the keys.
    for keys, extra in [("Hi\n", 0), ("Hix\x7f\n", 0), ("Hi é\t日\n", 7), ("\x10\x10\n", 7)]:
        terminal.type("/clear\n")
        assert send(terminal, keys) == first + extra
    terminal.type("/clear\n")
    terminal.type('"""\n', until="... ")
    terminal.type("/exit\n", until="... ")
    terminal.type("b\n", until="... ")
    assert send(terminal, '"""\n') == first - len("Hi") + len("/exit\nb")
    assert "Indeed.[2J" in terminal.type("Hi\n")
    assert "/think" in terminal.type("/help\n")
    terminal.type("\x04", until="\n")
    assert terminal.process.wait(PATIENCE) == 0


def test_history_outlives_the_chat_and_a_chat_its_server(person, chat):
    length = send(chat(["Indeed."]), "A line to keep\n")
    assert stat.S_IMODE((person.home / "history").stat().st_mode) == 0o600
    terminal = chat(["Indeed."])
    assert send(terminal, "\x10\n") == length
    person.run("stop")
    assert send(terminal, "More\n") > length
    assert person.servers()[0]["in_use"]


@pytest.mark.parametrize(("no_colour", "faint"), [("", "\x1b[2m"), ("1", "")])
def test_think_turns_thinking_on_and_off(chat, no_colour, faint):
    terminal = chat(["Let me see.", "</think>", "Four."], TERM="xterm", NO_COLOR=no_colour)
    terminal.type("/think\n")
    shown = terminal.type("2+2?\n")
    assert f"{faint}Let me see." in shown and "</think>" not in shown and ("\x1b[2m" in shown) == bool(faint)
    assert "no level 'hard'" in terminal.type("/think hard\n")
    terminal.type("/think none\n")
    assert "Let me see.</think>Four." in terminal.type("2+2?\n")


@BOTH_WAYS
def test_a_chat_outlives_a_message_that_is_too_long(chat, way):
    terminal = chat(["Indeed."], "--max-context", "64", *way)
    assert re.search(r"prompt is too long.*/clear", terminal.type("x" * 60 + "\n"))
    assert "Indeed." in terminal.type("Hi\n")


@BOTH_WAYS
def test_an_interrupt_ends_the_reply_and_not_the_chat(chat, way):
    terminal = chat(["la "], *way, endless=True)
    for _ in range(2):
        terminal.type("Sing\n", until="la la ")
        terminal.process.send_signal(signal.SIGINT)
        terminal.until(">>> ")
    terminal.type("/exit\n", until="\n")
    assert terminal.process.wait(PATIENCE) == 0


@BOTH_WAYS
def test_a_long_prompt_shows_its_progress_and_can_be_interrupted(chat, way):
    terminal = chat(["la "], "--system", "x" * 120_000, "--threads", 1, *way, endless=True)
    terminal.type("Hi\n", until="Reading the prompt: ")
    assert re.search(r"\d+ of 120\d\d\d tokens, \d+:\d\d$", terminal.until(" left"))
    terminal.process.send_signal(signal.SIGINT)
    assert "la " not in terminal.until(">>> ")
