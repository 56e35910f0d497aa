"""Reading and writing the elements that indices or conditions name."""

from __future__ import annotations

from typing import Any

import numpy as np

from triga.language.arrays.axes import (
    array_and_axis,
    as_tuple,
    converted,
    delivered,
    dtype_of,
    is_sequence,
    mapped,
    operand,
    replaced,
    unravelled,
)
from triga.language.arrays.primitives import Array, Index, Number, tabulate
from triga.language.arrays.registry import implements


def _position(index: Number, length: Number, mode: str = "raise") -> Number:
    """An index that stays out of range is caught where it is used."""
    i = int(index)
    if mode == "raise":
        return i + length if -length <= i < 0 else i
    if mode == "wrap":
        return i % max(length, 1)
    if mode != "clip":
        raise ValueError("`mode` must be 'raise', 'wrap' or 'clip'")
    return min(max(i, 0), length - 1)


@implements("numpy.take", "ndarray.take")
def take(a: Any, indices: Any, axis: Any = None, out: Array = None, mode: str = "raise") -> Any:
    a, axis = array_and_axis(a, axis)
    picks = np.asarray(indices)
    if picks.dtype.kind not in "biu":
        raise TypeError("indices must be integers")
    end = axis + picks.ndim

    def element(index: Index) -> Number:
        position = _position(picks[index[axis:end]], a.shape[axis], mode)
        return a[(*index[:axis], position, *index[end:])]

    shape = (*a.shape[:axis], *picks.shape, *a.shape[axis + 1 :])
    return delivered(tabulate(shape, element, a.dtype) if shape else element(()), out)


@implements("numpy.take_along_axis")
def take_along_axis(arr: Array, indices: Array, axis: Any = -1) -> Array:
    a, axis = array_and_axis(arr, axis)
    if indices.dtype.kind not in "iu":
        raise IndexError("indices must be integers")
    if indices.ndim != a.ndim:
        raise ValueError("the array and its indices must have equally many axes")
    shape = np.broadcast_shapes(replaced(a.shape, axis, 1), indices.shape)
    length = a.shape[axis]
    picks, a = np.broadcast_to(indices, shape), np.broadcast_to(a, replaced(shape, axis, length))
    return tabulate(shape, lambda at: a[replaced(at, axis, _position(picks[at], length))], a.dtype)


@implements("numpy.choose", "ndarray.choose")
def choose(a: Any, choices: Any, out: Array = None, mode: str = "raise") -> Any:
    picks = np.asarray(a)
    if mode == "raise" and np.any((picks < 0) | (picks >= len(choices))):
        raise ValueError("an entry names none of the choices")
    options = [operand(choice) for choice in choices]
    chosen = mapped(lambda n: _position(n, len(options), mode), picks, np.int64)
    return delivered(select([chosen == n for n in range(len(options))], options, False)[()], out)


@implements("numpy.delete")
def delete(arr: Any, obj: Any, axis: Any = None) -> Array:
    a, axis = array_and_axis(arr, axis)
    length = a.shape[axis]
    if isinstance(obj, slice) or np.ndim(obj) > 0:
        kept = np.ones(length, np.bool_)
        if isinstance(obj, slice) or dtype_of(obj).kind == "b":
            kept[operand(obj)] = False
        else:
            kept[mapped(lambda i: _position(i, length), obj, np.int64)] = False
        return np.compress(kept, a, axis)
    if not -length <= obj < length:
        raise IndexError(f"index {obj} is out of range for axis {axis} of shape {a.shape}")
    gap = _position(obj, length)

    def element(index: Index) -> Number:
        return a[index] if index[axis] < gap else a[replaced(index, axis, index[axis] + 1)]

    return tabulate(replaced(a.shape, axis, length - 1), element, a.dtype)


