"""What Python does with lists and arrays, written in the kernel language and inlined as helpers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np


def with_item(value: Any, items: Any, position: Any) -> Any:
    """The compiler knows this one by itself, and `appended` and `extended` too."""
    return with_known_item(value, items, position)


def with_element(value: Any, items: Any, elements: Any, position: Any) -> Any:
    elements[position + len(elements) if position < 0 else position] = value
    return items


def with_known_item(value: Any, items: Any, position: Any) -> Any:
    if isinstance(items, np.ndarray):  # as `[1, 2] * x` may be
        items[position] = value
        return items
    if isinstance(items, dict):
        return dict((*items.items(), (position, value)))
    if not -len(items) <= position < len(items):
        raise IndexError("list assignment index out of range")
    return [*items[:position], value, *items[position % len(items) + 1 :]]


def appended(items: Any, item: Any) -> list[Any]:
    return [*items, item]


def extended(items: Any, others: Any) -> list[Any]:
    return [*items, *others]


def added_to(items: Any, others: Any) -> Any:
    """`+=`, of what seems to be a list. An array on the right makes it NumPy's sum."""
    if not isinstance(items, list):
        items += others
        return items
    return items + others if isinstance(others, np.ndarray) else extended(items, others)


def as_list(a: Any) -> Any:
    return a.item() if a.ndim == 0 else list(map(as_list, a))


def each_appended(items: Any, others: Any) -> Any:
    for item in others:
        items = appended(items, item)
    return items


def repeated(items: Any, count: Any) -> Any:
    repeats = []
    for _ in range(count):
        repeats.extend(items)
    return repeats


def folded(join: Any, items: Any, total: Any) -> Any:
    for item in items:
        total = join(total, item)
    return total


def only_item(a: Any) -> Any:
    if a.size != 1:
        raise ValueError("can only convert an array of size 1 to a Python scalar")
    return a[(0,) * a.ndim].item()


def only_truth(a: Any) -> Any:
    if a.size != 1:
        raise ValueError("The truth value of an array is ambiguous. Use a.any() or a.all()")
    return a[(0,) * a.ndim]


def largest(items: Any) -> Any:
    if not len(items):
        raise ValueError("max() iterable argument is empty")
    best = items[0]
    for item in items:
        if item > best:
            best = item
    return best


def smallest(items: Any) -> Any:
    if not len(items):
        raise ValueError("min() iterable argument is empty")
    best = items[0]
    for item in items:
        if item < best:
            best = item
    return best


LIST_METHODS: dict[str, Callable[..., list[Any]]] = {
    "append": appended,
    "extend": extended,
    "insert": lambda items, position, item: [*items[:position], item, *items[position:]],
    "reverse": lambda items: items[::-1],
}
