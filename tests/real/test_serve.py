"""SmolLM2-360M-Instruct through the real binary and the official client, against `transformers`."""

import subprocess

import pytest
import torch
import transformers
from serving import environment, serving

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
CONVERSATION = [
    {"role": "system", "content": "You answer briefly."},
    {"role": "user", "content": "My name is Zoë 🙂, and I keep 12 bees."},
    {"role": "assistant", "content": "Noted."},
    {"role": "user", "content": "What do I keep?"},
]


@pytest.fixture(scope="module")
def server(dunlin, tmp_path_factory):
    subprocess.run([dunlin, "pull", MODEL], check=True)
    with serving(dunlin, MODEL, tmp_path_factory.mktemp("home"), "--quant", "none") as server:
        yield server


@pytest.fixture(scope="module")
def tokenizer():
    return transformers.AutoTokenizer.from_pretrained(MODEL)


@pytest.fixture(scope="module")
def reference():
    return transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)


@pytest.mark.parametrize("messages", [QUESTION, CONVERSATION])
def test_a_greedy_chat_equals_the_references(server, tokenizer, reference, messages):
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    ids = tokenizer.encode(prompt, add_special_tokens=False)
    assert server.post("/apply-template", messages=messages)["prompt"] == prompt
    assert server.post("/tokenize", content=prompt)["tokens"] == ids

    expected = reference.generate(torch.tensor([ids]), do_sample=False, max_new_tokens=16)[0, len(ids) :]
    reply = server.client.chat.completions.create(
        model=MODEL, messages=messages, temperature=0, max_tokens=16
    )
    assert reply.choices[0].message.content == tokenizer.decode(expected, skip_special_tokens=True).strip()
    assert (reply.model, reply.usage.prompt_tokens, reply.usage.completion_tokens) == (
        MODEL,
        len(ids),
        len(expected),
    )


def test_a_stream_says_what_a_whole_reply_says(server):
    fields = {"model": MODEL, "messages": CONVERSATION, "seed": 5, "max_tokens": 32}
    whole = server.client.chat.completions.create(**fields).choices[0]
    with server.client.chat.completions.stream(**fields) as stream:
        pieces = [event.delta for event in stream if event.type == "content.delta"]
    assert len(pieces) > 2
    assert "".join(pieces) == whole.message.content


@pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")
def test_a_raw_completion_ends_at_its_stop_string(server):
    reply = server.client.completions.create(
        model=MODEL, prompt="1, 2, 3, 4,", temperature=0, stop=", 8", max_tokens=32
    )
    assert (reply.choices[0].text, reply.choices[0].finish_reason) == (" 5, 6, 7", "stop")


def test_run_answers_with_the_default_quantizing(dunlin, tmp_path):
    command = [dunlin, "run", MODEL, QUESTION[0]["content"], "--temperature", "0", "--max-tokens", "32"]
    result = subprocess.run(command, env=environment(tmp_path), capture_output=True, text=True, check=True)
    assert "Paris" in result.stdout
