"""What a kernel takes and gives, as found from examples of a call."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from triga.compiler import Translated, specialise
from triga.compiler.frontend.values import PYTHON_TYPES, items_of
from triga.compiler.ir.types import Type
from triga.compiler.signature import (
    Argument,
    ArrayArgument,
    Options,
    RecordArgument,
    ScalarArgument,
)
from triga.errors import CompileError
from triga.language.messages import Recordlike
from triga.language.replays import Replayable
from triga.runtime.kernel import Kernel, Launcher, parts_of
from triga.runtime.launch.arguments import ConstValue, describe, describe_array, flatten, identify
from triga.runtime.launch.definition import Definition
from triga.runtime.raw import RawKernel
from triga.runtime.task import Task

MOST_AXES = 15  # as in Fortran, and in `runtime/array.h`
Shapes = tuple[tuple[int, ...], ...]


class Example(NamedTuple):
    shapes: Shapes
    scalars: tuple[Any, ...]


class Parameter(NamedTuple):
    """An array or a scalar, as the compiler numbers them. A record has one for each field."""

    label: str
    type: Type
    number: int
    ndim: int | None = None  # for a scalar
    is_python_int: bool = False  # of any kind, to Fortran
    default: Any = None  # for a scalar that the example left out, as callers then do


class Interface:
    def __init__(self, key: Any, examples: Any, device: str) -> None:
        is_named = isinstance(key, tuple) and len(key) == 2 and isinstance(key[0], str)
        launcher = _as_launcher(key[1] if is_named else key)
        original, self.grid, bound = parts_of(launcher)
        self.function, code = original.function, original.function.__code__
        self.name: str = key[0] if is_named else self.function.__name__
        where = f'file "{code.co_filename}", line {code.co_firstlineno}'
        self.place = f"in kernel `{self.function.__name__}`, {where}"
        calls = [_as_call(self.name, each) for each in _listed(examples)]
        for node, tuned in original.tuned.items():
            if node.kind == device:
                twins = [tuned(launcher, *call) for call in calls]
                original = parts_of(twins[0][0])[0]
                calls = [(args, twin[1]) for (args, _), twin in zip(calls, twins, strict=True)]
                break
        # A twin, since a refusal or a clipped slice changes a definition.
        self._definition = Definition(self.function, original.options | {"is_exported": True})
        self._calls = [(bound + args, keywords) for args, keywords in calls]
        try:
            self._read_calls()
        except CompileError:
            if not self._definition.compile_in_settings(self._definition.arrange(*self._calls[0])):
                raise
            self._read_calls()

    def _read_calls(self) -> None:
        self.examples: list[Example] = []
        kinds = set()
        for args, keywords in reversed(self._calls):
            values, arrays, scalars = self._definition.arrange(args, keywords), [], []  # type: ignore[var-annotated]
            for name, value in zip(self._definition.parameters.names, values, strict=True):
                self._refuse_what_needs_python(name, value)
            flatten(values, [], [], arrays, scalars)
            named, remaining = (
                zip(self._definition.parameters.names, values, strict=True),
                iter(arrays),
            )
            self._arguments = [describe(name, value, remaining) for name, value in named]
            self.examples.insert(0, Example(tuple(each.shape for each in arrays), tuple(scalars)))
            kinds.add(tuple(map(identify, self._arguments)))
        if len(kinds) > 1:
            raise TypeError(
                f"the examples of `{self.name}` differ in their types, axes or constants. Export it"
                ' once for each, with keys such as `("name", kernel)`'
            )
        self.first = self.translate(self.examples[0].shapes)
        self.parameters = list(self._parameters())

    def _refuse_what_needs_python(self, name: str, value: Any) -> None:
        value = value.value if isinstance(value, ConstValue) else value
        if isinstance(value, Recordlike | Replayable | Task):
            raise TypeError(
                f"`{self.name}` cannot be exported, as its argument `{name}` has a"
                f" {type(value).__name__}, which needs Python: leave that work to the caller"
            )
        for item in items_of(value) or ():
            self._refuse_what_needs_python(name, item)

    def translate(self, shapes: Shapes, clipped: frozenset[Any] = frozenset()) -> Translated:
        options = dict(self._definition.options)
        options["clipped"] = options.get("clipped", clipped) | clipped
        size = self.grid and self.grid[1]
        return specialise(
            self.function, self._arguments, shapes, size, Options(**options), describe_array
        )

    def _parameters(self) -> Iterator[Parameter]:
        kernel, (args, keywords) = self.first.translation, self._calls[0]
        arrays, scalars = iter(kernel.arrays), enumerate(self.examples[0].scalars)
        names = self._definition.parameters.names
        for position, (name, argument) in enumerate(zip(names, self._arguments, strict=True)):
            is_given = position < len(args) or name in keywords
            for leaf in _leaves(argument):
                if isinstance(leaf, ArrayArgument):
                    array = next(arrays)
                    if leaf.ndim > MOST_AXES:
                        raise ValueError(
                            f"`{array.name}` has more than the {MOST_AXES} axes of Fortran"
                        )
                    yield Parameter(array.name, leaf.dtype, array.number, leaf.ndim)
                elif isinstance(leaf, ScalarArgument):
                    number, value = next(scalars)
                    type, label = (
                        np.dtype(PYTHON_TYPES.get(leaf.kind, leaf.kind)),
                        kernel.scalar_names[number],
                    )
                    yield Parameter(
                        label, type, number, None, leaf.kind is int, None if is_given else value
                    )


def _leaves(argument: Argument) -> Iterator[Argument]:
    if isinstance(argument, RecordArgument):
        for item in argument.items:
            yield from _leaves(item)
    else:
        yield argument


def _as_launcher(kernel: Any) -> Launcher:
    if isinstance(kernel, Launcher):
        return kernel
    if inspect.isfunction(kernel):
        return Kernel(kernel)
    name = getattr(kernel, "__name__", None) or repr(kernel)
    if isinstance(kernel, Task):
        raise TypeError(
            f"`{name}` is a task, whose body is Python, so it cannot be exported: export the"
            " kernels that it launches"
        )
    if isinstance(kernel, RawKernel):
        raise TypeError(f"`{name}` is a raw kernel, which cannot be exported: compile its source")
    raise TypeError(f"only kernels can be exported, and `{name}` is a {type(kernel).__name__}")


def _listed(examples: Any) -> Sequence[Any]:
    """A list that holds anything but calls is itself one call's arguments."""
    is_several = type(examples) is list and all(type(each) in (tuple, dict) for each in examples)
    return examples if is_several and examples else [examples]


def _as_call(name: str, example: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if isinstance(example, Mapping):
        return (), dict(example)
    if type(example) in (tuple, list):
        return tuple(example), {}
    raise TypeError(
        f"the example arguments of `{name}` must be a tuple, such as `(x,)`, or a dict of keywords;"
        f" not a {type(example).__name__}"
    )
