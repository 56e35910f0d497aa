"""Functions that call a function of the user's for each element, or for each row."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from triga.language.arrays.axes import checked_axis, unravelled
from triga.language.arrays.primitives import Array, tabulate
from triga.language.arrays.registry import implements


@implements("numpy.vectorize")
def vectorize(pyfunc: Any, otypes: Any = None) -> Any:
    def vectorised(*args: Any) -> Array:
        arrays = np.broadcast_arrays(*args)
        shape = arrays[0].shape
        # NumPy finds the dtype with its own numbers, and then computes with Python's.
        trial = tabulate(shape, lambda i: pyfunc(*[a[i] for a in arrays]), otypes and otypes[0])
        return tabulate(shape, lambda i: pyfunc(*[a[i].item() for a in arrays]), trial.dtype)

    return vectorised


@implements("numpy.apply_along_axis")
def apply_along_axis(func1d: Any, axis: Any, arr: Any, *args: Any, **kwargs: Any) -> Array:
    axis = checked_axis(axis, np.ndim(arr))
    rows = np.moveaxis(np.asarray(arr), axis, -1)
    others = rows.shape[:-1]
    if not math.prod(others):
        raise ValueError("Cannot apply_along_axis when any iteration dimensions are 0")
    first = np.asarray(func1d(rows[(0,) * len(others)], *args, **kwargs))
    results = np.empty((*others, *first.shape), first.dtype)
    results[(0,) * len(others)] = first
    for position in range(1, math.prod(others)):
        index = unravelled(position, others)
        results[index] = func1d(rows[index], *args, **kwargs)
    new = tuple(range(len(others), results.ndim))
    return results.transpose((*range(axis), *new, *range(axis, len(others))))
