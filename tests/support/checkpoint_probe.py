"""Reads checkpoints through the probe, and writes small ones with each format's own library."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np
import safetensors.numpy


@dataclass
class Tensor:
    type: str
    size: int
    values: np.ndarray | None


class Probe:
    def __init__(self, program, scratch):
        self.program = program
        self.values_path = scratch / "values.f32"
        self.notice = ""

    def run(self, path, quant="none", keep="", threads=2, memory=0):
        command = [self.program, path, self.values_path, quant, keep, str(threads), str(memory)]
        return subprocess.run(command, capture_output=True, text=True, timeout=120)

    def read(self, path, **options):
        result = self.run(path, **options)
        assert result.returncode == 0, result.stderr
        self.notice = result.stderr.strip()
        values = np.fromfile(self.values_path, np.float32)
        tensors = {}
        for line in result.stdout.splitlines():
            name, type_name, size, dimensions = line.split("\t")
            tensors[name] = Tensor(type_name, int(size), None)
            if type_name != "foreign":
                shape = [int(dimension) for dimension in dimensions.split()]
                own, values = np.split(values, [int(np.prod(shape))])
                tensors[name].values = own.reshape(shape)
        return tensors

    def refusal(self, path, **options):
        """The one line with which the file is refused."""
        result = self.run(path, **options)
        assert result.returncode == 1, result.stderr
        (line,) = result.stderr.splitlines()
        return line


def write_gguf(path, tensors, prepare=None, **options):
    """A tensor is an array of floats, or a pair of its bytes and its type."""
    writer = gguf.GGUFWriter(path, "llama", **options)
    if prepare:
        prepare(writer)
    for name, tensor in tensors.items():
        data, raw_type = tensor if isinstance(tensor, tuple) else (tensor, None)
        writer.add_tensor(name, data, raw_dtype=raw_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write_folder(folder: Path, tensors, config=None, shards=1):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config or {}))
    if shards == 1:
        safetensors.numpy.save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
        return folder
    places = {name: f"model-{index % shards + 1}.safetensors" for index, name in enumerate(tensors)}
    for shard in set(places.values()):
        safetensors.numpy.save_file(
            {name: tensors[name] for name in tensors if places[name] == shard}, folder / shard
        )
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    return folder


def bell(*shape, seed=0):
    return (np.random.default_rng([seed, *shape]).standard_normal(shape) * 0.05).astype(np.float32)


def same_bits(first, second):
    return first.shape == second.shape and first.tobytes() == second.astype(np.float32).tobytes()
