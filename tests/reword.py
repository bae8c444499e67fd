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


def copy_with_qwens_vocabulary(source, target, template=None):
    reader = gguf.GGUFReader(source)
    size = len(reader.fields["tokenizer.ggml.tokens"].data)
    with tempfile.TemporaryDirectory() as folder:
        fields = gguf_fields(write_qwen_tokenizer(Path(folder)), "qwen35")
    spare = range(len(fields["tokens"]), size)
    fields["tokens"] += [f"[PAD{number}]" for number in spare]
    fields["token_type"] += [int(gguf.TokenType.UNUSED)] * len(spare)
    writer = gguf.GGUFWriter(target, reader.fields["general.architecture"].contents())
    replaced = ("GGUF.", "general.architecture", "tokenizer.ggml." if template is None else "tokenizer.")
    for key, field in reader.fields.items():
        if not key.startswith(replaced):
            writer.add_key_value(key, field.contents(), *field.types)
    for key, value in fields.items():
        (writer.add_string if isinstance(value, str) else writer.add_array)(f"tokenizer.ggml.{key}", value)
    writer.add_eos_token_id(fields["tokens"].index("<|im_end|>"))
    if template is not None:
        writer.add_chat_template(template)
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return target


if __name__ == "__main__":
    copy = importlib.metadata.distribution("trl").locate_file("trl/chat_templates/qwen3_5_think.jinja")
    copy_with_qwens_vocabulary(sys.argv[1], sys.argv[2], copy.read_text())
