"""D = 1 − κH on packed fields, and its solution by way of the even sites alone.

With M = 1 − κ² H_eo H_oe, solving D x = b comes to M x_e = b_e + κ H_eo b_o, and then
x_o = b_o + κ H_oe x_e. The residual of M is that of D.
"""

from __future__ import annotations

import cmath
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import triga as tg
from triga.lattice import hopping
from triga.lattice.checkerboard import EVEN, ODD, Checkerboard
from triga.lattice.hopping import AHEAD, BEHIND, Layout, Stencil
from triga.lattice.links import TIME, Reverse
from triga.lattice.su3 import Matrix, dagger, inverse
from triga.linalg.iterations import BiCGStab, Iteration, NormalEquations, Space
from triga.linalg.iterative import Convergence, Solver, in_single_precision

METHODS = "cg", "bicgstab"


@dataclass(frozen=True)
class Quark:
    """The parameters of D."""

    kappa: float
    boundary: Sequence[complex] = (1, 1, 1, -1)  # along x, y, z and t
    mu: complex = 0.0

    def __post_init__(self) -> None:
        if not abs(self.kappa) < 1e3 or np.iscomplexobj(self.kappa):
            raise ValueError(f"kappa must be a real number, usually near 0.13, not {self.kappa}")
        if not abs(self.mu) < 50:
            raise ValueError(f"the chemical potential is in lattice units, and cannot be {self.mu}")
        if np.shape(self.boundary) != (4,) or not np.allclose(np.abs(self.boundary), 1, 1e-6):
            raise ValueError(
                "the boundary takes four phases of modulus one, for x, y, z and t, as in "
                f"(1, 1, 1, -1); not {self.boundary}"
            )

    def weights(self, mu: int, extent: int) -> NDArray[np.complex128]:
        """What multiplies the link that leads from each slice to the next."""
        weights = np.full(extent, cmath.exp(self.mu) if mu == TIME else 1, np.complex128)
        weights[-1] *= self.boundary[mu]
        return weights


def unchanged(a: Matrix) -> Matrix:
    return a


def inverse_of_dagger(a: Matrix) -> Matrix:
    return inverse(dagger(a))


class Dirac:
    """The operator in one precision. `set_links` must come before any use.

    D† is γ₅ D γ₅ with every link, its weight included, replaced by the inverse of its adjoint. In
    SU(3) that leaves the links as they are, and only a `complexified` operator stores a second set.
    """

    def __init__(
        self,
        board: Checkerboard,
        quark: Quark,
        real: np.dtype[Any],
        link_rows: int = 3,
        *,
        complexified: bool = False,
    ) -> None:
        self.board, self.kappa, self.real = board, float(quark.kappa), real
        self.layout = Layout(board.sites, board.lattice.block.halo, link_rows)
        shape = 2, *board.lattice.block.extent[:TIME], 8 * 6 * link_rows * board.sites
        links = tg.empty(shape, real)
        adjoint_links = tg.empty(shape, real) if complexified else links
        self._packing: list[tuple[tg.Array, Reverse, Reverse]] = (
            [(links, unchanged, inverse), (adjoint_links, inverse_of_dagger, dagger)]
            if complexified
            else [(links, unchanged, dagger)]
        )
        weights = [quark.weights(mu, extent) for mu, extent in enumerate(board.lattice.dims)]
        self._stencils = (
            self._make_stencils(links, weights, swap=0),
            self._make_stencils(adjoint_links, [1 / each.conj() for each in weights], swap=1),
        )
        self._odd = tg.zeros(board.shape, real)

    def _make_stencils(
        self, links: tg.Array, weights: list[NDArray[Any]], swap: int
    ) -> list[Stencil]:
        board, block = self.board, self.board.lattice.block
        is_real = not any(each.imag.any() for each in weights)  # which saves a tenth of the work
        dtype = self.real if is_real else np.result_type(self.real, np.complex64)
        sides = np.zeros((4, max(block.extent), 2), dtype)
        for mu, (ahead, own) in enumerate(zip(weights, board.lattice.grid.slices, strict=True)):
            ahead, both = ahead.real if is_real else ahead, sides[mu, : block.extent[mu]]
            both[:, AHEAD], both[:, BEHIND] = ahead[own], 1 / np.roll(ahead, 1)[own]
        in_time = sides[TIME, : block.extent[TIME]].reshape(board.sites, 2, 2).transpose(1, 2, 0)
        shared = tg.array(sides[:TIME]), tg.array(in_time), tg.array(swap, np.int32), board.order
        return [
            Stencil(links[parity], tg.array((parity + sum(block.origin)) % 2, np.int32), *shared)
            for parity in (EVEN, ODD)
        ]

    def set_links(self, u: tg.Array) -> None:
        """From a gauge field whose halos are filled."""
        block = self.board.lattice.block
        for packed, ahead, behind in self._packing:
            hopping.pack_links(packed, u, block, ahead, behind, self.layout)

    def hop(
        self,
        parity: int,
        out: tg.Array,
        source: tg.Array,
        factor: float,
        psi: tg.Array,
        adjoint: bool = False,
        keep: float = 1.0,
    ) -> None:
        """out = keep source + factor H ψ, where `out` has this parity and ψ the other."""
        stencil, grid = self._stencils[adjoint][parity], self.board.grid
        spread = grid if grid.comm.size > 1 else None
        hopping.hop(out, keep, source, factor, psi, stencil, self.layout, spread)

    def apply(self, out: tg.Array, psi: tg.Array, adjoint: bool = False) -> None:
        for parity in (EVEN, ODD):
            self.hop(parity, out[parity], psi[parity], -self.kappa, psi[1 - parity], adjoint)

    def schur(self, out: tg.Array, even: tg.Array, adjoint: bool = False) -> None:
        """The first hop has a source that it ignores, so that one compiled kernel serves both."""
        self.hop(ODD, self._odd, out, 1.0, even, adjoint, keep=0.0)
        self.hop(EVEN, out, even, -(self.kappa**2), self._odd, adjoint)

    def iteration(self, method: str, space: Space) -> Iteration:
        if method == "bicgstab":
            return BiCGStab(space, self.schur, None)
        return NormalEquations(space, self.schur, lambda out, even: self.schur(out, even, True))


class Inverter:
    """Solves D x = b. If it has a `single`, which is D in float32, it iterates with that."""

    def __init__(self, dirac: Dirac, method: str, single: Dirac | None = None) -> None:
        if method not in METHODS:
            raise ValueError(f"the method must be {' or '.join(METHODS)}, not {method!r}")
        board = dirac.board
        self._space, even = (
            Space(shape, dirac.real, board.grid, board.own)
            for shape in ((2, *board.shape), board.shape)
        )
        cheaper = [single.iteration(method, in_single_precision(even))] if single else []
        self._solver = Solver([*cheaper, dirac.iteration(method, even)])
        self._dirac, self._source = dirac, even.zeros().whole

    def solve(
        self, x: tg.Array, b: tg.Array, tol: float | None, maxiter: int | None = None
    ) -> Convergence:
        dirac, norm = self._dirac, self._space.norm(self._space.vector(b))
        dirac.hop(EVEN, self._source, b[EVEN], dirac.kappa, b[ODD])
        try:
            return self._solver.solve(x[EVEN], self._source, tol, maxiter, norm=norm)
        finally:  # an approximation that fell short is completed too
            dirac.hop(ODD, x[ODD], b[ODD], dirac.kappa, x[EVEN])
