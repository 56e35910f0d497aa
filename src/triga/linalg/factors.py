"""Factorisations: from a matrix to its tasks, and from their outcome to errors and solutions.

Each works in two steps. `start` submits every task and returns. `finish` waits, and raises if a
pivot was bad. In between, a borrowed factor goes back to the host tile by tile as it is completed.
"""

from abc import ABC, abstractmethod
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
from numpy.typing import NDArray

import triga as tg
from triga.linalg import blocks, operands, pivots, tasks, tiling
from triga.linalg.operands import Dtype, Matrix

Variant: TypeAlias = Literal["right-looking", "left-looking", "bordered"]

PANEL_SHARE = 0.6  # of the cache; the rest is for the columns that stream past the panel


class Factors(ABC):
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
        self._info = tg.Tiled(tg.zeros(-(-n // self.tile), np.int32), 1)
        sides = [min(max(n - k * self.tile, 0), self.tile) for k in range(3)]
        first, second, third = sides
        largest = max(first * (first + second), first * (second + third) + second * third)
        tiling.check_fits(largest * dtype.itemsize, self.tile)

    def start(self, factor: tg.Array, source: tg.Array, origin: Matrix) -> None:
        A = self._tiles = tg.Tiled(factor, self.tile)
        lower = [(i, j) for j in range(len(A)) for i in range(j, len(A))]
        if factor is not source:
            operands.copy_tiles(A, tg.Tiled(source, self.tile), lower, origin)

        fits = self._room is None or len(lower) <= self._room
        match self._variant or ("right-looking" if fits else "left-looking"):
            case "right-looking":
                blocks.right_looking(A, self._info)
            case "left-looking":
                room = 0 if fits else int(PANEL_SHARE * (self._room or 0))
                blocks.left_looking(A, self._info, room)
            case "bordered":
                blocks.bordered(A, self._info)

        if factor is source:
            operands.clear_tiles(A, [(j, i) for i, j in lower if i != j], origin)

    def finish(self) -> None:
        pivots.check_cholesky(self._info, self.tile)

    def pivots(self) -> NDArray[Any]:
        found = pivots.Pivots(self.n, self.dtype)
        for k in range(len(self._tiles)):
            found.read(self._tiles[k, k], k * self.tile)
        return np.asarray(found.check().real ** 2)

    def _substitute(self, X: tg.Tiled) -> None:
        blocks.substitute(X, self._tiles, lower=True)
        blocks.substitute(X, tg.Tiled(self._tiles.array.T, self.tile), lower=False, conjugate=True)


class LU(Factors):
    def __init__(self, n: int, dtype: Dtype, tile: int | None) -> None:
        super().__init__(n, dtype, tile)
        self._width = width = tiling.by_columns(n, dtype, tile)
        self._swaps = tg.Tiled(tg.empty(n, np.int32), width)
        self._pivots = pivots.Pivots(n, dtype)
        tiling.check_fits(n * min(2 * width, n) * dtype.itemsize + 4 * min(width, n), width)

    def start(self, factor: tg.Array, source: tg.Array, origin: Matrix) -> None:
        self._factor, columns = factor, self._columns(factor)
        if factor is not source:
            operands.copy_tiles(columns, self._columns(source), range(len(columns)), origin)
        blocks.lu(columns, self._swaps)
        for start, column in zip(range(0, self.n, self._width), columns, strict=True):
            self._pivots.read(column[start : start + self._width], start)
            self._pivots.screen(column, start)

    def finish(self) -> None:
        self._diagonal = self._pivots.check()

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
