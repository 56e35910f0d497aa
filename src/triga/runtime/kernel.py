"""`@tg.kernel`: the object that users call, and the first steps of every launch."""

from __future__ import annotations

import contextlib
import functools
import inspect
import operator
import types
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, overload

from triga.errors import CompileError, DeviceError
from triga.language import is_const
from triga.runtime.caches import keep
from triga.runtime.launch.arguments import (
    Constant,
    Parameters,
    describe,
    describe_array,
    flatten,
    identify,
)
from triga.runtime.memory import nodes
from triga.runtime.scheduler import timeline
from triga.runtime.scope import Device, current

if TYPE_CHECKING:
    from triga.compiler import Survey
    from triga.compiler.signature import Target, Triple
    from triga.runtime.launch.cases import Case
    from triga.runtime.launch.plan import Compiled
    from triga.runtime.tune import Tuned

Grid: TypeAlias = "tuple[Triple, Triple]"

_SPECIALISATIONS = 32  # kept for one list of argument types


class _Call(NamedTuple):
    compiled: Compiled
    survey: Survey
    groups: Triple | None
    arrays: list[Any]
    scalars: list[Any]


class Launcher:
    """A kernel with its grid, if it has one, and the instance that it was looked up on, if any."""

    def __init__(self, kernel: Kernel, grid: Grid | None, bound: tuple[Any, ...] = ()) -> None:
        self._kernel = kernel
        self._grid = grid
        self._bound = bound

    @property
    def py_func(self) -> Callable[..., Any]:
        """The function as it was written."""
        function = self._kernel._function
        return types.MethodType(function, *self._bound) if self._bound else function

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        kernel = self._kernel
        if kernel._tuned and (tuned := kernel._tuned.get(current().first)):
            launcher, kwargs = tuned(self, args, kwargs)
            return launcher(*args, **kwargs)
        if kwargs or self._bound or len(args) != kernel._plain_count:
            args = kernel._arrange(self._bound + args, kwargs)
        scope = current()
        if scope.debug:
            from triga.runtime.launch.interpreted import run_kernel

            return run_kernel(kernel._function, kernel._parameters.names, args, self._grid, scope)

        key: list[Any] = [self._grid]
        arrays: list[Any] = []
        scalars: list[Any] = []
        flatten(args, key, arrays, scalars)
        try:
            case = kernel._cases[tuple(key)]
        except (KeyError, TypeError):
            case = None
        if case is None or not case.is_current():
            case = kernel._case(key, self._grid, args, arrays, scope.first)
        if case.uses_outer_arrays:
            case.compiled.add_outer_arrays(arrays)
        plan = case.plans.get(case.deciders(scalars)) or case.plan(arrays, scalars)
        if plan.direct and scope.runs_in_place and not timeline.logs:
            return plan.direct.launch(arrays, scalars)
        return kernel._launch(plan, scope, arrays, scalars)

    def __getitem__(self, grid: Any) -> Launcher:
        if self._grid is not None:
            raise TypeError("this kernel already has its groups and their size")
        return Launcher(self._kernel, parse_grid(grid), self._bound)

    def source(self, device: str | Device, /, *args: Any, **kwargs: Any) -> str:
        """The code generated for these arguments.

        `device` is a spec, or one of "c", "cuda" and "opencl", which need no such device.
        """
        call = self._survey(args, kwargs)
        return call.compiled.spec.program(call.survey, _target(device)).source

    def explain(self, /, *args: Any, **kwargs: Any) -> str:
        """What a launch on the current devices would read, write, vectorise, check and split."""
        from triga.runtime.launch.plan import Plan
        from triga.runtime.launch.split import explain

        scope, (compiled, survey, groups, arrays, scalars) = current(), self._survey(args, kwargs)
        lines = [compiled.spec.explain(survey, scope.first.backend.target)]
        if scope.splits or not (scope.first.is_host or scope.task_stream):
            lines += explain(Plan(compiled, groups, arrays, scalars), scope, arrays, scalars)
        return "\n  ".join(lines)

    def _survey(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Call:
        from triga.runtime.launch.plan import layouts_at_rest

        if tuned := self._kernel._tuned.get(current().first):
            launcher, kwargs = tuned(self, args, kwargs)
            return launcher._survey(args, kwargs)
        values = self._kernel._arrange(self._bound + args, kwargs)
        arrays: list[Any] = []
        scalars: list[Any] = []
        flatten(values, [], arrays, scalars)
        compiled = self._kernel._specialise(self._grid, values, arrays)
        compiled.add_outer_arrays(arrays)
        groups = self._grid and self._grid[0]
        survey = compiled.spec.survey(layouts_at_rest(arrays), scalars, groups)
        return _Call(compiled, survey, groups, arrays, scalars)


class Kernel(Launcher):
    """A function that `@tg.kernel` has marked.

    Call a loop kernel as `k(...)`, and a group kernel as `k[groups, size](...)`.
    """

    __module__ = "triga"

    def __init__(self, function: Any, **options: Any) -> None:
        super().__init__(self, None)
        self._is_static = isinstance(function, staticmethod)
        function = function.__func__ if self._is_static else getattr(function, "py_func", function)
        if not inspect.isfunction(function):
            raise TypeError(f"@tg.kernel takes a function written in Python, not {function!r}")
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._options = options
        self._parameters = Parameters(function)
        for parameter in self._parameters.all:
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                code = function.__code__
                raise CompileError(
                    f"{code.co_filename}:{code.co_firstlineno}: the kernel {function.__name__} "
                    f"cannot take `{parameter}`: name each parameter, or pass a tuple"
                )
        self._constants = [
            number
            for number, parameter in enumerate(self._parameters.all)
            if is_const(parameter.annotation, function.__globals__)
        ]
        self._plain_count = -1 if self._constants else self._parameters.count
        self._cases: dict[tuple[Any, ...], Case] = {}
        self._compiled: dict[Hashable, list[Compiled]] = {}
        self._launchers: dict[Any, Launcher] = {}
        self._tuned: dict[nodes.Node, Tuned] = {}

    def __getitem__(self, grid: Any) -> Launcher:
        try:
            return self._launchers[grid]
        except KeyError:
            if len(self._launchers) > 1024:
                self._launchers.clear()
            return self._launchers.setdefault(grid, Launcher(self, parse_grid(grid)))
        except TypeError:  # it holds a list
            return Launcher(self, parse_grid(grid))

    def __get__(self, instance: object, owner: type | None = None) -> Launcher:
        return self if instance is None or self._is_static else Launcher(self, None, (instance,))

    def __reduce__(self) -> str:
        return self._function.__qualname__  # by name, as a function is

    def __repr__(self) -> str:
        return f"<kernel {self._function.__qualname__}>"

    def _arrange(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        if kwargs or len(args) != self._parameters.count:
            args = self._parameters.bind(args, kwargs)
        values = list(args)
        for number in self._constants:
            values[number] = Constant(values[number])
        return tuple(values)

    def _case(
        self, key: list[Any], grid: Grid | None, values: Sequence[Any], arrays: list[Any], node: Any
    ) -> Case:
        node.backend.warm_up()  # what can be built in the background, before the compiler is loaded
        from triga.runtime.launch.cases import Case
        from triga.runtime.launch.dispatch import launch

        self._launch = launch
        case = Case(self._specialise(grid, values, arrays), grid and grid[0])
        return keep(self._cases, tuple(key), case)

    def _specialise(self, grid: Grid | None, values: Sequence[Any], arrays: list[Any]) -> Compiled:
        from triga.compiler import specialise
        from triga.compiler.signature import Options
        from triga.runtime.launch.plan import Compiled

        remaining = iter(arrays)
        named = zip(self._parameters.names, values, strict=True)
        arguments = [describe(name, value, remaining) for name, value in named]
        shapes, size = [array.shape for array in arrays], grid and grid[1]
        identity = size, *map(identify, arguments)
        known = self._compiled.get(identity, [])
        for compiled in known:
            if compiled.spec.is_current() and compiled.spec.fits(shapes):
                return compiled
        options = Options(**self._options)
        spec = specialise(self._function, arguments, shapes, size, options, describe_array)
        compiled = Compiled(self._function.__name__, spec)
        keep(self._compiled, identity, [compiled, *known][:_SPECIALISATIONS])
        return compiled


@overload
def kernel(function: Callable[..., Any], /) -> Kernel: ...
@overload
def kernel(
    function: Callable[..., Any],
    /,
    *,
    checked: bool = ...,
    fast_math: bool = ...,
    group_size: int | None = ...,
    max_registers: int | None = ...,
) -> Kernel: ...
@overload
def kernel(
    *,
    checked: bool = ...,
    fast_math: bool = ...,
    group_size: int | None = ...,
    max_registers: int | None = ...,
) -> Callable[[Callable[..., Any]], Kernel]: ...
def kernel(
    function: Callable[..., Any] | None = None,
    /,
    *,
    checked: bool = True,
    fast_math: bool = False,
    group_size: int | None = None,
    max_registers: int | None = None,
) -> Kernel | Callable[[Callable[..., Any]], Kernel]:
    """Mark a function as a kernel. It is compiled when first called, for the types it is given.

    `checked=False` drops the index checks that cannot be proved away. `fast_math=True` allows
    quicker and less exact arithmetic. On a GPU, loops run in groups of `group_size` items.
    On CUDA an item gets at most `max_registers`, so that more groups can run at once.
    """
    if group_size is not None:
        (group_size, _, _) = _triple("group_size", [group_size], least=1)
    if max_registers is not None and max_registers not in range(24, 256):
        raise ValueError(f"max_registers must be an int from 24 to 255, not {max_registers!r}")
    make = functools.partial(
        Kernel,
        checked=checked,
        fast_math=fast_math,
        group_size=group_size,
        max_registers=max_registers and int(max_registers),
    )
    return make if function is None else make(function)


def parse_grid(grid: Any) -> Grid:
    if not isinstance(grid, tuple) or len(grid) != 2:
        raise TypeError("launch a group kernel as k[groups, size](...), each an int or up to three")
    return _triple("the number of groups", grid[0], 0), _triple("the size of a group", grid[1], 1)


def _triple(what: str, given: Any, least: int) -> Triple:
    try:
        counts = [
            operator.index(n) for n in (given if isinstance(given, tuple | list) else [given])
        ]
    except TypeError:
        raise TypeError(f"{what} must be an int or up to three, not {given!r}") from None
    if not 1 <= len(counts) <= 3 or min(counts) < least:
        raise ValueError(f"{what} must be up to three ints, each at least {least}; not {given!r}")
    x, y, z = (*counts, 1, 1)[:3]
    return x, y, z


def _target(device: str | Device) -> Target:
    from triga.compiler.signature import Target

    spec = device.spec if isinstance(device, Device) else device
    if not isinstance(spec, str):
        raise TypeError('the first argument of `source` is "c", "cuda", "opencl" or a device spec')
    if spec == "cuda" or spec == "opencl":
        here = [node for node in current().nodes if node.kind == spec]
        with contextlib.suppress(DeviceError):
            return (here or nodes.resolve(spec))[0].backend.target
        return Target("cuda" if spec == "cuda" else "opencl", compute_units=128)
    return nodes.resolve("cpu" if spec == "c" else spec)[0].backend.target
