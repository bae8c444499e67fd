"""Trains a tiny hybrid on this project's C, then its MTP head and a DFlash 2 draft, in minutes on a core.

    python tests/real/train_drafts.py FOLDER [--llama-cpp PATH/TO/llama.cpp]

It writes FOLDER/model, FOLDER/draft and FOLDER/held_out.txt, and with llama.cpp's converter both as GGUF too.
The modules are the references' own. Both drafts learn from the model's own replies, as published ones do.
"""

import argparse
import json
import math
import shutil
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from dflash import model as dflash
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers, trainers
from torch.nn.functional import cross_entropy

ROOT = Path(__file__).parents[2]
sys.path.insert(0, str(ROOT / "tests" / "fixtures"))

import catalogue  # noqa: E402
import record  # noqa: E402
import record_drafts  # noqa: E402

VOCABULARY = 1024
MARKS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<|mask|>"]
END, MASK = VOCABULARY - 2, VOCABULARY - 1
PROMPT, REPLY = 32, 32
BLOCK, WINDOW = 8, 32
STEPS = {"model": 900, "replies": 12, "mtp": 300, "draft": 1500}


def read_sources() -> tuple[str, str]:
    """What is learnt from, and every tenth file, which is held out."""
    texts = [path.read_text() for path in sorted((ROOT / "src").rglob("*.[ch]"))]
    return "".join(text for index, text in enumerate(texts) if index % 10), "".join(texts[::10])


