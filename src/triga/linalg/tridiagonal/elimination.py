"""The direct method: block elimination from the first zone to the last, and substitution back.

With rows A x₋ + B x + C x₊, each zone's Schur complement is S = B - A S₋⁻¹ C₋. Pivots are chosen
within blocks, never between them, so the result is checked and refined like any other. Zones follow
one another, and so do ranks: they share the memory, but not the time.
"""

import math
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError
from numpy.typing import NDArray

import triga as tg
from triga.linalg import condition
from triga.linalg.tridiagonal import inversion, kernels
from triga.linalg.tridiagonal.inversion import Shape
from triga.linalg.tridiagonal.kernels import Array, Rows, from_neighbours, row_times
from triga.linalg.tridiagonal.system import Method, System


class Elimination(Method):
    def __init__(self, system: System) -> None:
        super().__init__(system)
        self.inverse = tg.zeros(system.rows.diag.shape, system.dtype)  # of each S
        self._rest = tg.zeros(system.n, system.dtype)
        self._rank = system.grid.coordinates[0] if system.grid else 0
        self._ranks = system.grid.ranks[0] if system.grid else 1

    def set_up(self) -> None:
        system = self.system
        carry = tg.zeros((1, system.n, system.n), system.dtype)  # S₋⁻¹ C₋
        for turn in range(self._ranks):
            if turn == self._rank:
                self._eliminate(carry[0])
            if system.grid and turn + 1 < self._ranks:
                carry[...] = system.grid.comm.bcast(carry.numpy(), root=turn)

        kernels.multiply_blocks(y := system.vector(), self.inverse, system.probe)
        if place := system.first_not_finite(y):
            system.check_finite()
            raise LinAlgError(
                f"the block of zone {place[0]} is singular, once the zones before it are eliminated"
            )

    def apply(self, x: tg.Array, b: tg.Array) -> None:
        system = self.system
        size, _ = inversion.choose_shape(system.n, system.dtype)
        x[...] = 0
        for backwards in (False, True):
            for turn in range(self._ranks)[:: -1 if backwards else 1]:
                if turn == self._rank:
                    substitute[1, size](x, self._rest, self.inverse, system.rows, b, backwards)
                system.exchange(x)

    def estimate_condition(self) -> float:
        """A lower bound on the condition number in the ∞-norm: ‖M‖ ‖M⁻¹ g‖, for some g within ±1.

        The first g is random. If that comes near the limit, the second is the signs of its
        solution, which lie along the direction that M⁻¹ magnifies most if M is anywhere near
        symmetric.
        """
        system, y = self.system, self.system.vector()
        norm = system.largest(kernels.largest_row(system.rows))

        def solved(g: tg.Array) -> NDArray[Any]:
            self.apply(y, g)
            return system.joined(y[1:-1])

        first = solved(system.probe)
        bound = norm * float(np.abs(first).max())
        if bound < condition.limit(system.dtype) < bound * first.size * condition.MARGIN:
            bound = max(bound, norm * float(np.abs(solved(system.vector(np.sign(first)))).max()))
        return math.inf if math.isnan(bound) else bound

    def advice(self) -> str:
        return "The matrix is nearly singular, or needs pivots from beyond its diagonal blocks"

    def _eliminate(self, carry: tg.Array) -> None:
        rows, n, dtype = self.system.rows, self.system.n, self.system.dtype
        if n <= inversion.SMALL or len(tg.hardware()) > 1:
            size, shape = inversion.choose_shape(n, dtype)
            eliminate_all[1, size](self.inverse, carry, tg.empty(n, np.int32), rows, shape)
            return
        if inversion.suits_lapack(n):
            try:
                eliminate_with_lapack(self.inverse, last := carry.copy(), rows)
            except LinAlgError:
                self.inverse[...] = 0  # and go again zone by zone, which shows the singular one
            else:
                carry[...] = last
                return
        schur = tg.empty((1, n, n), dtype)
        for i in range(self.system.count):
            form_schur(schur[0], rows.diag[i], rows.lower[i], carry)
            inversion.invert_blocks(self.inverse[i : i + 1], schur)
            form_carry(carry, self.inverse[i], rows.upper[i])


def times(left: Array, right: Array, c: int, r: int) -> Array:
    """Row r and column c of the product of two blocks."""
    return left[c, r] * right[c] if right.ndim == 1 else row_times(left, r, right[c])


@tg.kernel
def form_schur(schur: Array, diag: Array, lower: Array, carry: Array) -> None:
    for c, r in tg.parallel(*schur.shape):
        schur[c, r] = diag[c, r] - times(lower, carry, c, r)


@tg.kernel
def form_carry(carry: Array, inverse: Array, upper: Array) -> None:
    for c, r in tg.parallel(*carry.shape):
        carry[c, r] = times(inverse, upper, c, r)


@tg.kernel
def eliminate_with_lapack(inverse: Array, carry: Array, m: Rows) -> int:
    """All zones in one call. It returns their count, so that the caller waits for any error."""
    schur = np.empty_like(carry)
    for i in range(len(inverse)):
        form_schur(schur, m.diag[i], m.lower[i], carry)
        inverse[i] = np.linalg.inv(schur)
        form_carry(carry, inverse[i], m.upper[i])
    return len(inverse)


@tg.kernel(checked=False)
def eliminate_all(inverse: Array, carry: Array, swaps: Array, m: Rows, shape: Shape) -> None:
    """The same in one launch of one group, for where launches would cost more than the work."""
    n = len(carry)
    rows = range(tg.local_id(0), n, tg.local_size(0))
    for i in range(len(inverse)):
        for r in rows:
            for c in range(n):
                inverse[i, c, r] = m.diag[i, c, r] - times(m.lower[i], carry, c, r)
        inversion.invert(inverse[i], swaps, shape)
        for r in rows:
            for c in range(n):
                carry[c, r] = times(inverse[i], m.upper[i], c, r)
        tg.barrier()


@tg.kernel
def substitute(x: Array, rest: Array, inverse: Array, m: Rows, b: Array, backwards: bool) -> None:
    """x ← S⁻¹ (b - A x₋ - C x₊), zone by zone. Forwards from zero and then back, it is exact."""
    zones, rows = len(inverse), range(tg.local_id(0), len(rest), tg.local_size(0))
    for step in range(zones):
        i = zones - 1 - step if backwards else step
        for r in rows:
            rest[r] = b[i + 1, r] - from_neighbours(m, i, r, x)
        tg.barrier()
        for r in rows:
            x[i + 1, r] = row_times(inverse[i], r, rest)
        tg.barrier()
