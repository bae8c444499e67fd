"""Quantizing at load: the mix, and the copy that is kept for later starts."""

import os
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor

import gguf
import numpy as np
import pytest
from checkpoint_probe import Probe, bell, same_bits, write_folder, write_gguf

LAYER = "model.language_model.layers.0."
DOWN = LAYER + "mlp.down_proj.weight"
EMBEDDING = "model.language_model.embed_tokens.weight"

# Each tensor's shape, and its type under q4.
MODEL = {
    EMBEDDING: ((8000, 256), "Q4_K"),
    "lm_head.weight": ((300, 256), "Q6_K"),
    DOWN: ((256, 512), "Q5_K"),
    LAYER + "mlp.up_proj.weight": ((512, 256), "Q4_K"),
    LAYER + "self_attn.o_proj.weight": ((256, 96), "Q5_0"),
    LAYER + "self_attn.v_proj.weight": ((32, 96), "Q8_0"),
    LAYER + "self_attn.q_proj.weight": ((64, 40), "F16"),
    LAYER + "linear_attn.in_proj_a.weight": ((6, 256), "F16"),
    LAYER + "mlp.experts.gate_up_proj": ((3, 64, 256), "Q4_K"),
    LAYER + "mlp.experts.7.down_proj.weight": ((256, 256), "Q5_K"),
    LAYER + "mlp.gate.weight": ((8, 256), "F16"),
    LAYER + "input_layernorm.weight": ((256,), "F16"),
}

# Each is a few percent above what an ideal grid of that many levels leaves of a bell.
ERROR_LIMITS = {"F16": 0, "Q8_0": 0.006, "Q6_K": 0.019, "Q5_K": 0.037, "Q5_0": 0.041, "Q4_K": 0.073}


@pytest.fixture
def probe(program, tmp_path):
    return Probe(program("checkpoint"), tmp_path)


@pytest.fixture
def tensors():
    return {name: bell(*shape).astype(np.float16) for name, (shape, _) in MODEL.items()}


@pytest.fixture
def model(tmp_path, tensors):
    return write_folder(tmp_path / "model", tensors, shards=2)


@pytest.fixture
def keep(tmp_path):
    return tmp_path / "home" / "quantized"


def same_model(first, second):
    return list(first) == list(second) and all(
        same_bits(first[name].values, second[name].values) for name in first
    )


def identity(path):
    status = path.stat()
    return status.st_ino, status.st_mtime_ns


@pytest.mark.parametrize("quant", ["q4", "q8"])
def test_types_and_errors(probe, model, tensors, quant):
    read = probe.read(model, quant=quant)
    for name, (_, q4_type) in MODEL.items():
        expected = q4_type if quant == "q4" or q4_type == "F16" else "Q8_0"
        original = tensors[name].astype(np.float32)
        assert read[name].type == expected, name
        assert np.linalg.norm(read[name].values - original) <= ERROR_LIMITS[expected] * np.linalg.norm(
            original
        ), name


def test_a_tied_embedding_is_treated_as_the_head(probe, tmp_path):
    path = write_gguf(
        tmp_path / "m.gguf", {"token_embd.weight": bell(8, 256), "blk.0.attn_output.weight": bell(8, 256)}
    )
    assert [tensor.type for tensor in probe.read(path, quant="q4").values()] == ["Q4_K", "Q6_K"]


