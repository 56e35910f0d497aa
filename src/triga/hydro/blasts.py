"""Hydro's test cases. Each is cold gas at rest with at most one hot cell a row."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

NONE = -1  # the hot cell of a row that has none


def centre(j: NDArray[np.int64], nx: int, ny: int) -> NDArray[np.int64]:
    return np.where(j == ny // 2, nx // 2, NONE)


def corner(j: NDArray[np.int64], nx: int, ny: int) -> NDArray[np.int64]:
    return np.where(j == 0, 0, NONE)


def planar(j: NDArray[np.int64], nx: int, ny: int) -> NDArray[np.int64]:
    return np.zeros_like(j)


def wavy(j: NDArray[np.int64], nx: int, ny: int) -> NDArray[np.int64]:
    amplitude = 0.1 * (nx - 2)
    phase = 16 * 3.14159 * (j + ny / 2) / ny  # a better π would move some cells
    return (4 + amplitude * np.sin(phase) + amplitude).astype(np.int64)


# Each gives the hot cell's column in the rows `j`.
TESTCASES: dict[int, Callable[[NDArray[np.int64], int, int], NDArray[np.int64]]] = {
    0: centre,
    1: corner,
    2: planar,
    3: wavy,
}
