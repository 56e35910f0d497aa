"""Differentiation as words of the kernel language, so that a kernel may use them and they nest.

`runtime.derivatives` makes kernels of them, for calls from Python. Each call of `pushed` or
`pulled` opens a *level*, which keeps its derivative apart from those of the calls around it.
"""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numpy as np

from triga.language.arrays.primitives import refuse

Function: TypeAlias = Callable[..., Any]
Rule = TypeVar("Rule", bound=Function)

# The attributes in which a function keeps its rules, or a stand-in that can be differentiated.
JVP_RULE, VJP_RULE, STAND_IN = "triga_jvp_rule", "triga_vjp_rule", "triga_stand_in"


def mapped(change: Callable[[Any], Any], value: Any) -> Any:
    """Applied to the leaves of tuples, lists, dicts and dataclasses."""
    if isinstance(value, tuple | list):
        items = [mapped(change, item) for item in value]
        return items if isinstance(value, list) else tuple.__new__(type(value), items)
    if isinstance(value, dict):
        return {key: mapped(change, item) for key, item in value.items()}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        record = object.__new__(type(value))
        for field in dataclasses.fields(value):
            object.__setattr__(record, field.name, mapped(change, getattr(value, field.name)))
        return record
    return change(value)


# What the compiler knows by itself.


def evaluated(function: Function, args: Any) -> Any:
    """`function(*args)` on copies."""
    raise NotImplementedError("only a compiled kernel can differentiate")


def pushed(function: Function, args: Any, positions: Any, tangents: Any) -> Any:
    """`function(*args)` on copies, and its tangent, given those of the arguments at `positions`."""
    raise NotImplementedError("only a compiled kernel can differentiate")


def pulled(function: Function, args: Any, positions: Any, seed: Function, memory: Any) -> Any:
    """`function(*args)` on copies, and the cotangents of the arguments at `positions`.

    `seed` maps the result to the part of it that counts, and the cotangent of that.
    """
    raise NotImplementedError("only a compiled kernel can differentiate")


def float_positions(args: Any) -> Any:
    """Of the arguments that are floats, or that hold some."""
    raise NotImplementedError("only a compiled kernel can differentiate")


def copied(value: Any) -> Any:
    """With a copy of each array in it."""

    def copy(leaf: Any) -> Any:
        if isinstance(leaf, type) or not hasattr(leaf, "shape"):
            return leaf
        return leaf.clone() if hasattr(leaf, "clone") else getattr(leaf, "copy", lambda: leaf)()

    return mapped(copy, value)


def frozen(function: Function) -> Function:
    """With a copy of all that it takes from the kernel around it, as that is now."""
    raise NotImplementedError("only a compiled kernel can differentiate")


def is_differentiated() -> bool:
    return False


def held(function: Function) -> Any:
    """`function()`, which is a constant to the innermost level."""
    return function()


def stop_gradient(value: Any) -> Any:
    """A copy of a number, an array or a record of them, which is a constant to every derivative."""
    return copied(value)


# The words.


def value_and_grad(
    f: Function, argnums: Any = 0, *, has_aux: bool = False, memory: Any = None
) -> Function:
    def seed(result: Any) -> Any:
        if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
            refuse("With `has_aux`, the function must return a pair.", "Return `value, others`.")
        value = result[0] if has_aux else result
        if not _is_real_number(value):
            refuse(
                "A gradient needs a function that returns one real float.",
                "Return a sum, or use `tg.vjp`. To return more beside it, pass `has_aux=True`.",
            )
        return value, 1.0

    def both(*args: Any, **keywords: Any) -> Any:
        is_one = isinstance(argnums, int)
        positions = (argnums,) if is_one else tuple(argnums)
        result, bars = pulled(lambda *own: f(*own, **keywords), args, positions, seed, memory)
        return result, bars[0] if is_one else bars

    return both


