"""Races, unset local memory, uneven barriers and endless waits in group kernels."""

import threading

import numpy as np
import pytest

import triga.language as tg
from tests.debug.support import assert_mentions, launch, line_of


@pytest.fixture(autouse=True)
def no_item_is_left_waiting():
    before = set(threading.enumerate())
    yield
    for thread in set(threading.enumerate()) - before:
        thread.join(30)
        assert not thread.is_alive()


def tree_sum(sums, x, first_barrier):
    part = tg.local_array(8, np.float64)
    t = tg.local_id(0)
    part[t] = x[tg.global_id(0)]
    if first_barrier:
        tg.barrier()
    step = 4
    while step > 0:
        if t < step:
            part[t] += part[t + step]
        tg.barrier()
        step //= 2
    if t == 0:
        sums[tg.group_id(0)] = part[0]


@pytest.mark.parametrize("x", [np.zeros(16), np.arange(16.0)])
def test_a_tree_reduction_with_no_barrier_after_its_first_store(x):
    sums = np.zeros(2)
    launch(tree_sum, 2, 8, sums, x, True)
    assert sums.tolist() == [x[:8].sum(), x[8:].sum()]
    with pytest.raises(ValueError, match="race") as caught:
        launch(tree_sum, 2, 8, sums, x, False)
    lines = line_of(tree_sum, "part[t] = x"), line_of(tree_sum, "part[t] +=")
    assert_mentions(caught, "tree_sum", *lines, "part[4]", "item 0", "item 4", "tg.barrier()")


def test_a_tile_overwritten_while_others_still_read_it():
    def rotate(out):
        tile = tg.local_array(4, np.int64)
        t = tg.local_id(0)
        for turn in range(2):
            tile[t] = turn
            tg.barrier()
            out[t] += tile[3 - t]

    with pytest.raises(ValueError, match="race") as caught:
        launch(rotate, 1, 4, np.zeros(4))
    assert_mentions(caught, line_of(rotate, "= turn"), line_of(rotate, "+= tile"))


def test_a_barrier_orders_global_memory_within_a_group_only():
    def mirror(a, b):
        i = tg.global_id(0)
        a[i] = i
        tg.barrier()
        b[i] = a[7 - i]

    launch(mirror, 1, 8, np.zeros(8), np.zeros(8))
    with pytest.raises(ValueError, match=r"race.*group 0.*group 1.*two launches"):
        launch(mirror, 2, 4, np.zeros(8), np.zeros(8))


def test_a_collective_does_not_order_memory():
    def mirror(a, b):
        t = tg.local_id(0)
        a[t] = t
        b[t] = tg.group.sum(1) + a[3 - t]

    with pytest.raises(ValueError, match="race"):
        launch(mirror, 1, 4, np.zeros(4), np.zeros(4))


def test_a_plain_update_is_atomic_on_an_argument_but_not_in_local_memory():
    def count(total):
        total[0] += 1

    def count_locally(total):
        own = tg.local_array(1, np.int32)
        own[0] = 0
        tg.barrier()
        count(own)

    launch(count, 1, 2, total := np.zeros(1))
    assert total[0] == 2
    with pytest.raises(ValueError, match=r"race.*tg\.atomic"):
        launch(count_locally, 1, 2, total)


def test_colliding_stores_must_agree():
    def store(flag, scale):
        flag[0] = 1 + scale * tg.global_id(0)

    launch(store, 2, 2, np.zeros(1), 0)
    with pytest.raises(ValueError, match=r"race.*writes.*writes"):
        launch(store, 2, 2, np.zeros(1), 1)


def test_a_plain_read_races_with_atomics_but_may_begin_a_cas_loop():
    def peek(a, out):
        tg.atomic.add(a, 0, 1)
        out[tg.global_id(0)] = a[0]

    def double(a):
        seen = a[0]
        while (held := tg.atomic.cas(a, 0, seen, 2 * seen)) != seen:
            seen = held

    with pytest.raises(ValueError, match="race"):
        launch(peek, 1, 2, np.zeros(1), np.zeros(2))
    a = np.ones(1, np.int64)
    launch(double, 2, 3, a)
    assert a[0] == 64


