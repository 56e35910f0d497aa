"""The Grid Data Format, an HDF5 file that `yt.load` opens. Each rank's block is a grid in it."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from triga.files import replacing
from triga.hydro.block import Band
from triga.hydro.deck import Deck
from triga.hydro.keys import PERIODIC, SIDES, WALL
from triga.hydro.vtk import Piece

# yt takes a code unit for that of cgs, unless it is given a `units_override`.
UNITS = {
    "density": "code_mass/code_length**3",
    "velocity_x": "code_length/code_time",
    "velocity_y": "code_length/code_time",
    "velocity_z": "code_length/code_time",
    "pressure": "code_mass/(code_length*code_time**2)",
}
BOUNDARY_CODES, OPEN = {PERIODIC: 0, WALL: 1}, 2


@contextlib.contextmanager
def created(path: Path, t: float) -> Iterator[Any]:
    import h5py

    with replacing(path) as file, h5py.File(file, "w") as hdf:
        hdf.attrs["t"] = t
        yield hdf


def put_fields(group: Any, fields: Mapping[str, Band]) -> None:
    for name, values in fields.items():
        group[name] = values[None]
    # yt needs this for its kinetic energy. Being never written, it reads as zero and takes no room.
    group.create_dataset("velocity_z", group["density"].shape, group["density"].dtype)


def write_piece(path: Path, fields: Mapping[str, Band], t: float) -> None:
    """One rank's fields, which a file for all the ranks links to."""
    with created(path, t) as hdf:
        put_fields(hdf, fields)


def write(
    path: Path, grids: Sequence[tuple[str | Mapping[str, Band], Piece]], deck: Deck, t: float
) -> None:
    """Each grid has its fields, or else the name of the file beside this one that holds them."""
    import h5py

    with created(path, t) as hdf:
        hdf.create_group("gridded_data_format").attrs.update(
            format_version=1.0, data_software="triga hydro"
        )
        hdf.create_group("simulation_parameters").attrs.update(parameters(deck, t))
        hdf.create_group("particle_types")
        for name in [*UNITS, *deck.tracers]:
            hdf.create_group(f"field_types/{name}").attrs.update(
                field_name=name, field_units=np.bytes_(UNITS.get(name, "")), staggering=0
            )
        hdf["grid_left_index"] = [(columns.start, rows.start, 0) for _, (rows, columns) in grids]
        hdf["grid_dimensions"] = [(len(columns), len(rows), 1) for _, (rows, columns) in grids]
        hdf["grid_level"] = np.zeros(len(grids), int)
        hdf["grid_parent_id"] = np.full(len(grids), -1)
        hdf["grid_particle_count"] = np.zeros((len(grids), 1), int)
        for number, (contents, _) in enumerate(grids):
            if isinstance(contents, str):
                hdf[f"data/grid_{number:010}"] = h5py.ExternalLink(contents, "/")
            else:
                put_fields(hdf.create_group(f"data/grid_{number:010}"), contents)


def parameters(deck: Deck, t: float) -> dict[str, Any]:
    """The box is a unit of length deep, so that yt's masses are those of `Simulation.totals`."""
    sides = [BOUNDARY_CODES.get(deck.boundary(side), OPEN) for pair in SIDES for side in pair]
    return {
        "dimensionality": 2,
        "domain_dimensions": (deck.nx, deck.ny, 1),
        "domain_left_edge": (0.0, 0.0, 0.0),
        "domain_right_edge": (deck.width, deck.height, 1.0),
        "boundary_conditions": (*sides, 0, 0),
        "current_time": t,
        "unique_identifier": f"{deck.nx}x{deck.ny}@{t!r}",
        "gamma": deck.gamma,
        "field_ordering": 1,  # x varies fastest
        "refine_by": 2,
        "num_ghost_zones": 0,
        "cosmological_simulation": 0,
    }


def read_time(path: Path) -> float | None:
    """The time of a file, if this module wrote it."""
    import h5py

    with contextlib.suppress(OSError, KeyError), h5py.File(path, "r") as hdf:
        return float(hdf.attrs["t"])
    return None
