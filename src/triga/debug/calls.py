"""The hook around every call, which decides what runs in place of the function that was named."""

import ast
import functools
import os
import sys
from collections.abc import Callable, Iterator
from types import FunctionType, MethodType
from typing import Any, TypeAlias, TypeGuard

import numpy as np

from triga import language
from triga.debug import arithmetic
from triga.debug.arithmetic import Function
from triga.debug.groups import run_groups
from triga.debug.hooks import GroupCall, Indexer, iterate, read, read_all, running_memory
from triga.debug.memory import Actor, Array, Kind
from triga.debug.source import Line
from triga.errors import CompileError
from triga.language.items import Triple
from triga.language.messages import Recordlike, carry

Rewrite: TypeAlias = Callable[[FunctionType], FunctionType]

_ATOMICS = {getattr(language.atomic, name): Kind.UPDATE for name in language.atomic.__all__}
_ATOMICS |= {language.atomic.exchange: Kind.EXCHANGE, language.atomic.cas: Kind.COMPARE}
_CONVERTERS = {bool, complex, float}
_ITERATORS = {all, any, enumerate, list, max, min, reversed, tuple, zip}
# NumPy's functions and methods that look at no element.
_SHAPE_ONLY = {"reshape", "transpose", "swapaxes", "view", "shape", "size", "ndim", "real", "imag"}
_SHAPE_ONLY |= {"empty_like", "zeros_like", "ones_like", "full_like", "result_type", "asarray"}
_SHAPE_ONLY |= {"broadcast_to", "expand_dims", "flip", "moveaxis", "squeeze"}
_WRITERS = {np.copyto, np.fill_diagonal, np.place, np.put, np.putmask}  # of their first argument


def is_atomic(function: object) -> bool:
    return isinstance(function, FunctionType) and function in _ATOMICS


def callee(line: Line, rewrite: Rewrite, updated: ast.expr | None, function: Any) -> Any:
    """What to call in place of `function`. The call itself is made from the user's frame."""
    if isinstance(function, GroupCall):
        return functools.partial(
            _launch, callee(line, rewrite, None, function.function), function.grid
        )
    function = getattr(function, "py_func", function)
    if isinstance(owner := getattr(function, "__self__", None), Recordlike):
        function = getattr(owner.as_record(), function.__name__, function)
    if function is carry and running_memory.get().actor is not None:
        raise CompileError("only serial code can talk to other ranks")
    if _is_users(type(function).__call__):
        function = function.__call__
    if isinstance(function, MethodType) and _is_users(function.__func__):
        return MethodType(rewrite(function.__func__), function.__self__)
    if _is_users(function):
        return rewrite(function)
    if function is language.parallel:
        return _parallel
    if function is language.fence:
        return running_memory.get().fence
    if function is breakpoint:
        return _breakpoint if _debugger_is_pdb() else breakpoint
    if is_atomic(function):
        return functools.partial(_atomic, line, function)
    if updated and function in (min, max) and running_memory.get().in_parallel_loop:
        return functools.partial(_extreme, isinstance(updated, ast.Name), function)
    if isinstance(getattr(function, "__self__", None), np.ndarray):
        return _array_method(line, function)
    if function in arithmetic.SUBSTITUTES:
        return functools.partial(_call_reading, line, arithmetic.SUBSTITUTES[function])
    if function in _ITERATORS:
        return functools.partial(_call_iterating, line, function)
    if function in _CONVERTERS or _is_numpy_reader(function):
        return functools.partial(_call_reading, line, function)
    return function


def _is_users(function: object) -> TypeGuard[FunctionType]:
    if not isinstance(function, FunctionType):
        return False
    return not _is_library(function.__globals__.get("__name__", ""))


def _is_library(module: str) -> bool:
    package = module.partition(".")[0]
    ours = module.startswith(("triga.language", "triga.debug", "namedtuple_"))
    return ours or package in ("numpy", "scipy") or package in sys.stdlib_module_names


