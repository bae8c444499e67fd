#!/usr/bin/env python3
"""Measures how an OpenAI-compatible server reuses prompts and shares its steps, as its clients see it.

    bench/reuse.py --url http://127.0.0.1:8080 --command 'dunlin serve MODEL' repeat turns together gap
    bench/reuse.py --url http://127.0.0.1:8080 --command 'llama-server -m MODEL' repeat turns together gap

With --command the script starts the server, kills it and starts it again. Without, it uses the one at --url.
The key comes from DUNLIN_API_KEY. Every run makes up new prompts, so an old cache does not help.

  start     the time until the server is ready, over five starts
  repeat    the first token of a long prompt, and the second: cold, again, and after kill -9
  turns     what a replayed agent conversation computes beyond what is new, and then a second conversation
  together  four replies at once, against one
  gap       a stream's longest pause while a long prompt is read
  soak      many turns of mixed conversations: the server's peak memory, and the peak size of --cache-folder
"""

import argparse
import http.client
import itertools
import json
import os
import random
import re
import shlex
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

Message = dict[str, Any]

WORDS = re.findall(
    r"\w+",
    """the a of to in for with from when after before each every file line test build error value name list
    table page state cache read write open close check return call change keep find run stop start must may
    first last new old small large empty full server client request reply function module folder user""",
)
COUNTING = ", ".join(str(number) for number in range(1, 12)) + ","


@dataclass
class Answer:
    seconds: float
    prompt_tokens: int
    cached_tokens: int
    text: str


class Server:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.process: subprocess.Popen[bytes] | None = None
        self.random = random.Random()
        self.tokens_a_word = 1.0

    def send(self, path: str, body: dict[str, Any] | None) -> http.client.HTTPConnection:
        url = urlsplit(self.options.url)
        connection = http.client.HTTPConnection(url.netloc)
        headers = {"Content-Type": "application/json"}
        if key := os.environ.get("DUNLIN_API_KEY"):
            headers["Authorization"] = f"Bearer {key}"
        if body is None:
            connection.request("GET", path, headers=headers)
        else:
            named = {"model": self.options.model} if self.options.model else {}
            connection.request("POST", path, json.dumps(body | named | {"temperature": 0}), headers)
        return connection

    def is_ready(self) -> bool:
        with suppress(OSError), closing(self.send("/health", None)) as connection:
            return connection.getresponse().status in (200, 404)
        return False

    def start(self) -> float:
        """Returns the seconds until it was ready."""
        if self.is_ready():
            sys.exit(f"another server is answering at {self.options.url}")
        began = time.perf_counter()
        with self.options.log.open("ab") as log:
            self.process = subprocess.Popen(shlex.split(self.options.command), stdout=log, stderr=log)
        while not self.is_ready():
            if self.process.poll() is not None:
                sys.exit("the server has ended: --log keeps what it said")
            time.sleep(0.02)
        return time.perf_counter() - began

    def kill(self) -> None:
        if self.process is not None:
            self.process.kill()
            self.process.wait()

    def restart(self) -> float:
        self.kill()
        return self.start()

    def chat(self, messages: list[Message], tools: list[Message] | None = None, tokens: int = 1) -> Answer:
        body = {"messages": messages, "max_tokens": tokens} | ({"tools": tools} if tools else {})
        began = time.perf_counter()
        with closing(self.send("/v1/chat/completions", body)) as connection:
            reply = json.load(connection.getresponse())
        if "usage" not in reply:
            sys.exit(f"the server refused: {reply}")
        usage = reply["usage"]
        cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens", 0)
        text = reply["choices"][0]["message"]["content"] or ""
        return Answer(time.perf_counter() - began, usage["prompt_tokens"], cached, text)

    def prompt_tokens(self, messages: list[Message], tools: list[Message] | None) -> list[int]:
        """Empty unless the server has llama.cpp's routes for this."""
        body = {"messages": messages} | ({"tools": tools} if tools else {})
        with suppress(KeyError, ValueError):
            with closing(self.send("/apply-template", body)) as connection:
                text = json.load(connection.getresponse())["prompt"]
            with closing(self.send("/tokenize", {"content": text})) as connection:
                return list(json.load(connection.getresponse())["tokens"])
        return []

    def stream(self, tokens: int) -> Iterator[float]:
        """The time of each event of a reply that goes on for exactly `tokens`."""
        body = {"prompt": f"{self.text(4)}\n{COUNTING}", "max_tokens": tokens, "ignore_eos": True}
        with closing(self.send("/v1/completions", body | {"stream": True})) as connection:
            response = connection.getresponse()
            if response.status != 200:
                sys.exit(f"the server refused: {response.read()!r}")
            yield from (time.perf_counter() for line in response if line.startswith(b"data: {"))

    def text(self, tokens: int) -> str:
        return " ".join(self.random.choices(WORDS, k=max(1, round(tokens / self.tokens_a_word))))

    def warm_up(self) -> None:
        short, long = (self.chat([say("user", self.text(count))]).prompt_tokens for count in (1, 101))
        self.tokens_a_word = (long - short) / 100

    def long_prompt(self) -> list[Message]:
        return [say("system", self.text(self.options.tokens - 100)), say("user", self.text(100))]


