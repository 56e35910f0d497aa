"""What a deck may say: its keys, and their defaults."""

import difflib
import inspect
import math
import os
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from triga.hydro import namelist
from triga.hydro.gas import FIELDS, Conserved, Gas, Primitive, conserved, in_order
from triga.hydro.kernels import Method
from triga.hydro.keys import (
    BOUNDARIES,
    FUNCTION_KEYS,
    INFLOW,
    INFLOWS,
    PERIODIC,
    READERS,
    RULES,
    SIDES,
    SOLVERS,
    WALL,
    Entering,
    Function,
    read_side,
)
from triga.hydro.namelist import Assignment
from triga.hydro.problems import PROBLEMS
from triga.hydro.tracing import SCHEMES
from triga.hydro.units import REMEDIES, ROOM, Conversion, Units, limits_of_storage

MINI_APP_FLOOR = 1e-10
FLOAT32_SMALLC = 1e-6  # (smallr · smallc)² must not underflow
# The defaults for any gas but the mini-app's own blasts, which keep those of `Deck`.
BEST_METHOD: Mapping[str, object] = {
    "courant_factor": 0.8,
    "riemann": "hllc",
    "slope_type": 2.0,
    "safeguards": True,
    "smallr": None,
    "smallc": None,
}


@dataclass(frozen=True)
class Deck:
    """Every setting of a run. Those that Hydro has keep its names and its defaults."""

    tend: float | None = None
    nstepmax: int | None = None
    noutput: int = 0
    dtoutput: float = 0.0
    on_output: bool = True
    exact_times: bool = False
    chkpt: int = 0
    checkpoint_steps: int = 0
    checkpoint_seconds: float = 1800.0
    wall_seconds: float | None = None

    nx: int = 20
    ny: int = 20
    dx: float = 1.0
    boundary_left: str = WALL
    boundary_right: str = WALL
    boundary_down: str = WALL
    boundary_up: str = WALL
    inflow_left: Entering = None
    inflow_right: Entering = None
    inflow_down: Entering = None
    inflow_up: Entering = None
    testcase: int = 0
    problem: str | None = None
    source: Function | None = None
    tracers: tuple[str, ...] = ()

    gamma: float = 1.4
    gravity_x: float = 0.0
    gravity_y: float = 0.0
    courant_factor: float = 0.5
    dtmax: float | None = None
    riemann: str = "iterative"
    niter_riemann: int = 10
    iorder: int = 2
    slope_type: float = 1.0
    scheme: str = "muscl"
    safeguards: bool = False
    smallr: float | None = MINI_APP_FLOOR  # None follows the gas
    smallc: float | None = MINI_APP_FLOOR
    dtype: str = "float64"

    @property
    def width(self) -> float:
        return self.nx * self.dx

    @property
    def height(self) -> float:
        return self.ny * self.dx

    @property
    def shape(self) -> tuple[int, int, int]:
        """Of the whole grid's state."""
        return 4 + len(self.tracers), self.ny, self.nx

    @property
    def gas(self) -> Gas:
        """In the user's units, with only the floors that are set."""
        return Gas(self.gamma, self.smallr or 0.0, self.smallc or 0.0)

    @property
    def needs_units(self) -> bool:
        """Whether the method depends on the scales of the gas. The mini-app's does not."""
        return self.safeguards or None in (self.smallr, self.smallc)

    def method(self, units: Units) -> Method:
        room = ROOM[self.dtype]
        gas = Gas(
            self.gamma,
            room.least_density if self.smallr is None else self.smallr / units.density,
            room.least_speed if self.smallc is None else self.smallc / units.speed,
        )
        return Method(
            gas=gas,
            second_order=self.iorder != 1,
            theta=self.slope_type,
            tracing=SCHEMES[self.scheme],
            riemann=SOLVERS[self.riemann],
            iterations=self.niter_riemann,
            safeguards=self.safeguards,
        )

    def conversion(self, units: Units) -> Conversion | None:
        floor = self.method(units).gas.least_density
        return units.conversion(self.dtype, floor) if self.needs_units else None

    def boundary(self, side: str) -> str:
        return str(getattr(self, f"boundary_{side}"))

    def inflow(self, side: str) -> tuple[float, ...] | None:
        """The fixed gas that stands beyond a side, if that is an inflow."""
        given: Entering = getattr(self, f"inflow_{side}")
        return given if self.boundary(side) == INFLOW and not callable(given) else None

    def cell(self, state: tuple[float, ...]) -> list[float]:
        """The stored fields of a gas. Tracers that it leaves out are zero."""
        fractions = state[4:] or [0.0] * len(self.tracers)
        return [*conserved(Primitive(*state[:4]), self.gas), *(state[0] * x for x in fractions)]

    @property
    def inflows(self) -> list[Conserved]:
        states = (self.inflow(side) for pair in SIDES for side in pair)
        return [Conserved(*self.cell(state)[:4]) for state in states if state]

    @property
    def functions(self) -> dict[str, Function]:
        return {key: value for key in FUNCTION_KEYS if callable(value := getattr(self, key))}

    @property
    def settings(self) -> dict[str, Any]:
        """As a file or another rank can hold them: of a function there is only its name."""
        names = {key: {"function": name_of(function)} for key, function in self.functions.items()}
        return vars(self) | names


