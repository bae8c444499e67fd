"""Our Jinja against Jinja2: the same bytes, or a failure from both."""

import itertools
import random

import pytest
from template_probes import jinja2_text, render_all

VARIABLES = {
    "n": 7,
    "zero": 0,
    "minus": -3,
    "x": 2.5,
    "yes": True,
    "nothing": None,
    "word": "héllo Wörld",
    "empty": "",
    "padded": " \u3000 a b\tc \n\xa0",
    "lines": "one\n\ntwo\r\nthree\u2028four\n",
    "awkward": 'it\'s "q" \\ \x00\x08\x1f\x7f\x85\xad \u200b 日本 🙂 <&>',
    "numbers": [3, 1, 2, 1],
    "words": ["b", "A", "c", "a"],
    "floats": [0.1, 1e-5, 0.0001, 1e15, 1e16, 1.5e300, -0.0, 100.0, 123456.789, 5e-324],
    "huge": [2**63 - 1, -(2**63), 2**64 - 1],
    "table": {"b": 1, "a": [], "C": {}, "items": "shadowed", "pop": 1, "é": {"k": [None, True, 1.0]}},
    "people": [
        {"name": "Bo", "age": 30, "pet": {"kind": "cat"}},
        {"name": "al", "age": 25, "pet": {"kind": "dog"}, "admin": True},
        {"name": "Cy", "age": 30, "pet": {"kind": "cat"}, "admin": False},
    ],
}

