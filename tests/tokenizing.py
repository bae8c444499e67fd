"""What the tokenizer's tests share: a corpus, seeded awkward texts, the probe, and a GGUF writer."""

# One text a line reads better than wrapped ones.
# ruff: noqa: E501

import json
import random
import subprocess
from pathlib import Path
from typing import Any

import gguf

CORPUS = [
    "The dunlin's bill isn't straight; they'll probe the mud, and WE'VE watched them do it. I'D say it's 3 cm.",
    "“Quoted,” she said — twice… (See §4.2, pp. 117–120; cost: $1,234,567.89 or €0,99; 2031-07-04T09:15:00Z.)",
    "Zwölf Strandläufer saßen müßig am Großen Priel. L'été, le bécasseau variable niche près d'un cœur de marais.",
    "¿Cuántos correlimos pasarán mañana? Os pássaros não têm pressa. Źdźbło, żółć, příliš žluťoučký kůň.",
    "İstanbul'da ılık bir sabah; kuşlar göçüyor. Chim dẽ bay về phương Nam khi mùa đông đến.",
    "Чернозобик кормится на отмели. Ґанок, їжак. Η λασποσκαλίδρα τρέφεται στις ακτές· ΟΔΟΣ, ὁδός.",
    "黑腹滨鹬在潮间带觅食，每年迁徙数千公里。繁體字也要測試：「鷸蚌相爭」。１２３，ＡＢＣ！",
    "ハマシギは干潟で餌を探します。ｶﾀｶﾅとひらがな、そして漢字。𠮷野さんは三〇分待った。",
    "민물도요는 갯벌에서 먹이를 찾습니다. \u1112\u1161\u11ab\u1100\u1173\u11af \u1100\u1161\u11a7 ㅋㅋㅋ 2025년",
    "يبحث الطائر عن طعامه في الطين، مَرْحَبًا ١٢٣٤. پرنده\u200cها پرواز می\u200cکنند. הַצִּפּוֹר עָפָה דָּרוֹמָה.",
    "पक्षी कीचड़ में भोजन ढूँढ़ता है। \u0958िला १२३। পাখিটি কাদায় খাবার খোঁজে। பறவை சேற்றில் உணவு தேடுகிறது.",
    "นกชายเลนหากินบนหาดโคลนเมื่อน้ำลด ນົກບິນໄປ ငှက်ပျံသည် បក្សីហើរ ወፉ በረረ ჩიტი მიფრინავს ᠰᠢᠪᠠᠭᠤ\u180eᠨ",
    "e\u0301 a\u0323\u0302 a\u0302\u0323 \u212b \u2126 ﬁ ½ Ⅷ x² ∑ᵢ xᵢ ≤ ∞ Z\u0351\u036b\u0343\u0327\u0334algo",
    "🐦 👩\u200d👩\u200d👧\u200d👦 👍🏽 🇳🇴 ❤\ufe0f 1\ufe0f\u20e3 \ufeffBOM \ufffd \U000e0041 \U0010ffff",
    "a\u00a0b\u2003c\u3000d\u2028e\u0085f\u200bg \t \x0b\x0c\r\n\r\n  \n\n\n   end   ",
    "\x00nul \x01\x04\x06\x1b[31mred\x1b[0m \x1c\x1f\x7f\x80\xad",
    'def mean(xs: list[float]) -> float:\n    """Average."""\n\tif not xs:\r\n        return 0.0\n    return sum(xs)/len(xs)\n',
    '#include <stdio.h>\nint main(void) {\n    for (int i = 0; i < 0x7fFF; ++i) printf("%d\\n", i << 2);\n}\n\n',
    "fn longest<'a>(x: &'a str, y: &'static str) -> Option<&'a str> { x.get(..=3).or(Some(y)) } // 'll 'S",
    "const $el = await fetch(`/api/${id}?q=a%20b&n=1e-9`).then(r => r.json()) ?? [];\n<div class='x'>&amp;</div>",
    '{"name":"read_file","arguments":{"path":"C:\\\\Users\\\\a b\\\\x.txt","lines":[1,22,333,4444,55555]}}',
    "SELECT a.id, COUNT(*) FROM t a WHERE a.s LIKE '%x_' GROUP BY 1;\n$ grep -rnE '^\\s+$' . | wc -l >/dev/null 2>&1",
    "| a | b |\n|---|--:|\n# Title\n\n```diff\n@@ -1,2 +1,3 @@\n-old\n+new\n```\n\\frac{a}{b} aGVsbG8gd29ybGQ=",
    "<|im_start|>user\nHi <|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n<tool_call>{}</tool_call><|im_",
    "<|begin_of_text|>x<|endoftext|><|endoftext|> <|eot_id|>\u0301<<|im_end|>|>",
    "",
    " ",
]