def name_of(function: Function) -> str:
    function = getattr(function, "func", function)  # that of a `functools.partial`
    return str(getattr(function, "__name__", type(function).__name__))


KEYS = {field.name: READERS[field.type] for field in fields(Deck)}
KEYS |= dict.fromkeys(BOUNDARIES, read_side)

# Keys that say how long to run and what to write, and so are free to change at a restart.
OUTPUT_KEYS = [
    *["noutput", "dtoutput", "on_output", "exact_times"],
    *["chkpt", "checkpoint_steps", "checkpoint_seconds", "wall_seconds"],
]
RUN_KEYS = ["tend", "nstepmax", *OUTPUT_KEYS]

# Keys of Hydro's variants that only tune their speed or their chatter.
IGNORED = {
    "fakeread", "fakereadsize", "forcestop", "forcesync", "idimbloc", "jdimbloc", "morton",
    "ndumpline", "numa", "nxystep", "prt", "stats", "stepbystep", "tasked", "taskeddep", "tilesize",
}  # fmt: skip
PICTURE_KEYS = ["dtimage", "nimage"]  # which ask for files that we do not write, unless zero
KNOWN = [*KEYS, *sorted(IGNORED), *PICTURE_KEYS]


def read_deck(
    path: str | os.PathLike[str],
    overrides: Mapping[str, object],
    method: Mapping[str, object] | None = None,
) -> Deck:
    """Reads a deck that says when to stop."""
    return with_an_end(make_deck(overrides, namelist.read(Path(path), KEYS), method), path)


def with_an_end(deck: Deck, source: object) -> Deck:
    if deck.tend is None and deck.nstepmax is None:
        raise ValueError(f"{source} does not say when to stop: set tend, nstepmax or both")
    return deck


def make_deck(
    overrides: Mapping[str, object],
    written: Iterable[Assignment] = (),
    method: Mapping[str, object] | None = None,
) -> Deck:
    """An override replaces what is written, and one of None unsays it.

    `method` holds defaults. Without it a named problem gets the best, and a blast the mini-app's.
    """
    given = {each.key: each for each in written}
    functions: dict[str, Any] = {}
    for name, value in overrides.items():
        key = name.lower()
        if key not in KNOWN:
            raise ValueError(f"cannot set {unknown(key)}")
        if key in FUNCTION_KEYS and callable(value):
            functions[key] = value
        elif inspect.isfunction(value):
            raise ValueError(f"{key} cannot be a function: only {', '.join(FUNCTION_KEYS)} can")
        if value is None or key in functions:
            given.pop(key, None)
        else:
            text = spelling(in_order(value, FIELDS) if key in INFLOWS else value)
            given[key] = Assignment(key, text, "override")

    values = {key: checked(each) for key, each in given.items() if key in KEYS} | functions
    defaults: dict[str, Any] = {}
    if "problem" in values:
        defaults = PROBLEMS[values["problem"]].defaults(values.get("nx"), values.get("ny"))
        defaults |= BEST_METHOD
    elif values.get("dtype") == "float32":
        defaults["smallc"] = FLOAT32_SMALLC
    defaults |= method or {}
    unsaid = {name.lower() for name, value in overrides.items() if value is None}
    deck = Deck(**{key: defaults[key] for key in defaults.keys() - (unsaid & {"tend"})} | values)
    check_sides(deck, given)
    for each in given.values():
        if reason := why_unused(each, deck):
            warnings.warn(f"{each.where}: ignoring {reason}", stacklevel=4)
    return deck


