"""A run that leaves files: snapshots as it goes, and a checkpoint whenever it may be cut off."""

import signal
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from triga import interrupts
from triga.hydro import checkpoint, output
from triga.hydro.deck import limit
from triga.hydro.snapshots import Series
from triga.hydro.solver import Solver

WALL_TIME = "wall_seconds"  # a reason to stop, as the names of signals are


class Job:
    """Every rank has one. They decide together, so a signal to any of them stops them all."""

    def __init__(self, solver: Solver, folder: Path, *, started: float, resumes: bool) -> None:
        """`started` is when the wall clock began. A job `resumes` from its folder's checkpoint."""
        self.solver, self.checkpoint = solver, folder / output.CHECKPOINT
        self.stopped: str | None = None  #: why it ended early
        self._snapshots = Series(folder, solver.block, solver.deck)
        self._saved_step = solver.nstep if resumes else None
        self._started = self._saved_at = started
        deck = solver.deck
        if deck.on_output and (deck.dtoutput > 0 or deck.noutput > 0):
            self._snapshots.require_shared_folder()
        if resumes:
            self._snapshots.resume(solver.t)

    def run(
        self, show: Callable[[float, str], None], meter: AbstractContextManager[object]
    ) -> dict[str, Any]:
        """Returns a summary, whose time leaves out compiling and output. `meter` spans the run."""
        solver, deck = self.solver, self.solver.deck
        first_step = solver.nstep
        with interrupts.held(signal.SIGINT, signal.SIGTERM) as caught:
            mass, energy = solver.mass_and_energy()
            solver.warm_up()
            try:
                with meter:
                    seconds = self._run_to_a_stop(caught, show)
            except FloatingPointError as error:
                self._snapshots.flush()
                if self._saved_step is None:
                    raise
                comfort = f"{self.checkpoint} holds step {self._saved_step}"
                raise FloatingPointError(f"{error}. {comfort}") from None
            finally:
                self._snapshots.wait()  # a failed run's folder may be given back to earlier results
            self._snapshots.flush()
            if (
                self.stopped
                or deck.chkpt > 0
                or deck.checkpoint_steps
                or self._saved_step is not None
            ):
                self._save()

        final_mass, final_energy = solver.mass_and_energy()
        cell_steps = deck.nx * deck.ny * (solver.nstep - first_step)
        return {
            "device": "+".join(device.spec for device in solver.devices),
            "device_name": " + ".join(device.name for device in solver.devices),
            "ranks": solver.block.grid.ranks[::-1],
            "nx": deck.nx,
            "ny": deck.ny,
            "first_step": first_step,
            "nstep": solver.nstep,
            "t": solver.t,
            "stopped": self.stopped,
            "seconds": seconds,
            "million_cell_steps_per_second": cell_steps / 1e6 / seconds,
            "mass_drift": (final_mass - mass) / mass,
            "energy_drift": (final_energy - energy) / (energy or 1),
            "snapshots": len(self._snapshots.listed),
            "checkpoint": None if self._saved_step is None else str(self.checkpoint),
        }

    def _run_to_a_stop(
        self, caught: list[signal.Signals], show: Callable[[float, str], None]
    ) -> float:
        solver, deck, snapshots = self.solver, self.solver.deck, self._snapshots
        first_step, seconds, resumed = solver.nstep, 0.0, time.perf_counter()
        for snapshot_is_due in solver.run():
            seconds += time.perf_counter() - resumed
            if snapshot_is_due and not (solver.nstep == first_step and snapshots.listed):
                snapshots.add(solver.u, solver.t)
            snapshots.poll()
            show(solver.progress, f"step {solver.nstep:,}, t = {solver.t:.4g}")

            reason, time_has_passed = self._confer(caught)
            if reason and solver.progress < 1:
                self.stopped = reason
                break
            steps_have_passed = deck.checkpoint_steps and solver.nstep % deck.checkpoint_steps == 0
            if (time_has_passed or steps_have_passed) and solver.nstep > first_step:
                self._save()
            resumed = time.perf_counter()
        return seconds

    def _confer(self, caught: list[signal.Signals]) -> tuple[str | None, bool]:
        """Any rank's reason to stop, and whether any rank's clock says that a checkpoint is due."""
        deck, now = self.solver.deck, time.monotonic()
        is_late = now - self._started >= limit(deck.wall_seconds)
        own = caught[0].name if caught else WALL_TIME if is_late else None
        views = self.solver.block.comm.allgather(
            (own, 0 < deck.checkpoint_seconds <= now - self._saved_at)
        )
        return next((reason for reason, _ in views if reason), None), any(due for _, due in views)

    def _save(self) -> None:
        if self._saved_step != self.solver.nstep:
            self._snapshots.flush()  # a restart must find every snapshot that came before
            checkpoint.write(self.checkpoint, self.solver)
            self._saved_step, self._saved_at = self.solver.nstep, time.monotonic()
