"""VTK's XML files: a rectilinear grid for a block, and a list of blocks for a grid that is cut."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from triga.hydro.block import Band

FIELD_NAMES = ("varID", "varIU", "varIV", "varIP")  # Hydro's: the last is energy, not pressure
SIZE_BYTES = 8  # that lead each raw array
RAW_DATA = '<AppendedData encoding="raw">\n_'
LONGEST_HEADER = 4096
TIME = r"\d+(?:\.\d+)?(?:e[+-]\d+)?"


class Piece(NamedTuple):
    """Some rows and columns of the grid."""

    rows: range
    columns: range

    @property
    def extent(self) -> str:
        return f"{self.columns.start} {self.columns.stop} {self.rows.start} {self.rows.stop} 0 1"


def opening(kind: str, attributes: str, t: float) -> list[str]:
    return [
        '<?xml version="1.0"?>',
        f'<VTKFile type="{kind}" version="1.0" byte_order="LittleEndian" header_type="UInt64">',
        f"<{kind} {attributes}>",
        '<FieldData><DataArray Name="TimeValue" type="Float64" NumberOfTuples="1" format="ascii">',
        f"{t!r}</DataArray></FieldData>",
    ]


def rectilinear_grid(u: Band, piece: Piece, dx: float, t: float) -> Iterator[bytes | memoryview]:
    """The parts of a .vtr file: XML that points into raw arrays, each led by its size."""
    axes = piece.columns, piece.rows, range(1)
    nodes = [(dx * np.arange(cells.start, cells.stop + 1)).astype("<f8") for cells in axes]
    arrays = [*u.astype(u.dtype.newbyteorder("<"), copy=False), *nodes]
    tags, offset = [], 0
    for name, array in zip([*FIELD_NAMES, *"xyz"], arrays, strict=True):
        kind = array.dtype.name.title()
        tags.append(f'<DataArray Name="{name}" type="{kind}" format="appended" offset="{offset}"/>')
        offset += SIZE_BYTES + array.nbytes

    lines = [
        *opening("RectilinearGrid", f'WholeExtent="{piece.extent}"', t),
        f'<Piece Extent="{piece.extent}">',
        *[f'<CellData Scalars="{FIELD_NAMES[0]}">', *tags[:4], "</CellData>"],
        *["<Coordinates>", *tags[4:], "</Coordinates>"],
        *["</Piece>", "</RectilinearGrid>", RAW_DATA],
    ]
    yield "\n".join(lines).encode()
    for array in arrays:
        yield array.nbytes.to_bytes(SIZE_BYTES, "little")
        yield array.data
    yield b"\n</AppendedData>\n</VTKFile>\n"


def list_of_pieces(
    files: Sequence[tuple[str, Piece]], whole: Piece, t: float, dtype: np.dtype
) -> bytes:
    """A .pvtr file."""
    lines = [
        *opening("PRectilinearGrid", f'WholeExtent="{whole.extent}" GhostLevel="0"', t),
        f'<PCellData Scalars="{FIELD_NAMES[0]}">',
        *[f'<PDataArray Name="{name}" type="{dtype.name.title()}"/>' for name in FIELD_NAMES],
        "</PCellData>",
        *["<PCoordinates>", *['<PDataArray type="Float64"/>'] * 3, "</PCoordinates>"],
        *[f'<Piece Extent="{piece.extent}" Source="{name}"/>' for name, piece in files],
        "</PRectilinearGrid>",
        "</VTKFile>\n",
    ]
    return "\n".join(lines).encode()


def read_time(path: Path) -> float | None:
    """The time of a .vtr or .pvtr file, if this module wrote it."""
    with path.open(encoding="latin-1") as file:
        found = re.search(rf'"ascii">\n({TIME})</DataArray>', file.read(LONGEST_HEADER))
    return float(found[1]) if found else None


def read_pieces(path: Path) -> Iterator[tuple[Piece, list[Band]]]:
    """The pieces of a snapshot that this module wrote, with their fields mapped into memory."""
    if path.suffix == ".pvtr":
        for name in re.findall(rb'Source="(\w+\.vtr)"', path.read_bytes()):
            yield from read_pieces(path.with_name(name.decode()))
        return
    with path.open("rb") as file:
        header, found, _ = file.read(LONGEST_HEADER).partition(RAW_DATA.encode())
    extent = re.search(rb'<Piece Extent="(\d{1,9}) (\d{1,9}) (\d{1,9}) (\d{1,9}) 0 1"', header)
    if found and extent:
        left, right, bottom, top = map(int, extent.groups())
        shape, first = (top - bottom, right - left), len(header + found)
        is_double = f'"{FIELD_NAMES[0]}" type="Float64"'.encode() in header
        dtype = np.dtype("<f8" if is_double else "<f4")
        stride = SIZE_BYTES + dtype.itemsize * shape[0] * shape[1]
        if min(shape) > 0 and first + len(FIELD_NAMES) * stride <= path.stat().st_size:
            starts = (first + SIZE_BYTES + k * stride for k in range(len(FIELD_NAMES)))
            fields: list[Band] = [np.memmap(path, dtype, "r", start, shape) for start in starts]
            yield Piece(range(bottom, top), range(left, right)), fields
            return
    raise ValueError(f"{path} is cut short, or is not a snapshot of triga hydro")
