"""Which scalar arguments an analysis depends on. Launches that agree in those share one plan.

An *indexing* scalar is known to the analysis exactly. A *sized* one is known only by its sign and
its number of bytes, which is enough to show that `step * n + i` does not overflow.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from triga.compiler.analysis.overflow import overflow_checks
from triga.compiler.analysis.ranges import Interval
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.folding import known
from triga.compiler.ir.operations import COMPARISONS, WRAPPING
from triga.compiler.ir.types import BOOL, I64, Type, is_integer, limits


def as_int(scalar: Any) -> int:
    """Python's own, unless it is a formula."""
    return int(scalar) if isinstance(scalar, bool | np.generic) else scalar


def magnitude(scalar: Any) -> int:
    """The bytes that an integer needs, with its sign."""
    size = (as_int(scalar).bit_length() + 7) >> 3
    return size if scalar >= 0 else -size


def bounds_of_magnitude(scalar: Any, type: Type) -> Interval:
    """Of the integers that have its `magnitude`. It only compares, as that may be a formula."""
    least, most = limits(type)
    size = next(n for n in itertools.count() if -(256**n) < as_int(scalar) < 256**n)
    ends = 256**size >> 8, 256**size - 1
    low, high = sorted(min(max(end if scalar >= 0 else -end, least), most) for end in ends)
    return low, high


def exact_values(indexing: Iterable[ir.Input], scalars: Sequence[Any]) -> dict[ir.Value, int]:
    return {scalar: as_int(scalars[scalar.key[0]]) for scalar in indexing}


def rough_values(sized: Iterable[ir.Input], scalars: Sequence[Any]) -> dict[ir.Value, Interval]:
    return {s: bounds_of_magnitude(scalars[s.key[0]], s.type) for s in sized}


def sized_scalars(body: ir.Block) -> list[ir.Input]:
    """The scalar arguments that go into Python ints which could overflow."""
    totals = [op for op in ir.find(body, ir.Op) if op.name in WRAPPING]
    starts = [value for loop in ir.find(body, ir.Parallel) for value in loop.initial if totals]
    tests = [check.condition for check in overflow_checks(body)]
    return _scalars_among(_closure([*totals, *starts, *tests], _sources(body)))


def indexing_scalars(body: ir.Block, has_tapes: bool = False) -> list[ir.Input]:
    """The scalar arguments worth analysing anew for: those that steer indices and loops.

    A seed or a step count that changes with every launch is usually not among them, unless
    the kernel `has_tapes` that are as long as its loops.
    """
    sources = _sources(body)
    steering = _masks(body, sources)
    for s in ir.walk(body):
        if isinstance(s, ir.Op):
            steering += s.args[1:] if s.name in ("floordiv", "mod") else ()
        elif isinstance(s, ir.Loop) and s.span and ir.holds_region(s) and not has_tapes:
            sources[s.span.counter] = s.span[1:]  # A count of steps matters only through this.
        elif isinstance(s, ir.Loop):
            steering += s.span or ()
        elif isinstance(s, ir.Region):
            steering += (*s.counters, *s.counts)
        elif isinstance(s, ir.Allocate):
            steering += s.lengths
    regions = ir.find(body, ir.Parallel, ir.Groups)
    raced = {s.buffer for region in regions for s in ir.find(region.body, ir.Store)}
    for access in ir.find(body, ir.Load, ir.Store, ir.Atomic):
        fixed = all(_is_from_arguments(value) for value in _closure(access.index, sources))
        # As in `source[step]`: checking one element costs less than an analysis for every step.
        is_lookup = fixed and len(access.index) == 1 and access.buffer not in raced
        steering += () if is_lookup else access.index
    found = _closure(steering, sources)
    moving = {v for v in found if not isinstance(v, ir.Op | ir.Constant | ir.Load)}
    for op in ir.find(body, ir.Op):
        if op.name in COMPARISONS and is_integer(op.args[0].type):
            compared = _closure(op.args, sources)
            found |= compared if compared & moving else set()
    found |= {value for value in ir.uses(body) if value.type == BOOL}
    return _scalars_among(found)


