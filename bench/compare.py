#!/usr/bin/env python3
"""Times Dunlin against llama.cpp on one GGUF file, in interleaved rounds.

    bench/compare.py MODEL.gguf decode:64 prompt:512 decode:32@8K --peer PATH/llama-bench --threads 2

Tests are those of `dunlin bench`. Machines drift, so the two take turns (A B, B A, ...) and each round gives
a ratio of its own; the table shows their median and range. `parallel` needs llama-batched-bench beside
llama-bench. The peer is favoured: it never samples, and its `check` computes logits for one row only.
"""

import argparse
import json
import re
import shlex
import statistics
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

USUAL_COUNTS = {"decode": 128, "prompt": 512, "check": 8, "parallel": 4}


@dataclass
class Test:
    kind: str
    count: int
    depth: int
    ours: list[float] = field(default_factory=list)  # tokens a second, one figure a round
    theirs: list[float] = field(default_factory=list)

    @property
    def name(self) -> str:
        return f"{self.kind}:{self.count}" + (f"@{self.depth}" if self.depth else "")

    @property
    def ratios(self) -> list[float]:
        return [ours / theirs for ours, theirs in zip(self.ours, self.theirs, strict=True)]

    def milliseconds(self, rates: list[float]) -> float:
        """Of a step, or of the whole prompt."""
        return 1000 * (1 if self.kind == "decode" else self.count) / statistics.median(rates)


def parse_size(text: str) -> int:
    return int(text.removesuffix("K")) * (1024 if text.endswith("K") else 1)


def parse_test(word: str) -> Test:
    match = re.fullmatch(rf"({'|'.join(USUAL_COUNTS)})(?::(\d+K?))?(?:@(\d+K?))?", word)
    if match is None:
        raise argparse.ArgumentTypeError(f"'{word}' is not {'|'.join(USUAL_COUNTS)}[:N][@DEPTH]")
    kind, count, depth = match.groups()
    return Test(kind, parse_size(count) if count else USUAL_COUNTS[kind], parse_size(depth or "0"))


def run(*command: object) -> str:
    words = [str(word) for word in command]
    try:
        result = subprocess.run(words, capture_output=True, text=True, check=False)
    except OSError as error:
        sys.exit(f"{words[0]}: {error.strerror}")
    if result.returncode != 0:
        sys.exit(f"{shlex.join(words)} failed:\n{result.stderr[-2000:]}")
    return result.stdout


def measure_dunlin(options: argparse.Namespace, test: Test, facts: dict[str, Any]) -> None:
    flags = ["--json", "--rounds", options.repeats, "--steps", options.steps]
    flags += ["--threads", options.threads, *shlex.split(options.dunlin_flags)]
    report = json.loads(run(options.dunlin, "bench", options.model, test.name, *flags))
    facts.update({key: report[key] for key in ("model", "seeded", "backend", "version")})
    test.ours.append(report["results"][0]["tokens_per_second"])


def measure_peer(options: argparse.Namespace, test: Test, facts: dict[str, Any]) -> None:
    flags = ["-m", options.model, "-t", options.threads, "-fa", "on", *shlex.split(options.peer_flags)]
    if test.kind == "parallel":
        depth = max(test.depth, 1)
        flags += ["-npp", depth, "-ntg", options.steps, "-npl", ",".join([str(test.count)] * options.repeats)]
        flags += ["-c", test.count * (depth + options.steps + 256), "--output-format", "jsonl"]
        lines = run(options.peer.with_name("llama-batched-bench"), *flags).splitlines()
        rates = [json.loads(line)["speed_tg"] for line in lines if line.startswith("{")]
    else:
        prompt, reply = (0, test.count) if test.kind == "decode" else (test.count, 0)
        repeats = options.repeats * (options.steps if test.kind == "check" else 1)
        flags += ["-p", prompt, "-n", reply, "-d", test.depth, "-r", repeats, "-o", "json"]
        (report,) = json.loads(run(options.peer, *flags))
        facts.update(peer=report["build_commit"], hardware=report["gpu_info"] or report["cpu_info"])
        rates = report["samples_ts"]
    test.theirs.append(statistics.median(rates))


def print_table(tests: list[Test], facts: dict[str, Any]) -> None:
    seeded = " (seeded weights: the speeds of its shape)" if facts["seeded"] else ""
    print(f"{facts['model']}{seeded}")
    print(f"Dunlin {facts['version']} on {facts['backend']}", end="")
    print(f"; llama.cpp {facts['peer']} on {facts['hardware']}\n" if "peer" in facts else "\n")
    print("| test | Dunlin, tok/s | ms | llama.cpp, tok/s | ms | ratio | lowest to highest |")
    print("|---|---|---|---|---|---|---|")
    for test in tests:
        cells = [test.name]
        for rates in (test.ours, test.theirs):
            cells += [f"{statistics.median(rates):.1f}", f"{test.milliseconds(rates):.1f}"]
        cells += [
            f"{statistics.median(test.ratios):.2f}",
            f"{min(test.ratios):.2f} to {max(test.ratios):.2f}",
        ]
        print(f"| {' | '.join(cells)} |")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", type=Path)
    parser.add_argument("tests", nargs="*", type=parse_test, help="default: prompt:512 decode:128")
    parser.add_argument("--peer", type=Path, required=True, help="the path of llama-bench")
    parser.add_argument("--dunlin", type=Path, default=Path(__file__).parent.parent / "build" / "dunlin")
    parser.add_argument("--threads", type=int, required=True, help="for both")
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--repeats", type=int, default=1, help="measurements from each load")
    parser.add_argument("--steps", type=int, default=16, help="in a measurement of check or parallel")
    parser.add_argument("--dunlin-flags", default="", help="such as --dunlin-flags='--backend cuda'")
    parser.add_argument("--peer-flags", default="", help="such as --peer-flags='-ub 4096 -b 4096'")
    parser.add_argument("--json", action="store_true", help="print every round's figures as JSON")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    tests = options.tests or [parse_test("prompt"), parse_test("decode")]
    facts: dict[str, Any] = {}
    for index in range(options.rounds):
        for test in tests:
            for measure in (measure_dunlin, measure_peer)[:: -1 if index % 2 else 1]:
                measure(options, test, facts)
            print(f"round {index + 1}, {test.name}: {test.ratios[-1]:.2f}x", file=sys.stderr)
    if options.json:
        results = [{"test": t.name, "dunlin": t.ours, "peer": t.theirs, "ratios": t.ratios} for t in tests]
        print(json.dumps(facts | {"results": results}))
    else:
        print_table(tests, facts)


if __name__ == "__main__":
    main()
