"""Arithmetic on numbers that have `alternatives`: once for each path, where it would differ."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from triga.compiler.frontend import arithmetic, conversions
from triga.compiler.frontend.alternatives import (
    alternatives_of,
    is_held,
    meeting_kind,
    own_number,
    plain,
    stands_for,
    with_alternatives,
    without_large_literals,
)
from triga.compiler.frontend.context import Context
from triga.compiler.frontend.control import branch
from triga.compiler.frontend.values import Kind, Scalar, is_number, is_static, kind_of, number
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.types import BOOL, C128, F64, I64, holds, is_integer


def apply_operator(context: Context, ufunc: np.ufunc, *args: Any) -> Any:
    operator = functools.partial(arithmetic.apply_operator, context, ufunc)
    if ufunc in arithmetic.COMPARISONS or not _are_exact_integers(args) or ufunc is np.power:
        return apply(context, operator, *args, compares=ufunc in arithmetic.COMPARISONS)
    # Wrapping comes to the same before the operation as after it. So the common value needs no
    # choosing, and stays a plain sum or product, which the analyses can follow.
    common = operator(*map(plain, args))
    result = apply(context, operator, *args)
    is_like = isinstance(common, Scalar) and kind_of(result) == kind_of(common)
    if is_like and alternatives_of(result):
        return dataclasses.replace(result, value=common.value)
    return result


def apply(
    context: Context, function: Callable[..., Any], *args: Any, compares: bool = False
) -> Any:
    """A function of numbers that has no effects."""
    if not any(map(alternatives_of, args)) or not all(map(is_number, args)):
        return function(*args)
    if any(map(_may_be_any_python_number, args)):
        args = tuple(map(without_large_literals, args))
    if _are_held(args) if compares else _converts_alike(args):
        return function(*args)
    position, mixed = next(pair for pair in enumerate(args) if alternatives_of(pair[1]))
    first, *others = mixed.alternatives
    before, after = args[:position], args[position + 1 :]
    # The check of a product with the constant would guard a value that nothing goes on to use.
    if mixed.value.type == I64 and is_held(first, I64) and not is_static((before, after)):
        first = first._replace(number=None)

    def given(value: Any) -> Any:
        return apply(context, function, *before, value, *after, compares=compares)

    def if_taken() -> Any:
        with conversions.raising_later(context):
            result = given(own_number(context.build, mixed, first))
        # NumPy's function of a Python float is a float64, but it need not widen the other paths.
        is_double = first.kind.weak and is_number(result) and kind_of(result).type in (F64, C128)
        if is_double and isinstance(result, Scalar):
            return dataclasses.replace(result, weak=True)
        return result.item() if isinstance(result, np.inexact) else result

    rest = with_alternatives(mixed.value, mixed.weak, others)
    return branch(context, first.taken, if_taken, lambda: given(rest))


def _may_be_any_python_number(value: Any) -> bool:
    others = (each.number for each in alternatives_of(value))
    is_weak = isinstance(value, Scalar) and value.weak
    return is_weak or any(own is None or isinstance(own, Scalar) for own in others)


def _are_held(args: Sequence[Any]) -> bool:
    return all(is_held(each, arg.value.type) for arg in args for each in alternatives_of(arg))


def _are_exact_integers(args: Sequence[Any]) -> bool:
    """Whether some have alternatives, and all are integers that their common type holds."""
    if not any(map(alternatives_of, args)) or not _are_held(args):
        return False
    type = meeting_kind(*args).type
    constants = (arg for arg in args if isinstance(arg, int))
    return is_integer(type) and all(conversions.fits(arg, type) for arg in constants)


def _converts_alike(args: Sequence[Any]) -> bool:
    """Whether every path works in the same NumPy type, or in one that this holds."""
    if all(kind_of(arg).weak or alternatives_of(arg) for arg in args):
        return not any(map(alternatives_of, args))
    samples = [kind_of(arg).sample() for arg in args]
    return all(
        holds(np.result_type(*samples), np.result_type(*samples[:n], own, *samples[n + 1 :]))
        for n, arg in enumerate(args)
        for own in (each.kind.sample() for each in alternatives_of(arg))
    )


def extreme(context: Context, name: str, left: Any, right: Any) -> Any:
    """Python's `min` or `max` of two numbers, which is one of the two, in its own type."""
    common = arithmetic.extreme(context, name, left, right)
    kind, pair = kind_of(common), (left, right)
    if not isinstance(common, Scalar) or kind != meeting_kind(*pair):
        return common  # a constant, or an integer that has been widened
    if all(not alternatives_of(side) and stands_for(kind, side) for side in pair):
        return common
    lesser, greater = pair if name == "max" else pair[::-1]
    is_less = apply(context, functools.partial(_less, context), lesser, greater, compares=True)
    right_wins = conversions.truth(context, is_less)
    alternatives = alternatives_of(branch(context, right_wins, lambda: right, lambda: left))
    if is_integer(kind.type):  # an int that does not fit has raised by now
        alternatives = tuple(
            each._replace(number=None) if isinstance(each.number, Scalar) else each
            for each in alternatives
        )
    return with_alternatives(common.value, kind.weak, alternatives)


def _less(context: Context, left: Any, right: Any) -> Any:
    """`<`, exact between Python's int and float. A check would make `max` no reduction."""
    pair, build = (left, right), context.build
    if {*map(kind_of, pair)} != {Kind(I64, True), Kind(F64, True)} or is_static(pair):
        return arithmetic.apply_operator(context, np.less, left, right)
    rounded = [conversions.operand(context, side, F64) for side in pair]
    is_left_whole = kind_of(left).type == I64
    if is_static(whole := left if is_left_whole else right) and not conversions.fits(whole, I64):
        return arithmetic.apply_operator(context, np.less, left, right)
    ties, is_beyond = (
        build.op("eq", *rounded),
        build.op("le", ir.constant(2.0**63, F64), rounded[0]),
    )
    can_convert = build.op("and", ties, build.op("not", is_beyond))
    converted = build.cast(build.op("select", can_convert, rounded[0], 0), I64)
    exact = [conversions.index(context, whole), converted][:: 1 if is_left_whole else -1]
    if_tied = build.op(
        "select", is_beyond, ir.constant(is_left_whole, BOOL), build.op("lt", *exact)
    )
    return number(build.op("select", ties, if_tied, build.op("lt", *rounded)), True)


def pick(context: Context, position: Any, items: Sequence[Any]) -> Any:
    """The item at a position that is known to be in range."""
    if len(items) == 1:
        return items[0]
    half, build = len(items) // 2, context.build
    at = conversions.index(context, position)
    return branch(
        context,
        build.op("lt", at, half),
        lambda: pick(context, position, items[:half]),
        lambda: pick(context, number(build.op("sub", at, half)), items[half:]),
    )
