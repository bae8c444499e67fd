"""The readers and decoders, against the `gguf` and `safetensors` libraries."""

import itertools
import json
import struct
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np
import pytest
from checkpoint_probe import Probe, bell, same_bits, write_folder, write_gguf

Type = gguf.GGMLQuantizationType
TYPES = ["F32", "F16", "BF16", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "IQ4_NL"]
TYPES += ["Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_XS", "MXFP4"]
TYPES += ["IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S"]


@pytest.fixture
def probe(program, tmp_path):
    return Probe(program("checkpoint"), tmp_path)


def write_raw_safetensors(folder, tensors, config=None):
    """For dtypes that NumPy lacks. A tensor is a pair of its dtype's name and an array of its bits."""
    header, data = {}, b""
    for name, (dtype, array) in tensors.items():
        extent = [len(data), len(data) + array.nbytes]
        header[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": extent}
        data += array.tobytes()
    return write_header(folder, header, data, config)


def write_header(folder, header, data, config=None):
    text = json.dumps(header).encode()
    (folder / "config.json").write_text(json.dumps(config or {}))
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data)
    return folder


def bf16_bits(values):
    return (values.view(np.uint32) >> 16).astype(np.uint16)


def bf16_values(bits):
    return (bits.astype(np.uint32) << 16).view(np.float32)


