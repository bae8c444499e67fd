"""Token masks for JSON Schema, against `jsonschema` and `re`."""

import itertools
import json
import random
import re

import pytest
from schemas import FORMATS, WORDS, check_reports, run_probe, varied_cases
from scripted import write_tokenizer


@pytest.fixture(scope="module")
def probe(program, tmp_path_factory):
    """The vocabulary is scraps of documents, which cross quotes and cut characters, and words."""
    generator = random.Random(1)
    texts = [text.encode() for case in varied_cases(40, 4) for text in case["documents"]]
    pieces = [word.encode() for word in WORDS if word]
    for text in generator.choices([*texts, *pieces * 20], k=2500):
        start = generator.randrange(len(text))
        pieces.append(text[start : start + generator.choice([2, 2, 3, 4, 6, 9, 40])])
    folder = tmp_path_factory.mktemp("vocabulary")
    write_tokenizer(folder, pieces)
    return lambda cases: run_probe(program("grammar"), folder, cases)


def test_varied_schemas(probe):
    """Every other grammar lives through all of its texts, as through one long reply."""
    cases = [
        case | {"samples": 5, "audit": 30, "shared": number % 2 == 1}
        for number, case in enumerate(varied_cases(200, 12))
    ]
    valid, invalid, samples = check_reports(cases, probe(cases))
    assert valid > 700 and invalid > 700 and samples > 800


def closed(**properties):
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


EXPRESSION = {
    "anyOf": [{"type": "integer"}, *(closed(of={"$ref": "#"}, sign={"const": sign}) for sign in "+-")]
}
KEYWORDS = [
    (True, [1, "a", {"a": [None, {"b": 1e-7}]}, -2.5e30]),
    ({"allOf": [{"minimum": 3}, {"type": "integer"}, {"maximum": 5}]}, [2, 3, 5, 6, "4"]),
    ({"type": "integer", "minimum": 2**53 + 1}, [2**53, 2**53 + 1, 2**63 - 1]),
    ({"type": "integer", "exclusiveMaximum": -(2**63) + 1}, [-(2**63), -(2**63) + 1, 0]),
    (
        {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1},
        [0, 0.0, 1e-07, 0.9999999999999999, 1.0, -0.5],
    ),
    ({"type": "number", "minimum": 0.1, "maximum": 0.3}, [0.1, 0.3, 0.1 + 0.2, 0.09999999999999999]),
    ({"type": "string", "enum": ["a", "bb", 3, "cccc"], "maxLength": 2}, ["a", "bb", 3, "cccc"]),
    ({"type": "string", "minLength": 2, "maxLength": 2}, ["🐦", "🐦🐦", "\0\x1f", "abc"]),
    (
        {"type": "string", "pattern": "^(abc)+$", "minLength": 4, "maxLength": 8},
        ["abc", "abcabc", "abcabcabc"],
    ),
    (
        {"oneOf": [closed(kind={"const": kind}, n={"type": "integer"}) for kind in "ab"]},
        [{"n": 1, "kind": "b"}, {"kind": "c", "n": 1}],
    ),
    (
        {"type": "object", "propertyNames": {"pattern": "^x"}, "maxProperties": 2},
        [{}, {"x1": 1}, {"y": 1}, {"x": 1, "xx": 2, "xxx": 3}],
    ),
    (
        {"properties": {"a": {}, "b": {}, "c": False}, "additionalProperties": False, "minProperties": 2},
        [{"a": 1}, {"b": 1, "a": 2}, {"a": 1, "c": 1}, 4],
    ),
    (
        {"type": "object", "required": ["a"], "additionalProperties": {"type": "null"}},
        [{}, {"a": None}, {"a": 1}],
    ),
    ({"$defs": {"a/b c": {"type": "string"}}, "$ref": "#/$defs/a~1b%20c", "maxLength": 1}, ["a", "ab", 1]),
    ({"type": "array", "prefixItems": [{"const": 1}], "items": False}, [[], [1], [1, 1], [2]]),
    ({"type": "array", "maxItems": 0}, [[], [1]]),
    (EXPRESSION, [json.loads('{"of":' * 4 + "1" + ',"sign":"-"}' * 4), {"of": 1}]),
    *(({"type": "string", "format": name}, texts) for name, texts in FORMATS.items()),
]


