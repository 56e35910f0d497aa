"""A source term: the rates at which a function adds mass, momentum and energy to each cell.

It acts by itself for half a step before the sweeps, and again after them, which is of second order
(Strang 1968). Each cell then takes as many substeps as its own accuracy needs, so stiff cooling
costs time and not correctness. What is integrated is the internal energy and not the total, so
that a force heats no gas, however cold.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

import triga as tg
from triga.hydro import faults, positivity
from triga.hydro.faults import Array, Log
from triga.hydro.gas import Conserved, Gas, in_order, kinetic_energy, sound_speed
from triga.hydro.units import Conversion, converted

Vector: TypeAlias = Any  # a small array: density, momenta, internal energy and the tracers' masses

TOLERANCE = 1e-5  # on a substep's relative error at second order; the third is what is kept
MOST_SUBSTEPS = 20_000  # in half a step
TRIAL_SUBSTEPS = 256  # in a look ahead. The steps are then given room for 32 times as many
LEAST_SHARE = 1 / 16  # of the flow's own step. A loss that is quicker counts as immediate
FINE = -1  # in place of a kind of fault


class Source(NamedTuple):
    """In the user's units, and in float64."""

    function: tg.Const[Callable[..., Any]]
    cell_type: tg.Const[Any]  # the named tuple that it takes after (x, y, t), or None
    names: tg.Const[tuple[str, ...]]  # of the rates: the gas's four, and then the tracers'
    cells: Array  # this rank's, with no ghosts
    first_row: int
    first_column: int
    dx: float
    gas: Gas
    least_heat: float  # per mass, that is worth accounting for
    safeguards: Conversion | None


class Course(NamedTuple):
    """What became of a cell."""

    end: Vector
    elapsed: float
    fastest: float  # of its signals on the way
    fault: int


def read(source: Source, j: int, i: int) -> Vector:
    fields = [float(source.cells[field, j, i]) for field in range(len(source.names))]
    cell = Conserved(max(fields[0], source.gas.least_density), *fields[1:4])
    return np.array([*cell[:3], max(cell.energy - kinetic_energy(cell), 0.0), *fields[4:]])


def conserved(w: Vector) -> Vector:
    total = w.copy()
    total[3] = max(w[3], 0.0) + kinetic_energy(Conserved(*w[:4]))
    return total


def signal_speed(w: Vector, gas: Gas) -> float:
    volume = 1 / w[0]
    flow: float = max(abs(w[1]), abs(w[2])) * volume
    return sound_speed((gas.gamma - 1) * max(w[3], 0.0), volume, gas) + flow


def negligible_heat(source: Source, w: Vector) -> float:
    """It is far below the gas's own scale, or else lost in the rounding of a stored cell."""
    kinetic = source.cells.dtype.type(kinetic_energy(Conserved(*w[:4])))
    heat: float = source.least_heat * w[0] + 4 * positivity.rounding(kinetic)
    return heat


def rates(source: Source, j: int, i: int, t: float, w: Vector) -> Vector:
    x, y = (source.first_column + i + 0.5) * source.dx, (source.first_row + j + 0.5) * source.dx
    u, v, fractions = w[1] / w[0], w[2] / w[0], [tracer / w[0] for tracer in w[4:]]
    if source.cell_type is None:
        given = source.function(x, y, t)
    else:
        pressure = (source.gas.gamma - 1) * max(w[3], 0.0)
        given = source.function(x, y, t, source.cell_type(w[0], u, v, pressure, *fractions))
    if given is None:
        return np.zeros(len(w))
    given = in_order(given, source.names)
    if len(given) not in (4, len(w)):
        raise ValueError(
            "a source must give the rates of mass, x and y momentum and energy, and then of all "
            f"{len(w) - 4} tracers or of none; it gave {len(given)} numbers"
        )
    mass, push_x, push_y, energy, *tracers = [float(given[k]) for k in range(len(given))]
    heat = energy - (u * push_x + v * push_y) + 0.5 * (u * u + v * v) * mass
    return np.array([mass, push_x, push_y, heat, *(tracers or [mass * f for f in fractions])])


def relative_error(error: Vector, old: Vector, new: Vector, first_heat: float) -> float:
    """In units of the tolerance. A quantity that passes through zero needs some other scale."""
    size = np.maximum(np.abs(old), np.abs(new))
    kinetic = kinetic_energy(Conserved(*size[:4]))
    size[3] += 1e-6 * first_heat + 1e-9 * kinetic
    size[1:3] = np.sqrt(size[0]) * np.sqrt(kinetic + size[3])
    size[4:] += 1e-9 * size[0]
    worst = 0.0
    for k in range(len(size)):
        worst = max(worst, abs(error[k]) / size[k] if error[k] != 0 else 0.0)
    return worst / TOLERANCE if math.isfinite(error.sum()) and new[0] > 0 else math.inf