def _is_real_number(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim == 0 and value.dtype.kind == "f"
    return isinstance(value, float | np.floating)


def grad(f: Function, argnums: Any = 0, *, has_aux: bool = False, memory: Any = None) -> Function:
    def gradient(*args: Any, **keywords: Any) -> Any:
        both = value_and_grad(f, argnums, has_aux=has_aux, memory=memory)
        result, bars = both(*args, **keywords)
        return (bars, result[1]) if has_aux else bars

    return gradient


def jvp(f: Function, args: Any, tangents: Any) -> Any:
    positions = tuple(range(len(args))) if len(tangents) == len(args) else float_positions(args)
    return jvp_of(f, positions)(tuple(tangents), *args)


def vjp(f: Function, *args: Any, memory: Any = None) -> Any:
    kept = copied(args)
    pull_back = vjp_of(frozen(f), float_positions(args), memory)
    return value_of(f)(None, *args), lambda cotangent: pull_back(cotangent, *kept)


# Each of these gives a function with one more parameter before those of `f`.


def jvp_of(f: Function, positions: Any) -> Function:
    def push(tangents: Any, /, *args: Any, **keywords: Any) -> Any:
        return pushed(lambda *own: f(*own, **keywords), args, positions, tangents)

    return push


def vjp_of(f: Function, positions: Any, memory: Any) -> Function:
    def pull(cotangent: Any, /, *args: Any, **keywords: Any) -> Any:
        def seed(result: Any) -> Any:
            return result, cotangent

        return pulled(lambda *own: f(*own, **keywords), args, positions, seed, memory)[1]

    return pull


def value_of(f: Function) -> Function:
    def evaluate(_: None, /, *args: Any, **keywords: Any) -> Any:
        return evaluated(lambda *own: f(*own, **keywords), args)

    return evaluate


# Rules.


def jvp_rule(helper: Function) -> Callable[[Rule], Rule]:
    """Decorate a function that replaces the derivative of `helper`, in both modes.

    It is called as `rule(args, tangents)`, and returns the helper's result and its tangent. Reverse
    mode transposes it, so the tangent must be linear in `tangents`.
    """
    return _attaching(helper, JVP_RULE)


def vjp_rule(helper: Function) -> Callable[[Rule], Rule]:
    """Decorate a function that replaces the derivative of `helper`, in reverse mode only.

    It is called as `rule(args, result, cotangent)`, and returns a cotangent or None for each of the
    helper's arguments. It takes precedence over a `tg.jvp_rule`.
    """
    return _attaching(helper, VJP_RULE)


def stands_in_for(helper: Function) -> Callable[[Rule], Rule]:
    """Decorates a function with the same results, to be differentiated in the helper's place."""
    return _attaching(helper, STAND_IN)


def _attaching(helper: Function, name: str) -> Callable[[Rule], Rule]:
    function = getattr(helper, "py_func", helper)
    if not inspect.isfunction(function):
        raise TypeError(f"only a function written in Python can be given a rule, not {helper!r}")
    parameters = inspect.signature(function).parameters.values()
    if name != STAND_IN and any(each.kind > each.VAR_POSITIONAL for each in parameters):
        raise TypeError(f"a rule gets arguments by position, but {function.__name__} has keywords")

    def attach(rule: Rule) -> Rule:
        setattr(function, name, rule)
        return rule

    return attach


def linear_solve(apply: Function, b: Any, solve: Function, solve_transposed: Function) -> Any:
    """Return `solve(b)`, and differentiate it by one more solve, not through its iterations.

    `apply(x)` is a linear operator, which returns an array of the shape of `x`. `solve(b)` returns
    the x with `apply(x) == b`, and `solve_transposed` does so for the transpose, with no
    conjugation. Derivatives reach `b` and all that `apply` reads.
    """
    if not is_differentiated():
        return solve(b)
    x = held(lambda: linear_solve(apply, b, solve, solve_transposed))
    return _corrected(x, b - apply(x), apply, solve, solve_transposed)


def _corrected(
    x: Any, residual: Any, apply: Function, solve: Function, transposed: Function
) -> Any:
    """x + A⁻¹ `residual`, for a residual that is zero but has a derivative."""
    return x


@jvp_rule(_corrected)
def _corrected_tangent(args: Any, tangents: Any) -> Any:
    x, _, apply, solve, solve_transposed = args
    return x, tangents[0] + linear_solve(apply, tangents[1], solve, solve_transposed)


@vjp_rule(_corrected)
def _corrected_cotangents(args: Any, x: Any, cotangent: Any) -> Any:
    _, _, apply, solve, solve_transposed = args

    def apply_transposed(c: Any) -> Any:
        return vjp_of(apply, (0,), None)(c, c)[0]

    adjoint = linear_solve(apply_transposed, cotangent, solve_transposed, solve)
    return cotangent, adjoint, None, None, None
