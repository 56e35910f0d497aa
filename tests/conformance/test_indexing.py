"""Index checks, periodic indices, and NumPy views as arguments."""

import numpy as np
import pytest

import triga as tg
from tests.conformance.oracle import ODD, assert_mentions, check, line_of, whole_numbers

pytestmark = pytest.mark.usefixtures("device")


@tg.kernel
def scatter(target, rows, columns):
    for i in tg.parallel(len(rows)):
        target[rows[i], columns[i]] = 1


@pytest.mark.parametrize("index", [(7, 0), (2, 13), (-1, 0), (3, -1), (2**32, 0), (0, -(2**62))])
def test_a_bad_index_is_described_and_writes_nothing_outside(index):
    memory, indices = np.zeros((9, 15)), np.zeros((2, ODD), np.int64)
    indices[:, 77] = index
    with pytest.raises(IndexError) as caught:
        scatter(memory[1:-1, 1:-1], *indices)
    bad = next(
        str(part) for part, length in zip(index, (7, 13), strict=True) if not 0 <= part < length
    )
    assert_mentions(caught, "scatter", line_of(scatter, "= 1"), "target", bad, "(7, 13)")
    memory[1, 1] = 0
    assert not memory.any()


def test_a_stencil_that_steps_off_either_end():
    def at(a, k):
        return a[k]

    @tg.kernel
    def difference(out, u, start, stop):
        for i in tg.parallel(range(start, stop)):
            out[i] = at(u, i + 1) - u[i - 1]

    u = whole_numbers(ODD)
    check(difference, np.zeros(ODD), u, 1, ODD - 1)
    with pytest.raises(IndexError) as caught:
        difference(np.zeros(ODD), u, 0, ODD - 1)
    assert_mentions(caught, line_of(difference, "u[i - 1]"), "-1", f"({ODD},)")
    with pytest.raises(IndexError, match=line_of(at, "a[k]")):
        difference(np.zeros(ODD), u, 1, ODD)
    with pytest.raises(IndexError, match="out"):
        difference(np.zeros(9), u, 1, ODD - 1)


@pytest.mark.slow_on_pocl
def test_a_negative_literal_counts_from_the_end():
    @tg.kernel
    def ends(a, b):
        for i in tg.parallel(len(a)):
            a[i, -1] = a[i, -3] + b[-2] + b[1:-1][-1] + b[-2:].sum()
        return a[-1, 0], a.shape[-1]

    check(ends, whole_numbers((ODD, 3)), whole_numbers(5))
    with pytest.raises(IndexError):
        ends(whole_numbers((ODD, 2)), whole_numbers(5))


def test_indices_of_every_integer_type_wrap_before_they_are_used():
    @tg.kernel
    def gather(out, a, small, unsigned, wide):
        for i in tg.parallel(len(small)):
            out[0, i] = a[small[i] & 127]
            out[1, i] = a[unsigned[i] + 200]
            out[2, i] = a[wide[i]]
            out[3, i] = a[np.uint8(i + 100) + np.uint8(100)]

    keys = [whole_numbers(ODD, dtype, 0, 250) for dtype in (np.int8, np.uint8, np.uint64)]
    check(gather, np.zeros((4, ODD)), np.arange(256.0), *keys)
    keys[2][5] = 2**64 - 1
    with pytest.raises((IndexError, OverflowError)):  # NumPy raises the second.
        gather(np.zeros((4, ODD)), np.arange(256.0), *keys)


@pytest.mark.slow_on_pocl(but={"shape": [(5, 16)]})
@pytest.mark.parametrize("shape", [(1, 1), (2, 3), (5, 16), (3, 67)])
def test_periodic_indices(shape):
    @tg.kernel
    def periodic(out, u, shift):
        m, n = u.shape
        for i, j in tg.parallel(m, n):
            out[0, i, j] = u[(i + 1) % m, j] + 2 * u[(i - 1) % m, j]
            out[1, i, j] = u[i, (j + 1) % n] + 2 * u[i, (j - 2) % n]
            out[2, i, (j + shift) % n] = u[i, j]
            out[3, i, j] = u[i, min(j + 1, n - 1)] + 2 * u[i, max(j - 1, 0)] + u[i, n - 1 - j]

    for shift in 1, -5, 200:
        check(periodic, np.zeros((4, *shape)), whole_numbers(shape), shift)


