"""Floating-point arithmetic: IEEE 754, in NumPy's types, and never an exception."""

import math

import numpy as np
import pytest

import triga as tg
from tests.conformance.oracle import (
    COMPLEXES,
    FLOATS,
    ODD,
    check,
    check_elementwise,
    combinations,
    edges,
    scheduled,
    whole_numbers,
)

pytestmark = pytest.mark.usefixtures("device")

# OpenCL allows its least exact function, pow, an error of 16 units in the last place.
ULPS = 16


@pytest.mark.parametrize("dtype", FLOATS)
def test_exact_operations_at_the_edges_of_a_type(dtype):
    def operators(x, y):
        return (
            x + y, x - y, x * y, x / y, x % y, x // y, -x, abs(x), x**2, x / 3, x * 0.1, x + 0.0,
            x * 0.0, x - x, x != x, x == y, x != y, x < y, x <= y, not x < y, not x, x and y,
            x or y, min(x, y), max(x, y), np.minimum(x, y) + 0, np.maximum(x, y) + 0, np.sqrt(x),
            np.floor(x), np.ceil(x), np.trunc(x), np.rint(x), np.copysign(1, y), np.fmod(x, y),
            np.sign(x) + 0, np.isnan(x), np.isinf(x), np.isfinite(x), np.signbit(y), bool(x),
            np.float32(x), math.isnan(x), math.copysign(x, y), math.fabs(x), 0 < x < y,
        )  # fmt: skip

    check_elementwise(operators, *combinations(edges(dtype), edges(dtype)))


def test_literals_and_python_scalars_keep_their_bits_and_stay_weak():
    @tg.kernel
    def weak(out, a, python, numpy):
        x = 0.1
        for i in tg.parallel(len(a)):
            out[0, i] = x
            out[1, i] = a[i] * 0.5
            out[2, i] = a[i] * x
            out[3, i] = a[i] * python
            out[4, i] = a[i] * numpy
            out[5, i] = a[i] * i
            out[6, i] = float(a[i]) * python
            out[7, i] = a[i] * math.sqrt(python)
            out[8, i] = a[i] * (python / 3)
            out[9, i] = a[i] == 0.1
            out[10, i] = a[i] * np.int16(i)
            out[11, i] = a[i] * np.int32(i)
            out[12, i] = np.float32(x)
            out[13, i] = i / 7
            out[14, i] = 1e308 * 10 - 5e-324 if i else 5e-324

    a = np.arange(ODD, dtype=np.float32) / 10
    check(weak, np.zeros((15, ODD)), a, 0.3, np.float64(0.3))


@pytest.mark.slow_on_pocl
def test_a_variable_takes_the_common_type_of_its_assignments():
    @tg.kernel
    def halves(a):
        s = 0
        for _ in range(4):
            s += 0.5
        t = 0
        for i in tg.parallel(len(a)):
            t += a[i]
        u = 1
        if a[0] > 0:
            u = 0.25
        return s, t, u

    results = halves(np.full(4, 0.5, np.float32))
    assert results == (2.0, 2.0, 0.25)
    assert [type(result) for result in results] == [float, np.float32, float]


def test_conversions_to_and_from_integers():
    def converted(x, n, u):
        return (
            int(x), round(x), math.floor(x), math.ceil(x), math.trunc(x), np.int32(x), np.int64(x),
            np.uint8(abs(x) % 200), round(np.float32(x)), np.float32(n), np.float64(n), float(u),
            np.float32(u), n / 3, u / 3, n * 0.5, round(n),
        )  # fmt: skip

    x = np.array([0.0, 0.49999999999999994, 0.5, 1.5, 2.5, 2.7, 16777217.5, 2.0**30 + 0.5])
    n = np.array([0, -3, 2**24 + 1, 2**53 + 1, -(2**62) - 1, 2**63 - 1])
    u = np.array([1, 2**63 + 1025, 2**64 - 1], np.uint64)
    check_elementwise(converted, *combinations(np.concatenate([x, -x[1:]]), n, u))


def test_conversions_on_both_sides_of_32_bits():
    def converted(x, n):
        return int(x), int(np.float32(x)), int(float(n))

    x = np.array([0.5, 7.5, 2.0**31 - 0.5, 2.0**31, 2.0**31 + 1.5, 2.0**32, 2.0**62])
    n = np.array([1, 2**31, 2**32 - 1, 2**32, 2**53 + 3, 2**62 + 513])
    both = (np.concatenate([each, -each]) for each in (x, n))
    check_elementwise(converted, *combinations(*both), to=np.int64)


