"""Random sequences of launches, on random views, while the devices, shares and caps change."""

import contextlib
import random

import numpy as np
import pytest

import triga as tg
from tests.split.support import field


@tg.kernel
def roll(out, u, down, across):
    n, m = out.shape
    for i, j in tg.parallel(n, m):
        out[i, j] = (out[i, j] + u[(i + down) % n, (j + across) % m]) % 1024


@tg.kernel
def centre_rows(out, u, down, across):
    s = 0.0
    for i, j in tg.parallel(*u.shape):
        s += u[i, j]
    for i in tg.parallel(len(out)):
        out[i, across % out.shape[1]] = (s + u[i - 1 if i > 0 else len(u) - 1, 0]) % 1024


@tg.kernel
def scatter(out, u, down, across):
    for s in tg.parallel(min(len(u), 3)):
        out[int(u[s, 0]) % len(out), across % out.shape[1]] += 1


def assign(out, u, down, across):
    out[...] = u if down else across


def random_views(rng, arrays):
    n, m = rng.choice([(70, 40), (68, 38), (33, 20), (2, 40), (35, 1)])
    views = []
    for whole in arrays:
        step = rng.choice([1, 1, -1, 2 if n <= 35 else 1])
        top, left = rng.randint(0, 70 - n * abs(step)), rng.randint(0, 40 - m)
        rows = slice(top, top + n * abs(step))
        views.append([a[rows, left : left + m][::step] for a in whole])
    return [[a.T for a in pair] for pair in views] if rng.random() < 0.2 else views


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 40))]
)
def test_the_arrays_end_as_on_the_cpu(seed):
    rng = random.Random(seed)
    arrays = [(tg.array(u), u) for u in (field(70, 40, seed=k) for k in range(3))]
    for _ in range(10):
        specs = rng.choice([["sim"], ["sim"] * 2, ["cpu", "sim"], ["sim", "cpu", "sim", "sim"]])
        shares = rng.choice([None, [rng.choice([0.01, 1, 2, 5]) for _ in specs]])
        memory = rng.choice([None, None, 12_000, 30_000])
        policy = rng.choice(["write-back"] * 3 + ["basic", "write-through"])
        with tg.on("+".join(specs), shares, memory, policy):
            for _ in range(3):
                step = rng.choice([roll, roll, centre_rows, scatter, assign])
                (out, expected), (u, given) = random_views(rng, rng.sample(arrays, 2))
                shifts, times = (rng.randint(-2, 2), rng.randint(-1, 1)), rng.randint(0, 3)
                with contextlib.suppress(MemoryError):  # which must have changed nothing
                    with tg.record() if times else contextlib.nullcontext() as recording:
                        step(out, u, *shifts)
                        if is_pair := bool(times % 2 and not memory):
                            step(u, out, *shifts)
                    if times:
                        recording.replay(times)
                    with tg.on("cpu"):
                        for _ in range(times or 1):
                            step(expected, given, *shifts)
                            if is_pair:
                                step(given, expected, *shifts)
    for actual, expected in arrays:
        np.testing.assert_array_equal(actual.numpy(), expected)
