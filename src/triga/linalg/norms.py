"""Adds up the absolute values in each row and column of a matrix, wherever its parts lie."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import triga as tg
from triga.linalg import tasks


class Part(NamedTuple):
    top: int
    left: int
    array: tg.Array
    lower: bool = False  # whether only its lower triangle counts


class Sums:
    """Submits a task for each part, without waiting."""

    def __init__(self, n: int, dtype: np.dtype[Any], parts: Sequence[Part]) -> None:
        # Each task has a slice of its own, so that none waits for another.
        self._sums = tg.zeros(sum(sum(part.array.shape) for part in parts), np.finfo(dtype).dtype)
        self._n, self._places, start = n, [], 0
        for top, left, array, lower in parts:
            rows, columns = array.shape
            tasks.add_magnitudes(self._sums[start : start + rows + columns], array, lower)
            self._places += [top + np.arange(rows), n + left + np.arange(columns)]
            start += rows + columns

    def of_rows_and_columns(self) -> NDArray[np.float64]:
        """Waits. A sum is NaN if it has an element that is not finite, but not if it overflows."""
        places = np.concatenate([np.zeros(0, np.intp), *self._places])
        totals = np.bincount(places, self._sums.numpy(), 2 * self._n)
        return np.asarray(totals, np.float64).reshape(2, self._n)
