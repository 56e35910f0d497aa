"""Indexing: from a view and a subscript to another view, or to the elements that it names."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from triga.compiler.frontend import conversions
from triga.compiler.frontend.context import Context
from triga.compiler.frontend.values import Axis, Scalar, View, counted, is_integral, number
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.affine import constant_difference
from triga.compiler.ir.folding import known
from triga.compiler.ir.types import Type

Grid: TypeAlias = np.ndarray[Any, Any]  # of objects


class Picked(NamedTuple):
    """The elements that a subscript with lists in it names, each as a view with no axes."""

    view: View
    elements: Grid


def grid(shape: tuple[int, ...], items: Iterable[Any]) -> Grid:
    return np.fromiter(items, object, math.prod(shape)).reshape(shape)


def map_grids(function: Callable[..., Any], *grids: Grid) -> Grid:
    return grid(grids[0].shape, map(function, *(each.flat for each in grids)))


def whole(buffer: ir.Buffer, shape: Sequence[int]) -> View:
    """A flat buffer seen in this shape."""
    return View(buffer, (ir.ZERO,), _packed_axes(0, 1, shape))


def positions_of(view: View) -> list[ir.Value]:
    """The parts of a view that may be worked out at run time."""
    return [*view.origin, *(axis.length for axis in view.axes)]


def with_positions(view: View, positions: list[ir.Value]) -> View:
    if positions == positions_of(view):
        return view
    origin, lengths = positions[: len(view.origin)], positions[len(view.origin) :]
    axes = (axis._replace(length=length) for axis, length in zip(view.axes, lengths, strict=True))
    return View(view.buffer, tuple(origin), tuple(axes))


def new_argument(context: Context, name: str, type: Type, ndim: int) -> View:
    """The launch's next array."""
    position = len(context.arguments)
    buffer = ir.Buffer(name, "argument", type, number=position)
    axes = (Axis(axis, 1, ir.input_("extent", position, axis)) for axis in range(ndim))
    context.arguments.append(View(buffer, (ir.ZERO,) * ndim, tuple(axes)))
    return context.arguments[-1]


def _packed_axes(along: int, step: int, shape: Sequence[int]) -> tuple[Axis, ...]:
    return tuple(
        Axis(along, step * math.prod(shape[axis + 1 :]), ir.constant(length))
        for axis, length in enumerate(shape)
    )


def shape(context: Context, view: View) -> tuple[Any, ...]:
    def length(value: ir.Value) -> Any:
        if isinstance(value, ir.Input) and value.name == "extent":
            return context.fixed_extents.get(value.key, number(value))
        return number(value)

    return tuple(length(axis.length) for axis in view.axes)


def static_shape(context: Context, view: View) -> tuple[int, ...]:
    what = "The shape of an array that is computed with as a whole"
    return tuple(context.fix(axis.length, what) for axis in view.axes)


def _moved(context: Context, view: View, positions: Sequence[ir.Value | int]) -> tuple[Any, ...]:
    origin = list(view.origin)
    for axis, position in zip(view.axes, positions, strict=True):
        origin[axis.along] = context.build.multiply_add(position, axis.step, origin[axis.along])
    return tuple(origin)


def elements(context: Context, view: View) -> Grid:
    """Each element of a view of known shape, as a view with no axes."""
    lengths = static_shape(context, view)
    context.spend(0, expected=math.prod(lengths))
    places = (_moved(context, view, position) for position in np.ndindex(lengths))
    return grid(lengths, (View(view.buffer, place, ()) for place in places))


def load(context: Context, element: View) -> Any:
    return number(context.build.load(element.buffer, *element.origin), weak=False)


def transposed(context: Context, view: View, order: Sequence[int] | None) -> View:
    order = range(view.ndim)[::-1] if order is None else order
    if sorted(axis + view.ndim * (axis < 0) for axis in order) != list(range(view.ndim)):
        context.refuse(f"{tuple(order)} is no order of {view.ndim} axes.", "Name each axis once.")
    return View(view.buffer, view.origin, tuple(view.axes[axis] for axis in order))


def is_contiguous(context: Context, view: View) -> bool:
    lengths = static_shape(context, view)
    axes = zip(view.axes, _packed_axes(0, 1, lengths), lengths, strict=True)
    return all(axis.step == packed.step or length == 1 for axis, packed, length in axes)


def reshaped(context: Context, view: View, lengths: tuple[int, ...]) -> View:
    old = static_shape(context, view)
    try:
        lengths = np.broadcast_to(0, old).reshape(lengths).shape
    except ValueError:
        context.refuse(f"An array of shape {old} cannot take {lengths}.", "Keep its size.")
    along, step = (view.axes[-1].along, view.axes[-1].step) if view.axes else (0, 0)
    if [axis[:2] for axis in view.axes] != [axis[:2] for axis in _packed_axes(along, step, old)]:
        context.refuse(
            "Only an array that is packed in order can be reshaped in a kernel.",
            "Reshape it before the launch, or reshape its `.copy()`.",
        )
    return View(view.buffer, view.origin, _packed_axes(along, step, lengths))