def test_auto_goes_by_memory(probe, model):
    q8_size = sum(tensor.size for tensor in probe.read(model, quant="auto").values())
    assert probe.read(model, quant="auto", memory=q8_size * 3 // 2)[DOWN].type == "Q8_0"
    assert probe.read(model, quant="auto", memory=q8_size * 5 // 4)[DOWN].type == "Q5_K"


def test_a_quantized_file_stays_as_it_is(probe, tmp_path, keep):
    q8 = gguf.GGMLQuantizationType.Q8_0
    tensors = {"output.weight": bell(8, 256), "token_embd.weight": (gguf.quantize(bell(8, 256), q8), q8)}
    read = probe.read(write_gguf(tmp_path / "m.gguf", tensors), quant="q4", keep=keep)
    assert [tensor.type for tensor in read.values()] == ["F32", "Q8_0"]
    assert "quantized already" in probe.notice
    assert not keep.exists()


def test_the_copy_is_valid_and_reused(probe, model, keep):
    first = probe.read(model, quant="q4", keep=keep, threads=3)
    (copy,) = keep.iterdir()
    made = identity(copy)
    for tensor in gguf.GGUFReader(copy).tensors:
        assert same_bits(first[tensor.name].values, gguf.dequantize(tensor.data, tensor.tensor_type))
    assert same_model(first, probe.read(model, quant="q4", keep=keep))
    assert identity(copy) == made
    assert probe.notice == ""
    assert same_model(first, probe.read(model, quant="q4", threads=1))


def test_a_changed_source_replaces_its_copy(probe, model, tensors, keep):
    probe.read(model, quant="q4", keep=keep)
    tensors[DOWN][-1] *= 2
    write_folder(model, tensors, shards=2)
    assert same_model(probe.read(model, quant="q4", keep=keep), probe.read(model, quant="q4"))

    times = {path: path.stat().st_mtime_ns for path in model.iterdir()}
    write_folder(model, {name: -values for name, values in tensors.items()}, shards=2)
    for path, time in times.items():
        os.utime(path, ns=(time, time))
    assert same_model(probe.read(model, quant="q4", keep=keep), probe.read(model, quant="q4"))
    assert len(list(keep.iterdir())) == 1


def with_other_version(data):
    at = data.index(b"dunlin.copy.version") + len("dunlin.copy.version") + 4
    return data[:at] + struct.pack("<I", 0) + data[at + 4 :]


@pytest.mark.parametrize("damage", [lambda data: data[:-100], lambda _: b"", with_other_version])
def test_an_unusable_copy_is_made_again(probe, model, keep, damage):
    probe.read(model, quant="q8", keep=keep)
    (copy,) = keep.iterdir()
    whole = copy.read_bytes()
    copy.write_bytes(damage(whole))
    copy.with_suffix(".gguf.partial").write_bytes(b"\xff" * (len(whole) + 1))
    probe.read(model, quant="q8", keep=keep)
    assert list(keep.iterdir()) == [copy]
    assert copy.read_bytes() == whole


def test_starts_at_the_same_time_share_one_copy(program, model, keep, tmp_path_factory):
    probes = [Probe(program("checkpoint"), tmp_path_factory.mktemp("probe")) for _ in range(3)]
    with ThreadPoolExecutor(3) as threads:
        results = list(threads.map(lambda probe: probe.read(model, quant="q4", keep=keep), probes))
    assert all(same_model(results[0], result) for result in results)
    assert [probe.notice for probe in probes] == [""] * 3
    assert len(list(keep.iterdir())) == 1


def test_a_copy_that_cannot_be_kept_still_runs(probe, model, keep):
    keep.parent.write_text("a file where the folder should be")
    read = probe.read(model, quant="q4", keep=keep)
    assert "not kept" in probe.notice
    assert str(keep.parent) in probe.notice
    assert same_model(read, probe.read(model, quant="q4"))


def test_a_limit_on_file_sizes_is_named_and_the_model_still_runs(dunlin, fixtures_dir, tmp_path):
    words = ["run", fixtures_dir / "llama", "a", "--raw", "--max-tokens", "1", "--quant", "q8"]
    result = subprocess.run(
        ["sh", "-c", 'ulimit -f 1; exec "$@"', "sh", dunlin, *words, "--backend", "cpu"],
        # Given a folder, ThreadSanitizer maps a file of its own there, which the limit would cut short.
        env=os.environ | {"DUNLIN_HOME": str(tmp_path), "TMPDIR": str(tmp_path / "absent")},
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )
    assert result.returncode == 0
    assert b"not kept" in result.stderr and b"File too large" in result.stderr
    assert list(tmp_path.rglob("*.gguf*")) == []


def test_a_copy_larger_than_memory_is_not_made_there(probe, model, keep):
    """Experts may stream from such a copy, but only from one on disk."""
    keep.parent.write_text("a file where the folder should be")
    refusal = probe.refusal(model, quant="q4", keep=keep, memory=1000)
    assert "too large for memory" in refusal and str(keep.parent) in refusal
    keep.parent.unlink()
    assert probe.read(model, quant="q4", keep=keep, memory=1000)[DOWN].type == "Q5_K"


def test_a_nan_is_refused(probe, model, tensors, keep):
    tensors[DOWN][100, 7] = np.nan
    write_folder(model, tensors, shards=2)
    assert probe.refusal(model, quant="q4", keep=keep).startswith(f"{model}: tensor {DOWN} holds a NaN")
    assert list(keep.iterdir()) == []
