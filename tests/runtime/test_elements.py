"""`a[i]` is a value, as in NumPy, and `a[i, ...]` is a view."""

import random
import threading

import numpy as np
import pytest

import triga as tg
from tests.runtime.test_tasks import add, assign, hold

ADVICE = r"a\[i, \.\.\.\]"


@tg.kernel
def increase(total, amount):
    total[()] += amount[()]


def rearrange(a):
    a[0, 0], a[1, 2] = a[1, 2], a[0, 0]
    a[0][1], a[0][2], a[1][0] = a[0][2], a[1][0], a[0][1]
    first, row = a[0, 0], list(a[1])
    a[...] = a[::-1]
    a[0, 1], a[1, 1] = first, row[2]
    random.Random(0).shuffle(a[0])


def test_swaps_give_numpys_answer(device):
    x = np.arange(6.0).reshape(2, 3)
    a = tg.array(x).copy()
    rearrange(a)
    rearrange(x)
    np.testing.assert_array_equal(a.numpy(), x)


@pytest.mark.parametrize("spec", ["debug", "cpu", "sim", "sim+sim"])
def test_a_recorded_swap_reads_at_each_replay(spec):
    with tg.on(spec):
        a = tg.array([1.0, 2.0, 3.0])
        before = a[2]
        with tg.record() as recording:
            a[0], a[1], a[2] = a[1], a[2], a[0]
            increase(a[0, ...], before)
        recording.replay(2)
    assert a.numpy().tolist() == [6, 1, 5]


def test_an_element_keeps_its_value(device):
    x = np.array([1.0, 2.0])
    for a in tg.array(x), tg.from_dlpack(x):
        element, view, out = a[0], a[0, ...], tg.zeros(2)
        whole = view[()]
        a[0] = 5
        increase(out[0, ...], element)
        assign(out[1, ...], whole)
        assert (float(element), float(view), out.numpy().tolist()) == (1, 5, [1, 1])


def enter(manager):
    with manager:
        pass


@pytest.mark.parametrize(
    "write",
    [
        lambda x: x.__setitem__(..., 1),
        lambda x: x.reshape(1).__setitem__(0, tg.zeros(())),
        lambda x: x.__setitem__((), np.ones(())),
        lambda x: increase(x, tg.full((), 1.0)),
        lambda x: add(x),
        lambda x: assign(x, np.ones(())),
        lambda x: enter(x.map()),
        lambda x: enter(x.map("w")),
        lambda x: np.from_dlpack(x),
    ],
)
@pytest.mark.parametrize("spec", ["debug", "cpu", "sim+sim"])
def test_a_write_to_an_element_says_what_to_use(spec, write):
    a = tg.zeros(2)
    with tg.on(spec):
        write(a[1, ...])
        with pytest.raises((ValueError, BufferError), match=ADVICE):
            write(a[1])


def test_a_write_to_an_element_is_refused_as_it_is_recorded():
    a = tg.zeros(2)
    with pytest.raises(ValueError, match=ADVICE), tg.record():
        increase(a[0], a[1])


def test_taking_an_element_neither_waits_nor_moves_data():
    release, a, on_host = threading.Event(), tg.full(4, 1.0), tg.array(np.arange(4.0))
    with tg.on("sim"), tg.trace() as t:
        hold(a, release)
        a[0], elsewhere = a[1], on_host[2]
        release.set()
    assert (t.transfers, float(a[0]), float(elsewhere)) == ([], 1, 2)
