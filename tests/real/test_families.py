"""Every family, tiny and seeded: from other writers' files, under YaRN, and through the property tests.

`make test` has the recorded safetensors and GGUF files. The rest is made here.
$LLAMA_CPP is llama.cpp's source folder, for its converter.
"""

import json
import os
import shutil
import sys

import mlx.core as mx
import mlx_lm
import numpy as np
import pytest
import torch
import transformers
from commands import run

FAMILIES = [
    "qwen3_5",
    "qwen3_5_moe",
    "qwen3",
    "qwen3_moe",
    "qwen2",
    "llama",
    "gemma3",
    "gemma4",
    "gemma4_moe",
]
TOKENS = np.random.default_rng(1).integers(300, size=70)
EXACT_LIMIT = 1e-4
SEEDS = 6


@pytest.fixture(scope="module")
def processor(program):
    return [name for name in run(program("logits"), "--list").stdout.split() if name.startswith("cpu")][-1]


@pytest.fixture
def distance(program, tmp_path):
    """How far Dunlin's worst row of logits lies from the expected one."""

    def measure(model, expected, *options):
        np.savetxt(tmp_path / "tokens", TOKENS[None], fmt="%d")
        files = [model, tmp_path / "tokens", tmp_path / "logits"]
        run(program("logits"), *files, "--exact", "--threads", 1, "--prompt", len(TOKENS) - 4, *options)
        actual = np.fromfile(tmp_path / "logits", np.float32).reshape(expected.shape)
        error = np.max(np.linalg.norm(actual - expected, axis=-1) / np.linalg.norm(expected, axis=-1))
        print(f"{model.name}: {error:.1e}")
        return error

    return measure


def transformers_logits(folder):
    [name] = json.loads((folder / "config.json").read_text())["architectures"]
    model = getattr(transformers, name).from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager"
    )
    with torch.no_grad():
        return model(input_ids=torch.from_numpy(TOKENS)[None]).logits[0].numpy()


def edited_copy(source, folder, edit):
    """`edit` changes the language model's settings."""
    shutil.copytree(source, folder)
    config = json.loads((folder / "config.json").read_text())
    text = config.get("text_config", config)
    edit(text)
    config["vocab_size"] = text["vocab_size"]  # mlx_lm looks for it here
    (folder / "config.json").write_text(json.dumps(config))
    return folder


# ---- MLX ----


def spell_as_published(config):
    """Published configurations are older than this `transformers`, and mlx_lm reads only their spelling."""
    if overrides := config.pop("per_layer_config", None):
        last = overrides[max(overrides)]
        config |= {
            "global_head_dim": last["head_dim"],
            "num_global_key_value_heads": last.get("num_key_value_heads"),
        }
    if "num_local_experts" in config:
        config["num_experts"] = config.pop("num_local_experts")
    if "linear_attention" in config.get("layer_types", []):
        config["full_attention_interval"] = config["layer_types"].index("full_attention") + 1
    if config["model_type"].startswith(("qwen3_5", "gemma4")):
        return
    rotary = config.pop("rope_parameters")
    if local := rotary.get("sliding_attention"):
        config["rope_local_base_freq"] = local["rope_theta"]
        rotary = rotary["full_attention"]
    config["rope_theta"] = rotary.pop("rope_theta")
    config["rope_scaling"] = None if rotary["rope_type"] == "default" else rotary


@pytest.fixture(scope="module", params=FAMILIES)
def published(request, fixtures_dir, tmp_path_factory):
    folder = tmp_path_factory.mktemp("published") / request.param
    return edited_copy(fixtures_dir / request.param, folder, spell_as_published)


def convert(source, ending, **options):
    path = source.with_name(f"{source.name}-{ending}")
    if not path.exists():
        mlx_lm.convert(str(source), str(path), **options)
    return path


def four_bits(source):
    return convert(source, "4bit", quantize=True, q_bits=4, q_group_size=32)


def test_a_published_configuration_matches_transformers(published, fixtures_dir, distance):
    assert distance(published, transformers_logits(fixtures_dir / published.name)) < EXACT_LIMIT


def test_mlx_weights_match_transformers(published, fixtures_dir, distance):
    # The converter adds 1 to the hybrid's norms in the type that it finds them in, so it must find f32.
    wide = shutil.copytree(published, published.with_name("wide"))
    weights = mx.load(str(published / "model.safetensors"))
    mx.save_safetensors(
        wide / "model.safetensors", {name: item.astype(mx.float32) for name, item in weights.items()}
    )
    expected = transformers_logits(fixtures_dir / published.name)
    assert distance(convert(wide, published.name, dtype="float32"), expected) < EXACT_LIMIT


def test_quantized_mlx_weights_match_mlx(published, distance):
    path = four_bits(published)
    model, _ = mlx_lm.load(str(path))
    model.set_dtype(mx.float32)
    assert distance(path, np.array(model(mx.array(TOKENS)[None])[0])) < EXACT_LIMIT


# ---- The same reply ----


@pytest.mark.parametrize("form", ["gguf", "mlx"])
def test_batching_the_cache_and_drafts_change_no_reply(published, form, fixtures_dir, program, processor):
    path = fixtures_dir / f"{published.name}.gguf" if form == "gguf" else four_bits(published)
    run(program("test_model_invariance"), path, TEST_BACKENDS=processor)
    for name in ["test_engine_property", "test_draft_property"]:
        assert f"{processor}/{path}" in run(program(name), SEEDS, path, TEST_BACKENDS=processor).stdout


# ---- YaRN ----


@pytest.mark.parametrize("name", ["qwen3_5", "qwen3_5_moe", "qwen3", "qwen3_moe"])
def test_stretched_positions_match_transformers(name, fixtures_dir, tmp_path, distance):
    def shorten(config):
        config["max_position_embeddings"] = 32

    def stretch(config):
        config["max_position_embeddings"] = 128
        config["rope_parameters"] |= {
            "rope_type": "yarn",
            "factor": 4.0,
            "original_max_position_embeddings": 32,
        }

    short = edited_copy(fixtures_dir / name, tmp_path / name, shorten)
    expected = transformers_logits(edited_copy(fixtures_dir / name, tmp_path / "yarn", stretch))
    assert distance(short, expected, "--stretch", 4) < EXACT_LIMIT < distance(short, expected)


# ---- Kinds that are too large to keep ----


@pytest.mark.parametrize("name", ["gemma3_deep", "gemma4_unified"])
def test_larger_gemmas_match_transformers(name, fixtures_dir, tmp_path, distance):
    if "LLAMA_CPP" not in os.environ:
        pytest.skip("set LLAMA_CPP for llama.cpp's converter")
    run(sys.executable, fixtures_dir / "record.py", os.environ["LLAMA_CPP"], name, "--into", tmp_path)
    expected = transformers_logits(tmp_path / name)
    assert distance(tmp_path / name, expected) < EXACT_LIMIT
    assert distance(tmp_path / f"{name}.gguf", expected) < EXACT_LIMIT
