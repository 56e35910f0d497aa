"""One rank's arrays, and the launches that make a step of them.

A sweep first exchanges the ghosts at the ends of its axis, where the grid goes on or wraps round.
At a wall or an outflow it makes its own. Every cell goes through the same code wherever the cuts
fall, and the time step is a maximum, so no cut changes a bit.
"""

import math
import socket

import numpy as np
from rich import filesize

import triga as tg
from triga import mpi
from triga.hydro import faults, forcing, inflows, kernels, sources, tuning
from triga.hydro.block import Block
from triga.hydro.clock import Clock, Pace, tick
from triga.hydro.deck import Deck, limit
from triga.hydro.gas import Conserved, Gas, signal_speed
from triga.hydro.keys import INFLOW, OUTFLOW, SIDES, WALL
from triga.hydro.patch import GHOSTS, Ends, Patch, X, Y
from triga.hydro.units import Units, converted

EVEN, ODD = 0, 1
INSIDE = slice(GHOSTS, -GHOSTS)
GHOST_LAYERS = slice(None, GHOSTS), slice(-GHOSTS, None)


class Stepper:
    def __init__(self, deck: Deck, block: Block) -> None:
        self.deck, self.block = deck, block
        refuse_unless_it_fits(deck, block)
        self._u, self._spare = self._allocate(), self._allocate()
        self.cells = self._u[:, INSIDE, INSIDE]
        self.clock = Clock.stopped(deck.dtype)
        self.faults = tg.full((block.shape[0], len(faults.KINDS)), faults.NONE, np.int64)
        self._inflows = forcing.bind_inflows(deck, block, deck.gas)

    @property
    def spare_cells(self) -> tg.Array:
        """Room for another state, which is free between steps."""
        return self._spare[:, INSIDE, INSIDE]

    def entering(self, t: float) -> list[Conserved]:
        """The gases that flow in at this time, on this rank."""
        cells = self.deck.inflows
        for side, inflow in self._inflows.items():
            inflows.admit(inflow._replace(gas=self.deck.gas), np.array([t, 0.0]), self._log(EVEN))
            states = inflow.states.numpy()[:4].astype(np.float64)
            if len(places := np.flatnonzero(np.isnan(states[0]))):
                where = f"at t = {t:g} and {'yx'[inflow.axis]} = "
                where += f"{(inflow.first + places[0] + 0.5) * inflow.dx:g}"
                raise ValueError(f"inflow_{side} {faults.NO_GAS.format(where)}")
            cells += [Conserved(*cell) for cell in states.T.tolist() if cell[0] > 0]
        return cells

    def prepare(self, units: Units) -> None:
        """Records an even step and an odd one for the current devices, and gauges the state."""
        deck = self.deck
        self.devices = tg.devices(current=True)
        self.tuning = tuning.GPU if any(device.is_gpu for device in self.devices) else tuning.CPU
        stretches = kernels.count_stretches(self.block.shape[1], self.tuning.group_size)
        self._speeds = tg.zeros((self._u.shape[1], stretches), deck.dtype)
        self._method = deck.method(units)
        self._conversion = deck.conversion(units)
        dx, *gravity = (each / units.speed for each in (deck.dx, deck.gravity_x, deck.gravity_y))
        self._pulls = [self._pull(axis, gravity[axis] * dx) for axis in (X, Y)]
        self._pace = Pace(
            dx=dx,
            reach=deck.courant_factor * dx,
            gravity=max(map(abs, gravity)),
            least_speed=least_signal_speed(deck, units, self._method.gas),
            longest=limit(deck.dtmax),
            lands=deck.exact_times,
            speed_unit=units.speed,
        )
        gas = deck.gas._replace(least_density=self._method.gas.least_density * units.density)
        self._forcing = forcing.Forcing(
            tuple(inflow._replace(gas=gas) for inflow in self._inflows.values()),
            forcing.bind_source(deck, self.block, gas, self.cells, units),
        )

        self.clock.ratios[...] = 0
        if self._forcing.source:  # which tries the function, and changes nothing
            with mpi.together(self.block.comm):
                sources.act(self._forcing.source, np.array([self.clock.t, 0.0]), 0, self._log(EVEN))
                tg.wait()
        else:
            self._sweep(X, self._spare, self._u, EVEN, gauging=True)
        self._recordings = self._record(EVEN), self._record(ODD), self._record(EVEN, ODD)

    def _record(self, *parities: int) -> tg.Recording:
        """In a time loop each sweep would be compiled twice, once for each buffer."""
        with tg.record() as recording:
            for parity in parities:
                if self.deck.functions:  # which are looked at before every step
                    self._tick(parity, parity)
                elif parity == parities[0]:
                    self._tick(parity, parities[-1])
                self._step(parity)
        return recording

    def _tick(self, first: int, last: int) -> None:
        speeds, grid = self._speeds[INSIDE], self.block.grid
        tick(self.clock, self._pace, speeds, self._forcing, grid, first, last)

    def _step(self, parity: int) -> None:
        times, log, source = self.clock.times[parity], self._log(parity), self._forcing.source
        first, second = (X, Y) if parity == EVEN else (Y, X)
        for inflow in self._forcing.inflows:
            inflows.admit(inflow, times, log)
        if source:
            sources.act(source, times, 0, log)
        self._sweep(first, self._spare, self._u, parity)
        self._sweep(second, self._u, self._spare, parity, gauging=second == X and not source)
        if source:
            sources.act(source, times, 1, log)

    def choose_length(self) -> None:
        """For a state that is new in the middle of a pair of steps."""
        self._tick(EVEN, -1)

    def queue(self, first: int, count: int, may_end: bool = False) -> None:
        """Takes steps, from the one of this number. Those after the time to stop have no length.

        If the batch `may_end` early they are left out, but a rank must then wait for its GPU before
        each message.
        """
        even, odd, pair = self._recordings
        pairs, last = divmod(count - first % 2, 2)
        odd.replay(first % 2)
        pair.replay(pairs, until=self.clock.is_due if may_end else None)
        even.replay(last)

    def release(self) -> None:
        """Frees the spare buffer. No step can follow."""
        del self._recordings, self._spare

    def _sweep(
        self, axis: int, out: tg.Array, u: tg.Array, parity: int, *, gauging: bool = False
    ) -> None:
        block = self.block
        patch = Patch(
            out=out,
            u=u,
            tracers=len(self.deck.tracers),
            ends=self._ends(axis),
            pull=self._pulls[axis],
            log=self._log(parity),
            ratio=self.clock.ratios[parity, ...],
            units=self._conversion,
        )
        if axis == X:
            group_size = self.tuning.group_size
            kernels.sweep_x(patch, self._speeds, gauging, self._method, group_size, block.grid)
        else:
            rows = self.tuning.rows(math.prod(block.shape))
            kernels.sweep_y(patch, self._method, rows, block.grid)

    def _log(self, parity: int) -> faults.Log:
        step = self.clock.numbers[parity, ...]
        return faults.Log(self.faults, step, self.block.columns.start, self.deck.nx)

    def _outer_kinds(self, axis: int) -> dict[int, str]:
        """By end. An inflow is a wall wherever its function gives no gas."""
        kinds = {}
        for end, side in self.block.outer_sides(axis):
            kind = self.deck.boundary(side)
            kinds[end] = WALL if kind == INFLOW and side in self._inflows else kind
        return kinds

    def _ends(self, axis: int) -> Ends:
        kinds = self._outer_kinds(axis)
        low, high = (GHOSTS * (kinds.get(end) in (WALL, OUTFLOW)) for end in (0, 1))
        first, last = (
            self._inflows[side].states if end in kinds and side in self._inflows else None
            for end, side in enumerate(SIDES[axis])
        )
        are_walls = kinds.get(0) == WALL, kinds.get(1) == WALL
        return Ends(low, self._u.shape[2 - axis] - high, are_walls, (first, last))

    def _allocate(self) -> tg.Array:
        """A buffer, in which the ghosts of fixed inflows are set once and for all."""
        nx, dtype = self.block.shape[1], np.dtype(self.deck.dtype)
        before, _ = tuning.padding(nx, dtype.itemsize)
        u = tg.zeros(padded_shape(self.deck, self.block), dtype)
        u = u[:, :, before : before + nx + 2 * GHOSTS]
        for axis in (X, Y):
            for end, side in self.block.outer_sides(axis):
                if state := self.deck.inflow(side):
                    cell = np.array(self.deck.cell(state))
                    u[layers(axis, GHOST_LAYERS[end])] = cell[:, None, None]
        return u

    def _pull(self, axis: int, strength: float) -> tg.Array | None:
        if not strength:
            return None
        pull = np.full(self._u.shape[2 - axis], strength, self.deck.dtype)
        for end, kind in self._outer_kinds(axis).items():
            if kind == WALL:
                pull[GHOST_LAYERS[end]] *= -1
        return tg.array(pull)


