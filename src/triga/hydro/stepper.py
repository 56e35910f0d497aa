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
from triga.hydro import kernels, tuning
from triga.hydro.block import Block
from triga.hydro.clock import Clock, Pace, tick
from triga.hydro.deck import OUTFLOW, WALL, Deck
from triga.hydro.gas import Gas, conserved, signal_speed
from triga.hydro.kernels import GHOSTS, Ends, Patch, X, Y
from triga.hydro.units import Units, converted

EVEN, ODD = 0, 1
NO_FAULT = np.iinfo(np.int64).max
INSIDE = slice(GHOSTS, -GHOSTS)
GHOST_LAYERS = slice(None, GHOSTS), slice(-GHOSTS, None)


class Stepper:
    def __init__(self, deck: Deck, block: Block) -> None:
        self.deck, self.block = deck, block
        refuse_unless_it_fits(deck, block)
        self.u, self._spare = self._allocate(), self._allocate()
        self.clock = Clock.stopped(deck.dtype)
        self.faults = tg.full((self.u.shape[1], 2), NO_FAULT, np.int64)

    def prepare(self, units: Units) -> None:
        """Records an even step and an odd one for the current devices, and gauges the state."""
        deck = self.deck
        self.devices = tg.devices(current=True)
        self.tuning = tuning.GPU if any(device.is_gpu for device in self.devices) else tuning.CPU
        stretches = kernels.count_stretches(self.block.shape[1], self.tuning.group_size)
        self._speeds = tg.zeros((self.u.shape[1], stretches), deck.dtype)
        self._method = deck.method(units)
        conversion = units.conversion(deck.dtype, self._method.gas.least_density)
        self._conversion = conversion if deck.needs_units else None
        dx, *gravity = (each / units.speed for each in (deck.dx, deck.gravity_x, deck.gravity_y))
        self._pulls = [self._pull(axis, gravity[axis] * dx) for axis in (X, Y)]
        least_speed = least_signal_speed(deck, units, self._method.gas)
        reach, strongest = deck.courant_factor * dx, max(map(abs, gravity))
        self._pace = Pace(dx, reach, strongest, least_speed, deck.exact_times)

        self.clock.ratios[...] = 0
        self._sweep(X, self._spare, self.u, EVEN, gauging=True)
        self._recordings = self._record(EVEN), self._record(ODD), self._record(EVEN, ODD)

    def _record(self, *parities: int) -> tg.Recording:
        """In a time loop each sweep would be compiled twice, once for each buffer."""
        u, spare, speeds = self.u, self._spare, self._speeds[INSIDE]
        with tg.record() as recording:
            tick(self.clock, self._pace, speeds, self.block.grid, parities[0], parities[-1])
            for parity in parities:
                first, second = (X, Y) if parity == EVEN else (Y, X)
                self._sweep(first, spare, u, parity)
                self._sweep(second, u, spare, parity, gauging=second == X)
        return recording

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
        block, clock = self.block, self.clock
        patch = Patch(
            out=out,
            u=u,
            ends=self._ends(axis),
            pull=self._pulls[axis],
            faults=self.faults,
            first_column=block.columns.start,
            nx=self.deck.nx,
            step=clock.numbers[parity, ...],
            ratio=clock.ratios[parity, ...],
            units=self._conversion,
        )
        if axis == X:
            group_size = self.tuning.group_size
            kernels.sweep_x(patch, self._speeds, gauging, self._method, group_size, block.grid)
        else:
            rows = self.tuning.rows(math.prod(block.shape))
            kernels.sweep_y(patch, self._method, rows, block.grid)

    def _ends(self, axis: int) -> Ends:
        kinds = {end: self.deck.boundary(side) for end, side in self.block.outer_sides(axis)}
        low, high = (GHOSTS * (kinds.get(end) in (WALL, OUTFLOW)) for end in (0, 1))
        length = self.u.shape[2 - axis]
        return Ends(low, length - high, (kinds.get(0) == WALL, kinds.get(1) == WALL))

    def _allocate(self) -> tg.Array:
        """A buffer, in which the ghosts of inflows are set once and for all."""
        nx, dtype = self.block.shape[1], np.dtype(self.deck.dtype)
        before, _ = tuning.padding(nx, dtype.itemsize)
        u = tg.zeros(padded_shape(self.block, dtype.itemsize), dtype)
        u = u[:, :, before : before + nx + 2 * GHOSTS]
        for axis in (X, Y):
            for end, side in self.block.outer_sides(axis):
                if q := self.deck.inflow(side):
                    cell = np.array(conserved(q, self.deck.gas))
                    u[layers(axis, GHOST_LAYERS[end])] = cell[:, None, None]
        return u

    def _pull(self, axis: int, strength: float) -> tg.Array | None:
        if not strength:
            return None
        pull = np.full(self.u.shape[2 - axis], strength, self.deck.dtype)
        for end, side in self.block.outer_sides(axis):
            if self.deck.boundary(side) == WALL:
                pull[GHOST_LAYERS[end]] *= -1
        return tg.array(pull)


def layers(axis: int, along: slice) -> tuple[slice, slice, slice]:
    return (slice(None), INSIDE, along) if axis == X else (slice(None), along, INSIDE)


def least_signal_speed(deck: Deck, units: Units, gas: Gas) -> float:
    """Signals come in through an inflow at its own speed, however still the grid is."""
    speeds = [signal_speed(converted(cell, units.inverse.cell), gas) for cell in deck.inflows]
    return float(max([gas.least_sound_speed, *speeds]))


def padded_shape(block: Block, itemsize: int) -> tuple[int, int, int]:
    ny, nx = block.grid.local_shape
    return 4, ny, nx + sum(tuning.padding(block.shape[1], itemsize))


def refuse_unless_it_fits(deck: Deck, block: Block) -> None:
    """What the accelerators cannot hold stays on the host, which a machine's ranks share."""
    devices, itemsize = tg.devices(current=True), np.dtype(deck.dtype).itemsize
    needed = 2 * math.prod(padded_shape(block, itemsize)) * itemsize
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
