"""One device's memory: the windows in it, oldest use first, and a pool of spare buffers.

A buffer joins the pool the moment its window is given up, while work on it may still be pending.
That work becomes the fence of the next window to take it, so the host need not wait for either.
"""

from __future__ import annotations

import contextlib
from collections import OrderedDict, deque
from typing import TYPE_CHECKING, Any, NamedTuple

from triga.backends.base import Backend, DeviceBuffer
from triga.runtime.scheduler import graph
from triga.runtime.scheduler.graph import Future

if TYPE_CHECKING:
    from triga.runtime.memory.storage import Window

_POOL_SHARE = 4  # spare buffers are kept up to this fraction of the device's memory
_POOL_PEAKS, _POOL_FLOOR = 4, 8 << 20  # and up to so many times the most in use, or else so much
_HOST_ORPHANS = 8


class Spare(NamedTuple):
    buffer: DeviceBuffer
    fence: list[Future]


class Memory:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._pool: dict[int, deque[Spare]] = {}
        self.windows: OrderedDict[Window, None] = OrderedDict()
        # The windows of dead arrays, each with what `Storage.inherit` needs, if it may be used.
        # The host's are freed by being dropped.
        most = _HOST_ORPHANS if backend.kind == "cpu" else None
        self.orphans: deque[tuple[Window, Any]] = deque(maxlen=most)
        self.used = 0
        self.pooled = 0
        self._peak = 0

    @property
    def capacity(self) -> int:
        return self._backend.facts.memory

    def is_tight(self, nbytes: int) -> bool:
        """Whether a buffer of this size would eat into the device's headroom."""
        if nbytes in self._pool or not self._backend.headroom:
            return False
        shortfall = nbytes + self._backend.headroom - (self._backend.free_memory() or 0)
        if shortfall > self.pooled:
            return True
        self.shrink(self.pooled - shortfall)
        return False

    def take(self, nbytes: int, limit: int) -> Spare:
        """A buffer of exactly this size. The caller has made sure that it fits under the limit."""
        if nbytes in self._pool:
            return self._pop(nbytes)
        # Arrays of ever new sizes would otherwise fill the pool with buffers that nothing wants.
        self._peak = max(self._peak, self.used + nbytes)
        useful = max(_POOL_PEAKS * self._peak, _POOL_FLOOR)
        self.shrink(min(limit - self.used - nbytes, self.capacity // _POOL_SHARE, useful))
        with contextlib.suppress(MemoryError):
            return Spare(self._backend.allocate(nbytes), [])
        self.shrink(0)
        return Spare(self._backend.allocate(nbytes), [])

    def has_spare(self, nbytes: int) -> bool:
        return nbytes in self._pool

    def add(self, window: Window) -> None:
        self.windows[window] = None
        self.used += window.view.buffer.nbytes

    def touch(self, window: Window) -> None:
        if window in self.windows:  # another library's memory is not
            self.windows.move_to_end(window)

    def release(self, window: Window) -> None:
        if window not in self.windows:
            return
        del self.windows[window]
        buffer = window.view.buffer
        if window.is_lent:  # the library that let go of it may still have work pending
            window.fence.append(window.node.lane.after_libraries())
        if window.is_leased:
            window.is_leased = False
            window.users.append(window.node.lane.marker())
        # A loop of temporary arrays brings the same marker every time.
        fence = [future for future in dict.fromkeys(window.users + window.fence) if not future.done]
        self._pool.setdefault(buffer.nbytes, deque()).append(Spare(buffer, fence))
        self.used -= buffer.nbytes
        self.pooled += buffer.nbytes

    def collect(self) -> None:
        while self.orphans:
            self.release(self.orphans.popleft()[0])

    def tidy(self) -> None:
        """Leave most of the spare memory to other libraries."""
        self.collect()
        if self.pooled:
            self.shrink(self.capacity // _POOL_SHARE)

    def shrink(self, nbytes: int) -> None:
        """Give spare buffers back to the device until the pool holds no more than this."""
        while self.pooled > max(nbytes, 0):
            size = min(self._pool, key=self._last_user)
            graph.wait(self._pool[size][0].fence)
            self._backend.free(self._pop(size).buffer)

    def _last_user(self, size: int) -> int:
        return max(
            (future.number for future in self._pool[size][0].fence if not future.done), default=0
        )

    def _pop(self, nbytes: int) -> Spare:
        spare = self._pool[nbytes].popleft()
        if not self._pool[nbytes]:
            del self._pool[nbytes]
        self.pooled -= nbytes
        return spare
