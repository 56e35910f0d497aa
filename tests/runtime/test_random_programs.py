"""Random task programs must equal their sequential result, whatever the devices do meanwhile."""

import random
import time

import numpy as np
import pytest

import triga as tg
from triga.backends import sim

POLICIES = ["basic", "write-through", "write-invalidate", "write-back"]
SHAPE, TILE = (10, 11), 4


class InjectedError(Exception):
    pass


def mix(out, x, y, seed, fails):
    if fails:
        raise InjectedError
    out[...] = (out * 3 + out.sum() + x.sum() + 2 * y.sum() + seed) % 1009


@tg.task
def update(out: tg.InOut, x: tg.In, y: tg.In, seed, fails):
    mix(out, x, y, seed, fails)


@tg.task(priority=1)
def overwrite(out: tg.Out, x: tg.In, seed):
    out[...] = (x.sum() + seed + np.arange(out.size).reshape(out.shape)) % 1009


class Program:
    """Runs each step on tg.Arrays, and on NumPy twins in which NaN marks what must raise."""

    def __init__(self, seed, failure_rate):
        self.random = random.Random(seed)
        self.failure_rate = failure_rate
        start = np.arange(110.0).reshape(SHAPE)
        self.twins = [start.copy(), np.zeros(SHAPE), np.full(SHAPE, 5.0)]
        self.arrays = [tg.array(start), tg.zeros(SHAPE), tg.full(SHAPE, 5.0)]
        self.tiled = [tg.Tiled(array, TILE) for array in self.arrays]

    def pick(self):
        number = self.random.randrange(3)
        array, twin = self.arrays[number], self.twins[number]
        kind = self.random.random()
        if kind < 0.7:
            i, j = self.random.randrange(3), self.random.randrange(3)
            key = np.s_[i * TILE : (i + 1) * TILE, j * TILE : (j + 1) * TILE]
            return self.tiled[number][i, j], twin[key]
        if kind < 0.8:
            return array, twin
        key = tuple(slice(*sorted(self.random.sample(range(n + 1), 2))) for n in SHAPE)
        return (array[key].T, twin[key].T) if kind < 0.9 else (array[key][::-1], twin[key][::-1])

    def step(self):
        (out, out_twin), (x, x_twin), (y, y_twin) = self.pick(), self.pick(), self.pick()
        seed, kind = self.random.randrange(100), self.random.random()
        if kind < 0.5:
            fails = self.random.random() < self.failure_rate
            update(out, x, y, seed, fails)
            mix(out_twin, x_twin, y_twin, np.nan if fails else seed, False)
        elif kind < 0.7:
            overwrite(out, x, seed)
            overwrite.py_func(out_twin, x_twin, seed)
        elif kind < 0.78:
            out[...] = out_twin[...] = seed
        elif kind < 0.84:
            out[...] = out_twin[...] = np.full(out.shape, seed + 0.0)
        elif kind < 0.9:
            x.prefetch(self.random.choice([None, "cpu"]))
        else:
            self.check(x, x_twin)

    def check(self, array, twin):
        if np.isnan(twin).any():
            with pytest.raises(InjectedError):
                array.numpy()
        else:
            np.testing.assert_array_equal(array.numpy(), twin)

    def check_all(self):
        for array, twin in zip(self.arrays, self.twins, strict=True):
            for index in np.ndindex(SHAPE):
                self.check(array[index], twin[index])


def delays(seed):
    draw = random.Random(seed).random
    return lambda device, step: draw() < 0.15 and time.sleep(draw() * 4e-4)


def settle():
    try:
        tg.wait()
    except InjectedError:
        pass


@pytest.mark.slow(but={"count": [1, 3]})
@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("count", [1, 2, 3, 4])
@pytest.mark.parametrize(("memory", "failure_rate"), [(None, 0), (2640, 0), (2640, 0.03)])
def test_equals_the_sequential_result(policy, count, memory, failure_rate):
    seed = f"{policy} {count} {memory} {failure_rate}"
    program = Program(seed, failure_rate)
    with sim.disturb(delays(seed)):
        for _ in range(6):
            spec = "+".join(["sim"] * count) if program.random.random() < 0.8 else "cpu"
            with tg.on(spec, memory=memory, policy=policy):
                for _ in range(25):
                    program.step()
        program.check_all()
        settle()


@pytest.mark.slow(but={"count": [2]})
@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("count", [1, 2, 4])
def test_device_faults_raise_or_leave_data_right(policy, count):
    seed = f"{policy} {count}"
    draw, delay = random.Random(seed).random, delays(seed)

    def faults(device, step):
        delay(device, step)
        if draw() < 0.01:
            raise MemoryError if step == "allocate" else InjectedError

    class Tolerant(Program):
        compared = 0

        def check(self, array, twin):
            try:
                found = array.numpy()
            except InjectedError:
                return
            np.testing.assert_array_equal(found, twin)
            self.compared += 1

    program = Tolerant(seed, 0)
    with tg.on("+".join(["sim"] * count), memory=2640, policy=policy):
        for _ in range(8):
            with sim.disturb(faults):
                for _ in range(15):
                    try:
                        program.step()
                    except MemoryError:  # refused at the call, so its twin did not run either
                        pass
                settle()
            program.check_all()
            for array, twin in zip(program.arrays, program.twins, strict=True):
                array[...] = twin
    assert program.compared > 1000


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("twice", [False, True])
def test_on_real_queues(compiled_device, policy, twice):
    """Host tasks take turns with fills and copies on the device."""
    if compiled_device == "cpu" and twice:
        compiled_device = "sim"
    program = Program(f"{compiled_device} {policy}", 0.02)
    with tg.on("+".join([compiled_device] * (1 + twice)), memory=2640, policy=policy):
        for _ in range(60):
            program.step()
            (out, out_twin), (x, x_twin) = program.pick(), program.pick()
            common = tuple(slice(min(a, b)) for a, b in zip(out.shape, x.shape, strict=True))
            out[common] = x[common]
            out_twin[common] = np.nan if np.isnan(x_twin[common]).any() else x_twin[common].copy()
        program.check_all()
        settle()
