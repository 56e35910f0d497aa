"""Iterations that may meet through the data give the serial loop's answer, or an error."""

import dataclasses

import numpy as np
import pytest

import triga as tg
from tests.compiler.support import CUDA, OPENCL, Launch
from tests.conformance.oracle import ODD, assert_mentions, check, line_of, whole_numbers

CONFLICT = "depend on each other|race"
SHUFFLED = np.random.default_rng(0).permutation(ODD)


def capped(a, k, x):
    for i in tg.parallel(len(k)):
        a[k[i]] = min(a[k[i]] + 1, 100)


def guarded(a, k, x):
    for i in tg.parallel(len(k)):
        if x[i] > 0 and a[k[i]] < 100:
            a[k[i]] += 1


def clipped_afterwards(a, k, x):
    for i in tg.parallel(len(k)):
        if x[i] < 0:
            continue
        a[k[i]] += 1
        if a[k[i]] > 100:
            a[k[i]] = 100


def on_either_side(a, k, x):
    for i in tg.parallel(len(k)):
        if a[k[i]] % 2:
            a[k[i]] = (a[k[i]] + 3) % 101
        else:
            for _ in range(k[i] % 3):
                a[k[i]] //= 2
            a[k[i]] += 1


def divided(a, k, x):
    for i in tg.parallel(len(k)):
        a[k[i]] /= 2.0 if x[i] > 8 else 1.0


def greatest_in_size(a, k, x):
    for i in tg.parallel(len(k)):
        if not abs(a[k[i]]) >= abs(x[i] + 0.25):
            a[k[i]] = x[i] + 0.25


def toggled(a, k, x):
    for i in tg.parallel(len(k)):
        a[k[i]] = not a[k[i]]


