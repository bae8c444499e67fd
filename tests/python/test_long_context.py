"""--max-context beyond what a model was trained for. tests/real holds YaRN's numbers to `transformers`."""

import json
import shutil

import pytest
from serving import serving

TRAINED = 64
PROMPT = list(range(40, 80))


@pytest.fixture
def short_model(fixtures_dir, tmp_path):
    def copy(name, **rotary):
        folder = tmp_path / f"{name}-{len(rotary)}"
        shutil.copytree(fixtures_dir / name, folder)
        config = json.loads((folder / "config.json").read_text())
        config["max_position_embeddings"] = TRAINED
        config["rope_parameters"] |= rotary
        (folder / "config.json").write_text(json.dumps(config))
        return folder

    return copy


def complete(server, prompt):
    """Sampling is hot, so that a small change in the logits shows."""
    reply = server.post(
        "/v1/completions", prompt=prompt, max_tokens=24, temperature=2, seed=1, ignore_eos=True
    )
    return reply["choices"][0]["text"], reply["timings"]["cache_n"]


def test_yarn_reaches_further_and_says_so(dunlin, short_model, tmp_path):
    plain = short_model("qwen3")
    scaled = short_model("qwen3", rope_type="yarn", factor=4.0, original_max_position_embeddings=TRAINED)
    with serving(dunlin, scaled, tmp_path / "scaled") as server:
        expected = [complete(server, prompt)[0] for prompt in (PROMPT, PROMPT * 4)]
    with serving(dunlin, plain, tmp_path / "home", "--max-context", str(TRAINED)) as server:
        assert complete(server, PROMPT)[0] != expected[0]
        assert "YaRN" not in "".join(server.log)
    # What the last run left on the disk has other positions.
    with serving(dunlin, plain, tmp_path / "home", "--max-context", "250") as server:
        server.wait_for_log(
            "beyond the 64 tokens .* YaRN stretches its positions 4 times, which changes every reply"
        )
        assert complete(server, PROMPT) == (expected[0], 0)
        assert complete(server, PROMPT * 4)[0] == expected[1]


@pytest.mark.parametrize("name", ["llama", "llama.gguf", "gemma4.gguf"])
def test_scaled_positions_are_not_scaled_again(dunlin, fixtures_dir, tmp_path, name):
    with serving(dunlin, fixtures_dir / name, tmp_path, "--max-context", "1M") as server:
        server.wait_for_log("the context stays within 8192 tokens")
        assert server.client.models.list().data[0].context_length == 8192


def test_a_context_of_1m_is_a_million(dunlin, fixtures_dir, tmp_path):
    with serving(dunlin, fixtures_dir / "qwen3_moe", tmp_path, "--max-context", "1M") as server:
        assert server.client.models.list().data[0].context_length == 1_000_000
