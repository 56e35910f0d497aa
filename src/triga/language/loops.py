"""The parallel loop."""

import itertools
from collections.abc import Iterator
from typing import Any, SupportsIndex, TypeAlias, overload

Extent: TypeAlias = SupportsIndex | range


@overload
def parallel(first: Extent, /) -> Iterator[int]: ...
@overload
def parallel(first: Extent, second: Extent, /) -> Iterator[tuple[int, int]]: ...
@overload
def parallel(first: Extent, second: Extent, third: Extent, /) -> Iterator[tuple[int, int, int]]: ...
@overload
def parallel(*extents: Extent) -> Iterator[Any]: ...
def parallel(*extents: Extent) -> Iterator[Any]:
    """In a kernel's `for`, run the iterations in any order and many at once.

    Each extent is a count or a `range`. One extent gives ints, as in `for i in tg.parallel(n)`.
    Several give tuples, as in `for i, j in tg.parallel(*a.shape)`. No iteration may read what
    another writes.
    """
    if not extents:
        raise TypeError("tg.parallel needs at least one count or range")
    ranges = [extent if isinstance(extent, range) else range(extent) for extent in extents]
    if not all(ranges):  # `product` would first make a list of each, however long
        return iter(())
    return iter(ranges[0]) if len(ranges) == 1 else itertools.product(*ranges)
