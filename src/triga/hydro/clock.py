"""The clock, which lives on the device so that the host can queue steps without waiting.

It ends the replay at the time to stop. Steps that are under way by then get a length of zero, and
change nothing.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

import triga as tg
from triga.hydro.kernels import Array


class Clock(NamedTuple):
    """Arrays of shape (), but for those with an element for the even step and for the odd one."""

    step: Array
    t: Array
    dt: Array  # the stable length for this pair of steps
    until: Array  # the time to stop
    is_due: Array  # whether it has come
    ratios: Array  # Δt/Δx of the steps under way, in the state's precision
    numbers: Array  # of those steps, from 1

    @classmethod
    def stopped(cls, dtype: DTypeLike) -> "Clock":
        t, dt, until = (tg.zeros(()) for _ in range(3))
        step, is_due, numbers = tg.zeros((), np.int64), tg.zeros((), bool), tg.zeros(2, np.int64)
        return cls(step, t, dt, until, is_due, tg.zeros(2, dtype), numbers)


class Pace(NamedTuple):
    """What sets the length of a step."""

    dx: float
    reach: float  # how far the fastest signal may travel
    gravity: float
    least_speed: float  # of signals, however still the grid is
    lands: bool  # whether steps are shortened to end on the time to stop


def stable_length(fastest: float, pace: Pace) -> float:
    """The step in which a signal covers its reach, though it falls freely for a pair of steps."""
    if pace.gravity > 0:
        fastest = 0.5 * fastest + math.sqrt(0.25 * fastest**2 + 2 * pace.gravity * pace.reach)
    return pace.reach / fastest


@tg.kernel
def tick(clock: Clock, pace: Pace, speeds: Array, grid: Any, first: int, last: int) -> None:
    """Begins the even step (0), the odd one (1), or both. A pair of steps share a length, which is
    halved for the first pair.

    Their sweeps go in opposite orders, whose errors cancel only between equal steps. So where a
    pair must land on a time, both are shortened alike.
    """
    fastest = pace.least_speed
    for j, stretch in tg.parallel(*speeds.shape):
        fastest = max(fastest, float(speeds[j, stretch]))
    if first == 0:
        fastest = grid.allreduce(fastest, "max")
    for parity in range(first, last + 1):
        step, left = clock.step[()], clock.until[()] - clock.t[()]
        length = 0.0
        if left > 0:
            if step % 2 == 0:
                clock.dt[()] = stable_length(fastest, pace) * (1.0 if step > 0 else 0.5)
            length = min(clock.dt[()], left / (2 - step % 2)) if pace.lands else clock.dt[()]
            clock.t[()] = clock.until[()] if pace.lands and length == left else clock.t[()] + length
            clock.step[()] = step + 1
        clock.ratios[parity], clock.numbers[parity] = length / pace.dx, clock.step[()]
    clock.is_due[()] = not clock.t[()] < clock.until[()]