def rows_and_neighbours(a, k, x):
    for i in tg.parallel(len(k)):
        a[k[i], :2] = np.minimum(a[k[i], :2] + 1, 100)
        a[k[i] // 2, 0] = np.minimum(a[k[i] // 2, 0] + 1, 100)


@pytest.mark.slow_on_pocl(but={"function": [guarded]})
@pytest.mark.parametrize(
    ("function", "first"),
    [
        *((capped, np.zeros(40, type)) for type in (np.int64, np.uint8, np.float32)),
        (guarded, np.zeros(40, np.int16)),
        (clipped_afterwards, np.zeros(40)),
        (on_either_side, np.arange(40)),
        (divided, np.ones(40)),
        (greatest_in_size, np.full(40, np.nan)),
        (toggled, np.zeros(40, bool)),
        (rows_and_neighbours, np.zeros((40, 3), np.int32)),
    ],
)
def test_any_update_of_one_element_is_atomic(compiled_device, function, first):
    k = np.random.default_rng(1).integers(0, 40, 6000) ** 2 // 40
    kernel, args = tg.kernel(function), (first, k, whole_numbers(len(k)))
    check(kernel, *args)
    assert "atomic, by compare-and-swap" in (said := kernel.explain(*args))
    assert "conflict" not in said


def shortest_paths(path):
    for k in range(len(path)):
        for i in tg.parallel(len(path)):
            path[i, :] = np.minimum(path[i, :], path[i, k] + path[k, :])


@pytest.mark.parametrize("dtype", [np.int32, pytest.param(np.float64, marks=pytest.mark.slow)])
def test_an_extreme_that_changes_nothing_is_no_conflict(device, dtype):
    kernel, path = tg.kernel(shortest_paths), whole_numbers((70, 70), dtype, 1, 99)
    check(kernel, path)
    path[3, 3] = -1  # so row 3 does change while the others read it
    with pytest.raises((ValueError, RuntimeError), match=CONFLICT):
        kernel(path)


def test_threads_lose_no_update(compiled_device):
    @tg.kernel
    def count(a, k):
        for i in tg.parallel(len(k)):
            a[k[i]] = min(a[k[i]] + 1, 10**6)

    a = np.zeros(3, np.int32)
    count(a, np.arange(300_000) % 3)
    assert a.tolist() == [100_000] * 3


@pytest.mark.slow_on_pocl
def test_an_error_inside_an_update_is_raised(compiled_device):
    @tg.kernel
    def look_up(state, k, table):
        for i in tg.parallel(len(k)):
            state[k[i]] = table[state[k[i]]]

    check(look_up, np.zeros(2, int), np.arange(ODD) % 2, np.roll(np.arange(7), 1))
    with pytest.raises(IndexError, match="`table`"):
        look_up(np.zeros(2, int), np.arange(ODD) % 2, np.arange(1, 8))


# Each of these runs with the first `k` that it is listed with, and conflicts with the second.
def permuted(a, k):
    for i in tg.parallel(len(k)):
        a[i] = a[k[i]] + 1


def filled_forward(a, k):
    for i in tg.parallel(range(1, len(k))):
        if k[i]:
            a[i] = a[i - 1]


def old_value_kept(a, k):
    for i in tg.parallel(len(k)):
        old = a[k[i]]
        a[k[i]] = old + 1
        a[len(k) + i] = old


def firsts_counted(a, k):
    count = 0
    for i in tg.parallel(len(k)):
        old = a[k[i]]
        a[k[i]] = old + 1
        count += old == 0
    return count


def swapped(a, k):
    for i in tg.parallel(len(k) // 2):
        a[k[2 * i]], a[k[2 * i + 1]] = a[k[2 * i + 1]], a[k[2 * i]]


def summed_and_scaled(a, k):
    for i in tg.parallel(len(k)):
        if i % 2:
            a[k[i]] += 1
        else:
            a[k[ODD - 1 - i]] *= 2


def summed_and_stored(a, k):
    for i in tg.parallel(len(k)):
        a[k[i]] += 1
        a[ODD + i] = 5


def chased(a, k):
    for i in tg.parallel(len(k)):
        j = k[i]
        while j < len(k) and j != i:
            j = k[j]
        a[i] = a[j] + a[k[i]]


def in_a_later_turn(a, k):
    for turn in range(5):
        for i in tg.parallel(len(k)):
            a[i] += a[k[i] if turn == 4 else ODD + i]


def by_the_counter_of_time(a, k):
    for turn in range(k[-1] + 2):
        for i in tg.parallel(60):
            a[i] += a[i + 189 - turn]


def with_one(k, at, value):
    return np.where(np.arange(len(k)) == at, value, k)


OWN, BEYOND = np.arange(ODD), np.arange(ODD) + ODD
PROGRAMS = [
    (permuted, OWN, with_one(OWN, 1, 0)),
    (permuted, BEYOND, with_one(BEYOND, 0, ODD - 1)),
    (filled_forward, OWN % 2, with_one(OWN % 2, 100, 1)),
    (old_value_kept, SHUFFLED, with_one(SHUFFLED, 7, SHUFFLED[99])),
    (firsts_counted, SHUFFLED, with_one(SHUFFLED, 7, SHUFFLED[8])),
    (swapped, SHUFFLED, with_one(SHUFFLED, 7, SHUFFLED[8])),
    (summed_and_stored, OWN // 9, with_one(OWN, 3, ODD + 4)),
    (chased, BEYOND, with_one(BEYOND, 50, 60)),
    (in_a_later_turn, OWN, with_one(OWN, 130, 0)),
    (by_the_counter_of_time, with_one(OWN, 130, 9), OWN),
]


@pytest.mark.slow_on_pocl(but={"function": [permuted, in_a_later_turn]})
@pytest.mark.parametrize(("function", "harmless", "conflicting"), PROGRAMS)
def test_only_a_real_conflict_raises(device, function, harmless, conflicting):
    kernel, a = tg.kernel(function), whole_numbers(2 * ODD)
    check(kernel, a, harmless)
    with pytest.raises(ValueError, match=CONFLICT):
        kernel(a.copy(), conflicting)
    check(kernel, a, harmless)


@pytest.mark.slow_on_pocl
def test_updates_of_two_kinds_may_not_meet(compiled_device):
    kernel = tg.kernel(summed_and_scaled)
    check(kernel, np.ones(ODD), OWN % 2)
    with pytest.raises(ValueError, match=CONFLICT):
        kernel(np.ones(ODD), OWN // 2)


@pytest.mark.slow_on_pocl
def test_the_error_names_both_lines_and_the_element(compiled_device):
    @tg.kernel
    def smooth(u, rows):
        for n, j in tg.parallel(len(rows), u.shape[1]):
            above = u[rows[n] - 1, j]
            own = u[rows[n], j]
            if j == 2:
                u[rows[n], j] = above + own

    u = np.zeros((9, 4))
    assert "checks that no iterations conflict in `u`: above" in smooth.explain(u, np.arange(2))
    for rows in ([1, 5, 6], [6, 5, 1]):
        with pytest.raises(ValueError, match="kernel `smooth` depend on each other") as caught:
            smooth(u, np.array(rows))
        write, read = (f'u[5, 2] in file "{__file__}", {line_of(smooth, t)}' for t in "+-")
        assert_mentions(caught, f"One writes {write}", f"Another reads {read}")


@tg.kernel
def solve_by_levels(x, levels, order, starts, columns, values):
    for level in range(len(levels) - 1):
        for n in tg.parallel(range(levels[level], levels[level + 1])):
            row = order[n]
            for k in range(starts[row], starts[row + 1]):
                x[row] -= values[k] * x[columns[k]]


@pytest.mark.slow_on_pocl
def test_a_triangular_solve_by_levels(device):
    rng = np.random.default_rng(2)
    rows = [rng.integers(0, row, min(row, 2)) if row else OWN[:0] for row in range(ODD)]
    depths = np.zeros(ODD, int)
    for row, columns in enumerate(rows):
        depths[row] = 1 + depths[columns].max(initial=-1)
    levels, order = np.cumsum([0, *np.bincount(depths)]), np.argsort(depths)
    matrix = np.cumsum([0, *map(len, rows)]), np.concatenate(rows), whole_numbers(2 * ODD, high=0)
    check(solve_by_levels, np.ones(ODD), levels, order, *matrix)
    with pytest.raises(ValueError, match=CONFLICT):
        solve_by_levels(np.ones(ODD), np.delete(levels, -2), order, *matrix)


@pytest.mark.slow_on_pocl
def test_complex_products(device):
    @tg.kernel
    def turn(z, k):
        for i in tg.parallel(len(k)):
            z[k[i]] = z[k[i]] * z[k[i]] + 1j

    check(turn, whole_numbers(ODD, complex), SHUFFLED)
    with pytest.raises(ValueError, match=CONFLICT):
        turn(whole_numbers(ODD, complex), SHUFFLED // 2)


@pytest.mark.slow_on_pocl
def test_views_that_overlap(device):
    @tg.kernel
    def gather(out, x, k):
        for i in tg.parallel(len(k)):
            out[i] = x[k[i]]

    z = np.arange(8) + 1j
    backwards = z.view(float)[::-1]
    gather(z, backwards, np.array([1, 3, 10]))
    assert z[:4].tolist() == [7, 6, 1, 3 + 1j]
    with pytest.raises(ValueError, match=CONFLICT):
        gather(z, backwards, np.array([1, 3, 12]))


def test_a_few_iterations_need_little_memory_for_a_large_array(compiled_device):
    kernel, k = tg.kernel(swapped), np.random.default_rng(3).permutation(2000) * 512
    check(kernel, np.arange(2**20, dtype=np.int32), k)
    with pytest.raises(ValueError, match=rf"writes a\[{k[3]}\]"):
        kernel(np.zeros(2**20, np.int32), with_one(k, 1500, k[3]))
    launch = Launch(swapped, np.empty(2**28, np.int8), k)
    assert launch.compiled.program(launch.analysis, CUDA).frame_bytes < 2**20


@pytest.mark.slow_on_pocl
def test_an_iteration_that_waits_for_another_raises(compiled_device):
    @tg.kernel
    def relay(done):
        for i in tg.parallel(range(1, len(done))):
            while not done[i - 1]:
                pass
            done[i] = True

    with pytest.raises(ValueError, match="depend on each other"):
        relay(OWN == 0)


@pytest.mark.slow_on_pocl
def test_extremes_may_still_set_flags_and_stores_collide(device):
    @tg.kernel
    def relax(best, last, k, x):
        changed = False
        for i in tg.parallel(len(k)):
            if x[i] + best[k[i] + 9] < best[k[i]]:
                best[k[i]] = x[i] + best[k[i] + 9]
                changed = True
            last[k[i]] = 1
        return changed

    check(relax, np.zeros(18), np.zeros(9), OWN % 9, whole_numbers(ODD))


@pytest.mark.slow_on_pocl
def test_an_unchecked_kernel_has_no_check_and_the_same_bits(compiled_device):
    def total(a, k):
        sum = np.float32(0)
        for i in tg.parallel(len(a) // 2):
            a[i] = a[i + 1] if k[i] else a[i] * a[i]
            sum += a[i]
        return sum

    a, k = np.random.default_rng(4).random(20_000, np.float32), np.zeros(10_000, np.float32)
    checked, unchecked = tg.kernel(total), tg.kernel(total, checked=False)
    assert "conflict" in checked.explain(a, k)
    assert "conflict" not in unchecked.explain(a, k)
    assert checked(a.copy(), k) == unchecked(a.copy(), k)


@pytest.mark.slow_on_pocl
def test_a_check_leaves_the_sums_of_inner_loops_as_they_are(compiled_device):
    def project(x, a, rows):
        for n in tg.parallel(len(rows)):
            total = np.float32(0)
            for j in range(a.shape[1]):
                total += a[n, j] * x[j]
            x[rows[n]] = total

    a = np.random.default_rng(5).random((40, 3000), np.float32)
    checked, unchecked = np.ones((2, 4000), np.float32)
    tg.kernel(project)(checked, a, 3000 + OWN[:40])
    tg.kernel(project, checked=False)(unchecked, a, 3000 + OWN[:40])
    assert np.array_equal(checked, unchecked)
    with pytest.raises(ValueError, match=CONFLICT):
        tg.kernel(project)(checked, a, 2999 + OWN[:40])


@pytest.mark.slow_on_pocl
def test_a_loop_around_a_checked_one_keeps_its_turns_apart(compiled_device):
    @tg.kernel
    def gather_rows(a, k):
        for row in range(len(a)):
            for i in tg.parallel(k.shape[1]):
                a[row, i] += a[row, k[row, i]]

    a, k = whole_numbers((300, 2 * ODD)), np.tile(BEYOND, (300, 1))
    check(gather_rows, a, k)
    k[200, 5] = 6
    with pytest.raises(ValueError, match=r"a\[200, 6\]"):
        gather_rows(a, k)


def test_a_launch_over_several_devices_runs_whole():
    kernel, k = tg.kernel(filled_forward), np.arange(4000) % 2
    with tg.on("sim+sim", shares=(1, 1)):
        with pytest.warns(RuntimeWarning, match="iterations do not conflict"):
            check(kernel, np.arange(4000.0), k)
        with pytest.raises(ValueError, match="depend on each other"):
            kernel(np.arange(4000.0), with_one(k, 2000, 1))


@pytest.mark.parametrize("function", [permuted, in_a_later_turn])
def test_no_64_bit_atomics_are_needed(function):
    launch = Launch(function, np.zeros(2 * ODD, np.float32), OWN)
    assert "atomic_cmpxchg" in launch.source(dataclasses.replace(OPENCL, atomics64=False))
