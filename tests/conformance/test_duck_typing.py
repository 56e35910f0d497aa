"""Code that asks what its arguments are: by `try`, `hasattr` and their like."""

import math

import numpy as np
import pytest
import scipy.fft
import scipy.linalg

import triga as tg
from tests.conformance.oracle import ODD, check, whole_numbers

X = whole_numbers(ODD)
ORDERS = {"xy": (0, 1), "yx": (1, 0)}
squashed = np.vectorize(lambda v: v / 2 if v > 0 else v * 3)


def sides(size):
    try:
        height = size[0]
        width = size[1]
    except (TypeError, IndexError):
        height = width = size
    else:
        width += 100
    return height, width


def order_of(axes):
    try:
        return ORDERS[axes.lower()]
    except (AttributeError, KeyError):
        return axes


def resolution(a):
    steps = 1
    try:
        steps += 1
        digit = np.finfo(a.dtype).eps
        steps += 1
    except ValueError as error:  # noqa: F841
        digit = 1
    return digit, steps


def scaled(a, **options):
    return a * options.get("by", 1) + ("more" in options)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: (sides(n), sides((n, 2)), order_of("YX"), order_of((n, 1)), order_of("z")),
        lambda x, n: (resolution(x), resolution(x > 0), scaled(x, by=n, more=0)),
        lambda x, n: (hasattr(x, "shape"), hasattr(n, "__len__"), getattr(n, "ndim", 7), n == "3"),
        lambda x, n: (*map(np.sum, (x, -x)), math.factorial(n), math.comb(20 * n, 30), x.tolist()),
        lambda x, n: (squashed(x), scipy.fft.rfft(x[:4]), scipy.linalg.det(np.diag(x[:n] + 0.5))),
    ],
)
def test_types_decide_as_in_python(device, function):
    check(tg.kernel(function), X, 3, rtol=1e-14)


def out_of_range(x, n):
    try:
        return x[n]
    except IndexError:
        return 0.0


def divided(x, n):
    try:
        return 1 / float(x[0])
    except ZeroDivisionError:
        return 0.0


def on_one_path(x, n):
    try:
        if x[0] > 0:
            n = len(n)
    except TypeError:
        n = 0
    return n


@pytest.mark.parametrize(
    ("function", "problem"),
    [
        (out_of_range, "cannot catch the IndexError"),
        (divided, "cannot catch the ZeroDivisionError"),
        (on_one_path, "cannot loop over or unpack an int"),
    ],
)
def test_what_the_data_decide_is_not_caught(function, problem):
    with pytest.raises(tg.CompileError, match=problem):
        tg.kernel(function)(X, 3)


def test_an_optional_flag_decides_the_dtype_of_a_result():
    @tg.kernel
    def ball(x, levels=False):
        return x**2 - 9 if levels else x**2 <= 9

    assert (ball(X).dtype, ball(X, True).dtype) == (np.bool_, np.float64)
