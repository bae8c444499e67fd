"""Two replicas behind a real HAProxy, with the configuration that ships. Each has a cache of its own."""

import os
import shutil
import socket
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
from scripted import write_scripted_model
from serving import KEY, PATIENCE, Server, environment

CHAT = "/v1/chat/completions"
SYSTEM = {"role": "system", "content": "Be brief."}
CONVERSATIONS = 12


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """A reply's `model` tells which replica gave it."""
    folder = tmp_path_factory.mktemp("models")
    return [write_scripted_model(folder / name, ["la "], endless=True) for name in ["one", "two"]]


@pytest.fixture
def replicas(dunlin, models, tmp_path):
    with ExitStack() as stack:
        servers = {}
        for model in models:
            command = [dunlin, "serve", model, "--port", "0", "--threads", "1", "--max-context", "256K"]
            servers[model.name] = Server(command, environment(tmp_path / model.name, DUNLIN_API_KEY=KEY))
            stack.callback(servers[model.name].stop)
            servers[model.name].wait_until_ready()
        yield servers


@contextmanager
def balancing(repository, ports):
    program = shutil.which("haproxy", path=f"{os.environ['PATH']}:/usr/sbin")
    assert program, "HAProxy is not installed: run scripts/install-packages test"
    with socket.create_server(("127.0.0.1", 0)) as listener:
        addresses = {f"REPLICA_{i}": f"127.0.0.1:{port}" for i, port in enumerate(ports, 1)}
        command = [program, "-db", "-f", repository / "packaging/haproxy.cfg"]
        server = Server(command, addresses | {"LISTEN": f"fd@{listener.fileno()}"}, [listener.fileno()])
        server.port = listener.getsockname()[1]
    try:
        yield server
    finally:
        server.stop()


@pytest.fixture
def proxy(replicas, repository):
    with balancing(repository, [replica.port for replica in replicas.values()]) as server:
        yield server


class Stopping(BaseHTTPRequestHandler):
    """A replica that refuses work, and whose health checks have yet to notice."""

    def do_GET(self):
        self.send_response(200)
        self.end_headers()

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_error(503)


class Conversation:
    def __init__(self, proxy, number, header=None):
        self.proxy = proxy
        self.headers = {header: f"session-{number}"} if header else {}
        # With a header they all begin alike, so that nothing else can tell them apart.
        opening = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Yes?"}] * bool(
            header
        )
        self.messages = [SYSTEM, *opening, {"role": "user", "content": f"Question {number}: " + "why? " * 40}]
        self.prompt_tokens = 0

    def turn(self, **fields):
        """The replica that answered, and whether it reused all of the last prompt."""
        body = {"messages": self.messages, "max_tokens": 2} | fields
        response = self.proxy.request("POST", CHAT, body, headers=self.headers)
        assert response.status == 200, response.body
        reply = response.json()
        hit = reply["usage"]["prompt_tokens_details"]["cached_tokens"] >= self.prompt_tokens
        self.prompt_tokens = reply["usage"]["prompt_tokens"]
        self.messages += [reply["choices"][0]["message"], {"role": "user", "content": "And?"}]
        return reply["model"], hit


def begin(proxy, header=None):
    conversations = [Conversation(proxy, number, header) for number in range(CONVERSATIONS)]
    homes = [conversation.turn()[0] for conversation in conversations]
    assert set(homes) == {"one", "two"}
    return conversations, homes


def test_each_conversation_keeps_its_replica_and_its_cache_hits(proxy):
    for header in [None, "X-Claude-Code-Session-Id", "session-id", "x-session-id"]:
        conversations, homes = begin(proxy, header)
        for _ in range(3):
            assert [conversation.turn() for conversation in conversations] == [(home, True) for home in homes]
            conversations.reverse()
            homes.reverse()


def test_a_request_larger_than_the_proxys_buffer_finds_its_replica(proxy):
    conversations, homes = begin(proxy)
    for conversation, home in zip(conversations, homes, strict=True):
        assert conversation.turn(metadata={"padding": "x" * (3 << 20)}) == (home, True)


def test_a_refused_request_is_sent_again_if_the_proxys_buffer_holds_it(replicas, repository):
    def statuses(proxy, size):
        body = {"messages": [SYSTEM], "max_tokens": 1, "metadata": {"padding": "x" * size}}
        sessions = [{"session-id": f"session-{number}"} for number in range(CONVERSATIONS)]
        return {proxy.request("POST", CHAT, body, headers=session).status for session in sessions}

    with ThreadingHTTPServer(("127.0.0.1", 0), Stopping) as stopping:
        Thread(target=stopping.serve_forever, daemon=True).start()
        with balancing(repository, [stopping.server_port, replicas["two"].port]) as proxy:
            at, beyond = (statuses(proxy, (2 << 20) - less) for less in [4096, 0])
        stopping.shutdown()
    assert (at, beyond) == ({200}, {200, 503})


def test_a_stored_response_is_found_again(proxy):
    create = proxy.client.responses.create
    responses = [
        create(model="any", input=f"Question {i}", max_output_tokens=2) for i in range(CONVERSATIONS)
    ]
    assert {response.model for response in responses} == {"one", "two"}
    for response in responses:
        for _ in range(2):
            later = create(model="any", input="And?", max_output_tokens=2, previous_response_id=response.id)
            assert later.model == response.model
            response = later


def test_service_goes_on_when_a_replica_is_killed(proxy, replicas):
    conversations, homes = begin(proxy)
    replicas["one"].process.kill()
    replicas["one"].process.wait(PATIENCE)
    assert [conversation.turn() for conversation in conversations] == [
        ("two", home == "two") for home in homes
    ]
    proxy.wait_for_log("replicas/one is DOWN")
    assert {conversation.turn() for conversation in conversations} == {("two", True)}


def test_a_stopping_replica_keeps_its_stream_until_the_client_leaves(proxy, replicas):
    conversations, homes = begin(proxy)
    messages = conversations[homes.index("one")].messages
    with proxy.client.chat.completions.create(model="any", messages=messages, stream=True) as stream:
        assert next(stream).model == "one"
        replicas["one"].process.terminate()
        replicas["one"].wait_for_log("Stopping once")
        assert {conversation.turn()[0] for conversation in conversations} == {"two"}
        [model] = replicas["one"].request("GET", "/status").json()["models"]
        assert [request["state"] for request in model["requests"]] == ["writing"]
    replicas["one"].wait_for_log("the client left")
    assert replicas["one"].process.wait(PATIENCE) == 0


def test_the_replicas_own_guards_hold_behind_the_proxy(proxy):
    body = {"messages": [SYSTEM]}
    assert proxy.request("POST", CHAT, body, key=None).status == 401
    assert proxy.request("POST", CHAT, body, headers={"Host": "other.example"}).status == 403
