"""The same elements under other indices. Each result shares the memory of its argument."""

from __future__ import annotations

from typing import Any

import numpy as np

from triga.language.arrays.axes import along, as_tuple, checked_axes, checked_axis
from triga.language.arrays.primitives import Array, Index, is_one, refuse, static, windows
from triga.language.arrays.registry import implements

WHOLE, BACKWARDS = slice(None), slice(None, None, -1)


@implements("numpy.asanyarray")
def asanyarray(a: Any, dtype: Any = None) -> Array:
    return np.asarray(a, dtype)


@implements("numpy.asarray_chkfinite")
def asarray_chkfinite(a: Any, dtype: Any = None) -> Array:
    a = np.asarray(a, dtype)
    if not np.all(np.isfinite(a)):
        raise ValueError("the array must not hold an infinity or a NaN")
    return a


@implements("numpy.astype")
def astype(x: Array, dtype: Any, /, *, copy: Any = True) -> Array:
    return x.astype(dtype, copy=copy)


@implements("numpy.ascontiguousarray")
def ascontiguousarray(a: Any, dtype: Any = None) -> Array:
    a = atleast_1d(np.asarray(a, dtype))
    return a.ravel().reshape(a.shape)  # `ravel` copies just when this function must


@implements("numpy.trim_zeros")
def trim_zeros(filt: Array, trim: str = "fb") -> Array:
    if filt.ndim != 1:
        refuse("A kernel trims only vectors.", "Slice each axis yourself.")
    places = np.arange(len(filt))
    first = np.min(places, where=filt != 0, initial=len(filt)) if "f" in trim.lower() else 0
    last = np.max(places, where=filt != 0, initial=-1) if "b" in trim.lower() else len(filt)
    return filt[first : last + 1]


@implements("numpy.ma.isMaskedArray")
def is_masked_array(x: Any) -> bool:
    return False  # a kernel takes none


@implements("numpy.flip")
def flip(m: Any, axis: Any = None) -> Array:
    m = np.asarray(m)
    axes = checked_axes(axis, m.ndim)
    return m[tuple([BACKWARDS if n in axes else WHOLE for n in range(m.ndim)])]


@implements("numpy.flipud")
def flipud(m: Any) -> Array:
    return flip(m, 0)


@implements("numpy.fliplr")
def fliplr(m: Any) -> Array:
    return flip(m, 1)


@implements("numpy.rot90")
def rot90(m: Any, k: Any = 1, axes: Any = (0, 1)) -> Array:
    m = np.asarray(m)
    if len(axes) != 2:
        raise ValueError("a rotation takes two axes")
    first, second = checked_axes(axes, m.ndim)
    turns = static(k, "The number of turns") % 4
    flipped = flip(m, ((), second, (first, second), first)[turns])
    return swapaxes(flipped, first, second) if turns % 2 else flipped


@implements("numpy.swapaxes", "ndarray.swapaxes")
def swapaxes(a: Any, axis1: Any, axis2: Any) -> Array:
    a = np.asarray(a)
    one, other = checked_axis(axis1, a.ndim), checked_axis(axis2, a.ndim)
    return a.transpose([other if n == one else one if n == other else n for n in range(a.ndim)])


@implements("numpy.matrix_transpose")
def matrix_transpose(x: Any) -> Array:
    return swapaxes(x, -2, -1)


@implements("numpy.moveaxis")
def moveaxis(a: Any, source: Any, destination: Any) -> Array:
    a = np.asarray(a)
    sources, places = checked_axes(source, a.ndim), checked_axes(destination, a.ndim)
    if len(sources) != len(places):
        raise ValueError("`source` and `destination` must name equally many axes")
    others = [n for n in range(a.ndim) if n not in sources]
    gaps = [n for n in range(a.ndim) if n not in places]
    moves = sorted(tuple(zip((*places, *gaps), (*sources, *others), strict=True)))  # noqa: C414
    return a.transpose([axis for _, axis in moves])


@implements("numpy.rollaxis")
def rollaxis(a: Array, axis: Any, start: Any = 0) -> Array:
    axis, start = checked_axis(axis, a.ndim), static(start, "An axis")
    before = a.ndim if start == a.ndim else checked_axis(start, a.ndim)
    return moveaxis(a, axis, before - 1 if axis < before else before)


