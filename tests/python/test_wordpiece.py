"""WordPiece against `tokenizers`, from tokenizer.json and from GGUF."""

import json
from collections.abc import Callable
from pathlib import Path

import gguf
import pytest
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers
from tokenizing import CORPUS, LONG_RUNS, assert_same_tokens, awkward_texts, run_probe, tokenize, write_gguf

SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
TEXTS = [*CORPUS, *awkward_texts(300, 5), "a [SEP]b[MASK] [sep] ##a", "e" * 100, "e" * 101, "é" * 100]


def train(folder: Path, **rules: bool) -> Tokenizer:
    """Some characters are left out of the alphabet, so that some words are unknown."""
    tokenizer = Tokenizer(models.WordPiece(unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer(**rules)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    trainer = trainers.WordPieceTrainer(
        vocab_size=1200, limit_alphabet=400, special_tokens=SPECIAL, show_progress=False
    )
    tokenizer.train_from_iterator(CORPUS, trainer)
    tokenizer.add_tokens(["probe the"])
    tokenizer.save(str(folder / "tokenizer.json"))
    return tokenizer


def expected(tokenizer: Tokenizer, texts: list[str]) -> list[list[int]]:
    return [tokenizer.encode(text).ids for text in texts]


@pytest.mark.parametrize(
    "rules",
    [{}, {"lowercase": False}, {"strip_accents": False}, {"handle_chinese_chars": False}],
    ids=str,
)
def test_equals_tokenizers(program: Callable[[str], Path], tmp_path: Path, rules: dict[str, bool]) -> None:
    tokenizer = train(tmp_path, **rules)
    texts = TEXTS if rules else TEXTS + [run[:20_000] for run in LONG_RUNS]
    ours = tokenize(program("tokenize"), tmp_path, texts)["tokens"]
    assert_same_tokens(ours, expected(tokenizer, texts), texts)


@pytest.mark.parametrize("lowercase", [True, False])
def test_gguf_equals_tokenizers(program: Callable[[str], Path], tmp_path: Path, lowercase: bool) -> None:
    tokenizer = train(tmp_path, lowercase=lowercase)
    pieces = [tokenizer.id_to_token(index) for index in range(tokenizer.get_vocab_size(False))]
    marked = [piece[2:] if piece.startswith("##") else "\u2581" + piece for piece in pieces[len(SPECIAL) :]]
    fields = {
        "model": "bert",
        "tokens": SPECIAL + marked,
        "token_type": [int(gguf.TokenType.CONTROL)] * len(SPECIAL) + [1] * len(marked),
        "normalizer.lowercase": lowercase,
    }
    texts = [text for text in TEXTS if "probe the" not in text.lower()]
    ours = tokenize(program("tokenize"), write_gguf(tmp_path / "bert.gguf", fields), texts)["tokens"]
    assert_same_tokens(ours, expected(tokenizer, texts), texts)


def test_another_setup_is_refused(program: Callable[[str], Path], tmp_path: Path) -> None:
    definition = json.loads(train(tmp_path).to_str())
    definition["pre_tokenizer"] = {"type": "Whitespace"}
    (tmp_path / "tokenizer.json").write_text(json.dumps(definition))
    assert "only as BERT sets it up" in run_probe(program("tokenize"), tmp_path, ["a"]).stderr
