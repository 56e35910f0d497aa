"""Host memory: allocating it, finding an array's address, and asking how much is left."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
from pathlib import Path
from typing import Any

import numpy as np

from triga.backends.base import DeviceBuffer, HostArray, MemoryView, OutOfMemoryError, byte_span
from triga.backends.host import cgroups

ALIGNMENT = 64
_EFFORT: Any = 10_000  # for NumPy's exact test of overlap, which can take exponential time

# An array's address is the first field after the object's header. That is part of NumPy's stable
# ABI, and reading it takes a tenth of the time of `array.ctypes.data`.
ADDRESS_FIELD = object.__basicsize__
word_at = ctypes.c_size_t.from_address


def address_of(array: HostArray) -> int:
    return word_at(id(array) + ADDRESS_FIELD).value


def overlap(one: HostArray, two: HostArray) -> bool:
    """Whether two arrays share an element. If that is too hard to tell, they count as sharing."""
    try:
        return np.shares_memory(one, two, _EFFORT)
    except np.exceptions.TooHardError:
        return True


def allocate(nbytes: int, zeroed: bool = False) -> DeviceBuffer:
    try:
        block = (np.zeros if zeroed else np.empty)(nbytes + ALIGNMENT, np.uint8)
    except (MemoryError, ValueError):
        raise OutOfMemoryError(f"the host cannot allocate {nbytes:,} bytes") from None
    start = -address_of(block) % ALIGNMENT
    return DeviceBuffer(address_of(block) + start, nbytes, block[start : start + nbytes])


class Described:
    """Memory that NumPy can make an array of, and the owner that keeps it alive."""

    def __init__(self, view: MemoryView, owner: object, writable: bool = True) -> None:
        self.owner = owner
        self.__array_interface__: dict[str, Any] = {
            "version": 3,
            "data": (view.address, not writable),
            "shape": view.shape,
            "strides": view.strides,
            "typestr": view.dtype.str,
        }


def view_of(array: HostArray) -> MemoryView:
    """Describe a NumPy array, whatever its strides, as a view of the bytes that it spans."""
    start, stop = byte_span(array.shape, array.strides, array.itemsize)
    buffer = DeviceBuffer(address_of(array) + start, stop - start)
    buffer.handle = np.asarray(Described(buffer.as_bytes(), array))
    return MemoryView(buffer, -start, array.shape, array.strides, array.dtype)


def total_bytes() -> int:
    return min([_physical_bytes(), *(limit for limit, _ in _control_groups())])


def free_bytes() -> int:
    available = _table(Path("/proc/meminfo")).get("MemAvailable:")
    free = total_bytes() if available is None else available * 1024
    return max(min([free, *(limit - used for limit, used in _control_groups())]), 0)


def _physical_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def _control_groups() -> list[tuple[int, int]]:
    """The limit and use of each group that this process is in. Containers and Slurm set them."""
    found = []
    for limit, usage in _limits():
        with contextlib.suppress(OSError, ValueError):
            statistics = _table(usage.with_name("memory.stat"))
            # The page cache gives way. In version 1, only the totals include the groups below.
            names = "inactive_file", "active_file"
            cached = sum(statistics.get(f"total_{n}", statistics.get(n, 0)) for n in names)
            found.append((limit, int(usage.read_text()) - cached))
    return found


@functools.cache
def _limits() -> list[tuple[int, Path]]:
    """Those that bind, each with the file that says what is used. Finding them takes 1 ms."""
    found = []
    for folder in cgroups.folders("memory"):
        for files in (("max", "current"), ("limit_in_bytes", "usage_in_bytes")):
            limit, usage = (folder / f"memory.{file}" for file in files)
            with contextlib.suppress(OSError, ValueError):  # no limit is spelled "max"
                found.append((int(limit.read_text()), usage))
    return [(limit, usage) for limit, usage in found if limit < _physical_bytes()]


def _table(path: Path) -> dict[str, int]:
    try:
        rows = map(str.split, path.read_text(encoding="utf-8").splitlines())
    except OSError:
        return {}
    return {row[0]: int(row[1]) for row in rows}
