"""The units in which a sweep computes, which follow the gas and not the user's choice of units.

The state is stored as the user gave it. But a sweep multiplies densities by pressures, and in
cgs units such a product is beyond float32. So it converts each cell that it reads to units near
the gas's own density and speed, and converts the result back. These units are powers of two, so a
conversion rounds nothing. Floors that nobody set are fixed fractions of them.

Time keeps its unit, so lengths are converted as speeds are.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from triga.hydro.gas import Conserved


class Room(NamedTuple):
    """How far the gas may be from its units before a Riemann solver's products leave a dtype."""

    least_density: float
    least_speed: float
    most: float  # for the initial state, which leaves more room for what becomes of it


ROOM = {"float32": Room(2.0**-36, 2.0**-23, 2.0**20), "float64": Room(2.0**-120, 2.0**-60, 2.0**60)}
REMEDIES = {"float32": "set dtype=float64", "float64": "choose units nearer to the gas's own"}


class Conversion(NamedTuple):
    """What a sweep needs to know of its units, in the state's precision."""

    inward: Conserved  # the factors from a stored cell to one in these units
    outward: Conserved
    least_mass: float  # that a stored cell may have, in these units
    least_energy: float  # the same for internal energy


class Units(NamedTuple):
    density: float = 1.0
    speed: float = 1.0

    @classmethod
    def amid(cls, densities: Sequence[float], speeds: Sequence[float], dtype: str) -> "Units":
        return cls(*(middle(values, ROOM[dtype].most) for values in (densities, speeds)))

    def have_room(self, densities: Sequence[float], speeds: Sequence[float], dtype: str) -> bool:
        """Whether a gas that has changed can keep these units."""
        room, largest = ROOM[dtype], (max(densities) / self.density, max(speeds) / self.speed)
        is_above_floor = min(densities) >= room.least_density * self.density
        return is_above_floor and all(2.0**-10 <= each <= 2 * room.most for each in largest)

    @property
    def inverse(self) -> "Units":
        return Units(1 / self.density, 1 / self.speed)

    @property
    def cell(self) -> Conserved:
        momentum = self.density * self.speed
        return Conserved(self.density, momentum, momentum, momentum * self.speed)

    def conversion(self, dtype: str, floor: float) -> Conversion:
        """`floor` is that on density, in these units. A high one leaves the stored state alone."""
        real, tiny, cell = np.dtype(dtype).type, float(np.finfo(dtype).tiny), self.cell
        return Conversion(
            inward=Conserved(*map(real, self.inverse.cell)),
            outward=Conserved(*map(real, cell)),
            least_mass=real(max(min(floor, ROOM[dtype].least_density), tiny, tiny / cell.mass)),
            least_energy=real(max(tiny, tiny / cell.energy / 2**16)),
        )


def middle(values: Sequence[float], most: float) -> float:
    """A power of two midway between the extremes, or nearer the largest if they are far apart."""
    exponents = [math.log2(value) for value in values if 0 < value < math.inf] or [0.0]
    low, high = min(exponents), max(exponents)
    return 2.0 ** math.floor(max(0.5 * (low + high), high - math.log2(most)))


def limits_of_storage(cells: Sequence[Any], dtype: str) -> list[tuple[Any, str]]:
    """Where cells can be stored, and what is wrong elsewhere. A gas needs some room to thin out."""
    tiny, largest = float(np.finfo(dtype).tiny), float(np.finfo(dtype).max)
    mass, energy = cells[0], cells[3]
    has_digits = (mass >= 2**10 * tiny) & ((energy >= tiny) | (energy == 0))
    return [
        (np.max(np.abs(cells), axis=0) <= largest, f"overflows {dtype}"),
        (has_digits, f"underflows {dtype}"),
    ]


def converted(cell: Conserved, by: Conserved) -> Conserved:
    return Conserved(
        cell.mass * by.mass,
        cell.normal * by.normal,
        cell.tangent * by.tangent,
        cell.energy * by.energy,
    )
