"""What a problem's file may say: its sections and keys, their defaults, and what makes sense."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import ceil, inf, log
from pathlib import Path
from typing import Any

from triga.transport import settings
from triga.transport.settings import (
    FILE,
    FLAG,
    Rule,
    Source,
    count,
    key,
    number,
    number_or_inf,
    one_of,
    unit_of,
)

GAMMA = number(1.001, 5)
WIDEST_GROUP = 3  # its upper edge over its lower one
EVEN = Rule(int, "an even number from 2 to 100", lambda x: x in range(2, 101, 2))


@dataclass(frozen=True)
class Star:
    """A `progenitor`, or else the built-in star, with these values at its centre."""

    progenitor: str | None = key(None, FILE)
    lowest_density: float = key(3e5, number(1e-30, 1e14))

    decimal: str | None = key(None, one_of(".", ","))
    radius_unit: str | None = key(None, unit_of("radius"))
    density_unit: str | None = key(None, unit_of("density"))
    temperature_unit: str | None = key(None, unit_of("temperature"))
    velocity_unit: str | None = key(None, unit_of("velocity"))

    density: float = key(1e10, number(1e9, 5e10))
    entropy: float = key(1.0, number(0.7, 2))
    ye: float = key(0.43, number(0.4, 0.5))


@dataclass(frozen=True)
class Eos:
    kind: str = key("table", one_of("table", "hybrid"))
    path: str | None = key(None, FILE)
    gamma1: float = key(1.30, GAMMA)
    gamma2: float = key(2.5, GAMMA)
    gamma_thermal: float = key(1.5, GAMMA)


@dataclass(frozen=True)
class Gravity:
    kind: str = key("gr", one_of("gr", "newtonian"))


@dataclass(frozen=True)
class Grid:
    zones: int | None = key(None, count(32, 10**6))
    rezone: bool = key(True, FLAG)


@dataclass(frozen=True)
class Neutrinos:
    enabled: bool = key(True, FLAG)  # but false by default with the hybrid equation of state
    species: int = key(3, count(2, 4))
    groups: int = key(12, count(3, 1000))
    angles: int = key(4, EVEN)
    lowest_energy: float = key(4.0, number(0.01, 30))
    highest_energy: float = key(300.0, number(100, 1e4))
    radius: float = key(500.0, number(1, 1e9))


@dataclass(frozen=True)
class Time:
    after_bounce: float = key(0.1, number(0, 1e6))
    end: float = key(2.0, number(1e-12, 1e6))
    most_steps: int = key(100_000, count(1, 10**9))
    longest_step: float = key(1e-3, number(1e-12, 1e6))
    change: float = key(0.05, number(1e-6, 1))
    courant: float = key(0.5, number(1e-3, 1))


@dataclass(frozen=True)
class Solver:
    method: str | None = key(None, one_of("bicgstab", "direct"))
    sweeps: int = key(20, count(1, 1000))
    tolerance: float = key(1e-4, number(1e-13, 0.1))
    newton_iterations: int = key(12, count(1, 1000))


@dataclass(frozen=True)
class Checkpoints:
    """In seconds of the wall clock."""

    interval: float = key(600.0, number_or_inf(0))
    wall_time: float = key(inf, number_or_inf(0))


@dataclass(frozen=True)
class Problem:
    """Every setting of a run. Radii are in km, times in s, and energies in MeV."""

    star: Star
    eos: Eos
    gravity: Gravity
    grid: Grid
    neutrinos: Neutrinos
    time: Time
    solver: Solver
    checkpoints: Checkpoints

    @property
    def idle_keys(self) -> dict[str, str]:
        """The keys that another key leaves without meaning, and why."""
        star = BUILT_IN_KEYS if self.star.progenitor else FILE_KEYS
        eos = HYBRID_KEYS if self.eos.kind == "table" else ("path",)
        is_given = "is given too" if self.star.progenitor else "is not given"
        return {
            **{f"star.{name}": f"star.progenitor {is_given}" for name in star},
            **{f"eos.{name}": f'eos.kind is "{self.eos.kind}"' for name in eos},
        }

    def sections(self) -> settings.Sections:
        """What `read_problem` would make this from, in any folder."""
        sections = settings.sections_of(self)
        for name in self.idle_keys:
            section, _, each = name.partition(".")
            sections[section].pop(each, None)
        for section, each in FILES:
            if each in sections[section]:
                sections[section][each] = str(Path(sections[section][each]).absolute())
        return sections


FILES = ("star", "progenitor"), ("eos", "path")
BUILT_IN_KEYS = "density", "entropy", "ye"
FILE_KEYS = "decimal", "radius_unit", "density_unit", "temperature_unit", "velocity_unit"
HYBRID_KEYS = "gamma1", "gamma2", "gamma_thermal"


def read_problem(
    source: Source,
    overrides: Mapping[str, Any] | None = None,
    earlier: Mapping[str, Any] | None = None,
) -> Problem:
    """From a TOML file, or a dict of its sections. An override's key is as in "grid.zones".

    The sections of an `earlier` problem take the place of the defaults.
    """
    origin, given = settings.read_sections(Problem, source, overrides)
    chosen = {name: (earlier or {}).get(name, {}) | keys for name, keys in given.items()}
    problem = settings.with_defaults(Problem, chosen)
    for name, reason in problem.idle_keys.items():
        section, _, each = name.partition(".")
        if each in given[section]:
            raise ValueError(f"{origin}: {name} has no meaning, since {reason}")

    neutrinos = problem.neutrinos
    span = neutrinos.highest_energy / neutrinos.lowest_energy
    if neutrinos.groups < (fewest := 1 + ceil(log(span, WIDEST_GROUP))):
        raise ValueError(
            f"{origin}: neutrinos.groups must be at least {fewest} for energies from "
            f"{neutrinos.lowest_energy:g} to {neutrinos.highest_energy:g} MeV, or they are too "
            "wide to hold the core's degenerate neutrinos"
        )
    if problem.eos.kind == "table":
        return problem
    if given["neutrinos"].get("enabled"):
        raise ValueError(
            f"{origin}: neutrinos need a temperature and a composition, which the hybrid equation "
            'of state does not have: set eos.kind = "table", or neutrinos.enabled = false'
        )
    return replace(problem, neutrinos=replace(neutrinos, enabled=False))
