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
    are read.
    """
    result = np.empty(shape, dtype)
    for index in np.ndindex(shape):
        result[index] = np.asarray(element(index)).astype(dtype)
    return result


def fold(ufunc: np.ufunc, shape: Index, term: Callable[[Index], Number], dtype: Any) -> Number:
    """The terms at all indices, joined in any order by a ufunc such as `np.add` or `np.maximum`."""
    terms = tabulate(shape, term, dtype)
    return ufunc.reduce(terms, axis=None, dtype=dtype)


def static(value: Any, what: str) -> Any:
    """An integer, a bool or a tuple of them, which must be known at compile time."""
    return value


def is_known(value: Any) -> bool:
    """Whether an integer is known at compile time. It may pick a way, but never an answer."""
    return True


def at_compile_time(function: Callable[..., Any], *arguments: Any) -> Any:
    """Python itself runs this call, on compile-time values. The kernel raises its ValueError."""
    return function(*arguments)


def routine(name: str, *arrays: Array) -> range:
    """For a loop of one turn, whose body does in place what a device's library routine would.

    The arrays must be whole new ones, and the body must leave nothing else behind.
    """
    return range(1)


def refuse(problem: str, advice: str) -> NoReturn:
    """The kernel does not compile, if translation gets here."""
    raise CompileError(f"{problem}\n{advice}")
