"""What one call costs on small arrays, beside a peer: the two take turns.

    python benchmarks/launches.py                   # beside one launch of Numba's parallel mode
    python benchmarks/launches.py --devices cuda    # beside the same work in CuPy

Each figure is the mean of many calls in a row, with one wait at the end.
"""

import argparse
import itertools

import numpy as np
from kernels import compare, timer

import triga as tg
from triga import algorithms

N, CALLS = 1000, 2000


@tg.kernel
def double(out, x):
    for i in tg.parallel(out.size):
        out[i] = 2.0 * x[i]


@tg.kernel
def gather(out, x, places):
    for i in tg.parallel(out.size):
        out[i] = x[places[i]]


def beside_numba():
    from numba import njit, prange

    @njit(parallel=True)
    def peer(out, x):
        for i in prange(out.size):
            out[i] = 2.0 * x[i]

    x, out, places = np.arange(N, dtype=float), np.zeros(N), np.arange(N)
    theirs = timer(lambda: peer(out, x), CALLS)
    for kind, make in ("NumPy", np.array), ("tg.Array", tg.array):
        print(kind)
        empty = np.empty if make is np.array else tg.empty
        for name, call in small_calls(make(out), make(x), make(places), empty).items():
            compare(name, timer(call, CALLS, tg.wait), theirs, "a launch of Numba's")


def small_calls(out, x, places, empty):
    def after_a_copy():
        out[:10] = x[10:20]
        double(out, x)

    # More lengths than any cache of plans holds.
    wide, sources = empty(2 * N), empty(2 * N)
    sources[...] = 1.0
    views = itertools.cycle([(wide[:n], sources[:n]) for n in range(2, 2 * N)])
    return {
        "A repeated launch": lambda: double(out, x),
        "With an index check": lambda: gather(out, x, places),
        "A new array and a launch": lambda: double(empty(N), x),
        "A slice copy and a launch": after_a_copy,
        "A new shape": lambda: double(*next(views)),
    }


def beside_cupy():
    import cupy

    keys = np.random.default_rng(0).random(100_000)
    hosts = np.zeros(N), np.arange(N, dtype=float), np.arange(N), keys
    out, x, places, values = map(tg.array, hosts)
    their_out, their_x, their_places, their_values = map(cupy.array, hosts)

    def multiply():
        cupy.multiply(their_x, 2.0, out=their_out)

    def after_a_copy():
        their_out[:10] = their_x[10:20]
        multiply()

    ours = small_calls(out, x, places, tg.empty) | {
        "A launch on CuPy's arrays": lambda: double(their_out, their_x),
        "reduce of 100,000": lambda: float(algorithms.reduce(values)),
        "sort of 100,000": lambda: algorithms.sort(values),
    }
    theirs = {
        "With an index check": lambda: cupy.take(their_x, their_places, out=their_out),
        "A new array and a launch": lambda: cupy.multiply(their_x, 2.0),
        "A slice copy and a launch": after_a_copy,
        "reduce of 100,000": lambda: float(their_values.sum()),
        "sort of 100,000": lambda: cupy.sort(their_values),
    }
    wait = cupy.cuda.Device().synchronize
    for name, call in ours.items():
        calls = 200 if "sort" in name else CALLS
        peer = timer(theirs.get(name, multiply), calls, wait)
        compare(name, timer(call, calls, tg.wait), peer, "CuPy", rounds=5)
    both = timer(lambda: (double(out, x), tg.wait()), CALLS)
    compare(
        "A launch and a wait", both, timer(lambda: (multiply(), wait()), CALLS), "CuPy", rounds=5
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--devices", default="cpu", choices=["cpu", "cuda"])
    devices = parser.parse_args().devices
    print(f"{'':28}{'Triga':>12}{'peer':>12}{'ratio':>9}")
    with tg.on(devices):
        beside_numba() if devices == "cpu" else beside_cupy()


if __name__ == "__main__":
    main()
