"""Gemma's real vocabularies, and a trained Gemma, against `tokenizers` and llama.cpp.

LLAMA_CPP    llama.cpp's source folder, with llama-tokenize and llama-perplexity in build/bin
GEMMA_GGUF   a Gemma 3 file, such as the 270M. Nothing here downloads one: Google's are behind a licence.
"""

import json
import os
import re
from pathlib import Path
from pydoc_data.topics import topics

import gguf
import numpy as np
import pytest
import transformers
from commands import run
from tokenizers import AddedToken
from tokenizing import CORPUS, LONG_RUNS, assert_same_tokens, awkward_texts, tokenize

LENGTH = 1024  # twice the small models' window
SEQUENCES = 3


def given(variable):
    if variable not in os.environ:
        pytest.skip(f"set {variable}")
    return Path(os.environ[variable])


@pytest.fixture(scope="module")
def texts(repository):
    sources = [
        path.read_text(encoding="utf-8") for path in sorted((repository / "src/models").glob("*.[ch]"))
    ]
    turns = ["<bos><start_of_turn>user\n<b>Hi</b>  <end_of_turn>\n", '<|turn>model\n<|"|>a<|"|><turn|> b']
    return CORPUS + awkward_texts(2000, seed=3) + sources + turns


def test_gemma_4_ids_equal_those_of_tokenizers(program, texts, tmp_path):
    path = given("LLAMA_CPP") / "models/ggml-vocab-gemma-4.gguf"
    fields = gguf.GGUFReader(path).fields
    words, kinds, merges = (
        fields[f"tokenizer.ggml.{key}"].contents() for key in ["tokens", "token_type", "merges"]
    )
    vocabulary = {word: number for number, word in enumerate(words)}
    reference = transformers.GemmaTokenizer(
        vocabulary, [tuple(line.split(" ")) for line in merges]
    ).backend_tokenizer
    added = [gguf.TokenType.CONTROL, gguf.TokenType.USER_DEFINED]
    reference.add_special_tokens(
        [AddedToken(word, normalized=False) for word, kind in zip(words, kinds, strict=True) if kind in added]
    )
    reference.save(str(tmp_path / "tokenizer.json"))
    texts = texts + LONG_RUNS
    expected = [reference.encode(text, add_special_tokens=False).ids for text in texts]
    for model in [path, tmp_path]:
        answer = tokenize(program("tokenize"), model, texts)
        assert_same_tokens(answer["tokens"], expected, texts)
        assert {words[number] for number in answer["ends"]} == {"<eos>", "<turn|>", "<|tool_response>"}
    print(f"{sum(map(len, expected))} tokens in {len(texts)} texts agree")


def test_gemma_3_ids_equal_those_of_llama_cpp(program, texts, tmp_path):
    model = given("GEMMA_GGUF")
    text = "<pad>".join(texts)
    (tmp_path / "text").write_bytes(text.encode())
    options = ["-m", model, "-f", tmp_path / "text", "--ids", "--no-escape"]
    expected = json.loads(run(given("LLAMA_CPP") / "build/bin/llama-tokenize", *options).stdout)
    assert_same_tokens(tokenize(program("tokenize"), model, [text], "--bos")["tokens"], [expected], [text])
    print(f"{len(expected)} tokens agree")


def test_perplexity_is_within_a_percent_of_llama_cpps(program, tmp_path):
    model = given("GEMMA_GGUF")
    text = " ".join(" ".join(topics[name] for name in ["execmodel", "objects", "customization"]).split())
    (tmp_path / "text").write_text(text)
    sizes = ["--ctx-size", LENGTH, "--batch-size", LENGTH, "--chunks", SEQUENCES, "--threads", 1]
    peer = run(
        given("LLAMA_CPP") / "build/bin/llama-perplexity",
        "-m",
        model,
        "-f",
        tmp_path / "text",
        "--no-escape",
        *sizes,
    )
    theirs = float(re.search(r"PPL = ([\d.]+)", peer.stdout + peer.stderr)[1])

    # As llama.cpp does: each sequence begins with BOS, and its second half is scored.
    [ids] = tokenize(program("tokenize"), model, [text], "--bos")["tokens"]
    losses = []
    for tokens in np.reshape(ids[: SEQUENCES * LENGTH], (SEQUENCES, LENGTH)):
        tokens[0] = ids[0]
        np.savetxt(tmp_path / "tokens", tokens[None], fmt="%d")
        run(program("logits"), model, tmp_path / "tokens", tmp_path / "logits", "--threads", 1)
        rows = np.memmap(tmp_path / "logits", np.float32, "r").reshape(LENGTH, -1)
        for row, token in zip(rows[LENGTH // 2 : -1], tokens[LENGTH // 2 + 1 :], strict=True):
            losses.append(np.log(np.exp(row - row[token]).sum(dtype=np.float64)))
        (tmp_path / "logits").unlink()
    ours = np.exp(np.mean(losses))
    print(f"perplexity over {len(losses)} tokens: {ours:.4f}, llama.cpp {theirs:.4f}")
    assert ours == pytest.approx(theirs, rel=0.01)