@pytest.mark.parametrize("name", TYPES)
def test_random_blocks_decode_bit_for_bit(probe, tmp_path, name):
    block_size, block_bytes = gguf.GGML_QUANT_SIZES[Type[name]]
    columns = 768 if block_size == 256 else 608
    data = np.random.default_rng(1).integers(0, 256, (64, columns // block_size * block_bytes), np.uint8)
    with np.errstate(all="ignore"):
        expected = gguf.dequantize(data, Type[name])
    tensor = probe.read(write_gguf(tmp_path / "m.gguf", {"w": (data, Type[name])}))["w"]
    numbers = ~np.isnan(expected)
    assert tensor.type == name
    assert numbers.mean() > 0.8
    assert np.array_equal(np.isnan(tensor.values), ~numbers)
    assert same_bits(tensor.values[numbers], expected[numbers])


def test_gguf_shapes_and_alignment(probe, tmp_path):
    tensors = {"vector": bell(7), "matrix": bell(3, 5), "experts": bell(2, 3, 9), "four": bell(2, 1, 3, 2)}
    path = write_gguf(tmp_path / "m.gguf", tensors, lambda writer: writer.add_custom_alignment(256))
    read = probe.read(path)
    assert list(read) == sorted(tensors)
    assert all(same_bits(read[name].values, tensors[name]) for name in tensors)


def test_types_that_cannot_run_still_open(probe, tmp_path):
    tensors = {
        kind.name: (np.zeros((2, gguf.GGML_QUANT_SIZES[kind][1]), np.uint8), kind)
        for kind in Type
        if kind.name not in TYPES
    }
    read = probe.read(write_gguf(tmp_path / "m.gguf", tensors))
    assert {name: tensor.type for name, tensor in read.items()} == dict.fromkeys(tensors, "foreign")


@pytest.fixture
def split(tmp_path):
    tensors = {f"t{index}": bell(4, 8, seed=index) for index in range(5)}
    write_gguf(tmp_path / "m.gguf", tensors, split_max_tensors=2)
    return tensors, sorted(tmp_path.glob("m-*-of-00003.gguf"))


@pytest.mark.parametrize("part", range(3))
def test_any_part_opens_a_split_file(probe, split, part):
    tensors, paths = split
    read = probe.read(paths[part])
    assert all(same_bits(read[name].values, tensors[name]) for name in tensors)


def test_a_faulty_part_is_named(probe, split):
    _, paths = split
    paths[1].write_bytes(paths[2].read_bytes())
    assert probe.refusal(paths[0]) == f"{paths[1]}: it holds part 3 of 3"
    paths[1].unlink()
    assert probe.refusal(paths[0]) == f"{paths[1]}: No such file or directory"
    assert "must end in -00001-of-00003.gguf" in probe.refusal(paths[0].rename(paths[0].with_name("m.gguf")))


def raw_string(text):
    return struct.pack("<Q", len(text)) + text


def raw_tensor(name=b"w", shape=(32, 2), kind=0, offset=0):
    return raw_string(name) + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, kind, offset)


def raw_gguf(*tensors, keys=(), version=3, room=1024):
    head = b"GGUF" + struct.pack("<IQQ", version, len(tensors), len(keys))
    return head + b"".join(keys) + b"".join(tensors) + bytes(room)


ALIGNMENT = raw_string(b"general.alignment")
FLAG = raw_string(b"k") + struct.pack("<IB", 7, 1)
BAD_GGUF = {
    "the file is empty": b"",
    "not a GGUF file": b"GGML" + bytes(64),
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\n",
    "web page": b"<!DOCTYPE html>",
    "version 1 is not supported": raw_gguf(version=1),
    "big-endian": raw_gguf(version=3 << 24),
    "tensor w: a dimension is 0": raw_gguf(raw_tensor(shape=(4, 0))),
    "tensor w: its dimensions are too large": raw_gguf(raw_tensor(shape=(1 << 29, 1 << 29, 1 << 6))),
    "tensor w: it has 9 dimensions": raw_gguf(raw_tensor(shape=(1,) * 9)),
    "tensor w: unknown type 143": raw_gguf(raw_tensor(kind=143)),
    "tensor w: its rows of 32 are not whole blocks of 256": raw_gguf(raw_tensor(kind=12)),
    "tensor w: its offset is not a multiple of 32": raw_gguf(raw_tensor(offset=4)),
    "truncated: tensor w runs past": raw_gguf(raw_tensor(offset=(1 << 64) - 32)),
    "tensor w appears twice": raw_gguf(raw_tensor(), raw_tensor(offset=256)),
    "tensors w and x overlap": raw_gguf(raw_tensor(), raw_tensor(b"x", offset=32)),
    "key k appears twice": raw_gguf(keys=[FLAG, FLAG]),
    "key k: unknown value type 13": raw_gguf(keys=[raw_string(b"k") + struct.pack("<I", 13)]),
    "general.alignment must be an integer": raw_gguf(
        keys=[ALIGNMENT + struct.pack("<I", 8) + raw_string(b"32")]
    ),
    "general.alignment must be a power of two": raw_gguf(keys=[ALIGNMENT + struct.pack("<II", 4, 0)]),
}


@pytest.mark.parametrize("cause", BAD_GGUF)
def test_a_bad_gguf_file_gets_its_name_and_the_cause(probe, tmp_path, cause):
    path = tmp_path / "m.gguf"
    path.write_bytes(BAD_GGUF[cause])
    line = probe.refusal(path)
    assert line.startswith(f"{path}: ")
    assert cause in line


@pytest.mark.parametrize("shards", [1, 3])
def test_safetensors(probe, tmp_path, shards):
    tensors = {"a": bell(3, 5), "b": bell(7).astype(np.float16), "c": bell(2, 1, 4), "d": bell(1).reshape(())}
    read = probe.read(write_folder(tmp_path / "m", tensors | {"ids": np.arange(4)}, shards=shards))
    assert all(same_bits(read[name].values, tensors[name]) for name in tensors)
    assert read["ids"].type == "foreign"


def test_shards_beside_the_index_of_another_conversion(probe, tmp_path):
    tensors = {"a": bell(3, 5), "b": bell(7)}
    folder = write_folder(tmp_path / "m", tensors, shards=2)
    for number in (1, 2):
        (folder / f"model-{number}.safetensors").rename(folder / f"model-0000{number}-of-00002.safetensors")
    read = probe.read(folder)
    assert all(same_bits(read[name].values, tensors[name]) for name in tensors)
    (folder / "model-00002-of-00002.safetensors").unlink()
    assert "model-00002-of-00002.safetensors" in probe.refusal(folder)


def test_a_shard_in_a_subfolder_need_not_be_there(probe, tmp_path):
    folder = write_folder(tmp_path / "m", {"a": bell(3, 5), "b": bell(7)}, shards=2)
    index = folder / "model.safetensors.index.json"
    places = json.loads(index.read_text())["weight_map"] | {"vision_tower.w": "optiq/vision.safetensors"}
    index.write_text(json.dumps({"weight_map": places}))
    assert set(probe.read(folder)) == {"a", "b"}


def test_unaligned_bf16(probe, tmp_path):
    bits = bf16_bits(bell(3, 5))
    write_raw_safetensors(tmp_path, {"odd": ("U8", np.zeros(1, np.uint8)), "w": ("BF16", bits)})
    assert same_bits(probe.read(tmp_path)["w"].values, bf16_values(bits))


def stream_codes(data, bits):
    """The codes in each row's stream of bits."""
    stream = np.unpackbits(data.view(np.uint8), axis=-1, bitorder="little")
    return (stream.reshape(*data.shape[:-1], -1, bits) @ (1 << np.arange(bits))).astype(np.float32)


def affine_module(bits, group, dtype, shape=(2, 3), groups=5):
    words = np.random.default_rng(bits).integers(0, 1 << 32, (*shape, groups * group * bits // 32), np.uint32)
    narrow, widen = (bf16_bits, bf16_values) if dtype == "BF16" else (np.float16, np.float32)
    scales, biases = (narrow(bell(*shape, groups, seed=seed)) for seed in range(2))
    codes = stream_codes(words, bits).reshape(*shape, groups, group)
    values = (codes * widen(scales)[..., None] + widen(biases)[..., None]).reshape(*shape, -1)
    return {"weight": ("U32", words), "scales": (dtype, scales), "biases": (dtype, biases)}, values


def test_mlx_modules_have_their_own_settings(probe, tmp_path):
    settings, tensors, expected = {"bits": 4, "group_size": 64}, {}, {}
    for bits, group, dtype in itertools.product([2, 3, 4, 5, 6, 8], [32, 64, 128], ["BF16", "F16"]):
        module = f"AFFINE{bits}_G{group}" + ("_F16" if dtype == "F16" else "")
        parts, expected[module] = affine_module(bits, group, dtype)
        tensors |= {f"{module}.{part}": parts[part] for part in parts}
        if (bits, group) != (4, 64):
            settings[module] = {"bits": bits, "group_size": group}
    read = probe.read(write_raw_safetensors(tmp_path, tensors, {"quantization": settings}))
    assert len(read) == len(expected)
    for module, values in expected.items():
        tensor = read[f"{module}.weight"]
        assert tensor.type == module
        assert tensor.size == sum(
            array.nbytes for name, (_, array) in tensors.items() if module + "." in name
        )
        assert same_bits(tensor.values, values)


def test_mlx_mxfp4_has_the_values_of_ggufs(probe, tmp_path):
    blocks = np.random.default_rng(3).integers(0, 250, (4, 11, 17), np.uint8)
    codes = np.concatenate([blocks[..., 1:] & 15, blocks[..., 1:] >> 4], -1).reshape(4, -1)
    words = np.ascontiguousarray(codes[:, ::2] | codes[:, 1::2] << 4).view(np.uint32)
    tensors = {"a.weight": ("U32", words), "a.scales": ("U8", blocks[..., 0])}
    config = {"quantization": {"bits": 4, "group_size": 32, "mode": "mxfp4"}}
    (tensor,) = probe.read(write_raw_safetensors(tmp_path, tensors, config)).values()
    assert tensor.size == blocks.nbytes
    assert np.array_equal(tensor.values, gguf.dequantize(blocks.reshape(4, -1), Type.MXFP4))


@pytest.mark.parametrize(
    "settings",
    [{}, {"bits": 7}, {"bits": 8, "group_size": 64}, {"bits": 4, "group_size": 64, "mode": "nvfp4"}],
    ids=str,
)
def test_an_mlx_module_that_belies_its_settings_is_foreign(probe, tmp_path, settings):
    parts, _ = affine_module(4, 64, "BF16")
    tensors = {f"a.{part}": parts[part] for part in parts}
    assert (
        probe.read(write_raw_safetensors(tmp_path, tensors, {"quantization": settings}))["a.weight"].type
        == "foreign"
    )


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize(
    ("kind", "size", "name"), [(42, 64, "Q2_0"), (42, 128, "PQ2_0"), (142, 128, "PQ2_0")]
)
def test_two_bit_blocks_are_told_apart_by_their_room(probe, tmp_path, kind, size, name, count):
    shape = (21, 384 // size)
    scales = bell(*shape, 1).astype(np.float16)
    codes = np.random.default_rng(4).integers(0, 256, (*shape, size // 4), np.uint8)
    data = np.concatenate([scales.view(np.uint8), codes], -1).tobytes()
    data += bytes(-len(data) % 32)
    entries = [raw_tensor(b"w%d" % index, (384, 21), kind, index * len(data)) for index in range(count)]
    head = raw_gguf(*entries, room=0)
    (tmp_path / "m.gguf").write_bytes(head + bytes(-len(head) % 32) + data * count)
    tensors = probe.read(tmp_path / "m.gguf").values()
    assert [tensor.type for tensor in tensors] == [name] * count
    expected = (scales.astype(np.float32) * (stream_codes(codes, 2) - 1)).reshape(21, 384)
    assert all(same_bits(tensor.values, expected) for tensor in tensors)


def test_the_grids_are_what_their_script_writes():
    root = Path(__file__).parents[2]
    written = subprocess.check_output([sys.executable, root / "tools/grids/generate.py"], text=True)
    assert written == (root / "src/weights/grids.c").read_text()


BAD_ENTRIES = {
    "tensor w: unknown dtype F4": {"dtype": "F4"},
    "tensor w: it has no dtype": {"dtype": 3},
    "tensor w: its shape is malformed": {"shape": [2, -2]},
    "tensor w: its data_offsets are malformed": {"data_offsets": [0]},
    "tensor w: its data_offsets do not fit its shape": {"data_offsets": [0, 12]},
    "the file is truncated: tensor w runs past its end": {"data_offsets": [4, 20]},
}


@pytest.mark.parametrize("cause", BAD_ENTRIES)
def test_a_bad_safetensors_file_gets_its_name_and_the_cause(probe, tmp_path, cause):
    entry = {"dtype": "F32", "shape": [2, 2], "data_offsets": [0, 16]} | BAD_ENTRIES[cause]
    write_header(tmp_path, {"w": entry}, bytes(16))
    assert probe.refusal(tmp_path) == f"{tmp_path}/model.safetensors: {cause}"


def test_what_a_folder_lacks_is_named(probe, tmp_path):
    folder = write_folder(tmp_path / "m", {"a": bell(2), "b": bell(2)}, shards=2)
    index = folder / "model.safetensors.index.json"
    assert "name the folder" in probe.refusal(folder / "model-1.safetensors")
    (folder / "model-2.safetensors").unlink()
    assert probe.refusal(folder) == f"{folder}/model-2.safetensors: No such file or directory"
    index.write_text(json.dumps({"weight_map": {"a": "../m/model-1.safetensors"}}))
    assert probe.refusal(folder) == f"{index}: tensor a must map to a file in the same folder"
    index.unlink()
    assert "neither model.safetensors nor" in probe.refusal(folder)
    (folder / "config.json").write_text(json.dumps({"quantization_config": {"quant_method": "awq"}}))
    assert "config.json: awq quantization is not supported" in probe.refusal(folder)
    (folder / "config.json").unlink()
    assert probe.refusal(folder) == f"{folder}/config.json: No such file or directory"
    (folder / "model-Q4_K_M.gguf").touch()
    assert probe.refusal(folder).endswith("directory; to run model-Q4_K_M.gguf, name that file")
