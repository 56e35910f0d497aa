"""Triga's own workloads, on arrays of about `size`² float64 values that are made on the device."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import triga as tg
from triga import linalg
from triga.cli.bench.timing import Workload
from triga.hydro.deck import Deck
from triga.hydro.solver import Solver

HYDRO_STEPS = 6


@tg.kernel
def scramble(a: Any, top: float) -> None:
    for index in tg.parallel(*a.shape):
        a[index] = a.dtype.type(top * tg.random.uniform(1, index))


@tg.kernel
def sweep(out: Any, u: Any) -> None:
    for i, j in tg.parallel(range(1, u.shape[0] - 1), range(1, u.shape[1] - 1)):
        out[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])


@tg.kernel
def strengthen_diagonal(a: Any) -> None:
    for i in tg.parallel(len(a)):
        a[i, i] += len(a)


def random(*shape: int, dtype: type = np.float64, top: float = 1.0) -> tg.Array:
    a = tg.empty(shape, dtype)
    scramble(a, top)
    return a


def streaming(step: Callable[[], object], nbytes: float) -> Workload:
    return Workload(step, 1e-9 * nbytes, "GB/s", nbytes)


def computing(step: Callable[[], object], flops: float) -> Workload:
    return Workload(step, 1e-9 * flops, "GFlop/s", flops=flops)


def jacobi(size: int) -> Workload:
    a, b = random(size, size), random(size, size)
    return streaming(lambda: (sweep(b, a), sweep(a, b)), 2 * 16 * (size - 2) ** 2)


def total(size: int) -> Workload:
    from triga import algorithms

    a = random(size**2)
    return streaming(lambda: algorithms.reduce(a), 8 * a.size)


def scan(size: int) -> Workload:
    from triga import algorithms

    a = random(size**2)
    return streaming(lambda: algorithms.scan(a), 16 * a.size)


def histogram(size: int) -> Workload:
    from triga import algorithms

    a = random(4 * size**2, dtype=np.uint8, top=256.0)
    return streaming(lambda: algorithms.histogram(a, 256), a.size)


def sort(size: int) -> Workload:
    from triga import algorithms

    a = random(size**2, dtype=np.int32, top=2.0**31)
    return Workload(lambda: algorithms.sort(a), 1e-6 * a.size, "Mkeys/s", 8 * a.size)


def matmul(size: int) -> Workload:
    from triga import algorithms

    a = random(size // 4, size // 4)
    return computing(lambda: algorithms.matmul(a, a), 2 * len(a) ** 3)


def cholesky(size: int) -> Workload:
    a = random(size, size)
    strengthen_diagonal(a)
    return computing(lambda: linalg.cholesky(a), size**3 / 3)


def hydro(size: int) -> Workload:
    """Each of a step's two sweeps reads and writes four fields."""
    solver = Solver(Deck(nx=size // 2, ny=size // 2, dx=0.05, testcase=1, courant_factor=0.8))

    def step() -> None:
        end = solver.nstep + HYDRO_STEPS
        while solver.nstep < end:
            solver.run_batch(end - solver.nstep, until=math.inf)

    count = HYDRO_STEPS * (size // 2) ** 2
    return Workload(step, 1e-6 * count, "Mcell-steps/s", 2 * 2 * 4 * 8 * count)


WORKLOADS: dict[str, Callable[[int], Workload]] = {
    "jacobi": jacobi,
    "sum": total,
    "scan": scan,
    "histogram": histogram,
    "sort": sort,
    "matmul": matmul,
    "cholesky": cholesky,
    "hydro": hydro,
}


def check_names(flag: str, names: list[str]) -> None:
    for name in names:
        if name not in WORKLOADS:
            raise ValueError(f"{flag} {name}: the workloads are {', '.join(WORKLOADS)}")
