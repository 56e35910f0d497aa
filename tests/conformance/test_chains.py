"""Serial loops round small parallel ones, which run as one stage."""

import copy
from functools import partial

import numpy as np
import pytest

import triga as tg
from tests.compiler.support import CUDA, C, Launch
from tests.conformance import test_time_loops as time_loops
from tests.conformance.oracle import assert_same, check, scheduled, whole_numbers
from tests.fuzz.schedules import as_on_cuda
from triga.compiler.program import StageLoop


def substitute(x, lower, b):
    for i in range(len(x)):
        known = 0.0
        for j in tg.parallel(i):
            known += lower[i, j] * x[j]
        x[i] = (b[i] - known) % 7


def bordered(u, v, steps):
    for turn in range(steps):
        for i, j in tg.parallel(range(1, len(u) - 1), range(1, u.shape[1] - 1)):
            u[i, j] = v[i - 1, j] - v[i, j + 1]
        edge = 0.0
        for i in tg.parallel(len(u)):
            edge += u[i, 1]
        for j in tg.parallel(u.shape[1]):
            u[0, j] = edge % 5 + turn
        width = int(edge % 3) + 1
        for i, j in tg.parallel(len(u), u.shape[1] - width):
            v[i, j] = u[i, j] + edge % 2


def system(n):
    return np.zeros(n), whole_numbers((n, n)), whole_numbers(n, seed=1)


def launches(function, target, *arguments):
    launch = Launch(function, *arguments)
    return launch.compiled.program(launch.analysis, target).launches(launch.analysis)


def check_as_on_cuda(function, *arguments):
    expected, actual = copy.deepcopy(arguments), copy.deepcopy(arguments)
    assert_same(as_on_cuda(function, None, 132, *actual), function(*expected))
    assert_same(actual, expected)


@pytest.mark.parametrize("target", [C, CUDA])
def test_a_substitution_is_one_launch_unless_its_rows_are_long(target):
    (only,) = launches(substitute, target, *system(300))
    assert not isinstance(only, StageLoop)
    x = np.empty(10**6)
    steps = launches(substitute, target, x, np.broadcast_to(1.0, (10**6, 10**6)), x.copy())
    assert any(isinstance(step, StageLoop) for step in steps)


def test_each_step_sees_the_one_before(device):
    check(tg.kernel(substitute), *system(67))


def test_small_loops_between_large_ones_are_chained(compiled_device):
    kernel, arguments = tg.kernel(bordered), (np.zeros((300, 200)), whole_numbers((300, 200)), 2)
    assert kernel.explain(*arguments).count("a chain of small loops") == 1
    check(kernel, *arguments)


def test_a_gpu_can_be_stopped_between_bursts_of_a_long_loop():
    u = np.zeros((9, 9))
    (loop,) = (
        s
        for s in launches(time_loops.heat.py_func, CUDA, u, u.copy(), 10**9)
        if isinstance(s, StageLoop)
    )
    assert not loop.can_end
    assert len(launches(time_loops.heat.py_func, C, u, u.copy(), 10**9)) <= 2


def test_loops_end_at_any_turn_of_a_burst(compiled_device):
    heat, jumps = (scheduled(k.py_func, burst=3) for k in (time_loops.heat, time_loops.jumps))
    for steps in range(-1, 8):
        check(heat, whole_numbers((5, 7)), whole_numbers((5, 7), seed=1), steps)
    for case in (0, 0), (11, 10**9), (11, 3), (11, 20), (11, 300):
        check(jumps, whole_numbers(21, np.int64, 0, 4), np.zeros(12, np.int64), *case)
    jacobi = scheduled(time_loops.jacobi.py_func, burst=3)
    turns = {check(jacobi, np.eye(1, 9)[0], np.eye(1, 9)[0], 0.9**n)[0] for n in range(48)}
    assert {n % 3 for n in turns if n > 3} == {0, 1, 2}


def test_a_chain_prints_and_keeps_arrays_of_its_own(compiled_device, capsys):
    kernel, keys = tg.kernel(time_loops.tallies.py_func), whole_numbers(50, np.int64, 0, 5)
    assert "a chain" in kernel.explain(np.zeros(5), np.zeros(()), keys, 4)
    check(kernel, np.zeros(5), np.zeros(()), keys, 4)
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == 8
    assert lines[:4] == lines[4:]


def looks_up(out, table, keys):
    for turn in range(len(keys)):
        for i in tg.parallel(keys.shape[1]):
            out[0, i] = table[keys[turn, i]]
        for i in tg.parallel(keys.shape[1]):
            out[1, i] = turn + 1


def test_nothing_runs_after_a_step_that_fails(compiled_device):
    keys = np.zeros((4, 70), int)
    keys[2, 69] = 9
    for run in tg.kernel(looks_up), partial(as_on_cuda, looks_up, None, 132):
        out = np.zeros((2, 70))
        with pytest.raises(IndexError, match="out of range"):
            run(out, np.ones(9), keys)
        assert out[1].max() <= 2


def test_ctrl_c_ends_a_chain(compiled_device):
    time_loops.interrupt(tg.kernel(time_loops.relax.py_func))


def test_a_group_meets_wherever_a_step_needs_another(nvrtc):
    cases = [
        (substitute, *system(9)),
        (bordered, np.zeros((9, 11)), whole_numbers((9, 11)), 2),
        (time_loops.jacobi.py_func, np.eye(1, 9)[0], np.eye(1, 9)[0], 0.1),
    ]
    for function, *arguments in cases:
        check_as_on_cuda(function, *arguments)
        assert nvrtc(tg.kernel(function).source("cuda", *arguments))


def filters(y, z, x):
    for j in range(3, x.shape[1]):
        for i in tg.parallel(len(x)):
            y[i, j] = (x[i, j] + y[i, j - 1] - 2 * y[i, j - 2]) % 11
        for i in tg.parallel(len(x)):
            z[i, j] += y[i, j - 1] + (z[i, j - 3] if x[i, j] > 0 else y[i, j - 2])
            z[i, j] = (z[i, j] + z[i, j - 1]) % 13


def test_sweeps_fuse_and_carry_their_last_elements(compiled_device):
    kernel = tg.kernel(filters)
    for shape in (9, 40), (9, 4), (9, 3):
        check(kernel, *(whole_numbers(shape, np.int64, seed=n) for n in range(3)))
    arrays = [np.zeros((9, 40), np.int64) for _ in range(3)]
    assert "goes inside its inner loop" in kernel.explain(*arrays)
    lowered = kernel.ir(*arrays, after="forward_recurrences")
    assert lowered.count("load y") == 2  # for the first turn
    assert "load y" not in lowered.split("loop")[-1]


def sums_beside_gathers(out, m, u, v, index, steps):
    for _ in range(steps):
        for i in tg.parallel(len(m)):
            out[i] += m[i].sum()
        for i in tg.parallel(len(u)):  # Unchecked, these two fuse into one that is not small.
            u[i] += v[index[i]]
        for i in tg.parallel(len(u)):
            u[i] *= v[index[i]]


def test_a_sum_keeps_its_bits_if_fusion_takes_its_neighbours_from_the_chain():
    m, n = np.random.default_rng(0).random((60, 200)), 30_000
    outs = np.zeros((2, len(m)))
    with tg.on("cpu"):
        for out, checked in zip(outs, (True, False), strict=True):
            kernel = tg.kernel(sums_beside_gathers, checked=checked)
            kernel(out, m, np.ones(n), np.ones(n), np.arange(n), 2)
    assert outs[0].tobytes() == outs[1].tobytes()
