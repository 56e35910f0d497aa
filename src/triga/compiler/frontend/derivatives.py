"""What `language.derivatives` mean to the compiler, and calls of helpers that have rules.

Nothing is differentiated here. A function is inlined as usual, on copies of its arguments, and
what crosses its border is marked as `ir.marks` describes. Most of the copies are fused away.
"""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import FunctionType
from typing import Any

from triga.compiler.diagnostics import refusal
from triga.compiler.frontend import broadcasting, conversions, storage, tabulation, views
from triga.compiler.frontend.context import Context, Level
from triga.compiler.frontend.outer_arrays import adopt
from triga.compiler.frontend.registry import builtin
from triga.compiler.frontend.values import (
    UNSET,
    Choice,
    View,
    counted,
    describe,
    is_number,
    is_static,
    items_of,
    kind_of,
    leaves,
    make_record,
    number,
)
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Draft
from triga.compiler.ir.marks import REVERSE, RULE, Mark, emit_mark
from triga.compiler.ir.types import Type
from triga.language import derivatives as words


def _type_of(leaf: Any) -> Type | None:
    """If it is a float or an array of floats, real or complex."""
    type = leaf.dtype if isinstance(leaf, View) else kind_of(leaf).type if is_number(leaf) else None
    return type if type is not None and type.kind in "fc" else None


def _mapped(context: Context, change: Callable[..., Any], value: Any, *others: Any) -> Any:
    """`change` applied to each leaf, with what the others have in its place. None has no parts."""
    if (items := items_of(value)) is None:
        leaf = tabulation.copy_of_any(context, value) if isinstance(value, Choice) else value
        return change(context.usable(leaf), *others)
    columns = [[None] * len(items) if other is None else items_of(other) for other in others]
    for other, column in zip(others, columns, strict=True):
        if column is None or len(column) != len(items):
            context.refuse(
                f"The derivative of {describe(value)} cannot be {describe(other)}.",
                "Give it the same parts, with None for any that has no derivative.",
            )
    rows = zip(items, *filter(None, columns), strict=True)
    return make_record(type(value), [_mapped(context, change, *row) for row in rows])


def _fitted(context: Context, leaf: Any, derivative: Any) -> Callable[[views.Index], ir.Value]:
    """The elements of a tangent or a cotangent that the user gave, in the type of its leaf."""
    type, shape = _type_of(leaf), broadcasting.shape_of(leaf)
    given = storage.as_operand(context, 0 if derivative is None else derivative)
    if own := broadcasting.shape_of(given):
        if len(own) != len(shape):
            problem = f"The derivative of {describe(leaf)} cannot be {describe(given)}."
            context.refuse(problem, "Give it the same shape.")
        pairs = zip(own, shape, strict=True)
        context.require(
            context.build.all(context.build.op("eq", *pair) for pair in pairs),
            "a derivative has the shape of its array",
            lambda *lengths: ValueError(
                f"the tangent or cotangent of an array of shape {lengths[len(own) :]} cannot have"
                f" shape {lengths[: len(own)]}"
            ),
            *own,
            *shape,
        )
    assert type is not None
    return lambda index: _element(context, given, index[: len(own)], type)


def _element(context: Context, leaf: Any, index: views.Index, type: Type | None = None) -> ir.Value:
    item = views.load(context, leaf, index) if isinstance(leaf, View) else leaf
    return conversions.operand(context, item, type or kind_of(item).type)


def _through(context: Context, name: str, level: Level, leaf: Any, *derivative: Any) -> Any:
    """One of the operations of `ir.marks`, on each element."""
    others = [_fitted(context, leaf, each) for each in derivative]

    def element(index: views.Index) -> ir.Value:
        args = _element(context, leaf, index), *(other(index) for other in others)
        return context.build.op(name, *args, ir.constant(level.number))

    if not isinstance(leaf, View):
        return number(element(()), kind_of(leaf).weak)
    new = tabulation.tabulate(context, leaf.shape, lambda i: number(element(i), False), leaf.dtype)
    context.in_c_order.add(new.buffer)
    return new


def _primals(context: Context, level: Level, value: Any) -> Any:
    def primal(leaf: Any) -> Any:
        is_constant = not _type_of(leaf) or is_static(leaf)
        return leaf if is_constant else _through(context, "primal", level, leaf)

    return _mapped(context, primal, value)


def _tangents(context: Context, level: Level, value: Any) -> Any:
    return _mapped(context, lambda x: _type_of(x) and _through(context, "tangent", level, x), value)


def _duals(context: Context, level: Level, value: Any, tangent: Any) -> Any:
    def dual(leaf: Any, own: Any) -> Any:
        return _through(context, "dual", level, leaf, own) if _type_of(leaf) else leaf

    return _mapped(context, dual, value, tangent)


