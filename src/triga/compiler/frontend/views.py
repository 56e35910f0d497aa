"""The geometry of views: where their elements lie, and other ways to see the same ones."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from triga.compiler.frontend.context import Context
from triga.compiler.frontend.values import Axis, Lens, View, counted, number
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.folding import known
from triga.compiler.ir.positions import ravel, unravel
from triga.compiler.ir.types import Type

Grid: TypeAlias = np.ndarray[Any, Any]  # of objects
Index: TypeAlias = tuple[ir.Value, ...]
Shape: TypeAlias = tuple[ir.Value, ...]

NEW_AXIS = Axis(0, ir.ZERO, ir.ONE)


def grid(shape: tuple[int, ...], items: Iterable[Any]) -> Grid:
    return np.fromiter(items, object, math.prod(shape)).reshape(shape)


def map_grids(function: Callable[..., Any], *grids: Grid) -> Grid:
    return grid(grids[0].shape, map(function, *(each.flat for each in grids)))


def whole(buffer: ir.Buffer, shape: Sequence[int]) -> View:
    """A flat buffer seen in this shape."""
    return View(buffer, (ir.ZERO,), _packed_axes(0, 1, shape))


def aligned(buffer: ir.Buffer, shape: Sequence[ir.Value]) -> View:
    """A buffer that has an index for each axis, from its start."""
    axes = (Axis(axis, ir.ONE, length) for axis, length in enumerate(shape))
    return View(buffer, (ir.ZERO,) * len(shape), tuple(axes))


def is_aligned(view: View) -> bool:
    return vars(view) == vars(aligned(view.buffer, view.shape))


def through(lens: Lens, shape: Shape) -> View:
    return replace(aligned(lens.base.buffer, shape), lens=lens)


def lenses_of(view: View) -> list[Lens]:
    return [view.lens, *lenses_of(view.lens.base)] if view.lens else []


def positions_of(view: View) -> list[ir.Value]:
    """The parts of a view that may be worked out at run time."""
    own = [*view.origin, *(part for axis in view.axes for part in axis[1:])]
    return [*own, *view.lens.shape, *positions_of(view.lens.base)] if view.lens else own


def with_positions(view: View, positions: list[ir.Value]) -> View:
    if positions == positions_of(view):
        return view
    rest = iter(positions)
    origin = tuple(next(rest) for _ in view.origin)
    axes = tuple(Axis(axis.along, next(rest), next(rest)) for axis in view.axes)
    if lens := view.lens:
        shape = tuple(next(rest) for _ in lens.shape)
        lens = replace(lens, shape=shape, base=with_positions(lens.base, list(rest)))
    return View(view.buffer, origin, axes, lens)


def with_shape(view: View, shape: Shape) -> View:
    axes = (axis._replace(length=length) for axis, length in zip(view.axes, shape, strict=True))
    return view if shape == view.shape else view.along(axes)


def new_argument(context: Context, name: str, type: Type, ndim: int) -> View:
    """The launch's next array."""
    position = len(context.arguments)
    buffer = ir.Buffer(name, "argument", type, number=position)
    context.arguments.append(
        aligned(buffer, [ir.input_("extent", position, n) for n in range(ndim)])
    )
    return context.arguments[-1]


def _packed_axes(along: int, step: int, shape: Sequence[int]) -> tuple[Axis, ...]:
    return tuple(
        Axis(along, ir.constant(step * math.prod(shape[axis + 1 :])), ir.constant(length))
        for axis, length in enumerate(shape)
    )


def shape(context: Context, view: View) -> tuple[Any, ...]:
    """As the kernel's own code sees it."""

    def length(value: ir.Value) -> Any:
        if isinstance(value, ir.Input) and value.name == "extent":
            return context.fixed_extents.get(value.key, number(value))
        return number(value)

    return tuple(map(length, view.shape))


def static_shape(context: Context, view: View) -> tuple[int, ...]:
    return tuple(context.fix(length, "The shape of this array") for length in view.shape)


def known_shape(shape: Shape) -> tuple[int, ...] | None:
    lengths = tuple(map(known, shape))
    return None if None in lengths else lengths


def indices(shape: Sequence[int]) -> Iterator[Index]:
    return (tuple(map(ir.constant, index)) for index in np.ndindex(*shape))


def element(context: Context, view: View, index: Sequence[ir.Value]) -> View:
    """As a view with no axes. Nothing is checked."""
    origin = list(view.origin)
    for axis, position in zip(view.axes, index, strict=True):
        if axis.step is not ir.ZERO:
            origin[axis.along] = context.build.multiply_add(position, axis.step, origin[axis.along])
    return view.along((), origin)


def load(context: Context, view: View, index: Sequence[ir.Value] = ()) -> Any:
    return number(_load(context, element(context, view, index) if view.axes else view), weak=False)


def _load(context: Context, place: View) -> ir.Value:
    if place.lens is None:
        return context.build.load(place.buffer, *place.origin)
    value = _load(context, behind(context, place, place.lens))
    return value if value.type == place.dtype else context.build.op(place.lens.kind, value)


def store(context: Context, place: View, value: ir.Value) -> None:
    if place.lens is None:
        context.build.store(place.buffer, place.origin, value)
        return
    build, target = context.build, behind(context, place, place.lens)
    if target.dtype != value.type:
        old = _load(context, target)
        parts = (
            value if part == place.lens.kind else build.op(part, old) for part in ("real", "imag")
        )
        value = build.op("complex", *parts, type=old.type)
    store(context, target, value)


def behind(context: Context, place: View, lens: Lens) -> View:
    """The element of the lens's base that an element seen through it is, or is a part of."""
    build, index, old = context.build, place.origin, lens.base.shape
    if lens.kind not in ("reshape", "flat"):
        return element(context, lens.base, index + index[-1:] * (lens.kind == "diagonal"))
    at = unravel(build, ravel(build, index, lens.shape), old)
    if len(index) == len(old):  # A launch may find that no division is needed.
        is_same = build.all(build.op("eq", *pair) for pair in zip(lens.shape, old, strict=True))
        at = [build.op("select", is_same, *pair) for pair in zip(index, at, strict=True)]
    return element(context, lens.base, at)


def axis_of(context: Context, axis: Any, ndim: int) -> int:
    """Counted from the start."""
    given = context.static_int(axis, "An axis")
    if not -ndim <= given < ndim:
        context.refuse(
            f"An array of {counted(ndim, 'dimension')} has no axis {given}.", "Name another."
        )
    return given % ndim


def transposed(context: Context, view: View, order: Sequence[int] | None) -> View:
    order = range(view.ndim)[::-1] if order is None else order
    if sorted(axis + view.ndim * (axis < 0) for axis in order) != list(range(view.ndim)):
        context.refuse(f"{tuple(order)} is no order of {view.ndim} axes.", "Name each axis once.")
    return view.along(view.axes[axis] for axis in order)


def repacked(view: View, new: Sequence[int]) -> View | None:
    """The same elements in another shape of their number, if they are evenly spaced in order."""
    axes = [axis for axis in view.axes if axis.length is not ir.ONE]
    along, step = (axes[-1].along, known(axes[-1].step)) if axes else (0, 0)
    old = known_shape(tuple(axis.length for axis in axes))
    if old is None or step is None or tuple(axes) != _packed_axes(along, step, old):
        return None
    return view.along(_packed_axes(along, step, new))
