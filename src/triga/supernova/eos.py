"""An equation of state as a table of density, temperature and electron fraction.

The methods of `Table` are for kernels. They interpolate linearly in log ρ, log T and Y_e, so the
temperature that belongs to an energy can be found exactly. Beyond the table they give the values at
its edge. Units are cgs, with temperatures and chemical potentials in MeV.
"""

import functools
import io
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import triga as tg
from triga.linalg.tridiagonal.kernels import Array
from triga.supernova.nuclear import builtin
from triga.transport.units import LIGHT_SPEED

LN10 = math.log(10)
LOG_ENERGY, LOG_PRESSURE, GAMMA, ENTROPY, NEUTRINO_POTENTIAL = range(5)
THERMAL_DATASETS = "logenergy", "logpress", "cs2", "entropy", "munu"
COMPOSITION_DATASETS = "mu_e", "Xn", "Xp", "Xa", "Xh", "Abar", "Zbar"
ROUNDING = 1e-9  # of a cell: a state on the table's edge is not outside it


class Thermal(NamedTuple):
    pressure: float
    sound_squared: float  # dP/dρ at a fixed entropy, with no relativity
    temperature: float
    is_inside: bool


class State(NamedTuple):
    energy: float  # in a gram, beyond c²
    pressure: float
    entropy: float  # of a baryon, in units of k
    neutrino_potential: float  # μ_e + μ_p - μ_n, with their rest masses


class Composition(NamedTuple):
    """The electrons' chemical potential, four fractions of the mass, and the heavy nucleus."""

    electron_potential: float
    neutrons: float
    protons: float
    alphas: float
    nuclei: float
    mass_number: float
    charge: float


class Place(NamedTuple):
    """On one axis: a cell, and how far through it."""

    cell: int
    part: float
    is_inside: bool


class Axis(NamedTuple):
    """Evenly spaced points."""

    first: float
    step: float
    cells: int

    @property
    def last(self) -> float:
        return self.first + self.step * self.cells

    def locate(self, value: float) -> Place:
        position = (value - self.first) / self.step
        clamped = min(position, float(self.cells)) if position > 0 else 0.0  # NaN too
        cell = min(int(clamped), self.cells - 1)
        return Place(cell, clamped - cell, abs(position - clamped) <= ROUNDING)


def between(low: float, high: float, part: float) -> float:
    return low + part * (high - low)


def on_isotherm(values: Array, k: int, y: Place, t: int, d: Place) -> float:
    """Quantity k, at one of the table's own temperatures."""

    def along_density(row: int) -> float:
        return between(float(values[row, t, d.cell, k]), values[row, t, d.cell + 1, k], d.part)

    return between(along_density(y.cell), along_density(y.cell + 1), y.part)


def interpolate(values: Array, k: int, y: Place, t: Place, d: Place) -> float:
    colder, hotter = on_isotherm(values, k, y, t.cell, d), on_isotherm(values, k, y, t.cell + 1, d)
    return between(colder, hotter, t.part)


class Table(NamedTuple):
    """The arrays are `[Y_e, T, ρ, quantity]`. Logarithms are natural ones."""

    thermal: Array
    chemical: Array  # as in `Composition`, but with the logarithms of the free nucleons' fractions
    ye: Axis
    log_temperature: Axis
    log_density: Axis
    energy_shift: float

    @property
    def lowest_ye(self) -> float:
        return self.ye.first

    @property
    def highest_ye(self) -> float:
        return self.ye.last

    @property
    def lowest_temperature(self) -> float:
        return math.exp(self.log_temperature.first)

    @property
    def highest_temperature(self) -> float:
        return math.exp(self.log_temperature.last)

    @property
    def lowest_density(self) -> float:
        return math.exp(self.log_density.first)

    @property
    def highest_density(self) -> float:
        return math.exp(self.log_density.last)

    def locate(self, density: float, temperature: float, ye: float) -> tuple[Place, Place, Place]:
        t = self.log_temperature.locate(np.log(temperature))
        return self.ye.locate(ye), t, self.log_density.locate(np.log(density))

    def at_temperature(self, density: float, temperature: float, ye: float) -> State:
        place = self.locate(density, temperature, ye)
        return State(
            math.exp(interpolate(self.thermal, LOG_ENERGY, *place)) - self.energy_shift,
            math.exp(interpolate(self.thermal, LOG_PRESSURE, *place)),
            interpolate(self.thermal, ENTROPY, *place),
            interpolate(self.thermal, NEUTRINO_POTENTIAL, *place),
        )

    def at_energy(self, density: float, energy: float, ye: float, guess: float) -> Thermal:
        """Walks from the temperature `guess` to the cell that holds this energy."""
        y, start, d = self.locate(density, guess, ye)
        wanted = np.log(max(energy + self.energy_shift, 1e-300))
        cell, last = start.cell, self.log_temperature.cells - 1
        while True:
            colder = on_isotherm(self.thermal, LOG_ENERGY, y, cell, d)
            hotter = on_isotherm(self.thermal, LOG_ENERGY, y, cell + 1, d)
            if wanted < colder and 0 < cell <= start.cell:
                cell -= 1
            elif wanted > hotter and start.cell <= cell < last:
                cell += 1
            else:
                break
        part = min((wanted - colder) / (hotter - colder), 1.0) if wanted > colder else 0.0
        t = Place(cell, max(part, 0.0), colder - 1e-13 <= wanted <= hotter + 1e-13)
        pressure = math.exp(interpolate(self.thermal, LOG_PRESSURE, y, t, d))
        return Thermal(
            pressure,
            interpolate(self.thermal, GAMMA, y, t, d) * pressure / density,
            math.exp(self.log_temperature.first + self.log_temperature.step * (cell + t.part)),
            y.is_inside and t.is_inside and d.is_inside,
        )

    def composition(self, density: float, temperature: float, ye: float) -> Composition:
        y, t, d = self.locate(density, temperature, ye)
        mu, neutrons, protons, *rest = [interpolate(self.chemical, k, y, t, d) for k in range(7)]
        return Composition(mu, math.exp(neutrons), math.exp(protons), *rest)


