"""Finds the elements that a `map("w")` block skipped. Only then are the old contents fetched."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import numpy as np

from triga.backends.base import HostArray

# Signalling NaNs, which no arithmetic produces. They are random, so that no file holds them either.
_PAYLOAD = int.from_bytes(os.urandom(8)) | 1
_MARKS = {4: 0x7F80_0000 | _PAYLOAD % (1 << 22), 8: 0x7FF0 << 48 | _PAYLOAD % (1 << 51)}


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
