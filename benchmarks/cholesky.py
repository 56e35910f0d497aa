"""Float64 Cholesky beside its peers, which take turns with it.

    python benchmarks/cholesky.py cpu        # against SciPy, both in place
    python benchmarks/cholesky.py device     # the matrix stays on the GPU; against PyTorch and CuPy
    python benchmarks/cholesky.py numpy      # from NumPy to NumPy, in place; against CuPy
    python benchmarks/cholesky.py capped     # the same, with a matrix four times the memory allowed
    python benchmarks/cholesky.py trials     # other ways to do the TRSM and SYRK of tiles on CUDA

Each time is the best of a few, after a warm-up. Each residual is LAPACK's, |L Lᵀ - A| / (n |A| ε),
estimated on one vector; it should be far below 30.
"""

import argparse
import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import scipy.linalg

import triga as tg
from triga import linalg

SIZES = {"cpu": 8192, "device": 32_768, "numpy": 32_768, "capped": 65_536, "trials": 32_768}


class Problem:
    """A dense matrix that is quick to make again: random, Toeplitz and diagonally dominant."""

    def __init__(self, n):
        self.n = n
        self.column = np.random.default_rng(0).uniform(-1, 1, n)
        self.column[0] = n
        both_ways = np.concatenate([self.column[:0:-1], self.column])
        self.rows = np.lib.stride_tricks.sliding_window_view(both_ways, n)[::-1]
        self.host = np.empty((n, n))

    def fresh(self):
        def fill(start):
            self.host[start : start + 256] = self.rows[start : start + 256]

        with ThreadPoolExecutor() as pool:
            list(pool.map(fill, range(0, self.n, 256)))
        return self.host

    def residual(self, factor, place=np.asarray):
        x = np.random.default_rng(1).standard_normal(self.n)
        exact = scipy.linalg.matmul_toeplitz(self.column, x)
        error = float(abs(factor @ (factor.T @ place(x)) - place(exact)).sum())
        return error / (self.n * abs(self.column).sum() * abs(x).sum() * 2.0**-53)


def race(problem, runners, repeats):
    """Each runner is (prepare, factor, residual), and only `factor` is timed."""
    times, residuals = {name: [] for name in runners}, {}
    for turn in range(repeats + 1):
        for name, (prepare, factor, residual) in runners.items():
            a = prepare()
            start = time.perf_counter()
            result = factor(a)
            times[name].append(time.perf_counter() - start)
            if turn == repeats:
                residuals[name] = residual(result)
            del a, result
    print(f"{f'n = {problem.n:,}':<34}{'ms':>10}{'worst':>10}{'TFlop/s':>9}{'residual':>10}")
    for name, (_, *timed) in times.items():
        rate = problem.n**3 / 3 / min(timed) / 1e12
        milliseconds = f"{1e3 * min(timed):10.2f}{1e3 * max(timed):10.2f}"
        print(f"{name:<34}{milliseconds}{rate:9.3f}{residuals[name]:10.1e}")


def ours(options, prepare, residual, overwrite=True, wait=tg.wait):
    def runner(tile, variant):
        def factor(a):
            result = linalg.cholesky(a, tile, overwrite, variant=variant)
            wait()
            return result

        return prepare, factor, residual

    return {
        " ".join(str(word) for word in ("Triga", *choice) if word): runner(*choice)
        for choice in itertools.product(options.tiles, options.variants)
    }


def cpu(problem, options):
    def by_columns():  # SciPy works in place only on these
        time.sleep(0.2)  # OpenBLAS's idle threads spin for a while, and would slow the next runner
        return problem.fresh().T

    def peer(lower):
        def factor(a):
            result = scipy.linalg.cholesky(a, lower, overwrite_a=True, check_finite=False)
            return result if lower else result.T

        return by_columns, factor, problem.residual

    runners = ours(options, by_columns, problem.residual)
    with tg.on("cpu"):
        race(
            problem,
            runners | {"SciPy lower": peer(True), "SciPy upper": peer(False)},
            options.repeats,
        )


