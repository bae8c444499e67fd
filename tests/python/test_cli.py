"""The command line: flags, one answer, a chat on a terminal, and bad files."""

import json
import os
import pty
import random
import re
import select
import shutil
import signal
import subprocess
import termios
import time

import pytest
from scripted import write_scripted_model
from serving import PATIENCE, environment, serving

FAMILIES = ["llama", "qwen2", "qwen3", "qwen3_5", "qwen3_5_moe", "gemma3"]


@pytest.fixture
def call(dunlin, tmp_path):
    def call(*words, stdin=""):
        env = environment(tmp_path / "home")
        result = subprocess.run(
            [dunlin, *words], input=stdin.encode(), env=env, capture_output=True, timeout=PATIENCE
        )
        result.stdout = result.stdout.decode()
        # A machine with a GPU that stays unused has this to say first.
        result.stderr = re.sub(r"\Arunning on the processor, and not on .*\n", "", result.stderr.decode())
        return result

    return call


def test_version_and_help(call):
    assert re.fullmatch(r"dunlin \d+\.\d+\.\d+\n", call("--version").stdout)
    assert all(verb in call().stdout for verb in ["run", "serve", "pull"])
    assert call("help", "serve").stdout == call("serve", "--help").stdout
    assert "(default: 8080)" in call("serve", "-h").stdout


@pytest.mark.parametrize(
    "verb", ["launch", "run", "serve", "ps", "logs", "stop", "pull", "ls", "bench", "cache"]
)
def test_the_manual_has_every_flag(call, repository, verb):
    manual = (repository / "docs" / "cli.md").read_text()
    flags = re.findall(r"^  (--[a-z-]+)", call(verb, "--help").stdout, re.MULTILINE)
    assert f"`dunlin {verb}" in manual
    assert [flag for flag in flags if f"`{flag}" not in manual] == []


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        (["fly"], 2, "unknown verb 'fly'"),
        (["run", "--colour"], 2, "unknown flag --colour"),
        (["run", "--threads"], 2, "--threads needs a value"),
        (["run", "--threads=0"], 2, "--threads: 0 is not between 1 and 1024"),
        (["run", "--backend", "tpu"], 2, "expected auto|cpu|cuda|metal"),
        (["run", "--max-memory", "28X"], 2, "expected a size"),
        (["run", "--temperature", "nan"], 2, "expected a number"),
        (["serve", "--port", "65536"], 2, "--port"),
        (["serve", "--allowed-origin", "*"], 2, "expected one origin"),
        (["serve", "--allowed-host", "box:80"], 2, "without a port"),
        (["run"], 1, "name a model"),
        (["run", "./model"], 1, "the prompt is empty"),
        (["serve", "--idle-unload", "soon"], 2, "a time such as"),
    ],
)
def test_a_bad_command_line_gets_one_line(call, words, status, cause):
    result = call(*words)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (status, "", 1)
    assert cause in result.stderr


@pytest.mark.parametrize("name", [*FAMILIES, *(f"{family}.gguf" for family in FAMILIES)])
def test_run_says_what_the_server_says(call, dunlin, fixtures_dir, tmp_path, name):
    flags = ["--seed", "3", "--max-tokens", "24", "--backend", "cpu"]
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Why so?"}]
    with serving(dunlin, fixtures_dir / name, tmp_path, *flags) as server:
        text = server.post("/v1/chat/completions", messages=messages)["choices"][0]["message"]["content"]
    result = call("run", fixtures_dir / name, "Why so?", "--system", "Be brief.", *flags)
    assert (result.returncode, result.stdout) == (0, text.removesuffix("\n") + "\n")
    assert " on cpu" in result.stderr


def test_the_ways_to_give_a_prompt_agree(call, fixtures_dir):
    model = fixtures_dir / "qwen3"
    flags = ["--temperature", "0", "--max-tokens", "24"]
    answer = call("run", model, "-1 is odd", *flags).stdout
    assert call("chat", *flags, "--model", model, "-1", "is", "odd").stdout == answer
    assert call("run", model, *flags, stdin="-1 is odd").stdout == answer
    assert call("run", model, *flags, "--", "-1", "-", stdin="is odd").stdout == answer
    assert call("run", model, "-1 is odd", "--raw", *flags).stdout != answer


def test_only_the_answer_goes_to_stdout(call, tmp_path):
    model = write_scripted_model(tmp_path / "model", ["Let me see.", "</think>", "Four."])
    result = call("run", model, "2+2?", "--reasoning-effort", "high", "--timings")
    assert (result.returncode, result.stdout, "Let me see." in result.stderr) == (0, "Four.\n", True)
    assert "reached --max-tokens" in call("run", model, "2+2?", "--max-tokens", "1").stderr


