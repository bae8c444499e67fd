"""OpenAI's Responses through the official client. Every reply and event must validate against its types."""

import json

import openai
import pytest
from agent_scripts import FIRST_CALL, SCHEMA, SECOND_CALL, THOUGHT
from openai.types.responses import InputTokenCountResponse, Response, ResponseStreamEvent
from pydantic import TypeAdapter
from scripted import write_scripted_model
from serving import serving

PATH = "/v1/responses"
HELLO = [{"role": "user", "content": "Hello"}]
READ = {"type": "function", "name": "read", "parameters": SCHEMA, "strict": False}
GRAMMAR = {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"}
PATCH = {"type": "custom", "name": "patch", "description": "Edits.", "format": GRAMMAR}
FILES = {"type": "namespace", "name": "files", "description": "Local files.", "tools": [READ, PATCH]}
HIGH = {"effort": "high"}
EVENT = TypeAdapter(ResponseStreamEvent)


def words_of(item):
    if "content" in item:
        return "".join(part["text"] for part in item["content"])
    return item["arguments" if item["type"] == "function_call" else "input"]


def check_events(events):
    """Each item is added, grows by its deltas and is done before the next; the response is those items."""
    kinds = [EVENT.validate_python(event, strict=True).type for event in events]
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    assert kinds[:2] == ["response.created", "response.in_progress"]
    response = events[-1]["response"]
    assert kinds[-1] == f"response.{response['status']}"
    items, added, words = [], None, ""
    for event in (event for event in events if "response" not in event):
        assert event["output_index"] == len(items)
        if event["type"] == "response.output_item.added":
            assert added is None
            added, words = event["item"], words_of(event["item"])
        elif event["type"] == "response.output_item.done":
            assert (event["item"]["id"], words_of(event["item"])) == (added["id"], words)
            items, added = [*items, event["item"]], None
        else:
            assert event["item_id"] == added["id"]
            words += event.get("delta", "")
            told = event.get("part", event)
            assert all(told.get(key, words) == words for key in ["text", "arguments", "input"])
    assert (items, added) == (response["output"], None)
    return response


def create(server, streamed, **fields):
    request = {"model": "any", "input": "Hello", "extra_body": fields}
    if streamed:
        events = server.client.responses.create(**request, stream=True)
        reply = check_events([event.to_dict() for event in events])
    else:
        reply = server.client.responses.create(**request).to_dict()
    return Response.model_validate(reply, strict=True)


@pytest.fixture
def ask(dunlin, tmp_path, streamed):
    def ask(script, **fields):
        with serving(dunlin, write_scripted_model(tmp_path / "model", script), tmp_path) as server:
            return create(server, streamed, **fields)

    return ask


@pytest.fixture(scope="module")
def server(dunlin, tmp_path_factory):
    home = tmp_path_factory.mktemp("responses")
    with serving(dunlin, write_scripted_model(home / "model", ["Hi ", "there."]), home) as server:
        yield server


def summarize(response):
    return [(item.type, words_of(item.to_dict()), item.status) for item in response.output]


def call_of(name, key, value):
    head = f"<tool_call>\n<function={name}>\n<parameter={key}>\n{value}"
    return [head, f"\n</parameter>\n</function>\n</tool_call>{' ' * len(name)}"]


# ---- Replies


def test_text_split_within_characters_arrives_whole(ask):
    reply = ask([bytes([byte]) for byte in "é日🙂".encode()])
    assert (reply.output_text, reply.status, reply.usage.output_tokens) == ("é日🙂", "completed", 9 + 1)
    assert reply.usage.total_tokens == reply.usage.input_tokens + 10


def test_reasoning_text_and_calls_are_items_in_order(ask):
    reply = ask([*THOUGHT, "Reading.\n\n", *FIRST_CALL, *SECOND_CALL], tools=[READ], reasoning=HIGH)
    assert summarize(reply) == [
        ("reasoning", "Let me see.", "completed"),
        ("message", "Reading.", "completed"),
        ("function_call", '{"path":"a.c"}', "completed"),
        ("function_call", '{"line":7}', "completed"),
    ]
    assert len({item.id for item in reply.output} | {item.call_id for item in reply.output[2:]}) == 6
    assert reply.usage.output_tokens_details.reasoning_tokens == 2


def test_without_parallel_calls_the_reply_ends_with_the_first(ask):
    reply = ask([*FIRST_CALL, *SECOND_CALL], tools=[READ], parallel_tool_calls=False)
    assert (len(reply.output), reply.status, reply.parallel_tool_calls) == (1, "completed", False)


def test_calls_come_back_in_their_namespace_and_custom_ones_as_raw_text(ask):
    raw = '*** Begin\n  "é" \\ {"a": 1}\n'
    script = [*call_of("files__read", "line", 7), *call_of("files__patch", "input", raw)]
    reply = ask([*script, *call_of("patch", "input", "12")], tools=[FILES, PATCH])
    assert [(item.namespace, item.name) for item in reply.output] == [
        ("files", "read"),
        ("files", "patch"),
        (None, "patch"),
    ]
    assert [said[:2] for said in summarize(reply)] == [
        ("function_call", '{"line":7}'),
        ("custom_tool_call", raw),
        ("custom_tool_call", "12"),
    ]


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        (["One ", "two", " three"], ("message", "One two", "incomplete")),
        (FIRST_CALL, ("function_call", '{"path":"a', "incomplete")),
        (["\n\n", *call_of("patch", "input", "*** Begin")], ("custom_tool_call", "", "incomplete")),
    ],
)
def test_what_is_cut_off_is_incomplete_and_not_patched_up(ask, script, expected):
    reply = ask(script, tools=[READ, PATCH], max_output_tokens=2)
    assert summarize(reply) == [expected]
    assert (reply.status, reply.incomplete_details.reason) == ("incomplete", "max_output_tokens")


