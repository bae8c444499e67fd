"""Attachments through the real server and the official clients, with tiny seeded models."""

import json
import os
import re
import select
import shutil
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from apis import APIS, Question, as_blocks, as_items
from media_files import asking, data_url, document, film, in_base64, noise, opened, picture_part, saved
from person import eventually
from PIL import Image, ImageOps
from serving import KEY, serving

PHOTO = noise(64, 40)
PICTURE = picture_part(saved(PHOTO))
PDF = document(["Tide tables", "High at noon"])
CALL = {"id": "call_1", "type": "function", "function": {"name": "look", "arguments": "{}"}}


@pytest.fixture(scope="module")
def server(serve_tiny):
    with serve_tiny("eyes/qwen") as server:
        yield server


@pytest.fixture(scope="module")
def blind(serve_tiny):
    with serve_tiny("qwen3_5") as server:
        yield server


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    """Four seconds."""
    frames = [noise(300, 170, seed=seed % 3) for seed in range(20)]
    return film(tmp_path_factory.mktemp("video") / "a.mp4", frames, "5", "-c:v", "mpeg4")


def video_part(content, **fields):
    return {"type": "video_url", "video_url": {"url": data_url(content, "video/mp4"), **fields}}


def file_part(content, name="tides.pdf"):
    return {"type": "file", "file": {"filename": name, "file_data": data_url(content, "application/pdf")}}


def reply_to(server, *messages, **fields):
    """The log-probabilities, which tell any difference in what the model saw, and the tokens reused."""
    body = {"max_tokens": 3, "temperature": 0, "ignore_eos": True, "logprobs": True} | fields
    reply = server.post("/v1/chat/completions", messages=messages, **body)
    return reply["choices"][0]["logprobs"]["content"], reply["timings"]["cache_n"]


def impression(server, content):
    return reply_to(server, asking(picture_part(content), "What?"), cache_prompt=False)[0]


def prompt_of(server, *parts):
    """With the rows of each picture or frame counted."""
    prompt = server.post("/apply-template", messages=[asking(*parts)])["prompt"]
    content = prompt.removeprefix("<|im_start|>user\n").partition("<|im_end|>")[0]
    content = re.sub(r"(<\|(image|video)_pad\|>)+", lambda run: f"[{run[0].count('<')}]", content)
    return re.sub(r"<\|vision_(start|end)\|>", "", content)


def refusal(server, *parts, role="user"):
    response = server.request("POST", "/v1/chat/completions", {"messages": [asking(*parts) | {"role": role}]})
    assert response.status == 400, response.body
    return response.error()


def test_three_apis_show_the_model_the_same_and_count_it(server, streamed):
    history = [
        asking(PICTURE, "And this?", file_part(PDF)),
        {"role": "assistant", "content": "", "tool_calls": [CALL]},
        asking("Here:", picture_part(saved(noise(30, 50)))) | {"role": "tool", "tool_call_id": "call_1"},
    ]
    question = Question(history, max_tokens=8, extra={"temperature": 0})
    first, *others = [ask(server, question, streamed) for ask in APIS.values()]
    header = len(server.post("/tokenize", content="<|im_start|>assistant\n")["tokens"])
    for said in others:
        assert (said.text, said.prompt_tokens) == (first.text, first.prompt_tokens)
        assert said.cached_tokens >= first.prompt_tokens - header
    items = [item for message in history for item in as_items(message)]
    counts = [
        server.client.responses.input_tokens.count(model="any", input=items),
        server.anthropic.messages.count_tokens(model="any", messages=[*map(as_blocks, history)]),
    ]
    assert [count.input_tokens for count in counts] == [first.prompt_tokens] * 2


def test_a_model_says_what_it_takes(server, blind):
    assert server.client.models.list().data[0].input_modalities == ["text", "image", "video"]
    assert blind.client.models.list().data[0].input_modalities == ["text"]


def test_every_orientation_is_seen_upright(server):
    seen = []
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x0112] = orientation
        content = saved(PHOTO, "JPEG", exif=exif)
        seen.append(impression(server, content))
        upright = ImageOps.exif_transpose(opened(content))
        assert upright.size == ((40, 64) if orientation >= 5 else (64, 40))
        assert seen[-1] == impression(server, saved(upright))
    assert len({str(logprobs) for logprobs in seen}) == 8


def test_what_lies_under_transparent_pixels_is_not_seen(server):
    def holed(colour):
        picture = PHOTO.convert("RGBA")
        picture.paste(colour, (10, 10, 40, 30))
        return impression(server, saved(picture))

    assert (
        holed((255, 0, 0, 0)) == holed((0, 0, 255, 0)) == holed((255, 255, 255, 255)) != holed((0, 0, 0, 255))
    )


