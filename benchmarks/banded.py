"""The band solvers beside SciPy's, which take turns with them, from NumPy to NumPy in float64.

    python benchmarks/banded.py                                     # half-bandwidths of 1 to 2,000
    python benchmarks/banded.py --devices cuda --case 200000:2000   # n and the half-bandwidth

Both sides get their default arguments, and a band in C's order with random elements. The positive
definite one is diagonally dominant. The general one is timed twice: dominant, when no rows are
swapped, and not, when most are. Each time is the best of a few, after a warm-up for Triga. The
difference is the largest between the two results, as a part of the largest element.
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import scipy.linalg

import triga as tg
from triga import linalg

CASES = ["1000000:1", "200000:8", "50000:32", "30000:128", "10000:500", "10000:1000", "12000:2000"]
FUNCTIONS = ["solveh_banded", "cholesky_banded", "solve_banded", "solve_banded/swaps"]
PAUSE = 0.1  # seconds, for the other side's idle threads to stop spinning


def random_band(rows, n):
    ab = np.empty((rows, n))

    def fill(row):
        ab[row] = np.random.default_rng(row).random(n) - 0.5

    with ThreadPoolExecutor() as pool:
        list(pool.map(fill, range(rows)))
    return ab


def problem(function, n, width, lower):
    """A function of a module, which makes the call."""
    b = np.random.default_rng(0).standard_normal(n)
    if function.startswith("solve_banded"):
        ab = random_band(2 * width + 1, n)
        if function == "solve_banded":
            ab[width] += width + 1
        return lambda module: module.solve_banded((width, width), ab, b)
    ab = random_band(width + 1, n)
    ab[0 if lower else -1] += width + 1
    if function == "cholesky_banded":
        return lambda module: module.cholesky_banded(ab, lower=lower)
    return lambda module: module.solveh_banded(ab, b, lower=lower)


def race(call, repeats):
    call(linalg)
    times, results = {linalg: [], scipy.linalg: []}, {}
    for turn in range(repeats):
        for module, its_times in times.items():
            if turn and sum(its_times) > 3:
                continue
            results.pop(module, None)
            time.sleep(PAUSE)
            start = time.perf_counter()
            results[module] = call(module)
            its_times.append(time.perf_counter() - start)
    ours, theirs = (results[module][..., :: max(1, results[module].size >> 22)] for module in times)
    return *map(min, times.values()), abs(ours - theirs).max() / abs(theirs).max()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--devices", default="cpu")
    parser.add_argument("--case", nargs="+", default=CASES, metavar="N:WIDTH")
    parser.add_argument("--function", nargs="+", default=FUNCTIONS, choices=FUNCTIONS)
    parser.add_argument("--lower", action="store_true", help="store the lower triangle")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print(
        f"{'':<20}{'n':>10}{'width':>7}{'Triga, ms':>11}{'SciPy, ms':>11}{'speed':>7}  difference"
    )
    with tg.on(options.devices):
        for case in options.case:
            n, width = map(int, case.split(":"))
            for function in options.function:
                call = problem(function, n, width, options.lower)
                ours, theirs, difference = race(call, options.repeats)
                figures = f"{ours * 1e3:11.2f}{theirs * 1e3:11.2f}{theirs / ours:7.2f}"
                print(f"{function:<20}{n:10,}{width:7,}{figures}{difference:12.1e}", flush=True)
                del call


if __name__ == "__main__":
    main()
