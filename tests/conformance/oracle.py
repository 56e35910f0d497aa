"""Compares a kernel with the same Python run by NumPy.

Compiling is the cost of this suite, so a test packs many expressions into one function and hands
it to `check_elementwise`, which says which of them went wrong and for which operands.
"""

import ast
import copy
import inspect
import itertools
import textwrap

import numpy as np
import pytest

import triga as tg

INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]
FLOATS = [np.float32, np.float64]
COMPLEXES = [np.complex64, np.complex128]

# No vector width divides it, and it holds several vectors of the widest kind.
ODD = 131


def check(kernel, *args, rtol=0.0):
    """Run a loop kernel and its `py_func` on copies of `args`; compare the result and arguments."""
    expected_args, actual_args = copy.deepcopy(args), copy.deepcopy(args)
    with np.errstate(all="ignore"):
        expected = kernel.py_func(*expected_args)
    actual = kernel(*actual_args)
    assert_same(actual, expected, rtol, "the result")
    assert_same(actual_args, expected_args, rtol, "arguments")
    return actual


def cases_of(families, quick_every):
    """Each takes a good part of a second to compile, so most are left to `--slow`."""
    return [
        pytest.param(case, id=f"{name}-{n}", marks=[pytest.mark.slow] * bool(n % quick_every))
        for name, cases in families.items()
        for n, case in enumerate(cases)
    ]


def scheduled(function, **decisions):
    """A kernel in which these decisions are made alike on every line."""
    lines, first = inspect.getsourcelines(function)
    choices = [
        (f"{name.replace('_', ' ')} on line {line}", value)
        for name, value in decisions.items()
        for line in range(first, first + len(lines))
    ]
    return tg.Kernel(function, choices=tuple(choices))


def assert_same(actual, expected, rtol=0.0, where=""):
    if hasattr(expected, "__dataclass_fields__"):
        assert type(actual) is type(expected), where
        actual, expected = tuple(vars(actual).values()), tuple(vars(expected).values())
    if isinstance(expected, tuple):
        assert type(actual) is type(expected), where
        for k, pair in enumerate(zip(actual, expected, strict=True)):
            assert_same(*pair, rtol, f"{where}[{k}]")
    elif isinstance(expected, np.ndarray | np.generic | int | float | complex):
        assert np.shape(actual) == np.shape(expected), where
        if rtol and np.asarray(expected).dtype.kind in "fc":
            np.testing.assert_allclose(actual, expected, rtol=rtol, atol=rtol, err_msg=where)
        else:
            np.testing.assert_array_equal(actual, expected, err_msg=where)


@tg.kernel
def tabulate(table, function, convert, operands):
    for i in tg.parallel(table.shape[1]):
        for k, value in enumerate(function(*[operand[i] for operand in operands])):
            table[k, i] = convert(value)


def check_elementwise(function, *operands, to=np.float64, rtol=0.0, oracle=None, signed_zeros=True):
    """Apply a function that returns a tuple to each row of operands, and widen the results `to`.

    Widening shows a result's own type: it has wrapped, or been rounded, as that type does.
    """
    with np.errstate(all="ignore"):
        rows = [(oracle or function)(*row) for row in zip(*operands, strict=True)]
        expected = np.array([[to(value) for value in row] for row in rows], to).T
    actual = np.zeros(expected.shape, to)
    tabulate(actual, function, to, operands)
    with np.errstate(all="ignore"):
        right = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
        if rtol:
            right |= np.isfinite(expected) & (abs(actual - expected) <= rtol * abs(expected))
        elif signed_zeros and to in FLOATS:
            right &= np.isnan(expected) | (np.signbit(actual) == np.signbit(expected))
    faults = []
    for k in np.flatnonzero(~right.all(axis=1)):
        i = np.argmin(right[k])
        given = [operand[i] for operand in operands]
        faults.append(f"{_result(function, k)} of {given} is {actual[k, i]}, not {expected[k, i]}")
    assert not faults, "\n".join(faults)


def _result(function, k):
    last = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0].body[-1].value
    plain = isinstance(last, ast.Tuple) and not any(isinstance(x, ast.Starred) for x in last.elts)
    return f"`{ast.unparse(last.elts[k])}`" if plain else f"result {k}"


def edges(dtype):
    """The values of a type at which arithmetic tends to go wrong."""
    if dtype is np.bool_:
        return np.array([False, True])
    if dtype in FLOATS:
        info = np.finfo(dtype)
        sizes = [0.0, 0.1, 0.5, 1.0, 2.5, 3.5, 7.0, 1e9, info.max, info.tiny, np.inf]
        return np.array([*sizes, *(-size for size in sizes), np.nan], dtype)
    info = np.iinfo(dtype)
    values = [0, 1, 2, 4, 7, 9, 100, -1, -2, -4, -7, -9, info.min, info.min + 1]
    values += [info.max // 2 + 1, info.max - 1, info.max]
    return np.array(sorted({x for x in values if info.min <= x <= info.max}), dtype)


def combinations(*choices):
    """One array for each array of choices, which between them hold every combination."""
    columns = zip(*itertools.product(*choices), strict=True)
    return [np.array(column, each.dtype) for column, each in zip(columns, choices, strict=True)]


def whole_numbers(shape, dtype=np.float64, low=-9, high=10, seed=0):
    """Random values so small and round that neither fusing nor regrouping changes a result."""
    rng = np.random.default_rng(seed)
    values = rng.integers(low, high, shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * rng.integers(low, high, shape)
    return values.astype(dtype)


def line_of(function, text):
    """`line N`, for the first line of a kernel or helper that holds `text`."""
    lines, first = inspect.getsourcelines(getattr(function, "py_func", function))
    return next(f"line {first + k}" for k, line in enumerate(lines) if text in line)


def assert_mentions(caught, *parts):
    for part in parts:
        assert part in str(caught.value)
