"""`tg.grad` and its kin, as Python calls them: each is a kernel round a word of the language."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from triga.errors import CompileError
from triga.language import Const, is_const
from triga.language import derivatives as words
from triga.runtime.kernel import Kernel, Launcher, parts_of
from triga.runtime.launch.arguments import flatten
from triga.runtime.scope import current, on, parse_size

Function: TypeAlias = Callable[..., Any]
Size: TypeAlias = int | str | None
Marked = TypeVar("Marked", bound=Function)

_KEPT = 256  # kernels, so that a `tg.grad(f)` in a loop compiles once


class Derivative(Kernel):
    """A kernel that differentiates. The debugger cannot, so under it this runs on the CPU."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if current().debug:
            with on("cpu"):
                return super().__call__(*args, **kwargs)
        return super().__call__(*args, **kwargs)

    def __reduce__(self) -> str:
        raise TypeError("a derivative cannot be pickled: pickle its function")


def parameters_of(f: Function, count: int = 0) -> list[inspect.Parameter]:
    """With `Const` spelled out, and a `*parameter` spread over a call's `count` arguments."""
    if isinstance(f, Launcher) and parts_of(f)[1] is not None:
        code = parts_of(f)[0].function.__code__
        raise CompileError(
            f'A group kernel has no derivative.\n  File "{code.co_filename}", line'
            f" {code.co_firstlineno}\nWrite it with `tg.parallel`."
        )
    if not callable(f):
        raise TypeError(f"only a function can be differentiated, not {f!r}")
    plain, found = getattr(f, "py_func", f), list[inspect.Parameter]()
    package = (getattr(plain, "__module__", None) or "numpy").partition(".")[0]
    is_numpys = package in ("numpy", "scipy", "math")
    declared = inspect.signature((lambda *args: None) if is_numpys else plain).parameters.values()
    for each in declared:
        if each.kind is each.VAR_POSITIONAL:
            names = (f"{each.name}_{n}" for n in range(count - len(found)))
            found += [inspect.Parameter(name, each.POSITIONAL_OR_KEYWORD) for name in names]
        elif each.kind is not each.VAR_KEYWORD:
            is_constant = is_const(each.annotation, getattr(plain, "__globals__", None))
            found.append(each.replace(annotation=Const if is_constant else each.empty))
    return found


def _kernel(
    function: Any, name: str, f: Function, parameters: Sequence[inspect.Parameter]
) -> Derivative:
    function.__signature__ = inspect.Signature(parameters)
    function.__name__ = function.__qualname__ = f"{name}_{getattr(f, '__name__', 'function')}"
    function.triga_origin = getattr(getattr(f, "py_func", f), "__code__", None)
    options = parts_of(f)[0].options if isinstance(f, Launcher) else {}
    return Derivative(function, **options)


@functools.lru_cache(_KEPT)
def _gradient(word: Function, f: Function, count: int, *settings: Any) -> Derivative:
    argnums, has_aux, memory = settings
    parameters = parameters_of(f, count)
    function = word(f, argnums, has_aux=has_aux, memory=memory)
    for n in argnums if isinstance(argnums, tuple) else [argnums]:
        if -len(parameters) <= n < len(parameters) and parameters[n].annotation is Const:
            raise TypeError(f"`{parameters[n].name}` is a tg.Const, which has no derivative")
    return _kernel(function, word.__name__, f, parameters)


def _for_any_call(
    word: Function, f: Function, argnums: Any, has_aux: bool, memory: Size
) -> Function:
    try:
        is_one = not isinstance(argnums, tuple | list | range)
        argnums = operator.index(argnums) if is_one else tuple(map(operator.index, argnums))
    except TypeError:
        raise TypeError(f"`argnums` must be an int or a tuple of ints, not {argnums!r}") from None
    settings = argnums, bool(has_aux), parse_size(memory)
    if len(parameters_of(f)) == len(parameters_of(f, 256)):
        return _gradient(word, f, 0, *settings)

    def gradient(*args: Any, **keywords: Any) -> Any:
        return _gradient(word, f, len(args), *settings)(*args, **keywords)

    return _in_kernels(word(f, argnums, has_aux=has_aux, memory=settings[2]))(gradient)


def _in_kernels(word: Function) -> Callable[[Marked], Marked]:
    """Says what a kernel is to inline, when it calls a function."""

    def mark(function: Marked) -> Marked:
        vars(function)["py_func"] = word
        return function

    return mark


@_in_kernels(words.grad)
def grad(
    f: Function, argnums: int | Sequence[int] = 0, *, has_aux: bool = False, memory: Size = None
) -> Function:
    """Make a kernel that takes the arguments of `f` and returns the gradient of its result.

    `f` is a kernel, or a plain function that could be one, and returns a real number. It works on
    copies, so the caller's arguments stay as they were.

    `argnums` is the position of the argument to differentiate by, or a tuple of them, which gives a
    tuple of gradients. With `has_aux`, `f` returns `(value, others)` and the kernel returns
    `(gradient, others)`. `memory` limits all that a call allocates, in bytes or as "2GiB".
    """
    return _for_any_call(words.grad, f, argnums, has_aux, memory)


