"""What crosses the bus, and matrices that are larger than the devices."""

import os
import re
from pathlib import Path

import numpy as np
import pytest

import triga as tg
from tests.linalg.support import assert_cholesky, assert_lu, assert_solves, general, positive
from triga import linalg

POLICIES = ["basic", "write-through", "write-invalidate", "write-back"]
FOUR = "sim+sim+sim+sim"
MANUAL = Path(__file__).parents[2] / "docs" / "linalg.md"


def traced_cholesky(a, tile, **options):
    with tg.trace() as t:
        factor = linalg.cholesky(a.copy(), tile, overwrite=True, **options)
    assert_cholesky(a, factor)
    return t


def test_bytes_moved_fall_from_policy_to_policy_as_the_manual_says():
    a, totals, manual = positive(512), [], MANUAL.read_text(encoding="utf-8")
    for policy in POLICIES:
        with tg.on(FOUR, policy=policy):
            t = traced_cholesky(a, 64)
        totals.append(t.bytes_to_device + t.bytes_to_host)
        tiles = [nbytes // (64 * 64 * 8) for nbytes in (t.bytes_to_device, t.bytes_to_host)]
        row = re.search(rf"\| `{policy}` \| (\d+) \| (\d+) \|", manual)
        assert [int(row[1]), int(row[2])] == tiles
    assert totals == sorted(set(totals), reverse=True)


def test_only_the_lower_triangle_travels_and_only_once():
    with tg.on("sim"):
        t = traced_cholesky(positive(128), 32)
    assert t.bytes_to_device == 10 * 32 * 32 * 8
    assert t.bytes_to_host == t.bytes_to_device + 4 * 8  # and a verdict on each diagonal tile


@pytest.mark.parametrize("variant", ["right-looking", "left-looking", "bordered"])
def test_a_cache_of_exactly_three_tiles(blas_devices, variant):
    with tg.on(None, memory=3 * 16 * 16 * 8):
        t = traced_cholesky(positive(80), 16, variant=variant)
    assert t.peak_bytes <= 3 * 16 * 16 * 8


def test_the_default_variant_moves_least_when_the_matrix_does_not_fit():
    a, moved = positive(256), {}
    for variant in (None, "right-looking", "bordered"):
        with tg.on("sim", memory=64 * 16 * 16 * 8):
            t = traced_cholesky(a, 16, variant=variant)
        moved[variant] = t.bytes_to_device + t.bytes_to_host
    assert moved[None] < moved["bordered"]
    assert moved[None] < moved["right-looking"] / 2


@pytest.mark.slow_on_pocl
def test_the_default_tile_fits_the_cap(compiled_device):
    a, b = positive(160), general(160, 3)
    with tg.on(None, memory=a.nbytes // 2), tg.trace() as t:
        assert_cholesky(a, linalg.cholesky(a))
        assert_lu(a, *linalg.lu_factor(a))
        assert_solves(a, linalg.solve(a, b), b)
        np.testing.assert_allclose(linalg.gemm(a, b), a @ b, atol=1e-13)
    assert t.peak_bytes <= a.nbytes // 2


@pytest.mark.parametrize("spec", ["sim+sim", "sim+sim+sim", FOUR])
@pytest.mark.parametrize(
    ("factor", "update"), [(linalg.cholesky, "gemm"), (linalg.lu_factor, "eliminate")]
)
def test_every_device_takes_part(spec, factor, update):
    with tg.on(spec) as devices, tg.trace() as t:
        factor(positive(128), 16)
    assert {task.device for task in t.tasks if task.name == update} == {d.spec for d in devices}


@pytest.mark.slow_on_pocl
def test_devices_of_different_kinds_share_one_matrix(compiled_device):
    a, b = positive(100), general(100, 50)
    with tg.on(f"{compiled_device}+sim"):
        assert_solves(a, linalg.solve(a, b, "pos", tile=40), b)
        assert_solves(a[::-1], linalg.solve(a[::-1], b, tile=40), b)


@pytest.mark.gpu
@pytest.mark.skipif(not os.environ.get("TRIGA_TEST_FULL_GPU"), reason="starves other GPU tests")
def test_a_matrix_larger_than_the_free_memory_with_no_cap():
    """The libraries must find room for their workspaces, though tiles could take it all."""
    torch = pytest.importorskip("torch")
    n = 32_768  # the lower triangle takes over 4 GiB
    a = np.ones((n, n))
    np.fill_diagonal(a, n + 1)
    taken = torch.empty(torch.cuda.mem_get_info()[0] - (3 << 30), dtype=torch.uint8, device="cuda")
    try:
        with tg.on("cuda"):
            factor = linalg.cholesky(a, overwrite=True)
    finally:
        del taken
        torch.cuda.empty_cache()
    np.testing.assert_allclose(factor @ factor.sum(axis=0), 2 * n, rtol=n * np.finfo(float).eps)


def test_arrays_that_were_there_before_a_cap_do_not_count_as_room(compiled_device):
    a, earlier = positive(160), tg.array(np.ones(10**6))
    earlier.prefetch()
    tg.wait()
    with tg.on(None, memory=a.nbytes // 2):
        assert_cholesky(a, linalg.cholesky(a))
