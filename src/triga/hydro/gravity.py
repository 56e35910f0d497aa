"""Constant gravity along a sweep's axis, such that an atmosphere at rest stays at rest.

A cell's `pull` is g·Δx. Behind a wall it is reversed, so that the ghosts there are a true mirror
image and no mass leaks.

The gas between two cells' centres weighs the mean of their densities, if density is linear there
or jumps at the face. In an atmosphere it is curved, and the gas weighs a little less. That error
is small, but the sound that it makes grows as the gas thins: by e¹⁰ over 20 scale heights. So the
weight at each face is multiplied by a `sag`, which is 1 - O(Δx²).
"""

from typing import TypeAlias

from triga.hydro.gas import Conserved, Primitive, kinetic_energy, sqrt
from triga.hydro.positivity import RESERVE, rounding
from triga.hydro.tracing import Faces, limited_slopes

Pulls: TypeAlias = list[float]  # on the cell below, the cell, and the cell above
Sags: TypeAlias = tuple[float, float]  # at a cell's low face and its high one


def sag(below: Primitive, above: Primitive) -> float:
    """The mean density between two cells, over the mean of their own, if p ∝ ρⁿ between them.

    For n = 1 it is the logarithmic mean, to the eighth order; up to n = 2 it is right to the
    fourth. Below n = ½ the two cells are taken for layers with a jump between them.
    """
    contrast = (above.rho - below.rho) / (above.rho + below.rho)
    if contrast == 0:
        return 1.0
    n = (above.p - below.p) / ((above.p + below.p) * contrast)
    f = contrast * contrast
    isothermal = f * (35 - 9 * f) / (105 - 55 * f)  # Padé's form of 1 - contrast/artanh(contrast)
    return 1 - max(min(2 - n, 4 * n - 2), 0.0) * isothermal


def felt(pull: float, sags: Sags) -> float:
    """What acts on a cell's own density, so that the gas out to its faces has its true weight."""
    return 0.5 * (sags[0] + sags[1]) * pull


def balanced_slopes(
    below: Primitive, q: Primitive, above: Primitive, pulls: Pulls, sags: Sags, theta: float
) -> Primitive:
    """Limits only the part of the pressure's slope that the gas's own weight does not explain."""
    weight = q.rho * pulls[1]
    below = Primitive(*below[:3], below.p + 0.5 * sags[0] * (below.rho * pulls[0] + weight))
    above = Primitive(*above[:3], above.p - 0.5 * sags[1] * (above.rho * pulls[2] + weight))
    rest = limited_slopes(below, q, above, theta)
    return Primitive(*rest[:3], rest.p + felt(weight, sags))


def curved(faces: Faces, weight: float, sags: Sags) -> Faces:
    """A cell's faces, with the curve in an atmosphere's pressure that a slope lacks."""
    low, high = faces
    curve = 0.25 * (sags[1] - sags[0]) * weight
    return Primitive(*low[:3], low.p + curve), Primitive(*high[:3], high.p + curve)


def fallen(faces: Faces, gain: float) -> Faces:
    """The states at a cell's faces, once they have gained this much velocity."""
    low, high = faces
    return (
        Primitive(low.rho, low.u + gain, low.v, low.p),
        Primitive(high.rho, high.u + gain, high.v, high.p),
    )


def pulled(
    cell: Conserved, old_mass: float, mass_flux: float, gain: float, sags: Sags
) -> Conserved:
    """Adds gravity's impulse, and its work on the mass that really moved, which conserves energy.

    `mass_flux` is the mean over the cell's faces, and `gain` is g·Δt.
    """
    impulse = felt(gain, sags) * (0.5 * (old_mass + cell.mass))
    return Conserved(cell.mass, cell.normal + impulse, cell.tangent, cell.energy + gain * mass_flux)


def kicked(cell: Conserved, gain: float) -> Conserved:
    """A cell that has gained this much velocity, and no heat."""
    normal = cell.normal + gain * cell.mass
    work = 0.5 * gain * (cell.normal + normal)
    return Conserved(cell.mass, normal, cell.tangent, cell.energy + work)


def paid_for(before: Conserved, after: Conserved) -> Conserved:
    """Holds back a cold gas whose impulse would cost more than gravity's work and its own heat."""
    heat = max(before.energy - kinetic_energy(before), 0.0)
    funds = after.energy - before.energy + (1 - RESERVE) * heat + rounding(before.energy)
    most = before.normal**2 + 2 * before.mass * funds
    if after.normal**2 > most:
        normal = sqrt(max(most, 0.0))
        return Conserved(after.mass, normal if after.normal > 0 else -normal, *after[2:])
    return after
