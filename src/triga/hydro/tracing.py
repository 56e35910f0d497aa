"""From the averages in three cells to the states at the middle one's faces, half a step later."""

from collections.abc import Callable
from typing import TypeAlias

from triga.hydro.gas import Gas, Primitive, sound_speed

Faces: TypeAlias = tuple[Primitive, Primitive]  # the low face, then the high one
Tracing: TypeAlias = Callable[[Primitive, Primitive, float, float, Gas], Faces]


def gentler(a: float, b: float) -> float:
    return a if abs(a) < abs(b) else b


def limited_slope(below: float, centre: float, above: float, theta: float) -> float:
    """The generalised minmod slope: θ = 1 is minmod, and θ = 2 is monotonised central."""
    a, b = centre - below, above - centre
    slope = theta * gentler(a, b)
    if theta > 1:  # or else the central slope is never the gentlest
        slope = gentler(slope, 0.5 * (a + b))
    return 0.0 if (a > 0) ^ (b > 0) else slope  # signs, since a product could underflow


def limited_slopes(below: Primitive, q: Primitive, above: Primitive, theta: float) -> Primitive:
    return Primitive(
        limited_slope(below.rho, q.rho, above.rho, theta),
        limited_slope(below.u, q.u, above.u, theta),
        limited_slope(below.v, q.v, above.v, theta),
        limited_slope(below.p, q.p, above.p, theta),
    )


def moved(q: Primitive, by: float, d: Primitive) -> Primitive:
    return Primitive(q.rho + by * d.rho, q.u + by * d.u, q.v + by * d.v, q.p + by * d.p)


def muscl(q: Primitive, d: Primitive, volume: float, ratio: float, gas: Gas) -> Faces:
    """MUSCL-Hancock: advance the centre half a step, then follow the slopes `d` to the faces."""
    decay = Primitive(
        q.u * d.rho + q.rho * d.u,
        q.u * d.u + volume * d.p,
        q.u * d.v,
        q.u * d.p + gas.gamma * q.p * d.u,
    )
    centre = moved(q, -0.5 * ratio, decay)
    return moved(centre, -0.5, d), moved(centre, 0.5, d)


def wave_weight(courant: float, side: int, receding: float) -> float:
    """How many slopes' worth of a wave counts at the face on this `side`, which is -1 or 1."""
    return 0.5 * (side - courant) if side * courant > 0 else side * receding


def along_characteristics(
    q: Primitive, d: Primitive, volume: float, ratio: float, gas: Gas, side: int, receding: float
) -> Primitive:
    """Splits the slopes into two sound waves and an entropy wave, and carries each to a face."""
    c = sound_speed(q.p, volume, gas)
    slowness = 1 / c
    by_pressure, by_velocity = d.p * slowness * slowness, d.u * q.rho * slowness
    drifting = wave_weight(ratio * q.u, side, receding)
    backward = wave_weight(ratio * (q.u - c), side, receding) * 0.5 * (by_pressure - by_velocity)
    forward = wave_weight(ratio * (q.u + c), side, receding) * 0.5 * (by_pressure + by_velocity)
    return Primitive(
        q.rho + (forward + backward) + drifting * (d.rho - by_pressure),
        q.u + (forward - backward) * c * volume,
        q.v + drifting * d.v,
        q.p + (forward + backward) * c * c,
    )


def plmde(q: Primitive, d: Primitive, volume: float, ratio: float, gas: Gas) -> Faces:
    """Characteristic tracing in which a wave that recedes from a face keeps its value there."""
    return (
        along_characteristics(q, d, volume, ratio, gas, -1, 0.5),
        along_characteristics(q, d, volume, ratio, gas, 1, 0.5),
    )


def collela(q: Primitive, d: Primitive, volume: float, ratio: float, gas: Gas) -> Faces:
    """Characteristic tracing in which a wave that recedes from a face counts for nothing there."""
    return (
        along_characteristics(q, d, volume, ratio, gas, -1, 0.0),
        along_characteristics(q, d, volume, ratio, gas, 1, 0.0),
    )


SCHEMES: dict[str, Tracing] = {"muscl": muscl, "plmde": plmde, "collela": collela}
