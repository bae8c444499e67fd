"""Seeded schemas, each with a way to make values for it, and the probe that leads texts through masks."""

import json
import random
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from jsonschema import Draft202012Validator

# A maker's values are near the schema, and not always inside it: `jsonschema` says which are.
Maker = Callable[[], Any]
Made = tuple[dict[str, Any], Maker]

WORDS = ["", "a", "mud", "Dunlin", "two words", 'say "hi"', "back\\slash", "line\nbreak", "été", "鷸"]
WORDS += ["🐦 flies", "The tide went out, and a thousand small waders came down to feed."]
KEYS = ["id", "name", "name_2", "n", "tags", "größe", "a/b", "with space", "items", "type", "description"]
PATTERNS = {
    r"^[a-z]+$": ["mud", "Mud", ""],
    r"^[A-Z]{2}-\d{3,5}$": ["AB-123", "AB-12", "AB-123456", "XY-00000"],
    r"^(red|green|blue)( (red|green|blue))*$": ["red", "red blue green", "red ", "pink"],
    r"ee": ["feed", "fed", "ee"],
    r"^[^,\s]{1,20}$": ["abc", "a,b", "鷸", "a b"],
    r"^#?[0-9a-fA-F]{6}$|^none$": ["#00ff00", "ABCDEF", "none", "#none"],
    r"^(?!\.)(?!.*\.\.)[\w.]+@[a-z]+\.[a-z]{2,}$": ["a.b@c.de", ".a@c.de", "a..b@c.de"],
    r"^[A-Z][a-z]*( [a-z]+){0,4}\.$": ["Birds feed here.", "birds.", "A."],
    r"^[\u4e00-\u9fff]{1,4}x?$": ["黑腹滨鹬", "鷸x", "x"],
    r"\.(c|h)$": ["src/main.c", "main.cc", ".h"],
}
FORMATS = {
    "date": ["2024-02-29", "2023-02-29", "1900-02-29", "2000-02-29", "2031-04-31", "0999-12-31"],
    "time": ["09:15:00Z", "23:59:59.25+05:30", "24:00:00Z", "09:15:00"],
    "date-time": ["2031-07-04T09:15:00Z", "2031-07-04T09:15:00.123-08:00", "2031-13-04T09:15:00Z"],
    "email": ["ann.lee+birds@mail.example.org", "ann"],
    "ipv4": ["192.0.2.1", "256.0.0.1", "1.2.3", "01.2.3.4"],
    "ipv6": ["::", "2001:db8::1", "::ffff:192.0.2.1", "1:2:3:4:5:6:7:8", "1::2::3", "1:2:3:4:5:6:7"],
    "uri": ["https://example.org:8080/a/b%20c?q=1#top", "urn:isbn:1", "no scheme", "/path"],
    "uuid": ["123e4567-e89b-12d3-a456-426614174000", "123e4567"],
}


def make_string(generator: random.Random) -> Made:
    schema: dict[str, Any] = {"type": "string"}
    texts = WORDS
    kind = generator.random()
    if kind < 0.25:
        schema["pattern"], texts = generator.choice(list(PATTERNS.items()))
    elif kind < 0.45:
        schema["format"], texts = generator.choice(list(FORMATS.items()))
    if generator.random() < 0.4:
        schema["minLength"] = generator.choice([0, 1, 3])
        schema["maxLength"] = generator.choice([8, 12, 500000] if kind >= 0.45 else [40, 500000])
    return schema, lambda: generator.choice(texts)


def make_number(generator: random.Random) -> Made:
    whole = generator.random() < 0.5
    schema: dict[str, Any] = {"type": "integer" if whole else "number"}
    low = generator.choice([-1000, -12.75, -1, 0, 0.001, 7, 99])
    high = low + generator.choice([8, 20.5, 901, 10**12])
    for keywords, bound in [(["minimum", "exclusiveMinimum"], low), (["maximum", "exclusiveMaximum"], high)]:
        if generator.random() < 0.7:
            schema[generator.choice(keywords)] = bound
    if whole and generator.random() < 0.25:
        schema["multipleOf"] = generator.choice([2, 5, 7])

    def make() -> Any:
        near = generator.choice([low, high]) + generator.choice([-1, -0.125, 0, 0, 0.125, 1, 3, 5])
        return round(near) if whole else near

    return schema, make


def make_constant(generator: random.Random) -> Made:
    pool = [*WORDS, None, True, 0, 17, -2.5, [1, "a"], {"k": [None], "l": 2}]
    values = generator.sample(pool, generator.randint(1, 6))
    schema = {"const": values[0]} if len(values) == 1 else {"enum": values}
    return schema, lambda: generator.choice([*values, *values, "other"])


