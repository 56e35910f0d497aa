"""What `owner.name` means, and `getattr` and `hasattr`. Arrays and numbers have `attributes`."""

from __future__ import annotations

import inspect
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from triga.compiler.frontend import attributes
from triga.compiler.frontend.context import Context
from triga.compiler.frontend.dicts import Entries
from triga.compiler.frontend.outer_arrays import adopt
from triga.compiler.frontend.python_functions import replace_fields
from triga.compiler.frontend.registry import Handled, builtin
from triga.compiler.frontend.values import (
    UNSET,
    LongList,
    Method,
    Range,
    StandIn,
    View,
    describe,
    describe_first,
    field_names,
    is_number,
    items_of,
    python_type,
)
from triga.language.arrays import implementation_of

# Nobody rebinds the attributes of these, so launches need not recheck them.
_STABLE_MODULES = ("numpy", "math", "cmath", "operator", "triga")


def member(context: Context, owner: Any, name: str) -> Any:
    if isinstance(owner, View) or is_number(owner):
        return attributes.attribute(context, owner, name)
    if isinstance(owner, Range) and name in ("start", "stop", "step"):
        return getattr(owner, name)
    if items_of(owner) is not None:
        return _of_record(context, owner, name)
    if isinstance(owner, np.ufunc) and (method := implementation_of(f"ufunc.{name}")):
        return Method(method, owner)
    if isinstance(owner, StandIn):
        value = UNSET
    elif _is_stable(owner):
        value = getattr(owner, name, UNSET)
    else:
        value = context.captures.attribute(owner, name)
    if value is UNSET:
        kind = None if isinstance(owner, StandIn) else AttributeError
        context.refuse(f"{describe_first(owner)} has no `.{name}`.", "Check its spelling.", kind)
    return context.usable(adopt(context, value))


def _is_stable(owner: Any) -> bool:
    if isinstance(owner, ModuleType):
        return owner.__name__.partition(".")[0] in _STABLE_MODULES
    return isinstance(owner, np.dtype | np.finfo | np.iinfo | np.ufunc | str)


def _of_record(context: Context, record: Any, name: str) -> Any:
    fields = () if isinstance(record, LongList) else field_names(type(record))
    if name in fields:
        return context.usable(getattr(record, name))
    if name == "_replace" and fields:
        return Method(Handled(replace_fields, name), record)
    found = inspect.getattr_static(type(record), name, UNSET)
    if isinstance(found, property):
        return context.call(context.captures.attribute(type(record), name).fget, record)
    if isinstance(found, FunctionType):
        return Method(context.captures.attribute(type(record), name), record)
    if found is UNSET or python_type(record) in (tuple, list) or name.startswith("__"):
        context.refuse(
            f"In a kernel, {describe(record)} has no `.{name}`.",
            f"Its fields are {', '.join(fields)}."
            if fields
            else "Only a list that this function has made, and not yet passed on, can change.",
            None if hasattr(python_type(record), name) else AttributeError,
        )
    return adopt(context, context.captures.attribute(type(record), name))


@builtin(hasattr)
def _hasattr(context: Context, owner: Any, name: str, /) -> bool:
    if isinstance(owner, View | Entries | LongList) or is_number(owner):
        return hasattr(python_type(owner), name)
    if isinstance(owner, StandIn):
        context.refuse(f"A kernel cannot ask what {describe(owner)} has.", "Use `isinstance`.")
    if items_of(owner) is not None:
        return name in field_names(type(owner)) or hasattr(type(owner), name)
    return context.captures.attribute(owner, name) is not UNSET


@builtin(getattr)
def _getattr(context: Context, owner: Any, name: str, default: Any = UNSET, /) -> Any:
    if default is not UNSET and not _hasattr(context, owner, name):
        return default
    return member(context, context.usable(owner), name)
