"""The weak interaction's rates, in the standard set of Bruenn (ApJS 58, 771, 1985).

Each is given in one direction only, or as a sum of both. The other follows from detailed balance,
so that the grid keeps its equilibrium to rounding. Rates are per cm, and energies in MeV. Those
with two neutrinos are also per unit of E'² dE', and are means over the angle between them.
"""

import math
from typing import NamedTuple

import numpy as np

import triga as tg
from triga.linalg.tridiagonal.kernels import Array
from triga.supernova.constants import (
    ATOMIC_MASS,
    CM_PER_FM,
    ELECTRON_MASS,
    HBAR_C,
    MASS_GAP,
    NEUTRON_MASS,
)
from triga.supernova.eos import Composition, Table
from triga.supernova.nuclear.electrons import occupation
from triga.transport.kernels import Medium

HC = HBAR_C * CM_PER_FM  # ħc, in MeV cm
FERMI, CABIBBO, WEINBERG, AXIAL = 1.1663787e-11, 0.97373, 0.2312, 1.2754  # G, cos θ, sin² θ, g_A
CROSS_SECTION = (FERMI * HC) ** 2 / math.pi  # in cm², for each MeV²
LEPTONIC = CROSS_SECTION / (math.pi**2 * HC**3)
EXCITATION = 3.0  # of the nucleus that has captured an electron
NODES, WEIGHTS = np.polynomial.legendre.leggauss(12)


class Matter(NamedTuple):
    baryons: float  # in a cm³
    temperature: float
    neutrino_potential: float
    parts: Composition

    @property
    def nuclei(self) -> float:
        return self.baryons * self.parts.nuclei / max(self.parts.mass_number, 1.0)


def occupied(energy: float, mu: float, temperature: float) -> float:
    return occupation((energy - mu) / temperature)


def vacant(energy: float, mu: float, temperature: float) -> float:
    return occupation((mu - energy) / temperature)


def lepton_states(energy: float) -> float:
    """E p, for an electron or a positron; and zero below its mass."""
    return energy * math.sqrt(energy**2 - ELECTRON_MASS**2) if energy > ELECTRON_MASS else 0.0


def unblocked(nucleons: float, temperature: float) -> float:
    """The part of a gas of nucleons that has vacant states to go to: 3T / 2E_F if it is cold."""
    fermi_energy = math.pow(3 * math.pi**2 * nucleons, 2 / 3) * HC**2 / (2 * NEUTRON_MASS)
    return 1 / math.hypot(1, fermi_energy / (1.5 * temperature))


def convertible(matter: Matter) -> tuple[float, float]:
    """The neutrons in a cm³ that have room to become protons, and the reverse."""
    parts, temperature = matter.parts, matter.temperature
    most, fewest = max(parts.neutrons, parts.protons), min(parts.neutrons, parts.protons)
    room = unblocked(matter.baryons * most, temperature)
    downhill = matter.baryons * (most - fewest * (1 - room))
    # Bruenn's own form of that is 0/0 in symmetric matter. The way back is by detailed balance.
    slope = (parts.electron_potential - matter.neutrino_potential - MASS_GAP) / temperature
    uphill = downhill * math.exp(-abs(slope))
    return (downhill, uphill) if slope > 0 else (uphill, downhill)


def capture_on_nucleons(matter: Matter, energy: float, sign: int) -> float:
    """Emissivity plus opacity, by ν n ⇄ e⁻ p if `sign` is 1, and by ν̄ p ⇄ e⁺ n if it is -1."""
    neutrons, protons = convertible(matter)
    absorbers, emitters = (neutrons, protons) if sign > 0 else (protons, neutrons)
    lepton = energy + sign * MASS_GAP, sign * matter.parts.electron_potential, matter.temperature
    targets = absorbers * vacant(*lepton) + emitters * occupied(*lepton)
    return CROSS_SECTION * CABIBBO**2 * (1 + 3 * AXIAL**2) * lepton_states(lepton[0]) * targets


def capture_on_nuclei(matter: Matter, energy: float) -> float:
    """The same for ν_e, where a proton of the shell f7/2 becomes a neutron of f5/2."""
    parts, temperature = matter.parts, matter.temperature
    protons = min(max(parts.charge - 20, 0.0), 8.0)
    holes = min(max(40 - (parts.mass_number - parts.charge), 0.0), 6.0)
    threshold = parts.electron_potential - matter.neutrino_potential + EXCITATION
    electron = energy + threshold, parts.electron_potential, temperature
    targets = occupied(*electron) + vacant(*electron) * math.exp(-EXCITATION / temperature)
    strength = CROSS_SECTION * (CABIBBO * AXIAL) ** 2 * 2 / 7 * protons * holes
    return strength * lepton_states(electron[0]) * matter.nuclei * targets


def scattering_on_nucleons(matter: Matter, energy: float) -> float:
    """The transport opacity, in which a turn by θ counts as 1 - cos θ."""

    def on(fraction: float, vector: float) -> float:
        nucleons = matter.baryons * fraction
        return nucleons * unblocked(nucleons, matter.temperature) * (vector**2 + 5 * AXIAL**2)

    targets = on(matter.parts.neutrons, 1.0) + on(matter.parts.protons, 1 - 4 * WEINBERG)
    return CROSS_SECTION * energy**2 * targets / 6


