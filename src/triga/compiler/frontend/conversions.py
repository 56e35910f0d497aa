"""From one type of number to another, with the errors that Python and NumPy raise on the way."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from triga.compiler.frontend.alternatives import (
    alternatives_of,
    is_held,
    meeting_kind,
    own_number,
    with_alternatives,
    without_large_literals,
)
from triga.compiler.frontend.context import Context, Unreachable
from triga.compiler.frontend.values import (
    Alternative,
    Kind,
    Scalar,
    describe,
    is_number,
    kind_of,
    number,
)
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.types import BOOL, I64, SUPPORTED, U64, Type, holds, is_integer, limits
from triga.errors import CompileError


def require_number(context: Context, value: Any) -> Kind:
    if not is_number(context.usable(value)):
        context.refuse(
            f"A number is needed here, not {describe(value)}.",
            "Pick one element with an index, or one field by its name.",
        )
    kind = kind_of(value)
    supported(context, kind.type)
    return kind


def supported(context: Context, type: Type) -> Type:
    if type not in SUPPORTED:
        context.refuse(
            f"NumPy gives this the type {type}, which kernels do not have.",
            "Convert to another type first, as with `np.float32(x)`.",
        )
    return type


def common_kind(*numbers: Any) -> Kind:
    """One type for any of these numbers. Converting to it with `stored` raises, and never wraps."""
    type, weak = meeting_kind(*numbers)
    known = [*numbers, *(each.number for value in numbers for each in alternatives_of(value))]
    if is_integer(type) and not all(fits(value, type) for value in known if isinstance(value, int)):
        type = I64
    if type == U64 and any(
        kind.type.kind == "i" and not kind.weak for kind in map(kind_of, numbers)
    ):
        type = I64
    return Kind(type, weak)


def widened(context: Context, value: Any) -> Any:
    """A number as it goes into a new array, whose type must suit all of its alternatives."""
    kinds = [each.kind for each in alternatives_of(without_large_literals(value))]
    if not kinds or value.value.type == U64:
        return value
    type = np.result_type(value.value.type, *(kind.type for kind in kinds))
    return as_kind(context, value, Kind(type, False))


def fits(value: int, type: Type) -> bool:
    lowest, highest = limits(type)
    return lowest <= value <= highest


def operand(context: Context, value: Any, type: Type) -> ir.Value:
    """A number as an operation in `type` takes it: a Python int must fit."""
    return _convert(context, value, type, lambda kind: kind.weak)


def stored(context: Context, value: Any, type: Type) -> ir.Value:
    """A number as an element assignment converts it: only NumPy's scalars wrap, if unsigned."""
    return _convert(context, value, type, lambda kind: kind.weak or type.kind == "i")


def wrapped(context: Context, value: Any, type: Type) -> ir.Value:
    """A number rounded or wrapped to a type, for a caller that keeps the true one too."""
    if isinstance(value, int) and is_integer(type):
        return ir.constant(value, type)
    if isinstance(value, Scalar) and value.value.type == type:
        return value.value
    return _convert(context, value, type, lambda kind: False)


def index(context: Context, value: Any, what: str = "An index") -> ir.Value:
    kind = require_number(context, value)
    if not is_integer(kind.type):
        context.refuse(
            f"{what} must be an integer, not {describe(value)}.",
            "Divide with `//`, or convert with `int(...)`.",
        )
    return stored(context, value, I64)


def truth(context: Context, value: Any) -> ir.Value:
    return operand(context, value, BOOL)


@contextmanager
def raising_later(context: Context) -> Iterator[None]:
    """For the path of an alternative, which may never be taken: a refusal is raised if it is."""
    try:
        yield
    except CompileError as refusal:
        cause = str(refusal).partition("\n")[0]
        context.require(ir.FALSE, "the value fits its type", lambda: OverflowError(cause))


def on_path(
    context: Context,
    taken: ir.Value,
    then: Callable[[], ir.Value],
    otherwise: Callable[[], ir.Value],
    type: Type,
) -> ir.Value:
    """One conversion if an alternative is taken, and another if it is not."""

    def if_taken() -> list[ir.Value]:
        with suppress(Unreachable), raising_later(context):
            return [then()]
        return [ir.constant(0, type)]

    return context.build.if_(taken, if_taken, lambda: [otherwise()])[0]


