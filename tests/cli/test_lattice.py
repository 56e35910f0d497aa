import json

import numpy as np
import pytest

from tests.lattice import oracle
from triga import lattice

DIMS = 2, 2, 2, 8
LINKS = oracle.links(DIMS)
RUN = "lattice", "langevin", "--beta", 5.7, "--dims", "2,2,2,4"


@pytest.fixture(autouse=True)
def files(tmp_path):
    (tmp_path / "field").write_bytes(oracle.nersc(LINKS))
    (tmp_path / "text").write_bytes(oracle.bridge(LINKS))
    (tmp_path / "short").write_bytes(oracle.nersc(LINKS)[:-9])


def test_convert_and_info(triga):
    triga("lattice", "convert", "text", "new.ildg", "--dims", "2x2x2x8")
    facts = json.loads(triga("lattice", "info", "new.ildg", "--json").stdout)
    assert (facts["format"], facts["dims"], facts["format_version"]) == ("ildg", [2, 2, 2, 8], 1)
    assert facts["plaquette"] == pytest.approx(oracle.plaquette(LINKS).real)
    assert complex(*facts["polyakov_loop"]) == pytest.approx(oracle.polyakov_loop(LINKS))
    assert f"{facts['checksum']} (correct)" in triga("lattice", "info", "new.ildg").stdout


def test_pion(triga, tmp_path):
    arguments = "lattice", "pion", "field", "--mass", 0.5, "--boundary", "1,1,-1,-1"
    facts = json.loads(triga(*arguments, "--json", "--plot", "pion.png").stdout)
    propagator = np.linalg.inv(oracle.dense_dirac(LINKS, 1 / 9, (1, 1, -1, -1)))[:, :12]
    correlator = (abs(propagator) ** 2).reshape(8, -1).sum(axis=1)
    np.testing.assert_allclose(facts["correlator"], correlator, rtol=1e-7)
    assert facts["effective_mass"][0] is None
    assert facts["residual"] <= 1e-10
    assert (tmp_path / "pion.png").read_bytes().startswith(b"\x89PNG")

    t, c, m = triga(*arguments, "--method", "bicgstab").stdout.splitlines()[-6].split()
    assert (t, float(c)) == ("2", pytest.approx(correlator[2]))
    assert float(m) == pytest.approx(lattice.effective_mass(correlator)[2])
    assert "did not converge" in triga(*arguments, "--maxiter", 2, status=1).stderr


def test_a_restarted_langevin_run_is_the_same_run(triga):
    whole = triga(*RUN, "--steps", 30, "--json", "--save", "whole")
    triga(*RUN, "--steps", 20, "--discard", 6, "--checkpoint", "run", "--every", 7)
    again = "lattice", "langevin", "--restart", "run", "--checkpoint", "run", "--steps", 10
    assert "cannot change" in triga(*again, "--beta", 6, status=2).stderr
    resumed = triga(*again, "--json", "--save", "resumed")
    assert json.loads(resumed.stdout) | {"energy": 0} == json.loads(whole.stdout) | {"energy": 0}
    assert (lattice.load("resumed").links == lattice.load("whole").links).all()
    assert "autocorrelation" in whole.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("info absent", "No such file"),
        ("info .", "not a plain file"),
        ("info short", "cut short"),
        ("info text", "dims"),
        ("info text --dims 2,2,a,8", "four extents"),
        ("convert field text", "--overwrite"),
        ("convert field new --format milc", "nersc or ildg"),
        ("convert field new.milc", "cannot write"),
        ("pion field", "--kappa"),
        ("pion field --kappa 0.1 --mass 1", "either"),
        ("pion field --kappa 0.1 --boundary 1,1", "four phases"),
        ("pion field --kappa 0.1 --precision half", "double or mixed or single"),
        ("pion field --kappa 0.1 --tol 0", "--tol"),
        ("pion field --kappa 0.1 --plot a.doc", ".png"),
        ("langevin --steps 1 --dims 2,2,2,4", "--beta"),
        ("langevin --steps 1 --beta 6", "--dims"),
        ("langevin --steps 1 --beta 6 --dims 2,2,3,4", "odd extent"),
        ("langevin --steps 1 --beta 6 --dims 998,998,998,998", "of memory"),
        ("langevin --steps 1 --restart field", "not the checkpoint"),
        ("langevin --steps 1 --beta 6 --start field --save a --checkpoint a", "replace the"),
    ],
)
def test_bad_input_exits_2(triga, arguments, message):
    assert message in triga("lattice", *arguments.split(), status=2).stderr


def test_ranks_that_do_not_divide_the_lattice(mpiexec, tmp_path):
    done = mpiexec(3, "-m", "triga", "lattice", "info", tmp_path / "field")
    assert done.returncode == 2
    assert done.stderr.count("3 ranks do not divide a lattice of 2×2×2×8") == 1


@pytest.mark.slow
def test_the_commands_on_two_ranks(mpiexec, triga, tmp_path):
    for arguments, key in [
        (("lattice", "pion", "field", "--kappa", 0.12), "correlator"),
        ((*RUN, "--steps", 9, "--checkpoint", "run", "--every", 4, "--overwrite"), "largest_drift"),
    ]:
        done = mpiexec(2, "-m", "triga", *arguments, "--json", cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        alone = json.loads(triga(*arguments, "--json").stdout)
        assert json.loads(done.stdout)[key] == pytest.approx(alone[key], rel=1e-9)
