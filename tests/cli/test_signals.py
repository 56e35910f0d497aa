"""Langevin and transport keep their work when they are told to stop."""

import json
import shlex
import signal
from pathlib import Path

import h5py
import numpy as np
import pytest

from triga import transport
from triga.lattice import Langevin
from triga.transport.solver import Solver

LANGEVIN = "lattice langevin --beta 5.7 --dims 2,2,2,4 --steps 30".split()
SIGNALS = [signal.SIGTERM, signal.SIGINT]
# The last rank alone is sent SIGTERM, during its first step.
SIGNALLING = """if True:
    import signal, triga.cli, triga.mpi, triga.lattice, triga.transport.solver
    def signalling(plain):
        def call(*arguments):
            if triga.mpi.world().rank == 1:
                signal.raise_signal(signal.SIGTERM)
            return plain(*arguments)
        return call
    triga.lattice.Langevin.advance = signalling(triga.lattice.Langevin.advance)
    triga.transport.solver.Solver.step = signalling(triga.transport.solver.Solver.step)
    triga.cli.main()"""


@pytest.fixture(autouse=True)
def problem(triga):
    Path("star.toml").write_text("[grid]\nzones = 12\ngroups = 4\nangles = 4\n[time]\nend = 1e-4")


@pytest.fixture
def signal_in(monkeypatch):
    """Has a signal arrive during the third call of a method."""

    def arrange(owner, name, number):
        plain, calls = getattr(owner, name), []

        def call(*arguments):
            calls.append(None)
            if len(calls) == 3:
                signal.raise_signal(number)
            return plain(*arguments)

        monkeypatch.setattr(owner, name, call)

    return arrange


def way_on(stderr):
    return shlex.split(stderr.partition("To go on: triga")[2].splitlines()[0])


@pytest.mark.parametrize("number", SIGNALS)
@pytest.mark.parametrize("flags", [[], ["--checkpoint", "my run"]])
def test_a_stopped_langevin_run_goes_on_to_the_same_end(triga, signal_in, number, flags):
    whole = triga(*LANGEVIN, "--json", "--save", "whole")
    signal_in(Langevin, "advance", number)
    stopped = triga(*LANGEVIN, *flags, "--json", "--save", "parts", status=128 + number)
    facts = json.loads(stopped.stdout)
    assert facts["stopped"] == number.name
    assert (
        Langevin.load(flags[1] if flags else "results/langevin.lime").steps == facts["steps"] < 30
    )
    assert not Path("parts").exists()

    resumed = triga(*way_on(stopped.stderr), "--json")
    assert json.loads(resumed.stdout) | {"energy": 0} == json.loads(whole.stdout) | {"energy": 0}
    assert Path("parts").read_bytes() == Path("whole").read_bytes()


@pytest.mark.parametrize("number", SIGNALS)
def test_a_stopped_transport_run_saves_its_steps(triga, signal_in, number):
    signal_in(Solver, "step", number)
    stopped = triga("transport", "star.toml", status=128 + number)
    assert stopped.stderr.startswith(f"stopped by {number.name} after step 3")
    with h5py.File("results/star.h5") as file:
        assert file.attrs["stopped"] == number.name
        np.testing.assert_array_equal(file["luminosity"], transport.run("star.toml").luminosity[:3])


@pytest.mark.slow  # transport's ranks agree on a signal by the same code
def test_a_signal_to_one_rank_stops_langevin_on_all(mpiexec):
    stopped = mpiexec(2, "-c", SIGNALLING, *LANGEVIN)
    assert (stopped.returncode, stopped.stderr.count("stopped by SIGTERM")) == (143, 1)
    assert 0 < Langevin.load("results/langevin.lime").steps < 30


@pytest.mark.slow
def test_ranks_that_were_stopped_go_on_to_the_same_end(mpiexec):
    stopped = mpiexec(2, "-c", SIGNALLING, *LANGEVIN, "--save", "parts")
    for words in (way_on(stopped.stderr), [*LANGEVIN, "--save", "whole"]):
        assert mpiexec(2, "-m", "triga", *words).returncode == 0
    assert Path("parts").read_bytes() == Path("whole").read_bytes()


def test_a_signal_to_one_rank_stops_transport_on_all(mpiexec):
    stopped = mpiexec(2, "-c", SIGNALLING, "transport", "star.toml")
    assert (stopped.returncode, stopped.stderr.count("stopped by SIGTERM")) == (143, 1)
    with h5py.File("results/star.h5") as file:
        assert len(file["time"]) == 1
        alone = transport.run("star.toml").luminosity[:1]
        np.testing.assert_allclose(file["luminosity"], alone, rtol=1e-8)
