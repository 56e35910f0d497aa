"""The moves that tile a CPU's loops, on extents that no tile or vector divides.

Small arrays get them by choice, and are compared with Python. Large ones must get them unasked.
"""

from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest

import triga as tg
from tests.compiler.support import C, Launch
from tests.conformance.oracle import check, whole_numbers
from triga.compiler.schedule.choices import Choices

JAMMED = {"jam": True, "small tiles": True, "turns": 3, "patch rows": 3, "patch vectors": 2}


def numbers(*shape, dtype=np.float64, low=-9, high=9):
    """Whole ones, whose sums are exact in any order."""
    return whole_numbers(int(np.prod(shape)), dtype, low, high).reshape(shape)


@contextmanager
def choosing(wishes):
    pick = Choices.pick

    def as_wished(choices, at, name, default, among):
        legal = [default, *among]
        return pick(
            choices, at, name, wishes[name] if wishes.get(name) in legal else default, legal
        )

    with mock.patch.object(Choices, "pick", as_wished):
        yield


def check_with(wishes, phrase, function, *args):
    with choosing(wishes):
        assert phrase in Launch(function, *args).explain(C)
        check(tg.kernel(function), *args)


def product(c, a, b):
    for i, j in tg.parallel(*c.shape):
        total = c[i, j]
        for k in range(a.shape[1]):
            total += a[i, k] * b[k, j]
        c[i, j] = total


def transpose(b, a):
    for i, j in tg.parallel(*b.shape):
        b[i, j] = a[j, i]


def column_sums(y, a):
    for i, j in tg.parallel(*a.shape):
        y[j] += a[i, j]


def count(counts, keys):
    for i in tg.parallel(len(keys)):
        counts[keys[i]] += 1


def smooth(out, u):
    for i, j, k in tg.parallel(range(1, len(u) - 1), u.shape[1], u.shape[2]):
        out[i, j, k] += u[i - 1, j, k] + u[i + 1, j, k] + j


def drift(x, v, mass):
    total = 0.0
    for i, axis in tg.parallel(*x.shape):
        x[i, axis] += v[i, axis] * mass[i]
        total += x[i, axis] * axis
    return total


class TestJam:
    @pytest.mark.parametrize(
        ("orders", "dtype"), [("CCC", "f8"), ("CFF", "f4"), ("FFC", "c16"), ("CCF", "i2")]
    )
    def test_a_product_in_any_layout(self, orders, dtype):
        shapes = (17, 45), (17, 7), (7, 45)
        arrays = (numbers(*s, dtype=dtype).copy(o) for s, o in zip(shapes, orders, strict=True))
        check_with(JAMMED | {"pack": True}, "share inner loops", product, *arrays)

    def test_several_loops_with_code_between_and_a_reduction(self):
        def nearest(where, seen, x, y):
            total = 0.0
            for n, i, j in tg.parallel(*where.shape):
                bias, seen[n, i, j] = seen[n, i, j], -1
                best, place = np.inf, -1
                for k in range(x.shape[1] - 1, n - 1, -2):
                    if (gap := abs(x[i, k] - y[k, j] + bias)) < best:
                        best, place = gap, k
                if place > 4:
                    best += x[i, place]
                for p in range(x.shape[1]):
                    for q in range(len(y)):
                        bias += x[i, p] * y[q, j] - best
                where[n, i, j] = place
                total += bias
            return total

        where, seen = np.zeros((2, 8, 21), np.int64), numbers(2, 8, 21)
        arguments = where, seen, numbers(8, 9), numbers(9, 21)
        check_with(JAMMED | {"pack": True}, "share inner loops", nearest, *arguments)

    def test_a_recurrence_down_the_columns_and_back(self):
        def sweep(a):
            for j in tg.parallel(a.shape[1]):
                for i in range(1, len(a)):
                    a[i, j] -= a[i - 1, j]
                for i in range(len(a) - 2, -1, -1):
                    a[i, j] += 2 * a[i + 1, j]

        check_with(JAMMED, "share inner loops", sweep, numbers(11, 53))

    def test_an_inner_loop_with_no_turns(self):
        arrays = numbers(7, 19), np.zeros((7, 0)), np.zeros((0, 19))
        with choosing(JAMMED):
            check(tg.kernel(product), *arrays)

    def test_a_bad_index_is_reported_and_never_packed(self):
        def picked(c, a, b, rows):
            for i, j in tg.parallel(*c.shape):
                total = 0.0
                for k in range(len(rows)):
                    total += a[i, k] * b[rows[k], j]
                c[i, j] = total

        arrays, rows = (numbers(7, 19), numbers(7, 5), numbers(4, 19)), np.array([3, 0, 1, 1, 2])
        check_with(JAMMED | {"pack": True}, "share inner loops", picked, *arrays, rows)
        rows[3] = 2**40
        with choosing(JAMMED | {"pack": True}), pytest.raises(IndexError, match=str(2**40)):
            tg.kernel(picked)(*arrays, rows)


