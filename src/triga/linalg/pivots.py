"""Judges a factor by its pivots, which are all that has to come back from the devices for it."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError
from numpy.typing import NDArray

import triga as tg
from triga.linalg import operands, tasks


def check_cholesky(info: tg.Array, tile: int) -> None:
    """Raise for the first diagonal tile that failed. Later ones were given nonsense."""
    for k, number in enumerate(info.numpy()[::2].tolist()):
        index = k * tile + abs(number) - 1
        if number > 0:
            raise not_positive(index)
        if number < 0:
            raise LinAlgError(
                f"the matrix is not finite, or overflowed: pivot {index} is NaN or infinite"
            )


class Pivots:
    """Gathers a factor's diagonal, and which of its columns are not finite, without waiting."""

    def __init__(self, n: int, dtype: np.dtype[Any]) -> None:
        # Slices of these are not tiles, so the tasks go to the matrix and not the other way.
        self._diagonal = tg.full(n, 1, dtype)
        self._flags = tg.zeros(n, np.int32)

    def read(self, square: tg.Array, start: int) -> None:
        tasks.read_diagonal(self._diagonal[start : start + len(square)], square)

    def screen(
        self, part: tg.Array, start: int, low: int | None = None, high: int | None = None
    ) -> None:
        """Look at part of the columns from `start` on: where low ≤ i - j ≤ high, or everywhere."""
        rows, columns = part.shape
        band = -columns if low is None else low, rows if high is None else high
        tasks.flag_nonfinite(self._flags[start : start + columns], part, *band)

    def check(self) -> NDArray[Any]:
        """Wait, and raise for the first bad pivot or return them all."""
        diagonal = self._diagonal.numpy()
        check_diagonal(diagonal, self._flags.numpy() != 0)
        return diagonal


def check_diagonal(diagonal: NDArray[Any], is_not_finite: NDArray[Any] | np.bool_) -> None:
    for index in np.flatnonzero((diagonal == 0) | is_not_finite)[:1]:
        raise singular(index) if diagonal[index] == 0 else not_finite(index)


def start_screening(x: operands.Matrix, size: int) -> Callable[[], bool]:
    """Submit a search for NaN and infinities. The result waits, and says whether there is none."""
    if isinstance(x, np.ndarray):
        return lambda: bool(np.isfinite(x).all())
    with operands.opened(x) as solution:
        X, flags = tg.Tiled(solution, size), tg.zeros(solution.shape[1], np.int32)
        for i, j in np.ndindex(X.shape):
            tasks.flag_nonfinite(flags[j * size : (j + 1) * size], X[i, j], -size, size)
    flags.prefetch("cpu")
    return lambda: not flags.numpy().any()


def warn_not_finite(x: operands.Matrix, stacklevel: int) -> None:
    message = f"the solution has a NaN or an infinity: so has `b`, or {x.dtype} overflowed"
    warnings.warn(message, RuntimeWarning, stacklevel=stacklevel + 1)


def not_positive(index: int) -> LinAlgError:
    return LinAlgError(f"the matrix is not positive definite: pivot {index} is not above 0")


def singular(index: int) -> LinAlgError:
    return LinAlgError(f"the matrix is singular: pivot {index} is zero")


def not_finite(column: int) -> LinAlgError:
    return LinAlgError(
        "the matrix is not finite, or overflowed: there is a NaN or an infinity in the column of "
        f"pivot {column}"
    )
