"""A kernel's function and options, with all that they have been compiled to."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from types import FunctionType
from typing import TYPE_CHECKING, Any, TypeAlias

from triga.errors import CompileError
from triga.language import is_const
from triga.runtime.caches import keep
from triga.runtime.launch.arguments import (
    ConstValue,
    Parameters,
    complete_arrays,
    describe,
    describe_array,
    identify,
)
from triga.runtime.memory.nodes import Node

if TYPE_CHECKING:
    from triga.compiler.signature import Triple
    from triga.runtime.launch.plan import Compiled
    from triga.runtime.launch.temporaries import CompiledArrays
    from triga.runtime.tune import Tuned

Grid: TypeAlias = "tuple[Triple, Triple]"

_SPECIALISATIONS = 32  # kept for one list of argument types


def _is_setting(value: Any) -> bool:
    items = value if type(value) is tuple and value else (value,)
    return all(type(item) in (bool, int) for item in items)


class Definition:
    def __init__(self, function: FunctionType, options: dict[str, Any]) -> None:
        self.function = function
        self.options = options
        self.parameters = Parameters(function, only_named=True)
        for parameter in self.parameters.all:
            if parameter.kind is parameter.VAR_POSITIONAL:
                code = function.__code__
                raise CompileError(
                    f"{code.co_filename}:{code.co_firstlineno}: the kernel {function.__name__} "
                    f"cannot take `{parameter}`: name each parameter, or pass a tuple"
                )
        self.constants = [
            number
            for number, parameter in enumerate(self.parameters.all)
            if is_const(parameter.annotation, function.__globals__)
        ]
        self.settings: list[int] = []  # see `compile_in_settings`
        self.plain_count = -1 if self.constants else self.parameters.count
        self.cases: dict[tuple[Any, ...], list[Any]] = {}  # `Case`s or `ArrayCase`s, latest first
        self._compiled: dict[Hashable, list[Compiled | CompiledArrays]] = {}
        self.tuned: dict[Node, Tuned] = {}  # what stands in for it on each device

    def arrange(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        if kwargs or len(args) != self.parameters.count:
            args = self.parameters.bind(args, kwargs)
        values = list(args)
        for number in self.constants:
            values[number] = ConstValue(values[number])
        for number in self.settings:
            if _is_setting(values[number]):
                values[number] = ConstValue(values[number])
        return tuple(values)

    def compile_in_settings(self, values: Sequence[Any]) -> bool:
        """After a refusal, whether the call is worth another try.

        In a function that was written for NumPy, an optional parameter such as `axis=0` or
        `keepdims=False` often decides what the code is. From now on such are taken as `tg.Const`.
        """
        optional = [n for n, p in enumerate(self.parameters.all) if p.default is not p.empty]
        if not any(_is_setting(values[number]) for number in optional):
            return False
        self.settings, self.plain_count = optional, -1
        return True

    def clip(self, places: frozenset[object]) -> None:
        """From now on the slices at these places may be clipped."""
        self.options = self.options | {"clipped": self.options.get("clipped", places) | places}
        self.cases, self._compiled = {}, {}

    def case(
        self, key: list[Any], grid: Grid | None, values: Sequence[Any], arrays: list[Any]
    ) -> Any:
        from triga.backends.cpu import library

        library.warm_up()  # in the background, while the compiler is loaded
        from triga.runtime.launch.dispatch import launch
        from triga.runtime.launch.plan import Case

        compiled = self.specialise(grid, values, arrays)
        optional = (
            v for v, p in zip(values, self.parameters.all, strict=True) if p.default is not p.empty
        )
        if compiled.spec.translation.has_mixed_dtypes and any(type(v) is bool for v in optional):
            raise CompileError("a flag may decide a dtype")  # so that it is compiled in
        everything = list(arrays)
        complete_arrays(compiled.spec, everything)
        case = compiled.case(grid and grid[0], everything)
        if isinstance(case, Case):
            case.launch = launch
        known = self.cases.get(tuple(key), [])
        keep(self.cases, tuple(key), [case, *known][:_SPECIALISATIONS])
        return case

    def specialise(
        self, grid: Grid | None, values: Sequence[Any], arrays: list[Any]
    ) -> Compiled | CompiledArrays:
        from triga.compiler import ArrayProgram, specialise
        from triga.compiler.signature import Options
        from triga.runtime.launch.plan import Compiled
        from triga.runtime.launch.temporaries import CompiledArrays

        remaining = iter(arrays)
        named = zip(self.parameters.names, values, strict=True)
        arguments = [describe(name, value, remaining) for name, value in named]
        shapes, size = [array.shape for array in arrays], grid and grid[1]
        identity = size, *map(identify, arguments)
        known = self._compiled.get(identity, [])
        for compiled in known:
            if compiled.spec.is_current() and compiled.spec.fits(shapes):
                return compiled
        options = Options(**self.options)
        spec = specialise(self.function, arguments, shapes, size, options, describe_array)
        name = self.function.__name__
        compiled = (
            CompiledArrays(name, spec) if isinstance(spec, ArrayProgram) else Compiled(name, spec)
        )
        keep(self._compiled, identity, [compiled, *known][:_SPECIALISATIONS])
        return compiled
