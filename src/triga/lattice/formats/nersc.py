"""NERSC's archive format: lines of `KEY = value`, and then the sites."""

import re
from collections.abc import Callable
from typing import Any, BinaryIO, TypeVar

import numpy as np

from triga.lattice.formats.binary import Header
from triga.lattice.geometry import check_dims

T = TypeVar("T")

LONGEST_HEADER = 1 << 16
ROWS = {"4D_SU3_GAUGE": 2, "4D_SU3_GAUGE_3X3": 3}
BYTE_ORDERS = {"BIG": ">", "LITTLE": "<"}
# With what is written where they are not known, as some readers insist on them.
LABELS = {"ENSEMBLE_ID": "unknown", "ENSEMBLE_LABEL": "unknown", "SEQUENCE_NUMBER": "0"}


def read_header(file: BinaryIO, size: int) -> Header:
    text = file.read(LONGEST_HEADER)
    end = re.search(rb"^[ \t]*END_HEADER[ \t\r]*\n", text, re.MULTILINE)
    if end is None:
        raise ValueError("its NERSC header has no END_HEADER: the file is cut short or damaged")
    lines = (line.partition("=") for line in text[: end.start()].decode("latin-1").split("\n"))
    values = {key.strip().upper(): value.strip() for key, _, value in lines}

    def get(key: str, read: Callable[[str], T]) -> T:
        if key not in values:
            raise ValueError(f"its NERSC header has no {key}")
        try:
            return read(values[key].upper())
        except (ValueError, KeyError):
            raise ValueError(f"cannot make sense of {key} = {values[key][:40]!r}") from None

    def optional(key: str, read: Callable[[str], T]) -> T | None:
        return get(key, read) if values.get(key) else None

    file.seek(end.end())
    first_row = file.read(48)
    header = Header(
        "nersc",
        check_dims([get(f"DIMENSION_{axis}", int) for axis in (1, 2, 3, 4)]),
        optional("FLOATING_POINT", lambda name: real_type(name, first_row)) or np.dtype(">f4"),
        get("DATATYPE", ROWS.__getitem__),
        end.end(),
        optional("CHECKSUM", lambda digits: (int(digits, 16),)),
        optional("PLAQUETTE", float),
        optional("LINK_TRACE", float),
        {key: values[key] for key in LABELS if values.get(key)},
    )
    header.check_size(size - header.offset)
    return header


def real_type(name: str, first_row: bytes) -> np.dtype[Any]:
    """Writers differ over a name with no byte order, so there the first row's length decides."""
    match = re.fullmatch("IEEE(32|64)_?(BIG|LITTLE)?", name)
    if match is None:
        raise ValueError(name)
    orders = [BYTE_ORDERS[match[2]]] if match[2] else BYTE_ORDERS.values()
    types = [np.dtype(f"{order}f{int(match[1]) // 8}") for order in orders]
    with np.errstate(all="ignore"):
        rows = (np.frombuffer(first_row.ljust(48), real, 6) for real in types)
        is_unit = [abs(row @ row - 1) < 1e-3 for row in rows]
    return types[int(np.argmax(is_unit))]


def frame(header: Header) -> tuple[bytes, bytes]:
    assert header.checksum is not None
    values = {
        "HDR_VERSION": "1.0",
        "DATATYPE": "4D_SU3_GAUGE_3x3" if header.rows == 3 else "4D_SU3_GAUGE",
        "STORAGE_FORMAT": "1.0",
        **{f"DIMENSION_{axis}": extent for axis, extent in enumerate(header.dims, 1)},
        **{f"BOUNDARY_{axis}": "PERIODIC" for axis in (1, 2, 3, 4)},
        "CHECKSUM": f"{header.checksum[0]:08x}",
        "LINK_TRACE": f"{header.link_trace:.12f}",
        "PLAQUETTE": f"{header.plaquette:.12f}",
        **{key: header.labels.get(key, default) for key, default in LABELS.items()},
        "CREATOR": "Triga",
        "FLOATING_POINT": f"IEEE{8 * header.real.itemsize}BIG",
    }
    lines = ["BEGIN_HEADER", *(f"{key} = {value}" for key, value in values.items()), "END_HEADER"]
    return "".join(f"{line}\n" for line in lines).encode("latin-1"), b""
