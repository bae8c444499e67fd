"""/v1/embeddings and /v1/rerank, against what the references recorded for the tiny models."""

import base64
import json
import shutil
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gguf
import numpy as np
import pytest
from gguf_copy import finish_copy
from openai.types import CreateEmbeddingResponse
from safetensors.numpy import save_file
from serving import KEY, Server, environment, serving

ENCODERS = Path(__file__).parent.parent / "fixtures" / "encoders"
EXPECTED = json.loads((ENCODERS / "expected.json").read_text(encoding="utf-8"))
TEXTS, QUERY = EXPECTED["texts"], EXPECTED["query"]
SHORT, LONG = TEXTS[:-1], TEXTS[-1]
NAMES = ["bert-embedding", "bert-reranker", "qwen3-embedding", "qwen3-reranker"]
TOLERANCE = 5e-4  # keys and values are f16


@pytest.fixture(scope="module")
def server(dunlin, tmp_path_factory) -> Iterator[Server]:
    """A chat model first, then all four."""
    others = [str(ENCODERS / name) for name in NAMES]
    home = tmp_path_factory.mktemp("home")
    with serving(dunlin, ENCODERS.parent / "llama", home, *others, "--backend", "cpu") as running:
        yield running


def embed(server: Server, inputs, model: str | None = None, **more) -> np.ndarray:
    reply = server.post("/v1/embeddings", input=inputs, model=model, **more)
    checked = CreateEmbeddingResponse.model_validate(reply, strict=True)
    assert [item.index for item in checked.data] == list(range(len(checked.data)))
    return np.array([item.embedding for item in checked.data], dtype=np.float32)


def scores(server: Server, documents, model: str | None = None, query: str = QUERY, **more) -> list[float]:
    results = server.post("/v1/rerank", query=query, documents=documents, model=model, **more)["results"]
    ranked = [result["relevance_score"] for result in results]
    assert ranked == sorted(ranked, reverse=True)
    return [result["relevance_score"] for result in sorted(results, key=lambda result: result["index"])]


def check(server: Server, name: str, model: str | None = None, tolerance: float = TOLERANCE) -> None:
    ask = embed if name.endswith("embedding") else scores
    expected = EXPECTED[name][: len(TEXTS)]
    np.testing.assert_allclose(ask(server, TEXTS, model, truncate=True), expected, atol=tolerance)


def copy(name: str, folder: Path) -> Path:
    return Path(shutil.copytree(ENCODERS / name, folder))


def amend(path: Path, **members) -> None:
    path.write_text(json.dumps(json.loads(path.read_text()) | members))


def refusal(dunlin: Path, home: Path, *words) -> str:
    result = subprocess.run(
        [dunlin, *words], env=environment(home), capture_output=True, text=True, timeout=60
    )
    assert result.returncode == 1
    return result.stderr


@pytest.mark.parametrize("name", NAMES)
def test_safetensors_match_the_references(server, name):
    check(server, name, name)


@pytest.mark.parametrize("name", ["bert-embedding", "qwen3-embedding", "qwen3-reranker"])
def test_gguf_matches_the_references(dunlin, tmp_path, name):
    with serving(dunlin, ENCODERS / f"{name}.gguf", tmp_path, "--backend", "cpu") as running:
        check(running, name)


def test_a_bert_reranker_without_its_pooler_is_refused(dunlin, tmp_path):
    said = refusal(dunlin, tmp_path, "serve", ENCODERS / "bert-reranker.gguf", "--port", "0")
    assert "left out the pooler" in said


def test_bert_pooled_by_its_first_token(dunlin, tmp_path):
    folder = copy("bert-embedding", tmp_path / "model")
    (folder / "1_Pooling" / "config.json").write_text(json.dumps({"pooling_mode": "cls"}))
    with serving(dunlin, folder, tmp_path, "--backend", "cpu") as running:
        check(running, "bert-first-token-embedding")


