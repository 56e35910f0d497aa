"""How neutrinos move between collisions: in radius, in direction and, as the matter sees it, in
energy. On the moving, curved background of Lindquist's equation, in each cm of their path,

    d ln E = -μ a - μ² σ∥ - (1 - μ²) σ⊥           dμ = (1 - μ²) (Γ/r - a + μ (σ⊥ - σ∥))

where a is the acceleration of the matter, and σ∥ and σ⊥ the rates at which it stretches along the
radius and across it. So a gives the redshift and the bending of rays, and σ the Doppler shift and
aberration. In a static star with no gravity, only Γ/r = 1/r is left.

Each term moves particles from one bin to another, so their number is conserved to rounding. So that
energy is conserved too, the shift in E is differenced to match the other terms, in the spirit of
Liebendörfer et al. (ApJS 150, 263, 2004).
"""

from typing import Any, NamedTuple

import numpy as np

import triga as tg
from triga.linalg.tridiagonal.kernels import Array

TRAPPING_DEPTH = 10.0  # the optical depth from which half of the neutrinos count as trapped


class Mesh(NamedTuple):
    area: Array  # [i]: r² of a zone's outer face
    volume: Array  # [i]: Δ(r³)/3Γ
    width: Array  # [i]: for optical depths. Where it is zero, faces take upwind values
    energy: Array  # [g]
    states: Array  # [g]: Δ(E³)/3
    lower_part: Array  # [g]: of the energy that a shift gives a full group, what enters from below
    mu: Array  # [j], ascending
    weight: Array  # [j], which add up to 1
    alpha: Array  # [j]: (1 - μ²)/2 at the lower edge of a direction, as the weights integrate it
    beta: Array  # [j]: μ (1 - μ²)/2, in the same way
    reflects: tg.Const  # how faces allow for opaque zones: see `crossing`


class Frame(NamedTuple):
    """The matter's clocks and motion, as `[i]`, with c = 1. The rates are for each cm."""

    lapse: Array
    face_lapse: Array  # at the outer face
    compression: Array  # the volume before the step, over that after it
    gamma: Array  # Γ
    velocity: Array  # u
    gamma_rate: Array  # how fast those two changed in the step
    velocity_rate: Array
    radial_strain: Array
    transverse_strain: Array
    pull: Array  # 4πr (e + P): how fast matter that a ray passes changes the mass within it


class Stencil(NamedTuple):
    """What streams out of a bin, as multiples of f there and in the bins that it borders."""

    own: Any
    inner: Any
    outer: Any
    previous_angle: Any
    next_angle: Any
    opposite_angle: Any
    lower_energy: Any
    higher_energy: Any

    def at(self, *index: int) -> "Stencil":
        return Stencil(*[terms[index] for terms in self])


def outflow(stencil: Stencil, f: Array, i: int, s: int, g: int, j: int) -> Any:
    terms, (groups, angles) = stencil.at(i, s, g, j), f.shape[2:]
    return (
        terms.own * f[i, s, g, j]
        + terms.inner * f[i - 1, s, g, j]
        + terms.outer * f[i + 1, s, g, j]
        + terms.previous_angle * f[i, s, g, max(j - 1, 0)]
        + terms.next_angle * f[i, s, g, min(j + 1, angles - 1)]
        + terms.opposite_angle * f[i, s, g, angles - 1 - j]
        + terms.lower_energy * f[i, s, max(g - 1, 0), j]
        + terms.higher_energy * f[i, s, min(g + 1, groups - 1), j]
    )


def opacity(medium: Any, i: int, s: int, g: int) -> Any:
    return medium.absorption[i, s, g] + medium.scattering[i, s, g]


