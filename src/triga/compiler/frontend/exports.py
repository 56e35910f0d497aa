"""Values that leave a kernel: its result, what it prints, and the messages of what it raises.

The device saves only numbers. Python rebuilds the objects and formats the text afterwards, so the
output is Python's own to the letter, and no text of the user's ever enters generated code.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np

from triga.compiler.frontend import storage, tabulation, views
from triga.compiler.frontend.alternatives import is_held
from triga.compiler.frontend.context import Context, NotConstantError, Unreachable
from triga.compiler.frontend.dicts import Entries
from triga.compiler.frontend.values import (
    Choice,
    Deferred,
    LongList,
    Scalar,
    View,
    describe,
    is_static,
    items_of,
    make_record,
    map_items,
    number,
)
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Builder
from triga.compiler.ir.types import BOOL, U32, U64, unsigned
from triga.compiler.reports import LOG_WORDS, MOST_SAVED_VALUES, Message
from triga.errors import CompileError

# Takes the saved numbers and the launch's arrays.
Rebuild: TypeAlias = Callable[[Sequence[Any], Sequence[Any]], Any]

_MOST_SPARE = 8  # times a result's size, that it may keep alive

LOG_LENGTH = ir.Buffer("log_length", "frame", U32, 1)
LOG = ir.Buffer("log", "frame", U64, LOG_WORDS)


class Export:
    def __init__(self, context: Context, value: Any, is_result: bool = False) -> None:
        """A result may hold whole arguments, and the temporaries that it lists as `returned`."""
        self._context, self._is_result = context, is_result
        self._arguments = context.arguments if is_result else ()
        self.returned: list[ir.Buffer] = []
        self.saved: list[ir.Value] = []
        self.rebuild = self._plan(value)

    def _plan(self, value: Any) -> Rebuild:
        if isinstance(value, Choice) and self._is_result:
            return self._plan_choice(value)
        value = self._context.usable(value)
        if isinstance(value, Entries):
            keys, values = value.names, self._plan(value.values())
            return lambda saved, given: dict(zip(keys, values(saved, given), strict=True))
        if isinstance(value, LongList):
            return self._plan_list(value)
        if is_static(value) and items_of(value) is None:
            return lambda saved, given: value
        if isinstance(value, Scalar):
            return self._plan_alternatives(value)
        if isinstance(value, View):
            if value in self._arguments:
                return lambda saved, given: given[value.buffer.number]
            settled = storage.settled(self._context, value.shape)
            if self._is_result and storage.private_shape(self._context, settled) is None:
                return self._plan_temporary(value)
            items, dtype = storage.read(self._context, value), value.dtype
            shape, flat = items.shape, self._plan(list(items.flat))
            return lambda saved, given: np.array(flat(saved, given), dtype).reshape(shape)
        if isinstance(value, Deferred):
            function, args = value.function, self._plan(value.args)
            return lambda saved, given: function(*args(saved, given))
        if (fields := items_of(value)) is None:
            self._context.refuse(
                f"A kernel cannot hand {describe(value)} to Python.",
                "Give numbers, arrays, or tuples and records of them.",
            )
        kind, parts = type(value), [self._plan(field) for field in fields]
        return lambda saved, given: make_record(kind, [part(saved, given) for part in parts])

    def _plan_list(self, items: LongList) -> Rebuild:
        columns = self._plan(items.columns)

        def listed(arrays: Sequence[Any], depth: int) -> list[Any]:
            if depth > 1:
                return [listed(rows, depth - 1) for rows in zip(*arrays, strict=True)]
            fields = [
                list(column) if column.ndim > 1 else _numbers(np.asarray(column), kind.weak)
                for column, kind in zip(arrays, items.kinds, strict=True)
            ]
            if items.record is None:
                return fields[0]
            return [make_record(items.record, row) for row in zip(*fields, strict=True)]

        return lambda saved, given: listed(columns(saved, given), items.depth)

    def _return(self, view: View | Choice) -> View:
        if not (
            isinstance(view, View) and view.buffer.space == "temporary" and views.is_aligned(view)
        ):
            view = tabulation.copy_of_any(self._context, view)
        if view.buffer not in self.returned:
            self.returned.append(view.buffer)
        return view

    def _plan_temporary(self, view: View | Choice) -> Rebuild:
        """The launch has it after its other arrays, perhaps with room to spare."""
        view = self._return(view)
        place = len(self._arguments) + self.returned.index(view.buffer)
        shape = self._plan(tuple(map(number, view.shape)))

        def rebuild(saved: Sequence[Any], given: Sequence[Any]) -> Any:
            array, lengths = given[place], shape(saved, given)
            if array.shape == lengths:
                return array
            # On the host, room that was never written takes no memory, and a copy would.
            part = array[tuple(map(slice, lengths))]
            is_packed = isinstance(part, np.ndarray) and part.flags.c_contiguous
            return part if is_packed and _MOST_SPARE * part.size >= array.size else part.copy()

        return rebuild

    def _plan_choice(self, choice: Choice) -> Rebuild:
        if any(view not in self._arguments for view in choice.options.values()):
            if len({view.ndim for view in choice.options.values()}) > 1:
                self._context.refuse(
                    "The arrays that a branch or a loop chose between here differ in their axes.",
                    "Give them one number of axes.",
                )
            return self._plan_temporary(choice)
        selector = self._plan(number(choice.selector))
        options = {form: self._plan(view) for form, view in choice.options.items()}
        return lambda saved, given: options[selector(saved, given)](saved, given)

    def _plan_alternatives(self, scalar: Scalar) -> Rebuild:
        common = self._plan_number(scalar)
        others = [
            (self._plan(number(each.taken)), self._plan(each.number))
            for each in scalar.alternatives
            if not is_held(each, scalar.value.type)
        ]

        def rebuild(saved: Sequence[Any], given: Sequence[Any]) -> Any:
            return next((own for taken, own in others if taken(saved, given)), common)(saved, given)

        return rebuild if others else common

    def _plan_number(self, scalar: Scalar) -> Rebuild:
        build, value, first = self._context.build, scalar.value, len(self.saved)
        is_complex = value.type.kind == "c"
        self.saved += [build.op("real", value), build.op("imag", value)] if is_complex else [value]
        kind, weak = value.type.type, scalar.weak

        def rebuild(saved: Sequence[Any], given: Sequence[Any]) -> Any:
            result = kind(complex(*saved[first : first + 2])) if is_complex else saved[first]
            return result.item() if weak else result

        return rebuild

    def message(self) -> Message:
        return Message(tuple(value.type for value in self.saved), self.rebuild)

    def store(self, buffer: ir.Buffer, first: ir.Value) -> None:
        build = self._context.build
        for offset, value in enumerate(self.saved):
            build.store(buffer, [build.op("add", first, offset)], _as_word(build, value))


def _numbers(vector: np.ndarray[Any, Any], are_weak: bool) -> list[Any]:
    return list(vector.tolist() if are_weak else vector)


def _as_word(build: Builder, value: ir.Value) -> ir.Value:
    if value.type != BOOL:
        value = build.op("bitcast", value, type=unsigned(value.type))
    return build.cast(value, U64)


def _abridged(context: Context, value: Any) -> Any:
    """An error's message has room only for the shape of a large array."""
    if isinstance(value, Deferred):
        return Deferred(value.function, _abridged(context, value.args))
    value = value.columns[0] if isinstance(value, LongList) else value
    if not isinstance(value, View):
        return map_items(value, lambda item: _abridged(context, item))
    with suppress(CompileError, NotConstantError):
        if math.prod(views.static_shape(context, value)) <= MOST_SAVED_VALUES:
            return value
    return Deferred("<an array of shape {}>".format, (tuple(map(number, value.shape)),))


