"""Two published models, through `pull`, `serve` and the official client, against `sentence-transformers`.

LLAMA_CPP  llama.cpp's source folder, built: its converter makes the GGUF files, and its server is the peer
"""

import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from openai import OpenAI
from sentence_transformers import CrossEncoder, SentenceTransformer
from serving import serving
from tokenizers import Tokenizer
from tokenizing import CORPUS, assert_same_tokens, awkward_texts, tokenize
from transformers import AutoTokenizer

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


@pytest.mark.parametrize(("quant", "limit"), [("auto", 1e-3), ("q8", 0.07)])
def test_embeddings(dunlin, tmp_path, vectors, quant, limit):
    pull(dunlin, EMBEDDER)
    assert (
        compare(quant, embed(dunlin, EMBEDDER, tmp_path, "--quant", quant, "--backend", "cpu"), vectors)
        < limit
    )


@pytest.fixture
def peer() -> Path:
    if "LLAMA_CPP" not in os.environ:
        pytest.skip("set LLAMA_CPP to convert the model")
    return Path(os.environ["LLAMA_CPP"])


def convert(peer: Path, folder: Path, path: Path, kind: str) -> Path:
    command = [sys.executable, peer / "convert_hf_to_gguf.py", folder, "--outfile", path, "--outtype", kind]
    subprocess.run(command, check=True, capture_output=True)
    return path


def test_embeddings_from_gguf(dunlin, tmp_path, vectors, peer):
    path = convert(peer, pull(dunlin, EMBEDDER), tmp_path / "model.gguf", "f16")
    ours = embed(dunlin, path, tmp_path, "--max-context", "256", "--backend", "cpu")
    assert compare("f16 GGUF", ours, vectors) < 3e-3


def embed_in_peer(peer: Path, path: Path, texts: list[list[int]]) -> np.ndarray:
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    command = [peer / "build/bin/llama-server", "-m", path, "--embeddings", "--port", str(port), "-t", "1"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            # The retries wait for it to start.
            client = OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="none", max_retries=10)
            return np.array(
                [item.embedding for item in client.embeddings.create(model="m", input=texts).data]
            )
        finally:
            server.terminate()


def test_eight_bits_lose_no_more_than_in_llama_cpp(dunlin, tmp_path, vectors, peer):
    folder = pull(dunlin, EMBEDDER)
    tokens = AutoTokenizer.from_pretrained(folder)(TEXTS, truncation=True, max_length=256)["input_ids"]
    theirs = embed_in_peer(peer, convert(peer, folder, tmp_path / "model.gguf", "q8_0"), tokens)
    ours = embed(dunlin, EMBEDDER, tmp_path, "--quant", "q8", "--backend", "cpu")
    our_loss, their_loss = (np.linalg.norm(found - vectors, axis=1) for found in (ours, theirs))
    for measure in (np.mean, np.max):
        print(
            f"{measure.__name__} distance {measure(our_loss):.4f}, and llama.cpp's {measure(their_loss):.4f}"
        )
        assert measure(our_loss) < 1.1 * measure(their_loss)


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
