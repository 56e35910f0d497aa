"""The lattice, and how it is cut among MPI ranks.

Any axis may be cut. Time runs along memory, and so along the lanes of a vector, which whole lines
of it fill best. So it is cut only where that saves much, or where space alone does not divide.
"""

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from rich import filesize

import triga as tg
from triga import mpi

Four: TypeAlias = tuple[int, int, int, int]  # in the order x, y, z, t

LONGEST_EXTENT = 4096
FACE_COSTS = 1, 1, 1, 4  # for each site: those of a face across time lie apart in memory
LINK_BYTES = 9 * np.dtype(np.complex128).itemsize


class Block(NamedTuple):
    """A rank's part of the lattice, as kernels see it. Fields end in `[x, y, z, t]`, with halos."""

    dims: Four  # of the whole lattice
    origin: Four  # of this part in the whole
    extent: Four
    halo: Four


class Lattice:
    def __init__(self, dims: Sequence[int], comm: Any = None) -> None:
        self.dims = check_dims(dims)
        self.volume = math.prod(self.dims)
        self.comm = mpi.world() if comm is None else comm
        self.ranks = cut(self.dims, self.comm.size)
        halo = [int(ranks > 1) for ranks in self.ranks]
        self.grid = mpi.Grid(self.dims, halo, True, self.comm, ranks=self.ranks)
        self.slices = self.grid.slices[::-1]  # in the order of files and of users' arrays
        origin = [part.start for part in self.grid.slices]
        extent = [part.stop - part.start for part in self.grid.slices]
        self.block = Block(self.dims, four(origin), four(extent), four(halo))
        self.shape = self.block.extent[::-1]

    def field(self, *lead: int) -> tg.Array:
        return self.grid.zeros(np.complex128, lead)

    def total(self, sums: Any) -> Any:
        """Adds up the ranks' sums, with the same bits on every rank."""
        return np.sum(self.comm.allgather(np.asarray(sums)), axis=0)

    def mean(self, sums: Any) -> Any:
        return self.total(sums) / self.volume

    def whole(self, part: NDArray[Any]) -> NDArray[Any]:
        """Joins the ranks' parts of `[t, z, y, x, ...]`, on every rank."""
        whole = np.empty((*self.dims[::-1], *part.shape[4:]), part.dtype)
        for slices, theirs in self.comm.allgather((self.slices, part)):
            whole[slices] = theirs
        return whole

    def refuse_unless_it_fits(self, bytes_per_site: int, spec: str | None = None) -> None:
        """On the device that is named, or else on the current ones."""
        devices = tg.devices(spec) if spec else tg.devices(current=True)
        device = max(devices, key=lambda each: each.free_memory)
        needed = bytes_per_site * math.prod(self.grid.local_shape)
        with mpi.together(self.comm):
            if needed > device.free_memory:
                raise MemoryError(
                    f"a lattice of {spell(self.dims)} needs {filesize.decimal(needed)} of memory"
                    f"{' on each rank' * (self.comm.size > 1)}, but {device.spec} has "
                    f"{filesize.decimal(device.free_memory)} available"
                )


class OnLattice:
    """The base of the public objects that live on a lattice, which is no part of their API."""

    _lattice: Lattice


def lattice_of(owner: OnLattice) -> Lattice:
    return owner._lattice


def check_dims(dims: Sequence[int]) -> Four:
    extents = [operator.index(extent) for extent in dims]
    if len(extents) != 4:
        raise ValueError(f"a lattice has four extents, x, y, z and t, not {len(extents)}")
    if not all(0 < extent <= LONGEST_EXTENT for extent in extents):
        raise ValueError(
            f"a lattice of {spell(extents)} is absurd: extents run from 2 to {LONGEST_EXTENT}"
        )
    if any(extent % 2 for extent in extents):
        raise ValueError(
            f"a lattice of {spell(extents)} has an odd extent, but all four must be even, "
            "for even and odd sites to alternate"
        )
    return four(extents)


def cut(dims: Four, size: int) -> Four:
    """The ranks along each axis: with the least surface, and then the longest runs in a file.

    A part has an even length of time, so that each of its lines has as many sites of each parity.
    """
    units = *dims[:3], dims[3] // 2
    choices = [[n for n in range(1, u + 1) if u % n == 0 and size % n == 0] for u in units]
    cuts = [four(each) for each in itertools.product(*choices) if math.prod(each) == size]
    if not cuts:
        raise ValueError(
            f"{size} ranks do not divide a lattice of {spell(dims)}: time is cut into even "
            f"lengths, so the number of ranks must divide {spell(units)} = {math.prod(units):,}"
        )

    def surface(ranks: Four) -> float:
        axes = zip(FACE_COSTS, ranks, dims, strict=True)
        return sum(cost * n / extent for cost, n, extent in axes if n > 1)

    return min(cuts, key=surface)


def four(values: Sequence[int]) -> Four:
    x, y, z, t = map(int, values)
    return x, y, z, t


def spell(dims: Sequence[int]) -> str:
    return "×".join(map(str, dims))
