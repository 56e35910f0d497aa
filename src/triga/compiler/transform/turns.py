"""How often a serial loop turns, as an expression that the host can work out at a launch."""

from __future__ import annotations

from typing import TypeGuard

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Builder
from triga.compiler.ir.evaluation import given, worked_out
from triga.compiler.ir.folding import known
from triga.compiler.ir.types import BOOL, I64, limits

_DEEPEST = 32
_ON_THE_HOST = {
    **{name: name for name in ("add", "sub", "mul", "neg", "floordiv", "quot", "min", "max")},
    **{name: name for name in ("select", "lt", "le", "eq", "ne", "and", "or", "not", "cast")},
    "larger": "max",
    "smaller": "min",
    "quot32": "quot",
}


def is_within(build: Builder, span: ir.Span, counter: ir.Value) -> ir.Value:
    ahead, behind = build.op("lt", counter, span.stop), build.op("lt", span.stop, counter)
    return build.op("select", build.op("lt", 0, span.step), ahead, behind)


def is_counted(s: ir.Statement) -> TypeGuard[ir.Loop]:
    """Whether it is a serial loop that nothing but its span ends."""
    is_loop = isinstance(s, ir.Loop) and s.span is not None
    return is_loop and not s.blocks[0].statements and s.blocks[0].yields == (ir.TRUE,)


def most_turns(build: Builder, span: ir.Span) -> ir.Value:
    """In operations that the host has. A length beyond an int64 counts as the greatest."""
    _, start, stop, step = span
    forward = build.op("lt", 0, step)
    gap = build.op("select", forward, build.op("sub", stop, start), build.op("sub", start, stop))
    stride = build.op("max", build.op("max", step, build.op("neg", step)), 1)
    turns = build.op("add", build.op("floordiv", build.op("sub", gap, 1), stride), 1)
    turns = build.op("select", build.op("lt", gap, 0), limits(I64)[1], turns)  # the gap wrapped
    return build.op("select", is_within(build, span, start), turns, 0)


def turns_of(loop: ir.Loop) -> tuple[ir.Value | None, bool]:
    """The most turns, if the launch's arguments tell, and whether the loop may take fewer."""
    if loop.span is None:
        return None, True
    build, is_known = Builder(loop.at), for_the_host(loop.head.yields[0]) is not None
    starts = build.all(loop.head.yields[:is_known])
    most = for_the_host(build.op("select", starts, most_turns(build, loop.span), 0))
    return most, most is None or not is_known


def for_the_host(value: ir.Value) -> ir.Value | None:
    """The same value in the operations that the host has, or None."""

    def join(op: ir.Op, args: list[ir.Value]) -> ir.Value | None:
        name = _ON_THE_HOST.get(op.name)
        if op.name == "shr" and known(args[1]) in range(63):
            name, args = "floordiv", [args[0], ir.constant(1 << known(args[1]))]
        return ir.Op(op.type, name, (*args,), at=op.at) if name and op.type in (I64, BOOL) else None

    return worked_out(value, lambda v: given(v) if v.type.kind in "iub" else None, join, _DEEPEST)
