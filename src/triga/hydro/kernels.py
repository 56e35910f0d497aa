"""The kernels, which lay the physics over a grid.

A step is a sweep along each axis, from one buffer to the other and back. A sweep reads the state
once and writes it once. Each sweep goes through the same four stages: primitive states, states at
the faces, fluxes, and the update. They differ only in how a cell learns of its neighbours, since
items that run together must lie along x, as memory does. Along x those are each other's
neighbours, so they share; along y each marches up its own column, and remembers.

All that a sweep writes is kept by row, so that several devices can each take some rows.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

import triga as tg
from triga.hydro import faults, gravity, positivity, shocks, tracers
from triga.hydro.faults import Array
from triga.hydro.gas import Conserved, Gas, Primitive, primitives, signal_speed, updated
from triga.hydro.gravity import Sags
from triga.hydro.patch import (
    GHOSTS,
    Fields,
    Patch,
    X,
    Y,
    interior,
    load,
    pull_on,
    read,
    shifted,
    store,
)
from triga.hydro.tracing import Faces, Tracing, limited_slopes
from triga.hydro.units import converted
from triga.mpi import Grid

Fluxes: TypeAlias = tuple[Conserved, Conserved]  # through a cell's low face and its high one
Stencil: TypeAlias = tuple[Primitive, Primitive, Primitive]  # a cell between its neighbours
RiemannSolver: TypeAlias = Callable[[Primitive, Primitive, Gas, int], Conserved]

BACKGROUND = Conserved(mass=1.0, normal=0.0, tangent=0.0, energy=1e-5)


class Method(NamedTuple):
    """What is compiled into a sweep."""

    gas: Gas  # with its floors in the sweep's units
    second_order: bool
    theta: float
    tracing: Tracing
    riemann: RiemannSolver
    iterations: int
    safeguards: bool


def sags_around(patch: Patch, cells: Stencil, method: Method) -> Sags:
    if patch.pull is None or not method.safeguards:
        return 1.0, 1.0
    return gravity.sag(*cells[:2]), gravity.sag(*cells[1:])


def faces(
    patch: Patch,
    axis: int,
    j: int,
    i: int,
    cells: Stencil,
    volume: float,
    sags: Sags,
    method: Method,
) -> Faces:
    """The states at a cell's faces, half a step later."""
    q, ratio = cells[1], patch.ratio[()]
    if not method.second_order:
        return q, q
    if patch.pull is None:
        slopes = limited_slopes(*cells, method.theta)
    else:
        pulls = [pull_on(patch, axis, *shifted(axis, j, i, by)) for by in (-1, 0, 1)]
        slopes = gravity.balanced_slopes(*cells, pulls, sags, method.theta)
    low, high = method.tracing(q, slopes, volume, ratio, method.gas)
    if patch.pull is not None:
        low, high = gravity.curved((low, high), q.rho * pulls[1], sags)
    if method.safeguards and not (positivity.is_gas(low) and positivity.is_gas(high)):
        low = high = q
    if patch.pull is None:
        return low, high
    return gravity.fallen((low, high), 0.5 * ratio * gravity.felt(pulls[1], sags))


def midway(patch: Patch, axis: int, j: int, i: int, is_inside: bool = False) -> Conserved:
    """A cell as fluxes find it, after half a step's fall."""
    cell = read(patch, axis, j, i, is_inside)
    if patch.pull is None:
        return cell
    return gravity.kicked(cell, 0.5 * patch.ratio[()] * pull_on(patch, axis, j, i))


def flux(patch: Patch, axis: int, j: int, i: int, sides: Faces, method: Method) -> Conserved:
    """The flux through a cell's low face, from the states on its two sides."""
    through = method.riemann(*sides, method.gas, method.iterations)
    if not method.safeguards:
        return through
    through = shocks.steadied(through, *sides, method.gas)
    below, above = midway(patch, axis, *shifted(axis, j, i, -1)), midway(patch, axis, j, i)
    return positivity.positive_flux(through, below, above, patch.ratio[()], method.gas)


def update(
    patch: Patch,
    axis: int,
    j: int,
    i: int,
    old: Conserved,
    through: Fluxes,
    sags: Sags,
    method: Method,
) -> Conserved:
    """Writes a cell's new state, and returns it in the sweep's units."""
    ratio, units = patch.ratio[()], patch.units
    cell = updated(old, *through, ratio)
    if patch.pull is not None:
        gain = ratio * patch.pull[i if axis == X else j]
        mass_flux = 0.5 * (through[0].mass + through[1].mass)
        cell = gravity.pulled(cell, old.mass, mass_flux, gain, sags)
        if method.safeguards:
            fallen = midway(patch, axis, j, i, is_inside=True)
            cell = gravity.paid_for(updated(fallen, *through, ratio), cell)
    if method.safeguards and units is not None:
        cell = positivity.representable(cell, units.least_mass, units.least_energy)
        if ratio == 0 or old.mass < 0:  # no step is taken, or the fault is not one of rounding
            cell = old
    stored = cell if units is None else converted(cell, units.outward)
    store(patch.out, axis, j, i, stored)
    if patch.tracers:
        by = ratio if units is None else ratio * units.outward.mass
        tracers.carry(patch, axis, j, i, (by * through[0].mass, by * through[1].mass), stored.mass)
    if not (stored.mass >= 0 and np.isfinite(stored.energy)) and ratio > 0:
        kind = faults.NEGATIVE if stored.mass < 0 else faults.NOT_FINITE
        faults.note(patch.log, kind, j - GHOSTS, i - GHOSTS)
    return cell


