"""The words of the language: `tg.parallel`, positions, local memory, atomics, collectives."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from triga import language
from triga.compiler.frontend import (
    arrays,
    conversions,
    overflow,
    picking,
    series,
    storage,
    views,
)
from triga.compiler.frontend.context import Context, Group
from triga.compiler.frontend.python_functions import truth
from triga.compiler.frontend.registry import builtin
from triga.compiler.frontend.reshaping import as_shape
from triga.compiler.frontend.settings import as_dtype
from triga.compiler.frontend.values import (
    ParallelRanges,
    Range,
    View,
    describe,
    items_of,
    map_items,
    number,
)
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Builder
from triga.compiler.ir.items import SUBGROUP, flat_id
from triga.compiler.ir.types import BOOL, I64, U32


@builtin(language.parallel)
def _parallel(context: Context, first: Any, /, *others: Any) -> ParallelRanges:
    if context.group is not None:
        context.refuse(
            "This kernel has a parallel loop, but was launched with `[groups, size]`.",
            "Call it plainly, as `kernel(...)`, or use `tg.global_id` in place of the loop.",
        )
    if any(isinstance(extent, tuple | list) for extent in (first, *others)):
        context.refuse(
            "`tg.parallel` takes a count or a range for each index, and no tuple.",
            "Unpack a shape, as in `tg.parallel(*a.shape)`.",
        )
    return ParallelRanges(
        tuple(
            extent if isinstance(extent, Range) else series.make_range(context, extent)
            for extent in (first, *others)
        )
    )


def _group(context: Context) -> Group:
    if context.group is None:
        context.refuse(
            "This has a meaning only in a group kernel, and the launch gave no groups.",
            "Launch it as `kernel[groups, size](...)`, or loop with `tg.parallel` instead.",
        )
    return context.group


def _position(word: Callable[..., Any], value: Callable[[Builder, Group, int], Any]) -> None:
    @builtin(word)
    def handler(context: Context, d: Any) -> Any:
        group, dimension = _group(context), context.static_int(d, "A dimension")
        if dimension not in range(3):
            context.refuse(f"A dimension is 0, 1 or 2, not {dimension}.", "Dimension 0 is fastest.")
        return number(value(context.build, group, dimension))


def _local_id(group: Group, d: int) -> ir.Value:
    return group.counters[3 + d] if group.size[d] > 1 else ir.ZERO


_position(language.local_id, lambda build, group, d: _local_id(group, d))
_position(language.local_size, lambda build, group, d: ir.constant(group.size[d]))
_position(language.group_id, lambda build, group, d: group.counters[d])
_position(language.num_groups, lambda build, group, d: group.counts[d])
_position(
    language.global_size, lambda build, group, d: build.op("mul", group.counts[d], group.size[d])
)
_position(
    language.global_id,
    lambda build, group, d: build.multiply_add(
        group.counters[d], group.size[d], _local_id(group, d)
    ),
)


@builtin(language.local_array)
def _local_array(context: Context, shape: Any, dtype: Any) -> View:
    """Launches share their buffers, since the versions of one may become a single function."""
    own, what = _group(context).local_arrays, "The shape of a local array"
    lengths = [context.fix(length, what) for length in as_shape(context, shape)]
    new = ir.Buffer("local", "local", as_dtype(context, dtype), max(math.prod(lengths), 1))
    own.append(context.local_arrays.setdefault((len(own), new.type, new.size), new))
    return views.whole(own[-1], lengths)


@builtin(language.barrier)
def _barrier(context: Context) -> None:
    _group(context)
    _require_no_copies(context)
    context.build.barrier()


@builtin(language.fence)
def _fence(context: Context) -> None:
    _require_no_copies(context)
    context.build.fence()


def _require_no_copies(context: Context) -> None:
    for source in storage.copied_sources(context):
        context.refuse(
            f"A view of `{source.name}` would miss what other items write before here, since a"
            " branch or a loop made it a copy.",
            "Take the view afterwards, or make the arrays to choose from the rows of one array.",
        )


def _atomic(context: Context, name: str, kinds: str, a: Any, index: Any, *operands: Any) -> Any:
    if not isinstance(context.usable(a), View) or a.buffer.space == "private":
        given = "an array that the kernel made" if isinstance(a, View) else describe(a)
        context.refuse(
            f"An atomic updates an argument or a local array, not {given}.",
            "Pass the array and the index apart, as in `tg.atomic.add(a, i, v)`.",
        )
    if a.dtype.kind not in kinds:
        context.refuse(f"There is no such atomic for {a.dtype}.", "Use an array of another type.")
    storage.require_writable(context, a)
    place = picking.locate(context, a, index, a.buffer.name)
    if not isinstance(place, View) or place.axes:
        context.refuse("An atomic updates one element.", f"Give an index for all {a.ndim} axes.")
    while place.lens and place.dtype == place.buffer.type:
        place = views.behind(context, place, place.lens)
    if place.lens:
        context.refuse("There is no atomic for a part of a complex number.", "Use two arrays.")
    values = [conversions.stored(context, operand, a.dtype) for operand in operands]
    if name == "sub":
        name, values = "add", [context.build.op("neg", values[0])]
    if a.dtype == BOOL:
        name = {"add": "or", "maximum": "or", "minimum": "and"}.get(name, name)
    return number(context.build.atomic(name, a.buffer, place.origin, *values), weak=False)


def _register_atomic(word: Callable[..., Any], name: str, kinds: str) -> None:
    builtin(word)(lambda context, a, index, v: _atomic(context, name, kinds, a, index, v))


_register_atomic(language.atomic.add, "add", "biufc")
_register_atomic(language.atomic.sub, "sub", "iufc")
_register_atomic(language.atomic.min, "minimum", "biuf")
_register_atomic(language.atomic.max, "maximum", "biuf")
_register_atomic(language.atomic.and_, "and", "biu")
_register_atomic(language.atomic.or_, "or", "biu")
_register_atomic(language.atomic.xor, "xor", "biu")
_register_atomic(language.atomic.exchange, "exchange", "biuf")
builtin(language.atomic.cas)(
    lambda context, a, index, old, new: _atomic(context, "cas", "biuf", a, index, old, new)
)


def _collective(context: Context, name: str, x: Any, *source: ir.Value) -> Any:
    """A collective of a number, or of each number in a small array or, if only moved, a record."""
    _group(context)
    if source and items_of(x) is not None:
        return map_items(x, lambda item: _collective(context, name, item, *source))
    if isinstance(x, View):
        return arrays.elementwise(
            context, lambda item: _collective(context, name, item, *source), x
        )
    type, weak = conversions.require_number(context, x)
    if (type, weak) == (I64, True) and name in ("add", "scan.add"):
        overflow.require_summable(
            context, conversions.index(context, x), math.prod(_group(context).size)
        )
    if type == BOOL and name in ("add", "scan.add"):
        type, weak = I64, True
    if type == BOOL:
        name = {"maximum": "or", "minimum": "and"}.get(name, name)
    if type.kind == "c" and name in ("minimum", "maximum"):
        context.refuse("Complex numbers have no order.", "Compare their `abs(...)` or `.real`.")
    return number(
        context.build.collective(name, conversions.operand(context, x, type), *source), weak
    )


builtin(language.group.sum)(lambda context, x: _collective(context, "add", x))
builtin(language.group.min)(lambda context, x: _collective(context, "minimum", x))
builtin(language.group.max)(lambda context, x: _collective(context, "maximum", x))
builtin(language.group.scan)(lambda context, x: _collective(context, "scan.add", x))


def _existing(context: Context, given: Any, count: ir.Value, message: str) -> ir.Value:
    build, position = context.build, conversions.index(context, given)
    context.require(
        build.op("and", build.op("le", 0, position), build.op("lt", position, count)),
        "the source exists",
        lambda *values: IndexError(message.format(*values)),
        position,
        count,
    )
    return position


@builtin(language.group.broadcast)
def _broadcast(context: Context, x: Any, source: Any = 0) -> Any:
    count = ir.constant(math.prod(_group(context).size))
    message = "there is no item {} to broadcast from in a group of {}"
    return _collective(context, "broadcast", x, _existing(context, source, count, message))


@builtin(language.subgroup.shuffle)
def _shuffle(context: Context, x: Any, lane: Any) -> Any:
    build, group = context.build, _group(context)
    size = group.size
    count: ir.Value = ir.constant(SUBGROUP)
    if math.prod(size) % SUBGROUP:
        first = build.op("and", flat_id(build, size, group.counters[3:]), -SUBGROUP)
        count = build.op("min", build.op("sub", math.prod(size), first), count)
    message = "there is no lane {} in a subgroup of {}"
    return _collective(context, "shuffle", x, _existing(context, lane, count, message))


@builtin(language.subgroup.ballot)
def _ballot(context: Context, flag: Any) -> Any:
    _group(context)
    return number(context.build.collective("ballot", truth(context, flag), type=U32), weak=False)


@builtin(language.subgroup.match)
def _match(context: Context, x: Any) -> Any:
    _group(context)
    type, _ = conversions.require_number(context, x)
    if type.kind not in "biu":
        context.refuse(
            f"Lanes are matched by integers, not by {type}.",
            "Match its `.view(...)` as an integer.",
        )
    value = conversions.operand(context, x, type)
    return number(context.build.collective("match", value, type=U32), weak=False)
