"""The heat equation on all three levels: MPI ranks, each rank's devices, and their vector lanes.

TRIGA_DEVICES=cpu+cuda mpiexec -n 4 python heat.py
"""

import numpy as np

import triga as tg
from triga import mpi

SIZE, STEPS, RATE = 512, 200, 0.2


@tg.kernel
def diffuse(out, u, rows, columns):
    for i, j in tg.parallel(range(*rows), range(*columns)):
        around = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
        out[i, j] = u[i, j] + RATE * (around - 4 * u[i, j])


grid = mpi.Grid((SIZE, SIZE), halo=1, periodic=True)
y, x = (2 * np.pi * np.arange(SIZE)[block] / SIZE for block in grid.slices)
wave = np.outer(np.sin(3 * y), np.sin(3 * x))
u, out = grid.zeros(), grid.zeros()
u[grid.interior] = wave

ny, nx = wave.shape
for _ in range(STEPS):
    grid.exchange(u, corners=False)
    diffuse(out, u, (2, ny), (2, nx))  # needs no halo, so it runs while they travel
    for i in (1, ny):
        diffuse(out, u, (i, i + 1), (1, nx + 1))
    for j in (1, nx):
        diffuse(out, u, (2, ny), (j, j + 1))
    u, out = out, u

decay = (1 - 8 * RATE * np.sin(3 * np.pi / SIZE) ** 2) ** STEPS
error = np.array(abs(u[grid.interior].numpy() - decay * wave).max())
grid.allreduce(error, "max")
if grid.comm.rank == 0:
    print(f"{grid.ranks} ranks: the wave decayed to {decay:.6f}, with an error of {error:.1e}")
