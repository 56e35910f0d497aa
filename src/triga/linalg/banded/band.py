"""A band matrix as SciPy stores it, and what can be told of it without factoring it."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import triga as tg
from triga.linalg import operands
from triga.linalg.kernels import magnitude
from triga.linalg.operands import Matrix


class Band(NamedTuple):
    """a[i, j] is ab[above + i - j, j]. The corners of `ab` that no such pair reaches are unused."""

    ab: Matrix
    below: int  # how many diagonals are stored on each side of the main one
    above: int
    is_hermitian: bool = False  # then one side is stored, and stands for both

    @property
    def n(self) -> int:
        return int(self.ab.shape[1])

    def trimmed(self) -> "Band":
        """Without the diagonals that lie wholly outside the matrix."""
        below, above = min(self.below, self.n - 1), min(self.above, self.n - 1)
        if (below, above) == (self.below, self.above):
            return self
        rows = slice(self.above - above, self.above + below + 1)
        return Band(self.ab[rows], below, above, self.is_hermitian)

    def norms(self) -> NDArray[Any]:
        """The 1-norms of the rows and of the columns. Each is NaN if an element is not finite."""
        norms = operands.zeros((2, self.n), np.finfo(self.ab.dtype).dtype, self.ab)
        with operands.where_it_lies(self.ab):
            _norms(norms, self.ab, self.above, self.is_hermitian)
        return np.asarray(norms)


def heaviest_column(a: Matrix) -> float:
    """Between the 1-norm and √2 times it. It is infinite if an element is not finite."""
    with operands.where_it_lies(a):
        return float(_heaviest_column(a))


def is_finite(a: Matrix) -> bool:
    with operands.where_it_lies(a):
        return bool(np.isfinite(a).all())


@tg.kernel(checked=False)
def _heaviest_column(a: NDArray[Any]) -> Any:
    """In loops, since a kernel with temporaries takes longer to launch."""
    heaviest = zero = abs(a.dtype.type(0))
    for j in tg.parallel(a.shape[1]):
        total = zero
        for i in range(len(a)):
            total += abs(a[i, j].real) + abs(a[i, j].imag)
        heaviest = max(heaviest, total if total < np.inf else zero + np.inf)
    return heaviest


@tg.kernel(checked=False)
def _norms(norms: NDArray[Any], ab: NDArray[Any], above: int, is_hermitian: bool) -> None:
    n = ab.shape[1]
    for j in tg.parallel(n):
        of_row = of_column = norms.dtype.type(0)
        for k in range(len(ab)):
            if k != above and 0 <= j + above - k < n:
                of_row += magnitude(ab[k, j + above - k], norms)
            if k != above and 0 <= j + k - above < n:
                of_column += magnitude(ab[k, j], norms)
        diagonal = magnitude(ab[above, j], norms)
        if is_hermitian:
            of_row = of_column = of_row + of_column
            diagonal = magnitude(ab[above, j].real, norms)
        norms[0, j], norms[1, j] = of_row + diagonal, of_column + diagonal
