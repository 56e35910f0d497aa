"""Basic indexing: from a view and a key of integers and slices to another view."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from triga.compiler.frontend import conversions, views
from triga.compiler.frontend.context import LONGEST_FIXED_AXIS, Context
from triga.compiler.frontend.values import Axis, Negated, Scalar, View, is_static, number
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.affine import constant_difference
from triga.compiler.ir.builder import Builder
from triga.compiler.ir.folding import known

_FAR = 2**62  # beyond the end of any array


class Literal(int):
    """A constant index that the user wrote with a minus sign. See `Negated`."""


def locate(context: Context, view: View, parts: Sequence[Any], text: str) -> View:
    """`parts` has one for each axis, and None for each new one. `text` spells the view."""
    build, remaining = context.build, iter(view.axes)
    report = Report(context, view, [part for part in parts if part is not None], text)
    positions, axes = [], []
    for part in parts:
        if part is None:
            axes.append(views.NEW_AXIS)
            continue
        axis = next(remaining)
        if isinstance(part, slice):
            position, step, length = _slice(context, part, axis.length, report)
            axes.append(Axis(axis.along, build.op("mul", axis.step, step), length))
        else:
            position = from_the_end(context, part, axis.length)
            report.require(build.op("le", 0, position), build.op("lt", position, axis.length))
        positions.append(position)
    if view.buffer.space in ("private", "table"):
        context.small_array_accesses += 1
    return view.along(axes, views.element(context, view, positions).origin)


def from_the_end(context: Context, part: Any, length: ir.Value) -> ir.Value:
    build, position = context.build, conversions.index(context, part)
    if not isinstance(part, Literal | Negated):
        return position
    return build.op(
        "select", build.op("lt", position, 0), build.op("add", length, position), position
    )


def _slice(
    context: Context, part: slice, extent: ir.Value, report: Report
) -> tuple[ir.Value, ir.Value, ir.Value]:
    """The first position, the step and the length."""
    build = context.build
    start, stop, step = (
        None if given is None else conversions.index(context, given, "A part of a slice")
        for given in (part.start, part.stop, part.step)
    )
    step = build.op("max", step or ir.ONE, -_FAR)  # The least int64 has no absolute value.
    is_forward, stride = build.op("lt", 0, step), build.op("abs", step)
    context.require(
        build.op("ne", step, 0),
        "the step is not zero",
        lambda: ValueError("slice step cannot be zero"),
    )
    window = _window_length(context, part, extent, known(step))
    is_foreseen = context.group or report.view.buffer.space != "temporary" or _is_given(extent)
    may_guess = context.is_iteration and is_foreseen and build.at not in context.options.clipped
    if window is not None and may_guess:
        report = report._replace(is_window=not context.group)
        return _whole_window(context, part, extent, report), step, ir.constant(window)

    def ends(is_forward: bool) -> list[ir.Value]:
        return (_forwards if is_forward else _backwards)(context.build, start, stop, extent)

    if known(is_forward) is None:
        first, count = build.if_(is_forward, lambda: ends(True), lambda: ends(False))
    else:
        first, count = ends(known(is_forward))
    if stride is not ir.ONE:  # Rounding up by adding the stride first could overflow.
        count = build.op("add", build.op("floordiv", build.op("sub", count, 1), stride), 1)
    if window is not None and known(count) is None:
        context.windows[count] = window, lambda: _whole_window(context, part, extent, report)
    return first, step, count


def _is_given(length: ir.Value) -> bool:
    """Whether it follows from the launch's sizes, and not from the data as that of `a[mask]`."""
    seen, pending = {length}, [length]
    while pending:
        if isinstance(value := pending.pop(), ir.Op):
            pending += set(value.args) - seen
            seen.update(value.args)
    return all(isinstance(value, ir.Op | ir.Constant | ir.Input) for value in seen)


def _forwards(
    build: Builder, start: ir.Value | None, stop: ir.Value | None, extent: ir.Value
) -> list[ir.Value]:
    """The first position, and the distance to the end. An empty slice may start anywhere."""
    first = ir.ZERO if start is None else _counted(build, start, extent, 0)
    if stop is not None and known(first) is not None and -_FAR < (known(stop) or 0) < 0:
        end = build.op("add", extent, stop)  # so that `a[1:-1]` and `a[2:]` get one length
    else:
        end = extent if stop is None else build.op("min", _counted(build, stop, extent, 0), extent)
    if first is ir.ZERO and (stop is None or (known(stop) or -1) > 0):
        return [first, end]
    if (known(first) or 0) >= _FAR:
        return [ir.ZERO, ir.ZERO]
    return [first, build.op("max", build.op("sub", end, first), 0)]


