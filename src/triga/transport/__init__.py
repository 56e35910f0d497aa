"""Implicit neutrino transport in a static, spherical star, with every stage on the device.

To read it from the physics up: `rates` has the interactions, `streaming` the motion between
them, and `kernels` the Boltzmann equation and its Jacobian. `boltzmann` takes one implicit step,
and `solver` steps in time.
"""

from collections.abc import Callable

from triga import mpi
from triga.transport.problem import read_problem
from triga.transport.rates import MODELS, Matter, Neutrino
from triga.transport.result import Result
from triga.transport.settings import Source
from triga.transport.solver import Solver

__all__ = ["Matter", "Neutrino", "Result", "run"]


def run(problem: Source, **rates: Callable[..., float]) -> Result:
    """Runs a problem, which is a TOML file or a dict of its sections, and writes no file.

    A function given as `absorption` or `scattering(matter, neutrino)`, or as `exchange` or
    `pairs(matter, neutrino, other_energy)`, replaces the model of that rate. Under `mpiexec` the
    zones are spread over the ranks, and each gets the whole result.

    Raises `ValueError` for a bad problem, table or rate, `MemoryError` for a grid that cannot fit,
    and `FloatingPointError` for a step that fails however short it is made.
    """
    for name, function in rates.items():
        if name not in MODELS or not callable(function):
            raise TypeError(f"`{name}` must be a function, and one of {', '.join(MODELS)}")
    with mpi.together():
        settings = read_problem(problem)
    solver = Solver(settings, rates)
    for _ in solver.run():
        pass
    return solver.finish()
