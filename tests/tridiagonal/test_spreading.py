"""Zones over ranks, and over devices."""

import pytest

import triga as tg
from tests.tridiagonal.support import error, scipy_solution, system
from triga.linalg import BlockTridiagonal


@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_ranks(mpiexec, pytestconfig, ranks):
    job = mpiexec(ranks, "-m", "tests.tridiagonal.ranks", cwd=pytestconfig.rootpath)
    assert job.stdout.count("agreed") == ranks, job.stderr


@pytest.mark.parametrize("spec", ["sim+sim+sim", pytest.param("cuda+cuda", marks=pytest.mark.gpu)])
def test_devices(spec):
    *blocks, b = system(24, 37)
    with tg.on(spec, shares=[1] * len(spec.split("+"))):
        matrix = BlockTridiagonal(*blocks)
        for method in ("bicgstab", "direct"):
            assert error(matrix.solve(b, 1e-12, method=method), scipy_solution(*blocks, b)) < 1e-11
