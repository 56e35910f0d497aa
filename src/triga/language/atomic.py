"""Indivisible updates of one element of a global or local array.

Each function returns the element's old value. `index` is an int, or a tuple with one int for each
axis. `v` is first converted to the array's type, as a store would convert it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, SupportsIndex, TypeAlias

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import NDArray

__all__ = ["add", "and_", "cas", "exchange", "max", "min", "or_", "sub", "xor"]

_Index: TypeAlias = SupportsIndex | tuple[SupportsIndex, ...]


def add(a: NDArray[Any], index: _Index, v: Any) -> Any:
    """Add `v` to `a[index]`."""
    return _update(a, index, v, np.add)


def sub(a: NDArray[Any], index: _Index, v: Any) -> Any:
    """Subtract `v` from `a[index]`."""
    return _update(a, index, v, np.subtract)


def min(a: NDArray[Any], index: _Index, v: Any) -> Any:
    """Lower `a[index]` to `v` if that is smaller. NaN wins."""
    return _update(a, index, v, np.minimum)


def max(a: NDArray[Any], index: _Index, v: Any) -> Any:
    """Raise `a[index]` to `v` if that is larger. NaN wins."""
    return _update(a, index, v, np.maximum)


def and_(a: NDArray[Any], index: _Index, v: Any) -> Any:
    """Clear the bits of `a[index]` that are clear in `v`."""
    return _update(a, index, v, np.bitwise_and)


def or_(a: NDArray[Any], index: _Index, v: Any) -> Any:
    """Set the bits of `a[index]` that are set in `v`."""
    return _update(a, index, v, np.bitwise_or)


def xor(a: NDArray[Any], index: _Index, v: Any) -> Any:
    """Flip the bits of `a[index]` that are set in `v`."""
    return _update(a, index, v, np.bitwise_xor)


def exchange(a: NDArray[Any], index: _Index, v: Any) -> Any:
    """Store `v` in `a[index]`."""
    return _update(a, index, v, lambda _, given: given)


def cas(a: NDArray[Any], index: _Index, old: Any, new: Any) -> Any:
    """Store `new` in `a[index]` if it holds `old`. Floats are compared by their bits."""
    expected = _as_stored(a, old).tobytes()
    return _update(a, index, new, lambda held, given: given if held.tobytes() == expected else held)


def _update(a: NDArray[Any], index: Any, v: Any, operation: Callable[[Any, Any], Any]) -> Any:
    held = a[index]
    if isinstance(held, np.ndarray):
        raise IndexError(f"an atomic needs one index for each of the array's {a.ndim} axes")
    a[index] = operation(held, _as_stored(a, v))
    return held


def _as_stored(a: NDArray[Any], v: Any) -> Any:
    cell = np.empty(1, a.dtype)
    cell[0] = v
    return cell[0]
