"""The routines on the CPU, from the BLAS and LAPACK that SciPy ships."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from triga.linalg.blas import Blas, address_of, by_columns, lower_triangle
from triga.linalg.portable import Tile
from triga.vendor import host

CACHED_BYTES = 1 << 19  # a temporary array of this size stays in a core's cache
FEW_COLUMNS, MANY_ROWS = 16, 256  # of right sides that are worth a copy in another order


class Host(Blas):
    def call(self, name: str, dtype: np.dtype[Any], *arguments: str | int | np.generic) -> None:
        with host.threads.at_most(1):  # since there is a task on every core
            host.call(name, dtype, *arguments)

    def gemm(
        self,
        c: Tile,
        a: Tile,
        b: Tile,
        alpha: float,
        conjugate_a: bool = False,
        conjugate_b: bool = False,
    ) -> None:
        with _stored_like(a, c, conjugate_a or conjugate_b) as sides:
            super().gemm(sides, a, b, alpha, conjugate_a, conjugate_b)

    def trsm(
        self, b: Tile, t: Tile, *, lower: bool, unit: bool = False, conjugate: bool = False
    ) -> None:
        with _stored_like(t, b, conjugate) as sides:
            super().trsm(sides, t, lower=lower, unit=unit, conjugate=conjugate)

    def potrf(self, a: Tile, info: Tile) -> None:
        triangle, stored = lower_triangle(a)
        self.call("potrf", a.dtype, triangle, len(a), *stored, address_of(info))
        pivots = a.diagonal()[: info[0] or None].real
        if (unfinite := np.flatnonzero(~np.isfinite(pivots))).size:  # LAPACK may not notice
            info[0] = -(unfinite[0] + 1)
        np.copyto(a, 0, where=~np.tri(len(a), dtype=bool))

    def potrf_into(self, work: Tile, a: Tile, info: Tile) -> None:
        work[...] = a
        self.potrf(work, info)

    def getrf(self, panel: Tile, swaps: Tile) -> None:
        packed, info = np.asfortranarray(panel), np.zeros(1, np.int32)
        stored = address_of(packed), len(packed)
        self.call("getrf", panel.dtype, *panel.shape, *stored, address_of(swaps), address_of(info))
        # OpenBLAS does not divide by a subnormal pivot, and says nothing. So count it as zero.
        for k in np.flatnonzero(abs(packed.diagonal()) < np.finfo(panel.dtype).tiny):
            if packed[k + 1 :, k].any():
                packed[k, k] = 0
        panel[...] = packed

    def swap_rows(self, a: Tile, swaps: Tile) -> None:
        if stored := by_columns(a):
            self.call("laswp", a.dtype, a.shape[1], *stored, 1, len(swaps), address_of(swaps), 1)
            return
        origins: dict[int, int] = {}
        for i, other in enumerate((swaps - 1).tolist()):
            if i < other < len(a):
                origins[i], origins[other] = origins.get(other, other), origins.get(i, i)
        a[list(origins)] = a[list(origins.values())]

    def copy(self, target: Tile, source: Tile) -> None:
        target[...] = source

    def read_diagonal(self, diagonal: Tile, a: Tile) -> None:
        diagonal[...] = a.diagonal()

    def flag_nonfinite(self, flags: Tile, a: Tile, low: int, high: int) -> None:
        if not (finite := np.isfinite(a)).all():
            flags |= np.triu(np.tril(~finite, -low), -high).any(axis=0)

    @np.errstate(over="ignore", invalid="ignore")
    def add_magnitudes(self, by_row: Tile, by_column: Tile, a: Tile, lower: bool) -> None:
        step, ones = max(CACHED_BYTES // a[0].nbytes, 1), np.ones(max(a.shape), by_row.dtype)
        above = ~np.tri(min(step, len(a)) if lower else 0, dtype=bool)
        with host.threads.at_most(1):  # a product with ones is faster than `sum`
            for top in range(0, len(a), step):
                magnitudes = np.abs(a[top : top + step, : top + step if lower else None])
                height, width = magnitudes.shape
                if lower:
                    np.copyto(magnitudes[:, top:], 0, where=above[:height, :height])
                by_row[top : top + step] += magnitudes @ ones[:width]
                by_column[:width] += ones[:height] @ magnitudes
        if not np.isfinite(by_column).all():
            rows, columns = np.nonzero(~np.isfinite(np.tril(a) if lower else a))
            by_row[rows] = by_column[columns] = np.nan

    @np.errstate(over="ignore", invalid="ignore")
    def add_column_norms(self, norms: Tile, a: Tile) -> None:
        norms += np.einsum("ij->j", np.abs(a))  # `sum` is slow over short rows
        if not np.isfinite(norms).all():
            norms[~np.isfinite(a).all(axis=0)] = np.nan

    def add_roots(self, roots: Tile, a: Tile) -> None:
        found = np.sqrt(np.abs(a.diagonal().real.astype(np.float64)))
        roots[...] = roots[0] + found.sum(), max(roots[1], found.max())

    def draw_uniform(self, a: Tile, seed: int) -> None:
        a[...] = np.random.default_rng(seed).uniform(-1, 1, a.shape)


@contextlib.contextmanager
def _stored_like(matrix: Tile, sides: Tile, conjugate: bool) -> Iterator[Tile]:
    """A few right sides, stored by columns for a while if their matrix is.

    Otherwise BLAS transposes the matrix as it packs it, and that takes longer than the arithmetic.
    A conjugated matrix must stay the transpose of one that is stored as the sides are.
    """
    is_thin = 1 < sides.shape[1] <= FEW_COLUMNS and len(sides) >= MANY_ROWS
    if is_thin and by_columns(matrix) and not (conjugate and matrix.dtype.kind == "c"):
        packed = np.asfortranarray(sides)
        yield packed
        sides[...] = packed
    else:
        yield sides


HOST = Host()
