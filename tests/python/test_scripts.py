"""The scripts behind `make`, on made-up machines: PATH holds only stand-ins, so nothing is installed."""

import os
import pty
import shutil
import subprocess

import pytest

SHELL_TOOLS = ["sh", "env", "dirname", "head", "mkdir", "touch", "rm", "mv"]


class Machine:
    """A copy of the scripts, and the programs that they can find."""

    def __init__(self, repository, folder):
        self.root = folder / "repository"
        self.programs = folder / "bin"
        self.log = folder / "log"
        shutil.copytree(repository / "scripts", self.root / "scripts")
        self.programs.mkdir()
        self.log.touch()
        for tool in SHELL_TOOLS:
            (self.programs / tool).symlink_to(shutil.which(tool))
        self.add("id", "echo 1000")

    def add(self, name, body=""):
        (self.programs / name).write_text(f"#!/bin/sh\n{body}\n")
        (self.programs / name).chmod(0o755)

    def add_installer(self, name, brings):
        """A package manager that notes its arguments, and that really brings one program."""
        self.add(f"{brings}.packaged")
        move = f"mv {self.programs}/{brings}.packaged {self.programs}/{brings}"
        self.add(name, f'echo {name} "$@" >> {self.log}; [ "$1" != install ] || {move}')

    def run(self, script, *arguments, answer=None):
        """Returns the exit status and the messages. With an answer, the script has a terminal."""
        command = [self.root / "scripts" / script, *arguments]
        environment = {"PATH": str(self.programs)}
        if answer is None:
            result = subprocess.run(
                command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=30
            )
            return result.returncode, result.stderr
        keyboard, terminal = pty.openpty()
        try:
            os.write(keyboard, f"{answer}\n".encode())
            result = subprocess.run(command, env=environment, stdin=terminal, stderr=terminal, timeout=30)
            return result.returncode, os.read(keyboard, 4096).decode()
        finally:
            os.close(keyboard)
            os.close(terminal)


@pytest.fixture
def machine(repository, tmp_path):
    machine = Machine(repository, tmp_path)
    machine.add("clang-format")
    machine.add("clang-tidy")
    return machine


def test_nothing_happens_when_nothing_is_missing(machine):
    machine.add("shellcheck")
    assert machine.run("install-packages", "lint") == (0, "")


def test_root_gets_only_what_is_missing(machine):
    machine.add("id", "echo 0")
    machine.add_installer("apt-get", brings="shellcheck")
    assert machine.run("install-packages", "lint")[0] == 0
    assert machine.log.read_text().splitlines() == [
        "apt-get update",
        "apt-get install -y --no-install-recommends shellcheck",
    ]


@pytest.mark.parametrize("installer", ["apt-get", "brew"])
@pytest.mark.parametrize(("answer", "installs"), [("y", True), ("", True), ("n", False), (None, False)])
def test_anyone_else_is_asked_first(machine, installer, answer, installs):
    machine.add("sudo", 'exec "$@"')
    machine.add_installer(installer, brings="shellcheck")
    status, messages = machine.run("install-packages", "lint", answer=answer)
    assert f"{installer} install" in messages
    assert (status == 0) == installs
    assert ("shellcheck" in machine.log.read_text()) == installs


def test_another_system_is_told_what_is_missing(machine):
    status, messages = machine.run("install-packages", "lint")
    assert status == 1
    assert messages.startswith("Missing: shellcheck.")


def test_no_card_means_no_offer(machine):
    assert machine.run("cuda-compiler", "offer") == (0, "")


@pytest.mark.skipif(os.access("/usr/local/cuda/bin/nvcc", os.X_OK), reason="this machine has the compiler")
def test_a_card_without_a_compiler_is_never_passed_over_in_silence(machine):
    machine.add("nvidia-smi", "echo '580.65.06, NVIDIA H100'")
    for answer, asks in [(None, False), ("n", True), ("y", False)]:
        status, messages = machine.run("cuda-compiler", "offer", answer=answer)
        assert status == 0
        assert "NVIDIA H100" in messages and "make cuda" in messages
        assert ("[Y/n]" in messages) == asks

    machine.add("nvidia-smi", "echo '550.54.14, NVIDIA H100'")
    assert "from 550 to 580" in machine.run("cuda-compiler", "offer")[1]
