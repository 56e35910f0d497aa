"""How many cores there are, and how to copy memory on all of them."""

from __future__ import annotations

import functools
import math
import os
import threading
from collections.abc import Iterator, Sequence
from queue import SimpleQueue
from typing import Any

import numpy as np

from triga.backends.base import HostArray
from triga.backends.host.placement import own_cores

Piece = tuple[slice, ...]

PIECE_BYTES = 4 << 20
COPY_THREADS = 16  # more than this only queue up for the memory bus


def thread_count() -> int:
    """The first number in `OMP_NUM_THREADS`, or else this process's part of the cores."""
    asked = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if asked.isdecimal() and int(asked) > 0:
        return int(asked)
    return own_cores()


def pieces(shape: Sequence[int], itemsize: int, limit: int) -> Iterator[Piece]:
    """Cut an array into boxes of at most `limit` bytes, keeping its last axes whole if they fit."""
    if math.prod(shape) * itemsize <= limit:
        yield tuple(slice(0, length) for length in shape)
        return
    rows = max(limit // (math.prod(shape[1:]) * itemsize), 1)
    for start in range(0, shape[0], rows):
        for rest in pieces(shape[1:], itemsize, limit):
            yield slice(start, min(start + rows, shape[0])), *rest


def copy(target: HostArray, source: HostArray) -> None:
    """`target[...] = source`, for arrays of one shape that do not overlap."""
    if target.nbytes <= PIECE_BYTES:
        np.copyto(target, source, "unsafe")
    else:
        Copying(target, source).wait()


class Copying:
    """A copy that is under way on many threads. Only its last piece wakes the caller."""

    def __init__(self, target: HostArray, source: HostArray) -> None:
        parts = [(target[p], source[p]) for p in pieces(target.shape, target.itemsize, PIECE_BYTES)]
        self._left = iter(reversed(range(len(parts))))
        self._error: Exception | None = None
        self._running = threading.Lock()
        self._running.acquire()
        if len(parts) == 1:
            self._copy(target, source)
        else:
            for part in parts:
                _crew().put((self, *part))

    def wait(self) -> None:
        with self._running:
            if self._error is not None:
                raise self._error

    def _copy(self, target: HostArray, source: HostArray) -> None:
        try:
            np.copyto(target, source, "unsafe")
        except Exception as error:
            self._error = error
        if next(self._left) == 0:
            self._running.release()


@functools.cache
def _crew() -> SimpleQueue[Any]:
    # Not a ThreadPoolExecutor, which refuses work at exit, when pending tasks still need copies.
    jobs: SimpleQueue[Any] = SimpleQueue()
    for _ in range(min(thread_count(), COPY_THREADS)):
        threading.Thread(target=_serve, args=(jobs,), name="triga-copy", daemon=True).start()
    return jobs


def _serve(jobs: SimpleQueue[Any]) -> None:
    while True:
        Copying._copy(*jobs.get())


os.register_at_fork(after_in_child=_crew.cache_clear)
