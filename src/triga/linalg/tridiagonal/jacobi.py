"""The preconditioner: weighted block-Jacobi sweeps, x ← x + ω Q⁻¹ (b - M x), from x = 0.

Q is the block diagonal of M. A sweep's time is that of reading blocks, and three things shorten it:

- Q cancels. A sweep is x ← (1 - ω) x + ω Q⁻¹ (b - (M - Q) x), which reads only the inverses.
- A zone needs only its two neighbours. Given their iterates k - 1 and k, it makes its own k and
  k + 1 with one reading of its inverse. So even and odd zones take turns, and leap over each other.
- The inverses are kept in float32 wherever that proves accurate. The arithmetic stays in the
  matrix's own precision, so the sweeps are still one linear map, and the answer is no less exact.
"""

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError
from numpy.typing import NDArray

import triga as tg
from triga.linalg.tridiagonal import kernels
from triga.linalg.tridiagonal.arnoldi import Arnoldi
from triga.linalg.tridiagonal.inversion import invert_blocks, suits_lapack
from triga.linalg.tridiagonal.system import Method, System

SWEEPS = 20
GOOD_INVERSE = 0.01  # the part of a vector that 1 - Q⁻¹ Q may leave, with Q⁻¹ in float32
MOST_GROWTH = 100  # of any error over all the sweeps, beyond which they do more harm than good


class Jacobi(Method):
    def __init__(self, system: System, sweeps: int = SWEEPS, weight: float | None = None) -> None:
        super().__init__(system)
        self._asked = sweeps, weight
        self.sweeps, self.weight = sweeps, weight or 1.0
        zones, n = system.count, system.n
        if suits_lapack(n):
            width = (tg.hardware()[0].vector_bytes or 16) // system.dtype.itemsize
            self.inverse = tg.empty((zones, -(-n // width), n, width), np.float32)
        else:
            self.inverse = tg.empty((zones, n, n), np.float32)
        self._weights = tg.zeros(4, system.dtype)  # 0, ω, ω, 0
        self._rest = tg.empty((zones, n, 2), system.dtype)
        self._spare, self._error = system.vector(), system.vector()
        self._arnoldi: Arnoldi | None = None

    def set_up(self) -> None:
        self._invert()
        sweeps, weight = self._asked
        if weight is None:
            assert self._arnoldi is not None
            weight, radius = best_weight(self._arnoldi.ritz_values())
            if not radius <= MOST_GROWTH ** (1 / sweeps):
                self.system.check_finite()
                sweeps, weight = 1, 1.0
        if sweeps != self.sweeps:
            self.forget_launches()
        self.sweeps, self.weight = sweeps, weight
        self._weights[1:3] = weight

    def apply(self, x: tg.Array, b: tg.Array) -> None:
        system, iterates = self.system, (self._spare, x)

        def turn(number: int, weights: tg.Array) -> None:
            system.exchange(*iterates)
            first = (number + system.own.start) % 2
            kernels.sweep_twice(iterates, self._rest, system.rows, self.inverse, b, weights, first)

        # Turn k makes iterates k and k + 1. A weight of zero leaves out the first and the last.
        x[...] = self._spare[...] = 0
        turn(0, self._weights[:2])
        both = self._weights[1:3]
        for number in range(1, self.sweeps):
            turn(number, both)
        turn(self.sweeps, self._weights[2:])

    def advice(self) -> str:
        if self.inverse.dtype == self.system.dtype:
            self._miss(self._error, self.system.probe)
            errors = self.system.largest_by_zone(self._error)
            if errors.max() > 0.1:
                return f"The diagonal block of zone {errors.argmax()} is nearly singular"
        return "If the diagonal blocks do not dominate, try the direct method"

    def _iteration_matrix(self, y: tg.Array, x: tg.Array) -> None:
        """y ← (1 - Q⁻¹ M) x."""
        self.system.exchange(x)
        kernels.multiply_neighbours(self._spare, self.system.rows, x)
        kernels.multiply_blocks(y, self.inverse, self._spare)

    def _miss(self, error: tg.Array, x: tg.Array) -> float:
        """How far the inverses are out on x, over all ranks. But for rounding it is zero."""
        return self.system.largest(self.system.miss(error, self.inverse, x, self._spare))

    def _invert(self) -> None:
        system, error = self.system, self._error
        invert_blocks(self.inverse, system.rows.diag)
        self._arnoldi = self._arnoldi or Arnoldi(system, self._iteration_matrix)  # in the meantime
        size = self._miss(error, system.probe)
        if self.inverse.dtype != system.dtype:
            # Unknowns of unlike scales swell the error, but not the rate at which it shrinks.
            rate = size if size <= GOOD_INVERSE else self._miss(system.vector(), error) / size
            if not rate <= GOOD_INVERSE:
                self.forget_launches()
                self._arnoldi, self.inverse = None, tg.empty(self.inverse.shape, system.dtype)
                self._invert()
        elif not np.isfinite(size):
            system.check_finite()
            zone, _ = system.first_not_finite(error)
            raise LinAlgError(f"the diagonal block of zone {zone} is singular")


def best_weight(estimates: NDArray[Any]) -> tuple[float, float]:
    """The ω up to 1 that makes the spectral radius of 1 - ω Q⁻¹ M least, and that radius.

    The estimates are of the eigenvalues λ of 1 - Q⁻¹ M. For a block-tridiagonal M these come in
    pairs ±λ, so both are counted, and the choice depends less on where Arnoldi started.
    """
    if not np.isfinite(estimates).all():
        return 1.0, np.inf
    theta = 1 - np.concatenate([estimates, -estimates])
    weights = np.linspace(1, 0.05, 96)
    radii = np.abs(1 - np.outer(weights, theta)).max(axis=1)
    best = radii.argmin() if radii.min() < 1 else 0  # if none converges, damping only does less
    return float(weights[best]), float(radii[best])
