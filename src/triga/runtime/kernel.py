"""`@tg.kernel`: the object that users call, and the first steps of every launch."""

from __future__ import annotations

import contextlib
import functools
import inspect
import operator
import types
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, overload

from triga.errors import ClipError, CompileError, DeviceError
from triga.runtime.launch.arguments import complete_arrays, flatten
from triga.runtime.launch.definition import Definition, Grid
from triga.runtime.memory import nodes
from triga.runtime.scope import Device, current

if TYPE_CHECKING:
    from triga.compiler import Analysis
    from triga.compiler.signature import Target, Triple
    from triga.runtime.launch.plan import Compiled


class _Call(NamedTuple):
    compiled: Compiled
    analysis: Analysis
    groups: Triple | None
    arrays: list[Any]
    scalars: list[Any]


class Launcher:
    """A kernel with its grid, if it has one, and the instance that it was looked up on, if any."""

    def __init__(
        self, definition: Definition, grid: Grid | None, bound: tuple[Any, ...] = ()
    ) -> None:
        self._definition = definition
        self._grid = grid
        self._bound = bound

    @property
    def py_func(self) -> Callable[..., Any]:
        """The function as it was written."""
        function = self._definition.function
        return types.MethodType(function, *self._bound) if self._bound else function

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        definition = self._definition
        if definition.tuned and (tuned := definition.tuned.get(current().first)):
            launcher, kwargs = tuned(self, args, kwargs)
            return launcher(*args, **kwargs)
        given = args
        if kwargs or self._bound or len(args) != definition.plain_count:
            args = definition.arrange(self._bound + args, kwargs)
        scope = current()
        if scope.debug:
            from triga.runtime.launch.interpreted import run_kernel

            return run_kernel(
                definition.function, definition.parameters.names, args, self._grid, scope
            )

        key: list[Any] = [self._grid]
        sizes: list[Any] = []
        arrays: list[Any] = []
        scalars: list[Any] = []
        flatten(args, key, sizes, arrays, scalars)
        try:
            cases = definition.cases.get(tuple(key), ())
        except TypeError:  # an argument that `case` will refuse
            cases = ()
        for case in cases:
            place = case.scalar_key(scalars), *sizes
            plan = case.plans.get(place)
            if (plan or case.fits(arrays)) and case.is_current():
                break
        else:
            try:
                case, plan = definition.case(key, self._grid, args, arrays), None
                place = case.scalar_key(scalars), *sizes
            except CompileError as error:
                if not definition.compile_in_settings(args):
                    raise error.with_traceback(None) from None  # the compiler's frames only hide it
                return self(*given, **kwargs)
        if case.has_particulars:
            complete_arrays(case.compiled.spec, arrays)
        try:
            return case.launch(plan or case.plan(place, arrays, scalars), scope, arrays, scalars)
        except ClipError as error:  # from the analysis, so nothing has run
            definition.clip(error.places)
        return self(*given, **kwargs)

    def __getitem__(self, grid: Any) -> Launcher:
        if self._grid is not None:
            raise TypeError("this kernel already has its groups and their size")
        return Launcher(self._definition, parse_grid(grid), self._bound)

    def source(self, device: str | Device, /, *args: Any, **kwargs: Any) -> str:
        """The code generated for these arguments.

        `device` is a spec, or one of "c", "cuda" and "opencl", which need no such device.
        """
        call = self._analyse(args, kwargs, target := target_of(device))
        return call.compiled.spec.program(call.analysis, target).source

    def ir(self, /, *args: Any, after: str = "translate", **kwargs: Any) -> str:
        """The compiler's IR for these arguments and the current device, after the named step."""
        call = self._analyse(args, kwargs)
        return call.compiled.spec.show(call.analysis, current().first.backend.target, after)

    def explain(self, /, *args: Any, **kwargs: Any) -> str:
        """What a launch on the current devices would read, write, vectorise, check and split."""
        from triga.runtime.launch.plan import Case, Plan
        from triga.runtime.launch.split import explain

        scope = current()
        compiled, analysis, groups, arrays, scalars = self._analyse(args, kwargs)
        lines = [compiled.spec.explain(analysis, scope.first.backend.target)]
        if scope.splits or not (scope.first.is_host or scope.task_stream):
            plan = Plan(Case(compiled, groups, arrays), arrays, scalars)
            lines += explain(plan, scope, arrays, scalars)
        return "\n  ".join(lines)

    def _analyse(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], target: Target | None = None
    ) -> _Call:
        from triga.runtime.launch.layouts import layouts_at_rest
        from triga.runtime.launch.temporaries import sole_target

        if tuned := self._definition.tuned.get(current().first):
            launcher, kwargs = tuned(self, args, kwargs)
            return launcher._analyse(args, kwargs, target)
        values = self._definition.arrange(self._bound + args, kwargs)
        arrays: list[Any] = []
        scalars: list[Any] = []
        flatten(values, [], [], arrays, scalars)
        try:
            translated = self._definition.specialise(self._grid, values, arrays)
        except CompileError:
            if not self._definition.compile_in_settings(values):
                raise
            return self._analyse(args, kwargs, target)
        complete_arrays(translated.spec, arrays)
        compiled = translated.completed(arrays, scalars, target or sole_target(current()))
        groups = self._grid and self._grid[0]
        try:
            analysis = compiled.spec.analyse(layouts_at_rest(arrays), scalars, groups)
        except ClipError as error:
            self._definition.clip(error.places)
            return self._analyse(args, kwargs, target)
        return _Call(compiled, analysis, groups, arrays, scalars)


