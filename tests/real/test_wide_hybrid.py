"""A seeded hybrid with the real models' head sizes, saved by transformers and quantized by llama.cpp's tools.

$LLAMA_CPP is llama.cpp's source folder, with `llama-quantize` and `llama-perplexity` in its build/bin.
"""

import os
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from commands import run

NAME = "qwen3_5_wide"
VOCABULARY = 320
CONTEXT = 512
SEQUENCES = 2
SCORED = slice(CONTEXT // 2, CONTEXT - 1)  # the rows that llama-perplexity keeps
GENERATED = 8
EXACT_ROWS = 100  # the exact kernels are slow
MIXES = ["Q8_0", "Q4_0", "Q4_K_M", "Q5_K_M"]


@pytest.fixture(scope="module")
def peer():
    if "LLAMA_CPP" not in os.environ:
        pytest.skip("set LLAMA_CPP to compare with llama.cpp")
    return Path(os.environ["LLAMA_CPP"])


@pytest.fixture(scope="module")
def folder(peer, fixtures_dir, tmp_path_factory):
    folder = tmp_path_factory.mktemp(NAME)
    run(sys.executable, fixtures_dir / "record.py", peer, NAME, "--into", folder)
    return folder


@pytest.fixture(scope="module")
def run_peer(peer, folder, repository):
    """Runs llama.cpp over some text. Gives its tokens, and its log-probabilities in the SCORED rows."""

    def compute(model):
        saved = folder / "peer.logits"
        text = repository / "tests/fixtures/record.py"
        settings = ["-c", CONTEXT, "-b", CONTEXT, "--chunks", SEQUENCES, "-t", 1, "--save-all-logits", saved]
        run(peer / "build/bin/llama-perplexity", "-m", model, "-f", text, *settings)
        row = [("scale", "f4"), ("least", "f4"), ("codes", "u2", VOCABULARY)]
        layout = [
            ("mark", "S8"),
            ("sizes", "i4", 3),
            ("tokens", "i4", (SEQUENCES, CONTEXT)),
            ("rows", row, (SEQUENCES, SCORED.stop - SCORED.start)),
        ]
        [file] = np.fromfile(saved, layout)
        assert file["sizes"].tolist() == [CONTEXT, VOCABULARY, SEQUENCES]
        rows = file["rows"]
        return file["tokens"], rows["least"][..., None] + rows["scale"][..., None] * rows["codes"]

    return compute


@pytest.fixture(scope="module")
def tokens(folder, run_peer):
    return run_peer(folder / f"{NAME}.gguf")[0]


@pytest.fixture(scope="module")
def reference(folder, tokens):
    model = transformers.Qwen3_5ForConditionalGeneration.from_pretrained(
        folder / NAME, dtype=torch.float32, attn_implementation="eager"
    )
    with torch.no_grad():
        return model(input_ids=torch.from_numpy(tokens).long()).logits.numpy()


@pytest.fixture(scope="module")
def logits(program, folder):
    """Dunlin's logits for sequences of tokens, each read as a prompt and then some generated rows."""

    def compute(model, tokens, *options):
        np.savetxt(folder / "tokens.txt", tokens, fmt="%d")
        files = [model, folder / "tokens.txt", folder / "logits.f32"]
        run(program("logits"), *files, "--threads", 1, "--prompt", tokens.shape[1] - GENERATED, *options)
        return np.fromfile(folder / "logits.f32", np.float32).reshape(*tokens.shape, VOCABULARY)

    return compute


@pytest.fixture(scope="module")
def backends(program):
    """The processor's fastest, and any card. The lockstep driver would take hours at this size."""
    names = run(program("logits"), "--list").stdout.split()
    processors = [name for name in names if name.startswith("cpu")]
    return processors[-1:] + [name for name in names if not name.startswith(("cpu", "lockstep"))]


@pytest.fixture(scope="module", params=MIXES)
def quantized(request, peer, folder):
    path = folder / f"{request.param}.gguf"
    # The embedding's one loud channel ruins its block in any type, a loss that would hide all others.
    options = ["--token-embedding-type", "bf16"]
    run(peer / "build/bin/llama-quantize", *options, folder / f"{NAME}.gguf", path, request.param)
    return path


def worst_row(actual, expected):
    return float(np.max(np.linalg.norm(actual - expected, axis=-1) / np.linalg.norm(expected, axis=-1)))


def divergence(actual, expected):
    """The mean KL divergence of rows of logits."""
    ours, theirs = (torch.from_numpy(rows).double().log_softmax(-1) for rows in (actual, expected))
    return float((theirs.exp() * (theirs - ours)).sum(-1).mean())


@pytest.mark.parametrize("file", [NAME, f"{NAME}.gguf"])
def test_unquantized_logits_match_transformers(file, folder, tokens, logits, reference, backends):
    start = np.s_[:1, :EXACT_ROWS]
    for backend in backends:
        exact = worst_row(
            logits(folder / file, tokens[start], "--backend", backend, "--exact"), reference[start]
        )
        shipped = worst_row(logits(folder / file, tokens, "--backend", backend), reference)
        print(f"{file} on {backend}: exact {exact:.1e}, as shipped {shipped:.1e}")
        assert exact < 1e-4
        assert shipped < 1e-2


def test_quantized_weights_mean_what_llama_cpp_decodes(quantized, peer, folder, tokens, logits, backends):
    decoded = folder / "decoded.gguf"
    run(peer / "build/bin/llama-quantize", "--allow-requantize", quantized, decoded, "F32")
    for backend in backends:
        arguments = [tokens[:1, : 2 * GENERATED], "--backend", backend, "--exact"]
        error = worst_row(logits(quantized, *arguments), logits(decoded, *arguments))
        print(f"{quantized.name} on {backend}: {error:.1e} from its decoded copy")
        assert error < 1e-4


def test_quantized_logits_lose_no_more_than_llama_cpp(
    quantized, run_peer, tokens, logits, reference, backends
):
    theirs = divergence(run_peer(quantized)[1], reference[:, SCORED])
    for backend in backends:
        ours = divergence(logits(quantized, tokens, "--backend", backend)[:, SCORED], reference[:, SCORED])
        print(f"{quantized.name} on {backend}: KL {ours:.6f}, llama.cpp {theirs:.6f}")
        assert ours <= 1.1 * theirs


def test_a_mix_of_k_quants_gives_the_same_bits_under_any_schedule(peer, folder, program, backends):
    path = folder / "mix.gguf"
    run(peer / "build/bin/llama-quantize", folder / f"{NAME}.gguf", path, "Q4_K_M")
    for backend in backends:
        assert (
            "rows are the same" in run(program("test_model_invariance"), path, TEST_BACKENDS=backend).stdout
        )
