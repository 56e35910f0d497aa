"""The kernels, which lay the physics over a grid.

The state is `u[field, j, i]`: density, x and y momentum, and energy, inside a rim of ghost cells.
A step is a sweep along each axis, from one buffer to the other and back. A sweep reads the state
once and writes it once. Each sweep goes through the same four stages: primitive states, states at
the faces, fluxes, and the update. They differ only in how a cell learns of its neighbours, since
items that run together must lie along x, as memory does. Along x those are each other's
neighbours, so they share; along y each marches up its own column, and remembers.

All that a sweep writes is kept by row, so that several devices can each take some rows.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

import triga as tg
from triga.hydro import gravity
from triga.hydro.gas import Conserved, Gas, Primitive, primitives, signal_speed, updated
from triga.hydro.tracing import Faces, Tracing, limited_slopes

Array: TypeAlias = Any  # a tg.Array outside a kernel, and as good as NumPy's inside
Fields: TypeAlias = tuple[float, float, float, float]
Fluxes: TypeAlias = tuple[Conserved, Conserved]  # through a cell's low face and its high one
Stencil: TypeAlias = tuple[Primitive, Primitive, Primitive]  # a cell between its neighbours
RiemannSolver: TypeAlias = Callable[[Primitive, Primitive, Gas, int], Conserved]

X, Y = 0, 1
GHOSTS = 2
NOT_FINITE, NEGATIVE = 0, 1
BACKGROUND = Conserved(mass=1.0, normal=0.0, tangent=0.0, energy=1e-5)


class Method(NamedTuple):
    """What is compiled into a sweep."""

    gas: Gas
    second_order: bool
    theta: float
    tracing: Tracing
    riemann: RiemannSolver
    iterations: int


class Patch(NamedTuple):
    """A rectangle of cells to sweep. Its arrays are views that include a rim of ghosts."""

    out: Array
    u: Array
    pull: Array | None  # g·Δx at each place along the sweep, if there is gravity that way
    faults: Array  # [j, kind]: the first unphysical cell of each kind, as step · nx + its column
    first_column: int  # in the whole grid, which is `nx` cells wide
    nx: int
    step: Array  # of shape (), like the next
    ratio: Array  # Δt/Δx


def load(a: Array, axis: int, j: int, i: int) -> Fields:
    """A cell as a sweep sees it, with the momentum along its axis before the one across."""
    return a[0, j, i], a[1 + axis, j, i], a[2 - axis, j, i], a[3, j, i]


def store(a: Array, axis: int, j: int, i: int, fields: Fields) -> None:
    a[0, j, i], a[1 + axis, j, i], a[2 - axis, j, i], a[3, j, i] = fields


def interior(u: Array, axis: int) -> int:
    """Where the interior ends along an axis."""
    end: int = u.shape[2 - axis] - GHOSTS
    return end


def faces(patch: Patch, k: int, cells: Stencil, volume: float, method: Method) -> Faces:
    """The states at the faces of the `k`th cell along the sweep, half a step later."""
    q, ratio = cells[1], patch.ratio[()]
    if not method.second_order:
        return q, q
    if patch.pull is None:
        return method.tracing(q, limited_slopes(*cells, method.theta), volume, ratio, method.gas)
    pulls = patch.pull[k - 1], patch.pull[k], patch.pull[k + 1]
    slopes = gravity.balanced_slopes(*cells, pulls, method.theta)
    traced = method.tracing(q, slopes, volume, ratio, method.gas)
    return gravity.fallen(traced, 0.5 * ratio * pulls[1])


def flux(left: Primitive, right: Primitive, method: Method) -> Conserved:
    return method.riemann(left, right, method.gas, method.iterations)


def update(patch: Patch, axis: int, j: int, i: int, through: Fluxes) -> Conserved:
    """Writes a cell's new state and returns it."""
    old, ratio = Conserved(*load(patch.u, axis, j, i)), patch.ratio[()]
    cell = updated(old, *through, ratio)
    if patch.pull is not None:
        gain = ratio * patch.pull[i if axis == X else j]
        cell = gravity.pulled(cell, old.mass, 0.5 * (through[0].mass + through[1].mass), gain)
    store(patch.out, axis, j, i, cell)
    if not (cell.mass >= 0 and np.isfinite(cell.energy)) and ratio > 0:
        kind = NEGATIVE if cell.mass < 0 else NOT_FINITE
        column = patch.first_column + i - GHOSTS
        tg.atomic.min(patch.faults, (j, kind), patch.step[()] * patch.nx + column)
    return cell


