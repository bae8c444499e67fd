"""Replies under varied schemas at temperature 1: from a trained model, and over Qwen's vocabulary."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

from huggingface_hub import snapshot_download
from reword import copy_with_qwens_vocabulary
from schemas import ask_for_record, is_valid, varied_cases
from serving import serving


def check_replies(server, count, max_tokens, at_once):
    """The replies, once all that finished have proved valid."""
    schemas = [case["schema"] for case in varied_cases(count, 0)]
    bodies = [ask_for_record(schema, max_tokens) for schema in schemas]
    with ThreadPoolExecutor(at_once) as pool:
        replies = list(pool.map(lambda body: server.post("/v1/chat/completions", **body), bodies))
    finished = 0
    for schema, [choice] in zip(schemas, (reply["choices"] for reply in replies), strict=True):
        if choice["finish_reason"] != "length":
            assert is_valid(schema, choice["message"]["content"]), (schema, choice)
            finished += 1
    print(f"{finished} of {count} replies finished within {max_tokens} tokens")
    return finished, replies


def test_every_finished_reply_fits_its_schema(dunlin, tmp_path):
    model = snapshot_download(
        "HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "*.safetensors"]
    )
    with serving(dunlin, model, tmp_path, "--quant", "q8") as server:
        assert check_replies(server, 200, 150, 8)[0] >= 100


def test_the_share_of_masks_with_qwens_vocabulary(dunlin, program, tmp_path):
    """The weights are seeded, in the shape that $MASKS_SHAPE names. Run it on an idle machine, with -s."""
    seeded = tmp_path / "seeded.gguf"
    shape = os.environ.get("MASKS_SHAPE", "qwen3.5-0.8b")
    subprocess.run([program("dunlin-seed"), "--shape", shape, seeded], check=True)
    model = copy_with_qwens_vocabulary(seeded, tmp_path / "model.gguf")
    seeded.unlink()
    with serving(dunlin, model, tmp_path, "--reasoning-effort", "none", "--max-context", "4096") as server:
        timings = [reply["timings"] for reply in check_replies(server, 40, 50, 1)[1]]
    model.unlink()
    tokens, decoding, masks = (
        sum(one[key] for one in timings) for key in ["predicted_n", "predicted_ms", "mask_ms"]
    )
    assert 0 < masks < decoding
    print(f"{tokens} tokens in {decoding:.0f} ms, of which masks took {masks:.0f} ms: {masks / decoding:.2%}")
