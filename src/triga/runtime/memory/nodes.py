"""Opened devices, and how a spec such as "cpu+cuda:1" names them."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import sys
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

from triga.backends import backend_class
from triga.backends.base import Backend, QueuedBackend
from triga.backends.host.placement import own_share
from triga.backends.host.threads import thread_count
from triga.errors import DeviceError
from triga.ranks.place import place
from triga.runtime.memory.pool import Memory
from triga.runtime.scheduler.lanes import Workers
from triga.runtime.scheduler.monitor import monitor
from triga.runtime.scheduler.streams import Streams

_NAME = re.compile(r"cpu|debug|(cuda|opencl|sim)(?::([0-9]+))?")
_GPU_FILES = ("/dev/dri", "/dev/dxg", "/dev/kfd", "/dev/mali0", "/dev/nvidiactl")
_TRANSFER_THREADS = 3  # one copy's pieces are winding down while the next one's start


class Node:
    """A device with its memory and lanes. A GPU that is named twice is two nodes."""

    def __init__(self, backend: Backend, name: str) -> None:
        self.backend = backend
        self.kind = backend.kind
        self.name = name
        self.is_host = backend.kind == "cpu"
        self.is_inline = self.is_host or backend.queued  # whether a caller starts its own work
        self.memory = Memory(backend)  # the host's stays empty: NumPy allocates there
        self.lane: Streams | Workers
        if isinstance(backend, QueuedBackend):
            self.lane = Streams(name, backend)
        else:
            self.lane = Workers(name, thread_count() if self.is_host else 1, backend)
        transfer_threads = _TRANSFER_THREADS if self.kind == "cuda" else 1
        self.inward = Workers(f"{name} in", transfer_threads)
        self.outward = Workers(f"{name} out", transfer_threads)


opened: dict[tuple[str, int, int], Node] = {}
_started: set[str] = set()  # back ends whose drivers this process has started
lost: set[str] = set()  # and those that a parent process had


def host() -> Node:
    return opened.get(("cpu", 0, 0)) or node("cpu", 0)


def node(kind: str, index: int, twin: int = 0) -> Node:
    check_usable(kind)
    if (kind, index, twin) not in opened:
        with monitor:
            if kind != "cpu":
                host()  # now, since the threads that run tasks must never need the monitor
            if (kind, index, twin) not in opened:
                opened[kind, index, twin] = _open(kind, index, twin)
    return opened[kind, index, twin]


def _open(kind: str, index: int, twin: int) -> Node:
    if index >= (count := _count(kind)):
        present = f"{kind}:0" + f" to {kind}:{count - 1}" * (count > 1)
        raise DeviceError(f"there is no {kind}:{index}; this machine has {present}")
    backend = backend_class(kind)(index)
    return Node(backend, backend.spec + f"#{twin + 1}" * (twin > 0))


def check_usable(kind: str) -> None:
    if kind in lost:
        raise DeviceError(
            f"{kind} cannot be used in a forked child of a process that had started it: "
            'use multiprocessing\'s "spawn" or "forkserver", or the CPU'
        )


def resolve(spec: str) -> tuple[Node, ...]:
    """Open the devices that a spec names. "debug" runs on the host."""
    if spec == "auto":
        return (node(*_fastest()),)
    if spec == "all":
        return host(), *(node(*gpu) for gpu in own_share(_gpus()))
    names = [name.strip() for name in spec.split("+")]
    if "debug" in names and len(names) > 1:
        raise ValueError(f"bad device spec {spec!r}: `debug` runs alone")
    seen: Counter[tuple[str, int]] = Counter()
    nodes = []
    for name in names:
        if not (match := _NAME.fullmatch(name)):
            raise DeviceError(
                f"there is no device {name!r}: a spec is auto, all, debug, or some of cpu, cuda, "
                "cuda:N, opencl, opencl:N and sim joined by +"
            )
        kind = match[1] or "cpu"
        index = int(match[2]) if match[2] else _own_index(kind)
        if kind == "cuda" and (obstacle := cuda_obstacles().get(index)):
            raise DeviceError(obstacle)
        while kind == "sim" and seen[kind, index]:
            index += 1
        nodes.append(node(kind, index, seen[kind, index] if kind != "cpu" else 0))
        seen[kind, index] += 1
    if seen["cpu", 0] > 1:
        raise ValueError(f"bad device spec {spec!r}: the host has one memory; use `sim` for more")
    return tuple(nodes)


def _own_index(kind: str) -> int:
    """Which device a bare name means: the first that works, or under a launcher this rank's GPU."""
    gpus = []
    if kind == "cuda":
        gpus = _able(kind)
    elif kind == "opencl" and place().ranks > 1:
        gpus = _opencl_gpus(skip_nvidia=False)
    return own_share(gpus or [0])[0]


def present() -> list[Node]:
    """The real devices of this machine that can run kernels."""
    found = [host()]
    for kind in ("cuda", "opencl"):
        with contextlib.suppress(DeviceError):
            found += [node(kind, index) for index in _able(kind)]
    return found


def _count(kind: str) -> int:
    check_usable(kind)
    count = backend_class(kind).count()
    if backend_class(kind).queued:
        _started.add(kind)
    return count


def _able(kind: str) -> list[int]:
    obstacles = cuda_obstacles() if kind == "cuda" else {}
    return [index for index in range(_count(kind)) if index not in obstacles]


@functools.cache
def cuda_obstacles() -> dict[int, str]:
    """The GPUs on which no kernel can run, with why. Other libraries' arrays may still be there."""
    cuda: Any = backend_class("cuda")
    return {index: why for index in range(_count("cuda")) if (why := cuda.obstacle(index))}


def _cuda_gpus() -> list[int]:
    """Those that `auto` and `all` may choose. A GPU that they cannot is worth a word."""
    cuda: Any = backend_class("cuda")
    try:
        able, obstacles = _able("cuda"), list(cuda_obstacles().values())
    except DeviceError as error:
        able, obstacles = [], [str(error)] if cuda.may_have_gpu() else []
    for obstacle in obstacles:
        _warn_once(f"Triga passes over a GPU, since {obstacle}")
    return able


@functools.cache
def _warn_once(message: str) -> None:
    if place().rank == 0:
        warnings.warn(message, RuntimeWarning, stacklevel=1)


def _opencl_gpus(skip_nvidia: bool) -> list[int]:
    _count("opencl")
    opencl: Any = backend_class("opencl")
    return list(opencl.gpus(skip_nvidia))


def _gpus() -> list[tuple[str, int]]:
    """Each GPU once: through CUDA if possible, and otherwise through OpenCL."""
    gpus = [("cuda", index) for index in _cuda_gpus()]
    # Starting OpenCL is slow, so first see whether there could be a GPU at all.
    if sys.platform != "linux" or any(Path(name).exists() for name in _GPU_FILES):
        with contextlib.suppress(DeviceError):
            gpus += [("opencl", index) for index in _opencl_gpus(skip_nvidia=bool(gpus))]
    return gpus


@functools.cache
def _fastest() -> tuple[str, int]:
    if gpus := _cuda_gpus():
        cuda: Any = backend_class("cuda")
        return "cuda", max(gpus, key=cuda.speed) if place().ranks == 1 else own_share(gpus)[0]
    # Without float64, most kernels would be refused.
    able = [gpu for gpu in _gpus() if node(*gpu).backend.facts.float64]
    return own_share(able or [("cpu", 0)])[0]


os.register_at_fork(after_in_child=lambda: lost.update(_started))
