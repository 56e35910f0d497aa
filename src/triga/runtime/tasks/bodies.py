"""What a task's code shows about its use of arrays. A yes saves work, and a no is always safe."""

from __future__ import annotations

import dis
import functools
import inspect
import math
import time
from collections.abc import Callable, Iterable
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from triga.runtime.kernel import Kernel

# What follows the loading of `out`, in `out[...] = x` and in each Python's `out[:] = x`.
_NONE = "LOAD_CONST", None
_WHOLE_STORES: list[list[tuple[str, object]]] = [
    [("LOAD_CONST", ...), ("STORE_SUBSCR", None)],
    [_NONE, _NONE, ("BUILD_SLICE", 2), ("STORE_SUBSCR", None)],
    [_NONE, _NONE, ("STORE_SLICE", None)],
]

# The ways past "read-only" within Python and NumPy. `ufunc.at` ignores the flag, and so does the
# `out` of an accumulation in NumPy 2.0.
_LOOPHOLES = {
    *("at", "accumulate", "cumsum", "cumprod", "nancumsum", "nancumprod"),
    *("cumulative_sum", "cumulative_prod", "base", "flags", "setflags", "ctypes", "ctypeslib"),
    *("eval", "exec", "getattr", "globals", "vars"),
}
_HARMLESS = int, float, complex, str, slice, range, type(None), np.generic, np.ufunc, Kernel


def overwrites(body: Callable[..., Any], position: int) -> bool:
    """Whether a function is sure to assign to the whole of a parameter, unless it raises.

    That is so if its first use of the parameter is `out[...] = x`, no branch or return comes
    earlier, and it catches no exception. Whatever is not recognised counts as a partial write.
    """
    if not inspect.isfunction(body):
        return False
    code = body.__code__
    if position >= code.co_argcount or code.co_exceptiontable:
        return False
    name, steps = code.co_varnames[position], list(dis.get_instructions(code))
    for number, step in enumerate(steps):
        if step.opcode in dis.hasjrel or step.opname.startswith("RETURN"):
            return False
        names = step.argval if isinstance(step.argval, tuple) else (step.argval,)
        if name in names:  # one instruction may load two variables
            rest = [(later.opname, later.argval) for later in steps[number + 1 : number + 5]]
            is_load = step.opname.startswith("LOAD_FAST") and names.index(name) == len(names) - 1
            return is_load and any(rest[: len(store)] == store for store in _WHOLE_STORES)
    return False


def heeds_read_only(things: Iterable[object], seen: tuple[object, ...] = ()) -> bool:
    """Whether a function, and its arguments, can lead only to code that heeds "read-only".

    That is NumPy, Triga's kernels, and Python functions that use nothing else. The answer holds for
    one call, since a global may be bound anew. It assumes that `_LOOPHOLES` is complete, which a
    test checks against the installed NumPy.
    """
    for thing in things:
        if type(thing) is np.ndarray:
            heeds = not thing.dtype.hasobject
        elif type(thing) is FunctionType:
            heeds = thing in seen or _function_heeds(thing, (*seen, thing))
        elif type(thing) is ModuleType:
            heeds = thing in (np, math, time)
        elif type(thing) is tuple:
            heeds = heeds_read_only(thing, seen)
        else:
            heeds = isinstance(thing, _HARMLESS)
        if not heeds:
            return False
    return True


def _function_heeds(function: FunctionType, seen: tuple[object, ...]) -> bool:
    names = _globals_used(function.__code__)
    if names is None or vars(function):
        return False
    try:
        reached = [cell.cell_contents for cell in function.__closure__ or ()]
    except ValueError:  # a variable that has no value yet
        return False
    reached += map(function.__globals__.get, names)  # a built-in gives None
    reached += function.__defaults__, *(function.__kwdefaults__ or {}).values()
    return heeds_read_only(reached, seen)


@functools.lru_cache(maxsize=1024)
def _globals_used(code: CodeType) -> set[str] | None:
    """None if the code, or any inside it, imports something or names a loophole."""
    names, codes = set(), [code]
    for each in codes:
        codes += [constant for constant in each.co_consts if isinstance(constant, CodeType)]
        if any(name in _LOOPHOLES or name.startswith("__") for name in each.co_names):
            return None
        for step in dis.get_instructions(each):
            if step.opname == "IMPORT_NAME":
                return None
            if step.opname == "LOAD_GLOBAL":
                names.add(step.argval)
    return names
