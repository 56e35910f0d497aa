"""One implicit step of the Boltzmann equation: backward Euler, by Newton's method.

A static star and a collapsing one take the same step. They differ in the mesh, the frame and the
medium that they give it, and in whether the matter answers to the collisions.
"""

import contextlib
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
from rich import filesize

import triga as tg
from triga.linalg.tridiagonal.elimination import Elimination
from triga.linalg.tridiagonal.jacobi import Jacobi
from triga.linalg.tridiagonal.system import Method, System
from triga.transport import kernels
from triga.transport.kernels import Equations, Feedback, Medium, Stride
from triga.transport.mesh import Bins, at_rest
from triga.transport.rates import SPECIES
from triga.transport.streaming import Mesh, Stencil, fill_stencil
from triga.transport.units import KM, LIGHT_SPEED

STAGES = "rates", "collisions", "jacobian", "preconditioner", "solve", "control"


class NewtonError(ArithmeticError):
    """One attempt at a step has failed."""


@contextlib.contextmanager
def timed(seconds: dict[str, float], stage: str) -> Iterator[None]:
    start = time.perf_counter()
    try:
        yield
        tg.wait()
    finally:
        seconds[stage] += time.perf_counter() - start


class Boltzmann(ABC):
    """The occupations, and all that a step needs, on the current devices. A subclass sets the mesh.

    `settings` has the keys of a problem's `[solver]`. With `comm`, the ranks share the zones.
    """

    _mesh: Mesh
    _feedback: Feedback | None = None
    _reuse = 1  # Newton's iterations that one preconditioner serves

    def __init__(self, zones: int, species: int, bins: Bins, settings: Any, comm: Any) -> None:
        self.bins, self.settings, self.seconds = bins, settings, dict.fromkeys(STAGES, 0.0)
        groups, angles = len(bins.energy), len(bins.mu)
        self.system = system = System(zones, species * groups * angles, np.dtype(float), comm)
        self.method: Method = (
            Elimination(system) if settings.method == "direct" else Jacobi(system, settings.sweeps)
        )

        shape = system.count + 2, species, groups, angles
        self._frame = at_rest(shape[0])
        self._medium = Medium(
            *(tg.zeros(shape[:3]) for _ in range(3)),
            *(tg.zeros((*shape[:3], groups)) for _ in range(3)),
        )
        self._stencil = Stencil(*(tg.zeros(shape) for _ in Stencil._fields))
        self._equations = Equations(*(tg.zeros(shape) for _ in Equations._fields))
        self._f, self._old, self._change = (system.vector() for _ in range(3))
        self._bins, self._old_bins = self._f.reshape(shape), self._old.reshape(shape)
        self._right_side: tg.Array = self._equations.right_side.reshape(self._f.shape)
        self._mean = tg.zeros(shape[:3])
        self._stride = Stride(self._old_bins, self._stencil, self._frame, math.inf)

    def newton(self, dt: float) -> tuple[list[float], int, float]:
        """Gives the residuals, relative to the peak of f, the linear iterations and that peak."""
        settings, residuals, iterations = self.settings, list[float](), 0
        while True:
            # A preconditioner suits only rows that are scaled as its own were.
            is_fresh = len(residuals) % self._reuse == 0
            worst, peak = self.linearise(dt, rescales=is_fresh)
            residual = worst / max(peak, worst) if worst else 0.0
            residuals.append(residual)
            if residual == 0 or (residual <= settings.tolerance and len(residuals) > 1):
                if peak > 1 + kernels.OVERSHOOT:
                    raise NewtonError(f"f reached {peak:.3g}, {self._worst_place(self._bins)}")
                return residuals, iterations, peak
            if not math.isfinite(residual) or len(residuals) > settings.newton_iterations:
                place = self._worst_place(self._equations.right_side)
                raise NewtonError(f"Newton's method left a residual of {residual:.1e}, {place}")
            right_side = self.assemble()
            if is_fresh:
                with self._stage("preconditioner"):
                    self.method.set_up()
            with self._stage("solve"):
                # As exact as keeps the convergence quadratic, and no more than the end needs.
                tol = min(max(residual, 0.01 * settings.tolerance / residual), 1e-3)
                iterations += self.method.solve(self._change, right_side, tol).iterations
                self._correct()

    def linearise(self, dt: float, *, rescales: bool = True) -> tuple[float, float]:
        """Evaluates the equations at the present f. Gives their residual, and the peak of f."""
        with self._stage("collisions"):
            self._stride = self._stride._replace(c_dt=LIGHT_SPEED * dt)
            self.system.exchange(self._f)
            kernels.moment(self._mean, self._bins, self._mesh.weight)
            state = self._bins, self._mean, self._stride, self._medium, self._mesh
            found = kernels.residual(self._equations, *state, rescales)
            worst, peak = self.system.joined([found]).max(axis=0).tolist()
        return worst, peak

    def assemble(self) -> tg.Array:
        """Fills the matrix for the equations as last evaluated, and gives their right side."""
        with self._stage("jacobian"):
            state = self._bins, self._stride, self._medium, self._mesh, self._feedback
            kernels.jacobian(self.system.rows, self._equations, *state)
        return self._right_side

    def _stream(self) -> None:
        """Call this whenever the mesh, the frame or the opacities have changed."""
        with self._stage("collisions"):
            fill_stencil(self._stencil, self._old_bins, self._medium, self._mesh, self._frame)

    def _correct(self) -> None:
        kernels.correct(self._f, self._change)

    @abstractmethod
    def _radius(self, zone: int) -> float:
        """In cm, for messages."""

    def _worst_place(self, bins: tg.Array) -> str:
        sizes = np.abs(self.system.joined(bins[1:-1]))
        i, s, g, j = map(int, np.unravel_index(sizes.argmax(), sizes.shape))
        zone, energy = f"zone {i} ({self._radius(i) / KM:.4g} km)", self.bins.energy[g]
        return f"in {zone}, for {SPECIES[s]} of {energy:.4g} MeV at μ = {self.bins.mu[j]:.2f}"

    def _stage(self, name: str) -> contextlib.AbstractContextManager[None]:
        return timed(self.seconds, name)


def refuse_unless_it_fits(zones: int, bins: tuple[int, int, int], ranks: int = 1) -> None:
    """`bins` are the counts of species, groups and angles."""
    n, devices = math.prod(bins), tg.devices(current=True)
    # A block and its inverse, three rates between groups, and some forty-five vectors.
    needed = 8 * -(-zones // ranks) * n * (2 * n + 3 * bins[1] // bins[2] + 45)
    if needed > (free := sum(device.free_memory for device in devices)):
        raise MemoryError(
            f"{zones:,} zones with blocks of {n:,} need up to {filesize.decimal(needed)} of "
            f"memory, but {'+'.join(device.spec for device in devices)} has "
            f"{filesize.decimal(free)} available"
        )
