"""Takes a run from its problem, or from a checkpoint, to a result that is never lost."""

import os
import signal
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from triga.supernova import output
from triga.supernova.problem import FILES, Problem, read_problem
from triga.supernova.result import Result, result_of
from triga.supernova.simulation import Simulation
from triga.transport.settings import Source

File = str | os.PathLike[str]
FIXED_SECTIONS = "star", "eos", "gravity", "grid", "neutrinos"  # a restart may change the others


def prepare(
    source: Source | None,
    restart: Result | File | None,
    overrides: Mapping[str, Any] | None = None,
) -> Simulation:
    """A restart keeps every setting that `source` and `overrides` do not give anew."""
    if restart is None:
        if source is None:
            raise ValueError("give a problem, or a result to restart from")
        return Simulation(read_problem(source, overrides))
    earlier = restart if isinstance(restart, Result) else output.load(restart)
    problem = read_problem(source or earlier.problem, overrides, earlier.problem)
    if clashes := differences(read_problem(earlier.problem), problem):
        name = "the earlier run" if restart is earlier else restart
        raise ValueError(f"{name} does not match this problem: it has {'; '.join(clashes)}")
    return Simulation(problem, earlier.state)


def differences(before: Problem, now: Problem) -> list[str]:
    """Those that a restart cannot bridge. A file may have moved to another folder."""

    def fixed(problem: Problem) -> dict[str, Any]:
        return {
            f"{section}.{key}": Path(value).name if value and (section, key) in FILES else value
            for section in FIXED_SECTIONS
            for key, value in vars(getattr(problem, section)).items()
        }

    old, new = fixed(before), fixed(now)
    return [f"{key} = {old[key]!r}, not {new[key]!r}" for key in old if old[key] != new[key]]


def complete(
    simulation: Simulation,
    target: File | None,
    caught: list[signal.Signals],
    after_step: Callable[[], None] = lambda: None,
) -> Result:
    """Runs to the end, to the wall-time limit, or until a signal is `caught`.

    `target` is written at each checkpoint and at the end. If a step fails it gets those before,
    and the `FloatingPointError` has them too, as its `result`.
    """

    def kept(stopped: str = "running") -> Result:
        result = result_of(simulation, stopped)
        if target is not None:
            output.save(target, result)
        return result

    if target is not None and not os.access(Path(target).absolute().parent, os.W_OK):
        raise ValueError(f"cannot write {target}: its folder is missing, or is not writable")
    limits = simulation.problem.checkpoints
    started = saved = time.monotonic()
    try:
        for _ in simulation.run():
            after_step()
            if caught or time.monotonic() - started >= limits.wall_time:
                break
            if target is not None and time.monotonic() - saved >= limits.interval:
                kept()
                saved = time.monotonic()
    except FloatingPointError as error:
        where = "" if target is None else f". The steps before it are in {target}"
        failure = FloatingPointError(f"{error}{where}")
        vars(failure)["result"] = kept("a failed step")
        raise failure from None
    return kept(caught[0].name if caught else "wall time")
