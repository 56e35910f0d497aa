"""VTK's XML files: a rectilinear grid for a block, and a list of blocks for a grid that is cut."""

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from triga.hydro.block import Band

CONSERVED = ("varID", "varIU", "varIV", "varIP")  # Hydro's: the last is energy, not pressure
SIZE_BYTES = 8  # that lead each raw array
RAW_DATA = '<AppendedData encoding="raw">\n_'
LONGEST_HEADER = 8192
ROLES = f'Scalars="{CONSERVED[0]}" Vectors="velocity"'
TIME = r"\d+(?:\.\d+)?(?:e[+-]\d+)?"
SCALAR = re.compile(
    r'Name="(\w+)" type="Float(32|64)" (?:NumberOfComponents="1" )?format="appended" '
    r'offset="(\d{1,18})"'
)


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


def described(name: str, array: Band) -> str:
    components = array.shape[2] if array.ndim == 3 else 1
    return f'Name="{name}" type="{array.dtype.name.title()}" NumberOfComponents="{components}"'


def rectilinear_grid(
    fields: Mapping[str, Band], piece: Piece, dx: float, t: float
) -> Iterator[bytes | memoryview]:
    """The parts of a .vtr file: XML that points into raw arrays, each led by its size."""
    axes = {"x": piece.columns, "y": piece.rows, "z": range(1)}
    nodes = {name: dx * np.arange(cells.start, cells.stop + 1.0) for name, cells in axes.items()}
    arrays, tags, offset = {**fields, **nodes}, [], 0
    for name, array in arrays.items():
        tags.append(f'<DataArray {described(name, array)} format="appended" offset="{offset}"/>')
        offset += SIZE_BYTES + array.nbytes

    lines = [
        *opening("RectilinearGrid", f'WholeExtent="{piece.extent}"', t),
        f'<Piece Extent="{piece.extent}">',
        *[f"<CellData {ROLES}>", *tags[: len(fields)], "</CellData>"],
        *["<Coordinates>", *tags[len(fields) :], "</Coordinates>"],
        *["</Piece>", "</RectilinearGrid>", RAW_DATA],
    ]
    yield "\n".join(lines).encode()
    for array in arrays.values():
        yield array.nbytes.to_bytes(SIZE_BYTES, "little")
        yield array.astype(array.dtype.newbyteorder("<"), copy=False).data
    yield b"\n</AppendedData>\n</VTKFile>\n"


def list_of_pieces(
    files: Sequence[tuple[str, Piece]], whole: Piece, t: float, descriptions: Sequence[str]
) -> bytes:
    """A .pvtr file, for pieces whose fields are so `described`."""
    lines = [
        *opening("PRectilinearGrid", f'WholeExtent="{whole.extent}" GhostLevel="0"', t),
        *[f"<PCellData {ROLES}>", *[f"<PDataArray {each}/>" for each in descriptions]],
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


def read_pieces(path: Path) -> Iterator[tuple[Piece, dict[str, Band]]]:
    """The pieces of a snapshot that this module wrote, with their scalars mapped into memory."""
    if path.suffix == ".pvtr":
        for name in re.findall(rb'Source="(\w+\.vtr)"', path.read_bytes()):
            yield from read_pieces(path.with_name(name.decode()))
        return
    with path.open("rb") as file:
        header, found, _ = file.read(LONGEST_HEADER).partition(RAW_DATA.encode())
    extent = re.search(rb'<Piece Extent="(\d{1,9}) (\d{1,9}) (\d{1,9}) (\d{1,9}) 0 1"', header)
    if found and extent:
        left, right, bottom, top = map(int, extent.groups())
        shape, first = (top - bottom, right - left), len(header + found) + SIZE_BYTES
        scalars = SCALAR.findall(header.partition(b"<Coordinates>")[0].decode("latin-1"))
        with contextlib.suppress(ValueError):  # of an array that passes the file's end
            fields: dict[str, Band] = {
                name: np.memmap(path, f"<f{int(bits) // 8}", "r", first + int(offset), shape)
                for name, bits, offset in scalars
            }
            if min(shape) > 0 and fields.keys() >= {*CONSERVED}:
                yield Piece(range(bottom, top), range(left, right)), fields
                return
    raise ValueError(f"{path} is cut short, or is not a snapshot of triga hydro")