def device(problem, options):
    """Nobody overwrites the input here, since the peers cannot."""
    import cupy
    import torch

    def finished(function):
        def run(a):
            result = function(a)
            cupy.cuda.runtime.deviceSynchronize()
            return result

        return run

    def residual(factor):
        return problem.residual(cupy.from_dlpack(factor), cupy.asarray)

    with tg.on("cuda"):
        a = tg.array(problem.fresh())
        a.prefetch()
        theirs = cupy.from_dlpack(a.copy())
        tg.wait()
        peers = {
            "PyTorch": (
                lambda: torch.from_dlpack(theirs),
                finished(torch.linalg.cholesky),
                residual,
            ),
            "CuPy": (lambda: theirs, finished(cupy.linalg.cholesky), residual),
        }
        runners = ours(options, lambda: a, residual, False, cupy.cuda.runtime.deviceSynchronize)
        race(problem, runners | peers, options.repeats)


def numpy(problem, options):
    import cupy

    def through_cupy(a):
        return cupy.linalg.cholesky(cupy.asarray(a)).get(out=a)

    peers = {"CuPy": (problem.fresh, through_cupy, problem.residual)}
    with tg.on("cuda"):
        race(problem, ours(options, problem.fresh, problem.residual) | peers, options.repeats)


def capped(problem, options):
    with tg.on("cuda", memory=problem.host.nbytes // 4):
        race(problem, ours(options, problem.fresh, problem.residual), options.repeats)


def trials(problem, options):
    """Swap the CUDA body of one task at a time. This reaches inside the package."""
    import cupy

    from triga.linalg import tasks

    def herk_through_gemm(c, a):
        tasks.routines(c).gemm(c, a, a.T, -1.0, conjugate_b=True)

    def potrf_and_invert(a, info):
        blas = tasks.routines(a)
        blas.potrf(a, info)
        with cupy.cuda.ExternalStream(tg.stream()):
            inverse = inverses[a.pointer] = cupy.eye(len(a))
        blas.trsm(Raw(inverse), a, lower=True)

    def trsm_by_inverse(b, factor):
        with cupy.cuda.ExternalStream(tg.stream()):
            old = cupy.asarray(b).copy()
            cupy.asarray(b).fill(0)
        tasks.routines(b).gemm(b, Raw(old), Raw(inverses[factor.pointer]).T, 1.0)

    class Raw:
        def __init__(self, array):
            self.array, self.pointer = array, array.data.ptr
            self.shape, self.strides, self.dtype = array.shape, array.strides, array.dtype

        T = property(lambda self: Raw(self.array.T))

    inverses = {}
    ways = {
        "as shipped": {},
        "SYRK through GEMM": {tasks.herk: herk_through_gemm},
        "TRSM by inversion": {tasks.potrf: potrf_and_invert, tasks.trsm: trsm_by_inverse},
    }
    # A Gaussian process's covariance, whose diagonal tiles are as ill-conditioned as they come.
    points = np.linspace(0, 1, 2048)
    hard = np.exp(-(np.subtract.outer(points, points) ** 2) / 0.1) + 1e-10 * np.eye(2048)

    def residual(factor):
        return problem.residual(cupy.from_dlpack(factor), cupy.asarray)

    with tg.on("cuda"):
        a = tg.array(problem.fresh())
        a.prefetch()
        for name, bodies in ways.items():
            for task in (tasks.potrf, tasks.trsm, tasks.herk):
                task.variant("cuda")(bodies.get(task, task.py_func))
            print(f"\n{name}")
            race(problem, ours(options, lambda: a, residual, False), options.repeats)
            try:
                factor = linalg.cholesky(hard, 256, variant="right-looking")
                error = np.linalg.norm(factor @ factor.T - hard, 1) / np.linalg.norm(hard, 1)
                print(f"ill-conditioned residual: {error / (2048 * 2.0**-53):.1e}")
            except np.linalg.LinAlgError as error:
                print(f"ill-conditioned: {error}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("case", choices=SIZES)
    parser.add_argument("-n", type=int, nargs="+")
    parser.add_argument("--tiles", type=int, nargs="+", default=[None])
    parser.add_argument("--variants", nargs="+", default=[None])
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print(*{device.name for device in tg.devices("cpu" if options.case == "cpu" else "cuda")})
    cases = {case.__name__: case for case in (cpu, device, numpy, capped, trials)}
    if options.case == "trials" and options.variants == [None]:
        options.variants = ["right-looking"]  # which has a task for each TRSM and SYRK
    for n in options.n or [SIZES[options.case]]:
        cases[options.case](Problem(n), options)


if __name__ == "__main__":
    main()
