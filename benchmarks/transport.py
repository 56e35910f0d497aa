"""The block-tridiagonal solver and a step of neutrino transport, with blocks of 14 × 6 × 4 = 336.

    python benchmarks/transport.py --devices cuda --zones 256 1024
    python benchmarks/transport.py --devices cpu --zones 256 --only solve

The system is the first of a step of the built-in star. `product` sets the matrix-vector product
against a copy. `solve` races set-up plus solve against the same method written with batched
routines: CuPy's on a GPU, and NumPy's and SciPy's on the CPU. `step` times a whole step by stage,
and `memory` finds the most that one holds on the device.
"""

import argparse
import statistics
import time

import numpy as np
import scipy.linalg

import triga as tg
from triga.linalg import BlockTridiagonal
from triga.linalg.tridiagonal import arnoldi, jacobi, kernels
from triga.transport.boltzmann import STAGES
from triga.transport.problem import read_problem
from triga.transport.solver import Solver

TOLERANCE = 1e-10


class Peer:
    """The same method, in float64. Like Triga's, its sweep skips the product with the diagonal."""

    def __init__(self, xp, invert, lower, diag, upper):
        self.xp, self.lower, self.diag, self.upper = xp, lower, diag, upper
        self.inverse = invert(diag)
        self.weight, _ = jacobi.best_weight(self.ritz_values())

    def less_neighbours(self, b, x):
        rest = b.copy()
        rest[1:] -= self.lower * x[:-1]
        rest[:-1] -= self.upper * x[1:]
        return rest

    def multiply(self, x):
        return -self.less_neighbours(-(self.diag @ x[..., None])[..., 0], x)

    def divide(self, x):
        return (self.inverse @ x[..., None])[..., 0]

    def ritz_values(self):
        xp, steps, shape = self.xp, arnoldi.STEPS, self.diag.shape[:2]
        basis, hessenberg = xp.zeros((steps + 1, np.prod(shape))), xp.zeros((steps + 1, steps))
        basis[0], zero = (
            xp.asarray(np.random.default_rng(0).uniform(-1, 1, basis.shape[1])),
            xp.zeros(shape),
        )
        basis[0] /= xp.linalg.norm(basis[0])
        for k in range(steps):
            w = self.divide(self.less_neighbours(zero, basis[k].reshape(shape))).ravel()
            hessenberg[:, k] = overlap = basis @ w
            w -= overlap @ basis
            hessenberg[k + 1, k] = length = xp.linalg.norm(w)
            basis[k + 1] = w / length
        return np.linalg.eigvals(on_host(hessenberg[:-1]))

    def precondition(self, b):
        x = self.weight * self.divide(b)
        for _ in range(jacobi.SWEEPS - 1):
            step = self.divide(self.less_neighbours(b, x))
            x = step if self.weight == 1 else x + self.weight * (step - x)
        return x

    def solve(self, b):
        dot, norm = self.xp.vdot, self.xp.linalg.norm
        x, r, p, rho, goal = self.xp.zeros_like(b), b, b, dot(b, b), TOLERANCE * float(norm(b))
        for iteration in range(1, 1000):
            v = self.multiply(y := self.precondition(p))
            alpha = rho / dot(b, v)
            s = r - alpha * v
            t = self.multiply(z := self.precondition(s))
            omega = dot(t, s) / dot(t, t)
            x += alpha * y + omega * z
            r = s - omega * t
            if float(norm(r)) <= goal:
                return x, iteration
            rho, previous = dot(b, r), rho
            p = r + rho / previous * alpha / omega * (p - omega * v)
        raise ArithmeticError("the peer did not converge")


def on_host(a):
    return a.get() if hasattr(a, "get") else np.asarray(a)


def device():
    return tg.devices(current=True)[0]


def seconds(work):
    tg.wait()
    start = time.perf_counter()
    result = work()
    tg.wait()
    return time.perf_counter() - start, result


def star(zones, dt):
    """By default the step shrinks with the zones, so that the iterations stay about the same."""
    dt = dt or 2e-5 * 256 / zones
    grid = {"zones": zones, "stretch": 8, "species": 4, "groups": 14, "angles": 6}
    steps = {"first_step": dt, "longest_step": dt, "accuracy": np.inf, "end": 1}
    return Solver(read_problem({"grid": grid, "time": steps}), {})


def first_system(zones, dt):
    solver = star(zones, dt)
    solver.linearise(solver.dt)
    return solver.system, solver.assemble()


