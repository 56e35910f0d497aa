"""What a gradient costs beside its function, and beside JAX's and Warp's gradients.

    python benchmarks/gradients.py
    python benchmarks/gradients.py wave nbody --device cuda
    python benchmarks/gradients.py --long-wave float64     # 10,000 steps of 2048² in 2 GiB

Each gradient is timed with its value, in float32, as the best of a few calls. Every peer's gradient
must agree with Triga's. No peer is a dependency of Triga, and one that is missing is left out.
"""

import argparse
import resource
import time
from importlib.util import find_spec

import numpy as np

import triga as tg

SOFTENING = 1e-2


def heat(u, rate, steps):
    v = u.copy()
    for _ in range(steps):
        for i, j in tg.parallel(range(1, u.shape[0] - 1), range(1, u.shape[1] - 1)):
            around = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
            v[i, j] = u[i, j] + rate * (around - 4 * u[i, j])
        u, v = v, u
    return np.sum(u * u)


def wave(c, start, steps):
    """Its gradient by the speeds needs every step's Laplacian."""
    old, now = start.copy(), start.copy()
    for _ in range(steps):
        for i, j in tg.parallel(range(1, c.shape[0] - 1), range(1, c.shape[1] - 1)):
            around = now[i - 1, j] + now[i + 1, j] + now[i, j - 1] + now[i, j + 1]
            old[i, j] = 2 * now[i, j] - old[i, j] + c[i, j] * (around - 4 * now[i, j])
        old, now = now, old
    return np.sum(now * now)


def nbody(x, m):
    energy = np.float32(0)
    for i in tg.parallel(len(x)):
        for j in range(len(x)):
            d = x[i] - x[j]
            energy -= m[i] * m[j] / np.sqrt(d @ d + SOFTENING)
    return energy / 2


def deposit(x, m, cells):
    """Cloud in cell, on a square."""
    density = np.zeros((cells + 1, cells + 1), np.float32)
    for p in tg.parallel(len(m)):
        s, t = x[p, 0] * cells, x[p, 1] * cells
        i, j = int(s), int(t)
        a, b = s - np.float32(i), t - np.float32(j)
        density[i, j] += m[p] * (1 - a) * (1 - b)
        density[i, j + 1] += m[p] * (1 - a) * b
        density[i + 1, j] += m[p] * a * (1 - b)
        density[i + 1, j + 1] += m[p] * a * b
    return np.sum(density * density)


def bump(n):
    x = np.linspace(-1, 1, n, dtype=np.float32)
    return np.exp(-40 * (x[:, None] ** 2 + x**2)) + np.float32(1e-3)


def cases(is_gpu):
    rng, n = np.random.default_rng(0), 4096 if is_gpu else 1024
    bodies, particles = (32768, 2**24) if is_gpu else (4096, 2**21)

    def uniform(*shape):
        return 0.999 * rng.random(shape, np.float32)

    return {
        "heat": lambda: (heat, uniform(n, n), 0.2, 100),
        "wave": lambda: (wave, 0.1 + 0.2 * uniform(n, n), uniform(n, n), 100),
        "nbody": lambda: (nbody, uniform(bodies, 3), uniform(bodies) / bodies),
        "deposit": lambda: (deposit, uniform(particles, 2), uniform(particles), n // 4),
    }


def best_of(call, seconds=1.0):
    call()
    result, best, end = call(), np.inf, time.perf_counter() + seconds
    while best == np.inf or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        best = min(best, time.perf_counter() - start)
    return best, result


def compare(name, function, args, peers, is_gpu, seconds):
    own = [tg.array(a) if isinstance(a, np.ndarray) and is_gpu else a for a in args]
    kernel, both = tg.kernel(function), tg.value_and_grad(function)
    changed = [a.copy() if hasattr(a, "copy") else a for a in own]
    alone, _ = best_of(lambda: kernel(*changed), seconds)
    taken, (_, gradient) = best_of(lambda: both(*own), seconds)
    gradient = np.asarray(gradient)
    row = f"{name:8} {1e3 * alone:9.2f} {1e3 * taken:9.2f} {taken / alone:6.2f}"
    for peer in peers:
        call, fetch = getattr(peer, name)(*args)
        theirs, result = best_of(call, seconds)
        assert abs(fetch(result) - gradient).max() < 2e-3 * abs(gradient).max(), peer
        row += f" {1e3 * theirs:9.2f} ({theirs / taken:5.2f})"
    print(row, flush=True)


def long_wave(device, n, steps, memory, dtype):
    """The gradient is checked against forward mode, along one direction."""
    c, start, kernel = np.full((n, n), 0.25, dtype), bump(n).astype(dtype), tg.kernel(wave)
    with tg.on(device, memory=None if device == "cpu" else memory):
        both = tg.value_and_grad(wave, memory=memory)
        both.explain(c, start, steps)  # which leaves only the device's compiler to be timed
        kernel(c, start, 1)
        began = time.perf_counter()
        kernel(c, start, steps)
        alone, began = time.perf_counter() - began, time.perf_counter()
        _, gradient = both(c, start, steps)
    taken, peak = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(f"function {alone:.2f} s, gradient {taken:.2f} s, process {peak / 2**20:.2f} GiB")
    reverse, forward = np.sum(gradient * start), tg.jvp(wave, (c, start, steps), (start, None))[1]
    print(f"along the pulse: reverse {reverse:.10g}, forward {forward:.10g}")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*", help="of the rows to run")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--peers", default="jax,warp")
    parser.add_argument("--seconds", type=float, default=1.0, help="for each timing")
    parser.add_argument("--long-wave", choices=["float32", "float64"])
    options = parser.parse_args()
    with tg.on(options.device):
        if options.long_wave:
            long_wave(options.device, 2048, 10_000, "2GiB", options.long_wave)
            return
        is_gpu = options.device.startswith("cuda")
        names = [name for name in options.peers.split(",") if name and find_spec(name)]
        peers = [__import__(f"gradients_{name}").Peer(is_gpu) for name in names]
        print(f"ms        function  gradient  ratio {'          '.join(f'{n:>7}' for n in names)}")
        for name, make in cases(is_gpu).items():
            if name in options.names or not options.names:
                function, *args = make()
                compare(name, function, args, peers, is_gpu, options.seconds)


if __name__ == "__main__":
    main()
