"""The clock, which lives on the device so that the host can queue steps without waiting.

Steps that it queues beyond the time to stop get a length of zero, and change nothing.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

import triga as tg
from triga.hydro.kernels import Array


class Clock(NamedTuple):
    """Arrays of shape ()."""

    step: Array
    t: Array
    dt: Array  # the stable length for this pair of steps
    ratio: Array  # Δt/Δx for the step under way, in the state's precision
    fastest: Array  # signal on the grid
    until: Array  # the time to stop

    @classmethod
    def stopped(cls, dtype: DTypeLike) -> "Clock":
        t, dt, fastest, until = (tg.zeros(()) for _ in range(4))
        return cls(tg.zeros((), np.int64), t, dt, tg.zeros((), dtype), fastest, until)


class Pace(NamedTuple):
    """What sets the length of a step."""

    dx: float
    reach: float  # how far the fastest signal may travel
    gravity: float
    lands: bool  # whether steps are shortened to end on the time to stop


@tg.kernel
def find_fastest(fastest: Array, speeds: Array, least: float) -> None:
    found = least
    for j, stretch in tg.parallel(*speeds.shape):
        found = max(found, float(speeds[j, stretch]))
    fastest[()] = found


def stable_length(fastest: float, pace: Pace) -> float:
    """The step in which a signal covers its reach, though it falls freely for a pair of steps."""
    if pace.gravity > 0:
        fastest = 0.5 * fastest + math.sqrt(0.25 * fastest**2 + 2 * pace.gravity * pace.reach)
    return pace.reach / fastest


@tg.kernel
def tick(clock: Clock, pace: Pace) -> None:
    """Begins a step. A pair of steps share a length, which is halved for the first pair.

    Their sweeps go in opposite orders, whose errors cancel only between equal steps. So where a
    pair must land on a time, both are shortened alike.
    """
    step, left = clock.step[()], clock.until[()] - clock.t[()]
    length = 0.0
    if left > 0:
        if step % 2 == 0:
            clock.dt[()] = stable_length(clock.fastest[()], pace) * (1.0 if step > 0 else 0.5)
        length = min(clock.dt[()], left / (2 - step % 2)) if pace.lands else clock.dt[()]
        clock.t[()] = clock.until[()] if pace.lands and length == left else clock.t[()] + length
        clock.step[()] = step + 1
    clock.ratio[()] = length / pace.dx
