import itertools

import numpy as np
import pytest

import triga as tg
from tests.runtime.test_launches import axpy, gather, total
from triga.backends.sim import disturb
from triga.compiler.program import Program


@tg.task
def halve(x: tg.InOut):
    x /= 2


@tg.kernel
def sum_into(out, x):
    s = 0.0
    for i in tg.parallel(x.shape[0]):
        s += x[i]
    out[()] = s


def test_replays_equal_the_loop(device):
    a, b, s = tg.full(3, 1.0), tg.zeros(3), tg.zeros(())
    with tg.record() as r:
        axpy(b, a)
        axpy(a, b)
        sum_into(s, a)
    assert a.numpy().tolist() == [1, 1, 1]
    r.replay(0)
    r.replay()
    r.replay(3)
    assert (float(a[0]), float(b[0]), float(s)) == (34, 21, 102)
    a[...], b[1:] = np.ones(3), 0
    r.replay()
    assert a.numpy().tolist() == [23, 2, 2]


def test_fills_copies_and_new_arrays_are_replayed(device):
    out, x = tg.zeros(4), tg.full(2, 1.0)
    with tg.record() as r:
        scratch = tg.zeros(2)
        axpy(scratch, x)
        out[::2] = scratch
        out[1::2] = 5
    r.replay(3)
    assert out.numpy().tolist() == [1, 5, 1, 5]


def test_tasks_and_other_recordings_are_replayed(device):
    a, one = tg.zeros(2), tg.full(2, 1.0)
    with tg.record() as inner:
        axpy(a, one)
    with tg.record() as outer:
        inner.replay(4)
        halve(a)
    outer.replay(2)
    assert a.numpy().tolist() == [3, 3]


def test_a_replay_follows_arrays_that_have_moved(compiled_device):
    with tg.on(compiled_device, memory=3 * 80):
        a, b, c, d = (tg.full(10, 1.0) for _ in range(4))
        with tg.record() as fits:
            axpy(a, b)
        with tg.record() as too_big:
            axpy(c, d)
            axpy(b, a)
        for _ in range(2):
            fits.replay()
            too_big.replay()
    assert [float(x[0]) for x in (a, b, c)] == [5, 8, 3]


def test_a_trace_names_each_replayed_kernel(compiled_device):
    a, s = tg.full(3, 1.0), tg.zeros(())
    with tg.record() as r:
        axpy(a, a)
        sum_into(s, a)
    with tg.trace() as t:
        r.replay(2)
    assert [task.name for task in t.tasks] == ["axpy", "sum_into"] * 2
    assert float(s) == 12


def test_globals_are_frozen(compiled_device):
    step = 1

    @tg.kernel
    def advance(a):
        a[0] += step

    a = tg.zeros(1)
    with tg.record() as r:
        advance(a)
    step = 100
    r.replay(2)
    advance(a)
    assert float(a) == 102


def test_errors_in_and_before_a_replay(compiled_device):
    x, index, out, later = tg.full(4, 1.0), tg.array([0, 7]), tg.zeros(2), tg.zeros(2)
    with tg.record() as failing:
        gather(out, x, index)
        axpy(out, x[:2])
    with tg.record() as following:
        axpy(later, out)
    failing.replay(2)
    following.replay()
    for spoilt in later, out:
        with pytest.raises(IndexError, match="7"):
            spoilt.numpy()

    index[1] = later[...] = 0
    failing.replay(2)
    following.replay(2)
    assert later.numpy().tolist() == [4, 4]


@pytest.mark.parametrize(
    "call",
    [
        lambda a: a.numpy(),
        lambda a: total(a),
        lambda a: axpy(a, np.ones(2)),
        lambda a: axpy(np.ones(2), np.ones(2)),
        lambda a: halve(np.ones(2)),
        lambda a: a.__setitem__(..., np.ones(2)),
        lambda a: tg.wait(),
    ],
)
def test_a_call_that_would_wait_raises(compiled_device, call):
    a = tg.zeros(2)
    with pytest.raises(RuntimeError, match="would wait"), tg.record() as r:
        call(a)
    with pytest.raises(RuntimeError, match="cut short"):
        r.replay()


def test_an_error_that_cannot_be_explained_leaves_the_device_working(compiled_device, monkeypatch):
    def cannot_explain(program, status):
        raise LookupError("no such fault")

    def read_past_the_end():
        gather(out, x, tg.array([0, 7]))
        out.numpy()

    x, out = tg.full(4, 1.0), tg.zeros(2)
    monkeypatch.setattr(Program, "error", cannot_explain)
    with pytest.raises(LookupError, match="no such fault"):
        read_past_the_end()
    axpy(x, tg.full(4, 0.0))
    tg.wait()
    assert x.numpy().tolist() == [1] * 4


@tg.kernel
def count_to(count, done, last):
    count[()] += 1
    done[()] = count[()] >= last


@pytest.mark.parametrize("with_task", [False, True])
@pytest.mark.parametrize(("last", "most", "turns"), [(1, 9, 1), (7, 50, 7), (99, 6, 6), (3, 0, 0)])
def test_a_replay_ends_on_a_flag(device, with_task, last, most, turns):
    @tg.task
    def look(count: tg.In):
        seen.append(int(count))

    count, done, seen = tg.zeros((), int), tg.zeros((), bool), []
    older, newer, mark = tg.zeros(2, int), tg.zeros(2, int), tg.zeros((), int)
    with tg.record() as step:
        older[...] = newer  # which a turn too many would change
        newer[...] = mark[...] = 0
        count_to(count, done, last)
        newer[1:] = mark[...] = count
        if with_task:
            with tg.on("cpu"):
                look(count)
    step.replay(most, until=done)
    tg.wait()
    assert (int(count), int(mark)) == (turns, turns)
    assert (older.numpy().tolist(), newer.numpy().tolist()) == ([0, max(turns - 1, 0)], [0, turns])
    assert seen == list(range(1, turns + 1)) * with_task


def test_a_replay_with_a_flag_is_not_begun_again_after_a_memory_error():
    launches = itertools.count()

    def fail_once(device, activity):
        if activity == "launch" and next(launches) == 4:
            raise MemoryError("in the third turn")

    count, done = tg.zeros((), int), tg.zeros((), bool)
    with tg.on("sim"):
        with tg.record() as step:
            count_to(count, done, 9)
        with disturb(fail_once), pytest.raises(MemoryError, match="third turn"):
            step.replay(20, until=done)
    assert next(launches) == 5


def test_a_replay_with_a_flag_still_raises(compiled_device):
    @tg.kernel
    def read(out, a, count):
        out[()] = a[count[()]]

    count, done, out, a = tg.zeros((), int), tg.zeros((), bool), tg.zeros(()), tg.zeros(5)
    with tg.record() as step:
        count_to(count, done, 9)
        read(out, a, count)
    with pytest.raises(IndexError, match="index 5"):
        step.replay(20, until=done)
    with pytest.raises(TypeError, match="one element"):
        step.replay(20, until=a)
