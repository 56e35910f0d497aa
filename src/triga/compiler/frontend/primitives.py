"""What `language.arrays.primitives` mean to the compiler."""

from __future__ import annotations

from typing import Any

from triga.compiler.frontend import (
    arrays,
    conversions,
    exports,
    storage,
    tabulation,
)
from triga.compiler.frontend.context import Context, Unreachable
from triga.compiler.frontend.python_functions import single
from triga.compiler.frontend.registry import builtin
from triga.compiler.frontend.reshaping import lengths_of
from triga.compiler.frontend.rules import call_by_rule
from triga.compiler.frontend.settings import as_dtype, dtype_or
from triga.compiler.frontend.values import (
    UNSET,
    Deferred,
    View,
    is_static,
    number,
)
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Draft
from triga.compiler.ir.requests import DECOMPOSITIONS
from triga.language.arrays import primitives


def _on_numbers(context: Context, function: Any) -> tabulation.Element:
    return lambda index: single(context, context.call(function, tuple(map(number, index))))


@builtin(primitives.tabulate)
def _tabulate(context: Context, shape: Any, element: Any, dtype: Any) -> View:
    lengths, type = lengths_of(context, shape), dtype_or(context, dtype, None)
    return tabulation.tabulate(context, lengths, _on_numbers(context, element), type)


@builtin(primitives.fold)
def _fold(context: Context, ufunc: Any, shape: Any, term: Any, dtype: Any) -> Any:
    lengths, type = lengths_of(context, shape), as_dtype(context, dtype)
    return tabulation.fold(context, ufunc, lengths, _on_numbers(context, term), type)


@builtin(primitives.is_one)
def _is_one(context: Context, length: Any, function: str) -> bool:
    condition = context.build.op("eq", conversions.index(context, length), 1)
    if (outcome := context.decide(condition)) is not None:
        return outcome
    problem = (
        f"`{function}` drops an axis of length 1 only if the arguments' shapes show that length"
    )
    is_other = context.build.op("not", condition)
    context.require(is_other, "the length is not 1", lambda: ValueError(problem))
    return False


builtin(primitives.refuse)(lambda context, problem, advice: context.refuse(problem, advice))


@builtin(primitives.is_known)
def _is_known(context: Context, value: Any, up_to: int = -1) -> bool:
    (settled,) = context.fix_if_small([conversions.index(context, value)], up_to)
    return isinstance(settled, ir.Constant)


builtin(primitives.derivative_order)(lambda context: len(context.levels))


@builtin(primitives.at_compile_time)
def _at_compile_time(context: Context, function: Any, *arguments: Any) -> Any:
    if not is_static(arguments):
        context.refuse_unknown(
            "Subscripts must be known at compile time.", "Use literals, globals or `tg.Const`s."
        )
    try:
        return function(*arguments)
    except ValueError as error:
        exports.emit_raise(context, ir.FALSE, Deferred(ValueError, error.args))
        raise Unreachable from None


@builtin(primitives.routine)
def _routine(context: Context, name: str, portable: Any, *operands: View) -> None:
    args = name, portable, *operands
    if call_by_rule(context, primitives.routine, args, {}) is not UNSET:
        return
    small = [each for each in operands if each.buffer.space != "temporary"]
    if not context.is_serial or (small and name not in DECOMPOSITIONS):
        context.call(portable, *operands)
        return
    if small:  # A library needs addresses, and only it gives vectors NumPy's signs.
        copies = [storage.new_temporary(context, each.shape, each.dtype) for each in operands]
        for copy, each in zip(copies, operands, strict=True):
            tabulation.copy_into(context, copy.buffer, each)
        _routine(context, name, portable, *copies)
        for copy, each in zip(copies, operands, strict=True):
            arrays.assign(context, each, copy)
        return
    outer, context.is_factorising = context.is_factorising, name in ("potrf", "getrf", "gesv")
    try:
        with context.build.inside(Draft(repeats=True)) as draft:
            context.call(portable, *operands)
    finally:
        context.is_factorising = outer
    buffers, shapes = zip(*((each.buffer, each.shape) for each in operands), strict=True)
    context.build.marked(ir.Routine(name, buffers, shapes), draft.close())
