"""The kernels, which lay the physics over a grid.

The state is `u[field, j, i]`: density, x and y momentum, and energy, inside a rim of ghost cells.
A step is a sweep along each axis, from one buffer to the other and back. A sweep reads the state
once and writes it once. Each sweep goes through the same four stages: primitive states, states at
the faces, fluxes, and the update. They differ only in how a cell learns of its neighbours, since
items that run together must lie along x, as memory does. Along x those are each other's
neighbours, so they share; along y each marches up its own column, and remembers.

The clock lives on the device too, so the host can queue many steps without waiting to learn their
lengths. Those that it queues beyond the time to stop get a length of zero, and change nothing.
"""

import math
from typing import Any, NamedTuple, TypeAlias

import triga as tg
from triga.hydro.gas import Conserved, Gas, Primitive, euler_flux, primitives, signal_speed, updated
from triga.hydro.riemann import riemann
from triga.hydro.tracing import Faces, Tracing, limited_slopes

Array: TypeAlias = Any  # a tg.Array outside a kernel, and as good as NumPy's inside
Fields: TypeAlias = tuple[float, float, float, float]
Fluxes: TypeAlias = tuple[Conserved, Conserved]  # through a cell's low face and its high one

X, Y = 0, 1
GHOSTS = 2
WALL, OUTFLOW, PERIODIC = 1, 2, 3
NOT_FINITE, NEGATIVE = 0, 1
BACKGROUND = Conserved(mass=1.0, normal=0.0, tangent=0.0, energy=1e-5)


class Method(NamedTuple):
    """What is compiled into a sweep."""

    gas: Gas
    second_order: bool
    theta: float
    tracing: Tracing
    iterations: int


class Clock(NamedTuple):
    """Arrays of shape ()."""

    step: Array
    t: Array
    dt: Array
    ratio: Array  # Δt/Δx for the step under way
    until: Array  # the time to stop


def load(a: Array, axis: int, j: int, i: int) -> Fields:
    """A cell as a sweep sees it, with the momentum along its axis before the one across."""
    return a[0, j, i], a[1 + axis, j, i], a[2 - axis, j, i], a[3, j, i]


def store(a: Array, axis: int, j: int, i: int, fields: Fields) -> None:
    a[0, j, i], a[1 + axis, j, i], a[2 - axis, j, i], a[3, j, i] = fields


def interior(u: Array, axis: int) -> int:
    """Where the interior ends along an axis."""
    end: int = u.shape[2 - axis] - GHOSTS
    return end


def faces(
    below: Primitive, q: Primitive, above: Primitive, volume: float, ratio: float, method: Method
) -> Faces:
    if not method.second_order:
        return q, q
    slopes = limited_slopes(below, q, above, method.theta)
    return method.tracing(q, slopes, volume, ratio, method.gas)


def flux(left: Primitive, right: Primitive, method: Method) -> Conserved:
    return euler_flux(riemann(left, right, method.gas, method.iterations), method.gas)


def update(
    out: Array, u: Array, axis: int, j: int, i: int, through: Fluxes, clock: Clock, faults: Array
) -> None:
    """Writes a cell's new state. Of unphysical cells, `faults` keeps the first of each kind."""
    ratio = clock.ratio[()]
    cell = updated(Conserved(*load(u, axis, j, i)), *through, ratio)
    store(out, axis, j, i, cell)
    if not (cell.mass >= 0 and math.isfinite(cell.energy)) and ratio > 0:
        kind = NEGATIVE if cell.mass < 0 else NOT_FINITE
        tg.atomic.min(faults, kind, (clock.step[()] * u.shape[1] + j) * u.shape[2] + i)


@tg.kernel
def sweep_x(out: Array, u: Array, clock: Clock, faults: Array, method: tg.Const[Method]) -> None:
    """A group takes a stretch of a row. Its ends lack neighbours, so stretches overlap."""
    span, n = tg.local_size(0), tg.local_id(0)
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
        low, high = faces(below, q, above, volume, clock.ratio[()], method)
        store(high_faces, X, 0, n, high)
    tg.barrier()

    if 2 <= n < span - 1 and i <= end:
        store(fluxes, X, 0, n, flux(Primitive(*load(high_faces, X, 0, n - 1)), low, method))
    tg.barrier()

    if 2 <= n < span - 2 and i < end:
        through = Conserved(*load(fluxes, X, 0, n)), Conserved(*load(fluxes, X, 0, n + 1))
        update(out, u, X, j, i, through, clock, faults)