def _backwards(
    build: Builder, start: ir.Value | None, stop: ir.Value | None, extent: ir.Value
) -> list[ir.Value]:
    last = build.op("sub", extent, 1)
    if start is None and stop is None:
        return [last, extent]
    first, end = (
        default if given is None else build.op("min", _counted(build, given, extent, -1), last)
        for given, default in ((start, last), (stop, ir.constant(-1)))
    )
    return [first, build.op("max", build.op("sub", first, end), 0)]


def _counted(build: Builder, bound: ir.Value, extent: ir.Value, least: int) -> ir.Value:
    """A slice's bound, from the start of its axis."""
    if (is_negative := build.op("lt", bound, 0)) is ir.FALSE:
        return bound
    return build.op(
        "select", is_negative, build.op("max", build.op("add", extent, bound), least), bound
    )


def _window_length(context: Context, part: slice, extent: ir.Value, step: int | None) -> int | None:
    """Of a short slice whose ends are a fixed distance apart, such as `k : k + 4`, if it is whole.

    In an iteration such a slice is taken to be whole, so that it is a small array. A launch whose
    sizes may clip it has the kernel translated again. If the data clip it, that is an error.
    """
    given = [end for end in (part.start, part.stop) if end is not None]
    if not step or not given or (known(extent) is not None and is_static(given)):
        return None
    if any(is_static(end) and end < 0 and not isinstance(end, Literal) for end in given):
        return None
    low, high = (part.start, part.stop) if step > 0 else (part.stop, part.start)
    if isinstance(low, Scalar) and isinstance(high, Scalar) and low.value.type == high.value.type:
        # In a narrow type, the sum hides behind the conversion to an index.
        distance = constant_difference(high.value, low.value)
    else:
        first, end = _written_ends(context, part, extent, step > 0)
        distance = constant_difference(*((end, first) if step > 0 else (first, end)))
    if distance is None or not 0 <= distance <= LONGEST_FIXED_AXIS * abs(step):
        return None
    return -(-distance // abs(step))


def _written_ends(
    context: Context, part: slice, extent: ir.Value, is_forward: bool
) -> list[ir.Value]:
    ends = (
        (ir.ZERO, extent) if is_forward else (context.build.op("sub", extent, 1), ir.constant(-1))
    )
    pairs = zip((part.start, part.stop), ends, strict=True)
    return [end if given is None else from_the_end(context, given, extent) for given, end in pairs]


def _whole_window(context: Context, part: slice, extent: ir.Value, report: Report) -> ir.Value:
    """Its first position, once neither end has been found to lie outside."""
    build, is_forward = context.build, part.step is None or part.step > 0
    ends = _written_ends(context, part, extent, is_forward)
    for given, end in zip((part.start, part.stop), ends, strict=True):
        if given is not None:
            report.require(
                build.op("le", 0, end), build.op("le" if is_forward else "lt", end, extent)
            )
    if isinstance(part.start, Scalar) and part.start.value.type.itemsize < 8:
        report.require(build.op("le", *(ends if is_forward else ends[::-1])))  # or it has wrapped
    return ends[0]


class Report(NamedTuple):
    """Words the IndexError of one subscript."""

    context: Context
    view: View
    parts: Sequence[Any]
    text: str
    is_window: bool = False

    def require(self, *conditions: ir.Value) -> None:
        condition = self.context.build.all(conditions)
        if known(condition):
            return
        saved: list[ir.Value] = []

        def blank(value: Any) -> str:
            if value is None:
                return ""
            saved.append(conversions.index(self.context, value))
            return "{}"

        index = [
            f"{blank(part.start)}:{blank(part.stop)}" if isinstance(part, slice) else blank(part)
            for part in self.parts
        ]
        lengths = [blank(number(axis.length)) for axis in self.view.axes]
        name, buffer = f"`{self.text}`", self.view.buffer
        if buffer.space == "argument" and buffer.name != self.text:
            name += f" (from the argument `{buffer.name}`)"
        spelled = index[0] if len(index) == 1 else f"({', '.join(index)})"
        extents = f"({', '.join(lengths)}{',' * (len(lengths) == 1)})"

        def error(*values: int) -> Exception:
            where, size = f"{spelled}|{extents}".format(*values).split("|")
            return IndexError(f"index {where} is out of range for {name} of shape {size}")

        summary = f"the index of {name} is in range"
        self.context.require(condition, summary, error, *saved, is_window=self.is_window)
