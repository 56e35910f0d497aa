"""The functions of NumPy's that the compiler knows by itself, other than ufuncs and `reshaping`;
the primitives on which `language.arrays` builds the rest; and the attributes of arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from triga.compiler.frontend import (
    arithmetic,
    arrays,
    broadcasting,
    conversions,
    exports,
    library,
    masks,
    mixed,
    reducing,
    registry,
    storage,
    tabulation,
    views,
)
from triga.compiler.frontend.alternatives import alternatives_of
from triga.compiler.frontend.context import Context, Unreachable
from triga.compiler.frontend.python_functions import operate, single, truth
from triga.compiler.frontend.registry import builtin, methods
from triga.compiler.frontend.reshaping import as_shape, flat, lengths_of
from triga.compiler.frontend.storage import as_view
from triga.compiler.frontend.values import (
    Deferred,
    Kind,
    Lens,
    Method,
    Scalar,
    View,
    describe,
    is_number,
    is_static,
    kind_of,
    map_items,
    number,
)
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Draft
from triga.compiler.ir.types import BOOL, F64, I64, Type
from triga.language.arrays import implementation_of, primitives


def as_dtype(context: Context, value: Any) -> Type:
    try:
        type: Type = np.dtype(context.usable(value) if is_static(value) else "?!")
    except (TypeError, ValueError):
        context.refuse(f"A dtype is needed here, not {describe(value)}.", "Name one: `np.float32`.")
    return conversions.supported(context, type)


def _dtype_or(context: Context, value: Any, default: Type | None) -> Any:
    return default if value is None else as_dtype(context, value)


def _on_numbers(context: Context, function: Any) -> tabulation.Element:
    return lambda index: single(context, context.call(function, tuple(map(number, index))))


@builtin(primitives.tabulate)
def _tabulate(context: Context, shape: Any, element: Any, dtype: Any) -> View:
    lengths, type = lengths_of(context, shape), as_dtype(context, dtype)
    return tabulation.tabulate(context, lengths, _on_numbers(context, element), type)


@builtin(primitives.fold)
def _fold(context: Context, ufunc: Any, shape: Any, term: Any, dtype: Any) -> Any:
    lengths, type = lengths_of(context, shape), as_dtype(context, dtype)
    return tabulation.fold(context, ufunc, lengths, _on_numbers(context, term), type)


@builtin(primitives.static)
def _static(context: Context, value: Any, what: str) -> Any:
    if not isinstance(value, Scalar):
        return map_items(context.usable(value), lambda item: _static(context, item, what))
    if value.value.type == BOOL:
        return bool(context.fix(value.value, what))
    return context.static_int(value, what)


@builtin(primitives.is_one)
def _is_one(context: Context, length: Any, function: str) -> bool:
    condition = context.build.op("eq", conversions.index(context, length), 1)
    if (outcome := context.decide(condition)) is not None:
        return outcome
    problem = (
        f"`{function}` drops an axis of length 1 only if the arguments' shapes show that length"
    )
    is_other = context.build.op("not", condition)
    context.require(is_other, "the length is not 1", lambda: ValueError(problem))
    return False


builtin(primitives.refuse)(Context.refuse)


@builtin(primitives.is_known)
def _is_known(context: Context, value: Any, up_to: int = -1) -> bool:
    (settled,) = context.fix_if_small([conversions.index(context, value)], up_to)
    return isinstance(settled, ir.Constant)


@builtin(primitives.at_compile_time)
def _at_compile_time(context: Context, function: Any, *arguments: Any) -> Any:
    if not is_static(arguments):
        context.refuse_unknown(
            "Subscripts must be known at compile time.", "Use literals, globals or `tg.Const`s."
        )
    try:
        return function(*arguments)
    except ValueError as error:
        exports.emit_raise(context, ir.FALSE, Deferred(ValueError, error.args))
        raise Unreachable from None


@builtin(primitives.routine)
def _routine(context: Context, name: str, portable: Any, *operands: View) -> None:
    if not context.is_serial or any(each.buffer.space != "temporary" for each in operands):
        context.call(portable, *operands)
        return
    build, at = context.build, context.build.at
    with build.inside(Draft(repeats=True)) as draft:
        context.call(portable, *operands)
    mark = ir.Routine(name, *zip(*((each.buffer, each.shape) for each in operands), strict=True))
    span, head = ir.Span(ir.Variable(I64), ir.ZERO, ir.ONE, ir.ONE), ir.Block((), (ir.TRUE,))
    build.emit(ir.Loop(span, (), (), head, draft.close(), (), at=at, routine=mark))


@builtin(np.full)
def _full(
    context: Context, shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C"
) -> View:
    lengths, value = as_shape(context, shape), storage.as_operand(context, fill_value)
    broadcasting.require_fit(context, broadcasting.shape_of(value), lengths)
    element = functools.partial(broadcasting.item, context, value, lengths)
    new = tabulation.tabulate(context, lengths, element, _dtype_or(context, dtype, None))
    return _laid_out(context, new, order)


@builtin(np.empty, np.ndarray)
def _empty(context: Context, shape: Any, dtype: Any = None, order: Any = "C") -> View:
    lengths = as_shape(context, shape)
    if storage.private_shape(context, lengths) is not None:
        return _full(context, shape, 0.0, dtype)
    return _laid_out(
        context, storage.new_array(context, lengths, _dtype_or(context, dtype, F64)), order
    )


def _laid_out(context: Context, new: View, order: Any) -> View:
    """A kernel chooses its own layouts, but NumPy's decides whether a reshape is a view."""
    if order == "C":
        context.in_c_order.add(new.buffer)
    return new


