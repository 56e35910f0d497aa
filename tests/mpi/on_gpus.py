"""Halos between ranks with GPUs: `python -m tests.mpi.on_gpus DEVICE`. It prints the road taken."""

import sys
import time

import numpy as np

import triga as tg
from tests.mpi import checks, in_kernels
from triga import mpi
from triga.mpi import transfers
from triga.mpi.exchanges import Exchange

ROADS = "pinned", "device", "ipc"


@tg.kernel
def step(out, u):
    out[1:-1, 1:-1] = in_kernels.neighbours(u) % 7


def roads_in_use():
    lines = transfers._lines.values()
    found = [each for line in lines for each in line.transfers.values()]
    return {side.road for each in found if isinstance(each, Exchange) for side in each.sides}


def check_many_steps(device, columns):
    """Ranks are late by turns, and now and then one of them works on the CPU."""
    grid = mpi.Grid((24, columns), 1, True, ranks=(0, 1))
    whole = np.random.default_rng(columns).integers(7, size=grid.shape).astype(float)
    u, v, rank = grid.scatter(whole), grid.zeros(), grid.comm.rank
    for turn in range(60):
        if turn % 7 == rank:
            time.sleep(0.003)
        with tg.on("cpu" if turn % 20 == 10 + rank else device):
            grid.exchange(u)
            step(v, u)
        u, v = v, u
    in_kernels.with_loops(grid, u, v, 200)
    expected = in_kernels.stepped(whole, 260)[grid.slices]
    np.testing.assert_array_equal(u.numpy()[grid.interior], expected)
    return max(roads_in_use())


if __name__ == "__main__":
    with tg.on(sys.argv[1]):
        road = max(check_many_steps(sys.argv[1], columns) for columns in (30, 5000, 30))
        checks.check_long_messages()
        checks.check_recording()
    print(ROADS[road])
