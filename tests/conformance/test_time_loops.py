"""Parallel loops inside serial ones, and arrays that change places."""

import os
import signal
import threading
from typing import NamedTuple

import numpy as np
import pytest

import triga as tg
from tests.conformance.oracle import assert_mentions, assert_same, check, line_of, whole_numbers
from triga.compiler.schedule.heuristics import chains


@pytest.fixture(autouse=True)
def _a_launch_for_each_loop(monkeypatch):
    """These small arrays stand for large ones. `test_chains.py` has the other way."""
    monkeypatch.setattr(chains, "LARGEST_LINK", 0)


@tg.kernel
def heat(u, v, steps):
    for _ in range(steps):
        for i, j in tg.parallel(range(1, len(u) - 1), range(1, u.shape[1] - 1)):
            v[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])
        u, v = v, u
    return u


def test_arrays_swap_for_any_number_of_steps(device):
    for shape, steps in [((5, 7), 3), ((3, 70), 0), ((3, 70), -1), ((3, 70), 1), ((3, 70), 4)]:
        u, v = whole_numbers(shape), whole_numbers(shape, seed=1)
        check(heat, u, v, steps)
        assert heat(u, v, steps) is (v if max(steps, 0) % 2 else u)


@tg.kernel
def uses_what_a_call_chooses(u, v, target, steps):
    misfit = np.sum((target - heat(u, v, steps)) ** 2)
    heat(u, v, steps)[1:-1].fill(2.0)  # the argument itself, and no copy
    for _ in range(2):
        u, v = v, u
        misfit += heat(u, v, steps).max()
    return misfit, heat(u, v, steps)[1, 2]


@pytest.mark.slow_on_pocl
def test_a_statement_uses_the_array_that_its_own_call_chooses(device):
    for steps in 0, 1, 2:
        check(uses_what_a_call_chooses, *(whole_numbers((3, 70), seed=n) for n in range(3)), steps)


def test_such_a_call_is_not_moved_in_front_of_a_read():
    @tg.kernel
    def change(u, v, steps):
        return u[1, 1] - heat(u, v, steps)[1, 1]

    with pytest.raises(tg.CompileError, match="Assign that array to a variable first"):
        change(np.ones((3, 70)), np.zeros((3, 70)), 2)


@tg.kernel
def named_terms(u, v, steps):
    change = 0.0
    for _ in range(steps):
        around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
        push = 0.25 * around
        change = np.abs(push - u[1:-1, 1:-1]).max()
        v[1:-1, 1:-1] = push
        u, v = v, u
    return change


@pytest.mark.slow_on_pocl
def test_statements_on_swapped_arrays_are_fused(device):
    for steps in 0, 1, 2, 3:
        check(named_terms, whole_numbers((70, 70)), whole_numbers((70, 70), seed=1), steps)
    if device != "debug":
        assert "temporary" not in named_terms.explain(np.ones((70, 70)), np.ones((70, 70)), 3)


def sweep(out, u):
    change = 0.0
    for i in tg.parallel(range(1, len(u) - 1)):
        out[i] = 0.5 * (u[i - 1] + u[i + 1])
        change = max(change, abs(out[i] - u[i]))
    return change


@tg.kernel
def jacobi(u, v, tolerance):
    turns = 0
    while sweep(v, u) > tolerance:
        u, v = v, u
        turns += 1
    return turns, v[2]


def test_a_result_of_the_device_ends_a_loop(device):
    u = np.zeros(9, np.float32)
    u[0] = 1
    assert check(jacobi, u, u.copy(), 1e-3)[0] > 40
    assert check(jacobi, u, u.copy(), 1.0)[0] == 0


@tg.kernel
def relax(u, v, tolerance):
    while sweep(v, u) > tolerance:
        u, v = v, u


def test_a_recording_goes_on_after_a_loop_has_ended(compiled_device):
    u, v = np.eye(1, 9)[0], np.eye(1, 9)[0]
    a, b = tg.array(u), tg.array(v)
    with tg.record() as recording:
        relax(a, b, 1e-3)
        a[4:5] = 2.0
    recording.replay(3)
    for _ in range(3):
        relax.py_func(u, v, 1e-3)
        u[4] = 2.0
    assert_same((a.numpy(), b.numpy()), (u, v))


def test_ctrl_c_ends_a_loop_that_would_not_end(compiled_device):
    interrupt(relax)