def parts_of(launcher: Launcher) -> tuple[Definition, Grid | None, tuple[Any, ...]]:
    """What a launcher was made from, for those who make another in its place."""
    return launcher._definition, launcher._grid, launcher._bound


def analysed(launcher: Launcher, args: Sequence[Any], kwargs: dict[str, Any]) -> _Call:
    """What the compiler makes of a call, which does not run."""
    return launcher._analyse(tuple(args), kwargs)


class Kernel(Launcher):
    """A function that `@tg.kernel` has marked.

    Call a loop kernel as `k(...)`, and a group kernel as `k[groups, size](...)`. A call raises
    `CompileError` if the function cannot be compiled for those arguments.
    """

    __module__ = "triga"

    def __init__(self, function: Any, **options: Any) -> None:
        self._is_static = isinstance(function, staticmethod)
        function = function.__func__ if self._is_static else getattr(function, "py_func", function)
        if not inspect.isfunction(function):
            raise TypeError(f"@tg.kernel takes a function written in Python, not {function!r}")
        super().__init__(Definition(function, options), None)
        functools.update_wrapper(self, function, updated=())
        self._launchers: dict[Any, Launcher] = {}

    def __getitem__(self, grid: Any) -> Launcher:
        try:
            return self._launchers[grid]
        except KeyError:
            if len(self._launchers) > 1024:
                self._launchers.clear()
            return self._launchers.setdefault(grid, Launcher(self._definition, parse_grid(grid)))
        except TypeError:  # it holds a list
            return Launcher(self._definition, parse_grid(grid))

    def __get__(self, instance: object, owner: type | None = None) -> Launcher:
        return (
            self
            if instance is None or self._is_static
            else Launcher(self._definition, None, (instance,))
        )

    def __reduce__(self) -> str:
        return self._definition.function.__qualname__  # by name, as a function is

    def __repr__(self) -> str:
        return f"<kernel {self._definition.function.__qualname__}>"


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
    libraries: bool = ...,
) -> Kernel: ...
@overload
def kernel(
    *,
    checked: bool = ...,
    fast_math: bool = ...,
    group_size: int | None = ...,
    max_registers: int | None = ...,
    libraries: bool = ...,
) -> Callable[[Callable[..., Any]], Kernel]: ...
def kernel(
    function: Callable[..., Any] | None = None,
    /,
    *,
    checked: bool = True,
    fast_math: bool = False,
    group_size: int | None = None,
    max_registers: int | None = None,
    libraries: bool = True,
) -> Kernel | Callable[[Callable[..., Any]], Kernel]:
    """Compile a function at its first call, for the current device and its arguments' types.

    Use it as `@tg.kernel`, or with options, as `@tg.kernel(fast_math=True)`.

    `checked=False` drops the run-time checks of indices, overflows and conflicts, so a mistake can
    corrupt memory. `fast_math=True` allows quicker and less exact arithmetic. `libraries=False`
    keeps large products, factorisations and FFTs in the kernel's own code. On a GPU, parallel loops
    run in groups of `group_size` items, and on CUDA an item gets at most `max_registers`.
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
        libraries=libraries,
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


def target_of(device: str | Device) -> Target:
    from triga.compiler.signature import Target

    spec = device.spec if isinstance(device, Device) else device
    if not isinstance(spec, str):
        raise TypeError('the first argument of `source` is "c", "cuda", "opencl" or a device spec')
    if spec == "cuda" or spec == "opencl":
        here = [node for node in current().nodes if node.kind == spec]
        with contextlib.suppress(DeviceError):
            return (here or nodes.resolve(spec))[0].backend.target
        return Target(
            "cuda" if spec == "cuda" else "opencl", has_shuffles=spec == "cuda", compute_units=128
        )
    return nodes.resolve("cpu" if spec == "c" else spec)[0].backend.target
