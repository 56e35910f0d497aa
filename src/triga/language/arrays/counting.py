"""Updates through indices that may repeat: counts, histograms and `ufunc.at`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from triga.language.arrays.axes import has_items, is_sequence, unravelled
from triga.language.arrays.primitives import Array, Number, refuse, tabulate
from triga.language.arrays.registry import implements
from triga.language.arrays.searching import partition_point, vector
from triga.language.loops import parallel


def _tally(bins: Number, n: Number, bin_of: Callable[[Number], Number], weights: Array) -> Array:
    """How many of `n` samples, or how much weight, each bin gets. Bin -1 stands for none."""
    if weights is None:
        totals = np.zeros(bins, np.intp)
    else:
        totals = np.zeros(bins, np.result_type(weights.dtype, np.float64))
    for i in parallel(n):
        k = bin_of(i)
        if k >= 0:
            totals[k] += 1 if weights is None else weights[i]
    return totals


def _weights_for(a: Array, weights: Any) -> Array:
    if weights is None:
        return None
    weights = np.asarray(weights)
    if weights.ndim != a.ndim or any(m != n for m, n in zip(weights.shape, a.shape, strict=True)):
        raise ValueError(f"the weights have shape {weights.shape}, and the samples {a.shape}")
    return weights.ravel()


@implements("numpy.bincount")
def bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Array:
    x = vector(x, "x")
    weights = _weights_for(x, weights)
    if x.dtype.kind not in "biu":
        raise TypeError(f"`np.bincount` counts integers, not {x.dtype}")
    if weights is not None and weights.dtype.kind == "c":
        raise TypeError("the weights of `np.bincount` cannot be complex")
    if minlength < 0:
        raise ValueError(f"`minlength` cannot be negative, and is {minlength}")
    least, most = np.intp(0), np.intp(-1)
    for i in parallel(len(x)):
        least, most = min(least, np.intp(x[i])), max(most, np.intp(x[i]))
    if least < 0:
        raise ValueError(f"`np.bincount` cannot count a negative number, such as {least}")
    return _tally(max(int(most) + 1, int(minlength)), len(x), lambda i: np.intp(x[i]), weights)


def _samples(a: Any) -> Array:
    a = np.asarray(a)
    if a.dtype.kind == "c":
        refuse("A kernel has no histogram of complex numbers.", "Pass `.real`, or `np.abs(...)`.")
    return a.astype(np.uint8) if a.dtype.kind == "b" else a


def _span(samples: Array, given: Any) -> tuple[Number, Number]:
    """The outer edges, in the type in which NumPy spaces the others: that settles their bits."""
    if given is None:
        kind = _floating(samples.dtype)
        low, high = (samples.min(), samples.max()) if len(samples) else (0, 1)
    else:
        low, high = given
        kind = _floating(np.result_type(low, high))
    first, last = kind(low), kind(high)
    if not (np.isfinite(first) and np.isfinite(last) and first <= last):
        raise ValueError(f"the range of a histogram must be finite and rise: [{first}, {last}]")
    return (first - 0.5, last + 0.5) if first == last else (first, last)


def _floating(dtype: Any) -> Any:
    return dtype.type if dtype.kind == "f" else np.float64


def _even_edges(samples: Array, bins: Any, given: Any, dtype: Any) -> Array:
    if not isinstance(bins, int | np.integer):
        raise TypeError("`bins` must be an integer, or an array of edges")
    if bins < 1:
        raise ValueError(f"a histogram needs at least one bin, not {bins}")
    first, last = _span(samples, given)
    kind, count = type(first), int(bins)
    width = (last - first) / kind(count)

    def edge(k: Number) -> Number:
        # A sample on an edge must fall as in NumPy, so `abs` makes the product round by itself.
        return last if k == count else first + abs(kind(k) * width)

    return tabulate((count + 1,), lambda i: edge(i[0]), kind if dtype is None else dtype)


def _given_edges(bins: Any) -> Array:
    edges = vector(bins, "bins")
    if (edges[1:] < edges[:-1]).any():
        raise ValueError("the edges of a histogram cannot fall")
    return edges


def _is_count(bins: Any) -> bool:
    if isinstance(bins, str):
        refuse(f"A kernel cannot choose bins by {bins!r}.", "Give their number, or their edges.")
    return not has_items(bins)


def _searched_bin(x: Number, edges: Array) -> Number:
    """A bin holds its lower edge, and the last holds its upper edge too."""
    bins = len(edges) - 1
    if bins < 1 or not edges[0] <= x <= edges[bins]:
        return -1
    return partition_point(bins - 1, lambda k: edges[k + 1] <= x)


def _even_bin(x: Number, edges: Array) -> Number:
    """The same with no search. The edges correct a quotient that rounding has put one bin off."""
    bins = len(edges) - 1
    first, last = edges[0], edges[bins]
    if not first <= x <= last:
        return -1
    k = min(max(int((np.float64(x) - first) / (np.float64(last) - first) * bins), 0), bins - 1)
    return min(k - int(x < edges[k]) + int(x >= edges[k + 1]), bins - 1)


@implements("numpy.histogram_bin_edges")
def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Array:
    a = _samples(a)
    _weights_for(a, weights)
    if not _is_count(bins):
        return _given_edges(bins)
    dtype = a.dtype if range is None else np.result_type(a.dtype, range[0], range[1])
    edges = _even_edges(a.ravel(), bins, range, _floating(dtype))
    if not (edges[1:] > edges[:-1]).all():
        raise ValueError(f"the range of this histogram is too narrow for {bins} bins")
    return edges


@implements("numpy.histogram")
def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Array, Array]:
    a = _samples(a)
    samples, weights = a.ravel(), _weights_for(a, weights)
    edges = histogram_bin_edges(samples, bins, range)
    bin_of = _even_bin if _is_count(bins) else _searched_bin
    totals = _tally(
        max(len(edges) - 1, 0), len(samples), lambda i: bin_of(samples[i], edges), weights
    )
    if weights is not None and weights.dtype != totals.dtype:
        totals = totals.astype(weights.dtype)
    return (totals / _widths(edges) / totals.sum() if density else totals), edges


def _widths(edges: Array) -> Array:
    return (edges[1:] - edges[:-1]).astype(np.float64)


@implements("numpy.histogram2d")
def histogram2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Array, Array, Array]:
    x, y = _samples(vector(x, "x")), _samples(vector(y, "y"))
    if len(x) != len(y):
        raise ValueError(f"`x` has {len(x)} elements, and `y` has {len(y)}")
    common = np.result_type(x.dtype, y.dtype)
    is_pair = is_sequence(bins) and len(bins) == 2
    if not is_sequence(bins) and not _is_count(bins) and len(bins) < 3:
        raise ValueError("in a kernel, give the two numbers of bins as a tuple, not as an array")

    def edges_for(samples: Array, axis: int) -> Array:
        own = bins[axis] if is_pair else bins
        if not _is_count(own):
            return _given_edges(own)
        return _even_edges(
            samples.astype(common), own, None if range is None else range[axis], None
        )

    down, across = edges_for(x, 0), edges_for(y, 1)
    rows, columns = len(down) - 1, len(across) - 1

    def cell(i: Number) -> Number:
        row, column = _searched_bin(x[i], down), _searched_bin(y[i], across)
        return -1 if min(row, column) < 0 else row * columns + column

    totals = _tally(rows * columns, len(x), cell, _weights_for(x, weights))
    table = totals.reshape(rows, columns).astype(np.float64)
    if density:
        return table / _widths(down)[:, None] / _widths(across) / table.sum(), down, across
    return table, down, across


# Updates by these give the same result in any order, but for rounding.
_UNORDERED = (np.add, np.subtract, np.minimum, np.maximum, np.fmin, np.fmax)
_UNORDERED_ON_BITS = (np.bitwise_and, np.bitwise_or, np.bitwise_xor)


@implements("ufunc.at")
def at(ufunc: np.ufunc, a: Array, indices: Any, b: Any = None, /) -> None:
    if (b is None) != (ufunc.nin == 1):
        raise ValueError(f"this ufunc takes {ufunc.nin} operands")

    entries = indices if isinstance(indices, tuple) else (indices,)
    # As an array, a list may have negative entries.
    key = tuple([np.asarray(x) if isinstance(x, list) else x for x in entries])

    def coordinates(axis: int) -> Array:
        """Indexing these as `a` would be says which elements are meant, for any kind of index."""
        target = tabulate(a.shape, lambda index: index[axis], np.intp)
        return np.asarray(target[key])

    places = [coordinates(axis) for axis in range(a.ndim)]
    shape, count = places[0].shape, places[0].size
    operands = None if b is None else np.broadcast_to(np.array(b), shape)

    def update(position: Number) -> None:
        index = unravelled(position, shape)
        place = tuple([each[index] for each in places])
        a[place] = ufunc(a[place]) if operands is None else ufunc(a[place], operands[index])

    is_unordered = ufunc in _UNORDERED or ufunc in _UNORDERED_ON_BITS
    # An atomic update converts its operand first, which must then lose no more than rounding does.
    if is_unordered and np.result_type(a.dtype, b if np.ndim(b) == 0 else np.asarray(b)) == a.dtype:
        for position in parallel(count):
            update(position)
    else:
        for position in range(count):
            update(position)
