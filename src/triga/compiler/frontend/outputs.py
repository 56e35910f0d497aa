"""A kernel's result as a flat list of numbers and arrays, for a caller that is not Python."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from triga.compiler.frontend import conversions, storage, tabulation, views
from triga.compiler.frontend.context import Context
from triga.compiler.frontend.dicts import Entries
from triga.compiler.frontend.exports import Export, Rebuild
from triga.compiler.frontend.values import (
    Choice,
    Scalar,
    View,
    describe,
    field_names,
    is_static,
    items_of,
)
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.types import Type


class Output(NamedTuple):
    """The result's words from `first` on hold a number, or the shape of a returned temporary."""

    name: str
    type: Type
    first: int
    ndim: int = 0
    room: int = -1


class Outputs(Export):
    """Whole arguments are left out, as are None and the other constants that are no numbers."""

    def _plan(self, value: Any) -> Rebuild:
        self.outputs: list[Output] = []
        self._add("result", value)
        return lambda saved, given: saved

    def _add(self, name: str, value: Any) -> None:
        context, first = self._context, len(self.saved)
        value = value if isinstance(value, Choice) else context.usable(value)
        if value is None or (isinstance(value, View) and value in self._arguments):
            return
        if isinstance(value, View) and not value.ndim:
            self._add(name, storage.read(context, value)[()])
        elif isinstance(value, View | Choice):
            view = self._return(_in_memory(context, value))
            self.saved += view.shape
            room = self.returned.index(view.buffer)
            self.outputs.append(Output(name, view.dtype, first, view.ndim, room))
        elif isinstance(value, Scalar):
            self._plan_number(value)
            self.outputs.append(Output(name, value.value.type, first))
        elif isinstance(value, int | float | complex | np.number | np.bool_):
            self._add(name, Scalar(ir.constant(value, np.asarray(value).dtype), weak=False))
        elif isinstance(value, Entries):
            for key, item in zip(value.names, value.values(), strict=True):
                self._add(str(key), item)
        elif (items := items_of(value)) is not None:
            numbered = [f"{name}_{number}" for number in range(1, len(items) + 1)]
            for label, item in zip(field_names(type(value)) or numbered, items, strict=True):
                self._add(label, item)
        elif not is_static(value):
            context.refuse(
                f"An exported kernel cannot return {describe(value)}.",
                "Return numbers, arrays, or tuples and records of them.",
            )


def _in_memory(context: Context, array: View | Choice) -> View | Choice:
    """Python gets a small array as numbers, but here every array is handed over alike. Each also
    fills its temporary, whose bounds then tell whether the arguments' shapes decide its own."""
    if isinstance(array, Choice):
        return array
    is_whole = context.allocated.get(array.buffer, array.shape) == array.shape
    lengths = storage.private_shape(context, array.shape)
    if is_whole and lengths is None:
        return array
    made = storage.new_temporary(context, array.shape, array.dtype)
    if lengths is None:
        return views.aligned(made.buffer, tabulation.copy_into(context, made.buffer, array))
    items = storage.read(context, array)  # by constant indices, so that they can be variables
    context.build.allocate(made.buffer, array.shape)
    for index in np.ndindex(lengths):
        item = conversions.operand(context, items[index], array.dtype)
        context.build.store(made.buffer, [*map(ir.constant, index)], item)
    return made
