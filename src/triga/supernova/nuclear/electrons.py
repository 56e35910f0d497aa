"""Electrons and positrons, at any degeneracy and any speed, and photons. In MeV and fm."""

import math
from typing import Any, NamedTuple

import numpy as np

import triga as tg
from triga.linalg.tridiagonal.kernels import Array
from triga.supernova.constants import ELECTRON_MASS, HBAR_C

NODES, WEIGHTS = np.polynomial.legendre.leggauss(24)
FERMI_SURFACE = 30.0  # in T: beyond this from the chemical potential, states are full or empty
STATES = 1 / (math.pi**2 * HBAR_C**3)  # in a fm³, for each p² dp


class Plasma(NamedTuple):
    """For each fm³. The energy and the chemical potential include the rest mass."""

    density: Any  # of electrons less positrons
    susceptibility: Any  # its derivative by the chemical potential
    pressure: Any
    energy: Any
    entropy: Any


def momentum(energy: float) -> float:
    return math.sqrt(energy**2 - ELECTRON_MASS**2) if energy > ELECTRON_MASS else 0.0


def occupation(excess: float) -> float:
    """Fermi and Dirac's, at `excess` temperatures above the chemical potential."""
    return 1 / (1 + math.exp(min(excess, 700.0)))


def mode_entropy(excess: float) -> float:
    boltzmann = math.exp(-abs(excess))
    return math.log1p(boltzmann) + abs(excess) * boltzmann / (1 + boltzmann)


def plasma(mu: float, temperature: float) -> Plasma:
    """Integrates over the Fermi sea, and over the two sides of its surface."""
    density = susceptibility = pressure = energy = entropy = 0.0
    for n in range(3 * len(NODES)):
        piece, k = divmod(n, len(NODES))
        lower = max(mu, ELECTRON_MASS) + (piece - 2) * FERMI_SURFACE * temperature
        start = momentum(lower) if piece else 0.0
        half = (momentum(lower + FERMI_SURFACE * temperature) - start) / 2
        p = start + half * (1 + NODES[k])
        e, states = math.hypot(p, ELECTRON_MASS), STATES * p**2 * half * WEIGHTS[k]
        below, above = (e - mu) / temperature, (e + mu) / temperature
        electrons, positrons = occupation(below), occupation(above)
        # Their difference, without the rounding that would swamp it in a hot plasma.
        density -= states * electrons * (1 - positrons) * math.expm1(-2 * mu / temperature)
        susceptibility += states * (electrons * (1 - electrons) + positrons * (1 - positrons))
        pressure += states * (electrons + positrons) * p**2 / (3 * e)
        energy += states * (electrons + positrons) * e
        entropy += states * (mode_entropy(below) + mode_entropy(above))
    photons = math.pi**2 * temperature**4 / (45 * HBAR_C**3)
    return Plasma(
        density,
        susceptibility / temperature,
        pressure + photons,
        energy + 3 * photons,
        entropy + 4 * photons / temperature,
    )


@tg.kernel
def tabulate(out: Array, densities: Array, temperatures: Array) -> None:
    """`out[t, i]` gets the chemical potential, pressure, energy and entropy."""
    for t, i in tg.parallel(len(temperatures), len(densities)):
        n, temperature = densities[i], temperatures[t]
        # Cold electrons have the highest potential. Below it, log n is concave in μ.
        mu = math.hypot((3 * n / STATES) ** (1 / 3), ELECTRON_MASS)
        for _ in range(100):
            found = plasma(mu, temperature)
            step = math.log(n / found.density) * found.density / found.susceptibility
            out[t, i] = mu, found.pressure, found.energy, found.entropy
            if abs(step) < 1e-14 * mu:
                break
            mu = max(mu + step, mu / 4)
