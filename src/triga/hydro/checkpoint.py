"""Checkpoints: one HDF5 file with the whole grid, which any number of ranks can write or read.

Rank 0 has HDF5 lay out the file, with the cells as one contiguous array. Then every rank writes its
own block there, with no help from HDF5. Every rank also reads its own, and checks its share.
"""

import contextlib
import functools
import json
import math
import os
import warnings
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

import triga as tg
from triga import mpi
from triga.hydro.block import Band, Block
from triga.hydro.checksums import Crc
from triga.hydro.deck import BEST_METHOD, KEYS, RUN_KEYS, Deck, make_deck, name_of, spelling
from triga.hydro.initial import Region
from triga.hydro.namelist import Assignment
from triga.hydro.solver import Moment, Solver
from triga.hydro.units import Units

FORMAT, FORMAT_VERSION = b"triga hydro checkpoint", 3
HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
SUPERBLOCK_BYTES = 48
HDF5_VERSIONS = ("v110", "v110")  # from this one on, HDF5 has checksums on its own records
# A restart may change these, as the advice after a blow-up suggests. The others are the problem.
METHOD_KEYS = [
    *["courant_factor", "riemann", "niter_riemann", "iorder", "slope_type", "scheme"],
    *["safeguards", "smallr", "smallc", "dtmax"],
]


def write(path: Path, solver: Solver) -> None:
    """Replaces the file at `path` in one move, once the new one is whole and on the disk."""
    solver.require_sound()
    deck, block, moment = solver.deck, solver.block, Moment(solver.t, solver.dt, solver.nstep)
    settings = json.dumps({**deck.settings, "units": solver.units}).encode()
    crc = Crc(bytes_of_cells(deck), header_crc(settings, moment), block.comm)

    def pieces(start: int) -> Iterator[tuple[int, memoryview]]:
        for rows, region in block.bands():
            for offset, piece in runs(solver.u[:, rows].numpy(), region, deck):
                crc.add(offset, piece)
                yield start + offset, piece

    with mpi.replacing(path, block.comm) as draft, contextlib.ExitStack() as closing:
        with mpi.together(block.comm):
            hdf = closing.enter_context(laid_out(draft.file, deck)) if draft.file else None
        draft.write(pieces(block.comm.bcast(hdf and hdf["u"].id.get_offset())))
        total = crc.total()
        if hdf:
            hdf.attrs.update(moment._asdict(), format_version=FORMAT_VERSION, crc32=total)
            hdf.attrs.update(format=np.bytes_(FORMAT), settings=np.bytes_(settings))


@contextlib.contextmanager
def laid_out(file: BinaryIO, deck: Deck) -> Iterator[Any]:
    """A new HDF5 file that has room for the cells, and will never write to that room itself."""
    import h5py

    early = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    early.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    with h5py.File(file, "w", libver=HDF5_VERSIONS) as hdf:
        hdf.create_dataset("u", deck.shape, deck.dtype, dcpl=early, fill_time="never")
        hdf.flush()
        yield hdf


