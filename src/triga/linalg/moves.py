"""Kernels that move a tile's elements about, at close to the speed of a plain copy.

They are unchecked, as those in `kernels` are, and for the same reason.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import triga as tg
from triga.linalg.kernels import GROUP, is_finite, uniform

SQUARE = 32  # a group copies a square of this side
STRIP = 8  # a group swaps the rows of so many columns


@tg.kernel(checked=False)
def copy(target: NDArray[Any], source: NDArray[Any]) -> None:
    for i, j in tg.parallel(*target.shape):
        target[i, j] = source[i, j]


@tg.kernel(checked=False)
def augment(system: NDArray[Any], a: NDArray[Any], b: NDArray[Any]) -> None:
    """The columns of a, those of b, and then random ones."""
    n, sides = b.shape
    for i, j in tg.parallel(n, n):
        system[i, j] = a[i, j]
    for j, i in tg.parallel(system.shape[1] - n, n):
        if j < sides:
            system[i, n + j] = b[i, j]
        else:
            system[i, n + j] = uniform(0, i, j - sides)


def is_by_rows(a: Any) -> bool:
    return bool(abs(a.strides[1]) < abs(a.strides[0]))


def place(turn: int, by_rows: bool) -> tuple[int, int]:
    """An item's element in a square. Neighbouring items get neighbours in memory."""
    line, along = divmod(turn * GROUP + tg.local_id(0), SQUARE)
    return (line, along) if by_rows else (along, line)


@tg.kernel(checked=False)
def copy_lower_square(
    target: NDArray[Any], source: NDArray[Any], info: Any, to_rows: tg.Const, from_rows: tg.Const
) -> None:
    """A group reads its square before it writes, and no other touches that or its mirror image."""
    square = tg.local_array((SQUARE, SQUARE + 1), target.dtype)  # padded against bank conflicts
    n, top, left = len(source), SQUARE * tg.group_id(1), SQUARE * tg.group_id(0)
    if left > top:
        return
    values = np.zeros(SQUARE**2 // GROUP, target.dtype)
    for turn in range(len(values)):
        i, j = place(turn, from_rows)
        if left + j <= top + i < n:
            values[turn] = source[top + i, left + j]
    for turn in range(len(values)):
        i, j = place(turn, from_rows)
        square[i, j] = values[turn]
        if info is not None and not is_finite(values[turn]):
            tg.atomic.max(info, 1, np.int32(n - top - i))
    tg.barrier()
    for turn in range(len(values)):
        i, j = place(turn, to_rows)
        if top + i < n and left + j < n:
            target[top + i, left + j] = square[i, j]
        if info is None and left < top and top + j < n:
            target[left + i, top + j] = 0


@tg.kernel(checked=False)
def copy_lower_triangle(
    target: NDArray[Any], source: NDArray[Any], info: Any, to_rows: tg.Const, from_rows: tg.Const
) -> None:
    if info is not None:
        info[0], info[1] = 0, 0
    squares = (len(source) + SQUARE - 1) // SQUARE
    copy_lower_square[(squares, squares), GROUP](target, source, info, to_rows, from_rows)


def copy_lower(target: Any, source: Any, info: Any = None) -> None:
    """Copy a lower triangle. The target may be the source, or its transpose.

    With `info`, that becomes 0 and how far from the end the first row is that is not finite, or 0.
    Without, the rest of the target becomes zero.
    """
    copy_lower_triangle(target, source, info, is_by_rows(target), is_by_rows(source))


@tg.kernel(checked=False)
def swap_in_strip(a: NDArray[Any], swaps: NDArray[Any]) -> None:
    """Do a batch of swaps at once, so that only the batches wait for each other's memory.

    An item has one swap. It follows its two rows back through the batch's earlier swaps, to where
    they were before it began. The upper row then stays where this swap puts it. So does the lower
    one, unless a later swap of the batch moves it on.
    """
    partners = tg.local_array(GROUP, np.int32)
    item, left = np.int32(tg.local_id(0)), STRIP * tg.group_id(0)
    for top in range(0, len(swaps), GROUP):
        count = min(GROUP, len(swaps) - top)
        partner = np.int32(swaps[top + item] - 1 - top) if item < count else item
        if not item < partner < len(a) - top:  # a library that met NaN may have chosen any row
            partner = item
        partners[item] = partner
        tg.barrier()

        rising, sinking, stays = partner, item, bool(partner >= count)
        for step in range(np.int32(count)):
            k = np.int32(count - 1 - step)
            other = partners[k]
            rising = k if k < item and other == rising else rising
            sinking = k if k < item and other == sinking else sinking
            stays = stays and not (item < k and other == partner)
        risen, sunk = np.zeros(STRIP, a.dtype), np.zeros(STRIP, a.dtype)
        for j in range(STRIP):
            if item < count and left + j < a.shape[1]:
                risen[j], sunk[j] = a[top + rising, left + j], a[top + sinking, left + j]
        tg.barrier()

        for j in range(STRIP):
            if item < count and left + j < a.shape[1]:
                a[top + item, left + j] = risen[j]
                if stays:
                    a[top + partner, left + j] = sunk[j]
        tg.barrier()


def swap_rows(a: Any, swaps: Any) -> None:
    """Swap each row i in turn with row `swaps[i] - 1`, which is not above it."""
    swap_in_strip[-(-a.shape[1] // STRIP), GROUP](a, swaps)
