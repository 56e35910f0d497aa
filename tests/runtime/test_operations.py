"""NumPy's operations on `tg.Array`s: each program runs on NumPy's arrays and on ours."""

import numpy as np
import pytest
from scipy import special

import triga as tg
from tests.conformance.oracle import whole_numbers

pytestmark = pytest.mark.slow_on_pocl


def operators(a, b, k):
    return a + b, 2 - a, a**2, (k > 0) & (a != 1), divmod(k, 4), -k // np.int8(3), b * [1, 2, 3, 4]


def in_place(a, b, k):
    alias = a
    alias *= b
    a[1:] += a[:-1]
    a[0, 0] += 1
    k <<= 1


def numbers(a, b, k):
    total = before = a.sum()
    total += a[1, 1]
    return total, before, max(b[0], b[1]), a[np.argmax(b[:3])], f"{total:.1f}", range(k[0, 0])


def ufuncs(a, b, k):
    np.negative(b, out=a, where=k > 0)
    np.add.at(b, [0, 0, 2], 1)
    return np.maximum.reduce(a), np.add.outer(b, b), np.add(k, 1, dtype=float), special.erf(b)


def reductions(a, b, k):
    np.sum(a, axis=0, out=b)
    return a.min(1), k.sum(axis=-1, keepdims=True), np.std(a, axis=0, ddof=1), k.any(), k.mean()


def products(a, b, k):
    return a @ b, b @ b, np.ones((2, 3)) @ a, np.dot(a, k.T), a[:, None] @ k.T


def functions(a, b, k):
    b.sort()
    joined = np.concatenate([a, np.ones((1, 4))]), np.roll(a, 1, 0), np.histogram(a, 3)
    return *joined, np.where(k > 0, a, 0), a.clip(0, 2), k.astype(float), np.allclose(a, a)


def masks(a, b, k):
    a[k > 0] = 7
    a[a < 0] *= 2
    return a[k < 0], a[1:, b > 0]


def index_arrays(a, b, k):
    a[[2, 0], 1:] = b[1:]
    return b[abs(k) % 4], a[-1, [0, 3]], a[None, ..., [1, -1]], b[[]]


def views(a, b, k):
    np.moveaxis(a[None], 0, -1).squeeze()[0] = 1
    np.flip(a, 1).transpose(1, 0)[0] = 2
    np.atleast_2d(b)[0, 1] = 3
    np.ravel(k)[5] = 4
    k.T.ravel()[0] = k.flatten()[1] = k.T.reshape(6, 2)[2] = 5
    np.array_split(a, 3, axis=1)[1][1] = np.split(b, [-1])[1][0] = 6
    return np.zeros_like(k), np.full_like(a, b), np.shape(a), np.result_type(b, k)


def complex_parts(a, b, k):
    z = a + 1j * b
    z.imag[1:] = k[1:]
    return z, z.real, np.imag(z) * 2


PROGRAMS = [operators, in_place, numbers, ufuncs, reductions, products, functions, masks]
PROGRAMS += [index_arrays, views, complex_parts]


def assert_alike(actual, expected):
    if isinstance(expected, tuple):
        for pair in zip(actual, expected, strict=True):
            assert_alike(*pair)
    elif isinstance(expected, np.ndarray | np.generic):
        assert isinstance(actual, tg.Array)
        np.testing.assert_allclose(actual.numpy(), expected, rtol=1e-6, strict=True)
    else:
        assert actual == expected


def check(program):
    theirs = (
        whole_numbers((3, 4)),
        np.float32([3, -1, 4, 2]),
        whole_numbers((3, 4), np.int32, seed=1),
    )
    ours = tuple(map(tg.array, theirs))
    assert_alike((program(*ours), ours), (program(*theirs), theirs))


@pytest.mark.parametrize("program", PROGRAMS)
def test_programs_in_the_debugger(program):
    with tg.on("debug"):
        check(program)


@pytest.mark.slow(but={"compiled_device": ["cpu"], "program": [in_place, numbers, masks]})
@pytest.mark.parametrize("program", PROGRAMS)
def test_programs(compiled_device, program):
    check(program)


def test_nothing_waits_or_leaves_the_device():
    a, total = tg.full((5, 3), 2.0), tg.zeros(())
    with tg.on("sim"):
        with tg.record() as step:  # in which a wait would raise
            a *= a[0]
            total += a.sum()
        step.replay(2)
    assert float(total) == 15 * (4 + 16)


def test_a_reduction_gives_a_read_only_element():
    total = tg.zeros(3).sum()
    with pytest.raises(ValueError, match="element"):
        np.add(total, 1, out=total)
    assert str(total) == "0.0"
    assert {total: 1}[total] == 1


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda a: a + a.T, ValueError, "broadcast"),
        (lambda a: np.add(a, a, out=a[0]), ValueError, "shape"),
        (lambda a: a.__iadd__(1j), TypeError, "cast"),
        (lambda a: a & a, TypeError, "bitwise_and"),
        (lambda a: a + "1", TypeError, "unsupported operand"),
        (lambda a: a @ a, ValueError, "no matrix product"),
        (lambda a: a.sum(2), np.exceptions.AxisError, "out of bounds"),
        (lambda a: a[:0].max(), ValueError, "zero-size"),
        (lambda a: a[[0.5]], IndexError, "float64"),
        (lambda a: a[[0], 3], IndexError, "out of bounds"),
        (lambda a: np.roots(a[0]), TypeError, "cannot do this `roots`"),
        (lambda a: special.zetac(a), TypeError, "cannot do this `zetac`"),
    ],
)
def test_errors_come_at_once(call, error, text):
    with pytest.raises(error, match=text):
        call(tg.zeros((2, 3)))
