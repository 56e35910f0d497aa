"""Work that goes to a library gives what the kernel's own loops would."""

import dataclasses
from unittest import mock

import numpy as np
import pytest

import triga as tg
from tests.backends.stand_ins import as_if_on_cuda
from tests.compiler.support import CUDA, Launch
from tests.conformance.oracle import scheduled
from triga.backends import routines
from triga.vendor import cuda

M, N, K = 70, 66, 68


@pytest.fixture(
    params=[
        "cpu",
        "stand-ins",
        pytest.param("sim", marks=pytest.mark.slow),
        pytest.param("cuda", marks=pytest.mark.gpu),
    ]
)
def requests(request):
    """Runs the test with each kind of library, and lists the names of the routines asked for."""
    names, read = [], routines.read_request

    def note(words):
        names.append(read(words).name)
        return read(words)

    is_real = request.param != "stand-ins"
    with (
        tg.on(request.param) if is_real else as_if_on_cuda(),
        mock.patch.object(routines, "read_request", note),
    ):
        yield names


def random(*shape, dtype=np.float64):
    rng = np.random.default_rng(shape)
    parts = rng.normal(size=(2, *shape))
    return (parts[0] + 1j * parts[1] if np.dtype(dtype).kind == "c" else parts[0]).astype(dtype)


def assert_close(got, wanted):
    tolerance = 200 * np.finfo(got.dtype).eps * abs(np.nan_to_num(wanted)).max()
    np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance)


def update(c, a, b, alpha, beta):
    for i in range(c.shape[0]):
        for j in range(c.shape[1]):
            c[i, j] *= beta
            for k in range(a.shape[1]):
                c[i, j] -= alpha * a[i, k] * b[k, j]


UPDATE = scheduled(update, library=True)


@pytest.mark.parametrize(
    ("dtype", "orders"), [("d", "CCC"), ("d", "FCF"), ("f", "CFC"), ("D", "CCF"), ("F", "FFF")]
)
def test_an_update_in_any_layout(requests, dtype, orders):
    shapes = (M + 3, N + 1), (M, K), (K + 2, N + 2)
    whole, a, b = (random(*s, dtype=dtype).copy(o) for s, o in zip(shapes, orders, strict=True))
    wanted, b = whole.copy(), b[1:-1, 2:]
    wanted[3:, 1:] = 0.5 * wanted[3:, 1:] - 3.0 * a @ b
    UPDATE(whole[3:, 1:], a, b, 3.0, 0.5)
    assert_close(whole, wanted)
    assert requests == ["gemm"]


def test_a_scale_of_zero_keeps_nans(requests):
    c, a, b = np.ones((M, N)), random(M, K), random(K, N)
    a[5, 7] = np.inf
    UPDATE(c, a, b, 0.0, 2.0)
    assert np.isnan(c[5]).all()
    assert (np.delete(c, 5, axis=0) == 2).all()
    assert requests == []


def test_what_blas_cannot_take_stays_in_the_kernel():
    c, a, b = np.zeros((M, N)), random(M, 2 * K), random(K, N)
    for key in np.s_[:, ::2], np.s_[::-1, :K]:
        UPDATE(c, a[key], b, -1.0, 0.0)
        assert_close(c, a[key] @ b)
        assert "gemm" not in UPDATE.explain(c, a[key], b, -1.0, 0.0)


def test_sizes_change_from_call_to_call(requests):
    for n in 64, 65, 80, 81, 3, 90:
        c, a, b = np.zeros((n, n + 1)), random(n, n + 2), random(n + 2, n + 1)
        UPDATE(c, a, b, -1.0, 0.0)
        assert_close(c, a @ b)
    assert len(requests) == 5


def layers(out, x, weights, bias):
    for s, r, i, j in tg.parallel(*out.shape):
        total = 0.0
        for k in range(x.shape[3]):
            total += weights[s, k, j] * x[s, r, i, k]
        out[s, r, i, j] = max(total + bias[j], 0.0)


def test_a_stack_whose_rows_span_two_axes(requests):
    x, weights, bias = random(3, 2, 35, K), random(3, K, N), random(N)
    out = np.full((3, 2, 35, N), np.nan)
    scheduled(layers, library=True)(out, x, weights, bias)
    assert_close(out, np.maximum(x @ weights[:, None] + bias, 0))
    assert requests == ["gemm"]


def steps(u, v, a, limit, stop):
    first = v[0, 0]
    for step in range(100):
        if step == stop:
            raise RuntimeError("stopped")
        if step % 2:
            continue
        for i, j in tg.parallel(*u.shape):
            total = 0.0
            for k in range(step, len(a)):
                total += u[i, k] * a[k, j]
            v[i, j] = total
        u, v = v, u
        if u[0, 0] > limit:
            break
    return first, step


def test_branches_swaps_and_ends_of_a_time_loop(requests):
    kernel, a = scheduled(steps, library=True), np.ones((K, K))
    u, v = np.ones((M, K)), np.full((M, K), 5.0)
    assert kernel(u, v, a, 5000, -1) == (5, 4)
    assert (u == K * (K - 2)).all()
    assert (v == K * (K - 2) * (K - 4)).all()
    assert len(requests) == 3
    u, v = tg.array(np.ones((M, K))), tg.array(np.ones((M, K)))
    with pytest.raises(RuntimeError, match="stopped"):
        kernel(u, v, a, np.inf, 1)
    assert len(requests) == 4


