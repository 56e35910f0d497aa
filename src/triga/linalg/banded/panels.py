"""Factors a wide band by tiles, each of which is a panel: a block of columns, as tall as the band.

A panel is a dense rectangle, with zeros in the two corners that the band misses. So the algorithms
are the dense right-looking ones, except that a step reaches only the next few panels. Each panel
is filled just before the first step that reaches it. A device therefore works on a window that
slides down the diagonal, and needs no room for the rest of the band.
"""

import collections
import contextlib
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import triga as tg
from triga.linalg import condition, operands, pivots, tasks, tiling
from triga.linalg.banded import steps
from triga.linalg.banded.band import Band
from triga.linalg.banded.factors import Factors
from triga.linalg.operands import Dtype, Matrix


class Panel(NamedTuple):
    array: tg.Array
    top: int  # the row of the matrix that its first one is; at first this is negative
    start: int  # its columns of the matrix
    stop: int
    bottom: int  # the row at which the band, or the matrix, ends

    def rows(self, first: int, last: int) -> slice:
        """Where these rows of the matrix are in the array."""
        return slice(first - self.top, last - self.top)

    @property
    def from_diagonal(self) -> slice:
        return self.rows(self.start, self.bottom)


class Panels(Factors):
    def __init__(self, band: Band, dtype: Dtype, tile: int | None, below: int, above: int) -> None:
        """`below` and `above` count the diagonals of the factors."""
        super().__init__(band, dtype)
        self._below, self._above = below, above
        self._width = width = tiling.Tiling(self.n, dtype, tile).band_panel(below, above)
        self._reach = -(-max(below, above) // width)  # how many later panels a step changes
        self._panels: list[Panel] = []

    @abstractmethod
    def _steps(self, ab: tg.Array) -> Iterator[int]:
        """Submit the factorisation, and yield the number of each panel that is finished."""

    @abstractmethod
    def _check(self) -> None:
        """Wait, and raise if a pivot was bad."""

    @abstractmethod
    def _forward(self, x: tg.Array, k: int, adjoint: bool) -> None:
        """Panel k's part in dividing by the first of the two factors of A, or of its adjoint."""

    @abstractmethod
    def _backward(self, x: tg.Array, k: int, adjoint: bool) -> None: ...

    def solve(self, b: Matrix) -> tg.Array:
        sides = b.shape[1]
        both = tg.empty((sides + condition.PROBES, self.n), self.dtype).T
        drawn = np.empty((condition.PROBES, self.n), self.dtype).T
        tasks.draw_uniform.py_func(drawn, 0)
        both[:, :sides], both[:, sides:] = b, drawn
        self._lay_out()
        with self._waiting(), operands.opened(self.band.ab) as ab:
            self._substitute(both, self._steps(ab))
        self._solved = both[:, sides:]
        return both[:, :sides]

    def _solved_probes(self) -> NDArray[Any]:
        return self._solved.numpy()

    def divide(self, vectors: NDArray[Any], *, adjoint: bool = False) -> NDArray[Any]:
        x = tg.array(np.ascontiguousarray(vectors.T), self.dtype).T
        self._substitute(x, iter(range(len(self._panels))), adjoint)
        return x.numpy()

    def _lay_out(self, kept: int | None = None) -> None:
        """Make room for all the panels, or for so many, which then take turns in it."""
        width, starts = self._width, range(0, self.n, self._width)
        head = -(-self._above // width) * width
        height, count = head + width + self._below, min(kept or len(starts), len(starts))
        room = tg.Tiled(tg.empty((count * width, height), self.dtype).T, (height, width))
        for k, start in enumerate(starts):
            stop, array = min(start + width, self.n), room[0, k % count]
            if stop - start < width:
                array = array[:, : stop - start]
            bottom = min(stop + self._below, self.n)
            self._panels.append(Panel(array, start - head, start, stop, bottom))

    def _windows(self, ab: tg.Array) -> Iterator[tuple[int, Panel, list[Panel]]]:
        """Each panel with the later ones that its step reaches, all of them filled."""
        slabs, filled = self._slabs(ab), 0
        for k, panel in enumerate(self._panels):
            later = self._panels[k + 1 : k + 1 + self._reach]
            for new in self._panels[filled : k + 1 + len(later)]:
                for slab, *placing in self._pieces(new, slabs):
                    steps.expand(new.array, slab, *placing)
            filled = k + 1 + len(later)
            yield k, panel, later

    def _slabs(self, ab: tg.Array) -> tg.Tiled:
        return tg.Tiled(ab, (len(ab), self._width))

    def _pieces(self, panel: Panel, slabs: tg.Tiled) -> Iterator[tuple[tg.Array, slice, int, bool]]:
        """The slabs of SciPy's storage that hold a panel, each with the arguments of `expand`."""
        top, k = max(panel.top, 0), panel.start // self._width
        shift = self.band.above + top - panel.start
        yield slabs[0, k], panel.rows(top, panel.bottom), shift, False

    def _substitute(self, x: tg.Array, finished: Iterator[int], adjoint: bool = False) -> None:
        """x ← A⁻¹ x. The way down follows the factorisation, while each panel is still at hand."""
        step = max(self._width, 1 + condition.PROBES)
        blocks = [x[:, left : left + step] for left in range(0, x.shape[1], step)]
        for k in finished:
            for block in blocks:
                self._forward(block, k, adjoint)
        for k in reversed(range(len(self._panels))):
            for block in blocks:
                self._backward(block, k, adjoint)

    @contextlib.contextmanager
    def _waiting(self) -> Iterator[None]:
        try:
            yield
            self._check()
        finally:
            tasks.trim_workspaces()


class Cholesky(Panels):
    """The panels hold the lower factor, whichever triangle is stored."""

    def __init__(self, band: Band, dtype: Dtype, tile: int | None) -> None:
        super().__init__(band, dtype, tile, band.below + band.above, 0)
        self._info = tg.Tiled(tg.empty(2 * -(-self.n // self._width), np.int32), 2)
        self._is_on_host = tiling.is_on_host()

    def factor(self, overwrite: bool) -> Matrix:
        """The factor as SciPy stores it, in a new array or with `overwrite` in the band's."""
        given = self.band.ab
        result = given if overwrite else operands.zeros(given.shape[::-1], self.dtype, given).T
        self._lay_out(kept=2 * (self._reach + 2))
        with self._waiting(), contextlib.ExitStack() as stack:
            ab = target = stack.enter_context(operands.opened(given))
            if not overwrite:
                target = stack.enter_context(operands.opened(result))
            sources, targets = self._slabs(ab), self._slabs(target)
            blank = collections.deque(() if overwrite else self._slabs_to_copy())
            for k in self._steps(ab):
                while blank and blank[0] <= k + self._reach:
                    j = blank.popleft()
                    tasks.copy(targets[0, j], sources[0, j])
                for slab, *placing in self._pieces(self._panels[k], targets):
                    steps.compress(slab, self._panels[k].array, *placing)
                if isinstance(result, np.ndarray):
                    targets[0, k].prefetch("cpu")
        return result

    def solve_factored(self, b: Matrix) -> tg.Array:
        """For a band that is the factor already."""
        sides = tg.empty(b.shape[::-1], self.dtype).T
        sides[...] = b
        self._lay_out()
        with operands.opened(self.band.ab) as ab:
            self._substitute(sides, (k for k, _, _ in self._windows(ab)))
        return sides

    def _slabs_to_copy(self) -> list[int]:
        """Those of a new factor with an unused corner. A device would have to fetch the others."""
        count, corner = len(self._panels), self._reach + 1
        return [j for j in range(count) if not (self._is_on_host and corner <= j < count - corner)]

    def _pieces(self, panel: Panel, slabs: tg.Tiled) -> Iterator[tuple[tg.Array, slice, int, bool]]:
        if not self.band.above:
            yield from super()._pieces(panel, slabs)
            return
        # The panel mirrors a block of rows, which crosses several slabs. On the host they are one.
        step = self.n if self._is_on_host else self._width
        for left in range(panel.start, panel.bottom, step):
            right = min(left + step, panel.bottom)
            slab = slabs.array[:, left:right] if self._is_on_host else slabs[0, left // step]
            yield slab, panel.rows(left, right), self.band.above + panel.start - left, True

    def _steps(self, ab: tg.Array) -> Iterator[int]:
        for k, panel, later in self._windows(ab):
            steps.factor_positive(panel.array, self._info[k], panel.from_diagonal)
            for other in later:
                update = steps.update_next if other is later[0] else steps.update
                update(other.array, panel.array, panel.rows(other.start, panel.bottom))
            yield k

    def _check(self) -> None:
        pivots.check_cholesky(self._info.array, self._width)

    def _forward(self, x: tg.Array, k: int, adjoint: bool) -> None:
        self._divide_by_panel(x, self._panels[k], adjoint=False)

    def _backward(self, x: tg.Array, k: int, adjoint: bool) -> None:
        self._divide_by_panel(x, self._panels[k], adjoint=True)

    def _divide_by_panel(self, x: tg.Array, panel: Panel, *, adjoint: bool) -> None:
        sides = x[panel.start : panel.bottom]
        steps.substitute(sides, panel.array, panel.from_diagonal, True, False, adjoint)


class LU(Panels):
    """Swaps can widen the upper factor by as many diagonals as the lower one has.

    They are not applied to earlier panels, which would scatter the lower factor beyond the band.
    """

    def __init__(self, band: Band, dtype: Dtype, tile: int | None) -> None:
        super().__init__(band, dtype, tile, band.below, min(band.below + band.above, band.n - 1))
        self._swaps = tg.Tiled(tg.empty(self.n, np.int32), self._width)
        self._diagonal = tg.Tiled(tg.empty(self.n, dtype), self._width)

    def _steps(self, ab: tg.Array) -> Iterator[int]:
        for k, panel, later in self._windows(ab):
            swaps, rows = self._swaps[k], panel.from_diagonal
            steps.factor_general(panel.array, swaps, self._diagonal[k], rows)
            for other in later:
                eliminate = steps.eliminate_next if other is later[0] else steps.eliminate
                its_rows = other.rows(panel.start, panel.bottom)
                eliminate(other.array, panel.array, swaps, its_rows, rows)
            yield k

    def _check(self) -> None:
        diagonal = self._diagonal.array.numpy()
        pivots.check_diagonal(diagonal, ~np.isfinite(diagonal))
        self.largest_pivot = float(np.abs(diagonal).max())

    def _forward(self, x: tg.Array, k: int, adjoint: bool) -> None:
        (self._divide_by_upper if adjoint else self._divide_by_lower)(x, k, adjoint)

    def _backward(self, x: tg.Array, k: int, adjoint: bool) -> None:
        (self._divide_by_lower if adjoint else self._divide_by_upper)(x, k, adjoint)

    def _divide_by_lower(self, x: tg.Array, k: int, adjoint: bool) -> None:
        panel = self._panels[k]
        sides = x[panel.start : panel.bottom]
        steps.swap_and_substitute(sides, panel.array, self._swaps[k], panel.from_diagonal, adjoint)

    def _divide_by_upper(self, x: tg.Array, k: int, adjoint: bool) -> None:
        panel = self._panels[k]
        top = max(panel.start - self._above, 0)
        rows = panel.rows(top, panel.stop)
        steps.substitute(x[top : panel.stop], panel.array, rows, False, False, adjoint)
