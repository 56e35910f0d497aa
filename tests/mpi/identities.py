"""On three ranks: different arrays of one shape are refused, and one made in two ways is not."""

import numpy as np
import pytest

import triga as tg
from triga import mpi
from triga.runtime.scheduler import graph

mpi.job._WATCH_SECONDS = 3600  # or a failed exchange would end the job
grid = mpi.Grid(12, 1, True)
rank, size = grid.comm.rank, grid.comm.size
MAKERS = [grid.zeros, lambda: tg.zeros(grid.local_shape), lambda: grid.scatter(np.ones(12))]


def fold(*arrays):
    grid.exchange(*arrays, op="sum")


def assert_refused(call, *arrays):
    with pytest.raises(ValueError, match="different arrays"):  # noqa: PT012
        call(*arrays)
        tg.wait()
    graph.last_to_talk = graph.DONE  # so that the next check does not depend on failed work


def check_different_arrays(make):
    for call in (grid.exchange, fold, grid.allreduce, grid.gather):
        extras = [grid.zeros() for _ in range(rank == 0)]
        u, v = make(), make()
        assert_refused(call, v if rank == 1 else u)
        del extras
    u, v = make(), make()
    assert_refused(grid.exchange, *((v, u) if rank == 1 else (u, v)))


def check_numpy_arrays_that_were_seen_before():
    u, v = np.zeros((2, *grid.local_shape))
    grid.exchange(u, v)
    assert_refused(grid.exchange, v if rank == 1 else u)


def check_extra_arrays_and_swaps():
    spare = [grid.zeros() for _ in range(rank + 2)]
    u, v = spare[-2:]
    for step in range(4):
        if rank == step % size:
            spare.append(grid.zeros())
            u = u.copy()
        grid.exchange(u, v)
        u, v = v, u


def check_one_array_made_in_two_ways():
    def make(root):
        if rank == root:
            return tg.array([1.0])
        return tg.zeros(1)

    totals = [make(root) for root in range(size)]
    for total in totals:
        grid.allreduce(total)
    for root in range(size):
        totals += [tg.zeros(1)] * (rank == 0)
        totals.append(make(root))
        grid.allreduce(totals[-1])
        assert totals[-1].numpy() == 1


def check_one_buffer_for_two_fields():
    fields = [np.zeros(grid.local_shape) for _ in range(2)]
    for step in range(4):
        grid.exchange(fields[step % 2 if rank else 0])


def check_ranks_with_other_work():
    part = mpi.Grid(4, comm=grid.comm.Split(rank == 0))
    for _ in range(2):
        part.allreduce(tg.zeros(1))
    totals = []
    for _ in range(5):
        totals.append(tg.zeros(1))
        grid.allreduce(totals[-1])
    for total in totals:
        grid.allreduce(total)


for maker in MAKERS:
    check_different_arrays(maker)
check_numpy_arrays_that_were_seen_before()
check_extra_arrays_and_swaps()
check_one_array_made_in_two_ways()
check_one_buffer_for_two_fields()
check_ranks_with_other_work()
tg.wait()
print("checked")