def test_a_store_converts_as_numpy_does():
    @tg.kernel
    def store(small, flags, single, x):
        for i in tg.parallel(len(x)):
            small[i] = x[i]
            small[i] += 0.75
            flags[i] = x[i]
            single[i] = x[i]
            single[i] *= x[i]

    arrays = [np.zeros(ODD, dtype) for dtype in (np.int16, bool, np.float32)]
    check(store, *arrays, np.linspace(-6.5, 6.5, ODD))


@pytest.mark.slow_on_pocl(but={"dtype": [np.float32]})
@pytest.mark.parametrize("dtype", FLOATS)
def test_numpy_functions(dtype):
    def functions(x, y):
        return (
            np.exp(x), np.exp2(x), np.expm1(x), np.log(x), np.log2(x), np.log10(x), np.log1p(x),
            np.sin(x), np.cos(x), np.tan(x), np.arcsin(x), np.arccos(x), np.arctan(x), np.sinh(x),
            np.cosh(x), np.tanh(x), np.arcsinh(x), np.arccosh(x), np.arctanh(x), np.cbrt(x),
            np.arctan2(x, y), np.hypot(x, y), x**y, x**3, x**-2, abs(x) ** 0.5, 2.0**x,
            np.square(x), x**1.5, x**-0.5, x**-1.5,
        )  # fmt: skip

    values = np.array([0, 1e-5, 0.3, -0.7, 1, -1, 2, -3, 11.5, np.inf, -np.inf, np.nan], dtype)
    check_elementwise(functions, *combinations(values, values), rtol=ULPS * np.finfo(dtype).eps)


def test_math_functions_work_in_float64():
    def functions(x, y):
        return (
            math.exp(x), math.expm1(x), math.log(x), math.log(x, 3), math.log2(x), math.log10(x),
            math.log1p(x), math.sin(x), math.cos(x), math.tan(x), math.asin(y), math.acos(y),
            math.atan(x), math.atan2(y, x), math.sinh(x), math.cosh(x), math.tanh(x), math.erf(x),
            math.erfc(x), math.gamma(x), math.lgamma(x + 3), math.hypot(x, y), math.pow(x, y),
            math.sqrt(x), math.fmod(x, y), math.degrees(x), math.radians(x), math.pi * math.e,
        )  # fmt: skip

    x, y = np.linspace(0.1, 4, ODD, dtype=np.float32), np.linspace(-0.95, 0.9, ODD)
    check_elementwise(functions, x, y, rtol=ULPS * np.finfo(float).eps)


def test_python_floats_and_math_never_raise():
    def python(a):
        x = float(a)
        return (
            1.0 / x, 1.0 // x, 1.0 % x, x**-1.0, x**1.5, x**400.0, math.sqrt(x), math.log(x),
            math.log1p(x), math.exp(x), math.sinh(x), math.asin(x), math.acosh(x), math.atanh(x),
            math.pow(x, -1.0), math.fmod(1.0, x), math.cos(x * math.inf),
        )  # fmt: skip

    def ieee(x):
        return (
            1.0 / x, 1.0 // x, 1.0 % x, x**-1.0, x**1.5, x**400.0, np.sqrt(x), np.log(x),
            np.log1p(x), np.exp(x), np.sinh(x), np.arcsin(x), np.arccosh(x), np.arctanh(x),
            np.power(x, -1.0), np.fmod(1.0, x), np.cos(x * np.inf),
        )  # fmt: skip

    x = np.array([0.0, -0.0, 1.0, -1.0, -2.0, 1024.0, -1024.0, np.inf, np.nan])
    check_elementwise(python, x, oracle=ieee, rtol=ULPS * np.finfo(float).eps)


def test_an_element_gets_the_same_bits_wherever_it_lies():
    def mixture(x):
        return math.exp(x * x + 0.1) * x - math.sin(x) / math.log(x + 2)

    @tg.kernel
    def direct(out, a):
        for i in tg.parallel(len(a)):
            out[i] = mixture(a[i])

    a, whole = np.linspace(0, 2, ODD), np.zeros(ODD)
    direct(whole, a)
    for start, stop in (1, ODD), (5, 8), (77, 78):
        part = np.zeros(stop - start)
        direct(part, a[start:stop])
        np.testing.assert_array_equal(part, whole[start:stop])


