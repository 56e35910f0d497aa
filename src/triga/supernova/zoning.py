"""Keeps the zones where they are needed, as matter falls through the shock and piles up below it.

After each step the faces slide through the matter, towards equal steps of a measure that grows with
ln r and with ln ρ. Whatever a face sweeps over goes to the next zone, so rest mass, lepton number
and energy are conserved to rounding.
"""

import math
from typing import NamedTuple

import numpy as np

import triga as tg
from triga.linalg.tridiagonal.kernels import Array
from triga.supernova import hydro
from triga.supernova.hydro import Model, Radiation, Star, between
from triga.transport.units import KM

CORE = 0.2  # of the mass: within it, the zones are about equally wide
ENVELOPE = 500 * KM  # beyond this radius they grow faster
SCALE_HEIGHT = 0.4  # the weight of a step in ln ρ, beside one in ln r
STEEPEST = 10  # d ln ρ / d ln r. A shock is always three zones wide, and would draw in all of them
GROWTH = 1.5  # a zone's mass may change by this many e-folds in one unit of the measure
SLIDE = 0.3  # the part of the way to its place that a face goes in one step
STRIDE = 0.7  # the most of a zone that a face sweeps over at once
COLD = 1e-3  # MeV, which stands in for the temperature that the hybrid gas lacks
REACH = 3  # zones, about the width of a shock


def ideal_faces(radius: Array, mass: Array, volume: Array, count: int) -> Array:
    """The enclosed rest mass at each face of `count` zones, for a star with these zones now."""
    enclosed = np.append(0.0, np.cumsum(mass))
    core, r = np.interp(CORE * enclosed[-1], enclosed, radius), between(radius)
    slope = np.abs(np.diff(np.log(volume)) / np.diff(np.arcsinh(r / core)))
    slope = between(np.concatenate((slope[:1], slope, slope[-1:])))
    weight = (1 + SCALE_HEIGHT * np.minimum(slope, STEEPEST)) / np.sqrt(1 + r / (ENVELOPE + core))
    measure = weight * np.diff(np.arcsinh(radius / core))

    # Neighbours must be alike, in a coordinate that suits the centre too.
    x = np.cbrt(enclosed)
    size, ramp = np.diff(x) / measure, GROWTH * between(x)
    outwards = np.minimum.accumulate(size - ramp) + ramp
    inwards = np.minimum.accumulate((size + ramp)[::-1])[::-1] - ramp
    total = np.append(0.0, np.cumsum(np.diff(x) / np.minimum(outwards, inwards)))
    return np.interp(np.linspace(0.0, total[-1], count + 1), total, x) ** 3


@tg.kernel
def plan(moved: Array, star: Star) -> int:
    """Sets the mass that each face is to pass on its way out. Gives the strides that this needs."""
    ideal = ideal_faces(star.radius, star.mass, star.volume, len(star.mass))
    moved[1:-1] = SLIDE * (ideal[1:-1] - np.cumsum(star.mass)[:-1])
    smaller = np.minimum(star.mass, star.mass + np.diff(moved))
    most = float(np.max(np.abs(moved[1:-1]) / np.minimum(smaller[:-1], smaller[1:])))
    return math.ceil(most / STRIDE)


def swept(values: Array, mass: Array, k: int, column: int, moved: float) -> float:
    """What face k sweeps over, from a line through the zone that it enters. Van Leer's limiter."""
    i = k if moved > 0 else k - 1
    below, above = max(i - 1, 0), min(i + 1, len(mass) - 1)
    left = values[i, column] - values[below, column]
    right = values[above, column] - values[i, column]
    central = (left + right) * mass[i] / (mass[i] + (mass[below] + mass[above]) / 2)
    change = min(abs(central), 2 * abs(left), 2 * abs(right)) if left * right > 0 else 0.0
    offset = (moved / mass[i] - math.copysign(1.0, moved)) / 2
    amount: float = moved * (values[i, column] + math.copysign(change, left) * offset)
    return amount


