"""Dependences between the iterations of a parallel loop."""

import dataclasses
from typing import NamedTuple

import numpy as np
import pytest

import triga.language as tg
from tests.debug.support import assert_mentions, line_of, run


def test_a_race_through_an_index_array_names_both_lines_and_iterations():
    def permute(a, order):
        for i in tg.parallel(len(a)):
            x = a[order[i]]
            a[i] = x

    with pytest.raises(ValueError, match="race") as caught:
        run(permute, np.zeros(4), np.array([0, 1, 3, 2]))
    lines = line_of(permute, "x = a"), line_of(permute, "a[i] = x")
    assert_mentions(caught, "permute", *lines, "iteration 2", "iteration 3", "a[2]")
    run(permute, np.zeros(4), np.arange(4))


def copy(out, a):
    for i in tg.parallel(len(out)):
        out[i] = a[i].real


@pytest.mark.parametrize(
    "views",
    [
        lambda a: (a[1:], a[:-1]),
        lambda a: (a[:-1], a[1:]),
        lambda a: (a[::-1], a),
        lambda a: (a.view(np.uint8)[:8], a),
        lambda a: (a[:4], a.view(np.complex128)),
    ],
)
def test_arguments_that_overlap(views):
    with pytest.raises(ValueError, match=r"race.*same memory"):
        run(copy, *views(np.zeros(8)))


def test_arguments_that_interleave_or_coincide_do_not_race():
    a = np.arange(8.0)
    run(copy, a[::2], a[1::2])
    run(copy, a, a[:])
    assert a.tolist() == [1, 1, 3, 3, 5, 5, 7, 7]


@pytest.mark.parametrize(
    "use",
    [
        lambda v: v.sum(),
        lambda v: (v * 2)[0],
        lambda v: (-v)[0],
        lambda v: (v > 0)[0],
        lambda v: v @ np.ones(2),
        lambda v: np.abs(v)[0],
        lambda v: np.array([v, v])[0, 0],
        lambda v: max(v),
        lambda v: max(*v),
        lambda v: sum(x for x in v),
        lambda v: v[[1, 0]][0],
    ],
)
def test_a_slice_is_read_where_it_is_used(use):
    def rows(a, shift):
        for i in tg.parallel(len(a) - 1):
            a[i, 0] = use(a[i + shift])

    run(rows, np.ones((4, 2)), 0)
    with pytest.raises(ValueError, match="race"):
        run(rows, np.ones((4, 2)), 1)


def test_taking_a_view_reads_nothing():
    def fill(a):
        for i, j in tg.parallel(*a.shape):
            row = a[i]
            row[j] = len(row) + np.zeros_like(row)[0] + a.T.shape[0]

    a = np.zeros((2, 3))
    run(fill, a)
    assert (a == 6).all()


def test_colliding_updates_and_stores_are_not_races():
    def deposit(a, k, x):
        a[k] = x + a[k] - 1

    def collide(a, rows, last):
        for i in tg.parallel(10):
            a[0] += i
            a[1] = max(a[1], i)
            deposit(a, 2, i)
            tg.atomic.add(a, 0, 1)
            rows[0] += np.ones(2)
            rows[1, :] = rows[1, :] * 2
            last[0] = i

    a, rows = np.zeros(3), np.ones((2, 2))
    run(collide, a, rows, np.zeros(1))
    assert a.tolist() == [55, 9, 35]
    assert rows.tolist() == [[11, 11], [1024, 1024]]


def divides(a, i):
    a[0] /= 2


def mixes_operators(a, i):
    a[0] = a[0] * 2 + 1


def subtracts_the_element(a, i):
    a[0] = i - a[0]


def reads_the_running_sum(a, i):
    a[0] += 1
    a[i + 1] = a[0]


def stores_and_updates(a, i):
    a[0] = 0
    a[0] += 1


def compares_then_stores(a, i):
    if i > a[0]:
        a[0] = i + 1


@pytest.mark.parametrize(
    "body",
    [
        divides,
        mixes_operators,
        subtracts_the_element,
        reads_the_running_sum,
        stores_and_updates,
        compares_then_stores,
    ],
)
def test_other_collisions_are(body):
    def kernel(a):
        for i in tg.parallel(4):
            body(a, i)

    with pytest.raises(ValueError, match=r"race.*a\[0\]"):
        run(kernel, np.zeros(5))


