"""One export of a kernel gives Python's bits at many shapes and layouts.

Run as a module with a library and a kernel's name, it makes the same calls and compares nothing.
That is for a library that AddressSanitizer watches.
"""

import contextlib
import inspect
import itertools
import os
import sys
from pathlib import Path

import numpy as np
import pytest

import triga as tg
from tests.conformance.numpy_cases import FAMILIES, OPERANDS
from tests.conformance.oracle import cases_of
from tests.export.support import Library, StatusError, assert_same_bits, exported, laid_out

SHAPES = [(5, 7), (0, 4), (1, 1), (2, 33), (64, 64), (131, 17), (300, 701)]
LAYOUTS = ["F", "C", "section", "strided", "reversed"]


def periodic(v, u):
    n, m = u.shape
    for i in range(n):
        for j in range(m):
            v[i, j] = np.exp(u[(i + 1) % n, j]) * u[i, j - 1 if j else m - 1] + u[i, j]


def squares(u):
    total = 0.0
    for i, j in tg.parallel(*u.shape):
        total += u[i, j] ** 2
    return total


def relax(v, u, steps):
    for _ in range(steps):
        v[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
        u, v = v, u
    return u


def until_small(u):
    turns = 0
    while u.size and np.abs(u).max() > 0.01:
        u *= 0.5
        turns += 1
    return turns


def product(u, x):
    return u @ x


def centred(u, x):
    u -= u.mean(axis=0) * x if len(u) else x


def counted(u):
    counts = np.zeros(10, np.int64)
    for i, j in tg.parallel(*u.shape):
        counts[int(u[i, j] * 10)] += 1
    return counts, np.cumsum(counts)


def selected(u):
    return np.sort(u[u > 0.7])


def windows(x):
    out = np.zeros(len(x))
    for i in tg.parallel(len(x)):
        out[i] = x[i : i + 3].max()
    return out


def recurrence(u, x):
    for i in range(1, len(u)):
        u[i] += x * u[i - 1]


def column_sums(u):
    return u.astype(np.float32).sum(axis=0)


def softmax(u):
    e = np.exp(u - 0.5)
    return e / e.sum(axis=1)[:, None]


def running(u):
    return np.cumsum(np.sin(u))


SUMMING = [squares, product, centred, column_sums, softmax, running]
OTHERS = [periodic, relax, until_small, counted, selected, windows, recurrence]
KERNELS = SUMMING + OTHERS


def arguments(function, shape, layout):
    rng = np.random.default_rng(0)
    given = {"u": rng.random(shape), "v": rng.random(shape), "x": rng.random(shape[1]), "steps": 3}
    return [laid_out(given[name], layout) for name in inspect.signature(function).parameters]


def assert_bits_everywhere(function, folder, device, quick):
    example = {function: tuple(arguments(function, (4, 6), "C"))}
    call = getattr(exported(folder, example, device, quick=quick), function.__name__)
    kernel = tg.kernel(function)
    for shape, layout in itertools.product(SHAPES, LAYOUTS):
        assert_same_bits(call, kernel, lambda: arguments(function, shape, layout))  # noqa: B023


@pytest.mark.slow_on_pocl
@pytest.mark.parametrize(
    "function", [squares, *(pytest.param(each, marks=pytest.mark.slow) for each in KERNELS[1:])]
)
def test_every_shape_and_layout_has_pythons_bits(destination, function, tmp_path):
    assert_bits_everywhere(function, tmp_path, destination, quick=False)


@pytest.mark.slow
@pytest.mark.parametrize("function", OTHERS)
def test_with_no_sum_of_floats_the_general_code_has_them_too(destination, function, tmp_path):
    assert_bits_everywhere(function, tmp_path, destination, quick=True)


@pytest.mark.slow_on_pocl
def test_general_code_keeps_long_float32_sums_in_double_precision(destination, tmp_path):
    def histogram(bins, places, weight):
        for i in tg.parallel(len(places)):
            bins[places[i]] += weight

    weight, places = np.float32(0.1), np.arange(300_000) % 3
    example = np.zeros(3, np.float32), places[:9], weight
    call = exported(tmp_path, {histogram: example}, destination).histogram
    for bins in (np.ones(3, np.float32), np.ones(6, np.float32)[::-2]):
        call(bins, places, weight)
        assert bins == pytest.approx([10_001] * 3, rel=1e-7)
    call(many := np.ones(10**5, np.float32), np.array([0, 10**5 - 1, 0]), np.float32(2))
    assert (many[0], many[-1], many.sum()) == (5, 3, 10**5 + 6)


def flat_sum(a, n, m):
    total = 0.0
    for j in range(1, m):
        for i in range(n):
            a[i + n * j] *= 2
            total += a[i + n * j]
    return total


def flat_recurrence(a, n, m):
    for j in range(1, m):
        for i in range(n):
            a[i + n * j] += a[i + n * (j - 1)]


def flat_rows_that_meet(a, n, m):
    for j in range(m - 1):
        for i in range(n + 1):
            a[i + n * j] = 2 * a[i + n * j] + j


@pytest.mark.slow
@pytest.mark.parametrize("function", [flat_sum, flat_recurrence, flat_rows_that_meet])
def test_flat_indices_are_analysed_for_any_length_of_row(function, tmp_path):
    call = getattr(
        exported(tmp_path, {function: (np.zeros(24), 4, 6)}, quick=False), function.__name__
    )
    kernel, values = tg.kernel(function), np.random.default_rng(0).random(300 * 701)
    for n, m in SHAPES:
        assert_same_bits(call, kernel, lambda: [values[: n * m].copy(), n, m])  # noqa: B023


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.slow
@pytest.mark.parametrize("case", cases_of(FAMILIES, 1))
def test_numpys_functions_have_pythons_bits(case, tmp_path):
    operands = tuple(OPERANDS[name] for name in inspect.signature(case).parameters)
    call = exported(tmp_path, {("case", case): operands}).case
    assert_same_bits(call, tg.kernel(case), lambda: [laid_out(each, "C") for each in operands])


@pytest.mark.slow(but={"function": [periodic]})
@pytest.mark.parametrize("function", KERNELS)
def test_address_sanitizer_finds_nothing(function, tools, tmp_path, monkeypatch, pytestconfig):
    sanitizer = tools("cc", "-print-file-name=libasan.so").strip()
    if not Path(sanitizer).is_absolute():
        pytest.skip("the C compiler has no AddressSanitizer")
    monkeypatch.setenv("TRIGA_CC", "cc -fsanitize=address")
    example, quick = tuple(arguments(function, (4, 6), "C")), not pytestconfig.getoption("--slow")
    library = tg.export("watched", {function: example}, tmp_path, quick=quick)
    env = os.environ | {"LD_PRELOAD": sanitizer, "ASAN_OPTIONS": "detect_leaks=0"}
    tools(
        sys.executable,
        "-m",
        "tests.export.test_conformance",
        library,
        function.__name__,
        env=env,
        cwd=pytestconfig.rootpath,
    )


if __name__ == "__main__":
    function, call = globals()[sys.argv[2]], getattr(Library(Path(sys.argv[1])), sys.argv[2])
    for shape, layout in itertools.product(SHAPES, LAYOUTS):
        given = arguments(function, shape, layout)
        call(*given)
        for wrong in (given[0][1:], given[0][..., :-1], given[-1]):  # too short, or overlapping
            with contextlib.suppress(StatusError):
                call(wrong if np.ndim(wrong) else given[1], *given[1:])
