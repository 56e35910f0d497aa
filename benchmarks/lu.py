"""`linalg.solve` by LU beside CuPy's, which take turns, with the matrix on the GPU.

    python benchmarks/lu.py
    python benchmarks/lu.py -n 4096 --dtype complex128 --sides 100

Triga's time includes its checks for NaN, for a zero pivot and of the condition number, and CuPy
makes none. Each time is the best of a few, after a warm-up. Each residual is LAPACK's,
|A x - b| / (n |A| |x| ε), which should be far below 30.
"""

import argparse
import time

import cupy
import numpy as np

import triga as tg
from triga import linalg


def race(n, options):
    random = cupy.random.default_rng(0)
    a = random.standard_normal((n, n)).astype(options.dtype)
    b = random.standard_normal((n, options.sides)).astype(options.dtype)
    A, B = tg.array(a), tg.array(b)
    runners = {
        "Triga": lambda: linalg.solve(A, B, tile=options.tile),
        "CuPy": lambda: cupy.linalg.solve(a, b),
    }
    times, solutions = {name: [] for name in runners}, {}
    for _ in range(options.repeats + 1):
        for name, run in runners.items():
            start = time.perf_counter()
            solutions[name] = run()
            cupy.cuda.runtime.deviceSynchronize()
            times[name].append(time.perf_counter() - start)
    for name, (_, *timed) in times.items():
        x = cupy.from_dlpack(solutions[name])
        scale = n * abs(a).sum(axis=0).max() * abs(x).sum() * np.finfo(a.dtype).eps / 2
        residual = float(abs(a @ x - b).sum() / scale)
        speed = min(times["CuPy"][1:]) / min(timed)
        milliseconds = f"{1e3 * min(timed):10.2f}{1e3 * max(timed):10.2f}"
        print(f"{n:>7,} {name:<6}{milliseconds}{speed:13.2f}{residual:10.1e}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("-n", type=int, nargs="+", default=[1024, 2048, 4096, 8192, 16_384])
    parser.add_argument("--dtype", default="float64")
    parser.add_argument("--sides", type=int, default=1)
    parser.add_argument("--tile", type=int)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    with tg.on("cuda") as (device,):
        print(device.name)
        print(f"{'n':>7}{'ms':>17}{'worst':>10}{'rate ÷ CuPy':>13}{'residual':>10}")
        for n in options.n:
            race(n, options)


if __name__ == "__main__":
    main()