@_in_kernels(words.value_and_grad)
def value_and_grad(
    f: Function, argnums: int | Sequence[int] = 0, *, has_aux: bool = False, memory: Size = None
) -> Function:
    """As `tg.grad`, but the kernel returns `(value, gradient)`.

    With `has_aux` it returns `((value, others), gradient)`.
    """
    return _for_any_call(words.value_and_grad, f, argnums, has_aux, memory)


@functools.lru_cache(_KEPT)
def leading(word: Function, f: Function, count: int, *settings: Any) -> Derivative:
    """A kernel that takes one more argument before those of `f`."""
    others, name = parameters_of(f, count), "derivative"
    while any(each.name == name for each in others):
        name += "_"
    first = inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY)
    return _kernel(word(f, *settings), word.__name__.removesuffix("_of"), f, [first, *others])


def float_positions(f: Function, args: Sequence[Any]) -> tuple[int, ...]:
    """Of the arguments that hold floats, and are not compiled in."""

    def has_floats(value: Any) -> bool:
        arrays: list[Any] = []
        scalars: list[Any] = []
        flatten([value], [], [], arrays, scalars)
        types = (*(array.dtype for array in arrays), *map(np.result_type, map(type, scalars)))
        return any(each.kind in "fc" for each in types)

    pairs = enumerate(zip(parameters_of(f, len(args)), args, strict=False))
    return tuple(n for n, (each, arg) in pairs if each.annotation is not Const and has_floats(arg))


@_in_kernels(words.jvp)
def jvp(f: Function, args: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """Forward mode: return `f(*args)`, and its derivative in the direction of `tangents`.

    Give a tangent for each argument, with None for one that stays fixed, or else one for each
    argument that holds floats. The arguments are left as they were.
    """
    if not (isinstance(args, tuple | list) and isinstance(tangents, tuple | list)):
        raise TypeError("the arguments and the tangents must each be a tuple, as in (x,)")
    positions = float_positions(f, args)
    if len(tangents) == len(args):
        tangents = [tangents[n] for n in positions]
    elif len(tangents) != len(positions):
        raise TypeError(
            f"there are {len(tangents)} tangents for {len(args)} arguments, of which"
            f" {len(positions)} hold floats: give one for each of either"
        )
    pair: tuple[Any, Any] = leading(words.jvp_of, f, len(args), positions)(
        as_tuples(tangents), *args
    )
    return pair


@_in_kernels(words.vjp)
def vjp(f: Function, *args: Any, memory: Size = None) -> tuple[Any, Function]:
    """Reverse mode: return `f(*args)`, and a function for its vector-Jacobian products.

    That function takes a cotangent of the result's shape, and returns a tuple with a cotangent for
    each argument that holds floats. It runs `f` again, on a copy of the arguments as they are now,
    and raises `RuntimeError` if a global or closure variable that `f` reads has changed. `memory`
    is as in `tg.grad`.
    """
    pull_back = leading(words.vjp_of, f, len(args), float_positions(f, args), parse_size(memory))
    forward = leading(words.value_of, f, len(args))
    result = forward(None, *args)
    copies, require_unchanged = kept(f, args), watch_globals(forward, args)

    def back(cotangent: Any) -> Any:
        require_unchanged()
        return pull_back(as_tuples(cotangent), *copies)

    return result, back


def kept(f: Function, args: Sequence[Any]) -> tuple[Any, ...]:
    """Copies of the arguments, but for those that are compiled in."""
    pairs = zip(parameters_of(f, len(args)), args, strict=False)
    return tuple(arg if each.annotation is Const else words.copied(arg) for each, arg in pairs)


def translated(forward: Derivative, args: Sequence[Any]) -> tuple[Any, list[Any], list[Any]]:
    """What the compiler makes of `forward(None, *args)`, with that call's arrays and scalars."""
    definition = parts_of(forward)[0]
    values = definition.arrange((None, *args), {})
    arrays: list[Any] = []
    scalars: list[Any] = []
    flatten(values, [], [], arrays, scalars)
    return definition.specialise(None, values, arrays).spec, arrays, scalars


@Derivative
def _copy(array: Any) -> Any:
    return array.copy()


@Derivative
def _differ(a: Any, b: Any) -> Any:
    return np.any((a != b) & ((a == a) | (b == b)))


def watch_globals(forward: Derivative, args: Sequence[Any]) -> Callable[[], None]:
    """A check for the reverse pass, which runs the function again and must find what it read."""
    spec = translated(forward, args)[0]
    copies = [(array, _copy(array)) for array in spec.outer_arrays]

    def require_unchanged() -> None:
        if not spec.is_current() or any(_differ(*pair) for pair in copies):
            raise RuntimeError(
                f"a global or closure variable that {spec.name.removeprefix('value_')} reads has"
                " changed since the forward call, so its derivative would be wrong: pass that"
                " value as an argument"
            )

    return require_unchanged


def as_tuples(value: Any) -> Any:
    """A kernel may return lists and dicts, but takes neither."""
    if isinstance(value, list | dict) or type(value) is tuple:
        return tuple(map(as_tuples, value.values() if isinstance(value, dict) else value))
    return value
