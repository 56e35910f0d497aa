"""`triga transport`, from a problem's file to its results."""

import json
import shutil

import h5py
import numpy as np
import pytest

from triga import transport
from triga.cli import common

SMALL = [f"--set=grid.{each}" for each in ("zones=12", "species=3", "groups=4", "angles=4")]


@pytest.fixture
def problem(tmp_path, pytestconfig, triga):
    shutil.copytree(pytestconfig.rootpath / "examples", "given")
    return "given/star.toml"


def test_a_run_leaves_its_results(triga, problem, tmp_path):
    run = triga("transport", problem, *SMALL)
    for stage in ("rates", "collisions", "jacobian", "preconditioner", "solve"):
        assert f"  {stage} " in run.stdout
    assert (tmp_path / "results/star.png").read_bytes().startswith(b"\x89PNG")

    with h5py.File("results/star.h5") as file:
        assert file.attrs["format_version"] == 1
        assert list(file.attrs["species"]) == ["nu_e", "anti_nu_e", "nu_mu"]
        assert file["luminosity"].attrs["units"] == "erg/s"
        assert f"{file['luminosity'][-1, 0]:.4e} erg/s" in run.stdout
        total = file["spectrum"][:] @ np.diff(file["energy_edges"])
        np.testing.assert_allclose(total, file["luminosity"][-1])
        np.testing.assert_allclose(file["K"][0, 0], file["J"][0, 0] / 3, 1e-4)  # ν_e are trapped
        again = transport.run({name: dict(each.attrs) for name, each in file["problem"].items()})
        np.testing.assert_array_equal(file["f"], again.f)

    summary = json.loads(triga("transport", problem, *SMALL, "--json").stdout)
    assert summary["output"] == "results/star-2.h5"
    refused = triga("transport", problem, "--output", "results/star.h5", status=2)
    assert "--overwrite" in refused.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--set", "grid.zone=3"], "--set: unknown key grid.zone"),
        (["--set", "zones"], "write KEY=VALUE"),
        (["--set", "star.table=none.csv"], "none.csv: No such file"),
        (["--set", "star.table=given/blast.nml"], "blast.nml has no header"),
        (["--output", "q.h5", "--trace", "q.png"], "where the plot goes"),
        (["--output", "out.txt"], "must end in .h5"),
    ],
)
def test_bad_input(triga, problem, tmp_path, arguments, message):
    run = triga("transport", problem, *arguments, status=2)
    assert message in run.stderr
    assert not (tmp_path / "results").exists()


def test_a_name_is_held_with_no_empty_result(triga, tmp_path):
    with common.claiming("star", ".h5") as first, common.claiming("star", ".h5") as second:
        assert (first.name, second.name) == ("star.h5", "star-2.h5")
        assert not list(tmp_path.glob("results/star*"))
    assert not list((tmp_path / "results").iterdir())


def test_a_failed_step_keeps_those_before_it(triga, problem, tmp_path, monkeypatch):
    monkeypatch.setattr("triga.transport.solver.MOST_FAILURES", 2)
    settings = ["solver.newton_iterations=1", "time.first_step=1e-15", "time.growth=1e6"]
    run = triga("transport", problem, *SMALL, *(f"--set={each}" for each in settings), status=1)
    assert "in zone" in run.stderr
    with h5py.File(tmp_path / "results/star.h5") as file:
        assert f"from t = {file['time'][-1]:g} s" in run.stderr


@pytest.mark.slow  # a run on two ranks that a signal stops is compared too
@pytest.mark.parametrize("ranks", [2, 3])
def test_ranks_agree_with_one(triga, mpiexec, problem, ranks):
    arguments = (
        "transport",
        problem,
        *SMALL,
        "--set=time.end=2e-5",
        "--set=solver.sweeps=5",
        "--json",
    )
    alone = json.loads(triga(*arguments).stdout)
    job = mpiexec(ranks, "-m", "triga", *arguments)
    assert job.returncode == 0, job.stderr
    spread = json.loads(job.stdout)
    assert spread["ranks"] == ranks
    with h5py.File(alone["output"]) as one, h5py.File(spread["output"]) as several:
        np.testing.assert_allclose(several["f"], one["f"], atol=1e-11)
        np.testing.assert_allclose(several["luminosity"], one["luminosity"], rtol=1e-8)


@pytest.mark.slow
def test_more_ranks_than_zones(mpiexec, problem):
    job = mpiexec(3, "-m", "triga", "transport", problem, "--set=grid.zones=2")
    assert job.returncode == 2
    assert job.stderr.count("3 ranks cannot share 2 zones") == 1
