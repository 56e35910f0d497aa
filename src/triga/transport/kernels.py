"""The Boltzmann equation of a spherical star, in discrete ordinates:

    ∂f/c∂t + streaming = η (1 - f) - χ f + κ (J - f)

`f[i, s, g, j]` is the occupation in zone i of species s, energy group g and direction j, and J is
its mean over directions. The emissivity η and the opacity χ depend on J at other energies, so a
backward Euler step needs Newton's method. Zone 0 and the last are ghosts.
"""

import math
from typing import Any, NamedTuple

import triga as tg
from triga.linalg.tridiagonal.kernels import Array, Rows
from triga.transport.rates import Matter, Neutrino, Rate, Rates, fermi_dirac
from triga.transport.streaming import Frame, Mesh, Stencil, outflow
from triga.transport.units import KM

OVERSHOOT = 0.2  # how far beyond 0 or 1 the central differences may carry f, at a sharp edge


class Medium(NamedTuple):
    """The rates, as `[i, s, g]`. The last three have another group h as a fourth axis."""

    equilibrium: Array
    absorption: Array
    scattering: Array
    exchange: Array  # from g to h
    annihilation: Array
    production: Array


class Equations(NamedTuple):
    """Newton's, as `[i, s, g, j]`. Each is divided by its largest terms, to be in units of f."""

    right_side: Array
    scale: Array
    opacity: Array  # η + χ + κ


class Stride(NamedTuple):
    """What stays the same while Newton's method seeks the end of a step."""

    old: Array  # f at its start
    stencil: Stencil
    frame: Frame
    c_dt: float


class Feedback(NamedTuple):
    """If collisions change the matter, a zone's block gains a product of these two.

    Their second axis counts the matter's unknowns, which have been eliminated.
    """

    effect: Array  # [i, :, s, g, j]: the derivatives of the collisions by the matter's state
    cause: Array  # [i, :, s, g]: those of that state by J


def evaluate(rate: Rate, matter: Matter, neutrino: Neutrino, *other_energy: float) -> float:
    value: float = rate.strength * rate.function(matter, neutrino, *other_energy)
    if not 0 <= value < math.inf:
        raise ValueError(
            f"the {rate.name} rate is {value:g} at a radius of {matter.radius / KM:g} km and an "
            f"energy of {neutrino.energy:g} MeV, but must be finite and not negative"
        )
    return value