@builtin(words.copied)
def _copied(context: Context, value: Any) -> Any:
    def copy(leaf: Any) -> Any:
        if not isinstance(leaf, View) or leaf.buffer.space == "table":
            return leaf
        new = tabulation.copy(context, leaf)
        context.in_c_order.add(new.buffer)
        return new

    return _mapped(context, copy, value)


class _Border:
    """The temporaries through which floats enter or leave reverse mode, with their shadows.

    A number has one too, of no axes. It ends up in a register. What comes in is a seed of `level`.
    """

    def __init__(self, context: Context, level: Level | None = None) -> None:
        self._context, self._level = context, level
        self.shadows: dict[ir.Buffer, ir.Buffer] = {}
        self._leaves: list[tuple[Any, View]] = []

    def cross(self, value: Any) -> Any:
        """The value, as it is read back from new temporaries."""
        return _mapped(self._context, lambda x: self._stored(x) if _type_of(x) else x, value)

    def _stored(self, leaf: Any) -> Any:
        context, type = self._context, _type_of(leaf)
        shape = storage.settled(context, broadcasting.shape_of(leaf))
        assert type is not None
        copy, shadow = (storage.new_temporary(context, shape, type) for _ in range(2))

        def element(index: views.Index) -> ir.Value:
            value = _element(context, leaf, index)
            if self._level is None:
                return value
            return context.build.op("seed", value, 0, ir.constant(self._level.number))

        self._fill(copy, element)
        context.in_c_order.add(copy.buffer)
        self.shadows[copy.buffer] = shadow.buffer
        self._leaves.append((leaf, shadow))
        return self._like(leaf, copy)

    def _fill(self, view: View, element: Callable[[views.Index], ir.Value]) -> None:
        def store(index: views.Index, _: object = None) -> None:
            self._context.build.store(view.buffer, index, element(index))

        self._context.build.allocate(view.buffer, view.shape)
        if (lengths := storage.unrolled_shape(self._context, view.shape)) is None:
            tabulation.for_each(self._context, view.shape, store)
        else:
            for index in views.indices(lengths):
                store(index)

    def _like(self, leaf: Any, view: View) -> Any:
        if isinstance(leaf, View):
            return view
        return number(self._context.build.load(view.buffer), kind_of(leaf).weak)

    def read(self, crossed: Any) -> Any:
        """The cotangents of what has crossed, with None for its other parts."""
        rest = iter(self._leaves)
        return _mapped(self._context, lambda x: _type_of(x) and self._like(*next(rest)), crossed)

    def write(self, crossed: Any, cotangents: Any) -> None:
        rest = iter(self._leaves)

        def fill(leaf: Any, cotangent: Any) -> None:
            if _type_of(leaf):
                self._fill(next(rest)[1], _fitted(self._context, leaf, cotangent))

        _mapped(self._context, fill, crossed, cotangents)


@contextmanager
def _at_levels(context: Context, levels: Sequence[Level]) -> Iterator[None]:
    outer, context.levels = context.levels, tuple(levels)
    try:
        yield
    finally:
        context.levels = outer


def _new_level(context: Context, is_reverse: bool) -> Level:
    if context.group:
        context.refuse("A group kernel cannot differentiate.", "Loop with `tg.parallel`.")
    for module in ("compiler.frontend.library_rules", "language.arrays.rules"):
        importlib.import_module(f"triga.{module}")
    context.levels_opened += 1
    return Level(context.levels_opened, is_reverse)


def _call(context: Context, function: Any, *args: Any, own: Any = (), what: str) -> Any:
    """It may write only to its `own` arrays and to those that it makes."""
    statements, births = context.build.draft.statements, len(context.births)
    first, writable = len(statements), {x.buffer for x in leaves(own) if isinstance(x, View)}
    result = context.call(function, *args)
    for loop in ir.find(ir.Block(tuple(statements[first:])), ir.Loop):
        if loop.routine and loop.routine.route:
            raise refusal(loop.at, "Messages between ranks have no derivative.", "Use one rank.")
        if loop.routine and loop.routine.recording is not None:
            raise refusal(loop.at, "A recording has no derivative.", "Call its kernels instead.")
    for write in ir.find(ir.Block(tuple(statements[first:])), ir.Store, ir.Atomic):
        is_older = context.births.get(write.buffer, -1) < births
        if (
            is_older
            and write.buffer not in writable
            and write.buffer.space not in ("frame", "local")
        ):
            raise refusal(
                write.at, f"This write would be lost, since {what}.", "Return a new array."
            )
    return result


