"""The free energy of baryons, after Lattimer and Swesty (Nucl. Phys. A 535, 331, 1991).

Drops of nuclear matter, all alike, fill a part of space. Between them is a vapour of neutrons,
protons and alpha particles. A Skyrme force acts in both. The drops also have the energy of their
surface and their charge, and that of their motion. Equilibrium is where the sum is least.

The constants are those of their model with an incompressibility of 220 MeV. It is simpler than
theirs in that the drops give way to uniform matter at once, with no mixed phase between.

Units are MeV and fm, and energies count from the neutron's mass. A pair is (neutrons, protons).
"""

import math
from typing import Any, NamedTuple

import numpy as np

from triga.supernova.constants import FINE_STRUCTURE, HBAR_C, MASS_GAP, NEUTRON_MASS

Values = Any  # an array, with an element for each point
Pair = Any  # two of those, stacked

# What the force is fitted to: cold, symmetric matter at saturation.
SATURATION, BINDING, INCOMPRESSIBILITY, SYMMETRY_ENERGY = 0.155, 16.0, 220.0, 29.3
# Its energy in a fm³ is (A + 4 B x (1 - x)) n² + C n^(1 + DELTA), at the proton fraction x.
KINETIC = 0.3 * HBAR_C**2 * (1.5 * math.pi**2 * SATURATION) ** (2 / 3) / NEUTRON_MASS
DELTA = (INCOMPRESSIBILITY + 2 * KINETIC) / (3 * KINETIC + 9 * BINDING)
C = (BINDING + KINETIC / 3) / ((DELTA - 1) * SATURATION**DELTA)
B = (KINETIC * (2 ** (2 / 3) - 1) - SYMMETRY_ENERGY) / SATURATION
A = -(BINDING + KINETIC + C * SATURATION**DELTA) / SATURATION - B

TENSION, SURFACE_SYMMETRY_ENERGY, MELTING_POINT = 1.15, 45.8, 16.8
NUCLEON_RADIUS = (3 / (4 * math.pi * SATURATION)) ** (1 / 3)
SKIN = 384 * math.pi * NUCLEON_RADIUS**2 * TENSION / SURFACE_SYMMETRY_ENERGY - 16
CAPILLARY = 9 * (math.pi * FINE_STRUCTURE * HBAR_C / 15) ** (1 / 3)
MOVING_MASS = 60.0  # the mass number that a drop's motion is reckoned with
ALPHA_BINDING, ALPHA_VOLUME = 28.3, 24.0

# Fermi's integral of order 3/2 is s p(s)^(1/6), with s = log(1 + e^η), for this polynomial p. Its
# ends give the classical and the degenerate limits, and the rest is fitted: the integral and its
# derivative, which is the integral of order 1/2, are right to 3e-4.
COLD = (8 / (15 * math.sqrt(math.pi))) ** 6
FERMI_POLYNOMIAL = (
    *(COLD, 0.0, 3.75 * math.pi**2 * COLD),
    *(9.7201543e-4, 0.39954978, 0.26127147, 1.47018197, 1.82331166),
    *(3 - 6 * 2**-2.5, 1.0),
)


class Phase(NamedTuple):
    """Uniform matter. The density and the entropy are those in a fm³."""

    density: Pair
    mu: Pair
    pressure: Values
    entropy: Values
    alphas: Values

    @property
    def free_energy(self) -> Values:
        return sum(self.mu * self.density) - self.pressure


class Drops(NamedTuple):
    """What the drops' finite size adds to the free energy in a fm³, and its derivatives."""

    free_energy: Values
    by_density: Pair  # of the matter in them
    by_filling: Values
    entropy: Values
    mass_number: Values


def quantum_density(temperature: float) -> float:
    return math.pow(NEUTRON_MASS * temperature / (2 * math.pi * HBAR_C**2), 1.5)


def fermi_integrals(eta: Pair) -> tuple[Pair, Pair]:
    """Those of order 1/2 and 3/2, scaled so that both tend to e^η."""
    # Further down, the floats would be too small to be quick.
    s = np.maximum(eta, 0) + np.log1p(np.exp(-np.minimum(np.abs(eta), 150)))
    value, slope = np.zeros_like(s), np.zeros_like(s)
    for coefficient in FERMI_POLYNOMIAL:  # Horner's rule, in place: most of a table's time is here
        slope *= s
        slope += value
        value *= s
        value += coefficient
    root = np.sqrt(np.cbrt(value))
    return root * (1 + s * slope / (6 * value)) * -np.expm1(-s), root * s


