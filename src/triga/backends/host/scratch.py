"""Large temporaries on the host, whose pages the next launch may use again.

Touching fresh pages takes several times as long as writing to old ones. C's allocator recycles
small blocks by itself, but returns large ones to the system. So a few are kept here, marked as
free: the system takes their pages back whenever it runs short.
"""

from __future__ import annotations

import contextlib
import math
import mmap
import sys
import weakref
from typing import Any

import numpy as np

from triga.backends.host import hostmem

_LEAST_BYTES = 32 << 20
_KEPT_PART = 8  # of the machine's memory, at most

_spare: list[mmap.mmap] = []


def scratch(shape: tuple[int, ...], dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
    """As `np.empty`."""
    nbytes = math.prod(shape) * dtype.itemsize
    if nbytes < _LEAST_BYTES or sys.platform != "linux":
        return np.empty(shape, dtype)
    block = _spare_of(nbytes) or _new(nbytes)
    whole = np.frombuffer(block, dtype)  # which every view of the array keeps alive
    weakref.finalize(whole, _keep, block).atexit = False
    return whole.reshape(shape)


def _spare_of(nbytes: int) -> mmap.mmap | None:
    """If there is none, the others are let go, so that they never add to a launch's peak."""
    for block in [block for block in _spare if len(block) == nbytes]:
        with contextlib.suppress(ValueError):  # another thread was quicker
            _spare.remove(block)
            return block
    _spare.clear()
    return None


def _new(nbytes: int) -> mmap.mmap:
    try:
        block = mmap.mmap(-1, nbytes, mmap.MAP_PRIVATE)
    except (OSError, OverflowError):
        raise MemoryError(f"the host cannot allocate {nbytes:,} bytes") from None
    with contextlib.suppress(OSError):
        block.madvise(mmap.MADV_HUGEPAGE)
    return block


def _keep(block: mmap.mmap) -> None:
    if len(block) + sum(map(len, _spare)) <= hostmem.total_bytes() // _KEPT_PART:
        with contextlib.suppress(OSError):
            block.madvise(mmap.MADV_FREE)
            _spare.append(block)
