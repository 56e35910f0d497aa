"""Reads a problem's settings, from a TOML file or a dict.

A kind of problem is a dataclass of sections, and a section a dataclass whose fields are `key`s,
each with a default and a rule. Every fault is named by its key.
"""

import difflib
import os
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import asdict, field, fields
from math import inf
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from triga.files import read_text
from triga.transport import units

LARGEST_FILE = 2**20  # bytes
Source = str | os.PathLike[str] | Mapping[str, Any]
Sections = dict[str, dict[str, Any]]
Problem = TypeVar("Problem")


class Rule(NamedTuple):
    kind: type
    wanted: str
    holds: Callable[[Any], bool] = lambda _: True
    is_caseless: bool = False


def number(least: float, most: float) -> Rule:
    return Rule(float, f"a number from {least:g} to {most:g}", lambda x: least <= x <= most)


def number_or_inf(least: float) -> Rule:
    return Rule(float, f"a number from {least:g}, or inf", lambda x: least <= x <= 1e30 or x == inf)


def count(least: int, most: int) -> Rule:
    return Rule(int, f"a whole number from {least} to {most:,}", lambda x: least <= x <= most)


def one_of(*words: str) -> Rule:
    wanted = " or ".join(f'"{word}"' for word in words)
    return Rule(str, wanted, lambda x: x.lower() in words, is_caseless=True)


def unit_of(quantity: str) -> Rule:
    return Rule(str, units.choices(quantity), lambda x: units.factor(quantity, x) is not None)


FLAG = Rule(bool, "true or false")
FILE = Rule(str, "the name of a file", lambda x: x and "\0" not in x)


def key(default: Any, rule: Rule) -> Any:
    return field(default=default, metadata={"rule": rule})


def read_sections(
    kind: type, source: Source, overrides: Mapping[str, Any] | None = None
) -> tuple[str, Sections]:
    """Gives a name for the source, and the keys that are set in each section.

    An override's key is as in "grid.zones". A file that a TOML file names is relative to it.
    """
    if isinstance(source, Mapping):
        origin, folder, sections = "the problem", None, source
    else:
        origin, folder, sections = str(source), Path(source).parent, parse(Path(source))
    rules = {
        f"{section.name}.{each.name}": each.metadata["rule"]
        for section in fields(kind)
        for each in fields(section.type)  # type: ignore[arg-type]
    }
    given: Sections = {section.name: {} for section in fields(kind)}
    layers = (
        (origin, flattened(sections, list(given), origin), folder),
        ("--set", overrides or {}, None),
    )
    for where, values, base in layers:
        for name, value in values.items():
            section, _, each = name.partition(".")
            value = checked(name, value, rules, where)
            given[section][each] = str(base / value) if base and rules[name] is FILE else value
    return origin, given


def with_defaults(kind: type[Problem], given: Sections) -> Problem:
    sections: Any = fields(kind)  # type: ignore[arg-type]
    return kind(**{section.name: section.type(**given[section.name]) for section in sections})


def sections_of(problem: Any) -> Sections:
    """Every key that has a value."""
    return {
        name: {each: value for each, value in section.items() if value is not None}
        for name, section in asdict(problem).items()
    }


def parse(path: Path) -> dict[str, Any]:
    text = read_text(path, LARGEST_FILE)
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        hint = ". It has no-break spaces: type them again as plain ones" if "\xa0" in text else ""
        raise ValueError(f"{path} is not valid TOML: {error}{hint}") from None


def flattened(sections: Mapping[str, Any], names: list[str], origin: str) -> dict[str, Any]:
    if not sections:
        raise ValueError(f"{origin} is empty: it needs at least a [star]")
    values = {}
    for name, section in sections.items():
        if not isinstance(section, Mapping):
            values[str(name)] = section
        elif name in names:
            values |= {f"{name}.{each}": value for each, value in section.items()}
        else:
            known = ", ".join(f"[{each}]" for each in names)
            raise ValueError(f"{origin}: unknown section [{name!s:.60}]; there are {known}")
    return values


def checked(name: str, value: Any, rules: Mapping[str, Rule], where: str) -> Any:
    if name not in rules:
        misplaced = [
            each for each in rules if each.partition(".")[2] == name.split(".")[-1].lower()
        ]
        (nearest, *_) = misplaced or difflib.get_close_matches(name[:100], rules, 1, 0)
        raise ValueError(f"{where}: unknown key {name:.60}; the nearest known one is {nearest}")
    kind, wanted, holds, is_caseless = rules[name]
    value = value.item() if isinstance(value, np.generic) else value
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not ((type(value) is kind or (type(value), kind) == (int, float)) and holds(value)):
        raise ValueError(f"{where}: {name} must be {wanted}, not {value!r:.80}")
    return value.lower() if is_caseless else kind(value)
