"""One rank's arrays, and the launches that make a step of them.

Before a sweep, the ghosts at both ends of its axis are filled: by a kernel at a wall or an
outflow, and by an exchange where the grid goes on or wraps round. Cells that need nothing of other
ranks are swept while the exchange is under way, and the edges after it. Every cell goes through the
same code wherever the cuts fall, and the time step is a maximum, so no cut changes a bit.
"""

import math
import socket

import numpy as np
from rich import filesize

import triga as tg
from triga import mpi
from triga.hydro import kernels, tuning
from triga.hydro.block import Block
from triga.hydro.clock import Clock, Pace, find_fastest, tick
from triga.hydro.deck import OUTFLOW, WALL, Deck
from triga.hydro.gas import Gas, conserved, signal_speed
from triga.hydro.kernels import GHOSTS, Patch, X, Y
from triga.hydro.units import Units, converted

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
        deck, clock, u, spare = self.deck, self.clock, self.u, self._spare
        self.devices = tg.devices(current=True)
        self.tuning = tuning.GPU if any(device.is_gpu for device in self.devices) else tuning.CPU
        self._stretch = self.tuning.group_size - 2 * GHOSTS
        stretches = math.ceil(self.block.shape[1] / self._stretch)
        self._speeds = tg.zeros((u.shape[1], stretches), deck.dtype)
        self._method = deck.method(units)
        conversion = units.conversion(deck.dtype, self._method.gas.least_density)
        self._conversion = conversion if deck.needs_units else None
        dx, *gravity = (each / units.speed for each in (deck.dx, deck.gravity_x, deck.gravity_y))
        self._pulls = [self._pull(axis, gravity[axis] * dx) for axis in (X, Y)]
        pace = Pace(dx, deck.courant_factor * dx, max(map(abs, gravity)), deck.exact_times)
        least_speed = least_signal_speed(deck, units, self._method.gas)

        clock.ratio[()] = 0
        self._sweep(X, spare, u, gauging=True)
        with tg.record() as even:
            find_fastest(clock.fastest, self._speeds[INSIDE], least_speed)
            self.block.grid.allreduce(clock.fastest, "max")
            tick(clock, pace)
            self._sweep(X, spare, u)
            self._sweep(Y, u, spare)
        with tg.record() as odd:
            tick(clock, pace)
            self._sweep(Y, spare, u)
            self._sweep(X, u, spare, gauging=True)
        with tg.record() as pair:
            even.replay()
            odd.replay()
        self._recordings = even, odd, pair

    def queue(self, first: int, count: int) -> None:
        """Queues steps, from the one of this number. Whole pairs go in a single call."""
        even, odd, pair = self._recordings
        pairs, last = divmod(count - first % 2, 2)
        odd.replay(first % 2)
        pair.replay(pairs)
        even.replay(last)

    def release(self) -> None:
        """Frees the spare buffer. No step can follow."""
        del self._recordings, self._spare

    def _sweep(self, axis: int, out: tg.Array, u: tg.Array, *, gauging: bool = False) -> None:
        self.block.grid.exchange(u, axes=1 - axis, corners=False)
        for end, side in self.block.outer_sides(axis):
            if self.deck.boundary(side) in (WALL, OUTFLOW):
                fill_ghosts(u, axis, end, is_wall=self.deck.boundary(side) == WALL)
        for cells in self._stages(axis):
            patch = self._patch(axis, out, u, cells)
            if axis == X:
                groups = math.ceil(len(cells) / self._stretch), self.block.shape[0]
                speeds = self._speeds[:, cells.start // self._stretch :]
                launch = kernels.sweep_x[groups, self.tuning.group_size]
                launch(patch, speeds, gauging, self._method)
            else:
                rows = self.tuning.rows(math.prod(self.block.shape))
                kernels.sweep_y(patch, self._method, rows)

    def _stages(self, axis: int) -> list[range]:
        """The cells along an axis: first those that need nothing of other ranks, then the edges."""
        count = self.block.shape[1 - axis]
        grain = self._stretch if axis == X else 1  # a thinner edge would leave most of a group idle
        start, stop = 0, count
        if self.block.has_neighbour(axis, 0):
            start = math.ceil(GHOSTS / grain) * grain
        if self.block.has_neighbour(axis, 1):
            stop = (count - GHOSTS) // grain * grain
        if start >= stop:
            return [range(count)]
        return [cells for cells in (range(start, stop), range(start), range(stop, count)) if cells]

    def _patch(self, axis: int, out: tg.Array, u: tg.Array, cells: range) -> Patch:
        along = slice(cells.start, cells.stop + 2 * GHOSTS)
        part, pull = layers(axis, along, slice(None)), self._pulls[axis]
        return Patch(
            out=out[part],
            u=u[part],
            pull=None if pull is None else pull[along],
            faults=self.faults[part[1]],
            first_column=self.block.columns.start + (cells.start if axis == X else 0),
            nx=self.deck.nx,
            step=self.clock.step,
            ratio=self.clock.ratio,
            units=self._conversion,
        )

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


def layers(axis: int, along: slice, across: slice = INSIDE) -> tuple[slice, slice, slice]:
    return (slice(None), across, along) if axis == X else (slice(None), along, across)


def fill_ghosts(u: tg.Array, axis: int, end: int, *, is_wall: bool) -> None:
    """A wall mirrors the cells beside it, and an outflow repeats the outermost."""
    depth = min(GHOSTS, u.shape[2 - axis] - 2 * GHOSTS)  # a line may have but one cell
    edge = slice(-GHOSTS - depth, -GHOSTS) if end else slice(GHOSTS, GHOSTS + depth)
    ghosts, cells, last = u[layers(axis, GHOST_LAYERS[end])], u[layers(axis, edge)], depth - 1
    sources, sign = ((last, 0), -1.0) if is_wall else ((end * last, end * last), 1.0)
    kernels.fill_ghosts(ghosts, cells, axis, sources, sign)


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
