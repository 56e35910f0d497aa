"""How the value of each key is read, and the values that make sense."""

import keyword
import re
from collections.abc import Callable, Iterable
from typing import Any, NoReturn, TypeAlias

from triga.hydro import namelist
from triga.hydro.blasts import TESTCASES
from triga.hydro.gas import FIELDS
from triga.hydro.hllc import hllc_flux
from triga.hydro.kernels import RiemannSolver
from triga.hydro.namelist import Assignment
from triga.hydro.problems import PROBLEMS
from triga.hydro.riemann import two_shock_flux
from triga.hydro.tracing import SCHEMES

Function: TypeAlias = Callable[..., Any]
Entering: TypeAlias = tuple[float, ...] | Function | None  # the value of an inflow's key

WALL, OUTFLOW, PERIODIC, INFLOW = "wall", "outflow", "periodic", "inflow"
SIDES = [("left", "right"), ("down", "up")]  # the low and the high end of each axis
SOLVERS: dict[str, RiemannSolver] = {"iterative": two_shock_flux, "hllc": hllc_flux}
MOST_TRACERS = 16
# Names that snapshots, or `Simulation.set`, have other uses for.
TAKEN = {*FIELDS, "velocity", "velocity_z", "varID", "varIU", "varIV", "varIP", "x", "y", "z"}


def read_side(assignment: Assignment) -> str:
    """An inflow has no number, since Hydro takes any number above 3 as periodic."""
    word = namelist.word(assignment)
    if word[:1].isalpha():
        return word
    return {1: WALL, 2: OUTFLOW, 3: PERIODIC}.get(namelist.integer(assignment), word)


def read_tracers(assignment: Assignment) -> tuple[str, ...]:
    names = tuple(re.findall(r"""[^\s,;'"‘’“”]+""", assignment.text))
    for name in names:
        if not re.fullmatch(r"[A-Za-z]\w{0,63}", name, re.ASCII) or keyword.iskeyword(name):
            raise assignment.error(f"has {name!r}, which is no name that Python takes for a field")
        if name in TAKEN or names.count(name) > 1:
            raise assignment.error(f"has {name!r}, which is the name of another field")
    return names


def refuse_text(assignment: Assignment) -> NoReturn:
    raise assignment.error("must be a Python function, given to hydro.Simulation or hydro.run")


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
    tuple[str, ...]: read_tracers,
    Entering: lambda assignment: tuple(namelist.reals(assignment)),
    Function | None: refuse_text,
}
BOUNDARIES = [f"boundary_{side}" for pair in SIDES for side in pair]
INFLOWS = [f"inflow_{side}" for pair in SIDES for side in pair]
FUNCTION_KEYS = [*INFLOWS, "source"]  # whose values may come only from Python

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
RULES: dict[str, Rule] = {
    **dict.fromkeys(["nx", "ny", "slope_type", "dtmax", "wall_seconds"], POSITIVE),
    **dict.fromkeys(["tend", "nstepmax", "niter_riemann", "smallr", "smallc"], NOT_NEGATIVE),
    **dict.fromkeys(["checkpoint_steps", "checkpoint_seconds"], NOT_NEGATIVE),
    **dict.fromkeys(BOUNDARIES, SIDE),
    "tracers": (lambda names: len(names) <= MOST_TRACERS, f"at most {MOST_TRACERS} names"),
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
