"""`triga hydro` when it is stopped, killed or out of room, and when it goes on afterwards."""

import errno
import json
import os
import random
import resource
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest

from triga import hydro
from triga.hydro import Simulation, output, snapshots

DECK, CHECKPOINT = Path("deck.nml"), Path("out/checkpoint.h5")
RESUME = ["--restart", CHECKPOINT, "--output", "out"]


@pytest.fixture(autouse=True)
def deck(triga):
    DECK.write_text("nx=24, ny=16, dx=0.05, nstepmax=21")


def files(folder):
    return {path.name: path.read_bytes() for path in Path(folder).glob("Hydro*")}


def start(*arguments):
    command = [sys.executable, "-m", "triga", "hydro", *arguments]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def wait_for(condition, process):
    while not condition():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.002)


@pytest.mark.parametrize("pace", ["noutput=4", "dtoutput=0.003, exact_times=.true."])
def test_a_run_in_two_parts_leaves_the_files_of_one(triga, pace):
    DECK.write_text(f"{DECK.read_text()}, {pace}")
    triga("hydro", DECK, "--output", "whole", "--save", "whole.npz")
    triga("hydro", DECK, "--output", "out", "--set", "nstepmax=11", "--set", "chkpt=1")
    last = max(files("whole"))
    Path("out/Hydro_0099.vtr").write_bytes(files("whole")[last])  # as if it had run on
    Path("out/Hydro.pvd").unlink()
    result = triga("hydro", DECK, *RESUME, "--save", "parts.npz")
    assert "from step 11" in result.stdout
    assert len(files("whole")) > 4
    assert files("out") == files("whole")
    np.testing.assert_equal(*(dict(np.load(name)) for name in ("parts.npz", "whole.npz")))
    assert Simulation.load(CHECKPOINT).nstep == 21


def test_a_restart_elsewhere_leaves_the_first_run_alone(triga):
    triga("hydro", DECK, "--output", "out", "--set", "checkpoint_steps=10")
    before = {path: path.read_bytes() for path in Path("out").iterdir()}
    result = triga("hydro", "--restart", CHECKPOINT, "--set", "nstepmax=30", "--json")
    assert {path: path.read_bytes() for path in Path("out").iterdir()} == before
    summary = json.loads(result.stdout)
    assert (summary["first_step"], summary["t"]) == (21, hydro.run(DECK, nstepmax=30).t)
    assert "--restart" in triga("hydro", DECK, "--output", "out", status=2).stderr
    mismatch = triga("hydro", DECK, *RESUME, "--set", "dx=1", status=2).stderr
    assert "does not match this run: it has dx = 0.05, not 1.0" in mismatch


def test_the_wall_time_limit_stops_with_a_checkpoint_and_the_way_on(triga):
    result = triga("hydro", DECK, "--output", "my out", "--set", "wall_seconds=1e-9", "--json")
    assert json.loads(result.stdout)["stopped"] == "wall_seconds"
    _, *command = shlex.split(result.stderr.partition("To go on: ")[2])
    summary = json.loads(triga(*command, "--set", "wall_seconds=1e9", "--json").stdout)
    assert (summary["stopped"], summary["t"]) == (None, hydro.run(DECK).t)


@pytest.mark.slow(but={"number": [signal.SIGTERM]})
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_with_a_checkpoint(number):
    with start(DECK, "--output", "out", "--set", "nstepmax=1e9", "--set", "noutput=1e9") as run:
        wait_for(Path("out/Hydro.pvd").exists, run)
        run.send_signal(number)
        assert run.communicate()[1].startswith(f"stopped by {number.name} after step")
    assert run.returncode == 128 + number
    gas = Simulation.load(CHECKPOINT)
    np.testing.assert_array_equal(gas.density, hydro.run(DECK, nstepmax=gas.nstep).u[0])


def test_a_signal_to_one_rank_stops_them_all(mpiexec):
    code = """if True:
        import signal, triga.cli, triga.mpi
        from triga.hydro.solver import Solver
        def run_batch(self, *arguments, plain=Solver.run_batch, **keywords):
            if self.nstep == 0 and triga.mpi.world().rank == 1:
                signal.raise_signal(signal.SIGTERM)
            plain(self, *arguments, **keywords)
        Solver.run_batch = run_batch
        triga.cli.main()"""
    result = mpiexec(2, "-c", code, "hydro", DECK, "--output", "out")
    assert (result.returncode, result.stderr.count("stopped by SIGTERM")) == (143, 1)
    np.testing.assert_array_equal(
        Simulation.load(CHECKPOINT).density, hydro.run(DECK, nstepmax=2).u[0]
    )


@pytest.mark.parametrize("kills", [2, pytest.param(20, marks=pytest.mark.slow)])
def test_after_kill_9_the_newest_checkpoint_leads_to_the_same_end(kills):
    DECK.write_text("nx=24, ny=16, dx=0.05, nstepmax=2000")
    expected, moments = hydro.run(DECK), random.Random(kills)

    def version():
        return CHECKPOINT.exists() and CHECKPOINT.stat().st_mtime_ns

    for _ in range(kills):
        where, before = RESUME if version() else ["--output", "out"], version()
        with start(DECK, *where, "--set", "checkpoint_seconds=1e-9", "--set", "noutput=1") as run:
            wait_for(lambda before=before: version() != before, run)
            time.sleep(moments.uniform(0, 0.1))
            run.kill()
        assert run.returncode == -signal.SIGKILL
        gas = Simulation.load(CHECKPOINT)
        listed = [t for t, _ in snapshots.read_index(Path("out"))]
        assert (listed[gas.nstep], listed) == (gas.t, sorted(set(listed)))
        gas.advance()
        np.testing.assert_equal((gas.t, gas.density), (expected.t, expected.u[0]))


