"""`Gauge`, and `load`, which reads one from a file and checks it."""

from __future__ import annotations

import math
import os
import warnings
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import triga as tg
from triga.lattice import formats
from triga.lattice import links as kernels
from triga.lattice.formats.binary import Header
from triga.lattice.geometry import LINK_BYTES, Lattice, OnLattice, lattice_of, spell
from triga.lattice.polyakov import Loops

ROUNDING = 1e-4  # the farthest from SU(3) that storing a link can explain
NOISE = 0.4  # three standard deviations of a site's three plaquettes, for unrelated links
# Writers print six digits or more, and some compute them in the precision of the file.
HEADER_TOLERANCE = {4: 1e-5, 8: 1e-6}


class Summary(NamedTuple):
    spatial_plaquette: float
    temporal_plaquette: float
    link_trace: float
    distance_from_su3: float  # of the worst link

    @property
    def plaquette(self) -> float:
        return (self.spatial_plaquette + self.temporal_plaquette) / 2


class Gauge(OnLattice):
    """A field of SU(3) links: `links[mu, t, z, y, x, 3, 3]`, with `mu` in the order x, y, z, t.

    `links` is a NumPy array or a `tg.Array`. Under MPI each rank keeps its part, which `slices`
    locates, and all must make the same calls. Pass either the whole lattice on every rank, or this
    rank's part and the whole's `dims`.
    """

    def __init__(self, links: Any, dims: Sequence[int] | None = None, comm: Any = None) -> None:
        links = links if isinstance(links, tg.Array) else np.asarray(links)
        if links.ndim != 7 or links.shape[0] != 4 or links.shape[5:] != (3, 3):
            raise ValueError(f"links must have the shape (4, t, z, y, x, 3, 3), not {links.shape}")
        if links.dtype.char not in "FD":
            links = np.asarray(links, np.complex128)
        self._lattice = lattice = Lattice(links.shape[4:0:-1] if dims is None else dims, comm)
        if dims is None and lattice.comm.size > 1:
            whole = np.ascontiguousarray(links)
            if len(set(lattice.comm.allgather(zlib.crc32(whole.data)))) > 1:
                raise ValueError("the ranks have different links: if they are parts, give `dims`")
            links = whole[:, *lattice.slices].copy()
        if links.shape[1:5] != lattice.shape:
            raise ValueError(
                f"these links span {spell(links.shape[4:0:-1])} sites, but on a lattice of "
                f"{spell(lattice.dims)} this rank has {spell(lattice.block.extent)}"
            )
        self.links: Any = links  #: this rank's part, which is all of it on one rank
        self.dims = lattice.dims  #: the extents of the whole lattice: x, y, z, t
        self.slices = lattice.slices  #: this rank's part, as an index into `[t, z, y, x]`
        self._labels: Mapping[str, str] = {}  # from the file that it was read from

    def __repr__(self) -> str:
        return f"<Gauge of {spell(self.dims)}>"

    @classmethod
    def random(
        cls, dims: Sequence[int], spread: float = 1.0, seed: int = 0, comm: Any = None
    ) -> Gauge:
        """Links exp(i `spread` Σ λₐηₐ) with normal η: the unit field at 0, and hot from about 1.

        The field is the same on any number of ranks.
        """
        lattice = Lattice(dims, comm)
        lattice.refuse_unless_it_fits(4 * LINK_BYTES, "cpu")
        links = np.empty((4, *lattice.shape, 3, 3), np.complex128)
        if spread == 0:
            links[...] = np.eye(3)
        else:
            kernels.randomise(links, lattice.block, float(spread), seed)
        return cls(links, dims, comm)

    def plaquette(self) -> float:
        """The mean of Re tr P / 3 over all six planes."""
        return summary_of(self).plaquette

    def link_trace(self) -> float:
        """The mean of Re tr U / 3."""
        return summary_of(self).link_trace

    def polyakov_loop(self) -> complex:
        """The mean of tr L / 3 over space, where L is the product of the links round time."""
        Loops(self._lattice).measure(sums := tg.zeros(2, np.complex128), field_of(self))
        return complex(self._lattice.mean(sums.numpy()[0]))

    def save(
        self,
        path: str | os.PathLike[str],
        format: str | None = None,
        *,
        precision: int = 64,
        rows: int = 3,
    ) -> None:
        """Writes a "nersc" or "ildg" file, whole or not at all. NERSC can store just two `rows`.

        With no `format`, a name that ends in .ildg or .lime gets ILDG, and any other NERSC.
        """
        format = formats.format_for(Path(path), format, precision, rows)
        header = Header(
            format, self.dims, np.dtype(f">f{precision // 8}"), rows, labels=self._labels
        )
        summary = summary_of(self)
        if not math.isfinite(summary.distance_from_su3):
            raise ValueError("the links hold NaN or infinity")
        if rows == 2 and summary.distance_from_su3 > ROUNDING:
            raise ValueError("these links are not in SU(3), so two rows cannot stand for them")
        header = header._replace(plaquette=summary.plaquette, link_trace=summary.link_trace)
        formats.write(Path(path), header, self._lattice, np.asarray(self.links))