# One on each line.
EXPRESSIONS = r"""
1 + 2 * 3 - 4 / 8, 7 // 2, -7 // 2, 7 % -3, -7.5 % 2, 7.5 // -2, 2 ** 3 ** 2, -2 ** 2, 2 ** -1, true + true
1_000, 0x1f, 0o17, 0b101, 1e3, 1.5E-3, 1_0.2_5, - - 1, +x
1 ~ 2 * 3, 'a' ~ none ~ missing ~ [1] ~ yes
1 < 2 < 3, 1 < 3 < 2, 1 == 1.0 == true, 'a' < 'b', [1, 2] <= [1, 2, 0], (1,) == [1], yes != (n > 9)
zero or 'b', n and 'b', empty and 1, not n, not n == 8, not missing, nothing or missing
'a' if n else 'b', 'a' if zero else 'b' if zero else 'c', ['a' if zero]
'll' in word, 'b' in table, 4 not in numbers, 1 in missing, n in (1, 7), not 1 in numbers
'a' "b" 'c', '\n\t\\\'\"\x41\u00e9\U0001F642\101\q\0', "}} %} {{"
[], (), (1,), {}, [1, 2,], {'a': {'b': 1}}, {1: 2, 1: 3, none: (1, 2)}
floats, huge, table, [awkward, "it's", 'say "x"']
numbers[0], numbers[-1], numbers[9], numbers.1, [[1, 2]].0.1, word[1], word[-4], nothing.a, n[0]
numbers[1:], numbers[:-1], numbers[::-1], numbers[::2], numbers[3:0:-2], numbers[-9:9], numbers[2:1]
word[1:4], word[::-1], word[-3:], word[5:2], (1, 2, 3)[1:], empty[::-1]
table.b, table['items'], table.items() | list, table.pop is defined, table['pop'], table.é.k[2]
table.get('b'), table.get('z'), table.get('z', 5), table.keys() | list, table.values() | list
people[0]['items'] is defined, word.title is defined, word.type is defined, table.copy()
numbers.count(1), numbers.index(2), numbers + [5], [0] * 3, 2 * 'ab', 'ab' * -1
padded.strip(), padded.lstrip(), padded.rstrip(), word.strip('hédl'), word.rstrip(''), padded | trim
padded.split(), padded.split(none, 1), padded.rsplit(none, 1), empty.split(), empty.split(',')
'a,b,,c'.split(','), 'a,b,c'.split(',', 1), 'a,b,c'.rsplit(',', maxsplit=1), 'aaa'.rsplit('aa')
lines.splitlines(), lines.splitlines(true), word.partition('l'), word.rpartition('l'), word.rpartition('z')
word.startswith('hé'), word.endswith(('x', 'ld')), word.startswith('ll', 2), word.startswith('')
word.find('l'), word.rfind('l'), word.find('z'), word.find('l', 4), word.index('W'), word.count('l')
word.replace('l', 'L'), word.replace('l', '', 2), 'éa'.replace('', '-'), n | replace(7, 8)
word.removeprefix('hé'), word.removesuffix('ld'), word.removesuffix('x'), '-'.join(words)
word.upper(), word.lower(), 'aB cD'.capitalize(), "it's a-b 1x".title(), "it's a-b (cD)" | title
'straße ΟΔΟΣ' | upper, 'ΟΔΟΣ Σ' | lower, 'éa' | capitalize, none | upper
'12'.isdigit(), 'é1'.isalnum(), 'é1'.isalpha(), ' '.isspace(), ''.isspace(), 'a1'.islower(), '1'.isupper()
'{} {} {{}}'.format(1, 'a'), '{1}{0}{k}'.format('a', 'b', k=[1])
'%s-%r-%d-%%' % ('a', 'b', 2.9), '%05.1f|%3d|%-3s|%03d' | format(x, n, 'é', -n), '%s' % [1]
table | tojson, awkward | tojson, floats | tojson, huge | tojson
(1, 2) | tojson, {1: 2, none: 3} | tojson
table | tojson(indent=2), table | tojson(indent=0), table | tojson(indent='\t', sort_keys=true)
awkward | tojson(ensure_ascii=true), table | tojson(separators=(',', ':')), word | tojson(2)
missing | default('d'), nothing | default('d'), empty | default('d', true)
missing | d, zero | d(1, boolean=1)
word | length, table | length, missing | length, numbers | count, word | list, table | list
numbers | first, numbers | last, [] | first, word | first, table | first, word | reverse
numbers | reverse | list, numbers | sort, words | sort, words | sort(true), words | sort(case_sensitive=true)
people | sort(attribute='age', reverse=true) | map(attribute='name') | join('/')
table | dictsort, table | dictsort(true), {'a': 2, 'b': 1} | dictsort(by='value'), table | items | list
numbers | unique | list, words | unique | list, numbers | min, words | max, people | max(attribute='age')
numbers | sum, people | sum(attribute='age', start=1), numbers | join, people | join(', ', 'name')
words | map('upper') | list, words | map('replace', 'a', 'z') | list, nothing | map('upper') | list
people | map(attribute='pet.kind') | list, people | map(attribute='admin', default='?') | list
numbers | select('odd') | list, numbers | reject('>', 1) | list, [0, 1, ''] | select | list
people | selectattr('admin') | list, people | rejectattr('age', 'equalto', 30) | list
people | selectattr('admin', 'undefined') | list, 'always' if [] | select else 'never'
'42' | int, ' 4.7 ' | int, 'x' | int, 'x' | int(9), 'ff' | int(base=16), x | int, nothing | int, yes | int
'1e3' | float, 'x' | float, n | float, -x | abs, -n | abs, 2.5 | round, 2.675 | round(2), n | round
2.11 | round(1, 'ceil'), 2.19 | round(1, 'floor')
lines | indent, lines | indent(2, true), lines | indent('> ', blank=true), empty | indent(first=true)
awkward | e ~ '', ('<' | safe + '<') ~ '', ('<' + '<' | safe) ~ '', '<' | safe ~ '<', n | string + 'a'
n is divisibleby 7, n is divisibleby(2), n is odd, n is not even, n is in numbers, n is eq 7, n is ge(8)
nothing is sameas none, zero is sameas false, 'ab' is lower, 'Ab' is upper, n is number and 1
range(3) | list, range(1, 9, 3) | list, range(3, 0, -1) | list, range(0) | list, range(4) | length
dict(a=1), dict(table, b=2), dict([('k', 1)]), namespace(a=1), namespace({'a': 2}).a
dict(table, **{'b': 2}), range(*[1, 3]) | list, table | tojson(**{'indent': 1})
strftime_now('%d %b %Y, %H:%M')
""".strip().splitlines()