def _convert(
    context: Context, value: Any, type: Type, is_strict: Callable[[Kind], bool]
) -> ir.Value:
    kind = require_number(context, value)
    if not (alternatives := alternatives_of(value)):
        return _convert_plain(context, value, type, is_strict(kind))
    first, rest = alternatives[0], with_alternatives(value.value, kind.weak, alternatives[1:])
    if _converts_alike(first, kind, type, is_strict):
        return _convert(context, rest, type, is_strict)
    return on_path(
        context,
        first.taken,
        lambda: _convert(context, own_number(context.build, value, first), type, is_strict),
        lambda: _convert(context, rest, type, is_strict),
        type,
    )


def _converts_alike(
    alternative: Alternative, kind: Kind, type: Type, is_strict: Callable[[Kind], bool]
) -> bool:
    """Whether converting the common value, of `kind`, does for an alternative too."""
    if not is_held(alternative, kind.type):
        return type == kind.type and not is_integer(type)  # it has been rounded in just this way
    if not is_integer(type) or holds(type, kind.type):
        return True
    is_safe = alternative.number is not None and is_held(alternative, type)
    return is_safe or is_strict(kind) == is_strict(alternative.kind)


def _convert_plain(context: Context, value: Any, type: Type, strict: bool) -> ir.Value:
    source = kind_of(value).type
    if source.kind == "c" and type.kind not in "cb":
        context.refuse(
            f"Converting a complex number to {type} would drop its imaginary part.",
            "Take `.real` or `abs(...)` first.",
        )
    if isinstance(value, int) and not fits(value, I64):
        return _huge_literal(context, value, type)
    raw = value.value if isinstance(value, Scalar) else ir.constant(value, source)
    if type == BOOL and source != BOOL:
        return context.build.op("ne", raw, 0)
    if is_integer(type) and source.kind == "f":
        return _truncate(context, raw, type, strict)
    if is_integer(type) and is_integer(source) and strict:
        _require_range(context, raw, type)
    return context.build.cast(raw, type)


def _huge_literal(context: Context, value: int, type: Type) -> ir.Value:
    if value.bit_length() > 1023 or (is_integer(type) and not fits(value, type)):
        context.refuse(
            f"This integer of {value.bit_length()} bits does not fit {type}.",
            "A Python int has 64 bits in a kernel, its sign included: use `np.uint64` for hashes.",
        )
    return ir.constant(value if is_integer(type) else float(value), type)


def _require_range(context: Context, raw: ir.Value, type: Type) -> None:
    (lowest, highest), (least, most) = limits(type), limits(raw.type)
    bounds = [(lowest, raw)] * (lowest > least) + [(raw, highest)] * (highest < most)
    context.require(
        context.build.all(context.build.op("le", *pair) for pair in bounds),
        f"the value fits {type}",
        lambda value: OverflowError(f"Python integer {value} out of bounds for {type}"),
        raw,
    )


def _truncate(context: Context, raw: ir.Value, type: Type, strict: bool) -> ir.Value:
    """Float to integer. Where C would give rubbish and NumPy a warning, this raises."""
    build = context.build
    wraps = not strict and (type.kind == "u" or type.itemsize < 4)
    via = I64 if wraps and type != U64 else type
    lowest, highest = limits(via)
    floor = ir.constant(lowest - 1, raw.type)  # which the type may round up to `lowest`
    above = build.op("le" if floor.value == lowest else "lt", floor, raw)
    below = build.op("lt", raw, ir.constant(highest + 1, raw.type))

    def error(value: float) -> Exception:
        kind = ValueError if math.isnan(value) else OverflowError
        return kind(f"cannot convert float {'NaN' if math.isnan(value) else value} to {type}")

    context.require(build.op("and", above, below), f"the value fits {type}", error, raw)
    return build.cast(build.cast(raw, via), type)


def as_kind(context: Context, value: Any, kind: Kind) -> Any:
    """The number that a constructor gives: `np.float32(value)`, or `int(value)` if weak."""
    convert = stored if kind.weak else operand
    return number(convert(context, value, supported(context, kind.type)), kind.weak)