def crossing(medium: Any, mesh: Mesh, i: int, s: int, g: int) -> tuple[float, float]:
    """At the outer face of zone i: the share of f that is from downwind, and the part that passes.

    Upwind values alone would let far too much through an opaque zone. One remedy is to take up to
    half from downwind. The other is to turn back just so much that the rest obeys Fick's law at any
    optical depth, as Gosse and Toscani do. That keeps f positive at a shock, and puts the force of
    trapped neutrinos on the faces, where the hydrodynamics has its own.
    """
    inner, outer = [opacity(medium, k, s, g) * mesh.width[k] for k in (i, i + 1)]
    if mesh.reflects:
        x = 0.75 * mesh.alpha[len(mesh.mu) // 2] * (inner + outer)
        return 0.0, (1 + x) / (1 + x + x * x)
    tau = min(inner, outer)
    return tau / (2 * (1 + tau)), 1.0


def through(mesh: Mesh, frame: Frame, face: int, i: int) -> Any:
    """The part of zone i that a radial beam takes through a face, in a cm."""
    return mesh.area[face] * frame.face_lapse[face] / (mesh.volume[i] * frame.lapse[i])


def trapped_shift(mesh: Mesh, frame: Frame, i: int, j: int, leaving: float, passes: float) -> Any:
    """d ln E, where f is nearly even. What passes to the next zone first takes its redshift."""
    mu = mesh.mu[j]
    redshift = leaving * passes * (frame.lapse[i + 1 if mu > 0 else i - 1] / frame.lapse[i] - 1)
    return -redshift - mu**2 * frame.radial_strain[i] - (1 - mu**2) * frame.transverse_strain[i]


def beam_shift(
    mesh: Mesh, frame: Frame, i: int, j: int, leaving: float, passes: float, turned: float
) -> Any:
    """The same for a beam, where upwind differences are too coarse for that formula.

    A neutrino adds E (Γ + uμ) to the star's mass, and in a vacuum that stays the same along its
    ray. So E makes up for whatever time and the other terms do to Γ + uμ. `turned` is dμ.
    """
    mu, u, gamma = mesh.mu[j], frame.velocity, frame.gamma
    ahead = i + 1 if mu > 0 else i - 1
    in_time = frame.compression[i] * (frame.gamma_rate[i] + mu * frame.velocity_rate[i])
    in_radius = leaving * (passes * (gamma[ahead] - gamma[i]) + mu * (u[ahead] - u[i]))
    return -(in_time + in_radius + u[i] * turned + passes * mu * frame.pull[i]) / (
        gamma[i] + mu * u[i]
    )


def climbing(mesh: Mesh, spectrum: Array, g: int, rate: float) -> tuple[float, float]:
    """For each unit of f in group g, the particles that cross its lower and upper edges upwards.

    Together they change the energy at just this rate. They share it so that a full Fermi sea stays
    full, except that a group draws less on a neighbour which has little to give.
    """
    last = len(mesh.energy) - 1
    below, above = max(g - 1, 0), min(g + 1, last)
    here, source = max(spectrum[g], 0.0), max(spectrum[below if rate > 0 else above], 0.0)
    supply = 2 * source / (source + here) if source > 0 else 0.0
    drawn = min(supply * (mesh.lower_part[g] if rate > 0 else 1 - mesh.lower_part[g]), 1.0)
    lower = 1.0 if g == last else drawn if rate > 0 else 1 - drawn
    power, energy = rate * mesh.energy[g] * mesh.states[g], mesh.energy
    return (
        power * lower / (energy[g] - energy[below]) if g > 0 else 0.0,
        power * (1 - lower) / (energy[above] - energy[g]) if g < last else 0.0,
    )


@tg.kernel
def fill_stencil(stencil: Stencil, f: Array, medium: Any, mesh: Mesh, frame: Frame) -> None:
    """For a step from f. The opacities are the medium's."""
    _, species, groups, angles = f.shape
    shift = np.empty(f.shape)
    for i, s, g, j in tg.parallel(range(1, len(f) - 1), species, groups, angles):
        # In radius. The value at a face takes `below` or `above` from the zone outside it.
        mu = mesh.mu[j]
        inner, outer = through(mesh, frame, i - 1, i), through(mesh, frame, i, i)
        below, passes_inner = crossing(medium, mesh, i - 1, s, g)
        above, passes_outer = crossing(medium, mesh, i, s, g)
        if mu < 0:
            below, above = 1 - below, 1 - above
        own = mu * (outer * (1 - above) - inner * below)
        stencil.inner[i, s, g, j] = -mu * inner * (1 - below) * passes_inner
        stencil.outer[i, s, g, j] = mu * outer * above * passes_outer
        stencil.opposite_angle[i, s, g, j] = (
            -mu * inner * (1 - passes_inner) if mu > 0 else mu * outer * (1 - passes_outer)
        )

        # In direction, upwind. Rays bend as much as they are redshifted, so that an even f stays.
        rise = outer * passes_outer * (frame.lapse[i + 1] / frame.lapse[i] - 1)
        fall = inner * passes_inner * (frame.lapse[i - 1] / frame.lapse[i] - 1)
        turning = (outer - inner) / 2 - 0.75 * (rise - fall)
        shear = frame.transverse_strain[i] - frame.radial_strain[i]
        before, after = [
            (turning * mesh.alpha[k] + shear * mesh.beta[k]) / mesh.weight[j] for k in (j, j + 1)
        ]
        stencil.own[i, s, g, j] = own + max(after, 0.0) - min(before, 0.0)
        stencil.previous_angle[i, s, g, j] = -max(before, 0.0)
        stencil.next_angle[i, s, g, j] = min(after, 0.0)

        turned = max(after, 0.0) * (mesh.mu[min(j + 1, angles - 1)] - mu)
        turned += min(before, 0.0) * (mu - mesh.mu[max(j - 1, 0)])
        leaving = (mu * outer, passes_outer) if mu > 0 else (-mu * inner, passes_inner)
        trapped = trapped_shift(mesh, frame, i, j, *leaving)
        beamed = beam_shift(mesh, frame, i, j, *leaving, turned)
        depth_squared = mesh.area[i] * (opacity(medium, i, s, g) / TRAPPING_DEPTH) ** 2
        shift[i, s, g, j] = trapped + (beamed - trapped) / (1 + depth_squared)

    # In energy.
    for i, s, g, j in tg.parallel(range(1, len(f) - 1), species, groups, angles):
        lower, same, higher = [
            climbing(mesh, f[i, s, :, j], h, shift[i, s, h, j])
            for h in (max(g - 1, 0), g, min(g + 1, groups - 1))
        ]
        stencil.own[i, s, g, j] += (same[1] - same[0]) / mesh.states[g]
        stencil.lower_energy[i, s, g, j] = -lower[1] / mesh.states[g] if g > 0 else 0.0
        stencil.higher_energy[i, s, g, j] = higher[0] / mesh.states[g] if g < groups - 1 else 0.0
