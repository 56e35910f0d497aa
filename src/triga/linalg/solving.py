"""What the dense factorisations share: submitting their tasks, solving, and judging the result.

Each works in two steps. `start` submits every task and returns. `finish` waits, and raises if a
pivot was bad. In between, a borrowed factor goes back to the host tile by tile as it is completed,
and a solve submits its substitutions.
"""

import contextlib
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

import triga as tg
from triga.linalg import condition, operands, tasks, tiling
from triga.linalg.operands import Dtype, Matrix


class Factors(ABC):
    _is_borrowed = False  # the factor is a NumPy array, so all of it must end on the host
    _is_by_columns = False  # how a solve's factor is stored
    tile: int
    _reading_tile: int
    is_finite: bool  # of the solution, once there is one

    def __init__(self, n: int, dtype: Dtype, tile: int | None) -> None:
        self.n, self.dtype, self._sizes = n, dtype, tiling.Tiling(n, dtype, tile)
        self.has_warned = False  # of the matrix's condition

    @abstractmethod
    def choose_tiles(self) -> None:
        """Or raise `tg.DeviceError`, if a task would not fit. `start` calls this if it must."""

    @abstractmethod
    def start(self, factor: tg.Array, source: tg.Array, origin: Matrix) -> None:
        """Factor `source`, a view of `origin`, into `factor`: either itself, or a new array."""

    @abstractmethod
    def finish(self) -> None: ...

    @abstractmethod
    def pivots(self) -> NDArray[Any]:
        """The pivots of the elimination, signed so that their product is the determinant."""

    @abstractmethod
    def _swap_rows(self, x: tg.Array) -> None:
        """Do to the rows of x what pivoting did to those of the matrix."""

    @abstractmethod
    def _substitute(self, x: tg.Array, tile: int, *, adjoint: bool = False) -> None:
        """Divide by the product of the two triangles, or by its adjoint."""

    @abstractmethod
    def _norm(self, a: Matrix) -> float: ...

    def _largest_pivot(self) -> float:
        """Zero will do where no pivot can be above the matrix's norm, as in Cholesky's method."""
        return 0.0

    def _start_bound(self, a: Matrix, roots: tg.Array) -> None:  # noqa: B027
        """Submit what `_bound` needs, which is two numbers at most."""

    def _bound(self, a: Matrix, roots: NDArray[Any]) -> float:
        """A cheap upper bound on the norm."""
        return self._norm(a)

    def compute(self, factor: Matrix, a: Matrix) -> None:
        self._submit(factor, a)
        self._wait()

    def solve(self, a: Matrix, b: Matrix) -> Matrix:
        """Factor a copy of `a`, which stays on the devices, use it, and warn if it is singular.

        The checks are submitted before the first wait, while the devices are still busy.
        """
        with contextlib.ExitStack() as loans:
            both = self._start_solving(a, b, loans)
            x, sides = operands.zeros(b.shape, self.dtype, a, b), both.shape[1] - condition.PROBES
            summary = self._start_summary(a, both) if isinstance(x, tg.Array) else None
            self._copy(loans.enter_context(operands.opened(x)), both[:, :sides], x)
        probes = both[:, sides:]
        self._wait()
        if summary is None:  # the solutions have come to the host anyway
            self.is_finite = bool(np.isfinite(x).all())
            numbers = np.zeros(condition.PROBES + 2, np.finfo(self.dtype).dtype)
            tasks.add_column_norms.py_func(numbers, probes.numpy())
        else:
            of_sides, numbers = np.split(summary.numpy(), [sides])
            self.is_finite = not np.isnan(of_sides).any()
        if self.n:
            self._check_condition(a, probes, numbers[:-2], self._bound(a, numbers[-2:]))
        return x

    def _start_solving(self, a: Matrix, b: Matrix, loans: contextlib.ExitStack) -> tg.Array:
        """The solutions for b and then for the probes. Arrays stay open until `loans` ends."""
        self._submit(tg.zeros(a.shape, self.dtype), a)
        source = loans.enter_context(operands.opened(b))
        sides = source.shape[1]
        both = tg.empty((self.n, sides + condition.PROBES), self.dtype)
        probes = both[:, sides:]
        self._copy(both[:, :sides], source, b)
        if isinstance(b, tg.Array):
            condition.draw_probes(tg.Tiled(probes, self._reading_tile))
        else:  # beside the sides, so that a tile is uploaded in one piece
            drawn = np.empty(probes.shape, self.dtype)
            tasks.draw_uniform.py_func(drawn, 0)
            probes[...] = drawn
        self._swap_rows(both)
        self._substitute(both, self.tile)
        return both

    def _cut_into(self, tile: int) -> None:
        self.tile, self._reading_tile = tile, self._sizes.reading or tile

    def _submit(self, factor: Matrix, a: Matrix) -> None:
        self._is_borrowed = isinstance(factor, np.ndarray)
        with operands.opened(factor) as target:
            if factor is a:
                self.start(target, target, a)
            else:
                with operands.opened(a) as source:
                    self.start(target, source, a)

    def _wait(self) -> None:
        try:
            self.finish()
        finally:
            tasks.trim_workspaces()

    def _copy(self, target: tg.Array, source: tg.Array, origin: Matrix) -> None:
        tiles = tg.Tiled(target, self.tile)
        operands.copy_tiles(tiles, tg.Tiled(source, self.tile), np.ndindex(tiles.shape), origin)

    def _start_summary(self, a: Matrix, x: tg.Array) -> tg.Array:
        """All that the host needs: the 1-norm of each column of x, and two numbers for `_bound`."""
        summary = tg.zeros(x.shape[1] + 2, np.finfo(self.dtype).dtype)
        self._start_bound(a, summary[-2:])
        X = tg.Tiled(x, (self._reading_tile, self.tile))
        for i, j in reversed(list(np.ndindex(X.shape))):  # the last rows are solved first
            # The last slice runs on over those two numbers, so that one transfer brings both.
            tasks.add_column_norms(summary[j * self.tile : (j + 1) * self.tile], X[i, j])
        return summary

    def _check_condition(
        self, a: Matrix, solved: tg.Array, solved_norms: NDArray[Any], bound: float
    ) -> None:
        pivot = self._largest_pivot()
        if condition.is_surely_regular(max(bound, pivot), solved_norms):
            return
        norm = self._norm(a)
        # The factors are exact for a matrix that is off by ε times its norm or its largest pivot.
        reach = max(norm, pivot)
        if condition.is_surely_regular(reach, solved_norms):
            return
        # Swapping rows only reorders the columns of the inverse, so the estimate leaves it out.
        self.has_warned = condition.judge(norm, reach, solved.numpy(), self._divide, stacklevel=4)

    def _divide(self, vectors: NDArray[Any], *, adjoint: bool = False) -> NDArray[Any]:
        # BLAS can conjugate the factor only if these are stored as it is.
        x = (
            tg.array(vectors.T, self.dtype).T
            if self._is_by_columns
            else tg.array(vectors, self.dtype)
        )
        self._substitute(x, self._reading_tile, adjoint=adjoint)
        return x.numpy()
