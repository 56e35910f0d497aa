"""Updates of elements that several items or iterations reach."""

import numpy as np
import pytest

import triga as tg
from tests.conformance.oracle import ODD, check, whole_numbers

MANY = 2**24 + 2**21  # float32 cannot count this far by ones


@tg.kernel
def tally(total, counts, peaks, x):
    i = tg.global_id(0)
    total[0] += x[i]
    counts[i % 3] = counts[i % 3] + 1
    if x[i] > peaks[i % 2]:
        peaks[i % 2] = x[i]


@pytest.mark.slow(but={"type": [np.float32, np.int32]})
@pytest.mark.slow_on_pocl(but={"grid": [(16, 64)]})
@pytest.mark.parametrize("type", [np.float32, np.float64, np.int32])
@pytest.mark.parametrize("grid", [(16, 64), (1024, 1), (1, 256)])
def test_items_that_meet_at_an_element(device, type, grid):
    x = np.arange(grid[0] * grid[1], dtype=type)
    total, counts, peaks = np.ones(1, type), np.zeros(3, type), np.zeros(2, type)
    tally[grid](total, counts, peaks, x)
    assert total[0] == x.sum() + 1
    assert counts.tolist() == np.bincount(np.arange(len(x)) % 3).tolist()
    assert peaks.tolist() == x[-2:].tolist()


def test_items_that_meet_across_devices():
    x = np.arange(4096.0)
    total, counts, peaks = np.ones(1), np.zeros(3), np.zeros(2)
    with tg.on("sim+sim", shares=(1, 1)):
        tally[64, 64](total, counts, peaks, x)
    assert (total[0], counts.sum(), peaks.tolist()) == (x.sum() + 1, 4096, [4094, 4095])


def test_updates_around_barriers_and_collectives(device):
    @tg.kernel
    def rounds(a, b, seen):
        g = tg.group_id(0)
        a[g] += tg.group.sum(1.0)
        tg.barrier()
        seen[tg.global_id(0)] = before = a[g]
        tg.barrier()
        if tg.local_id(0) == 0:
            a[g] = before + 1
            b[0] += before

    a, b, seen = np.zeros(3), np.zeros(1), np.zeros(24)
    rounds[3, 8](a, b, seen)
    assert (a.tolist(), b[0], set(seen)) == ([65] * 3, 192, {64})


def from_opposite_item(x):
    shared = tg.local_array(8, np.float64)
    shared[tg.local_id(0)] = x
    tg.barrier()
    return shared[7 - tg.local_id(0)]


