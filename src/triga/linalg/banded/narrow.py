"""Factors a narrow band on the host, where its panels would cost more as tasks than as arithmetic.

The narrowest go to the kernels in `recurrences`, and the others to LAPACK's blocked routines, which
leave their factors in the same form. The kernels do all the substitutions.
"""

from abc import abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from triga.linalg import operands, pivots
from triga.linalg.banded import recurrences
from triga.linalg.banded.band import Band, copy, heaviest_column
from triga.linalg.banded.factors import Factors
from triga.linalg.banded.recurrences import Sides, divide, divide_by_adjoint
from triga.linalg.blas import address_of
from triga.linalg.on_host import HOST
from triga.linalg.operands import Dtype, Matrix

LANES = 8  # right sides that go through the factors together
MOST_FIXED = 4  # diagonals beside the main one, for kernels that are compiled for their number
LAPACK_CHOLESKY, LAPACK_LU = 24, 64  # the numbers of them from which LAPACK is the quicker


class Narrow(Factors):
    def __init__(self, band: Band, dtype: Dtype) -> None:
        super().__init__(band._replace(ab=np.asarray(band.ab)), dtype)
        self._is_fixed = max(band.below, band.above) <= MOST_FIXED

    @abstractmethod
    def _factor(self) -> None: ...

    @abstractmethod
    def _substitute(self, sides: Sides, adjoint: bool = False) -> None: ...

    def solve(self, b: Matrix) -> NDArray[Any]:
        b = np.asarray(b)
        with operands.where_it_lies(b):
            self._factor()
            bounds = np.ones(self.n, np.finfo(self.dtype).dtype)
            x = self._divide(b, bounds)
        self.inverse_bound = float(bounds.max())
        return x

    def divide(self, vectors: NDArray[Any], *, adjoint: bool = False) -> NDArray[Any]:
        with operands.where_it_lies(vectors):
            return self._divide(vectors, None, adjoint)

    def _divide(
        self, b: NDArray[Any], bounds: NDArray[Any] | None, adjoint: bool = False
    ) -> NDArray[Any]:
        if b.shape[1] == 1:
            x = b.astype(self.dtype, order="C")
            self._substitute(Sides(x, bounds, 1), adjoint)
            return x
        x, block = np.empty(b.shape, self.dtype), np.zeros((self.n, LANES), self.dtype)
        for left in range(0, b.shape[1], LANES):
            part = x[:, left : left + LANES]
            copy(block[:, : part.shape[1]], b[:, left : left + LANES])
            self._substitute(Sides(block, None if left else bounds, LANES), adjoint)
            copy(part, block)
        return x

    def _solved_probes(self) -> NDArray[Any]:
        block = np.empty((self.n, LANES), self.dtype)
        with operands.where_it_lies(block):
            recurrences.draw_uniform(block)
            self._substitute(Sides(block, None, LANES))
        return block

    def _fixed(self, t: NDArray[Any]) -> int | None:
        return t.shape[1] if self._is_fixed else None

    def _lapack(self, name: str, *arguments: Any) -> int:
        info = np.zeros(1, np.int32)
        HOST.call(name, self.dtype, *arguments, address_of(info))
        return int(info[0])


class Cholesky(Narrow):
    def factor(self, overwrite: bool) -> NDArray[Any]:
        """The factor as SciPy stores it, which with `overwrite` may take the band's place."""
        with operands.where_it_lies(self.band.ab):
            self._factor(overwrite)
        return self._triangle.T

    def solve_factored(self, b: Matrix) -> NDArray[Any]:
        """For a band that is the factor already."""
        with operands.where_it_lies(self.band.ab):
            self._pack(in_place=True)
        return self.divide(np.asarray(b))

    def _pack(self, in_place: bool) -> None:
        self._triangle = given = np.asarray(self.band.ab).T
        if not (in_place and given.dtype == self.dtype and given.flags.c_contiguous):
            self._triangle = np.empty(given.shape, self.dtype)
            copy(self._triangle, given)

    def _factor(self, overwrite: bool = False) -> None:
        self._pack(overwrite)
        t, lower = self._triangle, not self.band.above
        width = t.shape[1]
        if width <= LAPACK_CHOLESKY:
            failed = recurrences.cholesky(t, lower, self._fixed(t))
        else:
            failed = self._lapack("pbtrf", "UL"[lower], self.n, width - 1, address_of(t), width)
            if not (failed or (is_positive := t[:, self.band.above].real > 0).all()):
                failed = 1 + int(is_positive.argmin())  # LAPACK lets a NaN pass
        if failed:
            raise pivots.not_positive(failed - 1)

    def _substitute(self, sides: Sides, adjoint: bool = False) -> None:
        t, steps = self._triangle, [divide, divide_by_adjoint]
        if self.band.above:
            t, sides, steps = t[::-1, ::-1], sides.reversed(), steps[::-1]
        for step in steps:
            step(sides, t, None, self._fixed(t))


class LU(Narrow):
    def _factor(self) -> None:
        ab, below, above, _ = self.band
        width = 2 * below + above + 1  # swaps can give the upper factor `below` more diagonals
        a, swaps = np.zeros((self.n, width), self.dtype), np.empty(self.n, np.int32)
        copy(a[:, below:], ab.T)
        if below < LAPACK_LU:
            failed = recurrences.lu(a, swaps, below, (width, below) if self._is_fixed else None)
        else:
            sizes = self.n, self.n, below, above
            failed = self._lapack("gbtrf", *sizes, address_of(a), width, address_of(swaps))
        diagonal = a[:, below + above]
        self.largest_pivot = heaviest_column(diagonal[None])
        if failed or not np.isfinite(self.largest_pivot):
            pivots.check_diagonal(diagonal, ~np.isfinite(diagonal))
        self._lower, self._upper = a[:, below + above :], a[::-1, below + above :: -1]
        self._swaps = swaps

    def _substitute(self, sides: Sides, adjoint: bool = False) -> None:
        factors = [(sides, self._lower, self._swaps), (sides.reversed(), self._upper, None)]
        for its_sides, t, swaps in reversed(factors) if adjoint else factors:
            (divide_by_adjoint if adjoint else divide)(its_sides, t, swaps, self._fixed(t))
