"""Updates of outer variables and of shared elements, and dependences that are not updates."""

import math

import numpy as np
import pytest

import triga as tg
from tests.conformance.oracle import ODD, check, whole_numbers

pytestmark = pytest.mark.usefixtures("device")

REFUSED = (tg.CompileError, ValueError)


@pytest.mark.slow_on_pocl
def test_subtraction_however_it_is_spelled():
    @tg.kernel
    def count_down(a):
        s = t = u = v = 100
        for i in tg.parallel(len(a)):
            s -= a[i]
            t = t - a[i]
            u = -a[i] + u
            v = v - 2 * a[i] + a[i]
        return s, t, u, v

    assert count_down(np.arange(1, 11)) == (45, 45, 45, 45)


@tg.kernel
def every_reduction(a, x):
    total, product, count, narrow = 7, 3.0, 0, np.int8(5)
    both, either, parity = -1, 64, 5
    low, high, every, some = math.inf, -1000.0, True, False
    for i in tg.parallel(len(a)):
        total += a[i]
        product *= 2.0 if a[i] == 9 else -1.0 if a[i] == 3 else 1.0
        narrow += np.int8(a[i])
        both &= a[i] | 16
        either = either | a[i] & 7
        parity ^= a[i]
        low, high = min(low, x[i]), max(x[i], high, -500.0)
        every = every and a[i] > -9
        some = some or a[i] == 9
        if x[i] > 0:
            for k in range(a[i]):
                if k % 2:
                    count += 1
                else:
                    count -= k
    return total, product, count, narrow, both, either, parity, low, high, every, some


@pytest.mark.parametrize("n", [0, 1, 7, ODD, 2999])
def test_every_operator_from_its_starting_value(n):
    check(every_reduction, whole_numbers(n, np.int64), whole_numbers(n, seed=1))


def test_a_later_loop_sees_the_finished_value():
    @tg.kernel
    def normalise(a):
        top = 0.0
        for i in tg.parallel(len(a)):
            top = max(top, a[i])
        for i in tg.parallel(len(a)):
            a[i] /= top
        for i in tg.parallel(len(a)):
            top += a[i]
        return top

    a = np.array([1.0, 2.0, 4.0])
    assert normalise(a) == 5.75
    assert a.tolist() == [0.25, 0.5, 1]


def test_nan_wins_in_min_and_max():
    @tg.kernel
    def extremes(a, cells):
        p = q = r = s = 0.0
        for i in tg.parallel(len(a)):
            p = max(p, a[i])
            q = max(a[i], q)
            r = min(r, a[i])
            s = np.minimum(s, a[i])
            cells[0] = max(cells[0], a[i])
            cells[1] = min(a[i], cells[1])
        return p, q, r, s

    for position in 0, 70, ODD - 1:
        a, cells = whole_numbers(ODD), np.zeros(2)
        a[position] = np.nan
        assert np.isnan([*extremes(a, cells), *cells]).all()


def test_min_and_max_outside_reductions_are_pythons():
    @tg.kernel
    def clamp(a, b):
        for i in tg.parallel(len(a)):
            b[i] = min(b[i], a[i])
            a[i] = max(0.0, a[i])

    check(clamp, np.where(np.arange(ODD) % 50, whole_numbers(ODD), np.nan), np.zeros(ODD))


def test_a_sum_is_the_same_each_time():
    @tg.kernel
    def total(a):
        s = 0.0
        for i, j in tg.parallel(*a.shape):
            s += a[i, j]
        return s

    a = np.random.default_rng(0).normal(size=(53, 101))
    assert total(a) == total(a) == total(a) == pytest.approx(math.fsum(a.flat), abs=1e-11)


def deposit(a, k, x):
    a[k] = a[k] + x


