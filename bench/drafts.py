#!/usr/bin/env python3
"""Times a few kinds of reply under each `--draft`, and prints the table of docs/drafts.md.

usage: bench/drafts.py MODEL off lookup SMALL_MODEL [--llama-server PROGRAM --llama-draft SMALL.gguf]

Each round starts every server afresh, in the opposite order to the round before. The medians count.
"""

import argparse
import http.client
import json
import os
import re
import secrets
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import IO

SOURCE = """def parse_line(line):
    name, _, value = line.partition("=")
    if not name.strip():
        raise ValueError(f"no name in {line!r}")
    return name.strip(), value.strip()


def load_settings(path):
    result = {}
    with open(path, encoding="utf-8") as file:
        for number, line in enumerate(file, start=1):
            if line.startswith("#") or not line.strip():
                continue
            name, value = parse_line(line)
            if name in result:
                raise ValueError(f"line {number} sets {name} again")
            result[name] = value
    return result


def save_settings(path, settings):
    with open(path, "w", encoding="utf-8") as file:
        for name in sorted(settings):
            file.write(f"{name} = {settings[name]}\\n")
"""

# Each with its most tokens.
TASKS = {
    "rewrite": (f"Rename `result` to `found`, and print the whole file.\n\n```python\n{SOURCE}```", 200),
    "new code": ("Write a Python class for a binary search tree with insert and search. Only code.", 100),
    "JSON": ("Write a JSON array of five countries with name, capital, currency and language.", 100),
    "English": ("Write a story about a lighthouse keeper who finds a strange bird.", 100),
    "Korean": ("한국의 가을 날씨와 음식에 대해 한국어로 수필을 써 주세요.", 100),
}


@dataclass
class Run:
    text: str = field(repr=False)
    speed: float  # tokens a second
    cycle: float  # tokens a step
    gain: float | None = None  # over the speed of its server's steps without guesses, if that had both kinds


def await_line(log: IO[str], pattern: str) -> re.Match[str]:
    for line in log:
        if found := re.search(pattern, line):
            return found
    raise SystemExit("the server stopped")


def ask(port: int, key: str, prompt: str, tokens: int) -> Run:
    body = {"messages": [{"role": "user", "content": prompt}], "max_tokens": tokens, "temperature": 0}
    connection = http.client.HTTPConnection("127.0.0.1", port)
    connection.request("POST", "/v1/chat/completions", json.dumps(body), {"Authorization": f"Bearer {key}"})
    reply = json.load(connection.getresponse())
    connection.close()
    timings = reply["timings"]
    decoded = timings["predicted_n"] - 1
    return Run(
        text=reply["choices"][0]["message"]["content"],
        speed=decoded * 1000 / timings["predicted_ms"],
        cycle=decoded / (decoded - timings.get("draft_n_accepted", 0)),
    )


def measure_dunlin(program: str, model: str, draft: str) -> dict[str, Run]:
    key = secrets.token_hex()
    command = [program, "serve", model, "--draft", draft, "--port", "0", "--max-cache-disk", "0"]
    environment = os.environ | {"DUNLIN_API_KEY": key}
    runs = {}
    plain_steps = 0
    plain_seconds = 0.0
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            assert server.stderr is not None
            port = int(await_line(server.stderr, r"Listening on http://\S+:(\d+)")[1])
            for name, task in TASKS.items():
                runs[name] = ask(port, key, *task)
                line = await_line(server.stderr, r" wrote \d+.*")[0]
                if plain := re.search(r"(\d+) plain steps at ([\d.]+)/s", line):
                    runs[name].gain = runs[name].speed / float(plain[2])
                    plain_steps += int(plain[1])
                    plain_seconds += int(plain[1]) / float(plain[2])
        finally:
            server.terminate()
    # A reply that guessed at every step is held against the plain steps of the others.
    for run in runs.values():
        if run.gain is None and plain_steps > 0:
            run.gain = run.speed * plain_seconds / plain_steps
    return runs


def is_healthy(port: int) -> bool:
    connection = http.client.HTTPConnection("127.0.0.1", port)
    try:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    except OSError:
        return False
    finally:
        connection.close()


def measure_llama(program: str, model: str, flags: list[str]) -> dict[str, Run]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [
        program,
        "-m",
        model,
        "--port",
        str(port),
        "-c",
        "2048",
        "-np",
        "1",
        "-t",
        str(os.cpu_count()),
        *flags,
    ]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
        try:
            while not is_healthy(port):
                if server.poll() is not None:
                    raise SystemExit(f"llama-server stopped: {' '.join(flags)}")
                time.sleep(0.2)
            return {name: ask(port, "", *task) for name, task in TASKS.items()}
        finally:
            server.terminate()


def llama_modes(draft: str | None) -> dict[str, list[str]]:
    """As it comes, and with the settings that suit short replies on a processor."""
    short = ["--spec-ngram-simple-size-n", "3", "--spec-ngram-simple-size-m", "15"]
    modes = {
        "ngram-simple": ["--spec-type", "ngram-simple"],
        "ngram-simple 3/15": ["--spec-type", "ngram-simple", *short],
    }
    if draft:
        modes["draft-simple"] = ["--spec-type", "draft-simple", "-md", draft]
        modes["draft-simple 7/0.6"] = [
            *modes["draft-simple"],
            "--spec-draft-n-max",
            "7",
            "--spec-draft-p-min",
            "0.6",
        ]
    return modes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("drafts", nargs="+", help="values of --draft; the first is the baseline")
    parser.add_argument("--program", default="build/dunlin")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--llama-server", help="to measure it too, in several modes")
    parser.add_argument("--llama-draft", help="the small model as GGUF, for llama-server")
    options = parser.parse_args()
    modes: dict[str, Callable[[], dict[str, Run]]] = {
        draft: partial(measure_dunlin, options.program, options.model, draft) for draft in options.drafts
    }
    for name, flags in llama_modes(options.llama_draft).items() if options.llama_server else ():
        modes[f"llama-server {name}"] = partial(measure_llama, options.llama_server, options.model, flags)
    rounds: dict[str, list[dict[str, Run]]] = {mode: [] for mode in modes}
    for number in range(options.rounds):
        for mode in reversed(modes) if number % 2 else modes:
            rounds[mode].append(modes[mode]())
            print(mode, *rounds[mode][-1].values(), sep="\n  ", file=sys.stderr, flush=True)

    print("| reply | mode | tokens/s | against the first | tokens a step | against its own plain steps |")
    print("|---|---|---|---|---|---|")
    for task in TASKS:
        first = [runs[task] for runs in rounds[options.drafts[0]]]
        for mode in modes:
            own = [runs[task] for runs in rounds[mode]]
            if mode in options.drafts and any(run.text != first[0].text for run in own):
                raise SystemExit(f"--draft {mode} changed the reply: {task}")
            speed = statistics.median(run.speed for run in own)
            ratio = speed / statistics.median(run.speed for run in first)
            cycle = statistics.median(run.cycle for run in own)
            gains = [run.gain for run in own if run.gain is not None]
            gain = f"{statistics.median(gains):.2f}" if gains else ""
            print(f"| {task} | {mode} | {speed:.1f} | {ratio:.2f} | {cycle:.2f} | {gain} |")


if __name__ == "__main__":
    main()
