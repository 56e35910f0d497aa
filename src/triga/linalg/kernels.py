"""The kernels under `portable`.

They are unchecked, because a task's body would have to wait for the verdict of a check. The tests
run them in the interpreter instead, which checks every index and looks for races.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

import triga as tg

SMALL = 32  # triangles up to this size are not halved again

# In a product, a group of SIDE × SIDE items makes a square of BLOCK × BLOCK elements.
SIDE, SHARE, DEPTH = 16, 4, 8
GROUP, BLOCK = SIDE * SIDE, SIDE * SHARE


def element(a: NDArray[Any], i: int, j: int, conjugate: bool) -> Any:
    """a[i, j] or its conjugate, with zeros beyond the edges."""
    if i < a.shape[0] and j < a.shape[1]:
        return np.conj(a[i, j]) if conjugate else a[i, j]
    return 0


@tg.kernel(checked=False)
def multiply_add(
    c: NDArray[Any],
    a: NDArray[Any],
    b: NDArray[Any],
    alpha: float,
    conjugate_a: bool,
    conjugate_b: bool,
) -> None:
    """c += alpha a b. Thin slices of a and b pass through local memory; sums stay in registers."""
    a_slice = tg.local_array((DEPTH, BLOCK), c.dtype)
    b_slice = tg.local_array((DEPTH, BLOCK), c.dtype)
    item = tg.local_id(0)
    x, y = item % SIDE, item // SIDE
    top, left = BLOCK * tg.group_id(1), BLOCK * tg.group_id(0)

    sums = np.zeros((SHARE, SHARE), c.dtype)
    for start in range(0, a.shape[1], DEPTH):
        for slot in range(item, DEPTH * BLOCK, GROUP):
            k, along = slot // BLOCK, slot % BLOCK
            a_slice[k, along] = element(a, top + along, start + k, conjugate_a)
            b_slice[k, along] = element(b, start + k, left + along, conjugate_b)
        tg.barrier()
        for k in range(DEPTH):
            for r in range(SHARE):
                for s in range(SHARE):
                    sums[r, s] += a_slice[k, y + SIDE * r] * b_slice[k, x + SIDE * s]
        tg.barrier()

    for r in range(SHARE):
        for s in range(SHARE):
            i, j = top + y + SIDE * r, left + x + SIDE * s
            if i < c.shape[0] and j < c.shape[1]:
                c[i, j] += alpha * sums[r, s]


@tg.kernel(checked=False)
def substitute(b: NDArray[Any], t: NDArray[Any], lower: bool, unit: bool, conjugate: bool) -> None:
    """b ← t⁻¹ b, forwards or backwards."""
    n = t.shape[0]
    for j in tg.parallel(b.shape[1]):
        for step in range(n):
            i = step if lower else n - 1 - step
            rest = b[i, j]
            for earlier in range(step):
                k = earlier if lower else n - 1 - earlier
                rest -= element(t, i, k, conjugate) * b[k, j]
            b[i, j] = rest if unit else rest / element(t, i, i, conjugate)


@tg.kernel(checked=False)
def cholesky(a: NDArray[Any]) -> None:
    """Factor a small matrix, with one item for each row. A bad pivot stays on the diagonal."""
    i, n = tg.local_id(0), a.shape[0]
    for j in range(n):
        if j <= i < n:
            rest = a[i, j]
            for k in range(j):
                rest -= a[i, k] * np.conj(a[j, k])
            if i == j:
                rest = math.sqrt(rest.real) if rest.real > 0 else rest.real
            a[i, j] = rest
        tg.barrier()
        if j < i < n:
            a[i, j] = a[i, j] / a[j, j].real
        tg.barrier()


def is_finite(z: Any) -> bool:
    return math.isfinite(z.real) and math.isfinite(z.imag)


@tg.kernel(checked=False)
def judge_cholesky(info: NDArray[Any], a: NDArray[Any]) -> None:
    """Find the first bad pivot: the one in `info`, or an earlier one on the diagonal."""
    n = a.shape[0]
    first = int(info[0]) - 1 if info[0] > 0 else n
    for i in range(tg.local_id(0), n, GROUP):
        if not 0 < a[i, i].real < math.inf:
            first = min(first, i)
    first = tg.group.min(first)
    tg.barrier()
    if tg.local_id(0) == 0 and first < n:
        info[0] = first + 1 if info[1] != n - first else -(first + 1)


@tg.kernel(checked=False)
def lu_columns(a: NDArray[Any], swaps: NDArray[Any], start: int, stop: int) -> None:
    """Factor a few columns of a panel in one group, swapping the panel's whole rows."""
    item = tg.local_id(0)
    rows, columns = a.shape
    for k in range(start, stop):
        largest, found = -1.0, k
        for i in range(k + item, rows, GROUP):
            size = abs(a[i, k].real) + abs(a[i, k].imag)  # LAPACK's measure
            if size > largest:
                largest, found = size, i
        is_best = largest == tg.group.max(largest)
        chosen = tg.group.min(found if is_best else rows)
        tg.barrier()

        if item == 0:
            swaps[k] = chosen + 1
        for j in range(item, columns, GROUP):
            a[k, j], a[chosen, j] = a[chosen, j], a[k, j]
        tg.barrier()

        if a[k, k] != 0:
            for i in range(item, rows, GROUP):  # each item keeps its rows, and so needs no atomics
                if i > k:
                    multiplier = a[i, k] / a[k, k]
                    a[i, k] = multiplier
                    for j in range(k + 1, stop):
                        a[i, j] = a[i, j] - multiplier * a[k, j]
        tg.barrier()


