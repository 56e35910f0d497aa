"""The sea quarks' share of a step: a noisy source, a solve, and the drift that follows."""

import numpy as np

import triga as tg
from triga.lattice.checkerboard import Checkerboard
from triga.lattice.dirac import Dirac, Inverter
from triga.lattice.geometry import Lattice
from triga.lattice.langevin import kernels
from triga.lattice.langevin.settings import Settings


class Quarks:
    def __init__(self, lattice: Lattice, settings: Settings) -> None:
        self._lattice, self._settings = lattice, settings
        quark, real = settings.quark(), np.dtype(np.float64)
        self._board = Checkerboard(lattice)
        self._dirac = Dirac(self._board, quark, real, complexified=True)
        self._inverter = Inverter(self._dirac, "cg")
        self._source, self._solution = self._board.spinors(real), self._board.spinors(real)

        weights = np.ones((4, max(lattice.dims)))
        for mu, extent in enumerate(lattice.dims):
            weights[mu, :extent] = quark.weights(mu, extent).real
        xi, psi = lattice.field(3, 4), lattice.field(3, 4)
        self.sea = kernels.Sea(xi, psi, tg.array(weights), settings.kappa, settings.flavours)

    def add_drift(self, drift: tg.Array, log: kernels.Log, u: tg.Array) -> None:
        kernels.draw_sources(self.sea.xi, log, self._lattice.block, self._settings.seed)
        self.solve(u)
        kernels.add_quark_drift(drift, log, u, self.sea, self._lattice.block)

    def solve(self, u: tg.Array) -> None:
        """Sets ψ to D⁻¹ ξ, and fills the halos of both."""
        grid, sea = self._lattice.grid, self.sea
        self._dirac.set_links(u)
        self._board.pack(self._source, sea.xi[..., *grid.interior])
        self._inverter.solve(self._solution, self._source, self._settings.tol)
        self._board.unpack(sea.psi[..., *grid.interior], self._solution)
        grid.exchange(sea.xi, sea.psi, corners=False)
