"""What a run gives: its history, two profiles, and all that it takes to go on."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from triga.supernova.simulation import Simulation
from triga.transport.result import Values, dataset


@dataclass(frozen=True, eq=False, repr=False)
class Profile:
    """The star at one time, zone by zone from the centre."""

    radius: Values = field(metadata=dataset("km", "zone"))
    mass: Values = field(metadata=dataset("Msun", "zone"))
    density: Values = field(metadata=dataset("g/cm^3", "zone"))
    velocity: Values = field(metadata=dataset("cm/s", "zone"))
    pressure: Values = field(metadata=dataset("erg/cm^3", "zone"))
    energy: Values = field(metadata=dataset("erg/g", "zone"))
    temperature: Values = field(metadata=dataset("MeV", "zone"))
    ye: Values = field(metadata=dataset("1", "zone"))
    lepton_fraction: Values = field(metadata=dataset("1", "zone"))
    entropy: Values = field(metadata=dataset("k/baryon", "zone"))
    lapse: Values = field(metadata=dataset("1", "zone"))


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """A run, as far as it went. Its HDF5 file has the same names and units."""

    problem: dict[str, dict[str, Any]]  #: every setting, as `run` takes them
    outcome: str  #: what ended the run
    bounce_time: float | None  #: in s
    species: tuple[str, ...]
    seconds: dict[str, float]  #: that each stage took
    state: dict[str, NDArray[Any]]  #: for a restart

    at_bounce: Profile | None
    at_end: Profile

    time: Values = field(metadata=dataset("s", "step"))
    central_density: Values = field(metadata=dataset("g/cm^3", "step"))
    central_temperature: Values = field(metadata=dataset("MeV", "step"))
    central_ye: Values = field(metadata=dataset("1", "step"))
    central_lepton_fraction: Values = field(metadata=dataset("1", "step"))
    central_entropy: Values = field(metadata=dataset("k/baryon", "step"))
    central_lapse: Values = field(metadata=dataset("1", "step"))
    shock_radius: Values = field(metadata=dataset("km", "step"))
    shock_mass: Values = field(metadata=dataset("Msun", "step"))
    shell_radius: Values = field(metadata=dataset("km", "step", "shell"))
    shell_mass: Values = field(metadata=dataset("Msun", "shell"))

    luminosity: Values = field(metadata=dataset("erg/s", "step", "species"))
    number_luminosity: Values = field(metadata=dataset("1/s", "step", "species"))
    mean_energy: Values = field(metadata=dataset("MeV", "step", "species"))
    f: Values = field(metadata=dataset("1", "zone", "species", "group", "angle"))
    energy: Values = field(metadata=dataset("MeV", "group"))
    energy_edges: Values = field(metadata=dataset("MeV", "group + 1"))

    rest_mass: Values = field(metadata=dataset("g", "step"))
    lepton_number: Values = field(metadata=dataset("1", "step"))
    total_energy: Values = field(metadata=dataset("erg", "step"))
    newton_iterations: Values = field(metadata=dataset("1", "step"))
    linear_iterations: Values = field(metadata=dataset("1", "step"))


def result_of(simulation: Simulation, stopped: str = "running") -> Result:
    """`stopped` is the outcome, unless the run has come to one of its own."""
    at_bounce = simulation.bounce_profile
    return Result(
        problem=simulation.problem.sections(),
        outcome=simulation.outcome or stopped,
        bounce_time=simulation.bounce_time,
        species=simulation.species,
        seconds=dict(simulation.seconds),
        state=simulation.state(),
        at_bounce=Profile(**at_bounce) if at_bounce else None,
        at_end=Profile(**simulation.profile()),
        shell_mass=simulation.shell_mass,
        f=simulation.occupation(),
        energy=simulation.energy,
        energy_edges=simulation.energy_edges,
        **simulation.history(),
    )
