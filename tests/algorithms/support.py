"""Data that the algorithms might get wrong."""

import numpy as np
import pytest

ALL_REALS = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"]
LENGTHS = [0, 1, 2, 257, 40_009]


def dtypes(*usual, others=ALL_REALS):
    """Some types for every run, and the rest for a slow one."""
    rest = [pytest.param(code, marks=pytest.mark.slow) for code in others if code not in usual]
    return pytest.mark.parametrize("dtype", [*usual, *rest])


def extremes(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        info = np.finfo(dtype)
        sizes = [0.0, np.inf, np.nan, info.max, info.smallest_subnormal]
        return np.array([*sizes, *np.negative(sizes)], dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    return np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 0], dtype)


def any_bits(length, dtype):
    """Values from the whole of a type's range, with many repeats of its extremes."""
    random, dtype = np.random.default_rng(length), np.dtype(dtype)
    if dtype.kind == "b":
        return random.random(length) < 0.5
    values = np.frombuffer(random.bytes(length * dtype.itemsize), dtype)
    return np.where(random.random(length) < 0.1, random.choice(extremes(dtype), length), values)


def small_integers(shape, dtype):
    """Values whose sums and products are exact in any order, even as floats."""
    values = np.random.default_rng(1).integers(-4, 5, (2, *np.atleast_1d(shape)))
    return (values[0] + 1j * values[1] if np.dtype(dtype).kind == "c" else values[0]).astype(dtype)


def assert_identical(actual, expected):
    """In type, shape and value, and in the signs of zeros."""
    np.testing.assert_array_equal(actual, expected, strict=True)
    if np.asarray(expected).dtype.kind == "f":
        zero = np.asarray(expected) == 0
        assert (np.signbit(actual) == np.signbit(expected))[zero].all()
