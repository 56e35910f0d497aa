"""An array's index space, cut into boxes that each have one history.

The first axis is cut into slabs, each slab is cut along the second axis, and so on. Cuts are made
wherever an access starts or stops, so tiles and halos come to be fragments of their own, and a
lookup is a bisection on each axis.
"""

from __future__ import annotations

from bisect import bisect_right
from typing import TYPE_CHECKING, Any

from triga.runtime.memory.boxes import Box

if TYPE_CHECKING:
    from triga.runtime.memory.storage import Window
    from triga.runtime.scheduler.graph import Future

_REMEMBERED = 1 << 16


class Fragment:
    __slots__ = ("box", "copies", "readers", "writer")

    def __init__(self, box: Box) -> None:
        self.box = box
        self.copies: dict[Window, Future] = {}  # each valid copy, and the future that makes it so
        self.writer: Future | None = None  # None while the fragment holds what the array began with
        self.readers: list[Future] = []  # of any copy, since the last write

    def narrowed(self, axis: int, span: tuple[int, int]) -> Fragment:
        part = Fragment((*self.box[:axis], span, *self.box[axis + 1 :]))
        part.copies, part.writer, part.readers = dict(self.copies), self.writer, list(self.readers)
        return part


class _Axis:
    """Part `i` runs from `cuts[i]` to `cuts[i + 1]`. It is a `Fragment` on the last axis."""

    __slots__ = ("cuts", "parts")

    def __init__(self, cuts: list[int], parts: list[Any]) -> None:
        self.cuts = cuts
        self.parts = parts

    def narrowed(self, axis: int, span: tuple[int, int]) -> _Axis:
        return _Axis(list(self.cuts), [part.narrowed(axis, span) for part in self.parts])


class Fragments:
    def __init__(self, box: Box) -> None:
        self._box = box
        self.reset()

    def reset(self) -> Fragment:
        """Forget every cut, and return the one fragment that remains."""
        fragment = Fragment(self._box)
        part: Any = fragment
        for span in reversed(self._box):
            part = _Axis(list(span), [part])
        self._root: _Axis = part
        self._found = {self._box: [fragment]}
        self.cuts = 0
        return fragment

    def cover(self, box: Box) -> list[Fragment]:
        """The fragments that make up exactly this box. They are good until the next call."""
        found = self._found.get(box)
        if found is None:
            parts: list[Any] = [self._root]
            for axis, (start, stop) in enumerate(box):
                parts = [
                    part
                    for level in parts
                    for part in level.parts[
                        self._cut(level, axis, start) : self._cut(level, axis, stop)
                    ]
                ]
            if len(self._found) > _REMEMBERED:
                self._found.clear()
            found = self._found[box] = parts
        return found

    def cover_all(
        self, reads: tuple[Box, ...], writes: tuple[Box, ...]
    ) -> tuple[list[Fragment], list[Fragment]]:
        """Those of two sets of boxes. They are good for as long as `cuts` stays the same."""
        cuts = self.cuts
        read = [fragment for box in reads for fragment in self.cover(box)]
        written = [fragment for box in writes for fragment in self.cover(box)]
        return (read, written) if cuts == self.cuts else self.cover_all(reads, writes)

    def _cut(self, level: _Axis, axis: int, at: int) -> int:
        """Make sure that there is a cut here, and return its number."""
        number = bisect_right(level.cuts, at) - 1
        if level.cuts[number] == at:
            return number
        spans = (level.cuts[number], at), (at, level.cuts[number + 1])
        old = level.parts[number]
        level.parts[number : number + 1] = [old.narrowed(axis, span) for span in spans]
        level.cuts.insert(number + 1, at)
        self._found.clear()
        self.cuts += 1
        return number + 1
