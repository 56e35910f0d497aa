"""Arrays put end to end, or side by side."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from triga.language.arrays.axes import (
    along,
    array_and_axis,
    checked_axis,
    converted,
    delivered,
    inserted,
    operand,
    removed,
    replaced,
    with_axes,
)
from triga.language.arrays.primitives import Array, Index, Number, is_known, refuse, tabulate
from triga.language.arrays.ranges import spanned
from triga.language.arrays.registry import implements


def _are_many(arrays: Any) -> bool:
    """Whether they are the rows of an array or of a list that grows, too many to write out."""
    return not is_known(len(arrays), 64)


def _with_axes(arrays: Any, ndim: int) -> Any:
    """Each with at least so many, of which the new ones come first."""
    if _are_many(arrays):
        whole = np.asarray(arrays)
        return whole[(slice(None), *(None,) * (ndim + 1 - whole.ndim))]
    return [with_axes(each, ndim) for each in arrays]


def _common_dtype(parts: Sequence[Array], dtype: Any, casting: Any) -> Any:
    if not parts:
        raise ValueError("there must be at least one array to join")
    common = np.result_type(*parts) if dtype is None else np.dtype(dtype)
    for part in parts:
        if not np.can_cast(part.dtype, common, casting):
            raise TypeError(f"cannot cast {part.dtype} to {common} by the rule '{casting}'")
    return common


@implements("numpy.concatenate", "numpy.concat")
def concatenate(
    arrays: Any, axis: Any = 0, out: Array = None, *, dtype: Any = None, casting: str = "same_kind"
) -> Array:
    if _are_many(arrays):
        whole = np.asarray(arrays)
        if axis is None:
            return concatenate([whole], None, out, dtype=dtype, casting=casting)
        axis = checked_axis(axis, whole.ndim - 1)
        shape = replaced(whole.shape[1:], axis, len(whole) * whole.shape[axis + 1])
        return delivered(stack(whole, axis, dtype=dtype, casting=casting).reshape(shape), out)
    parts = [np.ravel(each) if axis is None else np.asarray(each) for each in arrays]
    dtype = _common_dtype(parts, dtype, casting)
    first = parts[0]
    if first.ndim == 0 or any(part.ndim != first.ndim for part in parts):
        raise ValueError("arrays that are joined must have equally many axes, and at least one")
    axis = 0 if axis is None else checked_axis(axis, first.ndim)
    for part in parts[1:]:
        if removed(part.shape, axis) != removed(first.shape, axis):
            raise ValueError(f"cannot join shapes {first.shape} and {part.shape} on axis {axis}")

    def element(among: Sequence[Array], index: Index) -> Number:
        """By bisection, so that many parts need few tests."""
        if len(among) == 1:
            return converted(among[0][index], dtype)
        half = len(among) // 2
        cut = sum([part.shape[axis] for part in among[:half]])
        if index[axis] < cut:
            return element(among[:half], index)
        else:  # noqa: RET505 (the test then guards the index)
            return element(among[half:], replaced(index, axis, index[axis] - cut))

    shape = replaced(first.shape, axis, sum([part.shape[axis] for part in parts]))
    return delivered(tabulate(shape, lambda index: element(parts, index), dtype), out)


@implements("numpy.stack")
def stack(
    arrays: Any, axis: Any = 0, out: Array = None, *, dtype: Any = None, casting: str = "same_kind"
) -> Array:
    if _are_many(arrays):
        whole = np.asarray(arrays)
        if not len(whole):
            raise ValueError("there must be at least one array to join")
        joined = np.moveaxis(whole, 0, axis).astype(_common_dtype([whole], dtype, casting))
        return delivered(joined.copy(), out)
    parts = [np.asarray(each) for each in arrays]
    dtype = _common_dtype(parts, dtype, casting)
    shape = parts[0].shape
    for part in parts[1:]:
        if part.shape != shape:
            raise ValueError(f"cannot stack shapes {shape} and {part.shape}")
    axis = checked_axis(axis, len(shape) + 1)

    def element(index: Index, low: int = 0, high: int = len(parts)) -> Number:
        if high - low == 1:
            return converted(parts[low][removed(index, axis)], dtype)
        middle = (low + high) // 2
        return element(index, low, middle) if index[axis] < middle else element(index, middle, high)

    return delivered(tabulate(inserted(shape, axis, len(parts)), element, dtype), out)


@implements("numpy.hstack")
def hstack(tup: Any, *, dtype: Any = None, casting: str = "same_kind") -> Array:
    parts = _with_axes(tup, 1)
    return concatenate(
        parts,
        1 if (_are_many(parts) or parts) and parts[0].ndim > 1 else 0,
        dtype=dtype,
        casting=casting,
    )


@implements("numpy.vstack")
def vstack(tup: Any, *, dtype: Any = None, casting: str = "same_kind") -> Array:
    return concatenate(_with_axes(tup, 2), dtype=dtype, casting=casting)


@implements("numpy.dstack")
def dstack(tup: Any) -> Array:
    return concatenate([np.atleast_3d(each) for each in tup], 2)


@implements("numpy.column_stack")
def column_stack(tup: Any) -> Array:
    if _are_many(tup):
        whole = _with_axes(tup, 1)
        return concatenate(whole if whole.ndim > 2 else whole[..., None], 1)
    return concatenate([_as_columns(each) for each in tup], 1)


def _as_columns(a: Any) -> Array:
    return np.asarray(a) if np.ndim(a) > 1 else np.atleast_1d(a)[:, None]


@implements("numpy.block")
def block(arrays: Any) -> Array:
    """The innermost lists are joined along the last axis, the next along the one before."""

    def depth(item: Any) -> int:
        if not isinstance(item, list):
            return 0
        if not item or any(depth(each) != depth(item[0]) for each in item):
            raise ValueError("the lists of a block must not be empty, and must nest equally deep")
        return 1 + depth(item[0])

    def most_axes(item: Any) -> int:
        return max([most_axes(each) for each in item]) if isinstance(item, list) else np.ndim(item)

    def joined(item: Any) -> Array:
        if isinstance(item, list):
            return concatenate([joined(each) for each in item], -depth(item))
        return with_axes(item, ndim)

    ndim = max(depth(arrays), most_axes(arrays))
    return joined(arrays) if isinstance(arrays, list) else np.array(arrays)


@implements("numpy.append")
def append(arr: Any, values: Any, axis: Any = None) -> Array:
    return concatenate((arr, values), axis)


def _pieces(key: Any) -> list[Array]:
    """What stands in a subscript of `r_` or `c_`, as arrays of one dtype."""
    items = key if isinstance(key, tuple) else (key,)
    if any(isinstance(item, str) for item in items):
        refuse("In a kernel `r_` and `c_` take no string.", "Use `np.concatenate`, with an axis.")
    pieces = [spanned(item) if isinstance(item, slice) else operand(item) for item in items]
    dtype = np.result_type(*pieces)
    return [np.atleast_1d(converted(piece, dtype)) for piece in pieces]


@implements("numpy.r_")
def r_(key: Any) -> Array:
    return concatenate(_pieces(key))


@implements("numpy.c_")
def c_(key: Any) -> Array:
    return concatenate([_as_columns(piece) for piece in _pieces(key)], -1)


@implements("numpy.insert")
def insert(arr: Any, obj: Number, values: Any, axis: Any = None) -> Array:
    a, axis = array_and_axis(arr, axis)
    if isinstance(obj, slice) or np.ndim(obj) > 0:
        refuse("In a kernel `insert` takes one position.", "Join the pieces by `np.concatenate`.")
    if not -a.shape[axis] <= obj <= a.shape[axis]:
        raise IndexError(f"index {obj} is out of range for axis {axis} of shape {a.shape}")
    new = np.moveaxis(with_axes(converted(values, a.dtype), a.ndim), 0, axis)
    middle = np.broadcast_to(new, replaced(a.shape, axis, new.shape[axis]))
    before, after = a[along(axis, slice(None, obj))], a[along(axis, slice(obj, None))]
    return concatenate((before, middle, after), axis)
