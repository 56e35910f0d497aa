"""The time loop, which queues steps on the device in batches and looks at the clock in between.

A run must stop, and take its snapshots, after the first step that reaches a given time. Only the
device knows which step that will be. So a batch holds half of the steps that seem to be left, and
the device itself cancels any that turn out to be too many.
"""

import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from rich import filesize

import triga as tg
from triga.hydro import kernels, tuning
from triga.hydro.deck import Deck, limit
from triga.hydro.gas import Gas
from triga.hydro.kernels import GHOSTS, NEGATIVE, NOT_FINITE, Clock, Method, X, Y
from triga.hydro.problems import TESTCASES
from triga.hydro.tracing import SCHEMES

NO_FAULT = np.iinfo(np.int64).max


@dataclass(frozen=True, eq=False)
class Result:
    """The end of a run: the state `u` at time `t`, after `nstep` steps.

    `u[4, ny, nx]` holds the density, the x and y momenta, and the total energy per volume.
    """

    u: NDArray[np.float64]
    t: float
    nstep: int


class Solver:
    """A deck's initial state on the current device, ready to `run`."""

    def __init__(self, deck: Deck) -> None:
        self.deck = deck
        self.t, self.dt, self.nstep = 0.0, 0.0, 0
        self.device = the_device()
        refuse_unless_it_fits(deck, self.device)

        self._tuning = tuning.GPU if self.device.is_gpu else tuning.CPU
        self._method = Method(
            gas=Gas(deck.gamma, deck.smallr, deck.smallc),
            second_order=deck.iorder != 1,
            theta=deck.slope_type,
            tracing=SCHEMES[deck.scheme],
            iterations=deck.niter_riemann,
        )
        self._u, self._spare = allocate(deck), allocate(deck)
        self._clock = stopped_clock()
        self._faults = tg.full(2, NO_FAULT, np.int64)
        self._has_warned = False
        self._steps = self._record_steps()

        hot_cells = TESTCASES[deck.testcase](np.arange(deck.ny), deck.nx, deck.ny)
        kernels.ignite(self._u, hot_cells, 1 / deck.dx / deck.dx)

    @property
    def u(self) -> tg.Array:
        """A view of the state, without its ghosts."""
        return self._u[:, GHOSTS:-GHOSTS, GHOSTS:-GHOSTS]

    @property
    def progress(self) -> float:
        """The part of the run that is done, which is 1 or more at its end."""
        ends = (self.t, limit(self.deck.tend)), (self.nstep, limit(self.deck.nstepmax))
        return max(1.0 if now >= end else now / end for now, end in ends)

    def mass_and_energy(self) -> tuple[float, float]:
        mass, energy = kernels.sum_mass_and_energy(self._u)
        return float(mass) * self.deck.dx**2, float(energy) * self.deck.dx**2

    def warm_up(self) -> None:
        """Takes a step of length zero, so that what follows can be timed."""
        self._run_steps(1, until=self.t)

    def run(self) -> Iterator[bool]:
        """Runs to the end, pausing now and then to say whether a snapshot is due."""
        deck = self.deck
        by_time = deck.on_output and deck.dtoutput > 0
        by_step = deck.on_output and deck.noutput > 0 and not by_time
        mark = deck.dtoutput if by_time else math.inf

        yield by_time or by_step
        while self.t < limit(deck.tend) and self.nstep < limit(deck.nstepmax):
            steps = limit(deck.nstepmax) - self.nstep
            if by_step:
                steps = min(steps, deck.noutput - self.nstep % deck.noutput)
            if self.t < mark:
                self._run_batch(steps, until=min(mark, limit(deck.tend)))
            else:  # the marks have fallen behind, so every step has a snapshot
                self._run_batch(1, until=math.inf)

            reached = self.t >= mark
            if reached:
                mark += deck.dtoutput
            yield reached or (by_step and self.nstep % deck.noutput == 0)

    def finish(self) -> Result:
        """Hands over the state, in the memory that the spare buffer took. No step can follow."""
        del self._steps, self._spare
        return Result(self.u.numpy(), self.t, self.nstep)

    def _run_batch(self, most_steps: float, until: float) -> None:
        steps_left = (until - self.t) / self.dt if self.dt else 1
        affordable = self._tuning.batch_cell_steps / (self.deck.nx * self.deck.ny)
        # Steps lengthen quickly at first, so a batch looks no further ahead than the run is old.
        steps = min(most_steps, steps_left / 2, self.nstep, affordable, tuning.LONGEST_BATCH)
        self._run_steps(max(1, int(steps)), until)
        self._check_faults()

    def _run_steps(self, count: int, until: float) -> None:
        clock = self._clock
        clock.until[()] = until
        for step in range(self.nstep, self.nstep + count):
            self._steps[step % 2].replay()
        self.t, self.dt, self.nstep = float(clock.t), float(clock.dt), int(clock.step)

    def _record_steps(self) -> tuple[tg.Recording, tg.Recording]:
        """An even step and an odd one."""
        deck, clock, u, spare = self.deck, self._clock, self._u, self._spare
        with tg.record() as even:
            kernels.choose_time_step(clock, u, deck.courant_factor * deck.dx, self._method.gas)
            kernels.tick(clock, deck.dx)
            self._sweep_x(spare, u)
            self._sweep_y(u, spare)
        with tg.record() as odd:
            kernels.tick(clock, deck.dx)
            self._sweep_y(spare, u)
            self._sweep_x(u, spare)
        return even, odd

    def _sweep_x(self, out: tg.Array, u: tg.Array) -> None:
        deck, size = self.deck, self._tuning.group_size
        groups = math.ceil(deck.nx / (size - 2 * GHOSTS)), deck.ny
        kernels.fill_ghosts(u, X, (deck.boundary_left, deck.boundary_right))
        kernels.sweep_x[groups, size](out, u, self._clock, self._faults, self._method)

    def _sweep_y(self, out: tg.Array, u: tg.Array) -> None:
        deck = self.deck
        rows = self._tuning.rows(deck.nx * deck.ny)
        kernels.fill_ghosts(u, Y, (deck.boundary_down, deck.boundary_up))
        kernels.sweep_y(out, u, self._clock, self._faults, self._method, rows)

    def _check_faults(self) -> None:
        faults = self._faults.numpy().tolist()
        negative, not_finite = faults[NEGATIVE], faults[NOT_FINITE]
        advice = f"try a courant_factor below {min(self.deck.courant_factor, 1):g}"
        if negative < not_finite:
            message = f"the density became negative {self._place(negative)}"
            if self.deck.smallr <= Deck.smallr:
                raise FloatingPointError(f"{message}: {advice}")
            if not self._has_warned:
                warnings.warn(f"{message}; going on, since the deck raises smallr", stacklevel=5)
                self._has_warned = True
        if not_finite != NO_FAULT:
            place = self._place(not_finite)
            raise FloatingPointError(f"the state became NaN or infinite {place}: {advice}")
        if not self.dt > 0:
            raise FloatingPointError(f"the time step became {self.dt} by step {self.nstep}")

    def _place(self, fault: int) -> str:
        """Unpacks what a sweep records: steps and cells in one count, so the least is the first."""
        rest, i = divmod(fault, self._u.shape[2])
        step, j = divmod(rest, self._u.shape[1])
        return f"in step {step}, at cell (i, j) = ({i - GHOSTS}, {j - GHOSTS})"


