"""Another library's array, as an argument of one call."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from triga.backends.base import DeviceBuffer, MemoryView
from triga.backends.host import hostmem
from triga.runtime.memory import capsules, sharing
from triga.runtime.memory.lease import Use
from triga.runtime.memory.nodes import Node
from triga.runtime.memory.section import Section
from triga.runtime.memory.storage import Storage


class Guest(Section):
    """A kernel on its own device takes it where it lies. Only other work needs it to be stored."""

    is_guest = True

    def __init__(self, source: Any) -> None:
        self.node, self.memory, self.is_writable, self._capsule = capsules.open_capsule(source)
        self.original, self.tile = source, None
        self.shape, self.dtype = self.memory.shape, self.memory.dtype
        self.kind = self.dtype, len(self.shape), Guest
        self.uses, self._operands = _uses(self.node, self.memory, self.is_writable), {}

    def owned(self) -> MemoryView:
        """Its memory, in a view that keeps that alive."""
        buffer = DeviceBuffer(self.memory.buffer.address, self.memory.buffer.nbytes, self._capsule)
        if self.node.is_host:
            buffer.handle = np.asarray(hostmem.Described(buffer.as_bytes(), self._capsule))
        return self.memory._replace(buffer=buffer)

    @functools.cached_property
    def _stored(self) -> tuple[Storage, MemoryView]:
        return sharing.adopt(self.node, self.owned(), self.is_writable)

    storage = property(lambda self: self._stored[0])
    view = property(lambda self: self._stored[1])


@functools.lru_cache(256)
def _uses(node: Node, memory: MemoryView, is_writable: bool) -> dict[object, Use]:
    """They hold only addresses, so they serve any array that comes to lie in the same place."""
    return {}
