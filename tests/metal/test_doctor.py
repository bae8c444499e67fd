"""The program on a Mac that the double plays: its first start, its doctor, and a GPU that is wrong."""

import os
import re
import subprocess

import pytest
from person import living_in

TESTING = "testing the GPU's kernels"
BRIEFLY = [
    "--max-tokens",
    "2",
    "--temperature",
    "0",
    "--max-context",
    "512",
    "--threads",
    "1",
    "--draft",
    "off",
]


@pytest.fixture
def mac(program, tmp_path):
    def run(*words, fault=""):
        environment = {
            **os.environ,
            "DUNLIN_HOME": str(tmp_path),
            "DUNLIN_FOREGROUND": "1",
            "METAL_FAULT": fault,
        }
        command = [program("metal/metal_dunlin"), *words]
        return subprocess.run(
            command, env=environment, capture_output=True, text=True, errors="replace", check=False
        )

    return run


@pytest.fixture
def ask(mac, fixtures_dir):
    def run(*flags, fault=""):
        return mac("run", fixtures_dir / "qwen3_5", "Hi", *BRIEFLY, *flags, fault=fault)

    return run


def test_the_gpu_is_tested_once_for_each_system(ask):
    on_processor = ask("--backend", "cpu")
    assert "--backend cpu asks for that" in on_processor.stderr
    assert TESTING not in on_processor.stderr
    first = ask()
    assert (first.returncode, first.stdout) == (0, on_processor.stdout), first.stderr
    assert TESTING in first.stderr
    assert "on the processor" not in first.stderr

    # Nothing is tested, and the work is the GPU's.
    second = ask(fault="timeout")
    assert TESTING not in second.stderr
    assert second.returncode == 1
    assert "Caused GPU Timeout Error" in second.stderr

    assert TESTING in ask(fault="new-system").stderr


@pytest.mark.parametrize(
    ("fault", "notice"),
    [
        ("skip matmul_8", "matmul_8 (matmul of 1 row): its results are 100% off"),
        ("crash convolve_rows", "convolve_rows (convolution): it crashed or hung"),
        (
            "pipeline transform_rows",
            "kernel transform_rows: Metal could not compile it: Compute function exceeds",
        ),
        ("threads embed", "kernel embed: it needs 256 threads, and this GPU gives it 64"),
        ("compile", "could not compile Dunlin's kernels: rows.inc:9:5: error: no such thing"),
        ("timeout", "embed (embedding): Metal could not finish its work: Caused GPU Timeout Error"),
        ("old-gpu", "an M1 or later, and this is the Apple Paravirtual device"),
        ("old-system", "macOS 15 or later, and this is macOS Version 14.7"),
        ("no-device", "Metal offers no GPU"),
    ],
)
def test_a_wrong_gpu_is_named_and_the_processor_answers(ask, fault, notice):
    expected = ask("--backend", "cpu").stdout
    result = ask(fault=fault)
    assert (result.returncode, result.stdout) == (0, expected), result.stderr
    assert "running on the processor, and not on the GPU" in result.stderr
    assert notice in result.stderr

    demanded = ask("--backend", "metal", fault=fault)
    assert (demanded.returncode, demanded.stdout) == (1, "")
    assert notice in demanded.stderr


def test_launch_names_the_kernel_whether_or_not_its_server_is_new(program, fixtures_dir, tmp_path):
    with living_in(tmp_path / "person", program("metal/metal_dunlin")) as person:
        person.install("pi", "#!/bin/sh\n")
        for _ in range(2):
            words = ["launch", "pi", "--model", fixtures_dir / "qwen3_5", "--port", "0", "--force"]
            said = person.run(*words, METAL_FAULT="skip matmul_8").stderr
            assert said.count("matmul_8 (matmul of 1 row)") == 1
        assert len(person.servers()) == 1


def test_the_doctor_reports_every_trial_and_withdraws_a_pass(mac, ask, tmp_path):
    assert mac("doctor", "--quick").returncode == 0
    result = mac("doctor", fault="skip convolve_rows")
    assert result.returncode == 1
    assert "Apple M1, macOS Version 15.0 (Build 24A335), 5.3 GiB" in result.stdout
    assert re.findall(r"^FAILED +100.00% +(\S+) +(\S+)$", result.stdout, re.M) == [
        ("convolution", "convolve_rows")
    ]
    assert result.stdout.count("FAILED") == 1
    assert len(re.findall(r"^ok .* IQ2_XXS +matmul_(8|prompt)$", result.stdout, re.M)) == 2
    assert str(tmp_path) not in result.stdout
    assert TESTING in ask(fault="compile").stderr


def test_the_doctor_says_why_there_is_no_gpu(mac):
    result = mac("doctor", fault="old-gpu")
    assert result.returncode == 0
    assert "Apple Paravirtual device" in result.stdout
    assert mac("doctor", "--backend", "metal", fault="old-gpu").returncode == 1
