"""What the host notes of the star after each step."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from triga.supernova import hydro, start
from triga.supernova.constants import ATOMIC_MASS, SOLAR_MASS
from triga.supernova.hybrid import NUCLEAR_DENSITY, Hybrid
from triga.supernova.hydro import Model, Radiation, Star, between
from triga.supernova.neutrinos import Light, Report
from triga.transport.units import ERG_PER_MEV, KM

Arrays = dict[str, NDArray[Any]]

SHELLS = 40  # whose radii are followed
WEAKEST_SHOCK = 0.1  # its viscous stress, over the pressure
SHOCKED = 3.0  # the usual mark: an entropy of so many k for each baryon, where there is one
CENTRAL = "density", "temperature", "ye", "lepton_fraction", "entropy", "lapse"


def profile_of(star: Star, model: Model, leptons: Any) -> Arrays:
    """`star` is on the host, and `leptons` are the neutrinos', for each baryon."""
    density, entropy = 1 / star.volume, np.zeros(len(star.mass))
    if not isinstance(model.eos, Hybrid):
        entropy = np.asarray(start.look_up(model.eos, density, star.temperature, star.ye))[1]
    return {
        "radius": between(star.radius) / KM,
        "mass": (np.cumsum(star.mass) - star.mass / 2) / SOLAR_MASS,
        "density": density,
        "velocity": between(star.velocity),
        "pressure": star.pressure,
        "energy": star.energy,
        "temperature": star.temperature,
        "ye": star.ye,
        "lepton_fraction": star.ye + leptons,
        "entropy": entropy,
        "lapse": between(star.lapse),
    }


def shock_weights(star: Star, entropy: NDArray[Any]) -> NDArray[Any]:
    """Each zone's part in the steepest fall of the velocity, or zeros if that is no shock."""
    fall = np.maximum(-np.diff(star.velocity), 0)
    is_near = np.abs(np.arange(len(fall)) - fall.argmax()) <= 2
    is_viscous = (star.stress > (1 + WEAKEST_SHOCK) * star.pressure)[is_near].any()
    if not is_viscous or 0 < entropy[is_near].max() < SHOCKED:
        return np.zeros(len(fall))
    return np.asarray(fall**2 * is_near / (fall[is_near] ** 2).sum())


class History:
    """A row for the start and for each step. The totals count what has left the grid."""

    def __init__(self, state: Mapping[str, NDArray[Any]]) -> None:
        """Goes on from what `state` gave, or from nothing."""

        def part(prefix: str) -> Arrays:
            return {k.removeprefix(prefix): v for k, v in state.items() if k.startswith(prefix)}

        columns = part("history_")
        rows = zip(*columns.values(), strict=True)
        self.rows: list[dict[str, Any]] = [dict(zip(columns, row, strict=True)) for row in rows]
        self.bounce_profile = part("bounce_") or None  # at the first peak of the central density
        self.bounce_time = float(state["run_bounce_time"]) if self.bounce_profile else None
        self._lost = np.array(state.get("run_lost", np.zeros(2)))  # energy, and leptons

    @property
    def shell_mass(self) -> NDArray[Any]:
        return shells_in(self.rows[0]["rest_mass"] / SOLAR_MASS)

    def columns(self) -> Arrays:
        return {name: np.array([row[name] for row in self.rows]) for name in self.rows[0]}

    def state(self) -> dict[str, Any]:
        return {
            **{f"history_{name}": column for name, column in self.columns().items()},
            **{f"bounce_{name}": each for name, each in (self.bounce_profile or {}).items()},
            "run_bounce_time": self.bounce_time or np.nan,
            "run_lost": self._lost,
        }

    def add(
        self, t: float, matter: tuple[Star, Radiation, Model], light: Light, report: Report
    ) -> None:
        """The arrays are on the host."""
        star, radiation, model = matter
        profile = profile_of(star, model, light.leptons)
        self._watch_for_bounce(t, profile)
        shock = shock_weights(star, profile["entropy"]) * (self.bounce_time is not None)
        shells, enclosed = shells_in(star.mass.sum()), np.append(0, np.cumsum(star.mass))

        self._lost += report.elapsed * np.array([light.energy_loss, light.lepton_loss])
        displaced = model.outside * hydro.sphere(star.radius[-1])
        energy = star.mass @ hydro.total_energy(star, radiation) + displaced + self._lost[0]
        leptons = star.mass @ profile["lepton_fraction"] / ATOMIC_MASS + self._lost[1]
        luminosity, number = light.luminosity, light.number_luminosity
        mean_energy = luminosity / np.where(number > 0, ERG_PER_MEV * number, np.inf)
        row = {
            "time": t,
            **{f"central_{name}": profile[name][0] for name in CENTRAL},
            "shock_radius": profile["radius"] @ shock,
            "shock_mass": profile["mass"] @ shock,
            "shell_radius": np.cbrt(np.interp(shells, enclosed, star.radius**3)) / KM,
            "luminosity": luminosity,
            "number_luminosity": number,
            "mean_energy": mean_energy,
            "rest_mass": star.mass.sum(),
            "lepton_number": leptons,
            "total_energy": energy,
            "newton_iterations": report.newton_iterations,
            "linear_iterations": report.linear_iterations,
        }
        self.rows.append(row)

    def _watch_for_bounce(self, t: float, profile: Arrays) -> None:
        density = profile["density"][0]
        if self.bounce_profile:
            peak = self.bounce_profile["density"][0]
            if self.rows[-1]["central_density"] == peak and density > peak:
                self.bounce_profile = profile
        elif density > NUCLEAR_DENSITY:
            self.bounce_time, self.bounce_profile = t, profile


def shells_in(mass: float) -> NDArray[Any]:
    return np.arange(1, SHELLS + 1) / SHELLS * mass
