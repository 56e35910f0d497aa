"""More elements than 32 bits can index. They are bytes, so most of these take 4 GiB."""

import numpy as np
import pytest

import triga as tg
from triga.algorithms import argsort, histogram, matmul, reduce, scan, sort

pytestmark = pytest.mark.slow

PERIOD = 251
TURNS = 2**31 // PERIOD + 1000
LENGTH = TURNS * PERIOD
PATTERN = (np.arange(PERIOD) * 100 % PERIOD).astype(np.uint8)
SUMS, PLACES = PATTERN.cumsum(), np.argsort(PATTERN)


@tg.kernel
def tabulate(out, rule):
    for i in tg.parallel(len(out)):
        out[i] = rule(i)


@tg.kernel
def misses(out, rule):
    count = 0
    for i in tg.parallel(len(out)):
        count += out[i] != rule(i)
    return count


def need_room(spec, gibibytes):
    if tg.devices(spec)[0].free_memory < gibibytes << 30:
        pytest.skip(f"{spec} has less than {gibibytes} GiB free")


@pytest.fixture
def keys(compiled_device):
    need_room(compiled_device, 5)
    keys = tg.empty(LENGTH, np.uint8)
    tabulate(keys, lambda i: PATTERN[i % PERIOD])
    return keys


def test_reduce_histogram_and_matmul(keys):
    assert int(reduce(keys)) == TURNS * int(SUMS[-1])
    assert histogram(keys, 256).numpy().tolist() == [TURNS] * PERIOD + [0] * 5
    keys[-1] = 255
    assert int(reduce(keys, "max")) == int(reduce(keys, lambda a, b: b)) == 255
    rows = matmul(keys.reshape(TURNS, PERIOD), np.eye(PERIOD, dtype=np.uint8)[-1]).numpy()
    assert rows[-1] == 255
    assert (rows[:-1] == PATTERN[-1]).all()


def test_scan(keys):
    sums = scan(keys, dtype=np.uint8)
    assert not misses(sums, lambda i: (i // PERIOD * int(SUMS[-1]) + int(SUMS[i % PERIOD])) % 256)


def test_sort(keys):
    assert not misses(sort(keys), lambda i: i // TURNS)


def test_argsort(keys, compiled_device):
    need_room(compiled_device, 40)
    assert not misses(argsort(keys), lambda i: i % TURNS * PERIOD + PLACES[i // TURNS])