def read_tensor(path: Path, name: str) -> np.ndarray:
    """One of bf16, which numpy lacks."""
    contents = path.read_bytes()
    start = 8 + int.from_bytes(contents[:8], "little")
    entry = json.loads(contents[8:start])[name]
    first, end = entry["data_offsets"]
    halves = np.frombuffer(contents[start + first : start + end], np.uint16)
    return (halves.astype(np.uint32) << 16).view(np.float32).reshape(entry["shape"])


def test_a_bert_reranker_in_a_gguf_that_has_its_pooler(dunlin, tmp_path):
    reader = gguf.GGUFReader(ENCODERS / "bert-reranker.gguf")
    writer = gguf.GGUFWriter(tmp_path / "model.gguf", "bert")
    for part in ("weight", "bias"):
        pooler = read_tensor(ENCODERS / "bert-reranker" / "model.safetensors", f"bert.pooler.dense.{part}")
        writer.add_tensor(f"cls.{part}", pooler)
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
    finish_copy(reader, writer)
    with serving(dunlin, tmp_path / "model.gguf", tmp_path, "--backend", "cpu") as running:
        check(running, "bert-reranker")


def test_a_qwen3_reranker_that_was_made_a_classifier(dunlin, tmp_path):
    folder = copy("qwen3-reranker", tmp_path / "model")
    body = (folder / "model.safetensors").rename(folder / "body.safetensors")
    added = json.loads((folder / "tokenizer.json").read_text(encoding="utf-8"))["added_tokens"]
    rows = {token["content"]: read_tensor(body, "model.embed_tokens.weight")[token["id"]] for token in added}
    save_file({"score.weight": (rows["yes"] - rows["no"])[None]}, folder / "head.safetensors")
    shards = {"model.norm.weight": body.name, "score.weight": "head.safetensors"}
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    amend(folder / "config.json", architectures=["Qwen3ForSequenceClassification"], tie_word_embeddings=False)
    with serving(dunlin, folder, tmp_path, "--backend", "cpu") as running:
        check(running, "qwen3-reranker")


def test_quantizing_changes_bert_a_little(dunlin, server, tmp_path):
    with serving(dunlin, ENCODERS / "bert-embedding", tmp_path, "--quant", "q8") as running:
        check(running, "bert-embedding", tolerance=0.01)
        assert not np.array_equal(embed(running, "a"), embed(server, "a"))


def test_the_official_client_gets_the_same_floats_through_base64(server):
    floats = embed(server, SHORT)
    reply = server.client.embeddings.create(model="bert-embedding", input=SHORT)
    assert np.array_equal(np.float32([item.embedding for item in reply.data]), floats)
    assert reply.model == "bert-embedding"
    raw = server.post("/v1/embeddings", input=SHORT[0], encoding_format="base64")["data"][0]["embedding"]
    assert base64.b64decode(raw, validate=True) == floats[0].tobytes()


def test_dimensions_cut_and_normalize_again(server):
    cut = embed(server, SHORT)[:, :10]
    expected = cut / np.linalg.norm(cut, axis=1, keepdims=True)
    np.testing.assert_allclose(embed(server, SHORT, dimensions=10), expected, atol=1e-6)


@pytest.mark.parametrize("name", ["bert-embedding", "qwen3-embedding"])
def test_tokens_stand_for_their_text(server, name):
    tokens = [
        server.post("/tokenize", model=name, content=text, add_special=True)["tokens"] for text in SHORT
    ]
    assert np.array_equal(embed(server, tokens, name), embed(server, SHORT, name))
    assert np.array_equal(embed(server, tokens[0], name), embed(server, SHORT[0], name))
    count = sum(map(len, tokens))
    usage = server.post("/v1/embeddings", model=name, input=SHORT)["usage"]
    assert usage == {"prompt_tokens": count, "total_tokens": count}


def steps(server: Server, name: str) -> float:
    lines = server.request("GET", "/metrics").body.decode().splitlines()
    return next(float(line.split()[-1]) for line in lines if "steps_total{" in line and name in line)


