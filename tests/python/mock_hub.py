"""A Hugging Face hub on loopback, with the faults that real ones have."""

import hashlib
import json
import ssl
import subprocess
import sys
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, quote, unquote, urlsplit

NAME = "owner/model"
PAGE_SIZE = 4


@dataclass
class Request:
    target: str
    authorization: str | None
    offset: int


@dataclass
class Repository:
    files: dict[str, bytes]
    token: str | None = None  # gated, if set
    stars_hashes: bool = False
    listed: dict[str, dict] = field(default_factory=dict)  # replaces parts of a file's entry
    claimed_commit: str | None = None

    @property
    def commit(self):
        return self.claimed_commit or hashlib.sha1(repr(sorted(self.files.items())).encode()).hexdigest()

    def blob(self, path):
        contents = self.files[path]
        if is_large(path):
            return hashlib.sha256(contents).hexdigest()
        return hashlib.sha1(b"blob %d\0" % len(contents) + contents).hexdigest()

    def entry(self, path, hidden):
        entry = {"type": "file", "path": path, "size": len(self.files[path]), "oid": self.blob(path)}
        if is_large(path):
            entry["lfs"] = {"oid": "*" * 64 if hidden else entry["oid"], "size": entry["size"]}
            entry["oid"] = "0" * 40
        return entry | self.listed.get(path, {})


def is_large(path):
    return path.endswith((".gguf", ".safetensors"))


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def reply(self, status, body=b"", headers=None, length=None):
        self.send_response(status)
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(body) if length is None else length))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        hub = self.server
        offset = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").removesuffix("-"))
        hub.requests.append(Request(self.path, self.headers.get("Authorization"), offset))
        url = urlsplit(self.path)
        parts = unquote(url.path).removeprefix("/api/models").split("/", 5)
        repository = hub.repositories.get("/".join(parts[1:3]))
        if repository is None:
            self.reply(401, b'{"error":"Invalid username or password."}')
            return
        barred = repository.token and self.headers.get("Authorization") != f"Bearer {repository.token}"
        if parts[3] == "revision":
            self.reply(200, hub.front_page or json.dumps({"sha": repository.commit}).encode())
        elif parts[3] == "tree":
            self.send_tree(repository, url, barred and repository.stars_hashes)
        elif barred and parts[3] == "resolve":
            self.reply(401, b"Access is restricted.", {"X-Error-Code": "GatedRepo"})
        elif hub.storage and is_large(parts[5]):
            target = quote("/".join([*parts[:3], "stored", *parts[4:]]))
            self.reply(302, b"Found", {"Location": hub.storage + target})
        else:
            self.send_file(repository.files[parts[5]], offset, hub.faults.get(parts[5], []))

    def send_tree(self, repository, url, hidden):
        start = int(parse_qs(url.query).get("cursor", ["0"])[0])
        entries = [{"type": "directory", "path": "onnx", "size": 0}]
        entries += [repository.entry(path, hidden) for path in repository.files]
        link = f'<{self.server.url}{url.path}?recursive=true&cursor={start + PAGE_SIZE}>; rel="next"'
        headers = {"Link": link} if start + PAGE_SIZE < len(entries) else {}
        self.reply(200, json.dumps(entries[start : start + PAGE_SIZE]).encode(), headers)

    def send_file(self, contents, offset, faults):
        """A fault is (kind, value), and serves one request."""
        kind, value = faults.pop(0) if faults else (None, None)
        if kind == "status":
            self.reply(value, b"Not today")
            return
        contents = value if kind == "contents" else contents
        offset = value if kind == "offset" else offset
        end = int(len(contents) * value) if kind in ("drop", "stall") else len(contents)
        headers = {"Content-Range": f"bytes {offset}-{len(contents) - 1}/{len(contents)}"} if offset else {}
        self.reply(206 if offset else 200, contents[offset:end], headers, len(contents) - offset)
        if kind == "stall":
            self.server.released.wait()
        self.close_connection = end < len(contents)


class MockHub(ThreadingHTTPServer):
    def __init__(self, certificate=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{self.server_port}"
        self.repositories = {}
        self.requests = []
        self.faults = {}
        self.front_page = None  # sent in place of a repository's description
        self.storage = None  # where large files are redirected to
        self.released = threading.Event()  # ends every stall
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def handle_error(self, request, client_address):
        """A client may leave in the middle of a file."""
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)

    def __exit__(self, *exception):
        self.released.set()
        self.shutdown()
        self.server_close()

    def offsets(self, path):
        """Where each request for a file began."""
        return [request.offset for request in self.requests if unquote(request.target).endswith(f"/{path}")]


class User:
    """Runs Dunlin with a home of its own, and with no hub but the mock."""

    def __init__(self, dunlin, home, hub):
        self.dunlin = dunlin
        self.home = home
        self.folder = home / ".cache" / "huggingface" / "hub" / "models--owner--model"
        self.environment = {"HOME": str(home), "HF_ENDPOINT": hub.url}

    def start(self, *words, stderr=subprocess.PIPE, **variables):
        return subprocess.Popen(
            [self.dunlin, *words],
            env=self.environment | variables,
            cwd=self.home,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
        )

    def run(self, *words, status=0, **variables):
        with self.start(*words, **variables) as process:
            try:
                output, self.errors = process.communicate(timeout=60)
            finally:
                process.kill()
        assert process.returncode == status, self.errors
        return output

    def pull(self, name=NAME, *flags, **variables):
        return Path(self.run("pull", name, "--backend", "cpu", *flags, **variables).strip())

    def refusal(self, name=NAME, *flags, **variables):
        assert self.run("pull", name, "--backend", "cpu", *flags, status=1, **variables) == ""
        return self.errors.splitlines()[-1]

    def names(self):
        return [model["name"] for model in json.loads(self.run("ls", "--json"))]
