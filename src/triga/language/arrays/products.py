"""Products of arrays, other than `@`, `dot` and `einsum`."""

from __future__ import annotations

from typing import Any

import numpy as np

from triga.language.arrays.axes import (
    as_tuple,
    checked_axes,
    checked_axis,
    converted,
    delivered,
    inserted,
    is_sequence,
    removed,
    unrounded,
    with_axes,
    working,
)
from triga.language.arrays.linalg import inv, square
from triga.language.arrays.primitives import Array, Index, fold, is_known, refuse, static, tabulate
from triga.language.arrays.registry import implements


def number_or_array(a: Array) -> Any:
    """NumPy's products give a scalar where an array would have no axes."""
    return a if a.ndim else a[()]


@implements("numpy.outer")
def outer(a: Any, b: Any, out: Array = None) -> Array:
    return delivered(_vector(a)[:, None] * _vector(b), out)


def _vector(a: Any) -> Array:
    a = np.asarray(a)
    return a if a.ndim == 1 else a.flatten()


@implements("numpy.vdot")
def vdot(a: Any, b: Any, /) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    if a.size != b.size:
        raise ValueError(f"cannot reshape array of size {b.size} into shape ({a.size},)")
    return vecdot(_vector(a), _vector(b))


@implements("numpy.vecdot", "numpy.linalg.vecdot")
def vecdot(x1: Any, x2: Any, /, out: Array = None, *, axis: Any = -1) -> Any:
    a, b = _axis_last(x1, axis), _axis_last(x2, axis)
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(f"vecdot: vectors of lengths {a.shape[-1]} and {b.shape[-1]} do not match")
    terms = (np.conjugate(a) if a.dtype.kind == "c" else unrounded(a)) * unrounded(b)
    total = terms.sum(axis=-1, dtype=terms.dtype)
    return delivered(converted(total, np.result_type(a.dtype, b.dtype)), out)


def _axis_last(a: Any, axis: Any) -> Array:
    a = np.asarray(a)
    last = checked_axis(axis, a.ndim)
    return a.transpose((*removed(tuple(range(a.ndim)), last), last))


@implements("numpy.inner")
def inner(a: Any, b: Any, /) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    return number_or_array(tensordot(a, b, ((-1,), (-1,)) if a.ndim and b.ndim else 0))


@implements("numpy.tensordot", "numpy.linalg.tensordot")
def tensordot(a: Any, b: Any, axes: Any = 2) -> Array:
    a, b = np.asarray(a), np.asarray(b)
    if not is_sequence(axes):
        count = static(axes, "The number of axes")
        axes = tuple(range(-count, 0)), tuple(range(count))
    of_a, of_b = checked_axes(axes[0], a.ndim), checked_axes(axes[1], b.ndim)
    if len(of_a) != len(of_b):
        raise ValueError("shape-mismatch for sum")
    for n, axis in enumerate(of_a):
        if a.shape[axis] != b.shape[of_b[n]]:
            raise ValueError("shape-mismatch for sum")
    left = a.transpose((*[n for n in range(a.ndim) if n not in of_a], *of_a))
    right = b.transpose((*of_b, *[n for n in range(b.ndim) if n not in of_b]))
    kept, dtype = a.ndim - len(of_a), np.result_type(a.dtype, b.dtype)

    def element(index: Index) -> Any:
        def term(summed: Index) -> Any:
            first, second = left[(*index[:kept], *summed)], right[(*summed, *index[kept:])]
            return unrounded(first) * unrounded(second)

        return fold(np.add, left.shape[kept:], term, working(dtype)) if of_a else term(())

    return tabulate((*left.shape[:kept], *right.shape[len(of_b) :]), element, dtype)


