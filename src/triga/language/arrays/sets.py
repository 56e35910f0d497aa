"""Arrays as sets, by way of sorting."""

from __future__ import annotations

from typing import Any

import numpy as np

from triga.language.arrays.axes import checked_axis, mapped
from triga.language.arrays.primitives import Array, Number, refuse, static, tabulate
from triga.language.arrays.registry import implements
from triga.language.arrays.searching import partition_point, precedes, searchsorted
from triga.language.arrays.sorting import sort, sorted_rows
from triga.language.loops import parallel


@implements("numpy.unique")
def unique(
    ar: Any,
    return_index: Any = False,
    return_inverse: Any = False,
    return_counts: Any = False,
    axis: Any = None,
    *,
    equal_nan: Any = True,
) -> Any:
    ar = np.asarray(ar)
    if axis is not None and (checked_axis(axis, ar.ndim) != 0 or ar.ndim != 1):
        refuse("A kernel cannot find unique rows or columns.", "Make one key of each row.")
    wanted = static((return_index, return_inverse, return_counts), "What `np.unique` returns")
    found = sorted_rows(ar.reshape(1, ar.size), bool(wanted[0] or wanted[1]))
    keys, n = found.keys[0], ar.size

    def differs(k: Number) -> Any:
        before = keys[max(k - 1, 0)]
        return k == 0 or (keys[k] != before and not (equal_nan and before != before))

    starts = np.flatnonzero(tabulate((n,), lambda i: differs(i[0]), np.bool_))
    results = (keys[starts],)
    if wanted[0]:
        results = (*results, found.origins[0][starts])  # type: ignore[assignment]
    if wanted[1]:
        inverse = np.empty(n, np.intp)
        for k in parallel(n):
            inverse[found.origins[0, k]] = searchsorted(starts, k, "right") - 1
        results = (*results, inverse.reshape(ar.shape))  # type: ignore[assignment]
    if wanted[2]:
        last = len(starts) - 1
        ends = tabulate(starts.shape, lambda i: starts[i[0] + 1] if i[0] < last else n, np.intp)
        results = (*results, ends - starts)  # type: ignore[assignment]
    return results if len(results) > 1 else results[0]


@implements("numpy.isin")
def isin(
    element: Any,
    test_elements: Any,
    assume_unique: Any = False,
    invert: Any = False,
    *,
    kind: str | None = None,
) -> Any:
    """`assume_unique` and `kind` are hints for speed, and change no answer."""
    if kind not in (None, "sort", "table"):
        raise ValueError(f"`kind` must be None, 'sort' or 'table', not {kind!r}")
    element, members = np.asarray(element), sort(test_elements, None)
    is_whole = element.dtype.kind in "iu" and members.dtype.kind in "iu"
    common = np.result_type(element.dtype, members.dtype).type

    def is_before(member: Number, x: Number) -> Any:
        return member < x if is_whole else precedes(common(member), common(x))

    def is_member(x: Number) -> Any:
        k = partition_point(len(members), lambda k: is_before(members[k], x))
        return (k < len(members) and members[k] == x) != bool(invert)

    return mapped(is_member, element, np.bool_)


@implements("numpy.union1d")
def union1d(ar1: Any, ar2: Any) -> Array:
    return unique(np.concatenate((ar1, ar2), axis=None))


@implements("numpy.intersect1d")
def intersect1d(ar1: Any, ar2: Any, assume_unique: Any = False) -> Array:
    members = unique(ar1)
    return members[isin(members, ar2)].astype(np.result_type(members, np.asarray(ar2)))


@implements("numpy.setdiff1d")
def setdiff1d(ar1: Any, ar2: Any, assume_unique: Any = False) -> Array:
    members = np.ravel(ar1) if static(assume_unique, "`assume_unique`") else unique(ar1)
    return members[isin(members, ar2, invert=True)]


@implements("numpy.setxor1d")
def setxor1d(ar1: Any, ar2: Any, assume_unique: Any = False) -> Array:
    return sort(np.concatenate((setdiff1d(ar1, ar2), setdiff1d(ar2, ar1))))
