"""Collectives over a subgroup: 32 consecutive items of a group, on every device.

The whole group must reach each call. If 32 does not divide its size, its last subgroup is short.
"""

from typing import Any, TypeVar

import numpy as np

from triga.language.items import this_item

__all__ = ["ballot", "match", "shuffle"]

_T = TypeVar("_T")
_LANES = 32


def shuffle(x: _T, lane: int) -> _T:
    """The `x` of the item in `lane`, from 0 to 31, of this item's subgroup."""
    xs: list[_T] = _values_in_subgroup("subgroup.shuffle", x)
    if not 0 <= lane < len(xs):
        raise IndexError(f"there is no lane {lane} in a subgroup of {len(xs)}")
    return xs[lane]


def ballot(flag: object) -> np.uint32:
    """A mask whose bit k is set if `flag` is true in lane k of this item's subgroup."""
    flags = _values_in_subgroup("subgroup.ballot", bool(flag))
    return np.uint32(sum(flag << lane for lane, flag in enumerate(flags)))


def match(x: int | np.integer[Any] | np.bool_) -> np.uint32:
    """A mask whose bit k is set if lane k of this item's subgroup has the same integer `x`.

    It is quickest for an integer of one byte.
    """
    if not isinstance(x, int | np.integer | np.bool_):
        raise TypeError(f"lanes are matched by integers, not by {type(x).__name__}")
    xs = _values_in_subgroup("subgroup.match", x)
    return np.uint32(sum(bool(other == x) << lane for lane, other in enumerate(xs)))


def _values_in_subgroup(word: str, x: object) -> list[Any]:
    def deal(xs: list[Any]) -> list[list[Any]]:
        subgroups = [xs[first : first + _LANES] for first in range(0, len(xs), _LANES)]
        return [subgroups[number // _LANES] for number in range(len(xs))]

    values: list[Any] = this_item(word).meet(word, x, deal)
    return values
