"""Collectives over all the items of a group.

They take numbers and small arrays, and the whole group must reach each call. Items are numbered
flat, with dimension 0 fastest. A collective exchanges values only: to order accesses to memory,
use `tg.barrier()`.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from triga.language.items import this_item

__all__ = ["broadcast", "max", "min", "scan", "sum"]

_T = TypeVar("_T")


def sum(x: Any) -> Any:
    """The sum of `x` over the group, in the type of `x`. Bools count as Python ints."""
    return _meet("sum", x, lambda xs: _running_sums(xs)[-1:] * len(xs))


def scan(x: Any) -> Any:
    """The sum of `x` over the items up to and including this one, typed as `sum` is."""
    return _meet("scan", x, _running_sums)


def min(x: _T) -> _T:
    """The least `x` in the group. NaN wins."""
    least: _T = _meet("min", x, lambda xs: [_extreme(np.minimum, xs)] * len(xs))
    return least


def max(x: _T) -> _T:
    """The greatest `x` in the group. NaN wins."""
    greatest: _T = _meet("max", x, lambda xs: [_extreme(np.maximum, xs)] * len(xs))
    return greatest


def broadcast(x: _T, source: int = 0) -> _T:
    """The `x` of the item whose flat number is `source`."""
    xs: list[_T] = _meet("broadcast", x, lambda xs: [xs] * len(xs))
    if not 0 <= source < len(xs):
        raise IndexError(f"there is no item {source} to broadcast from in a group of {len(xs)}")
    return xs[source]


def _meet(word: str, x: object, combine: Callable[[list[Any]], list[Any]]) -> Any:
    return this_item(f"group.{word}").meet(f"group.{word}", x, combine)


def _running_sums(xs: list[Any]) -> list[Any]:
    counted = [int(x) if isinstance(x, bool | np.bool_) else x for x in xs]
    if np.result_type(*{type(x): x for x in counted}.values()) == np.float16:  # rounded only once
        return _in_common_type(list(itertools.accumulate(map(np.float32, counted))), counted)
    return _in_common_type(list(itertools.accumulate(counted)), counted)


def _extreme(pick: np.ufunc, xs: list[Any]) -> Any:
    return _in_common_type([functools.reduce(pick, xs)], xs)[0]


def _in_common_type(results: list[Any], xs: list[Any]) -> list[Any]:
    """Give the results the type that the `xs` share, which is weak only if all of them are."""
    dtype = np.result_type(*{type(x): x for x in xs}.values())
    if any(isinstance(x, np.generic | np.ndarray) for x in xs):
        return [dtype.type(result) for result in results]
    if dtype.kind == "i":
        return [(int(result) + 2**63) % 2**64 - 2**63 for result in results]
    return [dtype.type(result).item() for result in results]
