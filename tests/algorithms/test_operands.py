"""What every algorithm takes and gives, on which devices, and what it refuses."""

import numpy as np
import pytest

import triga as tg
from tests.algorithms.support import assert_identical, small_integers
from tests.conftest import need_device
from triga import algorithms
from triga.algorithms import (
    argsort,
    count_primes,
    histogram,
    largest_prime,
    matmul,
    reduce,
    scan,
    sort,
)


def check_all(length, wrap=np.asarray, primes_below_200=46):
    keys, square = small_integers(length, "f4"), small_integers((5, 5), "f4")
    a, m = wrap(keys), wrap(square)
    pairs = [
        (reduce(a), keys.sum()),
        (reduce(a, np.maximum), keys.max()),
        (scan(a), keys.cumsum()),
        (histogram(a, 9, (-4, 5)), np.histogram(keys, 9, (-4, 5))[0]),
        (argsort(a), np.argsort(keys, kind="stable")),
        (sort(a, method="bitonic"), np.sort(keys)),
        (matmul(m, square), square @ square),
    ]
    for actual, expected in pairs:
        assert isinstance(actual, tg.Array) == isinstance(a, tg.Array)
        assert_identical(np.asarray(actual), np.asarray(expected))
    assert_identical(np.asarray(a), small_integers(length, "f4"))
    assert (count_primes(200), largest_prime(200)) == (primes_below_200, 199)


@pytest.mark.slow_on_pocl
@pytest.mark.parametrize("name", ["cpu", "sim", "opencl"])
def test_arrays_that_stay_on_their_devices(name, pytestconfig):
    with tg.on(need_device(name, pytestconfig)):
        check_all(40_009, tg.array)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("spec", ["cpu+sim", pytest.param("cuda+cuda", marks=pytest.mark.gpu)])
def test_several_devices(spec):
    with tg.on(spec, shares=[1, 2]):
        check_all(40_009, tg.array)


def test_a_scan_and_a_sort_on_opencl(pytestconfig):
    keys = small_integers(40_009, "f4")
    with tg.on(need_device("opencl", pytestconfig)):
        assert_identical(scan(keys), keys.cumsum())
        assert_identical(sort(keys), np.sort(keys))


def test_in_the_interpreter():
    with tg.on("debug"):
        check_all(101)


@pytest.mark.slow
def test_the_kernels_for_gpus_have_no_races(as_a_gpu, monkeypatch):
    # Three of the sieve's 480 groups are enough. Beside the wheel's primes they find 13.
    monkeypatch.setattr(algorithms.primes, "SPOKES", np.array([1, 13, 169], np.int16))
    with tg.on("debug"):
        check_all(1031, primes_below_200=6)


def test_calls_that_do_not_wait_can_be_recorded(as_a_gpu):
    a = tg.array(small_integers(5003, "f4"))
    with tg.on("sim"), tg.record() as recording:
        results = reduce(scan(a)), argsort(a), histogram(a, 9, (-4, 5))
    a[...] = keys = -a.numpy()
    recording.replay(2)
    assert_identical(results[0].numpy()[()], keys.cumsum().sum())
    assert_identical(results[1].numpy(), np.argsort(keys, kind="stable"))
    assert_identical(results[2].numpy(), np.histogram(keys, 9, (-4, 5))[0])


def test_lists_views_and_other_byte_orders():
    grid = small_integers((6, 8), "f4")
    assert_identical(scan(grid.T), grid.T.cumsum())
    assert_identical(scan(tg.array(grid)[:, ::2]).numpy(), grid[:, ::2].cumsum())
    assert_identical(sort(grid[0].astype(">f4")), np.sort(grid[0]))
    assert reduce(np.float32(3)) == reduce([np.float32(1), np.float32(2)]) == 3


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: reduce([1], "mean"), ValueError, '"sum", "min", "max" or a function'),
        (lambda: reduce([], "min"), ValueError, "is empty"),
        (lambda: reduce([], max), ValueError, "is empty"),
        (lambda: reduce([1j], "max"), TypeError, "complex128"),
        (lambda: reduce(["a"]), TypeError, "must be of bools, integers"),
        (lambda: reduce(np.ma.array([1])), TypeError, "masked"),
        (lambda: scan([0.5], dtype=int), TypeError, "cannot be combined in int64"),
        (lambda: scan(np.zeros(1, np.longdouble)), TypeError, "up to 64 bits"),
        (lambda: histogram([1], 0), ValueError, "at least 1"),
        (lambda: histogram([1], [0, 1]), TypeError, "`bins` must be an integer"),
        (lambda: histogram([1], 2, (1, 0)), ValueError, "max must be larger"),
        (lambda: histogram([1], 2, (0, np.inf)), ValueError, "not finite"),
        (lambda: sort([[1]]), ValueError, "must be a vector"),
        (lambda: argsort([1], method="quick"), ValueError, '"radix" or "bitonic"'),
        (lambda: matmul([[1, 2]], [[1, 2]]), ValueError, "no matrix product"),
        (lambda: matmul(2, [1]), ValueError, "no matrix product"),
        (lambda: count_primes(1e6), TypeError, "`limit` must be an integer"),
        (lambda: count_primes(2**60), ValueError, "at most"),
        (lambda: largest_prime(2), ValueError, "no prime below 2"),
    ],
)
def test_bad_input(call, error, words):
    with pytest.raises(error, match=words):
        call()
