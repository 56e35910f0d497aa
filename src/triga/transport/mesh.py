"""Where the bins lie: zones of radius, groups of energy, and Gauss-Legendre directions."""

from typing import Any

import numpy as np

import triga as tg
from triga.transport.problem import Grid
from triga.transport.streaming import Frame, Mesh


class Bins:
    """The groups and directions of a zone, on the host. `grid` has their counts and limits."""

    def __init__(self, grid: Any, *, centroids: bool = False) -> None:
        """A group's energy is its middle, or else the mean over its states."""
        upper_edges = np.geomspace(grid.highest_energy, grid.lowest_energy, grid.groups)[::-1]
        self.energy_edges = edges = np.append(0, upper_edges)
        self.states = np.diff(edges**3) / 3
        middles = (edges[:-1] + edges[1:]) / 2
        self.energy = np.diff(edges**4) / (4 * self.states) if centroids else middles

        self.mu, weight = np.polynomial.legendre.leggauss(grid.angles)
        self.weight = weight / 2

    def mesh_with(self, area: Any, volume: Any, width: Any, *, reflects: bool = False) -> Mesh:
        mu, weight, lower_edges = self.mu, self.weight, self.energy_edges[:-1]
        alpha, beta = (np.append(0, np.cumsum(weight * x)) for x in (-2 * mu, 1 - 3 * mu**2))
        alpha[-1] = beta[-1] = 0  # and not just nearly, so that turning loses no particle
        lower_part = lower_edges**3 * (self.energy - lower_edges) / (self.energy * self.states)
        arrays = area, volume, width, self.energy, self.states, lower_part, mu, weight, alpha, beta
        return Mesh._make([*map(tg.array, arrays), reflects])


class Geometry(Bins):
    """Those, and the zones of a static star."""

    def __init__(self, grid: Grid, outer_radius: float) -> None:
        super().__init__(grid)
        sums = np.cumsum(np.geomspace(1, grid.stretch, grid.zones))
        self.faces = np.append(0, outer_radius * sums / sums[-1])
        self.radius = (self.faces[:-1] + self.faces[1:]) / 2
        self._upwind = grid.upwind

    def mesh(self, zones: slice) -> Mesh:
        """What the kernels need of some zones. `zones` counts the ghost at the centre."""
        area = np.append(self.faces**2, 0)
        volume = np.pad(np.diff(self.faces**3) / 3, 1)
        width = np.pad(np.diff(self.faces), 1) * (not self._upwind)
        return self.mesh_with(area[zones], volume[zones], width[zones])


def at_rest(rows: int) -> Frame:
    ones = {"lapse", "face_lapse", "compression", "gamma"}
    return Frame(*(tg.array(np.full(rows, float(name in ones))) for name in Frame._fields))
