"""Reads a text file as editors and spreadsheets save one."""

import codecs
from pathlib import Path


def read_text(path: Path, most_bytes: int) -> str:
    """The text, without any byte-order mark, and with every line ending in a line feed."""
    with path.open("rb") as file:
        data = file.read(most_bytes + 1)
    if len(data) > most_bytes:
        raise ValueError(f"{path} is larger than {most_bytes >> 20} MiB: is it the right file?")
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = data.decode("utf-16", "replace")
    else:
        try:
            text = data.decode("utf-8-sig")
        except UnicodeDecodeError:
            text = data.decode("cp1252", "replace")
    if "\0" in text:
        raise ValueError(f"{path} is not a text file")
    return text.replace("\r\n", "\n").replace("\r", "\n")
