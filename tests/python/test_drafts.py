"""`--draft` as a client sees it: the same replies, and honest counts."""

import json
import shutil
import subprocess

import pytest
from serving import environment, serving

PROMPT = "The dunlin, the dunlin, the dunlin"
REQUESTS = [
    {"temperature": 0},
    {"temperature": 0.3, "seed": 5, "presence_penalty": 0.2, "repeat_penalty": 1.02},
    {"temperature": 0, "logit_bias": {"120": 100}},
    {"temperature": 0, "logit_bias": {"120": 100}, "max_tokens": 21},
]


def complete(server, **fields):
    return server.post(
        "/v1/completions", **{"prompt": PROMPT, "max_tokens": 150, "ignore_eos": True} | fields
    )


def said(reply):
    return reply["choices"], reply["usage"]["completion_tokens"]


@pytest.fixture(scope="module")
def model(fixtures_dir):
    return fixtures_dir / "qwen3_5.gguf"


@pytest.fixture(scope="module")
def plain(dunlin, model, tmp_path_factory):
    with serving(dunlin, model, tmp_path_factory.mktemp("home"), "--draft", "off") as server:
        yield server


@pytest.mark.parametrize("flags", [[], ["--draft", "lookup"]])
def test_guesses_change_no_reply(dunlin, model, tmp_path, plain, flags):
    with serving(dunlin, model, tmp_path, *flags) as server:
        for fields in REQUESTS:
            expected, reply = complete(plain, **fields), complete(server, **fields)
            assert said(reply) == said(expected)
            assert expected["timings"]["draft_n"] == 0
        assert 0 < reply["timings"]["draft_n_accepted"] <= reply["timings"]["draft_n"] < 21
        server.wait_for_log(r"kept \d+ of \d+ guesses")


def test_a_stop_string_may_end_a_reply_among_kept_guesses(dunlin, model, tmp_path, plain):
    (letter,) = plain.post("/tokenize", content="x")["tokens"]
    with serving(dunlin, model, tmp_path) as server:
        for length in range(20, 36):
            fields = {"temperature": 0, "logit_bias": {letter: 100}, "stop": "x" * length}
            reply = complete(server, **fields)
            assert said(reply) == said(complete(plain, **fields))
            assert (reply["choices"][0]["finish_reason"], said(reply)[1]) == ("stop", length)


@pytest.mark.parametrize("draft", ["qwen3_5", "llama"])
def test_a_small_model_changes_no_reply(dunlin, fixtures_dir, model, tmp_path, plain, draft):
    """The last prompt is longer than the draft's window."""
    folder = shutil.copytree(fixtures_dir / draft, tmp_path / "draft")
    shutil.copy(fixtures_dir / "qwen3_5" / "tokenizer.json", folder)
    with serving(dunlin, model, tmp_path, "--draft", str(folder)) as server:
        for fields in [*REQUESTS, {"prompt": list(range(300)) * 7, "seed": 2}]:
            assert said(complete(server, **fields)) == said(complete(plain, **fields))


def test_a_draft_that_cannot_serve_is_refused_in_one_line(dunlin, fixtures_dir, model, tmp_path):
    foreign = shutil.copytree(fixtures_dir / "qwen3_5", tmp_path / "foreign")
    tokenizer = json.loads((foreign / "tokenizer.json").read_text())
    words = tokenizer["model"]["vocab"]
    words["a"], words["b"] = words["b"], words["a"]
    (foreign / "tokenizer.json").write_text(json.dumps(tokenizer))
    for draft, cause in [(foreign, "vocabulary"), (tmp_path / "absent.gguf", "absent.gguf"), ("mtp", "MTP")]:
        command = [dunlin, "run", model, "Hi", "--backend", "cpu", "--draft", draft]
        result = subprocess.run(
            command, env=environment(tmp_path), capture_output=True, text=True, check=False
        )
        assert result.returncode in (1, 2)
        assert cause in result.stderr.splitlines()[0]
