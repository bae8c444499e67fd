"""The quantized types against the libraries that define them, block by block and on a trained model.

LLAMA_CPP         llama.cpp's source folder, with llama-{imatrix,perplexity,quantize} in build/bin
TYPES_SEQUENCES   how many of 512 tokens to score

Making the model's files takes half an hour of one core, so they are kept in the build folder. Run with -s to
see the figures.
"""

import ctypes
import json
import os
import re
import sys
from pathlib import Path
from pydoc_data.topics import topics

import mlx.core as mx
import mlx_lm
import numpy as np
import pytest
import tokenizers
from checkpoint_probe import Probe, same_bits, write_gguf
from test_quality import download, kept, log_softmax, run

# The smaller SmolLM2s have rows that 256 does not divide, and so cannot have these types.
REPOSITORY = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
SEQUENCES = int(os.environ.get("TYPES_SEQUENCES", "16"))
LENGTH = 512


@pytest.fixture(scope="module")
def peer():
    if "LLAMA_CPP" not in os.environ:
        pytest.skip("set LLAMA_CPP to compare with llama.cpp")
    return Path(os.environ["LLAMA_CPP"])


# ---- Random blocks ----


@pytest.fixture
def probe(program, tmp_path):
    return Probe(program("checkpoint"), tmp_path)


def random_array(kind, *shape):
    return np.random.default_rng(shape).integers(0, np.iinfo(kind).max, shape, kind, endpoint=True)


def assert_same_numbers(actual, expected):
    numbers = ~np.isnan(expected)
    assert numbers.mean() > 0.8
    assert np.array_equal(np.isnan(actual), ~numbers)
    assert same_bits(actual[numbers], expected[numbers])


def read_module(probe, folder, settings, **tensors):
    (folder / "config.json").write_text(json.dumps({"quantization": settings}))
    mx.save_safetensors(str(folder / "model.safetensors"), {f"a.{name}": tensors[name] for name in tensors})
    return probe.read(folder)["a.weight"].values


