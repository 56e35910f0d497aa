"""Whole runs: Hydro's numbers on every device, exact stops, and runs that cannot go on."""

import gc
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import triga as tg
from tests.hydro.support import difference
from triga import hydro
from triga.hydro import clock, kernels, tuning
from triga.hydro.deck import BEST_METHOD, Deck, read_deck
from triga.hydro.solver import Solver

CASES = Path(__file__).parent / "cases"
BLAST = CASES / "corner_tend.nml"


def snapshots(deck):
    solver = Solver(deck)
    return [(solver.nstep, solver.t, solver.u.numpy()) for is_due in solver.run() if is_due]


def test_every_case_is_here():
    assert len(list(CASES.glob("*.nml"))) == 14


@pytest.mark.slow_on_pocl(but={"deck": [BLAST, CASES / "wavy.nml"]})
@pytest.mark.filterwarnings("ignore:.*the deck raises smallr")
@pytest.mark.parametrize("deck", sorted(CASES.glob("*.nml")), ids=lambda path: path.stem)
def test_hydros_numbers(compiled_device, deck):
    expected = np.load(deck.with_suffix(".npz"))
    result = hydro.run(deck)
    assert result.nstep == expected["nstep"]
    assert result.t == pytest.approx(expected["t"], rel=1e-12)
    assert difference(result.u, expected["u"]) <= 1e-12


def test_the_interpreter_agrees_and_finds_no_race(monkeypatch):
    expected = hydro.run(BLAST, nx=7, ny=6, nstepmax=3)
    monkeypatch.setattr(tuning, "CPU", tuning.CPU._replace(group_size=8))
    with tg.on("debug"):
        assert difference(hydro.run(BLAST, nx=7, ny=6, nstepmax=3).u, expected.u) <= 1e-14


def test_a_grid_of_many_groups_and_padded_rows(compiled_device):
    """A blast that straddles the seams between groups equals one that meets none."""
    settings = {"testcase": 0, "nstepmax": 12}
    small = hydro.run(BLAST, nx=26, ny=26, **settings).u
    (device,) = tg.devices(current=True)
    tuned = tuning.GPU if device.is_gpu else tuning.CPU
    i, j = 2 * (tuned.group_size - 4), 2 * 64
    large = hydro.run(BLAST, nx=2 * i + 1, ny=2 * j + 1, **settings).u
    assert difference(large[:, j - 13 : j + 13, i - 13 : i + 13], small) == 0


@pytest.mark.parametrize("ny", [1, 2])
@pytest.mark.parametrize("side", [1, 2, 3])
@pytest.mark.slow(but={"ny": [2]})
def test_a_grid_thinner_than_its_ghosts(side, ny):
    settings = {"testcase": 2, "nstepmax": 20, "boundary_down": side, "boundary_up": side}
    thin, thick = hydro.run(BLAST, ny=ny, **settings), hydro.run(BLAST, ny=5, **settings)
    assert difference(thin.u, thick.u[:, :ny]) <= 1e-14


@pytest.mark.slow_on_pocl
def test_a_grid_taller_than_a_gpu_has_groups(compiled_device):
    tall, short = (hydro.run(BLAST, testcase=2, nx=4, ny=ny, nstepmax=2) for ny in (70_000, 1))
    assert difference(tall.u, np.broadcast_to(short.u, tall.u.shape)) <= 1e-14


def test_gamma_sets_the_time_step():
    result = hydro.run(BLAST, gamma=2, dx=0.5, courant_factor=0.5, nstepmax=1)
    assert result.t == pytest.approx(0.5 * 0.5 * 0.5 / np.sqrt(2 * (2 - 1) * 4), rel=1e-15)


@pytest.mark.parametrize("stop", [{"tend": 0}, {"nstepmax": 0}])
def test_a_run_of_no_steps(stop):
    result = hydro.run(BLAST, nx=3, ny=2, dx=0.5, **stop)
    assert (result.nstep, result.t) == (0, 0)
    assert result.u[3].tolist() == [[4, 1e-5, 1e-5], [1e-5, 1e-5, 1e-5]]
    assert (result.u[0] == 1).all()
    assert not result.u[1:3].any()


def test_run_writes_no_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hydro.run(BLAST, noutput=1, nstepmax=2)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("dtoutput", [0.001, 0.45, 0.7, 5.0])
def test_snapshots_follow_the_first_step_past_each_mark(compiled_device, dtoutput):
    every_step = snapshots(Deck(tend=30.0, noutput=1))
    expected, mark = every_step[:1], dtoutput
    for snapshot in every_step[1:]:
        if snapshot[1] >= mark:
            expected.append(snapshot)
            mark += dtoutput
    np.testing.assert_equal(snapshots(Deck(tend=30.0, dtoutput=dtoutput, noutput=7)), expected)