def _like(context: Context, a: Any, dtype: Any, shape: Any) -> dict[str, Any]:
    like = as_view(context, a)
    return {
        "shape": views.shape(context, like) if shape is None else shape,
        "dtype": like.dtype if dtype is None else dtype,
        "order": "K",
    }


@builtin(np.full_like)
def _full_like(
    context: Context, a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None
) -> View:
    return _full(context, fill_value=fill_value, **_like(context, a, dtype, shape))


@builtin(np.empty_like)
def _empty_like(
    context: Context, prototype: Any, dtype: Any = None, order: Any = "K", *, shape: Any = None
) -> View:
    return _empty(context, **_like(context, prototype, dtype, shape))


def _register_filled(new: Any, like: Any, value: float) -> None:
    builtin(new)(
        lambda context, shape, dtype=None, order="C": _full(context, shape, value, dtype, order)
    )
    builtin(like)(
        lambda context, a, dtype=None, order="K", *, shape=None: _full_like(
            context, a, int(value), dtype, shape=shape
        )
    )


_register_filled(np.zeros, np.zeros_like, 0.0)
_register_filled(np.ones, np.ones_like, 1.0)


@builtin(np.array)
def _array(
    context: Context,
    object: Any,
    dtype: Any = None,
    *,
    copy: Any = True,
    order: Any = "K",
    ndmin: Any = 0,
) -> View:
    view = as_view(context, object, _dtype_or(context, dtype, None))
    type = _dtype_or(context, dtype, view.dtype)
    if type != view.dtype or (view is object and _static(context, copy, "`copy`")):
        view = tabulation.copy(context, view, type)
    spare = context.static_int(ndmin, "`ndmin`") - view.ndim
    return view.along((views.NEW_AXIS,) * spare + view.axes) if spare > 0 else view


builtin(np.copy)(lambda context, a, order="K": _laid_out(context, _array(context, a), order))
builtin(method="copy")(lambda context, a, order="C": _laid_out(context, _array(context, a), order))
builtin(method="item")(lambda context, a: context.call(library.only_item, a))
builtin(method="astype")(
    lambda context, a, dtype, order="K", *, copy=True: _array(context, a, dtype, copy=copy)
)
builtin(np.asarray)(
    lambda context, a, dtype=None, order=None: _array(context, a, dtype, copy=False)
)
builtin(np.shape)(
    lambda context, a: () if is_number(a) else views.shape(context, as_view(context, a))
)
builtin(np.ndim)(lambda context, a: 0 if is_number(a) or a is None else as_view(context, a).ndim)
builtin(np.flatnonzero)(lambda context, a: masks.true_positions(context, as_view(context, a)))


@builtin(np.size)
def _size(context: Context, a: Any, axis: Any = None) -> Any:
    shape = context.call(np.shape, a)
    if axis is not None:
        return shape[views.axis_of(context, axis, len(shape))]
    return functools.reduce(functools.partial(operate, context, np.multiply), shape, 1)


@builtin(primitives.reduction)
def _reduction(context: Context, ufunc: np.ufunc, /, *args: Any) -> Any:
    return _reducing_by(ufunc)(context, *args)


