"""The iterations of CG and BiCGStab, which are recorded once and replayed until they end.

Each solves A d = r from d = 0, for an r of length one, and trusts its own running residual. The
caller checks that against the true one.
"""

from __future__ import annotations

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

import triga as tg
from triga.linalg import vectors
from triga.linalg.operands import Dtype

if TYPE_CHECKING:
    from triga.mpi import Grid

Operator: TypeAlias = Callable[[tg.Array, tg.Array], object]
View: TypeAlias = Callable[[tg.Array], tg.Array]

LEAST_COSINE = 0.7  # for BiCGStab's ω, once a round has failed


class Vector(NamedTuple):
    whole: tg.Array  # as operators see it
    own: tg.Array  # as the vector kernels do: without halos, or else flat


class Space:
    """Vectors of one shape and type, whole or spread over the ranks of a grid.

    `own` gives a view of the elements that count. By default those are the grid's interior.
    """

    def __init__(
        self, shape: tuple[int, ...], dtype: Dtype, grid: Grid | None, own: View | None = None
    ) -> None:
        self.shape, self.dtype, self.grid = shape, dtype, grid
        self.own = own or interior(shape, grid)
        has_float64 = all(device.float64 for device in tg.hardware())
        self.real = np.dtype(np.float64 if has_float64 else np.float32)  # of sums
        self._sizes = tg.zeros(2, self.real)

    def zeros(self) -> Vector:
        return self.vector(tg.zeros(self.shape, self.dtype))

    def vector(self, whole: tg.Array) -> Vector:
        return Vector(whole, self.own(whole))

    def add_up(self, sums: tg.Array) -> None:
        if self.grid is not None:
            self.grid.allreduce(sums)

    def norm(self, v: Vector) -> float:
        """In two passes, since the squares by themselves might overflow or vanish."""
        _, largest = self._measure(v, None, 1.0)
        return largest * self._measure(v, None, largest)[0] if 0 < largest < math.inf else largest

    def distance(self, a: Vector, b: Vector, unit: float) -> float:
        return self._measure(a, b, unit)[0]

    def _measure(self, a: Vector, b: Vector | None, unit: float) -> tuple[float, float]:
        vectors.measure(self._sizes, a.own, b and b.own, unit)
        self.add_up(self._sizes)
        squares, largest = self._sizes.numpy().tolist()
        return math.sqrt(squares), largest


def interior(shape: tuple[int, ...], grid: Grid | None) -> View:
    if grid is None or not any(grid.halo):
        return lambda whole: whole.reshape(-1)
    if shape[-len(grid.local_shape) :] != grid.local_shape:
        raise ValueError(
            f"`b` has shape {shape}, but on this grid it must end in {grid.local_shape}, "
            "halos included: make it with `grid.zeros` or `grid.scatter`"
        )
    return lambda whole: whole[..., *grid.interior]


class Iteration(ABC):
    """A method, with its operators and its vectors."""

    name: str
    breakdown: str  # what it means if this method cannot go on

    def __init__(self, space: Space, apply: Operator, sums: Dtype) -> None:
        self.space, self.apply = space, apply
        self.r, self.d, self.p = space.zeros(), space.zeros(), space.zeros()
        rho, alpha, omega = (tg.zeros((), sums) for _ in range(3))
        self.scalars = vectors.Scalars(
            tg.zeros(3, sums), rho, alpha, omega, tg.zeros((), space.real), tg.zeros(4, space.real)
        )

    @abstractmethod
    def start(self, setbacks: int) -> None:
        """Chooses the first direction, given how many rounds of this solve have failed."""

    @abstractmethod
    def step(self) -> None:
        """Queues one iteration."""

    def run(self, most: int, setbacks: int) -> tuple[int, int]:
        """Iterates until the residual is down to its target. Gives the count and the status."""
        self.start(setbacks)
        self.repeat(most, until=self.scalars.progress[vectors.STATUS, ...])
        progress = self.scalars.progress.numpy()
        return int(progress[vectors.ITERATIONS]), int(progress[vectors.STATUS])

    def repeat(self, times: int, until: tg.Array | None = None) -> None:
        if self._recording is not None:
            self._recording.replay(times, until=until)
            return
        for _ in range(times):
            self.step()
            if until is not None and until:
                break

    @functools.cached_property
    def _recording(self) -> tg.Recording | None:
        try:
            with tg.record() as recording:
                self.step()
        except RuntimeError:  # an operator waits; any other error will come again when it is run
            return None
        return recording

    def _dot(self, a: Vector, b: Vector) -> None:
        vectors.dot(self.scalars.sums, a.own, b.own)
        self.space.add_up(self.scalars.sums[:1])


