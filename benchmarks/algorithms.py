"""`triga.algorithms` beside NumPy on the CPU, or beside CuPy on a GPU. The answers must agree.

    python benchmarks/algorithms.py                        # beside NumPy and primesieve
    python benchmarks/algorithms.py --devices cuda         # beside CuPy
    python benchmarks/algorithms.py sort matmul --shrink 4

The two take turns, and the median is given. On a GPU the data is there already, and a turn queues
calls for about 40 ms before it waits; the last column there is for one call and its wait. Neither
CuPy nor the `primesieve` command is a dependency of Triga.
"""

import argparse
import math
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np

import triga as tg
from triga import algorithms

TURN_SECONDS = 0.04


class Contest(NamedTuple):
    label: str
    ours: Callable
    theirs: Callable | None
    operands: tuple
    work: float  # billions of `unit`
    unit: str
    tolerance: float = 0.0


def sums(xp, shrink):
    for dtype in (np.float64, np.float32):
        a = xp.random.default_rng(0).random(2**28 >> shrink, dtype)
        label, tolerance = f"sum, {a.size:,} {a.dtype}", 100 * np.finfo(dtype).eps
        yield Contest(label, algorithms.reduce, xp.sum, (a,), a.nbytes / 1e9, "GB", tolerance)


def scans(xp, shrink):
    a = xp.random.default_rng(0).random((2**27 if xp is np else 2**28) >> shrink)
    label = f"scan, {a.size:,} float64"
    yield Contest(label, algorithms.scan, xp.cumsum, (a,), 2 * a.nbytes / 1e9, "GB", 1e-10)


def histograms(xp, shrink):
    size = (2**28 if xp is np else 2**30) >> shrink  # NumPy first widens each byte to eight

    def random_bytes(seed):
        return xp.random.default_rng(seed).integers(0, 2**32, size // 4, np.uint32).view(np.uint8)

    kinds = {
        "uniform": lambda: random_bytes(0),
        "90% zeros": lambda: random_bytes(0) * (random_bytes(1) >= 230),
        "all equal": lambda: xp.full(size, 7, np.uint8),
    }
    for kind, make in kinds.items():
        yield Contest(
            f"histogram, {size:,} bytes, {kind}",
            lambda a: algorithms.histogram(a, 256),
            lambda a: xp.bincount(a, minlength=256),
            *((make(),), size / 1e9, "GB"),
        )


def sorts(xp, shrink):
    a = xp.random.default_rng(0).integers(0, 2**32, 2**28 >> shrink, np.uint32).view(np.int32)
    yield Contest(f"sort, {a.size:,} int32", algorithms.sort, xp.sort, (a,), a.size / 1e9, "Gkey")


def other_sorts(xp, shrink):
    def stable(a):
        return xp.argsort(a, kind="stable")

    def bitonic(a):
        return algorithms.sort(a, method="bitonic")

    wide = xp.random.default_rng(0).standard_normal((2**24 if xp is np else 2**26) >> shrink)
    narrow = wide.astype(np.float32)
    for name, ours, theirs, a in (
        ("sort", algorithms.sort, xp.sort, wide),
        ("argsort", algorithms.argsort, stable, narrow[: narrow.size // 4] if xp is np else narrow),
        ("np.sort", np.sort, xp.sort, wide[: wide.size // 4]),
        ("bitonic sort", bitonic, xp.sort, narrow[: narrow.size // 16]),
    ):
        if ours is not theirs:
            yield Contest(f"{name}, {a.size:,} {a.dtype}", ours, theirs, (a,), a.size / 1e9, "Gkey")


def products(xp, shrink):
    n = (4096 if xp is np else 8192) >> shrink // 2
    for dtype in (np.float32, np.float64):
        a, b = xp.random.default_rng(0).random((2, n, n), dtype)
        label, tolerance = f"matmul, {n} {a.dtype}", 100 * np.finfo(dtype).eps
        yield Contest(label, algorithms.matmul, xp.matmul, (a, b), 2e-9 * n**3, "GFlop", tolerance)


def sieves(xp, shrink):
    def primesieve(limit):
        command = ["primesieve", str(limit - 1), "--count", "--quiet"]
        return int(subprocess.run(command, check=True, capture_output=True).stdout.split()[-1])

    limit, peer = 2**32 >> shrink, primesieve if shutil.which("primesieve") else None
    yield Contest(f"primes below {limit:,}", algorithms.count_primes, peer, (limit,), 0, "")


SUITES = {
    "sort": sorts,
    "scan": scans,
    "sum": sums,
    "histogram": histograms,
    "matmul": products,
    "sieve": sieves,
    "other-sorts": other_sorts,
}


def seconds(function, operands, wait, calls):
    start = time.perf_counter()
    for _ in range(calls):
        function(*operands)
    wait()
    return (time.perf_counter() - start) / calls


def agree(xp, ours, theirs, tolerance):
    ours = xp.from_dlpack(ours) if isinstance(ours, tg.Array) else ours
    if tolerance:
        return bool(abs(ours - theirs).max() <= tolerance * abs(theirs).max())
    return bool(xp.all(xp.asarray(ours == theirs)))


def medians(sides, calls, rounds):
    turns = [
        [seconds(*side, n) for side, n in zip(sides, calls, strict=True)] for _ in range(rounds)
    ]
    return [statistics.median(each) for each in zip(*turns, strict=True)]


def run(contest, xp, rounds):
    on_gpu = xp is not np
    operands = [tg.array(a) if on_gpu and np.ndim(a) else a for a in contest.operands]
    sides, answer = [(contest.ours, operands, tg.wait)], contest.ours(*operands)
    if contest.theirs:
        if not agree(xp, answer, contest.theirs(*contest.operands), contest.tolerance):
            raise SystemExit(f"{contest.label}: the answers differ")
        wait = xp.cuda.runtime.deviceSynchronize if on_gpu else tuple
        sides.append((contest.theirs, contest.operands, wait))
    del answer
    times = alone = medians(sides, [1] * len(sides), rounds)
    if on_gpu:
        times = medians(sides, [math.ceil(TURN_SECONDS / t) for t in alone], rounds)
    cells = [
        f"{1e3 * t:9.3f} ms" + f" {contest.work / t:9,.2f} {contest.unit}/s" * bool(contest.work)
        for t in times
    ]
    verdict = f"{cells[1]:31} {times[1] / times[0]:8.2f}" if contest.theirs else "   absent"
    singly = f"   {' and '.join(f'{1e3 * t:.2f}' for t in alone)} ms" * on_gpu
    print(f"{contest.label:44} {cells[0]:31} {verdict}{singly}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("suites", nargs="*", help=f"of {', '.join(SUITES)}; by default all")
    parser.add_argument("--devices", default="cpu", help="cpu or cuda")
    parser.add_argument("--shrink", type=int, default=0, help="halve the data this many times")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"there is no suite called {unknown.pop()}")
    with tg.on(options.devices) as (device, *_):
        xp = np
        if device.kind == "cuda":
            if not find_spec("cupy"):
                raise SystemExit("CuPy is absent, and it makes the data as well as being the peer")
            import cupy as xp
        print(f"{device.name}, {device.compute_units} units; {xp.__name__} {xp.__version__}")
        print(f"{'':44} {'    Triga':31} {'    peer':31} speed-up")
        for name in options.suites or SUITES:
            for contest in SUITES[name](xp, options.shrink):
                run(contest, xp, options.rounds)


if __name__ == "__main__":
    main()
