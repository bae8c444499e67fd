"""`ps`, `logs` and `stop`, and the life of a server that nobody watches."""

import os
import re
import shutil
import signal

import pytest
from person import eventually
from scripted import write_scripted_model
from serving import PATIENCE, serving

FULL_LOG = 4 << 20


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_scripted_model(tmp_path_factory.mktemp("background") / "singer", ["la "], endless=True)


def start_in_background(person, model, *flags):
    person.install("pi", "#!/bin/sh\n")
    person.run("launch", "pi", "--model", model, "--backend", "cpu", "--port", 0, *flags)
    return person.servers()[-1]


def is_running(pid):
    return os.popen(f"ps -o stat= -p {pid}").read()[:1] not in ["", "Z"]


def test_with_no_server_each_verb_says_so(person):
    assert person.servers() == []
    for verb, news in [("ps", "No server"), ("stop", "No server"), ("logs", "is empty")]:
        result = person.run(verb)
        assert (result.stdout, news in result.stderr) == ("", True)


def test_ps_shows_a_long_prompts_progress_and_time_left(person, dunlin, model):
    with serving(dunlin, model, person.home, "--backend", "cpu", "--threads", "1") as server:
        person.env["DUNLIN_API_KEY"] = "test-key"
        assert re.fullmatch(
            rf"http://127.0.0.1:{server.port}: version \S+, process {server.process.pid}, in the foreground\n"
            r"  singer: \S+ of memory on cpu .*, with a context of \d+ tokens\n",
            person.run("ps").stdout,
        )
        with server.client.completions.create(model="singer", prompt="x" * 250_000, stream=True):
            progress = r"reading: [1-9]\d* of 250000 tokens \(\d+%, 0 reused\), 0:\d\d so far, \d+:\d\d left"
            eventually(lambda: re.search(progress, person.run("ps").stdout))


def test_stop_ends_the_server_on_one_port_or_all(person, dunlin, model):
    with serving(dunlin, model, person.home) as first, serving(dunlin, model, person.home) as second:
        person.run("stop", "--port", second.port)
        assert second.process.wait(PATIENCE) == 0
        assert [server["pid"] for server in person.servers()] == [first.process.pid]
        person.run("stop")
        assert (first.process.wait(PATIENCE), person.servers()) == (0, [])


def test_a_server_that_was_killed_is_forgotten(person, model):
    os.kill(start_in_background(person, model)["pid"], signal.SIGKILL)
    eventually(lambda: person.servers() == [])
    assert list((person.home / "servers").iterdir()) == []
    assert start_in_background(person, model)["status"]["state"] == "ready"


def test_a_background_server_ends_with_its_home(person, model):
    pid = start_in_background(person, model)["pid"]
    assert os.getsid(pid) != os.getsid(0)
    shutil.rmtree(person.home / "servers")
    eventually(lambda: not is_running(pid))


def test_serve_takes_the_place_of_an_idle_background_server(person, dunlin, model):
    port = start_in_background(person, model)["url"].rpartition(":")[2]
    with serving(dunlin, model, person.home, "--port", port, key="") as server:
        assert [entry["pid"] for entry in person.servers()] == [server.process.pid]


def test_the_log_rotates_and_is_read_across_its_files(person, model):
    logs = person.home / "logs"
    logs.mkdir(parents=True)
    for age in [1, 2, 3]:
        (logs / f"server.log.{age}").write_text(f"age {age}\n")
    (logs / "server.log").write_text("x" * (FULL_LOG - 7) + "\nlast\n")
    follower = person.start("logs", "--lines", 1, "--follow")
    assert follower.stdout.readline() == "last\n"

    pid = start_in_background(person, model)["pid"]
    assert sorted(path.name for path in logs.iterdir()) == ["server.log", *(f"server.log.{n}" for n in "123")]
    assert [(logs / f"server.log.{age}").read_text() for age in [2, 3]] == ["age 1\n", "age 2\n"]
    new = (logs / "server.log.1").read_text().splitlines(keepends=True)[2:]
    new += (logs / "server.log").read_text().splitlines(keepends=True)
    assert all(re.match(rf"\d+-\d+-\d+ \d+:\d+:\d+ \[{pid}\] ", line) for line in new)
    assert any("Listening on" in line for line in new)
    assert [follower.stdout.readline() for _ in new] == new
    assert person.run("logs", "--lines", len(new) + 1).stdout == "".join(["last\n", *new])
