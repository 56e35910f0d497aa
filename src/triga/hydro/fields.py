"""The fields that people look at, from those that the solver keeps."""

import functools
from typing import Any

import numpy as np

from triga.hydro.block import Band, Field
from triga.hydro.gas import Gas

NAMES = ("density", "velocity_x", "velocity_y", "pressure")


def stored(u: Any) -> list[Field]:
    """The four conserved fields of a `tg.Array`."""
    return [functools.partial(lambda k, rows: u[k, rows].numpy(), k) for k in range(len(u))]


def primitive(name: str, conserved: list[Field], gas: Gas) -> Field:
    """A field by its name, as the stored state has it: no floor hides anything."""
    if name not in NAMES:
        raise ValueError(f"there is no field {name!r}: choose from {', '.join(NAMES)}")
    mass, *momenta, energy = conserved

    def velocity(axis: int, rows: slice) -> Band:
        return momenta[axis](rows) / mass(rows)

    def pressure(rows: slice) -> Band:
        rho, total = mass(rows).astype(np.float64), energy(rows)
        # The square of a momentum may be out of range where its product with a velocity is not.
        kinetic = 0.5 * sum(m * (m / rho) for m in (momentum(rows) for momentum in momenta))
        p: Band = ((gas.gamma - 1) * (total - kinetic)).astype(total.dtype)
        return p

    velocities: list[Field] = [functools.partial(velocity, axis) for axis in (0, 1)]
    return [mass, *velocities, pressure][NAMES.index(name)]
