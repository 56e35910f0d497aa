"""What a run gives."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]


class Step(NamedTuple):
    t: float
    dt: float
    residuals: list[float]  # before each of Newton's iterations, and after the last
    iterations: int  # of the linear solves
    number_luminosity: Values
    luminosity: Values


def dataset(units: str, *axes: str) -> dict[str, Any]:
    return {"units": units, "axes": axes}


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """The light curves of a run, and its last state. The HDF5 file has the same names and units."""

    species: tuple[str, ...]  #: the name of each species
    newton_residuals: list[list[float]]  #: the residuals of Newton's iterations in each step
    linear_iterations: list[int]  #: the iterations of the linear solves in each step
    seconds: dict[str, float]  #: the time that each stage took

    time: Values = field(metadata=dataset("s", "step"))  #: when each step ended
    luminosity: Values = field(metadata=dataset("erg/s", "step", "species"))
    """The energy that leaves through the outer radius."""
    number_luminosity: Values = field(metadata=dataset("1/s", "step", "species"))
    """The number of neutrinos that leave there."""
    spectrum: Values = field(metadata=dataset("erg/s/MeV", "species", "group"))
    """The luminosity by energy, at the end."""

    f: Values = field(metadata=dataset("1", "zone", "species", "group", "angle"))
    """The occupation at the end."""
    J: Values = field(metadata=dataset("1", "zone", "species", "group"))
    """The mean of `f` over directions."""
    H: Values = field(metadata=dataset("1", "zone", "species", "group"))
    """The mean of μ `f` over directions."""
    K: Values = field(metadata=dataset("1", "zone", "species", "group"))
    """The mean of μ² `f` over directions."""

    radius: Values = field(metadata=dataset("km", "zone"))  #: the zones' centres
    radius_edges: Values = field(metadata=dataset("km", "zone + 1"))  #: the zones' edges
    energy: Values = field(metadata=dataset("MeV", "group"))  #: the groups' centres
    energy_edges: Values = field(metadata=dataset("MeV", "group + 1"))  #: the groups' edges
    mu: Values = field(metadata=dataset("1", "angle"))  #: the directions' cosines
    mu_weights: Values = field(metadata=dataset("1", "angle"))  #: their weights, whose sum is 1

    density: Values = field(metadata=dataset("g/cm^3", "zone"))  #: the star's density
    temperature: Values = field(metadata=dataset("MeV", "zone"))  #: its temperature
    chemical_potential: Values = field(metadata=dataset("MeV", "zone"))
    """That of electron neutrinos."""
