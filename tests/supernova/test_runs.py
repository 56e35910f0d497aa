"""The command and `supernova.run`: results, restarts, and what a run that is cut off leaves."""

import json
import signal
from dataclasses import fields
from pathlib import Path

import h5py
import numpy as np
import pytest

from tests.cli.conftest import triga  # noqa: F401
from tests.formats.test_stored import STORED
from tests.supernova.test_eos import ideal_gas  # noqa: F401
from triga import supernova
from triga.supernova.simulation import Simulation

# ruff: noqa: F811
SMALL = {"eos": {"kind": "hybrid"}, "grid": {"zones": 80}, "time": {"after_bounce": 0.002}}


@pytest.fixture(scope="module")
def unbroken():
    return supernova.run(SMALL)


@pytest.fixture
def problem(triga):
    Path("small.toml").write_text("eos.kind = 'hybrid'\ngrid.zones = 80\ntime.after_bounce = 0.002")
    return "small.toml"


@pytest.fixture
def before_step(monkeypatch):
    def arrange(number, action):
        step = Simulation.step

        def interfered(self):
            if self.steps + 1 == number:
                action(self)
            step(self)

        monkeypatch.setattr(Simulation, "step", interfered)

    return arrange


def assert_alike(found, expected):
    assert (found.outcome, found.bounce_time) == (expected.outcome, expected.bounce_time)
    for a, b in [
        (found, expected),
        (found.at_bounce, expected.at_bounce),
        (found.at_end, expected.at_end),
    ]:
        for each in fields(a):
            if each.metadata:
                np.testing.assert_array_equal(getattr(a, each.name), getattr(b, each.name))


def test_the_command_leaves_its_results(triga, problem, unbroken):
    assert f"at t = {unbroken.bounce_time:.6g} s" in triga("supernova", problem).stdout
    assert Path("results/small.png").read_bytes().startswith(b"\x89PNG")
    assert_alike(supernova.load("results/small.h5"), unbroken)
    with h5py.File("results/small.h5") as file:
        assert (file.attrs["format_version"], file.attrs["outcome"]) == (1, b"finished")
        assert file["at_bounce/density"].attrs["units"] == "g/cm^3"
        assert file["time"][-1] == pytest.approx(file.attrs["bounce_time"] + 0.002)
    refused = triga("supernova", problem, "--output", "results/small.h5", status=2)
    assert "--overwrite" in refused.stderr


def test_a_run_in_parts_is_the_whole_run(triga, problem, unbroken):
    first = triga("supernova", problem, "--set=checkpoints.wall_time=0", "--output=a.h5")
    assert "triga supernova --restart a.h5 --output a.h5" in first.stdout
    steps = {"time": {"most_steps": len(unbroken.time) - 5}, "checkpoints": {"wall_time": 100}}
    assert supernova.run(steps, restart="a.h5", output="a.h5").outcome == "most steps"
    last = triga(
        "supernova", "--restart=a.h5", "--output=a.h5", "--set=time.most_steps=9999", "--json"
    )
    assert json.loads(last.stdout)["steps"] == len(unbroken.time) - 1
    assert json.loads(last.stdout)["energy"]["unit"] == "zone-steps/J"
    assert_alike(supernova.load("a.h5"), unbroken)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_the_run(triga, problem, before_step, number):
    before_step(7, lambda _: signal.raise_signal(number))
    assert "--restart results/small.h5" in triga("supernova", problem, status=128 + number).stderr
    saved = supernova.load("results/small.h5")
    assert (saved.outcome, len(saved.time), saved.bounce_time) == (number.name, 8, None)


def test_ctrl_c_keeps_the_run_so_far(before_step, unbroken):
    before_step(7, lambda _: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt) as caught:
        supernova.run(SMALL)
    assert_alike(supernova.run(restart=caught.value.result), unbroken)


def test_a_result_of_each_format_version_goes_on():
    stored, longer = supernova.load(STORED / "supernova-1.h5"), {"time": {"most_steps": 6}}
    resumed, whole = supernova.run(longer, restart=stored), supernova.run(stored.problem | longer)
    assert (len(stored.time), len(resumed.time)) == (4, 7)
    np.testing.assert_allclose(resumed.central_density, whole.central_density, 1e-3)


def test_a_run_that_dies_leaves_its_last_checkpoint(before_step, tmp_path):
    before_step(4, lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        supernova.run(SMALL | {"checkpoints": {"interval": 0}}, output=tmp_path / "a.h5")
    saved = supernova.load(tmp_path / "a.h5")
    assert (saved.outcome, len(saved.time)) == ("running", 4)


def test_a_state_that_leaves_the_table(triga, ideal_gas):
    table = ideal_gas(logrho=np.linspace(5, 10.1, 12), logtemp=np.linspace(-3, 0, 4))
    Path("gas.toml").write_text(f"eos.path = '{table}'\nneutrinos.enabled = false\ngrid.zones = 40")
    stderr = triga("supernova", "gas.toml", status=1).stderr
    saved = supernova.load("results/gas.h5")
    assert saved.outcome == "a failed step"
    for part in (f"t = {saved.time[-1]:g} s", "in zone ", "is outside the table", "results/gas.h5"):
        assert part in stderr
    assert Path("results/gas.png").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "give a PROBLEM.toml, or --restart"),
        (["small.toml", "--set", "star.progenitor=none"], "none: No such file"),
        (["small.toml", "--set", "star.lowest_density=1e12"], "is not above star.lowest_density"),
        (["--restart", "small.toml"], "small.toml is damaged, or is not an HDF5 file"),
        (["--restart", "other.h5"], "other.h5 is not the result of a supernova"),
        (["--restart", "later.h5"], "later.h5 has format version 2"),
        (["--restart", "changed.h5"], "changed.h5 is damaged: its checksum is wrong"),
        (["--restart", "a.h5", "--set", "eos.gamma1=1.31"], "it has eos.gamma1 = 1.3, not 1.31"),
    ],
)
def test_bad_input(triga, problem, unbroken, arguments, message):
    for name in ("a.h5", "later.h5", "changed.h5"):
        supernova.save(name, unbroken)
    with h5py.File("later.h5", "r+") as later, h5py.File("changed.h5", "r+") as changed:
        later.attrs["format_version"] = 2
        changed["state/star_energy"][3] += 1e10
    h5py.File("other.h5", "w").close()
    assert message in triga("supernova", *arguments, status=2).stderr
    assert not Path("results").exists()


def test_an_output_that_cannot_be_written_is_refused_at_the_start(tmp_path):
    with pytest.raises(ValueError, match="its folder is missing"):
        supernova.run(SMALL, output=tmp_path / "none" / "a.h5")
