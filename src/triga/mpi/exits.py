"""Finds out whether the program is leaving by a `SystemExit` with a failing status.

Python gives its exit handlers no status, and calls no exception hook for `SystemExit`. Without
this, a rank that gave up would wait politely for others that are waiting for it.

The interpreter learns the status by reading the exception's `code` once the last frame has ended.
So `SystemExit.code` is wrapped, to note a read that no Python code makes. It behaves as before.
"""

from __future__ import annotations

import ctypes
import gc
import sys
from typing import NoReturn

_CODE = vars(SystemExit)["code"]
_status = 0


def watch() -> None:
    # A built-in type takes no new attributes, except through the dict behind its read-only view.
    (attributes,) = gc.get_referents(vars(SystemExit))
    attributes["code"] = property(_read_code, _CODE.__set__, _CODE.__delete__)
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(SystemExit))
    if sys.version_info < (3, 12):
        sys.exit = _exit


def status() -> int:
    return _status


def _read_code(leaving: SystemExit) -> object:
    global _status
    code = _CODE.__get__(leaving)
    if sys._getframe().f_back is None:
        _status = code if isinstance(code, int) else int(code is not None)
    return code


def _exit(code: object = None, /) -> NoReturn:
    """Python 3.11's own passes the bare status up, and makes no exception unless one is caught."""
    raise SystemExit(code)