@implements("numpy.expand_dims")
def expand_dims(a: Any, axis: Any) -> Array:
    a = np.asarray(a)
    ndim = a.ndim + len(as_tuple(axis))
    new = checked_axes(axis, ndim)
    return a[(*[None if n in new else WHOLE for n in range(ndim)], ...)]


@implements("numpy.squeeze", "ndarray.squeeze")
def squeeze(a: Any, axis: Any = None) -> Array:
    a = np.asarray(a)
    if axis is None:
        axis = tuple([n for n in range(a.ndim) if is_one(a.shape[n], "squeeze")])
    axes = checked_axes(axis, a.ndim)
    if any(a.shape[n] != 1 for n in axes):
        raise ValueError(f"only an axis of length 1 can be squeezed out of shape {a.shape}")
    return a[(*[0 if n in axes else WHOLE for n in range(a.ndim)], ...)]


def _at_least(arrays: Index, keys: Index) -> Any:
    """`keys` has the subscript for each number of axes that is too few."""
    given = [np.asarray(each) for each in arrays]
    results = tuple([a[keys[a.ndim]] if a.ndim < len(keys) else a for a in given])
    return results[0] if len(results) == 1 else results


@implements("numpy.atleast_1d")
def atleast_1d(*arys: Any) -> Any:
    return _at_least(arys, (None,))


@implements("numpy.atleast_2d")
def atleast_2d(*arys: Any) -> Any:
    return _at_least(arys, ((None, None), None))


@implements("numpy.atleast_3d")
def atleast_3d(*arys: Any) -> Any:
    return _at_least(arys, ((None, None, None), (None, WHOLE, None), (..., None)))


@implements("numpy.broadcast_arrays")
def broadcast_arrays(*args: Any, subok: Any = False) -> Index:
    arrays = [np.asarray(each) for each in args]  # a kernel has no subclasses for `subok` to keep
    shape = np.broadcast_shapes(*[a.shape for a in arrays])
    return tuple([np.broadcast_to(a, shape) for a in arrays])


@implements("numpy.lib.stride_tricks.sliding_window_view")
def sliding_window_view(x: Any, window_shape: Any, axis: Any = None) -> Array:
    view, lengths = np.asarray(x), as_tuple(window_shape)
    given = range(view.ndim) if axis is None else as_tuple(axis)
    axes = [checked_axis(each, view.ndim) for each in given]
    if len(axes) != len(lengths):
        raise ValueError("a window needs one length for each of its axes")
    for each, length in zip(axes, lengths, strict=True):
        if not 0 <= length <= view.shape[each]:
            raise ValueError(f"a window of {length} does not fit an axis of {view.shape[each]}")
        view = windows(view, each, length)
    return view


@implements("numpy.array_split")
def array_split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Array]:
    a = np.asarray(ary)
    axis = checked_axis(axis, a.ndim)
    if np.ndim(indices_or_sections) > 0:
        cuts = (None, *indices_or_sections, None)
    else:
        count = static(indices_or_sections, "The number of sections")
        if count <= 0:
            raise ValueError("the number of sections must be positive")
        each, spare = divmod(a.shape[axis], count)
        cuts = tuple([n * each + min(n, spare) for n in range(count + 1)])
    return [a[along(axis, slice(cuts[n], cuts[n + 1]))] for n in range(len(cuts) - 1)]


@implements("numpy.split")
def split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Array]:
    parts = array_split(ary, indices_or_sections, axis)
    if np.ndim(indices_or_sections) == 0 and parts[0].shape != parts[-1].shape:
        raise ValueError("the array cannot be split into equal sections")
    return parts


@implements("numpy.hsplit")
def hsplit(ary: Any, indices_or_sections: Any) -> list[Array]:
    return split(ary, indices_or_sections, 1 if np.ndim(ary) > 1 else 0)


@implements("numpy.vsplit")
def vsplit(ary: Any, indices_or_sections: Any) -> list[Array]:
    if np.ndim(ary) < 2:
        raise ValueError("`vsplit` needs at least two axes")
    return split(ary, indices_or_sections)
