"""Finds how a loop lies on its arrays, by analysing single iterations of it.

Looking at the boxes, and not at the index expressions, takes transposed, reversed and reshaped
views in its stride, and group kernels too.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from triga.runtime.memory import boxes
from triga.runtime.memory.section import section_of
from triga.runtime.memory.storage import Operand, Storage
from triga.runtime.slabs.cut import Extent, Grain, Track, axis_of, samples
from triga.runtime.slabs.fitting import touched_bytes

if TYPE_CHECKING:
    from triga.runtime.array import Array


class Anchor(NamedTuple):
    """The array that a loop's axis is cut by. The devices' slabs of it decide who runs what."""

    number: int
    storage: Storage
    axis: int  # of the storage
    track: Track
    nbytes: int  # that the whole loop touches

    @property
    def length(self) -> int:
        return self.storage.view.shape[self.axis]

    @property
    def crosses_the_cut(self) -> bool:
        """Whether the loop runs from slab to slab of the array as it is cut now."""
        return self.axis == axis_of(self.storage)

    @property
    def grain(self) -> Grain:
        (start, stop), pace = self.track.extent, abs(self.track.pace)
        size = stop - start if stop - start == pace else 1
        return Grain(self.length, size, start % size)


def find_anchors(
    count: int, whole: Sequence[Operand], touches: Callable[[int, int], list[Operand]]
) -> list[Anchor]:
    """The arrays that an axis of a loop moves along, the weightiest first."""
    iteration = functools.cache(lambda k: touches(k, k + 1))

    def reach(number: int, axis: int, k: int) -> Extent | None:
        return _extent(iteration(k)[number], axis)

    found = []
    for number, operand in enumerate(whole):
        for axis in range(len(operand.storage.box)):
            everything = _extent(operand, axis)
            near, far = (reach(number, axis, k) for k in samples(count))
            if everything and near and far and _moves(near, far, everything, count):
                track = Track(count, functools.partial(reach, number, axis))
                found.append(Anchor(number, operand.storage, axis, track, touched_bytes(operand)))
                break
    return sorted(
        found, key=lambda anchor: -anchor.nbytes * (1 + bool(whole[anchor.number].writes))
    )


def _extent(operand: Operand, axis: int) -> Extent | None:
    touched = operand.writes or operand.reads
    return boxes.hull(touched)[axis] if touched else None


def _moves(near: Extent, far: Extent, everything: Extent, count: int) -> bool:
    """A loop that strides over the whole array in every iteration shifts, but gets nowhere."""
    shift = abs(sum(far) - sum(near)) * count / (2 * (samples(count)[1] - samples(count)[0]))
    return 4 * shift >= everything[1] - everything[0]


def across_the_cut(array: Array) -> tuple[int, Track] | None:
    """The axis of a view that runs from slab to slab, if one does."""
    axis, everything = axis_of(section_of(array).storage), boxes.whole(array.shape)

    def reach(own: int, k: int) -> Extent:
        box = (*everything[:own], (k, k + 1), *everything[own + 1 :])
        return section_of(array).embedding.locate(box)[0][axis]

    for own, length in enumerate(array.shape):
        if length > 1 and (track := Track(length, functools.partial(reach, own))).pace:
            return own, track
    return None
