"""Keeps density and internal energy positive by limiting fluxes, so that nothing is created.

A cell's update is the mean of two halves, each of which involves only one of its faces:

    U - λ(F₊ - F₋) = ½(U + λf - 2λF₊) + ½(U - λf + 2λF₋),  with λ = Δt/Δx.

That holds for any f, and here f is the cell's own flux. A mean of two gases is a gas. So it is
enough that each face leaves a gas in the half on either side of it, and a face can see to that
alone. Rusanov's flux always does, up to a Courant number of 1. Where the accurate flux does not,
the face takes as much of it as it can, and the rest from Rusanov's. The idea is that of Hu, Adams
and Shu (2013), whose halves have no f and allow a Courant number of ½.
"""

from typing import NamedTuple

import numpy as np

from triga.hydro.gas import Conserved, Gas, Primitive, kinetic_energy, sqrt

RESERVE = 1 / 64  # of a cell's density and internal energy, which a face should leave to it


class Side(NamedTuple):
    """A cell as one of its faces sees it."""

    cell: Conserved
    internal: float  # energy
    courant: float  # λ|u|
    acoustic: float  # (λc)²
    carried: Conserved  # λf
    outward: int  # the direction from the cell to the face


def rounding(energy: float) -> float:
    """More than rounding can take from the internal part of this much energy."""
    return energy * (2.0**-20 if isinstance(energy, np.float32) else 2.0**-49)


def plus(a: Conserved, times: float, b: Conserved) -> Conserved:
    return Conserved(
        a.mass + times * b.mass,
        a.normal + times * b.normal,
        a.tangent + times * b.tangent,
        a.energy + times * b.energy,
    )


def scaled(a: Conserved, by: float) -> Conserved:
    return Conserved(by * a.mass, by * a.normal, by * a.tangent, by * a.energy)


def is_gas(q: Primitive) -> bool:
    return q.rho > 0 and q.p > 0


def side_of(cell: Conserved, outward: int, ratio: float, gas: Gas) -> Side:
    volume = 1 / cell.mass
    u, v = cell.normal * volume, cell.tangent * volume
    internal = max(cell.energy - 0.5 * (cell.normal * u + cell.tangent * v), 0.0)
    p = (gas.gamma - 1) * internal
    flux = Conserved(cell.normal, cell.normal * u + p, cell.tangent * u, (cell.energy + p) * u)
    courant, acoustic = ratio * abs(u), ratio * ratio * gas.gamma * p * abs(volume)
    # Gas can outrun a step whose length was chosen before it sped up. It then counts as moving
    # one cell, so that the halves stay positive until the next choice.
    if courant > 1 or acoustic > (1 - courant) ** 2:
        ratio = ratio / (courant + sqrt(acoustic))
    return Side(cell, internal, courant, acoustic, scaled(flux, ratio), outward)


def half(side: Side, moved: Conserved) -> Conserved:
    """The half of a cell's update that belongs to a face through which `moved` = λF passes."""
    return plus(side.cell, side.outward, plus(side.carried, -2.0, moved))


def can_afford(side: Side, moved: Conserved) -> bool:
    left = half(side, moved)
    spare = left.energy - RESERVE * side.internal + rounding(side.cell.energy)
    has_energy = 2 * spare * left.mass >= left.normal**2 + left.tangent**2
    return left.mass >= RESERVE * side.cell.mass and has_energy


def rusanov(low: Side, high: Side) -> Conserved:
    """λF for Rusanov's flux, which spreads both cells at the speed of the faster."""
    spread = min(max(low.courant + sqrt(low.acoustic), high.courant + sqrt(high.acoustic)), 1.0)
    both = plus(plus(low.carried, spread, low.cell), 1.0, plus(high.carried, -spread, high.cell))
    return scaled(both, 0.5)


def share_above(safe: float, bold: float, own: float) -> float:
    """How far a quantity can go from its `safe` value to its `bold` one, and keep its reserve."""
    least = max(RESERVE * min(safe, own), rounding(safe))
    if bold >= least:
        return 1.0
    return (safe - least) / (safe - bold) if safe > least else 0.0


def affordable_share(side: Side, safe: Conserved, extra: Conserved) -> float:
    """How much of the `extra` can be added to the `safe` flux.

    Density is linear in that share. Internal energy is concave, so its chord errs on the safe side.
    """
    start, change = half(side, safe), scaled(extra, -2.0 * side.outward)
    share = share_above(start.mass, start.mass + change.mass, side.cell.mass)
    end = plus(start, share, change)
    slack = rounding(side.cell.energy)
    first, last = start.energy - kinetic_energy(start), end.energy - kinetic_energy(end)
    return share * share_above(first + slack, last + slack, side.internal)


def positive_flux(
    flux: Conserved, below: Conserved, above: Conserved, ratio: float, gas: Gas
) -> Conserved:
    """The flux between two cells, made as diffusive as it must be for both to stay a gas."""
    low, high = side_of(below, 1, ratio, gas), side_of(above, -1, ratio, gas)
    moved = scaled(flux, ratio)
    if (can_afford(low, moved) and can_afford(high, moved)) or ratio == 0:
        return flux
    safe = rusanov(low, high)
    extra = plus(moved, -1.0, safe)
    from_low, from_high = affordable_share(low, safe, extra), affordable_share(high, safe, extra)
    if from_low > 0 and from_high > 0:  # and neither is NaN
        safe = plus(safe, min(from_low, from_high), extra)
    return scaled(safe, 1 / ratio)


def representable(cell: Conserved, least_mass: float, least_energy: float) -> Conserved:
    """Adds what only rounding has taken: from a vacuum, or from the heat of a very fast gas."""
    if cell.mass < least_mass:
        kept = max(cell.mass, 0.0) / least_mass
        cell = Conserved(least_mass, kept * cell.normal, kept * cell.tangent, cell.energy)
    kinetic = kinetic_energy(cell)
    least = kinetic + max(rounding(kinetic), least_energy)
    return Conserved(*cell[:3], least if cell.energy < least else cell.energy)
