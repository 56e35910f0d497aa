"""Which of the library's functions stands for which of NumPy's or SciPy's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

IMPLEMENTATIONS: dict[str, Callable[..., Any]] = {}


def implements(*names: str) -> Callable[[Function], Function]:
    """A method takes its array or its ufunc first, and a subscript, as of `np.mgrid`, its key."""

    def register(function: Function) -> Function:
        IMPLEMENTATIONS.update(dict.fromkeys(names, function))
        return function

    return register
