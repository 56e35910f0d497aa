"""Whole programs under a split: recordings and random kernels."""

import pytest

import triga as tg
from tests.fuzz.compare import find_fault
from tests.fuzz.programs import generate
from tests.split.support import devices_of, field, jacobi, on_the_cpu, sweeps


@tg.kernel
def tally(sums, step, u):
    s = 0.0
    for i, j in tg.parallel(*u.shape):
        s += u[i, j]
    sums[step[()]] = s
    step[()] += 1


def test_a_recording_replays_its_split_anywhere(team):
    u = field(50, 6) * 4**8
    a, b, sums, step = tg.array(u), tg.zeros(u.shape), tg.zeros(4), tg.zeros((), int)
    with tg.record() as r:
        b[...] = a
        sweeps(jacobi, a, b, 1)
        tally(sums, step, a)
    assert int(step) == 0
    with tg.on("cpu"):
        r.replay(3)
        with tg.trace() as t:
            r.replay()
    assert len(devices_of(t, "jacobi")) == len(devices_of(t, "tally")) == team
    assert sums.numpy().tolist() == [on_the_cpu(jacobi, u, n).sum() for n in (1, 2, 3, 4)]


def test_what_would_wait_cannot_be_recorded():
    u = field(50, 6)
    with tg.on("sim+sim"), tg.record(), pytest.raises(RuntimeError, match="would wait"):
        jacobi(u.copy(), u)


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(6, 100))]
)
def test_random_kernels_agree_with_the_interpreter(seed):
    sort = ["group", "loop", "time"][seed % 3]
    assert find_fault(generate(seed, sort), ["sim+sim+sim"]) is None
