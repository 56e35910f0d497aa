"""The kernels, which lay the physics over a grid.

The state is `u[field, j, i]`: density, x and y momentum, and energy, inside a rim of ghost cells.
A step is a sweep along each axis, from one buffer to the other and back. Both axes share all their
code, by naming a cell as the `k`th of a `line` that runs along the sweep.

The clock lives on the device too, so the host can queue many steps without waiting to learn their
lengths. Those that it queues beyond the time to stop get a length of zero, and change nothing.
"""

import math
from typing import Any, NamedTuple, TypeAlias

import triga as tg
from triga.hydro.gas import Conserved, Gas, Primitive, euler_flux, primitives, signal_speed, updated
from triga.hydro.riemann import riemann
from triga.hydro.tracing import Tracing, limited_slopes

Array: TypeAlias = Any  # a tg.Array outside a kernel, and as good as NumPy's inside
Fields: TypeAlias = tuple[float, float, float, float]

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

    t: Array
    step: Array
    dt: Array
    ratio: Array  # Δt/Δx for the step under way


def load(a: Array, axis: int, line: int, k: int) -> Fields:
    j, i = (line, k) if axis == X else (k, line)
    return a[0, j, i], a[1 + axis, j, i], a[2 - axis, j, i], a[3, j, i]


def store(a: Array, axis: int, line: int, k: int, fields: Fields) -> None:
    j, i = (line, k) if axis == X else (k, line)
    a[0, j, i], a[1 + axis, j, i], a[2 - axis, j, i], a[3, j, i] = fields


def interior(u: Array, axis: int) -> int:
    """Where the interior ends along an axis."""
    end: int = u.shape[2 - axis] - GHOSTS
    return end


@tg.kernel
def sweep(
    out: Array, u: Array, clock: Clock, faults: Array, axis: tg.Const[int], method: tg.Const[Method]
) -> None:
    """One Godunov update along an axis, which reads the state once and writes it once.

    Each item has a cell, and hands its neighbours what they need through local memory. Every phase
    has fewer items with the neighbours it needs, so groups overlap by twice the ghosts.
    """
    gas, ratio = method.gas, clock.ratio[()]
    span, n, row = tg.local_size(axis), tg.local_id(axis), tg.local_id(1 - axis)
    line, k = GHOSTS + tg.global_id(1 - axis), tg.group_id(axis) * (span - 2 * GHOSTS) + n
    end = interior(u, axis)
    present = line < interior(u, 1 - axis) and k < end + GHOSTS

    states = tg.local_array((4, tg.local_size(Y), tg.local_size(X)), u.dtype)
    high_faces = tg.local_array((4, tg.local_size(Y), tg.local_size(X)), u.dtype)
    fluxes = states  # the states are spent by then, and local memory is scarce

    cell = Conserved(*load(u, axis, line, k)) if present else BACKGROUND
    q, volume = primitives(cell, gas)
    store(states, axis, row, n, q)
    tg.barrier()

    low = high = q
    if method.second_order and present and 1 <= n < span - 1:
        below = Primitive(*load(states, axis, row, n - 1))
        above = Primitive(*load(states, axis, row, n + 1))
        slopes = limited_slopes(below, q, above, method.theta)
        low, high = method.tracing(q, slopes, volume, ratio, gas)
    store(high_faces, axis, row, n, high)
    tg.barrier()

    if present and 2 <= n < span - 1:
        face = riemann(Primitive(*load(high_faces, axis, row, n - 1)), low, gas, method.iterations)
        store(fluxes, axis, row, n, euler_flux(face, gas))
    tg.barrier()

    if present and 2 <= n < span - 2 and k < end:
        inflow = Conserved(*load(fluxes, axis, row, n))
        outflow = Conserved(*load(fluxes, axis, row, n + 1))
        cell = updated(cell, inflow, outflow, ratio)
        store(out, axis, line, k, cell)
        if not (cell.mass >= 0 and math.isfinite(cell.energy)) and ratio > 0:
            j, i = (line, k) if axis == X else (k, line)
            kind = NEGATIVE if cell.mass < 0 else NOT_FINITE
            tg.atomic.min(faults, kind, (clock.step[()] * u.shape[1] + j) * u.shape[2] + i)


def ghost(u: Array, axis: int, line: int, side: int, mirror: int, edge: int, across: int) -> Fields:
    """A ghost's state, given which cell each kind of side would copy."""
    if side == WALL:
        mass, normal, tangent, energy = load(u, axis, line, mirror)
        return mass, -normal, tangent, energy
    return load(u, axis, line, edge if side == OUTFLOW else across)


@tg.kernel
def fill_ghosts(u: Array, axis: tg.Const[int], sides: tg.Const[tuple[int, int]]) -> None:
    first, last = GHOSTS, interior(u, axis) - 1
    for line in tg.parallel(range(GHOSTS, interior(u, 1 - axis))):
        # From the inside out: where a line has but one cell, outer ghosts copy inner ones.
        for depth in range(GHOSTS):
            before = ghost(u, axis, line, sides[0], first + depth, first, last - depth)
            after = ghost(u, axis, line, sides[1], last - depth, last, first + depth)
            store(u, axis, line, first - 1 - depth, before)
            store(u, axis, line, last + 1 + depth, after)


@tg.kernel
def choose_time_step(clock: Clock, u: Array, reach: float, gas: tg.Const[Gas]) -> None:
    """Lets the fastest signal travel `reach`: half of it at the start. A pair of steps share it."""
    fastest = gas.least_sound_speed
    for j, i in tg.parallel(range(GHOSTS, interior(u, Y)), range(GHOSTS, interior(u, X))):
        fastest = max(fastest, signal_speed(Conserved(*load(u, X, j, i)), gas))
    if clock.step[()] % 2 == 0:  # it is not, if the clock has stopped in the middle of a pair
        clock.dt[()] = (reach if clock.step[()] > 0 else 0.5 * reach) / fastest


@tg.kernel
def tick(clock: Clock, until: float, dx: float) -> None:
    """Begins a step: one of length zero, once the time is `until` or later."""
    if clock.t[()] < until:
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