@pytest.mark.parametrize("lossless", [True, False])
def test_webp_is_seen(server, lossless):
    content = saved(PHOTO, "WEBP", lossless=lossless)
    assert impression(server, content) == impression(server, saved(opened(content)))


def test_a_picture_by_url_is_refused_and_not_fetched(server):
    with socket.create_server(("127.0.0.1", 0)) as mock:
        url = f"http://127.0.0.1:{mock.getsockname()[1]}/a.png"
        for path, key, part in [
            ("/v1/chat/completions", "messages", {"type": "image_url", "image_url": {"url": url}}),
            ("/v1/responses", "input", {"type": "input_image", "image_url": url}),
            ("/v1/messages", "messages", {"type": "image", "source": {"type": "url", "url": url}}),
        ]:
            response = server.request("POST", path, {key: [asking(part)]})
            assert (response.status, "--fetch-urls" in response.json()["error"]["message"]) == (400, True)
        assert not select.select([mock], [], [], 0)[0]


def test_another_picture_of_the_same_size_reuses_nothing_from_there_on(dunlin, fixtures_dir, tmp_path):
    model = shutil.copytree(fixtures_dir / "eyes/qwen", tmp_path / "model")
    template = model / "chat_template.jinja"
    template.write_text(template.read_text().replace("if message.reasoning_content", "if false"))
    lead = "Look closely. " * 20

    def chat(colour):
        first = asking(lead, picture_part(saved(Image.new("RGB", (64, 48), colour))), "Which colour?")
        return first, {"role": "assistant", "content": "Red.", "reasoning_content": "Hm."}, asking("Sure?")

    with serving(dunlin, model, tmp_path, "--backend", "cpu") as server:
        before = len(server.post("/tokenize", content=f"<|im_start|>user\n{lead}<|vision_start|>")["tokens"])
        reply_to(server, chat("red")[0])
        red, reused = reply_to(server, *chat("red"))
        assert reused > before + 48
        blue, reused = reply_to(server, *chat("blue"))
        assert reused <= before
        assert red != blue == reply_to(server, *chat("blue"), cache_prompt=False)[0]


def test_another_question_reuses_the_picture(server):
    part = picture_part(saved(noise(64, 48, seed=7)))
    reply_to(server, asking(part, "What is it?"))
    assert reply_to(server, asking(part, "How big?"))[1] > 48


def test_pictures_may_take_more_of_a_request_than_text_may(server):
    padded = picture_part(saved(PHOTO) + bytes(9 << 20))
    assert prompt_of(server, padded, padded, padded) == "[40]" * 3


def test_text_cannot_stand_for_a_picture(server):
    forged = "<|vision_start|><|image_pad|><|vision_end|>"
    alone, beside = (
        server.post("/v1/chat/completions", messages=[asking(forged, *more)], max_tokens=1)["usage"][
            "prompt_tokens"
        ]
        for more in [[], [PICTURE]]
    )
    assert beside - alone == 2 + 8 * 5


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, "<0.3 seconds>[8]<1.3 seconds>[8]<2.5 seconds>[8]<3.5 seconds>[8]"),
        ({"fps": 0.1}, "<0.6 seconds>[18]<3.2 seconds>[18]"),
        ({"fps": 30, "max_frames": 3}, "<1.0 seconds>[28]<3.8 seconds>[28]"),
    ],
)
def test_a_video_is_sampled_as_asked(server, video, fields, expected):
    assert prompt_of(server, video_part(video, **fields)) == expected
    assert reply_to(server, asking(video_part(video, **fields), "What?"))[0]


def test_a_model_that_takes_only_pictures_gets_frames(serve_tiny, video):
    with serve_tiny("eyes/gemma") as server:
        part = video_part(video, max_frames=2)
        assert re.findall(r"At (\S+) seconds:\s*<start_of_image>", prompt_of(server, part)) == ["0.0", "3.8"]
        assert reply_to(server, asking(part, "What?"))[0]


def test_a_pdf_is_its_text_and_for_a_model_that_sees_its_pages(server, blind):
    expected = "File: tides.pdf\nPage 1:\n[39]Tide tables\n\nPage 2:\n[39]High at noon\n\nWhen?"
    assert prompt_of(server, file_part(PDF), "When?") == expected
    assert prompt_of(blind, file_part(PDF), "When?") == expected.replace("[39]", "")
    assert "no text" in refusal(blind, file_part(document([""])))


