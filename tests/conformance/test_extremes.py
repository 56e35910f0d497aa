"""However a running maximum or minimum is spelled, iterations that collide lose nothing."""

import numpy as np
import pytest

import triga as tg
from tests.conformance.oracle import check


def with_and(a, x, c):
    if c and x > a[0]:
        a[0] = x


def with_not(a, x, c):
    if not x <= a[0]:
        a[0] = x


def with_an_early_exit(a, x, c):
    if x >= a[0]:
        return
    a[0] = x


def with_or_and_an_early_exit(a, x, c):
    if not c or x <= a[0]:
        return
    a[0] = x


def under_else(a, x, c):
    if not x > a[0]:
        pass
    else:
        a[0] = x


def nested(a, x, c):
    if x > a[0]:
        if c:
            a[0] = x


def as_an_expression(a, x, c):
    a[0] = a[0] if x <= a[0] else x


def with_fmax(a, x, c):
    a[0] = np.fmax(a[0], x)


def with_fmin(a, x, c):
    a[0] = np.fmin(x, a[0])


SPELLINGS = (
    *(with_and, with_not, with_an_early_exit, with_or_and_an_early_exit),
    *(under_else, nested, as_an_expression, with_fmax, with_fmin),
)


@tg.kernel
def every_spelling(tables, slots, xs, wanted):
    for i in tg.parallel(len(xs)):
        for spelling, table in zip(SPELLINGS, tables):  # noqa: B905
            spelling(table[slots[i], ...][None], xs[i], wanted[i])


@pytest.mark.parametrize(("dtype", "start"), [("f8", 0), ("f8", np.nan), ("i4", 0)])
def test_colliding_extremes(compiled_device, dtype, start):
    random = np.random.default_rng(0)
    tables = tuple(np.full(3, start, dtype) for _ in SPELLINGS)
    xs = random.integers(-999, 999, 203).astype(dtype)
    arguments = tables, random.integers(0, 3, 203), xs, random.random(203) < 0.7
    check(every_spelling, *arguments)
    assert every_spelling.explain(*arguments).count("is atomic") == len(SPELLINGS)


@pytest.mark.slow_on_pocl
def test_continue_and_a_flag(compiled_device):
    @tg.kernel
    def relax(distance, reached, heads, offers):
        changed = False
        for i in tg.parallel(len(heads)):
            if offers[i] >= distance[heads[i]]:
                continue
            distance[heads[i]] = offers[i]
            reached[heads[i]] = changed = True
        return changed

    random = np.random.default_rng(0)
    check(relax, np.ones(4), np.zeros(4, bool), random.integers(0, 3, 203), random.random(203))


def test_fmax_and_fmin_are_reductions_that_ignore_nan(device):
    @tg.kernel
    def span(a):
        low = high = np.nan
        for i in tg.parallel(len(a)):
            low, high = np.fmin(low, a[i]), np.fmax(high, a[i])
        return low, high

    check(span, np.where(np.arange(131) % 3, np.arange(131.0), np.nan))
    check(span, np.full(9, np.nan))


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_the_interpreter_sees_no_race_in_them(spelling):
    @tg.kernel
    def collide(a, xs):
        for i in tg.parallel(len(xs)):
            spelling(a, xs[i], i != 1)

    with tg.on("debug"):
        check(collide, np.zeros(1), np.array([2.0, 9.0, -3.0, 5.0]))
