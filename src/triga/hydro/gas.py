"""The ideal gas: its states, and the flux of Euler's equations along one axis.

A sweep sees the gas from its own axis: `u` and `normal` point along it, `v` and `tangent` across
it. So the physics is written once, for one dimension and one cell, and knows of no grid or device.
"""

from typing import Any, NamedTuple

import numpy as np

FIELDS = ("density", "velocity_x", "velocity_y", "pressure")  # as users name a primitive state


class Gas(NamedTuple):
    """The adiabatic index, and floors that keep a near vacuum computable."""

    gamma: float
    least_density: float
    least_sound_speed: float


class Conserved(NamedTuple):
    """Mass, momentum and total energy per volume, or their fluxes."""

    mass: float
    normal: float
    tangent: float
    energy: float


class Primitive(NamedTuple):
    """Density, velocity and pressure, or their slopes."""

    rho: float
    u: float
    v: float
    p: float


def sqrt(x: float) -> float:
    """In the precision of `x`, where `math.sqrt` would widen a float32."""
    root: float = np.sqrt(x)
    return root


def least_pressure(rho: float, gas: Gas) -> float:
    """The pressure at which sound would be as slow as the floor allows."""
    return rho * (gas.least_sound_speed**2 / gas.gamma)


def floored(q: Primitive, gas: Gas) -> Primitive:
    rho = max(q.rho, gas.least_density)
    return Primitive(rho, q.u, q.v, max(q.p, least_pressure(rho, gas)))


def primitives(cell: Conserved, gas: Gas) -> tuple[Primitive, float]:
    """A cell's primitive state, and its specific volume 1/ρ, which saves the caller a division."""
    rho = max(cell.mass, gas.least_density)
    volume = 1 / rho
    u, v = cell.normal * volume, cell.tangent * volume
    p = (gas.gamma - 1) * (cell.energy - 0.5 * rho * (u * u + v * v))
    return Primitive(rho, u, v, max(p, least_pressure(rho, gas))), volume


def conserved(q: Primitive, gas: Gas) -> Conserved:
    energy = q.p / (gas.gamma - 1) + 0.5 * q.rho * (q.u * q.u + q.v * q.v)
    return Conserved(q.rho, q.rho * q.u, q.rho * q.v, energy)


def kinetic_energy(cell: Conserved) -> float:
    volume = 1 / cell.mass
    return 0.5 * (cell.normal * (cell.normal * volume) + cell.tangent * (cell.tangent * volume))


def sound_speed(p: float, volume: float, gas: Gas) -> float:
    return sqrt(gas.gamma * p * volume)


def signal_speed(cell: Conserved, gas: Gas) -> float:
    """How fast the fastest wave leaves a cell, along either axis."""
    q, volume = primitives(cell, gas)
    return sound_speed(q.p, volume, gas) + max(abs(q.u), abs(q.v))


def euler_flux(q: Primitive, gas: Gas) -> Conserved:
    mass = q.rho * q.u
    enthalpy = gas.gamma / (gas.gamma - 1) * q.p + 0.5 * q.rho * (q.u * q.u + q.v * q.v)
    return Conserved(mass, mass * q.u + q.p, mass * q.v, q.u * enthalpy)


def updated(cell: Conserved, inflow: Conserved, outflow: Conserved, ratio: float) -> Conserved:
    """A cell after the fluxes through its two faces have acted for `ratio` = Δt/Δx."""
    return Conserved(
        cell.mass + ratio * (inflow.mass - outflow.mass),
        cell.normal + ratio * (inflow.normal - outflow.normal),
        cell.tangent + ratio * (inflow.tangent - outflow.tangent),
        cell.energy + ratio * (inflow.energy - outflow.energy),
    )


def in_order(given: Any, names: tuple[str, ...]) -> Any:
    """A user's values in the order of the first so many `names`. A dict's may come in any order.

    A named tuple may have names of its own, but one of ours in the wrong place is surely a mistake.
    """
    if isinstance(given, dict):
        wanted = names[: max(len(given), len(FIELDS))]
        if len(given) != len(wanted) or any(name not in given for name in wanted):
            raise ValueError(f"a dict must have the keys {wanted}, not {tuple(given)}")
        return tuple([given[name] for name in wanted])
    for place, name in enumerate(getattr(given, "_fields", ())):
        if name in names and names[place : place + 1] != (name,):
            raise ValueError(f"a named tuple has {name} out of place: the order is {names}")
    return given
