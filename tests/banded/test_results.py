"""The band solvers give SciPy's answers, by panels and without them."""

import numpy as np
import pytest
import scipy.io
import scipy.linalg

import triga as tg
from tests.banded.support import assert_close, general_band, positive_band, to_band, to_triangle
from tests.linalg.support import DTYPES, assert_solves, general
from triga import linalg
from triga.linalg.banded import narrow

EVERY_TYPE = pytest.mark.parametrize("dtype", DTYPES)
WAYS = pytest.mark.parametrize("tile", [None, 8])


def check_general(n, below, above, dtype=np.float64, sides=2, kind=np.asarray, **options):
    a, b = general_band(n, below, above, dtype), general(n, sides, dtype, seed=1)
    ab = to_band(a, below, above, np.nan)
    x = linalg.solve_banded((below, above), kind(ab), kind(b), check_finite=False, **options)
    assert type(x) is type(kind(b))
    assert_solves(a, np.asarray(x), b)


def check_positive(n, width, lower, dtype=np.float64, sides=2, kind=np.asarray, **options):
    a, b = positive_band(n, width, dtype), general(n, sides, dtype, seed=1)
    ab, options = to_triangle(a, width, lower, np.nan), {"check_finite": False, **options}
    factor = linalg.cholesky_banded(kind(ab), lower=lower, **options)
    assert_close(factor, scipy.linalg.cholesky_banded(ab, lower=lower, check_finite=False))
    x = linalg.solveh_banded(kind(ab), kind(b), lower=lower, **options)
    y = linalg.cho_solve_banded((factor, lower), kind(b), **options)
    assert type(x) is type(y) is type(factor) is type(kind(b))
    assert_solves(a, np.asarray(x), b)
    assert_solves(a, np.asarray(y), b)


@pytest.mark.slow(but={"dtype": [np.float64]})
@pytest.mark.slow_on_pocl
@EVERY_TYPE
def test_panels_on_every_device(compiled_device, dtype):
    for kind in np.asarray, tg.array:
        check_general(61, 19, 10, dtype, kind=kind, tile=8)
        check_positive(61, 19, True, dtype, kind=kind, tile=8)
        check_positive(61, 19, False, dtype, kind=kind, tile=8)


@pytest.mark.slow_on_pocl
def test_the_way_that_each_device_chooses(compiled_device):
    with tg.trace() as trace:
        check_general(700, 270, 260)
        check_positive(700, 270, False)
    assert bool(trace.bytes_to_device) == (compiled_device != "cpu")
    check_general(40, 1, 1, sides=1, kind=tg.array)
    check_positive(40, 1, False, sides=1, kind=tg.array)


@pytest.mark.parametrize("tile", [1, 3, 100])
@pytest.mark.slow(but={"tile": [3, 100]})
def test_any_tile_suits_any_band(tile):
    for n, below, above in (1, 0, 0), (1, 2, 3), (9, 0, 4), (9, 3, 0), (10, 6, 3), (5, 7, 9):
        check_general(n, below, above, tile=tile)
        check_positive(n, below, True, tile=tile)
        check_positive(n, above, False, tile=tile)


@pytest.mark.parametrize("long", [0, narrow.LONG])
def test_the_kernels_stay_inside_their_arrays(long, monkeypatch):
    monkeypatch.setattr(narrow, "LONG", long)
    with tg.on("debug"):
        for n, below, above in (1, 0, 0), (2, 1, 1), (6, 0, 2), (7, 2, 0), (9, 5, 6), (4, 7, 9):
            check_general(n, below, above, np.complex128, sides=1)
            check_positive(n, below, True, np.complex128, sides=2)
            check_positive(n, above, False, np.complex128, sides=1)
        check_general(7, 3, 2, np.complex128, tile=2)
        check_positive(7, 3, False, np.complex128, tile=2)


@pytest.mark.slow(but={"dtype": [np.float64], "width": [1]})
@EVERY_TYPE
@pytest.mark.parametrize("width", [0, 1, 2, 5, 17, narrow.LAPACK_LU])
def test_narrow_bands(width, dtype, monkeypatch):
    monkeypatch.setattr(narrow, "LONG", 0)
    for sides in 1, 11:
        check_general(150, width, width, dtype, sides)
        check_positive(150, width, True, dtype, sides)
        check_positive(150, width, False, dtype, sides)


@WAYS
def test_pivots_come_from_the_edge_of_the_band(tile):
    n, below, above = 60, 11, 9
    a = np.triu(np.tril(general(n), above), -below) + 5 * np.eye(n, k=-below)
    np.fill_diagonal(a, 0)
    b = general(n, 1)
    assert_solves(a, linalg.solve_banded((below, above), to_band(a, below, above), b, tile=tile), b)


@pytest.mark.parametrize("tile", [None, 64])
@pytest.mark.parametrize("name", ["494_bus", "olm500", "west0479"])
def test_real_matrices(shared, name, tile):
    a = scipy.io.mmread(shared / "matrices" / f"{name}.mtx").toarray()
    (below, above), b = scipy.linalg.bandwidth(a), general(len(a), 2)
    assert_solves(a, linalg.solve_banded((below, above), to_band(a, below, above), b, tile=tile), b)
    if name == "494_bus":
        ab = to_triangle(a, above, lower=False)
        assert_solves(a, linalg.solveh_banded(ab, b, tile=tile), b)
        log_det = 2 * np.log(linalg.cholesky_banded(ab, tile=tile)[-1]).sum()
        assert log_det == pytest.approx(1628.406032607206, rel=1e-12)