def from_a_row(c, a, b, first):
    row = first[0]
    for i, j in tg.parallel(*c.shape):
        total = 0.0
        for k in range(len(b)):
            total += a[row + i, k] * b[k, j]
        c[i, j] = total


def test_indices_are_checked_before_the_call(requests):
    c, a, b = np.zeros((M, N)), random(M + 2, K), random(K, N)
    kernel = scheduled(from_a_row, library=True)
    with pytest.raises(IndexError, match="out of range for `a`"):
        kernel(c, a, b, np.array([3]))
    assert requests == []
    kernel(c, a, b, np.array([2]))
    assert_close(c, a[2:] @ b)
    assert requests == ["gemm"]


def test_a_recording(requests):
    a, b, c = random(M, K), random(K, N), tg.zeros((M, N))
    given = tg.array(a), tg.array(b)
    with tg.record() as recording:
        UPDATE(c, *given, -1.0, 1.0)
    c[...] = 0
    recording.replay(5)
    assert_close(c.numpy(), 5 * a @ b)


def factorise(a, b):
    positive = a @ a.conj().swapaxes(1, 2)
    return np.linalg.solve(a, b), np.linalg.cholesky(positive), np.linalg.slogdet(a).sign


FACTORISE = tg.kernel(factorise)


@pytest.mark.parametrize("dtype", ["D", pytest.param("d", marks=pytest.mark.slow)])
def test_factorisations(requests, dtype):
    a, b = random(2, 40, 40, dtype=dtype) + 20 * np.eye(40)[::-1], random(40, 3, dtype=dtype)
    for got, wanted in zip(FACTORISE(a, b), factorise(a, b), strict=True):
        assert_close(got, wanted)
    assert requests == ["gesv", "potrf", "getrf"]
    a[1, 7] = 0
    with pytest.raises(np.linalg.LinAlgError, match="Singular"):
        FACTORISE(a, b)
    assert requests[3:] == ["gesv"]


def test_a_matrix_that_is_not_positive_definite(requests):
    a = np.eye(50)
    a[30, 30] = -1
    with pytest.raises(np.linalg.LinAlgError, match="not positive definite"):
        tg.kernel(lambda a: np.linalg.cholesky(a))(a)
    assert requests == ["potrf"]


def there_and_back(a):
    return np.fft.irfftn(1j * np.fft.rfftn(a), a.shape, (0, 1, 2)), np.fft.ifft(a, axis=1)


THERE_AND_BACK = tg.kernel(there_and_back)


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((6, 20, 18), "d"),
        pytest.param((19, 40, 3), "f", marks=pytest.mark.slow),
        pytest.param((30, 41, 67), "d", marks=pytest.mark.slow),
    ],
)
def test_fourier_transforms(requests, shape, dtype, request):
    if request.node.get_closest_marker("gpu") and not cuda.bindings("cufft"):
        pytest.skip("cuFFT is not installed")
    a = random(*shape, dtype=dtype)
    for got, wanted in zip(THERE_AND_BACK(a), there_and_back(a), strict=True):
        assert_close(got, wanted)
    assert requests == ["rfft", "fft", "ifft", "irfft", "ifft"]


def test_symmetric_and_thin_products(requests):
    def products(a, b):
        return a @ a.T, a.T @ a, a[:9] @ b

    a, b = random(150, 470), random(470, 2300)
    for got, wanted in zip(scheduled(products, library=True)(a, b), products(a, b), strict=True):
        assert_close(got, wanted)
    assert requests == ["gemm"] * 3


def test_no_call_follows_a_launch_that_failed(requests):
    @tg.kernel
    def spoil(a, index):
        a[index[0], 0] = 1

    def multiply(c, a):
        for i, j in tg.parallel(*c.shape):
            for k in range(len(a)):
                c[i, j] += a[i, k] * a[k, j]

    kernel, a, c = scheduled(multiply, library=True), tg.zeros((K, K)), tg.zeros((K, K))
    kernel(c, a)
    tg.wait()

    def fail():
        spoil(a, tg.array([K]))
        kernel(c, a)
        tg.wait()

    with pytest.raises(IndexError):
        fail()
    assert requests == ["gemm"]


def test_only_large_products_go_to_a_library_and_only_if_allowed():
    def explain(n, **options):
        a = np.zeros((n, n))
        return tg.kernel(update, **options).explain(a.copy(), a, a, 1.0, 1.0)

    assert "gemm" in explain(600)
    assert "gemm" not in explain(200) + explain(600, libraries=False)


def test_cuda_compiles_a_request_or_does_without(nvrtc):
    a = np.zeros((2000, 2000))
    launch = Launch(update, a.copy(), a, a, 1.0, 1.0)
    launch.analysis = dataclasses.replace(
        launch.analysis, variant=launch.analysis.variant._replace(alignments=(16,) * 3)
    )
    having, lacking = (
        dataclasses.replace(CUDA, has_routine=lambda name, has=has: has) for has in (True, False)
    )
    assert "gemm" in launch.explain(having)
    assert "in local memory" in launch.explain(lacking)
    nvrtc(launch.source(having))


def test_a_missing_library_is_no_error():
    with mock.patch("importlib.import_module", side_effect=ImportError):
        assert cuda.bindings.__wrapped__("cublas") is None
