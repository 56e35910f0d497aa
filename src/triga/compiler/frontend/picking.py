"""Subscripts of every kind. Those with lists, index arrays or masks *pick* elements."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from triga.compiler.frontend import (
    broadcasting,
    conversions,
    indexing,
    masks,
    storage,
    tabulation,
    views,
)
from triga.compiler.frontend.context import Context
from triga.compiler.frontend.values import (
    Range,
    View,
    counted,
    is_integral,
    is_number,
    kind_of,
    number,
)
from triga.compiler.frontend.views import Index, Shape
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.positions import ravel, unravel
from triga.compiler.ir.types import BOOL, I64, is_integer


class Picked(NamedTuple):
    """Some elements of a view. Its `axes` are picked along, and the others are kept whole.

    `positions` gives a position on each of those axes for an index into the shape of the picks,
    which stands in the result's shape from `first` on.
    """

    view: View
    axes: tuple[int, ...]
    picks: Shape
    first: int
    positions: Callable[[Index], Index]
    may_repeat: bool
    mask: View | None  # if that is all there is to the key
    gathered: View | None  # the elements, if they were copied as the mask was scanned

    @property
    def shape(self) -> Shape:
        kept = [n for axis, n in enumerate(self.view.shape) if axis not in self.axes]
        return (*kept[: self.first], *self.picks, *kept[self.first :])

    def pick_of(self, index: Index) -> Index:
        return index[self.first : self.first + len(self.picks)]

    def element(self, context: Context, index: Index) -> View:
        kept = iter(index[: self.first] + index[self.first + len(self.picks) :])
        picked = dict(zip(self.axes, self.positions(self.pick_of(index)), strict=True))
        at = [picked[axis] if axis in picked else next(kept) for axis in range(self.view.ndim)]
        return views.element(context, self.view, at)


class _Picks(NamedTuple):
    """What one part of a key picks."""

    shape: Shape
    positions: Callable[[Index], Sequence[ir.Value]]
    mask: View | None = None
    gathered: View | None = None


def locate(context: Context, view: View, key: Any, text: str) -> View | Picked:
    """What `view[key]` names, with its indices checked. `text` is how the user spelled the view."""
    given = [_as_part(context, part) for part in (key if isinstance(key, tuple) else (key,))]
    spare = view.ndim - sum(map(_axes_taken, given))
    if spare < 0 or sum(part is ... for part in given) > 1:
        context.refuse(
            f"There are too many indices for an array of {counted(view.ndim, 'dimension')}.",
            "Give at most one for each axis.",
            IndexError if all(map(is_integral, given)) else None,
        )
    gap = next((n for n, part in enumerate(given) if part is ...), len(given))
    parts = [*given[:gap], *[slice(None)] * spare, *given[gap + 1 :]]
    if not any(isinstance(part, list | tuple | View) for part in parts):
        return indexing.locate(context, view, parts, text)
    places = [n for n, part in enumerate(given) if not _is_basic(part)]
    return _pick(context, view, parts, text, are_adjacent=places[-1] - places[0] < len(places))


def _as_part(context: Context, part: Any) -> Any:
    part = context.usable(part)
    if isinstance(part, View) and not part.axes:
        return views.load(context, part)
    if isinstance(part, list | tuple):
        is_flat = all(is_number(item) and kind_of(item).type != BOOL for item in part)
        return part if is_flat else storage.as_view(context, part)
    return storage.as_view(context, part) if isinstance(part, Range) else part


def _is_mask(part: Any) -> bool:
    return isinstance(part, View) and part.dtype == BOOL


def _is_basic(part: Any) -> bool:
    return part is None or part is ... or isinstance(part, slice)


def _axes_taken(part: Any) -> int:
    return part.ndim if _is_mask(part) else int(part is not None and part is not ...)


def _pick(context: Context, view: View, parts: list[Any], text: str, are_adjacent: bool) -> Picked:
    sliced: list[Any] = []
    starts = []
    for part in parts:
        if _is_basic(part):
            sliced.append(part)
        else:
            starts.append((part, len(sliced)))
            sliced += [slice(None)] * _axes_taken(part)
    source = indexing.locate(context, view, sliced, text)
    each = [_picks_of(context, source, axis, part, text) for part, axis in starts]
    shape = broadcasting.common_shape(context, [picks.shape for picks in each])

    def positions(index: Index) -> Index:
        own = (broadcasting.stretched(context, picks.shape, shape, index) for picks in each)
        return tuple(n for picks, at in zip(each, own, strict=True) for n in picks.positions(at))

    axes = tuple(axis + n for part, axis in starts for n in range(_axes_taken(part)))
    may_repeat = any(picks.shape and not picks.mask for picks in each)
    mask = each[0].mask if len(each) == 1 and len(axes) == source.ndim else None
    first, gathered = axes[0] if are_adjacent else 0, each[0].gathered
    return Picked(source, axes, shape, first, positions, may_repeat, mask, gathered)


def _picks_of(context: Context, view: View, axis: int, part: Any, text: str) -> _Picks:
    """They are worked out now, as an assignment may go on to change what they came from."""
    build, length = context.build, view.shape[axis]
    if _is_mask(part):
        covered = view.shape[axis : axis + part.ndim]
        broadcasting.require_shapes(
            context,
            [build.op("eq", *pair) for pair in zip(part.shape, covered, strict=True)],
            "a boolean index of shape {} does not match axes of shape {}",
            *(part.shape, covered),
            error=IndexError,
        )
        mask, flat, gathered = masks.frozen(context, part, view if part.ndim == view.ndim else None)

        def coordinates(index: Index) -> Sequence[ir.Value]:
            position = conversions.index(context, views.load(context, flat, index))
            return unravel(build, position, mask.shape)

        return _Picks(flat.shape, coordinates, mask, gathered)

    def checked(given: Any, position: ir.Value) -> Any:
        key = [given if n == axis else slice(None) for n in range(view.ndim)]
        report = indexing.Report(context, view, key, text)
        report.require(build.op("le", 0, position), build.op("lt", position, length))
        return number(position, weak=False)

    def listed(given: Any) -> Any:
        return checked(given, indexing.from_the_end(context, given, length))

    def wrapped(index: Index) -> Any:
        position = conversions.index(context, given := views.load(context, part, index))
        is_negative = build.op("lt", position, 0) if part.dtype.kind == "i" else ir.FALSE
        return checked(given, build.op("add", position, build.op("select", is_negative, length, 0)))

    if not isinstance(part, View):
        items = views.map_grids(listed, storage.read(context, part))
        found = storage.from_grid(context, items, I64)
    elif is_integer(part.dtype):
        found = tabulation.tabulate(context, part.shape, wrapped, I64)
    else:
        context.refuse(
            f"An array of indices must hold integers or bools, not {part.dtype}.",
            "Convert it with `.astype(int)`.",
        )
    load = functools.partial(views.load, context, found)
    return _Picks(found.shape, lambda index: [conversions.index(context, load(index))])


def last_picks(context: Context, place: Picked) -> Callable[[Index], ir.Value]:
    """A test of whether an index is the last to pick its element. In NumPy that one's value stays.

    Every pick writes its number into a table, and those that lost to an earlier one write again.
    """
    build, picked = context.build, tuple(place.view.shape[axis] for axis in place.axes)
    winners = storage.new_temporary(context, picked, I64).buffer
    build.allocate(winners, picked)

    def rank(pick: Index) -> ir.Value:
        return ravel(build, pick, place.picks)

    def claim(pick: Index, _: object) -> None:
        build.store(winners, place.positions(pick), rank(pick))

    def contest(pick: Index, _: object) -> None:
        at, own = place.positions(pick), rank(pick)
        build.if_(
            build.op("lt", build.load(winners, *at), own), lambda: build.store(winners, at, own)
        )

    tabulation.for_each(context, place.picks, claim)
    tabulation.for_each(context, place.picks, contest)

    def is_last(index: Index) -> ir.Value:
        pick = place.pick_of(index)
        return build.op("eq", build.load(winners, *place.positions(pick)), rank(pick))

    return is_last
