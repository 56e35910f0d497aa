"""Exchanges and reductions inside kernels. Run it on any number of ranks, with the devices."""

import sys

import numpy as np
import pytest

import triga as tg
from tests.conformance.oracle import scheduled
from tests.mpi import checks
from triga import mpi

RING = mpi.Grid(11, 1, True)


def neighbours(u):
    return u[:-2, :-2] + u[2:, 1:-1] - u[1:-1, 2:]


def stepped(whole, steps):
    for _ in range(steps):
        whole = neighbours(np.pad(whole, 1, "wrap")) % 7
    return whole


@tg.kernel
def with_loops(grid, u, v, steps):
    for _ in range(steps):
        grid.exchange(u)
        for i, j in tg.parallel(range(1, len(u) - 1), range(1, u.shape[1] - 1)):
            v[i, j] = (u[i - 1, j - 1] + u[i + 1, j] - u[i, j + 1]) % 7
        u, v = v, u


@tg.kernel
def with_whole_arrays(grid, u, steps):
    for _ in range(steps):
        grid.exchange(u)
        u[grid.interior] = neighbours(u) % 7


@tg.kernel
def with_new_arrays(grid, start, steps):
    u = start.copy()
    for _ in range(steps):
        grid.exchange(u)
        new = grid.zeros()
        new[grid.interior] = neighbours(u) % 7
        u = new
    return u


def check_time_loops():
    for shape in [(12, 9), (17, 10)]:
        grid, whole = mpi.Grid(shape, 1, True), checks.numbered(*shape) ** 2 % 7
        a, b, c = (grid.scatter(whole) for _ in range(3))
        with_loops(grid, a, grid.zeros(), 6)
        with_whole_arrays(grid, b, 6)
        for result in (a, b, with_new_arrays(grid, c, 6)):
            own = result.numpy()[grid.interior]
            np.testing.assert_array_equal(own, stepped(whole, 6)[grid.slices])


@tg.kernel
def with_sums(grid, u, v, steps):
    total = 0.0
    for _ in range(steps):
        grid.exchange(u, corners=False)
        for i in tg.parallel(range(2, len(u) - 2)):
            for j in range(2, u.shape[1] - 2):
                v[i, j] = (u[i - 2, j] + u[i + 1, j] + u[i, j - 1] * u[i, j + 2]) % 7
                total += v[i, j]
        u, v = v, u
    return grid.allreduce(total)


def check_overlap():
    """Its blocks are large enough for the interior to run first, on any device."""
    for ranks in [(0, 1), (1, 0)]:
        grid = mpi.Grid((2600, 2400), 2, True, ranks=ranks)
        whole = np.random.default_rng(0).integers(7, size=grid.shape).astype(np.int8)
        u, v = grid.scatter(whole), grid.zeros(np.int8)
        said = with_sums.explain(grid, u, v, 2)
        assert ("its interior runs while messages travel" in said) == (grid.comm.size > 1), said
        total, expected = with_sums(grid, u, v, 2), 0
        for _ in range(2):
            across = np.roll(whole, 1, 1) * np.roll(whole, -2, 1)
            whole = (np.roll(whole, 2, 0) + np.roll(whole, -1, 0) + across) % 7
            expected += whole.sum()
        assert total == expected
        np.testing.assert_array_equal(u.numpy()[grid.interior], whole[grid.slices])


def with_a_replay(grid, recording, u, v, w):
    grid.exchange(u)
    recording.replay()
    v[1:-1] = u[2:] + w[1:-1]


def check_that_no_interior_overtakes_a_replay():
    grid = mpi.Grid(200, 1, True)
    u, v, w, ones = grid.zeros(), grid.zeros(), grid.zeros(), tg.full(grid.local_shape, 1.0)
    with tg.record() as recording:
        w[...] = ones
    scheduled(with_a_replay, overlap=True)(grid, recording, u, v, w)
    np.testing.assert_array_equal(v.numpy()[1:-1], 1)


