"""Shows that the values which a loop carries are reductions.

A carried value is followed through the body. If it only ever passes through one kind of operation,
and nothing else looks at it on the way, then every lane and thread can keep a partial result of its
own, starting from the operation's identity, and the body needs no change.
"""

from __future__ import annotations

from collections.abc import Sequence

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.operations import FITS, OPERATIONS, WRAPPING, identity
from triga.compiler.ir.types import F16

FOR_INTEGERS = {"larger": "maximum", "smaller": "minimum"}  # which have no NaN to differ over
_KEEPING_LEFT = {"max": "larger", "min": "smaller", "larger": "larger", "smaller": "smaller"}


class NoReductionError(Exception):
    """Its text is a phrase that says what stands in the way."""

    def __init__(
        self, carried: ir.Variable, at: ir.Location, why: str = "is no reduction", hint: str = ""
    ) -> None:
        self.carried, self.at, self.hint = carried, at, hint
        super().__init__(f"{name_of(carried)} {why}")


def name_of(carried: ir.Variable) -> str:
    return f"`{carried.name}`" if carried.name.isidentifier() else carried.name or "a value"


def family_of(op: ir.Op, position: int) -> str | None:
    """The reduction that an operation continues from its operand at `position`."""
    if op.name == "sub" and position == 1:
        return None
    family = OPERATIONS[op.name].reduction
    return FOR_INTEGERS.get(op.name, family) if op.type.kind != "f" else family


def _faithful_family_of(op: ir.Op, position: int) -> str | None:
    """The same, of those that give the serial loop's answer. Only a float sum may round anew,
    and not one of float16, whose answer would change altogether."""
    if op.name in WRAPPING:  # part of the total of a parallel loop around this one
        return "exact_mul" if op.name == "exact_mul" else "exact_add"
    if op.type.kind == "f" and op.name in _KEEPING_LEFT:
        # `max(best, x)` skips a NaN, whereas `max(x, best)` takes it and then starts afresh.
        return None if position else _KEEPING_LEFT[op.name]
    family = family_of(op, position)
    is_ordered = (family == "mul" and op.type.kind in "fc") or (family == "add" and op.type == F16)
    return None if is_ordered else family


def can_speculate(branch: ir.Statement) -> bool:
    """Whether nothing would show if a side ran that the serial loop skips.

    An index that comes from memory counts even with no check on it, since `checked=False` promises
    only that the accesses which Python makes are in range.
    """
    whole = ir.Block((branch,))
    if ir.find(whole, ir.Check) or any(loop.span is None for loop in ir.find(whole, ir.Loop)):
        return False
    return not any(_is_loaded(at) for load in ir.find(whole, ir.Load) for at in load.index)


def _is_loaded(value: ir.Value, depth: int = 8) -> bool:
    if isinstance(value, ir.Op):
        return not depth or any(_is_loaded(arg, depth - 1) for arg in value.args)
    return isinstance(value, ir.Load)


def families_absorbed_by(value: ir.Value) -> tuple[str, ...]:
    """The reductions whose result is this value, once it has taken part."""
    if value.type.kind not in "biu":
        return ()
    if value is identity("and", value.type):
        return ("or",)
    return ("and", "mul") if value is identity("or", value.type) else ()


class Chains:
    """Raises `NoReductionError` if there is a value that is none.

    An `ir.Loop` was written with `range`, so it is held to what Python gives. It must have no dead
    code, which would pass for reads of its values.
    """

    def __init__(self, loop: ir.Loop | ir.Parallel, followed: Sequence[ir.Variable]) -> None:
        self.loop, self.followed, self.is_faithful = loop, followed, isinstance(loop, ir.Loop)
        self.source: dict[ir.Value, ir.Variable] = {value: value for value in followed}
        self.families: dict[ir.Variable, str] = {}
        # Folding leaves a constant in place of `found or True` and of `mask & 0`.
        self.constants: list[tuple[ir.Variable, ir.Value, ir.Location]] = []
        self.overflows: dict[ir.Check, ir.Variable] = {}
        self._follow(loop.body)
        for carried, value in zip(loop.carried, loop.body.yields, strict=True):
            if carried not in followed and value in self.source:
                raise NoReductionError(self.source[value], getattr(value, "at", loop.at))
            if carried in followed and self.source.get(value) is not carried:
                self.constants.append((carried, value, getattr(value, "at", loop.at)))
        for carried, value, at in self.constants:
            absorbed = families_absorbed_by(value)
            if not absorbed or self.families.setdefault(carried, absorbed[0]) not in absorbed:
                raise NoReductionError(carried, at)

    def operation_of(self, carried: ir.Variable) -> str:
        """Any operation will do for a value that the loop leaves as it is."""
        return self.families.get(carried) or ("or" if carried.type.kind == "b" else "add")

    def _follow(self, block: ir.Block) -> None:
        for s in block.statements:
            running = [n for n, value in enumerate(s.operands) if value in self.source]
            if isinstance(s, ir.Op) and s.name in FITS.values():
                if running and self.is_faithful:
                    # Partial totals may overflow where the running total does not, and vice versa.
                    raise NoReductionError(self.source[s.args[running[0]]], s.at, "may overflow")
                continue
            if isinstance(s, ir.Check) and s.fault.is_overflow and running:
                self.overflows[s] = self.source[s.saved[0]]
            elif isinstance(s, ir.Op) and running:
                self._follow_op(s, running)
            elif isinstance(s, ir.If) and (not running or self._is_harmless_shortcut(s)):
                self._follow(s.then)
                self._follow(s.otherwise)
                for result, sides in ir.joins(s):
                    self._join(result, sides, s.at)
            elif isinstance(s, ir.Loop | ir.Parallel) and self.source.keys().isdisjoint(
                ir.controls(s)
            ):
                self._follow_loop(s)
            elif running:
                raise NoReductionError(self.source[s.operands[running[0]]], s.at)

    def _is_harmless_shortcut(self, branch: ir.If) -> bool:
        """A lane skips the right side of `found or ...` by its own `found`. That must not show."""
        writes = ir.find(ir.Block((branch,)), ir.Store, ir.Atomic)
        is_silent = branch.shortcut and all(write.buffer.space == "private" for write in writes)
        return is_silent and (not self.is_faithful or can_speculate(branch))

    def _follow_op(self, op: ir.Op, running: list[int]) -> None:
        carried = self.source[op.args[running[0]]]
        if op.name == "select" and 0 not in running:
            self._join(op, op.args[1:], op.at)
            return
        rule = _faithful_family_of if self.is_faithful else family_of
        family = rule(op, running[0]) if len(running) == 1 else None
        if family is None or self.families.setdefault(carried, family) != family:
            raise NoReductionError(carried, op.at)
        self.source[op] = carried

    def _follow_loop(self, loop: ir.Loop | ir.Parallel) -> None:
        for carried, initial in zip(loop.carried, loop.initial, strict=True):
            self._join(carried, [initial], loop.at)
        if isinstance(loop, ir.Loop):
            self._follow(loop.head)
            if carried_by_test := self.source.get(loop.head.yields[0]):
                raise NoReductionError(carried_by_test, loop.at)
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
