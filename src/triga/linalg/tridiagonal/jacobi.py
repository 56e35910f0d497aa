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
from triga.linalg.tridiagonal.inversion import invert_blocks
from triga.linalg.tridiagonal.system import Method, System

SWEEPS = 20
GOOD_INVERSE = 1e-3  # the error that Q⁻¹ Q may have, in float32
MOST_GROWTH = 100  # of any error over all the sweeps, beyond which they do more harm than good


class Jacobi(Method):
    def __init__(self, system: System, sweeps: int = SWEEPS, weight: float | None = None) -> None:
        super().__init__(system)
        self._asked = sweeps, weight
        self.sweeps, self.weight = sweeps, weight or 1.0
        self.inverse = tg.empty(system.rows.diag.shape, np.float32)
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
        kernels.relax(x, self.inverse, b, self._weight, True)
        with tg.record() as sweep:
            self.system.exchange(x)
            kernels.remainder(self._rest, self.system.rows, x, b)
            kernels.relax(x, self.inverse, self._rest, self._weight, False)
        sweep.replay(self.sweeps - 1)

    def advice(self) -> str:
        back, probe = (self.system.joined(x[1:-1]) for x in (self._round_trip(), self.system.probe))
        errors = np.abs(back - probe)
        if errors.max() > 0.1:
            return f"The diagonal block of zone {errors.max(axis=1).argmax()} is nearly singular"
        return 'If the diagonal blocks do not dominate, try method="direct"'

    def _iteration_matrix(self, y: tg.Array, x: tg.Array) -> None:
        """y ← (1 - Q⁻¹ M) x."""
        self.system.exchange(x)
        kernels.remainder(self._rest, self.system.rows, x, self._zero)
        kernels.relax(y, self.inverse, self._rest, self._one, True)

    def _round_trip(self) -> tg.Array:
        """Q⁻¹ Q times the probe."""
        system, back = self.system, self.system.vector()
        kernels.relax(self._rest, system.rows.diag, system.probe, self._one, True)
        kernels.relax(back, self.inverse, self._rest, self._one, True)
        return back

    def _invert(self) -> None:
        system = self.system
        invert_blocks(self.inverse, system.rows.diag)
        back = self._round_trip()
        error = system.largest(kernels.largest_difference(back, system.probe))
        if not error <= GOOD_INVERSE and self.inverse.dtype != system.dtype:
            self.forget_launches()
            self._arnoldi = None
            self.inverse = tg.empty(self.inverse.shape, system.dtype)
            self._invert()
        elif not np.isfinite(error):
            system.check_finite()
            raise LinAlgError(
                f"the diagonal block of zone {system.first_not_finite(back)[0]} is singular"
            )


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
