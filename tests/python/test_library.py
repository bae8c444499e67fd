"""libdunlin and `make install`, as a program outside the checkout finds them."""

import ctypes
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from openai.types.chat import ChatCompletion
from person import PATIENCE
from scripted import write_scripted_model

HELLO = [{"role": "user", "content": "Hello"}]
LISTENER = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t)
SCRIPT = ["<think>", "Hmm", "</think>", "Because", " of air"]


class Failure(ctypes.Structure):
    _fields_ = (("kind", ctypes.c_int), ("message", ctypes.c_char * 512))


def output_of(*command, cwd=None, **variables):
    """A sanitizer that was preloaded for Python's sake can hang other programs."""
    env = os.environ | {"LD_PRELOAD": "", "ASAN_OPTIONS": ""} | variables
    return subprocess.check_output(command, cwd=cwd, env=env, text=True, timeout=PATIENCE)


def install(build_dir, prefix):
    output_of("cmake", "--install", build_dir, "--prefix", prefix)
    return next(prefix.rglob("libdunlin.dylib" if sys.platform == "darwin" else "libdunlin.so"))


@pytest.fixture(scope="module")
def library(build_dir, tmp_path_factory):
    library = ctypes.CDLL(install(build_dir, tmp_path_factory.mktemp("prefix")))
    library.dunlin_open.restype = ctypes.c_void_p
    library.dunlin_chat.restype = ctypes.c_char_p
    return library


@contextmanager
def chatting(library, folder):
    failure = Failure()
    model = ctypes.c_void_p(library.dunlin_open(bytes(folder), None, ctypes.byref(failure)))
    assert model, failure.message

    def chat(request, listen=lambda kind, text: True):
        failure = Failure()
        listener = LISTENER(
            lambda _, kind, text, length: listen(kind, ctypes.string_at(text, length).decode())
        )
        response = library.dunlin_chat(
            model, json.dumps(request).encode(), listener, None, ctypes.byref(failure)
        )
        return ChatCompletion.model_validate_json(response, strict=True) if response else failure

    try:
        yield chat
    finally:
        library.dunlin_close(model)


def test_the_example_builds_against_an_installation_that_then_goes_whole(build_dir, repository, tmp_path):
    prefix = tmp_path / "prefix"
    folder = install(build_dir, prefix).parent
    flags = output_of(
        "pkg-config",
        "--cflags",
        "--libs",
        "dunlin",
        PKG_CONFIG_PATH=str(folder / "pkgconfig"),
    )
    source = prefix / "share" / "doc" / "dunlin" / "ask.c"
    output_of(
        "cc",
        "-std=c99",
        "-Wall",
        "-Werror",
        source,
        *flags.split(),
        *os.environ.get("CFLAGS", "").split(),
        f"-Wl,-rpath,{folder}",
        "-o",
        tmp_path / "ask",
    )
    assert output_of(tmp_path / "ask", write_scripted_model(tmp_path / "model", SCRIPT)) == "Because of air\n"

    (prefix / "bin" / "another").touch()
    output_of("make", "-C", repository, "uninstall", f"PREFIX={prefix}")
    assert [path.name for path in prefix.rglob("*") if not path.is_dir() or "dunlin" in path.name] == [
        "another"
    ]


@pytest.mark.parametrize("prefix", ["~/local", "local", "./local/"])
def test_a_prefix_may_be_relative_or_start_from_the_home(build_dir, repository, tmp_path, prefix):
    (tmp_path / "scripts").symlink_to(repository / "scripts")

    def make(*words):
        command = ["make", "-f", repository / "Makefile", f"BUILD={build_dir}", f"PREFIX={prefix}", *words]
        output_of(*command, cwd=tmp_path, HOME=str(tmp_path))
        return {path.name for path in (tmp_path / "local").rglob("*") if not path.is_dir()}

    extras = (
        ["dunlin.plist"] if sys.platform == "darwin" else ["dunlin.service", "dunlin.desktop", "dunlin.svg"]
    )
    assert make("--old-file=installables", "install") >= {"dunlin.1", "_dunlin", "dunlin.fish", *extras}
    assert make("uninstall") == set()


def test_only_the_header_is_exported(library):
    assert hasattr(library, "dunlin_version")
    assert not hasattr(library, "engine_open")


def test_threads_get_the_pieces_and_the_whole_response(library, tmp_path):
    def ask(_):
        pieces = {0: "", 1: ""}
        reply = chat(
            {"messages": HELLO, "n": 2}, lambda kind, text: not pieces.update({kind: pieces[kind] + text})
        )
        return pieces, [choice.message.content for choice in reply.choices]

    with (
        chatting(library, write_scripted_model(tmp_path / "model", SCRIPT)) as chat,
        ThreadPoolExecutor(4) as pool,
    ):
        assert (
            list(pool.map(ask, range(4))) == [({0: "Because of air", 1: "Hmm"}, ["Because of air"] * 2)] * 4
        )


def test_a_response_may_have_log_probabilities(library, tmp_path):
    with chatting(library, write_scripted_model(tmp_path / "model", SCRIPT)) as chat:
        reply = chat({"messages": HELLO, "logprobs": True, "top_logprobs": 2})
    scored = reply.choices[0].logprobs.content
    assert [(token.token, len(token.top_logprobs)) for token in scored] == [(piece, 2) for piece in SCRIPT]


def test_a_listener_ends_an_endless_reply(library, tmp_path):
    with chatting(library, write_scripted_model(tmp_path / "model", SCRIPT, endless=True)) as chat:
        reply = chat({"messages": HELLO}, lambda kind, _: kind == 1)
    assert reply.choices[0].message.content.startswith("Because")
    assert reply.usage.completion_tokens < 100_000


def test_errors_name_their_cause(library, tmp_path):
    failure = Failure()
    assert not library.dunlin_open(bytes(tmp_path / "gone.gguf"), None, ctypes.byref(failure))
    assert b"gone.gguf" in failure.message
    assert not library.dunlin_open(b"model", ctypes.byref(ctypes.c_size_t(0)), ctypes.byref(failure))
    assert b"size is 0" in failure.message
    with chatting(library, write_scripted_model(tmp_path / "model", SCRIPT)) as chat:
        assert b"JSON object" in chat([]).message
        assert b"messages" in chat({}).message
        assert chat({"messages": [{"role": "user", "content": "x" * 5000}]}).kind == 4