def emit_raise(context: Context, unless: ir.Value, exception: Any) -> None:
    """`exception` is one, or a deferred call that makes one."""
    export, place = Export(context, _abridged(context, exception)), context.place()
    if len(export.saved) > MOST_SAVED_VALUES:
        context.refuse(
            f"An exception can carry at most {MOST_SAVED_VALUES} numbers.", "Leave some out."
        )
    rebuild = export.rebuild

    def make(saved: Sequence[Any]) -> BaseException:
        error: BaseException = rebuild(saved, ())
        error.add_note(f"raised {place}")
        return error

    # NumPy's own errors need not come in order, and so keep no loop serial.
    fault = ir.Fault("nothing is raised", make, implicit=context.frame.is_library)
    context.build.check(unless, fault, export.saved)
    if unless is ir.FALSE:
        raise Unreachable


def emit_print(context: Context, call: Deferred) -> None:
    """Append the message's number and its values to the log, if there is room."""
    build, export = context.build, Export(context, call)
    tag, words = ir.constant(len(context.messages), U64), len(export.saved) + 1
    context.messages.append(export.message())

    def append() -> None:
        claimed = build.atomic("add", LOG_LENGTH, [ir.ZERO], ir.constant(words, U32))
        start = build.cast(claimed, ir.ZERO.type)
        build.if_(build.op("lt", start, LOG_WORDS), lambda: build.store(LOG, [start], tag))
        after = build.op("add", start, 1)
        build.if_(build.op("le", start, LOG_WORDS - words), lambda: export.store(LOG, after))

    # Looking first keeps the length from wrapping around, however much is printed.
    build.if_(build.op("le", build.load(LOG_LENGTH, ir.ZERO), LOG_WORDS), append)


def formatted(context: Context, value: Any, conversion: int, spec: Any) -> Any:
    """One field of an f-string."""
    convert = {-1: lambda same: same, ord("s"): str, ord("r"): repr, ord("a"): ascii}[conversion]
    return now_or_later(context, lambda item, how: format(convert(item), how), value, spec)


def now_or_later(context: Context, function: Callable[..., Any], *args: Any) -> Any:
    context.require_immutable(args)
    return function(*args) if is_static(args) else Deferred(function, args)
