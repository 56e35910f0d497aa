"""The lock on the coherence state, which also holds back Ctrl-C until that is in order again."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` adds 5 µs of enum conversion a call
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable
from signal import SIGINT
from types import FrameType
from typing import TypeAlias

from triga.backends.cpu.watchdog import watchdog

Handler: TypeAlias = Callable[[int, FrameType | None], object]

_SIGINT = int(SIGINT)


class PutOff(BaseException):
    """Ends a signal handler that wants the lock while its own thread is midway through a launch.

    It would find arrays half written, or wait for ever for the launch that it has paused.
    """


def call_midway(handler: Handler, is_repeated: bool) -> bool:
    """Call a SIGINT handler in the middle of a launch. False if it must be called again after."""
    was_midway, watchdog.is_midway = watchdog.is_midway, True
    try:
        handler(_SIGINT, sys._getframe())
    except PutOff:
        if is_repeated:  # the launch may never end
            raise KeyboardInterrupt from None
        return False
    finally:
        watchdog.is_midway = was_midway
    return True


def is_ctrl_c(error: BaseException, handler: object) -> bool:
    """Whether an exception is a `KeyboardInterrupt`, or came from the program's SIGINT handler."""
    codes = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)]
    is_theirs = getattr(handler, "__code__", None) in codes and not isinstance(error, PutOff)
    return is_theirs or isinstance(error, KeyboardInterrupt)


class Monitor:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.lock = threading.RLock()
        self._main = watchdog.main_thread = threading.main_thread().ident
        self._depth = 0
        self._handler: Handler | None = None  # the program's, while `catch` stands in for it
        watchdog.is_held = False
        self._held_since = 0.0
        self._is_put_off = False  # the handler is owed a call, which cannot be made midway
        self._raised: BaseException | None = None  # by the handler, midway

    def __enter__(self) -> None:
        if threading.get_ident() != self._main:
            self.lock.acquire()
            return
        if watchdog.is_midway:
            raise PutOff("a signal handler cannot use a tg.Array in the middle of a kernel")
        if not self._depth and callable(_signal.getsignal(_SIGINT)):
            self._handler = _signal.signal(_SIGINT, self.catch)
        self._depth += 1
        if not self.lock.acquire(False):
            self._wait_for_lock()

    def __exit__(self, *exception: object) -> None:
        self.lock.release()
        if threading.get_ident() == self._main:
            self._leave()

    def is_on_main_thread(self) -> bool:
        return threading.get_ident() == self._main

    def handler(self) -> object:
        """The program's own, for SIGINT."""
        return self._handler or _signal.getsignal(_SIGINT)

    @property
    def is_holding(self) -> bool:
        return self._depth > 0

    def catch(self, *signal_and_frame: object) -> None:
        if not watchdog.is_held:
            watchdog.is_held, self._held_since = True, time.monotonic()

    def checkpoint(self) -> None:
        """Let a held-back Ctrl-C through. For long waits, at a point where the state is sound."""
        if self.is_on_main_thread() and self._handler:
            self._deliver(self._handler)

    def is_stopping(self, after: float = 0.0) -> bool:
        """Whether to cut a launch short, for a Ctrl-C that has been held back for so many seconds.

        Only the program's handler knows, so it is called now. If it raises, the answer is yes, and
        its exception is raised again when the state is in order.
        """
        if not (watchdog.is_held and self.is_on_main_thread()):
            return False
        if self._raised is None and self._handler and time.monotonic() >= self._held_since + after:
            self._consult(self._handler)
        return self._raised is not None

    def _consult(self, handler: Handler) -> None:
        watchdog.is_held = False
        try:
            _signal.signal(_SIGINT, handler)  # which it may look at, or replace
            try:
                self._is_put_off = not call_midway(handler, self._is_put_off)
            finally:
                is_ours = callable(_signal.getsignal(_SIGINT))
                self._handler = _signal.signal(_SIGINT, self.catch) if is_ours else None
        except BaseException as error:
            watchdog.is_held, self._raised = True, error

    def _wait_for_lock(self) -> None:
        """Another thread has it, perhaps for all of a long kernel."""
        try:
            while not self.lock.acquire(timeout=0.1):
                self.checkpoint()
        except BaseException:
            self._leave()
            raise

    def _leave(self) -> None:
        self._depth -= 1
        if not self._depth:
            handler, self._handler = self._handler, None
            try:
                if handler:
                    _signal.signal(_SIGINT, handler)
            finally:
                if watchdog.is_held or self._is_put_off:
                    self._deliver(handler)

    def _deliver(self, handler: Handler | None) -> None:
        is_owed, raised = watchdog.is_held or self._is_put_off, self._raised
        watchdog.is_held, self._is_put_off, self._raised = False, False, None
        if raised is not None:
            raise raised
        if is_owed and handler:
            handler(_SIGINT, None)


monitor = Monitor()
os.register_at_fork(after_in_child=monitor.reset)
