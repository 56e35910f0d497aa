"""Random runs of small kernels, copies and temporaries, which mostly stay on one device.

NumPy twins give the sequential result. In them NaN marks what must raise, and nothing else may.
"""

import contextlib
import random

import numpy as np
import pytest

import triga as tg

LENGTH = 24


@tg.kernel
def blend(out, x, y, seed):
    for i in tg.parallel(len(out)):
        out[i] = (x[i] + 2 * y[i] + seed) % 1009


@tg.kernel
def gather(out, x, places):
    for i in tg.parallel(len(out)):
        out[i] = x[places[0] + i] + 1


@tg.kernel
def total(x):
    result = 0.0
    for i in tg.parallel(len(x)):
        result += x[i]
    return result


@tg.task
def increase(x: tg.InOut):
    x += 1


class Program:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.arrays = [tg.zeros(LENGTH), tg.full(LENGTH, 2.0), tg.array(np.arange(LENGTH + 0.0))]
        self.twins = [np.array(array) for array in self.arrays]
        self.right, self.wrong = tg.zeros(1, int), tg.full(1, 99)
        self.failure_rate = self.random.choice([0, 0.05, 0.2])
        self.lengths = self.random.choice([[LENGTH], [8, LENGTH], range(2, LENGTH)])

    def pick(self):
        """Three views of one length, each of its own array, and each with its twin."""
        length, views = self.random.choice(self.lengths), []
        for number in self.random.sample(range(3), 3):
            start = self.random.choice([0, LENGTH - length])
            key = slice(start, start + length)
            views.append((self.arrays[number][key], self.twins[number][key]))
        return views

    def step(self):
        (out, out_twin), (x, x_twin), (y, y_twin) = self.pick()
        kind, seed = self.random.randrange(20), self.random.randrange(100)
        if kind < 6:
            blend(out, x, y, seed)
            out_twin[...] = spoilt_or((x_twin + 2 * y_twin + seed) % 1009)
        elif kind < 12:
            fails = self.random.random() < self.failure_rate
            between = tg.empty(len(out)) if kind < 9 else out
            gather(between, x, self.wrong if fails else self.right)
            out_twin[...] = np.nan if fails else spoilt_or(x_twin + 1)
            if between is not out:
                blend(out, between, between, 0)
                out_twin[...] = 3 * out_twin % 1009
        elif kind < 14:
            out[...] = x
            out_twin[...] = spoilt_or(x_twin)
        elif kind < 16:
            out[...] = out_twin[...] = seed
        elif kind < 19:
            with expecting(x_twin):
                assert (total(x) if kind == 16 else x.numpy().sum()) == x_twin.sum()
        elif seed < 50:
            with tg.on("cpu"):
                increase(out)
            out_twin[...] = spoilt_or(out_twin + 1)
        elif not np.isnan(x_twin + y_twin).any():
            with tg.record() as both:
                gather(out, x, self.right)
                blend(x, out, y, seed)
            both.replay(2)
            for _ in range(2):
                out_twin[...] = x_twin + 1
                x_twin[...] = (out_twin + 2 * y_twin + seed) % 1009

    def check_all(self):
        for array, twin in zip(self.arrays, self.twins, strict=True):
            for index in range(LENGTH):
                with expecting(twin[index]):
                    assert float(array[index]) == twin[index]
        with contextlib.suppress(IndexError):
            tg.wait()


def spoilt_or(values):
    return np.nan if np.isnan(values).any() else values


def expecting(twin):
    return pytest.raises(IndexError) if np.isnan(twin).any() else contextlib.nullcontext()


@pytest.mark.parametrize("seeds", [range(8), pytest.param(range(8, 300), marks=pytest.mark.slow)])
def test_equals_the_sequential_result(compiled_device, seeds):
    for seed in seeds:
        program = Program(seed)
        for _ in range(200):
            program.step()
        program.check_all()
