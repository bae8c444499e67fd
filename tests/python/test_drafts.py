"""`--draft` as a client sees it: the same replies, and honest counts."""

import pytest
from serving import serving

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
