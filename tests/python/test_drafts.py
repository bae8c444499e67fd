"""`--draft` as a client sees it: the same replies, and honest counts."""

import json
import re
import shutil
import subprocess

import gguf
import pytest
from mock_hub import MockHub, Repository
from serving import environment, serving

PROMPT = "The dunlin, the dunlin, the dunlin"
REQUESTS = [
    {"temperature": 0},
    {"temperature": 0.3, "seed": 5, "presence_penalty": 0.2, "repeat_penalty": 1.02},
    {"temperature": 0, "logit_bias": {"120": 100}},
    {"temperature": 0, "logit_bias": {"120": 100}, "max_tokens": 21},
]


def complete(server, **fields):
    return server.post(
        "/v1/completions", **{"prompt": PROMPT, "max_tokens": 150, "ignore_eos": True} | fields
    )


def said(reply):
    return reply["choices"], reply["usage"]["completion_tokens"]


@pytest.fixture(scope="module")
def model(fixtures_dir):
    return fixtures_dir / "qwen3_5.gguf"


@pytest.fixture(scope="module")
def plain(dunlin, model, tmp_path_factory):
    with serving(dunlin, model, tmp_path_factory.mktemp("home"), "--draft", "off") as server:
        yield server


@pytest.mark.parametrize("flags", [[], ["--draft", "lookup"]])
def test_guesses_change_no_reply(dunlin, model, tmp_path, plain, flags):
    with serving(dunlin, model, tmp_path, *flags) as server:
        for fields in REQUESTS:
            expected, reply = complete(plain, **fields), complete(server, **fields)
            assert said(reply) == said(expected)
            assert expected["timings"]["draft_n"] == 0
        assert 0 < reply["timings"]["draft_n_accepted"] <= reply["timings"]["draft_n"] < 21
        server.wait_for_log(r"kept \d+ of \d+ guesses")


def test_a_stop_string_may_end_a_reply_among_kept_guesses(dunlin, model, tmp_path, plain):
    (letter,) = plain.post("/tokenize", content="x")["tokens"]
    with serving(dunlin, model, tmp_path) as server:
        for length in range(20, 36):
            fields = {"temperature": 0, "logit_bias": {letter: 100}, "stop": "x" * length}
            reply = complete(server, **fields)
            assert said(reply) == said(complete(plain, **fields))
            assert (reply["choices"][0]["finish_reason"], said(reply)[1]) == ("stop", length)


@pytest.mark.parametrize("draft", ["qwen3_5", "llama"])
def test_a_small_model_changes_no_reply(dunlin, fixtures_dir, model, tmp_path, plain, draft):
    """The last prompt is longer than the draft's window."""
    folder = shutil.copytree(fixtures_dir / draft, tmp_path / "draft")
    shutil.copy(fixtures_dir / "qwen3_5" / "tokenizer.json", folder)
    with serving(dunlin, model, tmp_path, "--draft", str(folder)) as server:
        for fields in [*REQUESTS, {"prompt": list(range(300)) * 7, "seed": 2}]:
            assert said(complete(server, **fields)) == said(complete(plain, **fields))


@pytest.mark.parametrize(
    "flags", [["mtp"], ["dflash1.gguf"], ["dflash2"], ["dflash2", "--quant", "none", "--kv-format", "int8"]]
)
def test_neural_drafts_change_no_reply(dunlin, fixtures_dir, model, tmp_path, flags):
    """The last prompt goes round a ring more than once."""
    draft, *rest = flags
    requests = [*REQUESTS, {"prompt": list(range(300)) * 9, "seed": 2}]
    replies = {}
    for mode in ("off", draft if draft == "mtp" else str(fixtures_dir / draft)):
        with serving(dunlin, model, tmp_path, "--draft", mode, *rest) as server:
            replies[mode == "off"] = [said(complete(server, **fields)) for fields in requests]
    assert replies[True] == replies[False]
    assert any("quantizing the weights to q4" in line for line in server.log) == (draft != "mtp" and not rest)


@pytest.fixture
def run(dunlin, tmp_path):
    def run(*words, **variables):
        result = subprocess.run(
            [dunlin, *words, "--backend", "cpu"],
            env=environment(tmp_path, HF_HUB_CACHE=str(tmp_path / "hub"), **variables),
            capture_output=True,
            text=True,
            check=False,
        )
        assert result.returncode in (0, 1, 2), result.stderr
        return result

    return run


def altered(fixtures_dir, folder, name="dflash2", own=(), **settings):
    shutil.copytree(fixtures_dir / name, folder)
    config = json.loads((folder / "config.json").read_text()) | settings
    config.get("dflash_config", {}).update(own)
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def test_a_draft_that_cannot_serve_is_refused_in_one_line(run, fixtures_dir, model, tmp_path):
    foreign = shutil.copytree(fixtures_dir / "qwen3_5", tmp_path / "foreign")
    tokenizer = json.loads((foreign / "tokenizer.json").read_text())
    words = tokenizer["model"]["vocab"]
    words["a"], words["b"] = words["b"], words["a"]
    (foreign / "tokenizer.json").write_text(json.dumps(tokenizer))
    cases = [(model, foreign, "vocabulary"), (model, tmp_path / "absent.gguf", "absent.gguf")]
    cases.append((fixtures_dir / "llama.gguf", "mtp", "no MTP head"))
    cases.append((fixtures_dir / "llama.gguf", fixtures_dir / "dflash2.gguf", "a layer that the model"))
    cases.append((fixtures_dir / "dflash2", "off", "is a DFlash draft"))
    for cause, settings in {
        "another's draft": {"hidden_size": 128},
        "num_target_layers": {"num_target_layers": 64},
        "speculators": {"speculators_model_type": "dflash"},
        "the most that a draft may have": {"num_hidden_layers": 17},
        "layers.2.input_layernorm": {"num_hidden_layers": 3, "layer_types": None},
        "must list": {"own": {"target_layer_ids": []}},
        "fc.weight has the shape": {"own": {"target_layer_ids": [1]}},
        "mask_token_id": {"own": {"mask_token_id": 320}},
        "conv_kernel_size": {"own": {"conv_kernel_size": 3}},
        "does not divide": {"own": {"conv_group_size": 24}},
        "selector_top_k": {"own": {"selector_top_k": 33}},
    }.items():
        cases.append((model, altered(fixtures_dir, tmp_path / str(len(cases)), **settings), cause))
    for target, draft, cause in cases:
        result = run("bench", target, "cycle", "--draft", draft)
        assert result.returncode == 1
        assert cause in result.stderr.splitlines()[0]


