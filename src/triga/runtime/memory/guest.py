"""Another library's array on a GPU, as an argument of one call."""

from __future__ import annotations

import functools
from typing import Any

from triga.backends.base import View
from triga.runtime.memory import capsules, sharing
from triga.runtime.memory.section import Section
from triga.runtime.memory.storage import Storage


class Guest(Section):
    """A kernel on its own device takes it where it lies. Only other work needs it to be stored."""

    is_guest = True

    def __init__(self, source: Any) -> None:
        self.node, self.memory, self.is_writable = capsules.open_capsule(source)
        self.original, self.tile = source, None
        self.shape, self.dtype = self.memory.shape, self.memory.dtype
        self.kind = self.dtype, len(self.shape), Guest
        self.uses, self._operands = {}, {}

    @functools.cached_property
    def _stored(self) -> tuple[Storage, View]:
        return sharing.adopt(self.node, self.memory, self.is_writable)

    storage = property(lambda self: self._stored[0])
    view = property(lambda self: self._stored[1])
