"""`tg.Tiled`: an array seen as a grid of tiles."""

from __future__ import annotations

import copy
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from triga.runtime.array import Array
from triga.runtime.memory import views
from triga.runtime.memory.section import section_of


class Tiled:
    """A view of a `tg.Array` as a grid of tiles, for tasks to work on.

    `tile` is one size, or one for each axis; the last tile along an axis may be smaller. Indices
    count tiles. An integer on every axis gives one tile, as a `tg.Array`, and any other index gives
    another `Tiled`. Tiles are dealt to the devices cyclically, along the first two axes that have
    several.
    """

    __module__ = "triga"

    def __init__(self, array: Array, tile: int | Sequence[int]) -> None:
        if not isinstance(array, Array):
            raise TypeError(
                f"tg.Tiled takes a tg.Array, not {type(array).__name__}: see tg.array and tg.borrow"
            )
        given: Any = tile
        self._size = tuple(map(operator.index, given if np.ndim(given) else [given] * array.ndim))
        if len(self._size) != array.ndim or min(self._size, default=0) < 1:
            raise ValueError(f"an array of shape {array.shape} cannot have tiles of size {tile}")
        self._whole = array
        # Along each of the array's axes: a range of tiles, or the one that an index has picked.
        self._picks: tuple[range | int, ...] = tuple(
            range(-(-length // size)) for length, size in zip(array.shape, self._size, strict=True)
        )
        self._tiles: dict[tuple[int, ...], Array] = {}  # shared by all slices
        self._is_root = True

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of tiles along each axis."""
        return tuple(len(pick) for pick in self._picks if isinstance(pick, range))

    @property
    def array(self) -> Array:
        """All these tiles together, as a view of the array. It keeps all the array's axes."""
        return self._whole if self._is_root else self._cut(self._picks)

    def __getitem__(self, key: Any) -> Any:
        parts = key if type(key) is tuple else (key,)
        is_plain = self._is_root and all([type(part) is int for part in parts])  # noqa: C419
        if is_plain and parts in self._tiles:
            return self._tiles[parts]

        picks = self._narrow(parts)
        index = tuple(pick for pick in picks if isinstance(pick, int))
        if len(index) < len(picks):
            result = copy.copy(self)
            result._picks, result._is_root = picks, False
            return result
        return self._tiles.setdefault(index, self._cut(picks))

    def __setitem__(self, key: Any, value: Any) -> None:
        target = self[key]
        target = target.array if isinstance(target, Tiled) else target
        target[...] = value.array if isinstance(value, Tiled) else value

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        return f"tg.Tiled(shape={self.shape}, tile={self._size}, dtype={self._whole.dtype})"

    def _narrow(self, parts: tuple[Any, ...]) -> tuple[range | int, ...]:
        if len(parts) > len(self.shape):
            raise IndexError(f"{len(parts)} indices are too many for {self.shape} tiles")
        picks = list(self._picks)
        free = [(axis, pick) for axis, pick in enumerate(picks) if isinstance(pick, range)]
        for part, (axis, tiles) in zip(parts, free, strict=False):
            if not isinstance(part, slice):
                picks[axis] = tiles[views.position_on_axis(part, axis, len(tiles))]
            elif part.step in (None, 1):
                picks[axis] = tiles[part]
            else:
                raise ValueError("a slice of tiles cannot have a step")
        return tuple(picks)

    def _cut(self, picks: tuple[range | int, ...]) -> Array:
        spans = [range(pick, pick + 1) if isinstance(pick, int) else pick for pick in picks]
        key = tuple(slice(s.start * n, s.stop * n) for s, n in zip(spans, self._size, strict=True))
        whole = self._whole
        # An axis with one tile takes no part in the deal, or it would leave devices idle.
        axes = zip(spans, whole.shape, self._size, strict=True)
        place = tuple(span.start for span, length, size in axes if length > size) or (0,)
        section = section_of(whole)
        return Array(section.storage, views.select(section.view, key), place)
