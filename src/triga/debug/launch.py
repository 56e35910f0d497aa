"""Runs one launch in the interpreter."""

import contextvars
import dataclasses
import dis
import functools
import inspect
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any

import numpy as np

from triga.debug.groups import run_groups
from triga.debug.hooks import running_memory
from triga.debug.memory import Array, Memory
from triga.debug.rewrite import rewrite
from triga.debug.source import Line, is_rewritten
from triga.errors import CompileError
from triga.language.items import Triple

_LOCATED = (ArithmeticError, CompileError, IndexError, RuntimeError, UnboundLocalError, ValueError)


def interpret(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    groups: Triple | None,
    size: Triple | None,
    fetch: Callable[[Any], Array] = np.asarray,
) -> Any:
    """Run a kernel on NumPy arrays and return its value. `groups` is None for a loop kernel.

    `fetch` gives the contents of a global array that is not NumPy's.

    A race or a read of unset local memory is a `ValueError`. An uneven barrier or a loop that
    waits for another item is a `RuntimeError`.
    """
    if not isinstance(function, FunctionType):
        raise CompileError(f"a kernel must be a Python function, not {function!r}")
    named = _bind(function, args)
    arrays = (pair for item in named.arguments.items() for pair in _arrays_in(*item))
    memory = Memory(arrays, fetch)

    def run() -> Any:
        running_memory.set(memory)
        body = functools.partial(rewrite(function), *named.args, **named.kwargs)
        with np.errstate(all="ignore"):
            if groups is None or size is None:
                return body()
            return run_groups(body, memory, groups, size)

    try:
        return contextvars.copy_context().run(run)
    except _LOCATED as error:
        _locate(error, function.__name__)
        raise


def _bind(function: FunctionType, args: tuple[Any, ...]) -> inspect.BoundArguments:
    """Give out the values in the order of the parameters, the keyword-only ones included."""
    signature = inspect.signature(function, follow_wrapped=False)
    names = [name for name, p in signature.parameters.items() if p.kind is p.KEYWORD_ONLY]
    split = len(args) - len(names)
    bound = signature.bind(*args[:split], **dict(zip(names, args[split:], strict=True)))
    bound.apply_defaults()
    return bound


def _arrays_in(name: str, value: object) -> Iterator[tuple[str, Array]]:
    if isinstance(value, np.ndarray):
        yield name, value
    elif isinstance(value, tuple):
        fields = getattr(value, "_fields", None)
        for position, item in enumerate(value):
            suffix = f".{fields[position]}" if fields else f"[{position}]"
            yield from _arrays_in(name + suffix, item)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        for field in dataclasses.fields(value):
            yield from _arrays_in(f"{name}.{field.name}", getattr(value, field.name))


def _locate(error: Exception, kernel: str) -> None:
    """Put the kernel and the line in a message, unless it is the user's own `raise`."""
    place, traceback = f"kernel `{kernel}`", error.__traceback__
    while traceback:
        code = traceback.tb_frame.f_code
        if is_rewritten(code):
            if dis.opname[code.co_code[traceback.tb_lasti]] == "RAISE_VARARGS":
                return
            place = f"kernel `{kernel}`, {Line(code.co_filename, traceback.tb_lineno)}"
        traceback = traceback.tb_next
    error.args = (f"{place}: {error}",)
