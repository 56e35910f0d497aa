"""`np.linalg`: factorisations of matrices and of stacks of them.

Each function copies its matrices into a work array `w[matrix, column, row]`, which is LAPACK's
order, and factorises them there, in double precision as NumPy does. The loops are plain `range`
loops: the compiler unrolls them for a small matrix, and runs them in parallel for a large one.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from triga.language.arrays.axes import inexact, ravelled, unravelled
from triga.language.arrays.primitives import (
    Array,
    Index,
    Number,
    fold,
    is_known,
    routine,
    static,
    tabulate,
)
from triga.language.arrays.registry import implements
from triga.language.loops import parallel

LARGEST_IN_REGISTERS, LARGEST_COMPILED_IN = 8, 6


class SlogdetResult(NamedTuple):
    sign: Any
    logabsdet: Any


def matrices(a: Any) -> Array:
    a = np.asarray(a)
    if a.ndim < 2:
        raise np.linalg.LinAlgError(
            f"{a.ndim}-dimensional array given. Array must be at least two-dimensional"
        )
    if a.dtype == np.float16:
        raise TypeError("array type float16 is unsupported in linalg")
    return a


def square(a: Any) -> Array:
    a = matrices(a)
    if a.shape[-2] != a.shape[-1]:
        raise np.linalg.LinAlgError("Last 2 dimensions of the array must be square")
    return a


@implements("numpy.linalg.solve", "scipy.linalg.solve")
def solve(a: Any, b: Any) -> Array:
    a, b = square(a), np.asarray(b)
    if b.ndim == 0:
        raise ValueError("solve: the right-hand side must have at least one dimension")
    sides, n = b[:, None] if b.ndim == 1 else b, a.shape[-1]
    if sides.shape[-2] != n:
        raise ValueError(f"solve: a matrix of {n} rows has a right-hand side of {sides.shape[-2]}")
    stack, m = np.broadcast_shapes(a.shape[:-2], sides.shape[:-2]), sides.shape[-1]
    dtype = np.result_type(inexact(a.dtype), inexact(b.dtype))
    sides = np.broadcast_to(sides, (*stack, n, m))
    a = np.broadcast_to(a, (*stack, n, n))
    if _is_long_stack(a) and is_known(m, LARGEST_COMPILED_IN):
        x = _one_by_one(solve, np.empty(sides.shape, dtype), a, sides)
    else:
        x = _from_columns(_solved(a, sides, dtype), stack, dtype)
    return x[..., 0] if b.ndim == 1 else x


@implements("numpy.linalg.inv", "scipy.linalg.inv")
def inv(a: Any) -> Array:
    a = square(a)
    dtype = inexact(a.dtype)
    if _is_long_stack(a):
        return _one_by_one(inv, np.empty(a.shape, dtype), a)
    identities = tabulate(a.shape, lambda i: i[-1] == i[-2], np.bool_)
    return _from_columns(_solved(a, identities, dtype), a.shape[:-2], dtype)


@implements("numpy.linalg.det", "scipy.linalg.det")
def det(a: Any) -> Any:
    a = square(a)
    n, dtype = a.shape[-1], inexact(a.dtype)
    if _is_long_stack(a):
        return _one_by_one(det, np.empty(a.shape[:-2], dtype), a)
    w, pivots = _factorised(a)

    def element(index: Index) -> Any:
        s = ravelled(index, a.shape[:-2])
        if _is_small(n):
            return _product(pivots[s], lambda k: w[s, k, k], w.dtype)
        sign, logarithm = _sign_and_logarithm(w[s], pivots[s])  # a long product might overflow
        return sign * np.exp(logarithm)

    result = tabulate(a.shape[:-2], element, dtype)
    return result if a.ndim > 2 else result[()]


@implements("numpy.linalg.slogdet")
def slogdet(a: Any) -> SlogdetResult:
    a = square(a)
    stack, dtype = a.shape[:-2], inexact(a.dtype)
    w, pivots = _factorised(a)

    def both(index: Index) -> tuple[Any, Any]:
        return _sign_and_logarithm(w[ravelled(index, stack)], pivots[ravelled(index, stack)])

    signs = tabulate(stack, lambda index: both(index)[0], dtype)
    logarithms = tabulate(stack, lambda index: both(index)[1], np.finfo(dtype).dtype)
    return SlogdetResult(signs, logarithms) if stack else SlogdetResult(signs[()], logarithms[()])


@implements("numpy.linalg.cholesky")
def cholesky(a: Any, /, *, upper: Any = False) -> Array:
    a, is_upper = square(a), static(upper, "`upper`")
    stack, dtype = a.shape[:-2], inexact(a.dtype)
    if _is_long_stack(a):
        return _one_by_one(lambda one: cholesky(one, upper=upper), np.empty(a.shape, dtype), a)
    # The transpose of an upper factor is the lower factor of the transpose.
    w = _by_columns(a.transpose((*range(a.ndim - 2), -1, -2)) if is_upper else a, dtype)
    failed = np.zeros(w.shape[:2], np.int32)
    routine("potrf", _for_each(_cholesky), w, failed)
    if failed.any():
        raise np.linalg.LinAlgError("Matrix is not positive definite")

    def element(index: Index) -> Any:
        row, column = (index[-1], index[-2]) if is_upper else (index[-2], index[-1])
        return np.where(column <= row, w[ravelled(index, stack), column, row], 0)

    return tabulate(a.shape, element, dtype)


def _is_long_stack(a: Array) -> bool:
    """Whether it holds any number of small matrices, whose size is then compiled in."""
    return not is_known(math.prod(a.shape[:-2])) and is_known(a.shape[-1], LARGEST_COMPILED_IN)


def _one_by_one(function: Any, results: Array, a: Array, *others: Array) -> Array:
    """So that each matrix stays in registers."""
    for index in parallel(*a.shape[:-2]):
        results[index] = function(a[index], *[other[index] for other in others])
    return results


def _by_columns(a: Array, dtype: Any) -> Array:
    stack = a.shape[:-2]
    shape, double = (math.prod(stack), a.shape[-1], a.shape[-2]), np.result_type(dtype, np.float64)
    return tabulate(shape, lambda i: a[(*unravelled(i[0], stack), i[2], i[1])], double)


def _from_columns(w: Array, stack: Index, dtype: Any) -> Array:
    shape = (*stack, w.shape[2], w.shape[1])
    return tabulate(shape, lambda i: w[ravelled(i, stack), i[-1], i[-2]], dtype)


def _is_small(n: Number) -> bool:
    return is_known(n) and n <= LARGEST_IN_REGISTERS


def _for_each(function: Any) -> Any:
    """The same function, for stacks."""

    def on_stacks(*stacks: Array) -> None:
        for s in range(len(stacks[0])):
            function(*[stack[s] for stack in stacks])

    return on_stacks


def _factorised(a: Array) -> tuple[Array, Array]:
    w = _by_columns(a, a.dtype)
    pivots = np.empty(w.shape[:2], np.int32)
    routine("getrf", _for_each(_eliminate), w, pivots)
    return w, pivots


def _solved(a: Array, b: Array, dtype: Any) -> Array:
    w, x = _by_columns(a, dtype), _by_columns(b, dtype)
    pivots = np.empty(w.shape[:2], np.int32)
    routine("gesv", _for_each(_solve), w, pivots, x)
    if fold(np.logical_or, w.shape[:2], lambda i: w[i[0], i[1], i[1]] == 0, np.bool_):
        raise np.linalg.LinAlgError("Singular matrix")
    return x


def _eliminate(w: Array, pivots: Array, x: Array = None) -> None:
    """Gaussian elimination with partial pivoting, of `w` and of any right-hand sides `x`.

    It leaves the upper factor, and in `pivots` the row, from one, that each row was swapped with.
    """
    n = len(w)
    for k in range(n):
        largest, p = -1.0, k
        for i in range(k, n):
            size = abs(w[k, i].real) + abs(w[k, i].imag) if w.dtype.kind == "c" else abs(w[k, i])
            if size > largest:
                largest, p = size, i
        pivots[k] = p + 1
        _swap_rows(w, k, k, p)
        pivot = w[k, k]
        for i in range(k + 1, n):
            w[k, i] /= np.where(pivot == 0, 1, pivot)
        for j in range(k + 1, n):
            for i in range(k + 1, n):
                w[j, i] -= w[k, i] * w[j, k]
        if x is not None:
            _swap_rows(x, 0, k, p)
            for j in range(len(x)):
                for i in range(k + 1, n):
                    x[j, i] -= w[k, i] * x[j, k]


def _swap_rows(w: Array, first: Number, k: Number, p: Number) -> None:
    """From the column `first` on. Registers cannot be indexed, so a small matrix tries each row."""
    for j in range(first, len(w)):
        if _is_small(w.shape[1]):
            for i in range(k + 1, w.shape[1]):
                w[j, k], w[j, i] = (w[j, i], w[j, k]) if i == p else (w[j, k], w[j, i])
        else:
            w[j, k], w[j, p] = w[j, p], w[j, k]


def _solve(w: Array, pivots: Array, x: Array) -> None:
    _eliminate(w, pivots, x)
    for k in range(len(w) - 1, -1, -1):
        for j in range(len(x)):
            x[j, k] /= w[k, k]
        for j in range(len(x)):
            for i in range(k):
                x[j, i] -= w[k, i] * x[j, k]


def _cholesky(w: Array, failed: Array) -> None:
    """Each column in turn, less its products with those before it."""
    n = len(w)
    for k in range(n):
        for i in range(k, n):
            total = w.dtype.type(0)
            for j in range(k):
                total += w[j, i] * np.conjugate(w[j, k])
            w[k, i] -= total
        pivot = w[k, k].real
        failed[k] = pivot <= 0
        w[k, k] = np.sqrt(abs(pivot))
        for i in range(k + 1, n):
            w[k, i] /= np.sqrt(abs(pivot))


def _product(pivots: Array, factor: Any, dtype: Any) -> Number:
    """Of a factor for each row, with the sign of the swaps."""

    def signed(index: Index) -> Number:
        (k,) = index
        return np.where(pivots[k] == k + 1, factor(k), -factor(k))

    return fold(np.multiply, pivots.shape, signed, dtype)


def _sign_and_logarithm(w: Array, pivots: Array) -> tuple[Number, Number]:
    logarithm = fold(np.add, pivots.shape, lambda i: np.log(abs(w[i[0], i[0]])), np.float64)

    def sign(k: Number) -> Number:
        return w[k, k] / np.where(w[k, k] == 0, 1, abs(w[k, k]))

    return _product(pivots, sign, w.dtype) + 0, logarithm  # which makes 0.0 of -0.0