def spelling(value: object) -> str:
    """A Python value as a deck would have it."""
    if isinstance(value, tuple | list | Mapping) or (isinstance(value, np.ndarray) and value.ndim):
        return ", ".join(map(str, value))
    return value.__name__ if isinstance(value, type) else str(value).strip()


def unknown(key: str) -> str:
    (nearest,) = difflib.get_close_matches(key, KNOWN, n=1, cutoff=0)
    return f"the unknown key {key!r}; the nearest known one is {nearest!r}"


def checked(assignment: Assignment) -> Any:
    value = KEYS[assignment.key](assignment)
    if assignment.key in RULES:
        holds, wanted = RULES[assignment.key]
        if not holds(value):
            raise assignment.error(f"must be {wanted}")
    return value


def check_sides(deck: Deck, given: Mapping[str, Assignment]) -> None:
    for pair in SIDES:
        for side, opposite in (pair, pair[::-1]):
            key, other = f"boundary_{side}", f"boundary_{opposite}"
            if deck.boundary(side) == PERIODIC != deck.boundary(opposite):
                if key not in given:
                    raise given[other].error(f"faces {key}, which {deck.problem} makes periodic")
                raise given[key].error(f"is periodic, so {other} must be 3 too")
            check_inflow(deck, side, given)


def check_inflow(deck: Deck, side: str, given: Mapping[str, Assignment]) -> None:
    key, kind = f"inflow_{side}", deck.boundary(side)
    state: Entering = getattr(deck, key)
    if state is None and kind == INFLOW:
        raise given[f"boundary_{side}"].error(f"needs {key} = density, vx, vy, pressure")
    if callable(state) and kind == PERIODIC:
        raise ValueError(f"nothing can flow in by {key}, since boundary_{side} is periodic")
    if not isinstance(state, tuple):
        return
    if len(state) not in (4, deck.shape[0]):
        more = f", and then perhaps {' and '.join(deck.tracers)}" * bool(deck.tracers)
        raise given[key].error(f"must be four numbers: density, x and y velocity, pressure{more}")
    if not (state[0] > 0 and state[3] > 0):
        raise given[key].error("must be a gas of positive density and pressure")
    for fits, complaint in limits_of_storage(deck.cell(state), deck.dtype):
        if kind == INFLOW and not fits:
            raise given[key].error(f"{complaint}: {REMEDIES[deck.dtype]}")


def why_unused(assignment: Assignment, deck: Deck) -> str | None:
    key, text = assignment.key, assignment.text
    if key not in KNOWN:
        return unknown(key)
    if key in PICTURE_KEYS and text.strip("+0.") and not text.startswith("-"):
        return f"{key}: write snapshots, and let `triga animate` make the pictures"
    if key == "testcase" and deck.problem and deck.testcase:
        return f"testcase, since the problem is {deck.problem}"
    if key in INFLOWS and deck.inflow(side := key.removeprefix("inflow_")) is None:
        return f"{key}, since boundary_{side} is not 'inflow'"
    return None


def limit(value: float | None) -> float:
    """A key such as `tend` as a bound, which is infinite if the deck sets none."""
    return math.inf if value is None else value