STATEMENTS = [
    "",
    "a\r\nb\rc\n\n",
    "{ a } {a} { {{ '{' }}",
    "a {# b {{ c }} #} d\n  {# e #}\nf {#- g -#} h",
    "{% raw %}\n{{ a }} {% if %}\n  {% endraw %}\nb {%- raw -%} c {%- endraw -%} d",
    "{% if zero %}a{% elif nothing %}b{% elif n %}c{% else %}d{% endif %}{% if zero: %}e{% endif %}",
    "{% for a in words %}{{ loop.index, loop.index0, loop.revindex, loop.revindex0, loop.first, loop.last,"
    " loop.length, loop.previtem, loop.nextitem, loop.cycle('x', 'y'), loop.depth }}{% endfor %}",
    "{% for a in numbers if a != 1 %}{{ a }}{{ loop.last }}{% else %}none{% endfor %}",
    "{% for a in [] %}a{% else %}none{% endfor %}{% for a in missing %}a{% endfor %}",
    "{% for a in numbers %}{% break %}{% else %}no pass was finished{% endfor %}",
    "{% for k, (a, b) in {'k': [1, 2]}.items() %}{{ k }}{{ a }}{{ b }}{% endfor %}",
    "{% for a in 1, 2 %}{% for b in 'xé' %}{{ loop.index }}{{ b }}{% endfor %}{{ loop.index }}{% endfor %}",
    "{% for a in range(9) %}{% if a is odd %}{% continue %}{% elif a > 4 %}{% break %}{% endif %}{{ a }}"
    "{% endfor %}",
    "{% set a = 1 %}{% for b in numbers %}{{ a }}{% set a = a + b %}{{ a }}{% endfor %}{{ a }}{{ b }}",
    "{% for b in numbers %}{% if loop.first %}{% set a = 1 %}{% endif %}[{{ a }}]{% endfor %}",
    "{% set s = namespace(a='') %}{% for b in words %}{% set s.a = s.a + b %}{% endfor %}{{ s.a }}",
    "{% set a = word + '1' %}{% set b = a + '2' %}{% set c = a + '3' %}{{ a }}{{ b }}{{ c }}{{ b + b }}",
    "{% set a, b = 1, 2 %}{% set c = a, b %}{% if a %}{% set n = 3 %}{% endif %}{{ c }}{{ n }}",
    "{% set a | upper | trim %} x{% set b = 1 %}{{ b }} {% endset %}{{ a }}{{ b }}",
    "{% filter replace('a', 'b') | upper %}a{{ word }}{% endfilter %}",
    "{% with a = 1, n = n + 1 %}{{ a }}{{ n }}{% endwith %}{{ a }}{{ n }}",
    "{% macro m(a, b=a + 1, c=none) %}{{ a, b, c }}{% endmacro %}"
    "{{ m(1) }}{{ m(1, c=3) }}{{ m(b=0) | length }}",
    "{% macro m(k) %}{{ k }}{{ m(k - 1) if k }}{% endmacro %}{{ m(20) }}",
    "{% macro m() %}{{ late }}{{ a }}{% set n = 0 %}{% endmacro %}{% set late = 1 %}"
    "{% for a in [2] %}{{ m() }}{% endfor %}{{ n }}",
    "{% macro m(a) %}<{{ caller(a) }}>{% endmacro %}{% call(b) m(1) %}{{ b }}{{ n }}{% endcall %}",
    "a\n  {% generation %}\n{% set b = 1 %}{{ b }}\n  {% endgeneration %}\n{{ b }}",
]

# Each fails in Jinja2 too. Ours must name the line, which is the third, and the cause.
FAILURES = [
    ("{{ missing.a }}", "'missing' is undefined"),
    ("{{ table.z + 1 }}", "'z' is undefined"),
    ("{{ 'a' + 1 }}", "expected a string, not an integer"),
    ("{{ 1 // 0 }}", "division by zero"),
    ("{{ 1 < 'a' }}", "cannot compare an integer with a string"),
    ("{{ numbers.append(1) }}", "'append' is undefined"),
    ("{{ table.update({}) }}", "'update' is undefined"),
    ("{{ word.__class__.__name__ }}", "'__class__' is undefined"),
    ("{{ missing | tojson }}", "'missing' is undefined"),
    ("{{ n | nonsense }}", "no filter named 'nonsense'"),
    ("{{ n is nonsense }}", "no test named 'nonsense'"),
    ("{{ range(100001) }}", "at most 100000"),
    ("{{ numbers[::0] }}", "step is zero"),
    ("{{ raise_exception('No ' ~ n) }}", "No 7"),
    ("{% for a in nothing %}{% endfor %}", "not none"),
    ("{% for a, b in [[1]] %}{% endfor %}", "unpacked"),
    ("{% set table.a = 1 %}", "expected a namespace"),
    ("{% set 1 = 1 %}", "only names"),
    ("{% macro m(a) %}{% endmacro %}{{ m(1, a=1) }}", "does not take"),
    ("{% include 'other' %}", "'include' is unknown"),
    ("{% endif %}", "'endif' is unknown or out of place"),
    ("{% if n %}", "expected 'endif' before the end of the template"),
    ("{% if n %}{% endfor %}", "expected 'endif', not 'endfor'"),
    ("{% break %}", "in a loop"),
    ("{% %}", "the name of a tag"),
    ("{{ 1 + }}", "expected an expression"),
    ("{{ (1 }}", "expected ')'"),
    ("{{ 1 2 }}", "the end of the tag"),
    ("{{ a ? b }}", "unexpected character"),
    ("{{ 'a\n }}", "never closed"),
    ("{{ '\\x4' }}", "malformed escape"),
    ("{# a\nb", "never closed"),
    ("{% raw %}a", "never closed"),
]

