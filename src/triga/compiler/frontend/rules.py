"""Calls, under differentiation, of helpers that have a rule or a stand-in."""

from __future__ import annotations

import inspect
from typing import Any

from triga.compiler.frontend.borders import (
    Border,
    at_levels,
    call_apart,
    duals_of,
    mapped,
    primals_of,
    tangents_of,
)
from triga.compiler.frontend.context import Context, Level
from triga.compiler.frontend.outer_arrays import adopt
from triga.compiler.frontend.values import (
    UNSET,
    describe,
    is_static,
)
from triga.compiler.ir.builder import Draft
from triga.compiler.ir.marks import RULE, Mark, emit_mark
from triga.language import derivatives as words


def call_by_rule(context: Context, helper: words.Function, args: Any, keywords: Any) -> Any:
    """The result of a call under differentiation, or UNSET if the helper's code is to be followed.

    The innermost level takes its rule, and the others see the calls that this makes.
    """
    if not context.levels:
        return UNSET
    jvp, vjp, stand_in = (
        context.captures.variable(vars(helper), name)
        for name in (words.JVP_RULE, words.VJP_RULE, words.STAND_IN)
    )
    if stand_in is not UNSET and helper not in (outer := context.stood_in_for):
        context.stood_in_for = outer | {helper}
        try:
            return context.call(stand_in, *args, **keywords)
        finally:
            context.stood_in_for = outer
    level = next((each for each in context.levels[::-1] if helper not in each.in_rules), None)
    if level is None or (jvp is UNSET and vjp is UNSET):
        return UNSET
    signature = inspect.signature(helper)
    try:
        bound = signature.bind(*args, **keywords)
    except TypeError:
        return UNSET  # for the plain call to refuse
    for name, parameter in signature.parameters.items():
        if name not in bound.arguments and parameter.default is not parameter.empty:
            bound.arguments[name] = adopt(context, parameter.default)
    args = mapped(context, lambda leaf: leaf, bound.args)
    if level.is_reverse and vjp is not UNSET:
        return _by_vjp_rule(context, level, helper, vjp, args)
    if jvp is UNSET:
        context.refuse(
            f"`{helper.__name__}` has a rule for reverse mode only.", "Give it a `tg.jvp_rule` too."
        )
    return _by_jvp_rule(context, level, helper, jvp, args)


_WITH_A_RULE = "a helper with a rule, and the rule, must leave their arguments as they are"


def _by_jvp_rule(
    context: Context, level: Level, helper: words.Function, rule: Any, args: Any
) -> Any:
    """In reverse mode the rule runs on tangents that are zero, and is differentiated by them."""
    operands = primals_of(context, level, args), tangents_of(context, level, args)
    inside = [level._replace(in_rules=level.in_rules | {helper})] * level.is_reverse
    levels = [new for each in context.levels for new in (inside if each is level else [each])]
    with at_levels(context, levels):
        pair = call_apart(context, rule, *operands, what=_WITH_A_RULE)
    if not (isinstance(pair, tuple) and len(pair) == 2):
        context.refuse(
            f"The rule of `{helper.__name__}` returns {describe(pair)}.",
            "Return the helper's result and its tangent.",
        )
    return duals_of(context, level, *pair)


def _by_vjp_rule(
    context: Context, level: Level, helper: words.Function, rule: Any, args: Any
) -> Any:
    inputs, outputs = Border(context), Border(context)
    crossed = inputs.cross(args)
    # The rule runs much later, and only these copies are sure to be there then.
    kept = mapped(context, lambda old, new: old if is_static(old) else new, args, crossed)
    primals = primals_of(context, level, kept)
    with at_levels(context, [each for each in context.levels if each is not level]):
        result = mapped(
            context, lambda x: x, call_apart(context, helper, *primals, what=_WITH_A_RULE)
        )
        returned = outputs.cross(duals_of(context, level, result, None))
        with context.build.inside(Draft()) as body:
            operands = primals, result, outputs.read(returned)
            inputs.write(crossed, call_apart(context, rule, *operands, what=_WITH_A_RULE))
    if inputs.shadows and outputs.shadows:
        mark = Mark(RULE, level.number, inputs.shadows, outputs.shadows)
        emit_mark(context.build, mark, body.close())
    # Only a load after the mark has added to its shadow by the time that the rule runs.
    return outputs.reloaded(returned)
