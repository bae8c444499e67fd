"""The limits that take too much work or memory for `make test` to reach."""

import re

import pytest
from limits import assert_edge, attachment, render, serving_template, show, stand_in, transcribe
from media_files import document, film, silence
from PIL import Image

MEBIBYTE = 1 << 20
SHARE = 512 * MEBIBYTE // 33  # of what is kept of attachments; one PDF may have 16 MiB of text
RATE = 1000  # the lowest that a sound may have


def sound(seconds, more=0):
    return attachment("audio_url", silence(seconds * RATE + more, RATE))


def test_a_video(serve_tiny, tmp_path):
    def video(size, seconds, **fields):
        frames = [Image.new("RGB", size)] * seconds
        return attachment("video_url", film(tmp_path / "a.avi", frames, "1", "-c:v", "png"), **fields)

    with serve_tiny("eyes/qwen") as server:
        longest, too_long = (show(server, video((32, 32), seconds)) for seconds in [3600, 3601])
        assert_edge(longest, too_long, "lasts 3601 seconds")
        assert len(re.findall(rb" seconds>", longest.body)) == 768 // 2  # two frames share a time
        at, beyond = (show(server, video((width, 2304), 2)) for width in [4096, 4097])
        assert_edge(at, beyond, "pixels a frame")
        at, beyond = (show(server, video((32, 32), 2, max_frames=count)) for count in [768, 769])
        assert_edge(at, beyond, "'max_frames'")


def test_sounds_in_a_chat(serve_tiny):
    """A second unpacks to 64,000 bytes: a gibibyte is 16,777, less the text that holds their place."""
    with serve_tiny("qwen3_omni") as server:
        assert_edge(show(server, sound(1800)), show(server, sound(1800, more=1)), "1800")
        at, beyond = (show(server, *[sound(1800)] * 9, sound(rest)) for rest in [500, 578])
        assert_edge(at, beyond, "1024 MiB when unpacked")


def test_the_length_of_a_transcription(serve_tiny):
    with serve_tiny("whisper") as server:
        at, beyond = (
            transcribe(server, silence(3600 * RATE + more, RATE), temperature=0.1, language="en")
            for more in [0, 1]
        )
    assert_edge(at, beyond, "3600")


def test_the_text_of_a_pdf(serve_tiny, tmp_path):
    def read(size):
        path = stand_in(tmp_path / str(size), "pdftotext", f"yes | head -c {size}")
        with serve_tiny("qwen3_5", env={"PATH": path}) as server:
            return show(server, attachment("file", document(["a"])))

    assert_edge(read(16 * MEBIBYTE), read(16 * MEBIBYTE + 1), "cannot read the PDF")


@pytest.mark.parametrize(
    ("count", "size", "is_kept"),
    [(33, SHARE - 1000, True), (33, SHARE + 1000, False), (256, 9, True), (257, 9, False)],
)
def test_what_is_kept_of_unpacked_attachments(serve_tiny, tmp_path, count, size, is_kept):
    runs = tmp_path / "runs"
    path = stand_in(tmp_path / "bin", "pdftotext", f"echo >>'{runs}'; yes | head -c {size}")
    with serve_tiny("qwen3_5", env={"PATH": path}) as server:
        for number in [*range(count), 0]:
            assert show(server, attachment("file", document([str(number)]))).status == 200
    assert len(runs.read_text()) == count + (not is_kept)


def test_the_pixels_of_a_drawing(serve_tiny):
    with serve_tiny("flux/diffusers") as server:
        at, beyond = (
            server.request("POST", "/v1/images", {"prompt": "a", "size": size, "steps": 1})
            for size in ["2048x1024", "2048x1040"]
        )
    assert_edge(at, beyond, "2097152")


def test_the_tokens_to_embed(serve_tiny):
    with serve_tiny("encoders/qwen3-embedding") as server:
        at, beyond = (
            server.request("POST", "/v1/embeddings", {"input": [[1] * 512] * 2047 + [[1] * last]})
            for last in [512, 513]
        )
    assert_edge(at, beyond, "1048576")


@pytest.mark.parametrize(("more", "status"), [(-1000, 200), (0, 404)])
def test_the_size_of_stored_responses(dunlin, tmp_path, more, status):
    """Each is a quarter of the store, and some hundred bytes for what goes around its text."""
    with serving_template(dunlin, tmp_path, "{{ messages[0].content[:5] }}") as server:
        body = {"input": "a" * (16 * MEBIBYTE + more), "max_output_tokens": 1}
        first, *_ = [server.post("/v1/responses", **body)["id"] for _ in range(4)]
        sequel = {"input": "a", "previous_response_id": first, "store": False}
        assert server.request("POST", "/v1/responses", sequel).status == status


RENDERINGS = {
    "50000000 steps": ("{% if text == same %}{% endif %}", 755, 765),  # a step compares 16 bytes
    "512 MB": ("{% set copy = text ~ 'a' %}", 168, 171),  # a byte takes three: room to grow, and marks
}


@pytest.mark.parametrize("limit", RENDERINGS)
def test_the_work_of_a_rendering(dunlin, tmp_path, limit):
    statement, *counts = RENDERINGS[limit]
    template = (
        "{% for _ in range(count | default(0)) %}" + statement + "{% endfor %}{{ messages[0].content }}"
    )
    with serving_template(dunlin, tmp_path, template) as server:
        text = "a" * MEBIBYTE
        at, beyond = (render(server, count=count, text=text, same=text) for count in counts)
    assert_edge(at, beyond, limit)
