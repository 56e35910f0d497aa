"""What every factorisation of a band offers, and the judging of its condition.

The dense solvers compare the 1-norms of the probes' solutions with the limit, which can overstate
‖A⁻¹‖ by a factor of n. A band may have millions of rows, so here the probes bound the ∞-norm
instead, which loses only √n. Let r be the row of A⁻¹ with the largest 1-norm, which is at most
√n ‖r‖₂. A probe g is uniform in a cube, and no section of a unit cube has an area above √2 (Ball's
theorem). So the chance that |r g| is below ‖r‖₂ / (√2 m) is at most 1 / m, and the margin m is
chosen to make it 2⁻³² for all the probes together. A complex r costs another √2.
"""

import math
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from numpy.typing import NDArray

from triga.linalg import condition
from triga.linalg.banded.band import Band, heaviest_column
from triga.linalg.operands import Dtype, Matrix


class Factors(ABC):
    """Cholesky's factor of a Hermitian band, or else LU's with partial pivoting."""

    largest_pivot = 0.0  # zero will do where none can be above the norm, as in Cholesky's method
    inverse_bound = math.inf  # on ‖A⁻¹‖∞, if `solve` has found one on its way

    def __init__(self, band: Band, dtype: Dtype) -> None:
        self.band, self.dtype, self.n = band, dtype, band.n

    @abstractmethod
    def solve(self, b: Matrix) -> Matrix:
        """Factor the band, and solve for the columns of b. Raises if a pivot is bad."""

    @abstractmethod
    def divide(self, vectors: NDArray[Any], *, adjoint: bool = False) -> NDArray[Any]:
        """Solve for more right sides, after `solve`."""

    @abstractmethod
    def _solved_probes(self) -> NDArray[Any]: ...

    def devices(self) -> AbstractContextManager[object]:
        """The context in which the other methods must be called."""
        return nullcontext()

    def warn_if_singular(self, bound: float, stacklevel: int) -> bool:
        """As the dense solvers do, given an upper bound on the norm. Says whether it warned."""
        limit, bound = condition.limit(self.dtype), max(bound, self.largest_pivot)
        if bound * self.inverse_bound < limit:
            return False
        solved = self._solved_probes()
        margin = 2 ** (32 / solved.shape[1])
        likely = 2 * margin * math.sqrt(self.n) * heaviest_column(solved.T)
        if bound * likely < limit:
            return False
        norm = float(self.band.norms().max())
        reach = max(norm, self.largest_pivot)
        if reach * min(likely, self.inverse_bound) < limit:
            return False
        return condition.judge(norm, reach, solved, self.divide, stacklevel + 1)
