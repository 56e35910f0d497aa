"""Reads a star on the brink of collapse, from the files that stellar evolution codes write.

Two layouts have no names for their columns, and are told apart by a line with the count of rows.
Any other file must name its columns, and is read as `triga.transport` reads a star.
"""

import math
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from triga.supernova.constants import SOLAR_MASS
from triga.supernova.iron_core import iron_core
from triga.supernova.problem import Star
from triga.transport import table
from triga.transport.table import Cell, Header, Line

Values = NDArray[np.float64]

QUANTITIES = "radius", "density", "temperature", "velocity", "electron_fraction"
FORTRAN = "index", "mass", "radius", "temperature", "density", "velocity", "electron_fraction"
SHORT = *FORTRAN, "angular_velocity"
FIXED_UNITS = dict(zip(QUANTITIES, ("cm", "g/cm^3", "K", "cm/s", "1"), strict=True))


class Progenitor(NamedTuple):
    """Rows from the centre out, in cm, g/cm³, MeV and cm/s. Each holds at its radius."""

    radius: Values
    density: Values
    temperature: Values
    velocity: Values
    ye: Values

    def at(self, radius: Values) -> "Progenitor":
        """Linear between rows. The first row holds to the centre, where the star is at rest."""
        found = Progenitor(radius, *(np.interp(radius, self.radius, each) for each in self[1:]))
        inside = radius < self.radius[0]
        found.velocity[inside] *= radius[inside] / self.radius[0]
        return found


def read_progenitor(settings: Star) -> Progenitor:
    if settings.progenitor is None:
        return Progenitor(*iron_core(settings))
    path, decimal = Path(settings.progenitor), settings.decimal
    stated = {name: getattr(settings, f"{name}_unit", None) for name in QUANTITIES}
    lines = list(table.lines_of(path))
    header, data = table.find_header(lines, QUANTITIES), [x for x in lines if not x.is_comment]
    if header is None or (data and is_a_remark(header, data[-1])):
        star = read_fixed_columns(data, path, stated, decimal)
    else:
        star = Progenitor(*table.read_table(path, stated, decimal, QUANTITIES).T)
    if star.density[0] == 0:
        raise ValueError(f"{path}: the density of the first row is zero")
    return star


def is_a_remark(header: Header, last_row: Line) -> bool:
    """Whether this line, though it names some quantities, is not to be read as the columns' names.

    That holds for a title, and for a comment that lists the fixed columns with no units.
    """
    widths = [len(table.split(last_row.text, each)) for each in table.DELIMITERS]
    is_title = table.count_named(header) < len(QUANTITIES) - 1 and header.width not in widths
    is_as_fixed = all(at == FORTRAN.index(name) and not unit for name, at, unit in header.columns)
    return is_title or (header.line.is_comment and is_as_fixed)


def read_fixed_columns(
    lines: list[Line], path: Path, stated: Mapping[str, str | None], decimal: str | None
) -> Progenitor:
    count, rows = numbered_rows(lines)
    if not rows:
        table.check_header(None, QUANTITIES, path)
    if count is not None and count != len(rows):
        raise ValueError(f"{path} says that it has {count:,} rows, but has {len(rows):,}")
    is_short = count is not None or all(len(cells) == len(SHORT) for _, cells in rows)
    columns = SHORT if is_short else FORTRAN
    for line, cells in rows:
        if len(cells) != len(columns):
            raise ValueError(
                f"{line.where}: a progenitor with no header needs {len(columns)} columns, and this "
                f"has {len(cells)}. They are: {', '.join(columns).replace('_', ' ')}"
            )
        for name, text in zip(columns, cells, strict=True):
            if not table.NUMBER.fullmatch(text):
                raise Cell(line, name, text).error("is not a number")

    factors = [
        table.unit_factor(name, (FIXED_UNITS[name], ""), stated.get(name), rows[0][0])
        for name in QUANTITIES
    ]
    picked = [
        [Cell(line, name, cells[columns.index(name)]) for name in QUANTITIES]
        for line, cells in rows
    ]
    star = Progenitor(*table.values_of(picked, factors, decimal, path).T)
    last, cells = rows[-1]
    mass = table.number_in(cells[columns.index("mass")]) * (1 if is_short else SOLAR_MASS)
    check_mass(star, mass, last)
    return star


def numbered_rows(lines: list[Line]) -> tuple[int | None, list[tuple[Line, list[str]]]]:
    """The count of rows, if the file gives it, and the rows' cells. A title may come first."""

    def numbers(line: Line, delimiter: str) -> int:
        return sum(bool(table.NUMBER.fullmatch(cell)) for cell in table.split(line.text, delimiter))

    delimiter = max(table.DELIMITERS, key=lambda each: sum(numbers(x, each) for x in lines[-20:]))
    count, rows = None, list[tuple[Line, list[str]]]()
    for line in lines:
        cells = table.split(line.text, delimiter)
        while len(cells) > 1 and not cells[-1]:
            cells.pop()
        if rows or numbers(line, delimiter) > max(len(cells) / 2, 1):
            rows.append((line._replace(where=f"{line.where} (zone {cells[0]:.12})"), cells))
        elif len(cells) == 1 and cells[0].isdecimal():
            count = int(cells[0][:30])
    return count, rows


def check_mass(star: Progenitor, listed: float, line: Line) -> None:
    """The mass is not used, but it shows up columns that are in another order or other units."""
    mass = np.trapezoid(4 * math.pi * star.radius**2 * star.density, star.radius)
    if listed > 0 and not 0.5 < mass / listed < 2:
        warnings.warn(
            f"{line.where}: the enclosed mass is {listed / SOLAR_MASS:.4g} solar masses, but "
            f"the radii and densities give {mass / SOLAR_MASS:.4g}, and those are used",
            stacklevel=4,
        )
