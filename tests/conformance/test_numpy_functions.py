"""The library of NumPy's functions, against NumPy: in plain Python, and compiled."""

import functools
import inspect

import numpy as np
import pytest

import triga as tg
from tests.conformance import numpy_cases
from tests.conformance.numpy_cases import FAMILIES, FAULTS, OPERANDS
from tests.conformance.oracle import ODD, cases_of, check, whole_numbers
from triga.language.arrays import implementation_of

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def operands_of(case):
    return [OPERANDS[name] for name in inspect.signature(case).parameters]


def assert_alike(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, tuple):
        for pair in zip(actual, expected, strict=True):
            assert_alike(*pair)
        return
    is_single = np.result_type(expected) in (np.float32, np.complex64)
    tolerance = 2e-6 if is_single else 1e-12
    np.testing.assert_allclose(actual, expected, tolerance, tolerance, strict=True)


def error_of(case):
    try:
        case(*operands_of(case))
    except Exception as error:
        return type(error)
    return None


class Library:
    """Stands for the module `numpy`, with the library's functions in place of its own."""

    def __getattr__(self, name):
        own, written = getattr(np, name), implementation_of(f"numpy.{name}")
        if isinstance(own, np.ufunc):
            return Ufunc(own)
        if written and not callable(own):
            return type("Subscripted", (), {"__getitem__": staticmethod(written)})()
        return written or own


class Ufunc(functools.partial):
    def __getattr__(self, name):
        return functools.partial(implementation_of(f"ufunc.{name}"), self.func)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_library_in_plain_python(family, monkeypatch):
    expected = [case(*operands_of(case)) for case in FAMILIES[family]]
    monkeypatch.setattr(numpy_cases, "np", Library())
    for case, answer in zip(FAMILIES[family], expected, strict=True):
        assert_alike(case(*operands_of(case)), answer)


def test_the_library_raises_what_numpy_does(monkeypatch):
    expected = [error_of(case) for case in FAULTS]
    monkeypatch.setattr(numpy_cases, "np", Library())
    assert all(expected)
    assert [error_of(case) for case in FAULTS] == expected


@pytest.mark.slow(but={"compiled_device": ["cpu"]})
@pytest.mark.parametrize("case", cases_of(FAMILIES, 6))
def test_compiled(case, compiled_device):
    assert_alike(tg.kernel(case)(*operands_of(case)), case(*operands_of(case)))


@pytest.mark.slow(but={"compiled_device": ["cpu"]})
@pytest.mark.parametrize("case", cases_of({"faults": FAULTS}, 8))
def test_compiled_faults(case, compiled_device):
    with pytest.raises(error_of(case)):
        tg.kernel(case)(*operands_of(case))


def of_small_arrays(v, m):
    return (
        *np.roll(v, 1), *np.cumsum(v), *np.diff(v), *np.pad(v, 1, "edge"), *np.gradient(v),
        *np.hstack((v, m[0])), *np.tile(v[:2], 2), *np.repeat(v[:2], 2), *np.flip(v),
        *np.triu(m).mean(axis=0), *np.convolve(v, m[0]), *np.linspace(v[0], v[1], 3),
        *m.argmin(axis=1), *np.cumprod(m, axis=0)[-1], *np.add.outer(v, v)[1], *np.diag(v)[1],
        v.var(), np.argmax(v), np.ptp(m), np.trace(m), np.polyval(v, 2), np.trapezoid(v),
        np.average(v, weights=(1, 2, 1, 4)), np.allclose(v, 1), np.nanmax(v), *v.clip(0, 2),
    )  # fmt: skip


@tg.kernel
def checksums(out, v, m):
    for i in tg.parallel(len(out)):
        out[i] = sum([(n + 1) * x for n, x in enumerate(of_small_arrays(v[i], m[i]))])


@pytest.mark.slow(but={"compiled_device": ["cpu"]})
def test_small_arrays_in_a_parallel_loop_end_in_registers(compiled_device):
    args = np.zeros(ODD), whole_numbers((ODD, 4)), whole_numbers((ODD, 4, 3))
    check(checksums, *args, rtol=1e-13)
    code = checksums.ir(*args, after="reshape")
    assert "array" not in code
    assert code.count("parallel") == 1


@pytest.mark.slow_on_pocl
def test_long_searches_and_running_totals(compiled_device):
    def long(a):
        return a.argmax(), np.argmin(a[:-9]), np.cumsum(a[:-9]), np.maximum.accumulate(a)

    a = whole_numbers(300_000)
    a[-5] = np.nan
    assert_alike(tg.kernel(long)(a), long(a))


def test_squeeze_follows_the_shapes_of_each_call():
    squeezed = tg.kernel(lambda a: a[1:].squeeze() + 1)
    for shape in (100, 1), (2, 100), (90, 80), (200, 1):
        assert_alike(squeezed(np.ones(shape)), squeezed.py_func(np.ones(shape)))

    filled = tg.kernel(lambda n: np.ones((2, n)).squeeze())
    assert filled(3).shape == (2, 3)
    with pytest.raises(ValueError, match="`squeeze` drops an axis of length 1 only if"):
        filled(1)


def test_a_length_made_from_floats_is_known_before_the_launch(compiled_device):
    centred = tg.kernel(lambda a, n: np.arange(-n / 2, n / 2) * a + a[int(n / 2)])
    for n in 100, 101, 1, 300, 77, 78:
        assert_alike(centred(np.arange(n), n), centred.py_func(np.arange(n), n))
    assert "found on the device" not in centred.explain(np.arange(100), 100)
    times = tg.kernel(lambda end, dt: np.arange(0, end, dt)[: int(np.log2(end) / dt)])
    for end, dt in (10.0, 0.1), (10.0, 0.3), (3.3, 0.01), (1.0, 2.0):
        assert_alike(times(end, dt), times.py_func(end, dt))
    assert "found on the device" not in times.explain(10.0, 0.1)
    with pytest.raises(ValueError, match="NaN"):
        times(np.nan, 0.1)
