"""Turns a selection, as `analysis/selections.py` finds it, into a reduction that commutes.

An iteration runs its body on a state of its own, which leaves its *candidate*. That is ranked
against the best so far by its key, and then by the iteration's place in the serial order. So the
same candidate wins however iterations are grouped. After the loop, the winner is compared with the
initial `best`, just as the source compares them.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from triga.compiler.analysis.selections import Selection
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Builder, Values
from triga.compiler.ir.folding import is_op
from triga.compiler.ir.operations import identity
from triga.compiler.ir.rewriter import Rewriter
from triga.compiler.ir.types import BOOL, F64, I64, U64

_TOO_LARGE = (
    "an int beyond 2**53 is compared with the best so far as a float. Start that from an int"
)
_TOOK_NAN = (
    "the best so far has become NaN, after which the answer would depend on the order of the"
    " iterations. To skip NaNs, ask whether a key is better, as in `if not x > best: continue`"
)


def names_of(selection: Selection) -> list[str]:
    """`best` is a companion of its own key, which may lose the sign of a zero."""
    key = [selection.kind] if selection.kind else []
    return [*key, "first" if selection.is_strict else "last", *["with"] * len(selection.members)]


def variables_of(selection: Selection) -> list[ir.Variable]:
    """New ones, as `names_of` names them."""
    key = [ir.Variable(selection.members[0].type)] if selection.kind else []
    return [*key, ir.Variable(I64), *(ir.Variable(v.type, v.name) for v in selection.members)]


def better_of(build: Builder, names: Sequence[str], left: Values, right: Values) -> Values:
    """Of two candidates. A key that is NaN never wins from the right, where new ones come in."""
    has_key = names[0] in ("argmax", "argmin")
    places = left[has_key], right[has_key]
    wins, key = build.op("lt", *(places if names[has_key] == "last" else places[::-1])), []
    if has_key:
        keys, is_max = (left[0], right[0]), names[0] == "argmax"
        is_better = build.op("lt", *(keys if is_max else keys[::-1]))
        wins = build.op("or", is_better, build.op("and", build.op("eq", *keys), wins))
        key = [build.op("larger" if is_max else "smaller", *keys)]  # so as not to wait for `wins`
    pairs = zip(left[has_key:], right[has_key:], strict=True)
    return [*key, *(build.op("select", wins, new, old) for old, new in pairs)]


def conclude(build: Builder, selection: Selection, initial: Values, winner: Values) -> Values:
    """What the loop leaves in the members."""
    place, *members = winner[bool(selection.kind) :]
    wins = build.op("ne", place, identity("first" if selection.is_strict else "last", I64))
    if selection.kind:
        keys = (initial[0], members[0]) if selection.kind == "argmax" else (members[0], initial[0])
        wins = build.op("and", wins, build.op("lt" if selection.is_strict else "le", *keys))
    return [build.op("select", wins, new, old) for old, new in zip(initial, members, strict=True)]


class Offers(Rewriter):
    """Copies a loop's body, so that an iteration finds its own candidate for each selection.

    One that offers nothing keeps the key that it started with. With `>`, that cannot beat the
    initial `best`. Otherwise it might, so a flag goes along with the last member, and says whether
    it has been replaced.
    """

    def __init__(self, build: Builder, selections: Sequence[Selection], is_parallel: bool) -> None:
        super().__init__(build)
        # In `tg.parallel` a `best` that starts as a float stays one, where Python's may not.
        keys = (key for s in selections if is_parallel and len(s.members) > 1 for key in s.keys)
        self.rounded = {key for key in keys if _may_round(key)}
        self.open_to_nan = {best for s in selections for best in s.open_to_nan}
        self.links = {k: v for s in selections if not s.is_strict for k, v in s.links.items()}
        self.flags: dict[ir.Value, ir.Variable] = {link: ir.Variable(BOOL) for link in self.links}

    def start(self, selection: Selection, floor: ir.Value | None) -> None:
        """A `floor` is a key that `best` is known to have reached."""
        self.bind(selection.members, [ir.constant(0, each.type) for each in selection.members])
        if selection.kind:
            best = selection.members[0]
            self.bind([best], [floor or identity(selection.kind, best.type)])
        if not selection.is_strict:
            self.bind([self.flags[selection.members[-1]]], [ir.FALSE])

    def candidate(self, selection: Selection, ends: Values, place: ir.Value) -> Values:
        """`ends` are what the old body yields for the members."""
        if not selection.is_strict:
            (is_offered,) = self.values(self._flags_of(ends[-1:]))
            place = self.build.op("select", is_offered, place, identity("last", I64))
        members = self.values(ends)
        return [*members[: bool(selection.kind)], place, *members]

    def _flags_of(self, values: Values) -> list[ir.Value]:
        return [self.flags.get(value, ir.TRUE) for value in values]

    def visit(self, s: ir.Statement) -> None:
        super().visit(self._with_flags(s) if isinstance(s, ir.If | ir.Loop) else s)
        if isinstance(s, ir.Op) and s in self.rounded:
            _require_exact(self.build, self.value(s.args[0]))
        for best in filter(self.open_to_nan.__contains__, s.defined):
            require_number(self.build, self.value(best))
        if isinstance(s, ir.Op | ir.Load | ir.Parallel):
            for link in filter(self.links.__contains__, s.defined):
                condition, *sides = self.links[link] or (ir.TRUE, ir.TRUE, ir.TRUE)
                choice = self.values([condition, *self._flags_of(sides)])
                self.bind([self.flags[link]], [self.build.op("select", *choice)])

    def _with_flags(self, s: ir.If | ir.Loop) -> ir.Statement:
        places = [n for n, result in enumerate(s.results) if result in self.flags]

        def longer(values: Values) -> tuple[Any, ...]:
            return (*values, *self._flags_of([values[n] for n in places]))

        def yielding(block: ir.Block) -> ir.Block:
            return replace(block, yields=longer(block.yields))

        s = replace(s, results=longer(s.results))
        if isinstance(s, ir.If):
            return replace(s, then=yielding(s.then), otherwise=yielding(s.otherwise))
        return replace(
            s, carried=longer(s.carried), initial=longer(s.initial), body=yielding(s.body)
        )


def _may_round(key: ir.Value) -> bool:
    return is_op(key, "cast") and key.type == F64 and key.args[0].type in (I64, U64)


def _require_exact(build: Builder, key: ir.Value) -> None:
    text = _located(build, _TOO_LARGE)
    fault = ir.Fault("a float holds the key", lambda _: OverflowError(text), is_overflow=True)
    least = -(2**53) if key.type.kind == "i" else 0
    build.check(build.all([build.op("le", least, key), build.op("le", key, 2**53)]), fault, ())


def require_number(build: Builder, best: ir.Value) -> None:
    text = _located(build, _TOOK_NAN)
    build.check(
        build.op("eq", best, best), ir.Fault("no key is NaN", lambda _: ValueError(text)), ()
    )


def _located(build: Builder, message: str) -> str:
    return f'{message} (file "{build.at.file}", line {build.at.line})'
