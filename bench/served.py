#!/usr/bin/env python3
"""Times running servers as a client sees them, in interleaved rounds, with prompts of exact lengths.

    bench/served.py dunlin=http://127.0.0.1:8080 llama.cpp=http://127.0.0.1:8081 --rounds 3

Prompts are random token ids sent to /v1/completions, so this suits seeded weights. Replies are sampled as
Qwen's are, and go on past their end. The key comes from DUNLIN_API_KEY.

  decode   tokens a second of one reply
  four     the same of four replies at once, prompts included
  prompt   tokens a second of a cold 4K prompt, to its first token
  long     after a 32K prompt that is cached: the first token's milliseconds, and then tokens a second
  cycle    milliseconds for each check of a draft, on servers that have one
"""

import argparse
import http.client
import json
import os
import random
import statistics
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

SAMPLING = {"temperature": 1.0, "top_k": 20, "top_p": 0.95, "ignore_eos": True, "stream": True}
REPLY_TOKENS = 256

Figures = dict[str, float]


@dataclass
class Reply:
    first_seconds: float
    rest_seconds: float
    timings: dict[str, Any]

    @property
    def rate(self) -> float:
        return float(self.timings["predicted_n"] - 1) / self.rest_seconds


def make_prompt(length: int) -> list[int]:
    return [random.randrange(300, 30000) for _ in range(length)]


def complete(url: str, prompt: list[int], tokens: int) -> Reply:
    body = json.dumps({"prompt": prompt, "max_tokens": tokens} | SAMPLING)
    key = os.environ.get("DUNLIN_API_KEY", "")
    headers = {"Content-Type": "application/json", "Authorization": f"Bearer {key}"}
    times = []
    timings = None
    with closing(http.client.HTTPConnection(urlsplit(url).netloc)) as connection:
        began = time.perf_counter()
        connection.request("POST", "/v1/completions", body, headers)
        response = connection.getresponse()
        if response.status != 200:
            sys.exit(f"{url} refused: {response.read().decode(errors='replace')[:300]}")
        for line in response:
            if line.startswith(b"data: {"):
                times.append(time.perf_counter())
                timings = json.loads(line[6:].decode(errors="replace")).get("timings", timings)
    if timings is None or timings["predicted_n"] != tokens:
        sys.exit(f"{url} did not write {tokens} tokens: {timings}")
    return Reply(times[0] - began, times[-1] - times[0], timings)


def decode(url: str, _: list[int]) -> Figures:
    return {"decode, tokens/s": complete(url, make_prompt(16), REPLY_TOKENS).rate}


def four(url: str, _: list[int]) -> Figures:
    began = time.perf_counter()
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda _: complete(url, make_prompt(16), REPLY_TOKENS), range(4)))
    return {"four at once, tokens/s": len(replies) * REPLY_TOKENS / (time.perf_counter() - began)}


def prompt(url: str, _: list[int]) -> Figures:
    return {"a 4K prompt, tokens/s": 4096 / complete(url, make_prompt(4096), 1).first_seconds}


def long(url: str, long_prompt: list[int]) -> Figures:
    complete(url, long_prompt, 1)
    reply = complete(url, long_prompt, REPLY_TOKENS // 2)
    return {"cached 32K prompt, ms": 1000 * reply.first_seconds, "decode after 32K, tokens/s": reply.rate}


def cycle(url: str, _: list[int]) -> Figures:
    reply = complete(url, make_prompt(16), REPLY_TOKENS // 2)
    cycles = reply.timings["predicted_n"] - 1 - reply.timings.get("draft_n_accepted", 0)
    guesses = reply.timings.get("draft_n", 0)
    return {"a cycle, ms": 1000 * reply.rest_seconds / cycles, "rows a cycle": 1 + guesses / cycles}


TESTS = {test.__name__: test for test in (decode, four, prompt, long, cycle)}


def print_table(names: list[str], results: dict[str, dict[str, list[float]]]) -> None:
    print(f"| median (lowest to highest) | {' | '.join(names)} |")
    print("|---" * (len(names) + 1) + "|")
    for row, columns in results.items():
        cells = (
            f"{statistics.median(c):.1f} ({min(c):.1f} to {max(c):.1f})"
            for c in map(columns.__getitem__, names)
        )
        print(f"| {row} | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("servers", nargs="+", metavar="NAME=URL")
    parser.add_argument("--tests", nargs="+", choices=TESTS, default=["decode", "four", "prompt", "long"])
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if not all("=" in server for server in options.servers):
        parser.error("give each server as NAME=URL")
    servers = [server.split("=", 1) for server in options.servers]
    results: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    long_prompt = make_prompt(32768)
    for _, url in servers:
        complete(url, make_prompt(512), 16)
    for test in options.tests:
        for index in range(options.rounds):
            for name, url in servers[:: -1 if index % 2 else 1]:
                for row, figure in TESTS[test](url, long_prompt).items():
                    results[row][name].append(figure)
    print_table([name for name, _ in servers], results)


if __name__ == "__main__":
    main()