# ---- auto ----

KNOWN, PUBLISHED = "someone/Qwen3.8-27B-GGUF", "incoai/Qwen3.8-27B-DFlash2"


def repository(*paths):
    return Repository({path.name: path.read_bytes() for path in paths})


@pytest.fixture
def hub(fixtures_dir, model):
    with MockHub() as server:
        server.repositories[KNOWN] = Repository({"model-Q4_K_M.gguf": model.read_bytes()})
        server.repositories[PUBLISHED] = repository(*(fixtures_dir / "dflash2").iterdir())
        yield server


def drafter(run, name, *flags, **variables):
    result = run("bench", name, "cycle", "--steps", "2", "--json", *flags, **variables)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["drafter"], result.stderr


def test_pull_fetches_the_published_draft_unless_told_not_to(run, hub):
    assert run("pull", KNOWN, "--no-draft", HF_ENDPOINT=hub.url).returncode == 0
    assert not any(PUBLISHED in request.target for request in hub.requests)
    assert run("pull", KNOWN, HF_ENDPOINT=hub.url).stdout.endswith("model-Q4_K_M.gguf\n")
    hub.requests.clear()
    assert drafter(run, KNOWN, HF_ENDPOINT=hub.url)[0] == "DFlash draft"
    assert drafter(run, KNOWN, "--draft", "mtp", HF_ENDPOINT=hub.url)[0] == "MTP head"
    assert not hub.requests


def test_a_file_is_paired_only_with_a_draft_on_disk(run, hub, model, tmp_path):
    file = shutil.copy(model, tmp_path / "qwen3.8-27b-Q4_K_M.gguf")
    kind, notice = drafter(run, file, HF_ENDPOINT=hub.url)
    assert (kind, hub.requests) == ("MTP head", [])
    assert PUBLISHED in notice
    assert drafter(run, KNOWN, HF_ENDPOINT=hub.url)[0] == "DFlash draft"
    assert drafter(run, file, HF_ENDPOINT=hub.url)[0] == "DFlash draft"
    assert drafter(run, model, HF_ENDPOINT=hub.url)[0] == "MTP head"


def test_a_missing_or_unsuited_draft_is_a_notice(run, hub, fixtures_dir, tmp_path):
    del hub.repositories[PUBLISHED]
    pulled = run("pull", KNOWN, HF_ENDPOINT=hub.url)
    assert pulled.returncode == 0
    assert "going on without" in pulled.stderr
    kind, notice = drafter(run, KNOWN, HF_ENDPOINT=hub.url)
    assert kind == "MTP head"
    assert "going on without" in notice
    hub.repositories[PUBLISHED] = repository(
        *altered(fixtures_dir, tmp_path / "d", hidden_size=128).iterdir()
    )
    kind, notice = drafter(run, KNOWN, HF_ENDPOINT=hub.url)
    assert kind == "MTP head"
    assert "another's draft" in notice


@pytest.mark.parametrize("shape", ["qwen3.5-tiny", "qwen3.5-moe-tiny", "llama-tiny"])
def test_seeded_drafts_run(run, program, tmp_path, shape):
    model, draft = tmp_path / "model.gguf", tmp_path / "draft.gguf"
    head = ["--mtp"] if shape != "llama-tiny" else []
    subprocess.run([program("dunlin-seed"), "--shape", shape, *head, model], check=True)
    subprocess.run([program("dunlin-seed"), "--shape", shape, "--dflash", draft], check=True)
    assert drafter(run, model, "--draft", draft)[0] == "DFlash draft"
    assert not head or drafter(run, model)[0] == "MTP head"
    assert "does not guess that far" in run("bench", model, "cycle:9", "--draft", draft).stderr
    assert "needs a draft" in run("bench", model, "cycle", "--draft", "lookup").stderr


def test_a_head_may_have_a_file_of_its_own(run, model, tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "mtp.gguf", "qwen35")
    for tensor in gguf.GGUFReader(model).tensors:
        if tensor.name.startswith("blk.4."):
            writer.add_tensor(tensor.name, gguf.dequantize(tensor.data, tensor.tensor_type))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    assert drafter(run, model, "--draft", tmp_path / "mtp.gguf")[0] == "MTP head"


def test_auto_goes_without_a_head_that_does_not_fit(run, program, tmp_path):
    model = tmp_path / "model.gguf"
    subprocess.run([program("dunlin-seed"), "--shape", "qwen3.5-tiny", "--mtp", model], check=True)
    words = ["run", model, "Hi", "--max-tokens", "1", "--max-memory"]
    megabytes = 1
    while needed := re.search(
        r"needs at least (\d+)M", run(*words, f"{megabytes}M", "--draft", "off").stderr
    ):
        megabytes = int(needed[1]) + 1
    result = run(*words, f"{megabytes}M")
    assert result.returncode == 0
    assert "going on without the MTP head: too little memory" in result.stderr