@pytest.mark.slow_on_pocl(but={"dtype": [np.complex128]})
@pytest.mark.parametrize("dtype", COMPLEXES)
def test_exact_complex_arithmetic(dtype):
    def operators(z, w):
        x = w.real
        return (
            z + w, z - w, z * w, -z, z * x, x - z, z * 2j, z + 1, z / 2, z**2, z.conjugate(),
            np.conj(z), z.real, z.imag, z == w, z != w, z == x, bool(z), complex(x, z.imag),
            complex(x), x.imag, x + 1j, np.complex64(z), np.real(z), z if x > 0 else w, x * 0.1,
        )  # fmt: skip

    z, w = whole_numbers((2, ODD), dtype, -2, 3)
    check_elementwise(operators, z, w, to=np.complex128)


@pytest.mark.slow_on_pocl(but={"dtype": [np.complex64]})
@pytest.mark.parametrize("dtype", COMPLEXES)
def test_complex_functions_do_not_overflow_on_the_way(dtype):
    def functions(z, w, huge):
        return (
            z / w, 1 / z, abs(z), np.exp(z), np.sqrt(z), np.log(z), np.angle(z), z**3,
            abs(z * huge), (z * huge) / (w * huge), np.sqrt(z * huge),
        )  # fmt: skip

    values = np.array([1.5 + 2j, -3 + 0.5j, -4, 2j, 0.25 - 3j, -1.5 - 1.25j], dtype)
    info = np.finfo(dtype)
    operands = combinations(values, values, np.array([info.max / 64]))
    check_elementwise(functions, *operands, to=np.complex128, rtol=ULPS * info.eps)


@pytest.mark.slow_on_pocl
@pytest.mark.parametrize("dtype", FLOATS)
def test_maths_functions_have_the_same_bits_in_every_schedule(dtype):
    def waves(out, x, wide):
        for i in range(len(x)):
            out[i, 0], out[i, 1] = np.exp(x[i]), np.sin(x[i])
            out[i, 2], out[i, 3] = np.log1p(x[i]), x[i] ** x[i]
            if wide is not None:  # which leaves a vector of float32 half full
                wide[i] *= 2

    def results(parallel, wide):
        out = np.zeros((len(x), 4), dtype)
        scheduled(waves, parallel=parallel)(out, x, wide)
        return out

    x = np.random.default_rng(0).uniform(0, 9, 1000).astype(dtype)
    serial = results(False, None)
    np.testing.assert_array_equal(results(True, None), serial)
    np.testing.assert_array_equal(results(True, np.ones(len(x))), serial)


@pytest.mark.slow_on_pocl
@pytest.mark.parametrize("parallel", [False, True])
@pytest.mark.parametrize("dtype", FLOATS)
def test_exact_values_of_maths_functions_are_met(dtype, parallel):
    def undo(out, x):
        for i in range(len(x)):
            out[i, 0], out[i, 1] = np.log10(x[i, 0]), np.log2(x[i, 1])
            out[i, 2], out[i, 3] = np.cbrt(x[i, 2]), np.exp2(x[i, 3])
            out[i, 4], out[i, 5] = x[i, 4] ** x[i, 5], np.hypot(x[i, 6], x[i, 7])

    tens, n = 23 if dtype == np.float64 else 11, np.arange(250)
    roots = np.array(
        [k if math.cbrt(k**3) == k else 1 for k in range(250)]
    )  # as glibc's misses some
    base, power, p, q = n % 30 + 1, n // 50, n % 25 + 11, n // 25 + 1
    given = (
        10.0 ** (n % tens),
        2.0 ** (n - 125),
        roots**3,
        n - 125,
        base,
        power,
        p * p - q * q,
        2 * p * q,
    )
    exact = n % tens, n - 125, roots, 2.0 ** (n - 125), base**power, p * p + q * q
    out = np.zeros((len(n), len(exact)), dtype)
    scheduled(undo, parallel=parallel)(out, np.stack(given, 1).astype(dtype))
    np.testing.assert_array_equal(out, np.stack(exact, 1).astype(dtype))


def test_complex_arguments_results_and_reductions():
    @tg.kernel
    def dot(y, x, alpha):
        s = 0
        for i in tg.parallel(len(x)):
            y[i] += alpha * x[i]
            s += x[i].conjugate() * y[i]
        return s

    y, x = whole_numbers((2, ODD), np.complex64)
    assert type(check(dot, y, x, 2 - 1j)) is np.complex64
