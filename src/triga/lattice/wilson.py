"""`Wilson`: the operator as users see it, on fields in their natural order."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

import triga as tg
from triga.lattice.checkerboard import Checkerboard
from triga.lattice.dirac import Dirac, Inverter, Quark
from triga.lattice.gauge import ROUNDING, Gauge, field_of, summary_of
from triga.lattice.geometry import LINK_BYTES, OnLattice, lattice_of
from triga.lattice.hopping import REALS
from triga.linalg import ConvergenceError
from triga.linalg.iterative import Report
from triga.linalg.operands import as_array

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

SPINORS_IN_A_SOLVE = 10


class Wilson(OnLattice):
    """The Wilson-Dirac operator D = 1 − κH, on a copy of a gauge field.

    It acts on fields `psi[t, z, y, x, 4 spins, 3 colours]`. Under MPI a field is this rank's part,
    or else the whole on every rank, and so is the result.

    `boundary` holds the phase for crossing the lattice's end forwards along x, y, z and t. `mu` is
    the chemical potential: hops forward in time take e^μ, and those back e^−μ. Both may be complex.
    `dtype` sets the precision, which by default is that of the links. `reals=12` stores two rows of
    each link and rebuilds the third, which is faster, and differs from 18 by the rounding in the
    file.
    """

    def __init__(
        self,
        gauge: Gauge,
        kappa: float,
        boundary: Sequence[complex] = (1, 1, 1, -1),
        mu: complex = 0.0,
        *,
        dtype: DTypeLike | None = None,
        reals: int = 18,
    ) -> None:
        if not isinstance(gauge, Gauge):
            raise TypeError(f"Wilson takes a Gauge, not a {type(gauge).__name__}: use Gauge(links)")
        given = np.dtype(gauge.links.dtype if dtype is None else dtype)
        if given.char not in "fdFD":
            raise ValueError(f"dtype must be complex64 or complex128, or their parts; not {given}")
        if reals not in (12, 18):
            raise ValueError(f"a link is stored as 18 reals or as 12, not {reals}")
        self.gauge = gauge  #: the field that this was made from
        self.dtype = np.result_type(given, np.complex64)  #: of the results
        self._quark, self._lattice = Quark(kappa, boundary, mu), lattice_of(gauge)
        real = np.finfo(self.dtype).dtype
        packed = (8 * reals + SPINORS_IN_A_SOLVE * REALS) * real.itemsize
        self._lattice.refuse_unless_it_fits(4 * LINK_BYTES + packed)

        self._u = field_of(gauge)
        distance = summary_of(gauge, self._u).distance_from_su3
        if not math.isfinite(distance):
            raise ValueError("the links hold NaN or infinity")
        self._is_su3 = distance <= ROUNDING
        if reals == 12 and not self._is_su3:
            raise ValueError(
                f"12 reals need links in SU(3), but one is {distance:.2g} away from it"
            )
        self._board = Checkerboard(self._lattice)
        self._dirac = self._make_dirac(real, reals // 6)
        self._inverters: dict[object, Inverter] = {}

    def apply(self, psi: Any, *, adjoint: bool = False) -> Any:
        """Returns D ψ, or with `adjoint` D† ψ."""
        psi, result = self._checked("psi", psi), self._board.spinors(self._dirac.real)
        self._dirac.apply(result, self._packed(psi), bool(adjoint))
        return self._unpacked(result, psi)

    def solve(
        self,
        b: Any,
        tol: float | None = None,
        *,
        method: str = "cg",
        mixed: bool = False,
        maxiter: int | None = None,
        report: Report | None = None,
    ) -> Any:
        """An x with ‖b − D x‖ ≤ `tol` ‖b‖, or else `linalg.ConvergenceError`.

        `method` is "cg" or "bicgstab", with even-odd preconditioning. `mixed` iterates in float32,
        and corrects in float64. `tol`, `maxiter` and `report` are as in `linalg.cg`.
        """
        b, dirac = self._checked("b", b), self._dirac
        inverter = self._inverter(method, mixed and dirac.real == np.float64)
        x = self._board.spinors(dirac.real)
        try:
            convergence = inverter.solve(x, self._packed(b), tol, maxiter)
        except ConvergenceError as error:
            error.x = self._unpacked(x, b)
            raise
        if report is not None:
            report(convergence)
        return self._unpacked(x, b)

    def _make_dirac(self, real: np.dtype[Any], link_rows: int) -> Dirac:
        dirac = Dirac(self._board, self._quark, real, link_rows)
        dirac.set_links(self._u)
        return dirac

    def _inverter(self, method: str, mixed: bool) -> Inverter:
        """Only the last is kept. It holds recordings, which are for the devices of their time."""
        key = method, mixed, *(device.spec for device in tg.devices(current=True))
        if key not in self._inverters:
            self._inverters.clear()
            rows = 2 if self._is_su3 else 3
            single = self._make_dirac(np.dtype(np.float32), rows) if mixed else None
            self._inverters[key] = Inverter(self._dirac, method, single)
        return self._inverters[key]

    def _checked(self, name: str, psi: Any) -> Any:
        psi, lattice = as_array(name, psi, np.ndim(psi)), self._lattice
        shapes = dict.fromkeys((*sites, 4, 3) for sites in (lattice.dims[::-1], lattice.shape))
        if psi.shape not in shapes:
            raise ValueError(
                f"`{name}` must be [t, z, y, x, spin, colour], with the shape "
                f"{' or '.join(map(str, shapes))}, not {psi.shape}"
            )
        return psi

    def _packed(self, psi: Any) -> tg.Array:
        part = psi if psi.shape[:4] == self._lattice.shape else psi[self._lattice.slices]
        packed = self._board.spinors(self._dirac.real)
        self._board.pack(packed, tg.array(part, self.dtype).T)
        return packed

    def _unpacked(self, packed: tg.Array, like: Any) -> Any:
        result = tg.empty((*self._lattice.shape, 4, 3), self.dtype)
        self._board.unpack(result.T, packed)
        if result.shape != like.shape:
            result = tg.array(self._lattice.whole(result.numpy()))
        return result if isinstance(like, tg.Array) else result.numpy()
