"""Altered copies of GGUF files."""

import gguf


def finish_copy(reader: gguf.GGUFReader, writer: gguf.GGUFWriter) -> None:
    """Gives the writer the reader's keys, but for its architecture, and writes the file."""
    for key, field in reader.fields.items():
        if not key.startswith("GGUF.") and key != "general.architecture":
            writer.add_key_value(key, field.contents(), *field.types[:2])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
