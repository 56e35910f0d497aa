"""Products, `np.linalg` and `np.fft` in the kernel's own code, against NumPy."""

import inspect

import numpy as np
import pytest
from numpy import fft, linalg

import triga as tg
from tests.conformance.oracle import ODD, cases_of, check

pytestmark = pytest.mark.filterwarnings("ignore:Arrays of 2-dimensional vectors")

_rng = np.random.default_rng(0)


def normal(*shape, dtype=np.float64):
    real, imag = _rng.normal(size=(2, *shape))
    return (real + 1j * imag if np.dtype(dtype).kind == "c" else real).astype(dtype)


def positive(a):
    return a @ a.conj().swapaxes(-1, -2) + np.eye(a.shape[-1], dtype=a.dtype)


OPERANDS = {
    "v": normal(11),
    "m": normal(11, 11),
    "z": normal(2, 9, 9, dtype=np.complex128),
    "t": normal(3, 4, 5, dtype=np.float32),
    "stack": normal(20, 3, 3),
    "p": positive(normal(11, 11)),
    "h": positive(normal(2, 9, 9, dtype=np.complex64)),
    "ints": _rng.integers(-9, 9, size=(4, 4)).astype(np.int8),
    "signal": normal(2, 45),
    "n": 5,
}

PRODUCTS = [
    lambda v, t, z: (np.outer(v, t), np.outer(t[0], 2), np.vdot(z, z[::-1]), np.inner(v, v)),
    lambda z, ints, t: (np.vecdot(z, z[0], axis=-2), np.vecdot(ints, ints), np.inner(t, t[0])),
    lambda t, ints: (np.tensordot(t, t[0]), np.tensordot(ints, t, (0, 1)), np.kron(ints, t)),
    lambda stack, v: (np.cross(stack, v[:3]), np.cross(stack, stack[::-1], axis=1)),
    lambda ints, v: np.cross(ints[:3], v[:3], axisa=0, axisc=0),
    lambda m, v: (np.einsum("i,ij,j", v, m, v), np.einsum("ii", m), np.einsum("ii->i", m)),
    lambda z, t: (np.einsum("...ij,...j", z, z[:1, 0]), np.einsum("ijk,ajk,al->li", t, t, t[:, 0])),
    lambda ints: (np.einsum(ints, [0, 1], ints, [1, ...]), np.einsum("ba", ints, dtype=float)),
    lambda ints, m: (linalg.matrix_power(ints, 5), *[linalg.matrix_power(m, k) for k in (0, -2)]),
    lambda m, n: linalg.matrix_power(m, -n),
    lambda v, m: (linalg.multi_dot([v, m, m, v]), linalg.multi_dot((m[:2], m, m))),
]
FACTORISATIONS = [
    lambda m, v: linalg.solve(m, v),
    lambda z, m: (linalg.solve(z[:, None], z[..., :2]), linalg.inv(z), linalg.inv(m[:0, :0])),
    lambda stack, v: (linalg.solve(stack, v[:3]), linalg.inv(stack), linalg.det(stack)),
    lambda m, z, ints: (linalg.det(m), linalg.det(z), linalg.det(ints), linalg.det(m * 0)),
    lambda z, m: (*linalg.slogdet(z), linalg.slogdet(m).sign, *linalg.slogdet(m * 0)),
    lambda p, h: (linalg.cholesky(np.tril(p)), linalg.cholesky(h, upper=True)),
    lambda t, z, ints: (linalg.norm(t), linalg.norm(z, axis=1), linalg.norm(ints, keepdims=True)),
    lambda t, n: (*[linalg.norm(t, p, 0) for p in (0, 1, np.inf, -np.inf)], linalg.norm(t, n, -1)),
    lambda z: tuple([linalg.norm(z, p, (2, 0)) for p in ("fro", 1, -1, np.inf, -np.inf)]),
]


def rebuilt(a, full_matrices=True):
    """What a singular value decomposition promises, whatever the signs of its vectors."""
    u, s, vh = linalg.svd(a, full_matrices)
    k = s.shape[-1]
    return s, u[..., :k] * s[..., None, :] @ vh[..., :k, :], u.conj().mT @ u, vh @ vh.conj().mT


def diagonalised(a, triangle="L"):
    values, vectors = linalg.eigh(a, triangle)
    return values, vectors * values[..., None, :] @ vectors.conj().mT, abs(vectors) ** 2


