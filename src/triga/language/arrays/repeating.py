"""New arrays that hold an old one's elements shifted, repeated or with a border."""

from __future__ import annotations

from typing import Any

import numpy as np

from triga.language.arrays.axes import (
    array_and_axis,
    as_tuple,
    checked_axis,
    checked_shape,
    converted,
    has_items,
    ravelled,
    replaced,
)
from triga.language.arrays.primitives import Array, Index, Number, refuse, tabulate
from triga.language.arrays.registry import implements
from triga.language.loops import parallel


@implements("numpy.roll")
def roll(a: Any, shift: Any, axis: Any = None) -> Array:
    a = np.asarray(a)
    if axis is None:
        return roll(a, shift, 0) if a.ndim == 1 else roll(a.ravel(), shift, 0).reshape(a.shape)
    shifts, axes = as_tuple(shift), [checked_axis(each, a.ndim) for each in as_tuple(axis)]
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise ValueError("there must be as many shifts as axes")
    count = max(len(shifts), len(axes))
    moves = [(axes[n % len(axes)], int(shifts[n % len(shifts)])) for n in range(count)]

    def element(index: Index) -> Number:
        for moved, distance in moves:
            index = replaced(index, moved, (index[moved] - distance) % a.shape[moved])
        return a[index]

    return tabulate(a.shape, element, a.dtype)


@implements("numpy.tile")
def tile(A: Any, reps: Any) -> Array:
    a, counts = np.asarray(A), as_tuple(reps)
    new = max(len(counts) - a.ndim, 0)  # axes in front of the array's own
    whole = a.ndim + new - len(counts)  # its own axes that have no count

    def element(index: Index) -> Number:
        return a[tuple([within(i, n) for n, i in enumerate(index[new:])])]

    def within(i: Number, axis: int) -> Number:
        """A launch settles these tests, and so often needs no division."""
        if axis < whole:
            return i
        return (
            i if counts[new + axis - whole] == 1 else 0 if a.shape[axis] == 1 else i % a.shape[axis]
        )

    tiled = [length * counts[new + n] for n, length in enumerate(a.shape[whole:])]
    if any(count < 0 for count in counts):
        raise ValueError("the number of tiles must not be negative")
    return tabulate((*counts[:new], *a.shape[:whole], *tiled), element, a.dtype)


@implements("numpy.resize")
def resize(a: Any, new_shape: Any) -> Array:
    flat, shape = np.ravel(a), checked_shape(new_shape)

    def element(index: Index) -> Number:
        return flat[ravelled(index, shape) % len(flat)] if len(flat) else flat.dtype.type(0)

    return tabulate(shape, element, flat.dtype)


@implements("numpy.repeat", "ndarray.repeat")
def repeat(a: Any, repeats: Any, axis: Any = None) -> Array:
    a, axis = array_and_axis(a, axis)
    if np.ndim(repeats) > 0:
        counts = np.broadcast_to(np.asarray(repeats), (a.shape[axis],))
        if counts.dtype.kind not in "biu":
            raise TypeError("the numbers of repeats must be integers")
        if np.any(counts < 0):
            raise ValueError("the number of repeats must not be negative")
        return np.take(a, _sources(counts), axis)
    count = int(repeats)
    if count < 0:
        raise ValueError("the number of repeats must not be negative")
    shape = replaced(a.shape, axis, a.shape[axis] * count)

    def element(index: Index) -> Number:
        return a[replaced(index, axis, 0 if a.shape[axis] == 1 else index[axis] // count)]

    return tabulate(shape, element, a.dtype)


def _sources(counts: Array) -> Array:
    """Each position as often as its count says. It is set where its run starts, and then spread."""
    ends = np.cumsum(counts, dtype=np.int64)
    starts = np.zeros(ends[-1] if len(ends) else np.int64(0), np.int64)
    for i in parallel(len(counts)):
        if counts[i] > 0:
            starts[ends[i] - int(counts[i])] = i
    return np.maximum.accumulate(starts)


@implements("numpy.pad")
def pad(
    array: Any,
    pad_width: Any,
    mode: str = "constant",
    *,
    constant_values: Any = None,
    reflect_type: str = "even",
) -> Array:
    a = np.asarray(array)
    if mode not in ("constant", "edge", "wrap", "reflect", "symmetric") or reflect_type != "even":
        refuse(
            "Kernels do not pad in this way.",
            "They have the modes constant, edge and wrap, and even reflect and symmetric.",
        )
    if mode != "constant" and constant_values is not None:
        raise ValueError(f"the mode '{mode}' takes no `constant_values`")
    widths = _for_each_end(pad_width, a.ndim)
    for length, (before, after) in zip(a.shape, widths, strict=True):
        if np.result_type(before, after).kind not in "iu":
            raise TypeError("`pad_width` must hold integers")
        if before < 0 or after < 0:
            raise ValueError("`pad_width` must not be negative")
        if mode != "constant" and length == 0 and before + after > 0:
            raise ValueError("an empty axis can be padded only with a constant")
    values = _for_each_end(0 if constant_values is None else constant_values, a.ndim)

    def element(index: Index) -> Number:
        inner = tuple([i - int(widths[n][0]) for n, i in enumerate(index)])
        if mode == "constant":
            return _or_constant(a, inner, values, a.ndim - 1)
        return a[tuple([_folded(i, a.shape[n], mode) for n, i in enumerate(inner)])]

    shape = tuple([a.shape[n] + int(ends[0]) + int(ends[1]) for n, ends in enumerate(widths)])
    return tabulate(shape, element, a.dtype)


def _for_each_end(given: Any, ndim: int) -> Index:
    """A pair for each axis, from whatever broadcasts to that."""
    rows = tuple(given) if has_items(given) and has_items(given[0]) else (given,)
    pairs = tuple([as_tuple(row) for row in rows])
    if len(pairs) not in (1, ndim) or any(len(pair) not in (1, 2) for pair in pairs):
        raise ValueError("give one number, one pair, or one pair for each axis")
    return tuple([(pair[0], pair[-1]) for pair in pairs]) * (ndim if len(pairs) == 1 else 1)


def _or_constant(a: Array, index: Index, values: Index, axis: int) -> Number:
    """In a corner, the value of the later axis holds."""
    if axis < 0:
        return a[index]
    before, after = converted(values[axis][0], a.dtype), converted(values[axis][1], a.dtype)
    outside = before if index[axis] < 0 else after
    is_inside = 0 <= index[axis] < a.shape[axis]
    return _or_constant(a, index, values, axis - 1) if is_inside else outside


def _folded(i: Number, length: Number, mode: str) -> Number:
    """The position within an axis whose element stands at `i`, which may lie outside it."""
    if mode == "edge":
        return min(max(i, 0), length - 1)
    if mode == "wrap":
        return i % length
    if mode == "symmetric":
        place = i % (2 * length)
        return min(place, 2 * length - 1 - place)
    period = max(2 * length - 2, 1)
    return min(i % period, period - i % period)
