"""Prism's rotated ternary files, against the same weights turned back in NumPy."""

import subprocess

import gguf
import numpy as np
import pytest

PQ2_0 = 142
TOKENS = np.random.default_rng(0).integers(0, 320, 7)
TABLE = "token_embd.weight"
UNROTATED = ("ssm_alpha", "ssm_beta", "ssm_conv1d", "ffn_gate_inp")


class Model:
    """A GGUF file's keys and tensors, with what Prism would declare for them."""

    def __init__(self, path, block_size):
        reader = gguf.GGUFReader(path)
        self.fields = [field for name, field in reader.fields.items() if not name.startswith("GGUF.")]
        self.tensors = {one.name: gguf.dequantize(one.data, one.tensor_type) for one in reader.tensors}
        self.rotated = [
            name
            for name, values in self.tensors.items()
            if values.ndim > 1 and not any(part in name for part in UNROTATED)
        ]
        self.key_heads = next(
            (field.contents() for field in self.fields if field.name.endswith("ssm.group_count")), 0
        )
        self.head_size = next(
            (field.contents() for field in self.fields if field.name.endswith("ssm.state_size")), 0
        )
        widths = sorted({self.tensors[name].shape[-1] for name in self.rotated})
        self.signs = {width: np.random.default_rng(width).choice([-1, 1], width) for width in widths}
        self.keys = {
            "version": 1,
            "block_size": block_size,
            "transform": "normalized-sylvester-walsh-hadamard",
            "axis": "input-last-dimension",
            "sign_mode": "explicit",
            "sign_widths": widths,
            "sign_values": np.concatenate(list(self.signs.values())).tolist(),
            "weight_names": [name for name in self.rotated if name != TABLE],
            "inverse_weight_names": [TABLE],
            "gdn_v_grouped": True,
        }

    def basis(self, name):
        """The matrix that takes this tensor's input to its stored basis."""
        width, size = self.tensors[name].shape[-1], self.keys["block_size"]
        hadamard = np.ones((1, 1))
        while len(hadamard) < size:
            hadamard = np.kron([[1, 1], [1, -1]], hadamard) / np.sqrt(2)
        basis = np.kron(np.eye(width // size), hadamard) * self.signs[width]
        if "ssm_out" not in name:
            return basis
        grouped = np.arange(width).reshape(-1, self.key_heads, self.head_size).swapaxes(0, 1).ravel()
        return basis @ np.eye(width)[grouped]

    def write(self, path, tensors, keys):
        """A tensor is an array of floats, or a pair of PQ2_0 blocks and their shape."""
        writer = gguf.GGUFWriter(
            path, next(field.contents() for field in self.fields if field.name == "general.architecture")
        )
        for field in self.fields:
            if field.name != "general.architecture":
                writer.add_key_value(field.name, field.contents(), *field.types)
        for key, value in keys.items():
            writer.add_key_value(f"prism.hadamard.{key}", value, gguf.GGUFValueType.get_type(value))
        for name, tensor in (self.tensors | tensors).items():
            if isinstance(tensor, tuple):
                writer.add_tensor(name, tensor[0].view(np.int8), raw_shape=tensor[1], raw_dtype=PQ2_0)
            else:
                writer.add_tensor(name, tensor.astype(np.float32))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return path


def ternary(weights):
    """PQ2_0 blocks, and their values."""
    groups = weights.reshape(-1, 128)
    scales = (1.2 * groups.std(-1, keepdims=True)).astype(np.float16)
    levels = np.clip(np.rint(groups / scales), -1, 1)
    codes = ((levels + 1).reshape(-1, 32, 4) @ [1, 4, 16, 64]).astype(np.uint8)
    return np.concatenate([scales.view(np.uint8), codes], -1), (levels * scales).reshape(weights.shape)


@pytest.fixture
def run(program, tmp_path):
    def run(path, *options):
        np.savetxt(tmp_path / "tokens", TOKENS[None], fmt="%d")
        command = [
            program("logits"),
            path,
            tmp_path / "tokens",
            tmp_path / "logits",
            "--prompt",
            "5",
            *options,
        ]
        return subprocess.run(command, capture_output=True, text=True, timeout=300)

    return run


@pytest.fixture
def logits(run, tmp_path):
    def compute(path, *options):
        result = run(path, *options)
        assert result.returncode == 0, result.stderr
        return np.fromfile(tmp_path / "logits", np.float32)

    return compute


def distance(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def backends(program):
    return subprocess.check_output([program("logits"), "--list"], text=True).split()


@pytest.mark.parametrize("name", ["qwen3_5", "qwen3"])
def test_rotating_a_model_changes_nothing(program, logits, fixtures_dir, tmp_path, name):
    model = Model(fixtures_dir / f"{name}.gguf", 32)
    tensors = {name: model.tensors[name] @ model.basis(name).T for name in model.rotated}
    path = model.write(tmp_path / "rotated.gguf", tensors, model.keys)
    expected = logits(fixtures_dir / f"{name}.gguf", "--exact")
    assert distance(logits(model.write(tmp_path / "undeclared.gguf", tensors, {})), expected) > 0.5
    for backend in backends(program):
        assert distance(logits(path, "--backend", backend, "--exact"), expected) < 1e-5, backend


def test_a_ternary_hybrid_runs_on_every_back_end(program, logits, tmp_path):
    command = [program("dunlin-seed"), "--shape", "qwen3.5-tiny", "--layers", "2", "--mix", "f32"]
    subprocess.run([*command, tmp_path / "seeded.gguf"], check=True)
    model = Model(tmp_path / "seeded.gguf", 256)
    packed, plain = {}, {}
    for name in model.rotated:
        blocks, values = ternary(model.tensors[name])
        packed[name], plain[name] = (blocks, values.shape), values @ model.basis(name)
    path = model.write(tmp_path / "ternary.gguf", packed, model.keys)
    expected = logits(model.write(tmp_path / "plain.gguf", plain, {}), "--exact")
    assert distance(logits(path, "--exact"), expected) < 1e-5
    for backend in backends(program):
        # Activations are rounded to 8 bits before each matrix.
        assert distance(logits(path, "--backend", backend), expected) < 0.04, backend


@pytest.mark.parametrize(
    ("name", "keys", "cause"),
    [
        ("qwen3", {"version": 2}, "prism.hadamard.version is not 1"),
        ("qwen3", {"sign_mode": "seeded"}, 'prism.hadamard.sign_mode is "seeded"'),
        ("qwen3", {"block_size": 48}, "block_size must be a power of two"),
        ("qwen3", {"block_size": 1024}, "block_size must be a power of two from 32 to 4096 that divides"),
        ("qwen3", {"sign_values": [1, -1]}, "no signs for inputs of width"),
        ("qwen3", {"sign_widths": [-5, 7]}, "no signs for inputs of width"),
        ("qwen3", {"weight_names": 3}, "prism.hadamard.weight_names"),
        (
            "qwen3",
            {"weight_names": ["blk.0.ffn_gate.weight"]},
            "only one of the tensor blk.0.ffn_up.weight and its gate",
        ),
        ("qwen3_moe", {}, "_exps.weight is rotated"),
    ],
)
def test_a_rotation_that_cannot_run_is_refused(run, fixtures_dir, tmp_path, name, keys, cause):
    model = Model(fixtures_dir / f"{name}.gguf", 32)
    result = run(model.write(tmp_path / "m.gguf", {}, model.keys | keys))
    (line,) = result.stderr.splitlines()
    assert cause in line
