"""What every rank of a job checks. Run it on any number of ranks, with the devices as arguments."""

import itertools
import math
import sys

import numpy as np
import pytest

import triga as tg
from triga import mpi
from triga.mpi import channel

GRIDS = [  # shape, halo, periodic
    ((13,), 2, True),
    ((13,), 1, False),
    ((7, 13), (1, 2), (True, False)),
    ((13, 14), 2, True),
    ((1, 19), 3, True),  # the halo wraps three times round the short axis
    ((5, 6, 7), (1, 0, 2), (False, True, True)),
    ((4, 3, 6, 4), 1, True),
]
UNTOUCHED = -1


def numbered(*shape):
    return np.arange(1.0, math.prod(shape) + 1).reshape(shape)


def owners(grid, slices=None):
    """For each local cell, the global index of what it mirrors; beyond an end, it is outside."""
    return np.ix_(
        *(
            np.arange(s.start - h, s.stop + h) % n if wraps else np.arange(s.start - h, s.stop + h)
            for s, h, n, wraps in zip(
                slices or grid.slices, grid.halo, grid.shape, grid.periodic, strict=True
            )
        )
    )


def with_ghosts(grid, lead):
    """A numbered grid that goes on beyond its ends, and this rank's window on it."""
    pads = [0 if wraps else h for h, wraps in zip(grid.halo, grid.periodic, strict=True)]
    whole = numbered(*lead, *(n + 2 * pad for n, pad in zip(grid.shape, pads, strict=True)))
    return whole[..., *(index + pad for index, pad in zip(owners(grid), pads, strict=True))]


def mirrors_along(grid):
    """For each axis, which local cells are halos that another cell owns."""
    return [
        ((place < inner.start) | (place >= inner.stop)) & (owner >= 0) & (owner < n)
        for place, inner, owner, n in zip(
            np.indices(grid.local_shape), grid.interior, owners(grid), grid.shape, strict=True
        )
    ]


def check_blocks_tile_the_grid(grid):
    covered = np.zeros(grid.shape, int)
    for slices in grid.comm.allgather(grid.slices):
        covered[slices] += 1
    assert (covered == 1).all()
    assert math.prod(grid.ranks) == grid.comm.size


def check_scatter_and_gather(grid):
    root = grid.comm.size - 1
    whole = numbered(2, *grid.shape).astype(np.complex64)
    local = grid.scatter(whole if grid.comm.rank == root else None, root)
    expected = np.zeros((2, *grid.local_shape), np.complex64)
    expected[..., *grid.interior] = whole[..., *grid.slices]
    np.testing.assert_array_equal(local.numpy(), expected, strict=True)
    back = grid.gather(local)
    if grid.comm.rank == 0:
        np.testing.assert_array_equal(back, whole, strict=True)
    else:
        assert back is None


def check_exchange(grid):
    full, is_mirror = with_ghosts(grid, (2,)), np.any(mirrors_along(grid), axis=0)
    stale = np.where(is_mirror, UNTOUCHED, full)
    a, b, plain = tg.array(stale), tg.array(stale[1], np.int32), stale.copy()
    grid.exchange(a, b)
    grid.exchange(plain)
    np.testing.assert_array_equal(a.numpy(), full)
    np.testing.assert_array_equal(b.numpy(), full[1])
    np.testing.assert_array_equal(plain, full)


def check_exchange_of_faces(grid):
    full, mirrors = with_ghosts(grid, ()), mirrors_along(grid)
    for axes in (None, -1):
        expected = np.full(grid.local_shape, float(UNTOUCHED))
        expected[grid.interior] = full[grid.interior]
        a = tg.array(expected)
        grid.exchange(a, axes=axes, corners=False)
        for axis in range(len(grid.shape)) if axes is None else [len(grid.shape) - 1]:
            face = (*grid.interior[:axis], slice(None), *grid.interior[axis + 1 :])
            expected[face] = np.where(mirrors[axis], full, expected)[face]
        np.testing.assert_array_equal(a.numpy(), expected)


def check_folding(grid):
    for name, op in [("sum", np.add), ("max", np.maximum)][: 1 if len(grid.shape) > 1 else 2]:
        local = numbered(*grid.local_shape) * (grid.comm.rank + 1)
        expected = np.zeros(grid.shape)
        for slices, values in grid.comm.allgather((grid.slices, local)):
            index = np.broadcast_arrays(*owners(grid, slices))
            inside = np.all([(i >= 0) & (i < n) for i, n in zip(index, grid.shape, strict=True)], 0)
            op.at(expected, tuple(i[inside] for i in index), values[inside])
        a = tg.array(local)
        grid.exchange(a, op=name)
        np.testing.assert_array_equal(a.numpy()[grid.interior], expected[grid.slices])


