"""The attributes and methods of arrays and numbers."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from triga.compiler.frontend import (
    arithmetic,
    arrays,
    containers,
    conversions,
    library,
    mixed,
    views,
)
from triga.compiler.frontend.alternatives import alternatives_of
from triga.compiler.frontend.context import Context
from triga.compiler.frontend.python_functions import operate
from triga.compiler.frontend.registry import Handled, builtin, methods
from triga.compiler.frontend.reshaping import flat
from triga.compiler.frontend.settings import as_dtype
from triga.compiler.frontend.values import (
    Kind,
    Lens,
    Method,
    View,
    describe,
    is_number,
    kind_of,
    number,
)
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.types import BOOL
from triga.language.arrays import implementation_of


@builtin(method="conj conjugate")
def _conjugate(context: Context, a: Any) -> Any:
    if isinstance(a, View):
        return arrays.apply_ufunc(context, np.conjugate, a) if a.dtype.kind == "c" else a
    if kind_of(a).type.kind != "c":
        return a
    return conversions.as_kind(context, context.call(library.conjugate, a), kind_of(a))


def _part(context: Context, name: Literal["real", "imag"], value: Any) -> Any:
    if isinstance(value, View):
        if name == "real" and value.dtype.kind != "c":
            return value
        if value.dtype.kind != "c":
            return context.call(np.zeros_like, value)
        return views.through(Lens(name, value), value.shape)
    kind = conversions.require_number(context, value)
    if kind.type.kind == "c" and alternatives_of(value):
        return mixed.apply(context, functools.partial(_part, context, name), value)
    if kind.type.kind == "c":
        return number(
            context.build.op(name, conversions.operand(context, value, kind.type)), kind.weak
        )
    return value if name == "real" else number(ir.constant(0, kind.type), kind.weak)


builtin(method="item")(lambda context, a: context.call(containers.only_item, a))
builtin(method="tolist")(lambda context, a: context.call(containers.as_list, a))
builtin(np.real)(lambda context, val: _part(context, "real", val))
builtin(np.imag)(lambda context, val: _part(context, "imag", val))


def _reinterpret(context: Context, value: Any, dtype: Any) -> Any:
    own, type = kind_of(value).type, as_dtype(context, dtype)
    if own.itemsize != type.itemsize or {own.kind, type.kind} & {"b", "c"}:
        context.refuse(f"The bits of {own} cannot be seen as {type}.", "Use a type of its size.")
    return number(
        context.build.op("bitcast", conversions.operand(context, value, own), type=type), False
    )


def _astype(context: Context, value: Any, dtype: Any) -> Any:
    return conversions.as_kind(context, value, Kind(as_dtype(context, dtype), False))


def _bit_count(context: Context, value: Any) -> Any:
    count = arithmetic.apply_ufunc(context, np.bitwise_count, value)
    return context.call(int, count)


_NUMBER_METHODS: dict[str, Callable[..., Any]] = {
    "conj": _conjugate,
    "conjugate": _conjugate,
    "view": _reinterpret,
    "astype": _astype,
    **dict.fromkeys(["copy", "squeeze", "transpose"], lambda context, x: x),
    "item": lambda context, x: context.call(type(kind_of(x).type.type(0).item()), x),
    "bit_count": _bit_count,
    "bit_length": lambda context, x: context.call(library.bit_length, x),
}


_OF_NUMBERS_TOO = ("all", "any", "dot", "flatten", "max", "min", "prod", "ravel", "reshape", "sum")


def attribute(context: Context, owner: Any, name: str) -> Any:
    """An attribute of an array or a number."""
    sample = kind_of(owner).sample() if is_number(owner) else np.empty((0, 0), BOOL)
    if hasattr(sample, name):
        type = owner.dtype if isinstance(owner, View) else kind_of(owner).type
        shape = views.shape(context, owner) if isinstance(owner, View) else ()
        match name:
            case "real" | "imag":
                return _part(context, name, owner)
            case "flat" if isinstance(owner, View):
                return flat(context, owner)
            case "nbytes":
                return operate(context, np.multiply, context.call(np.size, owner), type.itemsize)
            case "size":
                return context.call(np.size, owner)
            case "T":
                return views.transposed(context, owner, None) if shape else owner
            case "mT":
                return context.call(np.matrix_transpose, owner)
            case "shape" | "ndim" | "dtype" | "itemsize":
                return {"shape": shape, "ndim": len(shape), "dtype": type}.get(name, type.itemsize)
        if handler := (methods if isinstance(owner, View) else _NUMBER_METHODS).get(name):
            return Method(Handled(handler, name), owner)
        if function := implementation_of(f"ndarray.{name}"):
            return Method(function, owner)
        if name in _OF_NUMBERS_TOO:
            return Method(Handled(methods[name], name), owner)
    return context.refuse(
        f"In a kernel, {describe(owner)} has no `.{name}`.",
        "The manual's page on the language lists what it has.",
        None if hasattr(sample, name) else AttributeError,
    )