def test_an_operand_with_a_barrier_in_it(device):
    @tg.kernel
    def exchange(out):
        out[tg.local_id(0) // 4] += from_opposite_item(tg.local_id(0))

    out = np.zeros(2)
    exchange[5, 8](out)
    assert out.tolist() == [5 * 22, 5 * 6]


def own_element(a):
    a[tg.global_id(0), 0] += 1


def grid_stride(a):
    for i in range(tg.global_id(0), len(a), tg.global_size(0)):
        a[i, 0] += 1


def tiles_of_a_group(a):
    for start in range(tg.group_id(0) * 64, len(a), tg.num_groups(0) * 64):
        for k in range(4):
            a[start + 16 * k + tg.local_id(0), 0] += 1


def chunk_of_an_item(a):
    share = len(a) // tg.global_size(0)
    for i in range(tg.global_id(0) * share, (tg.global_id(0) + 1) * share):
        a[i, 0] += 1


def row_and_column(a):
    for width in (2, 3):
        row, column = divmod(tg.global_id(0), width)
        a[512 * (width - 2) + 4 * row + column, width - 2] += 1


def first_of_a_group(a):
    if tg.local_id(0) == 0:
        a[tg.group_id(0), 0] += 1


def grid_stride_by_hand(a):
    i = tg.global_id(0)
    while i < len(a):
        a[i, 0] += 1
        i += tg.global_size(0)


def clipped_chunk(a):
    for i in range(tg.global_id(0) * 17, min(len(a), (tg.global_id(0) + 1) * 17)):
        a[i, 0] += 1


def guarded_rows(a):
    if tg.local_id(0) < 13:
        a[tg.group_id(0) * 13 + tg.local_id(0), 0] += 1


def rows_that_overlap(a):
    if tg.local_id(0) <= 13:
        a[tg.group_id(0) * 13 + tg.local_id(0), 0] += 1


def uneven_strides(a):
    i = tg.global_id(0)
    while i < len(a):
        a[i, 0] += 1
        i += tg.global_size(0) - i % 2


def strides_that_collide(a):
    for i in range(tg.global_id(0), len(a), tg.global_size(0) - 1):
        a[i, 0] += 1


def chunks_that_overlap(a):
    for i in range(tg.global_id(0) * 8, tg.global_id(0) * 8 + 9):
        a[i, 0] += 1


def row_and_another_column(a):
    a[tg.global_id(0) // 4, tg.global_id(0) % 2] += 1


def neighbours(a):
    a[tg.global_id(0), 0] += 1
    a[tg.global_id(0) + 1, 0] += 1


@pytest.mark.parametrize(
    ("function", "meet"),
    [
        *((f, False) for f in (own_element, grid_stride, tiles_of_a_group, chunk_of_an_item)),
        (row_and_column, False),
        *((f, False) for f in (first_of_a_group, grid_stride_by_hand, clipped_chunk, guarded_rows)),
        *((f, True) for f in (rows_that_overlap, uneven_strides)),
        (row_and_another_column, True),
        *((f, True) for f in (strides_that_collide, chunks_that_overlap, neighbours)),
    ],
)
def test_only_items_that_may_meet_pay_for_atomics(function, meet):
    launch, a, expected = tg.kernel(function)[4, 16], np.zeros((1024, 2)), np.zeros((1024, 2))
    assert ("atomic" in launch.explain(a)) == meet
    launch(a)
    with tg.on("debug"):
        launch(expected)
    assert np.array_equal(a, expected)


def test_an_update_of_items_that_no_atomic_does_is_refused():
    @tg.kernel
    def product(out, z):
        out[0] *= z[tg.global_id(0)]

    with pytest.raises(tg.CompileError, match="no atomic does this update"):
        product[2, 8](np.ones(1, complex), np.ones(16, complex))


@pytest.mark.usefixtures("compiled_device")
class TestSumsIntoOneElement:
    @pytest.mark.slow_on_pocl
    def test_in_a_loop(self):
        @tg.kernel
        def totals(alone, several, x, k):
            for i, j in tg.parallel(*x.shape):
                alone[()] += x[i, j]
                several[k] = several[k] - x[i, j]
                if x[i, j] > 0:
                    several[-1] += 1j * x[i, j]
                several[2 + (i + j) % 2] = 5

        alone, several = np.ones((), np.float32), np.zeros(5, np.complex64)
        totals(alone, several, np.broadcast_to(np.float32(1), (MANY // 1024, 1024)), 1)
        assert alone == np.float32(MANY + 1)
        assert several.tolist() == [0, -MANY, 5, 5, MANY * 1j]

    def test_in_groups(self):
        @tg.kernel
        def total(out, x):
            out[0] += x[tg.global_id(0)]

        out = np.zeros(1, np.float32)
        total[MANY // 64, 64](out, np.broadcast_to(np.float32(0.1), MANY))
        assert out[0] == pytest.approx(0.1 * MANY, rel=1e-6)

    @pytest.mark.slow_on_pocl(but={"type": [np.float32]})
    @pytest.mark.parametrize("type", [np.float32, np.complex64])
    def test_where_the_index_varies(self, type):
        @tg.kernel
        def sums(columns, bins, x, k):
            for i, j in tg.parallel(*x.shape):
                columns[j] += x[i, j]
                bins[k[j], 1] -= x[i, j]

        columns, bins = np.ones(6, type), np.zeros((2, 3), type)
        x = np.broadcast_to(type(0.1), (200_000, 3))
        sums(columns[::-2], bins.T, x, np.array([2, 0, 2]))
        assert columns == pytest.approx([1, 20_001] * 3, rel=1e-6)
        assert bins == pytest.approx(np.array([[0, 0, 0], [-20_000, 0, -40_000]]), rel=1e-6)

    @pytest.mark.slow_on_pocl
    @pytest.mark.parametrize("wanted", [False, True])
    def test_where_the_index_varies_under_a_condition(self, wanted):
        @tg.kernel
        def sums(out, x, wanted):
            count = 0
            if wanted[0]:
                for i in tg.parallel(len(x)):
                    out[i % 100] += x[i]
                    count += 1
            return count, out[99]

        out, x = np.ones(100, np.float32), np.broadcast_to(np.float32(0.1), 10**6)
        expected = 10**6 * wanted, 1 + 1000 * wanted
        assert sums(out, x, np.array([wanted])) == pytest.approx(expected, rel=1e-6)

    def test_where_the_index_varies_in_groups(self):
        @tg.kernel
        def sums(out, x):
            out[tg.global_id(0) % 2] += x[tg.global_id(0)]

        out = np.zeros(2, np.float32)
        sums[6250, 64](out, np.broadcast_to(np.float32(0.1), 400_000))
        assert out == pytest.approx(20_000, rel=1e-6)

    @pytest.mark.slow_on_pocl
    def test_beside_other_reductions_and_into_its_own_input(self):
        @tg.kernel
        def moments(a, rows):
            count = 0
            for i in tg.parallel(range(1, len(a))):
                count += 1
                for j in range(i % 4):
                    a[0] += a[i] * j
                rows[0] += rows[i]
            return count

        check(moments, whole_numbers(ODD), whole_numbers((ODD, 20)))

    def test_an_index_that_is_never_reached_is_never_used(self):
        @tg.kernel
        def guarded(out, x, k):
            for i in tg.parallel(len(x)):
                if x[i] > 0:
                    out[k] += x[i]

        check(guarded, np.zeros(2), np.zeros(ODD), 2**40)
        with pytest.raises(IndexError):
            guarded(np.zeros(2), np.ones(ODD), 2**40)


def test_a_sum_into_one_element_from_nested_parallel_loops(device):
    @tg.kernel
    def add_up(out, a):
        positives = 0
        for i in tg.parallel(len(a)):
            for j in tg.parallel(i + 1):
                out[0] += a[i, j]
                positives += int(a[i, j] > 0)
        return positives

    check(add_up, np.ones(1, np.float32), whole_numbers((37, 37), np.float32))
