"""Decides whether Ctrl-C stops a kernel on the CPU. `backends/cpu/watchdog.c` does the stopping.

Only the main thread hears signals. There a long kernel pauses for the program's handler, and stops
if that raises. On another thread it stops if `graph.abandon` has marked its future. A launch that
ends within a moment is never stopped, so the usual loop of short steps leaves its arrays whole.
"""

from __future__ import annotations

import signal
import traceback

from triga.backends.cpu.watchdog import watchdog
from triga.runtime.scheduler import graph
from triga.runtime.scheduler.graph import GRACE_SECONDS, StoppedError
from triga.runtime.scheduler.monitor import call_midway, monitor


def _ask_first() -> None:
    """A replay or a split launch can be long though each of its kernels is short."""
    if monitor.is_stopping(after=GRACE_SECONDS):
        raise StoppedError
    if (future := graph.running.future) and future.grace and future.grace.is_over():
        raise StoppedError


def _ask_midway() -> None:
    if not monitor.is_on_main_thread():
        if (future := graph.running.future) and future.grace:
            raise StoppedError
        return
    count, watchdog.sigints = watchdog.sigints, 0
    if monitor.is_holding:
        if count:
            monitor.catch()
        if monitor.is_stopping():
            raise StoppedError
    elif callable(handler := signal.getsignal(signal.SIGINT)):
        watchdog.sigints = not call_midway(handler, is_repeated=count > 1)


def has_cut_short(error: BaseException) -> bool:
    """Whether an exception stopped a launch that had begun, and so left its outputs unfinished."""
    frames = traceback.walk_tb(error.__traceback__)
    return any(frame.f_code is _ask_midway.__code__ for frame, _ in frames)


def listen() -> None:
    watchdog.ask_first, watchdog.ask_midway = _ask_first, _ask_midway
