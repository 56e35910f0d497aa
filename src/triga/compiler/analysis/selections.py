"""Recognises a reduction with companions, as in `if x > best: best, where = x, i`.

Such a loop *selects* one of the candidates that its iterations offer: the one with the best key,
and of equal keys the first, or with `>=` the last. That can be found in any order if

- `best` is read only to be compared with a key, and its companions are not read at all;
- a key that loses changes nothing;
- a key that wins either changes nothing, or replaces `best` by itself and every companion too;
- nothing else depends on a comparison, be it a key, a store or another carried value.

A value that is just overwritten, as in `if a[i] > 0: last = i`, is a selection with no key.

After `if x <= best: continue`, a NaN replaces `best`, and is replaced by whatever comes next. No
ranking of the keys does that. So such a `range` loop is no selection, and a parallel one checks.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple, NoReturn, TypeAlias

from triga.compiler.analysis.paths import Body, Choice, Path
from triga.compiler.analysis.reductions import NoReductionError, can_speculate
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.folding import is_op

Snapshot: TypeAlias = tuple[ir.Value, ...]  # the members' values at some point of an iteration

_EXTREMES = {"larger": "argmax", "max": "argmax", "smaller": "argmin", "min": "argmin"}
_HINT = (
    "To keep the position of an extreme, write `if x > best: best, where = x, i`. Set `best` to the"
    " very value that was compared, set all its companions with it, and let nothing else in the"
    " loop depend on them or on the comparison."
)


class Selection(NamedTuple):
    members: tuple[ir.Variable, ...]  # the first is `best`, unless there is no key
    kind: str | None  # "argmax" or "argmin"
    is_strict: bool  # so that the first of equal keys stays
    keys: tuple[ir.Value, ...]
    open_to_nan: tuple[ir.Value, ...]  # `best`, after each test that a NaN passes
    # The values that the last member passes through, with the choice that each operation makes.
    links: Mapping[ir.Value, Choice | None]


def find_selection(loop: ir.Loop | ir.Parallel, best: ir.Variable) -> Selection:
    """Raises `NoReductionError` if there is none. Only a `range` loop may do without a key."""
    return _Matcher(loop, best).selection()


class _Matcher:
    def __init__(self, loop: ir.Loop | ir.Parallel, best: ir.Variable) -> None:
        self.loop, self.best, self.body = loop, best, Body(loop.body)
        self.yielded = dict(zip(loop.carried, loop.body.yields, strict=True))
        # What each value depends on: members, and comparisons, behind which `best` is hidden.
        self.sources: dict[ir.Value, frozenset[ir.Value]] = {}
        self.spellings: dict[object, list[ir.Op]] = {}  # of each comparison, or of its opposite
        self._trace((best,))
        others = [v for v in loop.carried if v is not best and self.yielded[v] in self.sources]
        self._trace((best, *others))
        self.comparisons = [first for first, *_ in self.spellings.values()]
        self.keys: dict[ir.Value, ir.Value] = {}  # of the comparisons that have been accounted for
        self.open_to_nan: list[ir.Value] = []
        self.rules: set[tuple[str | None, bool]] = set()
        self.states: set[Snapshot] = {self.members}

    def selection(self) -> Selection:
        is_last_value = isinstance(self.loop, ir.Loop) and len(self.members) == 1
        if not (self.best.type.kind in "iuf" if self.comparisons else is_last_value):
            self._refuse()
        self._follow(tuple(self.yielded[member] for member in self.members))
        if len(self.rules) > 1 or len(self.keys) < len(self.comparisons):
            self._refuse()
        self._require_unseen(self.loop.body, is_conditional=False)
        last = self.members[-1]
        links = {v: self._choice(v, last) for v, sources in self.sources.items() if last in sources}
        kind, is_strict = next(iter(self.rules), (None, False))
        keys = tuple(self.keys.values())
        return Selection(self.members, kind, is_strict, keys, tuple(self.open_to_nan), links)

    def _refuse(self) -> NoReturn:
        if self.comparisons:
            raise NoReductionError(self.best, self.comparisons[0].at, hint=_HINT)
        raise NoReductionError(self.best, self.loop.at)

    def _trace(self, members: tuple[ir.Variable, ...]) -> None:
        self.members, before = members, None
        self.sources |= {member: frozenset([member]) for member in members}
        while before != self.sources:  # an inner loop hands values back to its own start
            before = dict(self.sources)
            for s in ir.walk(self.loop.body):
                flows = [(value, (*ir.controls(s), *sides)) for value, sides in ir.joins(s)]
                for value, operands in flows or [(value, s.operands) for value in s.defined]:
                    found = self._sources_of(operands)
                    if is_op(value, "lt", "le") and not found.isdisjoint(members):
                        alike = self.spellings.setdefault(_question(value), [])
                        alike += [value] * (value not in alike)
                        found = frozenset(alike[:1])
                    if found:
                        self.sources[value] = found

    def _sources_of(self, values: Iterable[ir.Value]) -> frozenset[ir.Value]:
        return frozenset().union(*(self.sources.get(value, ()) for value in values))

    def _require_unseen(self, block: ir.Block, is_conditional: bool) -> None:
        """Iterations will compare their keys with another `best` than the serial loop's."""
        for s in block.statements:
            steering = self._sources_of(ir.controls(s))
            if isinstance(s, ir.Check) and s.fault.implicit and isinstance(self.loop, ir.Parallel):
                # It then fails only if it would in some order of the iterations.
                is_seen = not s.fault.is_overflow and not steering.isdisjoint(self.members)
            elif isinstance(s, ir.If | ir.Loop | ir.Parallel):
                is_seen = bool(steering) and isinstance(self.loop, ir.Loop) and not can_speculate(s)
            else:
                is_seen = not isinstance(s, ir.Op | ir.Load) and (is_conditional or bool(steering))
            if is_seen:
                self._refuse()
            for inner in s.blocks:
                self._require_unseen(inner, is_conditional or bool(steering))

    def _follow(self, state: Snapshot) -> None:
        """Go back from a state to the one that the iteration began with."""
        if state in self.states or not (self.comparisons or state[0] in self.sources):
            return
        self.states.add(state)
        inner = self.body.owners.get(state[0])
        if isinstance(inner, ir.Loop) and set(state) <= set(inner.results):
            if self._sources_of(ir.controls(inner)):
                self._refuse()
            for stage in (inner.carried, inner.initial, inner.body.yields):
                values = dict[ir.Value, ir.Value](zip(inner.results, stage, strict=True))
                take = self.states.add if stage is inner.carried else self._follow
                take(tuple(values[result] for result in state))
        elif (condition := self._condition(state)) not in self.sources:
            for holds in (True, False):
                self._follow(Path(self.body, {}).assuming(condition, holds).resolve_all(state))
        else:
            deciding = [each for each in self.comparisons if each in self.sources[condition]]
            if len(deciding) != 1:
                self._refuse()
            self._follow(self._before(deciding[0], state))

    def _condition(self, state: Snapshot) -> ir.Value:
        """What decided on these values. `best` is asked last, as its choice may be a `larger`."""
        choices = map(self._choice, state[::-1], self.members[::-1])
        return (next(filter(None, choices), None) or self._refuse())[0]

    def _choice(self, value: ir.Value, member: ir.Value) -> Choice | None:
        """In `found or c` it is `c` that chooses."""
        choice = self.body.choice(value)
        if choice and is_op(value, "and", "or") and member in self._sources_of(choice[:1]):
            left, right = value.args
            return (right, left, ir.FALSE) if value.name == "and" else (right, ir.TRUE, left)
        return choice

    def _before(self, comparison: ir.Op, state: Snapshot) -> Snapshot:
        """The state that a comparison started from, given the one that it led to."""
        low, high = comparison.args
        best, key = (low, high) if low in self.sources else (high, low)
        for wins_if in (True, False):
            kind = "argmax" if (best is low) == wins_if else "argmin"
            is_strict = (comparison.name == "lt") == wins_if
            twins = [v for v in self.sources if _is_extreme(v, kind, is_strict, best, key)]
            losing = self._path(comparison, not wins_if, dict.fromkeys(twins, best))
            before = losing.resolve_all(state)
            if before[0] is best and key not in self.sources:
                if not wins_if and key.type.kind == "f":
                    if twins or isinstance(self.loop, ir.Loop):
                        self._refuse()
                    self.open_to_nan.append(state[0])
                winning = self._path(comparison, wins_if, dict.fromkeys(twins, key))
                self._require_all_or_none(state, before, key, winning)
                self.keys[comparison] = key
                self.rules.add((kind, is_strict))
                return before
        return self._refuse()

    def _path(self, comparison: ir.Op, holds: bool, given: dict[ir.Value, ir.Value]) -> Path:
        for each in self.spellings[_question(comparison)]:
            given[each] = ir.TRUE if holds == (each.name == comparison.name) else ir.FALSE
        return Path(self.body, given)

    def _require_all_or_none(
        self, state: Snapshot, before: Snapshot, key: ir.Value, path: Path
    ) -> None:
        state = path.resolve_all(state)
        kept = [new is old for new, old in zip(state, path.resolve_all(before), strict=True)]
        if all(kept):
            return
        undecided = tuple(value if self._depends(value, path) else ir.ZERO for value in state)
        if set(undecided) == {ir.ZERO} and path.is_same(state[0], key):
            return
        condition = self._condition(undecided)
        if any(kept) or self._depends(condition, path):
            self._refuse()
        for holds in (True, False):
            self._require_all_or_none(state, before, key, path.assuming(condition, holds))

    def _depends(self, value: ir.Value, path: Path) -> bool:
        """Whether, on this path, it still depends on a member or on a comparison."""
        pending, seen = [value], set()
        while pending:
            if (value := path.resolve(pending.pop())) in self.sources and value not in seen:
                seen.add(value)
                if (owner := self.body.owners.get(value)) is None or value in self.comparisons:
                    return True
                pending += self.body.choice(value) or ir.free_values(ir.Block((owner,)))
        return False


def _question(comparison: ir.Op) -> object:
    """Of integers, `b <= a` is what folding makes of `not a < b`."""
    is_opposite = comparison.name == "le" and comparison.args[0].type.kind != "f"
    return ("lt", comparison.args[::-1]) if is_opposite else (comparison.name, comparison.args)


def _is_extreme(value: ir.Value, kind: str, is_strict: bool, best: ir.Value, key: ir.Value) -> bool:
    """Whether it is `max(best, key)`, which makes the comparison once more."""
    if not (isinstance(value, ir.Op) and _EXTREMES.get(value.name) == kind):
        return False
    if value.type.kind == "f":  # of which NaN and the two zeros show how ties are broken
        return is_strict and value.args == (best, key)
    return set(value.args) == {best, key}
