"""What the library's functions share: axes, index tuples, dtypes and `out=`.

An axis is a compile-time value, since it says which entry of an index tuple is meant. The entries
themselves, and the lengths in a shape, may be known only at run time.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from triga.language.arrays.primitives import Array, Index, Number, static, tabulate


def is_sequence(value: Any) -> bool:
    return isinstance(value, tuple | list)


def has_items(value: Any) -> bool:
    return is_sequence(value) or np.ndim(value) > 0


def as_tuple(value: Any) -> Index:
    """Of a shape or of axes, for which one integer may stand."""
    return tuple(value) if has_items(value) else (value,)


def checked_shape(shape: Any) -> Index:
    lengths = as_tuple(shape)
    if any(length < 0 for length in lengths):
        raise ValueError(f"negative dimensions are not allowed, as in the shape {lengths}")
    return lengths


def operand(value: Any) -> Any:
    """An array for a sequence. A number stays as it is, so that Python's own stay weak."""
    return np.asarray(value) if is_sequence(value) else value


def dtype_of(value: Any) -> Any:
    return np.result_type(operand(value))


def converted(value: Any, dtype: Any) -> Any:
    """A number or an array in this dtype, which is copied only if it has another."""
    if isinstance(value, np.ndarray) or is_sequence(value):
        return np.asarray(value, dtype)
    return np.dtype(dtype).type(value)


def mapped(function: Callable[[Number], Number], a: Any, dtype: Any) -> Any:
    """A function of a number, applied as a ufunc would be."""
    a = operand(a)
    if np.ndim(a) == 0:
        return np.dtype(dtype).type(function(a[()] if isinstance(a, np.ndarray) else a))
    return tabulate(a.shape, lambda index: function(a[index]), dtype)


def checked_axis(axis: Any, ndim: int) -> int:
    """The same axis, counted from the front."""
    known: int = static(axis, "An axis")
    if not -ndim <= known < ndim:
        raise np.exceptions.AxisError(known, ndim)
    return known % ndim


def checked_axes(axis: Any, ndim: int) -> tuple[int, ...]:
    """Of one axis, of several, or of None, which stands for all."""
    if axis is None:
        return tuple(range(ndim))
    axes = tuple([checked_axis(each, ndim) for each in as_tuple(axis)])
    if any(each in axes[:n] for n, each in enumerate(axes)):
        raise ValueError("repeated axis")
    return axes


def array_and_axis(a: Any, axis: Any) -> tuple[Array, int]:
    """For a function that works on the flattened array if its axis is None."""
    a = np.asarray(a)
    if axis is None:
        return (a if a.ndim == 1 else a.ravel()), 0
    return (a if a.ndim else a[None]), checked_axis(axis, max(a.ndim, 1))


def with_axes(a: Any, ndim: int) -> Array:
    """A view with at least so many, of which the new ones come first."""
    a = np.asarray(a)
    return a[(*(None,) * (ndim - a.ndim), ...)]


def replaced(index: Index, axis: int, entry: Any) -> Index:
    return (*index[:axis], entry, *index[axis + 1 :])


def inserted(index: Index, axis: int, entry: Any) -> Index:
    return (*index[:axis], entry, *index[axis:])


def removed(index: Index, axis: int) -> Index:
    return (*index[:axis], *index[axis + 1 :])


def along(axis: int, key: Any) -> Index:
    """The subscript that applies an integer, a slice or None to one axis."""
    return (*(slice(None),) * axis, key)


def unravelled(position: Number, shape: Index) -> Index:
    """The index of the element at a position in C order."""
    if len(shape) <= 1:
        return (position,) * len(shape)
    return (*unravelled(position // shape[-1], shape[:-1]), position % shape[-1])


def ravelled(index: Index, shape: Index) -> Number:
    """The position in C order. Entries of the index beyond the shape's axes do not count."""
    return ravelled(index, shape[:-1]) * shape[-1] + index[len(shape) - 1] if shape else 0


def inexact(dtype: Any) -> Any:
    """The dtype of a mean or a quotient."""
    return dtype if dtype.kind in "fc" else np.dtype(np.float64)


def working(dtype: Any) -> Any:
    """The dtype of the terms and sums on the way to a result. NumPy rounds a float16 only then."""
    return np.dtype(np.float32 if dtype == np.float16 else dtype)


def unrounded(a: Any) -> Any:
    """A number or an array in its `working` dtype."""
    return converted(a, np.float32) if dtype_of(a) == np.float16 else a


def delivered(result: Any, out: Array) -> Any:
    """The result, or else the caller's `out=` array with the result in it."""
    if out is None:
        return result
    if out.shape != np.shape(result):
        raise ValueError(f"`out` has shape {out.shape}, but the result has {np.shape(result)}")
    np.copyto(out, result)
    return out
