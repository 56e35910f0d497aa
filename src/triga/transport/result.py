"""What a run gives."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from triga.transport.mesh import Geometry
from triga.transport.rates import SPECIES
from triga.transport.units import KM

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


def gather(
    geometry: Geometry,
    matter: Values,
    f: Values,
    moments: list[Values],
    spectrum: Values,
    steps: list[Step],
    seconds: dict[str, float],
) -> Result:
    species = SPECIES[: f.shape[1]]
    return Result(
        species=species,
        newton_residuals=[step.residuals for step in steps],
        linear_iterations=[step.iterations for step in steps],
        seconds=dict(seconds),
        time=np.array([step.t for step in steps]),
        luminosity=np.reshape([step.luminosity for step in steps], (-1, len(species))),
        number_luminosity=np.reshape(
            [step.number_luminosity for step in steps], (-1, len(species))
        ),
        spectrum=spectrum,
        f=f,
        J=moments[0],
        H=moments[1],
        K=moments[2],
        radius=geometry.radius / KM,
        radius_edges=geometry.faces / KM,
        energy=geometry.energy,
        energy_edges=geometry.energy_edges,
        mu=geometry.mu,
        mu_weights=geometry.weight,
        density=matter[:, 1],
        temperature=matter[:, 2],
        chemical_potential=matter[:, 3],
    )
