"""The routines on tiles, in Triga's own kernels.

This is all that OpenCL has. The CPU and CUDA override what their libraries do better.

Only the product is tuned. The factorisations and the triangular solve halve their problem until it
is small, which leaves nearly all of their arithmetic to the product.
"""

from typing import Any, TypeAlias

from triga.linalg import kernels, moves
from triga.linalg.kernels import BLOCK, GROUP, SMALL

Tile: TypeAlias = Any  # what a task's body gets: a NumPy view, or its like on a device


class Routines:
    """BLAS and LAPACK on views. To transpose an operand, pass its `.T`."""

    def gemm(
        self,
        c: Tile,
        a: Tile,
        b: Tile,
        alpha: float,
        conjugate_a: bool = False,
        conjugate_b: bool = False,
    ) -> None:
        """c ← c + alpha a b."""
        if c.strides[0] < c.strides[1]:  # neighbouring items should write neighbouring elements
            c, a, b, conjugate_a, conjugate_b = c.T, b.T, a.T, conjugate_b, conjugate_a
        rows, columns = (-(-length // BLOCK) for length in c.shape)
        kernels.multiply_add[(columns, rows), GROUP](c, a, b, alpha, conjugate_a, conjugate_b)

    def herk(self, c: Tile, a: Tile) -> None:
        """c ← c - a aᴴ in the lower triangle. The upper one may change too."""
        self.gemm(c, a, a.T, -1.0, conjugate_b=True)

    def trsm(
        self, b: Tile, t: Tile, *, lower: bool, unit: bool = False, conjugate: bool = False
    ) -> None:
        """b ← t⁻¹ b, for a triangular t. With `unit`, its diagonal is taken to be 1."""
        if len(t) <= SMALL:
            kernels.substitute(b, t, lower, unit, conjugate)
        else:
            self._trsm_by_halves(b, t, SMALL, lower, unit, conjugate)

    def potrf(self, a: Tile, info: Tile) -> None:
        """a ← its lower Cholesky factor, with zeros above the diagonal.

        `info` has two numbers, of which the second is scratch. The first becomes 0 or, if a pivot
        is not positive, the first such pivot's number, counted from 1; or minus its number, if its
        row was not finite.
        """
        work = a.T if moves.is_by_rows(a) else a  # cuSOLVER is far faster by columns
        self.potrf_into(work, a, info)
        moves.copy_lower(a, work)

    def potrf_into(self, work: Tile, a: Tile, info: Tile) -> None:
        """The same into the lower triangle of a tile that is stored by columns, and no zeros."""
        moves.copy_lower(work, a, info)  # it notes NaN now, as cuSOLVER leaves it for a bad pivot
        self._cholesky(work, info)
        kernels.judge_cholesky[1, GROUP](info, work)

    def getrf(self, panel: Tile, swaps: Tile) -> None:
        """panel ← its L and U. Row i was swapped with row `swaps[i] - 1`, as in LAPACK."""
        n = min(panel.shape)
        self._lu(panel, swaps, 0, n)
        if panel.shape[1] > n:
            self.trsm(panel[:, n:], panel[:, :n], lower=True, unit=True)

    def swap_rows(self, a: Tile, swaps: Tile) -> None:
        moves.swap_rows(a, swaps)

    def copy(self, target: Tile, source: Tile) -> None:
        moves.copy(target, source)

    def read_diagonal(self, diagonal: Tile, a: Tile) -> None:
        kernels.read_diagonal(diagonal, a)

    def flag_nonfinite(self, flags: Tile, a: Tile, low: int, high: int) -> None:
        kernels.flag_nonfinite(flags, a, low, high)

    def add_magnitudes(self, by_row: Tile, by_column: Tile, a: Tile, lower: bool) -> None:
        kernels.add_magnitudes(by_row, by_column, a, lower)

    def add_column_norms(self, norms: Tile, a: Tile) -> None:
        kernels.add_column_norms(norms, a)

    def add_roots(self, roots: Tile, a: Tile) -> None:
        kernels.add_roots(roots, a)

    def draw_uniform(self, a: Tile, seed: int) -> None:
        kernels.draw_uniform(a, seed)

    def _trsm_by_halves(
        self, b: Tile, t: Tile, block: int, lower: bool, unit: bool, conjugate: bool
    ) -> None:
        halves = _halves(len(t), block)
        first, second = halves if lower else halves[::-1]
        self.trsm(b[first], t[first, first], lower=lower, unit=unit, conjugate=conjugate)
        self.gemm(b[second], t[second, first], b[first], -1.0, conjugate_a=conjugate)
        self.trsm(b[second], t[second, second], lower=lower, unit=unit, conjugate=conjugate)

    def _cholesky(self, a: Tile, info: Tile) -> None:
        """Factor the lower triangle. A bad pivot is noted in `info`, or left on the diagonal."""
        if len(a) <= SMALL:
            kernels.cholesky[1, SMALL](a)
            return
        first, second = _halves(len(a))
        self._cholesky(a[first, first], info)
        self.trsm(a[second, first].T, a[first, first], lower=True, conjugate=True)
        self.herk(a[second, second], a[second, first])
        self._cholesky(a[second, second], info)

    def _lu(self, a: Tile, swaps: Tile, start: int, stop: int) -> None:
        if stop - start <= SMALL:
            kernels.lu_columns[1, GROUP](a, swaps, start, stop)
            return
        middle = start + _halves(stop - start)[0].stop
        left, right = slice(start, middle), slice(middle, stop)
        self._lu(a, swaps, start, middle)
        self.trsm(a[left, right], a[left, left], lower=True, unit=True)
        self.gemm(a[middle:, right], a[middle:, left], a[left, right], -1.0)
        self._lu(a, swaps, middle, stop)


def _halves(length: int, block: int = SMALL) -> tuple[slice, slice]:
    middle = -(-length // (2 * block)) * block
    return slice(0, middle), slice(middle, length)


PORTABLE = Routines()
