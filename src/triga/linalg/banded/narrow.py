"""Factors a narrow band on the host, where its panels would cost more as tasks than as arithmetic.

The narrowest go to the kernels in `recurrences`, and the others to LAPACK's blocked routines, which
leave their factors in the same form. The kernels do all the substitutions.

A solve may cost less here than the probes of its condition do. So it first bounds ‖A⁻¹‖ by giving
every element of the factors the sign that makes things worst. That is exact for a discrete
Laplacian, close for a diagonally dominant matrix, and of little use once rows have been swapped.
The probes are solved for only if that bound is too large.
"""

from abc import abstractmethod
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from numpy.typing import NDArray

import triga as tg
from triga.linalg import operands, pivots
from triga.linalg.banded import recurrences
from triga.linalg.banded.band import Band, heaviest_column
from triga.linalg.banded.factors import Factors
from triga.linalg.banded.recurrences import Sides, Triangle, divide, divide_by_adjoint
from triga.linalg.blas import address_of
from triga.linalg.moves import copy
from triga.linalg.operands import Dtype, Matrix
from triga.vendor import host

# Kernels are compiled for a band's own width if it is this narrow and this long, or tridiagonal.
MOST_FIXED, LONG = 16, 10_000
LAPACK_LU, THREADED = 64, 200  # the diagonals from which LAPACK is quicker, and threads help it


class Narrow(Factors):
    def __init__(self, band: Band, dtype: Dtype) -> None:
        super().__init__(band._replace(ab=np.asarray(band.ab)), dtype)
        self._diagonals = max(band.below, band.above)
        self._is_fixed = self._diagonals <= (MOST_FIXED if self.n >= LONG else 1)
        self._lanes = 8 if np.finfo(dtype).bits == 32 else 4  # sides that are solved for together
        self._solved: NDArray[Any] | None = None

    @abstractmethod
    def _substitute(self, sides: Sides, adjoint: bool) -> None: ...

    def solve(self, b: Matrix) -> NDArray[Any]:
        bounds = np.empty(self.n, np.finfo(self.dtype).dtype)
        x = self._solve_blocks(np.asarray(b), bounds)
        self.inverse_bound = float(bounds.max())
        return x

    def divide(self, vectors: NDArray[Any], *, adjoint: bool = False) -> NDArray[Any]:
        return self._solve_blocks(vectors, None, adjoint)

    def _solved_probes(self) -> NDArray[Any]:
        if self._solved is None:
            return self._solve_block(np.zeros((self.n, 1), self.dtype), self._lanes)[:, 1:]
        return self._solved

    def _solve_blocks(
        self, b: NDArray[Any], bounds: NDArray[Any] | None, adjoint: bool = False
    ) -> NDArray[Any]:
        if b.shape[1] == 1:
            return self._solve_block(b, 1, bounds, adjoint)
        x = np.empty(b.shape[::-1], self.dtype).T
        for left in range(0, b.shape[1], self._lanes):
            some = np.s_[:, left : left + self._lanes]
            copy(
                x[some], self._solve_block(b[some], self._lanes, None if left else bounds, adjoint)
            )
        return x

    def _solve_block(
        self, b: NDArray[Any], lanes: int, bounds: NDArray[Any] | None = None, adjoint: bool = False
    ) -> NDArray[Any]:
        """The solutions for the columns of b, and for probes in the lanes that are left."""
        sides = Sides(np.empty((self.n, lanes), self.dtype), bounds, lanes)
        recurrences.load(sides, b)
        self._substitute(sides, adjoint)
        return sides.x

    def devices(self) -> AbstractContextManager[object]:
        return operands.where_it_lies(self.band.ab)

    def _triangle(self, band: NDArray[Any], lower: bool) -> Triangle:
        return Triangle(band, lower, band.shape[1] if self._is_fixed else None)

    def _lapack(self, name: str, *arguments: str | int) -> int:
        info = np.zeros(1, np.int32)
        threads = tg.hardware()[0].compute_units if self._diagonals >= THREADED else 1
        with host.threads.at_most(threads):
            host.call(name, self.dtype, *arguments, address_of(info))
        return int(info[0])


