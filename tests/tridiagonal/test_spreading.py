"""Zones over ranks, and over devices."""

import pytest

import triga as tg
from tests.tridiagonal.support import error, scipy_solution, system
from triga.linalg import BlockTridiagonal


@pytest.mark.slow(but={"ranks": [3]})
@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_ranks(mpiexec, pytestconfig, ranks):
    job = mpiexec(ranks, "-m", "tests.tridiagonal.ranks", cwd=pytestconfig.rootpath)
    assert job.stdout.count("agreed") == ranks, job.stderr


@pytest.mark.parametrize("spec", ["sim+sim+sim", pytest.param("cuda+cuda", marks=pytest.mark.gpu)])
def test_devices(spec):
    *blocks, b = system(96, 37)
    expected, count = scipy_solution(*blocks, b), len(spec.split("+"))
    with tg.on(spec, shares=[1] * count):
        matrix = BlockTridiagonal(*blocks)
        assert error(matrix.solve(b, 1e-12), expected) < 1e-11
        with tg.trace() as again:
            matrix.solve(b, 1e-12)
        assert error(matrix.solve(b, 1e-12, method="direct"), expected) < 1e-11

    assert len({task.device for task in again.tasks if task.name == "sweep_twice"}) == count
    assert again.bytes_to_device < blocks[1].nbytes / 4  # no blocks: b, and zones at the cuts