@tg.kernel(group_size=128)
def sweep_y(
    out: Array, u: Array, clock: Clock, faults: Array, method: tg.Const[Method], rows: tg.Const[int]
) -> None:
    """An item takes some rows of a column. Each stage runs a row behind the one before it."""
    gas, end = method.gas, interior(u, Y)
    for first, i in tg.parallel(range(GHOSTS, end, rows), range(GHOSTS, interior(u, X))):
        below, _ = primitives(Conserved(*load(u, Y, first - 2, i)), gas)
        q, volume = primitives(Conserved(*load(u, Y, first - 1, i)), gas)
        left, inflow = below, BACKGROUND  # both are replaced before they are used
        for j in range(first - 1, min(first + rows, end) + 1):
            above, volume_above = primitives(Conserved(*load(u, Y, j + 1, i)), gas)
            low, high = faces(below, q, above, volume, clock.ratio[()], method)
            if j >= first:
                outflow = flux(left, low, method)
                if j > first:
                    update(out, u, Y, j - 1, i, (inflow, outflow), clock, faults)
                inflow = outflow
            below, q, volume, left = q, above, volume_above, high


def place(axis: int, line: int, k: int) -> tuple[int, int]:
    """(j, i) of the `k`th cell in a line along an axis."""
    return (line, k) if axis == X else (k, line)


def ghost(u: Array, axis: int, line: int, side: int, mirror: int, edge: int, across: int) -> Fields:
    """A ghost's state, given which cell of its line each kind of side would copy."""
    source = mirror if side == WALL else edge if side == OUTFLOW else across
    mass, normal, tangent, energy = load(u, axis, *place(axis, line, source))
    return mass, -normal if side == WALL else normal, tangent, energy


@tg.kernel
def fill_ghosts(u: Array, axis: tg.Const[int], sides: tg.Const[tuple[int, int]]) -> None:
    first, last = GHOSTS, interior(u, axis) - 1
    for line in tg.parallel(range(GHOSTS, interior(u, 1 - axis))):
        # From the inside out: where a line has but one cell, outer ghosts copy inner ones.
        for depth in range(GHOSTS):
            before = ghost(u, axis, line, sides[0], first + depth, first, last - depth)
            after = ghost(u, axis, line, sides[1], last - depth, last, first + depth)
            store(u, axis, *place(axis, line, first - 1 - depth), before)
            store(u, axis, *place(axis, line, last + 1 + depth), after)


@tg.kernel
def choose_time_step(clock: Clock, u: Array, reach: float, gas: tg.Const[Gas]) -> None:
    """Lets the fastest signal travel `reach`: half of it at the start. A pair of steps share it."""
    fastest = gas.least_sound_speed
    for j, i in tg.parallel(range(GHOSTS, interior(u, Y)), range(GHOSTS, interior(u, X))):
        fastest = max(fastest, signal_speed(Conserved(*load(u, X, j, i)), gas))
    if clock.step[()] % 2 == 0:  # it is not, if the clock has stopped in the middle of a pair
        clock.dt[()] = (reach if clock.step[()] > 0 else 0.5 * reach) / fastest


@tg.kernel
def tick(clock: Clock, dx: float) -> None:
    """Begins a step: one of length zero, if it is time to stop."""
    if clock.t[()] < clock.until[()]:
        clock.t[()] += clock.dt[()]
        clock.step[()] += 1
        clock.ratio[()] = clock.dt[()] / dx
    else:
        clock.ratio[()] = 0.0


@tg.kernel
def ignite(u: Array, hot_cells: Array, energy: float) -> None:
    """Fills the grid with cold gas at rest, but for cell `hot_cells[j]` in each row `j`."""
    for j, i in tg.parallel(range(GHOSTS, interior(u, Y)), range(GHOSTS, interior(u, X))):
        hot = i - GHOSTS == hot_cells[j - GHOSTS]
        store(u, X, j, i, (BACKGROUND.mass, 0.0, 0.0, energy if hot else BACKGROUND.energy))


@tg.kernel
def sum_mass_and_energy(u: Array) -> tuple[float, float]:
    mass = energy = 0.0
    for j, i in tg.parallel(range(GHOSTS, interior(u, Y)), range(GHOSTS, interior(u, X))):
        mass += u[0, j, i]
        energy += u[3, j, i]
    return mass, energy
