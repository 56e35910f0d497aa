"""Time and memory at a usual size and at ten times that, each in a process of its own.

    python benchmarks/growth.py [--devices SPEC] [CASE ...]

Each should grow about tenfold at most. Memory is what the case adds to the host's peak.
"""

import argparse
import math
import multiprocessing
import resource
import time

import numpy as np

import triga as tg
from triga import algorithms, hydro, lattice, linalg, transport


@tg.kernel
def increment(x):
    for i in tg.parallel(len(x)):
        x[i] += 1.0


@tg.task
def add(total: tg.InOut, part: tg.In):
    total += part


def launches(count):
    x = tg.zeros(64)
    for _ in range(count):
        increment(x)
    assert float(x[0]) == count


def recorded_launches(count):
    x = tg.zeros(64)
    with tg.record() as recording:
        for _ in range(count):
            increment(x)
    recording.replay()
    assert float(x[0]) == count


def traced_tasks(count):
    x, one = tg.zeros(4), tg.full(4, 1.0)
    with tg.trace():
        for _ in range(count):
            add(x, one)
    assert float(x[0]) == count


def tiles(count):
    side = math.isqrt(count)
    a, one = tg.Tiled(tg.zeros((4 * side, 4 * side)), 4), tg.full((4, 4), 1.0)
    for i, j in np.ndindex(a.shape):
        add(a[i, j], one)
    assert (a.array.numpy() == 1).all()


def live_arrays(count):
    arrays = [tg.zeros(64) for _ in range(count)]
    for x in arrays:
        increment(x)
    assert float(arrays[-1][0]) == 1


def sorted_keys(count):
    keys = algorithms.sort(np.random.default_rng(0).integers(2**31, size=count, dtype=np.int32))
    assert keys[0] <= keys[count // 2] <= keys[-1]


def hydro_cells(count):
    side = math.isqrt(count)
    hydro.Simulation("kelvin_helmholtz", nx=side, ny=side).advance(steps=10)


def cholesky_tasks(count):
    n = 16 * round((6 * count) ** (1 / 3))
    assert linalg.cholesky(4 * np.eye(n), tile=16)[-1, -1] == 2


def lattice_sites(count):
    gauge = lattice.Gauge.random((count // 2048, 8, 16, 16), spread=0.2)
    lattice.Wilson(gauge, 0.12).apply(np.ones((*gauge.dims[::-1], 4, 3), complex))


def transport_zones(count):
    steps = {"end": 2e-8, "first_step": 1e-8, "accuracy": math.inf}
    transport.run({"grid": {"zones": count}, "time": steps})


USUAL = {
    launches: 20_000,
    recorded_launches: 5000,
    traced_tasks: 5000,
    tiles: 2500,
    live_arrays: 5000,
    sorted_keys: 2**25,
    hydro_cells: 2000**2,
    cholesky_tasks: 5000,
    lattice_sites: 2**16,
    transport_zones: 128,
}


def measure(case, size, devices):
    """The seconds, and the bytes that are added to the peak, after a small run has compiled."""

    def now():
        tg.wait()
        peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return np.array([time.perf_counter(), peak])

    with tg.on(devices):
        case(USUAL[case] // 16)
        before = now()
        case(size)
        return now() - before


def main():
    cases = {case.__name__: case for case in USUAL}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=", ".join(cases))
    parser.add_argument("--devices", default="cpu")
    options = parser.parse_args()
    print(f"{'':18}{'usual size':>12}{'seconds':>18}{'ratio':>7}{'MB':>18}")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for name in options.cases or cases:
            case = cases[name]
            sizes = USUAL[case], USUAL[case], 10 * USUAL[case]  # the first fills the kernel cache
            _, usual, large = (pool.apply(measure, (case, n, options.devices)) for n in sizes)
            times = f"{usual[0]:9.2f}{large[0]:9.2f}{large[0] / usual[0]:7.1f}"
            print(f"{name:18}{USUAL[case]:12,}{times}{usual[1] / 1e6:9.0f}{large[1] / 1e6:9.0f}")


if __name__ == "__main__":
    main()
