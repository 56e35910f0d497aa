"""Sorting, searching and counting, against NumPy.

Compiling is the cost, so each function packs several calls, and is run on several inputs.
"""

import numpy as np
import pytest

import triga as tg

pytestmark = pytest.mark.slow_on_pocl

SIZES = [0, 1, 17, 1031]


def ties(shape, dtype=np.float64, seed=0):
    """Few distinct values, among them NaN, the infinities and both zeros."""
    rng = np.random.default_rng(seed)
    if np.dtype(dtype).kind == "c":
        parts = rng.choice([0.0, 1.0, 2.0, np.nan], (*np.atleast_1d(shape), 2))
        return parts.view(np.complex128)[..., 0].astype(dtype)
    if np.dtype(dtype).kind != "f":
        return rng.integers(0, 2 if dtype is bool else 20, shape).astype(dtype)
    return rng.choice([np.nan, np.inf, -np.inf, -0.0, *range(-4, 9)], shape).astype(dtype)


def smooth(shape, dtype=np.float64, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(dtype)


def sorts(a):
    return np.sort(a), np.argsort(a, stable=True)


def sorts_along_axes(a):
    a.sort(axis=-2)
    return np.sort(a, axis=None), a.argsort(0, kind="stable")


def sorts_rows_in_a_loop(a, few):
    for i in tg.parallel(len(a)):
        few[i, :3] = np.sort(a[i, :3])
        few[i, 3] = np.median(a[i, :20])


def medians(a):
    return np.median(a), np.median(a, axis=(0, -1), keepdims=True)


def quantiles(a, q):
    return np.quantile(a, q, axis=1), np.percentile(a, 30)


def uniques(a):
    return np.unique(a, return_index=True, return_inverse=True, return_counts=True)


def members(a, b):
    return np.isin(a, b), np.isin(a, (1, 5), invert=True), np.unique(b)


def places(a, v):
    found = np.searchsorted(a, v), a.searchsorted(v, "right"), np.searchsorted(a, 2.5)
    return *found, np.digitize(v, (0, 1, 1, 3)), np.digitize(v, (3, 1, 1, 0), right=True)


def lines(x, xp, fp):
    return np.interp(x, xp, fp), np.interp(x, xp, fp, left=-7, right=7), np.interp(0.25, xp, fp)


def nonzeros(a):
    kept = np.extract(a > 1, a), np.compress(a[0] > 0, a, axis=-1), a.compress(a[:, 0] > 0, 0)
    return *np.nonzero(a), *np.where(a > 2), np.argwhere(a), *kept


def unravels(k, n):
    return *np.unravel_index(k, (n, 2, 5)), *np.unravel_index(7, (3, n), order="F")


def counts(k, w):
    return np.bincount(k), np.bincount(k, w, minlength=30)


def histograms(a, n, w):
    weighted = np.histogram(a, n, (-0.3, 0.7), weights=w)
    return *np.histogram(a, n), *weighted, *np.histogram(a, (-1, 0, 0.1, 0.5), density=True)


def on_edges(a, n):
    """Every edge is a sample, and so are its two neighbours."""
    edges = np.histogram_bin_edges(a, n)
    near = np.concatenate([edges, np.nextafter(edges, -np.inf), np.nextafter(edges, np.inf)])
    return np.clip(near, edges[0], edges[-1]), n


def exact_histograms(a, n):
    return *np.histogram(a, n), *np.histogram(a, n, range=(0, 1))


def planes(x, y, w):
    cut = np.histogram2d(x, y, (4, (-1.0, 0.0, 2.0)), ((-1, 1), None), density=True, weights=w)
    return *np.histogram2d(x, y, 5), *cut


def updates(a, table, k, x):
    np.add.at(a, k, x)
    np.maximum.at(table, (k % 4, k % 3), x)
    np.subtract.at(table, k % 4, 1)
    np.negative.at(a, k)
    np.multiply.at(table, ([0, 0, -1], 2), 1.5)
    np.divide.at(table, (slice(1, None), k[:3] % 3), 2)


TENTHS = np.arange(-2, 13) / 10
POINTS = np.array([-1.0, 0.0, 0.0, 0.5, 1.0, 2.0, 3.0])

# Each has a function, lists of arguments for it, and the error that rounding may leave.
CASES = {
    "sort": (sorts, [(ties(n),) for n in SIZES], 0),
    "sort integers": (sorts, [(ties(n, np.int8),) for n in SIZES], 0),
    "sort bools": (sorts, [(ties(70, bool),)], 0),
    "sort complex": (sorts, [(ties(70, np.complex64),)], 0),
    "sort axes": (sorts_along_axes, [(ties(s, np.float32),) for s in [(3, 40, 5), (2, 0, 3)]], 0),
    "sort in a loop": (sorts_rows_in_a_loop, [(smooth((50, 20)), np.zeros((50, 4)))], 0),
    "median": (medians, [(smooth((3, 4, 7)),), (smooth((2, 9, 1)),), (ties((2, 9, 2)),)], 0),
    "median of integers": (medians, [(ties((4, 5), np.uint8) + 200,)], 0),
    "quantile": (
        quantiles,
        [(a, TENTHS[2:13]) for a in (smooth((3, 21)), smooth((2, 1)), ties((9, 3)).clip(-9, 9))],
        1e-14,
    ),
    "unique": (uniques, [(ties((n, 2)),) for n in (0, 1, 100)], 0),
    "isin": (members, [(ties((9, 7)), ties(n, np.float32, 1)) for n in (0, 5, 40)], 0),
    "searchsorted": (places, [(np.sort(ties(n)), ties((9, 7), np.float32)) for n in SIZES], 0),
    "interp": (
        lines,
        [
            (ties(99) / 4, POINTS, smooth(7)),
            (TENTHS, POINTS, ties(7)),
            (TENTHS, *[POINTS[3:4]] * 2),
        ],
        1e-14,
    ),
    "nonzero": (nonzeros, [(ties((9, 70)),), (np.zeros((2, 3)),)], 0),
    "unravel_index": (unravels, [(ties((3, 4), np.int32), 3), (np.zeros((0, 2), np.int32), 4)], 0),
    "bincount": (counts, [(ties(n, np.int16), smooth(n)) for n in (1, 1031)], 1e-12),
    "histogram": (
        histograms,
        [(smooth(1031), 7, smooth(1031, seed=1)), (TENTHS, 10, TENTHS)],
        1e-12,
    ),
    "edges": (
        exact_histograms,
        [(TENTHS, 10), (np.ones(5), 3), (np.ones(0), 4), on_edges(smooth(9), 77)],
        0,
    ),
    "edges in float32": (exact_histograms, [on_edges(smooth(9, np.float32), 77)], 0),
    "edges of integers": (exact_histograms, [(ties((9, 7), np.int8) * 6 - 100, 19)], 0),
    "histogram2d": (planes, [(smooth(300), smooth(300, seed=1), smooth(300) ** 2)], 1e-12),
    "at": (
        updates,
        [(smooth(20), smooth((4, 3)), ties(n, int), smooth(n)) for n in (0, 300)],
        1e-12,
    ),
}
COMMON = ["sort", "unique", "searchsorted", "nonzero", "bincount", "edges", "at"]


def compare(function, reference, args, tolerance):
    ours, theirs = ([np.copy(a) if np.ndim(a) else a for a in args] for _ in range(2))
    with np.errstate(all="ignore"):
        expected, actual = [*(reference(*theirs) or ()), *theirs], [*(function(*ours) or ()), *ours]
    for k, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
        assert (np.shape(got), np.result_type(got)) == (np.shape(wanted), np.result_type(wanted)), k
        if tolerance:
            np.testing.assert_allclose(got, wanted, tolerance, tolerance, err_msg=f"result {k}")
        else:
            np.testing.assert_array_equal(got, wanted, f"result {k}")


@pytest.mark.slow(but={"name": COMMON, "compiled_device": ["cpu"]})
@pytest.mark.parametrize("name", CASES)
def test_as_in_numpy(compiled_device, name):
    function, inputs, tolerance = CASES[name]
    kernel = tg.kernel(function)
    for args in inputs:
        compare(kernel, function, args, tolerance)


def test_a_library_sorts_long_rows_on_a_cpu():
    kernel, a = tg.kernel(lambda a: (np.argsort(a, 0), np.sort(a, 0))), smooth((1031, 3))
    with tg.on("cpu"):
        compare(kernel, kernel.py_func, [a], 0)
        assert "the library's argsort" in kernel.explain(a)


ERRORS = {
    "axis": (lambda a: np.sort(a, axis=1), smooth(3)),
    "kind": (lambda a: np.argsort(a, kind="bubble"), smooth(3)),
    "quantile": (lambda a: np.quantile(a, 1.5), smooth(3)),
    "no values": (lambda a: np.percentile(a, 50), smooth(0)),
    "side": (lambda a: np.searchsorted(a, 1, "middle"), POINTS),
    "unsorted bins": (lambda a: np.digitize(1, a), np.array([1, 3, 2])),
    "unequal lengths": (lambda a: np.interp(1, a, a[1:]), POINTS),
    "compress": (lambda a: np.compress(a > 0, a[1:]), POINTS),
    "unravel": (lambda k: np.unravel_index(k, (2, 3)), np.array([6])),
    "negative count": (lambda k: np.bincount(k), np.array([2, -1])),
    "float count": (lambda a: np.bincount(a), POINTS),
    "no bins": (lambda a: np.histogram(a, len(a) - 7), POINTS),
    "nan sample": (lambda a: np.histogram(a), np.array([1, np.nan])),
    "falling range": (lambda a: np.histogram(a, 3, (a[1], a[0])), POINTS),
    "falling edges": (lambda a: np.histogram(a, a[::-1]), POINTS),
    "weights": (lambda a: np.histogram(a, weights=a[1:]), POINTS),
    "at": (lambda k: np.add.at(k, k, 1), np.array([0, 2])),
}


@pytest.mark.slow(but={"name": ["negative count", "nan sample", "unsorted bins", "at"]})
@pytest.mark.parametrize("name", ERRORS)
def test_errors_are_of_numpys_types(name):
    function, argument = ERRORS[name]
    with pytest.raises((ValueError, TypeError, IndexError)) as expected:
        function(argument.copy())
    with pytest.raises(expected.type):
        tg.kernel(function)(argument.copy())
