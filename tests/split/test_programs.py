"""Whole programs under a split: recordings, random kernels, and Hydro."""

from pathlib import Path

import pytest

import triga as tg
from tests.fuzz.compare import find_fault
from tests.fuzz.programs import generate
from tests.split.support import devices_of, field, jacobi, on_the_cpu, sweeps
from triga import hydro

CASES = Path(__file__).parents[1] / "hydro" / "cases"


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


@pytest.mark.filterwarnings("ignore:kernel .* cannot be split")
@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(6, 100))]
)
def test_random_kernels_agree_with_the_interpreter(seed):
    assert find_fault(generate(seed), ["sim+sim+sim"]) is None


@pytest.mark.parametrize(
    ("one", "several", "shares", "memory"),
    [
        ("cpu", "sim+sim", [1, 1], None),
        ("cpu", "sim+cpu+sim", [5, 1, 2], None),
        ("cpu", "sim+sim+sim", None, None),
        pytest.param("cpu", "sim", None, 30_000, marks=pytest.mark.slow),
        pytest.param("opencl", "opencl+opencl", [2, 1], None, marks=pytest.mark.slow),
        pytest.param("cuda", "cuda:0+cuda:0", [2, 1], None, marks=pytest.mark.gpu),
    ],
)
@pytest.mark.parametrize(("nx", "ny"), [(30, 70), (5, 3)])
@pytest.mark.parametrize("sides", [1, 3], ids=["wall", "periodic"])
def test_hydro_keeps_its_bits(one, several, shares, memory, nx, ny, sides):
    def run():
        boundaries = {f"boundary_{side}": sides for side in ("left", "right", "down", "up")}
        return hydro.run(CASES / "center_wall.nml", nx=nx, ny=ny, nstepmax=24, **boundaries)

    with tg.on(one):
        expected = run()
    with tg.on(several, shares, memory), tg.trace() as t:
        actual = run()
    assert (actual.t, actual.u.tobytes()) == (expected.t, expected.u.tobytes())
    assert ny < 10 or len(devices_of(t, "sweep_x")) == len(several.split("+"))
