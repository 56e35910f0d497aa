"""The time loop, which queues steps on the device in batches and looks at the clock in between.

A run must stop, and take its snapshots, after the first step that reaches a given time. Only the
device knows which step that will be, so it is the device that ends a batch there.

All ranks see the same clock and the same faults, so they take the same decisions.
"""

import itertools
import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

import triga as tg
from triga import mpi
from triga.hydro import faults, fields, forcing, initial, kernels, tuning
from triga.hydro.block import Band, Block
from triga.hydro.deck import MINI_APP_FLOOR, Deck, limit
from triga.hydro.stepper import Stepper
from triga.hydro.units import REMEDIES, Units


@dataclass(frozen=True, eq=False)
class Result:
    """The end of a run."""

    u: Band
    """The state `[4, ny, nx]`: the density, the x and y momenta, and the total energy per volume.
    Each tracer adds a field, which is its mass per volume."""
    t: float  #: the time
    nstep: int  #: the number of steps taken


class Moment(NamedTuple):
    """With the cells, this is all that a run needs in order to go on."""

    t: float = 0.0
    dt: float = 0.0
    nstep: int = 0


class Solver:
    """A state on the current devices, ready to `run`."""

    def __init__(
        self,
        deck: Deck,
        start: initial.Start = initial.from_deck,
        moment: Moment | None = None,
        comm: Any = None,
        units: Units | None = None,
    ) -> None:
        """A run that goes on has its `moment`, and keeps the `units` that it began with."""
        self.deck, self.block = deck, Block(deck, comm)
        if any(theirs != deck.settings for theirs in self.block.comm.allgather(deck.settings)):
            raise ValueError("the ranks were given different settings")
        self.t, self.dt, self.nstep = moment or Moment()
        self.is_sound = True  # until a batch fails or is cut short
        self._has_warned = False
        self._stepper = stepper = Stepper(deck, self.block)
        self.u = stepper.cells  #: this rank's cells
        clock = stepper.clock
        clock.t[()], clock.dt[()], clock.step[()] = self.t, self.dt, self.nstep
        with mpi.together(self.block.comm):
            start(self.u, self.block, deck)
        with mpi.together(self.block.comm), forcing.explaining(deck):
            entering = stepper.entering(self.t)
        self.units = None  #: those of the sweeps, unless they are the user's
        if deck.needs_units:
            self.units = units or initial.own_units(self.u, entering, self.block, deck)
        self.prepare()

    def replace(self, fill: initial.Start) -> None:
        """Goes on from another state. If that is refused, the old one stays."""
        self.require_sound()
        new = self._stepper.spare_cells
        with mpi.together(self.block.comm):
            fill(new, self.block, self.deck)
            entering = self._stepper.entering(self.t)
        if self.units:
            self.units = initial.own_units(new, entering, self.block, self.deck, self.units)
        self.is_sound = False
        self.u[...] = new
        self.dt = self._stepper.clock.dt[()] = 0.0
        self.prepare()
        self.is_sound = True

    def prepare(self) -> None:
        """Makes the current devices the ones that take the steps."""
        with forcing.explaining(self.deck):
            self._stepper.prepare(self.units or Units())
        self.devices = self._stepper.devices
        affordable = self._stepper.tuning.batch_cell_steps / math.prod(self.block.shape)
        affordable /= tuning.SOURCE_COST if self.deck.source else 1
        self._longest_batch = min(*self.block.comm.allgather(affordable), tuning.LONGEST_BATCH)

    @property
    def shares_done(self) -> dict[str, float]:
        """How far the run has come towards each of its ends, from 0 to 1."""
        deck = self.deck
        ends = ("tend", self.t, limit(deck.tend)), ("nstepmax", self.nstep, limit(deck.nstepmax))
        return {key: 1.0 if now >= end else now / end for key, now, end in ends}

    @property
    def progress(self) -> float:
        """The part of the run that is done, which is 1 at its end."""
        return max(self.shares_done.values())

    def mass_and_energy(self) -> tuple[float, float]:
        sums = self.block.comm.allgather(kernels.sum_mass_and_energy(self.u))
        mass, energy = np.sum(sums, axis=0) * self.deck.dx**2
        return float(mass), float(energy)

    def warm_up(self) -> None:
        """Takes steps of length zero, of each kind, so that what follows can be timed."""
        self._stepper.clock.until[()] = self.t
        self._stepper.queue(first=1, count=4)
        self._stepper.queue(first=0, count=2, may_end=True)
        tg.wait()

    def run(self) -> Iterator[bool]:
        """Runs to the end, pausing now and then to say whether a snapshot is due."""
        deck = self.deck
        # Where steps land on the marks, they must do so whether or not anything is written.
        by_time = deck.dtoutput > 0 and (deck.on_output or deck.exact_times)
        by_step = deck.on_output and deck.noutput > 0 and not by_time
        intervals = [n for n in (by_step * deck.noutput, deck.checkpoint_steps) if n]
        marks = marks_after(self.t, deck) if by_time else itertools.repeat(math.inf)
        mark = next(marks)

        yield deck.on_output and (by_time or by_step)
        while self.t < limit(deck.tend) and self.nstep < limit(deck.nstepmax):
            if self.t < mark:
                steps = [
                    limit(deck.nstepmax) - self.nstep,
                    *(n - self.nstep % n for n in intervals),
                ]
                self.run_batch(min(steps), until=min(mark, limit(deck.tend)))
            else:  # the marks have fallen behind, so every step has a snapshot
                self.run_batch(1, until=limit(deck.tend))

            reached = self.t >= mark
            if reached:
                mark = next(marks)
            yield (reached and deck.on_output) or (by_step and self.nstep % deck.noutput == 0)

    def run_batch(self, most_steps: float, until: float) -> None:
        """Takes at least one step, and as many more as fit in a fraction of a second."""
        self.require_sound()
        steps_left = (until - self.t) / self.dt if self.dt else 1
        steps = min(most_steps, steps_left + 1, self._longest_batch)
        self.is_sound = False
        self._run_steps(max(1, int(steps)), until, may_end=steps_left < 2 * steps)
        self._check_faults(until)
        self.is_sound = True

    def require_sound(self) -> None:
        if not self.is_sound:
            raise RuntimeError("this run failed or was cut off in a step: go back to a checkpoint")

    def finish(self) -> Result:
        """Hands over the whole state, in the memory of the spare buffer. No step can follow."""
        self._stepper.release()
        return Result(self.block.whole(fields.stored(self.u), self.deck.dtype), self.t, self.nstep)

    def _run_steps(self, count: int, until: float, may_end: bool = True) -> None:
        clock = self._stepper.clock
        clock.until[()] = until
        if self.nstep % 2 and not self.dt:
            self._stepper.choose_length()
        self._stepper.queue(self.nstep, count, may_end)
        self.t, self.dt, self.nstep = float(clock.t), float(clock.dt), int(clock.step)

    def _check_faults(self, until: float) -> None:
        block, deck = self.block, self.deck
        found = faults.first_of_each_kind(
            self._stepper.faults, block.rows.start, deck.nx, block.comm
        )
        negative, not_finite = found.pop(faults.NEGATIVE, None), found.pop(faults.NOT_FINITE, None)
        for kind, fault in sorted(found.items(), key=lambda each: each[1].step):
            if not (not_finite and not_finite.step < fault.step):
                raise FloatingPointError(faults.OF_FUNCTIONS[kind].format(fault))
        if negative and not (not_finite and not_finite <= negative):
            message = f"the density became negative {negative}"
            if self.deck.safeguards or (self.deck.smallr or 0) <= MINI_APP_FLOOR:
                raise FloatingPointError(f"{message}: {advice(self.deck)}")
            if not self._has_warned:
                warnings.warn(f"{message}; going on, since the deck raises smallr", stacklevel=5)
                self._has_warned = True
        if not_finite:
            message = f"the state became NaN or infinite {not_finite}"
            raise FloatingPointError(f"{message}: {advice(self.deck)}")
        if not self.dt > 0 or self.t + self.dt == self.t < until:
            message = f"the time step became {self.dt} by step {self.nstep}"
            why = "is one of its functions singular?" if deck.functions else advice(deck)
            raise FloatingPointError(f"{message}: {why}")


def marks_after(t: float, deck: Deck) -> Iterator[float]:
    """The times of snapshots. They are multiplied in decimal, so that 3 × 0.1 is 0.3."""
    interval = Decimal(repr(deck.dtoutput))

    def mark(count: int) -> float:
        time = float(count * interval)
        return deck.tend if deck.tend and math.isclose(time, deck.tend, rel_tol=1e-12) else time

    first = int(Decimal(t) / interval) + 1
    return map(mark, itertools.count(first if mark(first) > t else first + 1))


def advice(deck: Deck) -> str:
    """With safeguards, only a number beyond the range of its type can stop a run."""
    if deck.safeguards:
        return f"the gas has outgrown {deck.dtype}, so start again and {REMEDIES[deck.dtype]}"
    return "try safeguards=True" + (", or slope_type=1" if deck.slope_type > 2 else "")
