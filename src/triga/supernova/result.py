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
    outcome: str
    """What ended the run: "finished", "black hole", "no bounce", "most steps", "wall time",
    "a failed step" or a signal's name. In a checkpoint it is "running"."""
    bounce_time: float | None  #: in s, or None if the core has not bounced
    species: tuple[str, ...]  #: the name of each species
    seconds: dict[str, float]  #: the time that each stage took
    state: dict[str, NDArray[Any]]  #: what a restart needs

    at_bounce: Profile | None  #: the profiles at the central density's first peak, as in `at_end`
    at_end: Profile
    """The profiles at the last step: `radius`, `mass`, `density`, `velocity`, `pressure`,
    `energy`, `temperature`, `ye`, `lepton_fraction`, `entropy` and `lapse`, for each zone."""

    time: Values = field(metadata=dataset("s", "step"))  #: by a distant observer's clock
    central_density: Values = field(metadata=dataset("g/cm^3", "step"))
    """The density at the centre."""
    central_temperature: Values = field(metadata=dataset("MeV", "step"))
    """The temperature at the centre."""
    central_ye: Values = field(metadata=dataset("1", "step"))  #: its electron fraction
    central_lepton_fraction: Values = field(metadata=dataset("1", "step"))
    """The same, counting the neutrinos too."""
    central_entropy: Values = field(metadata=dataset("k/baryon", "step"))  #: its entropy
    central_lapse: Values = field(metadata=dataset("1", "step"))  #: its lapse, α
    shock_radius: Values = field(metadata=dataset("km", "step"))  #: zero with no shock
    shock_mass: Values = field(metadata=dataset("Msun", "step"))  #: the rest mass inside it
    shell_radius: Values = field(metadata=dataset("km", "step", "shell"))
    """The radii of the shells that enclose `shell_mass`."""
    shell_mass: Values = field(metadata=dataset("Msun", "shell"))  #: rest masses

    luminosity: Values = field(metadata=dataset("erg/s", "step", "species"))
    """What a distant observer would see of the energy that passes `neutrinos.radius`. For the
    heavy neutrinos, it is that of one kind."""
    number_luminosity: Values = field(metadata=dataset("1/s", "step", "species"))
    """The same for the number of neutrinos."""
    mean_energy: Values = field(metadata=dataset("MeV", "step", "species"))
    """The mean energy of those neutrinos."""
    f: Values = field(metadata=dataset("1", "zone", "species", "group", "angle"))
    """The last occupation, in the matter's frame."""
    energy: Values = field(metadata=dataset("MeV", "group"))  #: the groups' centres
    energy_edges: Values = field(metadata=dataset("MeV", "group + 1"))  #: the groups' edges

    rest_mass: Values = field(metadata=dataset("g", "step"))
    """The total, which counts what has left the grid and so should be constant."""
    lepton_number: Values = field(metadata=dataset("1", "step"))  #: the total, likewise
    total_energy: Values = field(metadata=dataset("erg", "step"))  #: the total, likewise
    newton_iterations: Values = field(metadata=dataset("1", "step"))  #: in each step
    linear_iterations: Values = field(metadata=dataset("1", "step"))  #: in each step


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
