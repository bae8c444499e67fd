"""What keeps the clients of Messages and Responses waiting before the first token."""

from anthropic.lib.streaming import MessageStream
from scripted import write_scripted_model
from serving import serving

HELLO = [{"role": "user", "content": "Hello"}]
SCRIPT = ["</think>", "la "]
ALWAYS_LA = {"logit_bias": {"257": 100}}
THINKING = {"thinking": {"type": "adaptive"}}


def take(stream, count):
    return [next(stream).to_dict() for _ in range(count)]


def blocks_of(stream: MessageStream):
    content = stream.get_final_message().content
    return [(block.type, getattr(block, block.type)) for block in content]


def test_requests_that_wait_get_beats_and_then_their_replies(dunlin, tmp_path):
    """One test, because the first beat comes after five seconds. An endless request holds every place."""
    model = write_scripted_model(tmp_path / "model", SCRIPT, endless=True)
    with serving(dunlin, model, tmp_path, "--threads", "1") as server:
        request = {"model": "any", "messages": HELLO, "max_tokens": 2}
        messages = server.anthropic.messages
        hog = server.client.chat.completions.create(model="any", messages=HELLO, stream=True, n=16)
        response = server.client.responses.create(model="any", input="Hi", max_output_tokens=2, stream=True)
        with (
            messages.with_streaming_response.create(**request, stream=True) as plain,
            messages.stream(**request, **THINKING, extra_body=ALWAYS_LA) as thinks,
            messages.stream(**request, **THINKING) as answers,
        ):
            lines = plain.iter_lines()
            assert "event: ping" in lines
            assert [event["type"] for event in take(response, 3)][1:] == ["response.in_progress"] * 2
            for stream in (thinks, answers):
                _, opening, beat = take(stream, 3)
                assert opening["content_block"]["type"] == "thinking"
                assert beat["delta"] == {"type": "thinking_delta", "thinking": ""}
            hog.close()
            assert "event: message_stop" in lines
            assert list(response)[-1].response.output_text == "</think>la "
            assert blocks_of(thinks) == [("thinking", "la la ")]
            assert blocks_of(answers) == [("thinking", ""), ("text", "la ")]
