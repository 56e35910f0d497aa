"""One rank's zones of a matrix, and what every way of solving with it has in common."""

import functools
import weakref
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError
from numpy.typing import NDArray

import triga as tg
from triga import mpi
from triga.linalg.iterations import BiCGStab, Space
from triga.linalg.iterative import Convergence, ConvergenceError, Solver
from triga.linalg.operands import Dtype
from triga.linalg.tridiagonal import kernels
from triga.linalg.tridiagonal.kernels import Rows

MOST_ITERATIONS = 1000


class System:
    """A matrix of zeros, whose `rows` are to be filled. Without `comm`, one process has it all."""

    def __init__(
        self, zones: int, n: int, dtype: Dtype, comm: Any, dense: tuple[bool, bool] = (False, False)
    ) -> None:
        if comm is not None and comm.size > zones:
            raise ValueError(
                f"{comm.size} ranks cannot share {zones} zone{'s' * (zones != 1)}: "
                "each rank needs at least one"
            )
        self.zones, self.n, self.dtype = zones, n, dtype
        self.grid = mpi.Grid((zones, n), (1, 0), False, comm, ranks=(0, 1)) if comm else None
        self.own = self.grid.slices[0] if self.grid else slice(0, zones)
        self.count = self.own.stop - self.own.start
        shapes = ((self.count, n, n) if full else (self.count, n) for full in dense)
        lower, upper = (tg.zeros(shape, dtype) for shape in shapes)
        self.rows = Rows(lower, tg.zeros((self.count, n, n), dtype), upper)

    def vector(self, whole: Any = None) -> tg.Array:
        """This rank's part of a vector, or of zeros, with a ghost zone at each end."""
        x = tg.zeros((self.count + 2, self.n), self.dtype)
        if whole is not None:
            x[1:-1] = whole[self.own]
        return x

    @functools.cached_property
    def probe(self) -> tg.Array:
        """A vector with no structure, which is the same on any number of ranks."""
        kernels.scramble(x := self.vector(), self.own.start)
        return x

    def exchange(self, *vectors: tg.Array) -> None:
        if self.grid:
            self.grid.exchange(*vectors)

    def add_up(self, sums: tg.Array) -> None:
        if self.grid:
            self.grid.allreduce(sums)

    def joined(self, part: Any) -> NDArray[Any]:
        """Every rank's array, end to end."""
        part = part.numpy() if isinstance(part, tg.Array) else np.asarray(part)
        return np.concatenate(self.grid.comm.allgather(part)) if self.grid else part

    def largest(self, value: Any) -> float:
        """Of every rank's number. NaN wins."""
        return float(self.joined([value]).max())

    def multiply(self, y: tg.Array, x: tg.Array) -> None:
        self.exchange(x)
        kernels.multiply(y, self.rows, x)

    def miss(self, error: tg.Array, inverse: tg.Array, x: tg.Array, spare: tg.Array) -> Any:
        """error ← (1 - Q⁻¹ Q) x, for the diagonal blocks Q. Gives this rank's largest element."""
        kernels.multiply_blocks(spare, self.rows.diag, x)
        kernels.multiply_blocks(error, inverse, spare)
        return kernels.subtract_from(error, x)

    def largest_by_zone(self, x: tg.Array) -> NDArray[Any]:
        return np.asarray(np.abs(self.joined(x[1:-1])).max(axis=1))

    def check_finite(self) -> None:
        self.multiply(y := self.vector(), self.probe)
        if place := self.first_not_finite(y):
            raise LinAlgError(
                f"the matrix holds NaN or infinity in row {place[1]} of zone {place[0]}"
            )

    def first_not_finite(self, x: tg.Array) -> tuple[int, ...]:
        places = np.argwhere(~np.isfinite(self.joined(x[1:-1])))
        return tuple(places[0].tolist()) if len(places) else ()


class Method(ABC):
    """BiCGStab, preconditioned by an approximate inverse that a subclass makes."""

    def __init__(self, system: System) -> None:
        self.system = system
        self._solver: Solver | None = None

    @abstractmethod
    def set_up(self) -> None:
        """Makes the approximate inverse from the matrix as it is now."""

    @abstractmethod
    def apply(self, x: tg.Array, b: tg.Array) -> None:
        """x ← nearly M⁻¹ b."""

    @abstractmethod
    def advice(self) -> str:
        """For a solve that does not converge."""

    def forget_launches(self) -> None:
        """Iterations are recorded, so call this when `apply` would launch anything different."""
        self._solver = None

    def solve(
        self,
        x: tg.Array,
        b: tg.Array,
        tol: float | None,
        maxiter: int | None = None,
        *,
        from_zero: bool = True,
    ) -> Convergence:
        system = self.system
        if self._solver is None:
            space = Space(b.shape, system.dtype, system.grid)
            # A cycle would keep the inverses on the device until Python next collects.
            apply = functools.partial(type(self).apply, weakref.proxy(self))
            self._solver = Solver([BiCGStab(space, system.multiply, apply)])
        try:
            most = MOST_ITERATIONS if maxiter is None else maxiter
            return self._solver.solve(x, b, tol, most, from_zero=from_zero)
        except ConvergenceError as error:
            system.multiply(product := system.vector(), x)
            misfit = np.abs(system.joined(b[1:-1]) - system.joined(product[1:-1]))
            zone, row = np.unravel_index(misfit.argmax(), misfit.shape)
            place = f"The residual is largest in row {row} of zone {zone}"
            error.args = (f"{error}. {place}. {self.advice()}",)
            raise
