"""The preconditioner: weighted block-Jacobi sweeps, x ← x + ω Q⁻¹ (b - M x), from x = 0.

Q is the block diagonal of M, and cancels: a sweep is x ← (1 - ω) x + ω Q⁻¹ (b - (M - Q) x). So it
reads the inverses and never the blocks. Its time is that of reading them, so they are kept in
float32 wherever that proves accurate. The arithmetic stays in the matrix's own precision, so the
sweeps are still one linear map, and the answer is no less exact.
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
            width = (tg.devices(current=True)[0].vector_bytes or 16) // system.dtype.itemsize
            self.inverse = tg.empty((zones, -(-n // width), n, width), np.float32)
        else:
            self.inverse = tg.empty((zones, n, n), np.float32)
        self._relax = kernels.relax_strips if suits_lapack(n) else kernels.relax
        self._weight, self._one = (tg.full((), 1, system.dtype) for _ in range(2))
        self._rest, self._zero = system.vector(), system.vector()
        self._arnoldi: Arnoldi | None = None

    def set_up(self) -> None:
        self._invert()
        sweeps, weight = self._asked
        if weight is None:
            self._arnoldi = self._arnoldi or Arnoldi(self.system, self._iteration_matrix)
            weight, radius = best_weight(self._arnoldi.ritz_values())
            if not radius <= MOST_GROWTH ** (1 / sweeps):
                self.system.check_finite()
                sweeps, weight = 1, 1.0
        if sweeps != self.sweeps:
            self.forget_launches()
        self.sweeps, self.weight = sweeps, weight
        self._weight[...] = weight

    def apply(self, x: tg.Array, b: tg.Array) -> None:
        self._relax(x, self.inverse, b, self._weight, True)
        with tg.record() as sweep:
            self.system.exchange(x)
            kernels.remainder(self._rest, self.system.rows, x, b)
            self._relax(x, self.inverse, self._rest, self._weight, False)
        sweep.replay(self.sweeps - 1)

    def advice(self) -> str:
        if self.inverse.dtype == self.system.dtype:
            errors = np.abs(self.system.joined(self._misses(self.system.probe)[0][1:-1])).max(
                axis=1
            )
            if errors.max() > 0.1:
                return f"The diagonal block of zone {errors.argmax()} is nearly singular"
        return "If the diagonal blocks do not dominate, try the direct method"

    def _iteration_matrix(self, y: tg.Array, x: tg.Array) -> None:
        """y ← (1 - Q⁻¹ M) x."""
        self.system.exchange(x)
        kernels.remainder(self._rest, self.system.rows, x, self._zero)
        self._relax(y, self.inverse, self._rest, self._one, True)

    def _misses(self, x: tg.Array) -> tuple[tg.Array, float]:
        """(1 - Q⁻¹ Q) x, which but for rounding is zero, and its largest element."""
        system, error = self.system, self.system.vector()
        kernels.relax(self._rest, system.rows.diag, x, self._one, True)
        self._relax(error, self.inverse, self._rest, self._one, True)
        return error, system.largest(kernels.subtract_from(error, x))

    def _invert(self) -> None:
        system = self.system
        invert_blocks(self.inverse, system.rows.diag)
        error, size = self._misses(system.probe)
        if self.inverse.dtype != system.dtype:
            # Unknowns of unlike scales swell the error, but not the rate at which it shrinks.
            if not (size <= GOOD_INVERSE or self._misses(error)[1] / size <= GOOD_INVERSE):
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
    return float(weights[radii.argmin()]), float(radii.min())
