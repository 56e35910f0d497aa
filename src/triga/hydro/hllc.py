"""The HLLC Riemann solver: two waves whose speeds are estimated, and a contact between them.

The estimates are Einfeldt's, from Roe's averages. Those that start from a guess of the star
pressure are cheaper, but the two waves cross where cold streams collide.

Every formula treats left and right alike even in its rounding, so mirror images stay exact.
"""

from triga.hydro.gas import Conserved, Gas, Primitive, euler_flux, floored, sqrt


def wave_speeds(left: Primitive, right: Primitive, gas: Gas) -> tuple[float, float]:
    """How fast each outer wave runs into its gas, as that gas sees it."""
    left_c2, right_c2 = gas.gamma * left.p / left.rho, gas.gamma * right.p / right.rho
    # Roe's averages weigh the left by ½ + lean, and the right by ½ - lean.
    weights = left.rho + right.rho + 2 * sqrt(left.rho * right.rho)
    lean = 0.5 * (left.rho - right.rho) / weights
    du, dv = left.u - right.u, left.v - right.v
    mixing = 0.5 * (gas.gamma - 1) * (0.25 - lean * lean) * (du * du + dv * dv)
    c = sqrt(abs(0.5 * (left_c2 + right_c2) + lean * (left_c2 - right_c2) + mixing))
    return max(sqrt(left_c2), c + (0.5 - lean) * du), max(sqrt(right_c2), c + (0.5 + lean) * du)


def star_flux(q: Primitive, wave: float, crossing: float, contact: float, gas: Gas) -> Conserved:
    """The flux between the contact and a wave that sweeps up the mass `crossing` of the gas `q`."""
    p = q.p + crossing * (contact - q.u)
    share = contact / (wave - contact)  # of what the wave sweeps up, this much passes the face
    mass = share * crossing
    energy = 1 / (gas.gamma - 1) * q.p + 0.5 * q.rho * (q.u * q.u + q.v * q.v)
    energy_flux = share * (energy * (wave - q.u) + (p * wave - q.p * q.u))
    return Conserved(mass, mass * contact + p, mass * q.v, energy_flux)


def hllc_flux(left: Primitive, right: Primitive, gas: Gas, iterations: int) -> Conserved:
    left, right = floored(left, gas), floored(right, gas)
    into_left, into_right = wave_speeds(left, right, gas)
    left_wave, right_wave = left.u - into_left, right.u + into_right
    if left_wave >= 0 or right_wave <= 0:
        return euler_flux(left if left_wave >= 0 else right, gas)

    left_crossing, right_crossing = -left.rho * into_left, right.rho * into_right
    push = (left.p - left_crossing * left.u) - (right.p - right_crossing * right.u)
    contact = push / (right_crossing - left_crossing)
    upwind = (
        (left, left_wave, left_crossing) if contact > 0 else (right, right_wave, right_crossing)
    )
    return star_flux(*upwind, contact, gas)