def the_device() -> tg.Device:
    """Where launches go: of several devices, to the first that is not the CPU."""
    devices = tg.devices(current=True)
    device = next((device for device in devices if device.kind != "cpu"), devices[0])
    if len(devices) > 1:
        warnings.warn(f"Hydro cannot be split yet: it runs on {device.spec} alone", stacklevel=4)
    return device


def stopped_clock() -> Clock:
    t, dt, ratio, until = (tg.zeros(()) for _ in range(4))
    return Clock(tg.zeros((), np.int64), t, dt, ratio, until)


def padded_shape(deck: Deck) -> tuple[int, int, int]:
    return 4, deck.ny + 2 * GHOSTS, deck.nx + 2 * GHOSTS + sum(tuning.padding(deck.nx))


def allocate(deck: Deck) -> tg.Array:
    before, _ = tuning.padding(deck.nx)
    return tg.zeros(padded_shape(deck))[:, :, before : before + deck.nx + 2 * GHOSTS]


def refuse_unless_it_fits(deck: Deck, device: tg.Device) -> None:
    needed = 2 * math.prod(padded_shape(deck)) * np.dtype(np.float64).itemsize
    if needed > device.free_memory:
        raise MemoryError(
            f"a grid of {deck.nx} × {deck.ny} cells needs {filesize.decimal(needed)} of memory, "
            f"but {device.spec} has {filesize.decimal(device.free_memory)} available"
        )
