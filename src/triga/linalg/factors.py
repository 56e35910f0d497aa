"""Cholesky and LU: from a matrix to their tasks, and from their outcome to errors."""

import contextlib
from collections.abc import Iterator
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
from numpy.typing import NDArray

import triga as tg
from triga.linalg import blocks, condition, norms, operands, pivots, tasks, tiling
from triga.linalg.operands import Dtype, Matrix
from triga.linalg.solving import Factors

Variant: TypeAlias = Literal["right-looking", "left-looking", "bordered"]

# The upper triangle is zeroed once this share of the columns is done. Sooner, that would take the
# host's memory bandwidth from the uploads, for which the devices are waiting.
CLEARING_POINT = 0.3
PANEL_SHARE = 0.6  # of the cache; the rest is for the columns that stream past the panel


class Cholesky(Factors):
    def __init__(
        self, n: int, dtype: Dtype, tile: int | None, variant: Variant | None = None
    ) -> None:
        if variant is not None and variant not in get_args(Variant):
            names = ", ".join(map(repr, get_args(Variant)))
            raise ValueError(f"variant must be one of {names}, not {variant!r}")
        super().__init__(n, dtype, tile)
        self._variant = variant

    def choose_tiles(self, is_on_devices: bool = False) -> None:
        sizes = self._sizes
        self._has_whole_columns = self._variant is None and sizes.is_on_one_gpu
        size = sizes.cholesky_column(is_on_devices) if self._has_whole_columns else sizes.square
        sizes.check_fits(min(3 * size**2, self.n**2) * self.dtype.itemsize, size)
        self._cut_into(size)

    def start(self, factor: tg.Array, source: tg.Array, origin: Matrix) -> None:
        self._factor, on_host = factor, isinstance(origin, np.ndarray)
        if factor is not source and not on_host and self._start_as_one_tile(source):
            return
        self.choose_tiles(is_on_devices=not on_host)
        self._info = tg.empty(2 * -(-self.n // self.tile), np.int32)
        A = tg.Tiled(factor, self.tile)
        n = len(A)
        if factor is not source:
            parts: list[Any] = [(i, j) for j in range(n) for i in range(j, n)]
            if self._has_whole_columns and not on_host:
                parts = [(slice(j, None), j) for j in range(n)]
            operands.copy_tiles(A, tg.Tiled(source, self.tile), parts, origin)

        for k, finished in enumerate(self._algorithm(A)):
            if self._is_borrowed:
                finished.array.prefetch("cpu")
            if factor is source and k == int(CLEARING_POINT * n):
                upper = [(i, j) for j in range(n) for i in range(j)]
                operands.clear_tiles(A, upper, origin, after=A[k, k])

    def _start_as_one_tile(self, source: tg.Array) -> bool:
        is_small = self._variant is None and self.n <= tiling.WHOLE_CHOLESKY
        if not (is_small and self._sizes.may_be_one_tile(self.n)):
            return False
        work, self._info = self._factor.T, tg.empty(2, np.int32)
        try:
            tasks.potrf_into(work, source, self._info)
        except MemoryError:
            return False
        tasks.store_by_rows(work)  # while the verdict is read
        self._cut_into(self._sizes.whole)
        return True

    def finish(self) -> None:
        pivots.check_cholesky(self._info, self.tile)

    def pivots(self) -> NDArray[Any]:
        return _real(self._diagonal(self._factor)) ** 2

    def _diagonal(self, a: Matrix) -> Matrix:
        if isinstance(a, np.ndarray):
            return a.diagonal()
        found, size = tg.empty(self.n, self.dtype), self._reading_tile
        A = tg.Tiled(a, size)
        for k in range(len(A)):
            tasks.read_diagonal(found[k * size : (k + 1) * size], A[k, k])
        return found

    def _algorithm(self, A: tg.Tiled) -> Iterator[tg.Tiled]:
        info = tg.Tiled(self._info, 2)
        if self._has_whole_columns:
            return blocks.by_whole_columns(A, info)
        room = self._sizes.room
        fits = room is None or len(A) * (len(A) + 1) // 2 <= room
        if self._variant == "bordered":
            return blocks.bordered(A, info)
        if self._variant == "right-looking" or (self._variant is None and fits):
            return blocks.right_looking(A, info)
        return blocks.left_looking(A, info, int(PANEL_SHARE * (room or 0)))

    def _start_bound(self, a: Matrix, roots: tg.Array) -> None:
        if isinstance(a, tg.Array):
            A = tg.Tiled(a, self._reading_tile)
            for k in range(len(A)):
                tasks.add_roots(roots, A[k, k])

    def _bound(self, a: Matrix, roots: NDArray[Any]) -> float:
        """In a positive definite matrix, no |a[i, j]| is above √(a[i, i] a[j, j])."""
        if isinstance(a, np.ndarray):
            tasks.add_roots.py_func(roots, a)
        return float(roots[0]) * float(roots[1])

    def _norm(self, a: Matrix) -> float:
        with operands.opened_plain(a, self.dtype) as source, operands.where_it_lies(a):
            A, size = tg.Tiled(source, self._reading_tile), self._reading_tile
            lower = ((i, j) for j in range(len(A)) for i in range(j, len(A)))
            parts = [norms.Part(i * size, j * size, A[i, j], i == j) for i, j in lower]
            rows, columns = norms.Sums(self.n, self.dtype, parts).of_rows_and_columns()
            return float((rows - _real(self._diagonal(a)) + columns).max())

    def _swap_rows(self, x: tg.Array) -> None:
        """There is no pivoting."""

    def _substitute(self, x: tg.Array, tile: int, *, adjoint: bool = False) -> None:
        X = tg.Tiled(x, tile)
        blocks.substitute(X, tg.Tiled(self._factor, tile), lower=True)
        blocks.substitute(X, tg.Tiled(self._factor.T, tile), lower=False, conjugate=True)


class LU(Factors):
    def __init__(self, n: int, dtype: Dtype, tile: int | None) -> None:
        super().__init__(n, dtype, tile)
        self._swaps = tg.empty(n, np.int32)

    def choose_tiles(self) -> None:
        n, width = self.n, self._sizes.lu_column()
        nbytes = n * min(2 * width, n) * self.dtype.itemsize + 4 * min(width, n)
        self._sizes.check_fits(nbytes, width)
        self._cut_into(self._sizes.square)
        self._width = width

    def start(self, factor: tg.Array, source: tg.Array, origin: Matrix) -> None:
        self.choose_tiles()
        self._factor, columns = factor, self._columns(factor)
        if factor is not source:
            operands.copy_tiles(columns, self._columns(source), range(len(columns)), origin)
        self._start_sums(columns)
        blocks.lu(columns, tg.Tiled(self._swaps, self._width))
        self._start_screening(columns)

    def finish(self) -> None:
        # A search for a pivot may pass over a NaN, and take a zero: so judge the input first.
        self._totals = self._sums.of_rows_and_columns()
        for column in np.flatnonzero(np.isnan(self._totals[1]))[:1]:
            raise pivots.not_finite(column)
        self._diagonal = self._pivots.check()

    def swaps(self) -> NDArray[np.int32]:
        """The row with which each was swapped, counted from 0 in the whole matrix."""
        tops = np.arange(self.n, dtype=np.int32) // self._width * self._width
        return np.asarray(self._swaps.numpy() - 1 + tops, np.int32)

    def pivots(self) -> NDArray[Any]:
        return np.where(self.swaps() == np.arange(self.n), self._diagonal, -self._diagonal)

    def _start_solving(self, a: Matrix, b: Matrix, loans: contextlib.ExitStack) -> tg.Array:
        """As a single tile, the matrix is factored with the right sides as further columns.

        Elimination then swaps their rows and divides them by L, at next to no cost.
        """
        n, sides = self.n, b.shape[1] if b.ndim == 2 else 1
        columns = n + sides + condition.PROBES
        if not (sides and self._sizes.may_be_one_tile(columns)):
            return super()._start_solving(a, b, loans)
        source = loans.enter_context(operands.opened_plain(a, self.dtype))
        given = loans.enter_context(operands.opened(b))
        system = tg.empty((columns, n), self.dtype).T  # by columns, as cuSOLVER wants it
        try:
            tasks.getrf_with_sides(system, source, given, self._swaps)
        except MemoryError:
            return super()._start_solving(a, b, loans)

        self._factor, both, self._is_by_columns = system[:, :n], system[:, n:], True
        self._width = n
        self._cut_into(self._sizes.whole)
        self._start_sums([source])  # beside the factorisation, which leaves most of a GPU idle
        tasks.divide(both, self._factor, False, False, False)
        self._start_screening([self._factor])
        return both

    def _start_screening(self, columns: Any) -> None:
        self._pivots = pivots.Pivots(self.n, self.dtype)
        for start, column in zip(range(0, self.n, self._width), columns, strict=True):
            self._pivots.read(column[start : start + self._width], start)
            self._pivots.screen(column, start)

    def _start_sums(self, columns: Any) -> None:
        parts = [norms.Part(0, k * self._width, column) for k, column in enumerate(columns)]
        self._sums = norms.Sums(self.n, self.dtype, parts)

    def _largest_pivot(self) -> float:
        return float(np.abs(self._diagonal).max())

    def _norm(self, a: Matrix) -> float:
        """The larger of the 1-norm and the ∞-norm, since SciPy's releases use either."""
        return float(self._totals.max())

    def _swap_rows(self, x: tg.Array) -> None:
        for column in self._columns(x):
            for k, swaps in enumerate(tg.Tiled(self._swaps, self._width)):
                tasks.swap_rows(column[k * self._width :], swaps)

    def _substitute(self, x: tg.Array, tile: int, *, adjoint: bool = False) -> None:
        X, factor = tg.Tiled(x, tile), tg.Tiled(self._factor.T if adjoint else self._factor, tile)
        blocks.substitute(X, factor, lower=True, unit=not adjoint, conjugate=adjoint)
        blocks.substitute(X, factor, lower=False, unit=adjoint, conjugate=adjoint)

    def _columns(self, a: tg.Array) -> Any:
        return tg.Tiled(a, (self.n, self._width))[0] if self.n else []


def _real(a: Matrix) -> NDArray[np.float64]:
    return np.asarray(np.asarray(a).real, np.float64)
