"""Polyakov loops: the product of the links round time, at each point of space.

Where time is cut, each rank multiplies its own links onto what the rank ahead has made so far, and
passes that on. In the end each has the whole loop, from its own first slice. The trace does not
depend on where a loop starts, so every rank counts it for its own length of time.
"""

import numpy as np

import triga as tg
from triga import mpi
from triga.lattice.geometry import Block, Lattice
from triga.lattice.links import TIME, link, sites
from triga.lattice.su3 import Array, Matrix, inverse


def time_line(u: Array, rest: Array, block: Block, x: int, y: int, z: int) -> Matrix:
    """The product of this rank's links, and then of the `rest` if there is any."""
    product = np.eye(3, dtype=np.complex128)
    for t in sites(block)[TIME]:
        product = product @ link(u, TIME, (x, y, z, t))
    return product if rest is None else product @ rest[:, :, x, y, z]


@tg.kernel(group_size=64)
def extend_lines(lines: Array, u: Array, rest: Array, block: Block) -> None:
    for x, y, z in tg.parallel(*sites(block)[:TIME]):
        lines[:, :, x, y, z] = time_line(u, rest, block, x, y, z)


@tg.kernel(group_size=64)
def sum_loops(sums: Array, u: Array, rest: Array, block: Block) -> None:
    loop = inverse_loop = 0j
    for x, y, z in tg.parallel(*sites(block)[:TIME]):
        line = time_line(u, rest, block, x, y, z)
        loop += np.trace(line)
        inverse_loop += np.trace(inverse(line))
    share = block.extent[TIME] / 3
    sums[0], sums[1] = share * loop, share * inverse_loop


class Loops:
    def __init__(self, lattice: Lattice) -> None:
        self._block, ranks = lattice.block, lattice.ranks
        self._passes = ranks[TIME] - 1
        if self._passes:  # on a grid with one cell for each rank along time
            cells = *lattice.dims[:TIME], ranks[TIME]
            self._ring = mpi.Grid(cells, self._block.halo, True, lattice.comm, ranks=ranks)
            self._lines = self._ring.zeros(np.complex128, (3, 3))

    def measure(self, sums: tg.Array, u: tg.Array) -> None:
        """Sets two `sums` to this rank's shares of those of tr L / 3 and tr L⁻¹ / 3 over sites."""
        rest = None
        for _ in range(self._passes):
            extend_lines(self._lines[..., 1], u, rest, self._block)
            self._ring.exchange(self._lines, axes=TIME)
            rest = self._lines[..., 2]
        sum_loops(sums, u, rest, self._block)
