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
    """Loop over one or more counts or ranges, in any order and many iterations at once.

    One extent gives ints. Several give tuples, whose last index runs fastest.
    """
    if not extents:
        raise TypeError("tg.parallel needs at least one count or range")
    ranges = [extent if isinstance(extent, range) else range(extent) for extent in extents]
    if not all(ranges):  # `product` would first make a list of each, however long
        return iter(())
    return iter(ranges[0]) if len(ranges) == 1 else itertools.product(*ranges)
