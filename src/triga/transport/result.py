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

    species: tuple[str, ...]
    newton_residuals: list[list[float]]  #: for each step
    linear_iterations: list[int]  #: for each step
    seconds: dict[str, float]  #: that each stage took

    time: Values = field(metadata=dataset("s", "step"))
    luminosity: Values = field(metadata=dataset("erg/s", "step", "species"))
    number_luminosity: Values = field(metadata=dataset("1/s", "step", "species"))
    spectrum: Values = field(metadata=dataset("erg/s/MeV", "species", "group"))

    f: Values = field(metadata=dataset("1", "zone", "species", "group", "angle"))
    J: Values = field(metadata=dataset("1", "zone", "species", "group"))
    H: Values = field(metadata=dataset("1", "zone", "species", "group"))
    K: Values = field(metadata=dataset("1", "zone", "species", "group"))

    radius: Values = field(metadata=dataset("km", "zone"))
    radius_edges: Values = field(metadata=dataset("km", "zone + 1"))
    energy: Values = field(metadata=dataset("MeV", "group"))
    energy_edges: Values = field(metadata=dataset("MeV", "group + 1"))
    mu: Values = field(metadata=dataset("1", "angle"))
    mu_weights: Values = field(metadata=dataset("1", "angle"))

    density: Values = field(metadata=dataset("g/cm^3", "zone"))
    temperature: Values = field(metadata=dataset("MeV", "zone"))
    chemical_potential: Values = field(metadata=dataset("MeV", "zone"))
