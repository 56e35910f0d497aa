"""One library on each device: where its arrays live, and what a failure leaves behind."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import triga as tg
from tests.conformance.oracle import line_of, whole_numbers
from tests.export.support import (
    BAD_ARGUMENT,
    KERNEL_ERROR,
    OUT_OF_MEMORY,
    Descriptor,
    StatusError,
    assert_same_bits,
    exported,
    flat,
    laid_out,
)


@tg.kernel
def shift(out, u, by):
    for i, j in tg.parallel(*out.shape):
        out[i, j] = u[i, j] + by


@tg.kernel
def gather(x, places):
    total = 0.0
    for i in tg.parallel(len(places)):
        total += x[places[i]]
    return total


@tg.kernel
def spread(x, steps):
    for _ in range(steps):
        x[1:] += x[:-1] / 1024
    return np.repeat(x, np.where(x > 0, steps, 0))


@pytest.fixture(scope="module")
def library(destination, tmp_path_factory):
    u, x = np.zeros((100, 100)), np.zeros(100)
    kernels = {shift: (u.copy(), u, 1.0), gather: (x, np.zeros(100, np.int32)), spread: (x, 1)}
    return exported(tmp_path_factory.mktemp("library"), kernels, destination)


@pytest.fixture
def on_gpu(destination):
    if destination == "cpu":
        pytest.skip("the CPU has no memory of its own")


def failure(function, *args, **keywords):
    with pytest.raises(StatusError) as caught:
        function(*args, **keywords)
    return caught.value.status, str(caught.value)


@pytest.mark.parametrize("layout", ["C", "F", "section", "strided", "reversed"])
def test_any_size_and_layout_is_served_and_nothing_beside_it_is_touched(library, layout):
    for shape in [(0, 3), (1, 1), (5, 7), (130, 67)]:
        u = whole_numbers(shape)
        out = laid_out(np.zeros(shape), layout)
        whole = out.base
        library.shift(out, laid_out(u, layout), 0.5)
        assert np.array_equal(out, u + 0.5)
        assert (whole == 1).sum() == whole.size - out.size


def test_arguments_may_overlap(library):
    u = whole_numbers((6, 9))
    expected = u + 1
    library.shift(u, u, 1.0)
    expected[:, ::3] = expected[:, 1::3] + 1
    library.shift(u[:, ::3], u[:, 1::3], 1.0)
    expected[:3] = expected[3:][::-1] + 1
    library.shift(u[:3], u[3:][::-1], 1.0)
    assert np.array_equal(u, expected)


def test_a_race_through_an_overlap_is_an_error(library):
    u = whole_numbers((6, 9))
    status, message = failure(library.shift, u[1:], u[:-1], 1.0)
    assert status == KERNEL_ERROR
    assert "depend on each other" in message
    assert line_of(shift, "+ by") in message


def test_a_bad_index_has_pythons_message_and_the_next_call_works(library):
    x, places = np.arange(5.0), np.array([1, 4, 7], np.int32)
    with pytest.raises(IndexError) as caught:
        gather(x, places)
    assert failure(library.gather, x, places) == (KERNEL_ERROR, f"IndexError: {caught.value}")
    assert library.gather(x, places[:2]) == [5.0]


def test_bad_arrays_are_refused_before_anything_runs(library):
    out, u = np.zeros((3, 3)), np.ones((3, 3))
    null, negative, odd = (Descriptor.of(u) for _ in range(3))
    null.data, negative.shape[0], odd.strides[0] = None, -1, 12
    repeating = np.lib.stride_tricks.as_strided(out, strides=(0, 8))
    for args, cause in [
        ((out, u.astype(np.float32)), "`u` must hold float64 on 2 axes, not float32 on 2"),
        ((out, u[0]), "not float64 on 1"),
        ((out, null), "`u` is a null pointer"),
        ((out, negative), "impossible length"),
        ((out, odd), "no multiple of 8 bytes"),
        ((out, Descriptor()), "no valid type"),
        ((repeating, u), "several indices to one element"),
    ]:
        status, message = failure(library.shift, *args, 1.0)
        assert status == BAD_ARGUMENT
        assert cause in message
        assert "in kernel `shift`" in message
    assert not out.any()


@pytest.mark.slow_on_pocl
@pytest.mark.parametrize("steps", [0, 3, 400])
def test_a_result_whose_size_the_data_tell_is_tried_again_from_the_start(library, steps):
    x = whole_numbers(700)
    assert_same_bits(library.spread, spread, lambda: (laid_out(x, "strided"), steps))


@pytest.mark.slow_on_pocl
def test_a_result_goes_into_an_array_of_its_shape_only(library):
    out = np.zeros(8)[::2]
    library.spread(np.array([-9.0, 2048.0, -9.0]), 4, into=[out])
    assert (out > 2000).all()
    status, message = failure(library.spread, np.ones(3), 1, into=[out])
    assert (status, "has length 3" in message) == (BAD_ARGUMENT, True)


def test_exhausted_memory_is_a_status(library, destination):
    if destination == "cpu":  # which would have to save all of it, in case of a second try
        vast = Descriptor.of(np.ones(1))
        vast.shape[0] = 2**44
        status, message = failure(library.spread, vast, 1)
    else:
        wide = Descriptor.of(np.ones((2, 2)))
        wide.strides[0] = 2**46
        status, message = failure(library.enter, wide)
    assert (status, message.partition(":")[0]) == (OUT_OF_MEMORY, "MemoryError")
    assert library.gather(np.ones(3), np.zeros(4, np.int32)) == [4.0]


def test_threads_share_a_library_and_each_has_its_own_message(library):
    def work(number):
        x = np.full(number + 1, float(number))
        for _ in range(20):
            assert library.gather(x, np.zeros(50_000, np.int32)) == [50_000.0 * number]
            _, message = failure(library.gather, x, np.array([100 + number], np.int32))
            assert f"index {100 + number} is out of range" in message

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_an_entered_array_stays_on_the_device_until_it_is_asked_for(library, on_gpu):
    u, out = np.ones((6, 8), order="F"), np.zeros((6, 8), order="F")
    library.enter(u)
    library.enter(out)
    u[...] = 5
    library.update_device(u[2])
    library.shift(out[1:-1, ::2], u[1:-1, ::2], 1.0)
    assert not out.any()
    library.update_host(out[2:4, 2:])
    expected = np.zeros((6, 8))
    expected[2:4, 2::2] = [[6], [2]]
    assert np.array_equal(out, expected)
    library.exit(u)
    library.exit(out)
    expected[1:-1, ::2] = [[2], [6], [2], [2]]
    assert np.array_equal(out, expected)
    assert (u == 5).all(), "no kernel changed it, so it is not copied back"


def test_entries_are_counted_and_must_cover_an_argument(library, on_gpu):
    u = np.zeros((6, 8), order="F")
    assert "has not been entered" in failure(library.update_host, u)[1]
    library.enter(u[:3])
    library.enter(u[:3])
    assert "only a part of `out`" in failure(library.shift, u, np.ones((6, 8)), 1.0)[1]
    library.shift(u[3:], u[:3], 1.0)  # whose elements only lie between the entered ones
    library.shift(u[:3], u[3:], 1.0)
    library.exit(u[:3])
    assert np.array_equal(u[:, 0], [0, 0, 0, 1, 1, 1])
    library.exit(u[:3])
    assert np.array_equal(u[:, 0], [2, 2, 2, 1, 1, 1])


def test_an_array_that_is_the_devices_is_used_in_place(library, on_gpu):
    u, found = np.zeros((3, 4)), Descriptor()
    library.enter(u)
    assert library.device_array(u, into=[found]) == [found]
    library.shift(found, found, 2.0)
    assert not u.any()
    library.exit(u)
    assert (u == 2).all()


@pytest.mark.gpu
def test_cudas_own_memory_is_used_on_the_callers_stream(tmp_path):
    cupy = pytest.importorskip("cupy")
    library = exported(tmp_path, {shift: (np.zeros((9, 9)), np.ones((9, 9)), 1.0)}, "cuda")
    set_stream = getattr(library.raw, f"{library.name}_set_stream")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        assert set_stream(ctypes.c_void_p(stream.ptr)) == 0
        u = cupy.zeros((4000, 4000))
        described = Descriptor(u.data.ptr, None, 11, 2, u.shape, u.strides)
        for _ in range(20):
            u *= 2
            library.shift(described, described, 1.0)
        assert (u == 2**20 - 1).all()
        assert set_stream(None) == 0


@tg.kernel
def algebra(a, b):
    return a @ b, np.linalg.solve(a, b), np.linalg.cholesky(a @ a.T), np.fft.rfft(b), np.fft.ifft(b)


@pytest.mark.slow(but={"destination": []})
@pytest.mark.parametrize("has_libraries", [True, False])
def test_library_calls_work_with_the_systems_libraries_or_without(
    destination, has_libraries, tmp_path, monkeypatch
):
    if destination.startswith("opencl"):
        pytest.skip("OpenCL has no libraries")
    for name in [] if has_libraries else ["LAPACK", "CUBLAS", "CUSOLVER", "CUFFT"]:
        monkeypatch.setenv(f"TRIGA_{name}", "")
    rng = np.random.default_rng(0)
    a, b = rng.random((600, 600)) + 30 * np.eye(600), rng.random((600, 520))
    library = exported(tmp_path, {algebra: (a, b)}, destination)
    for order in "CF":
        results = library.algebra(laid_out(a, order), laid_out(b, order))
        for actual, expected in zip(results, algebra.py_func(a, b), strict=True):
            np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float64, np.complex64])
@pytest.mark.parametrize(
    "decomposed",
    [
        lambda a: (np.linalg.qr(a), np.linalg.qr(a, "complete"), np.linalg.qr(a.T, "r")),
        lambda a: (np.linalg.svd(a), np.linalg.svd(a.T, False), np.linalg.svdvals(a)),
        lambda a: (np.linalg.eigh(a[: a.shape[1]]), np.linalg.eigvalsh(a[: a.shape[1]])),
    ],
)
def test_decompositions_have_numpys_signs(decomposed, dtype, tmp_path):
    a = whole_numbers((20, 17), dtype)
    results = exported(tmp_path, {("decomposed", decomposed): (a,)}).decomposed(a)
    tolerance = 1000 * np.finfo(dtype).eps
    for actual, expected in zip(results, flat(decomposed(a)), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)
