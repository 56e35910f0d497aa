"""Finds a hidden body from the waves that cross it: full-waveform inversion, by L-BFGS.

    python examples/inversion.py [picture.png]

The simulation is written as any other, and overwrites its arrays. `tg.value_and_grad` gives SciPy
the derivative of the misfit by the speed in every cell, for the price of a few simulations.
"""

import sys

import numpy as np
import scipy.optimize

import triga as tg

BACKGROUND, SPONGE = 0.4, 10  # cells for each step, and cells


def ricker(t, period=36):
    phase = (np.pi * (t / period - 1.2)) ** 2
    return (1 - 2 * phase) * np.exp(-phase)


@tg.kernel
def survey(speed, damping, shots, microphones, steps):
    """What each microphone hears of each shot. All the shots are simulated side by side."""
    n = len(speed)
    old, now = np.zeros((len(shots), n, n), np.float32), np.zeros((len(shots), n, n), np.float32)
    heard = np.zeros((steps, len(shots), len(microphones)), np.float32)
    for step in range(steps):
        for s, i, j in tg.parallel(len(shots), range(1, n - 1), range(1, n - 1)):
            around = now[s, i - 1, j] + now[s, i + 1, j] + now[s, i, j - 1] + now[s, i, j + 1]
            push = speed[i, j] ** 2 * (around - 4 * now[s, i, j])
            old[s, i, j] = now[s, i, j] + (1 - damping[i, j]) * (now[s, i, j] - old[s, i, j]) + push
        old, now = now, old
        for s in tg.parallel(len(shots)):
            now[s, shots[s, 0], shots[s, 1]] += ricker(step)
        for s, m in tg.parallel(len(shots), len(microphones)):
            heard[step, s, m] = now[s, microphones[m, 0], microphones[m, 1]]
    return heard


def ring(n, count):
    angles = 2 * np.pi * np.arange(count) / count
    return np.rint(n / 2 + (n / 2 - SPONGE - 2) * np.c_[np.cos(angles), np.sin(angles)]).astype(int)


def hidden_body(n):
    """A slow crescent, and a quick lump beside it."""
    y, x = np.mgrid[-1 : 1 : n * 1j, -1 : 1 : n * 1j]
    crescent = (np.hypot(x + 0.05, y) < 0.42) & (np.hypot(x - 0.15, y) > 0.33)
    lump = np.hypot(x - 0.22, y) < 0.14
    return (BACKGROUND * (1 - 0.1 * crescent + 0.1 * lump)).astype(np.float32)


def invert(truth, shots, iterations):
    """Gives the speeds that were found, and the misfit at each trial."""
    n = len(truth)
    depth = np.maximum(SPONGE - np.minimum(np.arange(n), np.arange(n)[::-1]), 0) / SPONGE
    damping = (0.3 * np.maximum.outer(depth, depth) ** 2).astype(np.float32)
    layout = damping, ring(n, shots), ring(n, 8 * shots), int(1.1 * n / BACKGROUND)
    recorded, misfits = survey(truth, *layout), []

    def misfit(speed, recorded, layout):
        return np.sum((survey(speed, *layout) - recorded) ** 2)

    def objective(flat):
        value, gradient = tg.value_and_grad(misfit)(
            np.float32(flat).reshape(n, n), recorded, layout
        )
        misfits.append(value)
        return float(value), gradient.astype(float).ravel()

    start, bounds = np.full(n * n, BACKGROUND), scipy.optimize.Bounds(0.3, 0.5)
    options = {"maxiter": iterations}
    found = scipy.optimize.minimize(objective, start, jac=True, bounds=bounds, options=options)
    return found.x.reshape(n, n), misfits


def draw(truth, found, misfits, shots, path):
    from matplotlib.figure import Figure

    picture = Figure(figsize=(9, 2.9), layout="constrained")
    *maps, history = picture.subplots(1, 3)
    for axes, speed, title in zip(maps, (truth, found), ("Hidden", "Found"), strict=True):
        image = axes.imshow(speed / BACKGROUND, cmap="RdBu", vmin=0.88, vmax=1.12)
        axes.plot(*ring(len(truth), 8 * shots).T[::-1], "k.", markersize=2)
        axes.plot(*ring(len(truth), shots).T[::-1], "k*")
        axes.set(title=title, xticks=[], yticks=[])
    picture.colorbar(image, ax=maps, label="relative speed")
    history.semilogy(np.minimum.accumulate(misfits) / misfits[0])
    history.set(title="Misfit", xlabel="gradients")
    picture.savefig(path, dpi=100)


if __name__ == "__main__":
    truth, shots = hidden_body(112), 8
    found, misfits = invert(truth, shots, iterations=40)
    error = np.linalg.norm(found - truth) / np.linalg.norm(BACKGROUND - truth)
    print(f"{len(misfits)} gradients left {min(misfits) / misfits[0]:.1e} of the misfit")
    print(f"and {error:.0%} of the error in the speeds")
    draw(truth, found, misfits, shots, sys.argv[1] if sys.argv[1:] else "inversion.png")
