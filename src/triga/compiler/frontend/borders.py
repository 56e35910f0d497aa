"""What crosses into and out of differentiated code: numbers, arrays, and records of them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from triga.compiler.diagnostics import refusal
from triga.compiler.frontend import broadcasting, conversions, storage, tabulation, views
from triga.compiler.frontend.context import Context, Level
from triga.compiler.frontend.registry import builtin
from triga.compiler.frontend.values import (
    Choice,
    View,
    describe,
    is_number,
    is_static,
    items_of,
    kind_of,
    leaves,
    make_record,
    number,
)
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.types import Type, for_totals
from triga.language import derivatives as words


def float_type(leaf: Any) -> Type | None:
    """If it is a float or an array of floats, real or complex."""
    type = leaf.dtype if isinstance(leaf, View) else kind_of(leaf).type if is_number(leaf) else None
    return type if type is not None and type.kind in "fc" else None


def mapped(context: Context, change: Callable[..., Any], value: Any, *others: Any) -> Any:
    """`change` applied to each leaf, with what the others have in its place. None has no parts."""
    if (items := items_of(value)) is None:
        leaf = tabulation.copy_of_any(context, value) if isinstance(value, Choice) else value
        return change(context.usable(leaf), *others)
    columns = [[None] * len(items) if other is None else items_of(other) for other in others]
    for other, column in zip(others, columns, strict=True):
        if column is None or len(column) != len(items):
            context.refuse(
                f"The derivative of {describe(value)} cannot be {describe(other)}.",
                "Give it the same parts, with None for any that has no derivative.",
            )
    rows = zip(items, *filter(None, columns), strict=True)
    return make_record(type(value), [mapped(context, change, *row) for row in rows])


def _fitted(context: Context, leaf: Any, derivative: Any) -> Callable[[views.Index], ir.Value]:
    """The elements of a tangent or a cotangent that the user gave, in the type of its leaf."""
    type, shape = float_type(leaf), broadcasting.shape_of(leaf)
    given = storage.as_operand(context, 0 if derivative is None else derivative)
    if own := broadcasting.shape_of(given):
        if len(own) != len(shape):
            problem = f"The derivative of {describe(leaf)} cannot be {describe(given)}."
            context.refuse(problem, "Give it the same shape.")
        pairs = zip(own, shape, strict=True)
        context.require(
            context.build.all(context.build.op("eq", *pair) for pair in pairs),
            "a derivative has the shape of its array",
            lambda *lengths: ValueError(
                f"the tangent or cotangent of an array of shape {lengths[len(own) :]} cannot have"
                f" shape {lengths[: len(own)]}"
            ),
            *own,
            *shape,
        )
    assert type is not None
    return lambda index: _element(context, given, index[: len(own)], type)


def _element(context: Context, leaf: Any, index: views.Index, type: Type | None = None) -> ir.Value:
    item = views.load(context, leaf, index) if isinstance(leaf, View) else leaf
    return conversions.operand(context, item, type or kind_of(item).type)


def through(context: Context, name: str, level: Level, leaf: Any, *derivative: Any) -> Any:
    """One of the operations of `ir.marks`, on each element."""
    others = [_fitted(context, leaf, each) for each in derivative]

    def element(index: views.Index) -> ir.Value:
        args = _element(context, leaf, index), *(other(index) for other in others)
        return context.build.op(name, *args, ir.constant(level.number))

    if not isinstance(leaf, View):
        return number(element(()), kind_of(leaf).weak)
    new = tabulation.tabulate(context, leaf.shape, lambda i: number(element(i), False), leaf.dtype)
    context.in_c_order.add(new.buffer)
    return new


def primals_of(context: Context, level: Level, value: Any) -> Any:
    def primal(leaf: Any) -> Any:
        is_constant = not float_type(leaf) or is_static(leaf)
        return leaf if is_constant else through(context, "primal", level, leaf)

    return mapped(context, primal, value)


def tangents_of(context: Context, level: Level, value: Any) -> Any:
    return mapped(context, lambda x: float_type(x) and through(context, "tangent", level, x), value)


def duals_of(context: Context, level: Level, value: Any, tangent: Any) -> Any:
    def dual(leaf: Any, own: Any) -> Any:
        return through(context, "dual", level, leaf, own) if float_type(leaf) else leaf

    return mapped(context, dual, value, tangent)


@builtin(words.copied)
def copied(context: Context, value: Any) -> Any:
    def copy(leaf: Any) -> Any:
        if not isinstance(leaf, View) or leaf.buffer.space == "table":
            return leaf
        new = tabulation.copy(context, leaf)
        context.in_c_order.add(new.buffer)
        return new

    return mapped(context, copy, value)


class Border:
    """The temporaries through which floats enter or leave reverse mode, with their shadows.

    A number has one too, of no axes. It ends up in a register. What comes in is a seed of `level`.
    """

    def __init__(self, context: Context, level: Level | None = None) -> None:
        self._context, self._level = context, level
        self.shadows: dict[ir.Buffer, ir.Buffer] = {}
        self._leaves: list[tuple[Any, View]] = []
        self._copies: list[tuple[Any, View]] = []

    def cross(self, value: Any) -> Any:
        """The value, as it is read back from new temporaries."""
        return mapped(self._context, lambda x: self._stored(x) if float_type(x) else x, value)

    def _stored(self, leaf: Any) -> Any:
        context, type = self._context, float_type(leaf)
        shape = storage.settled(context, broadcasting.shape_of(leaf))
        assert type is not None
        copy, shadow = (storage.new_temporary(context, shape, t) for t in (type, for_totals(type)))

        def element(index: views.Index) -> ir.Value:
            value = _element(context, leaf, index)
            if self._level is None:
                return value
            return context.build.op("seed", value, 0, ir.constant(self._level.number))

        self._fill(copy, element)
        context.in_c_order.add(copy.buffer)
        self.shadows[copy.buffer] = shadow.buffer
        self._leaves.append((leaf, shadow))
        self._copies.append((leaf, copy))
        return self._like(leaf, copy)

    def _fill(self, view: View, element: Callable[[views.Index], ir.Value]) -> None:
        def store(index: views.Index, _: object = None) -> None:
            build = self._context.build
            build.store(view.buffer, index, build.cast(element(index), view.dtype))

        self._context.build.allocate(view.buffer, view.shape)
        if (lengths := storage.unrolled_shape(self._context, view.shape)) is None:
            tabulation.for_each(self._context, view.shape, store)
        else:
            for index in views.indices(lengths):
                store(index)

    def _like(self, leaf: Any, view: View) -> Any:
        if isinstance(leaf, View):
            return view
        return number(self._context.build.load(view.buffer), kind_of(leaf).weak)

    def read(self, crossed: Any) -> Any:
        """The cotangents of what has crossed, with None for its other parts."""
        rest = (self._like(leaf, self._rounded(leaf, shadow)) for leaf, shadow in self._leaves)
        return mapped(self._context, lambda x: float_type(x) and next(rest), crossed)

    def _rounded(self, leaf: Any, shadow: View) -> View:
        if (type := float_type(leaf)) is None or type == shadow.dtype:
            return shadow
        narrow = storage.new_temporary(self._context, shadow.shape, type)
        self._fill(narrow, lambda index: self._context.build.load(shadow.buffer, *index))
        return narrow

    def reloaded(self, crossed: Any) -> Any:
        """What has crossed, with its numbers loaded here."""
        rest = (self._like(*pair) for pair in self._copies)
        return mapped(self._context, lambda x: next(rest) if float_type(x) else x, crossed)

    def write(self, crossed: Any, cotangents: Any) -> None:
        rest = iter(self._leaves)

        def fill(leaf: Any, cotangent: Any) -> None:
            if float_type(leaf):
                self._fill(next(rest)[1], _fitted(self._context, leaf, cotangent))

        mapped(self._context, fill, crossed, cotangents)


@contextmanager
def at_levels(context: Context, levels: Sequence[Level]) -> Iterator[None]:
    outer, context.levels = context.levels, tuple(levels)
    try:
        yield
    finally:
        context.levels = outer


def call_apart(context: Context, function: Any, *args: Any, own: Any = (), what: str) -> Any:
    """It may write only to its `own` arrays and to those that it makes."""
    statements, births = context.build.draft.statements, len(context.births)
    first, writable = len(statements), {x.buffer for x in leaves(own) if isinstance(x, View)}
    result = context.call(function, *args)
    for loop in ir.find(ir.Block(tuple(statements[first:])), ir.Loop):
        if loop.routine and loop.routine.route:
            raise refusal(loop.at, "Messages between ranks have no derivative.", "Use one rank.")
        if loop.routine and loop.routine.recording is not None:
            raise refusal(loop.at, "A recording has no derivative.", "Call its kernels instead.")
    for write in ir.find(ir.Block(tuple(statements[first:])), ir.Store, ir.Atomic):
        is_older = context.births.get(write.buffer, -1) < births
        if (
            is_older
            and write.buffer not in writable
            and write.buffer.space not in ("frame", "local")
        ):
            raise refusal(
                write.at, f"This write would be lost, since {what}.", "Return a new array."
            )
    return result
