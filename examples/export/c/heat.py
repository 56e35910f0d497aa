"""The kernels that plate.c calls. `triga export heat.py` makes a library of them."""

import numpy as np

import triga as tg


@tg.kernel
def step(out, u, k):
    """One step of the heat equation. The edges keep their temperatures."""
    for i, j in tg.parallel(range(1, u.shape[0] - 1), range(1, u.shape[1] - 1)):
        around = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
        out[i, j] = u[i, j] + k * (around - 4 * u[i, j])


@tg.kernel
def distance(u, v):
    return np.abs(u - v).max()


plate = np.zeros((100, 100))  # only its dtype and its number of axes are compiled in
EXPORTS = {step: (plate.copy(), plate, 0.25), distance: (plate.copy(), plate)}