class ConjugateGradient(Iteration):
    name = "cg"
    breakdown = "the operator and any preconditioner must be Hermitian and positive definite"

    def __init__(self, space: Space, apply: Operator, precondition: Operator | None) -> None:
        super().__init__(space, apply, space.real)
        self.precondition = precondition
        self.q = space.zeros()
        self.z = self.r if precondition is None else self.q  # q is spent by the time z is made
        self._curvature, self._rho = (self.p, self.q), (self.r, self.z)

    def start(self, setbacks: int) -> None:
        if self.precondition is not None:
            self._precondition()
            self.scalars.rho[...] = self.scalars.sums[0, ...]
        self.p.own[...] = self.z.own

    def step(self) -> None:
        self.apply(self.q.whole, self.p.whole)
        self._dot(*self._curvature)
        vectors.cg_descend(self.scalars, self.r.own, self.q.own)
        self._precondition()
        vectors.cg_turn(self.scalars, self.d.own, self.p.own, self.z.own)

    def _precondition(self) -> None:
        if self.precondition is not None:
            self.precondition(self.z.whole, self.r.whole)
            vectors.dot(self.scalars.sums, *(vector.own for vector in self._rho))
        self.space.add_up(self.scalars.sums)


class NormalEquations(ConjugateGradient):
    """CG on A†A, in the form that keeps the residual of A itself, and so knows when to stop."""

    breakdown = "the operator must be invertible, and `adjoint` its adjoint"

    def __init__(self, space: Space, apply: Operator, adjoint: Operator) -> None:
        super().__init__(space, apply, precondition=adjoint)
        self._curvature, self._rho = (self.q, self.q), (self.z, self.z)


class BiCGStab(Iteration):
    """Preconditioned from the right, so that the residual is that of A itself."""

    name = "bicgstab"
    breakdown = "the operator is singular or far from definite, and may need a preconditioner"

    def __init__(self, space: Space, apply: Operator, precondition: Operator | None) -> None:
        super().__init__(space, apply, np.result_type(space.dtype, space.real))
        self.precondition = precondition
        self.shadow, self.v, self.t = space.zeros(), space.zeros(), space.zeros()
        self.y, self.z = (space.zeros(), space.zeros()) if precondition else (self.p, self.r)

    def start(self, setbacks: int) -> None:
        """The usual shadow residual r̂ is r, which a sparse or skew A can soon make orthogonal to
        all that follows. Starting again would end the same way, so after a setback r̂ is random,
        and ω is kept away from zero.
        """
        self.p.own[...] = self.r.own
        self.scalars.least_cosine[...] = LEAST_COSINE if setbacks else 0
        if not setbacks:
            self.shadow.own[...] = self.r.own
            return
        grid = self.space.grid
        rank, ranks = (grid.comm.rank, grid.comm.size) if grid else (0, 1)
        noise = np.random.default_rng([setbacks, rank]).standard_normal(self.shadow.own.shape)
        noise /= math.sqrt(max(noise.size, 1) * ranks)  # to a length near one, like that of r
        self.shadow.own[...] = noise.astype(self.space.dtype)
        self._dot(self.shadow, self.r)
        self.scalars.rho[...] = self.scalars.sums[0, ...]

    def step(self) -> None:
        s, r, t, v = self.scalars, self.r.own, self.t.own, self.v.own
        if self.precondition is not None:
            self.precondition(self.y.whole, self.p.whole)
        self.apply(self.v.whole, self.y.whole)
        self._dot(self.shadow, self.v)
        vectors.bicg_descend(s, r, v)

        if self.precondition is not None:
            self.precondition(self.z.whole, self.r.whole)
        self.apply(self.t.whole, self.z.whole)
        vectors.bicg_project(s, t, r)
        self.space.add_up(s.sums)
        z = None if self.z is self.r else self.z.own
        vectors.bicg_stabilise(s, self.d.own, r, self.y.own, z, t, self.shadow.own)
        self.space.add_up(s.sums)
        vectors.bicg_turn(s, self.p.own, r, v)
