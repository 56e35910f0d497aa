"""Boolean masks.

`a[mask]` gathers the chosen elements into a new array, which takes a scan. But most such arrays
only pass through element-wise work into a sum, or back under the same mask. So each also remembers
a form of the mask's own shape, which those uses take. Whichever form is not read is dropped later.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from triga.compiler.frontend import conversions, storage, tabulation, views
from triga.compiler.frontend.context import Context
from triga.compiler.frontend.values import Masked, View, is_number
from triga.compiler.frontend.views import Index
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Values
from triga.compiler.ir.positions import product, unravel
from triga.compiler.ir.types import BOOL, I64


def frozen(context: Context, mask: View, source: View | None) -> tuple[View, View, View | None]:
    """A copy that never changes, and its true positions. They are made once while a mask holds.

    That first time, the scan also gathers a `source`, which so needs no positions to be stored.
    """
    key = mask.form, *views.positions_of(mask), storage.version_of(context, mask.buffer)
    gathered = None
    if not context.build.recall(key, in_this_turn=True):
        copy = tabulation.copy(context, mask, BOOL)
        positions, gathered = _scanned(context, copy, source)
        context.masks[key] = copy, positions
        context.build.draft.computed[key] = ir.TRUE
    return *context.masks[key], gathered


def true_positions(context: Context, mask: View) -> View:
    """`np.flatnonzero`."""
    return _scanned(context, mask, None)[0]


def _scanned(context: Context, mask: View, source: View | None) -> tuple[View, View | None]:
    build = context.build
    size = product(build, mask.shape)
    room = storage.settled(context, (size,))
    found = storage.new_array(context, room, I64)
    kept = source and storage.new_array(context, room, source.dtype)

    def turn(index: Index, count: Values) -> Values:
        at = unravel(build, index[0], mask.shape)

        def keep() -> Values:
            build.store(found.buffer, count, index[0])
            if source and kept:
                item = views.load(context, source, at)
                build.store(kept.buffer, count, conversions.operand(context, item, kept.dtype))
            return [build.op("add", count[0], 1)]

        return build.if_(is_chosen(context, mask, tuple(at)), keep, lambda: count)

    (count,) = tabulation.for_each(context, (size,), turn, [ir.ZERO], context.is_iteration)
    # That changes nothing, but tells the analyses how large the count may be.
    shape = (build.op("min", build.op("max", count, 0), size),)
    return views.with_shape(found, shape), kept and views.with_shape(kept, shape)


def is_chosen(context: Context, mask: View, index: Index) -> ir.Value:
    return conversions.truth(context, views.load(context, mask, index))


def remember(context: Context, gathered: View, form: Masked) -> None:
    context.masked[gathered] = form
    context.build.draft.computed[_key(context, gathered)] = ir.TRUE


def form_of(context: Context, value: Any) -> Masked | None:
    """Unless the array may have changed since, which a later part of a loop could do too."""
    if not isinstance(value, View) or value not in context.masked:
        return None
    is_valid = context.build.recall(_key(context, value), in_this_turn=True)
    return context.masked[value] if is_valid else None


def common_mask(context: Context, operands: Sequence[Any]) -> View | None:
    """The one mask that all the arrays among these were gathered by."""
    arrays = [x for x in operands if (x.axes if isinstance(x, View) else not is_number(x))]
    forms = [form_of(context, each) for each in arrays]
    found = {form.mask if form else None for form in forms}
    return found.pop() if len(found) == 1 else None


def full_item(context: Context, operand: Any, index: Index) -> Any:
    """An operand's number at an index into the mask."""
    if not isinstance(operand, View):
        return operand
    if not operand.axes:
        return views.load(context, operand)
    return views.load(context, context.masked[operand].full, index)


def _key(context: Context, gathered: View) -> object:
    return gathered, storage.version_of(context, gathered.buffer)