DOUBLED = "{% set s = namespace(a=START) %}{% for i in range(COUNT) %}{% set s.a = NEXT %}{% endfor %}"


def grown(start, step, count):
    return DOUBLED.replace("START", start).replace("NEXT", step).replace("COUNT", str(count))


EXCESSES = {
    "brackets": ("{{ " + "(" * 5000 + "1" + ")" * 5000 + " }}", "deep"),
    "signs": ("{{ " + "-" * 5000 + "1 }}", "deep"),
    "negations": ("{{ " + "not " * 5000 + "1 }}", "deep"),
    "sums": ("{{ 1" + " + 1" * 5000 + " }}", "deep"),
    "blocks": ("{% if 1 %}" * 5000, "deep"),
    "recursion": ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "deep"),
    "deep value": (grown("[]", "[s.a]", 5000) + "{{ s.a | tojson }}", "deep"),
    "cyclic value": ("{% set s = namespace() %}{% set s.a = s %}{{ s }}", "deep"),
    "loops": ("{% set r = range(99999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}", "steps"),
    "wide value": (grown("1", "[s.a, s.a]", 60) + "{{ s.a == s.a }}", "steps"),
    "output": (grown("'a'", "s.a ~ s.a", 60), "beyond 32 MB"),
    "memory": ("{{ [1] * 10 ** 12 }}", "needs more than"),
    "integer": ("{{ 2 ** 64 }}", "beyond 64 bits"),
    "source": ("a" * 2**21, "larger than 1 MB"),
}


@pytest.fixture(scope="module")
def render(program):
    return lambda templates: render_all(program("jinja"), [(template, VARIABLES) for template in templates])


def assert_agrees(render, templates):
    """Returns the share of the templates that could be rendered."""
    expected = [jinja2_text(template, VARIABLES) for template in templates]
    compared = zip(templates, render(templates), expected, strict=True)
    differences = [(template, ours, text) for template, ours, text in compared if ours.get("text") != text]
    assert not differences, "\n".join(
        f"{template!r}: {ours.get('text', ours)!r} != {text!r}" for template, ours, text in differences[:40]
    )
    return sum(text is not None for text in expected) / len(expected)


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
def test_expressions(render):
    assert assert_agrees(render, ["{{ " + expression + " }}" for expression in EXPRESSIONS]) == 1


def test_statements(render):
    assert assert_agrees(render, STATEMENTS) == 1


VALUES = [
    "missing",
    "nothing",
    "yes",
    "zero",
    "n",
    "minus",
    "x",
    "empty",
    "word",
    "[]",
    "numbers",
    "(1, 2)",
    "table",
]


def test_every_test_and_filter_on_every_kind_of_value(render):
    tests = "defined undefined none boolean true false integer float number string mapping sequence iterable"
    filters = "length first last list string trim upper int float abs tojson join sort min default(1,true)"
    uses = [f"is {name}" for name in [*tests.split(), "callable"]] + [f"| {name}" for name in filters.split()]
    uses += ["| items | list", "| unique | list", "| select | list", "[0]", ".a", "[1:]"]
    assert assert_agrees(render, [f"{{{{ ({value}) {use} }}}}" for value in VALUES for use in uses]) > 0.8


def test_every_operator_on_every_pair_of_values(render):
    operators = ["+", "-", "*", "/", "//", "~", "==", "<", ">=", "and", "or"]
    pairs = list(itertools.product(VALUES, repeat=2))
    templates = [f"{{{{ {left} {operator} {right} }}}}" for left, right in pairs for operator in operators]
    assert assert_agrees(render, templates) > 0.4


