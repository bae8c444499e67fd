"""A trained DFlash 2 draft and MTP head, end to end, against the references' own loops.

Training takes five minutes, unless TRAINED_DRAFTS names a folder that train_drafts.py has filled. With
LLAMA_CPP, that program's source folder, its converter's files and its server are held to the same figures.
Run with -s to see them.
"""

import json
import os
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import train_drafts
import transformers
from dflash import model as dflash
from safetensors.torch import load_file
from serving import serving
from tokenizers import Tokenizer

LLAMA_CPP = os.environ.get("LLAMA_CPP")
PROMPTS, REPLY, MOST_GUESSES = 200, 24, 15
TEMPERATURE = 0.7


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    if "TRAINED_DRAFTS" in os.environ:
        return Path(os.environ["TRAINED_DRAFTS"])
    folder = tmp_path_factory.mktemp("trained")
    converter = ["--llama-cpp", LLAMA_CPP] if LLAMA_CPP else []
    subprocess.run([sys.executable, train_drafts.__file__, folder, *converter], check=True)
    return folder


@pytest.fixture(scope="module")
def cycles(program, trained):
    def run(prompts, draft, model="model", quant="none", temperature=0):
        """The number of cycles for each prompt, and its reply."""
        draft = draft if draft in ("off", "lookup", "mtp") else trained / draft
        command = [program("cycles"), trained / model, draft, quant, str(temperature), str(REPLY)]
        lines = "".join(" ".join(map(str, prompt)) + "\n" for prompt in prompts)
        output = subprocess.run(command, input=lines, capture_output=True, text=True, check=True).stdout
        rows = [[int(word) for word in line.split()] for line in output.splitlines()]
        return [row[0] for row in rows], [row[1:] for row in rows]

    return run


def figure(name, counts):
    tokens_a_cycle = (REPLY - 1) * len(counts) / sum(counts)
    print(f"\n{name}: {tokens_a_cycle:.3f} tokens a cycle over {len(counts)} prompts", end="")
    return tokens_a_cycle


@pytest.fixture(scope="module")
def prompts(trained, cycles):
    """Held-out ones, whose replies do not lend themselves to lookup."""
    tokenizer = Tokenizer.from_file(str(trained / "model" / "tokenizer.json"))
    tokens = tokenizer.encode((trained / "held_out.txt").read_text()).ids
    stride = len(tokens) // PROMPTS
    every = [tokens[index * stride :][: train_drafts.PROMPT] for index in range(PROMPTS)]
    counts, _ = cycles(every, "lookup")
    chosen = [prompt for prompt, count in zip(every, counts, strict=True) if (REPLY - 1) / count < 1.5]
    assert len(chosen) >= 40
    return chosen


@pytest.fixture(scope="module")
def target(trained):
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    return transformers.Qwen3_5ForCausalLM.from_pretrained(trained / "model", dtype=torch.float32)


class Forgetful:
    """The model for the reference's loop, which cannot roll a recurrent state back: it reads all afresh."""

    def __init__(self, model):
        self.model = model
        self.tokens = torch.zeros(1, 0, dtype=torch.long)

    def __getattr__(self, name):
        return getattr(self.model, name)

    def __call__(self, input_ids, position_ids, logits_to_keep=0, **_):
        start = int(position_ids[0, 0])
        self.tokens = torch.cat([self.tokens[:, :start], input_ids], dim=1)
        result = self.model(self.tokens, output_hidden_states=True, use_cache=False)
        return SimpleNamespace(
            logits=result.logits[:, -logits_to_keep or start :],
            hidden_states=[layer[:, start:] for layer in result.hidden_states],
        )


@pytest.fixture
def reference(trained, target, monkeypatch):
    draft = dflash.DFlash2DraftModel.from_pretrained(trained / "draft", dtype=torch.float32)
    crop = dflash._crop_to
    monkeypatch.setattr(
        dflash,
        "_make_cache",
        lambda config, make=dflash._make_cache: make(config) if config is draft.config else None,
    )
    monkeypatch.setattr(dflash, "_crop_to", lambda cache, length: cache is None or crop(cache, length))
    monkeypatch.setattr(dflash, "_cuda_time", time.perf_counter)

    def run(prompts, temperature=0):
        torch.manual_seed(1)
        results = [
            dflash.dflash_generate(
                draft,
                Forgetful(target),
                torch.tensor([prompt]),
                REPLY,
                None,
                temperature,
                top_k=20,
                return_stats=True,
            )
            for prompt in prompts
        ]
        return [len(result.acceptance_lengths) for result in results]

    return run


def test_the_draft_beats_lookup_and_keeps_up_with_its_reference(prompts, cycles, reference):
    counts, replies = cycles(prompts, "draft")
    assert replies == cycles(prompts, "off")[1]
    own = figure("DFlash 2", counts)
    assert own > figure("lookup", cycles(prompts, "lookup")[0])
    assert own == pytest.approx(figure("the dflash package", reference(prompts)), rel=0.03)
    assert figure("DFlash 2 and the model at q4", cycles(prompts, "draft", quant="q4")[0]) > 0.9 * own


