"""Steps in time. Each moves the faces to where they are needed, lets the matter move in many short
explicit steps, and has the neutrinos catch up in one implicit step.

The state stays on the device. The host reads a few numbers of each zone, for the history.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError
from numpy.typing import NDArray

import triga as tg
from triga.supernova import hydro, start, zoning
from triga.supernova.constants import GRAVITY
from triga.supernova.eos import complaint
from triga.supernova.history import Arrays, History, profile_of
from triga.supernova.hybrid import NUCLEAR_DENSITY, Hybrid
from triga.supernova.hydro import Star, between, on_host
from triga.supernova.neutrinos import Light, Neutrinos, Report
from triga.supernova.problem import Problem
from triga.transport.boltzmann import NewtonError, timed
from triga.transport.rates import SPECIES
from triga.transport.units import KM

GROWTH = 1.3  # the most by which a step may exceed the last
SHORTEST = 1e-3  # of the step that the flow allows: one that fails at this length ends the run
DOOMED = 0.6  # of 2m/r: a core this compact, which falls past a table's densities, is a black hole
NUMBERS = "t", "dt", "rejected", "hydro_steps", "is_black_hole"


class StateError(ArithmeticError):
    """A zone's state is impossible, or off the table."""


class Simulation:
    """A progenitor on the current devices, or a run as its `state` was saved."""

    def __init__(self, problem: Problem, state: Mapping[str, NDArray[Any]] | None = None) -> None:
        self.problem, self.model = problem, start.model_of(problem)
        self.t, self.dt, self.rejected, self.hydro_steps = 0.0, math.inf, 0, 0
        self.is_black_hole, self._history = False, History(state or {})
        self._seconds = dict.fromkeys(("hydrodynamics", "zoning", "history"), 0.0)

        if state is None:
            self.star = start.first_star(problem, self.model)
        else:
            self.star = Star(*(tg.zeros(state[f"star_{name}"].shape) for name in Star._fields))
        zones = len(self.star.mass)
        self.radiation, self._cargo = hydro.no_radiation(zones), zoning.make_cargo(zones)
        self._arrays = {f"star_{name}": each for name, each in self.star._asdict().items()}
        self.neutrinos: Neutrinos | None = None
        self.species: tuple[str, ...] = ()
        self.energy = self.energy_edges = np.zeros(0)
        if problem.neutrinos.enabled:
            self.neutrinos = field = Neutrinos(problem, self.star, self.radiation, self.model)
            self.species = SPECIES[: problem.neutrinos.species]
            self.energy, self.energy_edges = field.bins.energy, field.bins.energy_edges
            self._arrays |= self.radiation._asdict() | {"f": field.f, "leptons": field.leptons}
        self._saved = {name: tg.empty(each.shape) for name, each in self._arrays.items()}
        if state is None:
            self._start()
        else:
            self._resume(state)

    @property
    def steps(self) -> int:
        return len(self._history.rows) - 1

    @property
    def bounce_time(self) -> float | None:
        return self._history.bounce_time

    @property
    def bounce_profile(self) -> Arrays | None:
        return self._history.bounce_profile

    @property
    def shell_mass(self) -> NDArray[Any]:
        return self._history.shell_mass

    @property
    def seconds(self) -> dict[str, float]:
        return self._seconds | (self.neutrinos.seconds if self.neutrinos else {})

    @property
    def end(self) -> float:
        limits = self.problem.time
        bounce = math.inf if self.bounce_time is None else self.bounce_time
        return min(limits.end, bounce + limits.after_bounce)

    @property
    def outcome(self) -> str | None:
        if self.is_black_hole:
            return "black hole"
        if self.t >= self.end:
            return "no bounce" if self.bounce_time is None else "finished"
        return "most steps" if self.steps >= self.problem.time.most_steps else None

    @property
    def progress(self) -> float:
        """The collapse counts for a third, by the logarithm of its density."""
        if self.outcome:
            return 1.0
        if self.bounce_time is not None:
            return (1 + 2 * (self.t - self.bounce_time) / (self.end - self.bounce_time)) / 3
        first, now = (self._history.rows[k]["central_density"] for k in (0, -1))
        return max(math.log(now / first) / math.log(NUCLEAR_DENSITY / first) / 3, self.t / self.end)

    def run(self) -> Iterator[None]:
        while self.outcome is None:
            self.step()
            yield

    def step(self) -> None:
        """Takes one step, trying shorter ones if it fails."""
        longest = self._longest_step()
        for name, each in self._arrays.items():
            self._saved[name][...] = each
        while True:
            self.dt = min(self.dt, longest)
            try:
                report = self._attempt(float(min(self.dt, self.end - self.t)))
            except (StateError, NewtonError, LinAlgError) as error:
                for name, each in self._arrays.items():
                    each[...] = self._saved[name]
                if self.is_black_hole:
                    return
                if self.dt < SHORTEST * longest:
                    place = f"step {self.steps + 1}, from t = {self.t:g} s"
                    message = f"{place}, fails even when cut to {self.dt:.3g} s: {error}"
                    raise FloatingPointError(message) from None
                self.dt, self.rejected = self.dt / 4, self.rejected + 1
            else:
                break
        self.t = self.end if report.elapsed == self.end - self.t else self.t + report.elapsed
        self.dt *= min(GROWTH, 2 * self.problem.time.change / (report.change or 1e-30))
        with timed(self._seconds, "history"):
            self._record(report)

    def history(self) -> Arrays:
        return self._history.columns()

    def profile(self) -> Arrays:
        leptons = self.neutrinos.leptons.numpy() if self.neutrinos else 0.0
        return profile_of(on_host(self.star), self.model, leptons)

    def occupation(self) -> NDArray[Any]:
        zones = len(self.star.mass)
        return self.neutrinos.occupation() if self.neutrinos else np.zeros((zones, 0, 0, 0))

    def state(self) -> Arrays:
        """All that a restart needs."""
        state = {
            **{name: each.numpy() for name, each in self._arrays.items()},
            **{f"run_{name}": getattr(self, name) for name in NUMBERS},
            **{f"seconds_{stage}": spent for stage, spent in self.seconds.items()},
            **self._history.state(),
            "run_outside": self.model.outside,
        }
        return {name: np.array(value) for name, value in state.items()}

    def _start(self) -> None:
        try:
            self._advance(0.0)
        except StateError as error:
            raise ValueError(f"at t = 0 s, {error}") from None
        self.model = self.model._replace(outside=start.surface_pressure(on_host(self.star)))
        self._record(Report(self._advance(0.0)))

    def _resume(self, state: Mapping[str, NDArray[Any]]) -> None:
        for name, each in self._arrays.items():
            each[...] = state[name]
        for name in NUMBERS:
            setattr(self, name, state[f"run_{name}"].item())
        self.model = self.model._replace(outside=float(state["run_outside"]))
        for seconds in (self._seconds, self.neutrinos.seconds if self.neutrinos else {}):
            seconds.update({stage: float(state[f"seconds_{stage}"]) for stage in seconds})

    def _longest_step(self) -> float:
        """In which no radius changes by more than `change`, nor the central density by much more.

        The history must also follow the core's ringing.
        """
        star = on_host(self.star, "radius", "velocity", "lapse", "volume")
        rates = np.abs(star.lapse * star.velocity)[1:] / star.radius[1:]
        ringing = math.sqrt(GRAVITY / star.volume[0]) / 20
        rate = max(rates.max(), 2 * rates[:4].mean(), ringing)
        return float(min(self.problem.time.change / rate, self.problem.time.longest_step))

    def _attempt(self, dt: float) -> Report:
        """A bounce or a black hole may cut it short."""
        star, field = self.star, self.neutrinos
        if self.problem.grid.rezone:
            with timed(self._seconds, "zoning"):
                zoning.rezone(self._cargo, star, self.radiation, self.model, field and field.f)
        if field:
            field.mark()
        elapsed = self._advance(dt)
        self.is_black_hole = self._compactness() > hydro.HORIZON
        if field is None:
            return Report(elapsed)
        report = field.step(elapsed)
        self._advance(0.0)
        return report

    def _advance(self, duration: float) -> float:
        """Moves the matter, or with no duration finds what follows from its state."""
        matter, eos = (self.star, self.radiation, self.model), self.model.eos
        densest = NUCLEAR_DENSITY if self.bounce_time is None else math.inf
        with timed(self._seconds, "hydrodynamics"):
            done = hydro.advance(*matter, duration, self.problem.time.courant, densest)
        self.hydro_steps += done.steps
        if (zone := done.first_bad) == len(self.star.mass):
            return float(done.elapsed)
        star = on_host(self.star)
        density, energy = 1 / star.volume[zone], star.energy[zone]
        if isinstance(eos, Hybrid) or not (density > 0 and math.isfinite(density * energy)):
            cause = f"the density is {density:.4g} g/cm³ and the energy {energy:.4g} erg/g"
        else:
            cause = complaint(eos, density, energy, star.ye[zone])
            self.is_black_hole = density > eos.highest_density and self._compactness() > DOOMED
        raise StateError(f"in zone {zone} ({between(star.radius)[zone] / KM:.4g} km), {cause}")

    def _compactness(self) -> float:
        return float(hydro.compactness(on_host(self.star, "radius", "enclosed")).max())

    def _record(self, report: Report) -> None:
        star, dark = on_host(self.star), np.zeros(len(self.species))
        light = Light(dark, dark)
        if self.neutrinos and report.elapsed:
            light = self.neutrinos.light(star, self.problem.neutrinos.radius * KM)
        self._history.add(self.t, (star, on_host(self.radiation), self.model), light, report)
