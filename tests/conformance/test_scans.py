"""Loops that read the running value of a reduction give the serial loop's answer."""

import copy

import numpy as np
import pytest

import triga as tg
from tests.conformance.oracle import assert_same, check, whole_numbers
from tests.fuzz.schedules import as_on_cuda
from triga.compiler.schedule.choices import Choices

pytestmark = pytest.mark.slow(but={"device": ["debug", "cpu", "opencl"]})

LOOPS = pytest.mark.parametrize("over", [tg.parallel, range], ids=["parallel", "range"])


@pytest.fixture(autouse=True)
def in_blocks(device, monkeypatch):
    """However short a scan is, it is cut into blocks if that is legal."""
    whether = Choices.whether

    def eager(choices, at, name, default):
        return whether(choices, at, name, default or name == "scan")

    monkeypatch.setattr(Choices, "whether", eager)


@pytest.fixture
def lengths(device):
    return [0, 1, 50] if device == "debug" else [0, 257, 3401]


def check_scans(device, count, kernel, *args, **tolerance):
    """Once for each kernel, a GPU's schedule is interpreted too, and watched for races."""
    check(kernel, *args, **tolerance)
    if device != "debug" and len(args[-1]) > 1:
        assert kernel.explain(*args).count("is a scan in") == count
    if device == "cpu" and count and args[-1].size > 1000:
        expected, actual = copy.deepcopy(args), copy.deepcopy(args)
        result = as_on_cuda(kernel.py_func, None, 1, *actual)
        assert_same((result, actual), (kernel.py_func(*expected), expected), **tolerance)


