"""What the binary formats share: sites of one size in one order, of which each rank reads its own.

x runs fastest, then y, z and t. A site holds its links along x, y, z and t, row by row. Every
checksum here is a sum of terms that know their place, so the ranks' shares add up in any order.
"""

import math
import os
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from triga import mpi
from triga.lattice.geometry import Four, Lattice, spell

Links: TypeAlias = NDArray[np.complex128]  # [mu, t, z, y, x, 3, 3]
Words: TypeAlias = NDArray[np.uint32]
Numbers: TypeAlias = NDArray[np.intp]


class Checksum(NamedTuple):
    share: Callable[[NDArray[Any], Numbers], Words]  # of some sites, given their numbers
    combine: np.ufunc


class Header(NamedTuple):
    """What a file says of itself."""

    format: str
    dims: Four
    real: np.dtype[Any]  # with its byte order
    rows: int = 3
    offset: int = 0  # of the first site
    checksum: tuple[int, ...] | None = None
    plaquette: float | None = None
    link_trace: float | None = None
    labels: Mapping[str, str] = {}  # that say which configuration it is, by NERSC's keys or ILDG's

    @property
    def site_bytes(self) -> int:
        return 24 * self.rows * self.real.itemsize

    @property
    def data_bytes(self) -> int:
        return math.prod(self.dims) * self.site_bytes

    def check_size(self, found: int) -> None:
        if found != self.data_bytes:
            verdict = "cut short" if found < self.data_bytes else "too long"
            raise ValueError(
                f"it is {verdict}, or its dimensions are wrong: a lattice of {spell(self.dims)} "
                f"takes {self.data_bytes:,} bytes, but the size of its data is {max(found, 0):,}"
            )


def words_of(sites: NDArray[Any]) -> Words:
    return sites.view(sites.dtype.byteorder + "u4").astype(np.uint32)


def rotated_sums(words: Words, numbers: Numbers) -> Words:
    """The XOR of the words, each turned left by its number modulo 29; and the same modulo 31."""
    shifted = (words.astype(np.uint64) << (numbers % m).astype(np.uint64) for m in (29, 31))
    wide = np.array([np.bitwise_xor.reduce(each, axis=None) for each in shifted])
    return np.asarray(wide ^ (wide >> np.uint64(32))).astype(np.uint32)


def sum_of_words(sites: NDArray[Any], _: Numbers) -> Words:
    return np.array([words_of(sites).sum(dtype=np.uint32)])


def rotated_words(sites: NDArray[Any], numbers: Numbers) -> Words:
    return rotated_sums(words_of(sites), 72 * numbers[:, None] + np.arange(72))


def rotated_crcs(sites: NDArray[Any], numbers: Numbers) -> Words:
    return rotated_sums(np.fromiter(map(zlib.crc32, sites), np.uint32), numbers)


NERSC = Checksum(sum_of_words, np.add)
MILC = Checksum(rotated_words, np.bitwise_xor)
SCIDAC = Checksum(rotated_crcs, np.bitwise_xor)


def spell_checksum(words: tuple[int, ...]) -> str:
    return " ".join(f"{word:08x}" for word in words)


def site_numbers(lattice: Lattice, t: int) -> Numbers:
    """The places in a file of this rank's sites at its `t`th time."""
    (nx, ny, nz, _), (z, y, x) = lattice.dims, np.ogrid[lattice.slices[1:]]
    return np.ravel((((lattice.slices[0].start + t) * nz + z) * ny + y) * nx + x)


def runs(header: Header, numbers: Numbers, sites: NDArray[Any]) -> Iterator[tuple[int, memoryview]]:
    """Each stretch of these sites that lies together in the file, with its offset there."""
    breaks = np.flatnonzero(np.diff(numbers) != 1) + 1
    for first, run in zip(numbers[[0, *breaks]], np.split(sites, breaks), strict=True):
        yield header.offset + int(first) * header.site_bytes, run.view(np.uint8).reshape(-1).data


def total(checksum: Checksum, shares: list[Words], lattice: Lattice) -> tuple[int, ...]:
    everyone = np.concatenate(lattice.comm.allgather(np.array(shares)))
    return tuple(checksum.combine.reduce(everyone, dtype=np.uint32).tolist())


def read_links(path: Path, header: Header, checksum: Checksum, lattice: Lattice) -> Links:
    """This rank's part. If the header has a checksum, the file must agree with it."""
    links, shares = np.empty((4, *lattice.shape, 3, 3), np.complex128), []
    with (
        mpi.together(lattice.comm),
        path.open("rb", buffering=0) as file,
        np.errstate(all="ignore"),
    ):
        for t in range(lattice.shape[0]):
            numbers = site_numbers(lattice, t)
            sites = np.empty((len(numbers), 24 * header.rows), header.real)
            for offset, run in runs(header, numbers, sites):
                fill(run, file, offset)
            shares += [checksum.share(sites, numbers)] if header.checksum else []
            links[:, t] = as_links(sites, lattice)
    if header.checksum and (found := total(checksum, shares, lattice)) != header.checksum:
        raise ValueError(
            f"its checksum is given as {spell_checksum(header.checksum)}, but its data sum to "
            f"{spell_checksum(found)}: the file is damaged"
        )
    return links


def fill(run: memoryview, file: BinaryIO, offset: int) -> None:
    while run:
        count = os.preadv(file.fileno(), [run], offset)
        if count == 0:
            raise ValueError("it was cut short while it was being read")
        run, offset = run[count:], offset + count


def as_links(sites: NDArray[Any], lattice: Lattice) -> Links:
    """One time slice, with any missing row rebuilt."""
    u = sites.astype(np.float64).view(np.complex128).reshape(*lattice.shape[1:], 4, -1, 3)
    if u.shape[-2] == 2:
        u = np.concatenate([u, np.cross(u[..., :1, :], u[..., 1:, :]).conj()], axis=-2)
    return np.moveaxis(u, -3, 0)


def write_links(
    path: Path,
    header: Header,
    checksum: Checksum,
    lattice: Lattice,
    links: NDArray[Any],
    frame: Callable[[Header], tuple[bytes, bytes]],
) -> None:
    """Each rank writes its own sites, and rank 0 what stands around them.

    `frame` gives what stands before and after the sites. Their lengths must not depend on the
    header's checksum, which is known last.
    """
    header = header._replace(offset=len(frame(header._replace(checksum=(0, 0)))[0]))
    end, shares = header.offset + header.data_bytes, []

    def pieces() -> Iterator[tuple[int, memoryview]]:
        for t in range(lattice.shape[0]):
            numbers, sites = site_numbers(lattice, t), as_sites(links[:, t], header)
            shares.append(checksum.share(sites, numbers))
            yield from runs(header, numbers, sites)

    with mpi.replacing(path, lattice.comm) as draft:
        if draft.file:
            draft.file.truncate(end)
        draft.write(pieces())
        head, tail = frame(header._replace(checksum=total(checksum, shares, lattice)))
        if draft.file:
            for offset, part in ((0, head), (end, tail)):
                draft.file.seek(offset)
                draft.file.write(part)


def as_sites(links: NDArray[Any], header: Header) -> NDArray[Any]:
    """One time slice, with a row of reals for each site."""
    stored = np.moveaxis(links[..., : header.rows, :], 0, -3)
    reals = np.ascontiguousarray(stored, np.complex128).view(np.float64)
    return reals.astype(header.real).reshape(-1, 24 * header.rows)
