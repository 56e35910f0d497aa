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


def names_of(selection: Selection) -> list[str]:
    key = [selection.kind] if selection.kind else []
    companions = ["with"] * (len(selection.members) - len(key))
    return [*key, "first" if selection.is_strict else "last", *companions]


def variables_of(selection: Selection) -> list[ir.Variable]:
    """New ones, as `names_of` names them."""
    variables = [ir.Variable(member.type, member.name) for member in selection.members]
    variables.insert(bool(selection.kind), ir.Variable(I64))
    return variables


def better_of(build: Builder, names: Sequence[str], left: Values, right: Values) -> Values:
    """Of two candidates. A key that is NaN never wins from the right, where new ones come in."""
    has_key = names[0] in ("argmax", "argmin")
    places = left[has_key], right[has_key]
    wins = build.op("lt", *places[:: 1 if names[has_key] == "last" else -1])
    if has_key:
        is_better = build.op("lt", *(left[0], right[0])[:: 1 if names[0] == "argmax" else -1])
        wins = build.op("or", is_better, build.op("and", build.op("eq", left[0], right[0]), wins))
    return [build.op("select", wins, new, old) for old, new in zip(left, right, strict=True)]


def conclude(build: Builder, selection: Selection, initial: Values, winner: Values) -> Values:
    """What the loop leaves in the members."""
    members = list(winner)
    place = members.pop(bool(selection.kind))
    wins = ir.TRUE if selection.is_strict else build.op("le", 0, place)
    if selection.kind:
        keys = (initial[0], members[0])[:: 1 if selection.kind == "argmax" else -1]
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
        candidate = self.values(ends)
        candidate.insert(bool(selection.kind), place)
        return candidate

    def _flags_of(self, values: Values) -> list[ir.Value]:
        return [self.flags.get(value, ir.TRUE) for value in values]

    def visit(self, s: ir.Statement) -> None:
        super().visit(self._with_flags(s) if isinstance(s, ir.If | ir.Loop) else s)
        if isinstance(s, ir.Op) and s in self.rounded:
            self._require_exact(self.value(s.args[0]))
        if isinstance(s, ir.Op | ir.Load | ir.Parallel):
            for link in filter(self.links.__contains__, s.defined):
                condition, *sides = self.links[link] or (ir.TRUE, ir.TRUE, ir.TRUE)
                choice = self.values([condition, *self._flags_of(sides)])
                self.bind([self.flags[link]], [self.build.op("select", *choice)])

    def _require_exact(self, key: ir.Value) -> None:
        build = self.build
        text = (
            "an int beyond 2**53 is compared with the best so far as a float. Start that from an"
            f' int (file "{build.at.file}", line {build.at.line})'
        )
        fault = ir.Fault("a float holds the key", lambda _: OverflowError(text), is_overflow=True)
        least = -(2**53) if key.type.kind == "i" else 0
        build.check(build.all([build.op("le", least, key), build.op("le", key, 2**53)]), fault, ())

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
