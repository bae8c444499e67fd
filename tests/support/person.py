"""Someone at a terminal, with a home of their own. No server that they start outlives the test."""

import json
import os
import pty
import select
import subprocess
import termios
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeVar

PATIENCE = 120  # seconds; only a test that is failing waits this long
Found = TypeVar("Found")


def eventually(look: Callable[[], Found]) -> Found:
    """The first true value that `look` gives."""
    deadline = time.monotonic() + PATIENCE
    while not (found := look()):
        assert time.monotonic() < deadline
        time.sleep(0.005)
    return found


class Terminal:
    def __init__(self, command: Sequence[str | Path], env: Mapping[str, str]) -> None:
        self.keys, other_end = pty.openpty()
        self.process = subprocess.Popen(command, env=env, stdin=other_end, stdout=other_end, stderr=other_end)
        os.close(other_end)
        self.unread = b""

    def until(self, text: str) -> str:
        while text.encode() not in self.unread:
            assert select.select([self.keys], [], [], PATIENCE)[0], self.unread
            self.unread += os.read(self.keys, 65536)
        shown, _, self.unread = self.unread.partition(text.encode())
        return shown.decode()

    def type(self, keys: str, until: str = ">>> ") -> str:
        # The editor shows its prompt a moment before it takes the keys over from the terminal.
        eventually(lambda: not termios.tcgetattr(self.keys)[3] & termios.ICANON)
        os.write(self.keys, keys.encode())
        return self.until(until)

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        os.close(self.keys)


class Person:
    def __init__(self, dunlin: Path, folder: Path, leftovers: ExitStack) -> None:
        self.dunlin = dunlin
        self.folder = folder
        self.home = folder / ".dunlin"
        self.env = {"HOME": str(folder), "PATH": str(folder / "bin"), "HF_HUB_OFFLINE": "1"}
        self._leftovers = leftovers

    def start(self, *words: object, **variables: str) -> subprocess.Popen[str]:
        process = subprocess.Popen(
            [self.dunlin, *map(str, words)],
            env=self.env | variables,
            cwd=self.folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self._leftovers.enter_context(process)
        self._leftovers.callback(process.kill)
        return process

    def run(self, *words: object, status: int = 0, **variables: str) -> subprocess.CompletedProcess[str]:
        process = self.start(*words, **variables)
        output, errors = process.communicate(timeout=PATIENCE)
        assert process.returncode == status, errors
        return subprocess.CompletedProcess(process.args, status, output, errors)

    def refusal(self, *words: object, **variables: str) -> str:
        """The line that names the cause."""
        line = self.run(*words, status=1, **variables).stderr.splitlines()[-1]
        assert line.startswith("dunlin: ")
        return line

    def open_terminal(self, *words: object, **variables: str) -> Terminal:
        terminal = Terminal([self.dunlin, *map(str, words)], self.env | {"TERM": "dumb"} | variables)
        self._leftovers.callback(terminal.close)
        return terminal

    def servers(self) -> Any:
        return json.loads(self.run("ps", "--json").stdout)

    def write_settings(self, text: str) -> None:
        self.home.mkdir(exist_ok=True)
        (self.home / "settings").write_text(text)

    def install(self, name: str, script: str) -> None:
        path = self.folder / "bin" / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(script)
        path.chmod(0o755)


@contextmanager
def living_in(folder: Path, dunlin: Path) -> Iterator[Person]:
    folder.mkdir()
    with ExitStack() as leftovers:
        someone = Person(dunlin, folder, leftovers)
        leftovers.callback(subprocess.check_call, [dunlin, "stop"], env=someone.env, timeout=PATIENCE)
        yield someone
    # Nobody else hears what UndefinedBehaviorSanitizer says of a server in the background.
    for log in filter(Path.is_file, folder.rglob("server.log*")):
        assert b"runtime error:" not in log.read_bytes(), log.read_text(errors="replace")
