"""A model that says what a test tells it to, through the real loader, engine and sampler.

Its layers are zero, so the next token depends on the last alone: each piece of the script leads to the next,
and any other token to the first.
"""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

FIXTURES = Path(__file__).parent.parent / "fixtures"
HIDDEN = 64
SPECIALS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
# Byte-level BPE gives these bytes a printable character each, from 256 on.
STAND_INS = {byte: 256 + place for place, byte in enumerate([*range(33), *range(127, 161), 173])}


def spell(piece: bytes) -> str:
    return piece.decode("latin-1").translate(STAND_INS)


def write_tokenizer(folder: Path, pieces: list[bytes]) -> dict[str, int]:
    """There are no merges, so a prompt is one token a byte."""
    words = dict.fromkeys(spell(piece) for piece in [*(bytes([byte]) for byte in range(256)), *pieces])
    ids = {word: index for index, word in enumerate([*words, *SPECIALS])}
    tokenizer = json.loads((FIXTURES / "llama" / "tokenizer.json").read_text())
    tokenizer["model"] |= {"vocab": {word: ids[word] for word in words}, "merges": []}
    special = tokenizer["added_tokens"][0]
    tokenizer["added_tokens"] = [special | {"id": ids[text], "content": text} for text in SPECIALS]
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": "<|im_end|>"}))
    return ids


def write_weights(folder: Path, vocabulary: int, script: list[int], last: int) -> None:
    embedding = np.zeros((vocabulary, HIDDEN), np.float32)
    embedding[:, 0] = 1
    head = np.zeros_like(embedding)
    for step, token in enumerate([*script, last]):
        head[token, step] = 10
    for step, token in enumerate(script):
        embedding[token] = np.eye(HIDDEN)[step + 1]
    weights: dict[str, np.ndarray] = {"model.embed_tokens.weight": embedding, "lm_head.weight": head}
    for norm in ["norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"]:
        weights[f"model.{norm}.weight"] = np.ones(HIDDEN, np.float32)
    for name in [*(f"self_attn.{part}" for part in "qkvo"), "mlp.gate", "mlp.up", "mlp.down"]:
        weights[f"model.layers.0.{name}_proj.weight"] = np.zeros((HIDDEN, HIDDEN), np.float32)
    save_file(weights, folder / "model.safetensors")


def write_scripted_model(
    folder: Path, script: Sequence[str | bytes], endless: bool = False, spare_tokens: int = 0
) -> Path:
    """Each piece is one token, and no two are alike. An endless model repeats the last one."""
    pieces = [piece.encode() if isinstance(piece, str) else piece for piece in script]
    assert len(set(pieces)) == len(pieces) < HIDDEN
    folder.mkdir()
    ids = write_tokenizer(folder, [*pieces, *(b"spare%d" % number for number in range(spare_tokens))])
    tokens = [ids[spell(piece)] for piece in pieces]
    write_weights(folder, len(ids), tokens, tokens[-1] if endless else ids["<|im_end|>"])
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "vocab_size": len(ids),
        "hidden_size": HIDDEN,
        "intermediate_size": HIDDEN,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "num_key_value_heads": 1,
        "head_dim": HIDDEN,
        "max_position_embeddings": 1 << 18 if endless else 4096,
        "rms_norm_eps": 1e-6,
        "rope_theta": 10000.0,
        "tie_word_embeddings": False,
        "eos_token_id": ids["<|im_end|>"],
    }
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "chat_template.jinja").write_text((FIXTURES / "template.jinja").read_text())
    return folder
