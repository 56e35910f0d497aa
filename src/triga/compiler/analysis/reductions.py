"""Shows that each value a parallel loop carries is a reduction, or refuses the loop.

A carried value is followed through the body. If it only ever passes through one kind of operation,
and nothing else looks at it on the way, then every lane and thread can keep a partial result of its
own, starting from the operation's identity, and the body needs no change.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NoReturn

from triga.compiler.diagnostics import refusal
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.operations import FITS, OPERATIONS, identity

FOR_INTEGERS = {"larger": "maximum", "smaller": "minimum"}  # which have no NaN to differ over


def family_of(op: ir.Op, position: int) -> str | None:
    """The reduction that an operation continues from its operand at `position`."""
    if op.name == "sub" and position == 1:
        return None
    family = OPERATIONS[op.name].reduction
    return FOR_INTEGERS.get(op.name, family) if op.type.kind != "f" else family


def _is_harmless_shortcut(branch: ir.If) -> bool:
    """Each lane skips the right side of `found or ...` by its own `found`, which must not show."""
    writes = ir.find(ir.Block((branch,)), ir.Store, ir.Atomic)
    return branch.shortcut and all(write.buffer.space == "private" for write in writes)


def families_absorbed_by(value: ir.Value) -> tuple[str, ...]:
    """The reductions whose result is this value, once it has taken part."""
    if value.type.kind not in "biu":
        return ()
    if value is identity("and", value.type):
        return ("or",)
    return ("and", "mul") if value is identity("or", value.type) else ()


class Chains:
    def __init__(self, loop: ir.Parallel) -> None:
        self.loop = loop
        self.source: dict[ir.Value, ir.Variable] = {value: value for value in loop.carried}
        self.families: dict[ir.Variable, str] = {}
        # Folding leaves a constant in place of `found or True` and of `mask & 0`.
        self.constants: list[tuple[ir.Variable, ir.Value, ir.Location]] = []
        self.overflows: dict[ir.Check, ir.Variable] = {}
        self._follow(loop.body)
        for carried, value in zip(loop.carried, loop.body.yields, strict=True):
            if self.source.get(value) is not carried:
                self.constants.append((carried, value, getattr(value, "at", loop.at)))
        for carried, value, at in self.constants:
            absorbed = families_absorbed_by(value)
            if not absorbed or self.families.setdefault(carried, absorbed[0]) not in absorbed:
                self._refuse(carried, at)

    def _follow(self, block: ir.Block) -> None:
        for s in block.statements:
            running = [n for n, value in enumerate(s.operands) if value in self.source]
            if isinstance(s, ir.Op) and s.name in FITS.values():
                continue
            if isinstance(s, ir.Check) and s.fault.is_overflow and running:
                self.overflows[s] = self.source[s.saved[0]]
            elif isinstance(s, ir.Op) and running:
                self._follow_op(s, running)
            elif isinstance(s, ir.If) and (not running or _is_harmless_shortcut(s)):
                self._follow(s.then)
                self._follow(s.otherwise)
                for result, sides in ir.joins(s):
                    self._join(result, sides, s.at)
            elif isinstance(s, ir.Loop) and not any(v in self.source for v in (s.span or ())):
                self._follow_loop(s)
            elif running:
                self._refuse(self.source[s.operands[running[0]]], s.at)

    def _follow_op(self, op: ir.Op, running: list[int]) -> None:
        carried = self.source[op.args[running[0]]]
        if op.name == "select" and 0 not in running:
            self._join(op, op.args[1:], op.at)
            return
        family = family_of(op, running[0]) if len(running) == 1 else None
        if family is None or self.families.setdefault(carried, family) != family:
            self._refuse(carried, op.at)
        self.source[op] = carried

    def _follow_loop(self, loop: ir.Loop) -> None:
        for carried, initial in zip(loop.carried, loop.initial, strict=True):
            self._join(carried, [initial], loop.at)
        self._follow(loop.head)
        if carried_by_test := self.source.get(loop.head.yields[0]):
            self._refuse(carried_by_test, loop.at)
        self._follow(loop.body)
        for result, *sides in zip(loop.results, loop.carried, loop.body.yields, strict=True):
            self._join(result, sides, loop.at)

    def _join(self, result: ir.Value, sides: Sequence[ir.Value], at: ir.Location) -> None:
        """Paths meet: a running value on one must be the same running value on all."""
        sources = [self.source.get(side) for side in sides]
        if carried := next(filter(None, sources), None):
            others = [side for side in sides if self.source.get(side) is not carried]
            self.constants += [(carried, side, at) for side in others]
            self.source[result] = carried

    def _refuse(self, carried: ir.Variable, at: ir.Location) -> NoReturn:
        name = f"`{carried.name}`" if carried.name.isidentifier() else carried.name.capitalize()
        raise refusal(
            at,
            f"{name} passes from one iteration of a parallel loop to the next, or out of the loop,"
            " and is not a reduction.",
            "Update it only by one of + - * & | ^ min max and or, without reading it otherwise in"
            " the loop. Or give the loop's own temporary another name, or use `range`.",
        )
