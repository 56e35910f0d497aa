"""Kernels that go along a band one column at a time, on one core.

A band here has a row for each column of its matrix, which is LAPACK's layout. A narrow one's time
is that of the chain of operations that wait for each other. So what the next step needs first is
handed to it in a variable, and not through memory.

The kernels are unchecked, and the tests run them in the interpreter, which checks every index.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import triga as tg


def size(z: Any) -> Any:
    """LAPACK's measure, which is between |z| and √2 |z|."""
    return abs(z.real) + abs(z.imag)


def over(z: Any, pivot: Any) -> Any:
    """z / pivot. A reciprocal need not wait for z, so it is used unless it would overflow."""
    if size(pivot) < np.finfo(pivot.real.dtype).tiny:
        return z / pivot
    return z * (1 / pivot)


class Triangle(NamedTuple):
    """A triangular band. `d` is always a distance from the diagonal, counted down a column."""

    band: NDArray[Any]
    lower: tg.Const
    fixed: tg.Const  # the width if it is compiled in, which unrolls the loops; otherwise None

    @property
    def width(self) -> int:
        return int(self.fixed or self.band.shape[1])

    def element(self, j: int, d: int) -> Any:
        return self.band[j, d if self.lower else self.width - 1 - d]

    def row(self, j: int, d: int) -> int:
        return j + d if self.lower else j - d

    def length(self, j: int) -> int:
        """How much of column j is inside the matrix."""
        return min(self.width, len(self.band) - j if self.lower else j + 1)


class Row(NamedTuple):
    """One row of the right sides, and a bound that goes through the same steps.

    Every term counts as adding to the bound's size. So bounds that start at 1 end above the
    1-norms of the inverse's rows.
    """

    values: Any
    bound: Any

    def minus(self, element: Any, known: "Row") -> "Row":
        return Row(self.values - element * known.values, self.bound + abs(element) * known.bound)

    def over(self, pivot: Any) -> "Row":
        return Row(over(self.values, pivot), self.bound * abs(1 / pivot))


class Sides(NamedTuple):
    x: NDArray[Any]
    bounds: NDArray[Any] | None
    lanes: tg.Const  # how many columns x has

    def read(self, i: int) -> Row:
        values = np.array([self.x[i, lane] for lane in range(self.lanes)])
        return Row(values, 0.0 if self.bounds is None else self.bounds[i])

    def write(self, i: int, row: Row) -> None:
        for lane in tuple(range(self.lanes)):
            self.x[i, lane] = row.values[lane]
        if self.bounds is not None:
            self.bounds[i] = row.bound


# The factorisations. Each returns 0, or the number of a bad pivot, counted from 1 as in LAPACK.


@tg.kernel(checked=False)
def cholesky(t: Triangle, sides: Sides | None) -> int:
    """As LAPACK's pbtrf, for a fixed width. It does the forward substitution of any `sides` too."""
    a, n, width = t.band, len(t.band), t.width

    def at(j: int, d: int) -> tuple[int, int]:
        """The transpose of an upper factor is the lower factor of the transposed matrix."""
        return (j, d) if t.lower else (j + d, width - 1 - d)

    following = a[at(0, 0)].real
    for j in range(n):
        pivot = following
        if not pivot > 0:
            return j + 1
        column = [a[at(j, d)] if j + d < n else 0 for d in range(width)]
        if width == 1 and j + 1 < n:
            following = a[j + 1, 0].real
        multipliers = [np.conj(element) / pivot for element in column]
        a[at(j, 0)] = root = np.sqrt(pivot)
        if sides is not None:
            known = sides.read(j).over(root)
            sides.write(j, known)
        for d in tuple(range(1, width)):  # a loop over a tuple is unrolled
            if j + d < n:
                a[at(j, d)] = element = column[d] * (1 / root)
                if sides is not None:
                    element = element if t.lower else np.conj(element)
                    sides.write(j + d, sides.read(j + d).minus(element, known))
                for right in tuple(range(1, d + 1)):
                    rest = a[at(j + right, d - right)] - multipliers[right] * column[d]
                    if d == 1:
                        following = rest.real
                    else:
                        a[at(j + right, d - right)] = rest
    return 0


@tg.kernel(checked=False)
def lu(
    a: NDArray[Any], swaps: NDArray[Any], below: int, above: int, fixed: tg.Const
) -> tuple[int, bool]:
    """As LAPACK's gbtrf. It also returns whether it swapped any rows.

    `fixed` is None, or `below` again, which is then compiled in.
    """
    n, below = len(a), below if fixed is None else fixed
    middle, last, has_swapped = below + above, 0, False  # `last` is the last column that rows reach
    for j in range(n):
        chosen, pivot = 0, a[j, middle]
        for d in range(1, below + 1):
            if j + d < n and size(a[j, middle + d]) > size(pivot):
                chosen, pivot = d, a[j, middle + d]
        if pivot == 0:
            return j + 1, has_swapped
        swaps[j], last = j + chosen + 1, min(max(last, j + chosen + above), n - 1)
        if chosen:
            has_swapped = True
            for right in range(middle + 1):
                if j + right <= last:
                    k, top = j + right, middle - right
                    a[k, top], a[k, top + chosen] = a[k, top + chosen], a[k, top]
        for d in range(1, below + 1):
            a[j, middle + d] = over(a[j, middle + d], pivot)
        for right in range(1, middle + 1):
            if j + right <= last:
                k, top = j + right, middle - right
                element = a[k, top]
                for d in range(1, below + 1):
                    a[k, top + d] -= a[j, middle + d] * element
    return 0, has_swapped


