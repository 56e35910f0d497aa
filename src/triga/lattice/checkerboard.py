"""A rank's spinor fields, with the sites of each parity apart, as `hopping` wants them."""

from typing import Any

import numpy as np

import triga as tg
from triga import mpi
from triga.lattice import hopping
from triga.lattice.geometry import Block, Lattice
from triga.lattice.hopping import REALS, Order
from triga.lattice.links import TIME

EVEN, ODD = 0, 1

# The best band and brick of an `Order`.
CPU_ORDER = 16, (1, 1, 1)  # each line's neighbours follow those of the last
GPU_ORDER = 8, (2, 2, 2)


class Checkerboard:
    def __init__(self, lattice: Lattice) -> None:
        self.lattice, block = lattice, lattice.block
        self.sites = block.extent[TIME] // 2  # in a line
        self.order = fitting_order(block)
        # The grid's last axis is a line's sites if time is cut, and otherwise all of its reals.
        cells = *lattice.dims[:TIME], lattice.dims[TIME] // 2 * (1 if block.halo[TIME] else REALS)
        self.grid = mpi.Grid(cells, block.halo, True, lattice.comm, ranks=lattice.ranks)
        length = REALS * (self.sites + 2 * block.halo[TIME])
        self.shape = *self.grid.local_shape[:TIME], length  # of a field of one parity
        self._without_halos = block._replace(halo=(0, 0, 0, 0))

    def spinors(self, real: np.dtype[Any]) -> tg.Array:
        """A field on the sites of both parities."""
        return tg.zeros((2, *self.shape), real)

    def own(self, psi: tg.Array) -> tg.Array:
        """A view of a field without its halos, whose rows are as long as they can be."""
        *space, in_time = self.grid.interior
        if not any(self.grid.halo):
            return psi.reshape(-1)
        if not self.grid.halo[TIME]:
            return psi[..., *space, in_time]
        return psi.reshape(*psi.shape[:-1], REALS, -1)[..., *space, :, in_time]

    def pack(self, packed: tg.Array, psi: Any) -> None:
        """From `psi[colour, spin, x, y, z, t]`, which has no halos."""
        hopping.pack_spinors(self._by_spin(packed), psi, self._without_halos)

    def unpack(self, psi: Any, packed: tg.Array) -> None:
        hopping.unpack_spinors(psi, self._by_spin(packed), self._without_halos)

    def _by_spin(self, packed: tg.Array) -> tg.Array:
        *space, in_time = self.grid.interior
        return packed.reshape(*packed.shape[:-1], 4, 3, 2, -1)[:, *space, ..., in_time]


def fitting_order(block: Block) -> Order:
    """The nearest to the devices' best whose bands and bricks divide a rank's part.

    A part with halos has no bricks, so that the rim, which waits for those, is thin.
    """
    widest, brick = GPU_ORDER if any(device.is_gpu for device in tg.hardware()) else CPU_ORDER
    nx, ny, nz, _ = block.extent
    band = max(n for n in range(1, widest + 1) if ny % n == 0)
    has_bricks = not any(block.halo[:TIME]) and not np.mod((nx, band, nz), brick).any()
    return Order((nx, ny, nz), band, brick if has_bricks else (1, 1, 1))
