"""The arguments mean what SciPy's do."""

import inspect

import numpy as np
import pytest
import scipy.linalg

import triga as tg
from tests.banded.support import assert_close, general_band, positive_band, to_band, to_triangle
from tests.linalg.support import general
from triga import linalg

N, WIDTH = 30, 9
GENERAL = to_band(general_band(N, WIDTH, WIDTH), WIDTH, WIDTH)
POSITIVE = to_triangle(positive_band(N, WIDTH), WIDTH, lower=False)
B = general(N, 1)[:, 0]
SOLVERS = {
    "solve_banded": (GENERAL, lambda ab: ((WIDTH, WIDTH), ab)),
    "solveh_banded": (POSITIVE, lambda ab: (ab,)),
    "cho_solve_banded": (scipy.linalg.cholesky_banded(POSITIVE), lambda ab: ((ab, False),)),
}
EVERY_SOLVER = pytest.mark.parametrize("name", SOLVERS)
WAYS = pytest.mark.parametrize("tile", [None, 8])


def solve(name, ab, b, module=linalg, **options):
    return getattr(module, name)(*SOLVERS[name][1](ab), b, **options)


@pytest.mark.parametrize("name", [*SOLVERS, "cholesky_banded"])
def test_signatures(name):
    ours, theirs = (inspect.signature(getattr(m, name)).parameters for m in (linalg, scipy.linalg))
    expected = [(p.name, p.default) for p in theirs.values()]
    assert [(p.name, p.default) for p in ours.values()] == [*expected, ("tile", None)]


@WAYS
@EVERY_SOLVER
def test_shapes_of_right_sides(name, tile):
    ab = SOLVERS[name][0]
    for b in B, B.tolist(), general(N, 1), general(N, 0), general(N, 17):
        assert_close(solve(name, ab, b, tile=tile), solve(name, ab, b, scipy.linalg))
    assert_close(solve(name, ab[:, :0], B[:0], tile=tile), np.zeros(0))
    assert_close(linalg.cholesky_banded(ab[:, :0], tile=tile), ab[:, :0])


@pytest.mark.slow(but={"types": ["ll"]})
@pytest.mark.parametrize("types", ["ll", "hh", "b?", "ef", "fi", "fd", "df", "dD", "Fd", "fF"])
@EVERY_SOLVER
def test_types(name, types):
    ab = np.ones(SOLVERS[name][0].shape, types[0])
    ab[WIDTH] = 40
    b = (5 * B).astype(int).astype(types[1]) * (1 + 2j if types[1] in "FD" else True)
    for tile in None, 8:
        assert_close(solve(name, ab, b, tile=tile), solve(name, ab, b, scipy.linalg))
    if name == "solveh_banded":
        assert_close(linalg.cholesky_banded(ab), scipy.linalg.cholesky_banded(ab))


@pytest.mark.slow
def test_an_array_of_halves_gives_an_array():
    factor = linalg.cholesky_banded(tg.array([[4, 9]], np.float16))
    assert (type(factor), factor.dtype, factor.tolist()) == (tg.Array, np.float32, [[2, 3]])


def by_columns_on_device(a):
    return tg.array(a.T.copy()).T


def read_only(a):
    return np.broadcast_to(a, a.shape)


@pytest.mark.slow(but={"layout": [np.asfortranarray, read_only, by_columns_on_device]})
@pytest.mark.parametrize(
    "layout",
    [
        np.asfortranarray,
        read_only,
        lambda a: np.repeat(a, 2, axis=-1)[..., ::2],
        lambda a: np.flip(np.flip(a).copy()),
        lambda a: a.astype(">f8"),
        by_columns_on_device,
    ],
    ids=["fortran", "read-only", "strided", "reversed", "swapped", "array"],
)
@WAYS
def test_layouts_and_overwriting(layout, tile):
    b = general(N, 2)
    for overwrite in False, True:
        for name, (ab, _) in SOLVERS.items():
            given = layout(ab.copy()), layout(b.copy())
            x = solve(name, *given, overwrite_b=overwrite, tile=tile)
            assert_close(x, solve(name, ab, b, scipy.linalg))
            assert np.array_equal(given[0], ab)
            assert overwrite or np.array_equal(given[1], b)
        given = layout(POSITIVE.copy())
        factor = linalg.cholesky_banded(given, overwrite, tile=tile)
        assert_close(factor, SOLVERS["cho_solve_banded"][0])
        assert overwrite or np.array_equal(given, POSITIVE)


