"""The two-shock Riemann solver: what state sits on the face between two uniform gases.

Two waves run out from the face. Between them lies the star region, whose pressure Newton's method
finds by treating both waves as shocks. The face then sees either the upwind gas, or the star
region, or the inside of a rarefaction fan.

Divisions and square roots set the speed of the whole solver. So fractions are put over common
denominators, and speeds are compared by their squares. A face that takes one Newton step and is
not inside a fan costs four divisions and six square roots.
"""

import numpy as np

from triga.hydro.gas import (
    Conserved,
    Gas,
    Primitive,
    euler_flux,
    floored,
    least_pressure,
    sound_speed,
    sqrt,
)

TOLERANCE = 1e-6


def over(a: float, b: float) -> float:
    """A quotient. On a GPU, a reciprocal and a product cost less than a division."""
    return a * (1 / b)


def impedance_squared(q: Primitive, p: float, gas: Gas) -> float:
    """W², where W is the mass that crosses, per area and time, a shock that takes `q` to `p`."""
    return q.rho * (gas.gamma * q.p + 0.5 * (gas.gamma + 1) * (p - q.p))


def acoustic_squared(q: Primitive, gas: Gas) -> float:
    """(ρc)², which is W² for a shock of no strength."""
    return q.rho * (gas.gamma * q.p)


def acoustic_pressure(left: Primitive, right: Primitive, gas: Gas) -> float:
    """The star pressure if both waves were sound waves."""
    wl, wr = sqrt(acoustic_squared(left, gas)), sqrt(acoustic_squared(right, gas))
    return max(over(wr * left.p + wl * right.p + wl * wr * (left.u - right.u), wl + wr), 0.0)


def newton_step(left: Primitive, right: Primitive, p: float, gas: Gas) -> float:
    """The change in `p` that closes the gap between the velocities behind the two shocks."""
    wl2, wr2 = impedance_squared(left, p, gas), impedance_squared(right, p, gas)
    wl, wr = sqrt(wl2), sqrt(wr2)
    gap = (left.u - right.u) * wl * wr - (p - left.p) * wr - (p - right.p) * wl
    give_left, give_right = wl2 + acoustic_squared(left, gas), wr2 + acoustic_squared(right, gas)
    if isinstance(p, np.float32):  # whose range has no room for the W⁵ of a common denominator
        return max(2 * gap / (give_left / wl2 * wr + give_right / wr2 * wl), -p)
    return max(gap * over(2 * wl2 * wr2, give_left * wr2 * wr + give_right * wl2 * wl), -p)


def star_pressure(left: Primitive, right: Primitive, gas: Gas, iterations: int) -> float:
    p = acoustic_pressure(left, right, gas)
    for _ in range(iterations):
        change = newton_step(left, right, p, gas)
        p += change
        if abs(change) <= TOLERANCE * (p + least_pressure(gas.least_density, gas)):
            break
    return p


def shocked_density(q: Primitive, p: float, gas: Gas) -> float:
    """The Rankine-Hugoniot relation."""
    more, less = gas.gamma + 1, gas.gamma - 1
    return max(q.rho * over(more * p + less * q.p, less * p + more * q.p), gas.least_density)


def inside_fan(upwind: Primitive, star: Primitive, drift: float, gas: Gas) -> Primitive:
    """A transonic wave: interpolates between its head and its tail, which straddle the face."""
    share = 0.5  # of a shock that stands still
    if star.p < upwind.p:
        floor = gas.least_sound_speed
        head = max(sound_speed(upwind.p, 1 / upwind.rho, gas), floor) - drift
        tail = max(sound_speed(star.p, 1 / star.rho, gas), floor) - abs(star.u)
        lean = (head + tail) / max(head - tail, floor + abs(head + tail))
        share = min(max(0.5 * (1 + lean), 0.0), 1.0)
    return Primitive(
        share * star.rho + (1 - share) * upwind.rho,
        share * star.u + (1 - share) * upwind.u,
        upwind.v,
        share * star.p + (1 - share) * upwind.p,
    )


def riemann(left: Primitive, right: Primitive, gas: Gas, iterations: int) -> Primitive:
    """The state on the face between `left` and `right`."""
    left, right = floored(left, gas), floored(right, gas)
    p = star_pressure(left, right, gas, iterations)
    wl = sqrt(impedance_squared(left, p, gas))
    wr = sqrt(impedance_squared(right, p, gas))
    u = 0.5 * (left.u + right.u + over((left.p - p) * wr - (right.p - p) * wl, wl * wr))

    upwind, w, drift = (left, wl, left.u) if u > 0 else (right, wr, -right.u)
    star = Primitive(shocked_density(upwind, p, gas), u, upwind.v, p)

    # These have the signs of the speeds at which the upwind wave's two ends leave the face.
    if p >= upwind.p:
        head = tail = w - upwind.rho * drift
    else:
        head = gas.gamma * upwind.p - upwind.rho * drift * abs(drift)
        tail = gas.gamma * max(p, least_pressure(star.rho, gas)) - star.rho * u * u

    if head < 0:
        return upwind
    if tail > 0:
        return star
    return inside_fan(upwind, star, drift, gas)


def two_shock_flux(left: Primitive, right: Primitive, gas: Gas, iterations: int) -> Conserved:
    return euler_flux(riemann(left, right, gas, iterations), gas)
