"""What a deck may say: its keys, their defaults, and the values that make sense."""

import difflib
import math
import os
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from triga.hydro import namelist
from triga.hydro.kernels import OUTFLOW, PERIODIC, WALL
from triga.hydro.namelist import Assignment
from triga.hydro.problems import TESTCASES
from triga.hydro.tracing import SCHEMES


@dataclass(frozen=True)
class Deck:
    """Every setting of a run, under Hydro's names and with its defaults."""

    tend: float | None = None
    nstepmax: int | None = None
    noutput: int = 0
    dtoutput: float = 0.0
    on_output: bool = True

    nx: int = 20
    ny: int = 20
    dx: float = 1.0
    boundary_left: int = WALL
    boundary_right: int = WALL
    boundary_down: int = WALL
    boundary_up: int = WALL
    testcase: int = 0

    gamma: float = 1.4
    courant_factor: float = 0.5
    niter_riemann: int = 10
    iorder: int = 2
    slope_type: float = 1.0
    scheme: str = "muscl"
    smallr: float = 1e-10
    smallc: float = 1e-10


READERS: dict[object, Callable[[Assignment], Any]] = {
    int: namelist.integer,
    int | None: namelist.integer,
    float: namelist.real,
    float | None: namelist.real,
    bool: namelist.logical,
    str: namelist.word,
}
KEYS = {field.name: READERS[field.type] for field in fields(Deck)}

SIDE_PAIRS = [("boundary_left", "boundary_right"), ("boundary_down", "boundary_up")]
POSITIVE = (lambda x: x > 0, "positive")
NOT_NEGATIVE = (lambda x: x >= 0, "zero or more")
SIDE = (lambda x: x in (WALL, OUTFLOW, PERIODIC), "1 (wall), 2 (outflow) or 3 (periodic)")
RULES: dict[str, tuple[Callable[[Any], bool], str]] = {
    **dict.fromkeys(["nx", "ny", "courant_factor", "slope_type"], POSITIVE),
    **dict.fromkeys(["tend", "nstepmax", "niter_riemann", "smallr", "smallc"], NOT_NEGATIVE),
    **{side: SIDE for pair in SIDE_PAIRS for side in pair},
    # A hot cell's energy is 1/dx², and the Riemann solver raises it to a power.
    "dx": (lambda x: 1e-50 <= x <= 1e50, "between 1e-50 and 1e50"),
    "gamma": (lambda x: x > 1, "above 1"),
    "testcase": (lambda x: x in TESTCASES, "0 (centre), 1 (corner), 2 (planar) or 3 (wavy)"),
    "scheme": (lambda x: x in SCHEMES, "muscl, plmde or collela"),
}

# Keys of Hydro's variants that only tune their speed or their chatter.
IGNORED = {
    "fakeread", "fakereadsize", "forcestop", "forcesync", "idimbloc", "jdimbloc", "morton",
    "ndumpline", "numa", "nxystep", "prt", "stats", "stepbystep", "tasked", "taskeddep", "tilesize",
}  # fmt: skip
# Keys that ask for files which we do not write, unless they are zero.
UNSUPPORTED = {"chkpt": "restart files", "dtimage": "picture series", "nimage": "picture series"}
KNOWN = [*KEYS, *sorted(IGNORED), *UNSUPPORTED]


def read_deck(path: str | os.PathLike[str], overrides: Mapping[str, object]) -> Deck:
    """Reads a deck. An override replaces what the file says, and one of None unsays it."""
    given = {each.key: each for each in namelist.read(Path(path), KEYS)}
    for name, value in overrides.items():
        key = name.lower()
        if key not in KNOWN:
            raise ValueError(f"cannot set {unknown(key)}")
        if value is None:
            given.pop(key, None)
        else:
            given[key] = Assignment(key, str(value).strip(), "override")

    for each in given.values():
        if each.key not in KNOWN:
            warnings.warn(f"{each.where}: ignoring {unknown(each.key)}", stacklevel=3)
        elif each.key in UNSUPPORTED and each.text.strip("+0.") and not each.text.startswith("-"):
            message = f"{each.where}: ignoring {each.key}: Triga writes no {UNSUPPORTED[each.key]}"
            warnings.warn(message, stacklevel=3)

    deck = Deck(**{key: checked(each) for key, each in given.items() if key in KEYS})
    if deck.tend is None and deck.nstepmax is None:
        raise ValueError(f"{path} does not say when to stop: set tend, nstepmax or both")
    for pair in SIDE_PAIRS:
        for side, opposite in (pair, pair[::-1]):
            if getattr(deck, side) == PERIODIC != getattr(deck, opposite):
                raise given[side].error(f"is periodic, so {opposite} must be 3 too")
    return deck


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


def limit(value: float | None) -> float:
    """`tend` or `nstepmax` as a bound, which is infinite if the deck sets none."""
    return math.inf if value is None else value