@WAYS
def test_results_take_the_place_of_arguments_where_scipys_do(tile):
    ab, b = np.asfortranarray(POSITIVE), B.copy()
    assert np.shares_memory(linalg.solveh_banded(ab, b, overwrite_b=True, tile=tile), b)
    assert np.shares_memory(linalg.cholesky_banded(ab, overwrite_ab=True, tile=tile), ab)


def test_a_diagonal_on_a_device_may_be_overwritten():
    assert linalg.cholesky_banded(tg.array([[4.0, 9.0]]), overwrite_ab=True).tolist() == [[2, 3]]


@pytest.mark.parametrize("kind", [np.array, tg.array])
@EVERY_SOLVER
def test_batches(name, kind):
    ab, b = SOLVERS[name][0], general(3 * N, 2).reshape(3, N, 2)
    bands = np.stack([ab, 2 * ab])[:, None]
    x = solve(name, kind(bands), kind(b), overwrite_b=True)
    assert type(x) is type(kind(b))
    expected = [[solve(name, each, side, scipy.linalg) for side in b] for each in bands[:, 0]]
    assert_close(x, np.array(expected))
    assert solve(name, kind(bands), kind(B)).shape == (2, 1, N)
    with pytest.raises(ValueError, match="zero-size"):
        solve(name, kind(bands[:0]), B)


def test_a_batch_of_factors():
    factor = SOLVERS["cho_solve_banded"][0]
    assert_close(
        linalg.cholesky_banded([POSITIVE, 4 * POSITIVE])[:, -1], np.outer([1, 2], factor[-1])
    )


@EVERY_SOLVER
def test_check_finite_looks_everywhere(name):
    ab, b = SOLVERS[name][0].copy(), B.copy()
    b[3] = np.inf
    with pytest.raises(ValueError, match="must not contain infs or NaNs, and `b`"):
        solve(name, ab, b)
    with pytest.warns(RuntimeWarning, match="NaN or an infinity") as caught:
        solve(name, ab, b, check_finite=False)
    assert [warning.filename for warning in caught] == [__file__]
    ab[0, 0] = np.nan
    for b in B, np.empty((N, 0)):
        with pytest.raises(ValueError, match="must not contain infs or NaNs, and the band"):
            solve(name, ab, b)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: linalg.solve_banded((1, 1), GENERAL, B), ValueError, r"l\+u\+1 \(3\)"),
        (lambda: linalg.solve_banded((-1, 19), GENERAL, B), ValueError, "negative"),
        (lambda: linalg.solve_banded((9.5, 8.5), GENERAL, B), TypeError, "two whole numbers"),
        (lambda: linalg.solve_banded((9,), GENERAL, B), ValueError, "two whole numbers"),
        (lambda: linalg.solveh_banded(POSITIVE, B[1:]), ValueError, "not compatible"),
        (lambda: linalg.solveh_banded(POSITIVE[:0], B), ValueError, "a row for its diagonal"),
        (lambda: linalg.solveh_banded(B, B), ValueError, "`ab` has too few axes"),
        (lambda: linalg.solveh_banded(POSITIVE, 1), ValueError, "`b` has too few axes"),
        (lambda: linalg.cholesky_banded([["a"]]), TypeError, "dtype"),
        (lambda: linalg.cholesky_banded(POSITIVE, tile=0), ValueError, "at least 1"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()