def test_white_space_around_every_kind_of_tag(render):
    chance = random.Random(1)
    tags = [("{%", "set a = 1", "%}"), ("{{", "n", "}}"), ("{#", "note", "#}")]
    fillers = ["", " ", "\t ", "\n", "\n\n", " \n ", "a", "a ", "\na\n", "\r\n", "\xa0", "\n\u3000"]

    def piece():
        opener, inside, closer = chance.choice(tags)
        before = chance.choice(["", "", "-", "+"])
        after = chance.choice(["", "", "-"] if closer == "}}" else ["", "", "-", "+"])
        return f"{opener}{before} {inside} {after}{closer}{chance.choice(fillers)}"

    templates = [chance.choice(fillers) + piece() + piece() + piece() for _ in range(600)]
    assert assert_agrees(render, templates) == 1


def test_precedence_in_random_expressions(render):
    chance = random.Random(2)
    operators = [
        "+",
        "-",
        "*",
        "//",
        "%",
        "<",
        "==",
        "!=",
        "and",
        "or",
        "and not",
        "if n else",
        "if zero else",
    ]

    def operand(depth):
        text = f"({expression(depth - 1)})" if depth and chance.random() < 0.3 else chance.choice("1235nx")
        return chance.choice(["", "", "", "-"]) + text + chance.choice(["", "", "", " | abs", " is even()"])

    def expression(depth):
        rest = (f" {chance.choice(operators)} {operand(depth)}" for _ in range(chance.randint(1, 4)))
        return operand(depth) + "".join(rest)

    assert assert_agrees(render, ["{{ " + expression(2) + " }}" for _ in range(600)]) > 0.7


def test_failures_name_their_line_and_cause(render):
    templates = ["{{ 1 }}\n{# two #}\n" + template for template, _ in FAILURES]
    for template, result, (_, cause) in zip(templates, render(templates), FAILURES, strict=True):
        assert jinja2_text(template, VARIABLES) is None, template
        assert result["error"].startswith("line 3: ") and cause in result["error"], (template, result)


@pytest.mark.parametrize("name", EXCESSES)
def test_limits(render, name):
    template, cause = EXCESSES[name]
    assert cause in render([template])[0]["error"]


def test_growing_a_string_piece_by_piece_is_within_the_limits(render):
    assert render([grown("''", "s.a ~ word", 100000) + "{{ s.a | length }}"])[0]["text"] == "1100000"


def test_damaged_templates_give_text_or_a_line_number(render):
    chance = random.Random(3)
    sources = STATEMENTS[1:] + ["{{ " + expression + " }}" for expression in EXPRESSIONS]

    def damage(source):
        start = chance.randrange(len(source))
        donor = chance.choice(sources)
        at = chance.randrange(len(donor))
        return source[:start] + donor[at : at + chance.randint(0, 4)] + source[start + chance.randint(0, 4) :]

    templates = [damage(source) for source in sources for _ in range(20)]
    templates += [source[:end] for source in STATEMENTS for end in range(len(source))]
    for template, result in zip(templates, render(templates), strict=True):
        assert "text" in result or result["error"].startswith("line "), template


@pytest.mark.parametrize(
    ("template", "shown"),
    [
        ("a{{ v }}b", "a X,Y b"),
        ("{{ ('a' + v | trim ~ 'b') | lower }}", "aX,Yb"),
        ("{{ v.split(',') | join('and') }}", " XandY "),
        ("{{ v.replace('y', 'z')[1:4] }}", "X,z"),
        ("{{ (v | trim)[::-1] }}{{ '%sa' % v }}{{ 'b{}'.format(v) }}", "Y,X X,Y ab X,Y "),
        ("{{ {'a': d} | tojson }}", '{"a": {"K": "\\NW"}}'),
        ("{% macro m(s) %}a{{ s }}{% endmacro %}{% set t %}{{ m(v) }}b{% endset %}{{ t }}", "a X,Y b"),
    ],
)
def test_bytes_from_variables_stay_marked(program, template, shown):
    """`shown` has the marked bytes in capitals."""
    [result] = render_all(program("jinja"), [(template, {"v": " x,y ", "d": {"k": "\nw"}})])
    marked = zip(result["text"], result["foreign"], strict=True)
    assert "".join(letter.upper() if mark == "1" else letter for letter, mark in marked) == shown