@tg.kernel(checked=False)
def read_diagonal(diagonal: NDArray[Any], a: NDArray[Any]) -> None:
    for i in tg.parallel(diagonal.shape[0]):
        diagonal[i] = a[i, i]


@tg.kernel(checked=False)
def flag_nonfinite(flags: NDArray[Any], a: NDArray[Any], low: int, high: int) -> None:
    for i, j in tg.parallel(a.shape[0], a.shape[1]):
        if low <= i - j <= high and not is_finite(a[i, j]):
            tg.atomic.max(flags, j, 1)


def magnitude(z: Any, sums: NDArray[Any]) -> Any:
    return sums.dtype.type(abs(z)) if is_finite(z) else sums.dtype.type(math.nan)


@tg.kernel(checked=False)
def add_magnitudes(
    by_row: NDArray[Any], by_column: NDArray[Any], a: NDArray[Any], lower: bool
) -> None:
    for i, j in tg.parallel(*a.shape):
        if j <= i or not lower:
            by_row[i] += magnitude(a[i, j], by_row)
    for i, j in tg.parallel(*a.shape):
        if j <= i or not lower:
            by_column[j] += magnitude(a[i, j], by_column)


@tg.kernel(checked=False)
def add_column_norms(norms: NDArray[Any], a: NDArray[Any]) -> None:
    for i, j in tg.parallel(*a.shape):
        norms[j] += magnitude(a[i, j], norms)


@tg.kernel(checked=False)
def add_roots(roots: NDArray[Any], a: NDArray[Any]) -> None:
    total, largest = roots[0], roots[1]
    for i in tg.parallel(len(a)):
        root = np.sqrt(magnitude(a[i, i].real, roots))
        total, largest = total + root, max(largest, root)
    roots[0], roots[1] = total, largest


def uniform(seed: int, i: int, j: int) -> Any:
    """A random number between -1 and 1."""
    return 2 * tg.random.uniform(seed, (i, j)) - 1


@tg.kernel(checked=False)
def draw_uniform(a: NDArray[Any], seed: int) -> None:
    for i, j in tg.parallel(a.shape[0], a.shape[1]):
        a[i, j] = uniform(seed, i, j)
