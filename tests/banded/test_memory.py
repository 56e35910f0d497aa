"""Memory follows the band, and a device needs room for only a few panels."""

import tracemalloc

import numpy as np
import pytest

import triga as tg
from tests.banded.test_results import check_general, check_positive
from triga import linalg

CALLS = {
    "solve_banded": lambda ab, b: linalg.solve_banded((len(ab) // 2, len(ab) // 2), ab, b),
    "solveh_banded": lambda ab, b: linalg.solveh_banded(ab, b),
    "cholesky_banded": lambda ab, b: linalg.cholesky_banded(ab),
}


def system(name, n, rows):
    ab = np.ones((rows, n))
    ab[rows // 2 if name == "solve_banded" else -1] = 3 * rows
    return ab, np.ones(n)


@pytest.mark.parametrize("name", CALLS)
def test_a_device_holds_a_few_times_the_band(name):
    for n in 500, 2000:
        ab, b = system(name, n, 65)
        with tg.on("sim"), tg.trace() as trace:
            CALLS[name](ab, b)
        assert ab.nbytes < trace.peak_bytes < 4 * ab.nbytes
        assert trace.bytes_to_device < 1.2 * ab.nbytes


@pytest.mark.parametrize("name", CALLS)
def test_so_does_the_host(name):
    ab, b = system(name, 40_000, 35)
    CALLS[name](ab, b)
    tracemalloc.start()
    CALLS[name](ab, b)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 0.9 * ab.nbytes < peak < 2 * ab.nbytes


@pytest.mark.parametrize("kind", [np.asarray, tg.array])
@pytest.mark.parametrize(
    "spec",
    [
        "sim",
        "cpu+sim+sim+sim",
        pytest.param("cuda", marks=pytest.mark.gpu),
        pytest.param("cpu+cuda:0+cuda:0", marks=pytest.mark.gpu),
    ],
)
def test_devices_that_are_smaller_than_the_band(spec, kind):
    with tg.on(spec, memory=60_000), tg.trace() as trace:
        check_general(250, 40, 20, kind=kind, sides=20, tile=16)
        check_positive(250, 40, False, kind=kind, sides=20, tile=16)
    assert trace.peak_bytes <= 60_000
    used = {task.device for task in trace.tasks if task.name.startswith("factor")}
    assert len(used) == len(spec.removeprefix("cpu+").split("+"))


def test_panels_shrink_to_fit():
    with tg.on("sim", memory=40_000), tg.trace() as trace:
        check_positive(150, 40, True)
    assert 0 < trace.peak_bytes <= 40_000


def test_a_cap_that_is_too_small_is_refused_before_anything_is_written():
    ab, _ = system("cholesky_banded", 300, 100)
    before = ab.copy()
    with tg.on("sim", memory=2000), pytest.raises(tg.DeviceError, match="room for 2,000"):
        linalg.cholesky_banded(ab, overwrite_ab=True)
    assert (ab == before).all()
