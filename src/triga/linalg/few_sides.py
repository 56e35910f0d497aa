"""Substitution on a GPU for a few right sides, where a library's `trsm` mostly waits on itself.

Forward substitution goes down the triangle a block of rows at a time, with a launch for each. In a
launch, a group takes one block of one right side, and subtracts what the last launch's unknowns
contribute to it. The topmost group then has all that it needs, and solves for its own unknowns.
So no group waits for another, and none reads what another writes.

A group takes its rows in strips of 32. Its items share out a strip's products, and then one
subgroup solves the strip's small triangle, the corner, passing each unknown along by a shuffle.

The kernels are unchecked, as those in `kernels` are, and for the same reason.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import triga as tg
from triga.linalg.moves import is_by_rows

STRIP, BLOCK = 32, 128  # rows. A strip has one for each lane of a subgroup
SHARERS = 16  # items that share the products of one row
GROUP, TERMS = STRIP * SHARERS, BLOCK // SHARERS


class Pivot(NamedTuple):
    """A pivot times a power of two, chosen so that the reciprocal cannot overflow or underflow."""

    scale: Any
    scaled: Any
    reciprocal: Any

    def divide(self, z: Any) -> Any:
        return z * self.scale / self.scaled

    def divide_quickly(self, z: Any) -> Any:
        """With one more rounding, for the chain of steps that wait for each other."""
        return z * self.scale * self.reciprocal


def as_pivot(z: Any) -> Pivot:
    size = max(abs(z.real), abs(z.imag))
    limits = np.finfo(size.dtype)
    small, scale = limits.tiny / limits.eps, size.dtype.type(1)
    if size < small:
        scale = 1 / limits.eps
    elif size > 1 / small:
        scale = limits.eps
    return Pivot(scale, z * scale, 1 / (z * scale))


def conjugated(z: Any, conjugate: bool) -> Any:
    return np.conj(z) if conjugate else z


def share_of_row(t: NDArray[Any], i: int, left: int) -> NDArray[Any]:
    """An item's elements of one block of row i. Only those below the diagonal are ever read."""
    share = np.zeros(TERMS, t.dtype)
    for term in range(TERMS):
        if 0 <= left + term * SHARERS < i < len(t):
            share[term] = t[i, left + term * SHARERS]
    return share


def eliminate_in_corner(corner: NDArray[Any], rest: Any, pivot: Pivot, is_mine: bool) -> Any:
    """What is left of a lane's right side once the unknowns of the lanes before it are known."""
    lane = tg.local_id(0) % STRIP
    for k in range(STRIP - 1):
        element = corner[lane, k] if is_mine else 0
        unknown = tg.subgroup.shuffle(pivot.divide_quickly(rest), k)
        rest = rest - element * unknown if is_mine and k < lane else rest
    return rest


@tg.kernel(checked=False)
def solve_block(
    b: NDArray[Any], t: NDArray[Any], start: int, unit: bool, conjugate: bool, by_rows: tg.Const
) -> None:
    """Solve for the block at `start`, and take the block before it out of all rows from there."""
    earlier, solved = tg.local_array(BLOCK, b.dtype), tg.local_array(BLOCK, b.dtype)
    corner = tg.local_array((STRIP, STRIP + 1), b.dtype)  # the padding avoids bank conflicts
    sums = tg.local_array((STRIP, SHARERS + 1), b.dtype)
    item, side, n = tg.local_id(0), tg.group_id(0), len(t)
    first, is_topmost = start + BLOCK * tg.group_id(1), tg.group_id(1) == 0
    # Neighbouring items read neighbouring elements of the triangle.
    row, sharer = (item // SHARERS, item % SHARERS) if by_rows else (item % STRIP, item // STRIP)

    def read_strip(top: int) -> tuple[NDArray[Any], NDArray[Any]]:
        """Beside the earlier unknowns, and beside the group's own."""
        i, near = first + top + row, np.zeros(TERMS, t.dtype)
        if is_topmost:
            near = share_of_row(t, i, start + sharer)
        return share_of_row(t, i, start - BLOCK + sharer), near

    far, near = read_strip(0)
    # Solving with t for the conjugate of b gives the conjugate of the solution with conj(t).
    has_row = item < min(BLOCK, n - first)
    rest = conjugated(b[first + item, side], conjugate) if has_row else b.dtype.type(0)
    has_pivot = has_row and is_topmost and not unit
    diagonal = t[first + item, first + item] if has_pivot else t.dtype.type(1)
    if item < BLOCK:
        earlier[item] = conjugated(b[start - BLOCK + item, side], conjugate) if start else 0
    pivot = as_pivot(diagonal)  # only now, so that the reads above wait for memory together
    tg.barrier()

    for top in range(0, min(BLOCK, n - first), STRIP):
        total = b.dtype.type(0)
        for term in range(TERMS):
            j = sharer + term * SHARERS
            total += far[term] * earlier[j]
            if is_topmost and j < top:
                total += near[term] * solved[j]
            elif is_topmost and j < top + STRIP:
                corner[row, j - top] = near[term]
        sums[row, sharer] = total
        if top + STRIP < BLOCK:
            far, near = read_strip(top + STRIP)  # they arrive while the corner is being solved
        tg.barrier()

        is_mine = top <= item < top + STRIP
        if is_mine:
            for k in range(SHARERS):
                rest -= sums[item - top, k]
        if is_topmost:
            rest = eliminate_in_corner(corner, rest, pivot, is_mine)
            if is_mine:
                rest = rest if unit else pivot.divide(rest)
                solved[item] = rest
        tg.barrier()

    if has_row:
        b[first + item, side] = conjugated(rest, conjugate)


@tg.kernel(checked=False)
def substitute_forwards(
    b: NDArray[Any], t: NDArray[Any], unit: bool, conjugate: bool, by_rows: tg.Const
) -> None:
    for start in range(0, len(t), BLOCK):
        blocks = (len(t) - start + BLOCK - 1) // BLOCK
        solve_block[(b.shape[1], blocks), GROUP](b, t, start, unit, conjugate, by_rows)


def substitute(b: Any, t: Any, *, lower: bool, unit: bool, conjugate: bool) -> None:
    """b ← t⁻¹ b. Read from its far end, an upper triangle is a lower one."""
    if not lower:
        b, t = b[::-1], t[::-1, ::-1]
    substitute_forwards(b, t, unit, conjugate, is_by_rows(t))