def _call_on_copies(context: Context, level: Level, function: Any, args: Sequence[Any]) -> Any:
    what = "a function that is differentiated may change only its arguments, which are copies"
    with _at_levels(context, (*context.levels, level)):
        result = _call(context, function, *args, own=tuple(args), what=what)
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
    return tuple(n for n, arg in enumerate(args) if any(map(_type_of, leaves(arg))))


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
        if tangent is None or not _type_of(leaf):
            return _copied(context, leaf)
        return _through(context, "seed", level, leaf, tangent)

    seeded = [_mapped(context, seed, arg, given.get(n)) for n, arg in enumerate(args)]
    result = _mapped(context, lambda x: x, _call_on_copies(context, level, function, seeded))
    return _primals(context, level, (result, _tangents(context, level, result)))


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
    inputs, outputs = _Border(context, level), _Border(context)
    own = {n: inputs.cross(args[n]) for n in chosen}

    def copy(leaf: Any) -> Any:
        return leaf if _type_of(leaf) else _copied(context, leaf)

    copies = [
        _mapped(context, copy, own[n]) if n in own else _copied(context, arg)
        for n, arg in enumerate(args)
    ]
    result = _mapped(context, lambda x: x, _call_on_copies(context, level, function, copies))
    part, cotangent = context.call(seed, result)
    if not any(map(_type_of, leaves(part))):
        context.refuse("The function returns no floats.", "Only those have derivatives.")
    crossed = outputs.cross(part)
    with context.build.inside(Draft(repeats=True)) as body:
        outputs.write(crossed, cotangent)
    limit = None if memory is None else context.static_int(memory, "In a kernel, `memory`")
    mark = Mark(REVERSE, level.number, inputs.shadows, outputs.shadows, limit)
    emit_mark(context.build, mark, body.close())
    return result, inputs.read(tuple(own.values()))


builtin(words.is_differentiated)(lambda context: bool(context.levels))


@builtin(words.held)
def _held(context: Context, function: Any) -> Any:
    with _at_levels(context, context.levels[:-1]):
        result = context.call(function)
    return _primals(context, context.levels[-1], result) if context.levels else result


@builtin(words.stop_gradient)
def _stop_gradient(context: Context, value: Any) -> Any:
    for level in reversed(context.levels):
        value = _primals(context, level, value)
    return value


def call_by_rule(context: Context, helper: FunctionType, args: Any, keywords: Any) -> Any:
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
    args = _mapped(context, lambda leaf: leaf, bound.args)
    if level.is_reverse and vjp is not UNSET:
        return _by_vjp_rule(context, level, helper, vjp, args)
    if jvp is UNSET:
        context.refuse(
            f"`{helper.__name__}` has a rule for reverse mode only.", "Give it a `tg.jvp_rule` too."
        )
    return _by_jvp_rule(context, level, helper, jvp, args)


_WITH_A_RULE = "a helper with a rule, and the rule, must leave their arguments as they are"


def _by_jvp_rule(context: Context, level: Level, helper: FunctionType, rule: Any, args: Any) -> Any:
    """In reverse mode the rule runs on tangents that are zero, and is differentiated by them."""
    operands = _primals(context, level, args), _tangents(context, level, args)
    inside = [level._replace(in_rules=level.in_rules | {helper})] * level.is_reverse
    levels = [new for each in context.levels for new in (inside if each is level else [each])]
    with _at_levels(context, levels):
        pair = _call(context, rule, *operands, what=_WITH_A_RULE)
    if not (isinstance(pair, tuple) and len(pair) == 2):
        context.refuse(
            f"The rule of `{helper.__name__}` returns {describe(pair)}.",
            "Return the helper's result and its tangent.",
        )
    return _duals(context, level, *pair)


def _by_vjp_rule(context: Context, level: Level, helper: FunctionType, rule: Any, args: Any) -> Any:
    inputs, outputs = _Border(context), _Border(context)
    crossed = inputs.cross(args)
    # The rule runs much later, and only these copies are sure to be there then.
    kept = _mapped(context, lambda old, new: old if is_static(old) else new, args, crossed)
    primals = _primals(context, level, kept)
    with _at_levels(context, [each for each in context.levels if each is not level]):
        result = _mapped(context, lambda x: x, _call(context, helper, *primals, what=_WITH_A_RULE))
        returned = outputs.cross(_duals(context, level, result, None))
        with context.build.inside(Draft(repeats=True)) as body:
            operands = primals, result, outputs.read(returned)
            inputs.write(crossed, _call(context, rule, *operands, what=_WITH_A_RULE))
    if inputs.shadows and outputs.shadows:
        mark = Mark(RULE, level.number, inputs.shadows, outputs.shadows)
        emit_mark(context.build, mark, body.close())
    return returned