def locate(context: Context, view: View, key: Any, text: str) -> View | Picked:
    """What `view[key]` names, with its indices checked. `text` is how the user spelled the view."""
    parts = _one_for_each_axis(context, view, key)
    if any(isinstance(part, list | tuple | View) for part in parts):
        return _pick(context, view, parts, text)
    build, remaining = context.build, iter(view.axes)
    given = [part for part in parts if part is not None]
    report = _Report(context, view, given, text)
    positions, axes = [], []
    for part in parts:
        if part is None:
            axes.append(Axis(0, 0, ir.ONE))
            continue
        axis = next(remaining)
        if isinstance(part, slice):
            position, step, length = _slice(context, part, axis.length, report)
            axes.append(Axis(axis.along, axis.step * step, length))
        else:
            position = _from_the_end(context, part, axis.length)
            report.require(build.op("le", 0, position), build.op("lt", position, axis.length))
        positions.append(position)
    if view.buffer.space in ("private", "table"):
        context.small_array_accesses += 1
    return View(view.buffer, _moved(context, view, positions), tuple(axes))


def _one_for_each_axis(context: Context, view: View, key: Any) -> list[Any]:
    parts = [context.usable(part) for part in (key if isinstance(key, tuple) else (key,))]
    spare = view.ndim - sum(part is not None and part is not ... for part in parts)
    if spare < 0 or sum(part is ... for part in parts) > 1:
        context.refuse(
            f"There are too many indices for an array of {counted(view.ndim, 'dimension')}.",
            "Give at most one for each axis.",
        )
    gap = next((n for n, part in enumerate(parts) if part is ...), len(parts))
    return [*parts[:gap], *[slice(None)] * spare, *parts[gap + 1 :]]


class Literal(int):
    """A negative integer that the user wrote out as an index, and so counts from the end."""


def _from_the_end(context: Context, part: Any, length: ir.Value) -> ir.Value:
    position = conversions.index(context, part)
    return context.build.op("add", length, position) if isinstance(part, Literal) else position


def _slice(
    context: Context, part: slice, extent: ir.Value, report: _Report
) -> tuple[ir.Value, int, ir.Value]:
    """The first position, the step and the length."""
    build = context.build
    step = 1 if part.step is None else context.static_int(part.step, "The step of a slice")
    if step == 0:
        context.refuse("The step of a slice cannot be zero.", "Give another step.")
    last = build.op("sub", extent, 1)
    ends = [ir.ZERO, extent] if step > 0 else [last, ir.constant(-1)]
    for side, given in enumerate((part.start, part.stop)):
        if given is not None:
            ends[side] = _from_the_end(context, given, extent)
            report.require(
                build.op("le", 0, ends[side]),
                build.op("le", ends[side], extent if step > 0 else last),
            )
    low, high = ends if step > 0 else ends[::-1]
    distance = _constant_distance(context, *((part.start, part.stop)[:: 1 if step > 0 else -1]))
    if distance is None:
        distance = constant_difference(high, low)
    span = build.op("sub", high, low) if distance is None else ir.constant(distance)
    if part.start is not None or part.stop is not None:
        span = build.op("max", span, 0)
    return ends[0], step, build.ceil_div(span, abs(step))


def _constant_distance(context: Context, low: Any, high: Any) -> int | None:
    """Of `k : k + 4` in a narrow type, whose sum hides behind the conversion to an index."""
    if isinstance(low, Scalar) and isinstance(high, Scalar) and low.value.type == high.value.type:
        distance = constant_difference(high.value, low.value)
        if distance is not None and distance >= 0 and low.value.type.itemsize < 8:
            context.require(
                context.build.op("le", low.value, high.value),
                "the end of the slice does not wrap around",
                lambda: IndexError(f"the end of a slice overflows {low.value.type}"),
            )
            return distance
    return None


class _Report:
    """Words the IndexError of one subscript."""

    def __init__(self, context: Context, view: View, parts: Sequence[Any], text: str) -> None:
        self.context, self.view, self.parts, self.text = context, view, parts, text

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

        self.context.require(condition, f"the index of {name} is in range", error, *saved)


def _pick(context: Context, view: View, parts: list[Any], text: str) -> Picked:
    """Index with lists. NumPy lays out the result, from a key of the same form."""
    form: list[Any] = []
    choices: list[list[Any]] = []
    for part in parts:
        if isinstance(part, View | list | tuple):
            if isinstance(part, View):
                picks = [load(context, element) for element in elements(context, part).flat]
                outline = static_shape(context, part)
            else:
                picks, outline = list(part), (len(part),)
            form.append(np.arange(len(picks)).reshape(outline))
            choices.append(picks)
        elif part is None:
            form.append(None)
        elif isinstance(part, slice):
            form.append(slice(None))
            choices.append([])
        else:
            form.append(0)
            choices.append([part])
    sliced = [p if isinstance(p, slice) else slice(None) for p in parts if p is not None]
    source = locate(context, view, tuple(sliced), text)
    assert isinstance(source, View)
    for axis, part in enumerate(part for part in parts if part is not None):
        if isinstance(part, slice):
            choices[axis] = list(range(context.fix(source.axes[axis].length, "The slice's length")))
    if not all(is_integral(pick) for picks in choices for pick in picks):
        context.refuse("A list of indices must be flat, and hold integers.", "Use `np.where`.")
    try:
        chosen = [each[tuple(form)] for each in np.indices([len(picks) for picks in choices])]
    except IndexError:
        context.refuse("These lists of indices differ in length.", "Make them equally long.")

    def element(*positions: int) -> Any:
        key = tuple(picks[n] for picks, n in zip(choices, positions, strict=True))
        return locate(context, source, key, text)

    return Picked(view, map_grids(element, *chosen))
