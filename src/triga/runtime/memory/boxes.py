"""Boxes: a half-open range of indices along each axis."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import TypeAlias

Box: TypeAlias = tuple[tuple[int, int], ...]


def whole(shape: Sequence[int]) -> Box:
    return tuple((0, length) for length in shape)


def extent(box: Box) -> tuple[int, ...]:
    return tuple(stop - start for start, stop in box)


def volume(box: Box) -> int:
    return math.prod(max(stop - start, 0) for start, stop in box)


def contains(outer: Box, inner: Box) -> bool:
    for axis, (start, stop) in enumerate(inner):
        if start < outer[axis][0] or stop > outer[axis][1]:
            return False
    return True


def overlap(one: Box, other: Box) -> bool:
    for axis, (start, stop) in enumerate(one):
        if start >= other[axis][1] or stop <= other[axis][0]:
            return False
    return True


def common(one: Box, other: Box) -> Box:
    """Where two boxes overlap. If they do not, its volume is zero."""
    return tuple((max(a, c), min(b, d)) for (a, b), (c, d) in zip(one, other, strict=True))


def hull(boxes: Iterable[Box]) -> Box:
    return tuple(
        (min(start for start, _ in axis), max(stop for _, stop in axis))
        for axis in zip(*boxes, strict=True)
    )


def absorb(apart: list[Box], box: Box) -> None:
    """Add a box to some that do not overlap. It and those that it meets become their hull."""
    while met := [other for other in apart if overlap(box, other)]:
        apart[:] = [other for other in apart if other not in met]
        box = hull([box, *met])
    apart.append(box)


def join(boxes: Sequence[Box]) -> Sequence[Box]:
    """The same elements in fewer boxes: those that line up and touch become one."""
    if len(boxes) < 2:
        return boxes
    for axis in reversed(range(len(boxes[0]))):
        rows: dict[tuple[Box, Box], list[tuple[int, int]]] = {}
        for box in sorted(boxes, key=lambda box: box[axis]):
            row = rows.setdefault((box[:axis], box[axis + 1 :]), [])
            start, stop = box[axis]
            if row and start <= row[-1][1]:
                row[-1] = row[-1][0], max(row[-1][1], stop)
            else:
                row.append((start, stop))
        boxes = [(*before, span, *after) for (before, after), row in rows.items() for span in row]
    return boxes


def simplify(boxes: Iterable[Box]) -> tuple[Box, ...]:
    """Join boxes, and drop those that are empty or lie inside another."""
    joined = set(join([box for box in boxes if volume(box)]))
    return tuple(sorted(a for a in joined if not any(a != b and contains(b, a) for b in joined)))