@tg.kernel
def exchange(grid, a, b):
    grid.exchange(a, b[1])


@tg.kernel
def fold(grid, a):
    grid.exchange(a, op="sum")


def check_like_python(layout):
    grid = mpi.Grid(*layout)
    start = checks.numbered(2, *grid.local_shape) * (grid.comm.rank + 1)
    a, b, c, d = (tg.array(start, dtype) for dtype in (complex, np.int16) * 2)
    exchange(grid, a, b)
    grid.exchange(c, d[1])
    np.testing.assert_array_equal(a.numpy(), c.numpy())
    np.testing.assert_array_equal(b.numpy(), d.numpy())
    halves, singles = (tg.array(start % 2048, dtype) for dtype in (np.float16, np.float32))
    grid.exchange(halves, singles)
    np.testing.assert_array_equal(halves.numpy(), singles.numpy())
    plain = start.copy()
    fold(grid, plain)
    grid.exchange(start, op="sum")
    np.testing.assert_array_equal(plain[:, *grid.interior], start[:, *grid.interior])


@tg.kernel
def relax(u, counts):
    """Until every cell has the greatest value. Every third turn counts the ranks too."""
    turns, least = 0, 0.0
    while least < 11:
        RING.exchange(u)
        u[1:-1] = np.maximum(u[1:-1], u[:-2])
        least = RING.allreduce(u[1:-1].min(), "min")
        if turns % 3 == 0:
            counts[turns // 3] = RING.allreduce(np.ones(2, np.int32))[1] - RING.comm.size + 1
            RING.allreduce(counts[turns // 3 : turns // 3 + 1])
        turns += 1
    return turns, RING.slices[0].start, RING.comm.rank, RING.allreduce(turns > 0)


def check_loops_that_the_data_end():
    u, counts = RING.scatter(checks.numbered(11)), tg.zeros(5, np.int32)
    assert relax(u, counts) == (10, RING.slices[0].start, RING.comm.rank, RING.comm.size)
    assert counts.numpy().tolist() == [RING.comm.size] * 4 + [0]


@tg.kernel
def add_up(grid, a):
    grid.allreduce(a)


def check_recording():
    grid, whole = mpi.Grid((12, 9), 1, True), checks.numbered(12, 9) ** 2 % 7
    u, totals = grid.scatter(whole), tg.full(300, 1.0)
    with tg.record() as steps:
        with_whole_arrays(grid, u, 1)
        add_up(grid, totals)
    steps.replay(4)
    np.testing.assert_array_equal(u.numpy()[grid.interior], stepped(whole, 4)[grid.slices])
    np.testing.assert_array_equal(totals.numpy(), grid.comm.size**4)


@tg.kernel
def give_up(grid, u):
    grid.exchange(u)
    if grid.allreduce(u[1]) >= 0:
        raise RuntimeError("no steady state")
    grid.exchange(u)
    return 0


def check_ranks_go_on_after_an_error_that_all_have():
    with pytest.raises(RuntimeError, match="no steady state"):
        give_up(RING, RING.zeros())
    with pytest.raises(ValueError, match="which must end in this rank's block"):
        give_up(RING, tg.zeros(30))
    checks.check_exchange(RING)


def check_everything():
    check_time_loops()
    check_like_python(((7, 13), (1, 2), (True, False)))
    check_like_python(((1, 19), 3, True))
    check_loops_that_the_data_end()
    check_recording()
    check_ranks_go_on_after_an_error_that_all_have()


if __name__ == "__main__":
    for spec in sys.argv[1:]:
        with tg.on(spec, [1] * (spec.count("+") + 1)):  # or small loops would keep to one device
            check_everything()
            if spec != "debug":
                check_overlap()
            if spec != "debug" and "+" not in spec:
                check_that_no_interior_overtakes_a_replay()
    print("checked")
