"""Snapshots for ParaView: a VTK file for each, and an index that gives their physical times."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import triga as tg

FIELD_NAMES = ("varID", "varIU", "varIV", "varIP")  # Hydro's: the last is energy, not pressure
INDEX = "Hydro.pvd"
SNAPSHOT_PATTERN = r"Hydro_\d{4,}\.vtr"
BAND = 2**20  # cells to fetch at a time, so that the host never needs room for the grid

INDEX_HEAD = b'<?xml version="1.0"?>\n<VTKFile type="Collection" version="1.0">\n<Collection>\n'
INDEX_TAIL = b"</Collection>\n</VTKFile>\n"


class Series:
    """The snapshots in a folder. The index is valid after each, and lists only whole files."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.count = 0

    def add(self, u: tg.Array, dx: float, t: float) -> None:
        name = f"Hydro_{self.count + 1:04}.vtr"
        with (self.folder / name).open("wb") as file:
            file.writelines(rectilinear_grid(u, dx, t))
        if self.count == 0:
            (self.folder / INDEX).write_bytes(INDEX_HEAD + INDEX_TAIL)
        with (self.folder / INDEX).open("r+b") as index:
            index.seek(-len(INDEX_TAIL), os.SEEK_END)
            index.write(f'<DataSet timestep="{t!r}" file="{name}"/>\n'.encode() + INDEX_TAIL)
        self.count += 1


def bands(field: tg.Array, multiple: int = 1) -> Iterator[NDArray[np.float64]]:
    """A field on the host, a few rows at a time: a `multiple` of rows, but for the last."""
    ny, nx = field.shape
    rows = max(1, BAND // (nx * multiple)) * multiple
    for j in range(0, ny, rows):
        yield field[j : min(j + rows, ny)].numpy()


def rectilinear_grid(u: tg.Array, dx: float, t: float) -> Iterator[bytes]:
    """The pieces of a .vtr file: XML that points into raw arrays, each led by its size."""
    _, ny, nx = u.shape
    nodes = [(dx * np.arange(cells + 1)).astype("<f8") for cells in (nx, ny, 1)]
    arrays = [(name, "Float32", 4 * nx * ny) for name in FIELD_NAMES]
    arrays += [(name, "Float64", axis.nbytes) for name, axis in zip("xyz", nodes, strict=True)]
    tags, offset = [], 0
    for name, kind, size in arrays:
        tags.append(f'<DataArray Name="{name}" type="{kind}" format="appended" offset="{offset}"/>')
        offset += 8 + size

    extent = f"0 {nx} 0 {ny} 0 1"
    lines = [
        '<?xml version="1.0"?>',
        '<VTKFile type="RectilinearGrid" version="1.0"',
        '  byte_order="LittleEndian" header_type="UInt64">',
        f'<RectilinearGrid WholeExtent="{extent}">',
        '<FieldData><DataArray Name="TimeValue" type="Float64" NumberOfTuples="1" format="ascii">',
        f"{t!r}</DataArray></FieldData>",
        f'<Piece Extent="{extent}">',
        *[f'<CellData Scalars="{FIELD_NAMES[0]}">', *tags[:4], "</CellData>"],
        *["<Coordinates>", *tags[4:], "</Coordinates>"],
        "</Piece>",
        "</RectilinearGrid>",
        '<AppendedData encoding="raw">',
        "_",
    ]
    yield "\n".join(lines).encode()
    for field in range(len(FIELD_NAMES)):
        yield (4 * nx * ny).to_bytes(8, "little")
        yield from (band.astype("<f4").tobytes() for band in bands(u[field]))
    for axis in nodes:
        yield axis.nbytes.to_bytes(8, "little") + axis.tobytes()
    yield b"\n</AppendedData>\n</VTKFile>\n"