def test_the_clients_stream_helper_assembles_the_response(dunlin, tmp_path):
    model = write_scripted_model(tmp_path / "model", [*THOUGHT, "Reading.\n\n", *FIRST_CALL])
    request = {"model": "any", "input": "Hello", "tools": [READ, FILES], "reasoning": HIGH}
    with serving(dunlin, model, tmp_path) as server, server.client.responses.stream(**request) as stream:
        reply = stream.get_final_response()
    assert (reply.output_text, json.loads(reply.output[2].arguments)) == ("Reading.", {"path": "a.c"})


def test_the_request_is_echoed(server, streamed):
    fields = {"instructions": "a\u2028b", "metadata": {"a": "b"}, "tools": [FILES], "temperature": 0.5}
    reply = create(server, streamed, **fields).to_dict()
    assert {key: reply[key] for key in fields} == fields


# ---- Prompts


def assert_same_prompt(server, request, **chat):
    """The two prompts are one if they have as many tokens, and the second finds them all in the cache."""
    expected = server.post("/v1/chat/completions", max_tokens=1, **chat)["usage"]["prompt_tokens"]
    usage = server.post(PATH, max_output_tokens=1, **request)["usage"]
    assert (usage["input_tokens"], usage["input_tokens_details"]["cached_tokens"]) == (expected, expected - 1)


def function(name, parameters, **description):
    return {"type": "function", "function": {"name": name, **description, "parameters": parameters}}


def test_an_agents_history_is_the_chat_apis(server):
    items = [
        {"type": "message", "role": "developer", "content": [{"type": "input_text", "text": "Work."}]},
        *HELLO,
        {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "Hm."}]},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "On it."}]},
        {
            "type": "function_call",
            "call_id": "a",
            "namespace": "files",
            "name": "read",
            "arguments": '{"x":1}',
        },
        {"type": "custom_tool_call", "call_id": "b", "name": "patch", "input": "*** Begin"},
        {"type": "function_call", "call_id": "c", "name": "read", "arguments": '{"path":"cut'},
        {"type": "function_call_output", "call_id": "a", "output": [{"type": "input_text", "text": "A"}]},
        {"type": "custom_tool_call_output", "call_id": "b", "output": "B"},
        {"role": "developer", "content": "Hurry."},
    ]
    calls = [("files__read", {"x": 1}), ("patch", {"input": "*** Begin"}), ("read", {})]
    chat_calls = [{"function": {"name": name, "arguments": arguments}} for name, arguments in calls]
    chat = [
        {"role": "system", "content": "Be brief."},
        {"role": "system", "content": "Work."},
        *HELLO,
        {"role": "assistant", "reasoning_content": "Hm.", "content": "On it.", "tool_calls": chat_calls},
        {"role": "tool", "content": "A"},
        {"role": "tool", "content": "B"},
        {"role": "system", "content": "Hurry."},
    ]
    one_string = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}
    described = "Edits.\n\nThe input must follow this grammar:\n\nstart: /.+/"
    tools = [
        function("files__read", SCHEMA, description="Local files."),
        function("files__patch", one_string, description=described),
    ]
    request = {"instructions": "Be brief.", "input": items, "tools": [FILES], "reasoning": HIGH}
    hints = {"include": ["reasoning.encrypted_content"], "store": False, "prompt_cache_key": "k"}
    assert_same_prompt(server, request | hints, messages=chat, tools=tools, reasoning_effort="high")


