"""Finds out whether the program is leaving by a failing `sys.exit`.

Python gives its exit handlers no status, and calls no exception hook for `SystemExit`. Without
this, a rank that gave up would wait politely for others that are waiting for it.
"""

from __future__ import annotations

import sys
from typing import NoReturn

_statuses: dict[int, int] = {}  # of the exits that nothing is known to have caught


class _Exit(SystemExit):
    def __del__(self) -> None:
        if sys._getframe().f_back is not None:  # the program is still running, so it was caught
            _statuses.pop(id(self), None)


def _noted(code: object) -> _Exit:
    leaving = _Exit(code)
    _statuses[id(leaving)] = code if isinstance(code, int) else int(code is not None)
    return leaving


def _exit(code: object = None, /) -> NoReturn:
    raise _noted(code)


def watch() -> None:
    sys.exit = _exit


def status() -> int:
    return next(reversed(_statuses.values()), 0)
