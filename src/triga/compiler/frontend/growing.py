"""Lists that a rolled loop or a branch lengthens, as `history.append(energy)` does at each step.

Such a list lives in a temporary, whose first axis counts its items. It is made just before that
statement, in a layout that is found by trial: an item that does not fit starts the translation
again with a wider one. Python's list would hold an array itself where this one holds a copy, so
`storage` refuses any write that could tell.
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from triga.compiler.frontend import (
    containers,
    conversions,
    series,
    storage,
    tabulation,
    views,
)
from triga.compiler.frontend.context import Context, NotConstantError
from triga.compiler.frontend.lists import rebind_lists
from triga.compiler.frontend.registry import builtin
from triga.compiler.frontend.values import (
    Kind,
    LongList,
    Unusable,
    View,
    describe,
    is_number,
    items_of,
    kind_of,
    python_type,
)
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Values


class _Layout(NamedTuple):
    """As in a `LongList`, with the number of axes that an item has in each column."""

    record: type | None
    depth: int
    kinds: tuple[Kind, ...]
    ndims: tuple[int, ...]


class _MisfitError(Exception):
    def __init__(self, key: object, layout: _Layout) -> None:
        self.key, self.layout = key, layout


class _UnevenError(Exception):
    """The sides of a branch have left a list with different lengths."""


def lists_among(context: Context, names: Iterable[str]) -> list[str]:
    return sorted(name for name in names if python_type(context.frame.variables[name]) is list)


def with_long_lists(context: Context, names: Sequence[str], action: Callable[[], None]) -> None:
    """Translate a loop or a branch, with those of these lists in temporaries that it appends to."""
    frame, outer = context.frame, context.lengthened
    layouts: dict[str, _Layout] = {}
    while True:
        try:
            with context.tentatively():
                before = frame.variables
                stored = {name: _stored(context, before[name], layouts[name]) for name in layouts}
                frame.variables = before | stored
                own = {_key(frame.variables[name]): name for name in names}
                context.lengthened = {*outer, *own}
                return action()
        except _MisfitError as misfit:
            if misfit.key not in own:
                raise
            layouts[own[misfit.key]] = misfit.layout
        finally:
            context.lengthened = outer


def in_branch(context: Context, names: Sequence[str], branch: Callable[[], None]) -> None:
    """Translate a branch that may change these lists. They are stored only if they must be."""
    if names:
        with suppress(_UnevenError), context.tentatively():
            branch()
            if any(isinstance(context.frame.variables[name], Unusable) for name in names):
                raise _UnevenError
            return
        with suppress(NotConstantError):
            with_long_lists(context, names, branch)
            return
    branch()


def _key(items: list[Any] | LongList) -> object:
    return items.columns[0].buffer if isinstance(items, LongList) else id(items)


@builtin(containers.appended)
def _append(context: Context, items: Any, item: Any) -> Any:
    if not isinstance(items, LongList) and _key(items) not in context.lengthened:
        return [*series.unpack(context, items), item]
    return _with_item(context, _able_to_hold(context, items, item), item)


@builtin(containers.with_item)
def _set(context: Context, value: Any, items: Any, position: Any) -> Any:
    if not isinstance(items, LongList):
        return context.call(containers.with_known_item, value, items, position)
    if items.columns[0].ndim > 1 or items.record:
        context.refuse("Of a list that grows, only numbers can be replaced.", "Use an array.")
    items = _able_to_hold(context, items, value)
    return context.call(containers.with_element, value, items, items.columns[0], position)


def _able_to_hold(context: Context, items: list[Any] | LongList, item: Any) -> LongList:
    if isinstance(items, LongList):
        ndims = tuple(column.ndim - 1 for column in items.columns)
        layouts = [_Layout(items.record, items.depth, items.kinds, ndims)]
    else:
        layouts = [_layout_of(context, each) for each in items]
    join = functools.partial(_wider, context)
    layout = functools.reduce(join, layouts, _layout_of(context, item))
    if isinstance(items, LongList) and _key(items) in context.long_lists and [layout] == layouts:
        return items
    if _key(items) in context.lengthened:
        raise _MisfitError(_key(items), layout)
    return _stored(context, items, layout)


@builtin(containers.extended)
def _extend(context: Context, items: Any, others: Any) -> Any:
    if series.is_long(context, others):
        return context.call(containers.each_appended, items, others)
    append = functools.partial(_append, context)
    return functools.reduce(append, series.unpack(context, others), items)


@builtin(list)
def _list(context: Context, items: Any = (), /) -> Any:
    return _extend(context, [], items)


def _fields(context: Context, item: Any) -> Sequence[Any]:
    if isinstance(item, LongList):
        return item.columns
    return [context.usable(field) for field in items_of(item) or [item]]


def _layout_of(context: Context, item: Any) -> _Layout:
    fields = _fields(context, item)
    if isinstance(item, LongList):
        return _Layout(item.record, item.depth + 1, item.kinds, tuple(f.ndim for f in fields))
    if not all(is_number(f) or isinstance(f, View) for f in fields):
        context.refuse_unknown(
            f"A list whose length is not known at compile time cannot hold {describe(item)}.",
            "Give it numbers, arrays, or tuples of those.",
        )
    kinds = (Kind(f.dtype, False) if isinstance(f, View) else kind_of(f) for f in fields)
    ndims = (field.ndim if isinstance(field, View) else 0 for field in fields)
    return _Layout(type(item) if items_of(item) else None, 1, tuple(kinds), tuple(ndims))


def _wider(context: Context, one: _Layout, other: _Layout) -> _Layout:
    if (one.record, one.depth, one.ndims) != (other.record, other.depth, other.ndims):
        context.refuse_unknown(
            "The items of a list whose length is not known at compile time must be alike.",
            "Give them all the same fields and the same number of axes.",
        )
    pairs = zip(one.kinds, other.kinds, strict=True)
    kinds = (Kind(np.result_type(a.type, b.type), a.weak and b.weak) for a, b in pairs)
    return one._replace(kinds=tuple(kinds))


def _stored(context: Context, items: list[Any] | LongList, layout: _Layout) -> LongList:
    columns = []
    for number, (kind, ndim) in enumerate(zip(layout.kinds, layout.ndims, strict=True)):
        column = storage.new_temporary(context, (ir.ZERO,) * (ndim + 1), kind.type)
        context.long_lists.add(column.buffer)
        if isinstance(items, LongList):
            source = items.columns[number]
            storage.mark_twins(context, source.buffer, column.buffer, shared=False)
            column = views.aligned(column.buffer, source.shape)
            tabulation.copy_into(context, column.buffer, source)
        else:
            context.build.allocate(column.buffer, column.shape)
        columns.append(column)
    start = LongList(tuple(columns), layout.kinds, layout.record, layout.depth)
    if isinstance(items, LongList):
        return start
    return functools.reduce(functools.partial(_with_item, context), items, start)


def _with_item(context: Context, items: LongList, item: Any) -> LongList:
    pairs = zip(items.columns, _fields(context, item), strict=True)
    return replace(items, columns=tuple(_with_row(context, *pair) for pair in pairs))


def _with_row(context: Context, column: View, value: Any) -> View:
    build, (count, *before) = context.build, column.shape
    shape = value.shape if isinstance(value, View) else ()
    is_alike = build.all(build.op("eq", *pair) for pair in zip(shape, before, strict=True))
    context.require(
        build.op("or", build.op("eq", count, 0), is_alike),
        "the items have one shape",
        lambda: ValueError("in a kernel, the arrays in a list that grows must have one shape"),
    )
    longer = views.aligned(column.buffer, (build.op("add", count, 1), *shape))
    build.allocate(column.buffer, longer.shape)

    def fill(index: views.Index, _: Values) -> None:
        element = views.load(context, value, index) if isinstance(value, View) else value
        converted = conversions.operand(context, element, column.dtype)
        build.store(column.buffer, (count, *index), converted)

    tabulation.for_each(context, shape, fill)
    if isinstance(value, View) and (source := value.buffer) is not column.buffer:
        is_seen = source.space not in storage.OWN_SPACES or context.references(source) > 0
        storage.mark_twins(context, source, column.buffer, is_seen)
    return longer


def as_function(node: ast.ListComp | ast.GeneratorExp) -> ast.FunctionDef:
    """A comprehension as loops that append. The function takes what the first one runs over."""
    definition = ast.parse("def comprehension(a):\n b = []\n b.append(0)\n return b").body[0]
    assert isinstance(definition, ast.FunctionDef)
    definition.args.args[0].arg = "<subject>"
    for part in ast.walk(definition):
        ast.copy_location(part, node)
        if isinstance(part, ast.Name):
            part.id = "<list>"
    inner: Any = definition.body[1]
    inner.value.args = [node.elt]
    for clause in reversed(node.generators):
        for test in reversed(clause.ifs):
            inner = ast.copy_location(ast.If(test, [inner], []), test)
        subject = clause.iter
        if clause is node.generators[0]:
            subject = ast.copy_location(ast.Name("<subject>", ast.Load()), subject)
        inner = ast.copy_location(ast.For(clause.target, subject, [inner], []), node)
    definition.body[1] = inner
    rebind_lists(definition)
    return definition
