"""The cells as a sweep sees them: from its own axis, in its own units, and with ghosts.

The state is `u[field, j, i]`, inside a rim of ghost cells. Its fields are density, x and y
momentum and energy, and then each tracer's mass per volume.
"""

from typing import Any, NamedTuple, TypeAlias

import triga as tg
from triga.hydro.faults import Array, Log
from triga.hydro.gas import Conserved
from triga.hydro.units import Conversion, converted

Fields: TypeAlias = tuple[float, float, float, float]

X, Y = 0, 1
GHOSTS = 2


class Ends(NamedTuple):
    """Along a sweep, `u` holds the cells from `low` up to `high`.

    The ghosts beyond are not stored, which saves the launches that would fill them. A wall mirrors
    the cells beside it, and an outflow repeats the outermost. But where an end's `inflows` has a
    mass, that gas stands there instead.
    """

    low: int
    high: int
    is_wall: tuple[bool, bool]
    inflows: tuple[Array | None, Array | None]  # [field, place along the side]


class Patch(NamedTuple):
    """A rectangle of cells to sweep. Its arrays include a rim of ghosts."""

    out: Array
    u: Array
    tracers: tg.Const[int]  # how many
    ends: Ends
    pull: Array | None  # g·Δx at each place along the sweep, if there is gravity that way
    log: Log
    ratio: Array  # Δt/Δx, of shape ()
    units: Conversion | None  # if a sweep has its own, which are those of `pull` and `ratio` too


def load(a: Array, axis: int, *place: int, tracers: int = 0) -> tuple[Any, ...]:
    """A cell as a sweep sees it, with the momentum along its axis before the one across."""
    return tuple([a[field, *place] for field in (0, 1 + axis, 2 - axis, *range(3, 4 + tracers))])


def store(a: Array, axis: int, j: int, i: int, fields: Fields) -> None:
    a[0, j, i], a[1 + axis, j, i], a[2 - axis, j, i], a[3, j, i] = fields


def shifted(axis: int, j: int, i: int, by: int) -> tuple[int, int]:
    return (j, i + by) if axis == X else (j + by, i)


def enters(ends: Ends, end: int, k: int, across: int) -> bool:
    """Whether the `k`th cell along a sweep is a ghost beyond this end, where gas flows in."""
    states = ends.inflows[end]
    if states is None:
        return False
    return (k < ends.low if end == 0 else k >= ends.high) and bool(states[0, across - GHOSTS] > 0)


def load_or_ghost(patch: Patch, axis: int, j: int, i: int, tracers: int = 0) -> tuple[Any, ...]:
    """A cell of `u`, or what stands for one beyond the grid."""
    fields, (low, high, is_wall, inflows) = load(patch.u, axis, j, i, tracers=tracers), patch.ends
    k, across = (i, j) if axis == X else (j, i)
    if k < low or k >= high:
        mirrors = is_wall[0] if k < low else is_wall[1]
        image = 2 * (low if k < low else high) - 1 - k
        image = max(min(image if mirrors else k, high - 1), low)
        place = (j, image) if axis == X else (image, i)
        mass, normal, *others = load(patch.u, axis, *place, tracers=tracers)
        fields = mass, -normal if mirrors else normal, *others
        for end in (0, 1):
            if enters(patch.ends, end, k, across):
                fields = load(inflows[end], axis, across - GHOSTS, tracers=tracers)
    return fields


def read(patch: Patch, axis: int, j: int, i: int, is_inside: bool = False) -> Conserved:
    """A cell or a ghost, in the sweep's units."""
    cell = Conserved(
        *(load(patch.u, axis, j, i) if is_inside else load_or_ghost(patch, axis, j, i))
    )
    return cell if patch.units is None else converted(cell, patch.units.inward)


def pull_on(patch: Patch, axis: int, j: int, i: int) -> float:
    """It is reversed behind a wall, but not where gas flows in through one."""
    k, across = (i, j) if axis == X else (j, i)
    pulls: Array = patch.pull
    is_inflow = enters(patch.ends, 0, k, across) or enters(patch.ends, 1, k, across)
    pull: float = pulls[GHOSTS] if is_inflow else pulls[k]
    return pull


def interior(u: Array, axis: int) -> int:
    """Where the interior ends along an axis."""
    end: int = u.shape[2 - axis] - GHOSTS
    return end