def say(role: str, content: str) -> Message:
    return {"role": role, "content": content}


def measure_start(server: Server) -> None:
    if server.process is None:
        sys.exit("start needs --command")
    seconds = sorted(server.restart() for _ in range(5))
    print(f"five starts: ready in {seconds[2]:.2f} s, from {seconds[0]:.2f} to {seconds[-1]:.2f}")


def measure_repeat(server: Server) -> None:
    messages = server.long_prompt()
    cold = server.chat(messages)
    print(f"cold: {cold.prompt_tokens} tokens, first token in {cold.seconds:.2f} s")

    def report(name: str, tokens: int) -> Answer:
        answer = server.chat(messages, tokens=tokens)
        print(
            f"{name}, token {tokens}: {answer.cached_tokens} reused,",
            f"{answer.seconds * 1000:.1f} ms, {answer.seconds / cold.seconds:.2%} of cold",
        )
        return answer

    # A server may know the first token before it is ready to go on, so the second is timed too.
    for tokens in (1, 2):
        report("again", tokens)
    for tokens in (1, 2) if server.process is not None else ():
        time.sleep(server.options.settle)
        print(f"restart: ready in {server.restart():.2f} s")
        if report("after kill -9", tokens).cached_tokens == 0:
            break


def make_tools(server: Server) -> list[Message]:
    parameters = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
    return [
        {
            "type": "function",
            "function": {"name": name, "description": server.text(50), "parameters": parameters},
        }
        for name in ("read", "write", "search", "list")
    ]


def agent_turn(server: Server, number: int) -> list[Message]:
    """What the client adds to the history. As with real agents, it is not what this model wrote."""
    if number % 3 == 0 or server.options.no_tools:
        return [say("assistant", server.text(30)), say("user", server.text(100))]
    function = {"name": "read", "arguments": json.dumps({"path": f"src/{number}.c"})}
    call = {"id": f"call_{number}", "type": "function", "function": function}
    return [
        say("assistant", server.text(10)) | {"reasoning_content": server.text(20), "tool_calls": [call]},
        say("tool", server.text(100)) | {"tool_call_id": call["id"]},
    ]


def common_length(first: list[int], second: list[int]) -> int:
    return sum(
        1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False))
    )


def measure_turns(server: Server) -> None:
    tools = None if server.options.no_tools else make_tools(server)
    system = say("system", server.text(600))
    messages = [system, say("user", server.text(40))]
    prompts, answers = [], []
    for number in range(1, 11):
        prompts.append(server.prompt_tokens(messages, tools))
        answers.append(server.chat(messages, tools, tokens=16))
        messages += agent_turn(server, number)
    beyond = [before.prompt_tokens - after.cached_tokens for before, after in itertools.pairwise(answers)]
    print(f"turns 2 to 10, tokens computed beyond those appended: {beyond}")
    # A template may rewrite the history, as Qwen3.5's does when a user speaks: it drops earlier thinking.
    if all(prompts):
        shared = [common_length(before, after) for before, after in itertools.pairwise(prompts)]
        beyond = [count - answer.cached_tokens for count, answer in zip(shared, answers[1:], strict=True)]
        print(f"  computed though the last prompt began with them: {beyond}")
    second = server.chat([system, say("user", "Hello")], tools)
    print(f"a second conversation's 'Hello': {second.cached_tokens} of {second.prompt_tokens} tokens reused")


