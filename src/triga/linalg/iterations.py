"""What a Krylov method keeps between solves: its vectors, and its operator's products on those."""

from __future__ import annotations

import contextlib
import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

import triga as tg
from triga.linalg import krylov, vectors
from triga.linalg.krylov import Product
from triga.linalg.operands import Dtype

if TYPE_CHECKING:
    from triga.mpi import Grid

Operator: TypeAlias = Callable[[tg.Array, tg.Array], object]
View: TypeAlias = Callable[[tg.Array], tg.Array]
Outcome: TypeAlias = tuple[int, bool]  # the iterations, and whether the method broke down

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
        self.shape, self.dtype, self.own = shape, dtype, own or interior(shape, grid)
        self.grid = grid if grid is not None and grid.comm.size > 1 else None
        has_float64 = all(device.float64 for device in tg.hardware())
        self.real = np.dtype(np.float64 if has_float64 else np.float32)  # of sums

    def zeros(self) -> Vector:
        return self.vector(tg.zeros(self.shape, self.dtype))

    def vector(self, whole: tg.Array) -> Vector:
        return Vector(whole, self.own(whole))

    def norm(self, v: Vector) -> float:
        """In two passes, since the squares by themselves might overflow or vanish."""
        _, largest = self._measure(v, None, 1.0)
        return largest * self._measure(v, None, largest)[0] if 0 < largest < math.inf else largest

    def distance(self, a: Vector, b: Vector, unit: float) -> float:
        return self._measure(a, b, unit)[0]

    def _measure(self, a: Vector, b: Vector | None, unit: float) -> tuple[float, float]:
        sizes = vectors.measure(self.real.type(0), a.own, b and b.own, unit)
        squares, largest = vectors.add_up(self.grid, *sizes)
        return math.sqrt(squares), float(largest)


def interior(shape: tuple[int, ...], grid: Grid | None) -> View:
    if grid is None or not any(grid.halo):
        return lambda whole: whole.reshape(-1)
    if shape[-len(grid.local_shape) :] != grid.local_shape:
        raise ValueError(
            f"`b` has shape {shape}, but on this grid it must end in {grid.local_shape}, "
            "halos included: make it with `grid.zeros` or `grid.scatter`"
        )
    return lambda whole: whole[..., *grid.interior]


class Called(NamedTuple):
    """Stands for the recording of a product that cannot be recorded."""

    replay: Callable[[], object]
    can_join_kernel: bool = False


def product(operator: Operator, out: Vector, x: Vector) -> Product:
    try:
        with tg.record() as recording:
            operator(out.whole, x.whole)
    except RuntimeError:  # the operator waits; any other error will come again when it is run
        return Called(functools.partial(operator, out.whole, x.whole))
    return recording


class Iteration(ABC):
    """A method, with its operators and its vectors."""

    name: str
    breakdown: str  # what it means if this method cannot go on

    def __init__(self, space: Space, apply: Operator, precondition: Operator | None) -> None:
        self.space, self.apply, self.precondition = space, apply, precondition
        self.d, self.r, self.p, self.q = (space.zeros() for _ in range(4))
        # As scalars, they would keep a GPU from using the graph that it made in the last solve.
        self._limits = tg.zeros(2, space.real)

    @abstractmethod
    def run(self, target: float, most: int, setbacks: int) -> Outcome:
        """Iterates until ‖r‖ is down to the target, given how many rounds of this solve have
        failed."""

    def _iterate(self, method: tg.Kernel, products: Sequence[Product], *arguments: Any) -> Outcome:
        compiled: Callable[..., Outcome] = method
        plain: Callable[..., Outcome] = method.py_func
        if all(each is None or each.can_join_kernel for each in products):
            with contextlib.suppress(MemoryError):  # one at a time, its launches may still fit
                return compiled(*arguments, self.space.grid)
        with np.errstate(all="ignore"):
            return plain(*arguments, self.space.grid)

    def _limited(self, target: float, most: int) -> tg.Array:
        vectors.set_both(self._limits, target, float(most))
        return self._limits


class ConjugateGradient(Iteration):
    name = "cg"
    breakdown = "the operator and any preconditioner must be Hermitian and positive definite"
    is_normal = False

    @functools.cached_property
    def _products(self) -> tuple[Product, Product | None]:
        apply = product(self.apply, self.q, self.p)
        return apply, self.precondition and product(self.precondition, self.q, self.r)

    def run(self, target: float, most: int, setbacks: int) -> Outcome:
        v = krylov.CgVectors(self.d.own, self.r.own, self.p.own, self.q.own)
        settings = self.is_normal, self._limited(target, most), self.space.real.type(0)
        products = self._products
        return self._iterate(krylov.conjugate_gradients, products, v, *products, *settings)


class NormalEquations(ConjugateGradient):
    """CG on A†A, for which A† is given in place of a preconditioner."""

    breakdown = "the operator must be invertible, and `adjoint` its adjoint"
    is_normal = True


class BiCGStab(Iteration):
    name = "bicgstab"
    breakdown = "the operator is singular or far from definite, and may need a preconditioner"

    def __init__(self, space: Space, apply: Operator, precondition: Operator | None) -> None:
        super().__init__(space, apply, precondition)
        self.t, self.shadow = space.zeros(), space.zeros()
        self.y, self.z = (space.zeros() if precondition else None for _ in range(2))

    @functools.cached_property
    def _products(self) -> tuple[tuple[Product, ...], tuple[Product, ...]]:
        y, z, m = self.y or self.p, self.z or self.r, self.precondition
        apply = product(self.apply, self.q, y), product(self.apply, self.t, z)
        return apply, (product(m, y, self.p), product(m, z, self.r)) if m else ()

    def run(self, target: float, most: int, setbacks: int) -> Outcome:
        """The usual shadow residual r̂ is r, which a sparse or skew A can soon make orthogonal to
        all that follows. Starting again would end the same way, so after a setback r̂ is random,
        and ω is kept away from zero.
        """
        self.shadow.own[...] = self._noise(setbacks) if setbacks else self.r.own
        every = self.d, self.r, self.p, self.q, self.t, self.shadow, self.y, self.z
        v = krylov.BicgVectors(*(each and each.own for each in every))
        zero = np.result_type(self.space.dtype, self.space.real).type(0)
        settings = LEAST_COSINE if setbacks else 0.0, self._limited(target, most), zero
        apply, precondition = self._products
        method = krylov.stabilised_biconjugate_gradients
        return self._iterate(
            method, apply + precondition, v, apply, precondition or None, *settings
        )

    def _noise(self, seed: int) -> Any:
        """Of a length near one, like that of r."""
        grid = self.space.grid
        rank, ranks = (grid.comm.rank, grid.comm.size) if grid else (0, 1)
        noise = np.random.default_rng([seed, rank]).standard_normal(self.shadow.own.shape)
        return (noise / math.sqrt(max(noise.size, 1) * ranks)).astype(self.space.dtype)
