"""Lays a progenitor on the grid."""

from typing import Any

import numpy as np

import triga as tg
from triga.linalg.tridiagonal.kernels import Array
from triga.supernova import hydro, zoning
from triga.supernova.constants import GRAVITY
from triga.supernova.eos import Table, load_table
from triga.supernova.hybrid import Hybrid
from triga.supernova.hydro import Model, Star, between
from triga.supernova.problem import Problem
from triga.supernova.progenitor import Progenitor, read_progenitor
from triga.transport.units import KM, LIGHT_SPEED

ZONES, ZONES_WITH_NEUTRINOS = 600, 128
SAMPLES = 20  # of the progenitor, for each zone


def model_of(problem: Problem) -> Model:
    """With no pressure outside, as yet."""
    eos, relativity = problem.eos, LIGHT_SPEED**-2 if problem.gravity.kind == "gr" else 0.0
    if eos.kind == "hybrid":
        return Model(Hybrid(eos.gamma1, eos.gamma2, eos.gamma_thermal), relativity, 0.0)
    return Model(load_table(eos.path), relativity, 0.0)


def first_star(problem: Problem, model: Model) -> Star:
    """Each zone has the mean of the progenitor within it."""
    zones = problem.grid.zones or (ZONES_WITH_NEUTRINOS if problem.neutrinos.enabled else ZONES)
    progenitor = read_progenitor(problem.star)
    surface = surface_of(progenitor, problem.star.lowest_density)
    edges = surface * np.sinh(np.linspace(0, 8, SAMPLES * zones + 1)) / np.sinh(8)
    fine = progenitor.at(between(edges))
    mass = fine.density * np.diff(hydro.sphere(edges))
    enclosed = np.append(0, np.cumsum(mass))
    faces = zoning.ideal_faces(edges, mass, 1 / fine.density, zones)
    radius = np.cbrt(np.interp(faces, enclosed, edges**3))

    def mean(values: Array) -> Array:
        within = np.interp(faces, enclosed, np.append(0, np.cumsum(mass * values)))
        return np.diff(within) / np.diff(faces)

    density, ye = np.diff(faces) / np.diff(hydro.sphere(radius)), mean(fine.ye)
    if isinstance(model.eos, Hybrid):
        temperature, energy = np.zeros(zones), model.eos.cold(density)[1]
    else:
        temperature = mean(fine.temperature)
        check_temperature(model.eos, temperature, between(radius))
        energy = look_up(model.eos, density, temperature, ye)[0]
    matter = {"energy": energy, "ye": ye, "temperature": temperature}
    return hydro.make_star(model, radius, progenitor.at(radius).velocity, density, **matter)


def surface_of(progenitor: Progenitor, lowest_density: float) -> float:
    """Where the density first falls to this, or else the last radius."""
    radius, density = progenitor.radius, progenitor.density
    if density[0] <= lowest_density:
        raise ValueError(
            f"the progenitor's central density, {density[0]:.4g} g/cm³, is not above "
            f"star.lowest_density, {lowest_density:.4g}"
        )
    if density.min() > lowest_density:
        return float(radius[-1])
    i = np.argmax(density <= lowest_density)
    return float(np.interp(lowest_density, density[[i, i - 1]], radius[[i, i - 1]]))


def check_temperature(table: Table, temperature: Array, radius: Array) -> None:
    lowest, highest = table.lowest_temperature, table.highest_temperature
    for zone in np.flatnonzero((temperature < lowest) | (temperature > highest))[:1]:
        raise ValueError(
            f"at t = 0 s, in zone {zone} ({radius[zone] / KM:.4g} km), the temperature, "
            f"{temperature[zone]:.4g} MeV, is outside the table's {lowest:.4g} to {highest:.4g}"
        )


def surface_pressure(star: Star) -> float:
    """What the star beyond the grid exerts, if the last half zone is at rest under its weight."""
    weight = GRAVITY * star.enclosed[-1] * star.mass[-1] / (8 * np.pi * star.radius[-1] ** 4)
    return max(float(star.pressure[-1] - weight), 0.0)


@tg.kernel
def look_up(table: Any, density: Array, temperature: Array, ye: Array) -> Array:
    """The energy and the entropy."""
    found = np.empty((2, len(density)))
    for i in tg.parallel(len(density)):
        state = table.at_temperature(density[i], temperature[i], ye[i])
        found[0, i], found[1, i] = state.energy, state.entropy
    return found