def test_tool_choice_none_leaves_the_tools_out(server):
    assert_same_prompt(server, {"input": "Hello", "tools": [READ], "tool_choice": "none"}, messages=HELLO)


def test_input_tokens_are_counted(server):
    counted = server.client.responses.input_tokens.count(model="any", input="Hello", tools=[READ])
    count = InputTokenCountResponse.model_validate(counted.to_dict(), strict=True).input_tokens
    assert count == create(server, False, tools=[READ]).usage.input_tokens


# ---- Going on from an earlier response


def test_a_chain_of_responses_is_their_history_without_the_instructions(server, streamed):
    first = create(server, streamed, instructions="Forgotten.")
    second = create(server, streamed, input="And?", previous_response_id=first.id)
    said = {"role": "assistant", "content": "Hi there."}
    chat = [*HELLO, said, {"role": "user", "content": "And?"}, said, *HELLO]
    assert second.previous_response_id == first.id
    assert_same_prompt(server, {"input": HELLO, "previous_response_id": second.id}, messages=chat)


def test_going_on_from_calls_equals_sending_them_back(dunlin, tmp_path):
    script = [*THOUGHT, *call_of("files__read", "line", 7), *call_of("patch", "input", "x")]
    fields = {"tools": [FILES, PATCH], "reasoning": HIGH}
    with serving(dunlin, write_scripted_model(tmp_path / "model", script), tmp_path) as server:
        first = server.post(PATH, input=HELLO, **fields)
        calls = first["output"][1:]
        results = [{"type": f"{c['type']}_output", "call_id": c["call_id"], "output": "ok"} for c in calls]
        sent = server.post(PATH, input=[*HELLO, *first["output"], *results], **fields)["usage"]
        named = server.post(PATH, input=results, previous_response_id=first["id"], **fields)["usage"]
    assert len(calls) == 2
    assert named["input_tokens"] == named["input_tokens_details"]["cached_tokens"] + 1 == sent["input_tokens"]


def test_a_response_that_was_not_stored_cannot_be_named(server):
    unstored = create(server, False, store=False)
    with pytest.raises(openai.NotFoundError, match="previous_response_id"):
        create(server, False, previous_response_id=unstored.id)


# ---- Errors


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"input": []}, "'input'"),
        ({"input": 7}, "'input'"),
        ({"input": [{"role": "tool", "content": "x"}]}, "input[0]: 'role'"),
        ({"input": [{"role": "user"}]}, "'content'"),
        ({"input": [{"role": "user", "content": [{"type": "input_image"}]}]}, "'input_image'"),
        ({"input": [{"type": "item_reference", "id": "a"}]}, "'item_reference'"),
        ({"input": [{"type": "function_call", "name": "a", "arguments": "{}"}]}, "'call_id'"),
        ({"input": [{"type": "function_call_output", "call_id": "a"}]}, "'output'"),
        ({"instructions": 7}, "'instructions'"),
        ({"tools": [{"type": "web_search"}]}, "tools[0]: tools of type 'web_search'"),
        ({"tools": [FILES | {"tools": [FILES]}]}, "'namespace'"),
        ({"tools": [FILES, READ | {"name": "files__read"}]}, "two tools are named 'files__read'"),
        ({"tool_choice": {"type": "web_search"}}, "'tool_choice'"),
        ({"reasoning": {"effort": "some"}}, "'effort'"),
        ({"include": "message.output_text.logprobs"}, "'include'"),
        ({"background": True}, "'background'"),
        ({"conversation": "a"}, "'conversation'"),
        ({"truncation": "auto"}, "'truncation'"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(server, fields, named):
    response = server.request("POST", PATH, {"input": "Hello"} | fields)
    assert response.status == 400
    assert named in response.error()


def test_overflow_is_a_400_before_any_stream(server, streamed):
    with pytest.raises(openai.BadRequestError, match=r"too long: \d+ tokens > 4095 maximum") as refusal:
        create(server, streamed, input="x" * 5000)
    assert refusal.value.code == "context_length_exceeded"


def test_stopping_the_server_fails_the_response(dunlin, tmp_path):
    model = write_scripted_model(tmp_path / "model", ["la "], endless=True)
    with serving(dunlin, model, tmp_path, "--threads", "1", "--drain-time", "0") as server:
        stream = server.client.responses.create(model="any", input="Hello", stream=True)
        next(stream)
        server.process.terminate()
        last = EVENT.validate_python(list(stream)[-1].to_dict(), strict=True)
        server.process.wait()
    assert (last.type, last.response.error.message) == ("response.failed", "the server is shutting down")
