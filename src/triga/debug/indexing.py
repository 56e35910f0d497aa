"""Which indices a kernel accepts: NumPy's, less single negative ones with no minus sign."""

from collections.abc import Iterator
from typing import Any

import numpy as np


class FromEnd(int):
    """An index that was written with a minus sign, and so may count from the end."""


def from_end(index: Any) -> Any:
    return FromEnd(index) if isinstance(index, int | np.integer) else index


def check_index(name: str, index: object, shape: tuple[int, ...]) -> None:
    for part, length in _parts_with_lengths(index, shape):
        if not _fits(part, length):
            raise IndexError(f"index {_show(index)} is out of range for `{name}`, of shape {shape}")


def _parts_with_lengths(index: object, shape: tuple[int, ...]) -> Iterator[tuple[Any, int]]:
    parts = [part for part in (index if isinstance(index, tuple) else (index,)) if part is not None]
    taken = list(map(_axes_taken, parts))
    axis = 0
    for part, count in zip(parts, taken, strict=True):
        if count and axis < len(shape):  # NumPy itself reports too many indices.
            yield part, shape[axis]
        axis += max(len(shape) - sum(taken), 0) if part is ... else count


def _axes_taken(part: Any) -> int:
    if isinstance(part, list | tuple | np.ndarray) and np.asarray(part).dtype == bool:
        return np.ndim(part)
    return int(part is not ...)


def _fits(part: Any, length: int) -> bool:
    """Slices are clipped, and NumPy itself checks masks."""
    if isinstance(part, int | np.integer):
        return bool((-length if isinstance(part, FromEnd) else 0) <= part < length)
    if not isinstance(part, list | tuple | np.ndarray) or np.asarray(part).dtype.kind not in "iu":
        return True
    if not isinstance(part, np.ndarray) and np.ndim(part) == 1:
        return all(_fits(item, length) for item in part)
    items = np.asarray(part)
    return bool(((-length * bool(items.ndim) <= items) & (items < length)).all())


def _show(index: object) -> str:
    if isinstance(index, tuple):
        return f"({', '.join(map(_show, index))})"
    if isinstance(index, list):
        return f"[{', '.join(map(_show, index))}]"
    if isinstance(index, slice):
        bounds = [index.start, index.stop] + ([] if index.step is None else [index.step])
        return ":".join("" if bound is None else str(bound) for bound in bounds)
    return "..." if index is ... else str(index)