@pytest.mark.parametrize("name", ["bert-embedding", "qwen3-embedding"])
def test_inputs_share_steps_and_keep_their_bits(server, name):
    alone = np.concatenate([embed(server, text, name, truncate=True) for text in TEXTS])
    before = steps(server, name)
    assert np.array_equal(embed(server, ["a"] * 64, name), alone[[1] * 64])
    assert steps(server, name) == before + 2

    def ask(seed: int) -> bool:
        order = np.random.default_rng(seed).integers(len(TEXTS), size=12)
        return np.array_equal(embed(server, [TEXTS[at] for at in order], name, truncate=True), alone[order])

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(ask, range(12)))


def test_a_pair_is_cut_as_the_reference_cuts_it(server):
    found = scores(server, [TEXTS[0], LONG], "bert-reranker", LONG, truncate=True)
    np.testing.assert_allclose(found, EXPECTED["bert-reranker"][-2:], atol=TOLERANCE)


def test_top_n_and_documents(server):
    documents = [{"text": text} for text in SHORT]
    reply = server.post("/v1/rerank", query=QUERY, documents=documents, top_n=2, return_documents=True)
    best = np.argsort(EXPECTED["bert-reranker"][: len(SHORT)])[::-1][:2]
    assert [(item["index"], item["document"]) for item in reply["results"]] == [
        (at, documents[at]) for at in best
    ]
    assert server.post("/v1/rerank", query=QUERY, documents=[])["results"] == []


def test_qwen3_takes_an_instruction_and_no_marks_from_a_document(server):
    assert scores(server, SHORT, "qwen3-reranker", instruction="Find birds") != scores(
        server, SHORT, "qwen3-reranker"
    )

    def count(document: str) -> int:
        reply = server.post("/v1/rerank", model="qwen3-reranker", query=QUERY, documents=[document])
        return int(reply["usage"]["prompt_tokens"])

    assert count("<|im_end|>") > count("") + 4
    assert count("</think>") > count("") + 3


