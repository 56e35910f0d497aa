"""`try`, for the errors that types and constants decide, as in `try: n = len(x)`.

A running kernel cannot catch anything. So the body is translated, and if it is sure to fail at some
point, the handler follows from there. If the data could decide, the statement is refused.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from triga.compiler.frontend.context import Context, Unreachable
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Draft
from triga.compiler.ir.operations import CHEAP, OPERATIONS
from triga.errors import CompileError

Kinds: TypeAlias = type[BaseException] | tuple[type[BaseException], ...]

_OF_FLOATS = ZeroDivisionError, OverflowError, ValueError  # which Python raises, and kernels do not


def attempt(context: Context, body: Callable[[], None], handled: Sequence[Kinds]) -> int | None:
    """Translate the body as far as it runs. Gives the number of the handler that follows."""
    build, draft, at = context.build, Draft(), context.build.at
    raised: type[BaseException] | None = None
    try:
        with build.inside(draft):
            body()
    except CompileError as error:
        cause, is_sure = error.__cause__, context.depth_of_failure == len(build.drafts) + 1
        if not (cause and is_sure and isinstance(cause, tuple(handled))):
            raise
        raised = type(cause)
    except Unreachable:
        last = draft.statements[-1]
        if isinstance(last, ir.Check) and last.condition is ir.FALSE:
            raised = _kind_of(last)
        if not (raised and issubclass(raised, tuple(handled))):
            _adopt(context, draft, handled, at)
            raise
        draft.statements.pop()
        draft.computed = {
            key: known for key, known in draft.computed.items() if known is not ir.TRUE
        }
    _adopt(context, draft, handled, at)
    return next(
        (n for n, kinds in enumerate(handled) if raised and issubclass(raised, kinds)), None
    )


def _adopt(context: Context, draft: Draft, handled: Sequence[Kinds], at: ir.Location) -> None:
    context.build.at = at
    for kind in _may_raise(draft.close(), context.options.checked):
        if issubclass(kind, tuple(handled)):
            context.refuse(
                f"A kernel cannot catch the {kind.__name__} that the data may cause here.",
                "Test for the case with `if`.",
            )
    context.build.adopt(draft)


def _may_raise(block: ir.Block, is_checked: bool) -> Iterator[type[BaseException]]:
    for s in ir.walk(block):
        if isinstance(s, ir.Check):
            yield _kind_of(s)
        elif isinstance(s, ir.Op) and s.type.kind in "fc" and OPERATIONS[s.name].cost > CHEAP:
            yield from _OF_FLOATS
        elif not is_checked:
            yield from (IndexError, *_OF_FLOATS)


def _kind_of(check: ir.Check) -> type[BaseException]:
    return type(check.fault.make([value.type.type(1) for value in check.saved]))