def test_sampled_replies_keep_guesses_too(prompts, cycles, reference):
    """The reference's rejection sampling is the best that can be done, and depends on the draft."""
    many = prompts * 8
    counts, replies = cycles(many, "draft", temperature=TEMPERATURE)
    assert replies == cycles(many, "off", temperature=TEMPERATURE)[1]
    own = figure("sampled DFlash 2", counts)
    assert own > figure("sampled lookup", cycles(many, "lookup", temperature=TEMPERATURE)[0])
    assert own > 0.85 * figure("the dflash package, sampled", reference(prompts, TEMPERATURE))
    figure("sampled MTP", cycles(many, "mtp", temperature=TEMPERATURE)[0])


def head_cycles(head, target, prompt, reply):
    tokens = torch.tensor([prompt + reply])
    normed = target.model(tokens, use_cache=False).last_hidden_state
    length, count = len(prompt) + 1, 0
    while length < tokens.shape[1]:
        count += 1
        hidden, followers = normed[:, : length - 1], tokens[:, 1:length]
        for _ in range(min(MOST_GUESSES, tokens.shape[1] - length - 1)):
            last = head(hidden, target.model.embed_tokens(followers))[:, -1:]
            if target.lm_head(last).argmax() != tokens[0, length]:
                break
            length += 1
            hidden, followers = torch.cat([hidden, last], dim=1), tokens[:, 1:length]
        length += 1
    return count


def test_the_head_beats_lookup_and_keeps_up_with_its_reference(trained, prompts, cycles, target):
    head = train_drafts.record_drafts.PredictionHead(target.config)
    stored = load_file(trained / "model" / "model.safetensors")
    head.load_state_dict({key[4:]: tensor for key, tensor in stored.items() if key.startswith("mtp.")})
    counts, replies = cycles(prompts, "mtp")
    assert replies == cycles(prompts, "off")[1]
    expected = [head_cycles(head, target, *pair) for pair in zip(prompts, replies, strict=True)]
    assert 1.5 < figure("MTP", counts) == pytest.approx(figure("MTP in PyTorch", expected), rel=0.03)


def test_a_server_keeps_guesses_and_says_the_same(dunlin, trained, prompts, tmp_path):
    said = {}
    for draft in ("off", "auto", str(trained / "draft")):
        with serving(dunlin, trained / "model", tmp_path, "--draft", draft) as server:
            replies = [
                server.post("/v1/completions", prompt=prompt, max_tokens=REPLY, seed=1) for prompt in prompts
            ]
        said[draft] = [reply["choices"] for reply in replies]
        assert said[draft] == said["off"]
        assert any(reply["timings"]["draft_n_accepted"] for reply in replies) == (draft != "off")


def llama_cpp_cycles(prompts, *flags):
    """The number of cycles and the reply, for each prompt."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    command = [f"{LLAMA_CPP}/build/bin/llama-server", "--port", str(port), "-t", "1", "-np", "1", *flags]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
        try:
            results = []
            while len(results) < len(prompts):
                body = {
                    "prompt": prompts[len(results)],
                    "n_predict": REPLY,
                    "temperature": 0,
                    "cache_prompt": False,
                    "return_tokens": True,
                }
                try:
                    reply = json.load(
                        opener.open(f"http://127.0.0.1:{port}/completion", json.dumps(body).encode())
                    )
                    results.append((REPLY - 1 - reply["timings"]["draft_n_accepted"], reply["tokens"]))
                except OSError:
                    assert server.poll() is None and not results
                    time.sleep(0.2)
            return results
        finally:
            server.terminate()


@pytest.mark.skipif(not LLAMA_CPP, reason="LLAMA_CPP is not set")
def test_llama_cpp_agrees_on_its_own_files(trained, prompts, cycles):
    for draft, flags in {
        "draft.gguf": [
            "--spec-type",
            "draft-dflash",
            "-md",
            trained / "draft.gguf",
            "--spec-draft-n-max",
            "7",
        ],
        "mtp": ["--spec-type", "draft-mtp", "--spec-draft-n-max", str(MOST_GUESSES)],
    }.items():
        theirs = llama_cpp_cycles(prompts, "-m", trained / "model.gguf", *flags)
        ours = zip(*cycles(prompts, draft, "model.gguf"), strict=True)
        # Many of its replies are not those of `transformers`, and another text takes other cycles.
        alike = [(own[0], peers[0]) for own, peers in zip(ours, theirs, strict=True) if own[1] == peers[1]]
        assert len(alike) >= 40
        own_counts, peer_counts = zip(*alike, strict=True)
        expected = figure(f"llama.cpp's {flags[1]}", peer_counts)
        assert figure(f"{draft} from GGUF", own_counts) == pytest.approx(expected, rel=0.03)
