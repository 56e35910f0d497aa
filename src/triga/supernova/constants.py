"""Constants beyond those of `triga.transport`. The star is in cgs, and nuclei in MeV and fm."""

from triga.transport.units import ERG_PER_MEV, LIGHT_SPEED

GRAVITY = 6.67430e-8
SOLAR_MASS = 1.98841e33

HBAR_C = 197.3269804  # MeV fm
FINE_STRUCTURE = 7.2973525643e-3
ELECTRON_MASS, NEUTRON_MASS, DALTON = 0.51099895, 939.5654205, 931.4941024  # MeV
MASS_GAP = 1.29333236  # MeV: a neutron's mass less a proton's

CM_PER_FM = 1e-13
# In g. A density is this times the number of baryons in a cm³.
ATOMIC_MASS = DALTON * ERG_PER_MEV / LIGHT_SPEED**2
