"""An installation from a fresh clone, and the Debian package, each with the checkout gone."""

import hashlib
import shutil
import subprocess

import pytest
from scripted import write_scripted_model
from serving import serving


def output_of(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.fixture(scope="module")
def made(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("packages")
    clone = folder / "clone"
    output_of("git", "clone", "--quiet", repository.as_uri(), clone)
    output_of(
        "make",
        "-C",
        clone,
        "deb",
        "install",
        f"PREFIX={folder / 'local'}",
        "CMAKE_FLAGS=-DDUNLIN_REQUIRE_CUDA=ON",
    )
    next(clone.glob("build/*.deb")).rename(folder / "dunlin.deb")
    shutil.rmtree(clone)
    output_of("dpkg-deb", "--extract", folder / "dunlin.deb", folder)
    return folder


@pytest.mark.parametrize("prefix", ["local", "usr"])
def test_it_answers_and_serves_its_page(made, prefix, tmp_path):
    model = write_scripted_model(tmp_path / "model", ["Still", " here"])
    with serving(made / prefix / "bin" / "dunlin", model, tmp_path) as server:
        reply = server.post(
            "/v1/chat/completions", messages=[{"role": "user", "content": "Hello"}], temperature=0
        )
        assert reply["choices"][0]["message"]["content"] == "Still here"
        assert b"<title>Dunlin" in server.request("GET", "/").body


def test_the_package_states_what_it_needs(made):
    control = output_of("dpkg-deb", "--field", made / "dunlin.deb")
    assert all(words in control for words in ["libjson-c", "libevent", "libcurl", "driver 580"])


def test_the_formula_is_filled_in(made, repository):
    formula = output_of(
        repository / "scripts" / "formula",
        made / "dunlin.deb",
        "https://example.com/a.tar.gz",
        "https://example.com",
    )
    assert f'sha256 "{hashlib.sha256((made / "dunlin.deb").read_bytes()).hexdigest()}"' in formula
    assert 'url "https://example.com/a.tar.gz"' in formula