def count_stretches(nx: int, group_size: int) -> int:
    """A group takes a stretch of a row. Its ends lack neighbours, so stretches overlap."""
    return -(-nx // (group_size - 2 * GHOSTS))


@tg.kernel
def sweep_x(
    patch: Patch,
    speeds: Array,
    gauging: bool,
    method: tg.Const[Method],
    group_size: tg.Const[int],
    grid: Grid | None = None,
) -> None:
    """When `gauging`, it leaves the fastest signal of each stretch in `speeds`, which saves the
    time step a pass. With no `grid`, the ghosts must be up to date."""
    if grid is not None:
        grid.exchange(patch.u, axes=1, corners=False)
    ny, nx = interior(patch.u, Y) - GHOSTS, interior(patch.u, X) - GHOSTS
    sweep_stretch[(count_stretches(nx, group_size), ny), group_size](patch, speeds, gauging, method)


@tg.kernel
def sweep_stretch(patch: Patch, speeds: Array, gauging: bool, method: tg.Const[Method]) -> None:
    u, span, n = patch.u, tg.local_size(0), tg.local_id(0)
    j, i = GHOSTS + tg.group_id(1), tg.group_id(0) * (span - 2 * GHOSTS) + n
    cells = tg.local_array((4, 1, span), u.dtype)  # to spare both registers and a second read
    states = tg.local_array((4, 1, span), u.dtype)
    high_faces = tg.local_array((4, 1, span), u.dtype)
    fluxes = states  # which are spent by then
    end = interior(u, X)

    cell = read(patch, X, j, i) if i < end + GHOSTS else BACKGROUND
    q, volume = primitives(cell, method.gas)
    store(states, X, 0, n, q)
    store(cells, X, 0, n, cell)
    tg.barrier()

    low, sags = q, (1.0, 1.0)
    if 1 <= n < span - 1 and i <= end:
        below, above = Primitive(*load(states, X, 0, n - 1)), Primitive(*load(states, X, 0, n + 1))
        sags = sags_around(patch, (below, q, above), method)
        low, high = faces(patch, X, j, i, (below, q, above), volume, sags, method)
        store(high_faces, X, 0, n, high)
    tg.barrier()

    if 2 <= n < span - 1 and i <= end:
        left = Primitive(*load(high_faces, X, 0, n - 1))
        store(fluxes, X, 0, n, flux(patch, X, j, i, (left, low), method))
    tg.barrier()

    speed = 0.0
    if 2 <= n < span - 2 and i < end:
        through = Conserved(*load(fluxes, X, 0, n)), Conserved(*load(fluxes, X, 0, n + 1))
        cell = update(patch, X, j, i, Conserved(*load(cells, X, 0, n)), through, sags, method)
        if gauging:
            speed = signal_speed(cell, method.gas)
    if gauging:
        fastest = tg.group.max(speed)
        if n == 0:
            speeds[j, tg.group_id(0)] = fastest


@tg.kernel(group_size=128, max_registers=128)
def sweep_y(
    patch: Patch, method: tg.Const[Method], rows: tg.Const[int], grid: Grid | None = None
) -> None:
    """An item takes some rows of a column. Each stage runs a row behind the one before it.

    The cells that it needs next are read just before the Riemann solver, which hides the wait.
    """
    if grid is not None:
        grid.exchange(patch.u, axes=0, corners=False)
    u, gas, end = patch.u, method.gas, interior(patch.u, Y)
    for first, i in tg.parallel(range(GHOSTS, end, rows), range(GHOSTS, interior(u, X))):
        below, _ = primitives(read(patch, Y, first - 2, i), gas)
        q, volume = primitives(read(patch, Y, first - 1, i), gas)
        left, inflow, sags_below = below, BACKGROUND, (1.0, 1.0)  # all replaced before their use
        stop, ahead = min(first + rows, end), read(patch, Y, first, i)
        for j in range(first - 1, stop + 1):
            above, volume_above = primitives(ahead, gas)
            sags = sags_around(patch, (below, q, above), method)
            low, high = faces(patch, Y, j, i, (below, q, above), volume, sags, method)
            ahead = read(patch, Y, min(j + 2, stop + 1), i)
            if j >= first:
                old = read(patch, Y, j - 1, i, is_inside=True)
                outflow = flux(patch, Y, j, i, (left, low), method)
                if j > first:
                    update(patch, Y, j - 1, i, old, (inflow, outflow), sags_below, method)
                inflow = outflow
            below, q, volume, left, sags_below = q, above, volume_above, high, sags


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


@tg.kernel
def find_extremes(cells: Array) -> Fields:
    """The least and the greatest density, and the same of the energy per mass, zero apart."""
    thinnest = coldest = math.inf
    densest = hottest = 0.0
    for j, i in tg.parallel(*cells.shape[1:]):
        mass, energy = float(cells[0, j, i]), float(cells[3, j, i])
        thinnest, densest = min(thinnest, mass), max(densest, mass)
        if mass > 0 and energy > 0:
            coldest, hottest = min(coldest, energy / mass), max(hottest, energy / mass)
    return thinnest, densest, coldest, hottest
