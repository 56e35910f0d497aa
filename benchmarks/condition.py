"""What the estimate of the condition number adds to `linalg.solve`, on the current devices.

    python benchmarks/condition.py                  # or with TRIGA_DEVICES=cuda
    python benchmarks/condition.py -n 1024 2048 --dtypes complex128

Solves with and without the estimate take turns, on `tg.Array`s with one right side, and each time
is the best of a few. To leave the estimate out, this reaches inside the package. LU's pass over the
matrix stays, since it also looks for NaN. "Solves" counts those that the estimate made by itself.
"""

import argparse
import contextlib
import time
import warnings
from unittest import mock

import numpy as np

import triga as tg
from triga import linalg
from triga.linalg import condition
from triga.linalg.factors import Cholesky
from triga.linalg.solving import Factors


def matrices(n, dtype):
    """A Gaussian matrix is within reach of float32's limit, and the other is far from any."""
    a = np.random.default_rng(0).standard_normal((n, n), np.float32).astype(dtype)
    yield "gen", "Gaussian", tg.array(a)
    np.fill_diagonal(a, 4 * np.sqrt(n))
    shifted = tg.array(a)
    yield "gen", "shifted", shifted
    yield "pos", "shifted", shifted


@contextlib.contextmanager
def without_the_estimate():
    with (
        mock.patch.object(condition, "PROBES", 0),
        mock.patch.object(Cholesky, "_start_bound"),
        mock.patch.object(Factors, "_check_condition"),
    ):
        yield


def seconds(clock, *arguments):
    start = clock()
    linalg.solve(*arguments)
    tg.wait()
    return clock() - start


def race(a, b, assume_a, repeats, clock):
    with mock.patch.object(Factors, "_divide", autospec=True, side_effect=Factors._divide) as spy:
        seconds(clock, a, b, assume_a)
    solves, bare, whole = spy.call_count, [], []
    for _ in range(repeats):
        with without_the_estimate():
            bare.append(seconds(clock, a, b, assume_a))
        whole.append(seconds(clock, a, b, assume_a))
    return min(bare), min(whole), solves


def main():
    devices = tg.devices(current=True)
    sizes = [4096, 8192, 16_384] if any(device.is_gpu for device in devices) else [2048, 4096]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("-n", type=int, nargs="+", default=sizes)
    parser.add_argument("--dtypes", nargs="+", default=["float64", "float32"])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--cpu-time", action="store_true", help="steadier on a busy machine")
    options = parser.parse_args()
    clock = time.process_time if options.cpu_time else time.perf_counter
    warnings.simplefilter("ignore")
    print(*{device.name for device in devices})
    print(f"{'':<32}{'without, ms':>12}{'with, ms':>10}{'added':>8}{'solves':>8}")
    for n in options.n:
        for dtype in options.dtypes:
            b = tg.full(n, 1, dtype)
            for assume_a, name, a in matrices(n, dtype):
                a.prefetch()
                bare, whole, solves = race(a, b, assume_a, options.repeats, clock)
                case = f"{n:>6} {dtype} {assume_a} {name}"
                times = f"{1e3 * bare:12.1f}{1e3 * whole:10.1f}{whole / bare - 1:8.1%}"
                print(f"{case:<32}{times}{solves:8}", flush=True)


if __name__ == "__main__":
    main()