@tg.kernel
def carry(values: Array, mass: Array, moved: Array, strides: int) -> None:
    """Takes amounts for each gram, as `[zone, column]`, to the zones that the moved faces bound."""
    passed, now = np.zeros((len(moved), values.shape[1])), mass.copy()
    for _ in range(strides):
        for k, column in tg.parallel(range(1, len(mass)), values.shape[1]):
            passed[k, column] = swept(values, now, k, column, moved[k] / strides)
        gained = np.diff(moved) / strides
        values[:] = (now[:, None] * values + passed[1:] - passed[:-1]) / (now + gained)[:, None]
        now += gained


class Cargo(NamedTuple):
    """Room for what the zones carry, and for what the faces do in the cells around them."""

    moved: Array
    zones: Array
    faces: Array
    face_mass: Array
    face_moved: Array


def make_cargo(zones: int) -> Cargo:
    faces = zones + 1
    shapes = (faces,), (zones, 10), (faces, 2), (faces,), (faces + 1,)
    return Cargo(*(tg.zeros(shape) for shape in shapes))


@tg.kernel
def load(cargo: Cargo, star: Star, radiation: Radiation) -> None:
    extent = np.diff(hydro.sphere(star.radius)) / star.mass
    total = hydro.binding(star) + between(star.gamma) * star.energy
    neutrinos = radiation.trapped(star), radiation.free, radiation.flux, radiation.free_pressure
    matter = star.volume, extent, total, between(star.velocity**2) / 2, star.energy, star.ye
    for column, values in enumerate((*matter, *neutrinos)):
        cargo.zones[:, column] = values
    cargo.faces[:, 0], cargo.faces[:, 1] = star.velocity, radiation.force
    cargo.face_mass[:] = np.append(star.mass[0] / 2, hydro.on_faces(star.mass))
    cargo.face_moved[1:-1] = between(cargo.moved)


def spread(amounts: Array, weights: Array) -> Array:
    """Shares each zone's amount among the zones near it, in proportion to their weights."""
    near = np.ones(2 * REACH + 1)
    return weights * np.convolve(amounts / np.convolve(weights, near, "same"), near, "same")


@tg.kernel
def unload(cargo: Cargo, star: Star, radiation: Radiation, model: Model) -> None:
    volume, extent, total, kinetic, energy, ye, trapped, free, flux, pressure = [
        cargo.zones[:, column] for column in range(10)
    ]
    warmth = star.pressure * star.volume
    star.mass[:] = star.mass + np.diff(cargo.moved)
    star.volume[:], star.ye[:] = volume, ye
    star.radius[1:] = np.cbrt(np.cumsum(star.mass * extent) / hydro.sphere(1.0))
    star.velocity[1:], radiation.force[1:] = cargo.faces[1:, 0], cargo.faces[1:, 1]
    radiation.adiabat[:], radiation.free[:] = trapped * np.cbrt(volume), free
    radiation.flux[:], radiation.free_pressure[:] = flux, pressure

    # The total energy gives m, and so the kinetic and gravitational energy as it now is.
    star.energy[:] = (total - hydro.binding(star)) / between(star.gamma)
    hydro.add_up_mass(star, radiation, model)
    hydro.weigh(star, model)

    # Kinetic energy that has gone astray turns to heat. It may be negative, and more than the cold
    # gas ahead of a shock has, so it goes to the warmest zones that are near.
    astray = kinetic - between(star.velocity**2) / 2
    heat = spread(star.mass * astray, star.mass * warmth**3)

    # The gravitational energy differs too, but only as a sum over other zones does. That belongs
    # to no place, and would cool the degenerate centre, so all the hot matter shares it.
    rest = np.sum(star.mass * (total - hydro.binding(star) - between(star.gamma) * energy - astray))
    shares = star.mass * warmth * (star.temperature + COLD) ** 2
    star.energy[:] = energy + (heat + rest * shares / shares.sum()) / star.mass / between(
        star.gamma
    )


def rezone(cargo: Cargo, star: Star, radiation: Radiation, model: Model, f: Array | None) -> None:
    """Moves the faces of a whole sphere, and with them the occupations `f[zone, bin]`."""
    strides = plan(cargo.moved, star)
    load(cargo, star, radiation)
    carry(cargo.zones, star.mass, cargo.moved, strides)
    carry(cargo.faces, cargo.face_mass, cargo.face_moved, strides)
    if f is not None:
        f *= star.volume[:, None]
        carry(f, star.mass, cargo.moved, strides)
        f /= cargo.zones[:, :1]
    unload(cargo, star, radiation, model)
