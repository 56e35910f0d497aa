"""Which indices a kernel accepts: NumPy's, less computed negative ones and clipped slices."""

from collections.abc import Iterator
from typing import Any

import numpy as np


class FromEnd(int):
    """A negative index that was written as a literal, and so counts from the end."""


def check_index(name: str, index: object, shape: tuple[int, ...]) -> None:
    for part, length in _parts_with_lengths(index, shape):
        if problem := _problem(part, length):
            raise IndexError(f"index {_show(index)} {problem} for `{name}`, of shape {shape}")


def _parts_with_lengths(index: object, shape: tuple[int, ...]) -> Iterator[tuple[Any, int]]:
    parts = [part for part in (index if isinstance(index, tuple) else (index,)) if part is not None]
    axis = 0
    for part in parts:
        if part is ...:
            axis += len(shape) - len(parts) + 1
        elif axis < len(shape):  # NumPy itself reports too many indices.
            yield part, shape[axis]
            axis += 1


def _problem(part: Any, length: int) -> str | None:
    if isinstance(part, FromEnd):
        return None if -length <= part < length else "is out of range"
    if isinstance(part, int | np.integer):
        return None if 0 <= part < length else "is out of range"
    if isinstance(part, slice):
        backwards = part.step is not None and part.step < 0
        fits = _bound_fits(part.start, length, length - backwards)
        return None if fits and _bound_fits(part.stop, length, length) else "would be clipped"
    if isinstance(part, list | tuple | np.ndarray) and np.asarray(part).dtype.kind in "iu":
        items = part.flat if isinstance(part, np.ndarray) else part
        return next(filter(None, (_problem(item, length) for item in items)), None)
    return None


def _bound_fits(bound: int | None, length: int, last: int) -> bool:
    return bound is None or (-length if isinstance(bound, FromEnd) else 0) <= bound <= last


def _show(index: object) -> str:
    if isinstance(index, tuple):
        return f"({', '.join(map(_show, index))})"
    if isinstance(index, list):
        return f"[{', '.join(map(_show, index))}]"
    if isinstance(index, slice):
        bounds = [index.start, index.stop] + ([] if index.step is None else [index.step])
        return ":".join("" if bound is None else str(bound) for bound in bounds)
    return "..." if index is ... else str(index)