def interrupt(relax):
    u, v = tg.zeros(9), tg.zeros(9)
    relax(u, v, 1.0)
    tg.wait()
    timer = threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):  # noqa: PT012
        timer.start()
        relax(u, v, -1.0)
        tg.wait()
    timer.join()
    check(relax, np.eye(1, 9)[0], np.eye(1, 9)[0], 1e-3)


@tg.kernel
def jumps(a, log, rounds, limit):
    total = 0
    for turn in range(rounds, 0, -2):
        if turn % 3 == 0:
            continue
        width = 1
        while width < len(a):
            for i in tg.parallel(range(0, len(a) - width, 2 * width)):
                a[i] += a[i + width]
            if a[0] > limit:
                break
            width *= 2
        else:
            log[turn] = a[0]
            continue
        for i in tg.parallel(len(a)):
            total += a[i]
            a[i] //= 3
        if total > 4 * limit:
            return -total
        if width > 4:
            break
    else:
        return total + 1000
    return total


def test_jumps_leave_nested_loops_as_in_python(device):
    a, log = whole_numbers(21, np.int64, 0, 4), np.zeros(12, np.int64)
    cases = [(0, 0), (11, 10**9), (11, 3), (11, 20), (11, 300), (4, 12)]
    results = [check(jumps, a, log, *case) for case in cases]
    assert min(results) < 0 < min(r for r in results if r > 0) < 1000 <= max(results)


@tg.kernel
def there_and_back(u, v, orders):
    for turn in range(len(orders)):
        order = orders[turn] + u[0]
        if order > 0:
            for i in tg.parallel(range(1, len(u))):
                v[i] = u[i - 1] + 1
        if order > 1:
            for i in tg.parallel(range(1, len(u) - order)):
                u[i] = v[i + 1]


def test_conditions_between_loops_take_no_launch(device):
    u, orders = np.zeros(100, int), np.array([2, 0, 1, 3])
    check(there_and_back, u, u.copy(), orders)
    large = np.zeros(10**6, int)
    assert there_and_back.source("cuda", large, large.copy(), orders).count("__global__") == 4


def test_nvrtc_takes_them(nvrtc):
    a = np.zeros(9, np.int64)
    assert nvrtc(jumps.source("cuda", a, a.copy(), 11, 3))
    assert nvrtc(jacobi.source("cuda", np.zeros(9), np.zeros(9), 1e-3))


class Levels(NamedTuple):
    old: np.ndarray
    now: np.ndarray
    new: np.ndarray


def rotated(levels, backwards):
    if backwards:
        return Levels(levels.new, levels.old, levels.now)
    return Levels(levels.now, levels.new, levels.old)


@tg.kernel
def leapfrog(a, b, c, backwards):
    levels, first = Levels(a[1:-1], b[::-1], c), a
    for turn in range(len(backwards)):
        old, now, new = levels
        n = min(len(old), len(now), len(new))
        for i in tg.parallel(range(1, n - 1)):
            new[i] = now[i - 1] + now[i + 1] - old[i]
        first[1] += len(new)
        levels = rotated(levels, backwards[turn])
    last = levels.now[1:]
    for i in tg.parallel(len(last)):
        last[i] *= 2
    return len(last), last[0]


def test_views_of_different_lengths_rotate_while_other_names_see_them(device):
    arrays = [whole_numbers(n, seed=n) for n in (70, 300, 9)]
    for backwards in [0, 0, 0, 0], [1, 0, 0, 1, 1], [1, 1], []:
        check(leapfrog, *arrays, np.array(backwards, bool))


@tg.kernel
def by_parity(a, b, steps):
    total = 0.0
    for turn in range(steps):
        source = a if turn % 2 else b
        target = b if turn % 2 else a
        for i in tg.parallel(len(target)):
            target[i] = source[(i + 1) % len(source)] + turn
            total += target[i]
    return total


def test_arrays_of_different_types_and_sizes_are_chosen_by_one_condition(device):
    check(by_parity, whole_numbers(700, np.float32), whole_numbers(70), 3)


def ordered(a, b, backwards):
    if backwards:
        return b, a
    return a, b


@tg.kernel
def sometimes_swaps(u, v, steps):
    for turn in range(steps):
        for i in tg.parallel(len(v)):
            v[i] = u[(i + 1) % len(u)] + 1
        u, v = ordered(u, v, turn != 1)


