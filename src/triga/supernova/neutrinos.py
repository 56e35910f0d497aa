"""`triga.transport`'s implicit step, in a star that moves and that answers to the neutrinos."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import triga as tg
from triga.supernova import coupling, motion
from triga.supernova.constants import ATOMIC_MASS
from triga.supernova.coupling import Exchange
from triga.supernova.hydro import Model, Radiation, Star
from triga.supernova.motion import Before
from triga.supernova.problem import Problem
from triga.supernova.rates import evaluate_rates
from triga.transport import kernels
from triga.transport.boltzmann import Boltzmann, refuse_unless_it_fits
from triga.transport.kernels import Feedback
from triga.transport.mesh import Bins
from triga.transport.units import ERG_PER_MEV, KM, LIGHT_SPEED, STATE_DENSITY

Values = NDArray[np.float64]
KINDS = {2: (1, 1), 3: (1, 1, 4), 4: (1, 1, 2, 2)}  # of the six, how many each species stands for


class Report(NamedTuple):
    """Of one step."""

    elapsed: float
    change: float = 0.0  # the most that neutrinos made in T or Yₑ, as a fraction
    newton_iterations: int = 0
    linear_iterations: int = 0


class Light(NamedTuple):
    """The neutrinos after a step."""

    luminosity: Values  # erg/s of one of each species, for a distant observer
    number_luminosity: Values
    energy_loss: float = 0.0  # erg/s through the surface, of all
    lepton_loss: float = 0.0
    leptons: Any = 0.0  # in each zone, for each baryon


class Neutrinos(Boltzmann):
    """Starts empty. A step reads and writes the arrays of the star and of the radiation."""

    _reuse = 3

    def __init__(self, problem: Problem, star: Star, radiation: Radiation, model: Model) -> None:
        self.star, self.radiation, self.model = star, radiation, model
        grid, zones = problem.neutrinos, len(star.mass)
        refuse_unless_it_fits(zones, (grid.species, grid.groups, grid.angles))
        # Elimination is the least work, but takes its zones one after another.
        is_wide = any(each.is_gpu or each.compute_units > 2 for each in tg.hardware())
        method = problem.solver.method or ("bicgstab" if is_wide else "direct")
        bins = Bins(grid, centroids=True)
        super().__init__(zones, grid.species, bins, replace(problem.solver, method=method), None)
        self._mesh = bins.mesh_with(*np.zeros((3, zones + 2)), reflects=True)

        self._kinds = np.array(KINDS[grid.species])
        signs = [coupling.lepton_sign(s) for s in range(grid.species)]
        energies = ERG_PER_MEV * np.outer(self._kinds, bins.energy)
        leptons = ATOMIC_MASS * np.outer(signs, np.ones(grid.groups))
        content = tg.array(STATE_DENSITY * bins.states * np.array([energies, leptons]))
        shapes = (2,), (2,), (2,), (2, 2), (3,), (2,), (grid.species, grid.groups, 2)
        self._exchange = Exchange(content, *(tg.zeros((zones, *shape)) for shape in shapes))
        effect = zones + 2, 2, *self._bins.shape[1:]
        self._feedback: Feedback = Feedback(tg.zeros(effect), tg.zeros(effect[:-1]))
        self._moments, self._astray = tg.zeros((zones + 1, grid.species, 2, 3)), (False, 0)

        self._before = Before(*(getattr(star, name).copy() for name in Before._fields))
        self._sums = tg.zeros((7, zones))
        self.f: tg.Array = self._f[1:-1]  # [zone, bin]
        self.leptons = tg.zeros(zones)  # of the neutrinos, for each baryon

    def mark(self) -> None:
        """Notes where the star is, before it moves."""
        for name, kept in self._before._asdict().items():
            kept[...] = getattr(self.star, name)

    def step(self, dt: float) -> Report:
        """Catches up with the star, which in this time has moved from where it was marked."""
        star, exchange = self.star, self._exchange
        with self._stage("rates"):
            self._find_rates()
        with self._stage("control"):
            moved = star, self._before, self.radiation, self.model.relativity, dt
            motion.follow(self._mesh, self._frame, *moved)
            self._old[...] = self._f
            exchange.state[:, 0], exchange.state[:, 1] = star.temperature, star.ye
        self._stream()
        residuals, iterations, _ = self.newton(dt)
        with self._stage("control"):
            motion.add_up(self._sums, exchange, self._bins, self._medium, self._mesh, self._frame)
            change = motion.hand_over(star, self.radiation, self._sums, exchange, self._frame, dt)
            self.leptons[...] = self._sums[-1] * star.volume
        return Report(dt, change, len(residuals) - 1, iterations)

    def light(self, star: Star, radius: float) -> Light:
        """After a step: what passes a radius, and what leaves the grid. `star` is on the host."""
        motion.at_faces(self._moments, self._bins, self._medium, self._mesh)
        per_second = 4 * math.pi * star.radius**2 * LIGHT_SPEED * STATE_DENSITY
        number, energy = per_second * self._moments.numpy().transpose(2, 3, 1, 0)  # [μ^q, s, face]
        energy, u, gamma = ERG_PER_MEV * energy, star.velocity / LIGHT_SPEED, star.gamma

        # The step's own lapses. What leaves a zone has the energy that it will have in the next.
        lapse, ahead = self._frame.face_lapse.numpy()[:-1], self._frame.lapse.numpy()[1:]
        from_afar = (
            ahead / lapse * ((gamma**2 + u**2) * energy[1] + u * gamma * (energy[0] + energy[2])),
            gamma * number[1] + u * number[0],
        )
        luminosity, number_luminosity = (
            np.array([np.interp(radius, star.radius, each) for each in flow]) for flow in from_afar
        )
        energy_loss = lapse[-1] * self._kinds @ (gamma * energy[1] + u * energy[2])[:, -1]
        lepton_loss = lapse[-1] * (number[1, 0, -1] - number[1, 1, -1])
        return Light(luminosity, number_luminosity, energy_loss, lepton_loss, self.leptons.numpy())

    def occupation(self) -> Values:
        return np.array(self._bins[1:-1].numpy())

    def linearise(self, dt: float, *, rescales: bool = True) -> tuple[float, float]:
        """The residual counts the matter's too."""
        with self._stage("collisions"):
            coupling.balance(self._exchange, self._medium, self._mesh, self.star, self.model.eos)
        worst, peak = super().linearise(dt, rescales=rescales)
        with self._stage("collisions"):
            state = self._bins, self._stride, self._mesh, self.star
            off, zone = coupling.settle_up(self._exchange, *state)
        self._astray = off * peak > worst, zone
        return max(worst, off * peak), peak

    def assemble(self) -> tg.Array:
        with self._stage("jacobian"):
            state = self._bins, self._mean, self._stride, self._medium, self._mesh, self.star
            coupling.eliminate(self._feedback, self._exchange, self._equations, *state)
        return super().assemble()

    def _find_rates(self) -> None:
        star = self.star
        matter = 1 / star.volume, star.temperature, star.ye
        evaluate_rates(self._medium, self.model.eos, *matter, self._mesh.energy)

    def _correct(self) -> None:
        super()._correct()
        kernels.moment(self._mean, self._change.reshape(self._bins.shape), self._mesh.weight)
        coupling.correct(self._exchange, self._feedback, self._mean, self.model.eos)

    def _radius(self, zone: int) -> float:
        return float(self.star.radius.numpy()[zone : zone + 2].mean())

    def _worst_place(self, bins: Any) -> str:
        is_matter, zone = self._astray
        if bins is self._bins or not is_matter:
            return super()._worst_place(bins)
        temperature, ye = self._exchange.state.numpy()[zone]
        place = f"in zone {zone} ({self._radius(zone) / KM:.4g} km)"
        return f"{place}, for the matter at T = {temperature:.4g} MeV and Ye = {ye:.4g}"
