"""The functions that the compiler knows by identity, each registered once with its translation."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any, TypeAlias, TypeVar

from triga.compiler.frontend.context import Context

Handler: TypeAlias = Callable[..., Any]
Registered = TypeVar("Registered", bound=Handler)

_functions: dict[int, Handler] = {}
methods: dict[str, Handler] = {}  # of arrays


class Handled:
    """A method that the compiler translates itself."""

    def __init__(self, handler: Handler, name: str) -> None:
        self.handler, self.name = handler, name


def builtin(*functions: object, method: str = "") -> Callable[[Registered], Registered]:
    """Register a handler, which takes the context and then the call's arguments."""

    def register(handler: Registered) -> Registered:
        _functions.update({id(function): handler for function in functions})
        methods.update(dict.fromkeys(method.split(), handler))
        return handler

    return register


def helper(function: object, replacement: Callable[..., Any], method: str = "") -> None:
    """Register a function that is translated by inlining another."""
    builtin(function, method=method)(
        lambda context, *args, **keywords: context.call(replacement, *args, **keywords)
    )


def handler_of(function: object) -> Handler | None:
    return _functions.get(id(function))


def invoke(context: Context, handler: Handler, name: str, /, *args: Any, **keywords: Any) -> Any:
    try:
        _signature(handler).bind(context, *args, **keywords)
    except TypeError as mismatch:
        parameters = list(_signature(handler).parameters)[1:]
        context.refuse(
            f"This call of `{name}` does not fit: {mismatch}.",
            f"In a kernel it takes ({', '.join(parameters)}).",
        )
    return handler(context, *args, **keywords)


_signature = cache(inspect.signature)