def _is_numpy_reader(function: Any) -> bool:
    module = getattr(function, "__module__", None) or ""
    is_ufunc = isinstance(getattr(function, "__self__", function), np.ufunc)
    from_numpy = is_ufunc or module.startswith(("numpy", "scipy"))
    return from_numpy and function.__name__ not in _SHAPE_ONLY


def _array_method(line: Line, method: Any) -> Any:
    array = method.__self__
    if method.__name__ == "fill":
        return functools.partial(Indexer(line, "the array", False, array).__setitem__, ...)
    if method.__name__ not in _SHAPE_ONLY:
        read(line, array)
    return functools.partial(_call_reading, line, method)


def _call_reading(line: Line, function: Function, /, *arguments: Any, **keywords: Any) -> Any:
    """It reads all the arrays that it is given, except one that it writes."""
    memory, given = running_memory.get(), [*arguments]
    if getattr(function, "__name__", "") == "at":
        written, kind = given.pop(0), Kind.UPDATE
    else:
        is_out = isinstance(function, np.ufunc) and len(given) > function.nin
        place = 0 if function in _WRITERS else -1 if is_out else None
        written, kind = keywords.get("out") if place is None else given.pop(place), Kind.WRITE
    read_all(line, given + [value for name, value in keywords.items() if name != "out"])
    result = function(*map(memory.on_host, arguments), **keywords)
    for array in written if isinstance(written, tuple) else (written,):
        if isinstance(array, np.ndarray):
            memory.progress += 1
            memory.touch(kind, line, array)
    return result


def _call_iterating(line: Line, function: Function, /, *arguments: Any, **keywords: Any) -> Any:
    return function(*(iterate(line, argument) for argument in arguments), **keywords)


def _extreme(of_variable: bool, choose: Function, *values: Any) -> Any:
    """NaN wins in a reduction. The update of an element is one only if iterations meet there."""
    nan = next((value for value in values if value != value), None)
    if nan is not None and of_variable:
        return nan
    running_memory.get().nan_was_offered |= nan is not None
    return choose(*values)


def _parallel(*extents: Any) -> Iterator[Any]:
    memory = running_memory.get()
    if memory.actor is not None and memory.actor.group:
        raise CompileError(
            "a parallel loop cannot be inside a group kernel. Write it with range()."
        )
    with memory.parallel_loop(sys._getframe(1).f_locals) as outer:
        for position in language.parallel(*extents):
            memory.actor = Actor("iteration", f"{position} of {outer}" if outer else position)
            yield position


def _launch(function: Function, grid: Any, /, *arguments: Any, **keywords: Any) -> None:
    memory = running_memory.get()
    if memory.actor is not None:
        raise CompileError("only serial code can launch a group kernel")
    groups, size = map(_triple, grid)
    try:
        run_groups(functools.partial(function, *arguments, **keywords), memory, groups, size)
    finally:
        memory.actor = None
        memory.forget()


def _triple(counts: Any) -> Triple:
    x, y, z = [*np.ravel(counts).tolist(), 1, 1][:3]
    return x, y, z


def _atomic(
    line: Line, function: Function, /, a: Array, index: Any, *values: Any, **named: Any
) -> Any:
    target = Indexer(line, "the array", False, a)
    target.check(index)
    target.check_writable()
    old = function(a, index, *values, **named)
    target.memory.progress += old.tobytes() != a[index].tobytes()
    target.memory.atomic()
    target.memory.touch(_ATOMICS[function], line, a, index)
    return old


def _debugger_is_pdb() -> bool:
    """Whether `breakpoint()` would start plain pdb, and not an editor's or pytest's debugger."""
    import pdb

    default_hook = sys.breakpointhook is sys.__breakpointhook__
    return default_hook and not os.getenv("PYTHONBREAKPOINT") and pdb.set_trace.__module__ == "pdb"


def _breakpoint() -> None:
    """Start pdb in the caller, such that `step` passes over the hooks."""
    import pdb

    class Debugger(pdb.Pdb):
        def is_skipped_module(self, module_name: str) -> bool:
            return _is_library(module_name or "")

    Debugger(skip=["*"]).set_trace(sys._getframe(1))
