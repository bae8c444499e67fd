#!/usr/bin/env python3
"""Times a few kinds of reply under each `--draft`, and prints the table of docs/drafts.md.

usage: bench/drafts.py MODEL off lookup SMALL_MODEL
"""

import argparse
import http.client
import json
import os
import re
import secrets
import subprocess
from dataclasses import dataclass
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
    text: str
    speed: float  # tokens a second
    cycle: float  # tokens a step
    plain_speed: (
        float | None
    )  # of this run's steps without guesses; None if it had no guesses or no such step


def await_line(log: IO[str], pattern: str) -> re.Match[str]:
    for line in log:
        if found := re.search(pattern, line):
            return found
    raise SystemExit("the server stopped")


def ask(port: int, key: str, log: IO[str], prompt: str, tokens: int) -> Run:
    body = {"messages": [{"role": "user", "content": prompt}], "max_tokens": tokens, "temperature": 0}
    connection = http.client.HTTPConnection("127.0.0.1", port)
    connection.request("POST", "/v1/chat/completions", json.dumps(body), {"Authorization": f"Bearer {key}"})
    reply = json.load(connection.getresponse())
    connection.close()
    timings = reply["timings"]
    decoded = timings["predicted_n"] - 1
    plain = re.search(r"plain steps at ([\d.]+)/s", await_line(log, r" wrote \d+.*")[0])
    return Run(
        text=reply["choices"][0]["message"]["content"],
        speed=decoded * 1000 / timings["predicted_ms"],
        cycle=decoded / (decoded - timings["draft_n_accepted"]),
        plain_speed=float(plain[1]) if plain else None,
    )


def measure(program: str, model: str, draft: str) -> dict[str, Run]:
    key = secrets.token_hex()
    command = [program, "serve", model, "--draft", draft, "--port", "0", "--max-cache-disk", "0"]
    environment = os.environ | {"DUNLIN_API_KEY": key}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert server.stderr is not None
            port = int(await_line(server.stderr, r"Listening on http://\S+:(\d+)")[1])
            return {name: ask(port, key, server.stderr, *task) for name, task in TASKS.items()}
        finally:
            server.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("drafts", nargs="+", help="values of --draft; the first is the baseline")
    parser.add_argument("--program", default="build/dunlin")
    options = parser.parse_args()
    print(
        "| reply | `--draft` | tokens/s | against the first | tokens a step | against its own plain steps |"
    )
    print("|---|---|---|---|---|---|")
    baseline: dict[str, Run] = {}
    for draft in options.drafts:
        for name, run in measure(options.program, options.model, draft).items():
            first = baseline.setdefault(name, run)
            if run.text != first.text:
                raise SystemExit(f"--draft {draft} changed the reply: {name}")
            own = f"{run.speed / run.plain_speed:.2f}" if run.plain_speed else ""
            figures = f"{run.speed:.1f} | {run.speed / first.speed:.2f} | {run.cycle:.2f} | {own}"
            print(f"| {name} | {draft} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
