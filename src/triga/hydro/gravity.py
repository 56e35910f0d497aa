"""Constant gravity along a sweep's axis, such that an atmosphere at rest stays at rest.

A cell's `pull` is g·Δx. Behind a wall it is reversed, so that the ghosts there are a true mirror
image and no mass leaks.
"""

from typing import TypeAlias

from triga.hydro.gas import Conserved, Primitive
from triga.hydro.tracing import Faces, limited_slopes

Pulls: TypeAlias = tuple[float, float, float]  # on the cell below, the cell, and the cell above


def balanced_slopes(
    below: Primitive, q: Primitive, above: Primitive, pulls: Pulls, theta: float
) -> Primitive:
    """Limits only the part of the pressure's slope that the gas's own weight does not explain."""
    weight = q.rho * pulls[1]
    below = Primitive(*below[:3], below.p + 0.5 * (below.rho * pulls[0] + weight))
    above = Primitive(*above[:3], above.p - 0.5 * (above.rho * pulls[2] + weight))
    rest = limited_slopes(below, q, above, theta)
    return Primitive(*rest[:3], rest.p + weight)


def fallen(faces: Faces, gain: float) -> Faces:
    """The states at a cell's faces, once they have gained this much velocity."""
    low, high = faces
    return (
        Primitive(low.rho, low.u + gain, low.v, low.p),
        Primitive(high.rho, high.u + gain, high.v, high.p),
    )


def pulled(cell: Conserved, old_mass: float, mass_flux: float, gain: float) -> Conserved:
    """Adds gravity's impulse, and its work on the mass that really moved, which conserves energy.

    `mass_flux` is the mean over the cell's faces, and `gain` is g·Δt.
    """
    impulse = gain * (0.5 * (old_mass + cell.mass))
    return Conserved(cell.mass, cell.normal + impulse, cell.tangent, cell.energy + gain * mass_flux)