def test_a_model_without_a_template_completes_text(call, dunlin, tmp_path):
    model = write_scripted_model(tmp_path / "model", [" on", " and on"])
    (model / "chat_template.jinja").unlink()
    result = call("run", model, "It goes")
    assert (result.stdout, "no chat template" in result.stderr) == (" on and on\n", True)
    with serving(dunlin, model, tmp_path) as server:
        assert server.post("/v1/completions", prompt="It goes")["choices"][0]["text"] == " on and on"
        response = server.request(
            "POST", "/v1/chat/completions", {"messages": [{"role": "user", "content": ""}]}
        )
        assert (response.status, "no chat template" in response.error()) == (400, True)


@pytest.mark.parametrize(("ending", "status"), [("pipe", 1), ("interrupt", -signal.SIGINT)])
def test_an_endless_answer_can_be_ended(dunlin, tmp_path, ending, status):
    command = [dunlin, "run", write_scripted_model(tmp_path / "model", ["la "], endless=True), "Sing"]
    with subprocess.Popen(command, env=environment(tmp_path), stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.read(6) == b"la la "
            if ending == "pipe":
                process.stdout.close()
            else:
                process.send_signal(signal.SIGINT)
                process.communicate(timeout=PATIENCE)
            assert process.wait(PATIENCE) == status
        finally:
            process.kill()


# ---- A chat ----


class Terminal:
    def __init__(self, command, env):
        self.keys, other_end = pty.openpty()
        self.process = subprocess.Popen(command, env=env, stdin=other_end, stdout=other_end, stderr=other_end)
        os.close(other_end)
        self.unread = b""

    def until(self, text):
        while text.encode() not in self.unread:
            assert select.select([self.keys], [], [], PATIENCE)[0], self.unread
            self.unread += os.read(self.keys, 65536)
        shown, _, self.unread = self.unread.partition(text.encode())
        return shown.decode()

    def type(self, keys, until=">>> "):
        # The editor shows its prompt a moment before it takes the keys over from the terminal.
        deadline = time.monotonic() + PATIENCE
        while termios.tcgetattr(self.keys)[3] & termios.ICANON:
            assert time.monotonic() < deadline
            time.sleep(0.001)
        os.write(self.keys, keys.encode())
        return self.until(until)

    def send(self, keys):
        """Waits out the reply, and returns its prompt's length."""
        self.type(keys, until="prompt ")
        return int(self.until(">>> ").split()[0])


@pytest.fixture
def chat(dunlin, tmp_path):
    terminals = []

    def chat(script, *flags, endless=False):
        model = write_scripted_model(tmp_path / "model", script, endless)
        terminals.append(
            Terminal([dunlin, "chat", model, *flags], environment(tmp_path, TERM="dumb", LC_ALL="C"))
        )
        terminals[0].until(">>> ")
        return terminals[0]

    yield chat
    terminals[0].process.kill()
    terminals[0].process.wait()
    os.close(terminals[0].keys)


def test_a_chat_remembers_until_it_is_cleared(chat):
    terminal = chat(["Indeed.", "\x1b[2J"], "--system", "Agree.")
    first = terminal.send("Hi\n")
    assert terminal.send("Hi\n") > first
    # The model has one token a byte, so a prompt's length tells what the editor made of the keys.
    for keys, extra in [("Hi\n", 0), ("Hix\x7f\n", 0), ("Hi é\t日\n", 7), ("\x10\x10\n", 7)]:
        terminal.type("/clear\n")
        assert terminal.send(keys) == first + extra
    terminal.type("/clear\n")
    terminal.type('"""\n', until="... ")
    terminal.type("/exit\n", until="... ")
    terminal.type("b\n", until="... ")
    assert terminal.send('"""\n') == first - len("Hi") + len("/exit\nb")
    assert "Indeed.[2J" in terminal.type("Hi\n")
    assert "/think" in terminal.type("/help\n")
    terminal.type("\x04", until="\n")
    assert terminal.process.wait(PATIENCE) == 0


def test_a_chat_outlives_a_message_that_is_too_long(chat):
    terminal = chat(["Indeed."], "--max-context", "64")
    assert "prompt is too long" in terminal.type("x" * 60 + "\n")
    assert "Indeed." in terminal.type("Hi\n")


def test_an_interrupt_ends_the_reply_and_not_the_chat(chat):
    terminal = chat(["la "], endless=True)
    for _ in range(2):
        terminal.type("Sing\n", until="la la ")
        terminal.process.send_signal(signal.SIGINT)
        terminal.until(">>> ")
    terminal.type("/exit\n", until="\n")
    assert terminal.process.wait(PATIENCE) == 0


# ---- Bad files ----


def assert_one_line(result, *words):
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith("dunlin: ") and result.stderr.count("\n") == 1, result.stderr
    assert all(str(word) in result.stderr for word in words), result.stderr


GGUF_DAMAGE = {
    "empty": (lambda data: b"", "is empty"),
    "a web page": (lambda data: b"<html>Not found</html>" * 9, "web page"),
    "another version": (lambda data: data[:4] + b"\x63" + data[5:], "version 99"),
    "cut in the header": (lambda data: data[:3000], "truncated"),
    "cut in the weights": (lambda data: data[:-100], "truncated"),
    "another family": (lambda data: data.replace(b"qwen3", b"mamba"), "mamba"),
    "a tensor missing": (lambda data: data.replace(b"blk.1.ffn_up", b"blk.1.ffn_UP"), "blk.1.ffn_up"),
    "another tokenizer": (lambda data: data.replace(b"gpt2", b"rwkv"), "rwkv"),
    "a broken template": (lambda data: data.replace(b"endfor", b"endfur"), "endfur"),
}


@pytest.mark.parametrize("verb", [["run", "Hi"], ["serve", "--port=0"]])
@pytest.mark.parametrize("damage", GGUF_DAMAGE)
def test_a_bad_gguf_gets_one_line_with_file_and_cause(call, fixtures_dir, tmp_path, verb, damage):
    spoil, cause = GGUF_DAMAGE[damage]
    path = tmp_path / "bad.gguf"
    path.write_bytes(spoil((fixtures_dir / "qwen3.gguf").read_bytes()))
    assert_one_line(call(*verb, "--model", path, "--backend", "cpu"), path, cause)


def change(**fields):
    return lambda data: json.dumps(json.loads(data) | fields).encode()


@pytest.mark.parametrize(
    ("name", "spoil", "words"),
    [
        ("config.json", None, ["config.json"]),
        ("config.json", lambda data: data[:50], ["config.json", "invalid JSON"]),
        ("config.json", change(model_type="mamba"), ["mamba"]),
        ("config.json", change(num_attention_heads=0), ["num_attention_heads"]),
        ("config.json", change(intermediate_size=128), ["mlp", "128"]),
        ("model.safetensors", None, ["safetensors"]),
        ("model.safetensors", lambda data: data[:-100], ["model.safetensors", "truncated"]),
        ("model.safetensors", lambda data: b"\xff" * 8 + data[8:], ["model.safetensors"]),
        ("tokenizer.json", None, ["tokenizer.json"]),
        ("tokenizer.json", lambda data: data[:500], ["tokenizer.json", "invalid JSON"]),
        ("chat_template.jinja", lambda data: b"{% if %}", ["template"]),
    ],
)
def test_a_bad_folder_gets_one_line_with_file_and_cause(call, fixtures_dir, tmp_path, name, spoil, words):
    folder = shutil.copytree(fixtures_dir / "qwen3", tmp_path / "bad")
    if spoil is None:
        (folder / name).unlink()
    else:
        (folder / name).write_bytes(spoil((folder / name).read_bytes()))
    assert_one_line(call("run", folder, "Hi", "--backend", "cpu"), folder, *words)


def test_a_missing_file_gets_one_line(call, tmp_path):
    assert_one_line(call("run", tmp_path / "absent.gguf", "Hi", "--backend", "cpu"), tmp_path / "absent.gguf")


def test_no_damage_to_a_header_ends_in_a_signal(call, fixtures_dir, tmp_path):
    chance = random.Random(7)
    original = (fixtures_dir / "qwen3_5.gguf").read_bytes()
    header_size = original.rindex(b".weight") + 40
    statuses = set()
    for _ in range(60):
        data = bytearray(original)
        data[chance.randrange(header_size)] = chance.choice([0, 1, 0x7F, 0x80, 0xFF])
        (tmp_path / "bad.gguf").write_bytes(data)
        result = call("run", tmp_path / "bad.gguf", "Hi", "--max-tokens", "2", "--backend", "cpu")
        assert result.returncode == 0 or result.stderr.splitlines()[-1].startswith("dunlin: "), result.stderr
        statuses.add(result.returncode)
    assert statuses == {0, 1}
