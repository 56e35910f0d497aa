"""`Langevin`, which queues steps on the device in batches and collects their record in between."""

from __future__ import annotations

import operator
import os
import signal
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import triga as tg
from triga import interrupts
from triga.lattice import links as link_kernels
from triga.lattice.formats.binary import Links
from triga.lattice.gauge import ROUNDING, Gauge, summary_of
from triga.lattice.geometry import LINK_BYTES, Lattice, lattice_of
from triga.lattice.langevin import analysis, checkpoint, kernels
from triga.lattice.langevin.analysis import Average
from triga.lattice.langevin.checkpoint import State
from triga.lattice.langevin.kernels import BINS, PLAQUETTE, QUANTITIES, UNITARITY, Log
from triga.lattice.langevin.quarks import Quarks
from triga.lattice.langevin.settings import Settings
from triga.lattice.polyakov import Loops

LONGEST_BATCH = 256
GAUGE_BYTES, QUARK_BYTES = 13 * LINK_BYTES, 27 * LINK_BYTES  # for each site
OF_THE_LINKS = "plaquette", "polyakov_loop", "inverse_polyakov_loop", "unitarity_norm"
OF_THE_QUARKS = "condensate", "density"


class Results(NamedTuple):
    """What a run has found in the steps that it keeps."""

    averages: dict[str, Average]  # each with `mean`, `error` and `autocorrelation_time`
    drift_edges: NDArray[np.float64]  # the histogram of |K| over all links
    drift_counts: NDArray[np.int64]
    doubts: list[str]  # the reasons not to trust the averages