@implements("numpy.select")
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Array:
    conditions, choices = [operand(x) for x in condlist], [operand(x) for x in choicelist]
    if not conditions or len(conditions) != len(choices):
        raise ValueError("there must be as many choices as conditions, and at least one")
    if any(dtype_of(condition).kind != "b" for condition in conditions):
        raise TypeError("each condition must be boolean")
    result = converted(default, np.result_type(*choices, operand(default)))
    for condition, choice in zip(conditions[::-1], choices[::-1], strict=True):
        result = np.where(condition, choice, result)
    return result


@implements("numpy.copyto")
def copyto(dst: Array, src: Any, casting: Any = "same_kind", where: Any = None) -> None:
    is_weak = type(src) in (int, float, complex)
    given = np.result_type(src, dst) if is_weak else dtype_of(src)
    if not np.can_cast(given, dst.dtype, casting):
        raise TypeError(f"cannot cast {given} to {dst.dtype} by the rule '{casting}'")
    dst[...] = operand(src) if where is None else np.where(where, converted(src, dst.dtype), dst)


@implements("numpy.put", "ndarray.put")
def put(a: Array, ind: Any, v: Any, mode: str = "raise") -> None:
    values = converted(v, a.dtype)
    if np.size(values) > 0:
        places = mapped(lambda i: _position(i, a.size, mode), np.ravel(ind), np.int64)
        if np.any((places < 0) | (places >= a.size)):
            raise IndexError(f"an index is out of range for an array of {a.size} elements")
        a[unravelled(places, a.shape)] = np.resize(values, len(places))


@implements("numpy.putmask")
def putmask(a: Array, mask: Any, values: Any) -> None:
    if np.size(mask) != a.size:
        raise ValueError("the mask and the array must have the same size")
    new = converted(values, a.dtype)
    if np.size(new) > 0:
        chosen = np.reshape(mask, a.shape)
        a[...] = np.where(chosen, np.resize(new, a.shape) if np.ndim(new) else new, a)


@implements("numpy.place")
def place(arr: Array, mask: Any, vals: Any) -> None:
    if np.size(mask) != arr.size:
        raise ValueError("the mask and the array must have the same size")
    chosen, new = np.reshape(np.asarray(mask, np.bool_), arr.shape), converted(vals, arr.dtype)
    if np.size(new) == 0 and np.any(chosen):
        raise ValueError("there are no values to place")
    arr[chosen] = np.resize(new, np.count_nonzero(chosen)) if np.ndim(new) else new


@implements("numpy.piecewise")
def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **keywords: Any) -> Array:
    x = np.asarray(x)
    if x.ndim == 0:
        flags = [np.asarray(each)[None] for each in _several(condlist, 0)]
        return piecewise(x[None], flags, funclist, *args, **keywords)[0, ...]
    conditions = [np.asarray(each, np.bool_) for each in _several(condlist, x.ndim)]
    if len(funclist) == len(conditions) + 1:
        conditions = [*conditions, ~np.any(np.stack(conditions), axis=0)]
    if len(funclist) != len(conditions):
        raise ValueError("there must be a function for each condition, and at most one more")
    result = np.zeros_like(x)
    for chosen, piece in zip(conditions, funclist, strict=True):
        if not callable(piece):
            result[chosen] = piece
        elif np.any(chosen):
            result[chosen] = piece(x[chosen], *args, **keywords)
    return result


def _several(conditions: Any, ndim: int) -> Any:
    return conditions if is_sequence(conditions) or np.ndim(conditions) > ndim else (conditions,)


@implements("numpy.ravel_multi_index")
def ravel_multi_index(multi_index: Any, dims: Any, mode: str = "raise") -> Any:
    position: Any = 0
    for given, length in zip(tuple(multi_index), as_tuple(dims), strict=True):
        index = operand(given)
        if mode == "raise" and np.any((index < 0) | (index >= length)):
            raise ValueError(f"an index is out of range for an axis of length {length}")
        within = mapped(lambda i, n=length: np.int64(_position(i, n, mode)), index, np.int64)  # type: ignore[misc]
        position = position * length + within
    return position
