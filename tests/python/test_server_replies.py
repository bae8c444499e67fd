"""What clients see of thinking, calls and stops. Each case runs streamed and unstreamed."""

import json

import pytest
from agent_scripts import FIRST_CALL, SCHEMA, SECOND_CALL
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from scripted import write_scripted_model
from serving import serving

HELLO = [{"role": "user", "content": "Hello"}]
TOOLS = [{"type": "function", "function": {"name": "read", "parameters": SCHEMA}}]


def assemble(chunks):
    state = ChatCompletionStreamState()
    for chunk in chunks:
        state.handle_chunk(ChatCompletionChunk.model_validate(chunk.to_dict(), strict=True))
    return state.current_completion_snapshot


@pytest.fixture(params=["whole", "streamed"])
def ask(request, dunlin, tmp_path):
    def ask(script, **fields):
        with serving(dunlin, write_scripted_model(tmp_path / "model", script), tmp_path) as server:
            create = server.client.chat.completions.create
            if request.param == "streamed":
                fields["stream_options"] = {"include_usage": True}
                return assemble(create(model="any", messages=HELLO, stream=True, extra_body=fields))
            reply = create(model="any", messages=HELLO, extra_body=fields)
            return ChatCompletion.model_validate(reply.to_dict(), strict=True)

    return ask


def calls_of(reply):
    calls = reply.choices[0].message.tool_calls
    return [(call.function.name, json.loads(call.function.arguments)) for call in calls]


def test_characters_split_over_tokens_arrive_whole(ask):
    reply = ask([bytes([byte]) for byte in "é日🙂".encode()])
    assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == ("é日🙂", "stop")
    assert reply.usage.completion_tokens == 9 + 1


def test_a_limit_within_a_character_still_gives_valid_json(ask):
    choice = ask(["ok", b"\xf0\x9f", b"\x99\x82"], max_tokens=2).choices[0]
    assert (choice.message.content.rstrip("\ufffd"), choice.finish_reason) == ("ok", "length")


def test_a_stop_string_split_over_tokens_is_never_seen(ask):
    reply = ask(["ok E", "ND", "!", "more"], stop=["END!"])
    assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == ("ok ", "stop")
    assert reply.usage.completion_tokens == 3


def test_the_start_of_a_stop_string_is_handed_over_at_the_end(ask):
    assert ask(["ok E", "ND"], stop="END!").choices[0].message.content == "ok END"


def test_thinking_is_kept_apart_from_the_answer(ask):
    reply = ask(["Let me ", "see.\n</th", "ink>\n\nFour."], chat_template_kwargs={"enable_thinking": True})
    message = reply.choices[0].message
    assert (message.reasoning_content, message.content) == ("Let me see.", "Four.")


def test_calls_are_typed_and_have_ids_of_their_own(ask):
    reply = ask(["Reading.\n\n", *FIRST_CALL, *SECOND_CALL], tools=TOOLS)
    choice = reply.choices[0]
    assert calls_of(reply) == [("read", {"path": "a.c"}), ("read", {"line": 7})]
    assert (choice.message.content, choice.finish_reason) == ("Reading.", "tool_calls")
    assert len({call.id for call in choice.message.tool_calls}) == 2


def test_without_parallel_calls_the_reply_ends_with_the_first(ask):
    reply = ask([*FIRST_CALL, *SECOND_CALL], tools=TOOLS, parallel_tool_calls=False)
    assert (calls_of(reply), reply.choices[0].finish_reason) == ([("read", {"path": "a.c"})], "tool_calls")


def test_a_call_that_is_cut_off_is_not_patched_up(ask):
    choice = ask(FIRST_CALL, tools=TOOLS, max_tokens=2).choices[0]
    assert choice.finish_reason == "length"
    with pytest.raises(json.JSONDecodeError):
        json.loads(choice.message.tool_calls[0].function.arguments)