def nucleons(kinetic: Pair, temperature: float) -> Phase:
    """`kinetic` is the chemical potential less the mean field. All else follows from it."""
    half, three_halves = fermi_integrals(kinetic / temperature)
    states = 2 * quantum_density(temperature)
    density, free_pressure = states * half, states * temperature * sum(three_halves)
    n = sum(density)
    repulsion = C * n**DELTA
    field = 2 * A * n + 4 * B * density[::-1] + (1 + DELTA) * repulsion
    field[1] -= MASS_GAP
    return Phase(
        density,
        kinetic + field,
        free_pressure + A * n**2 + 4 * B * density[0] * density[1] + DELTA * repulsion * n,
        (2.5 * free_pressure - sum(kinetic * density)) / temperature,
        0.0,
    )


def vapour(kinetic: Pair, temperature: float) -> Phase:
    """Nucleons, and a classical gas of the alpha particles that are in equilibrium with them."""
    free = nucleons(kinetic, temperature)
    gain = 2 * (sum(free.mu) + MASS_GAP) + ALPHA_BINDING - free.pressure * ALPHA_VOLUME
    alphas = 8 * quantum_density(temperature) * np.exp(np.maximum(gain / temperature, -300))
    room = 1 - alphas * ALPHA_VOLUME
    return Phase(
        room * free.density + 2 * alphas,
        free.mu,
        free.pressure + alphas * temperature,
        room * free.entropy + alphas * (2.5 - gain / temperature),
        alphas,
    )


def screening(filling: Values, rest: Values) -> tuple[Values, Values]:
    """The cube root of the part of a drop's Coulomb energy that electrons leave, and its log-slope.

    `rest` is 1 - `filling`, with its own digits.
    """
    c = np.cbrt(filling)
    gap = rest / (1 + c + c**2)  # 1 - c
    return np.cbrt(gap**2 * (2 + c) / 2), -(1 + c) / (3 * c**2 * gap * (2 + c))


def shape(filling: Values, rest: Values) -> tuple[Values, Values]:
    """How the surface and Coulomb energies go from drops to bubbles. Gives the slope too."""
    drops, drops_slope = screening(filling, rest)
    bubbles, bubbles_slope = screening(rest, filling)
    both = filling * rest
    blend, norm = rest * drops + filling * bubbles, 1 - 2 * both + 0.6 * both**2
    blend_slope = drops * (rest * drops_slope - 1) + bubbles * (1 - filling * bubbles_slope)
    log_slope = (rest - filling) * (1 / both + (2 - 1.2 * both) / norm) + blend_slope / blend
    return both * blend / norm, both * blend / norm * log_slope


def drops(density: Pair, filling: Values, rest: Values, temperature: float) -> Drops:
    """Their radius is the best one, at which the surface energy is twice the Coulomb energy."""
    n = sum(density)
    x, y = density[1] / n, density[0] / n
    heat = (temperature / (MELTING_POINT * 4 * x * y)) ** 2
    firmness = np.where(heat < 1, (1 - heat) ** 2, np.nan)
    softening = 4 * heat / (1 - heat)  # -d log(firmness) / d log T
    firmness_slope = softening * (y - x) / (x * y)  # this and the next are d log / dx
    by_protons, by_neutrons = 1 / (x * x * x), 1 / (y * y * y)
    skin = by_protons + SKIN + by_neutrons
    tension = TENSION * firmness * (16 + SKIN) / skin
    tension_slope = firmness_slope + 3 * (by_protons / x - by_neutrons / y) / skin
    strength = CAPILLARY * np.cbrt(tension * density[1]) ** 2
    form, form_slope = shape(filling, rest)
    surface = strength * form

    movers = filling * rest * n / MOVING_MASS  # in a fm³; they fade as the surface melts
    crowding = np.log(movers / (quantum_density(temperature) * MOVING_MASS**1.5))
    motion = firmness * movers * temperature * (crowding - 1)
    motion_slope = firmness * movers * temperature * crowding  # by the logarithm of `movers`

    by_size = 2 / 3 * surface + motion_slope  # by log n, at a fixed x
    by_x = 2 / 3 * surface * (tension_slope + 1 / x) + motion * firmness_slope
    radius = 4.5 * tension * filling * rest / surface
    return Drops(
        surface + motion,
        np.array([by_size - x * by_x, by_size + y * by_x]) / n,
        strength * form_slope + motion_slope * (rest - filling) / (filling * rest),
        softening * (2 / 3 * surface + motion) / temperature + firmness * movers * (2.5 - crowding),
        4 / 3 * math.pi * radius**3 * n,
    )
