"""`tg.atomic`, on global and local memory."""

import numpy as np
import pytest

import triga as tg
from tests.conformance.oracle import ODD, check, whole_numbers

pytestmark = pytest.mark.usefixtures("device")

WORDS = [np.int32, np.uint32, np.int64, np.uint64, np.float32, np.float64]


def apply_all(a, k, x, integers):
    olds = (
        tg.atomic.add(a, (0, k), x),
        tg.atomic.sub(a, (1, k), x),
        tg.atomic.min(a, (2, k), x),
        tg.atomic.max(a, (3, k), x),
    )
    if integers:
        tg.atomic.and_(a, (4, k), x | 6)
        tg.atomic.or_(a, (5, k), x)
        tg.atomic.xor(a, (6, k), x)
    return olds


def operands(dtype, n):
    """Integers that fill the whole word, so that its sign and its high half matter."""
    if np.issubdtype(dtype, np.floating):
        return whole_numbers(n, dtype)
    return np.random.default_rng(0).integers(0, 2**64, n, np.uint64).astype(dtype)


@pytest.mark.slow(but={"dtype": [np.uint32, np.int64, np.float32, np.float64, np.int8]})
@pytest.mark.slow_on_pocl(but={"dtype": [np.uint32, np.float64, np.int8]})
@pytest.mark.parametrize("dtype", [*WORDS, np.int8, np.uint16])
def test_results_and_old_values_in_global_memory(dtype):
    @tg.kernel
    def update(shared, own, olds, x, integers: tg.Const):
        for i in tg.parallel(len(x)):
            apply_all(shared, i % 3, x[i], integers)
            olds[0, i], olds[1, i], olds[2, i], olds[3, i] = apply_all(own, i, x[i], False)
            olds[4, i] = tg.atomic.exchange(own, (4, i), x[i])
            olds[5, i] = tg.atomic.cas(own, (5, i), 7 + i % 2, x[i])

    arrays = [np.full((7, n), 7, dtype) for n in (3, ODD, ODD)]
    check(update, *arrays, operands(dtype, ODD), np.issubdtype(dtype, np.integer))


@pytest.mark.slow_on_pocl(but={"dtype": [np.int64, np.float32]})
@pytest.mark.parametrize("dtype", WORDS)
def test_results_in_local_memory(dtype):
    @tg.kernel
    def update(out, x, integers: tg.Const):
        cells = tg.local_array((9, 3), x.dtype)
        t = tg.local_id(0)
        if t < 27:
            cells[t // 3, t % 3] = 7
        tg.barrier()
        apply_all(cells, t % 3, x[tg.global_id(0)], integers)
        tg.atomic.exchange(cells, (7, t % 3), t % 3)
        tg.atomic.cas(cells, (8, t % 3), 6 + t % 3, 1)
        tg.barrier()
        if t < 27:
            out[tg.group_id(0), t // 3, t % 3] = cells[t // 3, t % 3]

    x, integers = operands(dtype, 2 * 37), np.issubdtype(dtype, np.integer)
    out, expected = np.zeros((2, 9, 3), dtype), np.full((2, 9, 3), 7, dtype)
    update[2, 37](out, x, integers)
    for i in range(len(x)):
        apply_all(expected[i // 37], i % 37 % 3, x[i], integers)
    expected[:, 7:] = [[0, 1, 2], [7, 1, 7]]
    np.testing.assert_array_equal(out, expected)


def test_colliding_atomics_each_see_a_different_old_value(device):
    @tg.kernel
    def race(tickets, displaced, won, cells, counter):
        for i in tg.parallel(len(tickets)):
            if i % 3:
                tickets[i] = tg.atomic.add(counter, -1, 1)
            displaced[i] = tg.atomic.exchange(cells, 0, i)
            won[i] = tg.atomic.cas(cells, 1, -1, i) == -1

    n = ODD if device == "debug" else 200_003
    tickets, displaced, won = np.full(n, -1.0), np.zeros(n, np.int64), np.zeros(n, bool)
    cells = np.full(2, -1)
    race(tickets, displaced, won, cells, np.zeros(1))
    taken = tickets[np.arange(n) % 3 > 0]
    np.testing.assert_array_equal(np.sort(taken), np.arange(len(taken)))
    np.testing.assert_array_equal(np.sort([*displaced, cells[0]]), np.arange(-1, n))
    assert np.flatnonzero(won).tolist() == [cells[1]]


def test_a_cas_loop_builds_any_update():
    @tg.kernel
    def multiply(product, x):
        seen = product[0]
        while True:
            held = tg.atomic.cas(product, 0, seen, seen * x[tg.global_id(0)] % 1_000_003)
            if held == seen:
                break
            seen = held

    product, x = np.ones(1, np.int64), whole_numbers(111, np.int64, 2, 99)
    multiply[3, 37](product, x)
    assert product[0] == np.prod(x.astype(object)) % 1_000_003


def test_nan_wins_and_operands_convert_as_in_a_store():
    @tg.kernel
    def update(a, counts, x):
        for i in tg.parallel(len(x)):
            tg.atomic.min(a, 0, x[i])
            tg.atomic.max(a, 1, x[i])
            tg.atomic.max(a, 2, i)
            tg.atomic.cas(a, 3, np.nan, 1.0)
            tg.atomic.add(counts, 0, 1.75)

    a, counts, x = np.array([0, 0, np.nan, np.nan]), np.zeros(1, np.int32), whole_numbers(ODD)
    x[40] = np.nan
    update(a, counts, x)
    np.testing.assert_array_equal(a, [np.nan, np.nan, np.nan, 1.0])
    assert counts[0] == ODD


def test_the_index_is_checked():
    @tg.kernel
    def count(bins, keys):
        for i in tg.parallel(len(keys)):
            tg.atomic.add(bins, keys[i], 1)

    for key in 4, -1:
        memory = np.zeros(6, np.int32)
        with pytest.raises(IndexError, match="bins"):
            count(memory[1:5], np.array([0, 1, key, 3]))
        assert memory[0] == memory[5] == 0


def test_a_fence_hands_data_to_the_last_group():
    @tg.kernel
    def total(out, parts, tickets, x):
        part = tg.group.sum(x[tg.global_id(0)])
        if tg.local_id(0) == 0:
            parts[tg.group_id(0)] = part
            tg.fence()
            if tg.atomic.add(tickets, 0, 1) == tg.num_groups(0) - 1:
                tg.fence()
                for g in range(tg.num_groups(0)):
                    out[0] += parts[g]

    out, x = np.zeros(1), whole_numbers(40 * 8)
    total[40, 8](out, np.zeros(40), np.zeros(1, np.int32), x)
    assert out[0] == x.sum()
