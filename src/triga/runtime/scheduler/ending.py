"""The end of a program: pending work is finished, and a failure that nobody heard of fails it."""

from __future__ import annotations

import atexit
import os
import sys
import traceback
from typing import Any

from triga.runtime.scheduler import graph


def _has_crashed() -> bool:
    return getattr(sys, "last_value", None) is not None and not hasattr(sys, "ps1")


def _finish_work() -> None:
    if _has_crashed():
        graph.cancel(0, "the program ended with an exception")
    graph.wait(graph.snapshot())


def _report_failures() -> bool:
    """Print the errors that no wait has raised, and return whether there were any."""
    failures = list(graph.unreported)
    for failure in failures:
        del graph.unreported[failure]
        print("triga: this error was never raised, as nothing waited for it:", file=sys.stderr)
        traceback.print_exception(type(failure.error), failure.error, failure.traceback)
    return bool(failures)


class _FailingStream:
    """Python gives an exit handler no way to set the status, and `os._exit` would lose output.

    But it does exit with status 120, after closing its files, if it cannot flush `sys.stderr`.
    """

    closed = False

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def flush(self) -> None:
        self._stream.flush()
        if sys._getframe().f_back is None:  # the interpreter's own call
            raise OSError


class _ExitHandler:
    """Python lets go of its exit handlers when all have run, and any may have started more work."""

    _was_interrupted = False

    def __call__(self) -> None:
        self._was_interrupted = True
        _finish_work()
        self._was_interrupted = False

    def __del__(self) -> None:
        try:
            if not self._was_interrupted:
                _finish_work()
        finally:
            if (graph.unreported or self._was_interrupted) and not _has_crashed():
                sys.stderr = _FailingStream(sys.stderr)
            _report_failures()


def _end_worker() -> None:
    """A forked worker of `multiprocessing` runs that module's finalizers, and no exit handlers."""
    _finish_work()
    if _report_failures() and sys.exception() is None:
        raise SystemExit(1)


def _watch_worker(util: Any) -> None:
    util.Finalize(None, _end_worker, exitpriority=-sys.maxsize)


def _after_fork() -> None:
    if util := sys.modules.get("multiprocessing.util"):
        util.register_after_fork(util, _watch_worker)


def watch() -> None:
    atexit.register(_ExitHandler())
    os.register_at_fork(after_in_child=_after_fork)
    util = sys.modules.get("multiprocessing.util")
    if util and sys.modules["multiprocessing"].parent_process():
        _watch_worker(util)
