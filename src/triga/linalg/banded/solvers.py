"""The public functions. They take SciPy's arguments, check them, and choose a way to factor."""

import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

import triga as tg
from triga.linalg import operands, pivots, tiling
from triga.linalg.banded import narrow, panels
from triga.linalg.banded.band import Band, heaviest_column, is_finite
from triga.linalg.operands import Dtype, Matrix


def solve_banded(
    l_and_u: tuple[int, int],
    ab: Any,
    b: Any,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    *,
    tile: int | None = None,
) -> Any:
    """Solve `a @ x == b` for a band matrix, by LU with partial pivoting.

    `l_and_u` counts the diagonals below and above the main one, and `ab[u + i - j, j]` is
    `a[i, j]`. `b` is a vector, or has a column for each right-hand side. Further leading axes of
    either are a batch. The overwrite flags allow an argument's memory to be used, and `tile` sets
    how many columns a task takes.

    Raises `numpy.linalg.LinAlgError` if the matrix is singular, and gives a
    `scipy.linalg.LinAlgWarning` if it is nearly so. With `check_finite`, a NaN or an infinity
    anywhere in `ab` or `b` is a `ValueError`.
    """
    below, above = _counts(l_and_u)

    def solve(ab: Matrix, b: Matrix) -> Matrix:
        if below + above + 1 != len(ab):
            raise ValueError(
                "invalid values for the number of lower and upper diagonals: l+u+1 "
                f"({below + above + 1}) does not equal ab.shape[0] ({len(ab)})"
            )
        return _solve(Band(ab, below, above), b, overwrite_b, check_finite, tile)

    return _over_batch(solve, whole_numbers=np.float64, ab=ab, b=b)


def solveh_banded(
    ab: Any,
    b: Any,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    lower: bool = False,
    check_finite: bool = True,
    *,
    tile: int | None = None,
) -> Any:
    """Solve `a @ x == b` for a Hermitian positive definite band matrix, by Cholesky's method.

    `ab` holds the upper triangle, with `a[i, j]` at `ab[u + i - j, j]` and the diagonal in its last
    row. With `lower` it holds the lower one, at `ab[i - j, j]`. The rest is as for `solve_banded`.

    Raises `numpy.linalg.LinAlgError` if the matrix is not positive definite.
    """

    def solve(ab: Matrix, b: Matrix) -> Matrix:
        return _solve(_hermitian(ab, lower), b, overwrite_b, check_finite, tile)

    return _over_batch(solve, ab=ab, b=b)


def cholesky_banded(
    ab: Any,
    overwrite_ab: bool = False,
    lower: bool = False,
    check_finite: bool = True,
    *,
    tile: int | None = None,
) -> Any:
    """The Cholesky factor of a band matrix: U with Uᴴ U = a, or with `lower` L with L Lᴴ = a.

    The arguments are those of `solveh_banded`, and the factor is stored as `ab` is.

    Raises `numpy.linalg.LinAlgError` if the matrix is not positive definite.
    """

    def factor(ab: Matrix) -> Matrix:
        if not ab.size:
            return operands.zeros(ab.shape, ab.dtype, ab)
        band = _hermitian(ab, lower)
        _screen(band, check_finite)
        cholesky = _cholesky(band, ab.dtype, tile)
        with cholesky.devices():
            result = cholesky.factor(bool(overwrite_ab) and _is_writable(ab))
        return _of_kind(result, ab)

    return _over_batch(factor, ab=ab)


def cho_solve_banded(
    cb_and_lower: tuple[Any, bool],
    b: Any,
    overwrite_b: bool = False,
    check_finite: bool = True,
    *,
    tile: int | None = None,
) -> Any:
    """Solve `a @ x == b`, given the result of `cholesky_banded` and the `lower` that it was given.

    The other arguments are those of `solve_banded`. The condition number is not estimated.

    Raises `numpy.linalg.LinAlgError` if the factor has a zero on its diagonal.
    """
    cb, lower = cb_and_lower

    def solve(cb: Matrix, b: Matrix) -> Matrix:
        return _solve(_hermitian(cb, lower), b, overwrite_b, check_finite, tile, is_factor=True)

    return _over_batch(solve, cb=cb, b=b)


def _solve(
    band: Band,
    b: Matrix,
    overwrite_b: bool,
    check_finite: bool,
    tile: int | None,
    is_factor: bool = False,
) -> Matrix:
    if len(b) != band.n:
        raise ValueError(
            f"shapes of ab and b are not compatible: the matrix has {band.n} columns, and `b` has "
            f"{len(b)} rows"
        )
    dtype = np.promote_types(band.ab.dtype, b.dtype)
    if not b.size:
        if check_finite and not is_finite(band.ab):
            raise _not_finite("the band")
        return operands.zeros(b.shape, dtype, band.ab, b)
    if check_finite and not is_finite(b):
        raise _not_finite("`b`")
    bound, has_warned = _screen(band, check_finite), False
    band, sides = band.trimmed(), b[:, None] if b.ndim == 1 else b
    if is_factor:
        diagonal = np.asarray(band.ab[band.above])
        pivots.check_diagonal(diagonal, np.False_)
        cholesky = _cholesky(band, dtype, tile, is_factor=True)
        with cholesky.devices():
            x = cholesky.solve_factored(sides)
    else:
        factors = (_cholesky if band.is_hermitian else _lu)(band, dtype, tile)
        with factors.devices():
            x = factors.solve(sides)
            has_warned = factors.warn_if_singular(bound, stacklevel=5)
    x = _of_kind(x[:, 0] if b.ndim == 1 else x, band.ab, b)
    if not (has_warned or is_finite(x)):
        pivots.warn_not_finite(x, stacklevel=5)
    if overwrite_b and type(x) is type(b) and b.dtype == dtype and _is_writable(b):
        b[...] = x
        return b
    return x