@dataclass(frozen=True)
class Checkpoint:
    """A file whose header has been read. Its checksum is tested as its cells are."""

    path: Path
    comm: Any
    settings: list[Assignment]
    functions: dict[str, str]  # their names, by key
    moment: Moment
    units: Units | None
    header_crc: int
    crc: int

    @classmethod
    def open(cls, path: str | os.PathLike[str], comm: Any = None) -> "Checkpoint":
        comm = mpi.world() if comm is None else comm
        with mpi.together(comm):
            header = read_header(Path(path)) if comm.rank == 0 else None
        return cls(Path(path), comm, *comm.bcast(header))

    def deck(self, overrides: Mapping[str, object]) -> Deck:
        """The settings of the run that wrote it. Its functions must be given again, or unsaid."""
        self.require_functions(overrides)
        return self._deck(overrides)

    def require_functions(self, overrides: Mapping[str, object]) -> None:
        given = {key.lower() for key in overrides}
        if lacking := [f"{key}={name}" for key, name in self.functions.items() if key not in given]:
            raise ValueError(
                f"{self.path} was made with functions, which a file cannot hold. Give them again, "
                f"from Python: Simulation.load(path, {', '.join(lacking)})"
            )

    def _deck(self, overrides: Mapping[str, object]) -> Deck:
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
            return self._deck(dict.fromkeys(self.functions, lambda: None))

    def resume(self, deck: Deck) -> Solver:
        saved = vars(self._own_deck) | self.functions
        wanted = vars(deck) | {key: name_of(each) for key, each in deck.functions.items()}
        changes = {
            key: f"{key} = {saved[key]}, not {wanted[key]}"
            for key in KEYS
            if key not in RUN_KEYS and saved[key] != wanted[key]
        }
        free = {*METHOD_KEYS, *self.functions, *deck.functions}
        if clashes := [change for key, change in changes.items() if key not in free]:
            raise ValueError(f"{self.path} does not match this run: it has {'; '.join(clashes)}")
        if changes:
            warnings.warn(f"{self.path} was made with {'; '.join(changes.values())}", stacklevel=3)
        # The length that was chosen for a pair of steps took no account of a new function or limit.
        is_stale = changes.keys() & {"dtmax", *deck.functions}
        moment = self.moment._replace(dt=0.0) if is_stale else self.moment
        return Solver(deck, self._fill, moment, self.comm, self.units)

    def _fill(self, u: tg.Array, block: Block, deck: Deck) -> None:
        crc = Crc(bytes_of_cells(deck), self.header_crc, self.comm)
        with mpi.together(self.comm):
            with reading(self.path) as hdf:
                is_the_same = hdf.attrs["crc32"] == self.crc
                for rows, region in block.bands() if is_the_same else ():
                    u[:, rows] = band = hdf["u"][:, *region]
                    for offset, piece in runs(band, region, deck):
                        crc.add(offset, piece)
            if not is_the_same:
                raise ValueError(f"{self.path} was replaced while it was being read")
        if crc.total() != self.crc:
            raise ValueError(f"{self.path} is corrupt: its checksum is wrong")


def read_header(
    path: Path,
) -> tuple[list[Assignment], dict[str, str], Moment, Units | None, int, int]:
    with reading(path) as hdf:
        header = {name: hdf.attrs[name] for name in hdf.attrs}
    if not np.array_equal(header.get("format", b""), FORMAT):
        raise ValueError(f"{path} is an HDF5 file, but not a checkpoint of triga hydro")
    if (version := str(header.get("format_version"))) not in ("1", "2", str(FORMAT_VERSION)):
        known = f"this Triga reads up to {FORMAT_VERSION}"
        raise ValueError(f"{path} has format version {version}; {known}")

    with reading(path) as hdf:
        moment = Moment(float(header["t"]), float(header["dt"]), int(header["nstep"]))
        values, u = json.loads(header["settings"]), hdf["u"]
        if version == "1":
            values = {"safeguards": False, "units": None, **values}
        scales = values.pop("units")
        units = scales and Units(*scales)
        functions = {key: str(x["function"]) for key, x in values.items() if isinstance(x, dict)}
        settings = [
            Assignment(key, spelling(value), str(path))
            for key, value in values.items()
            if value is not None and key not in functions
        ]
        shape = 4 + len(values.get("tracers", ())), values["ny"], values["nx"]
        if (u.shape, u.dtype.name) != (shape, values["dtype"]) or u.nbytes > path.stat().st_size:
            raise ValueError("its cells are not those that its settings describe")
        crcs = header_crc(bytes(header["settings"]), moment), int(header["crc32"])
    return settings, functions, moment, units, *crcs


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


def bytes_of_cells(deck: Deck) -> int:
    return math.prod(deck.shape) * np.dtype(deck.dtype).itemsize


def runs(band: Band, region: Region, deck: Deck) -> Iterator[tuple[int, memoryview]]:
    """Each stretch of a band that lies together in the file, with its offset among the cells."""
    rows, columns = region
    for field, cells in enumerate(np.ascontiguousarray(band)):
        for row, run in enumerate([cells] if cells.shape[1] == deck.nx else cells, rows.start):
            yield ((field * deck.ny + row) * deck.nx + columns.start) * band.itemsize, run.data


def header_crc(settings: bytes, moment: Moment) -> int:
    return zlib.crc32(settings + repr(tuple(moment)).encode())