@pytest.mark.parametrize(("schema", "values"), KEYWORDS)
def test_keywords(probe, schema, values):
    cases = [
        {"schema": schema, "documents": [json.dumps(value) for value in values], "samples": 12, "audit": 40}
    ]
    assert check_reports(cases, probe(cases))[2] > 0


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("duration", ["P1Y2M3DT4H5M6S", "PT1M", "P4W"], ["P", "PT", "P1S", "P1W2D"]),
        ("hostname", ["a", "mail-1.example.org"], ["-a", "a..b", "a" * 64, "a." * 127 + "a"]),
        ("uri-reference", ["", "../a?b#c", "//example.org", "a:b"], ["a b", "%", ":a"]),
        ("json-pointer", ["", "/a~1b/0"], ["a", "/~2"]),
    ],
)
def test_formats_that_the_reference_needs_more_packages_for(probe, name, good, bad):
    [report] = probe([{"schema": {"format": name}, "documents": [json.dumps(text) for text in good + bad]}])
    assert report["verdicts"] == [True] * len(good) + [False] * len(bad)


def test_random_patterns_match_as_re_does(probe):
    generator = random.Random(3)

    def expression(depth):
        def piece():
            atoms = ["a", "b", "1", ".", "[ab]", "[^a]", r"\d", r"\W", r"[\d-]"]
            group = depth > 0 and generator.random() < 0.3
            atom = f"({expression(depth - 1)}|{expression(depth - 1)})" if group else generator.choice(atoms)
            return atom + generator.choice(["", "", "", "*", "+?", "?", "{2}", "{1,2}", "{2,}"])

        return "".join(piece() for _ in range(generator.randint(1, 3)))

    texts = ["".join(letters) for size in range(5) for letters in itertools.product("ab1-", repeat=size)]
    starts = ["", "^", "^", "^(?!ab)", "^(?=.*1|b)"]
    patterns = [
        generator.choice(starts) + expression(2) + generator.choice(["", "$", "$"]) for _ in range(100)
    ]
    documents = [json.dumps(text) for text in texts]
    reports = probe(
        [
            {"schema": {"pattern": pattern, "maxLength": 3}, "documents": documents[::3], "shared": True}
            for pattern in patterns
        ]
    )
    for pattern, report in zip(patterns, reports, strict=True):
        assert report["verdicts"] == [
            len(text) <= 3 and bool(re.search(pattern, text)) for text in texts[::3]
        ], pattern


def test_only_json_passes(probe):
    texts = [
        "",
        "01",
        "1.",
        "+1",
        "NaN",
        "[1,]",
        '{"a":1,}',
        "{a:1}",
        "'a'",
        '"\n"',
        '"\\x"',
        '"\\ud83d"',
        '"\\udc26"',
        "1 1",
    ]
    [report] = probe([{"schema": {}, "documents": [*texts, "[" + " " * 100 + "]", '"\\uD83D\\udc26\\/"']}])
    assert report["verdicts"] == [False] * (len(texts) + 1) + [True]


@pytest.mark.parametrize(
    "schema",
    [
        {"not": {"type": "null"}},
        {"if": {}, "then": False},
        {"uniqueItems": True},
        {"contains": {}},
        {"patternProperties": {"a": {}}},
        {"dependentRequired": {"a": ["b"]}},
        {"unevaluatedProperties": False},
        {"oneOf": [{"type": "integer"}, {"minimum": 2}]},
        {"multipleOf": 0.01},
        {"minProperties": 2},
        {"format": "postcode"},
        {"$ref": "other.json#/a"},
        {"$ref": "#/nowhere"},
        {"type": "text"},
        {"maxLength": -1},
        {"minimum": "1"},
        {"required": [1]},
        {"items": 3},
        *(
            {"pattern": text}
            for text in [r"(a)\1", r"\bword", r"\p{L}", "a(?=b)", "(a", "a)", "[a", "*", "a$b", "(^a)", "a\\"]
        ),
    ],
)
def test_a_refusal_names_the_keyword_and_the_property(probe, schema):
    [report] = probe([{"schema": closed(outer=closed(inner=schema))}])
    assert report["error"].startswith(
        f"'{next(iter(schema))}' of the property 'outer.inner' cannot be enforced: "
    )


