"""A stable merge sort, and what is read off sorted arrays: medians, quantiles and sets.

Short runs are sorted first, by counting the keys that go before each. Every pass then merges pairs
of runs. Its output is cut into pieces, and each piece finds by a binary search where its keys start
in the two runs. So all passes are parallel loops, however few runs are left.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from triga.language.arrays.axes import (
    array_and_axis,
    checked_axes,
    checked_axis,
    delivered,
    inexact,
)
from triga.language.arrays.primitives import (
    Array,
    Index,
    Number,
    is_known,
    refuse,
    static,
    tabulate,
)
from triga.language.arrays.registry import implements
from triga.language.arrays.searching import mapped, partition_point, precedes, searchsorted
from triga.language.loops import parallel

RUN = 16  # keys in each of the first runs, and in each piece of a merge


class _Rows(NamedTuple):
    """Keys that are sorted along each row, with the columns that they came from if those matter."""

    keys: Array
    origins: Array

    def side(self, which: Number) -> _Rows:
        return _Rows(self.keys[which], None if self.origins is None else self.origins[which])


def _sort_runs(target: _Rows, keys: Array) -> None:
    for row, i in parallel(*keys.shape):
        key, first = keys[row, i], np.intp(i) & -RUN
        place = first
        for k in range(min(RUN, keys.shape[1])):
            other = keys[row, _within(first + k, keys)]
            goes_first = precedes(other, key) | (first + k < i) & ~precedes(key, other)
            place += goes_first & (first + k < keys.shape[1])
        target.keys[row, _within(place, keys)] = key
        if target.origins is not None:
            target.origins[row, _within(place, keys)] = i


def _within(column: Number, keys: Array) -> Number:
    """This lets a search look past the end of a run, and shows that no index needs a check."""
    return np.minimum(np.maximum(column, 0), keys.shape[1] - 1)


def _merge_piece(target: _Rows, source: _Rows, row: Number, start: Number, width: Number) -> None:
    keys, length = source.keys, np.intp(source.keys.shape[1])
    first = start & -(2 * width)
    middle, end = min(first + width, length), min(first + 2 * width, length)

    def key(column: Number) -> Number:
        return keys[row, _within(column, keys)]

    # The keys before this piece end at `left` in one run, and at `both - left` in the other.
    both = start + middle
    least, most = max(first, both - end), min(start, middle)
    left = least + partition_point(
        most - least, lambda k: ~precedes(key(both - least - k - 1), key(least + k))
    )
    for place in range(start, min(start + RUN, length)):
        right = middle + place - left
        earlier, later = key(left), key(right)
        from_left = (left < middle) & ~((right < end) & precedes(later, earlier))
        target.keys[row, place] = earlier if from_left else later
        if target.origins is not None:
            taken = _within(left if from_left else right, keys)
            target.origins[row, place] = source.origins[row, taken]
        left += from_left


def _sorted_rows(keys: Array, tracks: bool) -> _Rows:
    rows, length = keys.shape
    is_one_run = is_known(length) and length <= RUN
    # The passes go to and fro between two sides, since arrays cannot be swapped in a parallel loop.
    shape = 1 if is_one_run else 2, rows, length
    room = _Rows(np.empty(shape, keys.dtype), np.empty(shape, np.intp) if tracks else None)
    _sort_runs(room.side(0), keys)
    passes = np.intp(0)
    if not is_one_run:
        while np.intp(RUN) << passes < length:
            source, target = room.side(passes & 1), room.side(1 - (passes & 1))
            for row, start in parallel(rows, range(0, length, RUN)):
                _merge_piece(target, source, row, np.intp(start), np.intp(RUN) << passes)
            passes += 1
    return room.side(passes & 1)


def _as_rows(a: Array, axes: tuple[int, ...]) -> Array:
    """A matrix with these axes along its rows, and the others down its columns."""
    others = tuple([k for k in range(a.ndim) if k not in axes])
    rows, length = [math.prod([a.shape[k] for k in group]) for group in (others, axes)]
    return a.transpose(others + axes).reshape(rows, length)


def _from_rows(rows: Array, shape: Index, axis: int) -> Array:
    last = len(shape) - 1
    moved = rows.reshape((*shape[:axis], *shape[axis + 1 :], shape[axis]))
    if axis == last:
        return moved
    return moved.transpose((*range(axis), last, *range(axis, last))).copy()


def _check_method(kind: str | None, order: Any, stable: bool | None) -> None:
    """Every kind gets the one stable sort."""
    if kind not in (None, "quicksort", "mergesort", "heapsort", "stable"):
        raise ValueError(f"there is no sort of kind {kind!r}")
    if kind is not None and stable is not None:
        raise ValueError("give either `kind` or `stable`, and not both")
    if order is not None:
        raise ValueError("`order` names fields, and this array has none")


@implements("numpy.sort")
def sort(a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None) -> Any:
    _check_method(kind, order, stable)
    if axis is not None:
        checked_axis(axis, np.ndim(a))
    a, axis = array_and_axis(a, axis)
    return _from_rows(_sorted_rows(_as_rows(a, (axis,)), False).keys, a.shape, axis)


@implements("ndarray.sort")
def sort_in_place(
    a: Array, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None
) -> None:
    a[...] = sort(a, checked_axis(axis, a.ndim), kind, order, stable=stable)


@implements("numpy.argsort", "ndarray.argsort")
def argsort(
    a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None
) -> Array:
    _check_method(kind, order, stable)
    a, axis = array_and_axis(a, axis)
    return _from_rows(_sorted_rows(_as_rows(a, (axis,)), True).origins, a.shape, axis)


def _order_statistic(
    a: Array, axis: Any, keepdims: bool, front: Index, read: Any, dtype: Any
) -> Any:
    """Has `read(sorted values, index into the front axes)` in place of the axes that it reduces."""
    axes = checked_axes(axis, a.ndim)
    rows = _sorted_rows(_as_rows(a, axes), False).keys
    table = tabulate((*front, len(rows)), lambda i: read(rows[i[-1]], i[:-1]), dtype)
    if static(keepdims, "`keepdims`"):
        kept = [1 if k in axes else a.shape[k] for k in range(a.ndim)]
    else:
        kept = [a.shape[k] for k in range(a.ndim) if k not in axes]
    return table.reshape((*front, *kept)) if front or kept else table[0]


@implements("numpy.median")
def median(
    a: Any, axis: Any = None, out: Array = None, overwrite_input: Any = False, keepdims: Any = False
) -> Any:
    a = np.asarray(a)
    kind = inexact(a.dtype).type

    def middle(values: Array, _: Index) -> Number:
        n = len(values)
        if n == 0:
            return kind(np.nan)
        if values[n - 1] != values[n - 1]:
            return kind(values[n - 1])
        upper = kind(values[n // 2])
        return upper if n % 2 else (kind(values[(n - 1) // 2]) + upper) / 2

    return delivered(_order_statistic(a, axis, keepdims, (), middle, kind), out)


@implements("numpy.quantile")
def quantile(
    a: Any,
    q: Any,
    axis: Any = None,
    out: Array = None,
    overwrite_input: Any = False,
    method: str = "linear",
    keepdims: Any = False,
) -> Any:
    if method != "linear":
        refuse(f"A kernel has no quantiles by the method {method!r}.", "Use 'linear'.")
    a, fractions = np.asarray(a), np.asarray(q)
    if a.dtype.kind in "bc":
        raise TypeError(f"an array of {a.dtype} has no quantiles")
    if not np.all((fractions >= 0) & (fractions <= 1)):
        raise ValueError("a quantile must be from 0 to 1, and a percentile from 0 to 100")
    kind = np.result_type(a.dtype, fractions.dtype if isinstance(q, tuple | list) else q).type

    def between(values: Array, index: Index) -> Number:
        last = len(values) - 1
        if values[last] != values[last]:
            return kind(values[last])
        position = abs(last * fractions[index])  # `abs` keeps it from fusing with the difference
        below = min(int(position), last)
        if fractions.dtype.kind != "f":
            return kind(values[below])
        low, high = kind(values[below]), kind(values[min(below + 1, last)])
        share = kind(position - below)
        # From the nearer end, so that the result never leaves the interval.
        return low + (high - low) * share if share < 0.5 else high - (high - low) * (1 - share)

    return delivered(_order_statistic(a, axis, keepdims, fractions.shape, between, kind), out)


@implements("numpy.percentile")
def percentile(
    a: Any,
    q: Any,
    axis: Any = None,
    out: Array = None,
    overwrite_input: Any = False,
    method: str = "linear",
    keepdims: Any = False,
) -> Any:
    fractions = (np.asarray(q) if isinstance(q, tuple | list) else q) / 100
    return quantile(a, fractions, axis, out, overwrite_input, method, keepdims)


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
    found = _sorted_rows(ar.reshape(1, ar.size), bool(wanted[0] or wanted[1]))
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