# Each of these is quadratic in some simple implementation.
LONG_RUNS = [
    "a" * 200_000,
    " " * 200_000 + "x",
    "\n " * 100_000,
    "7" * 200_000,
    "=-" * 100_000,
    "鷸" * 70_000,
    "<|im_" * 40_000,
    "a" + "\u0301\u0323" * 100_000,
]

FRAGMENTS = [
    *" \n\r\t'sStTdD019.,-_<|>aeé",
    "  ",
    "'ll",
    "'RE",
    "\u017f",
    "\u0301",
    "\u0323",
    "\u180e",
    "\u00a0",
]


def awkward_texts(count: int, seed: int) -> list[str]:
    """Scraps of the corpus, glued with the characters on which the split patterns turn."""
    generator = random.Random(seed)

    def scrap() -> str:
        if generator.random() < 0.6:
            return generator.choice(FRAGMENTS) * generator.choice([1, 1, 1, 2, 5])
        line = generator.choice(CORPUS)
        start = generator.randrange(len(line) + 1)
        return line[start : start + generator.randint(1, 16)]

    return ["".join(scrap() for _ in range(generator.randint(1, 24))) for _ in range(count)]


def run_probe(probe: Path, model: Path, texts: list[str], *flags: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [probe, model, *flags], input=json.dumps(texts), capture_output=True, text=True, timeout=120
    )


def tokenize(probe: Path, model: Path, texts: list[str], *flags: str) -> Any:
    result = run_probe(probe, model, texts, *flags)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def assert_same_tokens(actual: list[list[int]], expected: list[list[int]], texts: list[str]) -> None:
    for ours, theirs, text in zip(actual, expected, texts, strict=True):
        same = ours == theirs  # pytest's account of two long lists would take minutes
        assert same, f"{text[:300]!a}: {ours[:80]} != {theirs[:80]}"


def gguf_fields(folder: Path, pre_tokenizer: str) -> dict[str, Any]:
    """The metadata that llama.cpp's converter writes for the tokenizer.json in a folder."""
    definition = json.loads((folder / "tokenizer.json").read_text(encoding="utf-8"))
    entries = {number: (text, gguf.TokenType.NORMAL) for text, number in definition["model"]["vocab"].items()}
    for added in definition["added_tokens"]:
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        entries[added["id"]] = (added["content"], kind)
    rows = [
        entries.get(number, (f"[PAD{number}]", gguf.TokenType.UNUSED)) for number in range(len(entries) + 3)
    ]
    return {
        "model": "gpt2",
        "pre": pre_tokenizer,
        "tokens": [text for text, _ in rows],
        "token_type": [int(kind) for _, kind in rows],
        "merges": gguf.SpecialVocab(folder, load_merges=True).merges,
    }


def write_gguf(path: Path, fields: dict[str, Any]) -> Path:
    writer = gguf.GGUFWriter(path, "llama")
    adders: dict[type, Any] = {
        str: writer.add_string,
        list: writer.add_array,
        bool: writer.add_bool,
        int: writer.add_uint32,
    }
    for key, value in fields.items():
        adders[type(value)](f"tokenizer.ggml.{key}", value)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
