"""The same bits, however the grid is cut among ranks, threads and devices."""

import json
import os
import shutil
import subprocess
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import h5py
import numpy as np
import pytest

import triga as tg
from tests.hydro import driven
from tests.hydro.support import difference, read_with_vtk, read_with_yt
from triga import hydro
from triga.hydro import pictures, snapshots

HERE = Path(__file__).parent
WAVY = HERE / "cases" / "wavy.nml"


@pytest.mark.parametrize(
    "plan",
    [
        "cpu some 2",
        pytest.param("cpu some 4", marks=pytest.mark.slow),
        pytest.param("cpu all 2 3 4 6", marks=pytest.mark.slow),
        pytest.param("sim+sim all 2 3", marks=pytest.mark.slow),
        pytest.param("cuda some 2", marks=pytest.mark.gpu),
    ],
)
@pytest.mark.timeout(900)
def test_in_groups_of_ranks(mpiexec, tmp_path, plan):
    result = mpiexec(int(plan[-1]), HERE / "on_ranks.py", tmp_path, *plan.split(), timeout=880)
    assert (result.returncode, result.stdout) == (0, "checked\n"), result.stderr


def test_the_command_on_six_ranks_and_then_on_one(mpiexec, tmp_path):
    settings = {"nx": 31, "ny": 23, "testcase": 0, "dx": 0.05, "noutput": 5, "chkpt": 1}
    (deck := tmp_path / "deck.nml").write_text(" ".join(f"{k}={v}" for k, v in settings.items()))
    flags = "--set nstepmax=15 --output out --save out.npz --json".split()
    result = mpiexec(6, "-m", "triga", "hydro", deck, *flags, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["ranks"] == [3, 2]

    expected, folder = hydro.run(deck, nstepmax=15), tmp_path / "out"
    np.testing.assert_array_equal(np.load(tmp_path / "out.npz")["u"], expected.u)
    assert snapshots.read_index(folder)[3:] == [(expected.t, "Hydro_0004.pvtr")]
    nodes = 0.05 * np.arange(32), 0.05 * np.arange(24)
    last, single = folder / "Hydro_0004.pvtr", expected.u.astype(np.float32)
    np.testing.assert_equal(read_with_vtk(last), (expected.t, *nodes, single))
    with h5py.File(last.with_suffix(".gdf")) as hdf:
        for number, (i, j, _) in enumerate(hdf["grid_left_index"]):
            (piece,) = hdf[f"data/grid_{number:010}/density"]
            np.testing.assert_array_equal(piece, single[0, j:, i:][: len(piece), : piece.shape[1]])
        assert hdf["grid_dimensions"][:].prod(axis=1).sum() == 31 * 23
    frame = pictures.sampled(last, "density", pictures.read_settings(folder))
    np.testing.assert_array_equal(frame, single[0])

    resumed = hydro.Simulation.load(folder / "checkpoint.h5")
    resumed.advance(steps=6)
    np.testing.assert_array_equal(resumed.density, hydro.run(deck, nstepmax=21).u[0])


DRIVEN = """
import sys, driven, triga as tg
with tg.on(sys.argv[1]):
    gas = driven.go_on(driven.begin())
    gas.save("a.h5")
    gas.snapshot("out")
"""


@pytest.mark.parametrize(
    ("ranks", "spec"),
    [
        pytest.param(4, "cpu", marks=pytest.mark.slow),
        pytest.param(2, "cuda", marks=pytest.mark.gpu),
    ],
)
@pytest.mark.timeout(900)
def test_functions_and_tracers_give_the_bits_of_one_rank(mpiexec, tmp_path, ranks, spec):
    with tg.on(spec):
        gas = driven.go_on(driven.begin())
    gas.save(tmp_path / "alone.h5")
    shutil.copy(HERE / "driven.py", tmp_path)
    result = mpiexec(ranks, "-c", DRIVEN, spec, cwd=tmp_path, timeout=800)
    assert (result.returncode, result.stderr) == (0, "")
    assert (tmp_path / "a.h5").read_bytes() == (tmp_path / "alone.h5").read_bytes()
    expected = [gas.gather(name).astype(np.float32) for name in ("pressure", "dye")]
    if find_spec("vtkmodules"):
        found = read_with_vtk(tmp_path / "out/Hydro_0001.pvtr", ["pressure", "dye"])[-1]
        np.testing.assert_equal(found, expected)
    if find_spec("yt"):
        ds = import_module("yt").load(tmp_path / "out/Hydro_0001.gdf")
        np.testing.assert_equal(read_with_yt(ds, ["pressure", "dye"]), expected)


KILLED_WHILE_SAVING = """
import os, sys
from triga import mpi
from triga.hydro import Simulation, checkpoint

def runs(*arguments, runs=checkpoint.runs):
    for count, run in enumerate(runs(*arguments)):
        if count == 2 and mpi.world().rank == int(sys.argv[2]):
            os.kill(os.getpid(), 9)
        yield run

gas = Simulation.load(sys.argv[1])
gas._solver.t += 1
gas.save(sys.argv[1])
gas._solver.t += 1
checkpoint.runs = runs
gas.save(sys.argv[1])
"""


def test_a_rank_that_is_killed_during_a_checkpoint_leaves_the_last_one(mpiexec, tmp_path):
    """It begins with a file of the first release, which any number of ranks can read."""
    path = Path(shutil.copy(HERE.parent / "formats" / "stored" / "hydro-1.h5", tmp_path))
    unbroken = hydro.Simulation.load(path)
    for ranks, victim in [(2, 0), (3, 2)]:
        job = mpiexec(ranks, "-c", KILLED_WHILE_SAVING, path, victim)
        assert "signal 9" in job.stdout + job.stderr
        assert len(list(tmp_path.iterdir())) == 2  # with the draft of this job alone
        unbroken._solver.t += 1
        unbroken.save(tmp_path / "alone.h5")
        assert path.read_bytes() == (tmp_path / "alone.h5").read_bytes()
        (tmp_path / "alone.h5").unlink()


def test_a_blow_up_is_told_once(mpiexec, tmp_path):
    flags = "--set courant_factor=1 --set slope_type=30 --set nstepmax=500".split()
    result = mpiexec(2, "-m", "triga", "hydro", WAVY, *flags, cwd=tmp_path)
    assert result.returncode == 1
    assert result.stderr.startswith("error: the density became negative in step")
    assert result.stderr.count("\n") == 1


@pytest.mark.gpu
def test_two_ranks_on_cpu_and_cuda(mpiexec, tmp_path):
    flags = "--devices cpu+cuda --shares 1,2 --save out.npz".split()
    result = mpiexec(2, "-m", "triga", "hydro", WAVY, *flags, cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    expected = np.load(WAVY.with_suffix(".npz"))["u"]
    assert difference(np.load(tmp_path / "out.npz")["u"], expected) <= 1e-12


@pytest.mark.parametrize("threads", [5, pytest.param(1, marks=pytest.mark.slow)])
def test_any_number_of_threads(tmp_path, threads):
    settings = {"nx": 300, "ny": 200, "nstepmax": 9}
    code = f"triga.hydro.run(sys.argv[1], **{settings}).u.tofile(sys.argv[2])"
    command = [sys.executable, "-c", f"import sys, triga.hydro; {code}", WAVY, tmp_path / "u"]
    subprocess.run(command, env=os.environ | {"OMP_NUM_THREADS": str(threads)}, check=True)
    assert (tmp_path / "u").read_bytes() == hydro.run(WAVY, **settings).u.tobytes()
