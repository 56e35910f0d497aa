"""A static star: steps in time that follow an estimate of their error.

Everything of the problem's size is made on the device and stays there until `finish`.
"""

import math
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError
from numpy.typing import NDArray

import triga as tg
from triga import mpi
from triga.transport import kernels, star
from triga.transport.boltzmann import Boltzmann, NewtonError, refuse_unless_it_fits
from triga.transport.mesh import Geometry
from triga.transport.problem import Problem
from triga.transport.rates import MODELS, SPECIES, Rate, Rates
from triga.transport.result import Result, Step
from triga.transport.units import ERG_PER_MEV, KM, LIGHT_SPEED, STATE_DENSITY

FAINT = 0.01  # of the peak of f: below this, a step's error counts as absolute and not relative
MOST_FAILURES = 10  # in a row, each of which cuts the step to a quarter


class Solver(Boltzmann):
    """A problem's initial state on the current devices, with its zones spread over the ranks."""

    def __init__(self, problem: Problem, functions: Mapping[str, Callable[..., float]]) -> None:
        self.problem, self.steps, self.rejected = problem, list[Step](), 0
        self.t, self.dt = 0.0, problem.time.first_step
        grid, comm = problem.grid, mpi.world()
        bins = grid.species, grid.groups, grid.angles
        refuse_unless_it_fits(grid.zones, bins, comm.size)

        profile = star.profile_of(problem.star)
        self.geometry = Geometry(grid, profile.outer_radius(grid.outer_radius))
        self.matter = profile.at(self.geometry.radius)
        super().__init__(grid.zones, grid.species, self.geometry, problem.solver, comm)
        system = self.system

        with_ghosts = slice(system.own.start, system.own.stop + 2)
        self._mesh = self.geometry.mesh(with_ghosts)
        self._star = tg.array(np.pad(self.matter, ((1, 1), (0, 0)), "edge")[with_ghosts])
        rates = {**MODELS, **functions}
        self._rates = Rates(
            *(Rate(name, rates[name], getattr(problem.rates, name)) for name in MODELS)
        )

        self._older, self._spectrum = system.vector(), tg.zeros(bins[:2])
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
                residuals, iterations, peak = self.newton(dt)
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
        self._stream()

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

    def _radius(self, zone: int) -> float:
        return float(self.geometry.radius[zone])
