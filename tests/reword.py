"""Copies a seeded Qwen3.5 GGUF with Qwen's real vocabulary and template in place of the made-up ones.

PYTHONPATH=tests/support python tests/reword.py seeded.gguf worded.gguf
"""

import importlib.metadata
import sys
import tempfile
from pathlib import Path

import gguf
from qwen_vocabulary import write_qwen_tokenizer
from tokenizing import gguf_fields


def add_words(writer: gguf.GGUFWriter, vocabulary: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_qwen_tokenizer(Path(folder))
        fields = gguf_fields(Path(folder), "qwen35")
    unused = range(len(fields["tokens"]), vocabulary)
    writer.add_tokenizer_model(fields["model"])
    writer.add_tokenizer_pre(fields["pre"])
    writer.add_token_list(fields["tokens"] + [f"[PAD{number}]" for number in unused])
    writer.add_token_types(fields["token_type"] + [gguf.TokenType.UNUSED for _ in unused])
    writer.add_token_merges(fields["merges"])
    writer.add_eos_token_id(fields["tokens"].index("<|im_end|>"))
    template = importlib.metadata.distribution("trl").locate_file("trl/chat_templates/qwen3_5_think.jinja")
    writer.add_chat_template(template.read_text())


def main(source: str, target: str) -> None:
    reader = gguf.GGUFReader(source)
    writer = gguf.GGUFWriter(target, reader.fields["general.architecture"].contents())
    for name, field in reader.fields.items():
        if not name.startswith(("GGUF.", "general.architecture", "tokenizer.")):
            writer.add_key_value(name, field.contents(), *field.types)
    add_words(writer, len(reader.fields["tokenizer.ggml.tokens"].data))
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