def complaint(table: Table, density: float, energy: float, ye: float) -> str:
    """Says why a state is outside the table."""
    table = table._replace(thermal=np.asarray(table.thermal))
    limits = {
        "density": (density, table.lowest_density, table.highest_density, " g/cm³"),
        "electron fraction": (ye, table.lowest_ye, table.highest_ye, ""),
    }
    for name, (value, lowest, highest, unit) in limits.items():
        if not lowest <= value <= highest:
            span = f"{lowest:.4g} to {highest:.4g}"
            return f"the {name}, {value:.6g}{unit}, is outside the table, which goes from {span}"
    coldest, hottest = table.lowest_temperature, table.highest_temperature
    least, most = (table.at_temperature(density, t, ye).energy for t in (coldest, hottest))
    return (
        f"the energy, {energy:.6g} erg/g, is outside the table, which at {density:.4g} g/cm³ and "
        f"Y_e = {ye:.4g} goes from {least:.6g} at {coldest:.4g} MeV to {most:.6g} at "
        f"{hottest:.4g} MeV"
    )


def load_table(path: str | None) -> Table:
    """From a file, or else the built-in one, for the current device."""
    table = read_table(Path(path)) if path else builtin_table()
    return table._replace(thermal=tg.array(table.thermal), chemical=tg.array(table.chemical))


@functools.cache
def builtin_table() -> Table:
    return table_in(io.BytesIO(builtin.table_file()), "the built-in table")


def read_table(path: Path) -> Table:
    with path.open("rb") as file:
        return table_in(file, str(path))


def table_in(file: Any, name: str) -> Table:
    """Reads the layout of stellarcollapse.org into NumPy's arrays."""
    import h5py

    try:
        with h5py.File(file, "r") as hdf:
            return table_of(hdf, name)
    except OSError as error:
        raise ValueError(
            f"{name} is not a whole HDF5 file ({error}). If it is compressed, unpack it"
        ) from None


def table_of(hdf: Any, name: str) -> Table:
    def dataset(key: str, shape: tuple[int, ...] | None = None) -> Any:
        found = hdf.get(key)
        if getattr(found, "dtype", np.dtype(str)).kind not in "fiu":
            raise ValueError(f"{name} has no dataset of numbers called `{key}`")
        values = np.asarray(found[()] if shape else np.ravel(found[()]))
        if shape and values.shape != shape:
            raise ValueError(
                f"{name}: `{key}` has the shape {values.shape}, but ye, logtemp and logrho make "
                f"that {shape}"
            )
        if not np.isfinite(values).all():
            index = tuple(np.argwhere(~np.isfinite(values))[0].tolist())
            raise ValueError(f"{name}: `{key}` is {values[index]} at the index {index}")
        return values

    def axis(key: str, unit: float) -> Axis:
        points = unit * dataset(key).astype(float)
        step = (points[-1] - points[0]) / (len(points) - 1) if len(points) > 1 else 0
        if step <= 0 or np.abs(np.diff(points) / step - 1).max() > 1e-3:
            raise ValueError(f"{name}: `{key}` must increase in equal steps, of which it needs one")
        return Axis(float(points[0]), float(step), len(points) - 1)

    axes = axis("ye", 1), axis("logtemp", LN10), axis("logrho", LN10)
    shape = tuple(each.cells + 1 for each in axes)
    shift = float(dataset("energy_shift")[0])
    log_energy, log_pressure, sound_squared, *others = (
        dataset(key, shape).astype(float, copy=False) for key in THERMAL_DATASETS
    )
    log_energy, log_pressure = LN10 * log_energy, LN10 * log_pressure
    specific_pressure = np.exp(log_pressure - LN10 * dataset("logrho"))
    if "have_rel_cs2" in hdf and dataset("have_rel_cs2")[0]:
        sound_squared *= 1 + (np.exp(log_energy) - shift + specific_pressure) / LIGHT_SPEED**2
    # Published tables have spots where matter is unstable, but a time step needs a speed of sound.
    gamma = np.maximum(sound_squared / specific_pressure, 0.1)
    thermal = np.stack([log_energy, log_pressure, gamma, *others], axis=-1)

    mu, neutrons, protons, *rest = (dataset(key, shape) for key in COMPOSITION_DATASETS)
    free = np.log(np.maximum(neutrons, 1e-30)), np.log(np.maximum(protons, 1e-30))
    return Table(thermal, np.stack([mu, *free, *rest], axis=-1, dtype=np.float32), *axes, shift)
