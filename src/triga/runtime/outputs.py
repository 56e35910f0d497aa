"""Finds out whether an output is written in full, so that its old contents need not be fetched."""

from __future__ import annotations

import dis
import inspect
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from triga.backends.base import HostArray

# What follows the loading of `out`, in `out[...] = x` and in each Python's `out[:] = x`.
_NONE = "LOAD_CONST", None
_WHOLE_STORES: list[list[tuple[str, object]]] = [
    [("LOAD_CONST", ...), ("STORE_SUBSCR", None)],
    [_NONE, _NONE, ("BUILD_SLICE", 2), ("STORE_SUBSCR", None)],
    [_NONE, _NONE, ("STORE_SLICE", None)],
]

# Signalling NaNs, which no arithmetic produces. They are random, so that no file holds them either.
_PAYLOAD = int.from_bytes(os.urandom(8)) | 1
_MARKS = {4: 0x7F80_0000 | _PAYLOAD % (1 << 22), 8: 0x7FF0 << 48 | _PAYLOAD % (1 << 51)}


def overwrites(body: Callable[..., Any], position: int) -> bool:
    """Whether a function is sure to assign to the whole of a parameter, unless it raises.

    That is so if its first use of the parameter is `out[...] = x`, no branch or return comes
    earlier, and it catches no exception. Whatever is not recognised counts as a partial write.
    """
    if not inspect.isfunction(body):
        return False
    code = body.__code__
    if position >= code.co_argcount or code.co_exceptiontable:
        return False
    name, steps = code.co_varnames[position], list(dis.get_instructions(code))
    for number, step in enumerate(steps):
        if step.opcode in dis.hasjrel or step.opname.startswith("RETURN"):
            return False
        names = step.argval if isinstance(step.argval, tuple) else (step.argval,)
        if name in names:  # one instruction may load two variables
            rest = [(later.opname, later.argval) for later in steps[number + 1 : number + 5]]
            is_load = step.opname.startswith("LOAD_FAST") and names.index(name) == len(names) - 1
            return is_load and any(rest[: len(store)] == store for store in _WHOLE_STORES)
    return False


def can_mark(dtype: np.dtype[Any]) -> bool:
    """An integer has no value to spare."""
    return dtype.kind in "fc"


def marked(shape: tuple[int, ...], dtype: np.dtype[Any]) -> HostArray:
    """A new array in which every element is marked as not yet written."""
    array = np.empty(shape, dtype)
    words = _words(array)
    words.fill(_MARKS[words.itemsize])
    return array


def fill_unwritten(array: HostArray, fetch_old: Callable[[], HostArray]) -> None:
    """Give the elements that are still marked their old values, which only then are fetched."""
    words = _words(array)
    unwritten = words == _MARKS[words.itemsize]
    if unwritten.any():
        np.copyto(words, _words(fetch_old()), where=unwritten)


def _words(array: HostArray) -> HostArray:
    """The bits of each real number in a packed array."""
    return array.reshape(-1).view(f"u{array.real.itemsize}")
