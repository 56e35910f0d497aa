"""The matter, which never changes: a built-in profile, or a table."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from triga.transport.problem import Star
from triga.transport.table import STATIC_STAR, read_table
from triga.transport.units import KM

Values = NDArray[np.float64]


class Profile(NamedTuple):
    """Gives the density, temperature and chemical potential at some radii, out to `extent`."""

    matter: Callable[[Values], tuple[Values, Values, Values]]
    extent: float
    table: str | None = None

    def outer_radius(self, asked: float | None) -> float:
        if self.table and asked and asked * KM > self.extent * (1 + 1e-12):
            raise ValueError(
                f"grid.outer_radius is {asked:g} km, but {self.table} ends at "
                f"{self.extent / KM:g} km"
            )
        return asked * KM if asked else self.extent

    def at(self, radius: Values) -> Values:
        """A row for each radius, in the order of `Matter`."""
        return np.column_stack([radius, *self.matter(radius)])


def profile_of(star: Star) -> Profile:
    if star.table:
        stated = {quantity: getattr(star, f"{quantity}_unit") for quantity in STATIC_STAR}
        return interpolated(read_table(Path(star.table), stated, star.decimal), star.table)
    return sphere(star) if star.profile == "sphere" else supernova(star)


def sphere(star: Star) -> Profile:
    """Uniform matter, with nothing around it."""

    def matter(r: Values) -> tuple[Values, Values, Values]:
        density = np.where(r < star.radius * KM, star.density, 0.0)
        return density, np.full_like(r, star.temperature), np.full_like(r, star.chemical_potential)

    return Profile(matter, 3 * star.radius * KM)


def supernova(star: Star) -> Profile:
    """A sketch of a young neutron star: a dense core, a steep mantle and a thin envelope."""

    def matter(r: Values) -> tuple[Values, Values, Values]:
        spread = 1 + (r / (star.radius * KM)) ** 2
        density = star.density * (spread**-4 + 1e-3 * spread**-1.5) / 1.001
        return density, star.temperature * spread**-0.6, star.chemical_potential * spread**-1.5

    return Profile(matter, 12 * star.radius * KM)


def interpolated(table: Values, name: str) -> Profile:
    """Linear between rows, but geometric for the density. The first row holds to the centre."""
    radius, *columns = table.T

    def matter(r: Values) -> tuple[Values, Values, Values]:
        linear, temperature, potential = (np.interp(r, radius, column) for column in columns)
        with np.errstate(divide="ignore", invalid="ignore"):
            geometric = np.exp(np.interp(r, radius, np.log(columns[0])))
        return np.where(geometric > 0, geometric, linear), temperature, potential

    return Profile(matter, radius[-1], name)
