"""The text that Metal is given, held to its language's rules as far as Clang can without Apple's help."""

import re
import subprocess
from pathlib import Path

import pytest

ABSENT_FEATURES = [
    "__opencl_c_generic_address_space",
    "__opencl_c_program_scope_global_variables",
    "__opencl_c_pipes",
    "__opencl_c_device_enqueue",
    "__opencl_c_fp64",
    "cl_khr_fp64",
]
CLANG = [
    *[
        "clang",
        "-fsyntax-only",
        "-x",
        "clcpp",
        "-cl-std=clc++2021",
        "-cl-no-stdinc",
        "-target",
        "spir64",
        "-nostdinc",
    ],
    *["-Xclang", "-cl-ext=" + ",".join("-" + feature for feature in ABSENT_FEATURES)],
    *[
        "-Wall",
        "-Werror",
        "-Wpre-c++17-compat",
        "-Wno-unknown-pragmas",
        f"-I{Path(__file__).parent / 'checking'}",
        "-",
    ],
]

# What OpenCL's C++ has and Metal's lacks.
FORBIDDEN = re.compile(r"\b(goto|long long|register|noexcept|new|delete)\b|\b(struct|class) \w+ :|\dU?LL\b")

# A pointer or reference that is declared or cast to, after any words that may say where it points. The format
# puts its mark against the name, and a space on both sides of an operator.
DECLARATOR = re.compile(r"((?:[\w:]+(?:<[^<>;]*>)? )+)(?:[*&][\w),>]|\([*&]\w+\)\[)")
ADDRESS_SPACES = {"device", "threadgroup", "thread", "constant", "DEVICE", "SHARED", "THREAD", "CONSTANT"}
NOT_TYPES = {"return", "else"}


def find_mistakes(source: str) -> str:
    code = re.sub(r"//.*", "", source)
    mistakes = [f"Metal has no {match[0]}" for match in FORBIDDEN.finditer(code)]
    # OpenCL takes a pointer without an address space for a thread's. Metal refuses it.
    for match in DECLARATOR.finditer(code):
        if not set(match[1].split()) & (ADDRESS_SPACES | NOT_TYPES):
            mistakes.append(f"no address space in {match[0]}")
    result = subprocess.run(CLANG, input=source, capture_output=True, text=True, check=False)
    assert (result.returncode == 0) == (result.stderr == "")
    return "\n".join([*mistakes, result.stderr]).strip()


@pytest.fixture(scope="module")
def source(program) -> str:
    return program("metal/kernels.metal").read_text(encoding="ascii")


def test_the_source_keeps_to_the_rules(source):
    assert find_mistakes(source) == ""


@pytest.mark.parametrize(
    ("right", "wrong", "complaint"),
    [
        ("DEVICE const float *logits =", "SHARED const float *logits =", "__local float"),
        ("(SHARED Floats4 *)memory->sums", "(DEVICE Floats4 *)memory->sums", "address space"),
        ("THREAD const Draw &draw", "const Draw &draw", "no address space in const Draw &d"),
        ("THREAD Floats4 *values", "Floats4 *values", "no address space in Floats4 *v"),
        ("    Floats4 sums = {};", "    arguments.heads = 0; Floats4 sums = {};", "read-only"),
        ("float sum = 1.0F + value;", "double sum = 1.0F + value;", "double"),
        ("using metal::log;", "using metal::log; using metal::erf;", "no member named 'erf'"),
        ("return sum == 1.0F ||", "return exp(1) == 1.0F ||", "ambiguous"),
        ("as_type<half>(bits)", "as_type<float>(bits)", "keeps the size"),
        ("if (!IS_INT8)", "if constexpr (!IS_INT8)", "before C++17"),
        ("struct Turn {", "int counter; struct Turn {", "constant address space"),
        ("    float sum = 1.0F + value;", "    threadgroup float sum;", "non-kernel function"),
        ("int thread_index;", "int thread;", "anything"),
        ("int half_index) {", "int half) {", "half"),
        ("[[buffer(0)]]", "[[buffers(0)]]", "unknown attribute"),
        ("TransformArguments, 1024", "TransformArguments, 2048", "too many threads"),
        ("uint64_t wanted =", "long long wanted =", "Metal has no long long"),
    ],
)
def test_a_planted_mistake_is_found(source, right, wrong, complaint):
    assert right in source
    assert complaint in find_mistakes(source.replace(right, wrong, 1))