def test_a_run_that_fails_loses_no_earlier_results(triga):
    def held(folder):
        return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}

    again = "hydro", DECK, "--output", "out", "--overwrite"
    triga(*again, "--set", "noutput=7", "--set", "chkpt=1")
    earlier = held("out")
    DECK.write_text("nx=60, ny=40, dx=0.05, nstepmax=99, courant_factor=1, slope_type=30")
    triga(*again, status=1)
    assert (held("out"), len(list(Path("out").iterdir()))) == (earlier, len(earlier))
    triga(*again, "--set", "noutput=1", status=1)
    assert (held("out"), len(snapshots.read_index(Path("out/failed")))) == (earlier, 9)
    triga(*again, "--set", "checkpoint_steps=3", status=1)
    assert (held("out/replaced"), Simulation.load(CHECKPOINT).nstep) == (earlier, 6)
    triga(*again, "--set", "nstepmax=2")
    left = sorted(path.name for path in Path("out").iterdir())
    assert left == ["density.png", "failed", "replaced", "run.json"]


def test_a_blow_up_leaves_the_last_checkpoint_good(triga):
    DECK.write_text(
        "nx=60, ny=40, dx=0.05, nstepmax=99, courant_factor=1, slope_type=30, noutput=1"
    )
    result = triga("hydro", DECK, "--output", "out", "--set", "checkpoint_steps=3", status=1)
    assert result.stderr.startswith("error: the density became negative in step 9, at cell")
    assert result.stderr.endswith(f"or slope_type=1. {CHECKPOINT} holds step 6\n")
    assert len(snapshots.read_index(Path("out"))) == 9
    assert "try safeguards=True" in result.stderr
    triga("hydro", "--restart", CHECKPOINT, "--set", "safeguards=True")
    cured = triga("hydro", *RESUME, "--set", "slope_type=1", "--set", "nstepmax=20")
    assert "was made with slope_type = 30" in cured.stderr


@pytest.mark.parametrize(
    ("flags", "name"),
    [
        (["--set", "noutput=4"], "out/Hydro_0001.vtr"),
        (["--set", "chkpt=1"], "out/checkpoint.h5"),
        (["--save", "out/state.npz"], "out/state.npz"),
    ],
)
def test_a_file_that_does_not_fit_is_named(triga, flags, name):
    triga("hydro", DECK, "--output", "compiled")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, limits[1]))
        result = triga("hydro", DECK, "--output", "out", *flags, status=1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert result.stderr == f"error: {name}: File too large\n"
    assert [path.name for path in Path("out").iterdir()] == ["run.json"]


def test_an_unwritable_folder_is_found_before_the_run(triga, monkeypatch):
    def refuse(**_):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))

    Path("out").mkdir(0o500)
    if os.access("out", os.W_OK):  # modes do not bind root
        monkeypatch.setattr(tempfile, "TemporaryFile", refuse)
    result = triga("hydro", DECK, "--output", "out", "--set", "nstepmax=1e12", status=2)
    assert result.stderr == "error: cannot write in out: Permission denied\n"


@pytest.mark.parametrize("flags", [RESUME, [DECK, "--output", "out", "--overwrite"]])
def test_a_folder_whose_run_is_alive_is_left_alone(triga, flags):
    triga("hydro", DECK, "--output", "out", "--set", "chkpt=1")
    before = CHECKPOINT.read_bytes()
    with output.occupying(Path("out")):
        assert "another run is still writing in out" in triga("hydro", *flags, status=2).stderr
    assert CHECKPOINT.read_bytes() == before


@pytest.mark.parametrize(
    "flags", [["--save", CHECKPOINT], ["--trace", "out/run.json"], ["--save", "out"]]
)
def test_no_flag_takes_the_place_of_the_runs_own_files(triga, flags):
    assert "for itself" in triga("hydro", DECK, "--output", "out", *flags, status=2).stderr


def test_the_advice_to_go_on_keeps_the_flags(triga):
    stop = ["--set", "wall_seconds=1e-9"]
    Path("end.npz").touch()
    flags = ["--output", "out", "--save", "end.npz", "--overwrite"]
    advice = triga("hydro", DECK, *flags, *stop).stderr
    words = shlex.split(advice.partition("To go on: triga")[2])
    triga(*words, "--set", "wall_seconds=1e9")
    assert np.load("end.npz")["nstep"] == 21
    assert "at its end already: raise nstepmax\n" in triga("hydro", *RESUME).stderr


def test_a_deck_that_goes_on_from_a_checkpoint_keeps_its_method(triga, pytestconfig):
    DECK.write_text("problem=quadrants, nx=8, dtype=float32, nstepmax=5")
    stored = pytestconfig.rootpath / "tests" / "formats" / "stored" / "hydro-1-float32.h5"
    result = triga("hydro", DECK, "--restart", stored, "--json")
    settings = json.loads(result.stdout)["settings"]
    assert (settings["riemann"], settings["safeguards"], result.stderr) == ("iterative", False, "")


def test_a_checkpoint_with_functions_is_for_python(triga):
    stored = Path(__file__).parents[1] / "formats" / "stored" / "hydro-3.h5"
    assert "load(path, source=heater)" in triga("hydro", "--restart", stored, status=2).stderr