class Cholesky(Narrow):
    _factor: Triangle | None = None

    def factor(self, overwrite: bool) -> NDArray[Any]:
        """The factor as SciPy stores it, which with `overwrite` may take the band's place."""
        t = self._packed(overwrite and np.asarray(self.band.ab).flags.writeable)
        self._factorise(t, None)
        return t.band.T

    def solve_factored(self, b: Matrix) -> NDArray[Any]:
        """For a band that is the factor already."""
        self._factor = self._packed(in_place=True)
        return self.divide(np.asarray(b))

    def _packed(self, in_place: bool) -> Triangle:
        a = given = np.asarray(self.band.ab).T
        if not (in_place and a.dtype == self.dtype and a.flags.c_contiguous):
            a = np.empty(a.shape, self.dtype)
            copy(a, given)
        return self._triangle(a, lower=not self.band.above)

    def _factorise(self, t: Triangle, sides: Sides | None) -> None:
        if t.fixed:
            failed = recurrences.cholesky(t, sides)
        else:
            stored = address_of(t.band), t.width
            failed = self._lapack("pbtrf", "UL"[t.lower], self.n, self._diagonals, *stored)
            if not (failed or (is_positive := t.band[:, self.band.above].real > 0).all()):
                failed = 1 + int(is_positive.argmin())  # LAPACK lets a NaN pass
        if failed:
            raise pivots.not_positive(failed - 1)

    def _substitute(self, sides: Sides, adjoint: bool) -> None:
        """The first call factors the band, since the kernel has time to spare for one step."""
        t = self._factor or self._packed(in_place=False)
        steps = [divide, divide_by_adjoint] if t.lower else [divide_by_adjoint, divide]
        if self._factor is None:
            self._factorise(t, sides)
            self._factor, steps = t, steps[1:] if t.fixed else steps
        for step in steps:
            step(sides, t, None)


class LU(Narrow):
    def solve(self, b: Matrix) -> NDArray[Any]:
        has_swapped = self._factorise()
        if not has_swapped or b.shape[1] > 1:
            return super().solve(b)
        both, x = self._solve_block(np.asarray(b), self._lanes), np.empty(b.shape, self.dtype)
        copy(x, both)
        self._solved = both[:, 1:]
        return x

    def _factorise(self) -> bool:
        """Returns whether any rows were swapped."""
        ab, below, above, _ = self.band
        middle = below + above  # swaps can give the upper factor `below` more diagonals
        a, swaps = np.zeros((self.n, middle + below + 1), self.dtype), np.empty(self.n, np.int32)
        if below == above == 1:
            failed, has_swapped = recurrences.tridiagonal_lu(a, swaps, ab)
        else:
            copy(a[:, below:], ab.T)
            failed, has_swapped = self._eliminate(a, swaps, below, above)
        self.largest_pivot = heaviest_column(a[None, :, middle])
        if failed or not np.isfinite(self.largest_pivot):
            pivots.check_diagonal(a[:, middle], ~np.isfinite(a[:, middle]))
        lower = self._triangle(a[:, middle:], lower=True)
        upper = self._triangle(a[:, 0 if has_swapped else below : middle + 1], lower=False)
        self._factors = [(lower, swaps), (upper, None)]
        return bool(has_swapped)

    def _eliminate(self, a: NDArray[Any], swaps: NDArray[Any], below: int, above: int) -> Any:
        if below < LAPACK_LU:
            return recurrences.lu(a, swaps, below, above, below if self._is_fixed else None)
        stored = address_of(a), a.shape[1], address_of(swaps)
        failed = self._lapack("gbtrf", self.n, self.n, below, above, *stored)
        return failed, (swaps != np.arange(1, self.n + 1)).any()

    def _substitute(self, sides: Sides, adjoint: bool) -> None:
        for t, swaps in reversed(self._factors) if adjoint else self._factors:
            (divide_by_adjoint if adjoint else divide)(sides, t, swaps)
