"""Broadcasting, among lengths that may be known only at run time.

Any such length may turn out to be 1, so an operand's index is a choice between the result's and
zero. The shapes of a launch settle nearly all those choices before anything else looks at them.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from triga.compiler.frontend import views
from triga.compiler.frontend.context import Context
from triga.compiler.frontend.values import Axis, View
from triga.compiler.frontend.views import Index, Shape
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.folding import known
from triga.compiler.reports import MOST_SAVED_VALUES


def shape_of(operand: Any) -> Shape:
    return operand.shape if isinstance(operand, View) else ()


def common_shape(context: Context, shapes: Sequence[Shape]) -> Shape:
    fits: list[ir.Value] = []
    lengths = []
    for axis in range(-max(map(len, shapes), default=0), 0):
        length: ir.Value = ir.ONE
        for shape in shapes:
            if len(shape) >= -axis:
                length = _common_length(context, length, shape[axis], fits)
        lengths.append(length)
    message = "operands could not be broadcast together with shapes " + " ".join(
        ["{}"] * len(shapes)
    )
    require_shapes(context, fits, message, *shapes)
    return tuple(lengths)


def _common_length(context: Context, a: ir.Value, b: ir.Value, fits: list[ir.Value]) -> ir.Value:
    build, sources = context.build, context.broadcast_from
    of_a, of_b = (sources.get(n, frozenset({n})) for n in (a, b))
    if b is ir.ONE or of_b <= of_a:
        return a
    if a is ir.ONE or of_a <= of_b:
        return b
    if older := build.recall(("broadcast", of_a | of_b)):
        return older
    a_is_one, b_is_one = (build.op("eq", length, 1) for length in (a, b))
    fits.append(build.op("or", build.op("eq", a, b), build.op("or", a_is_one, b_is_one)))
    if known(a) is not None or known(b) is not None:
        return b if known(a) is None else a
    length = build.draft.computed["broadcast", of_a | of_b] = build.op("select", a_is_one, b, a)
    sources[length] = of_a | of_b
    return length


def require_fit(context: Context, given: Shape, place: Shape) -> None:
    """That a value can be spread over a place. It may have further axes of length 1."""
    build, padded = context.build, (ir.ONE,) * (len(given) - len(place)) + place
    pairs = zip(given[::-1], padded[::-1], strict=False)
    fits = [
        build.op("or", build.op("eq", a, b), build.op("eq", a, 1)) for a, b in pairs if a is not b
    ]
    message = "could not broadcast input array from shape {} into shape {}"
    require_shapes(context, fits, message, given, place)


def require_shapes(
    context: Context,
    conditions: Sequence[ir.Value],
    message: str,
    *shapes: Shape,
    error: type[Exception] = ValueError,
) -> None:
    """The message has a `{}` for each shape."""
    if (condition := context.build.all(conditions)) is ir.TRUE:
        return
    saved = list(dict.fromkeys(n for shape in shapes for n in shape))[:MOST_SAVED_VALUES]

    def make(*lengths: int) -> Exception:
        found = dict(zip(saved, lengths, strict=True))
        spelled = (",".join(str(found.get(n, "?")) for n in shape) for shape in shapes)
        ends = ("," if len(shape) == 1 else "" for shape in shapes)
        return error(message.format(*map("({}{})".format, spelled, ends)))

    context.require(condition, "the shapes agree", make, *saved)


def stretched(context: Context, own: Shape, shape: Shape, index: Index) -> Index:
    """Where an operand of its `own` shape has the element for an index into `shape`."""
    build, spare = context.build, max(len(own) - len(shape), 0)
    positions: list[ir.Value] = [ir.ZERO] * spare
    for axis in range(spare - len(own), 0):
        if own[axis] is ir.ONE:
            positions.append(ir.ZERO)
        elif own[axis] is shape[axis] or known(own[axis]) is not None:
            positions.append(index[axis])
        else:
            positions.append(
                build.op("select", build.op("eq", own[axis], shape[axis]), index[axis], 0)
            )
    return tuple(positions)


def item(context: Context, operand: Any, shape: Shape, index: Index) -> Any:
    """An operand's number at an index into the shape that it is broadcast to."""
    if not isinstance(operand, View):
        return operand
    return views.load(context, operand, stretched(context, operand.shape, shape, index))


def broadcast_to(context: Context, view: View, shape: Shape) -> View:
    """It repeats elements, so nothing may write to it."""
    context.repeated.add(view.buffer)
    steps = stretched(context, view.shape, shape, (ir.ONE,) * len(shape))
    axes = [Axis(0, ir.ZERO, length) for length in shape[: len(shape) - view.ndim]]
    for axis, step, length in zip(view.axes, steps, shape[len(axes) :], strict=True):
        axes.append(Axis(axis.along, context.build.op("mul", axis.step, step), length))
    return view.along(axes)
