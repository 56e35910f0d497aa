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


def frozen(context: Context, mask: View) -> tuple[View, View]:
    """A copy that never changes, and its true positions. They are made once while a mask holds."""
    key = mask.form, *views.positions_of(mask), storage.version_of(context, mask.buffer)
    if not context.build.recall(key, in_this_turn=True):
        copy = tabulation.copy(context, mask, BOOL)
        context.masks[key] = copy, true_positions(context, copy)
        context.build.draft.computed[key] = ir.TRUE
    return context.masks[key]


def true_positions(context: Context, mask: View) -> View:
    """`np.flatnonzero`."""
    build = context.build
    size = product(build, mask.shape)
    found = storage.new_array(context, storage.settled(context, (size,)), I64)

    def turn(index: Index, count: Values) -> Values:
        item = views.load(context, mask, unravel(build, index[0], mask.shape))

        def keep() -> Values:
            build.store(found.buffer, count, index[0])
            return [build.op("add", count[0], 1)]

        return build.if_(conversions.truth(context, item), keep, lambda: count)

    (count,) = tabulation.for_each(context, (size,), turn, [ir.ZERO], context.is_iteration)
    # That changes nothing, but tells the analyses how large the count may be.
    return views.with_shape(found, (build.op("min", build.op("max", count, 0), size),))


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
