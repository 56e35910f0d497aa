"""The fields that people look at, from those that the solver keeps."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from triga.hydro.block import Band, Field
from triga.hydro.gas import Gas, least_pressure

NAMES = ("density", "velocity_x", "velocity_y", "pressure")


def stored(u: Any) -> list[Field]:
    """The four conserved fields of a `tg.Array`."""
    return [functools.partial(lambda k, rows: u[k, rows].numpy(), k) for k in range(len(u))]


def primitive(name: str, conserved: list[Field], gas: Gas) -> Field:
    """A field by its name. Velocity and pressure see the floors, as they do in a sweep."""
    if name not in NAMES:
        raise ValueError(f"there is no field {name!r}: choose from {', '.join(NAMES)}")
    mass, *momenta, energy = conserved

    def floored_density(rows: slice) -> Band:
        return np.maximum(mass(rows), gas.least_density)

    def velocity(axis: int, rows: slice) -> Band:
        return momenta[axis](rows) / floored_density(rows)

    def pressure(rows: slice) -> Band:
        rho: Any = floored_density(rows)
        kinetic = 0.5 * (momenta[0](rows) ** 2 + momenta[1](rows) ** 2) / rho
        p: Band = (gas.gamma - 1) * (energy(rows) - kinetic)
        return np.maximum(p, least_pressure(rho, gas))

    velocities: list[Callable[[slice], Band]] = [functools.partial(velocity, a) for a in (0, 1)]
    return [mass, *velocities, pressure][NAMES.index(name)]
