"""What the compiler knows by itself. The bodies here say what each means, in plain Python."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn, TypeAlias

import numpy as np

from triga.errors import CompileError

# While a kernel is translated these are stand-ins, which no narrower type would describe.
Array: TypeAlias = Any
Number: TypeAlias = Any
Index: TypeAlias = tuple[Any, ...]


def tabulate(shape: Index, element: Callable[[Index], Number], dtype: Any) -> Array:
    """A new array, in which each index holds `element(index)`. That must change nothing.

    It is stored only if that is needed or pays. Otherwise its elements are worked out where they
    are read. With no dtype, it has that of its elements.
    """
    if dtype is None:
        return np.reshape([element(index) for index in np.ndindex(shape)], shape)
    result = np.empty(shape, dtype)
    for index in np.ndindex(shape):
        result[index] = np.asarray(element(index)).astype(dtype)
    return result


def fold(ufunc: np.ufunc, shape: Index, term: Callable[[Index], Number], dtype: Any) -> Number:
    """The terms at all indices, joined in any order by a ufunc such as `np.add` or `np.maximum`."""
    terms = tabulate(shape, term, dtype)
    return ufunc.reduce(terms, axis=None, dtype=dtype)


def reduction(
    ufunc: np.ufunc,
    a: Array,
    axis: Any,
    dtype: Any,
    out: Array,
    keepdims: Any,
    initial: Number,
    where: Any,
) -> Any:
    """`ufunc.reduce`, for the ufuncs that `fold` takes."""
    start: dict[str, Any] = {} if initial is None else {"initial": initial}
    return ufunc.reduce(a, axis, dtype, out, keepdims=keepdims, where=where, **start)


def windows(a: Array, axis: int, length: Number) -> Array:
    """A view, with a new last axis, of every run of this length along an axis. It must fit."""
    return np.lib.stride_tricks.sliding_window_view(a, length, axis)


def is_one(length: Number, function: str) -> bool:
    """Known at compile time, for a function that drops axes of length 1.

    If the arguments' shapes do not tell, it is False, and a length of 1 raises ValueError.
    """
    return bool(length == 1)


def static(value: Any, what: str) -> Any:
    """An integer, a bool or a tuple of them, which must be known at compile time."""
    return value


def is_known(value: Any, up_to: int = -1) -> bool:
    """Whether an integer is known at compile time. It may pick a way, but never an answer.

    The length of an argument's axis is compiled in, if it is at most `up_to`.
    """
    return True


def derivative_order() -> int:
    """How many derivatives are being taken of the code that asks."""
    return 0


def at_compile_time(function: Callable[..., Any], *arguments: Any) -> Any:
    """Python itself runs this call, on compile-time values. The kernel raises its ValueError."""
    return function(*arguments)


def routine(name: str, portable: Callable[..., None], *arrays: Array) -> None:
    """Calls a function, or else the routine of a device's library that does the same in place.

    The arrays must be whole new ones, and the function must change nothing else.
    """
    portable(*arrays)


def refuse(problem: str, advice: str) -> NoReturn:
    """The kernel does not compile, if translation gets here."""
    raise CompileError(f"{problem}\n{advice}")