def check_allreduce():
    grid = mpi.Grid(16)
    rank, size = grid.comm.rank, grid.comm.size
    ops = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}
    for (name, op), shape in itertools.product(ops.items(), [(), (3, 2), (100_003,)]):
        parts = np.random.default_rng(0).normal(size=(size, *shape))
        if shape:
            parts[size // 2].flat[0] = np.nan
        a = tg.array(parts[rank])
        grid.allreduce(a.T, name)
        np.testing.assert_array_equal(a.numpy(), op.accumulate(parts)[-1])
    counts = np.ones(4, np.uint8)
    grid.allreduce(counts[::2])
    assert counts.tolist() == [size, 1, size, 1]
    grid.allreduce(halves := tg.full(3, 0.25, np.float16))
    assert halves.numpy().tolist() == [size / 4] * 3


@tg.kernel
def smooth(out, u, total):
    own = 0.0
    for i, j in tg.parallel(range(1, u.shape[0] - 1), range(1, u.shape[1] - 1)):
        out[i, j] = u[i - 1, j - 1] + u[i + 1, j] - u[i, j + 1]
        own += out[i, j]
    total[()] = own


def check_recording():
    grid, whole = mpi.Grid((12, 9), 1, True), numbered(12, 9) ** 2 % 7
    a, b, total = grid.scatter(whole), grid.zeros(), tg.zeros(())
    with tg.record() as steps:
        for out, u in [(b, a), (a, b)]:
            grid.exchange(u)
            smooth(out, u, total)
        grid.allreduce(total)
    steps.replay(5)
    for _ in range(10):
        whole = np.roll(whole, (1, 1), (0, 1)) + np.roll(whole, -1, 0) - np.roll(whole, -1, 1)
    np.testing.assert_array_equal(a.numpy()[grid.interior], whole[grid.slices])
    assert float(total) == whole.sum()


def check_recorded_rims():
    grid, whole = mpi.Grid(24, 1, True), numbered(24)
    u, out = grid.scatter(whole), grid.zeros()
    with tg.record() as step:
        grid.exchange(u)
        out[2:-2] = u[1:-3]
        out[1:2], out[-2:-1] = u[:1], u[-3:-2]
        u[...] = out
    step.replay(3)
    np.testing.assert_array_equal(u.numpy()[1:-1], np.roll(whole, 3)[grid.slices])


def check_errors_reach_every_rank():
    comm = mpi.world()
    is_last = comm.rank == comm.size - 1
    with pytest.raises(FileNotFoundError, match="nowhere"), mpi.together():  # noqa: PT012
        if is_last:
            raise FileNotFoundError(2, "no such file", "nowhere")
    with pytest.raises(KeyError, match=str(comm.rank)), mpi.together():
        raise KeyError(comm.rank)
    with pytest.raises(ValueError, match=r"shape \(5,\), which must end in the grid's \(16,\)"):
        mpi.Grid(16).scatter(np.zeros(5) if comm.rank == 0 else None)
    if comm.size > 1:
        with pytest.raises(ValueError, match=f"cannot be cut among {comm.size} ranks.*at most 1"):
            mpi.Grid(3, halo=2)
        with pytest.raises(ValueError, match=f"ranks 0 and {comm.size - 1} have different grids"):
            mpi.Grid(16 + is_last)


def check_part_of_the_ranks():
    if (comm := mpi.world()).size > 2:
        grid = mpi.Grid(9, 1, True, comm.Split(comm.rank % 2))
        check_exchange(grid)


def check_long_messages():
    limit, channel.MESSAGE_BYTES = channel.MESSAGE_BYTES, 24
    try:
        grid = mpi.Grid((13, 14), 2, True)
        check_scatter_and_gather(grid)
        check_exchange(grid)
    finally:
        channel.MESSAGE_BYTES = limit


def check_everything():
    for layout in GRIDS:
        grid = mpi.Grid(*layout)
        check_blocks_tile_the_grid(grid)
        check_scatter_and_gather(grid)
        check_exchange(grid)
        check_exchange_of_faces(grid)
        check_folding(grid)
    check_allreduce()
    check_recording()
    check_recorded_rims()
    check_errors_reach_every_rank()
    check_part_of_the_ranks()
    check_long_messages()


if __name__ == "__main__":
    for spec in sys.argv[1:]:
        with tg.on(spec):
            check_everything()
    print("checked")