def _reducing_by(ufunc: np.ufunc) -> Callable[..., Any]:
    def typed(
        context: Context,
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = None,
        where: Any = True,
    ) -> Any:
        type, keeps = _dtype_or(context, dtype, None), _static(context, keepdims, "`keepdims`")
        where = where if where is True else storage.as_operand(context, where)
        total = reducing.reduce(context, ufunc, a, axis, type, keeps, initial, where)
        if out is None:
            return total
        shapes = broadcasting.shape_of(out), broadcasting.shape_of(total)
        fits = [context.build.op("eq", *pair) for pair in zip(*shapes, strict=False)]
        fits.append(ir.constant(len(shapes[0]) == len(shapes[1]), BOOL))
        broadcasting.require_shapes(context, fits, "`out` has shape {}, and not {}", *shapes)
        arrays.assign(context, arrays.as_output(context, out), as_view(context, total))
        return out

    return typed


def _register_reduction(ufunc: np.ufunc, *functions: Any, method: str) -> None:
    typed = _reducing_by(ufunc)

    def untyped(context: Context, a: Any, axis: Any = None, *args: Any, **keywords: Any) -> Any:
        return registry.invoke(context, typed, method, a, axis, None, *args, **keywords)

    builtin(*functions, method=method)(typed if ufunc in (np.add, np.multiply) else untyped)


_register_reduction(np.add, np.sum, method="sum")
_register_reduction(np.multiply, np.prod, method="prod")
_register_reduction(np.minimum, np.min, np.amin, method="min")
_register_reduction(np.maximum, np.max, np.amax, method="max")
_register_reduction(np.logical_and, np.all, method="all")
_register_reduction(np.logical_or, np.any, method="any")


@builtin(np.dot, method="dot")
def _dot(context: Context, a: Any, b: Any) -> Any:
    left, right = as_view(context, a), as_view(context, b)
    if left.ndim > 1 and right.ndim > 2:
        return context.call(np.tensordot, left, right, ((-1,), (-2,)))
    return operate(context, np.matmul if left.ndim and right.ndim else np.multiply, left, right)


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
def _where(context: Context, condition: Any, x: Any = None, y: Any = None, /) -> Any:
    if x is None and y is None:
        return context.call(np.nonzero, condition)

    def choose(test: Any, yes: Any, no: Any) -> Any:
        type = np.result_type(*(conversions.require_number(context, v).sample() for v in (yes, no)))
        sides = (conversions.operand(context, side, type) for side in (yes, no))
        return number(context.build.op("select", truth(context, test), *sides), weak=False)

    def on_each_path(test: Any, *sides: Any) -> Any:
        return mixed.apply(context, functools.partial(choose, test), *sides)

    return arrays.elementwise(context, on_each_path, condition, x, y)


def _part(context: Context, name: Literal["real", "imag"], value: Any) -> Any:
    if isinstance(value, View):
        if name == "real" and value.dtype.kind != "c":
            return value
        if value.dtype.kind != "c":
            return _full_like(context, value, 0)
        return views.through(Lens(name, value), value.shape)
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
    "copy": lambda context, x: x,
    "item": lambda context, x: context.call(type(kind_of(x).type.type(0).item()), x),
    "bit_count": _bit_count,
    "bit_length": lambda context, x: context.call(library.bit_length, x),
}


_OF_NUMBERS_TOO = ("all", "any", "dot", "flatten", "max", "min", "prod", "ravel", "reshape", "sum")


def attribute(context: Context, owner: Any, name: str) -> Any:
    """An attribute of an array or a number."""
    sample = kind_of(owner).sample() if is_number(owner) else np.empty(0, BOOL)
    if hasattr(sample, name):
        type = owner.dtype if isinstance(owner, View) else kind_of(owner).type
        shape = views.shape(context, owner) if isinstance(owner, View) else ()
        match name:
            case "real" | "imag":
                return _part(context, name, owner)
            case "flat" if isinstance(owner, View):
                return flat(context, owner)
            case "nbytes":
                return operate(context, np.multiply, _size(context, owner), type.itemsize)
            case "size":
                return _size(context, owner)
            case "T":
                return views.transposed(context, owner, None) if shape else owner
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
    )


class Handled:
    """A method that the compiler translates itself."""

    def __init__(self, handler: Callable[..., Any], name: str) -> None:
        self.handler, self.name = handler, name
