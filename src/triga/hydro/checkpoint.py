"""Checkpoints: one HDF5 file with the whole grid, which any number of ranks can write or read.

Rank 0 writes it, and checks it before it is used. Then each rank reads its own block.
"""

import contextlib
import functools
import json
import os
import warnings
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

import triga as tg
from triga import mpi
from triga.files import replacing
from triga.hydro import fields
from triga.hydro.block import Band, Block, cut_rows
from triga.hydro.deck import BEST_METHOD, KEYS, RUN_KEYS, Deck, make_deck, spelling
from triga.hydro.namelist import Assignment
from triga.hydro.solver import Moment, Solver
from triga.hydro.units import Units

FORMAT, FORMAT_VERSION = b"triga hydro checkpoint", 2
HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
SUPERBLOCK_BYTES = 48
HDF5_VERSIONS = ("v110", "v110")  # from this one on, HDF5 has checksums on its own records
# A restart may change these, as the advice after a blow-up suggests. The others are the problem.
METHOD_KEYS = [
    *["courant_factor", "riemann", "niter_riemann", "iorder", "slope_type", "scheme"],
    *["safeguards", "smallr", "smallc"],
]


def write(path: Path, solver: Solver) -> None:
    """Replaces the file at `path` in one move, once the new one is whole and on the disk."""
    import h5py

    solver.require_sound()
    deck, moment = solver.deck, Moment(solver.t, solver.dt, solver.nstep)
    settings = json.dumps({**asdict(deck), "units": solver.units}).encode()

    def take(bands: Iterator[Band]) -> None:
        with replacing(path) as file, h5py.File(file, "w", libver=HDF5_VERSIONS) as hdf:
            u = hdf.create_dataset("u", (4, deck.ny, deck.nx), deck.dtype, fill_time="never")
            crc = header_crc(settings, moment)
            for place, band in zip(places(deck), bands, strict=True):
                u[place] = band
                crc = zlib.crc32(band.data, crc)
            hdf.attrs.update(moment._asdict(), format_version=FORMAT_VERSION, crc32=crc)
            hdf.attrs.update(format=np.bytes_(FORMAT), settings=np.bytes_(settings))

    solver.block.stream(fields.stored(solver.u), take)


@dataclass(frozen=True)
class Checkpoint:
    """A file that has been checked from end to end."""

    path: Path
    settings: list[Assignment]
    moment: Moment
    units: Units | None
    crc: int
    comm: Any

    @classmethod
    def open(cls, path: str | os.PathLike[str], comm: Any = None) -> "Checkpoint":
        comm = mpi.world() if comm is None else comm
        with mpi.together(comm):
            header = verify(Path(path)) if comm.rank == 0 else None
        settings, moment, units, crc = comm.bcast(header)
        return cls(Path(path), settings, moment, units, crc, comm)

    def deck(self, overrides: Mapping[str, object]) -> Deck:
        """The settings of the run that wrote it."""
        has_end = any(each.key == "tend" for each in self.settings)
        endless = {} if has_end else {"tend": None}  # or a named problem would bring its own
        return make_deck({**endless, **overrides}, self.settings, BEST_METHOD)

    @property
    def method(self) -> dict[str, object]:
        """What a deck that goes on from here keeps, unless it says otherwise."""
        return {key: getattr(self._own_deck, key) for key in METHOD_KEYS}

    @functools.cached_property
    def _own_deck(self) -> Deck:
        with warnings.catch_warnings(action="ignore"):
            return self.deck({})

    def resume(self, deck: Deck) -> Solver:
        saved = self._own_deck
        changes = {
            key: f"{key} = {getattr(saved, key)}, not {getattr(deck, key)}"
            for key in KEYS
            if key not in RUN_KEYS and getattr(saved, key) != getattr(deck, key)
        }
        if clashes := [change for key, change in changes.items() if key not in METHOD_KEYS]:
            raise ValueError(f"{self.path} does not match this run: it has {'; '.join(clashes)}")
        if changes:
            warnings.warn(f"{self.path} was made with {'; '.join(changes.values())}", stacklevel=3)
        return Solver(deck, self._fill, self.moment, self.comm, self.units)

    def _fill(self, u: tg.Array, block: Block, deck: Deck) -> None:
        with reading(self.path) as hdf:
            is_the_same = hdf.attrs["crc32"] == self.crc
            for rows, region in block.bands() if is_the_same else ():
                u[:, rows] = hdf["u"][:, *region]
        if not is_the_same:
            raise ValueError(f"{self.path} was replaced while it was being read")


def verify(path: Path) -> tuple[list[Assignment], Moment, Units | None, int]:
    with reading(path) as hdf:
        header = {name: hdf.attrs[name] for name in hdf.attrs}
    if not np.array_equal(header.get("format", b""), FORMAT):
        raise ValueError(f"{path} is an HDF5 file, but not a checkpoint of triga hydro")
    if (version := str(header.get("format_version"))) not in ("1", str(FORMAT_VERSION)):
        known = f"this Triga reads up to {FORMAT_VERSION}"
        raise ValueError(f"{path} has format version {version}; {known}")

    with reading(path) as hdf:
        moment = Moment(float(header["t"]), float(header["dt"]), int(header["nstep"]))
        values, u = json.loads(header["settings"]), hdf["u"]
        if version == "1":
            values = {"safeguards": False, "units": None, **values}
        scales = values.pop("units")
        units = scales and Units(*scales)
        settings = [
            Assignment(key, spelling(value), str(path))
            for key, value in values.items()
            if value is not None
        ]
        shape = 4, values["ny"], values["nx"]
        if (u.shape, u.dtype.name) != (shape, values["dtype"]) or u.nbytes > path.stat().st_size:
            raise ValueError("its cells are not those that its settings describe")
        crc = header_crc(bytes(header["settings"]), moment)
        for place in places(Deck(nx=values["nx"], ny=values["ny"])):
            crc = zlib.crc32(u[place].data, crc)
        if crc != header["crc32"]:
            raise ValueError("its checksum is wrong")
    return settings, moment, units, crc


@contextlib.contextmanager
def reading(path: Path) -> Iterator[Any]:
    """Opens a checkpoint. Whatever goes wrong with its contents is said to be the file's fault."""
    import h5py

    with path.open("rb") as file:
        start = file.read(len(HDF5_SIGNATURE))
        if not HDF5_SIGNATURE.startswith(start):
            raise ValueError(f"{path} is not a checkpoint, or is corrupt: it is not an HDF5 file")
        try:
            with h5py.File(file, "r") as hdf:
                yield hdf
        except (OSError, ValueError, LookupError, TypeError, AttributeError, RuntimeError) as error:
            size = os.fstat(file.fileno()).st_size
            if "truncated" in str(error) or size < SUPERBLOCK_BYTES:
                raise ValueError(f"{path} is cut short: it ends after {size:,} bytes") from None
            raise ValueError(f"{path} is corrupt: {error}") from None


def places(deck: Deck) -> Iterator[tuple[int, slice]]:
    """Where each band goes, in the order that `Block.stream` brings them."""
    return ((field, rows) for field in range(4) for rows in cut_rows(deck.ny, deck.nx))


def header_crc(settings: bytes, moment: Moment) -> int:
    return zlib.crc32(settings + repr(tuple(moment)).encode())
