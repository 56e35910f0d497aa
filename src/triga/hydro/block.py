"""This rank's block of the grid, and the way from all ranks' blocks to one file.

A field leaves in bands of whole rows, so no rank needs room for the grid, and a file does not
depend on how the grid was cut.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from triga import mpi
from triga.hydro.deck import Deck
from triga.hydro.keys import PERIODIC, SIDES
from triga.hydro.patch import GHOSTS, X, Y

BAND = 2**20  # cells to handle at a time

Band: TypeAlias = NDArray[np.floating[Any]]
Field: TypeAlias = Callable[[slice], Band]  # gives some rows of this rank's block


class Block:
    def __init__(self, deck: Deck, comm: Any = None) -> None:
        wraps = [deck.boundary(SIDES[axis][0]) == PERIODIC for axis in (Y, X)]
        self.grid = mpi.Grid((deck.ny, deck.nx), GHOSTS, wraps, comm)
        self.comm = self.grid.comm
        self.is_root = bool(self.comm.rank == 0)
        self.rows, self.columns = (range(part.start, part.stop) for part in self.grid.slices)
        self.shape = len(self.rows), len(self.columns)

    def has_neighbour(self, axis: int, end: int) -> bool:
        """Whether another rank lies beyond the low end (0) or the high end (1) of an axis."""
        place, count = self.grid.coordinates[1 - axis], self.grid.ranks[1 - axis]
        return count > 1 and (self.grid.periodic[1 - axis] or place != end * (count - 1))

    def outer_sides(self, axis: int) -> list[tuple[int, str]]:
        """The ends of an axis that have no other rank beyond them, each with its name."""
        return [each for each in enumerate(SIDES[axis]) if not self.has_neighbour(axis, each[0])]

    def bands(self) -> Iterator[tuple[slice, tuple[slice, slice]]]:
        """The block a few rows at a time: as its own rows, and as an index into the whole grid."""
        ny, nx = self.shape
        for own in cut_rows(ny, nx):
            rows = self.rows[own]
            yield own, (slice(rows.start, rows.stop), self.grid.slices[1])

    def stream(
        self, fields: Sequence[Field], take: Callable[[Iterator[Band]], None], multiple: int = 1
    ) -> None:
        """Lets rank 0 `take` the fields, one after another. If that fails, all ranks raise."""
        bands = (band for f in fields for _, band in self._collect(f, self.comm.gather, multiple))
        with mpi.together(self.comm):
            try:
                if self.is_root:
                    take(bands)
            finally:
                for _ in bands if self.comm.size > 1 else ():  # the others send them all
                    pass

    def whole(self, fields: Sequence[Field], dtype: str) -> Band:
        """The fields of the whole grid, on every rank."""
        result = np.empty((len(fields), *self.grid.shape), dtype)
        for field, target in zip(fields, result, strict=True):
            for rows, band in self._collect(field, self.comm.allgather):
                target[rows] = band
        return result

    def _collect(
        self, field: Field, gather: Callable[[object], Any], multiple: int = 1
    ) -> Iterator[tuple[slice, Band]]:
        ny, nx = self.grid.shape
        for rows in cut_rows(ny, nx, multiple):
            start, stop = max(rows.start, self.rows.start), min(rows.stop, self.rows.stop)
            piece = None
            if start < stop:
                place = slice(start - rows.start, stop - rows.start), self.grid.slices[1]
                piece = place, field(slice(start - self.rows.start, stop - self.rows.start))
            if pieces := [each for each in gather(piece) or () if each]:
                band = np.empty((rows.stop - rows.start, nx), pieces[0][1].dtype)
                for place, values in pieces:
                    band[place] = values
                yield rows, band


def cut_rows(ny: int, nx: int, multiple: int = 1) -> Iterator[slice]:
    """Bands of a `multiple` of rows each, but for the last."""
    height = max(1, BAND // (nx * multiple)) * multiple
    return (slice(j, min(j + height, ny)) for j in range(0, ny, height))
