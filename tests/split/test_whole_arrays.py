"""Programs of whole arrays, under a split, in a small memory, and in recordings and tasks."""

import tracemalloc

import numpy as np
import pytest

import triga as tg
from tests.split.support import check, devices_of, field

U = field(240, 50)


@tg.kernel
def relax(u):
    u[1:-1, 1:-1] = (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]) / 4


@tg.kernel
def centre(u):
    shifted = u - u.max(axis=1, keepdims=True)
    shifted[shifted < -150] = 0
    return shifted, np.abs(shifted).sum()


@tg.kernel
def summarise(u, x):
    return u.sum(axis=0), u @ x, u[u > 0].sum()


@tg.kernel
def count(u):
    u += 1
    tally = np.zeros(int(u.max()) * 1000)
    tally[-1] = 1
    tally[::1000] += u.max()
    u[0, 0] = tally.sum()


PROGRAMS = [(relax, U), (centre, U), (summarise, U, field(50))]


def relaxed(u, times):
    u = u.copy()
    for _ in range(times):
        relax.py_func(u)
    return u


@pytest.mark.parametrize("call", PROGRAMS, ids=lambda call: call[0].__name__)
def test_a_program_is_split(team, call):
    assert len(devices_of(check(*call))) == team


@pytest.mark.parametrize("call", PROGRAMS, ids=lambda call: call[0].__name__)
def test_a_program_streams_through_a_small_memory(call):
    with tg.on("sim", memory=U.nbytes // 3):
        assert check(*call).peak_bytes <= U.nbytes // 3


def test_a_recording_keeps_its_temporaries(compiled_device):
    u = tg.array(U)
    with tg.record() as recording:
        relax(u)
    tg.full(U.shape, 7.0)[1:-1].numpy()
    recording.replay(3)
    np.testing.assert_array_equal(u.numpy(), relaxed(U, 3))


def test_a_split_recording_keeps_its_temporaries(team):
    u = tg.array(U)
    with tg.record() as recording:
        relax(u)
    recording.replay(3)
    np.testing.assert_array_equal(u.numpy(), relaxed(U, 3))


def test_a_task_has_room_for_temporaries(device):
    def body(u: tg.InOut):
        relax(u)
        relax(u)

    twice = tg.task(body)
    twice.variant("cuda")(twice.variant("opencl")(body))
    tiles = tg.Tiled(tg.array(U), (120, 50))
    for tile in tiles[0, 0], tiles[1, 0]:
        twice(tile)
    expected = np.vstack([relaxed(U[:120], 2), relaxed(U[120:], 2)])
    np.testing.assert_array_equal(tiles.array.numpy(), expected)


@pytest.mark.parametrize("spec", ["cpu", "sim", "sim+sim"])
@pytest.mark.filterwarnings("ignore:kernel `count` cannot be split")
def test_a_second_try_starts_from_the_same_arguments(spec):
    expected, u = U.copy(), tg.array(U)
    count.py_func(expected)
    with tg.on(spec):
        tg.kernel(count.py_func)(u)
    np.testing.assert_array_equal(u.numpy(), expected)


def test_a_second_try_works_in_a_task_and_cannot_be_recorded():
    @tg.task
    def counting(u: tg.InOut):
        tg.kernel(count.py_func)(u)

    expected, u = U.copy(), tg.array(U)
    count.py_func(expected)
    counting(u)
    np.testing.assert_array_equal(u.numpy(), expected)
    with tg.record(), pytest.raises(RuntimeError, match="take their sizes from its data"):
        count(u)


def test_a_program_can_be_tuned():
    u, kernel = U.copy(), tg.kernel(relax.py_func)
    assert tg.tune(kernel, u, group_size=[32, 64]).keys() == {"group_size"}
    kernel(u)
    np.testing.assert_array_equal(u, relaxed(U, 1))


def peak_bytes(function, *args):
    tracemalloc.start()
    try:
        function(*args)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("kernel", [relax, centre])
def test_a_program_takes_no_more_memory_than_numpy(kernel):
    u = field(600, 500)
    kernel(u)
    assert peak_bytes(kernel, u) <= peak_bytes(kernel.py_func, u) + u[0].nbytes * 4
