"""Compressible gas dynamics in two dimensions: the Hydro mini-app's scheme, decks and numbers.

To read it from the physics up: `gas`, `tracing`, `riemann`, `hllc`, `gravity`, `shocks`,
`positivity` and `tracers` treat one cell or face, and `kernels` lays them over a `patch` of the
grid in the `units` of the gas. `inflows` and `sources` run the user's functions. `stepper` makes a
step of all those, and `solver` a run.
"""

import os

from triga.hydro import initial
from triga.hydro.deck import read_deck
from triga.hydro.pictures import animate
from triga.hydro.simulation import Simulation
from triga.hydro.solver import Result, Solver

__all__ = ["Result", "Simulation", "animate", "run"]


def run(deck: str | os.PathLike[str], **overrides: object) -> Result:
    """Runs the deck at this path to its end, on the current devices, and writes no file.

    An override such as `nx=500` replaces the deck's value, and `tend=None` removes it. Under MPI
    the ranks share the work, and each gets the whole result: for a large grid, use `Simulation`.

    Raises `ValueError` for a bad deck, `MemoryError` for a grid that cannot fit, and
    `FloatingPointError` if the state becomes NaN or a density negative.
    """
    start = initial.with_tracers(initial.from_deck, overrides)
    solver = Solver(read_deck(deck, {**overrides, "on_output": False}), start)
    for _ in solver.run():
        pass
    return solver.finish()
