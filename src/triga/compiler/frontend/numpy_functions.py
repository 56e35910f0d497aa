"""NumPy's functions other than ufuncs, and the attributes and methods of arrays and scalars."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from triga.compiler.frontend import arithmetic, arrays, conversions, library, mixed, series, views
from triga.compiler.frontend.alternatives import alternatives_of
from triga.compiler.frontend.arrays import as_view
from triga.compiler.frontend.context import Context
from triga.compiler.frontend.python_functions import operate, single, truth
from triga.compiler.frontend.registry import builtin, helper, methods
from triga.compiler.frontend.values import (
    Kind,
    Method,
    View,
    describe,
    is_number,
    is_static,
    kind_of,
    number,
)
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.types import BOOL, F64, Type


def as_dtype(context: Context, value: Any) -> Type:
    try:
        type: Type = np.dtype(context.usable(value) if is_static(value) else "?!")
    except (TypeError, ValueError):
        context.refuse(f"A dtype is needed here, not {describe(value)}.", "Name one: `np.float32`.")
    return conversions.supported(context, type)


def as_shape(context: Context, value: Any) -> tuple[int, ...]:
    lengths = value if isinstance(value, tuple | list) else [value]
    shape = tuple(context.static_int(length, "The shape of an array") for length in lengths)
    if any(length < 0 for length in shape):
        context.refuse(f"{shape} is not a shape.", "No length may be negative.")
    return shape


@builtin(np.full)
def _full(context: Context, shape: Any, fill_value: Any, dtype: Any = None) -> View:
    kind = conversions.require_number(context, conversions.widened(context, fill_value))
    type = kind.type if dtype is None else as_dtype(context, dtype)
    return arrays.filled(context, as_shape(context, shape), fill_value, type)


@builtin(np.full_like)
def _full_like(context: Context, a: Any, fill_value: Any, dtype: Any = None) -> View:
    like = as_view(context, a)
    shape = views.static_shape(context, like)
    return _full(context, shape, fill_value, like.dtype if dtype is None else dtype)


builtin(np.zeros, np.empty)(lambda context, shape, dtype=None: _full(context, shape, 0.0, dtype))
builtin(np.ones)(lambda context, shape, dtype=None: _full(context, shape, 1.0, dtype))
builtin(np.ones_like)(lambda context, a, dtype=None: _full_like(context, a, 1, dtype))
builtin(np.zeros_like, np.empty_like)(
    lambda context, a, dtype=None: _full_like(context, a, 0, dtype)
)


@builtin(np.array, np.copy, method="copy astype")
def _array(context: Context, object: Any, dtype: Any = None) -> Any:
    type = None if dtype is None else as_dtype(context, dtype)
    if type is None and isinstance(object, View):
        type = object.dtype
    return arrays.from_grid(context, arrays.read(context, object), type)


@builtin(np.asarray)
def _asarray(context: Context, a: Any, dtype: Any = None) -> Any:
    same = isinstance(a, View) and (dtype is None or as_dtype(context, dtype) == a.dtype)
    return a if same else _array(context, a, dtype)


def _constant_array(function: Callable[..., Any]) -> Callable[..., View]:
    def handler(context: Context, *args: Any, dtype: Any = None) -> View:
        sizes = [context.static_int(arg, "The size of an array") for arg in args]
        spans = max([0, *sizes]) - min([0, *sizes])
        context.spend(0, expected=spans if function is np.arange else math.prod((sizes * 2)[:2]))
        given = {} if dtype is None else {"dtype": as_dtype(context, dtype)}
        try:
            data = function(*sizes, **given)
        except (TypeError, ValueError, ZeroDivisionError) as error:
            context.refuse(f"NumPy refuses these arguments: {error}.", "Check them.")
        return arrays.from_grid(context, views.grid(data.shape, data.flat), data.dtype)

    return handler


for _function in (np.eye, np.identity, np.arange):
    builtin(_function)(_constant_array(_function))


def _joining(function: Callable[..., Any]) -> Callable[..., View]:
    def handler(context: Context, parts: Any, /, axis: Any = 0) -> View:
        grids = [arrays.read(context, as_view(context, p)) for p in series.unpack(context, parts)]
        try:
            items = function(grids, axis=context.static_int(axis, "An axis"))
        except ValueError as error:
            context.refuse(f"NumPy cannot join these arrays: {error}.", "Make their shapes agree.")
        return arrays.from_grid(context, items)

    return handler


builtin(np.stack)(_joining(np.stack))
builtin(np.concatenate)(_joining(np.concatenate))


def _reduction(ufunc: np.ufunc) -> Callable[..., Any]:
    return lambda context, a, axis=None: arrays.reduce(context, ufunc, a, axis)


builtin(np.sum, method="sum")(_reduction(np.add))
builtin(np.prod, method="prod")(_reduction(np.multiply))
builtin(np.min, np.amin, method="min")(_reduction(np.minimum))
builtin(np.max, np.amax, method="max")(_reduction(np.maximum))
builtin(np.all, method="all")(_reduction(np.logical_and))
builtin(np.any, method="any")(_reduction(np.logical_or))


@builtin(np.mean, method="mean")
def _mean(context: Context, a: Any, axis: Any = None) -> Any:
    view = as_view(context, a)
    terms = view if view.dtype.kind in "fc" else _array(context, view, F64)
    total, shape = arrays.reduce(context, np.add, terms, axis), views.static_shape(context, view)
    count = np.prod(shape) if axis is None else shape[context.static_int(axis, "An axis")]
    return operate(context, np.divide, total, int(count))


@builtin(np.trace, method="trace")
def _trace(context: Context, a: Any) -> Any:
    items = arrays.read(context, as_view(context, a))
    if items.ndim != 2:
        context.refuse("A trace is taken of a matrix.", "Index the other axes first.")
    return arrays.reduce(context, np.add, list(items.diagonal()), None)


@builtin(np.dot, method="dot")
def _dot(context: Context, a: Any, b: Any) -> Any:
    left, right = as_view(context, a), as_view(context, b)
    if max(left.ndim, right.ndim) > 2:
        context.refuse(
            "`dot` takes vectors and matrices in a kernel.", "Use `@` for stacks of them."
        )
    return operate(context, np.matmul if left.ndim and right.ndim else np.multiply, left, right)


@builtin(np.vdot)
def _vdot(context: Context, a: Any, b: Any) -> Any:
    left = arrays.apply_ufunc(context, np.conjugate, _flatten(context, a))
    return arrays.matmul(context, left, _flatten(context, b))


@builtin(np.outer)
def _outer(context: Context, a: Any, b: Any) -> Any:
    column = views.reshaped(context, _flatten(context, a), (-1, 1))
    return arrays.apply_ufunc(context, np.multiply, column, _flatten(context, b))


@builtin(method="flatten")
def _flatten(context: Context, a: Any) -> View:
    view = as_view(context, a)
    return arrays.from_grid(context, arrays.read(context, view).reshape(-1), view.dtype)


@builtin(np.reshape, method="reshape")
def _reshape(context: Context, a: Any, *shape: Any) -> View:
    given = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple | list) else shape
    lengths = tuple(context.static_int(length, "The shape of an array") for length in given)
    return views.reshaped(context, as_view(context, a), lengths)


@builtin(np.ravel, method="ravel")
def _ravel(context: Context, a: Any) -> View:
    """NumPy gives a view of a contiguous array, and a copy of any other."""
    view = as_view(context, a)
    if view.buffer.space != "argument" and views.is_contiguous(context, view):
        return _reshape(context, view, -1)
    copy = _flatten(context, view)
    if view.buffer.space == "argument":  # whose strides only the launch knows
        arrays.mark_twins(context, view.buffer, copy.buffer, shared=True)
    return copy


@builtin(np.transpose, method="transpose")
def _transpose(context: Context, a: Any, *axes: Any) -> View:
    given = axes[0] if len(axes) == 1 and isinstance(axes[0], tuple | list) else axes
    order = [context.static_int(axis, "An axis") for axis in given]
    return views.transposed(context, as_view(context, a), order or None)


@builtin(method="conj conjugate")
def _conjugate(context: Context, a: Any) -> Any:
    if isinstance(a, View):
        return arrays.apply_ufunc(context, np.conjugate, a) if a.dtype.kind == "c" else a
    if kind_of(a).type.kind != "c":
        return a
    return conversions.as_kind(context, context.call(library.conjugate, a), kind_of(a))


@builtin(method="fill")
def _fill(context: Context, a: View, value: Any) -> None:
    arrays.assign(context, a, single(context, value))


@builtin(np.where)
def _where(context: Context, condition: Any, x: Any, y: Any, /) -> Any:
    def choose(test: Any, yes: Any, no: Any) -> Any:
        type = np.result_type(*(conversions.require_number(context, v).sample() for v in (yes, no)))
        sides = (conversions.operand(context, side, type) for side in (yes, no))
        return number(context.build.op("select", truth(context, test), *sides), weak=False)

    def on_each_path(test: Any, *sides: Any) -> Any:
        return mixed.apply(context, functools.partial(choose, test), *sides)

    return arrays.elementwise(context, on_each_path, condition, x, y)


def _part(context: Context, name: str, value: Any) -> Any:
    if isinstance(value, View):
        if name == "real" and value.dtype.kind != "c":
            return value
        items = views.map_grids(
            functools.partial(_part, context, name), arrays.read(context, value)
        )
        copy = arrays.from_grid(context, items)
        arrays.mark_twins(context, value.buffer, copy.buffer, shared=True)
        return copy
    kind = conversions.require_number(context, value)
    if kind.type.kind == "c" and alternatives_of(value):
        return mixed.apply(context, functools.partial(_part, context, name), value)
    if kind.type.kind == "c":
        return number(
            context.build.op(name, conversions.operand(context, value, kind.type)), kind.weak
        )
    return value if name == "real" else number(ir.constant(0, kind.type), kind.weak)


builtin(np.real)(lambda context, val: _part(context, "real", val))
builtin(np.imag)(lambda context, val: _part(context, "imag", val))
helper(np.clip, library.clip, method="clip")
helper(np.argmin, library.argmin, method="argmin")
helper(np.argmax, library.argmax, method="argmax")
helper(np.angle, library.angle)
helper(np.linalg.norm, library.norm)


@builtin(np.cross)
def _cross(context: Context, a: Any, b: Any) -> Any:
    left, right = as_view(context, a), as_view(context, b)
    if {views.static_shape(context, side) for side in (left, right)} != {(3,)}:
        context.refuse("`cross` takes two vectors of three elements.", "Cross one row at a time.")
    return context.call(library.cross, left, right)


@builtin(np.round, method="round")
def _round(context: Context, a: Any, decimals: Any = 0) -> Any:
    a = arrays.as_array(context, a)
    type = a.dtype if isinstance(a, View) else conversions.require_number(context, a).type
    if type.kind == "c":
        context.refuse("Kernels do not round complex numbers.", "Round `.real` and `.imag`.")
    if type.kind != "f" and context.static_int(decimals, "The number of decimals") < 0:
        context.refuse("Kernels do not round integers to tens.", "Use `//` and `*`.")
    return context.call(library.round_to, a, decimals)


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
    "item": lambda context, x: context.call(type(kind_of(x).type.type(0).item()), x),
    "bit_count": _bit_count,
    "bit_length": lambda context, x: context.call(library.bit_length, x),
}


def attribute(context: Context, owner: Any, name: str) -> Any:
    """An attribute of an array or a number."""
    sample = kind_of(owner).sample() if is_number(owner) else np.empty(0, BOOL)
    if hasattr(sample, name):
        type = owner.dtype if isinstance(owner, View) else kind_of(owner).type
        shape = views.shape(context, owner) if isinstance(owner, View) else ()
        match name:
            case "real" | "imag":
                return _part(context, name, owner)
            case "size":
                return functools.reduce(functools.partial(operate, context, np.multiply), shape, 1)
            case "T":
                return views.transposed(context, owner, None) if shape else owner
            case "shape" | "ndim" | "dtype" | "itemsize":
                return {"shape": shape, "ndim": len(shape), "dtype": type}.get(name, type.itemsize)
        if handler := (methods if isinstance(owner, View) else _NUMBER_METHODS).get(name):
            return Method(Handled(handler, name), owner)
    return context.refuse(
        f"In a kernel, {describe(owner)} has no `.{name}`.",
        "The manual's page on the language lists what it has.",
    )


class Handled:
    """A method that the compiler translates itself."""

    def __init__(self, handler: Callable[..., Any], name: str) -> None:
        self.handler, self.name = handler, name
