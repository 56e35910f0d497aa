"""LIME, a chain of named records, and the ILDG configurations that are stored in it.

The XML in files from the wild is not always well formed, so values are picked out by their tags.
"""

import math
import re
import struct
from typing import BinaryIO, NamedTuple

import numpy as np

from triga.lattice.formats.binary import Header
from triga.lattice.geometry import Four, check_dims

MAGIC = b"\x45\x67\x89\xab"
RECORD = struct.Struct(">4sHHQ128s")  # the magic number, version, flags, length and name
BEGINS_MESSAGE, ENDS_MESSAGE = 0x8000, 0x4000
MOST_RECORDS, LONGEST_XML = 10_000, 1 << 16
LOGICAL_NAME = "ildg-data-lfn"
XML = '<?xml version="1.0" encoding="UTF-8"?>'


class Record(NamedTuple):
    offset: int
    length: int

    def read(self, file: BinaryIO, most: int | None = None) -> bytes:
        file.seek(self.offset)
        return file.read(min(self.length, most or self.length))


def read_records(file: BinaryIO, size: int) -> dict[str, Record]:
    """The first record of each name."""
    records: dict[str, Record] = {}
    offset = 0
    for _ in range(MOST_RECORDS):
        if offset >= size:
            return records
        file.seek(offset)
        start = file.read(RECORD.size)
        if len(start) < RECORD.size:
            raise ValueError(f"it is cut short within the LIME record at byte {offset:,}")
        magic, _, _, length, padded = RECORD.unpack(start)
        if magic != MAGIC:
            raise ValueError(f"it is damaged: no LIME record begins at byte {offset:,}")
        name, offset = padded.partition(b"\0")[0].decode("latin-1"), offset + RECORD.size
        if length > size - offset:
            raise ValueError(
                f"it is cut short, or a size in it is wrong: its record {name!r} claims "
                f"{length:,} bytes, but only {size - offset:,} follow"
            )
        if name in records and name.endswith("binary-data"):
            raise ValueError("it holds several fields, and Triga reads files of one: split it")
        records.setdefault(name, Record(offset, length))
        offset += length + -length % 8
    raise ValueError(f"it has more than {MOST_RECORDS:,} LIME records")


def numbers_in(file: BinaryIO, record: Record | None, *tags: str, base: int = 10) -> list[int]:
    """The integers under these tags, or none if the record lacks any of them."""
    text = record.read(file, LONGEST_XML).decode("latin-1") if record else ""
    matches = [re.search(rf"<(?:\w{{1,20}}:)?{tag}>([^<]*)", text) for tag in tags]
    words = [word for match in matches if match for word in match[1].split()]
    try:
        return [int(word, base) for word in words] if all(matches) else []
    except ValueError:
        raise ValueError(f"cannot make sense of its {', '.join(tags)}: {words!r:.60}") from None


def read_checksum(file: BinaryIO, records: dict[str, Record]) -> tuple[int, ...] | None:
    record = records.get("scidac-checksum")
    checksum = numbers_in(file, record, "suma", "sumb", base=16)
    if record and len(checksum) != 2:
        raise ValueError("its checksum record is damaged")
    if not record and "scidac-private-record-xml" in records:
        raise ValueError("it is cut short: its SciDAC record ends without a checksum")
    return tuple(checksum) or None


def read_header(file: BinaryIO, size: int, dims: Four | None) -> Header:
    records = read_records(file, size)
    data = records.get("ildg-binary-data") or records.get("scidac-binary-data")
    if "triga-langevin-json" in records:
        raise ValueError(
            "it is the checkpoint of a Langevin run: restart from it, and save its links"
        )
    if data is None:
        raise ValueError(
            "it has no record 'ildg-binary-data': it is cut short, or holds no gauge configuration"
        )
    description = records.get("ildg-format")
    extents = (
        numbers_in(file, description, "lx", "ly", "lz", "lt")
        or numbers_in(file, records.get("scidac-private-file-xml"), "dims")
        or dims
    )
    if not extents:
        raise ValueError("this LIME file does not hold its dimensions: give them as dims")
    dims = check_dims(extents)
    (rows, *_) = numbers_in(file, description, "rows") or [3]
    by_size = 64 if data.length > 24 * rows * 4 * math.prod(dims) else 32
    (precision, *_) = numbers_in(file, description, "precision") or [by_size]
    if precision not in (32, 64) or rows not in (2, 3):
        raise ValueError(f"cannot read links of {rows} rows with a precision of {precision}")
    real = np.dtype(f">f{precision // 8}")
    header = Header("ildg", dims, real, rows, data.offset, read_checksum(file, records))
    header.check_size(data.length)
    if name := records.get(LOGICAL_NAME):
        return header._replace(
            labels={LOGICAL_NAME: name.read(file, LONGEST_XML).decode("latin-1")}
        )
    return header


def opening(name: str, length: int, flags: int = 0) -> bytes:
    return RECORD.pack(MAGIC, 1, flags, length, name.encode())


def record(name: str, payload: bytes, flags: int = 0) -> bytes:
    return opening(name, len(payload), flags) + payload + bytes(-len(payload) % 8)


def xml_record(name: str, root: str, flags: int = 0, **values: object) -> bytes:
    """`root` may have attributes. The values are numbers and words of ours."""
    content = "".join(f"<{tag}>{value}</{tag}>" for tag, value in values.items())
    return record(name, f"{XML}<{root}>{content}</{root.split()[0]}>".encode(), flags)


def checksum_record(header: Header) -> bytes:
    suma, sumb = (f"{word:08x}" for word in header.checksum or ())
    return xml_record(
        "scidac-checksum", "scidacChecksum", ENDS_MESSAGE, version="1.0", suma=suma, sumb=sumb
    )


def frame(header: Header) -> tuple[bytes, bytes]:
    """ILDG's records, among those that readers built on SciDAC's library look for."""
    lx, ly, lz, lt = header.dims
    size, letter = header.real.itemsize, "F" if header.real.itemsize == 4 else "D"
    head = [
        xml_record(
            "scidac-private-file-xml",
            "scidacFile",
            BEGINS_MESSAGE,
            version="1.1",
            spacetime=4,
            dims=f"{lx} {ly} {lz} {lt} ",
            volfmt=0,
        ),
        xml_record("scidac-file-xml", "info", ENDS_MESSAGE, creator="Triga"),
        xml_record(
            "scidac-private-record-xml",
            "scidacRecord",
            BEGINS_MESSAGE,
            version="1.0",
            date="unknown",
            globaldata=0,
            datatype=f"QDP_{letter}3_ColorMatrix",
            precision=letter,
            colors=3,
            typesize=18 * size,
            datacount=4,
        ),
        xml_record("scidac-record-xml", "info", plaquette=header.plaquette),
        xml_record(
            "ildg-format",
            'ildgFormat xmlns="http://www.lqcd.org/ildg"',
            version="1.0",
            field="su3gauge",
            precision=8 * size,
            lx=lx,
            ly=ly,
            lz=lz,
            lt=lt,
        ),
        record(LOGICAL_NAME, header.labels.get(LOGICAL_NAME, "unknown").encode("latin-1")),
        opening("ildg-binary-data", header.data_bytes),
    ]
    return b"".join(head), checksum_record(header)
