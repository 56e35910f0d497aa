"""A core-collapse supernova in spherical symmetry: hydrodynamics, gravity and neutrinos.

To read it from the physics up: `eos` and `rates` are the matter, `hydro` moves it, `coupling` and
`neutrinos` put `triga.transport` on that background, and `simulation` steps in time.
"""

import signal

from triga import interrupts
from triga.supernova import driver
from triga.supernova.output import load, save, save_table
from triga.supernova.plots import plot
from triga.supernova.result import Result
from triga.transport.settings import Source

__all__ = ["Result", "load", "plot", "run", "save", "save_table"]


def run(
    problem: Source | None = None,
    *,
    restart: Result | driver.File | None = None,
    output: driver.File | None = None,
) -> Result:
    """Runs a problem, which is a TOML file or a dict of its sections.

    `restart` is an earlier result, or its file, to go on from. The problem then needs only the
    settings that change. `output` is a file that gets each checkpoint, and the result.

    Raises `ValueError` for a bad problem, progenitor, table or checkpoint, and `FloatingPointError`
    for a step that fails however short it is made. That error, and the `KeyboardInterrupt` of a
    Ctrl-C, have the run so far as their `result`.
    """
    simulation = driver.prepare(problem, restart)
    with interrupts.held(signal.SIGINT) as caught:
        result = driver.complete(simulation, output, caught)
    if caught:
        interruption = KeyboardInterrupt()
        vars(interruption)["result"] = result
        raise interruption
    return result
