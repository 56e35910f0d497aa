"""Loops that a GPU runs in tiles, on extents that no tile divides."""

import copy
import dataclasses

import numpy as np
import pytest

import triga as tg
from tests.compiler.support import CUDA, Launch
from tests.conformance.oracle import assert_same, scheduled, whole_numbers
from tests.conftest import COMPILED, need_device

MOVES = {
    "march": "marched",
    "transpose": "turned round",
    "contract": "in registers",
    "local updates": "updated in local",
}


@pytest.fixture(params=COMPILED[COMPILED.index("opencl") :])
def compiled_device(request):
    """Only those that have groups."""
    with tg.on(need_device(request.param, request.config)):
        yield


def check(function, move, cases, **settings):
    """The move is made, and gives what Python does."""
    kernel = scheduled(function, **dict.fromkeys(MOVES, False) | {move: True}, **settings)
    assert MOVES[move] in kernel.explain(*cases[0])
    for args in cases:
        expected = copy.deepcopy(args)
        function(*expected)
        kernel(*args)
        assert_same(args, expected)


def arrays(*shapes, dtype=np.float64):
    return tuple(whole_numbers(shape, dtype, seed=n) for n, shape in enumerate(shapes))


def wave(u, now, speed):
    for i, j, k in tg.parallel(*[range(2, n - 2) for n in u.shape]):
        around = now[i - 2, j, k] + 2 * now[i + 2, j, k] + 3 * now[i + 1, j, k] - now[i, j, k]
        beside = now[i, j - 2, k] - now[i, j + 1, k] + now[i - 1, j, k + 1] * now[i, j, k - 2]
        u[i, j, k] = speed[j, k] * (around + beside) - u[i, j, k] + min(i, j, k)


