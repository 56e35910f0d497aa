"""On a GPU, accesses to neighbouring elements become one, wherever that is aligned and unseen."""

import re

import numpy as np
import pytest

import triga as tg
from tests.compiler.support import define
from tests.conformance.oracle import scheduled


def widths(kernel, *args):
    """The elements in each wide load, and in each wide store."""
    source = kernel.source("cuda", *args)
    patterns = r"= \*\(const bundle_of(\d+)", r"\n\s*\*\(bundle_of(\d+)"
    return tuple([int(n) for n in re.findall(pattern, source)] for pattern in patterns)


@tg.kernel
def reverse_fours(out, a):
    for i in tg.parallel(a.shape[0]):
        for k in range(0, a.shape[1] - 3, 4):
            out[i, k : k + 4] = a[i, k : k + 4][::-1]


@pytest.mark.parametrize(
    ("dtype", "row", "first", "loads"),
    [
        (np.float32, 80, 0, [4]),
        (np.float32, 82, 0, [2, 2]),
        (np.float32, 81, 0, []),
        (np.float32, 80, 1, []),
        (np.float64, 80, 2, [2, 2]),
        (np.uint8, 80, 4, [4]),
        (np.complex64, 81, 0, [2] * 4),
    ],
)
def test_width_follows_the_address_and_the_strides(dtype, row, first, loads):
    a = tg.zeros((3, row), dtype)[:, first:]
    kernel = scheduled(reverse_fours.py_func, batch=1)
    assert widths(kernel, tg.zeros((3, 80), dtype), a)[0] == loads


@pytest.mark.slow_on_pocl(but={"dtype": [np.float32]})
@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
def test_one_kernel_serves_every_alignment(compiled_device, dtype):
    host = np.arange(3 * 72).astype(dtype).reshape(3, 72)
    a = tg.array(host)
    for first in (0, 1, 2, 4):
        out = tg.zeros((3, 68), dtype)
        reverse_fours(out, a[:, first : first + 68])
        expected = host[:, first : first + 68].reshape(3, -1, 4)[..., ::-1].reshape(3, -1)
        np.testing.assert_array_equal(out.numpy(), expected)


@tg.kernel
def copy_pairs(out, a):
    i = 2 * tg.global_id(0)
    out[i] = a[i] + 1
    out[i + 1] = a[i + 1] + 1


def test_nothing_moves_past_an_access_that_may_overlap(compiled_device):
    a, b = tg.zeros(6, np.float32), tg.zeros(6, np.float32)
    assert widths(copy_pairs[1, 1], b, a) == ([2], [2])
    assert widths(copy_pairs[1, 1], a, a) == ([], [])
    copy_pairs[1, 1](a[1:], a)
    assert a.numpy().tolist() == [0, 1, 2, 0, 0, 0]


def test_nothing_moves_past_a_check():
    assert widths(copy_pairs[1, 2], tg.zeros(4, np.float32), tg.zeros(3, np.float32))[0] == []


def test_a_second_store_to_an_element_wins(compiled_device):
    @tg.kernel
    def overwrite(out, where):
        i, k = 2 * tg.global_id(0), where[0] & 1
        out[i] = 1
        out[i + k] = 2
        out[i + 1] = 3

    out = np.zeros(4, np.int32)
    overwrite[1, 2](out, np.array([0]))
    assert out.tolist() == [2, 3, 2, 3]


def test_wide_accesses_compile_for_cuda(nvrtc):
    for dtype in (np.bool_, np.int16, np.complex128):
        a = tg.zeros((3, 80), dtype)
        assert nvrtc(reverse_fours.source("cuda", a.copy(), a))


def random_copies(seed):
    """A kernel of short copies among three arrays, from and to places of every alignment."""
    random, lines = np.random.default_rng(seed), ["def copies(a, b, c, n):"]
    starts = ["0", "n", "2 * n", "4 * n", "n << 2", "n & -4", "min(4 * n, 6)", "k"]

    def place(length):
        start = f"({random.choice(starts)}) + {random.choice([0, 0, 1, 2, 4])}"
        return f"{random.choice(list('abc'))}[{start} : {start} + {length}]"

    for _ in range(6):
        lines.append(
            f"    for k in range({random.choice([0, 2, 4])}, n + 9, {random.integers(2, 5)}):"
        )
        for length in random.integers(1, 7, 3):
            lines.append(f"        {place(length)} = {place(length)} + {place(length)}[::-1]")
    return "\n".join(lines)


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 9))]
)
def test_random_copies(compiled_device, seed, tmp_path):
    copies = define(tmp_path / "copies.py", random_copies(seed))["copies"]
    expected = np.arange(128, dtype=[np.int32, np.int16, np.int64][seed % 3])
    actual = tg.array(expected)
    for run, a in ((copies, expected), (tg.kernel(copies), actual)):
        run(a[:40], a[8:48], a[64 + seed // 2 :], 3)
    np.testing.assert_array_equal(actual.numpy(), expected)