def coherent_cross_section(mass_number: float, charge: float, energy: float) -> float:
    """For transport, on a nucleus with a Gaussian form factor."""
    weak_charge = mass_number - 2 * charge + 4 * WEINBERG * charge
    y = 0.4 * (1.07 * energy / HBAR_C) ** 2 * math.pow(mass_number, 2 / 3)
    # The integral of (1 - μ²) exp(-y (1 - μ)), whose closed form cancels for a small y.
    if y < 0.01:
        angular = 4 / 3 * (1 - y + 0.6 * y**2 - 4 / 15 * y**3)
    else:
        angular = 2 * (y - 1 + (y + 1) * math.exp(-2 * y)) / y**3
    return CROSS_SECTION * (weak_charge * energy) ** 2 * angular / 8


def scattering_on_nuclei(matter: Matter, energy: float) -> float:
    parts = matter.parts
    heavy = matter.nuclei * coherent_cross_section(parts.mass_number, parts.charge, energy)
    return heavy + matter.baryons * parts.alphas / 4 * coherent_cross_section(4.0, 2.0, energy)


def over_angles(least: float, transfer: float) -> float:
    """The squared amplitude of four massless leptons, integrated over all their directions.

    `least` is the lowest of their energies, and `transfer` the energy in the amplitude's channel:
    a difference, or the negative of the whole.
    """
    return least**3 * (8 / 3 * transfer**2 + 4 * transfer * least + 8 / 5 * least**2)


def scattering_on_electrons(
    mu: float, temperature: float, before: float, after: float
) -> tuple[float, float]:
    """Down from the energy `before`, for a unit coupling to each chirality of the electron."""
    loss, left, right = before - after, 0.0, 0.0
    # Electrons must be there, and be lifted to where there are none: a window, with two tails.
    low, high = max(mu - loss, 0.0), max(mu, 0.0)
    edges = np.array([max(low - 12 * temperature, 0.0), low, high, high + 20 * temperature])
    for n in range(3 * len(NODES)):
        piece, k = divmod(n, len(NODES))
        half = (edges[piece + 1] - edges[piece]) / 2
        e = edges[piece] + half * (1 + NODES[k])
        chance = occupied(e, mu, temperature) * vacant(e + loss, mu, temperature)
        left += half * WEIGHTS[k] * chance * over_angles(min(e, after), -(before + e))
        right += half * WEIGHTS[k] * chance * over_angles(min(e, after), abs(after - e))
    scale = LEPTONIC / (before * after) ** 2
    return scale * left, scale * right


def annihilation(mu: float, temperature: float, high: float, low: float) -> tuple[float, float]:
    """The same, for a neutrino of the energy `high` and an antineutrino of `low` to make e⁻ e⁺."""
    total, left, right = high + low, 0.0, 0.0
    deepest = min(mu, total) - 20 * temperature  # below this, every electron's state is taken
    edges = np.maximum(np.array([0.0, low, high, total]), deepest)
    for n in range(3 * len(NODES)):
        piece, k = divmod(n, len(NODES))
        half = (edges[piece + 1] - edges[piece]) / 2
        e = edges[piece] + half * (1 + NODES[k])
        chance = vacant(e, mu, temperature) * vacant(total - e, -mu, temperature)
        least = min(e, low, total - e)
        left += half * WEIGHTS[k] * chance * over_angles(least, abs(low - e))
        right += half * WEIGHTS[k] * chance * over_angles(least, abs(high - e))
    scale = LEPTONIC / (high * low) ** 2
    return scale * left, scale * right


def coupled(left: float, right: float, s: int, species: int) -> float:
    """A rate for species s. Of three species, the last is the mean of ν_μ and its antiparticle."""
    to_left, to_right = (WEINBERG + (0.5 if s < 2 else -0.5)) ** 2, WEINBERG**2
    particle, anti = to_left * left + to_right * right, to_left * right + to_right * left
    return anti if s % 2 else (particle + anti) / 2 if s == species - 1 else particle


@tg.kernel
def evaluate_rates(
    medium: Medium, table: Table, density: Array, temperature: Array, ye: Array, energy: Array
) -> None:
    """Fills all but the rates that detailed balance gives. Zone i is row i + 1 of the medium."""
    zones, (_, species, groups) = len(density), medium.absorption.shape
    electron_potential = np.empty(zones)
    for i, g in tg.parallel(zones, groups):
        state = density[i], temperature[i], ye[i]
        potential, parts = (
            table.at_temperature(*state).neutrino_potential,
            table.composition(*state),
        )
        matter, e = Matter(density[i] / ATOMIC_MASS, temperature[i], potential, parts), energy[g]
        medium.absorption[i + 1, 0, g] = capture_on_nucleons(matter, e, 1) + capture_on_nuclei(
            matter, e
        )
        medium.absorption[i + 1, 1, g] = capture_on_nucleons(matter, e, -1)
        elastic = scattering_on_nucleons(matter, e) + scattering_on_nuclei(matter, e)
        for s in range(species):
            medium.scattering[i + 1, s, g] = elastic
        if g == 0:
            electron_potential[i] = parts.electron_potential

    for i, g, h in tg.parallel(zones, groups, groups):
        if h < g:
            leptons = electron_potential[i], temperature[i], energy[g], energy[h]
            left, right = scattering_on_electrons(*leptons)
            for s in range(species):
                medium.exchange[i + 1, s, g, h] = coupled(left, right, s, species)
        else:
            left, right = annihilation(electron_potential[i], temperature[i], energy[h], energy[g])
            for s in range(species):
                medium.annihilation[i + 1, s, h, g] = coupled(left, right, s, species)
                medium.annihilation[i + 1, s, g, h] = coupled(right, left, s, species)