def follow(source: Source, j: int, i: int, t: float, span: float, most_substeps: int) -> Course:
    """Kutta's method of third order, whose difference from the midpoint rule sets the substep."""
    w = read(source, j, i)
    first_heat, fastest, elapsed, h = w[3], signal_speed(w, source.gas), 0.0, span
    instant = 2.0**-44 * (t + span)  # a jump in the source is placed no more exactly than this
    for _ in range(most_substeps):
        is_last, now = h >= span - elapsed, t + elapsed
        h = span - elapsed if is_last else h
        first = rates(source, j, i, now, w)
        if not math.isfinite(first.sum()):
            return Course(w, elapsed, fastest, faults.BAD_SOURCE)
        second = rates(source, j, i, now + 0.5 * h, w + 0.5 * h * first)
        third = rates(source, j, i, now + h, w + h * (2 * second - first))
        correction = h / 6 * ((first - second) + (third - second))
        new = w + h * second + correction
        error = relative_error(correction, w, new, first_heat)
        if error <= 1 or h <= instant:
            debt = 10 * TOLERANCE * first_heat + negligible_heat(source, new)
            if error == math.inf or new[3] < -debt:
                return Course(w, elapsed + h, fastest, faults.DRAINED)
            w, elapsed, fastest = new, elapsed + h, max(fastest, signal_speed(new, source.gas))
            if is_last:
                return Course(w, span, fastest, FINE)
        # Two roots stand for the cube root, as they round alike on every device.
        h = max(h * min(max(0.8 / math.sqrt(math.sqrt(error)), 0.2), 5.0), instant)
    return Course(w, elapsed, fastest, faults.STIFF)


def fastest_signal(source: Source) -> float:
    fastest = 0.0
    for j, i in tg.parallel(*source.cells.shape[1:]):
        fastest = max(fastest, signal_speed(read(source, j, i), source.gas))
    return fastest


def safe_span(source: Source, t: float, longest: float, reach: float, limits_loss: bool) -> float:
    """How much time the coming steps may span, by a trial of the source alone on every cell.

    No signal may come to outrun `reach`, no cell should lose half of its mass or its heat, and the
    substeps must be within their limit.
    """
    least = longest
    for j, i in tg.parallel(*source.cells.shape[1:]):
        start, span = read(source, j, i), longest
        while span > 0:
            end, elapsed, fastest, fault = follow(source, j, i, t, span, TRIAL_SUBSTEPS)
            if fault == faults.STIFF and elapsed > 0:
                span = min(span, 32 * elapsed)
            has_lost = end[0] < start[0] / 2 or end[3] < start[3] / 2 - negligible_heat(
                source, start
            )
            has_lost = limits_loss and (has_lost or fault == faults.DRAINED)
            if not (fastest * span > 2 * reach or (has_lost and span > LEAST_SHARE * longest)):
                span = reach / fastest if fastest * span > reach else span
                break
            span /= 2
        least = min(least, span)
    return least


@tg.kernel
def act(source: Source, times: Array, half: int, log: Log) -> None:
    """For one `half` of the step that has these `times`: its start, and its length."""
    cells, units = source.cells, source.safeguards
    for j, i in tg.parallel(*cells.shape[1:]):
        start, span = read(source, j, i), 0.5 * times[1]
        end, _, fastest, fault = follow(source, j, i, times[0] + half * span, span, MOST_SUBSTEPS)
        gain = fastest - signal_speed(start, source.gas)
        if fault == FINE and fastest * times[1] > source.dx < 2 * gain * times[1]:
            fault = faults.SUDDEN_SOURCE
        if span == 0 or not math.isfinite(start.sum()):  # which a sweep has noted, or will
            continue
        change = conserved(end) - conserved(start)
        fields = [cells.dtype.type(cells[k, j, i] + change[k]) for k in range(len(start))]
        cell = Conserved(*fields[:4])
        if units is not None:
            inside = converted(cell, units.inward)
            inside = positivity.representable(inside, units.least_mass, units.least_energy)
            cell = converted(inside, units.outward)
        for field, value in enumerate([*cell, *fields[4:]]):
            cells[field, j, i] = value
        if fault != FINE:
            faults.note(log, fault, j, i)
            cells[3, j, i] = math.nan  # so that the rest of the batch spends no substeps here
