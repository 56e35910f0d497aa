"""Whole arrays where they meet the rest of the language: loops, built-ins and short slices."""

import numpy as np
import pytest

import triga as tg
from tests.conformance.oracle import ODD, check, scheduled, whole_numbers


def moving_sums(out, a):
    for i in tg.parallel(len(out)):
        out[i] = a[i : i + 3].sum() + 100 * len(a[i - 2 : i + 1])


@pytest.mark.parametrize("checked", [True, False])
def test_a_short_slice_in_a_parallel_loop_is_clipped(device, checked):
    kernel = tg.kernel(moving_sums, checked=checked)
    check(kernel, np.zeros(ODD), whole_numbers(ODD))
    check(kernel, np.zeros(ODD), whole_numbers(70))


def test_a_short_slice_that_the_data_would_clip_is_an_error(device):
    @tg.kernel
    def sums(out, a, starts):
        for i in tg.parallel(len(out)):
            out[i] = a[starts[i] : starts[i] + 3].sum()

    check(sums, np.zeros(2), whole_numbers(ODD), np.array([0, ODD - 3]))
    if device != "debug":
        with pytest.raises(IndexError, match=f"index {ODD - 2}:{ODD + 1} is out of range"):
            sums(np.zeros(2), whole_numbers(ODD), np.array([0, ODD - 2]))


def from_placeholders(a, steps):
    total, previous = 0, None
    for step in range(steps):
        total += a * step
        previous = a + step if previous is None else previous[::-1] + a
    left = 1.0
    while np.max(left) > 0.1:
        left = left * abs(a) / 16
    return total, previous, left


def test_a_loop_may_make_an_array_of_a_zero_or_of_none(device):
    kernel = tg.kernel(from_placeholders)
    for steps in (1, 4):
        check(kernel, whole_numbers(ODD), steps)


def test_pythons_own_reductions_take_long_arrays(device):
    @tg.kernel
    def reductions(a, k, m):
        return sum(a), sum(k), sum(m, 1), sum(a > 0), max(a), min(k), any(a > 8), all(k > -9)

    check(reductions, whole_numbers(ODD), whole_numbers(ODD, np.int8), whole_numbers((ODD, 70)))


def eliminates(a, rows):
    for k in range(rows):
        a[k + 1 :, k:] -= np.outer(a[k + 1 :, k], a[k, k:])
        a[:] = np.minimum(a, a[:, k, None] + a[k]) % 5
    a -= a.max(axis=0)


def test_an_update_in_place_stores_only_the_rows_that_it_overwrites(device):
    kernel, a = tg.kernel(eliminates), whole_numbers((70, 90), np.int64)
    for rows in 3, 70:
        check(kernel, a, rows)
    if device != "debug":
        stored = [line for line in kernel.explain(a, 3).splitlines() if "  temporary" in line]
        assert stored
        assert not any(", " in line for line in stored)  # none has two axes


def test_lengths_that_differ_by_a_margin_are_not_taken_for_equal(device):
    @tg.kernel
    def fluxes(out, faces, a):
        out[: len(faces) - 1] += faces[1:] - faces[:-1]
        a[1:] = a[:-1] + len(faces)

    for n, m in (70, 71), (69, 70), (70, 90), (70, 68), (70, 70):
        check(fluxes, np.zeros(70), whole_numbers(n + 1), whole_numbers(m))


def rebinding(u, w, x, steps):
    for _ in range(steps):
        u[0] = 0  # the caller's array in the first turn only
        u = u + np.roll(u, 1)
    v = w
    while v.sum() < 50 * steps:
        v = 1 + v[::-1]
    w[1] = v[2]
    v[3] = 7
    if steps > 1:
        x = x - 1
    x *= 2
    return u, v, x


@pytest.mark.parametrize("length", [5, ODD])
def test_a_name_may_be_an_argument_at_first_and_a_new_array_later(device, length):
    kernel = tg.kernel(rebinding)
    for steps in (0, 1, 3):
        check(kernel, *(whole_numbers(length, seed=n) for n in range(3)), steps)


def through_views(a, z, k):
    diagonal, some = np.diagonal(a, 1), a.flat[3:90]
    a.ravel()[::7] = 0
    a.reshape(-1, 10)[-k] += 1
    a.T.flat[::3] -= 2
    own = np.zeros(a.shape)
    own[1:].reshape(-1)[5:100] = 3
    z.real *= 2
    z[::2].imag = z.real[::2]
    w = z * 1j
    w.imag[:5] = a[np.s_[:5, 0]]
    return diagonal + 1, some, own, w, z[:1].item(), 1 if a[:1, :1] else 2


