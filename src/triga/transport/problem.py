"""What a problem's file may say: its sections and keys, their defaults, and what makes sense."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import inf
from typing import Any

from triga.transport import settings
from triga.transport.rates import SPECIES
from triga.transport.settings import (
    FILE,
    FLAG,
    Source,
    count,
    key,
    number,
    number_or_inf,
    one_of,
    unit_of,
)
from triga.transport.table import STATIC_STAR

# The bounds are far outside any star, and keep cubes of radii and energies within float64.
LENGTH, ENERGY, DURATION = number(1e-9, 1e15), number(1e-9, 1e9), number(1e-30, 1e30)
STRENGTH = number(0, 1e30)


@dataclass(frozen=True)
class Star:
    """A `table`, or a built-in `profile` with this radius and these values at its centre."""

    profile: str = key("supernova", one_of("supernova", "sphere"))
    radius: float = key(12.0, LENGTH)
    density: float = key(3e14, number(0, 1e30))
    temperature: float = key(15.0, ENERGY)
    chemical_potential: float = key(100.0, number(-1e9, 1e9))

    table: str | None = key(None, FILE)
    decimal: str | None = key(None, one_of(".", ","))
    radius_unit: str | None = key(None, unit_of("radius"))
    density_unit: str | None = key(None, unit_of("density"))
    temperature_unit: str | None = key(None, unit_of("temperature"))
    chemical_potential_unit: str | None = key(None, unit_of("chemical_potential"))

    outside: str = key("vacuum", one_of("vacuum", "equilibrium"))


@dataclass(frozen=True)
class Grid:
    zones: int = key(128, count(1, 10**7))
    outer_radius: float | None = key(None, LENGTH)
    stretch: float = key(1.0, number(1e-6, 1e6))
    species: int = key(2, count(1, len(SPECIES)))
    groups: int = key(14, count(1, 1000))
    lowest_energy: float = key(3.0, ENERGY)
    highest_energy: float = key(300.0, ENERGY)
    angles: int = key(6, count(2, 1000))
    upwind: bool = key(False, FLAG)


@dataclass(frozen=True)
class Strengths:
    absorption: float = key(1.0, STRENGTH)
    scattering: float = key(1.0, STRENGTH)
    exchange: float = key(1.0, STRENGTH)
    pairs: float = key(1.0, STRENGTH)


@dataclass(frozen=True)
class Time:
    start: str = key("equilibrium", one_of("equilibrium", "empty"))
    end: float = key(1e-3, DURATION)
    first_step: float = key(1e-6, DURATION)
    longest_step: float = key(inf, number_or_inf(1e-30))
    most_steps: int = key(10_000, count(1, 10**9))
    growth: float = key(2.0, number(1, 1e6))
    accuracy: float = key(0.05, number_or_inf(1e-9))


@dataclass(frozen=True)
class Solver:
    method: str = key("bicgstab", one_of("bicgstab", "direct"))
    sweeps: int = key(20, count(1, 1000))
    tolerance: float = key(1e-13, number(1e-15, 0.1))
    newton_iterations: int = key(20, count(1, 1000))


@dataclass(frozen=True)
class Problem:
    """Every setting of a run. Radii are in km, times in s, and energies in MeV."""

    star: Star
    grid: Grid
    rates: Strengths
    time: Time
    solver: Solver

    def sections(self) -> dict[str, dict[str, Any]]:
        """What `read_problem` would make this from."""
        sections = settings.sections_of(self)
        for name in PROFILE_KEYS if self.star.table else ():
            del sections["star"][name]
        return sections


PROFILE_KEYS = {"profile", *STATIC_STAR}
TABLE_KEYS = {"decimal", *(f"{quantity}_unit" for quantity in STATIC_STAR)}


def read_problem(source: Source, overrides: Mapping[str, Any] | None = None) -> Problem:
    """From a TOML file, or a dict of its sections. An override's key is as in "grid.zones"."""
    origin, given = settings.read_sections(Problem, source, overrides)
    problem = settings.with_defaults(Problem, given)
    star, grid = problem.star, problem.grid
    for name in sorted(given["star"].keys() & (PROFILE_KEYS if star.table else TABLE_KEYS)):
        reason = "is given too" if star.table else "is not given"
        raise ValueError(f"{origin}: star.{name} has no meaning, since star.table {reason}")
    if grid.groups > 1 and grid.lowest_energy * 1.001 > grid.highest_energy:
        raise ValueError(f"{origin}: grid.lowest_energy must be below grid.highest_energy")
    return problem
