"""Vectors, small matrices, private arrays, slices as views, and constant tables."""

import numpy as np
import pytest

import triga as tg
from tests.conformance.oracle import ODD, check, check_elementwise, whole_numbers

pytestmark = [pytest.mark.usefixtures("device"), pytest.mark.slow_on_pocl]

WEIGHTS = np.array([[1, -2, 3], [4, 5, -6]], np.float32)
PRIMES = np.array([2, 3, 5, 7, 11, 13, 17], np.uint8)
OFFSETS = ((0, 1), (1, 0), (2, 2))


@pytest.mark.slow_on_pocl(but={"dtype": [np.float32]})
@pytest.mark.parametrize("dtype", [np.int8, np.float32])
def test_vectors(dtype):
    def vectors(v, w):
        u = np.array([v[0], w[1], v[2] * 2, w[-1]])
        x, y, _, _ = u
        return (
            *(v * w + u), *(100 - v), *(-v / 2), *abs(w), *v[::2], *v[::-1], *v[[2, 2, 1, 1]],
            *(v > w), *np.where(v > w, v, w), *np.maximum(v, 0), *(v[1:] - v[:-1]), x, y,
            (v * 14).sum(), v.prod(), v.min(), v.max(), np.sum(w), v @ w, np.dot(v, u), len(u),
            (v > 0).any(), (v > 0).all(), (v > 0).sum(), *np.cross(v[:3], w[1:]), sum(v), max(w),
            *(v.astype(np.float64) * 0.1), *np.full(2, x), *np.ones(2, v.dtype), *np.arange(3),
        )  # fmt: skip

    v, w = whole_numbers((2, ODD, 4), dtype)
    check_elementwise(vectors, v, w, signed_zeros=False)


@pytest.mark.slow_on_pocl(but={"dtype": [np.float64]})
@pytest.mark.parametrize("dtype", [np.float64, np.complex64])
def test_matrices(dtype):
    @tg.kernel
    def matrices(out, vectors, traces, a, b):
        for i in tg.parallel(len(a)):
            m = a[i] @ b[i].conj().T + 2 * np.eye(3, dtype=a.dtype)
            scaled = np.zeros((3, 3), a.dtype)
            scaled[0] = m[:, 1]
            scaled[1:, :2] += m[:2, 1:] * vectors[i, :2]
            out[i, :, :] = scaled - np.outer(vectors[i], m[2])
            vectors[i] = m @ vectors[i] + vectors[i] @ b[i] + m.sum(axis=0)
            traces[i] = np.trace(m) + m.sum() + m.real[0, 1] + m.shape[0]

    a, b = whole_numbers((2, 37, 3, 3), dtype, -3, 4)
    check(matrices, np.zeros_like(a), whole_numbers((37, 3), dtype), np.zeros(37, dtype), a, b)


def test_a_slice_over_a_short_axis_follows_its_length():
    @tg.kernel
    def norms(out, a):
        for i in tg.parallel(len(a)):
            out[i] = (a[i, :] ** 2).sum()

    for width in 1, 5, 64:
        check(norms, np.zeros(19), whole_numbers((19, width)))


