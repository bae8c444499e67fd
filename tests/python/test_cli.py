"""The command line: bad flags, one answer, and bad files."""

import json
import random
import re
import shutil
import subprocess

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


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        (["fly"], 2, "unknown verb 'fly'"),
        (["sreve"], 2, "unknown verb 'sreve'; did you mean serve?"),
        (["help", "lanch"], 2, "did you mean launch?"),
        (["version"], 2, "did you mean --version?"),
        (["run", "--colour"], 2, "unknown flag --colour (see"),
        (["run", "--temp=1"], 2, "unknown flag --temp; did you mean --temperature?"),
        (["serve", "--max_context"], 2, "did you mean --max-context?"),
        (["pull", "qwen3.8-27b"], 1, "did you mean qwen3.8:27b?"),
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
