"""Corners of Python in which a compiler could easily give another answer, and must not."""

import collections
import dataclasses
import math
from typing import NamedTuple

import numpy as np
import pytest

import triga as tg
from tests.conformance.oracle import check


def default_dtype(a, n):
    v = np.zeros(2, None)
    v[0] = 0.5
    return v[0] + np.ones(1, dtype=None)[0]


def index_after_a_failed_filter(a, n):
    return sum([a[int(j) + 3] for j in range(4) if abs(j) % 2 and int(j) > 0])


def index_after_a_private_store(a, n):
    v = np.zeros(1, int)

    def bump():
        v[0] += 1
        return 0

    return a[int(v[0])] + bump() + a[int(v[0])]


def index_after_an_assignment(a, n):
    return a[int(n)] + (n := 7) + a[int(n)]


def ravel_of_a_private_array(a, n):
    v = np.zeros((2, 2))
    v.ravel()[1] = 1
    v.T.ravel()[0] = 2
    v[:, 0].ravel()[1] = 3
    return v


def result_that_nobody_wants(a, n):
    def sometimes(flag):
        if flag:
            return 1

    sometimes(n < 0)
    return n


def length_of_a_long_range(a, n):
    return len(range(0, 2**62 - 1, n)), len(range(n, -9, -4)), len(range(n, 0, 3))


@pytest.mark.parametrize(
    "function",
    [
        default_dtype,
        index_after_a_failed_filter,
        index_after_a_private_store,
        index_after_an_assignment,
        ravel_of_a_private_array,
        result_that_nobody_wants,
        length_of_a_long_range,
    ],
)
def test_right(function):
    check(tg.kernel(function), np.arange(10.0), 5)


@dataclasses.dataclass(frozen=True)
class Doubled:
    x: float

    def __init__(self, x):
        object.__setattr__(self, "x", 2 * x)


class Odd(NamedTuple):
    x: float

    def __bool__(self):
        return self.x > 1

    def __getitem__(self, position):
        return 7.0

    def __iter__(self):
        return iter((7.0,))


DOUBLED, QUEUE = Doubled(1.0), collections.deque()


def generator():
    yield 1


def kept_iterator(a, n):
    squares = (a[j] ** 2 for j in range(4))
    return sum(squares) + sum(squares)


def ravel_of_an_argument(a, n):
    flat = a[:8:2].ravel()
    flat[0] = 7


def array_held_by_a_closure(a, n):
    def make():
        v = np.zeros(2)
        return v, lambda: v[0]

    v, get = make()
    if n > 9:
        v = np.ones(2)
    v[0] = 3
    return get()


def scratch_array_outside_the_loop(a, n):
    v = np.zeros(3)
    for i in tg.parallel(len(a)):
        v[:] = a[i], 1, 2
        a[i] = v[int(a[i]) % 3]


def one_load_stored_again_and_again(a, n):
    for i in tg.parallel(len(a)):
        t = a[i * i % 3]
        for j in range(n):
            t += j
            a[i * i % 3] = t


def one_load_stored_twice_and_seen(a, n):
    total = 0.0
    for i in tg.parallel(len(a)):
        t = a[i * i % 3] + 1
        a[i * i % 3] = t
        a[i * i % 3] = t + n
        total += t
    return total


def old_value_of_a_colliding_update(a, n):
    for i in tg.parallel(n):
        t = a[i * i % 2] + 1
        a[i * i % 2] = t
        a[5 + i] = t


def position_of_a_colliding_maximum(a, n):
    for i in tg.parallel(n):
        if a[5 + i] > a[i * i % 2]:
            a[i * i % 2] = a[5 + i]
            a[2 + i * i % 2] = i


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (kept_iterator, "cannot keep an iterator"),
        (ravel_of_an_argument, "may or may not see this write"),
        (array_held_by_a_closure, "may or may not see this write"),
        (scratch_array_outside_the_loop, "all its iterations share it"),
        (one_load_stored_again_and_again, "no atomic does this update"),
        (one_load_stored_twice_and_seen, "no atomic does this update"),
        (old_value_of_a_colliding_update, "take that from `tg.atomic`"),
        (lambda a, n: dataclasses.replace(a[0], x=1), "fields to replace, not a float64"),
        (lambda a, n: dataclasses.replace(a, x=1), "not a 1-dimensional array"),
        (lambda a, n: math.isqrt(a[0]), "must be an integer"),
        (lambda a, n: Doubled(a[0]), "its own `__init__`"),
        (lambda a, n: dataclasses.replace(DOUBLED, x=a[0]), "its own `__init__`"),
        (lambda a, n: bool(Odd(a[0])), "its own `__bool__`"),
        (lambda a, n: Odd(a[0])[0], "its own `__getitem__`"),
        (lambda a, n: sum(Odd(a[0])), "its own `__iter__`"),
        (lambda a, n: 1 if QUEUE else 2, "could change unseen"),
        (lambda a, n: generator(), "generator"),
        (lambda a, n: (1, 2)[::0], "Python refuses this"),
        (lambda a, n: tg.zeros(3), "cannot call `zeros`"),
    ],
)
def test_refused(function, message):
    with pytest.raises(tg.CompileError, match=message):
        tg.kernel(function)(np.arange(10.0), 5)


def test_a_conflict_under_a_condition_on_the_data_raises():
    with pytest.raises(ValueError, match="depend on each other"):
        tg.kernel(position_of_a_colliding_maximum)(np.arange(10.0), 5)


def test_a_chosen_view_cannot_miss_a_write_through_another_argument():
    @tg.kernel
    def choose(a, b, other, n):
        v = a[:2] if n else other[:2]
        b[0] = 42
        return v[0]

    a = np.zeros(2)
    assert choose(a, np.zeros(2), np.ones(2), 1) == 0
    with pytest.raises(ValueError, match="overlap in memory"):
        choose(a, a, np.ones(2), 1)


def test_a_chosen_local_array_cannot_miss_a_barrier():
    @tg.kernel
    def choose(out, n):
        u, w, t = tg.local_array(4, float), tg.local_array(4, float), tg.local_id(0)
        u[t], w[t] = t, -t
        chosen = u if n else w
        tg.barrier()
        out[t] = chosen[3 - t]

    with pytest.raises(tg.CompileError, match="would miss what other items write"):
        choose[1, 4](np.zeros(4), 1)


def test_a_shared_counter_cannot_be_read_back_but_one_iteration_may_own_an_element():
    @tg.kernel
    def compact(out, count, a, only_first: tg.Const):
        for i in tg.parallel(len(a)):
            if i == 0 if only_first else a[i] > 3:
                out[count[0]] = a[i]
                count[0] += 1

    arguments = np.zeros(9), np.zeros(1, int), np.arange(1.0, 10.0)
    check(compact, *arguments, True)
    check(compact, *arguments[:2], np.arange(5.0), False)
    with pytest.raises(ValueError, match="depend on each other"):
        compact(*arguments, False)


def test_a_counter_cannot_wrap_around():
    @tg.kernel
    def fill(a, step):
        for k in range(1, len(a), step):
            a[k] = 1

    with pytest.raises(OverflowError, match="range"):
        fill(np.zeros(9), 2**63 - 1)