def chain(length, link):
    definitions = {str(i): link({"$ref": f"#/$defs/{i + 1}"}) for i in range(length)}
    return {"$defs": definitions | {str(length): {"type": "null"}}, "$ref": "#/$defs/0"}


@pytest.mark.parametrize(
    ("schema", "reason"),
    [
        (False, "no value satisfies"),
        ({"type": "integer", "minimum": 0.2, "maximum": 0.8}, "no value satisfies"),
        ({"type": "string", "pattern": "^a{9}$", "maxLength": 8}, "no value satisfies"),
        (closed(next={"$ref": "#"}), "recursion without an end"),
        (chain(100, lambda next: {"items": next}), "more than 64 deep"),
        (chain(100, lambda next: next), "more than 32 schemas"),
        ({"allOf": [{"anyOf": [{"type": "null"}] * 9}] * 9}, "more than 20000"),
        ({"properties": {str(i): {} for i in range(257)}}, "at most 256 properties"),
        ({"pattern": "a" * 5000}, "longer than 4096"),
        ({"pattern": "(" * 50 + ")" * 50}, "more than 32 deep"),
        ({"type": "string", "pattern": "a.{40}$", "minLength": 10**6}, "too intricate"),
    ],
)
def test_limits(probe, schema, reason):
    assert reason in probe([{"schema": schema}])[0]["error"]


def test_large_but_plain_schemas_work(probe):
    wide = closed(**{f"key{i}": {"type": "boolean"} for i in range(256)})
    cases = [
        {
            "schema": chain(40, lambda next: {"properties": {"a": next, "b": next | {}}}),
            "documents": ['{"a":{"b":{}}}'],
        },
        {"schema": EXPRESSION, "documents": ['{"of":' * 100 + "1" + ',"sign":"-"}' * 100]},
        {"schema": wide, "documents": [json.dumps(dict.fromkeys(reversed(wide["required"]), True))]},
        {"schema": {"enum": [f"word{i}" for i in range(5000)]}, "documents": ['"word4999"']},
        {"schema": {"maxLength": 2 * 10**9, "maxItems": 10**12}, "documents": [json.dumps("long " * 400)]},
    ]
    assert [(report["error"], report["verdicts"]) for report in probe(cases)] == [("", [True])] * len(cases)


def test_a_limit_that_only_a_reply_meets_is_reported(probe):
    """Each bracket leaves one more choice open. Without choices, depth is free."""
    schema = {"anyOf": [{"type": "array", "items": {"$ref": "#"}, "maxItems": most} for most in [2, 3]]}
    assert "nests too deeply" in probe([{"schema": schema, "documents": ["[" * 1000 + "],[]"]}])[0]["error"]
    assert probe([{"schema": schema, "documents": ["[" * 101 + "],[]" * 100 + "]"]}])[0]["verdicts"] == [True]
    assert probe([{"schema": {}, "documents": ["[" * 1000 + "]" * 1000]}])[0]["verdicts"] == [True]


def test_a_letter_cannot_hide_in_an_escape(probe):
    documents = [r'"\u003c\/\u00e9\u000a\u007f"', r'"\u0061"', r'"\u0020"', r'"\u007e"']
    assert probe([{"schema": {}, "documents": documents}])[0]["verdicts"] == [True, False, False, False]
    [report] = probe([{"schema": {"const": "a/b"}, "samples": 30, "audit": 1}])
    assert (report["error"], set(report["samples"])) == ("", {'"a/b"', r'"a\/b"'})
