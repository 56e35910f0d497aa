"""How neutrinos meet matter. These rates are models: of the right size and shape, and no more.

Each is a plain function, which is compiled into a kernel. A user's own takes the same arguments.
Energies and temperatures are in MeV, densities in g/cm³ and lengths in cm.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import triga as tg

SPECIES = "nu_e", "anti_nu_e", "nu_mu", "anti_nu_mu", "nu_tau", "anti_nu_tau"
ELECTRON = 0


class Matter(NamedTuple):
    """The star at one radius, as a function for a rate gets it."""

    radius: float  #: in cm
    density: float  #: in g/cm³
    temperature: float  #: in MeV
    chemical_potential: float  #: of electron neutrinos, in MeV


class Neutrino(NamedTuple):
    """A neutrino of one species and energy, as a function for a rate gets it."""

    energy: float  #: in MeV
    flavour: int  #: 0 for the electron's, 1 for the muon's and 2 for the tau's
    is_anti: bool  #: whether it is an antineutrino


def absorption(matter: Matter, neutrino: Neutrino) -> float:
    """Capture on nucleons, per cm. Emission follows from it, by Kirchhoff's law."""
    return 3e-20 * matter.density * neutrino.energy**2 if neutrino.flavour == ELECTRON else 0.0


def scattering(matter: Matter, neutrino: Neutrino) -> float:
    """Isotropic scattering that keeps the energy, per cm."""
    return 1.5e-20 * matter.density * neutrino.energy**2


def exchange(matter: Matter, neutrino: Neutrino, other_energy: float) -> float:
    """Scattering to another energy, per cm and MeV³. It obeys detailed balance."""
    lost = (neutrino.energy - other_energy) / matter.temperature
    return 1e-22 * matter.density / matter.temperature * math.exp(lost / 2 - lost**2 / 8)


def pairs(matter: Matter, neutrino: Neutrino, other_energy: float) -> float:
    """Annihilation with an antiparticle, per cm and MeV³. Production follows from it."""
    return 4e-14 * neutrino.energy * other_energy


def fermi_dirac(matter: Matter, neutrino: Neutrino) -> float:
    sign = 0 if neutrino.flavour != ELECTRON else -1 if neutrino.is_anti else 1
    excess = (neutrino.energy - sign * matter.chemical_potential) / matter.temperature
    return 1 / (math.exp(excess) + 1)


class Rate(NamedTuple):
    name: tg.Const
    function: tg.Const
    strength: float


class Rates(NamedTuple):
    absorption: Rate
    scattering: Rate
    exchange: Rate
    pairs: Rate


MODELS: dict[str, Callable[..., float]] = {
    model.__name__: model for model in (absorption, scattering, exchange, pairs)
}
