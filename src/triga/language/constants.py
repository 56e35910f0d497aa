"""The annotation that makes a parameter a compile-time value."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    T = TypeVar("T", default=Any)  # The default lets a type checker accept a bare `Const`.
else:
    from typing import TypeVar

    T = TypeVar("T")

Const: TypeAlias = Annotated[T, "triga.Const"]
"""Marks a parameter whose value is compiled in: `order: tg.Const` or `order: tg.Const[int]`."""


def is_const(annotation: object, namespace: Mapping[str, object] | None = None) -> bool:
    """Whether an annotation is `Const` or `Const[...]`, as an object or as a string.

    Given the function's globals as `namespace`, a string may also name an alias of either.
    """
    if not isinstance(annotation, str):
        return "triga.Const" in getattr(annotation, "__metadata__", ())
    # The string is not evaluated: what stands between its brackets may exist only for mypy.
    first, *attributes = re.split(r"\[|\|", annotation)[0].strip("'\" ").split(".")
    named = (namespace or {}).get(first)
    for attribute in attributes:
        named = getattr(named, attribute, None)
    if named is None or isinstance(named, str):
        return [first, *attributes][-1] == "Const"
    return is_const(named)
