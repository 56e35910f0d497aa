"""The built-in equation of state, as the bytes of an HDF5 file in stellarcollapse.org's layout."""

import io
from importlib import resources
from typing import Any

import numpy as np

import triga as tg
from triga.supernova.constants import ATOMIC_MASS, CM_PER_FM, DALTON, NEUTRON_MASS
from triga.supernova.nuclear import electrons, equilibrium
from triga.supernova.nuclear.liquid_drop import Values
from triga.transport.units import ERG_PER_MEV

LOG_DENSITY, LOG_TEMPERATURE = np.linspace(3, 16, 209), np.linspace(-2, 2.3, 87)
YE = np.linspace(0.02, 0.6, 59)
PER_GRAM, PER_CM3 = ERG_PER_MEV / ATOMIC_MASS, ERG_PER_MEV / CM_PER_FM**3
ENERGY_SHIFT = 10 * PER_GRAM  # no baryon is bound by this much


def table_file() -> bytes:
    """Computes it the first time, and again only if this package's sources have changed."""
    files = sorted(resources.files(__package__).iterdir(), key=str)
    files.append(resources.files("triga.supernova") / "constants.py")
    sources = [file.read_text("utf-8") for file in files if file.name.endswith(".py")]
    return tg.cached(sources, lambda: as_hdf5(compute(LOG_DENSITY, LOG_TEMPERATURE, YE)))


def as_hdf5(datasets: dict[str, Any]) -> bytes:
    import h5py

    file = io.BytesIO()
    with h5py.File(file, "w") as hdf:
        for name, values in datasets.items():
            is_brief = np.ndim(values) == 3 and name not in ("logpress", "logenergy")
            hdf[name] = values.astype(np.float32) if is_brief else np.atleast_1d(values)
    return file.getvalue()


def compute(log_density: Values, log_temperature: Values, ye: Values) -> dict[str, Any]:
    density, temperatures = 10**log_density, 10**log_temperature
    n, temperature = density / ATOMIC_MASS * CM_PER_FM**3, temperatures[:, None]
    baryons = equilibrium.solve(n, temperatures, ye)
    mu_e, lepton_pressure, lepton_energy, lepton_entropy = leptons(n, temperatures, ye)

    pressure = PER_CM3 * (baryons.pressure + lepton_pressure)
    internal = baryons.free_energy + temperature * baryons.entropy + lepton_energy / n
    energy = PER_GRAM * (internal + NEUTRON_MASS - DALTON)

    log_pressure, log_energy = np.log10(pressure), np.log10(energy + ENERGY_SHIFT)
    by_density = pressure / density * np.gradient(log_pressure, log_density, axis=2)
    by_temperature = pressure / temperature * np.gradient(log_pressure, log_temperature, axis=1)
    heat_capacity = 10**log_energy / temperature * np.gradient(log_energy, log_temperature, axis=1)
    by_energy = by_temperature / heat_capacity
    sound_squared = by_density + temperature * by_temperature * by_energy / density**2
    return {
        "pointsrho": len(density),
        "pointstemp": len(temperatures),
        "pointsye": len(ye),
        "logrho": log_density,
        "logtemp": log_temperature,
        "ye": ye,
        "energy_shift": ENERGY_SHIFT,
        "logpress": log_pressure,
        "logenergy": log_energy,
        "entropy": baryons.entropy + lepton_entropy / n,
        "cs2": sound_squared,
        "dedt": heat_capacity,
        "dpdrhoe": sound_squared - pressure * by_energy / density**2,
        "dpderho": by_energy,
        "gamma": sound_squared * density / pressure,
        "munu": mu_e + baryons.mu_p - baryons.mu_n,
        "muhat": baryons.mu_n - baryons.mu_p,
        "mu_e": mu_e,
        "mu_p": baryons.mu_p,
        "mu_n": baryons.mu_n,
        "Xa": baryons.alphas,
        "Xh": baryons.nuclei,
        "Xn": baryons.neutrons,
        "Xp": baryons.protons,
        "Abar": baryons.mass_number,
        "Zbar": baryons.charge,
    }


def leptons(n: Values, temperatures: Values, ye: Values) -> Values:
    """What `electrons.tabulate` gives, as `[quantity, y, t, i]`.

    It depends on the density and Y_e only through their product, so a spline along that saves work.
    """
    from scipy.interpolate import CubicSpline

    wanted = np.log(np.outer(ye, n))
    knots = np.arange(wanted.min() - 0.1, wanted.max() + 0.2, 0.1)
    found = np.empty((len(temperatures), len(knots), 4))
    with tg.on("cpu"):  # so that the table is the same whichever device asked first
        electrons.tabulate(found, np.exp(knots), temperatures)
    return np.exp(CubicSpline(knots, np.log(found), axis=1)(wanted)).transpose(3, 1, 0, 2)
