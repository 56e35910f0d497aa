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
from triga.supernova.constants import ATOMIC_MASS, GRAVITY, SOLAR_MASS
from triga.supernova.eos import complaint
from triga.supernova.hybrid import NUCLEAR_DENSITY, Hybrid
from triga.supernova.hydro import Star, between, on_host
from triga.supernova.neutrinos import Light, Neutrinos, Report
from triga.supernova.problem import Problem
from triga.transport.boltzmann import NewtonError, timed
from triga.transport.rates import SPECIES
from triga.transport.units import ERG_PER_MEV, KM

Arrays = dict[str, NDArray[Any]]

SHELLS = 40  # whose radii the history follows
GROWTH = 1.3  # the most by which a step may exceed the last
SHORTEST = 1e-3  # of the step that the flow allows: one that fails at this length ends the run
DOOMED = 0.6  # of 2m/r: a core this compact, which falls past a table's densities, is a black hole
NUMBERS = "t", "dt", "rejected", "hydro_steps", "lost_energy", "lost_leptons"


class StateError(ArithmeticError):
    """A zone's state is impossible, or off the table."""


class Simulation:
    """A progenitor on the current devices, or a run as its `state` was saved."""

    def __init__(self, problem: Problem, state: Mapping[str, NDArray[Any]] | None = None) -> None:
        self.problem, self.model = problem, start.model_of(problem)
        self.t, self.dt, self.rejected, self.hydro_steps = 0.0, math.inf, 0, 0
        self.lost_energy, self.lost_leptons = 0.0, 0.0
        self.bounce_time: float | None = None
        self.bounce_profile: Arrays | None = None
        self._is_black_hole, self._rows = False, list[dict[str, Any]]()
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
            self.neutrinos = field = Neutrinos(problem, self.star, self.radiation, self.model.eos)
            self.species = SPECIES[: problem.neutrinos.species]
            self.energy, self.energy_edges = field.bins.energy, field.bins.energy_edges
            self._arrays |= self.radiation._asdict() | {"f": field.f, "leptons": field.leptons}
        self._saved = {name: tg.empty(each.shape) for name, each in self._arrays.items()}
        self._before = tg.empty(zones + 1), tg.empty(zones)
        self._start() if state is None else self._resume(state)

    @property
    def steps(self) -> int:
        return len(self._rows) - 1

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
        if self._is_black_hole:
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
        first, now = (self._rows[k]["central_density"] for k in (0, -1))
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
                elapsed, report = self._attempt(min(self.dt, self.end - self.t))
            except (StateError, NewtonError, LinAlgError) as error:
                for name, each in self._arrays.items():
                    each[...] = self._saved[name]
                if self._is_black_hole:
                    return
                if self.dt < SHORTEST * longest:
                    place = f"step {self.steps + 1}, from t = {self.t:g} s"
                    message = f"{place}, fails even when cut to {self.dt:.3g} s: {error}"
                    raise FloatingPointError(message) from None
                self.dt, self.rejected = self.dt / 4, self.rejected + 1
            else:
                break
        self.t = self.end if elapsed == self.end - self.t else self.t + elapsed
        self.dt *= min(GROWTH, 2 * self.problem.time.change / (report.change or 1e-30))
        with timed(self._seconds, "history"):
            self._record(elapsed, report)

    def history(self) -> Arrays:
        return {name: np.array([row[name] for row in self._rows]) for name in self._rows[0]}

    def profile(self) -> Arrays:
        return self._profile(on_host(self.star))

    def occupation(self) -> NDArray[Any]:
        zones = len(self.star.mass)
        return self.neutrinos.occupation() if self.neutrinos else np.zeros((zones, 0, 0, 0))

    def state(self) -> Arrays:
        """All that a restart needs."""
        parts: dict[str, Mapping[str, Any]] = {
            "": {name: each.numpy() for name, each in self._arrays.items()},
            "run_": {name: getattr(self, name) for name in NUMBERS}
            | {"outside": self.model.outside, "is_black_hole": self._is_black_hole}
            | {"bounce_time": math.nan if self.bounce_time is None else self.bounce_time},
            "history_": self.history(),
            "bounce_": self.bounce_profile or {},
            "seconds_": self.seconds,
        }
        return {
            prefix + name: np.array(value)
            for prefix, part in parts.items()
            for name, value in part.items()
        }

    @property
    def shell_mass(self) -> NDArray[Any]:
        total = self._rows[0]["rest_mass"] if self._rows else self.star.mass.numpy().sum()
        return np.asarray(np.arange(1, SHELLS + 1) / SHELLS * total / SOLAR_MASS)

    def _start(self) -> None:
        try:
            self._refresh()
        except StateError as error:
            raise ValueError(f"at t = 0 s, {error}") from None
        self.model = self.model._replace(outside=start.surface_pressure(on_host(self.star)))
        self._refresh()
        self._record(0.0, Report(0.0, 0, 0))

    def _resume(self, state: Mapping[str, NDArray[Any]]) -> None:
        def part(prefix: str) -> Arrays:
            return {k.removeprefix(prefix): v for k, v in state.items() if k.startswith(prefix)}

        for name, each in self._arrays.items():
            each[...] = state[name]
        numbers = {name: value.item() for name, value in part("run_").items()}
        for name in NUMBERS:
            setattr(self, name, numbers[name])
        self.model = self.model._replace(outside=numbers["outside"])
        self._is_black_hole = numbers["is_black_hole"]
        self.bounce_time = None if math.isnan(numbers["bounce_time"]) else numbers["bounce_time"]
        self.bounce_profile, history = part("bounce_") or None, part("history_")
        self._rows = [
            dict(zip(history, row, strict=True)) for row in zip(*history.values(), strict=True)
        ]
        for seconds in (self._seconds, self.neutrinos.seconds if self.neutrinos else {}):
            seconds.update({stage: float(state[f"seconds_{stage}"]) for stage in seconds})

    def _longest_step(self) -> float:
        """In which no radius changes by more than `change`, nor the central density by much more.

        The history must also follow the core's ringing.
        """
        star, limits = (
            on_host(self.star, "radius", "velocity", "lapse", "volume"),
            self.problem.time,
        )
        rates = np.abs(star.lapse * star.velocity)[1:] / star.radius[1:]
        ringing = math.sqrt(GRAVITY / star.volume[0]) / 20
        rate = max(rates.max(), 2 * rates[:4].mean(), ringing)
        return float(min(limits.change / rate, limits.longest_step))

    def _attempt(self, dt: float) -> tuple[float, Report]:
        """Gives the time that has passed, which a bounce or a black hole may cut short."""
        star, matter = self.star, (self.star, self.radiation, self.model)
        if self.problem.grid.rezone:
            with timed(self._seconds, "zoning"):
                zoning.rezone(self._cargo, *matter, self.neutrinos and self.neutrinos.f)
                self._refresh()
        with timed(self._seconds, "hydrodynamics"):
            self._before[0][...], self._before[1][...] = star.radius, star.volume
            densest = NUCLEAR_DENSITY if self.bounce_time is None else math.inf
            elapsed, steps = hydro.advance(*matter, dt, self.problem.time.courant, densest)
            self.hydro_steps += steps
            self._refresh()
            self._is_black_hole = self._compactness() > hydro.HORIZON
        if self.neutrinos is None or self._is_black_hole:
            return elapsed, Report(0.0, 0, 0)
        report = self.neutrinos.step(elapsed, *self._before)
        with timed(self._seconds, "hydrodynamics"):
            self._refresh()
        return elapsed, report

    def _compactness(self) -> float:
        return float(hydro.compactness(on_host(self.star, "radius", "enclosed"), self.model).max())

    def _refresh(self) -> None:
        zone, eos = hydro.refresh(self.star, self.radiation, self.model), self.model.eos
        if zone == len(self.star.mass):
            return
        star = on_host(self.star)
        density, energy = 1 / star.volume[zone], star.energy[zone]
        if isinstance(eos, Hybrid) or not (density > 0 and math.isfinite(density * energy)):
            cause = f"the density is {density:.4g} g/cm³ and the energy {energy:.4g} erg/g"
        else:
            cause = complaint(eos, density, energy, star.ye[zone])
            self._is_black_hole = density > eos.highest_density and self._compactness() > DOOMED
        raise StateError(f"in zone {zone} ({between(star.radius)[zone] / KM:.4g} km), {cause}")

    def _profile(self, star: Star) -> Arrays:
        density, eos = 1 / star.volume, self.model.eos
        entropy = np.zeros_like(density)
        if not isinstance(eos, Hybrid):
            entropy = np.asarray(start.look_up(eos, density, star.temperature, star.ye))[1]
        return {
            "radius": between(star.radius) / KM,
            "mass": (np.cumsum(star.mass) - star.mass / 2) / SOLAR_MASS,
            "density": density,
            "velocity": between(star.velocity),
            "pressure": star.pressure,
            "energy": star.energy,
            "temperature": star.temperature,
            "ye": star.ye,
            "lepton_fraction": star.ye + (self.neutrinos.leptons.numpy() if self.neutrinos else 0),
            "entropy": entropy,
            "lapse": between(star.lapse),
        }

    def _record(self, elapsed: float, report: Report) -> None:
        star, dark = on_host(self.star), np.zeros(len(self.species))
        profile, light = self._profile(star), Light(dark, dark, 0.0, 0.0)
        if self.neutrinos and report.newton_iterations:
            light = self.neutrinos.light(star, self.problem.neutrinos.radius * KM)
        self.lost_energy += elapsed * light.energy_loss
        self.lost_leptons += elapsed * light.lepton_loss

        # The profile at bounce is that of the first peak in the central density.
        density = profile["density"][0]
        if self.bounce_time is None and density > NUCLEAR_DENSITY:
            self.bounce_time, self.bounce_profile = self.t, profile
        elif (
            self.bounce_profile
            and density > self._rows[-1]["central_density"] == (self.bounce_profile["density"][0])
        ):
            self.bounce_profile = profile

        shock = shock_weights(star) * (self.bounce_time is not None)
        enclosed = np.append(0, np.cumsum(star.mass)) / SOLAR_MASS
        energy = star.mass @ hydro.total_energy(star, on_host(self.radiation))
        displaced = self.model.outside * hydro.sphere(star.radius[-1])
        luminosity, number = light.luminosity, light.number_luminosity
        central = "density", "temperature", "ye", "lepton_fraction", "entropy", "lapse"
        self._rows.append(
            {
                "time": self.t,
                **{f"central_{name}": profile[name][0] for name in central},
                "shock_radius": profile["radius"] @ shock,
                "shock_mass": profile["mass"] @ shock,
                "shell_radius": np.cbrt(np.interp(self.shell_mass, enclosed, star.radius**3)) / KM,
                "luminosity": luminosity,
                "number_luminosity": number,
                "mean_energy": np.divide(
                    luminosity / ERG_PER_MEV, number, dark.copy(), where=number > 0
                ),
                "rest_mass": star.mass.sum(),
                "lepton_number": star.mass @ profile["lepton_fraction"] / ATOMIC_MASS
                + self.lost_leptons,
                "total_energy": energy + displaced + self.lost_energy,
                "newton_iterations": report.newton_iterations,
                "linear_iterations": report.linear_iterations,
            }
        )


def shock_weights(star: Star) -> NDArray[Any]:
    """Each zone's part in the steepest fall of the velocity."""
    fall = -np.diff(star.velocity)
    is_near = np.abs(np.arange(len(fall)) - fall.argmax()) <= 2
    weights = np.maximum(fall, 0) ** 2 * is_near
    return np.asarray(weights / (weights.sum() or 1))
