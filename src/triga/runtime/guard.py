"""The lock on the runtime's books, which also holds back Ctrl-C until they are in order again."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` adds 5 µs of enum conversion a call
import os
import threading
from collections.abc import Callable
from signal import SIGINT
from types import FrameType

_SIGINT = int(SIGINT)


class Guard:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.lock = threading.RLock()
        self._main = threading.main_thread().ident
        self._depth = 0
        self._handler: Callable[[int, FrameType | None], object] | None = None
        self._caught = False

    def __enter__(self) -> None:
        if threading.get_ident() == self._main:
            if not self._depth and callable(_signal.getsignal(_SIGINT)):
                self._handler = _signal.signal(_SIGINT, self._catch)
            self._depth += 1
        self.lock.acquire()

    def __exit__(self, *exception: object) -> None:
        self.lock.release()
        if threading.get_ident() == self._main:
            self._depth -= 1
            if not self._depth and (handler := self._handler):
                self._handler = None
                try:
                    _signal.signal(_SIGINT, handler)
                finally:
                    caught, self._caught = self._caught, False
                if caught:
                    handler(_SIGINT, None)

    @property
    def interrupted(self) -> bool:
        return self._caught and threading.get_ident() == self._main

    def checkpoint(self) -> None:
        """Let a held-back Ctrl-C through. For long waits, at a point where the books are sound."""
        if self.interrupted and self._handler:
            self._caught = False
            self._handler(_SIGINT, None)

    def _catch(self, number: int, frame: FrameType | None) -> None:
        self._caught = True


guard = Guard()
os.register_at_fork(after_in_child=guard.reset)
