"""Launches whose shape or arguments take a rare way through the schedules and emitters."""

import re

import numpy as np
import pytest

import triga as tg


def test_overlapping_arguments_of_different_types_see_each_other(compiled_device):
    @tg.kernel
    def double_by_bits(values, bits):
        for i in tg.parallel(len(values)):
            values[i] = 1.5
            bits[i] += 1 << 52
            values[i] += 1

    values = np.arange(40.0)
    double_by_bits(values, values.view(np.int64))
    assert values.tolist() == [4.0] * 40


@pytest.mark.parametrize("shape", [(1, 70_001, 2), (70_001, 1, 2)])
def test_more_groups_than_one_grid_holds(compiled_device, shape):
    @tg.kernel
    def number_by_groups(out):
        z, y, x = tg.group_id(2), tg.group_id(1), tg.local_id(0)
        out[z, y, x] = (z * tg.num_groups(1) + y) * 2 + x

    @tg.kernel
    def number_by_loop(out):
        for z, y, x in tg.parallel(*out.shape):
            out[z, y, x] = (z * out.shape[1] + y) * 2 + x

    for launch in (number_by_groups[(1, shape[1], shape[0]), 2], number_by_loop):
        out = np.full(shape, -1)
        launch(out)
        np.testing.assert_array_equal(out.ravel(), np.arange(out.size))


def test_a_clamp_at_the_end_of_int64(compiled_device):
    @tg.kernel
    def clamp(out, ceiling, floor):
        for i in tg.parallel(out.shape[1]):
            out[0, i], out[1, i] = min(i + 5, ceiling), max(i - 5, floor)

    out = np.zeros((2, 100), np.int64)
    clamp(out, -(2**63), 2**63 - 1)
    assert out.tolist() == [[-(2**63)] * 100, [2**63 - 1] * 100]


@pytest.mark.parametrize("width", [16, 19])
def test_a_long_body_over_rows_of_a_known_width(width):
    @tg.kernel
    def cube(out, a, width: tg.Const):
        for j, i in tg.parallel(len(a), width):
            m = a[j, :, :, i]
            out[j, :, :, i] = m @ m @ m

    a = np.random.default_rng(0).integers(-3, 4, (3, 6, 6, 20)).astype(float)
    out = np.zeros_like(a)
    cube(out, a, width)
    cubes = np.einsum("jabi,jbci,jcdi->jadi", a, a, a)
    np.testing.assert_array_equal(out, cubes * (np.arange(20) < width))
    assert ("mask on_" in cube.source("c", out, a, width)) == (width == 19)


def test_fast_math_fuses_every_product_of_a_complex_sum():
    @tg.kernel(fast_math=True)
    def accumulate(c, a, b):
        for i in tg.parallel(len(c)):
            c[i] = c[i] + a[i] * b[i] - a[i] * a[i].conjugate() * b[i]

    c, a, b = np.array([[1 + 2j], [3 - 1j], [2 + 5j]])
    expected = c + a * b - a * a.conj() * b
    accumulate(c, a, b)
    assert c == expected

    @tg.kernel(fast_math=True)
    def multiply_add(c, a, b):
        for i in range(len(c)):
            c[i] += a[i] * b[i]

    assert multiply_add.source("cuda", c, a, b).count("fma(") == 4


def test_fast_math_spends_nothing_on_signs_or_on_shared_products():
    @tg.kernel(fast_math=True)
    def butterfly(x, y, a, b):
        for i in range(len(x)):
            turned = 1j * a[i].conjugate() * b[i].real
            x[i], y[i] = x[i] + turned, y[i] - 1j * turned

    source = butterfly.source("cuda", *np.ones((4, 1), complex))
    assert source.count("fma(") == 4
    assert not re.search(r"f64 v\d+ = v\d+ \* ", source)


def test_the_next_record_is_prefetched_one_cache_line_at_a_time():
    @tg.kernel
    def power(out, a):
        for j, i in tg.parallel(len(a), 16):
            m = a[j, :576].reshape(6, 6, 16)[:, :, i]
            out[j, :576].reshape(6, 6, 16)[:, :, i] = m @ m @ m @ m

    a = np.random.default_rng(0).integers(-3, 4, (3, 6, 6, 16)).astype(float)
    out = np.zeros((3, 576))
    power(out, a.reshape(3, -1))
    powers = np.linalg.matrix_power(np.moveaxis(a, -1, 1), 4)
    np.testing.assert_array_equal(out.reshape(a.shape), np.moveaxis(powers, 1, -1))
    lines_in_a_turn = 2 * 36 * tg.devices("cpu")[0].vector_bytes // 64
    assert power.source("c", out, a.reshape(3, -1)).count("prefetch_here(ahead") == lines_in_a_turn


def test_ragged_rows_are_walked_without_vectors_unless_they_compute():
    @tg.kernel
    def sum_rows(out, starts, values, f):
        whole = 0.0
        for row in tg.parallel(len(out)):
            total = 0.0
            for k in range(starts[row], starts[row + 1]):
                total = f(values[k]) - total  # no reduction, so the lanes cannot share a row
            out[row] = total
            whole += total
        return whole

    out, starts, values = np.zeros(5), np.array([0, 3, 3, 4, 9, 10]), np.arange(10.0)
    assert sum_rows(out, starts, values, float) == 19
    assert out.tolist() == [1, 0, 3, 6, 9]
    assert "as scalar code" in sum_rows.explain(out, starts, values, float)
    assert "vectorised" in sum_rows.explain(out, starts, values, np.exp)
    with pytest.raises(IndexError, match="index 10 is out of range"):
        sum_rows(out, starts + 1, values, float)


@pytest.mark.parametrize("terms", [0, 2], ids=["in batches", "with an inner loop, one by one"])
def test_a_nest_whose_extents_only_the_device_knows_is_covered_once(compiled_device, terms):
    @tg.kernel
    def count(out, shape):
        total, (a, b, c) = 0, out.shape
        for i, j, k in tg.parallel(min(shape[0], a), min(shape[1], b), min(shape[2], c)):
            out[i, j, k] += 1
            total += 1
            if terms:
                while out[i, j, k] > terms:
                    out[i, j, k] -= terms
        return total

    for shape in (7, 50, 300), (7, 50, 1), (1, 1, 257), (5, 3, 33), (0, 5, 5), (-1, -2, 4):
        out, expected = np.zeros((2, 7, 50, 300), np.uint8)
        expected[tuple(slice(max(n, 0)) for n in shape)] = 1
        assert count(out, np.array(shape)) == expected.sum()
        assert np.array_equal(out, expected)
