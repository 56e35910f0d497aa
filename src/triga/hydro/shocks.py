"""Keeps a plane shock plane.

An accurate Riemann solver does not damp jumps in shear or entropy. Along the front of a strong
shock, such jumps and small sound waves feed each other, until noise has grown into stripes (Quirk
1994). HLLE has no such trouble, since it spreads those jumps at the speed of sound, but so it
smears every contact. Here they are spread only at faces that look like such a front.

A shock that almost stands still also rocks to and fro, in each row at its own phase. A little
viscosity in compression stops that (Colella and Woodward 1984).

Both act on the jumps between a face's two states, which in a smooth flow are O(Δx²) or less. They
need nothing from the rows beside a sweep's own, and treat left and right alike even in rounding.
The constants were found by trial, on shocks from Mach 3 to 100 and on shear layers.
"""

from triga.hydro.gas import Conserved, Gas, Primitive, sqrt

SOUND_WEIGHT = 16.0  # beside jumps in shear and entropy
NOISE = 1e-5  # in slow gas, a relative jump above this is a part of the flow
VISCOSITY = 0.15


def likeness(sound: float, rest: float, mach: float) -> float:
    """How much a face looks like the front of a shock that runs across the sweep, from 0 to 1.

    `sound` and `rest` are the relative jumps in sound waves, and in shear and entropy. A contact
    in balance has no sound. A shear layer that rolls up has some, but its own jumps are large.
    Large jumps are spread only as the flow along the face nears the speed of sound, which in any
    frame it does on one side of a strong shock.
    """
    largest = NOISE + min(mach * mach, 1.0) ** 4
    weighed = SOUND_WEIGHT * sound * largest
    share = weighed / (weighed + rest * (largest + rest)) if weighed > 0 else 0.0
    return share * share  # or the heat from spreading a shear would be the sound for more


def damping(mean: Primitive, jump: Primitive, thinner: float, gas: Gas) -> Primitive:
    """The rates at which density, velocity and pressure diffuse through a face."""
    volume = 1 / mean.rho
    c = sqrt(gas.gamma * mean.p * volume)
    slowness = 1 / c
    inertia = thinner * volume  # a velocity may diffuse no faster than the thinner gas can follow
    by_pressure = jump.p * (slowness * slowness)
    entropy = jump.rho - by_pressure
    sound = volume * abs(by_pressure) + inertia * slowness * abs(jump.u)
    rest = volume * abs(entropy) + slowness * abs(jump.v)
    as_in_hlle = 0.5 * max(c - abs(mean.u), 0.0)  # beyond what upwinding does
    spreading = likeness(sound, rest, mean.v * slowness) * as_in_hlle
    viscosity = VISCOSITY * max(-jump.u, 0.0)
    return Primitive(
        viscosity * jump.rho + spreading * entropy,
        viscosity * jump.u,
        (viscosity + spreading * inertia) * jump.v,
        viscosity * jump.p,
    )


def steadied(flux: Conserved, left: Primitive, right: Primitive, gas: Gas) -> Conserved:
    """A Riemann solver's flux, less what diffuses down the jumps."""
    q = Primitive(*[0.5 * (a + b) for a, b in zip(left, right, strict=True)])
    jump = Primitive(*[b - a for a, b in zip(left, right, strict=True)])
    d = damping(q, jump, min(left.rho, right.rho), gas)
    kinetic = 0.5 * d.rho * (q.u * q.u + q.v * q.v) + q.rho * (q.u * d.u + q.v * d.v)
    return Conserved(
        flux.mass - d.rho,
        flux.normal - (q.rho * d.u + q.u * d.rho),
        flux.tangent - (q.rho * d.v + q.v * d.rho),
        flux.energy - (1 / (gas.gamma - 1) * d.p + kinetic),
    )
