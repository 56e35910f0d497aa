"""What the matter's motion does to the neutrinos, and they to it.

The hydrodynamics goes first, with the neutrinos' force as it was. The transport follows, on the
mesh as it has moved, and finds the force and the work as they should have been. The matter is then
given the difference, so that splitting the step in two costs no energy at first order.

Arrays of the transport have ghosts: zone i of the star is their row i + 1.
"""

import math
from typing import NamedTuple

import numpy as np

import triga as tg
from triga.linalg.tridiagonal.kernels import Array
from triga.supernova.constants import GRAVITY
from triga.supernova.coupling import Exchange
from triga.supernova.hydro import Radiation, Star, between, on_faces
from triga.transport.kernels import Medium
from triga.transport.streaming import TRAPPING_DEPTH, Frame, Mesh, crossing
from triga.transport.units import LIGHT_SPEED


class Before(NamedTuple):
    """The star as it was before the hydrodynamics moved it."""

    radius: Array
    velocity: Array
    gamma: Array
    volume: Array


def put_in_zones(rows: Array, at_faces: Array) -> None:
    rows[0], rows[1:-1], rows[-1] = at_faces[0], between(at_faces), at_faces[-1]


@tg.kernel
def follow(
    mesh: Mesh,
    frame: Frame,
    star: Star,
    before: Before,
    radiation: Radiation,
    relativity: float,
    dt: float,
) -> None:
    """Puts the mesh on the star, and its motion in the frame."""
    mesh.area[:-1] = star.radius**2
    mesh.volume[1:-1] = star.mass * star.volume / (4 * math.pi)
    mesh.width[1:-1] = np.diff(star.radius) / between(star.gamma)
    frame.face_lapse[:-1] = star.lapse
    put_in_zones(frame.lapse, star.lapse)
    put_in_zones(frame.gamma, star.gamma)
    put_in_zones(frame.velocity, star.velocity / LIGHT_SPEED)
    inertia = 1 / star.volume + relativity * (star.energy / star.volume + star.pressure)
    frame.pull[1:-1] = 4 * math.pi * GRAVITY * relativity * between(star.radius) * inertia

    path = between(star.lapse) * LIGHT_SPEED * dt
    frame.gamma_rate[1:-1] = between(star.gamma - before.gamma) / path
    frame.velocity_rate[1:-1] = between(star.velocity - before.velocity) / LIGHT_SPEED / path
    frame.compression[1:-1] = compression = before.volume / star.volume

    # Trapped neutrinos must gain just the work that the hydrodynamics has done on them. Free ones
    # feel the mean velocity of the faces, which is linear in the volume.
    trapped = radiation.trapped(star)
    share = np.where(trapped > 0, trapped / (trapped + np.abs(radiation.free)), 0.0)
    growth = share * 3 * (1 / np.cbrt(compression) - 1) + (1 - share) * (1 - compression)
    across = 1 - between(before.radius) / between(star.radius)
    frame.transverse_strain[1:-1] = across / path
    frame.radial_strain[1:-1] = (growth - 2 * across) / path


@tg.kernel
def add_up(
    sums: Array, exchange: Exchange, f: Array, medium: Medium, mesh: Mesh, frame: Frame
) -> None:
    """Over a zone's bins, for a cm³: the seven that `hand_over` names."""
    zones, species, groups, _ = exchange.gains.shape
    depth = np.empty((zones, species, groups))
    for s, g in tg.parallel(species, groups):
        above = 0.0
        for i in range(zones, 0, -1):
            above += (medium.absorption[i, s, g] + medium.scattering[i, s, g]) * mesh.width[i]
            depth[i - 1, s, g] = above

    parts = np.empty((7, zones, species, groups))
    for i, s, g in tg.parallel(zones, species, groups):
        inner, outer = (frame.lapse[i + 1 : i + 3] / frame.face_lapse[i + 1]) ** 4  # by Tolman
        density, flux, pressure, arriving = 0.0, 0.0, 0.0, 0.0
        for j in range(len(mesh.mu)):
            mu, part = mesh.mu[j], mesh.weight[j] * f[i + 1, s, g, j]
            density, flux, pressure = density + part, flux + mu * part, pressure + mu**2 * part
            towards = inner * f[i + 1, s, g, j] if mu > 0 else -outer * f[i + 2, s, g, j]
            arriving += mesh.weight[j] * mu**2 * towards
        reflected = 2 * arriving * (1 - crossing(medium, mesh, i + 1, s, g)[1])
        free = 1 / (1 + (depth[i, s, g] / TRAPPING_DEPTH) ** 2)
        absorbed, (energy, leptons) = -exchange.gains[i, s, g, 1], exchange.content[:, s, g]
        each = (1 - free) * density, free * density, flux, free * pressure, absorbed, reflected
        parts[:6, i, s, g] = energy * np.array(each)
        parts[6, i, s, g] = leptons * density
    sums[:] = parts.sum(axis=(2, 3))


@tg.kernel
def hand_over(
    star: Star, radiation: Radiation, sums: Array, exchange: Exchange, frame: Frame, dt: float
) -> float:
    """Gives the matter its share of a step. Returns the greatest relative change in T or Yₑ."""
    trapped, free, flux, free_pressure, absorbed, reflected, _ = [sums[k] for k in range(7)]
    temperature, energy, ye = exchange.state[:, 0], exchange.left[:, 0], exchange.left[:, 1]
    change = np.maximum(np.abs(temperature / star.temperature - 1), np.abs(ye / star.ye - 1))
    most = float(change.max())

    gained = trapped * star.volume - radiation.trapped(star)
    star.energy[:] = energy - gained * (1 - 1 / np.cbrt(frame.compression[1:-1]))
    star.temperature[:], star.ye[:] = temperature, ye

    # The hydrodynamics finds the pressure and the weight of the trapped ones for itself.
    area, pressure = 4 * math.pi * star.radius[1:] ** 2, np.append(trapped / 3, 0.0)
    fluid = -area * (np.diff(pressure) + 4 * between(pressure) * np.diff(np.log(frame.lapse[1:])))
    whole = on_faces(absorbed * star.volume * star.mass) + area * reflected
    force = (whole - fluid) / on_faces(star.mass)
    star.velocity[1:] += dt * star.lapse[1:] * (force - radiation.force[1:])

    radiation.force[1:] = force
    radiation.adiabat[:] = trapped * star.volume * np.cbrt(star.volume)
    radiation.free[:], radiation.flux[:] = free * star.volume, flux * star.volume
    radiation.free_pressure[:] = free_pressure * star.volume
    return most


@tg.kernel
def at_faces(moments: Array, f: Array, medium: Medium, mesh: Mesh) -> None:
    """`moments[face, s, p, q]` is the sum of Eᵖ μ^q over what passes, as f times E² dE."""
    for i, s in tg.parallel(*moments.shape[:2]):
        total = np.zeros((2, 3))
        for g, j in np.ndindex(*f.shape[2:]):
            mu, passes = mesh.mu[j], crossing(medium, mesh, i, s, g)[1]
            part = passes * mesh.states[g] * mesh.weight[j] * f[i if mu > 0 else i + 1, s, g, j]
            total += part * np.outer(np.array([1.0, mesh.energy[g]]), np.array([1.0, mu, mu**2]))
        moments[i, s] = total