SPECTRA = [
    lambda m: (*rebuilt(m[:, :7]), *diagonalised(m)),
    lambda z: (*rebuilt(z[:, :4]), *rebuilt(z[:, :, :4], False)),
    lambda v, m: (*rebuilt(np.outer(v, v[:6])), *rebuilt(m * 0), *rebuilt(m[:0])),
    lambda m, t: (*rebuilt(m * 1e200), linalg.svdvals(t), linalg.svdvals(m * 1e-200)),
    lambda z, h: (*diagonalised(z, "U"), linalg.eigvalsh(h)),
    lambda m, z: (*linalg.qr(m[:, :5], "complete"), *linalg.qr(z[:, :4]), linalg.qr(m, "r")),
    lambda m, v: (*linalg.lstsq(m[:, :4], v), *linalg.lstsq(m[:4], m[:4, :2], 1e-9)),
    lambda v, z: (*linalg.lstsq(np.outer(v, v[:3]), v)[:3], linalg.pinv(z[:, :5])),
    lambda m, v: (linalg.matrix_rank(np.outer(v, v)), linalg.cond(m), linalg.cond(m, 1)),
    lambda z: (linalg.norm(z, 2, (2, 0)), linalg.norm(z[0], "nuc"), linalg.norm(z[1], -2)),
    lambda v, m: (np.polyfit(v, m[0], 3), np.polyfit(v, m[:, :2], 1, w=abs(m[1]))),
]
TRANSFORMS = [
    lambda signal: fft.fft(signal),
    lambda z: fft.ifft(z, 32, 1, "ortho"),
    lambda t: fft.rfft2(t, (3, 20), (2, 0)),
    lambda z: (fft.irfft(z), fft.irfft(z, 21, 0, "forward")),
    lambda t: fft.ifftn(t, (2, -1), (0, 2)),
    lambda z: fft.irfftn(z),
    lambda n, t: (fft.fftfreq(n, 0.1), fft.rfftfreq(n), fft.fftshift(t), fft.ifftshift(t, -1)),
]
FAULTS = [
    lambda m: linalg.inv(m * 0),
    lambda m: linalg.cholesky(-m @ m.T),
    lambda stack: linalg.solve(stack * 0, stack),
    lambda m: linalg.det(m[1:]),
    lambda m, v: linalg.solve(m, v[1:]),
    lambda m, v: np.tensordot(m, v[1:], 1),
    lambda m, v: np.einsum("ij,j", m, v[1:]),
    lambda m: np.einsum("ij->k", m),
    lambda m: linalg.norm(m, 3),
    lambda m: linalg.svd(m * np.nan),
    lambda m, v: linalg.lstsq(m, v[1:]),
    lambda v, n: fft.fft(v, n - 5),
]


def operands_of(case):
    return [OPERANDS[name] for name in inspect.signature(case).parameters]


def assert_alike(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, tuple):
        for pair in zip(actual, expected, strict=True):
            assert_alike(*pair)
        return
    steps = 2000 if expected.dtype.char in "dD" else 50
    digit = np.finfo(expected.dtype).eps if expected.dtype.kind in "fc" else 0
    size = np.abs(expected, where=np.isfinite(expected), out=np.zeros(expected.shape))
    np.testing.assert_allclose(
        actual, expected, 0, steps * digit * size.max(initial=0), strict=True
    )


@pytest.mark.slow(but={"compiled_device": ["cpu"]})
@pytest.mark.parametrize(
    "case",
    cases_of(dict(enumerate([PRODUCTS, FACTORISATIONS, TRANSFORMS])), 5)
    + cases_of({"spectra": SPECTRA}, len(SPECTRA)),
)
def test_as_numpy(case, compiled_device):
    actual = tg.kernel(case, libraries=False)(*operands_of(case))
    assert_alike(actual, case(*operands_of(case)))


def test_a_transform_of_a_short_slice():
    m = np.random.default_rng(0).normal(size=(4, 50))
    assert_alike(tg.kernel(lambda m: fft.fft2(m[:, :4]))(m), fft.fft2(m[:, :4]))


def test_the_cross_product_of_plane_vectors():
    """NumPy had it until 2.5."""
    a, b = np.arange(10.0).reshape(5, 2), np.array([2.0, -3.0])
    found = tg.kernel(lambda a, b: np.cross(a, b))(a, b)
    np.testing.assert_array_equal(found, a[:, 0] * b[1] - a[:, 1] * b[0])


@pytest.mark.slow(but={"compiled_device": ["cpu"]})
@pytest.mark.parametrize("case", cases_of({"faults": FAULTS}, 5))
def test_errors_as_numpy(case, compiled_device):
    with pytest.raises(ValueError) as expected:  # noqa: PT011
        case(*operands_of(case))
    with pytest.raises(ValueError) as actual:  # noqa: PT011
        tg.kernel(case)(*operands_of(case))
    assert actual.type is expected.type


@tg.kernel
def for_each_matrix(out, a, b):
    for i in tg.parallel(len(out)):
        x = linalg.solve(a[i], b[i]) + linalg.inv(a[i])[0] * linalg.det(a[i])
        y = np.einsum("ij,j", linalg.cholesky(a[i] @ a[i].T + np.eye(3)), np.cross(x, b[i]))
        out[i] = fft.irfft(fft.rfft(y), 3) / linalg.norm(y)


@pytest.mark.slow(but={"compiled_device": ["cpu"]})
def test_small_matrices_in_a_parallel_loop_end_in_registers(compiled_device):
    args = np.zeros((ODD, 3)), normal(ODD, 3, 3), normal(ODD, 3)
    check(for_each_matrix, *args, rtol=1e-9)
    code = for_each_matrix.ir(*args, after="reshape")
    assert "array" not in code
    assert "temporary" not in code


@pytest.mark.parametrize(
    "case",
    [
        lambda z: (*linalg.eigh(z), *linalg.svd(z[:, :4]), *linalg.qr(z[..., :4], "complete")),
        lambda m: (
            *linalg.svd(m[:, :3], False),
            linalg.svdvals(m),
            linalg.eigvalsh(m),
            *linalg.qr(m[:3]),
        ),
    ],
)
@pytest.mark.slow
def test_on_a_cpu_vectors_have_numpys_signs(case):
    with tg.on("cpu"):
        assert_alike(tg.kernel(case)(*operands_of(case)), case(*operands_of(case)))


@pytest.mark.slow
def test_spectra_in_a_parallel_loop(compiled_device):
    @tg.kernel
    def principal_values(out, a):
        for i in tg.parallel(len(a)):
            out[i] = linalg.eigvalsh(a[i]) + linalg.svdvals(a[i])

    check(principal_values, np.zeros((ODD, 3)), normal(ODD, 3, 3), rtol=1e-12)
