"""Kernels that hold their own time loop are split turn by turn."""

import numpy as np
import pytest

import triga as tg
from tests.conformance import test_time_loops as loops
from tests.conformance.oracle import assert_same, whole_numbers
from tests.split.support import check, devices_of, field, moved

EVEN = {"spec": "sim+sim+sim", "shares": [1, 1, 1]}


def agrees_with_the_cpu(kernel, *args):
    """With no trace, under which every piece would be a job of its own."""
    outcomes = []
    for where in tg.on("cpu"), tg.on(None, [1] * len(tg.devices(current=True))):
        with where:
            own = [tg.array(each) if isinstance(each, np.ndarray) else each for each in args]
            result = kernel(*own)
        arrays = [each.numpy() for each in own if isinstance(each, tg.Array)]
        outcomes.append((np.asarray(result) if isinstance(result, tg.Array) else result, arrays))
    assert_same(*outcomes)
    return result


@pytest.mark.parametrize("steps", [0, 1, 4, 7])
def test_swapped_arrays_stay_in_their_slabs(team, steps):
    u, v = field(90, 40) * 4**8, field(90, 40, seed=1) * 4**8
    agrees_with_the_cpu(loops.heat, u, v, steps)
    a, b = tg.array(u), tg.array(v)
    loops.heat(a, b, 2)
    with tg.trace() as t:
        assert loops.heat(a, b, steps) is (b if steps % 2 else a)
    assert len(devices_of(t)) == (team if steps else 1)
    assert moved(t) <= 100 + steps * 16 * u[0].nbytes


@tg.kernel
def smooth_when_told(u, v, orders):
    total = 0.0
    for order in orders:
        if order > 0:
            for i, j in tg.parallel(range(1, len(u) - 1), u.shape[1]):
                v[i, j] += u[i - 1, j] + u[i + 1, j]
                total += u[i, j]
    return total


def test_a_loop_that_the_data_may_skip_is_cut_like_any_other():
    args = field(90, 40), field(90, 40, seed=1), np.array([0, 1, 0, 1, 1, 0])
    with tg.on(**EVEN):
        assert "is split along axis 0" in smooth_when_told.explain(*args)
        assert agrees_with_the_cpu(smooth_when_told, *args) == 3 * args[0][1:-1].sum()


def test_a_reduction_ends_the_loop(team):
    u = np.eye(1, 90, 44)[0]
    assert agrees_with_the_cpu(loops.jacobi, u, u, 0.2)[0] > 10
    assert agrees_with_the_cpu(loops.jacobi, u, u, 1.0)[0] == 0


@tg.kernel
def relax_in_plain_loops(u, v, counts, rounds):
    for _ in range(rounds):
        for i in range(1, len(u) - 1):
            for j in range(1, u.shape[1] - 1):
                v[i, j] = (u[i - 1, j] + u[i + 1, j] + u[i, j - 1]) % 8
        while u[1:-1].sum() != v[1:-1].sum():
            u[1:-1] = v[1:-1]
        for i in tg.parallel(len(u)):
            counts[int(u[i, 1]) % 8] += 1


@tg.on(**EVEN)
def test_plain_loops_whole_arrays_and_merged_updates_are_split_in_each_turn():
    args = field(600, 200), field(600, 200), np.zeros(8, int), 4
    agrees_with_the_cpu(relax_in_plain_loops, *args)
    assert relax_in_plain_loops.explain(*args).count("is split along axis 0") >= 4


@tg.on("sim+sim", [1, 1])
def test_jumps_leave_nested_loops():
    @tg.kernel
    def halve(a, rounds, limit):
        halvings = 0
        for turn in range(rounds):
            if turn == 2:
                continue
            while a.max() > limit:
                a //= 2
                halvings += 1
            a *= 5
            if halvings > 9:
                return turn
        return -halvings

    for rounds, limit in (0, 9), (3, 9), (9, 9), (4, 10**6):
        check(halve, whole_numbers(90, np.int64, 0, 50), rounds, limit)
        agrees_with_the_cpu(halve, whole_numbers(90, np.int64, 0, 50), rounds, limit)


@tg.on("sim+sim", [1, 1])
def test_a_loop_may_have_nothing_to_do():
    @tg.kernel
    def add(a, b, steps):
        a += 1
        for _ in range(steps):
            b += 1

    agrees_with_the_cpu(add, field(90), field(0), 3)


@tg.kernel
def count_down(a, copy, steps):
    assert steps < 100, "too many"
    for _ in range(steps):
        for i in tg.parallel(len(a)):
            copy[i] = a[i]
        for i in tg.parallel(len(a)):
            a[i] -= 1
            assert a[i] >= 0, "ran out"


@pytest.mark.parametrize(("steps", "message"), [(20, "ran out"), (10**12, "too many")])
def test_an_error_ends_the_loop_and_spoils_its_outputs(team, steps, message):
    a, copy = tg.array(np.arange(90.0) + 5), tg.zeros(90)
    count_down(a, copy, steps)
    for part in a[:9], copy[:9], copy[80:]:
        with pytest.raises(AssertionError, match=message):
            part.numpy()


def test_ctrl_c_ends_a_loop_that_would_not_end(team):
    loops.interrupt(loops.relax)


@tg.on("sim+sim", [1, 1])
def test_a_recording_holds_a_loop():
    loops.test_a_recording_goes_on_after_a_loop_has_ended(None)


def test_a_loop_streams_through_a_small_device():
    u = field(240, 50) * 4**8
    with tg.on("sim", memory=u.nbytes):
        assert check(loops.heat, u, u.copy(), 2).peak_bytes <= u.nbytes


@tg.on("sim+sim")
def test_without_shares_brief_turns_stay_on_one_device():
    args = field(90, 40), field(90, 40), 3
    assert devices_of(check(loops.heat, *args)) == {"sim:0"}
    assert "the other devices would not pay" in loops.heat.explain(*args)
    assert "is split" in loops.heat.explain(tg.empty((4096, 4096)), tg.empty((4096, 4096)), 3)
