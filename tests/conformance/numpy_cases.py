"""Calls of NumPy's whole-array functions. A case's parameters name its operands in `OPERANDS`."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

_rng = np.random.default_rng(0)
_holes = _rng.normal(size=(5, 7))
_holes[1, 2] = _holes[1, 5] = _holes[3] = np.nan

OPERANDS = {
    "v": _rng.normal(size=70),
    "w": _rng.uniform(0.5, 2, size=70),
    "short": np.array([0.5, -1.0, 2.0, 0.25]),
    "one": np.array([3.0]),
    "none": np.zeros(0),
    "m": _rng.normal(size=(5, 7)),
    "t": _rng.normal(size=(3, 4, 5)).astype(np.float32),
    "z": (_rng.normal(size=(3, 6)) + 1j * _rng.normal(size=(3, 6))).astype(np.complex64),
    "holes": _holes,
    "odd": np.array([0.0, -0.0, 2.5, np.inf, -np.inf, np.nan, 1e-9], np.float32),
    "ints": _rng.integers(-120, 120, size=(5, 7)).astype(np.int8),
    "counts": np.array([2, 0, 3, 1, 0], np.uint8),
    "picks": np.array([[0, -1], [4, -5], [2, 2]]),
    "flags": _rng.random((5, 7)) > 0.5,
    "n": 6,
    "x": 0.3,
}


def changed(function, a, *args, **keywords):
    a = a.copy()
    function(a, *args, **keywords)
    return a


def seen_through(view_of, a):
    """A write to the array shows in a view that was taken earlier."""
    a = a.copy()
    view = view_of(a)
    a += 1
    return view.copy()


RANGES = [
    lambda n: (np.arange(n), np.arange(2, n, 3), np.arange(n, -3, -2), np.arange(n, 2)),
    lambda n, x: (np.arange(x, n, x * 2), np.arange(n, dtype=np.float32), np.arange(1, 0, x)),
    lambda x: (np.arange(np.float32(x), 3), np.arange(-3, 3, 0.5, int), np.arange(np.int8(3))),
    lambda n, x: (np.linspace(x, 2, n), np.linspace(0, 1, n, False), np.linspace(x, 1, n - 5)),
    lambda n, x: (np.linspace(-3, x, n, dtype=int), np.linspace(np.float32(x), 1j, n)),
    lambda n: (*np.linspace(1, 2, n, retstep=True), np.linspace(1, 2, 0)),
    lambda short, n: (np.linspace(short, 3, n), np.linspace((0, 1), short[:, None], n, axis=-1)),
    lambda n, short: (np.logspace(0, 2, n), np.logspace(0, 3, 4, base=abs(short), axis=1)),
    lambda n, x: (np.geomspace(x, 100, n), np.geomspace(-1, (-8, -9), n, endpoint=False)),
    lambda short, counts: np.meshgrid(short, counts),
    lambda short, m: np.meshgrid(short, m, (1, 2), indexing="ij", sparse=True),
    lambda n: (np.mgrid[0:n, -1:2], np.mgrid[:1:5j, 2:n:2], np.mgrid[1:n:0.5], np.mgrid[0:1:3j]),
    lambda n: (*np.ogrid[:n, 0:1:3j], *np.ogrid[1:n:2, :2]),
    lambda n: (np.indices((2, n)), *np.indices((n, 3), np.float32, sparse=True)),
    lambda m, counts, flags: m[np.ix_(counts, flags[0])],
    lambda n: np.fromfunction(lambda i, j, by: i * by + j, (n, 3), by=10),
    lambda n: (np.hanning(n), np.hamming(n), np.blackman(n), np.bartlett(n), np.hanning(n - 5)),
]

MATRICES = [
    lambda n: (np.eye(n), np.eye(3, n, -1, np.int8), np.identity(n, bool), np.tri(n, 4, 1)),
    lambda m, t, short: (np.triu(m), np.tril(t, -1), np.triu(short, 1)),
    lambda m, counts, n: (np.diag(m, 1), np.diag(counts), np.diag(counts, -n), np.diagflat(m[:2])),
    lambda m, t, ints: (np.trace(m), t.trace(1, 2, 0), np.trace(ints, -1)),
    lambda short, counts: (np.vander(short), np.vander(counts, 3, increasing=True)),
    lambda m, short: (changed(np.fill_diagonal, m, 2), changed(np.fill_diagonal, m.T, short)),
    lambda m: (*np.diag_indices_from(m[:, :5]), *np.triu_indices_from(m), *np.tril_indices_from(m)),
    lambda n: (*np.diag_indices(n), *np.triu_indices(n, 1), *np.tril_indices(3, 0, n)),
]

VIEWS = [
    lambda t, none: (np.flip(t), np.flip(t, (0, -1)), np.fliplr(t), np.flipud(t), np.flip(none)),
    lambda m, t: (np.rot90(m), np.rot90(m, 2), np.rot90(t, -1, (2, 0)), np.rot90(m, 4)),
    lambda t: (t.swapaxes(0, -1), np.moveaxis(t, 0, -1), np.moveaxis(t, (0, 1), (2, 0))),
    lambda t: (np.rollaxis(t, 2), np.rollaxis(t, 0, 3), np.matrix_transpose(t)),
    lambda m, x: (np.expand_dims(m, (0, -1)), np.expand_dims(x, 0), np.squeeze(m[:1], 0)),
    lambda v, one: (v[None, :, None].squeeze(), np.squeeze(one)),
    lambda x, v, m: (np.atleast_1d(x), *np.atleast_2d(x, v, m), *np.atleast_3d(x, v, m)),
    lambda m, counts: np.broadcast_arrays(m, counts[:, None], 2),
    lambda m, x: (np.ascontiguousarray(m.T), np.ascontiguousarray(x), np.asanyarray(m, np.float32)),
    lambda v, m, n: (*np.split(v, 2), *np.array_split(m, 3, -1), *np.split(v, (n, -n, 99))),
    lambda m: (np.asarray_chkfinite(m), np.astype(m, np.int8)),
    lambda m: (*np.hsplit(m, [2]), *np.vsplit(m[1:], 2)),
    lambda m: (seen_through(np.rot90, m), seen_through(np.squeeze, m)),
    lambda v, m: (sliding_window_view(v, 3), sliding_window_view(m, (2, 3))),
    lambda m, n: (
        sliding_window_view(m, n, 1),
        seen_through(lambda a: sliding_window_view(a, 2, 0), m),
    ),
]

JOINING = [
    lambda v, none, counts: np.concatenate((v, none, counts, (1, 2))),
    lambda m, ints: (np.concatenate([m, ints], -1), np.concatenate((m, 1), None, dtype=np.float32)),
    lambda t: (np.concatenate(t), np.stack(t, 1)),
    lambda m, ints, x: (np.stack((m, ints, m), 1), np.stack((x, 1)), np.stack([m], -1)),
    lambda v, m, x: (np.hstack((x, v)), np.hstack((m, m)), np.vstack((m, m[0])), np.dstack((v, v))),
    lambda m, counts: (np.column_stack((counts, m)), np.append(m, 1), np.append(m, m[:1], 0)),
    lambda t, counts, n: (np.r_[0, t[0, 0], 1.5], np.r_[1:n, counts], np.c_[counts, 0:1:5j]),
    lambda m, n: (np.block([[m, m[:, :1]], [m[0], n]]), np.block([1, m[0]])),
    lambda v, m, n: (np.insert(v, 0, n), np.insert(v, -n, (1, 2)), np.insert(m, 2, m[:, 0], 1)),
]

REPEATING = [
    lambda v, m, n, none: (np.roll(v, 1), np.roll(v, -n * 20), np.roll(m, n), np.roll(none, 2)),
    lambda t, n: (np.roll(t, (1, -n), (0, 2)), np.roll(t, 1, (1, 1, -1))),
    lambda short, m, n: (np.tile(short, n), np.tile(short, (2, 3)), np.tile(m, 2), np.tile(n, 0)),
    lambda m, n, x: (np.repeat(m, n), m.repeat(2, -1), np.repeat(x, 3), np.repeat(m, 0, 0)),
    lambda m, counts: (np.repeat(m, counts, 0), np.repeat(counts, [2])),
    lambda short, none, n: (np.resize(short, (n, 3)), np.resize(none, 2)),
    lambda m, ints, n: (
        np.pad(m, 1),
        np.pad(ints, ((0, n), (2, 1)), constant_values=((1, 2), (3, 4))),
    ),
    lambda m, n, none: (np.pad(m, (n, 2), "edge"), np.pad(m, n * 2, "wrap"), np.pad(none, [1])),
    lambda m, one: (
        np.pad(m, 12, "reflect"),
        np.pad(m, 12, "symmetric"),
        np.pad(one, 2, "reflect"),
    ),
]

PICKING = [
    lambda m, picks, n: (np.take(m, picks), m.take(picks, 1), np.take(m, -n), np.take(m, 2, 0)),
    lambda short, picks: (np.take(short, picks, mode="wrap"), np.take(short, picks, mode="clip")),
    lambda m, picks: (np.take_along_axis(m[:3], picks, 1), np.take_along_axis(m, picks[:1], -1)),
    lambda m, flags: (np.compress(flags[0], m, 1), np.extract(flags, m)),
    lambda m, v, picks: (np.delete(m, -2, 1), np.delete(v, picks[1]), np.delete(v, slice(0, 9, 2))),
    lambda t, flags: (np.select([t < 0, t < 1], [-t, 2], 7), np.select([flags], [1])),
    lambda m, ints, flags: (
        changed(np.copyto, m, ints[0]),
        changed(np.copyto, ints, 3, where=flags),
    ),
    lambda m, short, flags: (
        changed(np.putmask, m, flags, short),
        changed(np.putmask, m, m > 0, 0),
    ),
    lambda m, short, flags: (changed(np.place, m, flags, short), changed(np.place, m, m > 0, 0)),
    lambda m, v, counts: (np.choose(counts, (m[:, 0], 1, 2, v[:5])), m[:1, :1].item()),
    lambda m, picks: (changed(np.put, m.T, picks, (1, 2, 3, 4)), changed(np.put, m, 99, 0, "clip")),
    lambda v: np.piecewise(v, [v < 0, v > 1], [np.negative, 1, lambda x: x * x]),
    lambda m, counts: (*np.unravel_index(m.argmax(), m.shape), *np.unravel_index(counts, (2, 2))),
    lambda picks: (
        np.ravel_multi_index((picks, 1), (3, 4), "wrap"),
        np.ravel_multi_index((1, 2), (3, 4)),
    ),
]

MOMENTS = [
    lambda m, t, none: (
        m.mean(),
        np.mean(t, (0, -1), keepdims=True),
        np.mean(none),
        np.mean((1, 2)),
    ),
    lambda ints, flags, z: (
        ints.mean(0),
        np.mean(flags),
        z.mean(1),
        np.mean(ints, dtype=np.float32),
    ),
    lambda m, flags: (np.mean(m, 1, where=flags), np.mean(m, 0, out=np.empty(7, np.float32))),
    lambda m, t, one: (m.var(), np.std(t, 1, ddof=1, keepdims=True), np.var(one, ddof=1)),
    lambda ints, z, v: (ints.std(-1), np.var(z, 0), np.std(v + 1e8), np.var(v, mean=v[:1])),
    lambda holes, ints: (np.nanmean(holes, 1), np.nanstd(holes), np.nanmean(ints)),
    lambda holes: np.nanvar(holes, 0, ddof=3),
    lambda v, w, ints: (np.average(v, weights=w), *np.average(ints, 0, returned=True)),
    lambda m, counts: np.average(m, 0, counts, True, keepdims=True),
    lambda m, v, w: (np.cov(m), np.cov(v), np.cov(v, w, bias=True), np.cov(m[:1])),
    lambda m, z, counts: (
        np.cov(z),
        np.cov(m, None, False, fweights=counts, aweights=abs(m[:, 0])),
    ),
    lambda ints, v, w: (np.corrcoef(ints), np.corrcoef(v, w), np.corrcoef(v)),
]

REDUCTIONS = [
    lambda v, t, flags: (
        v.argmax(),
        np.argmin(t),
        t.argmax(1),
        np.argmax(flags, -1, keepdims=True),
    ),
    lambda holes, odd: (np.argmax(holes), holes.argmin(0), np.argmin(holes, 1), odd[:2].argmin()),
    lambda holes, m: (np.nanargmax(holes), np.nanargmin(holes, 0), np.argmax(m.T, keepdims=True)),
    lambda holes, ints: (np.nanmax(holes), np.nanmin(holes, 1, keepdims=True), np.nanmax(ints, 0)),
    lambda holes, ints: (np.nansum(holes), np.nanprod(holes, 0), np.nansum(ints, 1)),
    lambda ints, holes: (np.ptp(ints), np.ptp(holes, 1), np.count_nonzero(holes > 0, 0)),
    lambda v, ints, none: (np.cumsum(v), ints.cumsum(), np.cumsum(none), np.cumprod(v)),
    lambda ints: np.cumulative_sum(ints, axis=-1, include_initial=True),
    lambda t, flags, holes: (np.cumsum(t, 1), flags.cumsum(0), t.cumprod(-1), np.nancumsum(holes)),
    lambda ints, flags: (
        np.add.reduce(ints),
        np.maximum.reduce(ints, None),
        np.logical_or.reduce(flags),
    ),
    lambda ints, m: (
        np.bitwise_and.reduce(ints, (0, 1)),
        np.subtract.reduce(m, 1),
        np.hypot.reduce(m),
    ),
    lambda none, m: (
        np.maximum.reduce(none, initial=2),
        np.add.reduce(m, 1, keepdims=True, initial=1),
    ),
    lambda odd, m, flags: (np.maximum.accumulate(odd), np.subtract.accumulate(m[0])),
    lambda m, counts: (
        np.add.outer(counts, m),
        np.less.outer(counts, (1, 2)),
        np.multiply.outer(2, m),
    ),
]

CALCULUS = [
    lambda v, ints, flags, none: (np.diff(v), np.diff(ints, 2, 0), np.diff(flags), np.diff(none)),
    lambda m, t: (np.diff(m, prepend=0, append=m[:, :2]), np.ediff1d(t, 1.0, t[0, 0])),
    lambda t, ints, x: (*np.gradient(t), np.gradient(ints, x, axis=0, edge_order=2)),
    lambda v, w: (np.gradient(v, np.cumsum(w)), np.gradient(v, np.cumsum(w), edge_order=2)),
    lambda m, x: np.gradient(m, x, (0, 1, 3, 4, 8, 9, 11)),
    lambda v, w, m: (np.trapezoid(v, w), np.trapezoid(m, m[:, 0], axis=0), np.trapezoid(m, dx=2)),
    lambda v, short: (
        np.convolve(v, short),
        np.convolve(short, v, "same"),
        np.convolve(v, 2, "valid"),
    ),
    lambda v, short, z: (np.correlate(short, v, "same"), np.correlate(v, z[0], "same")),
    lambda counts, flags: (np.correlate(counts, (1, 2)), np.convolve(flags[0], flags[1])),
    lambda short, t, x, m: (np.polyval(short, t), np.polyval((1, 2), x), np.polyder(short, 2)),
    lambda v, ints: (np.unwrap(v * 4), np.unwrap(ints.astype(int), period=10, axis=0)),
]

ELEMENTWISE = [
    lambda odd, m, x: (np.clip(odd, 0, x), m.clip(m[0]), np.clip(m, max=0), np.clip(x, 1, 2)),
    lambda ints, counts: (np.clip(ints, -999, 5), np.clip(counts, -1, 999), np.clip(ints, 0.5, 3)),
    lambda m, z, ints, n: (np.round(m), m.round(n - 4), np.around(z, 1), np.round(ints // 2, -1)),
    lambda odd, ints: (
        np.nan_to_num(odd),
        np.nan_to_num(odd, nan=1, neginf=-2),
        np.nan_to_num(ints),
    ),
    lambda odd, x: (changed(np.nan_to_num, odd, False), np.nan_to_num(x), np.fix(odd)),
    lambda t, counts, z: (np.sinc(t), np.sinc(counts / 2), np.angle(z), np.angle(t, deg=True)),
    lambda odd, ints: (
        np.isclose(odd, 0),
        np.isclose(odd, odd, equal_nan=True),
        np.isclose(ints, -99, 1),
    ),
    lambda v, x: (np.allclose(v, v + 1e-9), np.allclose(v, 0), np.isclose(x, 0.3)),
    lambda v, m, odd: (np.array_equal(v, v), np.array_equal(v, v[1:]), np.array_equal(v, m)),
    lambda odd, z: (
        np.array_equal(odd, odd, True),
        np.isposinf(odd),
        np.isneginf(odd),
        np.isreal(z),
    ),
    lambda x, v, z: (
        np.isscalar(x),
        np.isscalar(v),
        np.iscomplexobj(z),
        np.isrealobj(x),
        np.iterable(v),
    ),
]

POLYNOMIALS = [
    lambda short, counts: (np.polyint(short, 2), np.polyadd(short, counts), np.polysub(1, short)),
    lambda short, counts: (np.polymul(counts[1:], short), np.polymul(0, short)),
    lambda short, m, x: (
        np.polynomial.polynomial.polyval(m, short),
        np.polynomial.polynomial.polyval(x, m),
    ),
    lambda counts: (
        np.trim_zeros(counts[1:]),
        np.trim_zeros(counts, "f"),
        np.trim_zeros(counts * 0),
    ),
]

SETS = [
    lambda ints, counts: (np.union1d(ints, counts), np.intersect1d(ints // 30, counts)),
    lambda ints, short: (np.setdiff1d(ints // 30, short), np.setxor1d(ints // 30, short)),
    lambda ints, flags: (np.lexsort((ints, flags)), np.lexsort(ints // 50)),
    lambda v, n: (np.partition(v, n)[n], np.sort(np.argpartition(v, -n)[-n:])),
    lambda holes: (
        np.nanmedian(holes),
        np.nanmedian(holes, 1),
        np.nanpercentile(holes, (10, 50), 0),
    ),
]

APPLYING = [
    lambda t, x: np.vectorize(lambda a, b: a * b if a > 0 else b * a * a)(t, t[0]),
    lambda ints, x: np.vectorize(lambda a, b: a * a + b, otypes=[float])(ints, x),
    lambda t, m: (np.apply_along_axis(np.diag, 1, t), np.apply_along_axis(np.dot, 0, m, m[:, 0])),
    lambda x: np.piecewise(x, [x < 0, x > 0], [1, lambda y: 2 * y]),
]

FAULTS = [
    lambda n: np.arange(0, 5, n - 6),
    lambda n: np.linspace(0, 1, -n),
    lambda n: np.geomspace(n - 6, 1),
    lambda n: np.eye(-n),
    lambda n: np.indices((2, -n)),
    lambda m: np.flip(m, 2),
    lambda m: np.squeeze(m, 0),
    lambda v: np.split(v, 3),
    lambda v: sliding_window_view(v, 71),
    lambda m: np.concatenate((m, m.T)),
    lambda v, m: np.concatenate((v, m)),
    lambda v, short: np.stack((v, short)),
    lambda v, n: np.repeat(v, -n),
    lambda v, n: np.pad(v, -n),
    lambda none: np.pad(none, 1, "edge"),
    lambda short, picks: np.take(short, picks),
    lambda m, ints: changed(np.copyto, ints, m),
    lambda v: np.average(v, weights=v * 0),
    lambda none: np.argmax(none),
    lambda none: np.nanmin(none),
    lambda holes: np.nanargmax(holes, 1),
    lambda one: np.gradient(one),
    lambda odd: np.asarray_chkfinite(odd),
    lambda v, none: np.convolve(v, none),
    lambda m: np.cumsum(m, 0, out=np.empty(3)),
]

FAMILIES = {
    "ranges": RANGES,
    "matrices": MATRICES,
    "views": VIEWS,
    "joining": JOINING,
    "repeating": REPEATING,
    "picking": PICKING,
    "moments": MOMENTS,
    "reductions": REDUCTIONS,
    "calculus": CALCULUS,
    "elementwise": ELEMENTWISE,
    "polynomials": POLYNOMIALS,
    "sets": SETS,
    "applying": APPLYING,
}
