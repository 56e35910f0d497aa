"""Which checks for the overflow of Python ints matter.

The low bits of a sum, a product or a left shift depend only on the low bits of its operands. So a
value that has wrapped still gives Python's answer if no more than its low 64 bits are ever looked
at, as in `(h * 6364136223846793005 + 1) & mask`. Each integer's *demand* is the number of its low
bits that matter. It flows backwards from the uses, and a check stays if its result is wanted whole.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import TypeAlias

from triga.compiler.analysis.ranges import Ranges
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.operations import FITS
from triga.compiler.ir.types import I64, is_integer

WHOLE = 65  # more bits than there are

# An operand, with its demand as a function of that of the value it goes into.
Flow: TypeAlias = tuple[ir.Value, Callable[[int], int]]


def overflow_checks(block: ir.Block) -> list[ir.Check]:
    return [check for check in ir.find(block, ir.Check) if check.fault.is_overflow]


def masked_checks(block: ir.Block, ranges: Ranges) -> set[ir.Check]:
    """The checks whose results are never wanted whole. `ranges` knows the masks and the shifts."""
    guarding = [check for check in overflow_checks(block) if check.saved]
    if not guarding:
        return set()
    demands = _demands(block, ranges)
    # A constant may have been folded into its uses, which are then out of sight.
    return {
        check
        for check in guarding
        if demands[check.saved[0]] < WHOLE and not isinstance(check.saved[0], ir.Constant)
    }


def _demands(block: ir.Block, ranges: Ranges) -> dict[ir.Value, int]:
    flows: dict[ir.Value, list[Flow]] = defaultdict(list)
    pending: list[tuple[ir.Value, int]] = []
    for s in ir.walk(block):
        if isinstance(s, ir.Op) and (s.type.kind in "iub" or s.name in FITS.values()):
            flows[s] += _operand_flows(s, ranges)
            continue
        if isinstance(s, ir.Check) and s.fault.is_overflow and s.saved:
            flows[s.saved[0]].append((s.condition, lambda bits: WHOLE * (bits == WHOLE)))
            pending += [(s.condition, WHOLE)] * isinstance(s.saved[0], ir.Constant)
            continue
        for variable, sources in ir.joins(s):
            flows[variable] += [(source, _same) for source in sources]
        pending += [(value, WHOLE) for value in ir.controls(s)]
    demands: dict[ir.Value, int] = defaultdict(int)
    while pending:
        value, bits = pending.pop()
        if (bits := min(bits, WHOLE)) > demands[value]:
            demands[value] = bits
            pending += [(source, demand(bits)) for source, demand in flows.get(value, ())]
    return demands


def _operand_flows(op: ir.Op, ranges: Ranges) -> Iterator[Flow]:
    first, last = op.args[0], op.args[-1]
    if op.name == "cast" and first.type == I64 and is_integer(op.type):
        yield first, lambda _: 8 * op.type.itemsize
    elif op.type != I64:
        yield from ((arg, _whole) for arg in op.args)
    elif op.name in ("add", "sub", "mul", "neg", "not", "or", "xor"):
        yield from ((arg, _same) for arg in op.args)
    elif op.name == "select":
        yield from ((first, _whole), (op.args[1], _same), (last, _same))
    elif op.name == "shl":
        yield from ((first, _same), (last, _whole))
    elif op.name == "shr":
        yield from ((first, lambda bits: bits + max(ranges.estimate(last).high, 0)), (last, _whole))
    elif op.name == "and":
        mask, masked = sorted(op.args, key=lambda arg: _mask_bits(arg, ranges))
        width = _mask_bits(mask, ranges)
        yield from ((masked, lambda bits: min(bits, width)), (mask, _same))
    elif op.name == "mod" and (n := ranges.estimate(last).point or 0) > 0 and n.bit_count() == 1:
        yield from ((first, lambda _: n.bit_length()), (last, _whole))
    else:
        yield from ((arg, _whole) for arg in op.args)


def _mask_bits(value: ir.Value, ranges: Ranges) -> int:
    """How many low bits survive an `&` with this. A negative mask keeps all the high ones."""
    estimate = ranges.estimate(value)
    return estimate.high.bit_length() if estimate.low >= 0 else WHOLE


def _same(bits: int) -> int:
    return bits


def _whole(bits: int) -> int:
    return WHOLE