def test_a_transpose_with_a_staged_load_an_update_and_a_reduction():
    def mix(b, c, a):
        total = 0.0
        for n, i, j in tg.parallel(*b.shape):
            b[n, i, j] += a[j + 1, n, i] - a[j, n, i]
            if b[n, i, j] > 0:
                c[n, j, i] = 1
            total += b[n, i, j] * i
        return total

    arrays = numbers(2, 37, 23), numbers(2, 23, 37), numbers(24, 2, 37)
    wishes = {"lanes": 2, "transpose": True, "tile rows": 32, "tile columns": 4}
    check_with(wishes, "in tiles of 32 x 4", mix, *arrays)


def test_strips():
    arrays = numbers(5, 11, 9), numbers(5, 11, 9)
    check_with({"strips": True, "strip rows": 3}, "in strips of 3", smooth, *arrays)


def test_short_rows():
    arrays = numbers(4099, 3), numbers(4099, 3), numbers(4099)
    check_with({}, "a row would not fill", drift, *arrays)


class TestPrivatise:
    @pytest.mark.parametrize("in_lanes", [False, True])
    def test_updates_of_several_kinds(self, in_lanes):
        def tally(sums, waves, tops, keys, x):
            positive = 0
            for i, j in tg.parallel(*x.shape):
                sums[keys[i, j], j % 2] += x[i, j]
                waves[keys[i, j]] -= 1j * x[i, j]
                if x[i, j] > 0:
                    tops[keys[i, j]] = np.fmax(tops[keys[i, j]], x[i, j])
                    positive += 1
            return positive

        sums, waves = numbers(2, 9, dtype=np.float32).T, np.zeros(9, np.complex64)
        keys, x = numbers(7, 13, dtype=np.int32, low=0, high=7), numbers(7, 13, dtype=np.float32)
        wishes = {"privatise": True, "copies": 4, "updates in lanes": in_lanes}
        tops = np.full(18, np.nan, np.float32)[::-2]
        check_with(wishes, "`sums`, `waves`, `tops`", tally, sums, waves, tops, keys, x)

    def test_an_array_whose_old_values_are_used_keeps_its_atomics(self):
        def claim(slots, counts, used, keys):
            for i in tg.parallel(len(keys)):
                slots[tg.atomic.add(used, 0, 1)] = 1
                counts[keys[i]] += 1

        slots, counts, used = (np.zeros(n, np.int64) for n in (131, 9, 1))
        keys = numbers(131, dtype=np.int64, low=0, high=9)
        check_with({"privatise": True}, "of `counts` go", claim, slots, counts, used, keys)

    def test_float32_counts_go_on_beyond_their_digits(self):
        counts = np.full(2, 2.0**24, np.float32)
        tg.kernel(count)(counts, np.arange(2**16, dtype=np.int32) % 2)
        assert counts.tolist() == [2**24 + 2**15] * 2

    def test_sums_are_the_same_each_time(self):
        @tg.kernel
        def deposit(grid, x):
            for i in tg.parallel(len(x)):
                grid[int(x[i] * len(grid))] += x[i]

        x, grids = np.random.default_rng(0).random(400_003), np.zeros((3, 101))
        for grid in grids:
            deposit(grid, x)
        assert (grids == grids[0]).all()
        np.testing.assert_allclose(grids[0], np.bincount((x * 101).astype(int), x), rtol=1e-12)


@pytest.mark.parametrize(
    ("function", "shapes", "phrase"),
    [
        (product, [(203, 301), (203, 131), (131, 301)], "6 x 8 iterations"),
        (column_sums, [(1501,), (2003, 1501)], "8 turns at a time"),
        (transpose, [(515, 301), (301, 515)], "in tiles"),
        (smooth, [(7, 521, 523)] * 2, "in strips"),
    ],
)
def test_large_arrays_get_a_move_and_small_ones_do_not(function, shapes, phrase):
    arrays = [numbers(*shape) for shape in shapes]
    assert phrase in Launch(function, *arrays).explain(C)
    corners = [a[(slice(9),) * a.ndim] for a in arrays]
    assert phrase not in Launch(function, *corners).explain(C)

    plain = [a.copy() for a in arrays]
    tg.kernel(function)(*arrays)
    with choosing({"jam": False, "transpose": False, "strips": False}):
        tg.kernel(function)(*plain)
    np.testing.assert_array_equal(arrays[0], plain[0])


def test_an_array_too_large_to_copy_keeps_its_atomics():
    keys = np.zeros(2**20, np.int32)
    assert "no atomics" in Launch(count, np.zeros(1000), keys).explain(C)
    assert "no atomics" not in Launch(count, np.zeros(2**22), keys).explain(C)
