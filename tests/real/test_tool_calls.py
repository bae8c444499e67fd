"""SmolLM2-1.7B-Instruct calls a tool, and answers from its result, through each of the three APIs."""

import json
import subprocess

import pytest
from serving import serving

MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
QUESTION = {"role": "user", "content": "What is the weather in Paris?"}
TOOL = {"name": "get_weather", "description": "Get the current weather in a city."}
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
CALL = ("get_weather", {"city": "Paris"})
RESULT = "It is 17 degrees and raining in Paris."


@pytest.fixture(scope="module")
def server(dunlin, tmp_path_factory):
    subprocess.run([dunlin, "pull", MODEL], check=True)
    with serving(dunlin, MODEL, tmp_path_factory.mktemp("home"), "--temperature", "0") as server:
        yield server


def test_chat_completions(server):
    create = server.client.chat.completions.create
    fields = {"model": MODEL, "max_tokens": 60}
    fields["tools"] = [{"type": "function", "function": TOOL | {"parameters": SCHEMA}}]
    said = create(messages=[QUESTION], **fields).choices[0].message
    [call] = said.tool_calls
    assert (call.function.name, json.loads(call.function.arguments)) == CALL
    result = {"role": "tool", "tool_call_id": call.id, "content": RESULT}
    assert "17" in create(messages=[QUESTION, said, result], **fields).choices[0].message.content


def test_responses(server):
    create = server.client.responses.create
    tools = [TOOL | {"type": "function", "parameters": SCHEMA}]
    fields = {"model": MODEL, "max_output_tokens": 60, "tools": tools}
    first = create(input=[QUESTION], **fields)
    call = first.output[-1]
    assert (call.name, json.loads(call.arguments)) == CALL
    result = {"type": "function_call_output", "call_id": call.call_id, "output": RESULT}
    assert "17" in create(input=[result], previous_response_id=first.id, **fields).output_text


def test_messages(server):
    create = server.anthropic.messages.create
    fields = {"model": MODEL, "max_tokens": 60, "tools": [TOOL | {"input_schema": SCHEMA}]}
    said = create(messages=[QUESTION], **fields).content
    assert (said[-1].name, said[-1].input) == CALL
    result = {"type": "tool_result", "tool_use_id": said[-1].id, "content": RESULT}
    history = [QUESTION, {"role": "assistant", "content": said}, {"role": "user", "content": [result]}]
    assert "17" in create(messages=history, **fields).content[0].text