class Langevin:
    """Complex Langevin dynamics from `start`, for Wilson's gauge action at `beta`.

    With a `kappa` there are `flavours` of Wilson quarks, at the chemical potential `mu`. The other
    settings are `boundary`, `step`, `drift_limit`, `cooling`, `cooling_rate`, `tol`, `discard` and
    `seed`. It runs on the devices that are current when it is made.
    """

    def __init__(self, start: Gauge, beta: float, **settings: Any) -> None:
        if not isinstance(start, Gauge):
            raise TypeError(f"a run starts from a Gauge, not a {type(start).__name__}")
        chosen = Settings(beta, **settings)
        distance = summary_of(start).distance_from_su3
        if not np.isfinite(distance):
            raise ValueError("the links hold NaN or infinity")
        if distance > ROUNDING:
            own = abs(np.linalg.det(np.asarray(start.links)) - 1).max()
            if (worst := max(lattice_of(start).comm.allgather(own))) > ROUNDING:
                raise ValueError(f"links must have determinant one, but one is off by {worst:.2g}")
        history, counts = np.empty((0, len(QUANTITIES)), np.complex128), np.zeros(BINS, np.int64)
        is_real = chosen.mu == 0 and distance <= ROUNDING
        self._begin(State(chosen, is_real, history, counts), lattice_of(start), start.links)

    @classmethod
    def load(cls, path: str | os.PathLike[str], comm: Any = None) -> Langevin:
        """Goes on from a checkpoint with the same random numbers, on any ranks and devices."""
        run = cls.__new__(cls)
        run._begin(*checkpoint.read(Path(path), comm))
        return run

    def _begin(self, state: State, lattice: Lattice, links: Any) -> None:
        self.settings = state.settings  #: all of them, defaults included
        self.dims = lattice.dims  #: the extents of the lattice: x, y, z, t
        self.steps = len(state.history)  #: how many have been taken
        lattice.refuse_unless_it_fits(GAUGE_BYTES + QUARK_BYTES * bool(self.settings.kappa))
        self._lattice, self._is_real = lattice, state.is_real
        self._batches, self._counts = [state.history], state.counts
        self._has_warned = False

        self._u, self._drift = lattice.field(4, 3, 3), lattice.field(4, 3, 3)
        self._omega = lattice.field(3, 3)
        self._loops = Loops(lattice)
        link_kernels.arrange(self._u, links, lattice.block)
        lattice.grid.exchange(self._u)
        self._log = Log(
            steps=tg.full((), self.steps, np.int64),
            largest=tg.zeros(()),
            now=tg.zeros(len(QUANTITIES), np.complex128),
            history=tg.zeros((LONGEST_BATCH, len(QUANTITIES)), np.complex128),
            counts=tg.zeros((lattice.grid.local_shape[3], BINS), np.int64),
        )
        self._quarks = Quarks(lattice, self.settings) if self.settings.kappa else None
        with tg.record() as self._find_gauge_drift:
            kernels.gauge_drift(self._drift, self._log, self._u, lattice.block, self.settings.beta)
        discard = tg.full((), self.settings.discard, np.int64)
        with tg.record() as self._follow_drift:
            self._measure_and_move(discard)
            for _ in range(0 if self._is_real else self.settings.cooling):
                self._cool()

    @property
    def links(self) -> Links:
        """A copy of this rank's links, in the order of `Gauge.links`."""
        links = np.empty((4, *self._lattice.shape, 3, 3), np.complex128)
        link_kernels.disarrange(links, self._u, self._lattice.block)
        return links

    @property
    def history(self) -> dict[str, NDArray[Any]]:
        """What each step measured before it moved, with its own length as "step"."""
        columns = dict(zip(QUANTITIES, np.concatenate(self._batches).T, strict=True))
        for name in ("step", "largest_drift", "unitarity_norm"):
            columns[name] = columns[name].real
        return {n: c for n, c in columns.items() if self._quarks or n not in OF_THE_QUARKS}

    def advance(self, steps: int) -> None:
        """Takes some steps. Raises `FloatingPointError` if the links run away to infinity."""
        if operator.index(steps) < 0:
            raise ValueError(f"cannot take {steps} steps")
        end = self.steps + steps
        while self.steps < end:
            try:
                self._take_steps(min(end - self.steps, LONGEST_BATCH))
            except ValueError as error:  # which a `ConvergenceError` is too
                self._collect()
                error.args = (f"the quarks' solve failed in step {self.steps + 1:,}: {error}",)
                raise
            except KeyboardInterrupt:  # the steps that were taken stay on the record
                self._collect()
                raise
            self._collect()

    def results(self) -> Results:
        """The averages over the steps after `discard`, weighted by their lengths.

        It has `averages`, `drift_edges`, `drift_counts` and `doubts`. Each doubt is also a warning.
        """
        kept = {name: column[self.settings.discard :] for name, column in self.history.items()}
        weights = kept["step"]
        names = [n for n in (*OF_THE_LINKS, *OF_THE_QUARKS) if n in kept and len(weights)]
        averages = {name: analysis.average(kept[name], weights) for name in names}
        physical = {name: each for name, each in averages.items() if name != "unitarity_norm"}
        doubts = list(analysis.doubts(self._counts, physical, len(weights)))
        for doubt in doubts:
            warnings.warn(doubt, stacklevel=2)
        if (norm := kept["unitarity_norm"].max(initial=0)) > analysis.LARGEST_UNITARITY_NORM:
            doubts.insert(0, analysis.doubt_of_norm(norm))
            self._warn_of(norm)
        return Results(averages, analysis.DRIFT_EDGES.copy(), self._counts.copy(), doubts)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a checkpoint, whole or not at all. A run that has blown up is refused."""
        state = State(self.settings, self._is_real, np.concatenate(self._batches), self._counts)
        links = self.links
        is_finite = np.isfinite(links).all() and np.isfinite(state.history).all()
        if not all(self._lattice.comm.allgather(is_finite)):
            raise FloatingPointError(
                f"the links have run away to infinity, so {path} is not written"
            )
        checkpoint.write(Path(path), state, self._lattice, links)

    def _measure_and_move(self, discard: tg.Array) -> None:
        u, log, settings = self._u, self._log, self.settings
        grid, block = self._lattice.grid, self._lattice.block
        kernels.watch(log, self._drift, u, block, self._is_real, discard)
        grid.allreduce(log.largest, "max")
        self._loops.measure(log.now[kernels.LOOP : kernels.INVERSE_LOOP + 1], u)
        how = kernels.Stepping(settings.step, settings.drift_limit, settings.seed, self._is_real)
        kernels.move(u, log, self._drift, block, how)
        grid.exchange(u)

    def _cool(self) -> None:
        grid, block = self._lattice.grid, self._lattice.block
        kernels.choose_cooling(self._omega, self._u, block, self.settings.cooling_rate)
        grid.exchange(self._omega, corners=False)
        kernels.transform(self._u, self._omega, block)
        grid.exchange(self._u)

    def _take_steps(self, count: int) -> None:
        """Ctrl-C is passed on between two steps, as in a long one it would spoil the links."""
        while count:
            with interrupts.held(signal.SIGINT) as caught:
                while count and not caught:
                    self._find_gauge_drift.replay()
                    if self._quarks:
                        self._quarks.add_drift(self._drift, self._log, self._u)
                    self._follow_drift.replay()
                    count -= 1
            if caught:
                signal.raise_signal(signal.SIGINT)

    def _collect(self) -> None:
        log, first = self._log, self.steps
        self.steps = int(log.steps)
        batch = log.history.numpy()[np.arange(first, self.steps) % LONGEST_BATCH]
        with np.errstate(all="ignore"):
            batch[:, PLAQUETTE:] = self._lattice.mean(batch[:, PLAQUETTE:])
        self._batches.append(batch)
        self._counts = self._counts + self._lattice.total(log.counts.numpy().sum(axis=0))
        log.counts[...] = 0

        (runaways,) = np.nonzero(~np.isfinite(batch).all(axis=1))
        if len(runaways):
            raise FloatingPointError(
                f"the links ran away to infinity by step {first + runaways[0] + 1:,}: try a "
                "shorter step, a lower drift_limit or more cooling"
            )
        if (norm := batch[:, UNITARITY].real.max(initial=0)) > analysis.LARGEST_UNITARITY_NORM:
            self._warn_of(norm)

    def _warn_of(self, norm: float) -> None:
        if not self._has_warned:
            warnings.warn(analysis.doubt_of_norm(norm), stacklevel=4)
        self._has_warned = True
