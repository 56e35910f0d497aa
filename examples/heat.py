"""The heat equation on all three levels: MPI ranks, each rank's devices, and their vector lanes.

TRIGA_DEVICES=cpu+cuda mpiexec -n 4 python heat.py
"""

import numpy as np

import triga as tg
from triga import mpi

SIZE, STEPS, RATE = 512, 200, 0.2


@tg.kernel
def diffuse(grid, u, out, steps):
    for _ in range(steps):
        grid.exchange(u, corners=False)  # the interior runs while the halos travel
        around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
        out[1:-1, 1:-1] = u[1:-1, 1:-1] + RATE * (around - 4 * u[1:-1, 1:-1])
        u, out = out, u
    return u


grid = mpi.Grid((SIZE, SIZE), halo=1, periodic=True)
y, x = (2 * np.pi * np.arange(SIZE)[block] / SIZE for block in grid.slices)
wave = np.outer(np.sin(3 * y), np.sin(3 * x))
u, out = grid.zeros(), grid.zeros()
u[grid.interior] = wave
u = diffuse(grid, u, out, STEPS)

decay = (1 - 8 * RATE * np.sin(3 * np.pi / SIZE) ** 2) ** STEPS
error = np.array(abs(u[grid.interior].numpy() - decay * wave).max())
grid.allreduce(error, "max")
if grid.comm.rank == 0:
    print(f"{grid.ranks} ranks: the wave decayed to {decay:.6f}, with an error of {error:.1e}")
