"""Lists the values that the loops around a nest give to its indices, if they are few.

Linear constraints cannot follow a stride that doubles at each turn, as in an FFT, or two rows
that trade places. In any one turn those are just numbers, so each turn can be proved by itself.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TypeAlias

from triga.compiler.analysis.ranges import Ranges
from triga.compiler.analysis.walk import Touch
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.folding import is_op
from triga.compiler.ir.types import is_integer

State: TypeAlias = dict[ir.Value, int]

_MOST_STATES = 40


def states_around(touches: Sequence[Touch], ranges: Ranges, varying: set[ir.Value]) -> list[State]:
    """Between them they cover every turn. There are none if no such list was found."""
    owners = dict.fromkeys(owner for touch in touches for owner, _ in touch.around)
    loops = [s for s in owners if isinstance(s, ir.Loop) and varying.isdisjoint(ir.bound_inside(s))]
    joins = dict(join for loop in loops for join in ir.joins(loop))
    roots = [value for touch in touches for value in touch.access.index]
    roots += [value for owner in owners if owner not in loops for value in ir.controls(owner)]
    used = sources(roots, joins) if loops else set()
    # A counter is linear as it is, unless it goes into a shift or into a carried value.
    shifts = (value.args[1] for value in used if is_op(value, "shl", "shr"))
    wanted, states = sources([*shifts, *used.intersection(joins)], joins), [State()]
    for loop in (loop for loop in loops if not wanted.isdisjoint(ir.bound_inside(loop))):
        inner: list[State] = []
        for outer in states:
            inner += (turns := _turns(loop, wanted, ranges, outer)) or []
            if turns is None or len(inner) > _MOST_STATES:
                return []
        states = inner
    return [state for state in states if state]


def sources(
    roots: Iterable[ir.Value], joins: Mapping[ir.Value, Sequence[ir.Value]]
) -> set[ir.Value]:
    """Some integers and all that they are computed from, stopping at loads."""
    found, pending = set(), list(roots)
    while pending:
        if (value := pending.pop()) not in found and value.type.kind in "iub":
            found.add(value)
            pending += value.args if isinstance(value, ir.Op) else joins.get(value, ())
    return found


def _turns(
    loop: ir.Loop, wanted: Collection[ir.Value], ranges: Ranges, outer: State
) -> list[State] | None:
    """The states of one loop, until it is sure to end or they come round again."""
    triples = zip(loop.carried, loop.initial, loop.body.yields, strict=True)
    carried = [each for each in triples if each[0] in wanted and is_integer(each[0].type)]
    known, turns, counts = ranges.given(outer), list[State](), None
    if loop.span and loop.span.counter in wanted:
        start, stop, step = (known.estimate(value).point for value in loop.span[1:])
        if start is None or stop is None or not step:
            return None
        counts = range(start, stop, step)
    while len(turns) <= _MOST_STATES:
        state = dict(outer)
        for variable, initial, following in carried:
            if (point := known.estimate(following if turns else initial).point) is None:
                return None
            state[variable] = point
        if loop.span and counts is not None:
            if not counts[len(turns) :]:
                return turns
            state[loop.span.counter] = counts[len(turns)]
        known = ranges.given(state)
        if state in turns:
            return turns
        turns.append(state)  # even if the loop ends here, as its head has run
        if known.truth(loop.head.yields[0]) is False:
            return turns
    return None