def test_short_arrays_that_a_helper_swaps_are_still_the_arguments():
    check(sometimes_swaps, whole_numbers(4), whole_numbers(4, seed=1), 4)


@tg.kernel
def shuffles(a, b, c, flags):
    for flag in flags:
        for i in tg.parallel(len(a)):
            a[i] = c[(i + 1) % len(c)] + 1
        b, c = c, b
        if a[0] > 1e9:
            break
        a, c = ordered(a, c, flag)


def test_arrays_that_only_change_places_are_never_taken_for_one():
    check(shuffles, *(whole_numbers(70, seed=n) for n in range(3)), np.array([1, 0, 1, 1], bool))


@tg.kernel
def rescale(a, scale):
    old = scale[0]
    for i in tg.parallel(len(a)):
        a[i] *= old
    scale[0] = 3
    return old


def test_a_value_is_read_again_only_where_nothing_has_changed_it(device):
    a = np.arange(2.0, 9.0)
    assert check(rescale, a, np.array([5.0])) == 5
    assert rescale.source("cuda", a, np.array([5.0])).count("__global__") == 2
    assert rescale(a, a[:1]) == 2
    assert a.tolist() == [3, 6, 8, 10, 12, 14, 16]


@tg.kernel
def eliminate(m):
    for k in range(len(m)):
        pivot = m[k, k]
        for i in tg.parallel(range(k + 1, len(m))):
            m[i, k] /= pivot
        for i, j in tg.parallel(range(k + 1, len(m)), range(k + 1, len(m))):
            m[i, j] -= m[i, k] * m[k, j]


def test_an_extent_follows_the_counter(device):
    check(eliminate, whole_numbers((11, 11)) + 64 * np.eye(11), rtol=1e-12)


@tg.kernel
def tallies(bins, total, keys, steps):
    recent, sums = np.zeros(3), np.zeros(2)
    for turn in range(steps):
        for i in tg.parallel(len(keys)):
            bins[keys[i]] += 1
            total[()] += recent[keys[i] % 3]
            sums[1] += keys[i]
        recent[turn % 3] = sums[1] + bins[0]
        print(turn, recent[0])
    return sums


def test_updates_own_arrays_and_prints_go_from_turn_to_turn(device, capsys):
    check(tallies, np.zeros(5, np.float32), np.zeros(()), whole_numbers(50, np.int64, 0, 5), 4)
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == 8
    assert lines[:4] == lines[4:]


@tg.kernel
def record(history, a, steps):
    size = 1
    for turn in range(steps):
        size *= 1000
        for i in tg.parallel(len(a)):
            history[turn, i] = a[i] + size % 7


def test_a_fault_in_a_late_turn_is_raised(device):
    check(record, np.ones((5, 9)), whole_numbers(9), 3)
    with pytest.raises(IndexError, match="out of range"):
        record(np.ones((5, 9)), np.ones(9), 6)


def test_an_int_that_grows_from_turn_to_turn_overflows(compiled_device):
    with pytest.raises(OverflowError):
        record(np.ones((9, 9)), np.ones(9), 8)


@tg.kernel
def forgets_to_swap(u, v, steps):
    for _ in range(steps):
        for i in tg.parallel(range(1, len(u))):
            v[i] = u[i - 1]
        u = v


@tg.kernel
def scans_in_place(u, v, steps):
    distance = 1
    while distance < steps:
        for i in tg.parallel(range(distance, len(u))):
            u[i] = u[i] + u[i - distance] + v[i]
        distance *= 2


@tg.kernel
def races_afterwards(u, v, steps):
    while u[0] < steps:
        for i in tg.parallel(len(u)):
            v[i] = u[i] + 1
        u, v = v, u
    for i in tg.parallel(range(1, len(u))):
        u[i] = u[i - 1]


@pytest.mark.parametrize("kernel", [forgets_to_swap, scans_in_place, races_afterwards])
def test_a_race_in_a_turn_is_refused(device, kernel):
    with pytest.raises(ValueError, match=r"race|depend on each other") as caught:
        kernel(np.arange(70.0), np.zeros(70), 3)
    assert_mentions(caught, line_of(kernel, "[i - "))


def test_swapping_an_array_with_itself_is_a_race(device):
    u = whole_numbers((5, 70))
    with pytest.raises(ValueError, match=r"race|depend on each other"):
        heat(u, u, 2)
