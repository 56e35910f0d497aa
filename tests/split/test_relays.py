"""Work that recurs is one future for all its devices, and its halos go by commands."""

import gc
import weakref

import numpy as np
import pytest

import triga as tg
from tests.split.support import field, jacobi, on_the_cpu, periodic, sweeps
from triga.backends.sim import disturb
from triga.runtime.memory import coherence
from triga.runtime.memory.section import section_of
from triga.runtime.scheduler import graph


def futures_for(work):
    """How many it takes, and whether any of them is a copy between two memories."""
    tg.wait()
    first, moved = graph.next_number(), coherence.traffic.nbytes
    work()
    return graph.next_number() - first - 1, coherence.traffic.nbytes > moved


@pytest.mark.parametrize("kernel", [jacobi, periodic])
def test_launches_and_replays_need_no_copies_of_their_own(team, kernel):
    u = field(120, 50)
    a, b = tg.array(u), tg.array(u)
    with tg.record() as r:
        sweeps(kernel, a, b, 1)
    sweeps(kernel, a, b, 2)
    for work in lambda: sweeps(kernel, a, b, 5), lambda: r.replay(5):
        count, has_copied = futures_for(work)
        assert count <= 10 * team
        assert not has_copied
    np.testing.assert_array_equal(a.numpy(), on_the_cpu(kernel, u, 12))


@tg.kernel
def blend(out, u, weight):
    for i in tg.parallel(range(1, len(u))):
        out[i] = weight * u[i - 1]


def test_the_same_lists_serve_new_scalars_and_new_arrays(team):
    u = field(200)
    a = tg.array(u)
    for weight in 2.0, 3.0, 3.0, 0.5, -1.0, -1.0:
        blend(b := tg.zeros(200), a, weight)
        a, u = b, np.r_[0, weight * u[:-1]]
    np.testing.assert_array_equal(a.numpy(), u)
    ones = tg.full(200, 1.0)
    for weight in 0.0, 0.0, -0.0:
        blend(b, ones, weight)
        assert np.signbit(b.numpy()[1:]).all() == np.signbit(weight)


@tg.on("cpu+sim", [1, 1])
def test_a_relay_keeps_no_array_alive():
    a, b = tg.zeros((64, 8)), tg.zeros((64, 8))
    sweeps(jacobi, a, b, 3)
    tg.wait()
    windows = [weakref.ref(section_of(each).storage.host) for each in (a, b)]
    del a, b
    gc.collect()
    assert not any(window() for window in windows)


@tg.kernel
def take_one(left, flag):
    least = np.inf
    for i in tg.parallel(len(left)):
        left[i] -= 1
        least = min(least, left[i])
    assert least >= 0, "none left"
    flag[0] = -0.0 if least > 0 else 1.0


def test_the_devices_end_a_replay_by_themselves(team):
    left, flag = tg.array(np.arange(90.0) + 70), tg.zeros(1)
    with tg.record() as r:
        take_one(left, flag)
    r.replay(2, until=flag)
    count, _ = futures_for(lambda: r.replay(1000, until=flag))
    assert count < 30
    np.testing.assert_array_equal(left.numpy(), np.arange(90.0))


@tg.kernel
def follow(out, u, shift):
    for i in tg.parallel(range(1, len(u) - 1)):
        out[i] = u[i - 1] + u[i + 1] - shift[i]
        assert out[i] < 1000, "too large"


@pytest.mark.parametrize("place", [2, 87])
def test_one_device_fails_a_replay_for_all_and_the_next_is_sound(team, place):
    a, b, shift = tg.zeros(90), tg.zeros(90), tg.zeros(90)
    with tg.record() as r:
        follow(b, a, shift)
        follow(a, b, shift)
    r.replay(3)
    shift[place] = -1.0
    r.replay(100)
    assert shift.numpy().sum() == -1
    for part in a[1:9], b[80:89]:
        with pytest.raises(AssertionError, match="too large"):
            part.numpy()
    a[...], b[...], shift[...] = 1.0, 1.0, 1.0
    r.replay(3)
    assert (a.numpy() == 1).all()


@pytest.mark.parametrize("victim", ["sim:0", "sim:1"])
def test_a_device_that_breaks_leaves_no_other_waiting(victim):
    launches = iter(range(100))

    def fail_late(device, step):
        if (device, step) == (victim, "launch") and next(launches) == 7:
            raise OSError("it has broken")

    a, b = tg.zeros((64, 8)), tg.zeros((64, 8))
    with tg.on("cpu+sim+sim", [1, 1, 1]), disturb(fail_late):
        with tg.record() as r:
            sweeps(jacobi, a, b, 1)
        r.replay(20)
        with pytest.raises(OSError, match="it has broken"):
            tg.wait()
