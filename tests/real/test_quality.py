"""How close the real model's next-token distributions come to those of `transformers` in f32.

LLAMA_CPP       llama.cpp's source folder, with llama-perplexity and llama-quantize in build/bin
QUALITY_MODEL   another Hugging Face repository to test

The references take minutes, so they are kept in the build folder. Run with -s to see the figures.
"""

import argparse
import hashlib
import inspect
import os
import subprocess
import sys
from pathlib import Path
from pydoc_data.topics import topics

import gguf
import huggingface_hub
import numpy as np
import pytest
import tokenizers

REPOSITORY = os.environ.get("QUALITY_MODEL", "HuggingFaceTB/SmolLM2-360M-Instruct")
SEQUENCES = 8
LENGTH = 512

# llama-perplexity records only these positions of a sequence, and raises logits to within FLOOR of the top
# one. Dunlin's logits are treated the same.
SCORED = slice(LENGTH // 2, LENGTH - 1)
FLOOR = 16


def digest(data):
    return hashlib.sha256(data).hexdigest()[:16]


def kept(path, make):
    """Calls make(temporary path) unless the file is there from an earlier run."""
    if not path.exists():
        temporary = path.with_name("partial-" + path.name)
        make(temporary)
        temporary.rename(path)
    return path


def run(*command):
    result = subprocess.run([str(word) for word in command], capture_output=True, text=True, errors="replace")
    assert result.returncode == 0, result.stderr[-2000:]
    return result.stdout


def download(repository):
    patterns = ["*.json", "*.txt", "model*.safetensors"]
    return Path(huggingface_hub.snapshot_download(repository, allow_patterns=patterns))


@pytest.fixture(scope="module")
def model():
    return download(REPOSITORY)


@pytest.fixture(scope="module")
def tokenizer(model):
    return tokenizers.Tokenizer.from_file(str(model / "tokenizer.json"))


@pytest.fixture(scope="module")
def text(tokenizer):
    """Half prose and half code, both of which come with Python."""
    prose = " ".join(" ".join(topics[name] for name in ["execmodel", "objects", "customization"]).split())
    half = SEQUENCES * LENGTH // 2
    prose_end = tokenizer.encode(prose).offsets[half][0]
    return prose[:prose_end] + "\n" + inspect.getsource(argparse.HelpFormatter)


@pytest.fixture(scope="module")
def tokens(tokenizer, text):
    ids = tokenizer.encode(text, add_special_tokens=False).ids
    return np.array(ids[: SEQUENCES * LENGTH], np.int32).reshape(SEQUENCES, LENGTH)


@pytest.fixture(scope="module")
def cache(build_dir, model, tokens):
    folder = build_dir / "quality" / digest(str(model).encode() + tokens.tobytes())
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@pytest.fixture(scope="module")
def reference(model, tokens, cache):
    def record(path):
        import torch
        import transformers

        network = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
        with torch.inference_mode(), path.open("wb") as output:
            for sequence in tokens:
                network(torch.tensor(sequence[None]).long()).logits.numpy().tofile(output)

    return read_logits(kept(cache / "transformers.f32", record))


def read_logits(path):
    return np.memmap(path, np.float32, "r").reshape(SEQUENCES, LENGTH, -1)


@pytest.fixture
def dunlin_logits(program, tokens, tmp_path):
    def compute(path, *options):
        np.savetxt(tmp_path / "tokens", tokens, fmt="%d")
        run(program("logits"), path, tmp_path / "tokens", tmp_path / "logits", *options)
        logits = read_logits(tmp_path / "logits")
        (tmp_path / "logits").unlink()
        return logits

    return compute


def log_softmax(logits):
    shifted = logits - logits.max(-1, keepdims=True).astype(np.float64)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def as_recorded(logits):
    """Each sequence's scored log-probabilities."""
    for sequence in logits:
        logs = log_softmax(sequence[SCORED])
        yield np.maximum(logs, logs.max(-1, keepdims=True) - FLOOR)


def divergence(reference, sequences):
    """The mean KL divergence. The reference has the floor too, or a perfect copy would score below zero."""
    means = [
        (np.exp(true) * (true - logs)).sum(-1).mean()
        for true, logs in zip(as_recorded(reference), sequences, strict=True)
    ]
    return float(np.mean(means))


@pytest.fixture(scope="module")
def peer():
    if "LLAMA_CPP" not in os.environ:
        pytest.skip("set LLAMA_CPP to compare with llama.cpp")
    return Path(os.environ["LLAMA_CPP"])


@pytest.fixture(scope="module")
def q4_k_m(peer, model, cache):
    def convert(path):
        wide = cache / "bf16.gguf"
        run(sys.executable, peer / "convert_hf_to_gguf.py", model, "--outtype", "bf16", "--outfile", wide)
        run(peer / "build/bin/llama-quantize", wide, path, "Q4_K_M")
        wide.unlink()

    return kept(cache / "q4_k_m.gguf", convert)


@pytest.fixture(scope="module")
def peer_divergence(peer, q4_k_m, text, tokens, reference, cache):
    program = peer / "build/bin/llama-perplexity"

    def record(path):
        (cache / "text").write_text(text)
        sizes = ["--ctx-size", LENGTH, "--batch-size", LENGTH, "--chunks", SEQUENCES]
        run(program, "-m", q4_k_m, "-f", cache / "text", "--no-escape", *sizes, "--kl-divergence-base", path)

    # After 20 bytes come the tokens. Then each position has a scale, a minimum, and a 16-bit code a token.
    path = kept(cache / f"llama-{program.stat().st_mtime_ns}.bin", record)
    assert np.array_equal(np.fromfile(path, np.int32, tokens.size, offset=20), tokens.ravel())
    vocabulary = reference.shape[-1]
    position = np.dtype(
        [("scale", "f4", 1), ("least", "f4", 1), ("codes", "u2", vocabulary + vocabulary % 2)]
    )
    rows = np.memmap(path, position, "r", offset=20 + tokens.nbytes).reshape(SEQUENCES, -1)
    return divergence(reference, (row["least"] + row["scale"] * row["codes"][:, :vocabulary] for row in rows))


def test_unquantized_top_tokens_are_the_references(dunlin_logits, model, reference):
    agreement = (dunlin_logits(model).argmax(-1) == reference.argmax(-1)).mean()
    print(f"\nunquantized: the same top token at {agreement:.2%} of {SEQUENCES * LENGTH} positions")
    assert agreement >= 0.99


def test_a_q4_k_m_file_loses_no_more_than_in_llama_cpp(dunlin_logits, q4_k_m, reference, peer_divergence):
    ours = divergence(reference, as_recorded(dunlin_logits(q4_k_m)))
    print(f"\nQ4_K_M: KL {ours:.5f}, and {peer_divergence:.5f} in llama.cpp")
    assert ours <= 1.1 * peer_divergence


def test_q4_loses_no_more_than_a_q4_k_m_file(
    dunlin_logits, program, model, q4_k_m, reference, peer_divergence
):
    listing = run(program("checkpoint"), model, "", "q4", "", 2, 0)
    size = sum(int(line.split("\t")[2]) for line in listing.splitlines())
    file_size = sum(int(tensor.n_bytes) for tensor in gguf.GGUFReader(q4_k_m).tensors)
    ours = divergence(reference, as_recorded(dunlin_logits(model, "--quant", "q4")))
    print(f"\nq4: KL {ours:.5f} in {size / 1e6:.1f} MB, against {file_size / 1e6:.1f} MB of Q4_K_M")
    assert size <= 1.01 * file_size
    assert ours <= peer_divergence


def test_q8_loses_next_to_nothing(dunlin_logits, model, reference):
    ours = divergence(reference, as_recorded(dunlin_logits(model, "--quant", "q8")))
    print(f"\nq8: KL {ours:.5f}")
    assert ours < 0.005


def perplexity(logits, tokens):
    losses = [
        -log_softmax(rows[:-1])[np.arange(LENGTH - 1), sequence[1:]].mean()
        for rows, sequence in zip(logits, tokens, strict=True)
    ]
    return float(np.exp(np.mean(losses)))


def test_an_int8_cache_adds_under_one_percent_to_perplexity(dunlin_logits, model, tokens):
    f16, int8 = (dunlin_logits(model, "--kv-format", name) for name in ("f16", "int8"))
    before, after = perplexity(f16, tokens), perplexity(int8, tokens)
    agreement = (f16.argmax(-1) == int8.argmax(-1)).mean()
    print(f"\nint8 cache: perplexity {after:.4f} against {before:.4f}; the same top token at {agreement:.2%}")
    assert before != after
    assert after < 1.01 * before
