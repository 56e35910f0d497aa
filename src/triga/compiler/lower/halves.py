"""Spells out float16 as its bits and float32 arithmetic, which every device has.

Afterwards a float16 is only moved, selected, or converted by `from_half` and `to_half`. As in
NumPy, each operation widens its operands and rounds its result. For `+ - * /` and `sqrt` that is
the correctly rounded answer, since a float32 has more than twice the digits.
"""

from __future__ import annotations

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Builder, Values
from triga.compiler.ir.rewriter import Rewriter
from triga.compiler.ir.types import BOOL, F16, F32, F64, U16, Type, unsigned

_SIGN, _MAGNITUDE = 0x8000, 0x7FFF
_BEYOND_FLOAT32 = 2**29 - 1  # the bits of a float64 that it has no room for
_MOVES = ("select", "bitcast", "rounded")


def lower_halves(block: ir.Block) -> ir.Block:
    has_halves = any(map(_has_halves, ir.find(block, ir.Op)))
    return Rewriter(rule=_lower).run(block) if has_halves else block


def _has_halves(op: ir.Op) -> bool:
    return any(value.type == F16 for value in (op, *op.args))


def _lower(copy: Rewriter, s: ir.Statement) -> Values | None:
    if not isinstance(s, ir.Op) or s.name in _MOVES or not _has_halves(s):
        return None
    build, args = copy.build, copy.values(s.args)
    if s.name == "cast":
        return [_to_half(build, *args) if s.type == F16 else _from_half(build, args[0], s.type)]
    if s.name in ("neg", "abs", "copysign"):
        return [_with_sign(build, s.name, args)]
    if s.name == "nextafter":
        return [_next_after(build, *args)]
    result = build.op(s.name, *(_from_half(build, arg) for arg in args))
    return [result if s.type == BOOL else _to_half(build, result)]


def _from_half(build: Builder, half: ir.Value, type: Type = F32) -> ir.Value:
    return build.cast(build.op("from_half", half, type=F32), type)


def _to_half(build: Builder, value: ir.Value) -> ir.Value:
    """An integer that float32 would round is far beyond float16, so it needs no care."""
    single = _rounded_to_odd(build, value) if value.type == F64 else build.cast(value, F32)
    return build.op("to_half", single, type=F16)


def _rounded_to_odd(build: Builder, double: ir.Value) -> ir.Value:
    """Cut to a float32, whose last bit is set if anything was lost.

    The nearest float32 could lie exactly between two float16s, and then round the wrong way.
    """
    bits = _bits(build, double)
    carried = build.op("add", build.op("and", bits, _BEYOND_FLOAT32), _BEYOND_FLOAT32)
    cut = build.op("and", build.op("or", bits, carried), ~_BEYOND_FLOAT32)
    return build.cast(build.op("bitcast", cut, type=F64), F32)


def _with_sign(build: Builder, name: str, args: Values) -> ir.Value:
    """These three work on bits, because a GPU's conversions drop the sign of a NaN."""
    first, last = _bits(build, args[0]), _bits(build, args[-1])
    bits = build.op("xor", first, _SIGN) if name == "neg" else build.op("and", first, _MAGNITUDE)
    if name == "copysign":
        bits = build.op("or", bits, build.op("and", last, _SIGN))
    return build.op("bitcast", bits, type=F16)


def _next_after(build: Builder, start: ir.Value, goal: ir.Value) -> ir.Value:
    x, y = _from_half(build, start), _from_half(build, goal)
    rises, falls = build.op("lt", x, y), build.op("lt", y, x)
    shrinks = build.op("select", build.op("lt", x, 0), rises, falls)
    step = build.op("select", shrinks, ir.constant(-1, U16), 1)
    least = build.op("or", build.op("and", _bits(build, goal), _SIGN), 1)
    bits = build.op(
        "select", build.op("eq", x, 0), least, build.op("add", _bits(build, start), step)
    )
    unmoved = build.op("select", build.op("ne", y, y), goal, start)
    return build.op(
        "select", build.op("or", rises, falls), build.op("bitcast", bits, type=F16), unmoved
    )


def _bits(build: Builder, value: ir.Value) -> ir.Value:
    return build.op("bitcast", value, type=unsigned(value.type))
