"""Where the bins lie: zones of radius, groups of energy, and Gauss-Legendre directions."""

import numpy as np

import triga as tg
from triga.transport.kernels import Mesh
from triga.transport.problem import Grid


class Geometry:
    """The whole of them, on the host."""

    def __init__(self, grid: Grid, outer_radius: float) -> None:
        sums = np.cumsum(np.geomspace(1, grid.stretch, grid.zones))
        self.faces = np.append(0, outer_radius * sums / sums[-1])
        self.radius = (self.faces[:-1] + self.faces[1:]) / 2

        upper_edges = np.geomspace(grid.highest_energy, grid.lowest_energy, grid.groups)[::-1]
        self.energy_edges = np.append(0, upper_edges)
        self.energy = (self.energy_edges[:-1] + self.energy_edges[1:]) / 2

        self.mu, weight = np.polynomial.legendre.leggauss(grid.angles)
        self.weight = weight / 2
        self._upwind = grid.upwind

    def mesh(self, zones: slice) -> Mesh:
        """What the kernels need of some zones. `zones` counts the ghost at the centre."""
        alpha = np.append(0, np.cumsum(-2 * self.mu * self.weight))
        alpha[-1] = 0  # and not just nearly, so that turning loses no particle
        area = np.append(self.faces**2, 0)
        volume = np.pad(np.diff(self.faces**3) / 3, 1)
        width = np.pad(np.diff(self.faces), 1) * (not self._upwind)
        states = np.diff(self.energy_edges**3) / 3
        radial = area[zones], volume[zones], width[zones]
        return Mesh(*map(tg.array, (*radial, self.energy, states, self.mu, self.weight, alpha)))
