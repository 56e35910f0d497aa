"""Steps in time: backward Euler, by Newton's method, in steps that follow an estimate of the error.

Everything of the problem's size is made on the device and stays there until `finish`.
"""

import contextlib
import math
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError
from numpy.typing import NDArray
from rich import filesize

import triga as tg
from triga import mpi
from triga.linalg.tridiagonal.elimination import Elimination
from triga.linalg.tridiagonal.jacobi import Jacobi
from triga.linalg.tridiagonal.system import Method, System
from triga.transport import kernels, star
from triga.transport.kernels import Equations, Medium
from triga.transport.mesh import Geometry
from triga.transport.problem import Problem
from triga.transport.rates import MODELS, SPECIES, Rate, Rates
from triga.transport.result import Result, Step
from triga.transport.units import ERG_PER_MEV, KM, LIGHT_SPEED, STATE_DENSITY

STAGES = "rates", "collisions", "jacobian", "preconditioner", "solve", "control"
FAINT = 0.01  # of the peak of f: below this, a step's error counts as absolute and not relative
MOST_FAILURES = 10  # in a row, each of which cuts the step to a quarter


class NewtonError(ArithmeticError):
    """One attempt at a step has failed."""


class Solver:
    """A problem's initial state on the current devices, with its zones spread over the ranks."""

    def __init__(self, problem: Problem, functions: Mapping[str, Callable[..., float]]) -> None:
        self.problem, self.steps, self.rejected = problem, list[Step](), 0
        self.t, self.dt = 0.0, problem.time.first_step
        self.seconds = dict.fromkeys(STAGES, 0.0)
        grid, comm = problem.grid, mpi.world()
        bins = grid.species, grid.groups, grid.angles
        refuse_unless_it_fits(problem, comm.size)

        profile = star.profile_of(problem.star)
        self.geometry = Geometry(grid, profile.outer_radius(grid.outer_radius))
        self.matter = profile.at(self.geometry.radius)
        self.system = system = System(grid.zones, math.prod(bins), np.dtype(float), comm)
        is_direct = problem.solver.method == "direct"
        self.method: Method = (
            Elimination(system) if is_direct else Jacobi(system, problem.solver.sweeps)
        )

        with_ghosts = slice(system.own.start, system.own.stop + 2)
        self._mesh = self.geometry.mesh(with_ghosts)
        self._star = tg.array(np.pad(self.matter, ((1, 1), (0, 0)), "edge")[with_ghosts])
        rates = {**MODELS, **functions}
        self._rates = Rates(
            *(Rate(name, rates[name], getattr(problem.rates, name)) for name in MODELS)
        )

        shape = system.count + 2, *bins
        self._medium = Medium(
            *(tg.zeros(shape[:3]) for _ in range(3)),
            *(tg.zeros((*shape[:3], grid.groups)) for _ in range(3)),
        )
        self._equations = Equations(*(tg.zeros(shape) for _ in range(3)))
        self._f, self._old, self._older, self._change = (system.vector() for _ in range(4))
        self._bins, self._old_bins = self._f.reshape(shape), self._old.reshape(shape)
        self._right_side: tg.Array = self._equations.right_side.reshape(self._f.shape)
        self._mean, self._spectrum = tg.zeros(shape[:3]), tg.zeros(bins[:2])
        self._totals = tg.zeros((grid.species, 2))
        self._start()

    @property
    def progress(self) -> float:
        """The part of the run that is done. Steps grow, so time counts by its logarithm."""
        limits = self.problem.time
        done = math.log1p(self.t / limits.first_step) / math.log1p(limits.end / limits.first_step)
        return max(done, len(self.steps) / limits.most_steps)

    def run(self) -> Iterator[Step]:
        limits = self.problem.time
        while self.t < limits.end and len(self.steps) < limits.most_steps:
            yield self.step()
        if self.t < limits.end:
            message = f"stopped at t = {self.t:g} s, since time.most_steps were taken"
            warnings.warn(message, stacklevel=3)

    def step(self) -> Step:
        """Takes one step, trying shorter ones until one is accurate enough."""
        limits, failures = self.problem.time, 0
        while True:
            is_last = self.t + min(self.dt, limits.longest_step) >= limits.end * (1 - 1e-12)
            dt = limits.end - self.t if is_last else min(self.dt, limits.longest_step)
            try:
                residuals, iterations, peak = self._newton(dt)
            except (NewtonError, LinAlgError) as error:
                self._f[...], self.dt, failures = self._old, dt / 4, failures + 1
                if failures == MOST_FAILURES:
                    place = f"step {len(self.steps) + 1}, from t = {self.t:g} s"
                    message = f"{place}, fails even when cut to {dt:g} s: {error}"
                    raise FloatingPointError(message) from None
            else:
                excess = self._error(dt, peak) / limits.accuracy
                self.dt = dt * min(max(0.9 / math.sqrt(excess or 1e-9), 0.2), limits.growth)
                if excess <= 2:
                    self.t = limits.end if is_last else self.t + dt
                    return self._accept(dt, residuals, iterations)
                self._f[...] = self._old
            self.rejected += 1

    def linearise(self, dt: float) -> tuple[float, float]:
        """Evaluates the equations at the present f. Gives their residual, and the peak of f."""
        with self._stage("collisions"):
            self.system.exchange(self._f)
            kernels.moment(self._mean, self._bins, self._mesh.weight)
            state = self._bins, self._old_bins, self._mean, self._medium, self._mesh
            found = kernels.residual(self._equations, *state, LIGHT_SPEED * dt)
            worst, peak = self.system.joined([found]).max(axis=0).tolist()
        return worst, peak

    def assemble(self) -> tg.Array:
        """Fills the matrix for the equations as last evaluated, and gives their right side."""
        with self._stage("jacobian"):
            kernels.jacobian(
                self.system.rows, self._equations, self._bins, self._medium, self._mesh
            )
        return self._right_side

    def finish(self) -> Result:
        """Gathers the state after the last step."""
        geometry, moments = self.geometry, []
        for power in range(3):
            kernels.moment(self._mean, self._bins, tg.array(geometry.weight * geometry.mu**power))
            moments.append(self.system.joined(self._mean[1:-1]))
        per_mev = ERG_PER_MEV * geometry.energy / np.diff(geometry.energy_edges)
        steps, species = self.steps, SPECIES[: self.problem.grid.species]
        by_step = -1, len(species)
        return Result(
            species=species,
            newton_residuals=[step.residuals for step in steps],
            linear_iterations=[step.iterations for step in steps],
            seconds=dict(self.seconds),
            time=np.array([step.t for step in steps]),
            luminosity=np.reshape([step.luminosity for step in steps], by_step),
            number_luminosity=np.reshape([step.number_luminosity for step in steps], by_step),
            spectrum=self._through_surface(self._spectrum) * per_mev,
            f=self.system.joined(self._bins[1:-1]),
            J=moments[0],
            H=moments[1],
            K=moments[2],
            radius=geometry.radius / KM,
            radius_edges=geometry.faces / KM,
            energy=geometry.energy,
            energy_edges=geometry.energy_edges,
            mu=geometry.mu,
            mu_weights=geometry.weight,
            density=self.matter[:, 1],
            temperature=self.matter[:, 2],
            chemical_potential=self.matter[:, 3],
        )

    def _start(self) -> None:
        with self._stage("rates"), mpi.together():
            kernels.evaluate_rates(self._medium, self._star, self._mesh, self._rates)
            tg.wait()
        kernels.fill_isotropic(self._bins, self._medium.equilibrium)
        if self.problem.time.start == "empty":
            self._f[:-1] = 0
        if self.problem.star.outside == "vacuum":
            self._f[-1] = 0
        self._old[...] = self._older[...] = self._f

    def _newton(self, dt: float) -> tuple[list[float], int, float]:
        """Gives the residuals, relative to the peak of f, the linear iterations and that peak."""
        settings, residuals, iterations = self.problem.solver, list[float](), 0
        while True:
            worst, peak = self.linearise(dt)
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
            with self._stage("preconditioner"):
                self.method.set_up()
            with self._stage("solve"):
                # As exact as keeps the convergence quadratic, and no more than the end needs.
                tol = min(max(residual, 0.01 * settings.tolerance / residual), 1e-3)
                iterations += self.method.solve(self._change, right_side, tol).iterations
                kernels.correct(self._f, self._change)

    def _error(self, dt: float, peak: float) -> float:
        """Backward Euler's, from how f bends. The first step is judged by its whole change."""
        if not peak:
            return 0.0
        with self._stage("control"):
            last = self.steps[-1].dt if self.steps else dt  # `older` starts the same as `old`
            bend = kernels.departure(self._f, self._old, self._older, dt / last, FAINT * peak)
            return self.system.largest(bend) * dt / (dt + last)

    def _accept(self, dt: float, residuals: list[float], iterations: int) -> Step:
        with self._stage("control"):
            self._older[...] = self._old
            self._old[...] = self._f
            kernels.escaping(self._totals, self._spectrum, self._bins[-2:], self._mesh)
            particles, energy = self._through_surface(self._totals).T
        step = Step(self.t, dt, residuals, iterations, particles, ERG_PER_MEV * energy)
        self.steps.append(step)
        return step

    def _through_surface(self, flux: tg.Array) -> NDArray[Any]:
        area: float = 4 * math.pi * self.geometry.faces[-1] ** 2
        outermost = self.system.joined(flux[None])[-1]
        return np.asarray(area * LIGHT_SPEED * STATE_DENSITY * outermost)

    def _worst_place(self, bins: tg.Array) -> str:
        sizes = np.abs(self.system.joined(bins[1:-1]))
        i, s, g, j = np.unravel_index(sizes.argmax(), sizes.shape)
        radius, energy, mu = self.geometry.radius[i], self.geometry.energy[g], self.geometry.mu[j]
        zone = f"zone {i} ({radius / KM:.4g} km)"
        return f"in {zone}, for {SPECIES[s]} of {energy:.4g} MeV at μ = {mu:.2f}"

    @contextlib.contextmanager
    def _stage(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
            tg.wait()
        finally:
            self.seconds[name] += time.perf_counter() - start


def refuse_unless_it_fits(problem: Problem, ranks: int) -> None:
    grid, devices = problem.grid, tg.devices(current=True)
    n = grid.species * grid.groups * grid.angles
    # A block and its inverse, three rates between groups, and some thirty-five vectors.
    needed = 8 * -(-grid.zones // ranks) * n * (2 * n + 3 * grid.groups // grid.angles + 35)
    if needed > (free := sum(device.free_memory for device in devices)):
        raise MemoryError(
            f"{grid.zones:,} zones with blocks of {n:,} need up to {filesize.decimal(needed)} of "
            f"memory, but {'+'.join(device.spec for device in devices)} has "
            f"{filesize.decimal(free)} available"
        )
