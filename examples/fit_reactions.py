"""Fits the rates of a Gray-Scott reaction to a noisy picture of its pattern, with PyTorch's Adam.

    python examples/fit_reactions.py [picture.png]

The simulation is a Triga kernel. `tg.as_torch` makes it one more operation of PyTorch's graph.
"""

import sys

import numpy as np
import torch

import triga as tg

NAMES = "diffusion of u", "diffusion of v", "feed", "removal"
TRUTH, GUESS = (0.16, 0.08, 0.035, 0.060), (0.12, 0.10, 0.045, 0.052)


def laplacian(a, i, j):
    n = len(a)
    around = a[(i - 1) % n, j] + a[(i + 1) % n, j] + a[i, (j - 1) % n] + a[i, (j + 1) % n]
    return around - 4 * a[i, j]


@tg.kernel
def react(rates, u, v, steps):
    spread_u, spread_v, feed, removal = rates
    next_u, next_v = np.empty_like(u), np.empty_like(v)
    for _ in range(steps):
        for i, j in tg.parallel(*u.shape):
            made = u[i, j] * v[i, j] ** 2
            next_u[i, j] = u[i, j] + spread_u * laplacian(u, i, j) - made + feed * (1 - u[i, j])
            next_v[i, j] = (
                v[i, j] + spread_v * laplacian(v, i, j) + made - (feed + removal) * v[i, j]
            )
        u, next_u, v, next_v = next_u, u, next_v, v
    return v


def drops(n):
    rng, (y, x) = np.random.default_rng(0), np.mgrid[:n, :n]
    wet = (
        sum(
            np.hypot(x - a, y - b) < r for a, b, r in rng.uniform((0, 0, 3), (n, n, 8), (n // 8, 3))
        )
        > 0
    )
    return torch.tensor(np.float32(1 - 0.5 * wet)), torch.tensor(np.float32(0.25 * wet))


def fit(n, steps, iterations):
    """Gives the rates at each iteration, and the patterns: seen, first guessed and fitted."""
    simulate, start = tg.as_torch(react), drops(n)
    noise = 0.02 * torch.randn(n, n, generator=torch.Generator().manual_seed(0))
    seen = simulate(torch.tensor(TRUTH), *start, steps) + noise
    logarithms = torch.tensor(GUESS).log().requires_grad_()
    optimiser, history = torch.optim.Adam([logarithms], lr=0.02, betas=(0.9, 0.9)), []
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, iterations)
    for _ in range(iterations):
        optimiser.zero_grad()
        pattern = simulate(logarithms.exp(), *start, steps)
        torch.nn.functional.mse_loss(pattern, seen).backward()
        optimiser.step()
        schedule.step()
        history.append(logarithms.detach().exp().numpy())
    return np.array(history), (seen, simulate(torch.tensor(GUESS), *start, steps), pattern.detach())


def draw(history, patterns, path):
    from matplotlib.figure import Figure

    picture = Figure(figsize=(10, 2.6), layout="constrained")
    *maps, curves = picture.subplots(1, 4, width_ratios=(1, 1, 1, 1.4))
    for axes, pattern, title in zip(maps, patterns, ("Seen", "Guessed", "Fitted"), strict=True):
        axes.imshow(pattern, vmin=0, vmax=0.45)
        axes.set(title=title, xticks=[], yticks=[])
    curves.plot(history / TRUTH, label=NAMES)
    curves.set(title="Rates over the true ones", xlabel="iterations")
    curves.legend(fontsize="small", frameon=False)
    picture.savefig(path, dpi=100)


if __name__ == "__main__":
    history, patterns = fit(96, steps=300, iterations=200)
    for name, found, truth in zip(NAMES, history[-1], TRUTH, strict=True):
        print(f"{name:15} {found:.4f}, where the truth is {truth}")
    draw(history, patterns, sys.argv[1] if sys.argv[1:] else "reactions.png")