def test_reshapes_diagonals_and_complex_parts_are_views(device):
    z = whole_numbers(ODD) + 1j * whole_numbers(ODD, seed=1)
    check(tg.kernel(through_views), whole_numbers((70, 20)), z, 2)


def test_a_write_through_a_reshape_needs_a_contiguous_argument():
    @tg.kernel
    def clear(a):
        a.ravel()[0] = 0

    clear(np.ones((70, 3)))
    for array in (np.ones((3, 70)).T, tg.full((70, 4), 1.0)[:, :3]):
        with pytest.raises(ValueError, match="reshapes `a` and writes to it"):
            clear(array)


def test_loops_over_flattened_arrays(device):
    @tg.kernel
    def flattened(a, n):
        flat = a.reshape(-1)
        return flat * 2, flat[:n] + 1, flat[:n].sum(), a[:, 1:].reshape(len(a), -1) - 1

    for shape, n in [((7, 11, 5), 123), ((70, 1, 3), 2), ((4, 70, 0), 9)]:
        check(flattened, whole_numbers(shape), n)


def test_a_scalar_that_picks_a_length_gets_a_plan_of_its_own(device):
    @tg.kernel
    def picked(a, wanted):
        x = a * 2 if wanted else a[:0] * 3
        return x.sum(), a + 1

    for wanted in 0, 1:
        check(picked, whole_numbers(ODD), wanted)


def test_an_empty_array_among_flattened_ones(device):
    @tg.kernel
    def joined(a, b):
        return np.concatenate([a.ravel(), b.ravel()])

    check(joined, np.zeros((3, 0)), whole_numbers((7, 11)))
    check(joined, whole_numbers((7, 11)), np.zeros((3, 0)))


def test_integers_stay_so_until_a_loop_or_a_branch_makes_floats_of_them(device):
    @tg.kernel
    def converted(k, steps):
        x, mask, y = k + 1, k > 0, k * 2
        for _ in range(steps):
            x, mask = x * 100 / 64, (mask + mask) * 1.0
        if steps > 1:
            y = y / 4
        y[0] = 2.5
        return float(x.sum()), float(mask.sum()), float(y.sum()), (k > 0) ** 2

    for steps in 0, 1, 2:
        check(converted, whole_numbers(ODD, np.int8), steps)


def test_a_dict_does_not_change_behind_its_views():
    def scaled(a):
        parts = {"x": a[0], "y": a[1]}
        for key, value in parts.items():
            parts[key] = 2 * value
        parts["z"] = sum(parts.values())
        return parts["z"]

    def kept(a):
        parts = {"x": a[0]}
        values = parts.values()
        parts["x"] = a[1]
        return sum(values)

    def ahead(a):
        parts, total = {"x": a[0], "y": a[1]}, 0.0
        for value in parts.values():
            parts["y"] = a[2]
            total += value
        return total

    check(tg.kernel(scaled), np.arange(3.0))
    for function in kept, ahead:
        with pytest.raises(tg.CompileError, match="cannot change"):
            tg.kernel(function)(np.arange(3.0))


def test_arrays_that_shrink_together_and_apart(device):
    @tg.kernel
    def sift(a, b, c, steps):
        a, b, c = a.copy(), b.copy(), c.copy()
        for step in range(steps):
            keep = a + b > step - 9
            a, b, c = a[keep], b[keep], c[c != step]
        return a, b, c

    check(sift, *(whole_numbers(ODD, seed=n) for n in range(3)), 6)


def triangles(upper, lower, corner, a, b, first):
    n, trace = len(upper), 0.0
    for i in range(first, n):
        upper[i + 1 :, i] = upper[i, i + 1 :] = a[:, i] @ b[:, i + 1 :] / 2
        trace += upper[0, i]
    for i in range(first, n):
        lower[i, :i] += b.T[:i] @ a[:, i]
    for i in range(n - 1):
        corner[i, : n - i] = a[:, i + 1] @ b[:, : n - i]
    for i in range(n - 1):  # which must stay as it is
        a[0, i + 1 :] += a[:, i] @ a[:, i + 1 :] % 2
    return trace


def test_a_triangular_product_is_made_in_blocks_of_rows(compiled_device, monkeypatch):
    monkeypatch.setattr("triga.compiler.arrays.triangles.ROWS", 65)
    kernel, n = scheduled(triangles, library=True, jam=False, split=False), 131
    outputs = [whole_numbers((n, n), seed=seed) for seed in range(3)]
    arguments = *outputs, whole_numbers((70, n)), whole_numbers((70, n), seed=1)
    for first in 0, 1:
        check(kernel, *arguments, first)
    assert "writes [0:65, " in kernel.explain(*arguments, 0)