def layers(axis: int, along: slice) -> tuple[slice, slice, slice]:
    return (slice(None), INSIDE, along) if axis == X else (slice(None), along, INSIDE)


def least_signal_speed(deck: Deck, units: Units, gas: Gas) -> float:
    """Signals come in through an inflow at its own speed, however still the grid is."""
    speeds = [signal_speed(converted(cell, units.inverse.cell), gas) for cell in deck.inflows]
    return float(max([gas.least_sound_speed, *speeds]))


def padded_shape(deck: Deck, block: Block) -> tuple[int, int, int]:
    (ny, nx), itemsize = block.grid.local_shape, np.dtype(deck.dtype).itemsize
    return deck.shape[0], ny, nx + sum(tuning.padding(block.shape[1], itemsize))


def refuse_unless_it_fits(deck: Deck, block: Block) -> None:
    """What the accelerators cannot hold stays on the host, which a machine's ranks share."""
    devices, itemsize = tg.devices(current=True), np.dtype(deck.dtype).itemsize
    needed = 2 * math.prod(padded_shape(deck, block)) * itemsize
    room = sum(device.free_memory for device in devices if device.kind != "cpu")
    machine, (host,) = socket.gethostname(), tg.devices("cpu")
    demands = block.comm.allgather((machine, needed if needed > room else 0))
    on_host = sum(demand for where, demand in demands if where == machine)
    with mpi.together(block.comm):
        if on_host > host.free_memory:
            where = f" on {machine}" if block.comm.size > 1 else ""
            names = "+".join(device.spec for device in devices if device.kind != "cpu")
            raise MemoryError(
                f"a grid of {deck.nx} × {deck.ny} cells needs {filesize.decimal(on_host)} of "
                f"memory{where}, but the host has {filesize.decimal(host.free_memory)} available"
                + (f", and {names} {filesize.decimal(room)}" if names else "")
            )