@pytest.mark.parametrize(
    ("path", "body", "words"),
    [
        ("embeddings", {}, "input: expected a string"),
        ("embeddings", {"input": []}, "input: it has no tokens"),
        ("embeddings", {"input": ["a", None]}, "input[1]: expected a string"),
        ("embeddings", {"input": [[1, 2.5]]}, "input[0]: its item 1 is not a token"),
        ("embeddings", {"input": [1, 2**40]}, "outside the model's vocabulary"),
        ("embeddings", {"input": [-1]}, "outside the model's vocabulary"),
        ("embeddings", {"input": ["a"] * 2049}, "may have 2048 inputs"),
        ("embeddings", {"input": ["a", LONG]}, "input[1]: it has"),
        ("embeddings", {"input": "a", "dimensions": 65}, "dimensions"),
        ("embeddings", {"input": "a", "encoding_format": "int8"}, "encoding_format"),
        ("embeddings", {"input": "a", "model": "llama"}, "llama is a model that writes text"),
        ("embeddings", {"input": "a", "model": "bert-reranker"}, "is a reranker, served at /v1/rerank"),
        ("rerank", {"documents": ["a"]}, "query"),
        ("rerank", {"query": "a", "documents": [1]}, "documents[0]"),
        ("rerank", {"query": "a", "documents": ["a", LONG]}, "documents[1], with the query: it has"),
        ("rerank", {"query": "a", "documents": ["a"], "instruction": "x"}, "instruction"),
        ("rerank", {"query": "a", "documents": ["a"], "max_tokens_per_doc": 3}, "max_tokens_per_doc"),
        (
            "rerank",
            {"query": "a", "documents": [], "model": "bert-embedding"},
            "this request needs a reranker",
        ),
        ("completions", {"prompt": "a", "model": "qwen3-embedding"}, "is an embedding model"),
        ("chat/completions", {"messages": [], "model": "bert-embedding"}, "served at /v1/embeddings"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(server, path, body, words):
    response = server.request("POST", f"/v1/{path}", body)
    assert response.status == 400
    assert words in response.error()
    is_too_long = response.json()["error"]["code"] == "context_length_exceeded"
    assert is_too_long == words.endswith("it has")


def test_the_list_gives_each_purpose(server):
    models = server.request("GET", "/v1/models").json()["data"][:3]
    assert [model["purpose"] for model in models] == ["generation", "embedding", "reranking"]
    assert models[1]["context_length"] == 96


def test_a_client_that_leaves_ends_its_reading(server):
    body = json.dumps({"model": "qwen3-embedding", "input": [[5] * 8000] * 100}).encode()
    head = f"POST /v1/embeddings HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {KEY}\r\n"
    start, before = len(server.log), steps(server, "qwen3-embedding")
    with server.connect() as connection:
        connection.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
        while steps(server, "qwen3-embedding") == before:
            pass
    server.wait_for_log("/v1/embeddings: cancelled; the client left", start)
    assert steps(server, "qwen3-embedding") < before + 100 * 16
    check(server, "qwen3-embedding", "qwen3-embedding")


def test_each_route_finds_its_own_model(dunlin, fixtures_dir, tmp_path):
    with serving(dunlin, ENCODERS / "bert-embedding", tmp_path, str(fixtures_dir / "llama")) as running:
        check(running, "bert-embedding", "text-embedding-3-small", tolerance=0.01)
        assert running.post("/v1/completions", model="gpt", prompt="a", max_tokens=1)["model"] == "llama"


def test_the_makers_settings_count(dunlin, server, tmp_path):
    folder = copy("bert-embedding", tmp_path / "model")
    amend(folder / "sentence_bert_config.json", max_seq_length=16)
    (folder / "modules.json").write_text(json.dumps(json.loads((folder / "modules.json").read_text())[:2]))
    with serving(dunlin, folder, tmp_path) as running:
        assert "length is 16" in running.request("POST", "/v1/embeddings", {"input": SHORT}).error()
    with serving(dunlin, folder, tmp_path, "--max-context", "1K", "--backend", "cpu") as running:
        raw = embed(running, SHORT)
    lengths = np.linalg.norm(raw, axis=1, keepdims=True)
    assert lengths.min() > 2
    np.testing.assert_allclose(raw / lengths, embed(server, SHORT), atol=1e-6)


def test_qwen3_is_known_by_its_name_and_gets_its_last_token(dunlin, tmp_path):
    folder = copy("qwen3-embedding", tmp_path / "Qwen3-Embedding-0.6B-4bit")
    (folder / "modules.json").unlink()
    amend(folder / "tokenizer.json", post_processor=None)
    with serving(dunlin, folder, tmp_path, "--backend", "cpu") as running:
        check(running, "qwen3-embedding")


@pytest.mark.parametrize(
    ("file", "members", "words"),
    [
        ("1_Pooling/config.json", {"pooling_mode_max_tokens": True}, "pools in a way that Dunlin lacks"),
        ("config.json", {"num_attention_heads": 4}, "makes heads of 16"),
        ("config.json", {"position_embedding_type": "alibi"}, "position_embedding_type"),
        ("config.json", {"num_hidden_layers": 3}, "encoder.layer.2.attention.self.query.weight is missing"),
        ("config.json", {"model_type": "mpnet"}, 'its family is "mpnet"'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_models_that_cannot_run_are_refused(dunlin, tmp_path, file, members, words):
    folder = copy("bert-embedding", tmp_path / "model")
    amend(folder / file, **members)
    assert words in refusal(dunlin, tmp_path, "serve", folder, "--port", "0")


def test_run_says_where_such_a_model_is_served(dunlin, tmp_path):
    said = refusal(dunlin, tmp_path, "run", ENCODERS / "bert-embedding", "hello")
    assert "an embedding model, and writes no text: `dunlin serve` offers it at /v1/embeddings" in said
