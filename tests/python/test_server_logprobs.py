"""Log-probabilities in the shapes of Chat Completions, Completions and Responses."""

import math

import numpy as np
import pytest
from apis import RESPONSE_EVENT
from gguf import GGUFReader
from openai.types import Completion
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response
from scripted import write_scripted_model
from serving import serving

HELLO = [{"role": "user", "content": "Hello"}]
SCRIPT = [b"Hm.", b"\n</think>", b"\n\n", b"Caf", b"\xc3", b"\xa9", b" ", b"<", b"b>"]
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")


@pytest.fixture(scope="module")
def server(dunlin, fixtures_dir, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    scripted = write_scripted_model(home / "scripted", SCRIPT)
    with serving(dunlin, fixtures_dir / "qwen3_5", home, str(scripted), "--quant", "none") as server:
        yield server


def chat(server, streamed, **fields):
    """Each choice's tokens."""
    reply = server.client.chat.completions.create(messages=HELLO, logprobs=True, stream=streamed, **fields)
    tokens = {}
    for part in reply if streamed else [reply]:
        form = ChatCompletionChunk if streamed else ChatCompletion
        for choice in form.model_validate(part.to_dict(), strict=True).choices:
            tokens.setdefault(choice.index, []).extend(choice.logprobs.content if choice.logprobs else [])
    return tokens


def test_chat_gives_every_token_with_its_bytes(server, streamed):
    [tokens] = chat(server, streamed, model="scripted", reasoning_effort="high").values()
    assert [bytes(token.bytes) for token in tokens] == SCRIPT
    assert all(token.top_logprobs == [] and -1e-6 < token.logprob <= 0 for token in tokens)


def test_a_stream_gives_each_choice_what_the_whole_reply_does(server):
    fields = {"model": "qwen3_5", "n": 2, "seed": 3, "max_tokens": 30, "top_logprobs": 20, "temperature": 1}
    whole = chat(server, False, **fields, extra_body={"ignore_eos": True})
    assert whole == chat(server, True, **fields, extra_body={"ignore_eos": True})
    assert whole[0] != whole[1] and len(whole[0]) == len(whole[1]) == 30
    for token in whole[0]:
        values = [other.logprob for other in token.top_logprobs]
        assert len(values) == 20 and values == sorted(values, reverse=True)
        assert token.logprob <= values[0] and sum(map(math.exp, values)) <= 1


def test_the_values_are_those_of_transformers(server, fixtures_dir):
    recorded = GGUFReader(fixtures_dir / "expected/qwen3_5.gguf")
    prompt = recorded.fields["expected.tokens"].contents()[:8]
    [logits] = (tensor.data[len(prompt) - 1] for tensor in recorded.tensors if tensor.name == "logits")
    expected = np.sort(logits - np.logaddexp.reduce(logits))[::-1]
    fields = {"max_tokens": 1, "logprobs": 5, "temperature": 0, "ignore_eos": True}
    logprobs = server.post("/v1/completions", prompt=prompt, **fields)["choices"][0]["logprobs"]
    assert list(logprobs["top_logprobs"][0].values()) == pytest.approx(expected[:5], abs=0.01)


def test_completions_spell_out_parts_of_characters(server, streamed):
    reply = server.client.completions.create(model="scripted", prompt="Go", logprobs=0, stream=streamed)
    parts = [part.choices[0].logprobs for part in (reply if streamed else [reply])]
    if not streamed:
        Completion.model_validate(reply.to_dict(), strict=True)
    tokens, offsets, tops = (
        [item for part in parts if part for item in getattr(part, name)]
        for name in ["tokens", "text_offset", "top_logprobs"]
    )
    assert tokens[3:6] == ["Caf", "bytes:\\xc3", "bytes:\\xa9"]
    assert offsets == [0, 3, 12, 14, 17, 18, 18, 19, 20]
    assert [list(top) for top in tops] == [[token] for token in tokens]


def test_responses_give_the_tokens_of_the_text(server, streamed):
    fields = {"include": ["message.output_text.logprobs"], "top_logprobs": 2, "reasoning": {"effort": "high"}}
    reply = server.client.responses.create(model="scripted", input="Hello", stream=streamed, **fields)
    if streamed:
        events = [RESPONSE_EVENT.validate_python(event.to_dict(), strict=True) for event in reply]
        reply = events[-1].response
        for stage in ["delta", "done"]:
            given = [t for e in events if e.type == f"response.output_text.{stage}" for t in e.logprobs]
            assert [bytes(token.bytes) for token in given] == SCRIPT[3:]
    [part] = Response.model_validate(reply.to_dict(), strict=True).output[-1].content
    assert b"".join(bytes(token.bytes) for token in part.logprobs).decode() == part.text == "Café <b>"
    assert all(len(token.top_logprobs) == 2 for token in part.logprobs)
