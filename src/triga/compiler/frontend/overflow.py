"""A Python int has 64 bits in a kernel. These checks raise where Python's would need more.

Every operation that could overflow gets one. Most never run: `analysis/overflow.py` drops those
whose result is masked afterwards, and a launch drops those that its sizes rule out.
"""

from __future__ import annotations

from collections.abc import Sequence

from triga.compiler.frontend.context import Context
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.folding import known
from triga.compiler.ir.operations import FITS
from triga.compiler.ir.types import F64

_TOO_LARGE = (
    "a Python int has grown past 64 bits. Use floats, mask it with `&`, or convert it to"
    " `np.uint64` or `np.int64`, which wrap"
)
_LARGEST_EXACT = 2**53  # of the integers that a float64 holds with no gaps


def require_fit(
    context: Context, name: str, left: ir.Value, right: ir.Value, result: ir.Value
) -> None:
    """`result` is the wrapped value of the operation `name`: add, sub, mul or shl."""
    emitted = context.build.emitted
    _require(context, context.build.op(FITS[name], left, right), _TOO_LARGE, [result])
    context.build.emitted = emitted  # what will be dropped has no say in unrolling


def require_summable(context: Context, term: ir.Value, count: int) -> None:
    """Before a sum of `count` such terms."""
    _require(context, context.build.op(FITS["mul"], term, count), _TOO_LARGE)


def require_comparable(context: Context, integer: ir.Value, real: ir.Value) -> None:
    """Python compares an int with a float exactly. Rounding the int matters only if they tie."""
    build, given = context.build, known(integer)
    if given is not None and float(given) == given:
        return
    if known(real) is not None and not _LARGEST_EXACT <= abs(known(real)) <= 2**63:
        return
    is_small = build.op(FITS["mul"], integer, 2**63 // _LARGEST_EXACT)
    is_apart = build.op("ne", build.cast(integer, F64), real)
    message = "an int beyond 2**53 is too close to a float to compare. Convert one of the two"
    _require(context, build.op("or", is_apart, is_small), message)


def _require(
    context: Context, condition: ir.Value, message: str, result: Sequence[ir.Value] = ()
) -> None:
    if condition is ir.TRUE or not context.options.checked:
        return
    text = f"{message} ({context.place()})"
    fault = ir.Fault("the int does not overflow", lambda _: OverflowError(text), is_overflow=True)
    context.build.check(condition, fault, result)
