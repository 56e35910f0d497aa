"""What a kernel takes from outside: globals, closure variables, defaults and constant fields.

A small NumPy array is compiled in as a *table*, so that its elements can be folded. Any other array
becomes one more argument, which the launch adds to those that it is given. Both are read-only.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from triga.compiler.frontend import views
from triga.compiler.frontend.context import Context
from triga.compiler.frontend.dicts import entries_of
from triga.compiler.frontend.values import Range, Unusable, View, map_items
from triga.compiler.ir import nodes as ir
from triga.language.messages import Recordlike
from triga.language.subclasses import objection_to

# A GPU keeps tables in its constant memory, which has 64 KiB.
LARGEST_TABLE_BYTES, ALL_TABLES_BYTES = 32 << 10, 60 << 10
MOST_WATCHED_ITEMS = 256  # of a list or a dict, all of which each launch compares


def adopt(context: Context, value: Any) -> Any:
    """A Python object as the kernel sees it."""
    if why := objection_to(value):
        return Unusable(f"This is {why}.", "Convert it before the launch.")
    if hasattr(type(value), "__dlpack__") and not isinstance(value, np.generic):
        return _array(context, value)
    if isinstance(value, Recordlike) and context.options.is_exported:
        return Unusable(
            f"A kernel that uses a `{type(value).__name__}` cannot be exported.",
            "Leave the messages between ranks to the program that calls it.",
        )
    if isinstance(value, Recordlike):
        return value.as_record()
    if isinstance(value, range):
        return Range(value.start, value.stop, value.step)
    if type(value) in (list, dict) and len(value) <= MOST_WATCHED_ITEMS:
        items = context.captures.items(value)
        if isinstance(value, dict):
            return entries_of({key: adopt(context, item) for key, item in items})
        return [adopt(context, item) for item in items]
    if isinstance(value, list | dict | set | bytearray):
        return Unusable(
            f"A kernel cannot use a {type(value).__name__} from outside, which could change"
            " unseen.",
            "Make it a tuple, a NamedTuple or a NumPy array.",
        )
    return map_items(value, lambda item: adopt(context, item))


def _array(context: Context, array: Any) -> Any:
    if id(array) in context.outer_views:
        return context.outer_views[id(array)]
    try:
        type, shape = context.describe_array(array)
    except TypeError as error:
        return Unusable(f"{error}.", "Convert it before the launch.")
    room = min(LARGEST_TABLE_BYTES, ALL_TABLES_BYTES - sum(t.nbytes for t in context.tables))
    if isinstance(array, np.ndarray) and array.nbytes <= room:
        context.captures.contents(array)
        context.tables.append(array)
        data = np.array(array, type).flatten() if array.size else np.zeros(1, type)
        view = views.whole(ir.Buffer("table", "table", type, data.size, data=data), shape)
    else:
        context.captures.layout(array)
        context.outer_arrays.append(array)
        context.shapes.append(shape)
        view = views.new_argument(context, "global", type, len(shape))
    context.outer_views[id(array)] = view
    return view


def is_read_only(context: Context, view: View) -> bool:
    given = len(context.arguments) - len(context.outer_arrays)
    return view.buffer.space == "table" or view.buffer.number >= given