@pytest.mark.slow_on_pocl
def test_a_slice_is_clipped_once_a_launch_needs_it():
    @tg.kernel
    def windows(out, a, start):
        for i in tg.parallel(len(out)):
            out[i] = a[start + i : start + i + 4].sum()

    for start in 0, 1, -1, 0:
        check(windows, np.zeros(17), whole_numbers(20), start)


@tg.kernel
def add(out, a):
    for i, j in tg.parallel(*out.shape):
        out[i, j] += a[i, j] + j


VIEWS = {
    "whole": lambda m: m[:20, :20].copy(),
    "window": lambda m: m[3:23, 5:25],
    "reversed": lambda m: m[19::-1, 19::-1],
    "stepped": lambda m: m[::2, 1::2],
    "transposed": lambda m: m[:20, :20].T,
    "fortran": lambda m: np.asfortranarray(m[:20, :20]),
    "imaginary": lambda m: m.view(complex)[:20].imag,
}


@pytest.mark.parametrize("name", VIEWS)
def test_any_view_may_be_read_and_written(name):
    view, plain = VIEWS[name], whole_numbers((20, 20), seed=1)
    results = []
    for function in add, add.py_func:
        memory, out = whole_numbers((40, 40)), np.zeros((20, 20))
        target = view(memory)
        function(target, plain)
        function(out, target)
        results.append((memory, target, out))
    for actual, expected in zip(*results, strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_a_column_and_a_field_are_filled_through_their_views():
    @tg.kernel
    def fill(a):
        for i in tg.parallel(len(a)):
            a[i] = i

    matrix, records = np.zeros((ODD, 3)), np.zeros(ODD, [("x", float), ("y", float)])
    fill(matrix[:, 1])
    fill(records["y"])
    np.testing.assert_array_equal(matrix, np.outer(np.arange(ODD), [0, 1, 0]))
    assert records.tolist() == [(0, i) for i in range(ODD)]


def test_broadcast_and_read_only_arrays_may_be_read():
    for source in np.arange(20.0), np.arange(20.0)[:, None], np.float64(3):
        a, out = np.broadcast_to(source, (20, 20)), np.zeros((20, 20))
        add(out, a)
        np.testing.assert_array_equal(out, a + np.arange(20))


def read_only(a):
    a.flags.writeable = False
    return a


@pytest.mark.parametrize(
    "bad",
    [
        read_only(np.zeros((2, 2))),
        np.broadcast_to(np.zeros(2), (2, 2)),
        np.lib.stride_tricks.as_strided(np.zeros(2), (2, 2), (0, 8)),
        [[0.0, 0.0], [0.0, 0.0]],
        np.ma.zeros((2, 2)),
        np.zeros((2, 2), object),
        np.zeros((2, 2), "U1"),
    ],
    ids=["read-only", "broadcast", "repeating", "list", "masked", "object", "text"],
)
def test_an_unfit_argument_is_named(bad):
    with pytest.raises((TypeError, ValueError), match="target"):
        scatter(bad, np.zeros(1, np.int64), np.zeros(1, np.int64))


@pytest.mark.parametrize("shape", [(0, 0), (0, 5), (5, 0)])
def test_an_empty_loop_runs_nothing(shape):
    @tg.kernel
    def total(a, missing):
        s = 2.5
        for i, j in tg.parallel(*a.shape):
            s += a[i, j] + missing[0]
        return s, a.size

    assert total(np.zeros(shape), np.zeros(0)) == (2.5, 0)


@pytest.mark.slow_on_pocl
def test_a_starred_index_may_stand_beside_slices():
    @tg.kernel
    def last_column(out, a):
        for site in tg.parallel(*out.shape[1:]):
            out[:, *site] = a[:, -1, *site]

    a = np.arange(120.0).reshape(2, 3, 4, 5)
    out = np.zeros((2, 4, 5))
    last_column(out, a)
    np.testing.assert_array_equal(out, a[:, -1])