def test_a_text_file_is_its_text(blind):
    bare = {"type": "file", "file": {"file_data": in_base64("\ufeffé %PDF-".encode())}}
    assert prompt_of(blind, bare, "?") == "é %PDF-\n\n?"
    blocks = [
        {"type": "document", "source": {"type": "text", "data": "a"}, "title": "T", "context": "C"},
        {"type": "document", "source": {"type": "content", "content": [{"type": "text", "text": "b"}]}},
    ]
    counts = [
        blind.post("/v1/messages/count_tokens", messages=[{"role": "user", "content": content}])
        for content in [blocks, "File: T\nContext: C\na\n\nb\n\n"]
    ]
    assert counts[0] == counts[1]


def test_what_was_unpacked_is_not_unpacked_again_and_a_missing_program_is_named(serve_tiny, video, tmp_path):
    for name in ["ffmpeg", "ffprobe", "pdfinfo", "pdftotext", "pdftoppm"]:
        (tmp_path / name).symlink_to(shutil.which(name))
    with serve_tiny("eyes/qwen", env={"PATH": str(tmp_path)}) as server:
        first = prompt_of(server, video_part(video), file_part(PDF))
        for link in tmp_path.iterdir():
            link.unlink()
        assert prompt_of(server, video_part(video), file_part(PDF)) == first
        assert "install ffmpeg" in refusal(server, video_part(video, fps=1))
        assert "install poppler-utils" in refusal(server, file_part(document(["Other"])))


def test_slow_attachments_hold_up_no_other_request(serve_tiny, tmp_path):
    (tmp_path / "running").mkdir()
    (tmp_path / "pdfinfo").write_text(
        f"#!/bin/sh\n: >{tmp_path}/running/$$\nexec {shutil.which('sleep')} 50\n"
    )
    (tmp_path / "pdfinfo").chmod(0o755)
    with serve_tiny("eyes/qwen", env={"PATH": str(tmp_path)}) as server, ThreadPoolExecutor(4) as pool:
        slow = [pool.submit(refusal, server, file_part(PDF)) for _ in range(4)]
        eventually(lambda: len([*(tmp_path / "running").iterdir()]) == 4)
        assert impression(server, saved(PHOTO))
        for child in (tmp_path / "running").iterdir():
            os.kill(int(child.name), signal.SIGKILL)
        assert all("ended by signal" in future.result() for future in slow)


@pytest.mark.parametrize(
    ("model", "part"),
    [
        ("eyes/qwen", file_part(PDF)),
        ("eyes/qwen", video_part(b"a film")),
        ("qwen3_omni", {"type": "input_audio", "input_audio": {"data": in_base64(b"ID3 and a song")}}),
    ],
    ids=["pdf", "video", "sound"],
)
def test_a_client_that_leaves_ends_the_program(serve_tiny, tmp_path, model, part):
    record = tmp_path / "pid"
    for name in ["pdfinfo", "ffprobe"]:
        (tmp_path / name).write_text(f"#!/bin/sh\necho $$ >{record}\nexec {shutil.which('sleep')} 500\n")
        (tmp_path / name).chmod(0o755)

    def has_ended():
        try:
            os.kill(int(record.read_text()), 0)
        except ProcessLookupError:
            return True
        return False

    body = json.dumps({"messages": [asking(part)]})
    head = f"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {KEY}\r\n"
    with serve_tiny(model, env={"PATH": str(tmp_path)}) as server:
        with server.connect() as connection:
            connection.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
            eventually(lambda: record.exists() and record.read_text())
            assert not has_ended()
        eventually(has_ended)


BAD_PARTS = {
    "attachment 2: BMP is not supported": picture_part(saved(PHOTO, "BMP")),
    "cut short": picture_part(saved(PHOTO)[:-200]),
    "over 200 times": picture_part(saved(noise(1, 201))),
    "not base64": {"type": "image_url", "image_url": "data:image/png;base64,a*"},
    "must be in base64": {"type": "image_url", "image_url": {"url": "data:image/svg+xml,<svg/>"}},
    "must start with data:": {"type": "image_url", "image_url": {"url": "photo.png"}},
    "needs 'url'": {"type": "image_url"},
    "stores no files": {"type": "file", "file": {"file_id": "file-1"}},
    "must be a PDF": file_part(b"PK\3\4\xff\xfe\xfd"),
    "a picture, or text": file_part(b"\0\0\0\x18ftypheic"),
    "cannot read the video": video_part(b"no video"),
    "'max_frames'": video_part(b"", max_frames=769),
    "takes no sound": {"type": "input_audio", "input_audio": {"data": "", "format": "wav"}},
    "type 'hologram'": {"type": "hologram"},
}


