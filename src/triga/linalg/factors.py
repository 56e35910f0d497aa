"""Factorisations: from a matrix to its tasks, and from their outcome to errors and solutions.

Each works in two steps. `start` submits every task and returns. `finish` waits, and raises if a
pivot was bad. In between, a borrowed factor goes back to the host tile by tile as it is completed.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
from numpy.typing import NDArray

import triga as tg
from triga.linalg import blocks, operands, pivots, tasks, tiling
from triga.linalg.operands import Dtype, Matrix

Variant: TypeAlias = Literal["right-looking", "left-looking", "bordered"]

PANEL_SHARE = 0.6  # of the cache; the rest is for the columns that stream past the panel


class Factors(ABC):
    _is_borrowed = False  # the factor is a NumPy array, so all of it must end on the host

    def __init__(self, n: int, dtype: Dtype, tile: int | None) -> None:
        self.n, self.dtype = n, dtype
        self.tile, self._room = tiling.by_squares(n, dtype, tile)

    @abstractmethod
    def start(self, factor: tg.Array, source: tg.Array, origin: Matrix) -> None:
        """Factor `source`, a view of `origin`, into `factor`: either itself, or a new array."""

    @abstractmethod
    def finish(self) -> None: ...

    @abstractmethod
    def pivots(self) -> NDArray[Any]:
        """The pivots of the elimination, signed so that their product is the determinant."""

    @abstractmethod
    def _substitute(self, X: tg.Tiled) -> None: ...

    def compute(self, factor: Matrix, a: Matrix) -> None:
        self._is_borrowed = isinstance(factor, np.ndarray)
        with operands.opened(factor) as target:
            if factor is a:
                self.start(target, target, a)
            else:
                with operands.opened(a) as source:
                    self.start(target, source, a)
        self.finish()

    def solve(self, a: Matrix, b: Matrix) -> Matrix:
        """Factor a copy of `a`, which stays on the devices, and use it."""
        x = operands.zeros(b.shape, self.dtype, a, b)
        self.compute(tg.zeros(a.shape, self.dtype), a)
        pivots.warn_if_nearly_singular(self.pivots())
        with operands.opened(x) as target, operands.opened(b) as source:
            X = tg.Tiled(target, self.tile)
            operands.copy_tiles(X, tg.Tiled(source, self.tile), np.ndindex(X.shape), b)
            self._substitute(X)
        return x


class Cholesky(Factors):
    def __init__(
        self, n: int, dtype: Dtype, tile: int | None, variant: Variant | None = None
    ) -> None:
        if variant not in (None, *get_args(Variant)):
            names = ", ".join(map(repr, get_args(Variant)))
            raise ValueError(f"variant must be one of {names}, not {variant!r}")
        super().__init__(n, dtype, tile)
        self._variant = variant
        self._column_width = None if variant else tiling.on_one_gpu(n, dtype, tile)
        self.tile = self._column_width or self.tile
        self._info = tg.Tiled(tg.zeros(2 * -(-n // self.tile), np.int32), 2)
        tiling.check_fits(min(3 * self.tile**2, n**2) * dtype.itemsize, self.tile)

    def start(self, factor: tg.Array, source: tg.Array, origin: Matrix) -> None:
        A = self._tiles = tg.Tiled(factor, self.tile)
        n, on_host = len(A), isinstance(origin, np.ndarray)
        if factor is not source:
            parts: list[Any] = [(i, j) for j in range(n) for i in range(j, n)]
            if self._column_width and not on_host:
                parts = [(slice(j, None), j) for j in range(n)]
            operands.copy_tiles(A, tg.Tiled(source, self.tile), parts, origin)

        for k, finished in enumerate(self._algorithm(A)):
            if self._is_borrowed:
                finished.array.prefetch("cpu")
            if factor is source:
                operands.clear_tiles(A, [(k, j) for j in range(k + 1, n)], origin)

    def finish(self) -> None:
        pivots.check_cholesky(self._info, self.tile)

    def pivots(self) -> NDArray[Any]:
        found = pivots.Pivots(self.n, self.dtype)
        for k in range(len(self._tiles)):
            found.read(self._tiles[k, k], k * self.tile)
        return np.asarray(found.check().real ** 2)

    def _algorithm(self, A: tg.Tiled) -> Iterator[tg.Tiled]:
        if self._column_width:
            return blocks.by_whole_columns(A, self._info)
        fits = self._room is None or len(A) * (len(A) + 1) // 2 <= self._room
        if self._variant == "bordered":
            return blocks.bordered(A, self._info)
        if self._variant == "right-looking" or (self._variant is None and fits):
            return blocks.right_looking(A, self._info)
        return blocks.left_looking(A, self._info, int(PANEL_SHARE * (self._room or 0)))

    def _substitute(self, X: tg.Tiled) -> None:
        blocks.substitute(X, self._tiles, lower=True)
        blocks.substitute(X, tg.Tiled(self._tiles.array.T, self.tile), lower=False, conjugate=True)


class LU(Factors):
    def __init__(self, n: int, dtype: Dtype, tile: int | None) -> None:
        super().__init__(n, dtype, tile)
        self._width = width = tiling.by_columns(n, dtype, tile)
        self._swaps = tg.Tiled(tg.empty(n, np.int32), width)
        # A search for a pivot may pass over a NaN, and take a zero: so screen the input as well.
        self._before, self._after = pivots.Pivots(n, dtype), pivots.Pivots(n, dtype)
        tiling.check_fits(n * min(2 * width, n) * dtype.itemsize + 4 * min(width, n), width)

    def start(self, factor: tg.Array, source: tg.Array, origin: Matrix) -> None:
        self._factor, columns = factor, self._columns(factor)
        if factor is not source:
            operands.copy_tiles(columns, self._columns(source), range(len(columns)), origin)
        starts = range(0, self.n, self._width)
        for start, column in zip(starts, columns, strict=True):
            self._before.screen(column, start)
        blocks.lu(columns, self._swaps)
        for start, column in zip(starts, columns, strict=True):
            self._after.read(column[start : start + self._width], start)
            self._after.screen(column, start)

    def finish(self) -> None:
        self._before.check()
        self._diagonal = self._after.check()

    def swaps(self) -> NDArray[np.int32]:
        """The row with which each was swapped, counted from 0 in the whole matrix."""
        tops = np.arange(self.n, dtype=np.int32) // self._width * self._width
        return np.asarray(self._swaps.array.numpy() - 1 + tops, np.int32)

    def pivots(self) -> NDArray[Any]:
        return np.where(self.swaps() == np.arange(self.n), self._diagonal, -self._diagonal)

    def _substitute(self, X: tg.Tiled) -> None:
        swaps = tg.array(self.swaps() + 1)
        for column in self._columns(X.array):
            tasks.swap_rows(column, swaps)
        factor = tg.Tiled(self._factor, self.tile)
        blocks.substitute(X, factor, lower=True, unit=True)
        blocks.substitute(X, factor, lower=False)

    def _columns(self, a: tg.Array) -> Any:
        return tg.Tiled(a, (self.n, self._width))[0] if self.n else []
