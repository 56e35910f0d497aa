"""Inflows that are functions of `(x, y, t)`.

A function is asked for the gas on each face of its side, in the middle of each step. Both ghosts
there hold that gas, so they have no slope, and it is just what the face sees.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

import triga as tg
from triga.hydro import faults
from triga.hydro.faults import Array, Log
from triga.hydro.gas import Gas, Primitive, conserved, in_order, sound_speed
from triga.hydro.patch import X

State: TypeAlias = Sequence[float] | None  # density, velocity and pressure, and perhaps tracers

# The coming steps are looked at in intervals: at least so many, and each at most this share of the
# time since the start. In cold gas at rest, those steps may span the whole run.
LEAST_SAMPLES, RESOLUTION = 8, 1e-3


class Inflow(NamedTuple):
    """One side's, in the user's units and in float64."""

    function: tg.Const[Callable[[float, float, float], Any]]
    axis: tg.Const[int]  # which the side is an end of
    names: tg.Const[tuple[str, ...]]  # of the gas's fields, and then of the tracers
    states: Array  # [field, place]: along this rank's part of the side, with no mass where none
    first: int  # the first of those places, in the whole grid
    beside: int  # the column or the row, in this rank's block, that touches the side
    position: float  # of the side, along its axis
    dx: float
    gas: Gas


def state_at(inflow: Inflow, n: int, t: float) -> State:
    along = (inflow.first + n + 0.5) * inflow.dx
    x, y = (inflow.position, along) if inflow.axis == X else (along, inflow.position)
    given = inflow.function(x, y, t)
    if given is None:
        return None
    given, count = in_order(given, inflow.names), len(inflow.names)
    if len(given) not in (4, count):
        raise ValueError(
            "an inflow must give density, x and y velocity and pressure, and then all "
            f"{count - 4} tracers or none; it gave {len(given)} numbers"
        )
    return tuple([float(given[k]) if k < len(given) else 0.0 for k in range(count)])


def speed_of(state: Sequence[float], gas: Gas) -> float:
    q = Primitive(*state[:4])
    return sound_speed(q.p, 1 / q.rho, gas) + max(abs(q.u), abs(q.v))


def safe_span(inflow: Inflow, t: float, longest: float, reach: float) -> float:
    """How much time the coming steps may span, for no signal that enters to outrun `reach`.

    Halving brings the clock up to a jet that is about to start, and not at the jet's own pace.
    """
    least = longest
    for n in tg.parallel(inflow.states.shape[1]):
        span = longest
        while span > 0:
            fastest, samples = 0.0, max(LEAST_SAMPLES, int(1 / (t / span + 1) / RESOLUTION))
            for k in range(samples + 1):
                state = state_at(inflow, n, t + span * (k / samples))
                if state is not None and fastest < speed_of(state, inflow.gas) < math.inf:
                    fastest = speed_of(state, inflow.gas)
            if fastest * span <= 2 * reach:
                span = reach / fastest if fastest * span > reach else span
                break
            span /= 2
        least = min(least, span)
    return least


@tg.kernel
def admit(inflow: Inflow, times: Array, log: Log) -> None:
    """Sets the states for the step that has these `times`: its start, and its length."""
    states, gas = inflow.states, inflow.gas
    for n in tg.parallel(states.shape[1]):
        state = state_at(inflow, n, times[0] + 0.5 * times[1])
        if state is None:
            states[0, n] = 0
            continue
        q = Primitive(*state[:4])
        is_gas = q.rho > 0 and q.rho >= gas.least_density and q.p >= 0
        for field, value in enumerate([*conserved(q, gas), *[q.rho * x for x in state[4:]]]):
            states[field, n] = value
            is_gas = is_gas and np.isfinite(states.dtype.type(value))
        if not is_gas:
            states[0, n] = math.nan
        if times[1] > 0 and not (is_gas and speed_of(state, gas) * times[1] <= 1.1 * inflow.dx):
            kind = faults.SUDDEN_INFLOW if is_gas else faults.BAD_INFLOW
            faults.note(
                log, kind, *((n, inflow.beside) if inflow.axis == X else (inflow.beside, n))
            )
