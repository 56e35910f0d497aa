"""The two primitives of whole arrays: making each element from its index, and joining them all.

Both are written out for a small constant shape, and are otherwise parallel loops. They are eager,
as NumPy is: each result is stored, and a later pass takes out the stores that do not pay.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from triga.compiler.frontend import arithmetic, conversions, storage, views
from triga.compiler.frontend.context import Context, Unreachable
from triga.compiler.frontend.values import Choice, Kind, View, number
from triga.compiler.frontend.views import Index, Shape
from triga.compiler.ir import nodes as ir
from triga.compiler.ir import operations
from triga.compiler.ir.builder import Draft, Values
from triga.compiler.ir.types import F64, I64, Type, for_totals

Element: TypeAlias = Callable[[Index], Any]

_REDUCTIONS: dict[np.ufunc, str] = {
    np.add: "add",
    np.multiply: "mul",
    np.maximum: "maximum",
    np.minimum: "minimum",
    np.fmax: "fmax",
    np.fmin: "fmin",
    np.logical_and: "and",
    np.logical_or: "or",
    np.bitwise_and: "and",
    np.bitwise_or: "or",
    np.bitwise_xor: "xor",
    np.logical_xor: "xor",
}
_OF_BOOLS: dict[np.ufunc, np.ufunc] = {
    np.logical_and: np.bitwise_and,
    np.logical_or: np.bitwise_or,
    np.logical_xor: np.bitwise_xor,
}


def for_each(
    context: Context,
    shape: Shape,
    body: Callable[[Index, Values], Values | None],
    initial: Values = (),
    in_order: bool = False,
) -> Values:
    """A loop over all indices, whose body maps the carried values to the next ones."""
    build = context.build

    def turn(index: Index, carried: Values) -> Values:
        with context.in_region(is_iteration=False), suppress(Unreachable):
            return body(index, carried) or ()
        return carried  # It raises, but only if there is an element.

    def nested(index: Index, carried: Values) -> Values:
        if len(index) == len(shape):
            return turn(index, carried)
        return build.for_(0, shape[len(index)], 1, carried, lambda n, c: nested((*index, n), c))

    if in_order or context.group or not shape:
        return nested((), initial)
    counters = tuple(ir.Variable(I64) for _ in shape)
    carried, results = (tuple(ir.Variable(value.type) for value in initial) for _ in range(2))
    at = build.at
    with build.inside(Draft(repeats=True)) as draft:
        yields = turn(counters, carried)
    build.at = at
    parts = counters, shape, carried, tuple(initial), draft.close(yields), results
    build.emit(ir.Parallel(*parts, at=at, is_implicit=True))
    return results


def tabulate(
    context: Context, shape: Shape, element: Element, type: Type | None = None, if_none: Type = F64
) -> View:
    """With no `type`, that of the elements; or `if_none`, where any element is sure to raise."""
    shape, build = storage.settled(context, shape), context.build
    if (lengths := storage.unrolled_shape(context, shape)) is not None:
        context.spend(0, expected=math.prod(lengths))
        items = views.grid(lengths, map(element, views.indices(lengths)))
        return storage.from_grid(context, items, type)
    outer, birth, made = build.draft, Draft(), list[View]()

    def make(type: Type) -> View:
        with build.inside(outer), build.inside(birth):
            made.append(storage.new_array(context, shape, type))
        return made[0]

    def fill(index: Index, _: Values) -> None:
        item = element(index) if type else conversions.widened(context, element(index))
        view = make(type or conversions.require_number(context, item).type)
        value = conversions.operand(context, item, view.dtype)
        build.store(view.buffer, views.element(context, view, index).origin, value)

    with build.inside(Draft()) as filling:
        for_each(context, shape, fill)
    view = made[0] if made else make(type or if_none)
    build.adopt(birth)
    build.adopt(filling)
    return view


def copy(context: Context, view: View, type: Type | None = None) -> View:
    view = storage.as_operand(context, view)
    return tabulate(
        context, view.shape, functools.partial(views.load, context, view), type or view.dtype
    )


def copy_of_any(context: Context, source: View | Choice) -> View:
    if isinstance(source, View):
        return copy(context, source)
    type = np.result_type(*(option.dtype for option in source.options.values()))
    context.has_mixed_dtypes |= any(option.dtype != type for option in source.options.values())
    buffer = storage.new_temporary(context, (), type).buffer
    return views.aligned(buffer, copy_into(context, buffer, source))


def copy_into(context: Context, temporary: ir.Buffer, source: View | Choice) -> Values:
    """Allocate it anew, in the source's shape. Gives that."""
    build = context.build
    if isinstance(source, Choice):
        (form, first), *others = source.options.items()
        if not others:
            return copy_into(context, temporary, first)
        return build.if_(
            build.op("eq", source.selector, form),
            lambda: copy_into(context, temporary, first),
            lambda: copy_into(context, temporary, replace(source, options=dict(others))),
        )

    def fill(index: Index, _: Values) -> None:
        item = conversions.operand(context, views.load(context, source, index), temporary.type)
        build.store(temporary, index, item)

    build.allocate(temporary, source.shape)
    for_each(context, source.shape, fill)
    return source.shape