def related_inputs(body: ir.Block) -> list[set[ir.Value]]:
    """Sets of the lengths and scalars that meet in a loop's count, in an index or in a check.

    A caller will mostly make those of one set about equally large.
    """
    sources = _sources(body)
    counts: list[Sequence[ir.Value]] = []
    for s in ir.find(body, ir.Loop, ir.Parallel, ir.Groups):
        if isinstance(s, ir.Region):
            sources |= {c: [n] for c, n in zip(s.counters, s.counts, strict=False)}
            counts += [[n] for n in s.counts]
        elif s.span:
            sources[s.span.counter] = s.span[1:]
            counts.append(s.span[1:])
    # The axes of an array that is flattened, and taken apart again, have nothing in common.
    sums = dict(sources)
    for op in ir.find(body, ir.Op):
        if op.name in ("mul", "floordiv", "mod") and all(known(arg) is None for arg in op.args):
            sums[op] = op.args[1:] if op.name == "mod" else ()

    def inputs_in(values: Iterable[ir.Value], through: Any = sums) -> set[ir.Value]:
        found = _closure(values, through)
        return {v for v in found if isinstance(v, ir.Input) and _is_from_arguments(v)}

    checked = _closure([s.condition for s in ir.find(body, ir.Check)], sources)
    tests = [op.args for op in checked if isinstance(op, ir.Op) and op.name in COMPARISONS]
    indices = [
        (index, ir.input_("extent", s.buffer.number, axis))
        for s in ir.accesses(body)
        for axis, index in enumerate(s.index if s.buffer.space == "argument" else ())
    ]
    related: list[set[ir.Value]] = []
    for new in map(inputs_in, [*counts, *tests, *indices]):
        joined = new.union(*(each for each in related if each & new))
        related = [*(each for each in related if not each & new), joined]
    counted = inputs_in((value for each in counts for value in each), sources)
    return [each for each in related if each & counted]


def _masks(body: ir.Block, sources: Mapping[ir.Value, Sequence[ir.Value]]) -> list[ir.Value]:
    """The masks and shifts, made of arguments alone, that may excuse an overflow."""
    guarded = {result for check in overflow_checks(body) for result in check.saved}
    masks = []
    for op in ir.find(body, ir.Op) if guarded else ():
        if op.name in ("and", "shr") and op.type == I64 and known(op.args[1]) is None:
            for masked, mask in [op.args, op.args[::-1]] if op.name == "and" else [op.args]:
                is_given = all(map(_is_from_arguments, _closure([mask], sources)))
                if is_given and not guarded.isdisjoint(_closure([masked], sources)):
                    masks.append(mask)
                    break
    return masks


def _sources(body: ir.Block) -> dict[ir.Value, Sequence[ir.Value]]:
    return {**{op: op.args for op in ir.find(body, ir.Op)}, **ir.merges(body)}


def _scalars_among(found: Iterable[ir.Value]) -> list[ir.Input]:
    scalars = (v for v in found if isinstance(v, ir.Input) and v.name == "scalar")
    return sorted((v for v in scalars if v.type.kind in "iub"), key=lambda scalar: scalar.key)


def _is_from_arguments(value: ir.Value) -> bool:
    if isinstance(value, ir.Input):
        return value.name in ("scalar", "extent")
    return isinstance(value, ir.Op | ir.Constant)


def _closure(
    roots: Iterable[ir.Value], sources: Mapping[ir.Value, Sequence[ir.Value]]
) -> set[ir.Value]:
    found: set[ir.Value] = set()
    pending = list(roots)
    while pending:
        if (value := pending.pop()) not in found and value.type.kind in "iub":
            found.add(value)
            pending += sources.get(value, ())
    return found