def _cholesky(
    band: Band, dtype: Dtype, tile: int | None, is_factor: bool = False
) -> narrow.Cholesky | panels.Cholesky:
    # Substitution alone only reads the band, so the host gains nothing by making panels of it.
    if tile is None and (_is_narrow(len(band.ab) - 1) or (is_factor and tiling.is_on_host())):
        return narrow.Cholesky(band, dtype)
    return panels.Cholesky(band, dtype, tile)


def _lu(band: Band, dtype: Dtype, tile: int | None) -> narrow.LU | panels.LU:
    if tile is None and _is_narrow(math.isqrt(band.below * (band.below + band.above) // 2)):
        return narrow.LU(band, dtype)
    return panels.LU(band, dtype, tile)


def _is_narrow(diagonals: int) -> bool:
    return diagonals < tiling.fewest_diagonals()


def _screen(band: Band, check_finite: bool) -> float:
    """Raise for an element that is not finite, or give an upper bound on the 1- and ∞-norms."""
    heaviest = heaviest_column(band.ab)
    if not math.isfinite(heaviest):  # but that may be of an unused corner, or an overflow
        if check_finite and not is_finite(band.ab):
            raise _not_finite("the band")
        for column in np.flatnonzero(np.isnan(band.norms()[1]))[:1]:
            raise pivots.not_finite(column)
        return math.inf
    return heaviest * len(band.ab)


def _not_finite(what: str) -> ValueError:
    return ValueError(f"array must not contain infs or NaNs, and {what} does")


def _counts(l_and_u: Any) -> tuple[int, int]:
    try:
        below, above = map(operator.index, l_and_u)
    except (TypeError, ValueError) as error:
        raise type(error)(f"`l_and_u` must be two whole numbers, not {l_and_u!r}") from None
    if below < 0 or above < 0:
        raise ValueError(f"`l_and_u` counts diagonals, so it cannot be negative: {l_and_u!r}")
    return below, above


def _hermitian(ab: Matrix, lower: bool) -> Band:
    if ab.shape[1] and not len(ab):
        raise ValueError(f"the band needs a row for its diagonal, but its shape is {ab.shape}")
    return Band(ab, *((len(ab) - 1, 0) if lower else (0, len(ab) - 1)), is_hermitian=True)


def _over_batch(
    function: Callable[..., Matrix], whole_numbers: type = np.float32, **given: Any
) -> Matrix:
    """Check the arguments, and call a function for each system. All but two axes are the batch's.

    Integers become the type that holds both them and `whole_numbers`, which in SciPy differs
    from one function to another.
    """
    arrays = [_as_floats(name, value, whole_numbers) for name, value in given.items()]
    if all(array.ndim <= 2 for array in arrays):
        return function(*arrays)
    batch = np.broadcast_shapes(*(array.shape[:-2] for array in arrays))
    if 0 in batch:
        raise ValueError(f"zero-size batches are not supported, and this one's shape is {batch}")
    members = ([_member(array, index, batch) for array in arrays] for index in np.ndindex(batch))
    results = list(itertools.starmap(function, members))
    whole = operands.zeros((*batch, *results[0].shape), results[0].dtype, *arrays)
    for index, result in zip(np.ndindex(batch), results, strict=True):
        whole[index] = result
    return whole


def _member(array: Matrix, index: tuple[int, ...], batch: tuple[int, ...]) -> Matrix:
    own = array.shape[:-2]
    member = array[tuple(i % n for i, n in zip(index[len(index) - len(own) :], own, strict=True))]
    is_shared = own != batch  # so it must not be overwritten
    return member.copy() if is_shared else member


def _as_floats(name: str, value: Any, whole_numbers: type) -> Matrix:
    array = operands.as_array(name, value)
    if array.ndim < (1 if name == "b" else 2):
        raise ValueError(f"`{name}` has too few axes: its shape is {array.shape}")
    dtype = np.promote_types(array.dtype, np.float32 if array.dtype.kind in "fc" else whole_numbers)
    if isinstance(array, np.ndarray):
        return array if array.dtype == dtype and array.flags.aligned else array.astype(dtype)
    return array if array.dtype == dtype else array.astype(dtype)


def _is_writable(a: Matrix) -> bool:
    return not isinstance(a, np.ndarray) or a.flags.writeable


def _of_kind(result: Matrix, *given: Matrix) -> Matrix:
    """A `tg.Array` if any argument is one, and otherwise NumPy's."""
    if any(isinstance(a, tg.Array) for a in given):
        return result if isinstance(result, tg.Array) else tg.array(result)
    return result.numpy() if isinstance(result, tg.Array) else result
