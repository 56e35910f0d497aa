"""The clock, which lives on the device so that the host can queue steps without waiting.

It ends the replay at the time to stop. Steps that are under way by then get a length of zero, and
change nothing.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

import triga as tg
from triga.hydro import inflows, sources
from triga.hydro.faults import Array
from triga.hydro.forcing import Forcing


class Clock(NamedTuple):
    """Arrays of shape (), but for those with an element for the even step and for the odd one."""

    step: Array
    t: Array
    dt: Array  # the stable length for this pair of steps, or 0 for a state that is new
    until: Array  # the time to stop
    is_due: Array  # whether it has come
    ratios: Array  # Δt/Δx of the steps under way, in the state's precision
    numbers: Array  # of those steps, from 1
    times: Array  # their starts and their lengths

    @classmethod
    def stopped(cls, dtype: DTypeLike) -> "Clock":
        t, dt, until = (tg.zeros(()) for _ in range(3))
        step, is_due, numbers = tg.zeros((), np.int64), tg.zeros((), bool), tg.zeros(2, np.int64)
        return cls(step, t, dt, until, is_due, tg.zeros(2, dtype), numbers, tg.zeros((2, 2)))


class Pace(NamedTuple):
    """What sets the length of a step, in the units of the sweeps."""

    dx: float
    reach: float  # how far the fastest signal may travel
    gravity: float
    least_speed: float  # of signals, however still the grid is
    longest: float
    lands: bool  # whether steps are shortened to end on the time to stop
    speed_unit: float


def stable_length(fastest: float, pace: Pace) -> float:
    """The step in which a signal covers its reach, though it falls freely for a pair of steps."""
    if pace.gravity > 0:
        fastest = 0.5 * fastest + math.sqrt(0.25 * fastest**2 + 2 * pace.gravity * pace.reach)
    return min(pace.reach / fastest, pace.longest)


def fastest_signal(pace: Pace, speeds: Array, forcing: Forcing) -> float:
    """The last sweep has left its `speeds`, but a source acts after that."""
    if forcing.source is not None:
        return max(sources.fastest_signal(forcing.source) / pace.speed_unit, pace.least_speed)
    fastest = pace.least_speed
    for j, stretch in tg.parallel(*speeds.shape):
        fastest = max(fastest, float(speeds[j, stretch]))
    return fastest


def foreseen(length: float, steps: int, clock: Clock, pace: Pace, forcing: Forcing) -> float:
    """Shortens a step for what the user's functions will do in the `steps` left of this pair."""
    t, reach = clock.t[()], steps * pace.reach * pace.speed_unit
    span, left = steps * length, max(clock.until[()] - t, 0.0)
    if pace.lands or left == 0:  # a little beyond, or rounding could leave a sliver for a new pair
        span = min(span, 1.001 * left)
    if pace.lands and forcing.source is not None and length > 0:
        # Cold gas at rest would cover the run in one step, and miss what the source does. It gets
        # a hundred, and the limit fades until a gas that needs four steps is left alone.
        until = clock.until[()]
        span = min(span, steps * until / 100 * (1 + until / length) ** 2)
    least = span
    for inflow in forcing.inflows:
        least = min(least, inflows.safe_span(inflow, t, span, reach))
    if forcing.source is not None:
        least = min(least, sources.safe_span(forcing.source, t, span, reach, steps == 2))
    return least / steps


@tg.kernel
def tick(
    clock: Clock, pace: Pace, speeds: Array, forcing: Forcing, grid: Any, first: int, last: int
) -> None:
    """Begins the even step (0), the odd one (1), or both. A pair of steps share a length, which is
    halved for a state that is new. With a `last` of -1, it only chooses that length.

    Their sweeps go in opposite orders, whose errors cancel only between equal steps. So where a
    pair must land on a time, both are shortened alike. Only a `forcing` can shorten the odd one.
    """
    fastest, length = fastest_signal(pace, speeds, forcing), clock.dt[()]
    if first == 0:
        length = stable_length(grid.allreduce(fastest, "max"), pace) * (1.0 if length > 0 else 0.5)
    if forcing.inflows or forcing.source is not None:
        length = grid.allreduce(foreseen(length, 2 - first, clock, pace, forcing), "min")
    if clock.t[()] < clock.until[()]:
        clock.dt[()] = length
    for parity in range(first, last + 1):
        step, t = clock.step[()], clock.t[()]
        length, left = 0.0, clock.until[()] - t
        if left > 0:
            length = min(clock.dt[()], left / (2 - step % 2)) if pace.lands else clock.dt[()]
            clock.t[()] = clock.until[()] if pace.lands and length == left else t + length
            clock.step[()] = step + 1
        clock.ratios[parity], clock.numbers[parity] = length / pace.dx, clock.step[()]
        clock.times[parity, 0], clock.times[parity, 1] = t, length
    clock.is_due[()] = not clock.t[()] < clock.until[()]