def product(zones, options):
    system, x = first_system(zones, options.dt)
    blocks, y, times = system.rows.diag, system.vector(), 40 if device().is_gpu else 4
    spare = tg.empty(blocks.shape)
    with tg.record() as copy:
        spare[...] = blocks
    with tg.record() as multiply:
        system.multiply(y, x)
    moved = {copy: 16 * blocks.size, multiply: 8 * (blocks.size + 4 * x.size)}
    rates = {copy: [], multiply: []}
    for _ in range(options.rounds + 1):
        for work, found in rates.items():
            found.append(moved[work] * times / seconds(lambda w=work: w.replay(times))[0] / 1e9)
    ceiling, rate = (statistics.median(found[1:]) for found in rates.values())
    return f"{rate:,.0f} GB/s, {rate / ceiling:.0%} of a copy's {ceiling:,.0f} GB/s"


def peer_for(arrays):
    """Its name, its library and inverse, and these arrays as its own."""
    if device().kind == "cpu":
        return "NumPy and SciPy", np, scipy.linalg.inv, [a.numpy() for a in arrays]
    if device().kind != "cuda":
        raise ImportError(f"there is none for {device().kind}")
    import cupy

    return "CuPy", cupy, cupy.linalg.inv, [cupy.from_dlpack(a.copy()) for a in arrays]


def solve(zones, options):
    system, b = first_system(zones, options.dt)
    kernels.transpose(diag := tg.empty(system.rows.diag.shape), system.rows.diag)
    arrays = system.rows.lower[1:], diag, system.rows.upper[:-1], b[1:-1]
    del system

    kept = BlockTridiagonal(*arrays[:3])

    def with_update():
        kept.update(*arrays[:3])
        return kept.solve(arrays[3], TOLERANCE), kept.iterations

    def with_new_matrix():
        matrix = BlockTridiagonal(*arrays[:3])
        return matrix.solve(arrays[3], TOLERANCE), matrix.iterations

    def with_peer():
        return Peer(xp, invert, *theirs[:3]).solve(theirs[3])

    runners, lines = {"Triga, a new matrix": with_new_matrix, "Triga, updated": with_update}, [""]
    with_update()  # to compile
    try:
        name, xp, invert, theirs = peer_for(arrays)
        runners[name] = with_peer
    except ImportError as error:
        lines.append(f"the peer is absent ({error})")
    if "CuPy" in runners:
        with_peer()
    rounds = [[seconds(run) for run in runners.values()] for _ in range(options.rounds)]
    times = np.median([[t for t, _ in each] for each in rounds], axis=0)
    last = on_host(rounds[-1][-1][1][0])
    for who, t, (_, (x, iterations)) in zip(runners, times, rounds[-1], strict=True):
        if not np.abs(on_host(x) - last).max() <= 1e-6 * np.abs(last).max():
            raise ArithmeticError("the answers differ")
        ratio = f", {times[2] / t:.2f} times the peer's speed" if len(times) > 2 else ""
        lines.append(f"{who:20}{1e3 * t:9,.1f} ms, {iterations} iterations{ratio}")
    return "\n    ".join(lines)


def step(zones, options):
    small = star(8, 1e-9)
    small.step(), small.step()  # to compile
    solver = star(zones, options.dt)
    solver.step()
    before = dict(solver.seconds)
    total, steps = seconds(lambda: [solver.step() for _ in range(options.rounds)])
    stages = {stage: solver.seconds[stage] - before[stage] for stage in STAGES}
    stages["rates"] = before["rates"] * len(steps)
    parts = ", ".join(f"{stage} {1e3 * t / len(steps):,.2f}" for stage, t in stages.items())
    newton, linear = len(steps[-1].residuals) - 1, steps[-1].iterations
    return (
        f"{1e3 * total / len(steps):,.1f} ms for {newton} Newton and {linear} linear iterations: "
        f"{parts} (the rates are found once in a run)"
    )


def memory(zones, options):
    with tg.trace() as whole:
        solver = star(zones, options.dt)
        solver.step()
    with tg.trace() as second:
        solver.step()
    if device().kind == "cpu":
        return "not counted on the CPU: try --devices sim"
    return (
        f"{whole.peak_bytes / 1e6:,.1f} MB, {whole.peak_bytes / zones / 1e6:.3f} MB a zone; "
        f"a step sends {second.bytes_to_host:,} bytes to the host"
    )


MEASURES = {measure.__name__: measure for measure in (product, solve, step, memory)}


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--devices")
    parser.add_argument("--zones", type=int, nargs="+", default=[256, 1024])
    parser.add_argument("--only", nargs="+", choices=MEASURES, default=list(MEASURES))
    parser.add_argument("--dt", type=float, help="in s; by default 2e-5 × 256 / zones")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args(arguments)
    with tg.on(options.devices):
        print(device().name, flush=True)
        for name in options.only:
            for zones in options.zones:
                print(f"{name:8}{zones:6,} zones: {MEASURES[name](zones, options)}", flush=True)


if __name__ == "__main__":
    main()
