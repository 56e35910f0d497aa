"""Kernels of one statement, which call a NumPy function or index an array.

The statement is written out as text, because a kernel has no `**keywords`. It then takes the same
way as any other kernel, so arrays can do whatever kernels can, and nothing else.
"""

from __future__ import annotations

import functools
import linecache
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from triga.errors import CompileError
from triga.runtime.array import Array, array
from triga.runtime.kernel import Kernel
from triga.runtime.launch.arguments import ConstValue

_LONGEST_TUPLE = 16  # More numbers than this are data, and not a shape or a list of axes.

_needs_constants: set[Kernel] = set()


@functools.lru_cache(1024)
def one_liner(name: str, statement: str, function: Callable[..., Any] | None = None) -> Kernel:
    """The statement may use `function`, and its parameters are x0, x1 and so on."""
    count = 1 + max(map(int, re.findall(r"\bx(\d+)\b", statement)))
    parameters = ", ".join(f"x{n}" for n in range(count))
    source = f"def {name}({parameters}):\n    {statement}\n"
    file = f"<tg.Array {name}: {statement}>"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    namespace: dict[str, Any] = {"function": function}
    exec(compile(source, file, "exec"), namespace)
    return Kernel(namespace[name])


@functools.lru_cache(1024)
def caller(function: Any, method: str, count: int, keywords: tuple[str, ...], form: str) -> Kernel:
    """Takes `count` arguments, then the keywords' values, and then what `form` calls `last`."""
    name = re.sub(r"\W", "_", function.__name__ + method)
    if not all(keyword.isidentifier() for keyword in keywords):
        raise TypeError(f"{name} takes no such keywords as {keywords}")
    labels = [""] * count + [f"{keyword}=" for keyword in keywords]
    arguments = ", ".join(f"{label}x{n}" for n, label in enumerate(labels))
    statement = form.format(function=f"function{method}", given=arguments, last=f"x{len(labels)}")
    return one_liner(name, statement, function)


def call(
    function: Any, method: str, args: Sequence[Any], kwargs: dict[str, Any], into: Any = None
) -> Any:
    """`method` is empty, or such as ".reduce". The result is returned, or stored `into`."""
    is_returned = kwargs.get("out") is None
    start = "{last}[...] = " if into is not None else "return " if is_returned else ""
    form = start + "{function}({given})"
    kernel = caller(function, method, len(args), tuple(kwargs), form)
    given = [*args, *kwargs.values(), *[into] * (into is not None)]
    is_axis = [False] * len(args) + [key.startswith("ax") for key in kwargs] + [False]
    # A shift or a count may change at every call, so integers are compiled in only if they must be.
    if kernel not in _needs_constants:
        try:
            return _returned(kernel(*map(_argument, given, is_axis)))
        except CompileError:
            pass
    result = run(kernel, *[_argument(value, True) for value in given])
    _needs_constants.add(kernel)
    return result


def run(kernel: Kernel, *args: Any) -> Any:
    try:
        return _returned(kernel(*args))
    except CompileError as error:
        raise TypeError(
            f"a tg.Array cannot do this `{kernel.py_func.__name__}`, because a kernel cannot. "
            f"To do it on the host, use its `.numpy()`.\n{error}"
        ) from None


def _argument(value: Any, is_constant: bool) -> Any:
    if type(value) is bool or (is_constant and isinstance(value, int | np.integer)):
        return ConstValue(value)
    if not isinstance(value, tuple | list | range):
        return value
    if len(value) > _LONGEST_TUPLE and not any(isinstance(item, Array) for item in value):
        return np.asarray(value)
    return tuple([_argument(item, is_constant) for item in value])


def _returned(value: Any) -> Any:
    """A kernel returns NumPy's arrays if it was given no others, as for `np.ones(3, like=a)`."""
    if value is None:
        return None
    if type(value) is tuple or type(value) is list:
        return type(value)(map(_returned, value))
    return array(value) if isinstance(value, np.ndarray) else value
