"""The order in which a rank stores its lines of sites, and the tables that `hopping` reads.

Lines that border on another rank come last. The others need no halo, so they are computed while the
halo travels.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import triga as tg
from triga import mpi
from triga.lattice import hopping
from triga.lattice.geometry import Lattice

EVEN, ODD = 0, 1
SPACE = range(3)
STEPS = 1, -1  # by side
REALS = 24  # in a spinor


class Order(NamedTuple):
    """Changes the speed, and never the numbers: a line should be reread while it is in a cache."""

    band: int  # the values of y that are swept through all of x and z before the next
    brick: tuple[int, int, int]  # the lines that lie together, and so share a GPU's group


CPU_ORDER = Order(band=16, brick=(1, 1, 1))  # each line's neighbours follow those of the last
GPU_ORDER = Order(band=8, brick=(2, 2, 2))


class Face(NamedTuple):
    """Along an axis that is cut, the halo has four slabs: in, out, out and in."""

    axis: int
    slabs: slice
    outgoing: tg.Array  # the lines that fill the middle two


class Checkerboard:
    def __init__(self, lattice: Lattice) -> None:
        on_gpu = any(device.is_gpu for device in tg.devices(current=True))
        order = GPU_ORDER if on_gpu else CPU_ORDER
        self.lattice, block = lattice, lattice.block
        self.sites = block.extent[3] // 2  # in a line
        extent, halo = np.array(block.extent[:3]), np.array(block.halo[:3])
        points = np.indices(block.extent[:3]).reshape(3, -1).T
        on_edge = (((points == 0) | (points == extent - 1)) & (halo > 0)).any(axis=1)
        brick, within = np.divmod(points, order.brick)
        keys = on_edge, points[:, 1] // order.band, *brick.T, *within.T
        points = points[np.lexsort(keys[::-1])]

        self.lines, self.inner_lines = len(points), int((~on_edge).sum())
        self.positions = points + block.origin[:3]  # in the whole lattice
        starts = (self.positions.sum(axis=1) + np.array([[EVEN], [ODD]])) % 2
        self.starts = tg.array(starts, np.int32)
        self.places = tg.array(points + halo, np.int32)  # in a field with halos
        self._points = tg.array(points, np.int32)  # and in one without

        numbers = np.zeros(extent + 2 * halo, np.int32)
        numbers[*(points + halo).T] = np.arange(self.lines)
        self.faces: list[Face] = []
        self.halo_lines = 0
        for axis in np.flatnonzero(halo).tolist():
            self._add_face(axis, numbers)
        moves = np.eye(3, dtype=int)[:, None] * np.array(STEPS)[:, None]
        near = ((points + halo)[:, None, None] + moves) % numbers.shape
        self.neighbours = tg.array(numbers[*np.moveaxis(near, -1, 0)])

    def _add_face(self, axis: int, numbers: NDArray[np.int32]) -> None:
        across = list(self.lattice.grid.interior[:3])
        across[axis] = slice(None)
        layers = np.moveaxis(numbers[*across], axis, 0)
        first = self.lines + self.halo_lines
        slabs = first + np.arange(4 * layers[0].size).reshape(4, *layers[0].shape)
        layers[0], layers[-1] = slabs[0], slabs[-1]
        span = slice(self.halo_lines, self.halo_lines + slabs.size)
        self.faces.append(Face(axis, span, tg.array(layers[[1, -2]].ravel())))
        self.halo_lines += slabs.size

    def spinors(self, real: np.dtype[Any]) -> tg.Array:
        """A field on the sites of both parities: `[parity, line, ...]`."""
        return tg.zeros((2, self.lines, REALS * self.sites), real)

    def pack(self, packed: tg.Array, psi: Any) -> None:
        """From `psi[colour, spin, x, y, z, t]`, which has no halos."""
        hopping.pack_spinors(self._by_component(packed), psi, self._points, self.starts)

    def unpack(self, psi: Any, packed: tg.Array) -> None:
        hopping.unpack_spinors(psi, self._by_component(packed), self._points, self.starts)

    def _by_component(self, packed: tg.Array) -> tg.Array:
        return packed.reshape(2, self.lines, 4, 3, 2, self.sites)


class Halo:
    """The lines of other ranks that border on this one's, for fields of one precision."""

    def __init__(self, board: Checkerboard, real: np.dtype[Any]) -> None:
        self.lines = tg.zeros((board.halo_lines, REALS * board.sites), real)
        self._routes = []
        ranks, comm = board.lattice.ranks, board.lattice.comm
        for face in board.faces:
            # To the exchange, the slabs are the cells of a grid that has two on each rank.
            slabs, width = self.lines[face.slabs], [int(axis == face.axis) for axis in SPACE]
            cells = [ranks[axis] * (1 + width[axis]) for axis in SPACE]
            grid = mpi.Grid([*cells, slabs.size // 4], [*width, 0], True, comm, ranks=ranks)
            middle = slabs[len(slabs) // 4 : -len(slabs) // 4]
            self._routes.append((middle, face.outgoing, grid, slabs.reshape(grid.local_shape)))

    def fetch(self, psi: tg.Array) -> None:
        """Starts the exchange, and does not wait for it."""
        for middle, outgoing, _, _ in self._routes:
            hopping.collect(middle, psi, outgoing)
        for _, _, grid, cells in self._routes:
            grid.exchange(cells)
