"""Branches, and the hidden variables that take the place of jumps.

`continue` clears RUNNING. `break` clears LOOPING too, and `return` PENDING as well. Statements run
only while RUNNING holds and loops turn only while LOOPING does, so the IR needs no jumps. The flags
are Python bools, and cost nothing, until a jump depends on a run-time condition.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

from triga.compiler.frontend import conversions
from triga.compiler.frontend.context import Context, UndecidedError, Unreachable
from triga.compiler.frontend.merging import EXPRESSION, Merge
from triga.compiler.frontend.values import DEAD, Case, Choice, is_static, together
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Draft
from triga.compiler.ir.folding import known

RUNNING, LOOPING, PENDING, RESULT = "<running>", "<looping>", "<pending>", "<result>"
NOT_JUMPED: dict[str, Any] = {RUNNING: True, LOOPING: True, PENDING: True, RESULT: DEAD}


def branch(
    context: Context,
    condition: ir.Value,
    then: Callable[[], Any],
    otherwise: Callable[[], Any],
    live: Collection[str] | None = None,
    shortcut: bool = False,
    cases: Sequence[Sequence[Case]] = (),
) -> Any:
    """Translate both sides, and merge their values and the variables that are `live` after them.

    `cases` are those in which each side is taken, if the condition tests a choice.
    """
    if known(condition) is not None:
        return then() if known(condition) else otherwise()
    build, frame, at = context.build, context.frame, context.build.at
    before, merge = frame.variables, Merge(context)
    names = [name for name in before if live is None or name in live or name in NOT_JUMPED]
    drafts, outcomes, reached = (Draft(), Draft()), [], False
    cases = cases or ([{condition: True}], [{condition: False}])
    for draft, side, possible in zip(drafts, (then, otherwise), cases, strict=True):
        frame.variables = dict(before)
        with build.inside(draft), context.assuming(possible):
            try:
                value, reached = side(), True
                outcomes.append(
                    {name: frame.variables[name] for name in names} | {EXPRESSION: value}
                )
            except Unreachable:
                outcomes.append(dict.fromkeys([*names, EXPRESSION], DEAD))
        build.at = at
    # What a surviving side did not change needs no merging, and was not born inside it.
    changed = [
        name
        for name in [*names, EXPRESSION]
        if any(o[name] is not before.get(name) and o[name] is not DEAD for o in outcomes)
    ]
    patterns = merge.join({name: outcomes[0][name] for name in changed}, outcomes[1])
    merge.relate(patterns, *zip(outcomes, cases, strict=True))
    merge.declare_copies(patterns)
    sides = []
    for draft, outcome in zip(drafts, outcomes, strict=True):
        frame.variables = outcome
        with build.inside(draft):
            try:
                sides.append((draft, merge.conform(patterns, outcome)))
            except Unreachable:
                sides.append((draft, [ir.constant(0, s.type) for s in merge.slots(patterns)]))
    merged = merge.instantiate(patterns, build.branch(condition, sides[0], sides[1], shortcut))
    value = merged.pop(EXPRESSION, None)
    gone = [name for name in before if all(o.get(name, DEAD) is DEAD for o in outcomes)]
    frame.variables = before | dict.fromkeys(gone, DEAD) | merged
    if not reached:
        raise Unreachable
    return value


def in_versions(
    context: Context, action: Callable[[], Any], live: Collection[str] | None = None
) -> Any:
    """Translate `action` once, or once for each array that a choice which it reads may be.

    A parallel loop is made in versions as a whole, so that each of them has its own arrays.
    """
    if not (context.choices and context.is_serial):
        return action()
    newest = context.choices
    try:
        with context.tentatively():
            return action()
    except UndecidedError as undecided:
        if undecided.choice.key > newest:  # so its selector is not yet known before the action
            raise
        return _for_each_option(context, undecided.choice, action, live)


def _for_each_option(
    context: Context, choice: Choice, action: Callable[[], Any], live: Collection[str] | None
) -> Any:
    first, *others = context.forms_of(choice)
    cases = [together(choice.cases, [{choice.key: f} for f in side]) for side in ([first], others)]

    def version() -> Any:
        return in_versions(context, action, live)

    is_first = context.build.op("eq", choice.selector, first)
    return branch(context, is_first, version, version, live, cases=cases)


def jump(context: Context, *cleared: str) -> None:
    """Clear these flags, and forget the variables that the jump leaves behind."""
    frame = context.frame
    wanted = frame.loops[-1] if frame.loops and PENDING not in cleared else frame.liveness.captured
    for name in frame.variables:
        if name not in wanted and name not in NOT_JUMPED:
            frame.variables[name] = DEAD
    frame.variables.update(dict.fromkeys(cleared, False))


def while_running(context: Context, action: Callable[[], None], live: Collection[str]) -> None:
    """Translate `action` for the paths that have not jumped."""
    frame = context.frame
    running = frame.variables[RUNNING]

    def go_on() -> None:
        frame.variables.update(NOT_JUMPED)
        action()

    def skip() -> None:
        jump(context, *((RUNNING,) if frame.loops else (RUNNING, LOOPING, PENDING)))

    if not is_static(running):
        branch(context, conversions.truth(context, running), go_on, skip, live)
    elif running:
        action()
