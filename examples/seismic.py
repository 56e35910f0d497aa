"""A shot in a cube of rock: the acoustic wave equation, at eighth order, with absorbing sides."""

import numpy as np

import triga as tg

SECOND_DERIVATIVE = np.array([-205 / 72, 8 / 5, -1 / 5, 8 / 315, -1 / 560], np.float32)
REACH, SPONGE = 4, 16  # cells


@tg.kernel
def advance(u, now, courant):
    """u holds the step before `now`, and gets the one after. `courant` is c dt / dx."""
    nz, ny, nx = u.shape
    inside = [range(REACH, n - REACH) for n in u.shape]
    for k, j, i in tg.parallel(*inside):
        laplacian = 3 * SECOND_DERIVATIVE[0] * now[k, j, i]
        for d in range(1, REACH + 1):
            around = now[k - d, j, i] + now[k + d, j, i] + now[k, j - d, i] + now[k, j + d, i]
            laplacian += SECOND_DERIVATIVE[d] * (around + now[k, j, i - d] + now[k, j, i + d])

        from_side = min(k, j, i, nz - 1 - k, ny - 1 - j, nx - 1 - i) - REACH
        damping = 0.6 * courant[k, j, i] * (max(SPONGE - from_side, 0) / SPONGE) ** 2
        pushed = 2 * now[k, j, i] + courant[k, j, i] ** 2 * laplacian
        u[k, j, i] = (pushed - (1 - damping) * u[k, j, i]) / (1 + damping)


@tg.kernel
def fire_and_listen(trace, u, step, source, receiver, push):
    u[source] += push
    trace[step] = u[receiver]


def ricker(t, period=30):
    phase = (np.pi * (t / period - 1.2)) ** 2
    return (1 - 2 * phase) * np.exp(-phase)


def shoot(size, steps, offset=10, courant=0.4):
    """What is heard some cells away from a shot in the middle, and what should be."""
    rock = tg.full((size,) * 3, courant, np.float32)
    now, other = tg.zeros(rock.shape, np.float32), tg.zeros(rock.shape, np.float32)
    trace, middle = tg.zeros(steps, np.float32), size // 2
    for step in range(steps):
        advance(other, now, rock)
        now, other = other, now
        places = (middle, middle, middle), (middle, middle, middle + offset)
        fire_and_listen(trace, now, step, *places, courant**2 * ricker(step))
    return trace.numpy(), ricker(np.arange(1, steps + 1) - offset / courant) / (4 * np.pi * offset)


if __name__ == "__main__":
    heard, exact = shoot(128, 500)
    print(f"echoes and errors reach {abs(heard - exact).max() / exact.max():.1%} of the arrival")