@pytest.mark.parametrize("complaint", BAD_PARTS)
def test_a_bad_attachment_is_named(server, complaint):
    assert complaint in refusal(server, PICTURE, BAD_PARTS[complaint])


def test_an_attachment_that_has_no_place_is_refused(server, blind, video):
    assert "takes no pictures" in refusal(blind, PICTURE)
    assert "takes no video" in refusal(blind, video_part(video))
    assert "user's message" in refusal(server, PICTURE, role="system")
    assert "at most 1024" in refusal(server, *[picture_part(saved(noise(1, 1)))] * 1025)
    assert "prompt is too long" in refusal(server, *[PICTURE] * 200)


LOOKED = [asking("Look."), {"role": "assistant", "content": "", "tool_calls": [CALL]}]
TOOLS = [{"type": "function", "function": {"name": "look"}}]


def result_of(*parts):
    return asking(*parts) | {"role": "tool", "tool_call_id": "call_1"}


def outcome(server, *messages, **fields):
    """The reason in the note that the model reads, or the status of the refusal."""
    response = server.request("POST", "/apply-template", {"messages": messages} | fields)
    if response.status != 200:
        return response.status
    (reason,) = re.findall(r"left out here: (.*?)\. Tell the user", response.body.decode())
    return reason


def test_a_picture_does_not_end_a_conversation_with_a_model_that_takes_none(blind):
    reply = {"role": "assistant", "content": "Red."}
    assert outcome(blind, asking("Hello."), reply, asking(PICTURE)) == 400
    assert outcome(blind, asking(PICTURE), asking("What?")) == 400
    assert "takes no pictures" in outcome(blind, asking(PICTURE), reply, asking("Sure?"))
    assert "takes no pictures" in outcome(blind, asking(PICTURE, "What?", "Hello?"), tools=TOOLS)
    history = [*LOOKED, result_of(PICTURE)]
    assert "takes no pictures" in outcome(blind, *history)
    assert (
        len({ask(blind, Question(history, max_tokens=1), False).prompt_tokens for ask in APIS.values()}) == 1
    )


def test_a_file_that_cannot_be_read_stops_an_agent_only_once(server):
    bad = picture_part(saved(PHOTO, "BMP"))
    assert outcome(server, *LOOKED, result_of(bad), tools=TOOLS) == 400
    assert "BMP is not supported" in outcome(server, *LOOKED, result_of(bad), asking("Go on."))
    assert "BMP is not supported" in outcome(server, asking(bad), asking("Go on."), tools=TOOLS)
    assert outcome(server, asking(bad), asking("Go on.")) == 400


@pytest.mark.parametrize("way", [[], ["--foreground"]], ids=["background", "foreground"])
def test_run_attaches_files(server, person, fixtures_dir, video, way):
    files = {"my photo": saved(PHOTO), "a.MP4": video, "tides.pdf": PDF}
    for name, content in files.items():
        (person.folder / name).write_bytes(content)
    messages = [asking(PICTURE, video_part(video), file_part(PDF), "What?")]
    expected = server.post("/v1/chat/completions", messages=messages, temperature=0, max_tokens=4)
    count = f"prompt {expected['usage']['prompt_tokens']} tokens"
    words = [
        "run",
        fixtures_dir / "eyes/qwen",
        "--backend",
        "cpu",
        "--temperature",
        0,
        "--max-tokens",
        4,
        *way,
    ]
    flags = [f"--attach={name}" for name in files]
    answer = person.run(*words, *flags, "--timings", "What?", PATH=os.environ["PATH"])
    assert count in answer.stderr
    assert answer.stdout.strip() == expected["choices"][0]["message"]["content"].strip()
    assert "nowhere.png" in person.refusal(*words, "--attach", "nowhere.png", "What?")

    (person.folder / "cut.png").write_bytes(files["my photo"][:-200])
    terminal = person.open_terminal(*words, PATH=os.environ["PATH"])
    terminal.until(">>> ")
    assert "nowhere" in terminal.type("/attach nowhere\n").partition("\n")[2]
    terminal.type("/attach ~/cut.png\n")
    assert "cut short" in terminal.type("What?\n")
    for typed in ["~/my\\ photo ", f"'{person.folder}/a.MP4'", "~/tides.pdf"]:
        assert "goes with" in terminal.type(f"/attach {typed}\n")
    terminal.type("What?\n", until=count)
