"""An array that is in use but in no variable, while a copy from a branch stands in for it."""

import numpy as np
import pytest

import triga as tg
from tests.conformance.oracle import check


def bump(v):
    v[0] += 10
    return 0


def first(v, _):
    return v[0]


def in_a_right_side(c):
    v = np.ones(3)
    v[0], w = 5.0, (v if c else v + v)
    return w[0]


def in_a_chained_assignment(c):
    v = np.ones(3)
    v[1:] = w = v[:2] if c else v[:2] * 2
    v[0] = 5.0
    return w[0]


def in_a_comprehension(c):
    v = np.ones(3)
    return [(v if c else v + v, bump(v))[0] for _ in range(2)][-2][0]


def as_an_argument(c):
    v = np.ones(3)
    return first(v if c else v + v, bump(v))


def as_an_item(c):
    v = np.ones(3)
    return ((v if c else v + v), bump(v))[0][0]


def as_an_operand(c):
    v = np.ones(3)
    return ((v if c else v + v) + bump(v))[0]


def in_a_comparison(c):
    v = np.ones(3)
    return ((v if c else v + v) > bump(v) + 5)[0]


def under_an_index(c):
    v = np.ones(3)
    return (v if c else v + v)[bump(v)]


def as_a_loops_subject(c):
    v, total = np.ones(3), 0.0
    for x in v if c else v + v:
        v[2] = 7.0
        total += x
    return total


def as_a_loops_subject_that_is_rebound(c):
    v, total = np.ones(3), 0.0
    for k, x in enumerate(v):
        if not c:
            v = v + v
        v[2] = 7.0
        total += x
    return total


@pytest.mark.parametrize(
    "function",
    [
        in_a_right_side,
        in_a_chained_assignment,
        in_a_comprehension,
        as_an_argument,
        as_an_item,
        as_an_operand,
        in_a_comparison,
        under_an_index,
        as_a_loops_subject,
        as_a_loops_subject_that_is_rebound,
    ],
)
def test_a_write_that_it_might_miss_is_refused(function):
    with pytest.raises(tg.CompileError, match="may or may not see this write"):
        tg.kernel(function)(True)


def test_an_array_that_has_been_used_up_forbids_nothing():
    def doubled_until(v, limit):
        while v[0] < limit:
            v[1] += 1
            v = v * 2
        return v

    @tg.kernel
    def kernel(c, limit):
        v = np.ones(3)
        v[:] = v if c else v + v
        v[2] = (v if c else v + v)[0] + 1
        return doubled_until(v.copy(), limit)

    for c in (False, True):
        check(kernel, c, 7)
