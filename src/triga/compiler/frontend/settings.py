"""The arguments of NumPy's functions that must be known at compile time."""

from __future__ import annotations

from typing import Any

import numpy as np

from triga.compiler.frontend import (
    conversions,
)
from triga.compiler.frontend.context import Context
from triga.compiler.frontend.registry import builtin
from triga.compiler.frontend.values import (
    Scalar,
    describe,
    is_static,
    map_items,
)
from triga.compiler.ir.types import BOOL, Type
from triga.language.arrays import primitives


def as_dtype(context: Context, value: Any) -> Type:
    try:
        type: Type = np.dtype(context.usable(value) if is_static(value) else "?!")
    except (TypeError, ValueError):
        context.refuse(f"A dtype is needed here, not {describe(value)}.", "Name one: `np.float32`.")
    return conversions.supported(context, type)


def dtype_or(context: Context, value: Any, default: Type | None) -> Any:
    return default if value is None else as_dtype(context, value)


@builtin(primitives.static)
def static(context: Context, value: Any, what: str) -> Any:
    if not isinstance(value, Scalar):
        return map_items(context.usable(value), lambda item: static(context, item, what))
    if value.value.type == BOOL:
        return bool(context.fix(value.value, what))
    return context.static_int(value, what)
