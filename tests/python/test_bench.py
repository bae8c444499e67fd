"""`dunlin bench`. Speeds vary, so these look at what was measured and not at how fast it went."""

import json
import subprocess

import pytest
from serving import environment


@pytest.fixture
def bench(dunlin, fixtures_dir, tmp_path):
    def run(*words):
        command = [dunlin, "bench", fixtures_dir / "qwen3_5.gguf", *words]
        return subprocess.run(command, env=environment(tmp_path), capture_output=True, text=True, check=False)

    return run


def test_each_test_counts_its_own_tokens(bench, tmp_path):
    tokens_a_step = {
        "decode:8": 1,
        "decode:8@100": 1,
        "prompt:70": 70,
        "prompt:70@100": 70,
        "check:16@40": 16,
        "cycle:3@40": 3,
        "parallel:12": 12,
        "cached:300": 300,
    }
    report = json.loads(bench(*tokens_a_step, "--json", "--steps", "5").stdout)
    counted = {row["test"]: round(row["tokens_per_second"] * row["ms"] / 1000) for row in report["results"]}
    assert counted == tokens_a_step
    assert all(len(row["rounds"]) == 3 for row in report["results"])
    assert report["seeded"] is False
    assert not (tmp_path / "cache" / "prompts").exists()


def test_the_table_has_the_usual_tests(bench):
    assert [line.split()[0] for line in bench().stdout.splitlines()[-2:]] == ["prompt:512", "decode:128"]


@pytest.mark.parametrize(
    ("test", "words"),
    [
        ("decoder", "'decoder' is not a test"),
        ("decode:0", "'decode:0' is not a test"),
        ("decode@-1", "is not a test"),
        ("prompt:9K", "9216 tokens, and the context holds 8192"),
        ("decode:64@8170", "does not fit the context"),
        ("check:1000", "at most 64 rows"),
        ("parallel:1000", "sequences can run at once"),
    ],
)
def test_a_test_that_cannot_run_says_why(bench, test, words):
    result = bench(test)
    assert result.returncode == 1
    assert words in result.stderr