def test_private_arrays_with_computed_indices():
    @tg.kernel
    def sort_rows(out, modes, a):
        for i in tg.parallel(len(a)):
            row, counts = np.empty(7, a.dtype), np.zeros((2, 5), np.int32)
            for n in range(7):
                x, k = a[i, n], n
                while k > 0 and row[k - 1] > x:
                    row[k] = row[k - 1]
                    k -= 1
                row[k] = x
                counts[x % 2, x // 2] += 1
            out[i] = row
            modes[i] = counts[i % 2].max() + counts[1, a[i, 0] // 2]

    a = whole_numbers((ODD, 7), np.int16, 0, 10)
    check(sort_rows, np.zeros_like(a), np.zeros(ODD), a)
    for bad in 10, -1:
        a[50, 3] = bad
        with pytest.raises(IndexError, match="counts"):
            sort_rows(np.zeros_like(a), np.zeros(ODD), a)


def test_a_large_private_array_starts_afresh_in_each_iteration():
    @tg.kernel
    def sieve(out):
        for i in tg.parallel(len(out)):
            marks = np.zeros(300, np.uint8)
            for k in range(0, 300, i + 7):
                marks[k] += 1
            for k in range(i, 300):
                out[i] += marks[k]

    check(sieve, np.zeros(37, np.int64))


def bump(v):
    v[0] += 1


def second_name(a, i):
    v = np.array([a[i, 0], a[i, 1]])
    w = v
    w[0] = 5
    w += 1
    bump(v)
    return v[0] + 10 * w[1]


def slice_of_private(a, i):
    m = np.zeros((2, 2))
    row, column, copy = m[0], m.T[0], m.copy()
    row[0] = a[i, 0]
    m[1] = 3
    return column.sum() + copy.sum()


def slice_of_argument(a, i):
    v, frozen, swizzled = a[i, 1:3], a[i, 1:3] * 1, a[i][[1, 2]]
    a[i, 1] = 50
    v[1] = 60
    return v[0] + a[i, 2] + frozen[0] + swizzled[1]


def overlapping_assignment(a, i):
    a[i, 1:] = a[i, :-1]
    a[i, :] += a[i, ::-1]
    return a[i, 3]


def swap_of_views(a, i):
    a[i, :2], a[i, 2:] = a[i, 2:], a[i, :2]
    return a[i, 3]


def rebinding_in_a_loop(a, i):
    v = np.ones(2)
    first = v
    for _ in range(i % 3):
        v = v + a[i, :2]
    v[0] = 7
    return first[0]


def chosen_view(a, i):
    v = a[i, :2] if i % 2 else a[i, 2:]
    v[0] = 70
    return a[i, 0]


def over_rows(body):
    @tg.kernel
    def rows(out, a):
        for i in tg.parallel(len(a)):
            out[i] = body(a, i)

    check(rows, np.zeros(37), whole_numbers((37, 4)))


@pytest.mark.parametrize(
    "body",
    [second_name, slice_of_private, slice_of_argument, overlapping_assignment, swap_of_views],
)
def test_a_write_is_seen_through_views_and_second_names(body):
    over_rows(body)


@pytest.mark.parametrize("body", [rebinding_in_a_loop, chosen_view])
def test_a_view_that_depends_on_the_path_is_right_or_refused(body):
    try:
        over_rows(body)
    except tg.CompileError:
        pass


def test_tables():
    def look_up(k):
        total = 0
        for row, column in OFFSETS[:2]:
            total += WEIGHTS[row, column] * k
        return (
            PRIMES[k % 7] * 20, PRIMES[-1], WEIGHTS[k % 2, k % 3] * 0.1, WEIGHTS[k % 2].sum(),
            (WEIGHTS @ PRIMES[:3])[1], len(PRIMES), total, OFFSETS[k % 3][1], (1.5, 2.5)[k % 2],
        )  # fmt: skip

    check_elementwise(look_up, np.arange(ODD))


def test_a_table_or_tuple_index_is_checked(device):
    @tg.kernel
    def look_up(k, m):
        return PRIMES[k] + (1, 2, 3)[m]

    assert look_up(6, 2) == 20
    for indices in (7, 0), (-1, 0), (0, 3), *[(0, -1)] * (device != "debug"):
        with pytest.raises(IndexError):
            look_up(*indices)


def test_vectors_as_reductions_and_colliding_updates():
    @tg.kernel
    def gather_forces(total, forces, a, keys):
        s = np.zeros(3)
        for i in tg.parallel(len(a)):
            s += a[i]
            forces[keys[i]] -= a[i]
        total[:] = s

    keys = whole_numbers(ODD, np.int64, 0, 4)
    check(gather_forces, np.zeros(3), np.zeros((4, 3)), whole_numbers((ODD, 3)), keys)
