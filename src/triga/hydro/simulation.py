"""`Simulation`: the solver as Python programs and notebooks drive it."""

from __future__ import annotations

import math
import operator
import os
import signal
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self

import numpy as np

import triga as tg
from triga import interrupts, mpi
from triga.hydro import checkpoint, fields, initial, namelist, output, pictures
from triga.hydro.block import Band, Field
from triga.hydro.deck import BEST_METHOD, KEYS, OUTPUT_KEYS, limit, make_deck
from triga.hydro.gas import FIELDS
from triga.hydro.problems import Places, State
from triga.hydro.snapshots import Series
from triga.hydro.solver import Solver

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def field_property(name: str) -> Any:
    return property(
        lambda gas: gas._own_part(name),
        lambda gas, values: gas.set(**{name: values}),
        doc="A read-only copy, indexed `[y, x]`, of this rank's cells, with no floor applied. "
        "To assign to it is to call `set`.",
    )


class Simulation:
    """A gas on a grid, which is advanced and looked at from Python.

    `state` gives the density, the x and y velocity and the pressure at the start. It is a
    problem's name; or four arrays `[ny, nx]` or numbers; or a function of `(x, y)` that returns
    four. The function gets the cells' centres, a part of the grid at a time. `settings` are the
    keys of a deck, such as `nx`, `dx`, `gamma` and `riemann`. Any consistent units will do, and
    the default method keeps density and pressure positive.

    Some settings may be plain functions, which are compiled into the step. `inflow_left` and its
    kin take `(x, y, t)`, and give the gas there, or None where the side is to stay as it is.
    `source` takes `(x, y, t, gas)`, and gives the rates at which mass, x and y momentum and energy
    are added to a volume. `tracers` maps names to the fractions of the mass that they mark.

    Under MPI the grid is cut among the ranks of `comm`, which must all make the same calls.
    """

    __module__ = "triga.hydro"

    def __init__(
        self,
        state: str | Callable[[Places, Places], State] | Sequence[Any] | Band,
        *,
        comm: Any = None,
        **settings: object,
    ) -> None:
        start: initial.Start = initial.from_deck
        settings = {key.lower(): value for key, value in settings.items()}
        if clash := {"problem", "testcase"} & settings.keys():
            raise ValueError(f"cannot set {clash.pop()}: the first argument is the initial state")
        if isinstance(state, str):
            settings["problem"] = state
        elif callable(state):
            start = initial.from_function(state)
        else:
            arrays = initial.four_fields(state)
            start, settings = initial.from_arrays(arrays), sized(arrays, settings)
        deck = make_deck(landing(settings), method=BEST_METHOD)
        self._adopt(Solver(deck, initial.with_tracers(start, settings), comm=comm))

    @classmethod
    def from_deck(
        cls, path: str | os.PathLike[str], *, comm: Any = None, **settings: object
    ) -> Self:
        """A deck's initial state. Its keys about output are not used."""
        deck = make_deck(landing(settings), namelist.read(Path(path), KEYS))
        return cls.__new__(cls)._adopt(
            Solver(deck, initial.with_tracers(initial.from_deck, settings), comm=comm)
        )

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, comm: Any = None, **settings: object) -> Self:
        """Goes on from a checkpoint, on any number of ranks and any device.

        A file cannot hold functions, so give again any that the run had, as `settings`.
        """
        saved = checkpoint.Checkpoint.open(path, comm)
        simulation = cls.__new__(cls)._adopt(saved.resume(saved.deck(landing(settings))))
        simulation._own_files.append(Path(path).resolve())
        simulation._starts[Path(path).resolve().parent] = simulation.t
        return simulation

    def _adopt(self, solver: Solver) -> Self:
        self._solver = solver
        self._starts: dict[Path, float] = {}  # the time of its checkpoint, by that file's folder
        self._own_files: list[Path] = []
        self._series: dict[Path, Series] = {}
        return self

    def __setattr__(self, name: str, value: object) -> None:
        """Python would take `gas.gamma = 1.2` as a new attribute, which no step looks at.

        A subclass may have attributes of its own.
        """
        if type(self) is Simulation and not (name.startswith("_") or hasattr(Simulation, name)):
            raise AttributeError(
                f"cannot assign to {name}: only {', '.join(FIELDS)} can be. "
                "Use `set` for a tracer, or a new Simulation for another setting"
            )
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        deck = self._solver.deck
        return f"<Simulation of {deck.nx} × {deck.ny} cells at t = {self.t:g}, step {self.nstep}>"

    def advance(self, until: float | None = None, *, steps: int | None = None) -> None:
        """Runs, on the current devices, to exactly the time `until` or for so many `steps`.

        Given both, it stops at the first. Given neither, it runs to `tend` or `nstepmax`. Ctrl-C
        stops it between two steps. It raises `FloatingPointError` if the gas blows up.
        """
        solver, comm = self._solver, self._solver.block.comm
        end, last_step = self._bounds(until, steps)
        has_moved = arrangement(tg.devices(current=True)) != arrangement(solver.devices)
        if has_moved or solver.deck.functions:  # whose globals may have changed
            solver.require_sound()
            solver.prepare()
        with interrupts.held(signal.SIGINT) as caught:
            while solver.t < end and solver.nstep < last_step:
                solver.run_batch(last_step - solver.nstep, end)
                if any(comm.allgather(bool(caught))):
                    raise KeyboardInterrupt

    def _bounds(self, until: float | None, steps: int | None) -> tuple[float, float]:
        deck = self._solver.deck
        if until is None and steps is None:
            if deck.tend is None and deck.nstepmax is None:
                raise ValueError("say how far to advance: give until= or steps=")
            return limit(deck.tend), limit(deck.nstepmax)
        if until is not None and not self.t <= float(until) < math.inf:
            raise ValueError(f"cannot advance until {until}: the time is {self.t} already")
        if steps is not None and operator.index(steps) < 0:
            raise ValueError(f"cannot advance by {steps} steps")
        return float(limit(until)), self.nstep + limit(steps)

    @property
    def t(self) -> float:
        """The time."""
        return self._solver.t

    @property
    def nstep(self) -> int:
        """The number of steps taken."""
        return self._solver.nstep

    @property
    def x(self) -> Places:
        """The centres of this rank's columns. The grid begins at 0."""
        return initial.centres(self._solver.block.grid.slices[1], self._solver.deck.dx)

    @property
    def y(self) -> Places:
        """The centres of this rank's rows."""
        return initial.centres(self._solver.block.grid.slices[0], self._solver.deck.dx)

    density = field_property("density")
    velocity_x = field_property("velocity_x")
    velocity_y = field_property("velocity_y")
    pressure = field_property("pressure")

    @property
    def tracers(self) -> Mapping[str, Band]:
        """The fraction of the mass that each tracer marks, by name, and otherwise as `density`."""
        return MappingProxyType({name: self._own_part(name) for name in self._solver.deck.tracers})

    def set(self, /, **changes: Any) -> None:
        """Changes fields or tracers between steps, as in `gas.set(pressure=2 * gas.pressure)`.

        Each is a number, a function of `(x, y)`, or an array for the whole grid or for this rank's
        cells. The other fields stay as they are. A bad value raises, and changes nothing.
        """
        self._solver.replace(initial.changed(self._solver.u, changes))

    def gather(self, field: str = "density") -> Band:
        """A field of the whole grid, on every rank."""
        whole: Band = self._solver.block.whole([self._field(field)], self._solver.deck.dtype)[0]
        return whole

    def totals(self) -> tuple[float, float]:
        """The mass and the energy of the whole grid. Potential energy is not counted."""
        return self._solver.mass_and_energy()

    def plot(
        self, field: str = "density", path: str | os.PathLike[str] | None = None
    ) -> Figure | None:
        """Draws a field: to a file, or else for `plt.show()`. Rank 0 gets the figure."""
        with mpi.together(self._solver.block.comm):
            return pictures.plot(self._solver, field, None if path is None else Path(path))

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Writes a checkpoint. Unless asked, it replaces only a file that it saved or came from."""
        file, block = Path(path).resolve(), self._solver.block
        with mpi.together(block.comm):
            if block.is_root and file.exists() and not (overwrite or file in self._own_files):
                raise FileExistsError(f"{path} exists: choose another name, or pass overwrite=True")
        checkpoint.write(file, self._solver)
        self._own_files.append(file)

    def snapshot(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> Path:
        """Adds the present state to a folder's series, and returns the file for `yt.load`.

        The folder is then one for ParaView and `animate` too. A run that was loaded from there
        continues its series. Other snapshots, or ones after the checkpoint, go only if it is asked.
        """
        solver, place = self._solver, Path(folder).resolve()
        solver.require_sound()
        if place not in self._series:
            start = self._starts.get(place, -math.inf)
            self._series[place] = output.open_series(place, solver, start, overwrite=overwrite)
        series = self._series[place]
        series.add(solver.u, solver.t)
        series.flush()
        return Path(folder, series.listed[-1][1]).with_suffix(".gdf")

    def _field(self, name: str) -> Field:
        return fields.primitive(name, fields.stored(self._solver.u), self._solver.deck)

    def _own_part(self, name: str) -> Band:
        block, field = self._solver.block, self._field(name)
        values = np.empty(block.shape, self._solver.deck.dtype)
        for rows, _ in block.bands():
            values[rows] = field(rows)
        values.flags.writeable = False  # a write to it would be lost
        return values


def arrangement(devices: Sequence[tg.Device]) -> list[object]:
    return [(device.spec, device.share, device.cap) for device in devices]


def landing(settings: dict[str, object]) -> dict[str, object]:
    if unused := [key for key in settings if key.lower() in OUTPUT_KEYS]:
        raise ValueError(f"{unused[0]} is for the command: call advance, save and plot instead")
    return {**settings, "exact_times": True}


def sized(arrays: Sequence[Any], settings: dict[str, object]) -> dict[str, object]:
    """The settings, with the size of the grid if the arrays give it."""
    shapes = [np.shape(a) for a in arrays]
    full = {shape for shape in shapes if shape}
    if len(full) > 1 or any(len(shape) != 2 for shape in full):
        raise ValueError(f"initial arrays must be numbers or of one shape [ny, nx], not {shapes}")
    size = dict(zip(("ny", "nx"), full.pop(), strict=True)) if full else {}
    for key, cells in size.items():
        if settings.get(key, cells) != cells:
            raise ValueError(f"{key} is {settings[key]}, but the initial arrays have {cells}")
    return {**settings, **size}
