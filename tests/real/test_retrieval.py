"""Two published models, through `pull`, `serve` and the official client, against `sentence-transformers`.

LLAMA_CPP  llama.cpp's source folder, whose converter makes the GGUF file
"""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from sentence_transformers import CrossEncoder, SentenceTransformer
from serving import serving
from tokenizers import Tokenizer
from tokenizing import CORPUS, assert_same_tokens, awkward_texts, tokenize

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
QUERY = "How many people live in Berlin?"
TEXTS = [
    "Berlin had a population of 3,520,031 registered inhabitants in an area of 891.82 square kilometers.",
    "Berlin is well known for its museums.",
    "The city has about three and a half million residents.",
    *CORPUS,
    " ".join(CORPUS),  # too long for either
]


def pull(dunlin: Path, name: str) -> Path:
    return Path(
        subprocess.run([dunlin, "pull", name], check=True, stdout=subprocess.PIPE, text=True).stdout.strip()
    )


def embed(dunlin: Path, model: Path | str, home: Path, *flags: str) -> np.ndarray:
    with serving(dunlin, model, home, *flags) as server:
        reply = server.client.embeddings.create(model=EMBEDDER, input=TEXTS, extra_body={"truncate": True})
    return np.array([item.embedding for item in reply.data])


@pytest.fixture(scope="module")
def vectors() -> np.ndarray:
    return SentenceTransformer(EMBEDDER, device="cpu").encode(TEXTS)


def compare(name: str, ours: np.ndarray, theirs: np.ndarray) -> float:
    distance = float(np.linalg.norm(ours - theirs, axis=1).max())
    print(f"{name}: distance up to {distance:.1e}, cosine from {1 - distance**2 / 2:.7f}")
    return distance


@pytest.mark.parametrize(("quant", "limit"), [("auto", 1e-3), ("q8", 0.1)])
def test_embeddings(dunlin, tmp_path, vectors, quant, limit):
    pull(dunlin, EMBEDDER)
    assert (
        compare(quant, embed(dunlin, EMBEDDER, tmp_path, "--quant", quant, "--backend", "cpu"), vectors)
        < limit
    )


def test_embeddings_from_gguf(dunlin, tmp_path, vectors):
    if "LLAMA_CPP" not in os.environ:
        pytest.skip("set LLAMA_CPP to convert the model")
    converter = Path(os.environ["LLAMA_CPP"]) / "convert_hf_to_gguf.py"
    path = tmp_path / "model.gguf"
    command = [sys.executable, converter, pull(dunlin, EMBEDDER), "--outfile", path, "--outtype", "f16"]
    subprocess.run(command, check=True, capture_output=True)
    assert (
        compare(
            "f16 GGUF", embed(dunlin, path, tmp_path, "--max-context", "256", "--backend", "cpu"), vectors
        )
        < 3e-3
    )


def test_scores(dunlin, tmp_path):
    pull(dunlin, RERANKER)
    theirs = CrossEncoder(RERANKER, device="cpu").predict([(QUERY, text) for text in TEXTS])
    with serving(dunlin, RERANKER, tmp_path, "--backend", "cpu") as server:
        results = server.post("/v1/rerank", query=QUERY, documents=TEXTS, truncate=True)["results"]
    worst = max(abs(result["relevance_score"] - theirs[result["index"]]) for result in results)
    print(f"scores from {theirs.min():.1f} to {theirs.max():.1f} differ by up to {worst:.1e}")
    assert worst < 0.01
    assert [result["index"] for result in results][:3] == list(np.argsort(-theirs)[:3])


def test_wordpiece_on_every_character(dunlin, program):
    folder = pull(dunlin, RERANKER)
    points = [
        *range(0xD800),
        *range(0xE000, 0x20000),
        *range(0x20000, 0x110000, 61),
        *range(0xE0000, 0xE0200),
    ]
    texts = [f"a{chr(point)}b" for point in points] + CORPUS + awkward_texts(5000, seed=3)
    reference = Tokenizer.from_file(str(folder / "tokenizer.json"))
    expected = [encoding.ids for encoding in reference.encode_batch_fast(texts, add_special_tokens=False)]
    assert_same_tokens(tokenize(program("tokenize"), folder, texts)["tokens"], expected, texts)