@tg.kernel
def evaluate_rates(medium: Medium, star: Array, mesh: Mesh, rates: Rates) -> None:
    zones, species, groups = medium.absorption.shape
    for i, s, g in tg.parallel(zones, species, groups):
        matter = Matter(star[i, 0], star[i, 1], star[i, 2], star[i, 3])
        neutrino = Neutrino(mesh.energy[g], s // 2, s % 2 == 1)
        medium.equilibrium[i, s, g] = fermi_dirac(matter, neutrino)
        medium.absorption[i, s, g] = evaluate(rates.absorption, matter, neutrino)
        medium.scattering[i, s, g] = evaluate(rates.scattering, matter, neutrino)
        for h in range(groups):
            other = mesh.energy[h]
            medium.exchange[i, s, g, h] = evaluate(rates.exchange, matter, neutrino, other)
            pairs = (
                0.0 if partner(s, species) == s else evaluate(rates.pairs, matter, neutrino, other)
            )
            medium.annihilation[i, s, g, h] = pairs
            boltzmann = math.exp(-(neutrino.energy + other) / matter.temperature)
            medium.production[i, s, g, h] = pairs * boltzmann


def partner(s: int, species: int) -> int:
    """The antiparticle, or the species itself if the problem leaves that out."""
    return min(s + 1 - 2 * (s % 2), species - 1)


def emissivity_and_opacity(
    medium: Medium, mesh: Mesh, mean: Array, i: int, s: int, g: int
) -> tuple[float, float]:
    """Every way in and out of a bin but elastic scattering. A factor 1 - J is Pauli blocking."""
    emissivity = medium.absorption[i, s, g] * medium.equilibrium[i, s, g]
    opacity = medium.absorption[i, s, g] - emissivity
    for h in range(len(mesh.energy)):
        same, anti = mean[i, s, h], mean[i, partner(s, mean.shape[1]), h]
        gain = medium.exchange[i, s, h, g] * same + medium.production[i, s, g, h] * (1 - anti)
        loss = medium.exchange[i, s, g, h] * (1 - same) + medium.annihilation[i, s, g, h] * anti
        emissivity += mesh.states[h] * gain
        opacity += mesh.states[h] * loss
    return emissivity, opacity


@tg.kernel
def moment(out: Array, f: Array, weights: Array) -> None:
    for i, s, g in tg.parallel(*out.shape):
        total = 0.0
        for j in range(len(weights)):
            total += weights[j] * f[i, s, g, j]
        out[i, s, g] = total


def gain(f: Array, stride: Stride, i: int, s: int, g: int, j: int) -> Any:
    """What collisions must add to a bin in a cm, for the step to end at f."""
    change = f[i, s, g, j] - stride.frame.compression[i] * stride.old[i, s, g, j]
    return change / (stride.frame.lapse[i] * stride.c_dt) + outflow(stride.stencil, f, i, s, g, j)


@tg.kernel
def residual(
    equations: Equations,
    f: Array,
    mean: Array,
    stride: Stride,
    medium: Medium,
    mesh: Mesh,
    rescales: bool,
) -> tuple[float, float]:
    """How far f is from the end of a backward Euler step. Gives the worst, and the peak of f."""
    worst, peak = 0.0, 0.0
    for i, s, g, j in tg.parallel(range(1, len(f) - 1), *f.shape[1:]):
        here, kappa = f[i, s, g, j], medium.scattering[i, s, g]
        eta, chi = emissivity_and_opacity(medium, mesh, mean, i, s, g)
        collisions = eta * (1 - here) - chi * here + kappa * (mean[i, s, g] - here)

        equations.opacity[i, s, g, j] = opacity = eta + chi + kappa
        if rescales:
            decay = 1 / (stride.frame.lapse[i] * stride.c_dt) + opacity
            streaming = sum(abs(term) for term in stride.stencil.at(i, s, g, j))
            equations.scale[i, s, g, j] = 1 / (abs(decay) + streaming)
        misfit = equations.scale[i, s, g, j] * (collisions - gain(f, stride, i, s, g, j))
        equations.right_side[i, s, g, j] = misfit
        worst, peak = max(worst, abs(misfit)), max(peak, abs(here))
    return worst, peak


def response(
    medium: Medium, mesh: Mesh, here: float, i: int, s: int, g: int, t: int, h: int
) -> float:
    """The derivative of the collisions in a bin of (s, g), by the J of species t and group h."""
    slope = 0.0
    if t == s:
        exchanged = medium.exchange[i, s, h, g] * (1 - here) + medium.exchange[i, s, g, h] * here
        slope = mesh.states[h] * exchanged + (medium.scattering[i, s, g] if h == g else 0.0)
    if t == partner(s, medium.absorption.shape[1]):
        paired = medium.production[i, s, g, h] * (1 - here) + medium.annihilation[i, s, g, h] * here
        slope -= mesh.states[h] * paired
    return slope


def unravel(row: int, groups: int, angles: int) -> tuple[int, int, int]:
    return row // angles // groups, row // angles % groups, row % angles


@tg.kernel
def jacobian(
    m: Rows,
    equations: Equations,
    f: Array,
    stride: Stride,
    medium: Medium,
    mesh: Mesh,
    feedback: Feedback | None,
) -> None:
    """Collisions fill the diagonal blocks. Streaming adds a few elements to each row."""
    _, species, groups, angles = f.shape
    zones, n = range(1, len(f) - 1), species * groups * angles
    for i, t, h, row in tg.parallel(zones, species, groups, n):
        s, g, j = unravel(row, groups, angles)
        slope = response(medium, mesh, f[i, s, g, j], i, s, g, t, h)
        if feedback is not None:
            for k in range(feedback.cause.shape[1]):
                slope += feedback.effect[i, k, s, g, j] * feedback.cause[i, k, t, h]
        slope *= equations.scale[i, s, g, j]
        for k in range(angles):
            m.diag[i - 1, (t * groups + h) * angles + k, row] = -slope * mesh.weight[k]

    for i, row in tg.parallel(zones, n):
        s, g, j = unravel(row, groups, angles)
        scale, terms = equations.scale[i, s, g, j], stride.stencil.at(i, s, g, j)
        decay = 1 / (stride.frame.lapse[i] * stride.c_dt) + equations.opacity[i, s, g, j]
        m.lower[i - 1, row], m.upper[i - 1, row] = scale * terms.inner, scale * terms.outer
        for offset, term in (
            (0, terms.own + decay),
            (-1, terms.previous_angle),
            (1, terms.next_angle),
            (angles - 1 - 2 * j, terms.opposite_angle),
            (-angles, terms.lower_energy),
            (angles, terms.higher_energy),
        ):
            if 0 <= row + offset < n:
                m.diag[i - 1, row + offset, row] += scale * term


@tg.kernel
def correct(f: Array, change: Array) -> None:
    """The equations have unphysical roots too, so a long stride stops short of 0 and 1."""
    for i, row in tg.parallel(range(1, len(f) - 1), f.shape[1]):
        now, new = f[i, row], f[i, row] + change[i, row]
        is_long = abs(change[i, row]) > OVERSHOOT
        f[i, row] = min(max(new, 0.1 * now), 0.9 + 0.1 * now) if is_long else new


@tg.kernel
def departure(f: Array, old: Array, older: Array, ratio: float, floor: float) -> float:
    """The most by which f has left the straight line through the last two steps, as a fraction."""
    most = 0.0
    for i, row in tg.parallel(range(1, len(f) - 1), f.shape[1]):
        expected = old[i, row] + ratio * (old[i, row] - older[i, row])
        most = max(most, abs(f[i, row] - expected) / (abs(f[i, row]) + floor))
    return most


@tg.kernel
def fill_isotropic(f: Array, mean: Array) -> None:
    for i, s, g, j in tg.parallel(*f.shape):
        f[i, s, g, j] = mean[i, s, g]


def surface_flux(edge: Array, mesh: Mesh, s: int, g: int) -> float:
    """H at the outer face, from the last zone and the ghost beyond it."""
    flux = 0.0
    for j in range(len(mesh.mu)):
        flux += mesh.weight[j] * mesh.mu[j] * edge[0 if mesh.mu[j] > 0 else 1, s, g, j]
    return flux


@tg.kernel
def escaping(totals: Array, spectrum: Array, edge: Array, mesh: Mesh) -> None:
    """The flux of particles in each group, and for each species that of particles and of energy."""
    for s in tg.parallel(len(totals)):
        particles, energy = 0.0, 0.0
        for g in range(len(mesh.energy)):
            spectrum[s, g] = mesh.states[g] * surface_flux(edge, mesh, s, g)
            particles += spectrum[s, g]
            energy += spectrum[s, g] * mesh.energy[g]
        totals[s, 0], totals[s, 1] = particles, energy