@tg.kernel(checked=False)
def tridiagonal_lu(a: NDArray[Any], swaps: NDArray[Any], ab: NDArray[Any]) -> tuple[int, bool]:
    """The same from SciPy's storage, with the two rows that compete for a pivot in registers."""
    n, zero, has_swapped = len(a), a.dtype.type(0), False

    def given(k: int, j: int) -> Any:
        return a.dtype.type(ab[k, j]) if j < n else zero

    left = given(1, 0), given(0, 1), zero
    for j in range(n):
        new = given(2, j) if j + 1 < n else zero, given(1, j + 1), given(0, j + 2)
        swap = size(new[0]) > size(left[0])
        top, bottom = (new, left) if swap else (left, new)
        if top[0] == 0:
            return j + 1, has_swapped
        multiplier = bottom[0] / top[0]
        left = bottom[1] - multiplier * top[1], bottom[2] - multiplier * top[2], zero
        swaps[j], has_swapped, a[j, 3] = j + 1 + int(swap), has_swapped | swap, multiplier
        for right in range(3):
            if j + right < n:
                a[j + right, 2 - right] = top[right]
    return 0, has_swapped


# Substitution. With `swaps`, the triangle is LU's lower factor, whose diagonal is 1.


def fold_far_terms(step: Any, row: Row, sides: Sides, t: Triangle, j: int) -> Row:
    """Apply `step(row, j, d)` for the elements of column j that are 2 or more from the diagonal."""
    length = t.length(j)
    if t.fixed:
        for d in range(2, t.fixed):
            if d < length:
                row = step(row, j, d)
    elif sides.lanes == 1:  # a vector takes several elements, in the order of their addresses
        for k in tg.parallel(length - 2):
            row = step(row, j, 2 + k if t.lower else length - 1 - k)
    else:  # a vector takes the sides, and the compiler leaves a `while` loop serial
        while length > 2:
            length -= 1
            row = step(row, j, length)
    return row


@tg.kernel(checked=False)
def divide(sides: Sides, t: Triangle, swaps: Any) -> None:
    """x ← t⁻¹ x."""

    def spread(known: Row, j: int, d: int) -> Row:
        sides.write(t.row(j, d), sides.read(t.row(j, d)).minus(t.element(j, d), known))
        return known

    n = len(t.band)
    following = sides.read(0 if t.lower else n - 1)
    for step in range(n):
        j, known = step if t.lower else n - 1 - step, following
        if swaps is None:
            known = known.over(t.element(j, 0))
        elif (other := swaps[j] - 1) != j:
            known = sides.read(other)
            sides.write(other, following)
        sides.write(j, known)
        if step + 1 < n:
            following = sides.read(t.row(j, 1))
            if t.width > 1:
                following = following.minus(t.element(j, 1), known)
        fold_far_terms(spread, known, sides, t, j)


@tg.kernel(checked=False)
def divide_by_adjoint(sides: Sides, t: Triangle, swaps: Any) -> None:
    """x ← t⁻ᴴ x."""

    def gather(rest: Row, j: int, d: int) -> Row:
        return rest.minus(np.conj(t.element(j, d)), sides.read(t.row(j, d)))

    n, latest = len(t.band), sides.read(0)
    for step in range(n):
        j = n - 1 - step if t.lower else step
        rest = fold_far_terms(gather, sides.read(j), sides, t, j)
        if t.width > 1 and step > 0:
            rest = rest.minus(np.conj(t.element(j, 1)), latest)
        latest = rest
        if swaps is None:
            latest = rest.over(np.conj(t.element(j, 0)))
        elif (other := swaps[j] - 1) != j:
            latest = sides.read(other)
            sides.write(other, rest)
        sides.write(j, latest)


@tg.kernel(checked=False)
def load(sides: Sides, b: NDArray[Any]) -> None:
    """Start the sides as the columns of b, and fill the other lanes with probes.

    Those are uniform between -1 and 1. They come from a hash, as `tg.random` would cost more than
    the solve.
    """
    for i in tg.parallel(len(b)):
        for lane in range(sides.lanes):
            bits = np.uint32(i * sides.lanes + lane + 1)
            for multiplier in 0x9E3779B1, 0x85EBCA6B, 0xC2B2AE35:
                bits = bits * np.uint32(multiplier)
                bits = bits ^ (bits >> np.uint32(15))
            is_given = sides.lanes == 1 or lane < b.shape[1]
            sides.x[i, lane] = b[i, lane] if is_given else np.int32(bits) * 2.0**-31
        if sides.bounds is not None:
            sides.bounds[i] = 1
