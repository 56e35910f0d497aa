import numpy as np
import pytest

from tests.lattice import oracle
from tests.lattice.on_ranks import DIMS, LANGEVIN, SMALL
from triga.lattice import Gauge, Langevin
from triga.lattice.geometry import cut

SLOW = pytest.mark.slow
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.fixture
def check(mpiexec, tmp_path, pytestconfig):
    def run(ranks, *checks, **env):
        arguments = "-m", "tests.lattice.on_ranks", tmp_path, *checks
        done = mpiexec(ranks, *arguments, env=env, cwd=pytestconfig.rootpath, timeout=290)
        assert done.stdout.count("passed") == ranks, done.stderr

    return run


@pytest.mark.slow(but={"ranks": [4]})
@pytest.mark.parametrize("ranks", [2, 4, 5, 16])
def test_files_and_the_operator(check, ranks):
    check(ranks, "files", "wilson")


@pytest.mark.slow(but={"ranks": [2]})
@pytest.mark.parametrize("ranks", [2, 4])
def test_separate_disks_and_the_iterative_solvers(check, ranks):
    check(ranks, "unshared", "krylov")


@SLOW
def test_the_interior_overlaps_the_halos(check):
    check(2, "overlap")


@SLOW
@pytest.mark.parametrize("ranks", [4, 5])
def test_the_cut_changes_nothing(check, ranks):
    check(ranks, "same_as_alone")


@SLOW
@pytest.mark.parametrize("spec", DEVICES)
@pytest.mark.parametrize("ranks", [2, 4])
def test_published_values(check, shared, ranks, spec):
    check(ranks, "published", TRIGA_SHARED=str(shared), TRIGA_DEVICES=spec)


@SLOW
@pytest.mark.parametrize("spec", DEVICES)
@pytest.mark.parametrize("ranks", [2, 3, 4])
def test_the_langevin_stream_does_not_depend_on_ranks_or_devices(check, tmp_path, ranks, spec):
    run = Langevin(Gauge(oracle.links(SMALL)), **LANGEVIN)
    run.advance(2)
    run.save(tmp_path / "start")
    run.advance(3)
    np.save(tmp_path / "hot.npy", Gauge.random(SMALL, seed=5).links)
    check(ranks, "langevin", TRIGA_DEVICES=spec)
    theirs = Langevin.load(tmp_path / "end")
    np.testing.assert_allclose(theirs.links, run.links, atol=1e-11)
    for name, column in run.history.items():
        np.testing.assert_allclose(theirs.history[name], column, atol=1e-10)
    assert (theirs._counts == run._counts).all()
    assert (run.history["step"] < 1e-3).all()


def test_ranks_cut_with_the_least_surface_and_spare_time():
    assert cut((8, 8, 8, 16), 2) == (1, 1, 2, 1)
    assert cut((32, 32, 32, 64), 64) == (4, 4, 4, 1)
    assert cut((12, 4, 4, 8), 3) == (3, 1, 1, 1)
    assert cut((4, 4, 4, 6), 3) == (1, 1, 1, 3)
    assert cut((4, 4, 4, 64), 2) == (1, 1, 1, 2)
    assert [cut(DIMS, ranks) for ranks in (2, 4, 5)] == [(1, 1, 2, 1), (1, 1, 2, 2), (1, 1, 1, 5)]
    with pytest.raises(ValueError, match="16 ranks do not divide a lattice of 2×2×2×6"):
        cut((2, 2, 2, 6), 16)
