"""`dunlin pull` from the real hub, with Hugging Face's own client as the judge of the cache."""

import hashlib
import os
import subprocess
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download, scan_cache_dir, snapshot_download
from tokenizers import Tokenizer
from tokenizing import CORPUS, assert_same_tokens, tokenize

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


def run(dunlin, *words, **variables):
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    return subprocess.run(
        [dunlin, *words], env=environment, capture_output=True, text=True, stdin=subprocess.DEVNULL
    )


def pull(dunlin, name, **variables):
    result = run(dunlin, "pull", name, **variables)
    assert result.returncode == 0, result.stderr
    return Path(result.stdout.strip())


def test_both_clients_share_one_cache(dunlin, tmp_path):
    folder = pull(dunlin, "smollm2:135m", HF_HUB_CACHE=tmp_path)
    found = hf_hub_download(SMOLLM, "model.safetensors", cache_dir=tmp_path, local_files_only=True)
    assert Path(found) == folder / "model.safetensors"
    report = scan_cache_dir(tmp_path)
    assert ([repository.repo_id for repository in report.repos], report.warnings) == ([SMOLLM], [])

    blob = Path(found).resolve()
    partial = blob.rename(blob.with_suffix(".incomplete"))
    os.truncate(partial, partial.stat().st_size - 10_000_000)
    assert pull(dunlin, SMOLLM, HF_HUB_CACHE=tmp_path) == folder
    with blob.open("rb") as file:
        assert hashlib.file_digest(file, "sha256").hexdigest() == blob.name
    assert run(dunlin, "rm", "--yes", SMOLLM, HF_HUB_CACHE=tmp_path).returncode == 0


def test_what_the_other_client_fetched_is_used_offline(dunlin):
    theirs = snapshot_download(SMOLLM, allow_patterns=["*.json", "model.safetensors"])
    assert pull(dunlin, SMOLLM, HF_HUB_OFFLINE=1) == Path(theirs)


def test_a_trained_hybrid_if_the_hub_gives_it(dunlin, program):
    result = run(dunlin, "pull", "Qwen/Qwen3.5-0.8B")
    if result.returncode != 0 and "answered 403" in result.stderr:
        pytest.skip(f"no trained Qwen3.5 was checked: {result.stderr.strip()}")
    assert result.returncode == 0, result.stderr
    folder = Path(result.stdout.strip())
    reference = Tokenizer.from_file(str(folder / "tokenizer.json"))
    expected = [reference.encode(text).ids for text in CORPUS]
    assert_same_tokens(tokenize(program("tokenize"), folder, CORPUS)["tokens"], expected, CORPUS)
    question = "What is the capital of France?"
    answer = run(dunlin, "run", folder, question, "--temperature", "0", "--max-tokens", "200")
    assert "Paris" in answer.stdout, answer.stderr
