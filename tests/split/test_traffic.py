"""Slabs stay on their devices, and only halos move."""

import numpy as np
import pytest

import triga as tg
from tests.split.support import (
    check,
    devices_of,
    field,
    jacobi,
    moved,
    on_the_cpu,
    periodic,
    sweeps,
    total,
)

EVEN = {"spec": "sim+sim+sim", "shares": [1, 1, 1]}
N, M = 120, 50
ROW = 8 * M


def steady(step):
    """The trace of a step that has been taken before."""
    step()
    step()
    with tg.trace() as t:
        step()
    return t


@pytest.mark.parametrize(
    ("kernel", "row", "wraps"), [(jacobi, ROW - 16, False), (periodic, ROW, True)]
)
def test_a_steady_stencil_moves_only_its_halo_rows(team, kernel, row, wraps):
    u = field(N, M)
    a, b = tg.array(u), tg.array(u)
    t = steady(lambda: sweeps(kernel, a, b, 1))
    arrivals = [copy.nbytes for copy in t.transfers]
    halos = 2 * 2 * (team - 1 + wraps)  # of two sweeps, each way across each cut
    relayed = {copy.target for copy in t.transfers} - devices_of(t)
    assert arrivals == [row] * halos * (1 + len(relayed))
    np.testing.assert_array_equal(a.numpy(), on_the_cpu(kernel, u, 3))


@tg.kernel
def sides(u):
    for i in tg.parallel(len(u)):
        u[i, 0], u[i, -1] = u[i, 1], u[i, -2]


@tg.kernel
def bottom(u):
    for j in tg.parallel(u.shape[1]):
        u[-1, j] = u[-2, j]


@tg.on(**EVEN)
def test_boundaries_fills_and_copies_share_the_cut():
    def step(a, b):
        b[...] = a
        sides(b)
        bottom(b)
        b[0] = 1.0
        b[:, 3] = b[:, 4]
        a[...] = b

    u = field(N, M)
    a, b = tg.array(u), tg.zeros(u.shape)
    t = steady(lambda: step(a, b))
    assert t.transfers == []
    assert devices_of(t, "bottom") == {"sim:2"}
    with tg.on("cpu"):
        step(u, u.copy())
    np.testing.assert_array_equal(a.numpy(), u)


@tg.on(**EVEN)
def test_prefetch_sends_each_device_its_slab():
    a = tg.array(field(N, M))
    with tg.trace() as early:
        a.prefetch()
    with tg.trace() as late:
        total(a)
    assert [copy.nbytes for copy in early.transfers] == [N // 3 * ROW] * 3
    assert moved(late) < 100


@tg.kernel
def march(out, u):
    for first, j in tg.parallel(range(0, len(u), 7), u.shape[1]):
        for i in range(first, min(first + 7, len(u))):
            out[i, j] = u[i, j]


@tg.on(**EVEN)
def test_the_cut_moves_to_suit_a_kernel_that_works_in_blocks():
    a, b = tg.array(field(N, M)), tg.zeros((N, M))
    t = steady(lambda: (jacobi(b, a), march(a, b)))
    assert moved(t) == 4 * (ROW - 16)


@tg.kernel
def down_the_columns(u):
    for j in tg.parallel(u.shape[1]):
        for i in range(1, len(u)):
            u[i, j] += u[i - 1, j]


@tg.on(**EVEN)
def test_an_array_stays_cut_along_the_axis_that_its_kernels_need():
    a = tg.array(field(N, M))
    assert moved(steady(lambda: (down_the_columns(a), total(a)))) < 100


@tg.kernel
def inject(u, row, column, kick):
    for s in tg.parallel(len(kick)):
        u[row[s], column[s]] += kick[s]
        u[row[s] + 1, column[s]] += kick[s]


@tg.kernel
def inject_in_turn(u, row, column, kick):
    for s in range(len(kick)):
        u[row[s], column[s]] = 2 * u[row[s], column[s]] + kick[s]


@tg.kernel
def listen(u, row, column, heard):
    loudest = 0.0
    for r in tg.parallel(len(heard)):
        heard[r] = u[row[r], column[r]]
        loudest = max(loudest, heard[r])
    return loudest


@pytest.mark.parametrize("kernel", [inject, inject_in_turn, listen])
def test_sources_and_receivers_do_not_drag_the_field(team, kernel):
    points = np.array([0, 39, 40, 59, 60, 60, 80, 118]), np.arange(8) // 2, field(8)
    check(kernel, field(N, M), *points)
    a, b, *points = map(tg.array, (field(N, M), field(N, M), *points))
    t = steady(lambda: (kernel(a, *points), sweeps(jacobi, a, b, 1)))
    assert moved(t) < 16 * ROW


@tg.on(**EVEN)
@pytest.mark.parametrize("row", [-1, N, 2**63 - 1, -(2**63)])
def test_a_source_outside_the_field_is_an_error(row):
    with pytest.raises(IndexError, match=f"index .{row}, 0. is out of range"):
        inject(field(N, M), np.array([5, row]), np.zeros(2, int), np.ones(2))


@tg.on(**EVEN)
def test_an_iteration_that_moves_its_own_index_runs_once():
    @tg.kernel
    def hop(u, row):
        for s in tg.parallel(len(row)):
            u[row[s], s] += 1
            row[s] += 45

    check(hop, field(N, M), np.array([3, 4, 50, 70]))