@pytest.mark.slow_on_pocl(but={"dtype": [np.int8, np.int64]})
@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32, np.int64])
def test_colliding_integer_updates(dtype):
    @tg.kernel
    def collide(a, keys, x):
        for i in tg.parallel(len(keys)):
            k = keys[i]
            a[0, k] += x[i]
            a[1, k] -= x[i]
            a[2, k] *= x[i] | 1
            a[3, k] &= ~(x[i] & 1)
            a[4, k] |= x[i]
            a[5, k] = x[i] ^ a[5, k]
            a[6, k] = max(a[6, k], x[i])
            a[7, k] = min(x[i], a[7, k])
            a[8, i // 50] += 1
            a[9, 0] += 1
            deposit(a[10], k, x[i])

    keys = whole_numbers(250, np.int32, 0, 5)
    check(collide, np.full((11, 5), 3, dtype), keys, whole_numbers(250, dtype, 0, 50))


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
def test_colliding_floating_updates(dtype):
    @tg.kernel
    def collide(bins, rows, columns, edges, seen, a, keys):
        for i, j in tg.parallel(*a.shape):
            bins[keys[i, j]] += a[i, j]
            rows[i] += a[i, j]
            columns[j] -= a[i, j]
            edges[i, j] += a[i, j]
            edges[i, j + 1] -= a[i, j]
            seen[j] = seen[j] or a[i, j].real > 7

    a, keys = whole_numbers((13, 37), dtype), whole_numbers((13, 37), np.uint8, 0, 3)
    sums = [np.ones(shape, dtype) for shape in (3, 13, 37, (13, 38))]
    check(collide, *sums, np.zeros(37, bool), a, keys)


def test_an_old_value_that_is_narrowed_on_the_way_is_no_update():
    @tg.kernel
    def narrow(a, order):
        for i in tg.parallel(len(a)):
            a[order[i]] = np.int8(a[order[i]]) + np.int64(1)

    check(narrow, np.arange(ODD) * 100, np.arange(ODD)[::-1])


def test_of_colliding_stores_one_wins():
    @tg.kernel
    def scatter(out, last, keys):
        for i in tg.parallel(len(keys)):
            out[keys[i]] = i
            last[0] = i * 0x100000001

    out, last, keys = np.full(3, -1), np.full(1, -1), np.arange(ODD) % 3
    scatter(out, last, keys)
    assert keys[out].tolist() == [0, 1, 2]
    assert last[0] in np.arange(ODD) * 0x100000001


@tg.kernel
def doubled(out, a):
    for i in tg.parallel(len(out)):
        out[i] = 2 * a[i]


@tg.kernel
def shifted(out, a, by):
    for i in tg.parallel(20):
        out[i + by] = a[i]


def test_a_dependence_within_one_array_is_refused():
    @tg.kernel
    def shift(a):
        for i in tg.parallel(len(a) - 1):
            a[i + 1] = a[i]

    @tg.kernel
    def smooth(a):
        for i, j in tg.parallel(range(1, len(a)), a.shape[1]):
            a[i, j] += a[i - 1, j]

    @tg.kernel
    def transpose(a):
        for i, j in tg.parallel(*a.shape):
            a[i, j] = a[j, i]

    @tg.kernel
    def subtract_first(a):
        for i in tg.parallel(len(a)):
            a[i] -= a[0]

    for kernel, shape in (shift, 9), (smooth, (9, 9)), (transpose, (9, 9)), (subtract_first, 9):
        with pytest.raises(REFUSED):
            kernel(np.ones(shape))


def test_a_dependence_through_overlapping_arguments_is_refused():
    a = np.arange(40.0)
    for out, source in (a[1:], a[:-1]), (a[:-1], a[1:]), (a[::-1], a):
        with pytest.raises(REFUSED):
            doubled(out, source)
    shifted(np.zeros(40), a, 1)
    with pytest.raises(REFUSED):
        shifted(a, a, 1)


def test_overlapping_arguments_with_no_dependence_work():
    a, expected = np.arange(40.0), np.arange(40.0)
    for run, x in (lambda k: k, a), (lambda k: k.py_func, expected):
        run(doubled)(x, x)
        run(doubled)(x[::2], x[1::2])
        run(doubled)(x[:20], x[20:])
        run(shifted)(x, x, 0)
        run(shifted)(x, x, 20)
    np.testing.assert_array_equal(a, expected)


def test_a_write_is_seen_through_a_second_name():
    @tg.kernel
    def twice(out, a, b):
        for i in tg.parallel(len(a)):
            before = b[i]
            a[i] = before + 1
            out[i] = 10 * b[i] + before

    a, out = np.ones(ODD), np.zeros(ODD)
    twice(out, a, a)
    assert (out == 21).all()


def test_red_black_sweeps_work_in_place():
    @tg.kernel
    def relax(u, colour):
        for i, j in tg.parallel(range(1, u.shape[0] - 1), range(1, u.shape[1] - 1)):
            if (i + j) % 2 == colour:
                u[i, j] = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
        for i in tg.parallel(range(1, u.shape[1] - 1, 2)):
            u[0, i] = u[0, i - 1] + u[0, i + 1]

    check(relax, whole_numbers((9, 37)), 1)


def test_a_recurrence_is_refused():
    @tg.kernel
    def recurrence(out):
        s = 0
        for i in tg.parallel(len(out)):
            s = 2 * s + i
            out[i] = s

    with pytest.raises(REFUSED):
        recurrence(np.zeros(9))


@pytest.mark.slow_on_pocl
def test_an_extreme_written_with_if_goes_on_ignoring_nan():
    @tg.kernel
    def extremes(a):
        low = high = 0.0
        for i in tg.parallel(len(a)):
            if a[i] > high:
                high = a[i]
            low = a[i] if a[i] < low else low
        return low, high

    check(extremes, np.where(np.arange(ODD) % 50, whole_numbers(ODD), np.nan))


def test_what_depends_on_the_order_of_iterations_is_refused():
    @tg.kernel
    def breaks(a):
        for i in tg.parallel(len(a)):
            if a[i]:
                break
            a[i] = 1

    @tg.kernel
    def returns(a):
        for i in tg.parallel(len(a)):
            if a[i]:
                return i
        return -1

    @tg.kernel
    def overwrites(a):
        where = -1
        for i in tg.parallel(len(a)):
            if a[i] > 0:
                where = i
        return where

    for kernel in breaks, returns, overwrites:
        with pytest.raises(REFUSED):
            kernel(np.arange(9.0))


@pytest.mark.slow_on_pocl
def test_updates_by_way_of_temporaries_flags_and_conditionals():
    @tg.kernel
    def roundabout(cells, a):
        s, found, clean = 0.0, False, True
        for i in tg.parallel(len(a)):
            more = s + a[i]
            s = more
            if a[i] == 9:
                found = True
            if a[i] > 99:
                clean = False
            held = cells[0]
            cells[0] = held + a[i]
            cells[1] = a[i] if a[i] > cells[1] else cells[1]
        return s, found, clean

    check(roundabout, np.zeros(2), whole_numbers(ODD))


@pytest.mark.slow_on_pocl
def test_updates_by_constants_that_fold_away():
    @tg.kernel
    def degenerate(cells, n, zero: tg.Const):
        some, bits, product = False, 6, 5
        for i in tg.parallel(n):
            some = some or zero == 0
            bits &= zero
            product *= 3
            if i == 7:
                product *= zero
            cells[i % 2] += zero
            held = cells[i % 2]
            for _ in range(i % 3):
                held -= zero
            cells[i % 2] = held
            kept = cells[2 + i % 2]
            if i == 7:
                kept *= zero
            cells[2 + i % 2] = kept
        return some, bits, product

    for n in 0, 5, ODD:
        check(degenerate, np.ones(4, np.int32), n, 0)


def through_a_branch(b, k, x):
    t = b[k[0] if x[1] else k[1] % 3]
    if x[0] > 3:
        t += x[1] / 4
    b[k[0] if x[1] else k[1] % 3] = t


def through_a_conditional(b, k, x):
    b[k[0]] = b[k[0]] + x[1] / 4 if x[0] > 3 else b[k[0]]


def through_a_loop(b, k, x):
    t = b[k[0]]
    for j in range(k[1]):
        if x[j % 2]:
            t -= x[j % 2]
    b[k[0]] = t


def as_a_comparison(b, k, x):
    if x[0] * x[1] > b[k[0]]:
        b[k[0]] = x[0] * x[1]


def as_a_masked_comparison(b, k, x):
    if x[0] > 0 and x[1] < b[k[0]]:
        b[k[0]] = x[1]


def at_a_roundabout_index(b, k, x):
    b[k[0] ** k[1] % 5 if x[0] else k[1]] = b[k[0] ** k[1] % 5 if x[0] else k[1]] + 1


def as_a_pair(b, k, x):
    b[k[0]], b[k[1]] = b[k[0]] + x[0], b[k[1]] + x[1]


def through_a_list(b, k, x):
    b[[k[0], k[1], 4 - k[0]]] += 1


def twice_over(b, k, x):
    b[k[0]] += 1
    b[k[0]] += x[0]


@pytest.mark.slow_on_pocl
def test_colliding_updates_in_roundabout_spellings():
    spellings = (through_a_branch, through_a_conditional, through_a_loop, as_a_comparison)
    spellings += (
        as_a_pair,
        through_a_list,
        twice_over,
        as_a_masked_comparison,
        at_a_roundabout_index,
    )

    @tg.kernel
    def collide(tables, left, right, keys, x):
        for i in tg.parallel(len(keys)):
            for table, update in zip(tables, spellings, strict=True):
                update(table, keys[i], x[i])
            k = keys[i, 0]
            left[k], right[k] = left[k] + 1, right[k] + 2

    keys, x = whole_numbers((ODD, 2), np.int32, 0, 5), whole_numbers((ODD, 2), seed=1)
    results = []
    for function in collide, collide.py_func:
        tables, columns = tuple(np.ones(5) for _ in spellings), np.zeros((5, 2))
        function(tables, columns[:, 0], columns[:, 1], keys, x)
        results.append(np.vstack([*tables, columns.T]))
    np.testing.assert_array_equal(*results)


@pytest.mark.slow_on_pocl
def test_a_sentinel_need_not_fit_the_type_that_replaces_it():
    @tg.kernel
    def least(a):
        s = 1000
        for i in tg.parallel(len(a)):
            s = min(s, a[i])
        return s

    assert least(np.arange(3, 90, dtype=np.uint8)) == 3
    assert least(np.zeros(0, np.uint8)) == 1000
