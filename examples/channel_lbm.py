"""Flow along a channel, by lattice Boltzmann (D2Q9): a steady push, and walls that bounce back."""

import numpy as np

import triga as tg

CX = np.array([0, 1, 0, -1, 0, 1, -1, -1, 1])
CY = np.array([0, 0, 1, 0, -1, 1, 1, -1, -1])
OPPOSITE = np.array([0, 3, 4, 1, 2, 7, 8, 5, 6])
WEIGHT = np.array([16, 4, 4, 4, 4, 1, 1, 1, 1]) / 36


@tg.kernel
def stream_and_collide(out, f, tau, push):
    _, ny, nx = f.shape
    for y, x in tg.parallel(ny, nx):
        here = np.zeros(9)
        for q in range(9):
            if 0 <= y - CY[q] < ny:
                here[q] = f[q, y - CY[q], (x - CX[q]) % nx]
            else:
                here[q] = f[OPPOSITE[q], y, x]

        density = here.sum()
        ux, uy = here @ CX / density + tau * push, here @ CY / density
        along = CX * ux + CY * uy
        equilibrium = WEIGHT * density * (1 + 3 * along + 4.5 * along**2 - 1.5 * (ux**2 + uy**2))
        out[:, y, x] = here + (equilibrium - here) / tau


def profile(ny, nx, steps, tau=0.9, push=1e-6):
    """The velocity across the channel after some steps, and Poiseuille's parabola."""
    f = tg.array(WEIGHT[:, None, None] * np.ones((ny, nx)))
    spare = tg.empty(f.shape)
    with tg.record() as two_steps:
        stream_and_collide(spare, f, tau, push)
        stream_and_collide(f, spare, tau, push)
    two_steps.replay(steps // 2)

    column, y, viscosity = f[:, :, 0].numpy(), np.arange(ny) + 0.5, (tau - 0.5) / 3
    return CX @ column / column.sum(axis=0) - push / 2, push * y * (ny - y) / (2 * viscosity)


if __name__ == "__main__":
    found, exact = profile(64, 256, 30_000)
    print(f"the flow is within {abs(found - exact).max() / exact.max():.2%} of the parabola")