def fold(context: Context, ufunc: np.ufunc, shape: Shape, term: Element, type: Type) -> Any:
    """If the ufunc has no identity, the caller must know that there is a term."""
    if (wide := for_totals(type)) != type:

        def rounded(value: Any) -> Any:
            return conversions.as_kind(context, value, Kind(type, False))

        return rounded(fold(context, ufunc, shape, lambda index: rounded(term(index)), wide))
    shape, kind = storage.settled(context, shape), Kind(type, False)
    ufunc = _OF_BOOLS.get(ufunc, ufunc)

    def join(total: Any, item: Any) -> Any:
        joined = arithmetic.apply_ufunc(context, ufunc, total, item)
        return conversions.as_kind(context, joined, kind)

    def typed(index: Index) -> Any:
        return conversions.as_kind(context, term(index), kind)

    if (lengths := storage.unrolled_shape(context, shape)) is not None:
        context.spend(0, expected=math.prod(lengths))
        return functools.reduce(join, [typed(index) for index in views.indices(lengths)])

    def turn(index: Index, carried: Values) -> Values:
        total = join(number(carried[0], weak=False), typed(index))
        return [conversions.operand(context, total, type)]

    (total,) = for_each(context, shape, turn, [identity(context, ufunc, type)])
    return number(total, weak=False)


def identity(context: Context, ufunc: np.ufunc, type: Type) -> ir.Value:
    if ufunc not in _REDUCTIONS:
        context.refuse(
            f"Kernels do not reduce by `{ufunc.__name__}`.", "Write it as a loop over `range`."
        )
    if ufunc in (np.add, np.multiply):  # NumPy's empty sum is 0.0, and not -0.0
        return ir.constant(ufunc.identity, type)
    if type.kind == "b":
        return ir.constant(_REDUCTIONS[ufunc] in ("and", "minimum", "fmin"), type)
    name = _REDUCTIONS[ufunc]
    if type.kind in "iu":
        name = {"fmax": "maximum", "fmin": "minimum"}.get(name, name)
    return operations.identity(name, type)


def only_if(context: Context, condition: ir.Value, value: Callable[[], Any]) -> Any:
    """A number that matters only under a condition, and must raise nothing otherwise."""
    build, type, yields = context.build, F64, list[ir.Value]()
    with build.inside(Draft()) as draft, suppress(Unreachable):
        item = conversions.widened(context, value())
        type = conversions.require_number(context, item).type
        yields.append(conversions.operand(context, item, type))
    is_harmless = yields and not ir.find(draft.close(), ir.Check)
    nothing = [ir.constant(0, type)]
    sides = (draft, yields or nothing), (Draft(), nothing)
    return number(build.branch(ir.TRUE if is_harmless else condition, *sides)[0], weak=False)
