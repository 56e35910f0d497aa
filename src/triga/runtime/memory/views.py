"""Slicing, transposing and reshaping, and where the resulting view lies in its array."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from triga.backends.base import MemoryView, byte_span, packed_strides
from triga.runtime.memory.boxes import Box, hull, simplify, volume, whole

_REMEMBERED = 1024


def select(view: MemoryView, key: Any) -> MemoryView:
    """NumPy's basic indexing."""
    parts = list(key) if isinstance(key, tuple) else [key]
    used = sum(part is not None and part is not Ellipsis for part in parts)
    if used > len(view.shape):
        raise IndexError(f"{used} indices are too many for an array of shape {view.shape}")
    rests = [position for position, part in enumerate(parts) if part is Ellipsis] or [len(parts)]
    if len(rests) > 1:
        raise IndexError("an index can hold only one `...`")
    parts[rests[0] : rests[0] + 1] = [slice(None)] * (len(view.shape) - used)

    offset, shape, strides = view.offset, [], []
    axes = enumerate(zip(view.shape, view.strides, strict=True))
    for part in parts:
        if part is None:
            shape.append(1)
            strides.append(view.dtype.itemsize)
            continue
        axis, (length, stride) = next(axes)
        if isinstance(part, slice):
            chosen = range(length)[part]
            offset += chosen.start * stride if chosen else 0
            shape.append(len(chosen))
            strides.append(stride * chosen.step if len(chosen) > 1 else stride)
        else:
            offset += position_on_axis(part, axis, length) * stride
    return MemoryView(view.buffer, offset, tuple(shape), tuple(strides), view.dtype)


def position_on_axis(index: Any, axis: int, length: int) -> int:
    if isinstance(index, bool | np.bool_) or not hasattr(index, "__index__"):
        raise TypeError(f"an index into this axis must be an integer, not {type(index).__name__}")
    index = operator.index(index)
    if not -length <= index < length:
        raise IndexError(f"index {index} is out of bounds for axis {axis} with size {length}")
    return int(index) % length


def transpose(view: MemoryView, order: Sequence[int] | None = None) -> MemoryView:
    buffer, offset, shape, strides, dtype = view
    if order is None:
        return MemoryView(buffer, offset, shape[::-1], strides[::-1], dtype)
    shape, strides = (tuple(values[axis] for axis in order) for values in (shape, strides))
    return MemoryView(buffer, offset, shape, strides, dtype)


def reshape(view: MemoryView, wanted: Sequence[int]) -> MemoryView | None:
    """None if no strides reach the same elements in that shape."""
    shape, size = [operator.index(length) for length in wanted], math.prod(view.shape)
    if shape.count(-1) == 1 and math.prod(shape) < 0:
        shape[shape.index(-1)] = size // -math.prod(shape)
    if math.prod(shape) != size or min(shape, default=0) < 0:
        raise ValueError(f"cannot reshape an array of shape {view.shape} to {tuple(wanted)}")
    if tuple(shape) == view.shape:
        return view
    if view.is_packed or not size:
        return view._replace(shape=tuple(shape), strides=packed_strides(shape, view.dtype.itemsize))

    # From the last axis on, each new one takes its length out of a run of evenly spaced elements.
    old = [axis for axis in zip(view.shape, view.strides, strict=True) if axis[0] > 1]
    run, step, strides = 1, view.dtype.itemsize, []
    for length in reversed(shape):
        while run % length:
            more, stride = old.pop()
            if run > 1 and stride != run * step:
                return None
            run, step = run * more, step if run > 1 else stride
        strides.append(step)
        run, step = run // length, step * length
    return view._replace(shape=tuple(shape), strides=tuple(strides[::-1]))


def broadcast(view: MemoryView, shape: tuple[int, ...]) -> MemoryView:
    while len(view.shape) > len(shape) and view.shape[0] == 1:
        view = select(view, 0)
    padded = select(view, (None,) * (len(shape) - len(view.shape)))
    pairs = zip(padded.shape, shape, strict=False)
    if len(padded.shape) > len(shape) or any(have not in (1, want) for have, want in pairs):
        raise ValueError(f"cannot broadcast an array of shape {view.shape} to {shape}")
    strides = (0 if n == 1 else s for n, s in zip(padded.shape, padded.strides, strict=True))
    return padded._replace(shape=shape, strides=tuple(strides))


