"""What a deck may say: its keys, their defaults, and the values that make sense."""

import difflib
import math
import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from triga.hydro import namelist
from triga.hydro.blasts import TESTCASES
from triga.hydro.gas import Conserved, Gas, Primitive, conserved
from triga.hydro.hllc import hllc_flux
from triga.hydro.kernels import Method, RiemannSolver
from triga.hydro.namelist import Assignment
from triga.hydro.problems import PROBLEMS
from triga.hydro.riemann import two_shock_flux
from triga.hydro.tracing import SCHEMES
from triga.hydro.units import REMEDIES, ROOM, Units, limits_of_storage

WALL, OUTFLOW, PERIODIC, INFLOW = "wall", "outflow", "periodic", "inflow"
SIDES = [("left", "right"), ("down", "up")]  # the low and the high end of each axis
SOLVERS: dict[str, RiemannSolver] = {"iterative": two_shock_flux, "hllc": hllc_flux}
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
    inflow_left: Primitive | None = None
    inflow_right: Primitive | None = None
    inflow_down: Primitive | None = None
    inflow_up: Primitive | None = None
    testcase: int = 0
    problem: str | None = None

    gamma: float = 1.4
    gravity_x: float = 0.0
    gravity_y: float = 0.0
    courant_factor: float = 0.5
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

    def boundary(self, side: str) -> str:
        return str(getattr(self, f"boundary_{side}"))

    def inflow(self, side: str) -> Primitive | None:
        """The gas that stands beyond a side, if that is an inflow."""
        return getattr(self, f"inflow_{side}") if self.boundary(side) == INFLOW else None

    @property
    def inflows(self) -> list[Conserved]:
        states = (self.inflow(side) for pair in SIDES for side in pair)
        return [conserved(q, self.gas) for q in states if q]


def read_side(assignment: Assignment) -> str:
    """An inflow has no number, since Hydro takes any number above 3 as periodic."""
    word = namelist.word(assignment)
    if word[:1].isalpha():
        return word
    return {1: WALL, 2: OUTFLOW, 3: PERIODIC}.get(namelist.integer(assignment), word)


def read_state(assignment: Assignment) -> Primitive:
    values = namelist.reals(assignment)
    if len(values) != len(Primitive._fields):
        raise assignment.error("must be four numbers: density, x and y velocity, and pressure")
    return Primitive(*values)


def read_name(assignment: Assignment) -> str:
    return namelist.word(assignment).replace("-", "_")


READERS: dict[object, Callable[[Assignment], Any]] = {
    int: namelist.integer,
    int | None: namelist.integer,
    float: namelist.real,
    float | None: namelist.real,
    bool: namelist.logical,
    str: namelist.word,
    str | None: read_name,
    Primitive | None: read_state,
}
BOUNDARIES = [f"boundary_{side}" for pair in SIDES for side in pair]
INFLOWS = [f"inflow_{side}" for pair in SIDES for side in pair]
KEYS = {field.name: READERS[field.type] for field in fields(Deck)}
KEYS |= dict.fromkeys(BOUNDARIES, read_side)

# Keys that say how long to run and what to write, and so are free to change at a restart.
OUTPUT_KEYS = [
    *["noutput", "dtoutput", "on_output", "exact_times"],
    *["chkpt", "checkpoint_steps", "checkpoint_seconds", "wall_seconds"],
]
RUN_KEYS = ["tend", "nstepmax", *OUTPUT_KEYS]

Rule = tuple[Callable[[Any], bool], str]


def one_of(names: Iterable[str]) -> Rule:
    *others, last = names
    return lambda x: x == last or x in others, f"{', '.join(others)} or {last}"


POSITIVE: Rule = (lambda x: x > 0, "positive")
NOT_NEGATIVE: Rule = (lambda x: x >= 0, "zero or more")
SIDE: Rule = (
    lambda x: x in (WALL, OUTFLOW, PERIODIC, INFLOW),
    "1 (wall), 2 (outflow), 3 (periodic), one of those words, or 'inflow'",
)
A_GAS: Rule = (lambda q: q.rho > 0 and q.p > 0, "a gas of positive density and pressure")
RULES: dict[str, Rule] = {
    **dict.fromkeys(["nx", "ny", "slope_type", "wall_seconds"], POSITIVE),
    **dict.fromkeys(["tend", "nstepmax", "niter_riemann", "smallr", "smallc"], NOT_NEGATIVE),
    **dict.fromkeys(["checkpoint_steps", "checkpoint_seconds"], NOT_NEGATIVE),
    **dict.fromkeys(BOUNDARIES, SIDE),
    **dict.fromkeys(INFLOWS, A_GAS),
    "courant_factor": (lambda x: 0 < x <= 1, "above 0 and at most 1, or the scheme is unstable"),
    # A hot cell's energy is 1/dx², and the Riemann solver raises it to a power.
    "dx": (lambda x: 1e-50 <= x <= 1e50, "between 1e-50 and 1e50"),
    "gamma": (lambda x: x > 1, "above 1"),
    "testcase": (lambda x: x in TESTCASES, "0 (centre), 1 (corner), 2 (planar) or 3 (wavy)"),
    "problem": one_of(PROBLEMS),
    "scheme": one_of(SCHEMES),
    "riemann": one_of(SOLVERS),
    "dtype": one_of(["float64", "float32"]),
}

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
    for name, value in overrides.items():
        key = name.lower()
        if key not in KNOWN:
            raise ValueError(f"cannot set {unknown(key)}")
        if value is None:
            given.pop(key, None)
        else:
            given[key] = Assignment(key, spelling(value), "override")

    values = {key: checked(each) for key, each in given.items() if key in KEYS}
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
    if isinstance(value, tuple | list | np.ndarray) and np.ndim(value):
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
            if deck.boundary(side) == INFLOW and deck.inflow(side) is None:
                raise given[key].error(f"needs inflow_{side} = density, vx, vy, pressure")
            if q := deck.inflow(side):
                for fits, complaint in limits_of_storage(conserved(q, deck.gas), deck.dtype):
                    if not fits:
                        raise given[f"inflow_{side}"].error(f"{complaint}: {REMEDIES[deck.dtype]}")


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
    """`tend`, `nstepmax` or `wall_seconds` as a bound, which is infinite if the deck sets none."""
    return math.inf if value is None else value