def train_tokenizer(text: str, folder: Path) -> Tokenizer:
    example = Tokenizer.from_file(str(record_drafts.TARGET / "tokenizer.json"))
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer = example.normalizer
    tokenizer.pre_tokenizer = example.pre_tokenizer
    tokenizer.decoder = example.decoder
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    size = VOCABULARY - len(MARKS)
    trainer = trainers.BpeTrainer(vocab_size=size, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator([text], trainer)
    tokenizer.add_special_tokens(MARKS)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    for name in ("tokenizer_config.json", "chat_template.jinja"):
        shutil.copy(record_drafts.TARGET / name, folder)
    return tokenizer


def learn(name: str, module: Any, loss_of_batch: Callable[[], torch.Tensor]) -> None:
    """Leaves the module frozen, with weights that bf16 holds exactly."""
    steps = STEPS[name]
    optimizer = torch.optim.AdamW(module.parameters(), betas=(0.9, 0.95), weight_decay=0.05, fused=True)
    for step in range(1, steps + 1):
        optimizer.param_groups[0]["lr"] = 4e-3 * min(step / 30, 1, 2 * (steps + 1 - step) / steps)
        loss = loss_of_batch()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(module.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
        if step % 100 == 0:
            print(f"{name} {step}/{steps}: loss {loss.item():.2f} at {time.process_time():.0f} s", flush=True)
    for tensor in module.requires_grad_(False).eval().parameters():
        tensor.copy_(tensor.bfloat16())


def excerpts(tokens: torch.Tensor, count: int, length: int) -> torch.Tensor:
    return tokens[torch.randint(len(tokens) - length, (count, 1)) + torch.arange(length)]


def train_model(tokens: torch.Tensor) -> Any:
    config = transformers.Qwen3_5TextConfig(
        vocab_size=VOCABULARY,
        hidden_size=128,
        intermediate_size=256,
        num_hidden_layers=4,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=32,
        linear_num_key_heads=1,
        linear_num_value_heads=2,
        linear_key_head_dim=32,
        linear_value_head_dim=32,
        mtp_num_hidden_layers=1,
        max_position_embeddings=1024,
        eos_token_id=END,
        rope_parameters=catalogue.HYBRID["text_config"]["rope_parameters"],
    )
    model = transformers.Qwen3_5ForCausalLM(config)

    def loss() -> torch.Tensor:
        batch = excerpts(tokens, 16, PROMPT + REPLY)
        return model(input_ids=batch, labels=batch, use_cache=False).loss

    learn("model", model, loss)
    return model


def write_replies(model: Any, tokens: torch.Tensor) -> tuple[torch.Tensor, list[torch.Tensor]]:
    """Prompts with their replies, one batch in three sampled, and each layer's hidden states for them."""
    texts, states = [], []
    for batch in range(STEPS["replies"]):
        sampling = {"do_sample": True, "temperature": 0.7, "top_k": 20} if batch % 3 == 0 else {}
        prompts = excerpts(tokens, 256, PROMPT)
        texts.append(model.generate(prompts, min_new_tokens=REPLY, max_new_tokens=REPLY, **sampling))
        states.append(model(input_ids=texts[-1], output_hidden_states=True, use_cache=False).hidden_states)
    return torch.cat(texts), [torch.cat(layer) for layer in zip(*states, strict=True)]


def train_head(model: Any, texts: torch.Tensor, normed: torch.Tensor) -> Any:
    head = record_drafts.PredictionHead(model.config)

    def loss() -> torch.Tensor:
        rows = torch.randint(len(texts), (16,))
        hidden, total = normed[rows], torch.zeros(())
        for depth in (1, 2):  # the second pass teaches it to go on from its own output
            hidden = head(hidden[:, : -1 - (depth == 1)], model.model.embed_tokens(texts[rows, depth:-1]))
            logits = model.lm_head(hidden[:, PROMPT - depth :])
            total = total + cross_entropy(logits.flatten(0, 1), texts[rows, PROMPT + 1 :].flatten()) / 2
        return total

    learn("mtp", head, loss)
    return head


def train_draft(model: Any, texts: torch.Tensor, states: list[torch.Tensor]) -> Any:
    settings = {"block_size": BLOCK, "mask_token_id": MASK, "target_layer_ids": [0, 2]}
    settings |= {"conv_kernel_size": 2, "conv_group_size": 16, "selector_rank": 32, "selector_top_k": 8}
    config = record_drafts.draft_config(
        model.config,
        intermediate_size=256,
        num_attention_heads=4,
        num_key_value_heads=2,
        sliding_window=WINDOW,
        layer_types=["sliding_attention"] * 2,
        is_causal=False,
        dflash_config=settings,
    )
    draft = dflash.DFlash2DraftModel(config)
    for name, tensor in draft.named_parameters():
        if name.endswith("base_kernel"):  # the convolutions start by passing their input on
            tensor.data.copy_(torch.tensor([1.0, 0.0])[:, None])
    features = dflash.extract_context_feature(states, draft.target_layer_ids)
    selector = draft.candidate_selector
    weights = torch.tensor([math.exp(-place / 4) for place in range(BLOCK - 1)])  # early guesses count most

    def loss() -> torch.Tensor:
        rows = torch.randint(len(texts), (48, 1))
        anchors = torch.randint(PROMPT, PROMPT + REPLY - BLOCK + 1, rows.shape)
        truth = texts[rows, anchors + torch.arange(BLOCK)]
        hidden = draft(
            target_hidden=features[rows, anchors + torch.arange(1 - WINDOW, 0)],
            noise_embedding=model.model.embed_tokens(truth.where(torch.arange(BLOCK) == 0, MASK)),
            position_ids=torch.arange(WINDOW - 1 + BLOCK)[None],
        )[:, 1:]
        logits = draft.compute_logits(hidden, model.lm_head)
        links = selector.predecessor_codebook(truth[:, :-1]) * selector.hidden_projection(hidden)
        scores = logits + links @ selector.successor_codebook.weight.T
        labels = truth[:, 1:].flatten()
        losses = sum(cross_entropy(each.flatten(0, 1), labels, reduction="none") for each in (logits, scores))
        return (losses.view(len(rows), -1) @ weights).mean() / weights.sum() / 2

    learn("draft", draft, loss)
    return draft


def save_model(model: Any, head: Any, folder: Path) -> None:
    model.save_pretrained(folder)
    weights = load_file(folder / "model.safetensors")
    weights |= {f"mtp.{name}": tensor for name, tensor in head.state_dict().items()}
    stored = {name: tensor.bfloat16() for name, tensor in weights.items()}
    save_file(stored, folder / "model.safetensors", metadata={"format": "pt"})
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": END}))


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains a tiny hybrid, its MTP head and its draft.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--llama-cpp", type=Path, help="llama.cpp's source folder, for its converter")
    arguments = parser.parse_args()
    folder = arguments.folder
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    torch.manual_seed(1)

    (folder / "model").mkdir(parents=True, exist_ok=True)
    text, held_out = read_sources()
    (folder / "held_out.txt").write_text(held_out)
    tokens = torch.tensor(train_tokenizer(text, folder / "model").encode(text).ids)
    model = train_model(tokens)
    texts, states = write_replies(model, tokens)
    save_model(model, train_head(model, texts, states[-1]), folder / "model")
    record_drafts.save_draft(train_draft(model, texts, states), folder / "draft")
    if arguments.llama_cpp:
        sys.path[:0] = [str(arguments.llama_cpp), str(arguments.llama_cpp / "gguf-py")]
        record.convert(folder / "model", folder / "model.gguf", "qwen35")
        record_drafts.convert_draft(folder / "draft", folder / "model")


if __name__ == "__main__":
    main()
