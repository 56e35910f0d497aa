"""What the runtime knows of a `tg.Array`, apart from what its users see of it."""

from __future__ import annotations

import copy
import functools
import operator
from collections.abc import Callable

from triga.backends.base import MemoryView
from triga.runtime.memory import boxes, views
from triga.runtime.memory.boxes import Box
from triga.runtime.memory.lease import Use
from triga.runtime.memory.storage import AN_ELEMENT, Mode, Operand, Storage

_REMEMBERED = 64


class Section:
    """Some elements of a storage, in some order. If they are a tile, `tile` is its place."""

    is_guest = False
    original: object = None  # a guest's own array

    def __init__(self, storage: Storage, view: MemoryView, tile: tuple[int, ...] | None) -> None:
        self.storage, self.view, self.tile = storage, view, tile
        self.shape, self.dtype = shape, dtype = view.shape, view.dtype
        self.kind: object = dtype, len(shape), storage.is_element  # for a kernel's case
        # Under leases, by their `Reach`.
        self.uses: dict[object, Use] = storage.uses if view is storage.own_view else {}
        self._operands: dict[object, Operand] = {}

    @functools.cached_property
    def embedding(self) -> views.Embedding:
        return views.embed(self.view, self.storage.view)

    def view_in(self, window: MemoryView) -> MemoryView:
        if window.strides != self.storage.view.strides:
            return self.embedding.within(window)
        return MemoryView(window.buffer, window.offset + self.view.offset, *self.view[2:])

    def operand(
        self, reads: tuple[Box, ...], writes: tuple[Box, ...], wants_whole: bool
    ) -> Operand:
        key = reads, writes, wants_whole
        operand = self._operands.get(key)
        if operand is None:
            if writes and self.storage.is_element:
                raise ValueError(f"cannot write to this array: it is {AN_ELEMENT}")
            if len(self._operands) > _REMEMBERED:
                self._operands.clear()
            wants_whole = wants_whole and self.tile is None
            operand = Operand(self.storage, self.embedding, reads, writes, self.tile, wants_whole)
            self._operands[key] = operand
        return operand

    def whole(self, mode: Mode, wants_whole: bool = False) -> Operand:
        operand = self._operands.get((mode, wants_whole))
        if operand is None:
            everything = (boxes.whole(self.view.shape),)
            operand = self.operand(
                everything * ("r" in mode), everything * ("w" in mode), wants_whole
            )
            if mode == "kw":
                operand = copy.copy(operand)
                operand.may_skip = True
            self._operands[mode, wants_whole] = operand
        return operand


class HasSection:
    """The base of `Array`, for the modules below it."""

    _section: Section


section_of: Callable[[HasSection], Section] = operator.attrgetter("_section")