@pytest.mark.parametrize("dtype", [mx.bfloat16, mx.float16], ids=["bf16", "f16"])
@pytest.mark.parametrize("group_size", [32, 64, 128])
@pytest.mark.parametrize("bits", [2, 3, 4, 5, 6, 8])
def test_affine_blocks_decode_as_in_mlx(probe, tmp_path, bits, group_size, dtype):
    """MLX decodes to the type of the scales, so it is given them in f32."""
    settings = {"bits": bits, "group_size": group_size}
    weight = mx.array(random_array(np.uint32, 3, 8, 11 * group_size * bits // 32))
    scales, biases = mx.array(np.random.default_rng(bits).standard_normal((2, 3, 8, 11))).astype(dtype)
    expected = mx.dequantize(weight, scales.astype(mx.float32), biases.astype(mx.float32), **settings)
    actual = read_module(probe, tmp_path, settings, weight=weight, scales=scales, biases=biases)
    assert_same_numbers(actual, np.array(expected))


def test_mxfp4_blocks_decode_as_in_mlx(probe, tmp_path):
    settings = {"bits": 4, "group_size": 32, "mode": "mxfp4"}
    weight, scales = mx.array(random_array(np.uint32, 4, 64, 44)), mx.array(random_array(np.uint8, 4, 64, 11))
    expected = mx.dequantize(weight, scales, dtype=mx.float32, **settings)
    assert_same_numbers(
        read_module(probe, tmp_path, settings, weight=weight, scales=scales), np.array(expected)
    )


def test_q2_0_blocks_decode_as_in_ggml(probe, peer, tmp_path):
    """The `gguf` package has no decoder for this type."""
    blocks, expected = random_array(np.uint8, 64, 11 * 36), np.empty((64, 11 * 128), np.float32)
    library = ctypes.CDLL(next(str(path) for path in (peer / "build/bin").glob("libggml-base.*")))
    library.dequantize_row_q2_0(blocks.ctypes, expected.ctypes, ctypes.c_int64(expected.size))
    path = write_gguf(
        tmp_path / "m.gguf",
        {},
        lambda writer: writer.add_tensor("w", blocks.view(np.int8), expected.shape, 42),
    )
    assert_same_numbers(probe.read(path)["w"].values, expected)


# ---- A trained model ----


@pytest.fixture(scope="module")
def model():
    return download(REPOSITORY)


@pytest.fixture(scope="module")
def cache(build_dir):
    (build_dir / "types").mkdir(exist_ok=True)
    return build_dir / "types"


def write_text(path, *names):
    path.write_text(" ".join(" ".join(topics[name] for name in names).split()))
    return path


@pytest.fixture(scope="module")
def text(cache):
    return write_text(cache / "text", "types", "compound")


@pytest.fixture(scope="module")
def tokens(model, text):
    ids = tokenizers.Tokenizer.from_file(str(model / "tokenizer.json")).encode(text.read_text()).ids
    return np.array(ids[: SEQUENCES * LENGTH], np.int32).reshape(SEQUENCES, LENGTH)


def perplexity(logits, tokens):
    """Over the second half of each sequence, as llama-perplexity takes it."""
    half = LENGTH // 2
    losses = [
        -log_softmax(rows[half:-1])[np.arange(half - 1), sequence[half + 1 :]]
        for rows, sequence in zip(logits, tokens, strict=True)
    ]
    return float(np.exp(np.mean(losses)))


@pytest.fixture
def check_perplexity(program, tokens, tmp_path):
    def check(path, expected):
        np.savetxt(tmp_path / "tokens", tokens, fmt="%d")
        run(program("logits"), path, tmp_path / "tokens", tmp_path / "logits", "--chunk", 256)
        ours = perplexity(np.fromfile(tmp_path / "logits", np.float32).reshape(*tokens.shape, -1), tokens)
        (tmp_path / "logits").unlink()
        print(f"\n{path.name}: perplexity {ours:.4f}, and {expected:.4f} in the peer")
        assert ours == pytest.approx(expected, rel=0.01)

    return check


def quantize(peer, model, cache, name, path):
    def convert(wide):
        run(sys.executable, peer / "convert_hf_to_gguf.py", model, "--outtype", "bf16", "--outfile", wide)

    wide, options = kept(cache / "bf16.gguf", convert), []
    if name == "iq3_xxs":
        options = ["--imatrix", cache / "imatrix.gguf"]
        sample = write_text(cache / "sample", "execmodel", "objects")
        run(peer / "build/bin/llama-imatrix", "-m", wide, "-f", sample, "--chunks", 2, "-o", options[1])
    run(peer / "build/bin/llama-quantize", *options, wide, path, name)


@pytest.mark.parametrize("name", ["q2_k", "iq3_xxs", "iq4_xs", "q5_k_m"])
def test_perplexity_is_llama_cpps(peer, model, cache, text, check_perplexity, name):
    path = kept(cache / f"{name}.gguf", lambda path: quantize(peer, model, cache, name, path))
    options = ["-m", path, "-f", text, "--no-escape", "-c", LENGTH, "-b", LENGTH, "--chunks", SEQUENCES]
    report = kept(
        cache / f"{name}-{SEQUENCES}.txt",
        lambda path: path.write_text(run(peer / "build/bin/llama-perplexity", *options)),
    )
    check_perplexity(path, float(re.findall(r"\[\d+\]([\d.]+)", report.read_text())[-1]))


def test_perplexity_is_mlxs(model, cache, tokens, check_perplexity):
    """MLX's quantized matmul would take hours on a processor, so MLX first decodes the weights to f32."""

    def record(report):
        network, _ = mlx_lm.load(str(path))
        network.set_dtype(mx.float32)
        network = mlx_lm.utils.dequantize_model(network)
        report.write_text(
            str(perplexity((np.array(network(mx.array(one[None]))[0]) for one in tokens), tokens))
        )

    path = kept(cache / "mlx-4bit", lambda path: mlx_lm.convert(str(model), str(path), quantize=True))
    check_perplexity(path, float(kept(cache / f"mlx-4bit-{SEQUENCES}.txt", record).read_text()))
