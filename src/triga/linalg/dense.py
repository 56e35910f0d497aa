"""The public functions. They check their arguments, and make room for their results."""

from typing import Any, Literal

import numpy as np

import triga as tg
from triga.linalg import blocks, operands, tiling
from triga.linalg.factors import LU, Cholesky, Variant
from triga.linalg.operands import Matrix
from triga.linalg.pivots import Pivots, start_screening, warn_not_finite
from triga.linalg.solving import Factors


def cholesky(
    a: Any, tile: int | None = None, overwrite: bool = False, *, variant: Variant | None = None
) -> Any:
    """The lower triangular L with L Lᴴ = a. Only the lower triangle of `a` is read.

    With `overwrite`, L is written to `a`, which is returned. `variant` is "right-looking",
    "left-looking" or "bordered"; by default, it and `tile` are chosen to suit the devices.

    Raises `numpy.linalg.LinAlgError` if `a` is not positive definite or not finite.
    """
    matrix = operands.as_square(a)
    factors = Cholesky(len(matrix), operands.common_type(matrix), tile, variant)
    return _factor(factors, matrix, a if overwrite else None)


def lu_factor(a: Any, tile: int | None = None, overwrite: bool = False) -> tuple[Any, Any]:
    """LU with partial pivoting, as `(lu, piv)` in the form of `scipy.linalg.lu_factor`.

    `lu` holds U, and below it L without its diagonal of ones. Row i was swapped with row `piv[i]`.
    With `overwrite`, `lu` is written to `a`.

    Raises `numpy.linalg.LinAlgError` if `a` is singular or not finite.
    """
    matrix = operands.as_square(a)
    factors = LU(len(matrix), operands.common_type(matrix), tile)
    lu = _factor(factors, matrix, a if overwrite else None)
    return lu, tg.array(factors.swaps()) if isinstance(lu, tg.Array) else factors.swaps()


def solve(
    a: Any, b: Any, assume_a: Literal["gen", "pos"] = "gen", *, tile: int | None = None
) -> Any:
    """The x with a x = b, where `b` is a vector or has a column for each right-hand side.

    "gen" uses LU. "pos" uses Cholesky, which takes half the time and reads only the lower triangle.

    Raises `numpy.linalg.LinAlgError` as they do, and gives a `scipy.linalg.LinAlgWarning` if the
    matrix is singular to working precision: if its estimated condition number is over 1 / ε.
    """
    if assume_a not in ("gen", "pos"):
        raise ValueError(f'assume_a must be "gen" or "pos", not {assume_a!r}')
    a = operands.as_square(a)
    b = operands.as_right_side(b, a)
    dtype = operands.common_type(a, b)
    factors = Cholesky(len(a), dtype, tile) if assume_a == "pos" else LU(len(a), dtype, tile)
    x = factors.solve(a, b)
    if not (factors.has_warned or factors.is_finite):
        warn_not_finite(x, stacklevel=2)
    return x


def solve_triangular(
    a: Any, b: Any, *, lower: bool = False, unit_diagonal: bool = False, tile: int | None = None
) -> Any:
    """The x with a x = b, reading only the upper triangle of `a`, or with `lower` the lower.

    With `unit_diagonal` the diagonal is taken to be 1. To solve with the transpose, pass `a.T`.

    Raises `numpy.linalg.LinAlgError` if the triangle is singular or not finite.
    """
    a = operands.as_square(a)
    b = operands.as_right_side(b, a)
    dtype = operands.common_type(a, b)
    size = tiling.Tiling(len(a), dtype, tile).square
    x = operands.zeros(b.shape, dtype, a, b)
    with (
        operands.opened_plain(a, dtype) as triangle,
        operands.opened(b) as source,
        operands.opened(x) as target,
    ):
        T, X = tg.Tiled(triangle, size), tg.Tiled(target, size)
        pivots = _screen_triangle(T, size, bool(lower), bool(unit_diagonal))
        operands.copy_tiles(X, tg.Tiled(source, size), np.ndindex(X.shape), b)
        blocks.substitute(X, T, lower=bool(lower), unit=bool(unit_diagonal))
    is_finite = start_screening(x, size)
    pivots.check()
    if not is_finite():
        warn_not_finite(x, stacklevel=2)
    return x


def gemm(a: Any, b: Any, *, tile: int | None = None) -> Any:
    """The product `a @ b`, where `b` is a matrix or a vector. On `tg.Array`s it does not wait."""
    a = operands.as_array("a", a, 2)
    b = operands.as_right_side(b, a)
    dtype = operands.common_type(a, b)
    size = tiling.Tiling(max(*a.shape, *b.shape), dtype, tile).square
    c = operands.zeros((len(a), *b.shape[1:]), dtype, a, b)
    with (
        operands.opened_plain(a, dtype) as left,
        operands.opened_plain(b, dtype) as right,
        operands.opened(c) as product,
    ):
        blocks.multiply_add(tg.Tiled(product, size), tg.Tiled(left, size), tg.Tiled(right, size))
    return c


def _factor(factors: Factors, a: Matrix, destination: Any) -> Any:
    """Factor into a new array, or into the destination: in place, if BLAS can work there."""
    if destination is not None:
        operands.check_overwritable(destination)
    in_place = destination is not None and operands.is_plain(a, factors.dtype)
    factor = a if in_place else operands.zeros(a.shape, factors.dtype, a)
    factors.compute(factor, a)
    if destination is None:
        return factor
    if not in_place:
        destination[...] = factor
    return destination


def _screen_triangle(T: tg.Tiled, size: int, lower: bool, unit: bool) -> Pivots:
    pivots = Pivots(len(T.array), T.array.dtype)
    for j in range(len(T)):
        if not unit:
            pivots.read(T[j, j], j * size)
        band = {"low": int(unit)} if lower else {"high": -int(unit)}
        pivots.screen(T[j, j], j * size, **band)
        for tile in T[j + 1 :, j] if lower else T[:j, j]:
            pivots.screen(tile, j * size)
    return pivots
