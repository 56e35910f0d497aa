"""The tasks on a band's panels, made of the dense solvers' routines.

Each takes whole panels and cuts out what it needs, so that a device keeps a panel in one piece.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import triga as tg
from triga.linalg import tasks
from triga.linalg.tasks import everywhere, routines

# Between SciPy's storage and a dense block of the same columns, where
# block[i, j] is slab[i - j + shift, j]. These are unchecked, as those in `linalg.kernels` are.


@tg.kernel(checked=False)
def _expand(block: NDArray[Any], slab: NDArray[Any], shift: int, conjugate: bool) -> None:
    for i, j in tg.parallel(*block.shape):
        value = slab[i - j + shift, j] if 0 <= i - j + shift < len(slab) else 0
        block[i, j] = np.conj(value) if conjugate else value


@tg.kernel(checked=False)
def _compress(slab: NDArray[Any], block: NDArray[Any], shift: int, conjugate: bool) -> None:
    for i, j in tg.parallel(*block.shape):
        if 0 <= i - j + shift < len(slab):
            slab[i - j + shift, j] = np.conj(block[i, j]) if conjugate else block[i, j]


@tg.kernel(checked=False)
def _unswap_rows(x: NDArray[Any], swaps: NDArray[Any]) -> None:
    for j in tg.parallel(x.shape[1]):
        for i in range(len(swaps) - 1, -1, -1):
            other = swaps[i] - 1
            if i < other < len(x):
                x[i, j], x[other, j] = x[other, j], x[i, j]


@everywhere()
def expand(panel: tg.InOut, slab: tg.In, rows: slice, shift: int, adjoint: bool) -> None:
    """Fill some rows of a panel. With `adjoint`, they mirror the slab's columns."""
    _expand(panel[rows].T if adjoint else panel[rows], slab, shift, adjoint)


@everywhere()
def compress(slab: tg.InOut, panel: tg.In, rows: slice, shift: int, adjoint: bool) -> None:
    """The reverse of `expand`."""
    _compress(slab, panel[rows].T if adjoint else panel[rows], shift, adjoint)


# Cholesky's two.


@everywhere(priority=2)
def factor_positive(panel: tg.InOut, info: tg.Out, rows: slice) -> None:
    tasks.factor_column.py_func(panel[rows], info)


@everywhere()
def update(later: tg.InOut, panel: tg.In, rows: slice) -> None:
    """Take a factored panel out of a later one. `rows` are those of it that the two share."""
    shared = panel[rows]
    tasks.update_column.py_func(later[: len(shared), : len(shared)], shared)


update_next = everywhere(priority=1)(update.py_func)


# LU's two.


@everywhere(priority=2)
def factor_general(panel: tg.InOut, swaps: tg.Out, diagonal: tg.Out, rows: slice) -> None:
    blas = routines(panel)
    blas.getrf(panel[rows], swaps)
    blas.read_diagonal(diagonal, panel[rows][: len(diagonal)])


@everywhere()
def eliminate(later: tg.InOut, panel: tg.In, swaps: tg.In, its_rows: slice, rows: slice) -> None:
    """Do to `its_rows` of a later panel what factoring this one did to its own `rows`."""
    blas, a, factor, width = routines(later), later[its_rows], panel[rows], panel.shape[1]
    blas.swap_rows(a, swaps)
    if isinstance(a, np.ndarray):  # a GPU would have to be waited for
        # Much of the room for fill stays empty, and all of it if no rows are swapped.
        if not (used := np.flatnonzero(a[:width].any(axis=0))).size:
            return
        a = a[:, : used[-1] + 1]
    blas.trsm(a[:width], factor[:width], lower=True, unit=True)
    if len(a) > width:
        blas.gemm(a[width:], factor[width:], a[:width], -1.0)


eliminate_next = everywhere(priority=1)(eliminate.py_func)


# Substitution.


@everywhere()
def substitute(
    x: tg.InOut, panel: tg.In, rows: slice, lower: bool, unit: bool, adjoint: bool
) -> None:
    """One step of a solve with a triangular band, of which these rows of the panel are part.

    They are a triangle and a rectangle, which is below it if `lower` and otherwise above.
    """
    blas, part, width = routines(x), panel[rows], panel.shape[1]
    cut = width if lower else len(part) - width
    own, others = (slice(cut), slice(cut, None))[:: 1 if lower else -1]
    if adjoint and len(part) > width:
        blas.gemm(x[own], part[others].T, x[others], -1.0, conjugate_a=True)
    triangle = part[own].T if adjoint else part[own]
    blas.trsm(x[own], triangle, lower=lower != adjoint, unit=unit, conjugate=adjoint)
    if not adjoint and len(part) > width:
        blas.gemm(x[others], part[others], x[own], -1.0)


@everywhere()
def swap_and_substitute(
    x: tg.InOut, panel: tg.In, swaps: tg.In, rows: slice, adjoint: bool
) -> None:
    """The same for LU's lower factor, whose swaps come between its panels."""
    if not adjoint:
        routines(x).swap_rows(x, swaps)
    substitute.py_func(x, panel, rows, True, True, adjoint)
    if adjoint:
        _unswap_rows(x, swaps)
