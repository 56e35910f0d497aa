"""Long runs leave memory flat."""

import gc
import itertools
from pathlib import Path

import numpy as np
import pytest

import triga as tg
from triga.runtime.memory import boxes
from triga.runtime.scope import current

slow = pytest.mark.slow
pytestmark = pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="needs /proc")


@tg.kernel
def axpy(y, x, a):
    for i in tg.parallel(len(y)):
        y[i] += a * x[i]


@tg.kernel
def gather(y, x, index):
    for i in tg.parallel(len(y)):
        y[i] = x[index[i]]


def in_use():
    """Python's objects, the host's bytes and the devices'."""
    tg.wait()
    gc.collect()
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    on_devices = sum(node.memory.used + node.memory.pooled for node in current().nodes)
    return np.array([len(gc.get_objects()), pages * 4096, on_devices])


def assert_flat(step, count):
    """The first half fills the caches, and the second may add nothing to speak of."""
    levels = []
    for _ in range(2):
        for _ in range(count // 2):
            step()
        levels.append(in_use())
    assert (levels[1] - levels[0] < [3000, 24 << 20, 1 << 20]).all(), levels


def launching():
    y, x, index, scale = tg.zeros(64), tg.zeros(64), tg.zeros(64, int), itertools.count(0.5)
    return lambda: (axpy(y, x, next(scale)), gather(y, x, index))


def making_arrays():
    lengths = itertools.cycle(range(100_000, 101_000, 7))  # too many sizes for spares to serve

    def step():
        a = tg.full(next(lengths), 1.0)
        axpy(a, tg.array(np.ones(len(a))), 1.0)
        assert float(a[-1]) == 2

    return step


@pytest.mark.parametrize("count", [8000, pytest.param(1_000_000, marks=slow)])
def test_launches(compiled_device, count):
    is_slow = compiled_device.startswith("opencl")  # PoCL takes half a millisecond a launch
    assert_flat(launching(), count // (8 if is_slow else 2))


@slow
def test_a_thousand_rounds_of_arrays(compiled_device):
    assert_flat(making_arrays(), 1000)


@pytest.mark.parametrize("count", [2000, pytest.param(100_000, marks=slow)])
def test_split_launches(count):
    with tg.on("sim+sim", shares=[1, 1]):
        assert_flat(launching(), count // 2)


def test_spare_buffers_of_sizes_that_never_return_are_given_back():
    step = making_arrays()
    with tg.on("sim:31"):
        for _ in range(40):
            step()
        assert in_use()[2] < 12 << 20


def test_a_new_tile_is_not_compared_with_every_earlier_one(monkeypatch):
    @tg.task
    def number(tile: tg.Out, k):
        tile[...] = k

    calls, contains = [], boxes.contains
    monkeypatch.setattr(boxes, "contains", lambda *pair: calls.append(pair) or contains(*pair))
    with tg.on("sim"):
        tiles = tg.Tiled(tg.empty(600), 2)
        for k, tile in enumerate(tiles):
            number(tile, k)
        assert tiles.array.numpy().tolist() == [k // 2 for k in range(600)]
    assert len(calls) < 10 * len(tiles)
