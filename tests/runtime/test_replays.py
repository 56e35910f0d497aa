"""A kernel's serial code replays the recordings that it is given."""

import numpy as np
import pytest

import triga as tg


@tg.kernel(fast_math=True)
def halve(out, x, total):
    """Its sum goes through the frame, as the variables of the kernel around it do."""
    own = 0.0
    for i in tg.parallel(len(x)):
        out[i] = x[i] / 2
        own += x[i]
    total[()] = own


@tg.kernel
def gather(out, x, index):
    for i in tg.parallel(len(out)):
        out[i] = x[index[i]]


@tg.kernel
def until_small(step, rarely, x):
    turns, first, before = 0, x[0], 2 * x
    while x[0] > 1:
        step.replay()
        turns += 1
    if turns == 3:
        rarely.replay()
    return turns, first, x[0], before.sum()


def recorded(function, *arguments):
    with tg.record() as recording:
        function(*arguments)
    return recording


def halving(x, total):
    spare = tg.empty(x.shape)
    halve(spare, x, total)
    x[...] = spare


def test_a_loop_replays_until_the_device_ends_it(compiled_device):
    for size, start, turns in [(50, 2.0**40, 40), (70, 8.0, 3), (50, 1.0, 0)]:
        x, total, mark = tg.full(size, start), tg.array(-1.0), tg.array([5.0])
        step, rarely = recorded(halving, x, total), recorded(mark.__setitem__, ..., 7.0)
        assert step.can_join_kernel
        for _ in range(2):
            x[...] = start
            assert until_small(step, rarely, x) == (turns, start, 1.0, 2 * size * start)
        assert float(total) == (2 * size if turns else -1)
        assert mark.numpy() == (7 if turns == 3 else 5)


def test_a_failure_in_the_recording_ends_the_kernel(compiled_device):
    x = tg.full(50, 8.0)
    step = recorded(gather, tg.zeros(2), x, tg.array([0, 50]))
    with pytest.raises(IndexError, match="index 50 .*in kernel `gather`"):
        until_small(step, step, x)


@tg.kernel
def several_times(step, times):
    for _ in range(times):
        step.replay()


def test_recordings_with_loops_and_library_calls(compiled_device):
    @tg.kernel
    def normalise(a, b):
        a[...] = a @ b
        while a[0, 0] > 1:
            a /= 2

    a, b = tg.array(np.eye(200)), tg.array(np.roll(np.eye(200), 1, axis=1) + 3 * np.eye(200))
    expected = a.numpy().copy()
    for _ in range(3):
        normalise.py_func(expected, b.numpy())
    several_times(recorded(normalise, a, b), 3)
    np.testing.assert_array_equal(a.numpy(), expected)


@tg.task
def nothing(x: tg.InOut):
    pass


def test_what_cannot_be_one_list_is_refused():
    x, total = tg.full(4, 8.0), tg.zeros(())
    plain = recorded(halving, x, total)
    for recording, devices in [(recorded(nothing, x), "cpu"), (plain, "sim"), (plain, "cpu+sim")]:
        with tg.on(devices):
            assert not recording.can_join_kernel
            with pytest.raises(ValueError, match="cannot replay this recording"):
                several_times(recording, 2)
    with tg.on("debug"), pytest.raises(TypeError, match="only a compiled kernel"):
        several_times(plain, 2)
    with pytest.raises(RuntimeError, match="cannot be recorded"):
        recorded(several_times, plain, 2)

    @tg.kernel
    def reads_a_global(step):
        step.replay()
        return x[0]

    with pytest.raises(ValueError, match="reads as a global an array that its recording writes"):
        reads_a_global(plain)
    assert (x.numpy() == 8).all()


def in_parallel(a, b, n):
    for _ in tg.parallel(n):
        a.replay()


def either(a, b, n):
    (a if n else b).replay()


@pytest.mark.parametrize(
    ("function", "message"), [(in_parallel, "Only serial code"), (either, "at compile time")]
)
def test_refusals(function, message):
    step = recorded(halving, tg.zeros(4), tg.zeros(()))
    with pytest.raises(tg.CompileError, match=message):
        tg.kernel(function)(step, step, 2)
