"""JSON replies and forced calls over HTTP. A model of random weights would never write them by itself."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from schemas import is_valid, varied_cases
from scripted import write_scripted_model
from serving import serving

HELLO = [{"role": "user", "content": "Hello"}]
CHAT = "/v1/chat/completions"
PROPERTIES = {
    "path": {"type": "string", "minLength": 1, "maxLength": 6},
    "line": {"type": "integer", "minimum": 5, "maximum": 900},
    "mode": {
        "anyOf": [{"type": "string", "pattern": "^[0-9n]$"}, {"type": ["null", "boolean"]}, {"const": 7}]
    },
    "tags": {"type": "array", "items": {"enum": ["a", "</parameter>"]}, "maxItems": 2},
}
READ = {
    "type": "object",
    "properties": PROPERTIES,
    "required": ["path", "line", "mode"],
    "additionalProperties": False,
}
NUMBER = {
    "type": "object",
    "properties": {"n": {"type": "integer"}},
    "required": ["n"],
    "additionalProperties": False,
}
SCHEMAS = {"read": READ, "count": NUMBER}
AS_JSON = '{"name": "{{ call.function.name }}", "KEY": {{ call.function.arguments | tojson }} }'
CALLS = {
    "xml": None,
    "hermes": "<tool_call>\n" + AS_JSON.replace("KEY", "arguments") + "\n</tool_call>",
    "llama": AS_JSON.replace("KEY", "parameters"),
    "gemma": "<|tool_call>call:{{ call.function.name }}{ {{- call.function.arguments | first }}:}",
}


def tools(strict=False):
    functions = [{"name": name, "parameters": schema, "strict": strict} for name, schema in SCHEMAS.items()]
    return [{"type": "function", "function": function} for function in functions]


def in_form(schema):
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}


def copy_model(fixtures_dir, folder):
    """Its template does not think, or a random model that began to would never stop."""
    model = shutil.copytree(fixtures_dir / "qwen3_5", folder / "model")
    template = model / "chat_template.jinja"
    template.write_text(template.read_text().replace("think", "muse"))
    return model


@pytest.fixture(scope="module")
def server(dunlin, fixtures_dir, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    with serving(dunlin, copy_model(fixtures_dir, home), home, "--max-context", "4096") as server:
        yield server


def chat(server, **fields):
    return server.post(CHAT, **{"messages": HELLO, "temperature": 1, "seed": 1, "max_tokens": 1500} | fields)


def test_finished_replies_fit_their_schemas_alone_or_together(server):
    schemas = [case["schema"] for case in varied_cases(40, 0)]
    leanings = {" ": -8, "\t": -8, "\n": -8, "\r": -8, '"': 8, "}": 8, "]": 8}
    bias = {server.post("/tokenize", content=text)["tokens"][-1]: by for text, by in leanings.items()}

    def ask(schema):
        return chat(server, response_format=in_form(schema), logit_bias=bias, max_tokens=250)["choices"][0]

    with ThreadPoolExecutor(4) as pool:
        choices = list(pool.map(ask, schemas))
    finished = [pair for pair in zip(schemas, choices, strict=True) if pair[1]["finish_reason"] == "stop"]
    assert len(finished) >= 20
    for schema, choice in finished:
        assert is_valid(schema, choice["message"]["content"])
    assert [ask(schema) for schema in schemas[:5]] == choices[:5]


def test_guesses_are_checked_under_masks_of_their_own(dunlin, fixtures_dir, tmp_path):
    words = {"enum": ["the tide goes out", "the tide comes in", "the birds come in"]}
    schema = {"type": "array", "items": words, "minItems": 25, "maxItems": 25}
    replies = {}
    for draft in ["off", "lookup"]:
        with serving(
            dunlin, copy_model(fixtures_dir, tmp_path / draft), tmp_path, "--draft", draft
        ) as server:
            bias = {server.post("/tokenize", content=text)["tokens"][-1]: -100 for text in "\\\r\n"}
            replies[draft] = chat(server, response_format=in_form(schema), logit_bias=bias, max_tokens=900)
    assert replies["lookup"]["choices"] == replies["off"]["choices"]
    assert is_valid(schema, replies["lookup"]["choices"][0]["message"]["content"])
    assert replies["lookup"]["timings"]["draft_n_accepted"] > 0


@pytest.mark.parametrize("form", CALLS)
def test_forced_calls_fit_their_tools(dunlin, fixtures_dir, tmp_path, form):
    model = copy_model(fixtures_dir, tmp_path)
    if CALLS[form] is not None:
        calls = "{% for call in message.tool_calls or [] %} " + CALLS[form] + "{% endfor %}"
        turns = (
            "{% for message in messages %}<|im_start|>{{ message.content }}"
            + calls
            + "<|im_end|>{% endfor %}"
        )
        (model / "chat_template.jinja").write_text("{{ tools | tojson if tools }}" + turns + "<|im_start|>")
    with serving(dunlin, model, tmp_path, "--max-context", "4096") as server:
        fields = {"tools": tools(), "n": 12, "parallel_tool_calls": False}
        for choice, names in [
            ("required", SCHEMAS),
            ({"type": "function", "function": {"name": "read"}}, ["read"]),
            (
                {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": tools()[1:]}},
                ["count"],
            ),
        ]:
            for reply in chat(server, tool_choice=choice, **fields)["choices"]:
                [call] = [call["function"] for call in reply["message"]["tool_calls"]]
                assert (reply["finish_reason"], reply["message"]["content"]) == ("tool_calls", None)
                assert call["name"] in names and is_valid(SCHEMAS[call["name"]], call["arguments"])


def test_the_other_dialects_ask_for_the_same(server):
    common = {"model": "any", "extra_body": {"seed": 1}}
    plain = {"type": "json_schema", "schema": READ}
    respond = server.client.responses.create
    assert is_valid(
        READ, respond(input="Hello", text={"format": plain | {"name": "a"}}, **common).output_text
    )
    listed = [{"type": "function"} | tool["function"] for tool in tools(strict=True)]
    for choice in ["required", {"type": "function", "name": "read"}]:
        call = respond(
            input="Hello", tools=listed, tool_choice=choice, parallel_tool_calls=False, **common
        ).output[0]
        assert is_valid(SCHEMAS[call.name], call.arguments) and (choice == "required" or call.name == "read")

    common |= {"messages": HELLO, "max_tokens": 1500}
    create = server.anthropic.messages.create
    assert is_valid(READ, create(output_config={"format": plain}, **common).content[0].text)
    listed = [{"name": name, "input_schema": schema, "strict": True} for name, schema in SCHEMAS.items()]
    for choice in [{"type": "any", "disable_parallel_tool_use": True}, {"type": "tool", "name": "read"}]:
        [call] = create(tools=listed, tool_choice=choice, **common).content
        assert is_valid(SCHEMAS[call.name], json.dumps(call.input)) and call.name == choice.get(
            "name", call.name
        )


@pytest.fixture
def say(dunlin, tmp_path):
    def say(script, **fields):
        with serving(dunlin, write_scripted_model(tmp_path / "model", script), tmp_path) as server:
            return chat(server, **fields)["choices"][0]

    return say


@pytest.mark.parametrize("form", [in_form(NUMBER), {"type": "json_object"}])
def test_thinking_is_free_and_comes_first(say, form):
    script = ["Not {JSON}", " yet.\n</th", 'ink>\n\n{"', 'n": 4}']
    choice = say(script, response_format=form, chat_template_kwargs={"enable_thinking": True})
    assert (choice["message"]["reasoning_content"], choice["message"]["content"]) == (
        "Not {JSON} yet.",
        '{"n": 4}',
    )
    assert choice["finish_reason"] == "stop"


@pytest.mark.parametrize("strict", [False, True])
def test_only_a_strict_tool_is_held_to_its_schema(say, strict):
    script = [
        "Counting.\n",
        "<tool_call>\n<function=count>\n<parameter=n>\n",
        "many",
        "\n</parameter>\n</function>\n</tool_call>",
    ]
    listed = [tools(strict=True)[0], tools(strict)[1]]
    message = say(script, tools=listed, parallel_tool_calls=False)["message"]
    assert message["content"] == "Counting."
    assert is_valid(NUMBER, message["tool_calls"][0]["function"]["arguments"]) == strict


def test_strict_tools_leave_a_plain_answer_alone(say):
    assert (
        say(["No <tool> ", "is needed."], tools=tools(strict=True))["message"]["content"]
        == "No <tool> is needed."
    )


def test_a_reply_in_json_may_call_a_tool_instead(say):
    script = ["<tool_call>\n<function=count>\n", "<parameter=n>\n4\n</parameter>\n</function>\n</tool_call>"]
    assert say(script, tools=tools(), response_format=in_form(READ))["finish_reason"] == "tool_calls"


def test_only_an_allowed_tool_is_called_and_text_stays_free(say):
    script = ["Well.", "<tool_call>\n<function=", "count>\n", "</function>\n</tool_call>"]
    choice = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": tools()[:1]}}
    message = say(script, tools=tools(), tool_choice=choice, max_tokens=12)["message"]
    assert (message["content"], message["tool_calls"][0]["function"]["name"]) == ("Well.", "read")


def test_large_bounds_among_many_tools(server):
    schema = {"properties": {"file": {"properties": {"text": {"type": "string", "maxLength": 500000}}}}}
    functions = [
        {"name": f"t{i}", "strict": True} | ({"parameters": schema} if i == 7 else {}) for i in range(30)
    ]
    listed = [{"type": "function", "function": function} for function in functions]
    assert chat(server, tools=listed, max_tokens=3)["choices"][0]["finish_reason"] == "length"
    schema["properties"]["file"]["properties"]["text"]["not"] = {}
    response = server.request("POST", CHAT, {"messages": HELLO, "tools": listed})
    assert response.status == 400
    assert "the tool 't7': 'not' of the property 'file.text' cannot be enforced" in response.error()


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"response_format": {"type": "json_schema"}}, "response_format: 'schema'"),
        ({"response_format": in_form({"uniqueItems": True})}, "'uniqueItems' cannot be enforced"),
        ({"response_format": in_form(NUMBER), "ignore_eos": True}, "'ignore_eos'"),
        ({"tool_choice": "required"}, "there are no tools"),
        ({"tools": tools(), "tool_choice": {"type": "function", "function": {"name": "write"}}}, "'write'"),
        ({"tools": tools(), "tool_choice": {"type": "function"}}, "'tool_choice'"),
        (
            {"tools": tools(), "tool_choice": {"type": "allowed_tools", "mode": "auto", "tools": [{}]}},
            "not among",
        ),
    ],
)
def test_refusals(server, fields, named):
    response = server.request("POST", CHAT, {"messages": HELLO} | fields)
    assert response.status == 400
    assert named in response.error()
