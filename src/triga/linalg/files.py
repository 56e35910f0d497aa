"""Reads dense matrices from Matrix Market and `.npy` files, plain or compressed.

`scipy.io.mmread` takes the digits that it understands and drops the rest of the line, so `1,5` and
`1.0D+03` both become 1. Here NumPy's strict parser reads the numbers, and whatever contradicts the
file's own header is an error.
"""

import bz2
import gzip
import io
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import triga as tg

BANNER = "%%matrixmarket"
DECOMPRESSORS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZ": bz2.open}  # by the first bytes
NUMBERS_IN_A_VALUE = {
    "real": 1,
    "double": 1,
    "integer": 1,
    "unsigned-integer": 1,
    "complex": 2,
    "pattern": 0,
}
MIRRORS: dict[str, Any] = {
    "general": None,
    "symmetric": np.positive,
    "skew-symmetric": np.negative,
    "hermitian": np.conj,
}


class Line(NamedTuple):
    number: int
    text: str

    def error(self, problem: str) -> ValueError:
        return ValueError(f"line {self.number}: {problem}: {self.text[:60]!r}")


def read_matrix(path: Path) -> NDArray[Any]:
    """The format is told from the contents. Raises `ValueError`, naming the file, if it is bad."""
    with path.open("rb") as raw:
        try:
            decompress = DECOMPRESSORS.get(raw.peek(2)[:2])
            stream: Any = decompress(raw) if decompress else raw
            if stream.peek(6).startswith(np.lib.format.MAGIC_PREFIX):
                return np.lib.format.read_array(stream, allow_pickle=False)
            # Only a comment can hold more than ASCII, so no number depends on what is replaced.
            with io.TextIOWrapper(stream, "utf-8-sig", errors="replace") as text:
                return _read_market(text)
        except (ValueError, MemoryError, EOFError, OSError, zlib.error) as error:
            raise ValueError(f"{path}: {error}") from None


def _read_market(text: Iterable[str]) -> NDArray[Any]:
    lines = (Line(number, kept) for number, line in enumerate(text, 1) if (kept := line.strip()))
    layout, field, symmetry = _read_banner(next(lines, Line(1, "")))
    data = [line for line in lines if not line.text.startswith("%")]
    if not data:
        raise ValueError("the file ends before the line that gives the matrix's size")

    is_sparse, mirror = layout == "coordinate", MIRRORS[symmetry]
    size, entries = data[0], data[1:]
    rows, columns, *declared = _read_size(size, is_sparse)
    if mirror and rows != columns:
        raise size.error(f"a {symmetry} matrix must be square")
    skipped = int(symmetry == "skew-symmetric")  # an array leaves out a diagonal of zeros
    stored = (rows - skipped) * (rows - skipped + 1) // 2 if mirror else rows * columns
    if len(entries) != (expected := declared[0] if is_sparse else stored):
        raise ValueError(
            f"the header promises {expected:,} entries, and there are {len(entries):,}"
        )

    table = _read_table(entries, 2 * is_sparse + NUMBERS_IN_A_VALUE[field])
    values: NDArray[Any] = np.ones(len(table)) if field == "pattern" else table[:, -1]
    if field == "complex":
        values = table[:, -2:].copy().view(np.complex128)[:, 0]
    if rows * columns * values.itemsize > (free := tg.devices("cpu")[0].free_memory):
        raise size.error(f"made dense, it would not fit in the {free / 1e9:.3g} GB that are free")
    matrix = np.zeros((rows, columns), values.dtype)
    if is_sparse:
        i, j = _positions(entries, table[:, :2], (rows, columns))
    else:  # column by column
        j, i = np.triu_indices(rows, skipped) if mirror else np.divmod(np.arange(stored), rows)

    np.add.at(matrix, (i, j), values)  # repeated entries add up, as in assembling finite elements
    if mirror:
        _check_one_triangle(entries, i, j, rows, symmetry)
        # SciPy calls a matrix Hermitian whatever is on its diagonal, so that is taken as written.
        if symmetry == "skew-symmetric":
            for k in np.flatnonzero((i == j) & (abs(values) > 0))[:1]:
                raise entries[k].error(f"a {symmetry} matrix cannot have this on its diagonal")
        np.add.at(matrix, (j[i != j], i[i != j]), mirror(values[i != j]))
    return matrix


def _read_banner(line: Line) -> tuple[str, str, str]:
    words = line.text.lower().split()
    if not words or words[0] not in (BANNER, BANNER[1:]):
        raise ValueError(
            "this is neither a .npy file, nor UTF-8 text that starts with %%MatrixMarket"
        )
    choices = [["matrix"], ["coordinate", "array"], NUMBERS_IN_A_VALUE, MIRRORS]
    if len(words) != 5:
        raise line.error("expected such as '%%MatrixMarket matrix coordinate real general'")
    for word, known in zip(words[1:], choices, strict=True):
        if word not in known:
            raise line.error(f"{word!r} should be {' or '.join(known)}")
    if words[2:4] == ["array", "pattern"]:
        raise line.error("an array cannot be a pattern")
    if words[3:] == ["unsigned-integer", "skew-symmetric"]:  # its negatives wrapped round
        raise line.error("unsigned integers have no negatives: save it with symmetry='general'")
    return words[2], words[3], words[4]


def _read_size(line: Line, is_sparse: bool) -> list[int]:
    words = line.text.split()
    if len(words) != 2 + is_sparse or not all(word.isdecimal() for word in words):
        wanted = "rows, columns and entries" if is_sparse else "rows and columns"
        raise line.error(f"expected the numbers of {wanted}")
    return [int(word) for word in words]


def _read_table(lines: list[Line], width: int) -> NDArray[np.float64]:
    try:
        texts = (line.text.lower().replace("d", "e") for line in lines)  # Fortran's 1.0D+03
        table = np.loadtxt(texts, ndmin=2, comments="%") if lines else np.empty((0, width))
        if table.shape[1] == width:
            return table
    except ValueError:
        pass
    if len(lines) == 1:
        wanted = f"{width} numbers" if width > 1 else "one number"
        raise lines[0].error(f"expected {wanted}" + ", without commas" * ("," in lines[0].text))
    middle = len(lines) // 2  # halve the lines, to find the first that is at fault
    return np.vstack([_read_table(half, width) for half in (lines[:middle], lines[middle:])])


def _positions(lines: list[Line], given: NDArray[Any], shape: tuple[int, int]) -> NDArray[np.intp]:
    is_inside = (given >= 1) & (given <= shape) & (given == np.floor(given))
    for k in np.flatnonzero(~is_inside.all(axis=1))[:1]:
        raise lines[k].error(f"rows count from 1 to {shape[0]}, and columns from 1 to {shape[1]}")
    return given.T.astype(np.intp) - 1


def _check_one_triangle(
    lines: list[Line], i: NDArray[Any], j: NDArray[Any], n: int, symmetry: str
) -> None:
    """A file that gives both of a pair would have each counted twice."""
    above, below = np.flatnonzero(i < j), i > j
    for k in above[np.isin(j[above] * n + i[above], i[below] * n + j[below])][:1]:
        raise lines[k].error(
            f"a {symmetry} file gives one triangle, but this entry's mirror image is there too; "
            "if the file has the whole matrix, call it 'general'"
        )