def measure_together(server: Server) -> None:
    tokens = 128

    def rate(count: int) -> float:
        began = time.perf_counter()
        with ThreadPoolExecutor(count) as pool:
            list(pool.map(lambda _: list(server.stream(tokens)), range(count)))
        return count * tokens / (time.perf_counter() - began)

    rounds = [(rate(1), rate(4)) for _ in range(3)]
    one, four = (statistics.median(rates) for rates in zip(*rounds, strict=True))
    ratios = ", ".join(f"{many / single:.2f}x" for single, many in rounds)
    print(f"one reply: {one:.1f} tok/s; four at once: {four:.1f} tok/s; by round {ratios}")


def measure_gap(server: Server) -> None:
    started = threading.Event()

    def read_long_prompt() -> Answer:
        started.wait()
        return server.chat(server.long_prompt())

    times: list[float] = []
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(read_long_prompt)
        try:
            for moment in server.stream(server.options.tokens // 3):
                times.append(moment)
                if len(times) == 8:
                    started.set()
                if reading.done():
                    break
            else:
                print("the stream ended before the prompt had been read")
        finally:
            started.set()
    gaps = [after - before for before, after in itertools.pairwise(times)]
    print(
        f"while {reading.result().prompt_tokens} tokens were read in {reading.result().seconds:.1f} s:",
        end=" ",
    )
    print(f"longest gap {max(gaps):.2f} s, median {statistics.median(gaps):.2f} s")


def folder_size(folder: Path) -> int:
    size = 0
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):
            size += path.stat().st_blocks * 512
    return size


def measure_soak(server: Server) -> None:
    systems = [say("system", server.text(server.options.tokens // 32)) for _ in range(3)]
    sizes = [0]

    def converse(turns: int) -> list[Answer]:
        histories: list[list[Message]] = [[] for _ in range(4)]
        answers = []
        for _ in range(turns):
            history = server.random.choice(histories)
            if not history or len(history) > 24:
                history[:] = [server.random.choice(systems)]
            history.append(
                say("user", server.text(server.random.randint(5, server.options.tokens // 100 + 5)))
            )
            answers.append(server.chat(history, tokens=server.options.tokens // 768 + 1))
            history.append(say("assistant", answers[-1].text))
            if server.options.cache_folder:
                sizes.append(folder_size(server.options.cache_folder))
        return answers

    with ThreadPoolExecutor(3) as pool:
        answers = list(itertools.chain(*pool.map(converse, [server.options.turns // 3] * 3)))
    reused = sum(answer.cached_tokens for answer in answers) / sum(answer.prompt_tokens for answer in answers)
    computed = sum(answer.prompt_tokens - answer.cached_tokens for answer in answers)
    print(f"{len(answers)} turns, {reused:.0%} of prompt tokens reused, {computed} computed")
    if server.options.cache_folder:
        print(f"peak size of the folder: {max(sizes) / 2**20:.0f}M")
    status = Path(f"/proc/{server.process.pid}/status") if server.process is not None else None
    if status is not None and status.exists() and (peak := re.search(r"VmHWM:\s+(\d+)", status.read_text())):
        print(f"peak memory: {int(peak[1]) / 2**10:.0f}M")


MEASURES: dict[str, Callable[[Server], None]] = {
    "start": measure_start,
    "repeat": measure_repeat,
    "turns": measure_turns,
    "together": measure_together,
    "gap": measure_gap,
    "soak": measure_soak,
}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("measures", nargs="+", choices=MEASURES)
    parser.add_argument("--url", required=True, help="without /v1")
    parser.add_argument("--command", help="starts the server")
    parser.add_argument("--log", type=Path, default=Path(os.devnull), help="gets the server's output")
    parser.add_argument("--model", help="for servers that want a name")
    parser.add_argument(
        "--tokens", type=int, default=6144, help="of a long prompt; soak's turns scale with it"
    )
    parser.add_argument("--settle", type=float, default=2, help="seconds between the last reply and kill -9")
    parser.add_argument("--no-tools", action="store_true", help="for a template that has none")
    parser.add_argument("--turns", type=int, default=300, help="of soak")
    parser.add_argument("--cache-folder", type=Path, help="watched during soak")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    server = Server(options)
    try:
        if options.command:
            print(f"start: ready in {server.start():.2f} s")
        server.warm_up()
        for name in options.measures:
            MEASURES[name](server)
            sys.stdout.flush()
    finally:
        server.kill()


if __name__ == "__main__":
    main()
