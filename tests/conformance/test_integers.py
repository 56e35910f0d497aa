"""Integer and boolean arithmetic: NumPy's, with Python's ints 64 bits wide."""

import numpy as np
import pytest

import triga as tg
from tests.conformance.oracle import (
    INTEGERS,
    ODD,
    assert_mentions,
    check,
    check_elementwise,
    combinations,
    edges,
    line_of,
)

pytestmark = pytest.mark.usefixtures("device")


@pytest.mark.slow_on_pocl(but={"dtype": [np.int8, np.int64, np.uint64]})
@pytest.mark.slow(but={"dtype": [np.int8, np.uint16, np.int32, np.int64, np.uint64]})
@pytest.mark.parametrize("dtype", INTEGERS)
def test_every_operator_at_the_edges_of_a_type(dtype):
    def operators(x, y):
        divisor = y | (y == 0)
        return (
            x + y, x - y, x * y, x // divisor, x % divisor, divmod(x, divisor)[1], x ** (y & 7),
            x // 4, x % 4, x // 7, x % 7, x**2, -x, +x, ~x, abs(x), x & y, x | y, x ^ y,
            x << y, x >> y, x << 3, x >> 3, x < y, x <= y, x == y, x != y, x > 1000, x >= -1,
            min(x, y), max(x, y), np.minimum(x, y), np.sign(x), not x, x and y, x or y,
            (x + y) // 2, x * y > 0, -x >> 1,
        )  # fmt: skip

    check_elementwise(operators, *combinations(edges(dtype), edges(dtype)), to=np.int64)


def test_division_rounds_as_python_does():
    @tg.kernel
    def divide(a, half):
        x, y = int(a[0]), int(a[1])
        return a[0] // a[1], a[0] % a[1], x // y, x % y, -x // -y, -x % -y, a[2] / 2, round(half[0])

    assert divide(np.array([-9, 4, -7]), np.array([2.5])) == (-3, 3, -3, 3, -3, -3, -3.5, 2)


@pytest.mark.slow_on_pocl
def test_mixed_types_promote_as_numpy_does():
    def mixed(b, i8, u8, i16, u16, i32, u32, i64, u64):
        return (
            i8 * u8, i8 * i16, u8 * u16, i8 - u16, i16 * u16, u16 * i32, i32 + u32, u8 - u32,
            u32 - i64, u32 - u64, b + i8, b - u8, b + b, b * b, b + 1, ~b, b & (i8 > 0), b ^ True,
            i8 < u8, i32 < u32, i64 < u64, i64 == u64, u64 > i8, u8 >> i8, u8 + 200, i8 - 100,
            int(u8) * 200, int(b) + int(b), (i8 > 0) + (u8 > 0), (int(i8) > 0) + (int(u8) > 0),
            (u64 + i64) / 2**20 > 1e9, i32 / 4 == 0.25, u32 * 3, u64 * 3, -u32, i16 << 9,
            u64 // i64 > 1,
        )  # fmt: skip

    rng = np.random.default_rng(1)
    operands = [rng.choice(edges(dtype), ODD) for dtype in (np.bool_, *INTEGERS)]
    check_elementwise(mixed, *operands, to=np.int64)


def test_conversions_between_integers_wrap():
    def converted(x, u):
        return (
            np.int8(x), np.uint8(x), np.int16(x), np.uint16(x), np.int32(x), np.uint32(x),
            np.uint64(x), np.int8(u), np.int64(u), np.uint32(np.int8(x)), np.int64(np.uint32(x)),
            np.bool_(x), bool(u), np.int32(x > 0), int(np.int16(x)),
        )  # fmt: skip

    check_elementwise(converted, *combinations(edges(np.int64), edges(np.uint64)), to=np.int64)


def test_the_low_bits_of_python_ints_are_right_however_large_they_grow():
    def python(a, b):
        x, y = int(a), int(b)
        grown = x + y, x - y, x * y, -x, abs(x), x**3, x << 5, x // (y or 1), x % (y or 1)
        return [value & 2**63 - 1 for value in grown]

    check_elementwise(python, *combinations(edges(np.int64), edges(np.int64)), to=np.int64)


@pytest.mark.slow_on_pocl
def test_constant_expressions_may_be_wider():
    def wide(u):
        return u & (1 << 64) - 1, u / 2**64, u * 1e-30 * 10**30 > 5, 2**70 // 2**68 + u % 2

    check_elementwise(wide, edges(np.uint64))


@pytest.mark.slow_on_pocl
def test_loop_indices_shapes_and_scalar_arguments_are_weak():
    @tg.kernel
    def weak(out, a, python, numpy):
        for i in tg.parallel(len(a)):
            out[0, i] = a[i] + i
            out[1, i] = a[i] * a.shape[0]
            out[2, i] = a[i] * python
            out[3, i] = a[i] * numpy

    check(weak, np.zeros((4, ODD), np.int64), np.full(ODD, 200, np.uint8), 3, np.int64(3))


@tg.kernel
def failing(out, a, x, case):
    for i in tg.parallel(len(a)):
        if case == 0:
            out[i] = 100 // a[i]
        elif case == 1:
            out[i] = 100 % a[i]
        elif case == 2:
            out[i] = 100 // int(a[i])
        elif case == 3:
            out[i] = a[i] ** (a[i] - 1)
        elif case == 4:
            out[i] = 2 ** (int(a[i]) - 1)
        elif case == 5:
            out[i] = out[i] + (128 - int(a[i]))
        elif case == 6:
            out[i] = 128 - a[i]
        elif case == 7:
            out[i] = int(x / a[i]) % 2
        else:
            out[i] = int(x * a[i] / a[i]) % 2


@pytest.mark.parametrize(
    ("case", "error", "text"),
    [
        (0, ZeroDivisionError, "100 // a"),
        (1, ZeroDivisionError, "100 % a"),
        (2, ZeroDivisionError, "100 // int"),
        (3, ValueError, "a[i] **"),
        (4, ValueError, "2 **"),
        (5, OverflowError, "out[i] +"),
        (6, OverflowError, "= 128 -"),
        (7, OverflowError, "int(x / a"),
        (8, ValueError, "int(x * a"),
    ],
)
def test_one_bad_operand_among_many_raises(case, error, text):
    out, a = np.zeros(ODD, np.int8), np.ones(ODD, np.int32)
    failing(out, a, 1.0, case)
    for position in 37, ODD - 1:
        with pytest.raises(error) as caught:
            failing(out, np.where(np.arange(ODD) == position, 0, a), 1.0, case)
        assert_mentions(caught, "failing", line_of(failing, text))


def test_a_guarded_division_never_happens():
    def guarded(x, y):
        return x // y if y else 0, y != 0 and x % y == 1, x**y if 0 <= y < 9 else 0

    check_elementwise(guarded, *combinations(edges(np.int32), edges(np.int32)), to=np.int64)