def test_serial_code_and_successive_loops_are_ordered():
    def mirror(a, b):
        a[0] = 5
        for i in tg.parallel(3):
            b[i] = a[i] + a[0]
        for i in tg.parallel(3):
            a[i] = b[2 - i]
        return a[2]

    assert run(mirror, np.ones(3), np.zeros(3)) == 10


class Fields(NamedTuple):
    u: np.ndarray


@dataclasses.dataclass(frozen=True)
class State:
    fields: tuple


def test_arrays_inside_records_are_watched_and_named():
    def shift(state):
        u = state.fields[0].u
        for i in tg.parallel(3):
            u[i + 1] = u[i]

    with pytest.raises(ValueError, match=r"race.*state\.fields\[0\]\.u\[1\]"):
        run(shift, State((Fields(np.zeros(4)),)))


def test_a_variable_carried_between_iterations():
    def recurrence(out):
        s = 0
        for i in tg.parallel(len(out)):
            s = 2 * s + i
            out[i] = s

    def last_index(out):
        found = -1
        for i in tg.parallel(len(out)):
            found = i
        return found

    with pytest.raises(ValueError, match=r"race.*`s`"):
        run(recurrence, np.zeros(3))
    with pytest.raises(ValueError, match="race") as caught:
        run(last_index, np.zeros(3))
    assert_mentions(caught, line_of(last_index, "found = i"), line_of(last_index, "return"))


def test_a_private_variable_does_not_outlive_its_iteration():
    def stale(out):
        for i in tg.parallel(len(out)):
            if i == 0:
                x = 1.0
            out[i] = x

    with pytest.raises(UnboundLocalError, match=line_of(stale, "out[i]")):
        run(stale, np.zeros(2))


def test_an_outer_name_may_be_reused_as_a_private_one():
    def reuse(out):
        x = 5
        for i in tg.parallel(x):
            x = 2 * i
            out[i] = x

    out = np.zeros(5)
    run(reuse, out)
    assert out.tolist() == [0, 2, 4, 6, 8]


def test_nested_loops_race_at_either_level():
    def ragged(out, a, starts, inner_shift, outer_shift):
        for i in tg.parallel(len(out)):
            total = 0.0
            for k in tg.parallel(range(starts[i], starts[i + 1])):
                a[k] = 2 * a[k + inner_shift]
            for k in tg.parallel(range(starts[i], starts[i + 1])):
                total += a[starts[i + 1] - 1 - (k - starts[i]) + outer_shift]
            out[i] = total

    out, starts = np.zeros(3), np.array([0, 2, 2, 5])
    run(ragged, out, np.arange(6.0), starts, 0, 0)
    assert out.tolist() == [2, 0, 18]
    with pytest.raises(ValueError, match=r"iteration 0 of iteration 0 reads `a.1.`"):
        run(ragged, out, np.ones(6), starts, 1, 0)
    with pytest.raises(ValueError, match=r"iteration 0 reads `a.2.`.* iteration 2 writes"):
        run(ragged, out, np.ones(6), starts, 0, 1)


def test_a_helper_may_hold_the_inner_loop():
    def rows(out, a):
        for i in tg.parallel(len(out)):
            copy(out[i], a[i])

    a = np.arange(6.0).reshape(2, 3)
    run(rows, a, a)
    with pytest.raises(ValueError, match="race"):
        run(rows, a, a[::-1])


def test_a_variable_carried_between_inner_iterations():
    def last_of_each_row(out, a):
        for i in tg.parallel(len(a)):
            last = 0.0
            for j in tg.parallel(a.shape[1]):
                last = a[i, j]
            out[i] = last

    with pytest.raises(ValueError, match=r"race.*`last`"):
        run(last_of_each_row, np.zeros(2), np.ones((2, 2)))


def shift_a_new_array(a):
    made = np.zeros(100)
    for i in tg.parallel(99):
        made[i] = made[i + 1] + a[0, 0]


def add_into_the_next_row(a):
    for i in tg.parallel(3):
        np.add(a[i], 1, out=a[i + 1])


def copy_to_the_next_row(a):
    for i in tg.parallel(3):
        np.copyto(a[i + 1], a[i])


@pytest.mark.parametrize("kernel", [shift_a_new_array, add_into_the_next_row, copy_to_the_next_row])
def test_whole_arrays_race_too(kernel):
    with pytest.raises(ValueError, match="race: iteration 0"):
        run(kernel, np.zeros((4, 3)))
