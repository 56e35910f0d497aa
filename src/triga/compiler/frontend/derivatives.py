"""What `language.derivatives` mean to the compiler.

Nothing is differentiated here. A function is inlined as usual, on copies of its arguments, and
what crosses its border is marked as `ir.marks` describes. Most of the copies are fused away.
"""

from __future__ import annotations

import ast
import importlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from triga.compiler.frontend.borders import (
    Border,
    at_levels,
    call_apart,
    copied,
    float_type,
    mapped,
    primals_of,
    tangents_of,
    through,
)
from triga.compiler.frontend.context import Closure, Context, Level
from triga.compiler.frontend.outer_arrays import is_read_only
from triga.compiler.frontend.registry import builtin
from triga.compiler.frontend.values import (
    Choice,
    Maybe,
    Method,
    View,
    counted,
    leaves,
    map_items,
)
from triga.compiler.ir.builder import Draft
from triga.compiler.ir.marks import REVERSE, Mark, emit_mark
from triga.language import derivatives as words


def _new_level(context: Context, is_reverse: bool) -> Level:
    if context.group:
        context.refuse("A group kernel cannot differentiate.", "Loop with `tg.parallel`.")
    for module in ("compiler.frontend.library_rules", "language.arrays.rules"):
        importlib.import_module(f"triga.{module}")
    context.levels_opened += 1
    return Level(context.levels_opened, is_reverse)


def _call_on_copies(context: Context, function: Any, args: Sequence[Any], *level: Level) -> Any:
    what = "a function that is differentiated may change only its arguments, which are copies"
    with at_levels(context, (*context.levels, *level)):
        result = call_apart(context, function, *args, own=tuple(args), what=what)
    if result is None:
        context.refuse(
            "The function returns nothing, so there is nothing to differentiate.",
            "Its arguments are left as they were, so return the arrays that it writes.",
        )
    return result


def _checked(context: Context, args: Sequence[Any], positions: Sequence[Any]) -> list[int]:
    numbers = [context.static_int(position, "The number of an argument") for position in positions]
    for n in numbers:
        if not -len(args) <= n < len(args):
            problem = f"There is no argument {n} among {counted(len(args), 'positional argument')}."
            context.refuse(problem, "Count them from 0.")
    if len({n % len(args) for n in numbers}) < len(numbers):
        context.refuse("An argument is named twice.", "Name each once.")
    return [n % len(args) for n in numbers]


@builtin(words.float_positions)
def _float_positions(context: Context, args: Sequence[Any]) -> tuple[int, ...]:
    return tuple(n for n, arg in enumerate(args) if any(map(float_type, leaves(arg))))


@builtin(words.frozen)
def _frozen(context: Context, function: Any) -> Any:
    done: dict[Closure, Closure] = {}

    def freeze(value: Any) -> Any:
        if isinstance(value, Closure):
            return done.get(value) or freeze_closure(value)
        if isinstance(value, Method):
            return Method(freeze(value.function), freeze(value.receiver))
        if isinstance(value, Maybe):
            return replace(value, value=freeze(value.value))
        if isinstance(value, View) and is_read_only(context, value):
            return value
        if isinstance(value, View | Choice):
            return copied(context, value)
        return map_items(value, freeze)

    def freeze_closure(old: Closure) -> Closure:
        names = {node.id for node in ast.walk(old.definition) if isinstance(node, ast.Name)}
        defaults = {name: freeze(value) for name, value in old.defaults.items()}
        new = done[old] = Closure(old.definition, replace(old.parent), defaults)
        frame: Any = new.parent
        while frame:
            frame.variables = {
                name: freeze(value) if name in names else value
                for name, value in frame.variables.items()
            }
            frame.parent = frame.parent and replace(frame.parent)
            frame = frame.parent
        return new

    return freeze(function)


@builtin(words.evaluated)
def _evaluated(context: Context, function: Any, args: Any) -> Any:
    return copied(context, _call_on_copies(context, function, copied(context, args)))


@builtin(words.pushed)
def _pushed(context: Context, function: Any, args: Any, positions: Any, tangents: Any) -> Any:
    if len(tangents) != len(positions):
        context.refuse(
            f"There are {counted(len(tangents), 'tangent')} for {counted(len(args), 'argument')}.",
            "Give one for each argument, or one for each that holds floats.",
        )
    level = _new_level(context, is_reverse=False)
    given = dict(zip(_checked(context, args, positions), tangents, strict=True))

    def seed(leaf: Any, tangent: Any) -> Any:
        if tangent is None or not float_type(leaf):
            return copied(context, leaf)
        return through(context, "seed", level, leaf, tangent)

    seeded = [mapped(context, seed, arg, given.get(n)) for n, arg in enumerate(args)]
    result = mapped(context, lambda x: x, _call_on_copies(context, function, seeded, level))
    return primals_of(context, level, (result, tangents_of(context, level, result)))


@builtin(words.pulled)
def _pulled(
    context: Context, function: Any, args: Any, positions: Any, seed: Any, memory: Any
) -> Any:
    chosen, level = _checked(context, args, positions), _new_level(context, is_reverse=True)
    for n in set(chosen) - set(_float_positions(context, args)):
        context.refuse(
            f"Argument {n} holds no floats, so nothing has a derivative with respect to it.",
            "Pass `2.0` in place of `2`, or convert an array with `.astype(float)`.",
        )
    inputs, outputs = Border(context, level), Border(context)
    own = {n: inputs.cross(args[n]) for n in chosen}

    def copy(leaf: Any) -> Any:
        return leaf if float_type(leaf) else copied(context, leaf)

    copies = [
        mapped(context, copy, own[n]) if n in own else copied(context, arg)
        for n, arg in enumerate(args)
    ]
    result = mapped(context, lambda x: x, _call_on_copies(context, function, copies, level))
    part, cotangent = context.call(seed, result)
    if not any(map(float_type, leaves(part))):
        context.refuse("The function returns no floats.", "Only those have derivatives.")
    crossed = outputs.cross(part)
    with context.build.inside(Draft()) as body:
        outputs.write(crossed, cotangent)
    limit = None if memory is None else context.static_int(memory, "In a kernel, `memory`")
    mark = Mark(REVERSE, level.number, inputs.shadows, outputs.shadows, limit)
    emit_mark(context.build, mark, body.close())
    return result, inputs.read(tuple(own.values()))


builtin(words.is_differentiated)(lambda context: bool(context.levels))


@builtin(words.held)
def _held(context: Context, function: Any) -> Any:
    with at_levels(context, context.levels[:-1]):
        result = context.call(function)
    return primals_of(context, context.levels[-1], result) if context.levels else result


@builtin(words.stop_gradient)
def _stop_gradient(context: Context, value: Any) -> Any:
    value = copied(context, value)
    for level in reversed(context.levels):
        value = primals_of(context, level, value)
    return value
