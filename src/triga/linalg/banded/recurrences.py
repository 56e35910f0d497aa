"""Kernels that go down a band one column at a time, on one core.

A band here has a row for each column of its matrix, which is LAPACK's layout. In a lower triangle
`t`, t[j, d] is the element d below the diagonal in column j. Read from its far end, as
`t[::-1, ::-1]`, an upper triangle is a lower one.

Each kernel takes the number of diagonals again as `fixed`, if that is so small that loops over them
should be written out, and otherwise None. They are unchecked, and the tests interpret them.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import triga as tg


def over(z: Any, pivot: Any) -> Any:
    """z / pivot. The reciprocal need not wait for z, which is what the next step is waiting for."""
    if size(pivot) < np.finfo(pivot.real.dtype).tiny:  # so it would overflow
        return z / pivot
    return z * (1 / pivot)


def size(z: Any) -> Any:
    """LAPACK's measure, which is between |z| and √2 |z|."""
    return abs(z.real) + abs(z.imag)


@tg.kernel(checked=False)
def cholesky(t: NDArray[Any], lower: tg.Const, fixed: tg.Const) -> int:
    """As LAPACK's pbtrf. Returns 0, or the number from 1 of a pivot that is not positive."""
    n, width = len(t), fixed or t.shape[1]

    def at(j: int, d: int) -> tuple[int, int]:
        """The transpose of an upper factor is the lower factor of the transposed matrix."""
        return (j, d) if lower else (j + d, width - 1 - d)

    following = t[at(0, 0)].real
    for j in range(n):
        pivot, length = following, min(width, n - j)
        if not pivot > 0:
            return j + 1
        if j + 1 < n:
            following = t[at(j + 1, 0)].real
            if width > 1:
                following -= (over(np.conj(t[at(j, 1)]), pivot) * t[at(j, 1)]).real
        for right in range(1, width):
            if right < length:
                multiplier = over(np.conj(t[at(j, right)]), pivot)
                for d in range(right, width if fixed else length):
                    if d < length:
                        t[at(j + right, d - right)] -= multiplier * t[at(j, d)]
        t[at(j, 0)] = root = math.sqrt(pivot)
        for d in range(1, width):
            if d < length:
                t[at(j, d)] *= 1 / root
    return 0


@tg.kernel(checked=False)
def lu(a: NDArray[Any], swaps: NDArray[Any], below: int, fixed: tg.Const) -> int:
    """As LAPACK's gbtrf. Returns 0, or the number from 1 of a pivot that is zero."""
    n, (width, below) = len(a), fixed or (a.shape[1], below)
    middle, last = width - below - 1, 0  # where the diagonal is; the last column that rows reach
    for j in range(n):
        chosen, largest = 0, size(a[j, middle])
        for d in range(1, below + 1):
            if j + d < n and size(a[j, middle + d]) > largest:
                chosen, largest = d, size(a[j, middle + d])
        if largest == 0:
            return j + 1
        swaps[j], last = j + chosen + 1, max(last, min(j + chosen + middle - below, n - 1))
        if chosen:
            for right in range(middle + 1):
                if j + right <= last:
                    k, top = j + right, middle - right
                    a[k, top], a[k, top + chosen] = a[k, top + chosen], a[k, top]
        pivot = a[j, middle]
        for d in range(1, below + 1):
            a[j, middle + d] = over(a[j, middle + d], pivot)
        for right in range(1, middle + 1):
            if j + right <= last:
                k, top = j + right, middle - right
                element = a[k, top]
                for d in range(1, below + 1):
                    a[k, top + d] -= a[j, middle + d] * element
    return 0


class Row(NamedTuple):
    """One row of the right sides, and a bound that goes through the same steps.

    Every term counts as adding to the bound's size. So bounds that start at 1 end above the sums of
    the sizes in each row of the inverse.
    """

    values: Any
    bound: Any

    def minus(self, element: Any, known: "Row") -> "Row":
        return Row(self.values - element * known.values, self.bound + abs(element) * known.bound)

    def over(self, pivot: Any) -> "Row":
        return Row(over(self.values, pivot), self.bound * (1 / abs(pivot)))


class Sides(NamedTuple):
    x: NDArray[Any]
    bounds: NDArray[Any] | None
    lanes: tg.Const  # how many columns x has

    def read(self, i: int) -> Row:
        return Row(self.x[i, : self.lanes].copy(), 0.0 if self.bounds is None else self.bounds[i])

    def write(self, i: int, row: Row) -> None:
        self.x[i, : self.lanes] = row.values
        if self.bounds is not None:
            self.bounds[i] = row.bound

    def reversed(self) -> "Sides":
        return Sides(self.x[::-1], None if self.bounds is None else self.bounds[::-1], self.lanes)


def far_diagonals(sides: Sides, length: int, fixed: int | None) -> Any:
    """Those after the first, whose term stays in registers since the next step needs it at once."""
    if fixed:
        return range(2, fixed)
    return tg.parallel(range(2, length)) if sides.lanes == 1 else range(2, length)


@tg.kernel(checked=False)
def divide(sides: Sides, t: NDArray[Any], swaps: Any, fixed: tg.Const) -> None:
    """x ← t⁻¹ x. With `swaps`, t is LU's lower factor, whose diagonal is 1."""
    n, width = len(t), fixed or t.shape[1]
    following = sides.read(0)
    for j in range(n):
        known = following
        if swaps is None:
            known = known.over(t[j, 0])
        elif (other := swaps[j] - 1) != j:
            known = sides.read(other)
            sides.write(other, following)
        sides.write(j, known)
        if j + 1 < n:
            following = sides.read(j + 1).minus(t[j, 1], known) if width > 1 else sides.read(j + 1)
        for d in far_diagonals(sides, min(width, n - j), fixed):
            if not fixed or j + d < n:
                sides.write(j + d, sides.read(j + d).minus(t[j, d], known))


@tg.kernel(checked=False)
def divide_by_adjoint(sides: Sides, t: NDArray[Any], swaps: Any, fixed: tg.Const) -> None:
    """The same for x ← t⁻ᴴ x."""
    n, width = len(t), fixed or t.shape[1]
    latest = sides.read(n - 1)
    for j in range(n - 1, -1, -1):
        rest = sides.read(j)
        for d in far_diagonals(sides, min(width, n - j), fixed):
            if not fixed or j + d < n:
                rest = rest.minus(np.conj(t[j, d]), sides.read(j + d))
        if width > 1 and j + 1 < n:
            rest = rest.minus(np.conj(t[j, 1]), latest)
        latest = rest
        if swaps is None:
            latest = rest.over(np.conj(t[j, 0]))
        elif (other := swaps[j] - 1) != j:
            latest = sides.read(other)
            sides.write(other, rest)
        sides.write(j, latest)


@tg.kernel(checked=False)
def draw_uniform(a: NDArray[Any]) -> None:
    """a ← numbers between -1 and 1, from a hash. `tg.random` would cost more than the solve."""
    for i, j in tg.parallel(*a.shape):
        bits = np.uint32(i * a.shape[1] + j + 1)
        for multiplier in (0x9E3779B1, 0x85EBCA6B, 0xC2B2AE35):
            bits = bits * np.uint32(multiplier)
            bits = bits ^ (bits >> np.uint32(15))
        a[i, j] = np.int32(bits) * 2.0**-31
