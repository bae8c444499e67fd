"""The layout's rule: a folder of src includes only from itself and from the folders before it."""

import re
from pathlib import Path

import pytest

LAYERS = [
    "base",
    "weights",
    "text",
    "media",
    "backend",
    "models",
    "engine",
    "chat",
    "hub",
    "server",
    "library",
    "cli",
]
DEVICE_FOLDERS = ("backend/cpu/", "backend/gpu/")
INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)


def find_breaches(sources: Path) -> list[str]:
    sources = sources.resolve()
    breaches = []
    for path in sorted(path for path in sources.rglob("*") if path.is_file()):
        name = path.relative_to(sources)
        layer = name.parts[0]
        if layer not in LAYERS:
            breaches.append(f"{name} is in no layer")
            continue
        for included in INCLUDE.findall(path.read_text(errors="replace")):
            target = find_header(sources, path, included)
            if target is not None and not may_include(layer, target):
                breaches.append(f"{name} includes {target}")
    return breaches


def find_header(sources: Path, path: Path, included: str) -> str | None:
    """The header's path from src, looked up as the compiler does, or None for a library's header."""
    for folder in (path.parent, sources):
        header = (folder / included).resolve()
        if header.is_file():
            return header.relative_to(sources).as_posix() if header.is_relative_to(sources) else included
    return None


def may_include(layer: str, target: str) -> bool:
    if layer == "models" and target.startswith(DEVICE_FOLDERS):
        return False
    return target.split("/")[0] in LAYERS[: LAYERS.index(layer) + 1]


def test_the_sources_keep_to_their_layers(repository):
    assert (repository / "src" / "base" / "error.h").is_file()
    assert find_breaches(repository / "src") == []


@pytest.mark.parametrize(
    ("name", "line", "breach"),
    [
        ("engine/a.c", '#include "backend/ops.h"', None),
        ("backend/cpu/a.c", '#include "cpu.h"', None),
        ("base/a.c", "#include <stdio.h>", None),
        ("base/a.c", '#include "backend/ops.h"', "base/a.c includes backend/ops.h"),
        ("base/a.c", "#  include <backend/ops.h>", "base/a.c includes backend/ops.h"),
        ("text/a.inc", '#include "../backend/ops.h"', "text/a.inc includes backend/ops.h"),
        ("models/a.c", '#include "backend/cpu/cpu.h"', "models/a.c includes backend/cpu/cpu.h"),
        ("misc/a.c", "", "misc/a.c is in no layer"),
    ],
)
def test_a_breach_is_found(tmp_path, name, line, breach):
    for file, text in {"backend/ops.h": "", "backend/cpu/cpu.h": "", name: line}.items():
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).write_text(text)
    assert find_breaches(tmp_path) == ([breach] if breach else [])