@implements("numpy.kron")
def kron(a: Any, b: Any) -> Any:
    ndim = max(np.ndim(a), np.ndim(b))
    a, b = with_axes(a, ndim), with_axes(b, ndim)

    def element(index: Index) -> Any:
        block = tuple([index[n] // b.shape[n] for n in range(ndim)])
        return a[block] * b[tuple([index[n] % b.shape[n] for n in range(ndim)])]

    shape = tuple([a.shape[n] * b.shape[n] for n in range(ndim)])
    return number_or_array(tabulate(shape, element, np.result_type(a.dtype, b.dtype)))


@implements("numpy.cross")
def cross(
    a: Any, b: Any, axisa: Any = -1, axisb: Any = -1, axisc: Any = -1, axis: Any = None
) -> Array:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = _axis_last(a, axisa), _axis_last(b, axisb)
    lengths = static((a.shape[-1], b.shape[-1]), "The length of a vector in a cross product")
    if lengths[0] not in (2, 3) or lengths[1] not in (2, 3):
        raise ValueError("incompatible dimensions for cross product (dimension must be 2 or 3)")
    stack = np.broadcast_shapes(a.shape[:-1], b.shape[:-1])
    a, b = np.broadcast_to(a, (*stack, lengths[0])), np.broadcast_to(b, (*stack, lengths[1]))
    dtype = np.result_type(a.dtype, b.dtype)

    def minor(index: Index, i: int, j: int) -> Any:
        """A vector in the plane has no third component."""
        ahead = a[(*index, i)] * b[(*index, j)] if i < lengths[0] and j < lengths[1] else 0
        return ahead - (a[(*index, j)] * b[(*index, i)] if j < lengths[0] and i < lengths[1] else 0)

    if lengths == (2, 2):
        return tabulate(stack, lambda index: minor(index, 0, 1), dtype)
    place = checked_axis(axisc, len(stack) + 1)

    def element(index: Index) -> Any:
        rest, k = removed(index, place), index[place]
        return minor(rest, 1, 2) if k == 0 else minor(rest, 2, 0) if k == 1 else minor(rest, 0, 1)

    return tabulate(inserted(stack, place, 3), element, dtype)


@implements("numpy.linalg.matrix_power")
def matrix_power(a: Any, n: Any) -> Array:
    a = np.asarray(a)
    square(unrounded(a))
    if not np.issubdtype(type(n), np.integer):
        raise TypeError("exponent must be an integer")
    if is_known(n):
        return _identities(a) if n == 0 else _power(inv(a), -n) if n < 0 else _power(a, n)
    base, result, left = a.copy(), _identities(a), abs(n)
    if n < 0:
        if a.dtype.kind not in "fc":  # the result's dtype would depend on the exponent
            raise ValueError("a negative power of integers needs a compile-time exponent")
        base[...] = inv(a)
    is_first = True
    while left:
        if left & 1:
            result[...] = base if is_first else result @ base
            is_first = False
        left >>= 1
        if left:
            base[...] = base @ base
    return result


def _identities(a: Array) -> Array:
    return tabulate(a.shape, lambda index: index[-1] == index[-2], a.dtype)


def _power(a: Array, n: int) -> Array:
    if n == 1:
        return a
    even = _power(a @ a, n // 2)
    return even @ a if n % 2 else even


@implements("numpy.linalg.multi_dot")
def multi_dot(arrays: Any, *, out: Array = None) -> Any:
    """From the end that is a vector, if either is. The other lengths are not known yet."""
    if not is_sequence(arrays):
        refuse("`multi_dot` takes a list or a tuple of arrays in a kernel.", "Name each one.")
    arrays = tuple([np.asarray(each) for each in as_tuple(arrays)])
    if len(arrays) < 2:
        raise ValueError("Expecting at least two arrays.")
    for n, each in enumerate(arrays if len(arrays) > 2 else ()):
        if each.ndim != 2 and not (each.ndim == 1 and n in (0, len(arrays) - 1)):
            raise np.linalg.LinAlgError(
                f"{each.ndim}-dimensional array given. Array must be two-dimensional"
            )
    return delivered(_chained(arrays), out)


def _chained(arrays: tuple[Array, ...]) -> Any:
    if len(arrays) == 1:
        return arrays[0]
    if arrays[-1].ndim == 1:
        return np.dot(arrays[0], _chained(arrays[1:]))
    return np.dot(_chained(arrays[:-1]), arrays[-1])