@LOOPS
@pytest.mark.slow(but={"over": [tg.parallel]})
def test_inclusive_and_exclusive_scans_beside_other_reductions(device, lengths, over):
    @tg.kernel
    def scans(out, x, a):
        s, low, parity, seen = 5, 3.0, np.uint8(1), False
        total, top, where = 0.0, -1000, -1
        for i in over(len(a)):
            low = min(low, x[i])
            parity ^= np.uint8(a[i] & 255)
            seen = seen or i == 300
            before = s
            s -= a[i]
            out[0, i], out[1, i], out[2, i], out[3, i], out[4, i] = before, s, low, parity, seen
            total += x[i] if x[i] == x[i] else s
            if s >= top:
                top, where = s, i
        return s, low, parity, seen, total, top, where

    for n in lengths:
        x = np.where(np.arange(n) % 50, whole_numbers(n) - np.arange(n) // 100, np.nan)
        check_scans(device, 1, scans, np.zeros((5, n)), x, whole_numbers(n, np.int64))


@LOOPS
@pytest.mark.slow_on_pocl
@pytest.mark.slow(but={"over": [range]})
def test_compaction_and_expansion(device, lengths, over):
    @tg.kernel
    def compact(kept, pairs, repeated, a):
        n, last, m = 0, -1, 0
        for i in over(len(a)):
            if a[i] > 0:
                kept[n] = a[i]
                n += 1
        for i in over(len(a)):
            if a[i] % 3:
                continue
            last += 1
            pairs[last, 0], pairs[last, 1] = i, a[i]
        for i in over(len(a)):
            for k in range(a[i] % 3):
                m += 2
                repeated[m - 2], repeated[m - 1] = i, k
        return n, last, m

    for n in lengths:
        outputs = (np.full(shape, -1) for shape in (n, (n, 2), 4 * n))
        check_scans(device, 3, compact, *outputs, whole_numbers(n, np.int32))
    with pytest.raises(IndexError, match="kept"):
        compact(np.full(n // 9, -1), np.full((n, 2), -1), np.full(4 * n, -1), np.ones(n, np.int32))


@pytest.mark.slow_on_pocl
@pytest.mark.slow(but={"dtype": [np.float32]})
@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
def test_only_a_parallel_loop_regroups_a_running_sum_of_floats(device, lengths, dtype):
    def cumulative(over):
        @tg.kernel
        def in_place(a):
            s = 0.0
            for i in over(len(a)):
                s += a[i]
                a[i] = s
            return s

        return in_place

    a = np.random.default_rng(0).random(lengths[-1]).astype(dtype)
    check_scans(device, 0, cumulative(range), a)
    check_scans(device, 1, regrouped := cumulative(tg.parallel), a, rtol=1e-5)
    assert regrouped(a) == a[-1]


@pytest.mark.slow_on_pocl
def test_several_axes_steps_and_time_loops(device):
    @tg.kernel
    def nests(where, ranks, a):
        n, s, m = 0, 0, a.shape[1]
        for i, j in tg.parallel(range(len(a) - 1, -1, -1), range(1, m, 2)):
            if a[i, j] > 4:
                where[n] = i * m + j
                n += 1
        for _ in range(5):
            for i in range(len(a)):
                for j in range(m):
                    s += a[i, j]
                    ranks[i, j] = s
        return n, s

    shape = (3, 4) if device == "debug" else (37, 41)
    a = whole_numbers(shape, np.int64)
    check_scans(device, 2, nests, np.full(a.size, -1), np.zeros_like(a), a)


@pytest.mark.slow
def test_tiles_in_local_memory(device, monkeypatch):
    """PoCL is slow to compile their barriers, and would not be given them by itself."""

    @tg.kernel
    def compact(out, a):
        n = 0
        for i in range(len(a)):
            if a[i] > 0:
                out[n] = a[i]
                n += 1
        return n

    monkeypatch.setattr(Choices, "whether", lambda *_: True)
    check(compact, np.zeros(70_001), whole_numbers(70_001))


@pytest.mark.slow_on_pocl
def test_a_scan_in_each_iteration_of_a_parallel_loop(device):
    @tg.kernel
    def rows(out, a):
        for i in tg.parallel(len(a)):
            s = 0.0
            for j in tg.parallel(i):
                s += a[i, j]
                out[i, j] = s

    check(rows, np.zeros((20, 20)), whole_numbers((20, 20)))


@pytest.mark.slow_on_pocl
def test_a_running_value_that_is_kept_in_the_array(device, lengths):
    @tg.kernel
    def recur(starts, peaks, a):
        for i in range(len(a)):
            starts[i + 1] = starts[i] + a[i]
        for i in range(len(a) - 2, -1, -1):
            peaks[1, i] = max(peaks[1, i + 1], a[i] - i)
        for i in range(1, len(a)):
            a[i] += a[i - 1]

    for n in lengths:
        a = whole_numbers(n, np.int64)
        check_scans(device, 3, recur, np.full(n + 1, 7), np.full((2, n), -500.0), a)


@pytest.mark.slow_on_pocl
def test_a_python_int_overflows_only_where_the_serial_loop_does(device):
    @tg.kernel
    def total(a):
        s = 0
        for i in range(len(a)):
            s += int(a[i])
        return s

    a = np.resize([2**62 + 2**61, -(2**62) - 2**61], 3001)
    check_scans(device, 1, total, a)
    if device != "debug":
        a[2001], a[2002] = a[2002], a[2001]
        with pytest.raises(OverflowError):
            total(a)


def overwrites_its_slot(out, a):
    n = 0
    for i in range(len(a)):
        out[n] = i
        n += a[i] > 0


def steps_back(out, a):
    n = 900
    for i in range(len(a)):
        out[n] = i
        n += 1 if a[i] > 0 else -1


def reaches_ahead(out, a):
    n = 0
    for i in range(len(a)):
        if a[i] > 0:
            out[n], out[n + 1] = i, -i
            n += 1


def compacts_in_place(out, a):
    n = 0
    for i in range(len(a)):
        if a[i] > 0:
            a[n] = a[i]
            n += 1


def stores_its_own_term(out, a):
    s = 0
    for i in range(len(a)):
        out[i] = s
        if i % 2:
            a[i] = i
        s += a[i]


def reads_back_two(out, a):
    for i in range(2, len(a)):
        out[i] = out[i - 2] + a[i]


def skips_a_store(out, a):
    for i in range(1, len(a)):
        if a[i] > -8:
            out[i] = out[i - 1] + a[i]


def stops_when_full(out, a):
    n = 0
    for i in range(len(a)):
        if n < 100 and a[i] > 0:
            out[n] = i
            n += 1


def exclusive(out, a):
    s = 0
    for i in range(len(a)):
        out[i] = s
        s += a[i]


@pytest.mark.slow_on_pocl
def test_what_only_looks_like_a_scan_keeps_its_order(device, lengths):
    a, out = whole_numbers(lengths[-1], np.int64), np.ones(lengths[-1] + 1000, np.int64)
    for function in (
        *(overwrites_its_slot, steps_back, reaches_ahead, compacts_in_place),
        *(stores_its_own_term, reads_back_two, skips_a_store, stops_when_full),
    ):
        check_scans(device, 0, tg.kernel(function), out, a)
    check_scans(device, 1, tg.kernel(exclusive), out, a)
    check_scans(device, 0, tg.kernel(exclusive), a, a)


@pytest.mark.slow_on_pocl
def test_a_flag_that_stops_stores(device):
    def mark(out, i):
        out[i] = 1
        return i == 30

    @tg.kernel
    def until_found(out):
        found = False
        for i in tg.parallel(len(out)):
            found = found or mark(out, i)
        return found

    check(until_found, np.zeros(700))


def test_a_scan_may_fill_a_small_temporary(device):
    @tg.kernel
    def short(a):
        s, sums = 0.0, np.zeros(4)
        for i in tg.parallel(4):
            s += a[i]
            sums[i] = s
        return sums[1] + sums[3], np.cumsum(a[:9]).sum(), np.diff(np.cumsum(a[:5]))

    check(short, whole_numbers(20, np.float64))