def periodic(out, u):
    n = len(u)
    for i, j in tg.parallel(n, u.shape[1] - 1):
        out[i, j] = u[(i - 1) % n, j] - 2 * u[(i + 1) % n, j] + u[n - 1 - i, j + 1] * u[i, j]
        out[i, j] += u[i // 2, j]


@pytest.mark.parametrize(("rows", "columns", "width"), [(1, 1, 32), (2, 4, 16)])
def test_marching_in_three_dimensions(compiled_device, rows, columns, width):
    shapes = (15, 41, 13), (6, 7, 76), (5, 5, 5)
    cases = [arrays(shape, shape, shape[1:], dtype=np.float32) for shape in shapes]
    check(
        wave, "march", cases, tile_steps=8, tile_rows=rows, tile_columns=columns, tile_width=width
    )


def test_marching_with_indices_that_wrap_and_go_back(compiled_device):
    cases = [arrays(shape, shape) for shape in [(19, 520), (2, 4)]]
    check(periodic, "march", cases, tile_steps=8, tile_columns=2)


def convolve(out, image, weights):
    reach = weights.shape[1] // 2
    for i, j in tg.parallel(*out.shape):
        total = 0.0
        for p in range(len(weights)):
            for q in range(j + reach, j - reach - 1, -1):
                total += weights[p, q - j + reach] * image[i + p, min(max(q, 0), out.shape[1] - 1)]
        out[i, j] = total


def test_convolutions_of_several_sizes(compiled_device):
    """From the third on, one analysis would serve them all if nothing held their lengths."""
    sizes = (11, 3, 3), (9, 3, 3), (10, 3, 3), (10, 2, 3), (10, 3, 1)
    cases = [arrays((n, 131), (n + 2, 131), (rows, columns)) for n, rows, columns in sizes]
    check(convolve, "march", cases, unroll=True)


def blend(b, a, c):
    for i, j in tg.parallel(*b.shape):
        b[i, j] += a[j, i] * c[i, j] - a[j + 1, i]


def permute(out, a):
    for i, j, k in tg.parallel(*a.shape):
        out[k, i, j] = a[i, j, k]


@pytest.mark.parametrize("dtype", [np.int8, np.complex128])
def test_transposing_beside_arrays_that_lie_straight(compiled_device, dtype):
    cases = [arrays((m, n), (n + 1, m), (m, n), dtype=dtype) for m, n in [(45, 67), (3, 2)]]
    check(blend, "transpose", cases)


def test_permuting_three_axes(compiled_device):
    check(permute, "transpose", [arrays((37, 3, 70), (3, 70, 37), dtype=np.float32)], tile_side=64)


def product(c, a, b):
    for i, j in tg.parallel(*c.shape):
        s = c[i, j]
        c[i, j] = 0
        for k in range(a.shape[1]):
            s += a[i, k] * b[k, j]
        c[i, j] += 2 * s + i


def nearest(best, where, x, y, scale):
    for n, i, j in tg.parallel(*best.shape):
        least, at = np.float32(np.inf), -1
        for k in range(x.shape[2] - 1, n, -2):
            if (gap := abs(x[n, i, k] - y[j, k]) * scale[k] + y[j, k - 1]) < least:
                least, at = gap, k
        best[n, i, j], where[n, i, j] = least, at


def gathered(c, a, b, rows):
    for i, j in tg.parallel(*c.shape):
        s, row = 0.0, rows[i]
        for k in range(a.shape[1]):
            s += a[row, k] * b[k, j]
        c[i, j] = s


@pytest.mark.parametrize(("order", "rows", "columns"), [("C", 4, 2), ("F", 1, 4)])
def test_products(compiled_device, order, rows, columns):
    sizes = (67, 35, 37), (3, 70, 5), (5, 4, 16)
    cases = [arrays((m, n), (m, k), (k, n)) for m, n, k in sizes]
    cases = [(c, a.copy(order), b.copy(order)) for c, a, b in cases]
    check(product, "contract", cases, tile_rows=rows, tile_columns=columns)


def test_a_contraction_with_a_batch_two_results_and_a_backward_loop(compiled_device):
    best, x, y, scale = arrays((2, 9, 35), (2, 9, 71), (35, 71), 71, dtype=np.float32)
    case = best, np.zeros(best.shape, np.int64), x, y, scale
    check(nearest, "contract", [case], tile_rows=2, tile_columns=2)


def test_a_contraction_keeps_its_checks(compiled_device):
    c, a, b = arrays((19, 21), (7, 37), (37, 21))
    rows = whole_numbers(19, np.int64, 0, 7)
    check(gathered, "contract", [(c, a, b, rows)], tile_rows=2, tile_columns=2)
    rows[17] = 1 << 40
    with pytest.raises(IndexError, match=str(1 << 40)):
        scheduled(gathered, contract=True, tile_rows=2, tile_columns=2)(c, a, b, rows)


def tally(counts, largest, labels, weights):
    for i, j in tg.parallel(*labels.shape):
        counts[labels[i, j] % 3, labels[i, j] // 3] += weights[i, j]
        if weights[i, j] > 0:
            largest[labels[i, j]] = max(largest[labels[i, j]], np.float32(j))


def test_updates_in_local_memory(compiled_device):
    cases = []
    for shape in (3, 1301), (2, 5):
        labels, weights = whole_numbers(shape, np.int32, 0, 38), whole_numbers(shape, np.int64)
        weights *= 2**31 - 1  # so that sums carry from one half to the other, both ways
        cases.append((*arrays((3, 13), dtype=np.int64), np.ones(41, np.float32), labels, weights))
    check(tally, "local updates", cases, tile_columns=1024, tile_batch=4)


def histogram(counts, labels):
    for i in tg.parallel(len(labels)):
        counts[labels[i]] += 1


def test_local_updates_keep_their_checks_and_their_precision(compiled_device):
    counts, labels = np.array([2**24, 0, 0], np.float32), np.zeros(2**18, np.uint8)
    kernel = tg.kernel(histogram)
    assert MOVES["local updates"] in kernel.explain(counts, labels)
    kernel(counts, labels)
    assert counts.tolist() == [2**24 + 2**18, 0, 0]
    labels[77777] = 3
    with pytest.raises(IndexError):
        kernel(counts, labels)


def shared_product(out, u):
    for i, j in tg.parallel(len(u) - 1, u.shape[1]):
        out[i, j] = (0.1 * u[i, 0] + u[i, j]) / u[i + 1, j]


def test_iterations_that_share_a_product_round_as_they_would_alone(compiled_device):
    u = np.random.default_rng(0).random((9, 40))
    plain, marched = np.zeros_like(u), np.zeros_like(u)
    tg.kernel(shared_product)(plain, u)
    scheduled(shared_product, march=True, tile_columns=2)(marched, u)
    assert_same(marched, plain)


def wide(out, u):
    for i, j, k in tg.parallel(*[range(2, n - 2) for n in u.shape]):
        out[i, j, k] = (
            u[i - 2, j, k] + u[i - 1, j, k] + u[i, j, k] + u[i + 1, j, k] + u[i + 2, j, k]
        )


@pytest.mark.parametrize(
    ("function", "shapes", "move"),
    [
        (product, [(900, 700), (900, 50), (50, 700)], "contract"),
        (product, [(40, 40), (40, 10**5), (10**5, 40)], None),
        (product, [(10**6, 3), (10**6, 3), (3, 3)], None),
        (blend, [(2000, 1000), (1001, 2000), (2000, 1000)], "transpose"),
        (blend, [(10**6, 3), (4, 10**6), (10**6, 3)], None),
        (wide, [(200, 200, 200)] * 2, "march"),
        (wide, [(30, 30, 30)] * 2, None),
        (convolve, [(2000, 2000), (2006, 2000), (7, 7)], "march"),
        (convolve, [(2000, 2000), (2030, 2000), (31, 31)], None),
    ],
)
def test_moves_are_made_only_where_they_pay(function, shapes, move):
    said = Launch(function, *map(np.empty, shapes)).explain(
        dataclasses.replace(CUDA, compute_units=100)
    )
    assert [name for name, words in MOVES.items() if words in said] == [move] * bool(move)
