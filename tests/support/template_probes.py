"""Drives the `jinja` and `prompt` probes, and sets Jinja2 up as transformers does to compare with."""

import functools
import json
import subprocess
import tempfile
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn

from jinja2 import TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

Json = dict[str, Any]

NOW = 1_720_000_000


class GenerationTag(Extension):
    tags = {"generation"}  # noqa: RUF012 (Jinja2 declares it so)

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.CallBlock(self.call_method("show"), [], [], body).set_lineno(line)

    def show(self, caller: Callable[[], str]) -> str:
        return caller()


def raise_exception(message: str) -> NoReturn:
    raise TemplateError(message)


def tojson(
    value: object,
    ensure_ascii: bool = False,
    indent: int | str | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


JINJA2 = ImmutableSandboxedEnvironment(
    trim_blocks=True, lstrip_blocks=True, extensions=[GenerationTag, loopcontrols]
)
JINJA2.filters["tojson"] = tojson
JINJA2.globals["raise_exception"] = raise_exception
JINJA2.globals["strftime_now"] = datetime.fromtimestamp(NOW).strftime
compiled = functools.lru_cache(JINJA2.from_string)


def jinja2_text(template: str, variables: Json) -> str | None:
    """What Jinja2 prints, or None if it fails in any way."""
    try:
        return compiled(template).render(**variables)
    except Exception:
        return None


def run_probe(command: list[Path], document: Json) -> list[Json]:
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump(document, file)
        file.flush()
        done = subprocess.run([*command, file.name], capture_output=True, timeout=300)
    assert done.returncode == 0, done.stderr.decode()
    return [json.loads(line) for line in done.stdout.splitlines()]


def render_all(probe: Path, cases: list[tuple[str, Json]]) -> list[Json]:
    """One result for each (template, variables)."""
    listed = [{"template": template, "variables": variables, "now": NOW} for template, variables in cases]
    return run_probe([probe], {"cases": listed})


def build_prompts(probe: Path, folder: Path, requests: list[Json], template: str | None = None) -> list[Json]:
    return run_probe([probe, folder], {"requests": requests, "template": template})
