"""NumPy's functions that give a view of a `tg.Array`, and so need no kernel."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from triga.runtime.array import Array
from triga.runtime.memory import views
from triga.runtime.memory.section import section_of


def blank(a: Array) -> Any:
    """A NumPy array of the same shape and dtype that takes no memory."""
    return np.broadcast_to(np.zeros((), a.dtype), a.shape)


def _permuted(function: Any, a: Array, *args: Any, **kwargs: Any) -> Array:
    """NumPy tells the order, by what it makes of an array whose lengths are 0, 1, 2 and so on."""
    order, section = function(np.empty(range(a.ndim)), *args, **kwargs).shape, section_of(a)
    return Array(section.storage, views.transpose(section.view, order), section.tile)


def _with_other_unit_axes(function: Any, a: Array, *args: Any, **kwargs: Any) -> Array:
    shape = function(blank(a), *args, **kwargs).shape
    bare = a[(*[0 if length == 1 else slice(None) for length in a.shape], ...)]
    return bare[(*[None if length == 1 else slice(None) for length in shape], ...)]


def _at_least(function: Any, *arrays: Any) -> Any:
    found = [
        _with_other_unit_axes(function, a) if isinstance(a, Array) else function(a) for a in arrays
    ]
    return found[0] if len(found) == 1 else tuple(found)


def _flip(m: Array, axis: Any = None) -> Array:
    axes = range(m.ndim) if axis is None else normalize_axis_tuple(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if k in axes else 1) for k in range(m.ndim))]


def _split(function: Any, ary: Array, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    if np.ndim(indices_or_sections):
        cuts = np.asarray(indices_or_sections).tolist()
    else:
        parts = function(blank(ary), indices_or_sections, axis)
        cuts = list(itertools.accumulate(part.shape[axis] for part in parts[:-1]))
    front = (slice(None),) * normalize_axis_index(axis, ary.ndim)
    return [ary[(*front, slice(*span))] for span in itertools.pairwise([0, *cuts, None])]


def _reshape(a: Array, shape: Any, *, copy: bool | None = None) -> Array:
    return a.reshape(shape, copy=copy)


def _ravel(a: Array) -> Array:
    return (a if section_of(a).view.is_packed else a.copy()).reshape(a.size)


_PERMUTING = np.transpose, np.swapaxes, np.moveaxis, np.rollaxis, np.matrix_transpose

FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{f: functools.partial(_permuted, f) for f in _PERMUTING},
    **{f: functools.partial(_with_other_unit_axes, f) for f in (np.squeeze, np.expand_dims)},
    **{f: functools.partial(_at_least, f) for f in (np.atleast_1d, np.atleast_2d, np.atleast_3d)},
    np.flip: _flip,
    np.flipud: lambda m: _flip(m, 0),
    np.fliplr: lambda m: _flip(m, 1),
    np.ravel: _ravel,
    np.reshape: _reshape,
    np.split: functools.partial(_split, np.split),
    np.array_split: functools.partial(_split, np.array_split),
    np.vsplit: lambda ary, parts: _split(np.split, ary, parts, 0),
    np.hsplit: lambda ary, parts: _split(np.split, ary, parts, min(ary.ndim - 1, 1)),
    np.real: lambda val: val.real,
    np.imag: lambda val: val.imag,
}