@tg.kernel
def sweep_x(patch: Patch, speeds: Array, gauging: bool, method: tg.Const[Method]) -> None:
    """A group takes a stretch of a row. Its ends lack neighbours, so stretches overlap.

    When `gauging`, it leaves its fastest signal in `speeds`, which saves the time step a pass.
    """
    u, span, n = patch.u, tg.local_size(0), tg.local_id(0)
    j, i = GHOSTS + tg.group_id(1), tg.group_id(0) * (span - 2 * GHOSTS) + n
    states = tg.local_array((4, 1, span), u.dtype)
    high_faces = tg.local_array((4, 1, span), u.dtype)
    fluxes = states  # which are spent by then
    end = interior(u, X)

    cell = Conserved(*load(u, X, j, i)) if i < end + GHOSTS else BACKGROUND
    q, volume = primitives(cell, method.gas)
    store(states, X, 0, n, q)
    tg.barrier()

    low = q
    if 1 <= n < span - 1 and i <= end:
        below, above = Primitive(*load(states, X, 0, n - 1)), Primitive(*load(states, X, 0, n + 1))
        low, high = faces(patch, i, (below, q, above), volume, method)
        store(high_faces, X, 0, n, high)
    tg.barrier()

    if 2 <= n < span - 1 and i <= end:
        store(fluxes, X, 0, n, flux(Primitive(*load(high_faces, X, 0, n - 1)), low, method))
    tg.barrier()

    speed = 0.0
    if 2 <= n < span - 2 and i < end:
        through = Conserved(*load(fluxes, X, 0, n)), Conserved(*load(fluxes, X, 0, n + 1))
        cell = update(patch, X, j, i, through)
        if gauging:
            speed = signal_speed(cell, method.gas)
    if gauging:
        fastest = tg.group.max(speed)
        if n == 0:
            speeds[j, tg.group_id(0)] = fastest


@tg.kernel(group_size=128)
def sweep_y(patch: Patch, method: tg.Const[Method], rows: tg.Const[int]) -> None:
    """An item takes some rows of a column. Each stage runs a row behind the one before it."""
    u, gas, end = patch.u, method.gas, interior(patch.u, Y)
    for first, i in tg.parallel(range(GHOSTS, end, rows), range(GHOSTS, interior(u, X))):
        below, _ = primitives(Conserved(*load(u, Y, first - 2, i)), gas)
        q, volume = primitives(Conserved(*load(u, Y, first - 1, i)), gas)
        left, inflow = below, BACKGROUND  # both are replaced before they are used
        stop, ahead = min(first + rows, end), load(u, Y, first, i)
        for j in range(first - 1, stop + 1):
            above, volume_above = primitives(Conserved(*ahead), gas)
            ahead = load(u, Y, min(j + 2, stop + 1), i)  # a turn early, which hides the wait
            low, high = faces(patch, j, (below, q, above), volume, method)
            if j >= first:
                outflow = flux(left, low, method)
                if j > first:
                    update(patch, Y, j - 1, i, (inflow, outflow))
                inflow = outflow
            below, q, volume, left = q, above, volume_above, high


def place(axis: int, line: int, k: int) -> tuple[int, int]:
    """(j, i) of the `k`th cell in a line along an axis."""
    return (line, k) if axis == X else (k, line)


@tg.kernel
def fill_ghosts(
    ghosts: Array, cells: Array, axis: tg.Const[int], sources: tuple[int, int], sign: float
) -> None:
    """Each layer of a side's ghosts copies its source, a layer of `cells`. A wall's sign is -1."""
    for line in tg.parallel(ghosts.shape[1 + axis]):
        for layer, source in enumerate(sources):
            mass, normal, tangent, energy = load(cells, axis, *place(axis, line, source))
            store(ghosts, axis, *place(axis, line, layer), (mass, sign * normal, tangent, energy))


@tg.kernel
def ignite(cells: Array, hot_cells: Array, energy: float) -> None:
    """Fills the cells with cold gas at rest, but for cell `hot_cells[j]` in each row `j`."""
    for j, i in tg.parallel(*cells.shape[1:]):
        hot = i == hot_cells[j]
        store(cells, X, j, i, (BACKGROUND.mass, 0.0, 0.0, energy if hot else BACKGROUND.energy))


@tg.kernel
def sum_mass_and_energy(cells: Array) -> tuple[float, float]:
    mass = energy = 0.0
    for j, i in tg.parallel(*cells.shape[1:]):
        mass += float(cells[0, j, i])
        energy += float(cells[3, j, i])
    return mass, energy
