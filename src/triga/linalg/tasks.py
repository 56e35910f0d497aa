"""What the algorithms do to tiles.

A task has one body for all devices, which hands the work to the routines of whichever it finds
itself on. None waits for a device, so none can raise for a bad pivot: it writes that to an array.
"""

from collections.abc import Callable

import numpy as np

import triga as tg
from triga.linalg import moves
from triga.linalg.on_host import HOST
from triga.linalg.portable import PORTABLE, Routines, Tile


def routines(tile: Tile) -> Routines:
    if isinstance(tile, np.ndarray):
        return HOST
    if tile.buffer is not None:  # as it is only on OpenCL
        return PORTABLE
    from triga.linalg import on_cuda

    return on_cuda.for_stream(tg.stream())


def trim_workspaces() -> None:
    """Once a factorisation has ended, free what it needed beside its tiles."""
    if any(device.kind == "cuda" for device in tg.hardware()):
        from triga.linalg import on_cuda

        on_cuda.trim_workspaces()


def everywhere(priority: int = 0) -> Callable[[Callable[..., None]], tg.Task]:
    """Make a task whose body serves every device. A priority marks the critical path."""

    def make(body: Callable[..., None]) -> tg.Task:
        task = tg.task(body, priority=priority, checked=False)
        task.variant("cuda")(body)
        task.variant("opencl")(body)
        return task

    return make


# Cholesky's four, under LAPACK's names.


@everywhere(priority=2)
def potrf(a: tg.InOut, info: tg.Out) -> None:
    """a ← its lower Cholesky factor. See `Routines.potrf` for `info`."""
    routines(a).potrf(a, info)


@everywhere(priority=1)
def trsm(b: tg.InOut, factor: tg.In) -> None:
    """b ← b factor⁻ᴴ."""
    routines(b).trsm(b.T, factor, lower=True, conjugate=True)


@everywhere()
def herk(c: tg.InOut, a: tg.In) -> None:
    """c ← c - a aᴴ, in the lower triangle."""
    routines(c).herk(c, a)


@everywhere()
def gemm(c: tg.InOut, a: tg.In, b: tg.In) -> None:
    """c ← c - a bᴴ."""
    routines(c).gemm(c, a, b.T, -1.0, conjugate_b=True)


# The same for a whole column of tiles, from its diagonal down.


@everywhere(priority=2)
def factor_column(column: tg.InOut, info: tg.Out) -> None:
    width = column.shape[1]
    potrf.py_func(column[:width], info)
    if len(column) > width:
        trsm.py_func(column[width:], column[:width])


@everywhere()
def update_column(column: tg.InOut, panel: tg.In) -> None:
    beside, width = panel[len(panel) - len(column) :], column.shape[1]
    herk.py_func(column[:width], beside[:width])
    if len(column) > width:
        gemm.py_func(column[width:], beside[width:], beside[:width])


update_next_column = everywhere(priority=1)(update_column.py_func)


# LU's three.


@everywhere(priority=1)
def getrf(panel: tg.InOut, swaps: tg.Out) -> None:
    """panel ← its L and U, with partial pivoting."""
    routines(panel).getrf(panel, swaps)


@everywhere()
def eliminate(a: tg.InOut, panel: tg.In, swaps: tg.In) -> None:
    """Do to the rows of a what factoring the panel did to its own."""
    blas, width = routines(a), panel.shape[1]
    blas.swap_rows(a, swaps)
    blas.trsm(a[:width], panel[:width], lower=True, unit=True)
    blas.gemm(a[width:], panel[width:], a[:width], -1.0)


@everywhere()
def swap_rows(a: tg.InOut, swaps: tg.In) -> None:
    routines(a).swap_rows(a, swaps)


# For a matrix that is a single tile, and is copied on the way. A GPU would otherwise sit idle
# while one more task is submitted.


@everywhere(priority=2)
def potrf_into(work: tg.Out, a: tg.In, info: tg.Out) -> None:
    """The lower triangle of `work`, which is stored by columns ← the Cholesky factor of a."""
    routines(work).potrf_into(work, a, info)


@everywhere(priority=2)
def store_by_rows(work: tg.InOut) -> None:
    """work.T ← the lower triangle of `work`, with zeros above it."""
    moves.copy_lower(work.T, work)


@everywhere(priority=1)
def getrf_with_sides(system: tg.Out, a: tg.In, b: tg.In, swaps: tg.Out) -> None:
    """Eliminate in a matrix whose columns are those of a, those of b, and then random ones."""
    moves.augment(system, a, b)
    getrf.py_func(system, swaps)


# Substitution and products.


@everywhere(priority=1)
def copy(target: tg.Out, source: tg.In) -> None:
    """Quick whichever way each is stored."""
    routines(target).copy(target, source)


@everywhere(priority=1)
def divide(x: tg.InOut, triangle: tg.In, lower: bool, unit: bool, conjugate: bool) -> None:
    """x ← triangle⁻¹ x."""
    routines(x).trsm(x, triangle, lower=lower, unit=unit, conjugate=conjugate)


@everywhere()
def multiply_add(c: tg.InOut, a: tg.In, b: tg.In, alpha: float, conjugate_a: bool) -> None:
    """c ← c + alpha a b."""
    routines(c).gemm(c, a, b, alpha, conjugate_a=conjugate_a)


# Looking for faults.


@everywhere()
def read_diagonal(diagonal: tg.Out, a: tg.In) -> None:
    routines(a).read_diagonal(diagonal, a)


@everywhere()
def flag_nonfinite(flags: tg.InOut, a: tg.In, low: int, high: int) -> None:
    """Set flags[j] if some a[i, j], with low ≤ i - j ≤ high, is NaN or infinite."""
    routines(a).flag_nonfinite(flags, a, low, high)


@everywhere()
def add_magnitudes(sums: tg.InOut, a: tg.In, lower: bool) -> None:
    """Add to `sums` the 1-norms of a's rows and then of its columns, or of its lower triangle's.

    An element that is not finite counts as NaN, which tells it from a sum that overflows.
    """
    routines(a).add_magnitudes(sums[: len(a)], sums[len(a) :], a, lower)


@everywhere()
def add_column_norms(norms: tg.InOut, a: tg.In) -> None:
    """The same for the columns alone. `norms` may be longer than it need be."""
    routines(a).add_column_norms(norms[: a.shape[1]], a)


@everywhere()
def add_roots(roots: tg.InOut, a: tg.In) -> None:
    """Bring up to date the sum and the largest of the square roots of a diagonal."""
    routines(a).add_roots(roots, a)


@everywhere()
def draw_uniform(a: tg.Out, seed: int) -> None:
    """a ← independent random numbers between -1 and 1."""
    routines(a).draw_uniform(a, seed)
