"""What a problem's file may say: its sections and keys, their defaults, and what makes sense."""

import difflib
import os
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from math import inf
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from triga.files import read_text
from triga.transport import units
from triga.transport.rates import SPECIES

LARGEST_FILE = 2**20  # bytes
Source = str | os.PathLike[str] | Mapping[str, Any]


class Rule(NamedTuple):
    kind: type
    wanted: str
    holds: Callable[[Any], bool] = lambda _: True


def number(least: float, most: float) -> Rule:
    return Rule(float, f"a number from {least:g} to {most:g}", lambda x: least <= x <= most)


def number_or_inf(least: float) -> Rule:
    return Rule(float, f"a number from {least:g}, or inf", lambda x: least <= x <= 1e30 or x == inf)


def count(least: int, most: int) -> Rule:
    return Rule(int, f"a whole number from {least} to {most:,}", lambda x: least <= x <= most)


def one_of(*words: str) -> Rule:
    return Rule(str, " or ".join(f'"{word}"' for word in words), lambda x: x in words)


def unit_of(quantity: str) -> Rule:
    return Rule(str, units.choices(quantity), lambda x: units.factor(quantity, x) is not None)


def key(default: Any, rule: Rule) -> Any:
    return field(default=default, metadata={"rule": rule})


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

    table: str | None = key(None, Rule(str, "the name of a file", lambda x: x and "\0" not in x))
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
    upwind: bool = key(False, Rule(bool, "true or false"))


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
        sections = asdict(self)
        for name in PROFILE_KEYS if self.star.table else ():
            del sections["star"][name]
        return {
            name: {each: value for each, value in section.items() if value is not None}
            for name, section in sections.items()
        }


SECTIONS: dict[str, Any] = {section.name: section.type for section in fields(Problem)}
RULES: dict[str, Rule] = {
    f"{name}.{each.name}": each.metadata["rule"]
    for name, section in SECTIONS.items()
    for each in fields(section)
}
PROFILE_KEYS = {"profile", *units.UNITS}
TABLE_KEYS = {"decimal", *(f"{quantity}_unit" for quantity in units.UNITS)}


def read_problem(source: Source, overrides: Mapping[str, Any] | None = None) -> Problem:
    """From a TOML file, or a dict of its sections. An override's key is as in "grid.zones"."""
    if isinstance(source, Mapping):
        origin, folder, sections = "the problem", Path(), source
    else:
        origin, folder, sections = str(source), Path(source).parent, parse(Path(source))

    given: dict[str, dict[str, Any]] = {name: {} for name in SECTIONS}
    for where, values in ((origin, flattened(sections, origin)), ("--set", overrides or {})):
        for name, value in values.items():
            section, _, each = name.partition(".")
            given.get(section, {})[each] = checked(name, value, where)
    problem = Problem(**{name: SECTIONS[name](**values) for name, values in given.items()})

    star, grid = problem.star, problem.grid
    for name in sorted(given["star"].keys() & (PROFILE_KEYS if star.table else TABLE_KEYS)):
        reason = "is given too" if star.table else "is not given"
        raise ValueError(f"{origin}: star.{name} has no meaning, since star.table {reason}")
    if grid.groups > 1 and grid.lowest_energy * 1.001 > grid.highest_energy:
        raise ValueError(f"{origin}: grid.lowest_energy must be below grid.highest_energy")
    if star.table and "star.table" not in (overrides or {}):
        return replace(problem, star=replace(star, table=str(folder / star.table)))
    return problem


def parse(path: Path) -> dict[str, Any]:
    text = read_text(path, LARGEST_FILE)
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        hint = ". It has no-break spaces: type them again as plain ones" if "\xa0" in text else ""
        raise ValueError(f"{path} is not valid TOML: {error}{hint}") from None


def flattened(sections: Mapping[str, Any], origin: str) -> dict[str, Any]:
    if not sections:
        raise ValueError(f"{origin} is empty: it needs at least a [star]")
    values = {}
    for name, section in sections.items():
        if not isinstance(section, Mapping):
            values[str(name)] = section
        elif name in SECTIONS:
            values |= {f"{name}.{each}": value for each, value in section.items()}
        else:
            known = ", ".join(f"[{each}]" for each in SECTIONS)
            raise ValueError(f"{origin}: unknown section [{name!s:.60}]; there are {known}")
    return values


def checked(name: str, value: Any, where: str) -> Any:
    if name not in RULES:
        misplaced = [
            each for each in RULES if each.partition(".")[2] == name.split(".")[-1].lower()
        ]
        (nearest, *_) = misplaced or difflib.get_close_matches(name[:100], RULES, 1, 0)
        raise ValueError(f"{where}: unknown key {name:.60}; the nearest known one is {nearest}")
    kind, wanted, holds = RULES[name]
    value = value.item() if isinstance(value, np.generic) else value
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not ((type(value) is kind or (type(value), kind) == (int, float)) and holds(value)):
        raise ValueError(f"{where}: {name} must be {wanted}, not {value!r:.80}")
    return kind(value)
