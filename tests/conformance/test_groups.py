"""Group kernels: positions, local memory, barriers and collectives."""

import math

import numpy as np
import pytest

import triga as tg
from tests.conformance.oracle import assert_mentions, line_of, whole_numbers

pytestmark = pytest.mark.usefixtures("device")


def flat_item():
    return (tg.local_id(2) * tg.local_size(1) + tg.local_id(1)) * tg.local_size(0) + tg.local_id(0)


def triple(extent):
    return (*np.atleast_1d(extent), 1, 1)[:3]


@pytest.mark.slow_on_pocl(but={"size": [(3, 2, 4)]})
@pytest.mark.parametrize(("groups", "size"), [(3, 37), ((2, 3), (5, 4)), ((2, 1, 3), (3, 2, 4))])
def test_positions(groups, size):
    @tg.kernel
    def record(out):
        here = out[tg.global_id(2), tg.global_id(1), tg.global_id(0)]
        for d in range(3):
            here[d, 0], here[d, 1], here[d, 2] = tg.local_id(d), tg.group_id(d), tg.global_id(d)
            here[d, 3], here[d, 4] = tg.local_size(d), tg.num_groups(d)
            here[d, 5] = tg.global_size(d)

    counts, sizes = np.array(triple(groups)), np.array(triple(size))
    out = np.full((*(counts * sizes)[::-1], 3, 6), -1)
    record[groups, size](out)
    for position in np.ndindex(out.shape[:3]):
        at = np.array(position[::-1])
        expected = [at % sizes, at // sizes, at, sizes, counts, counts * sizes]
        np.testing.assert_array_equal(out[position].T, expected)


def test_a_tree_sum_with_a_barrier_in_a_while_loop():
    @tg.kernel
    def block_sums(sums, x):
        part = tg.local_array(256, np.float64)
        t, i = tg.local_id(0), tg.global_id(0)
        part[t] = x[i] if i < x.size else 0.0
        step = 128
        while step > 0:
            tg.barrier()
            if t < step:
                part[t] += part[t + step]
            step //= 2
        if t == 0:
            sums[tg.group_id(0)] = part[0]

    sums, x = np.zeros(2), whole_numbers(300)
    block_sums[2, 256](sums, x)
    assert sums.tolist() == [x[:256].sum(), x[256:].sum()]


def test_the_last_group_may_be_partly_idle():
    @tg.kernel
    def neighbours(out, x):
        tile = tg.local_array(64, x.dtype)
        t, i = tg.local_id(0), tg.global_id(0)
        if i < len(x):
            tile[t] = x[i]
        tg.barrier()
        if i >= len(x):
            return
        out[i] = tile[t + 1] if t < 63 and i + 1 < len(x) else -1

    out, x = np.zeros(100, np.int16), np.arange(100, dtype=np.int16)
    neighbours[2, 64](out, x)
    assert out.tolist() == [-1 if i in (63, 99) else i + 1 for i in range(100)]


def from_next_item(ring, x):
    t = tg.local_id(0)
    ring[t] = x
    tg.barrier()
    received = ring[(t + 1) % tg.local_size(0)]
    tg.barrier()
    return received


@pytest.mark.slow_on_pocl(but={"size": [37]})
@pytest.mark.parametrize("size", [1, 5, 37])
def test_private_values_live_across_barriers_in_loops_branches_and_helpers(size):
    @tg.kernel
    def circulate(out, x, turns):
        ring = tg.local_array(40, np.int64)
        i = tg.global_id(0)
        mine, seen, z, odd = x[i], np.zeros(3, np.int64), 0j, x[i] % 2 == 1
        turn = 0
        while True:
            turn += 1
            if turn > turns + tg.group_id(0):
                break
            if turn == 2:
                continue
            for _ in range(turn % 3):
                mine = from_next_item(ring, mine)
            seen[mine % 3] += turn
            if odd:
                z += complex(mine, turn)
        out[i] = mine + seen[0] * 10 + seen[2] * 100 + z.real * 1000 + z.imag

    x, out = whole_numbers(3 * size, np.int64), np.zeros(3 * size)
    circulate[3, size](out, x, 4)
    for g, start in enumerate(x.reshape(3, size)):
        mine, expected = start, np.zeros(size)
        for turn in sorted({*range(1, 5 + g)} - {2}):
            mine = np.roll(mine, -(turn % 3))
            expected += turn * np.array([10, 0, 100])[mine % 3] + start % 2 * (mine * 1000 + turn)
        np.testing.assert_array_equal(out.reshape(3, size)[g], expected + mine)


def test_a_tiled_product_in_two_dimensions():
    @tg.kernel
    def product(c, a, b, tile: tg.Const):
        left, right = tg.local_array((tile, tile), a.dtype), tg.local_array((tile, tile), b.dtype)
        x, y, column, row = tg.local_id(0), tg.local_id(1), tg.global_id(0), tg.global_id(1)
        (m, inner), n, total = a.shape, b.shape[1], 0
        for start in range(0, inner, tile):
            left[y, x] = a[row, start + x] if row < m and start + x < inner else 0
            right[y, x] = b[start + y, column] if start + y < inner and column < n else 0
            tg.barrier()
            for k in range(tile):
                total += left[y, k] * right[k, x]
            tg.barrier()
        if row < m and column < n:
            c[row, column] = total

    a, b = whole_numbers((7, 13), np.complex64), whole_numbers((13, 11), np.float32)
    c = np.zeros((7, 11), np.complex64)
    product[(2, 2), (6, 6)](c, a, b, 6)
    np.testing.assert_array_equal(c, a @ b)


def test_a_barrier_orders_global_memory_and_a_whole_group_may_leave():
    @tg.kernel
    def reverse(out, scratch):
        g, t = tg.group_id(0), tg.local_id(0)
        if g == 1:
            return
        scratch[g, t] = t
        tg.barrier()
        out[g, t] = scratch[g, tg.local_size(0) - 1 - t]

    out = np.zeros((3, 37))
    reverse[3, 37](out, np.zeros((3, 37)))
    np.testing.assert_array_equal(out, np.outer([1, 0, 1], np.arange(37)[::-1]))


def returns_first(t):
    if t > 2:
        return 0
    tg.barrier()
    return t


def waits_in_a_branch(t):
    if t % 2:
        tg.barrier()
    return t


def waits_unevenly_often(t):
    for _ in range(t):
        tg.barrier()
    return t


def sums_in_a_branch(t):
    return t > 2 and tg.group.sum(t) > 0


@pytest.mark.parametrize(
    "body", [returns_first, waits_in_a_branch, waits_unevenly_often, sums_in_a_branch]
)
def test_a_barrier_that_some_items_miss_is_an_error(body):
    @tg.kernel
    def uneven(out):
        out[tg.global_id(0)] = body(tg.local_id(0))

    with pytest.raises((tg.CompileError, RuntimeError), match=r"barrier|collective"):
        uneven[2, 8](np.zeros(16))


def test_an_item_that_fails_does_not_strand_the_others():
    @tg.kernel
    def gather(out, keys):
        tile = tg.local_array(8, np.float64)
        t = tg.local_id(0)
        for _ in range(3):
            tile[t] = t
            tg.barrier()
            assert keys[t] >= 0, "negative key"
            out[t] += tile[keys[t]]
            tg.barrier()

    with pytest.raises(IndexError) as caught:
        gather[1, 8](np.zeros(8), np.array([0, 1, 2, 11, 4, 5, 6, 7]))
    assert_mentions(caught, "gather", line_of(gather, "out[t]"), "tile", "11", "(8,)")
    with pytest.raises(AssertionError, match="negative key"):
        gather[1, 8](np.zeros(8), np.arange(8) - 1)


@tg.kernel
def collect(out, a, source):
    g, t = tg.group_id(0), flat_item()
    x = a[g, t]
    out[0, g, t] = tg.group.sum(x)
    out[1, g, t] = tg.group.min(x)
    out[2, g, t] = tg.group.max(x)
    out[3, g, t] = tg.group.scan(x)
    out[4, g, t] = tg.group.broadcast(x)
    out[5, g, t] = tg.group.broadcast(x, source)
    out[6, g, t] = tg.group.sum(x > 0)
    out[7, g, t] = tg.group.scan(x > 0)
    lanes = min(32, a.shape[1] - t // 32 * 32)
    out[8, g, t] = tg.subgroup.shuffle(x, (t % 32 + 3) % lanes)
    out[9, g, t] = tg.subgroup.shuffle(x, 0)
    out[10, g, t] = tg.subgroup.ballot(x > 0)


def collected(x, source):
    subgroups = np.split(x, range(32, len(x), 32))
    return np.broadcast_arrays(
        x.sum(dtype=x.dtype), x.min(), x.max(), x.cumsum(dtype=x.dtype), x[0], x[source],
        (x > 0).sum(), (x > 0).cumsum(),
        np.concatenate([np.roll(s, -3) for s in subgroups]),
        np.concatenate([np.full(len(s), s[0]) for s in subgroups]),
        np.concatenate([np.full(len(s), (s > 0) @ 2 ** np.arange(len(s))) for s in subgroups]),
    )  # fmt: skip


@pytest.mark.slow_on_pocl(but={"size": [1, 33]})
@pytest.mark.slow(but={"dtype": [np.float64, np.int8], "size": [1, 7, 32, 33, (5, 9), 70]})
@pytest.mark.parametrize(
    ("dtype", "size"),
    [
        *[(np.float64, size) for size in (1, 7, 32, 33, (5, 9))],
        (np.int64, 70),
        *[(np.float64, size) for size in (100, 256, (3, 4, 5))],
        *[(dtype, 70) for dtype in (np.int8, np.uint32, np.float32)],
    ],
)
def test_collectives(dtype, size):
    n = math.prod(triple(size))
    a, out = whole_numbers((2, n), dtype, -99, 120), np.zeros((11, 2, n))
    if dtype is np.float64:
        a[1, n // 2] = np.nan
    if dtype is np.int64:
        a <<= 33
    collect[2, size](out, a, n - 1)
    for g in range(2):
        np.testing.assert_array_equal(out[:, g], collected(a[g], n - 1))


def test_a_collective_may_decide_when_a_loop_of_collectives_ends():
    @tg.kernel
    def halve(out, sums, a):
        i = tg.global_id(0)
        x, z = a[i], 0j
        while tg.group.max(x) > 1:
            z += tg.group.sum(complex(x, 1))
            x //= 2
        out[i], sums[i] = x, z

    out, sums = np.zeros(6, np.int64), np.zeros(6, complex)
    halve[2, 3](out, sums, np.array([1, 9, 8, 3, 0, 2]))
    assert out.tolist() == [0, 1, 1, 1, 0, 1]
    assert sums.tolist() == [30 + 9j] * 3 + [5 + 3j] * 3


def test_a_missing_lane_or_source_is_an_index_error():
    @tg.kernel
    def fetch(out, lane, source):
        t = tg.local_id(0)
        out[t] = tg.subgroup.shuffle(t, lane) + tg.group.broadcast(t, source)

    out = np.zeros(40)
    fetch[1, 40](out, 7, 39)
    assert out.tolist() == [46] * 32 + [78] * 8
    for lane, source in (8, 0), (32, 0), (-1, 0), (0, 40), (0, -1):
        with pytest.raises(IndexError):
            fetch[1, 40](out, lane, source)


def test_collectives_of_vectors_and_tuples():
    @tg.kernel
    def share(out, a):
        t = tg.local_id(0)
        v = a[t].copy()
        first, number = tg.group.broadcast((v, t))
        v += 1
        out[t] = tg.group.sum(v) + 10 * tg.group.max(v) + 100 * first + number

    a, out = whole_numbers((5, 3)), np.zeros((5, 3))
    share[1, 5](out, a)
    assert (out == (a + 1).sum(axis=0) + 10 * (a + 1).max(axis=0) + 100 * a[0]).all()


@tg.kernel
def find_peers(out, a):
    t = tg.local_id(0)
    out[0, t] = tg.subgroup.match(a[t])
    out[1, t] = tg.subgroup.match(np.int8(a[t]))
    out[2, t] = tg.subgroup.match(a[t] > 0)


@pytest.mark.slow_on_pocl(but={"size": [45]})
@pytest.mark.parametrize("size", [1, 45, 64])
def test_match(device, size):
    a = np.random.default_rng(0).choice([0, 1, -1, 128, 256, 2**40], size)
    out = np.zeros((3, size), np.uint32)
    find_peers[1, size](out, a)
    for found, x in zip(out, (a, a.astype(np.int8), a > 0), strict=True):
        subgroups = np.split(x, range(32, size, 32))
        peers = [(s[:, None] == s) @ 2 ** np.arange(len(s)) for s in subgroups]
        np.testing.assert_array_equal(found, np.concatenate(peers))


def test_groups_of_one_item_are_scalar_code_on_the_cpu():
    @tg.kernel
    def tally(out, a):
        counts, own = tg.local_array(4, np.int64), np.zeros(4, np.int64)
        counts[:] = 0
        tg.barrier()
        for x in a[tg.group_id(0)]:
            tg.atomic.add(counts, x, 1)
            own[x] += 1
        out[tg.group_id(0)] = counts + own

    a, out = np.arange(300).reshape(3, 100) % 4, np.zeros((3, 4), np.int64)
    tally[3, 1](out, a)
    assert (out == 50).all()
    assert "vector_size" not in tally[3, 1].source("c", out, a)
    with pytest.raises(IndexError, match="index 4"):
        tally[3, 1](out, a + 1)