class Footprint(NamedTuple):
    """The boxes of a storage that a job touches."""

    reads: tuple[Box, ...]
    writes: tuple[Box, ...]
    keeps: tuple[Box, ...]  # those of the reads that it does not overwrite
    needs: Box | None  # the smallest window that will do


class Embedding:
    """How a view's indices map to those of its storage.

    The view is given as if the storage were packed in C order. Usually each of its axes runs along
    one axis of the storage, and then it can be found in any window, whatever that window's strides.
    After some reshapes an axis wraps from row to row. Such a view needs windows of whole rows.
    """

    def __init__(self, view: MemoryView, storage: MemoryView) -> None:
        self.view = view
        self._storage = storage
        self._origin = self._unravel(view.offset)
        self._steps = [self._step(*axis) for axis in zip(view.shape, view.strides, strict=True)]
        self.wraps = view.dtype != storage.dtype or not all(
            start >= 0 and stop <= length
            for (start, stop), length in zip(
                self._reach(whole(view.shape)), storage.shape, strict=True
            )
        )

    def locate(self, box: Box) -> tuple[Box, bool]:
        """The storage's box around a box of the view, and whether it holds nothing else."""
        found = self._rows(box) if self.wraps else self._reach(box)
        held = volume(found) * self._storage.dtype.itemsize
        return found, held == volume(box) * self.view.dtype.itemsize

    def window_around(self, box: Box) -> Box:
        """The smallest window in which this view can reach a box of the storage."""
        everything = whole(self._storage.shape)
        if self.view.dtype != self._storage.dtype:
            return everything  # a part might start between two of the view's elements
        return (box[0], *everything[1:]) if self.wraps else box

    def within(self, window: MemoryView) -> MemoryView:
        """This view of a window, which is given as a view of the whole storage."""
        view = self.view
        if window.strides == self._storage.strides:
            return MemoryView(window.buffer, window.offset + view.offset, *view[2:])
        offset = window.offset + sum(map(operator.mul, self._origin, window.strides))
        strides = [
            step * window.strides[axis] if step else stride
            for (axis, step), stride in zip(self._steps, view.strides, strict=True)
        ]
        return MemoryView(window.buffer, offset, view.shape, tuple(strides), view.dtype)

    def _step(self, length: int, stride: int) -> tuple[int, int]:
        """The storage's axis that one of the view's runs along, and in what steps."""
        if length > 1:
            for axis, unit in enumerate(self._storage.strides):
                if stride % unit == 0 and self._storage.shape[axis] > 1:
                    return axis, stride // unit
        return 0, 0

    def _reach(self, box: Box) -> Box:
        low, high = list(self._origin), list(self._origin)
        for (start, stop), (axis, step) in zip(box, self._steps, strict=True):
            low[axis] += min(start * step, (stop - 1) * step)
            high[axis] += max(start * step, (stop - 1) * step)
        return tuple((first, last + 1) for first, last in zip(low, high, strict=True))

    def _rows(self, box: Box) -> Box:
        part = select(self.view, tuple(slice(*span) for span in box))
        start, stop = byte_span(part.shape, part.strides, part.dtype.itemsize)
        first, last = self._unravel(part.offset + start), self._unravel(part.offset + stop - 1)
        found = list(whole(self._storage.shape))
        for axis, (low, high) in enumerate(zip(first, last, strict=True)):
            found[axis] = low, high + 1
            if low != high:
                break
        return tuple(found)

    def _unravel(self, offset: int) -> list[int]:
        index = []
        for stride in self._storage.strides:
            position, offset = divmod(offset, stride)
            index.append(position)
        return index


# A loop that makes temporary arrays asks the same questions of each.
embed = functools.lru_cache(_REMEMBERED)(Embedding)


@functools.lru_cache(_REMEMBERED)
def footprint(embedding: Embedding, reads: tuple[Box, ...], writes: tuple[Box, ...]) -> Footprint:
    """Where these boxes of a view lie in its storage."""
    written = [embedding.locate(box) for box in writes if volume(box)]
    read = [embedding.locate(box)[0] for box in reads if volume(box)]
    # What lies between the elements of a strided write must be there, to be kept.
    reads = simplify([*read, *(box for box, is_exact in written if not is_exact)])
    writes = simplify(box for box, _ in written)
    needs = embedding.window_around(hull(reads + writes)) if reads or writes else None
    return Footprint(reads, writes, tuple(box for box in reads if box not in writes), needs)