def field_of(gauge: Gauge) -> tg.Array:
    """A copy of the links on the device, as kernels want it, with its halos filled."""
    lattice = lattice_of(gauge)
    u = lattice.field(4, 3, 3)
    kernels.arrange(u, gauge.links, lattice.block)
    lattice.grid.exchange(u)
    return u


def summary_of(gauge: Gauge, u: tg.Array | None = None) -> Summary:
    lattice, u = lattice_of(gauge), field_of(gauge) if u is None else u
    traces, worst = kernels.inspect(u, lattice.block)
    spatial, temporal, trace = lattice.mean([*kernels.sum_plaquettes(u, lattice.block), traces])
    worst = np.max(lattice.comm.allgather(worst))
    return Summary(float(spatial) / 9, float(temporal) / 9, float(trace) / 12, float(worst))


def load(
    path: str | os.PathLike[str],
    dims: Sequence[int] | None = None,
    *,
    verify: bool = True,
    comm: Any = None,
) -> Gauge:
    """Reads a NERSC, ILDG, MILC or Bridge++ text file, whichever its content shows it to be.

    `dims` is (x, y, z, t), for files that do not hold it. Unless `verify` is off, the checksum and
    the header's plaquette and link trace must agree with the links. Under MPI each rank reads its
    own part. A bad file is a `ValueError` that names the cause.
    """
    return read(Path(path), dims, verify, comm)[0]


def read(
    path: Path, dims: Sequence[int] | None, verify: bool, comm: Any = None
) -> tuple[Gauge, Header, Summary]:
    with formats.naming(path):
        header, links = formats.read(path, dims, verify, comm)
        gauge = Gauge(links, header.dims, comm)
        gauge._labels, summary = header.labels, summary_of(gauge)
        if verify:
            compare(header, summary)
    if summary.distance_from_su3 > ROUNDING:
        distance = f"{summary.distance_from_su3:.2g}"
        warnings.warn(f"{path}: not all links are in SU(3): one is {distance} away", stacklevel=3)
    if dims is not None and header.format in ("bridge", "ildg") and looks_scrambled(summary, gauge):
        warnings.warn(
            f"{path}: its plaquettes are {summary.spatial_plaquette:.4f} in space and "
            f"{summary.temporal_plaquette:.4f} in time, as if the sites were scrambled: are the "
            f"dimensions, {spell(header.dims)}, in the order x, y, z, t?",
            stacklevel=3,
        )
    return gauge, header, summary


def looks_scrambled(summary: Summary, gauge: Gauge) -> bool:
    """Extents in the wrong order join links that are strangers, whose plaquettes average zero."""
    least, most = sorted(map(abs, (summary.spatial_plaquette, summary.temporal_plaquette)))
    return least < max(NOISE / math.sqrt(math.prod(gauge.dims)), most / 4)


def compare(header: Header, summary: Summary) -> None:
    if not math.isfinite(summary.distance_from_su3):
        raise ValueError("its links hold NaN, infinity or huge numbers")
    for name, claimed, found in (
        ("plaquette", header.plaquette, summary.plaquette),
        ("link trace", header.link_trace, summary.link_trace),
    ):
        tolerance = HEADER_TOLERANCE[header.real.itemsize]
        if claimed is not None and not abs(claimed - found) <= tolerance:
            raise ValueError(
                f"its header gives the {name} as {claimed:.10g}, but its links give {found:.10g}"
            )
