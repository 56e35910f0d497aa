"""CUDA's libraries get plain memory, which every GPU has."""

import itertools
from unittest import mock

import numpy as np
import pytest

import triga as tg
from tests.linalg.support import DTYPES, assert_cholesky, assert_lu, assert_solves, positive
from triga import linalg

workspace = pytest.importorskip("triga.vendor.workspace")


@pytest.fixture
def driver(monkeypatch):
    """Stands in for a driver that has these calls and no others."""
    calls = ["cuCtxGetCurrent", "cuCtxPushCurrent", "cuCtxPopCurrent", "cuStreamSynchronize"]
    calls.append("cuMemFree")
    driver = mock.Mock([*calls, "cuMemAlloc"], **{f"{name}.return_value": (0,) for name in calls})
    driver.cuMemAlloc.side_effect = ((0, address) for address in itertools.count(1))
    monkeypatch.setattr(workspace, "driver", driver)
    return driver


def borrowed(space, purpose, nbytes):
    with space.borrow(purpose, nbytes) as address:
        return address


def test_a_buffer_is_used_again_until_it_is_too_small(driver):
    space = workspace.Workspace(7)
    assert [borrowed(space, "work", nbytes) for nbytes in (100, 0, 100)] == [1, 1, 1]
    assert borrowed(space, "copy", 10) == 2
    driver.cuStreamSynchronize.assert_not_called()
    assert borrowed(space, "work", 101) == 3
    driver.assert_has_calls([mock.call.cuStreamSynchronize(7), mock.call.cuMemFree(1)])


def test_only_large_buffers_go_back_to_the_driver(driver):
    space = workspace.Workspace(7)
    borrowed(space, "work", workspace.KEPT_BYTES)
    borrowed(space, "copy", workspace.KEPT_BYTES + 1)
    space.trim()
    driver.cuMemFree.assert_called_once_with(2)
    assert [borrowed(space, purpose, 1) for purpose in ("work", "copy")] == [1, 3]


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kept", [0, workspace.KEPT_BYTES])
def test_a_gpu_with_no_memory_pools(monkeypatch, dtype, kept):
    driver = workspace.driver
    refuse = mock.Mock(return_value=(driver.CUresult.CUDA_ERROR_NOT_SUPPORTED, None))
    pooled = [name for name in dir(driver) if name.startswith("cu") and "Pool" in name]
    for name in [*pooled, "cuMemAllocAsync", "cuMemFreeAsync"]:
        monkeypatch.setattr(driver, name, refuse)
    monkeypatch.setattr(workspace, "KEPT_BYTES", kept)
    with tg.on("cuda"):
        for n in 100, 300:  # the second needs larger buffers
            a, b = positive(n, dtype), np.ones(n, dtype)
            assert_cholesky(a, linalg.cholesky(a, n // 3))
            assert_lu(a, *linalg.lu_factor(a, n // 3))
            assert_solves(a, linalg.solve(a, b), b)
    refuse.assert_not_called()