def test_a_fence_and_a_ticket_hand_data_to_the_last_group():
    def total(out, parts, tickets, fenced):
        if tg.local_id(0) == 0:
            parts[tg.group_id(0)] = tg.group_id(0)
            if fenced:
                tg.fence()
            if tg.atomic.add(tickets, 0, 1) == tg.num_groups(0) - 1:
                out[0] = parts.sum()

    out = np.zeros(1)
    launch(total, 4, 2, out, np.zeros(4), np.zeros(1), True)
    assert out[0] == 6
    with pytest.raises(ValueError, match="race"):
        launch(total, 4, 2, out, np.zeros(4), np.zeros(1), False)


def test_unset_local_memory_in_a_later_group():
    def ragged(out, n):
        tile = tg.local_array(4, np.int64)
        t = tg.local_id(0)
        if tg.global_id(0) < n:
            tile[t] = 1
        tg.barrier()
        out[tg.global_id(0)] = 1 // tile[3 - t]

    launch(ragged, 2, 4, np.zeros(8), 8)
    with pytest.raises(ValueError, match="unset local memory") as caught:
        launch(ragged, 2, 4, np.zeros(8), 7)
    lines = line_of(ragged, "local_array"), line_of(ragged, "out[")
    assert_mentions(caught, *lines, "tile[3]", "item 0 of group 1")


def test_an_atomic_on_unset_local_memory_reads_it_unless_it_is_an_exchange():
    def count(operation):
        bins = tg.local_array(2, np.int32)
        operation(bins, 1, 1)
        tg.barrier()
        tg.atomic.add(bins, 1, 1)

    launch(count, 1, 3, tg.atomic.exchange)
    with pytest.raises(ValueError, match="unset local memory"):
        launch(count, 1, 3, tg.atomic.add)


def test_items_that_return_before_a_barrier():
    def leave():
        if tg.local_id(0) >= 3:
            return
        tg.barrier()

    with pytest.raises(RuntimeError, match="uneven barrier") as caught:
        launch(leave, 2, 4)
    assert_mentions(caught, line_of(leave, "return"), line_of(leave, "tg.barrier"), "item 3")


def test_items_that_reach_one_barrier_through_different_calls():
    def wait():
        tg.barrier()

    def split():
        if tg.local_id(0) % 2:
            wait()  # odd
        else:
            wait()  # even

    with pytest.raises(RuntimeError, match="uneven barrier") as caught:
        launch(split, 1, 4)
    assert_mentions(caught, line_of(split, "odd"), line_of(split, "even"), line_of(wait, "tg."))


def test_a_collective_in_a_loop_of_uneven_length():
    def ragged():
        for _ in range(tg.local_id(0)):
            tg.subgroup.ballot(True)

    with pytest.raises(RuntimeError, match=r"uneven barrier.*tg\.subgroup\.ballot"):
        launch(ragged, 1, 3)


def test_an_item_that_spins_on_another():
    def spin(flag):
        tries = 0
        if tg.global_id(0) == 1:
            tg.atomic.exchange(flag, 0, 1)
        while tg.atomic.add(flag, 0, 0) == 0:
            tries += 1

    with pytest.raises(RuntimeError, match=line_of(spin, "while") + ".*never ends"):
        launch(spin, 2, 1, np.zeros(1))


def test_long_loops_that_make_progress_are_left_alone():
    def count(a):
        v, k = np.zeros(1), 0
        while a[0] < 600:
            a[0] += 1
        while v[0] < 600:
            v[0] += 1
        while True:
            k += 1
            if k == 600:
                break
        a[0] += v[0] + k

    a = np.zeros(1)
    launch(count, 1, 1, a)
    assert a[0] == 1800


def test_an_exception_in_one_item_releases_the_others():
    def fail():
        tg.barrier()
        if tg.local_id(0) == 2:
            raise KeyError("mine")
        tg.barrier()

    with pytest.raises(KeyError, match="mine"):
        launch(fail, 1, 5)
