"""A real `dunlin serve` on a free loopback port, for as long as a `with` block lasts."""

import http.client
import json
import os
import re
import socket
import subprocess
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import anthropic
import openai
from person import PATIENCE

KEY = "test-key"


def environment(home: Path, **more: str) -> dict[str, str]:
    """Keeps a test away from the user's own key and cache, and has `run` leave no server behind."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("DUNLIN_")}
    return inherited | {"DUNLIN_HOME": str(home), "DUNLIN_FOREGROUND": "1"} | more


@dataclass
class Response:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self) -> Any:
        return json.loads(self.body)

    def error(self) -> str:
        """The message, once the shape has proved to be OpenAI's."""
        error = self.json()["error"]
        assert set(error) == {"message", "type", "param", "code"}
        return str(error["message"])


class Server:
    def __init__(self, command: list[str], env: Mapping[str, str], descriptors: Sequence[int] = ()) -> None:
        self.process = subprocess.Popen(
            command, env=env, stderr=subprocess.PIPE, text=True, pass_fds=descriptors
        )
        self.log: list[str] = []
        self.port = 0
        self._ended = False
        self._changed = threading.Condition()
        self._reader = threading.Thread(target=self._read_log)
        self._reader.start()

    def _read_log(self) -> None:
        assert self.process.stderr is not None
        with self.process.stderr as lines:
            for line in lines:
                with self._changed:
                    self.log.append(line)
                    self._changed.notify_all()
        with self._changed:
            self._ended = True
            self._changed.notify_all()

    def wait_for_log(self, pattern: str, start: int = 0) -> re.Match[str]:
        def find() -> re.Match[str] | None:
            return re.search(pattern, "".join(self.log[start:]))

        with self._changed:
            self._changed.wait_for(lambda: find() or self._ended, PATIENCE)
            found = find()
        assert found, f"no line matches {pattern!r} in:\n{''.join(self.log)}"
        return found

    def wait_until_ready(self) -> None:
        self.port = int(self.wait_for_log(r"Listening on http://\S+:(\d+)")[1])

    def stop(self) -> int:
        self.process.terminate()
        try:
            return self.process.wait(PATIENCE)
        finally:
            self.process.kill()
            self._reader.join()

    @property
    def client(self) -> openai.OpenAI:
        return openai.OpenAI(
            base_url=f"http://127.0.0.1:{self.port}/v1",
            api_key=KEY,
            max_retries=0,
            timeout=PATIENCE,
            http_client=openai.DefaultHttpxClient(trust_env=False, verify=False),
        )

    @property
    def anthropic(self) -> anthropic.Anthropic:
        return anthropic.Anthropic(
            base_url=f"http://127.0.0.1:{self.port}",
            api_key=KEY,
            max_retries=0,
            timeout=PATIENCE,
            http_client=anthropic.DefaultHttpxClient(trust_env=False, verify=False),
        )

    def request(
        self,
        method: str,
        path: str,
        body: Any = None,
        key: str | None = KEY,
        headers: Mapping[str, str] | None = None,
    ) -> Response:
        """Bytes are sent as they are, and any other body as JSON."""
        sent = {"Authorization": f"Bearer {key}"} if key is not None else {}
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        try:
            connection.request(method, path, data, sent | dict(headers or {}))
            response = connection.getresponse()
            return Response(response.status, response.headers, response.read())
        finally:
            connection.close()

    def post(self, path: str, **body: Any) -> Any:
        response = self.request("POST", path, body)
        assert response.status == 200, response.body
        return response.json()

    def connect(self) -> socket.socket:
        return socket.create_connection(("127.0.0.1", self.port), timeout=PATIENCE)


@contextmanager
def serving(
    dunlin: Path,
    model: Path | str | None,
    home: Path,
    *flags: str,
    key: str = KEY,
    env: Mapping[str, str] | None = None,
) -> Iterator[Server]:
    """An empty `key` leaves the choice to the server. It must end cleanly, which sanitizers rely on."""
    command = [str(dunlin), "serve", *([] if model is None else [str(model)]), "--port", "0", *flags]
    server = Server(command, environment(home, DUNLIN_API_KEY=key, **(env or {})))
    try:
        server.wait_until_ready()
        yield server
    finally:
        status = server.stop()
    assert status == 0, "".join(server.log)
