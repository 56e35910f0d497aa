"""The solver works in cm, g/cm³ and s, with energies and temperatures in MeV."""

import math
import re
import unicodedata

KM = 1e5
LIGHT_SPEED = 2.99792458e10
ERG_PER_MEV = 1.602176634e-6
MEV_PER_KELVIN = 8.617333262e-11
STATE_DENSITY = 4 * math.pi / 1.239841984e-10**3  # 4π/(hc)³: states in a cm³, for each E² dE

ENERGIES = {"MeV": 1.0, "keV": 1e-3, "GeV": 1e3, "erg": 1 / ERG_PER_MEV}
UNITS = {
    "radius": {"km": KM, "m": 100.0, "cm": 1.0},
    "density": {"g/cm^3": 1.0, "g/cc": 1.0, "kg/m^3": 1e-3},
    "temperature": {**ENERGIES, "K": MEV_PER_KELVIN, "GK": 1e9 * MEV_PER_KELVIN},
    "chemical_potential": ENERGIES,
    "velocity": {"km/s": KM, "m/s": 100.0, "cm/s": 1.0, "c": LIGHT_SPEED},
    "electron_fraction": {"1": 1.0, "-": 1.0, "mol/g": 1.0},  # "-" stands for none, too
}


def factor(quantity: str, unit: str) -> float | None:
    """What one of this unit is inside, however it is spelt: g/cm³, G/CM**3, g cm^-3, g_cm3."""
    known = {_plain(name): value for name, value in UNITS[quantity].items()}
    return known.get(re.sub("(?<=m)s1$", "s", _plain(unit)))  # cm s^-1 is cm/s


def choices(quantity: str) -> str:
    *others, last = UNITS[quantity]
    return f"{', '.join(others)} or {last}"


def is_pure_number(quantity: str) -> bool:
    return factor(quantity, "") is not None


def heading(quantity: str) -> str:
    """A column's name, as a table might have it."""
    name = quantity.replace("_", " ")
    return name if is_pure_number(quantity) else f"{name} [{next(iter(UNITS[quantity]))}]"


def _plain(unit: str) -> str:
    return re.sub(r"[\s/^*·_{}\[\]()−-]", "", unicodedata.normalize("NFKC", unit).casefold())