def test_snapshots_by_step():
    assert [step for step, _, _ in snapshots(Deck(nstepmax=23, noutput=7))] == [0, 7, 14, 21]
    assert snapshots(Deck(nstepmax=3)) == []
    assert snapshots(Deck(nstepmax=3, noutput=1, on_output=False)) == []


@pytest.mark.parametrize("last", [4, 5])
def test_steps_queued_past_the_stop_change_nothing(compiled_device, last):
    every_step = snapshots(Deck(nstepmax=8, noutput=1))
    solver = Solver(Deck(nstepmax=8))
    solver._run_steps(last + 5, until=every_step[last][1])
    np.testing.assert_equal((solver.nstep, solver.t, solver.u.numpy()), every_step[last])
    list(solver.run())
    np.testing.assert_equal((solver.nstep, solver.t, solver.u.numpy()), every_step[8])


def test_a_negative_density_stops_the_run(compiled_device):
    def run_unstably(steps):
        return snapshots(
            replace(
                read_deck(BLAST, {}), courant_factor=9, tend=1e9, nstepmax=steps, noutput=steps or 1
            )
        )

    with pytest.raises(FloatingPointError, match="negative.*safeguards") as caught:
        run_unstably(500)
    step = int(re.search(r"in step (\d+), at cell", str(caught.value))[1])
    assert run_unstably(step - 1)[-1][2][0].min() >= 0
    with pytest.raises(FloatingPointError, match=re.escape(str(caught.value))):
        run_unstably(step)


@pytest.mark.parametrize("field", range(4))
def test_nan_stops_the_run_and_names_its_place(compiled_device, field):
    solver = Solver(Deck(nstepmax=50, noutput=5, iorder=1))
    run = solver.run()
    while solver.nstep < 5:
        next(run)
    solver.u[field, 3:4, 16:17] = np.nan
    with pytest.raises(FloatingPointError, match="NaN or infinite in step 6") as caught:
        list(run)
    i, j = map(int, re.search(r"= \((\d+), (\d+)\)", str(caught.value)).groups())
    assert max(abs(i - 16), abs(j - 3)) <= 1  # a step spreads it by one cell


def test_a_raised_floor_makes_a_negative_density_one_warning():
    solver = Solver(Deck(nstepmax=6, noutput=1, smallr=0.2))
    solver.u[0, 2:3, 4:5] = -1.0
    with pytest.warns(UserWarning, match=r"step 1, at cell \(i, j\) = \(4, 2\)") as caught:
        list(solver.run())
    assert (len(caught), solver.nstep) == (1, 6)


def test_a_grid_that_cannot_fit_is_refused():
    with pytest.raises(MemoryError, match=r"needs 70\.4 TB .* has [\d.,]+ .B available"):
        hydro.run(BLAST, nx=2**20, ny=2**20)


def test_a_cell_takes_at_most_80_bytes():
    gc.collect()
    others = tg.devices("sim")[0].used_memory
    with tg.on("sim"), tg.trace() as trace:
        hydro.run(BLAST, nx=300, ny=200, nstepmax=2)
    assert 64 <= (trace.peak_bytes - others) / (300 * 200) <= 80


@pytest.mark.parametrize(
    "choices",
    [
        {"scheme": "muscl"},
        pytest.param({"scheme": "plmde", "dtype": "float32"}, marks=pytest.mark.slow),
        {
            "scheme": "collela",
            "riemann": "hllc",
            "gravity_x": 1,
            "gravity_y": 1,
            "dtype": "float32",
        },
        {**BEST_METHOD, "gravity_y": 1, "dtype": "float32"},
    ],
)
def test_every_kernel_compiles_for_cuda(nvrtc, monkeypatch, choices):
    sources = {}

    def note(launcher, *arguments):
        sources[launcher.py_func.__name__] = launcher.source("cuda", *arguments)
        return (1, 1, 1, 1) if launcher.py_func.__name__ == "find_extremes" else (0, 0)

    monkeypatch.setattr(tuning, "CPU", tuning.GPU)
    monkeypatch.setattr(type(kernels.sweep_x[1, 1]), "__call__", note)
    Solver(Deck(**choices)).mass_and_energy()
    shipped = [k for k in (vars(kernels) | vars(clock)).values() if isinstance(k, tg.Kernel)]
    unused = {"sweep_stretch"} | (set() if "safeguards" in choices else {"find_extremes"})
    assert sources.keys() == {kernel.__name__ for kernel in shipped} - unused
    for name, source in sources.items():
        assert nvrtc(source).startswith(b"\x7fELF")
        if name.startswith("sweep") and "dtype" in choices:
            assert not re.search(r"\b(f64|double)\b", source[source.index("__global__") :])
