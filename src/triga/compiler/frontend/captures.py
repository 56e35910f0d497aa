"""Everything that a kernel took from Python's world while it was compiled, to recheck at launch."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import CellType
from typing import Any, NamedTuple

import numpy as np

from triga.compiler.frontend.values import UNSET, are_same_constant


class _Layout(NamedTuple):
    shape: Any
    dtype: Any
    strides: Any


class Captures:
    def __init__(self) -> None:
        self._seen: dict[object, tuple[Callable[[], Any], Any]] = {}
        self._readings: list[tuple[Callable[[], Any], Any]] = []

    def are_current(self) -> bool:
        for read, seen in self._readings:
            now = read()
            if now is not seen and not _is_equal(now, seen):
                return False
        return True

    def variable(self, namespace: dict[str, Any], name: str) -> Any:
        return self._watch((id(namespace), name), partial(namespace.get, name, UNSET))

    def attribute(self, owner: object, name: str) -> Any:
        return self._watch((id(owner), ".", name), partial(getattr, owner, name, UNSET))

    def cell(self, cell: CellType) -> Any:
        def read() -> Any:
            try:
                return cell.cell_contents
            except ValueError:
                return UNSET

        return self._watch(id(cell), read)

    def items(self, container: list[Any] | dict[Any, Any]) -> tuple[Any, ...]:
        """Of a dict, its pairs."""
        source = container.items() if isinstance(container, dict) else container
        items: tuple[Any, ...] = self._watch((id(container), "items"), partial(tuple, source))
        return items

    def contents(self, array: np.ndarray[Any, Any]) -> None:
        self._watch((id(array), "bytes"), array.tobytes)
        self.layout(array)

    def layout(self, array: Any) -> None:
        """NumPy and PyTorch let an array change its layout in place."""
        strides = getattr(array, "stride", None) or partial(getattr, array, "strides", None)
        self._watch((id(array), "layout"), lambda: _Layout(array.shape, array.dtype, strides()))

    def _watch(self, key: object, read: Callable[[], Any]) -> Any:
        if key not in self._seen:
            self._seen[key] = read, read()
            self._readings.append(self._seen[key])
        return self._seen[key][1]


def _is_equal(now: Any, seen: Any) -> bool:
    # Each look at a method makes a new, equal object.
    if type(seen) in (bytes, _Layout) or callable(seen):
        return type(now) is type(seen) and bool(now == seen)
    return are_same_constant(now, seen)
