"""The limits of attachments, transcription and drawing. The costly ones are in tests/endurance."""

import pytest
from limits import CHAT, assert_edge, attachment, show, transcribe
from media_files import asking, blank_png, document, noise, saved, silence


@pytest.fixture(scope="module")
def eye(serve_tiny):
    with serve_tiny("eyes/qwen") as server:
        yield server


@pytest.fixture(scope="module")
def whisper(serve_tiny):
    with serve_tiny("whisper") as server:
        yield server


@pytest.fixture(scope="module")
def painter(serve_tiny):
    with serve_tiny("flux/diffusers") as server:
        yield server


@pytest.mark.parametrize(
    "sizes",
    [[(8192, 8192), (8321, 8065)], [(65535, 400), (65536, 400)], [(400, 65535), (400, 65536)]],
    ids=["one pixel more", "width", "height"],
)
def test_the_size_of_a_picture(eye, sizes):
    at, beyond = (show(eye, attachment("image_url", blank_png(*size))) for size in sizes)
    assert_edge(at, beyond, "67108864 pixels in all and 65535 a side")


def test_the_shape_of_a_picture(eye):
    at, beyond = (show(eye, attachment("image_url", blank_png(width, 1))) for width in [200, 201])
    assert_edge(at, beyond, "over 200 times")


def test_the_scans_of_a_jpeg(eye):
    scan, end = b"\xff\xda", b"\xff\xd9"
    whole = saved(noise(16, 16), "JPEG", progressive=True).removesuffix(end)

    def ask(count):
        content = whole + whole[whole.rindex(scan) :] * (count - whole.count(scan)) + end
        body = {"messages": [asking(attachment("image_url", content))], "max_tokens": 1}
        return eye.request("POST", CHAT, body)

    assert_edge(ask(100), ask(101), "too many scans")


def test_the_count_of_attachments(eye):
    at, beyond = (show(eye, *[attachment("file", b"a")] * count) for count in [1024, 1025])
    assert_edge(at, beyond, "at most 1024 attachments")


def test_the_pages_of_a_pdf(serve_tiny):
    with serve_tiny("qwen3_5") as blind:
        at, beyond = (show(blind, attachment("file", document(["a"] * count))) for count in [100, 101])
    assert_edge(at, beyond, "101 pages")
    assert b"Page 100:\\na" in at.body


@pytest.mark.parametrize(("rate", "step"), [(1000, -1), (768_000, 1)])
def test_the_rate_of_a_wav_file(whisper, rate, step):
    at, beyond = (transcribe(whisper, silence(rate // 10, rate + more)) for more in [0, step])
    assert_edge(at, beyond, "not 1000 to 768000")


@pytest.mark.parametrize(("limit", "step"), [(0, -1e-4), (1, 1e-4)])
def test_the_temperature_of_a_transcription(whisper, limit, step):
    at, beyond = (transcribe(whisper, silence(1600), temperature=limit + more) for more in [0, step])
    assert_edge(at, beyond, "'temperature'")


def test_the_prompt_of_a_transcription(whisper):
    """Half the context less one is 223 tokens for a published model, and 15 for this. A mark is a token."""

    def is_heeded(place):
        first, second = (
            transcribe(
                whisper, silence(1600), prompt=mark + "~" * (place - 1), response_format="verbose_json"
            )
            for mark in "^|"
        )
        return first.json()["segments"] != second.json()["segments"]

    assert [is_heeded(15), is_heeded(16)] == [True, False]


DRAWINGS = {
    "prompt": ("prompt", "x" * 32000, "x" * 32001, "32000 bytes"),
    "width": ("size", "2048x16", "2064x16", "up to 2048"),
    "height": ("size", "16x2048", "16x2064", "up to 2048"),
    "fewest pictures": ("n", 1, 0, "'n'"),
    "most pictures": ("n", 10, 11, "'n'"),
    "fewest steps": ("steps", 1, 0, "'steps'"),
    "most steps": ("steps", 50, 51, "'steps'"),
    "lowest seed": ("seed", -1, -2, "'seed'"),
    "highest seed": ("seed", 2**32 - 1, 2**32, "'seed'"),
}
SKETCH = {"prompt": "a", "size": "16x16", "steps": 1, "seed": 0}


@pytest.mark.parametrize("name", DRAWINGS)
def test_drawings(painter, name):
    field, *values, complaint = DRAWINGS[name]
    at, beyond = (painter.request("POST", "/v1/images", SKETCH | {field: value}) for value in values)
    assert_edge(at, beyond, complaint)


def test_the_tokens_of_a_description(painter):
    """Each of these words is one token."""

    def is_heeded(place):
        first, second = (
            painter.post("/v1/images", **SKETCH | {"prompt": "the " * (place - 1) + word})["data"]
            for word in ["the", "a"]
        )
        return first != second

    assert [is_heeded(255), is_heeded(256)] == [True, False]