def make_array(generator: random.Random, depth: int) -> Made:
    first = [make_schema(generator, depth - 1) for _ in range(generator.choice([0, 0, 0, 2]))]
    items, make_item = make_schema(generator, depth - 1)
    schema: dict[str, Any] = {"type": "array", "items": items}
    if first:
        schema["prefixItems"] = [item for item, _ in first]
    if generator.random() < 0.6:
        schema |= {"minItems": generator.randint(0, 2), "maxItems": generator.randint(2, 3)}
    makers = [*(make for _, make in first), *[make_item] * 4]
    return schema, lambda: [make() for make in makers[: generator.choice([0, 1, 2, 2, 3, 4])]]


def make_object(generator: random.Random, depth: int) -> Made:
    members = {
        key: make_schema(generator, depth - 1) for key in generator.sample(KEYS, generator.randint(1, 4))
    }
    required = [key for key in members if generator.random() < 0.7]
    schema = {
        "type": "object",
        "properties": {key: made[0] for key, made in members.items()},
        "required": required,
    }
    extra = generator.choice([False, False, None, {"type": "boolean"}])
    schema |= {} if extra is None else {"additionalProperties": extra}

    def make() -> Any:
        keys = [key for key in members if generator.random() < (0.97 if key in required else 0.6)]
        generator.shuffle(keys)
        return {key: members[key][1]() for key in keys} | (
            {"more": True} if generator.random() < 0.15 else {}
        )

    return schema, make


def make_choice(generator: random.Random, depth: int) -> Made:
    branches = [make_schema(generator, depth - 1) for _ in range(generator.randint(2, 3))]
    return {"anyOf": [schema for schema, _ in branches]}, lambda: generator.choice(branches)[1]()


def make_schema(generator: random.Random, depth: int) -> Made:
    if depth > 0 and generator.random() < 0.55:
        return generator.choice([make_object, make_object, make_array, make_choice])(generator, depth)
    if generator.random() < 0.1:
        return {"type": ["boolean", "null"]}, lambda: generator.choice([True, False, None, None, 1])
    return generator.choice([make_string, make_string, make_number, make_constant])(generator)


def make_tree(generator: random.Random) -> Made:
    leaf, make_leaf = make_schema(generator, 1)
    children = {"type": "array", "items": {"$ref": "#/$defs/node"}, "maxItems": 2}
    properties = {"value": {"$ref": "#/$defs/leaf"}, "children": children}
    node = {"type": "object", "properties": properties, "required": ["value"], "additionalProperties": False}

    def make(depth: int = 3) -> Any:
        return {
            "value": make_leaf(),
            "children": [make(depth - 1) for _ in range(generator.randint(0, depth))],
        }

    return {"$defs": {"node": node, "leaf": leaf}, "$ref": "#/$defs/node"}, make


def varied_cases(count: int, documents: int) -> list[dict[str, Any]]:
    """Each has a `schema`, and `documents` in the spellings that `json` can give."""
    generator = random.Random(7)
    spellings: list[dict[str, Any]] = [{}, {"ensure_ascii": False}, {"indent": 2}, {"separators": (",", ":")}]
    cases = []
    for number in range(count):
        kind = [make_tree, lambda g: make_schema(g, 2), *[lambda g: make_object(g, 3)] * 3][number % 5]
        schema, make = kind(generator)
        texts = [json.dumps(make(), **generator.choice(spellings)) for _ in range(documents)]
        cases.append({"schema": schema, "documents": texts})
    return cases


def is_valid(schema: Any, text: str) -> bool:
    checker = Draft202012Validator.FORMAT_CHECKER
    assert set(FORMATS) <= set(checker.checkers), "a package that checks formats is missing"
    return bool(Draft202012Validator(schema, format_checker=checker).is_valid(json.loads(text)))


def run_probe(probe: Path, folder: Path, cases: Sequence[Any]) -> list[Any]:
    result = subprocess.run(
        [probe, folder], input=json.dumps(cases).encode(), capture_output=True, timeout=900
    )
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def check_reports(cases: Sequence[Any], reports: Sequence[Any]) -> tuple[int, int, int]:
    """Masks must pass just the valid texts. Counts the valid documents, the invalid, and the samples."""
    for case, report in zip(cases, reports, strict=True):
        assert report["error"] == "", case["schema"]
        for text, verdict in zip(case.get("documents", []), report["verdicts"], strict=True):
            assert verdict == is_valid(case["schema"], text), (case["schema"], text)
        for text in report["samples"]:
            assert is_valid(case["schema"], text), (case["schema"], text)
    verdicts = [verdict for report in reports for verdict in report["verdicts"]]
    return sum(verdicts), len(verdicts) - sum(verdicts), sum(len(report["samples"]) for report in reports)


def ask_for_record(schema: Any, max_tokens: int) -> dict[str, Any]:
    """The body of a chat request that draws from the model's whole distribution."""
    return {
        "messages": [{"role": "user", "content": "Make up a very short record in JSON."}],
        "response_format": {"type": "json_schema", "json_schema": {"name": "record", "schema": schema}},
        "max_tokens": max_tokens,
        "seed": 1,
    } | {"temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0}
