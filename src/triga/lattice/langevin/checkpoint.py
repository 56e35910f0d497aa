"""A run on disk: a LIME file with its settings, its record so far, and its links in SL(3,C).

Random numbers are a function of the seed and the step, so the stream needs no state of its own.
"""

import json
import zlib
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from triga import mpi
from triga.lattice import formats
from triga.lattice.formats import binary, lime
from triga.lattice.formats.binary import Header, Links
from triga.lattice.geometry import Lattice, check_dims
from triga.lattice.langevin.kernels import BINS, QUANTITIES
from triga.lattice.langevin.settings import Settings

FORMAT_VERSION = 1
DESCRIPTION, HISTORY, HISTOGRAM, CRC, LINKS = (
    f"triga-langevin-{name}" for name in ("json", "history", "histogram", "crc32", "links")
)
REAL = np.dtype(">f8")


class State(NamedTuple):
    """All of a run but its links."""

    settings: Settings
    is_real: bool
    history: NDArray[np.complex128]  # [step, quantity]
    counts: NDArray[np.int64]


def crc(payloads: list[bytes]) -> bytes:
    return f"{zlib.crc32(b''.join(payloads)):08x}".encode()


def write(path: Path, state: State, lattice: Lattice, links: Links) -> None:
    description = {
        "format_version": FORMAT_VERSION,
        "dims": lattice.dims,
        "settings": asdict(state.settings),
        "is_real": state.is_real,
    }
    payloads = [
        json.dumps(description).encode(),
        state.history.astype(">c16").tobytes(),
        state.counts.astype(">i8").tobytes(),
    ]

    def frame(header: Header) -> tuple[bytes, bytes]:
        head = [
            lime.record(DESCRIPTION, payloads[0], lime.BEGINS_MESSAGE),
            *map(lime.record, (HISTORY, HISTOGRAM, CRC), [*payloads[1:], crc(payloads)]),
            lime.opening(LINKS, header.data_bytes),
        ]
        return b"".join(head), lime.checksum_record(header)

    header = Header("checkpoint", lattice.dims, REAL)
    binary.write_links(path, header, binary.SCIDAC, lattice, links, frame)


def read(path: Path, comm: Any) -> tuple[State, Lattice, Links]:
    with formats.naming(path):
        formats.require_one_file(path, comm)
        with mpi.together(comm):
            state, header = read_state(path)
        lattice = formats.lattice_for(header, comm)
        return state, lattice, binary.read_links(path, header, binary.SCIDAC, lattice)


def read_state(path: Path) -> tuple[State, Header]:
    size = formats.size_of(path)
    with path.open("rb") as file:
        records = lime.read_records(file, size) if file.read(4) == lime.MAGIC else {}
        if DESCRIPTION not in records:
            raise ValueError("it is not the checkpoint of a Langevin run")
        checksum = lime.read_checksum(file, records)
        if checksum is None or not {HISTORY, HISTOGRAM, CRC, LINKS} <= set(records):
            raise ValueError("it is cut short")
        payloads = [records[name].read(file) for name in (DESCRIPTION, HISTORY, HISTOGRAM)]
        if records[CRC].read(file) != crc(payloads):
            raise ValueError("its settings or history do not match their checksum: it is damaged")

    description = json.loads(payloads[0])
    if (version := description["format_version"]) != FORMAT_VERSION:
        raise ValueError(f"it has format version {version}, and this Triga reads {FORMAT_VERSION}")
    history = np.frombuffer(payloads[1], ">c16").astype(np.complex128).reshape(-1, len(QUANTITIES))
    counts = np.frombuffer(payloads[2], ">i8").astype(np.int64).reshape(BINS)
    links = records[LINKS]
    header = Header("checkpoint", check_dims(description["dims"]), REAL, 3, links.offset, checksum)
    header.check_size(links.length)
    settings = Settings(**description["settings"])
    return State(settings, description["is_real"], history, counts), header
