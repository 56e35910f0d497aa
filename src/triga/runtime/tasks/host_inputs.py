"""Catches a task on the host that writes to an `In`, though the array is marked read-only.

SciPy's `overwrite_a`, PyTorch and anything that is given a pointer ignore the mark. A body that may
reach such code gets a private copy, so no other reader ever sees its write. An `In` that is large,
or that shares memory with an output, must stay in place. It gets a checksum, and a write spoils it.
"""

from __future__ import annotations

import zlib
from collections.abc import Sequence

import numpy as np

from triga.backends.base import HostArray
from triga.backends.host import hostmem, threads

_LARGEST_COPY = 32 << 20
_PIECE_BYTES = 1 << 20


class Watched:
    """An `In` during one run of a body, which is given `array` in its place."""

    def __init__(self, original: HostArray, outputs: Sequence[HostArray]) -> None:
        self._original = self.array = original
        overlapping = [output for output in outputs if hostmem.overlap(original, output)]
        self.is_private = original.nbytes <= _LARGEST_COPY and not overlapping
        if self.is_private:
            self.array = original.copy("K")
            self.array.setflags(write=False)
        else:
            self._judged = _outside(original, overlapping) if overlapping else None
            self._before = self._checksum()

    def has_changed(self) -> bool:
        if self.is_private:
            return not np.array_equal(_bits(self.array), _bits(self._original))
        return self._checksum() != self._before

    def _checksum(self) -> int:
        order = np.argsort(np.abs(self.array.strides))[::-1]  # as it lies in memory
        array, checksum = self.array.transpose(order), 0
        judged = None if self._judged is None else self._judged.transpose(order)
        for piece in threads.pieces(array.shape, array.itemsize, _PIECE_BYTES):
            part = array[piece] if judged is None else array[piece][judged[piece]]
            checksum = zlib.crc32(np.ascontiguousarray(part).data, checksum)
        return checksum


def _bits(array: HostArray) -> HostArray:
    """As integers, so that a NaN equals itself and -0.0 differs from 0.0."""
    return array[..., None].view(f"u{array.real.itemsize}")


def _outside(array: HostArray, outputs: Sequence[HostArray]) -> HostArray:
    """A mask of the elements that are in none of the outputs, found with one flag for each byte."""
    spans = [np.lib.array_utils.byte_bounds(each) for each in (array, *outputs)]
    start = min(low for low, _ in spans)
    is_output = np.zeros(max(high for _, high in spans) - start, bool)

    def flags_of(each: HostArray) -> HostArray:
        offset = hostmem.address_of(each) - start
        return np.ndarray((*each.shape, each.itemsize), bool, is_output, offset, (*each.strides, 1))

    for output in outputs:
        flags_of(output)[...] = True
    return np.asarray(~flags_of(array).any(axis=-1))
