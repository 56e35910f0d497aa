"""The most that the current devices can do: simple loops, with nothing to hold them back."""

from collections.abc import Callable
from typing import Any

import numpy as np

import triga as tg
from triga.cli.bench.timing import Workload

CHAINS = 12  # independent multiply-adds, to fill two pipelines of any depth in use
TURNS = 1024


@tg.kernel
def copy(out: Any, x: Any) -> None:
    for i in tg.parallel(len(x)):
        out[i] = x[i]


@tg.kernel
def multiply_add(x: Any, factor: float) -> None:
    for i in tg.parallel(len(x)):
        chains = x[i] + np.arange(CHAINS).astype(x.dtype)
        for _ in range(TURNS):
            chains = chains * factor + factor
        x[i] = chains.sum()


@tg.kernel
def tick(count: Any) -> None:
    count[()] += 1


def by_kernel(size: int) -> Workload:
    out, x = tg.empty(size**2), tg.full(size**2, 1.0)
    return Workload(lambda: copy(out, x), 16e-9 * size**2, "GB/s")


def by_driver(size: int) -> Workload:
    out, x = tg.empty(size**2), tg.full(size**2, 1.0)
    return Workload(lambda: out.__setitem__(..., x), 16e-9 * size**2, "GB/s")


def arithmetic(dtype: type) -> Callable[[int], Workload]:
    def workload(size: int) -> Workload:
        x = tg.zeros(max(size**2 // 256, 1024), dtype)
        return Workload(lambda: multiply_add(x, 0.5), 2e-9 * CHAINS * TURNS * x.size, "GFlop/s")

    return workload


def bus(inward: bool) -> Callable[[int], Workload]:
    def workload(size: int) -> Workload:
        x = tg.array(np.ones(size**2 // 4))

        def send() -> None:
            with x.map("w"):  # which leaves the host's copy as the only one
                pass
            x.prefetch()

        def fetch() -> None:
            x[...] = 1.0
            x.prefetch("cpu")

        return Workload(send if inward else fetch, 8e-9 * x.size, "GB/s")

    return workload


def launches(size: int) -> Workload:
    count = tg.zeros((), np.int32)
    return Workload(lambda: tick(count), 1e-3, "k/s")


def for_current_devices() -> dict[str, list[Callable[[int], Workload]]]:
    """Each ceiling, and the ways to reach it. The best of them counts."""
    ceilings: dict[str, list[Callable[[int], Workload]]] = {
        "memory": [by_kernel, by_driver],
        "float64": [arithmetic(np.float64)],
        "float32": [arithmetic(np.float32)],
        "launches": [launches],
    }
    if any(device.kind != "cpu" for device in tg.devices(current=True)):
        ceilings |= {"to device": [bus(inward=True)], "to host": [bus(inward=False)]}
    return ceilings
