"""Builds IR, simplifying as it goes.

The front end and every pass emit through a builder, so constants are folded, repeated work is
shared and trivial branches disappear everywhere, with no pass of their own.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeAlias, TypeVar

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.evaluation import given, worked_out
from triga.compiler.ir.folding import known
from triga.compiler.ir.nodes import FALSE, TRUE, Block, Buffer, Value, Variable, constant
from triga.compiler.ir.operations import CHEAP, OPERATIONS, fold
from triga.compiler.ir.types import I64, Type

# A branch of at most this many cheap operations costs less done always than jumped over.
SPECULATION_LIMIT = 12

Values: TypeAlias = Sequence[Value]
# None stands for a value that nobody will look at on that path.
Yields: TypeAlias = Sequence[Value | None]
Emitted = TypeVar("Emitted", bound=ir.Statement)


@dataclass(eq=False)
class Draft:
    """A block under construction, with what is known to be computed in it."""

    repeats: bool = False
    statements: list[ir.Statement] = field(default_factory=list)
    computed: dict[object, Value] = field(default_factory=dict)
    contents: dict[Buffer, dict[tuple[Value, ...], Value]] = field(default_factory=dict)

    def close(self, yields: Values = ()) -> Block:
        return Block(tuple(self.statements), tuple(yields))

    def defined(self) -> set[Value]:
        return {value for statement in self.statements for value in statement.defined}


class Builder:
    def __init__(self, at: ir.Location) -> None:
        self.at = at
        self.drafts = [Draft()]
        self.emitted = 0  # statements so far, those of abandoned drafts included
        self._loaded: set[tuple[Buffer, tuple[Value, ...]]] = set()
        self.writes = 0  # the same, of those that may change memory other than the kernel's own

    @property
    def draft(self) -> Draft:
        return self.drafts[-1]

    @contextmanager
    def inside(self, draft: Draft) -> Iterator[Draft]:
        """Emit into `draft`. If it is an enclosing one, that is before the open statement."""
        outer = self.drafts
        self.drafts = outer[: outer.index(draft) + 1] if draft in outer else [*outer, draft]
        try:
            yield draft
        finally:
            self.drafts = outer

    def adopt(self, draft: Draft) -> None:
        """Run a draft's statements here, unconditionally."""
        self.draft.statements += draft.statements
        self.draft.computed |= draft.computed
        for buffer, contents in draft.contents.items():
            self.draft.contents.setdefault(buffer, {}).update(contents)

    def emit(self, statement: Emitted) -> Emitted:
        self.emitted += 1
        self.draft.statements.append(statement)
        if isinstance(statement, ir.Loop | ir.Region):
            # What it starts from may have been stored after its body was drafted.
            self.draft.contents.clear()
        return statement

    def op(self, name: str, *args: Value | int, type: Type | None = None) -> Value:
        """An operation. Integers among the operands take the type of the others."""
        common = I64
        for arg in args[name == "select" :]:
            if isinstance(arg, Value):
                common = arg.type
                break
        values = tuple([arg if isinstance(arg, Value) else constant(arg, common) for arg in args])
        if type is None:
            type = OPERATIONS[name].types.result(common)
        key = name, values, type
        result = self.recall(key) or fold(self, op := ir.Op(type, name, values, at=self.at))
        if result is None:
            result = self.draft.computed[key] = self.emit(op)
        return result

    def cast(self, value: Value, type: Type) -> Value:
        return value if value.type == type else self.op("cast", value, type=type)

    def all(self, conditions: Iterable[Value]) -> Value:
        result: Value = TRUE
        for condition in conditions:
            result = self.op("and", result, condition)
        return result

    def multiply_add(self, factor: Value | int, scale: Value | int, offset: Value | int) -> Value:
        return self.op("add", self.op("mul", factor, scale), offset)

    def ceil_div(self, count: Value, divisor: int) -> Value:
        return self.op("floordiv", self.op("add", count, divisor - 1), divisor)

    def from_inputs(self, value: Value) -> Value | None:
        """The value worked out afresh here, if the launch's inputs alone decide it."""
        return worked_out(value, given, self.redo)

    def redo(self, op: ir.Op, args: Values) -> Value:
        """The same operation on other operands."""
        return self.op(op.name, *args, type=op.type)

    def recall(self, key: object, in_this_turn: bool = False) -> Value | None:
        """What was noted under a key, in a draft that is still open."""
        for draft in reversed(self.drafts):
            if key in draft.computed:
                return draft.computed[key]
            if draft.repeats and in_this_turn:
                break
        return None

    def load(self, buffer: Buffer, *index: Value) -> Value:
        if buffer.data is not None and 0 <= _position(index) < buffer.size:
            return constant(buffer.data[_position(index)], buffer.type)
        if value := self._content(buffer, index):
            return value
        value = self.emit(ir.Load(buffer.type, buffer, index, at=self.at))
        self.draft.contents.setdefault(buffer, {})[index] = value
        self._loaded.add((buffer, index))
        return value

    def _content(self, buffer: Buffer, index: tuple[Value, ...]) -> Value | None:
        for draft in reversed(self.drafts):
            if value := draft.contents.get(buffer, {}).get(index):
                return value
            if draft.repeats:  # a store further down the loop comes before this load's next turn
                break
        return None

    def store(self, buffer: Buffer, index: Values, value: Value) -> None:
        index = tuple(index)
        if isinstance(value, ir.Load) and self._content(buffer, index) is value:
            return  # as is left of `a[k] += 0`, which must not pass for a dependence
        self.emit(ir.Store(buffer, index, value, at=self.at))
        if buffer.space == "temporary":
            self._forget(buffer)
            return
        if buffer.space != "private":
            self._forget_shared_memory()
            # Reading back a result must not make its array an input. An update is read afresh,
            # so that `a[k] += x; a[k] += y` stays two of them.
            if buffer.space == "argument" and (buffer, index) not in self._loaded:
                self.draft.contents[buffer] = {index: value}
            return
        for draft in self.drafts:
            contents = draft.contents.get(buffer, {})
            contents.pop(index, None)
            if _position(index) < 0:
                contents.clear()
            for other in [other for other in contents if _position(other) < 0]:
                del contents[other]
        if _position(index) >= 0:
            self.draft.contents.setdefault(buffer, {})[index] = value

    def _forget(self, buffer: Buffer) -> None:
        for draft in self.drafts:
            draft.contents.pop(buffer, None)

    def _forget_shared_memory(self) -> None:
        # Any two arguments may turn out to overlap.
        self.writes += 1
        for draft in self.drafts:
            draft.contents = {b: v for b, v in draft.contents.items() if b.space == "private"}

    def atomic(self, name: str, buffer: Buffer, index: Values, *args: Value) -> Value:
        self._forget_shared_memory()
        self._forget(buffer)
        return self.emit(ir.Atomic(buffer.type, name, buffer, tuple(index), args, at=self.at))

    def collective(self, name: str, *args: Value, type: Type | None = None) -> Value:
        self._forget_shared_memory()
        type = args[0].type if type is None else type
        return self.emit(ir.Collective(type, name, args, at=self.at))

    def barrier(self) -> None:
        self._forget_shared_memory()
        self.emit(ir.Barrier(at=self.at))

    def fence(self) -> None:
        self._forget_shared_memory()
        self.emit(ir.Fence(at=self.at))

    def declare(self, buffer: Buffer) -> Buffer:
        self.emit(ir.Declare(buffer, at=self.at))
        self._forget(buffer)
        return buffer

    def allocate(self, buffer: Buffer, lengths: Values) -> None:
        self.emit(ir.Allocate(buffer, tuple(lengths), at=self.at))
        self._forget(buffer)

    def check(self, condition: Value, fault: ir.Fault, saved: Values, stops: bool = True) -> None:
        key = "checked", condition, fault.implicit, tuple(saved) if fault.is_overflow else None
        if condition is not TRUE and self.recall(key) is None:
            self.emit(ir.Check(condition, fault, tuple(saved), stops, at=self.at))
            self.draft.computed[key] = TRUE

    def branch(
        self,
        condition: Value,
        then: tuple[Draft, Yields],
        otherwise: tuple[Draft, Yields],
        shortcut: bool = False,
    ) -> list[Value]:
        """Close two drafts as the sides of a branch, and give what they yield."""
        drafts = then[0], otherwise[0]
        if known(condition) is not None:
            self.adopt(drafts[not known(condition)])
        elif all(map(_is_worth_speculating, drafts)):
            for draft, untaken in zip(drafts, (self.op("not", condition), condition), strict=True):
                self._speculate(draft, untaken)
        else:
            return self._emit_if(condition, then, otherwise, shortcut)
        pairs = zip(then[1], otherwise[1], strict=True)
        if known(condition) is not None:
            return [_or_zero(*(pair if known(condition) else pair[::-1])) for pair in pairs]
        return [self._choose(condition, *pair) for pair in pairs]

    def _speculate(self, draft: Draft, untaken: Value) -> None:
        """Run cheap operations always, and turn `if c: raise` into a check of `not c`."""
        for statement in draft.statements:
            if isinstance(statement, ir.Check):
                self.at, outer = statement.at, self.at
                passes = self.op("or", untaken, statement.condition)
                self.check(passes, statement.fault, statement.saved, statement.stops)
                self.at = outer
            elif isinstance(statement, ir.Op):
                self.draft.statements.append(statement)
                self.draft.computed[statement.name, statement.args, statement.type] = statement

    def _choose(self, condition: Value, yes: Value | None, no: Value | None) -> Value:
        if yes is None or no is None:
            return _or_zero(yes or no, None)
        return self.op("select", condition, yes, no)

    def _emit_if(
        self,
        condition: Value,
        then: tuple[Draft, Yields],
        otherwise: tuple[Draft, Yields],
        shortcut: bool,
    ) -> list[Value]:
        inside = then[0].defined() | otherwise[0].defined()
        pairs = list(zip(then[1], otherwise[1], strict=True))
        passed = {
            (yes, no): Variable(_or_zero(yes, no).type)
            for yes, no in pairs
            if yes in inside or no in inside
        }
        blocks = (
            then[0].close([_or_zero(yes, no) for yes, no in passed]),
            otherwise[0].close([_or_zero(no, yes) for yes, no in passed]),
        )
        if blocks[0].statements or blocks[1].statements:
            self.emit(ir.If(condition, *blocks, tuple(passed.values()), shortcut, at=self.at))
        return [passed.get(pair) or self._choose(condition, *pair) for pair in pairs]

    def if_(
        self,
        condition: Value,
        then: Callable[[], Yields | None],
        otherwise: Callable[[], Yields | None] = tuple,
        shortcut: bool = False,
    ) -> list[Value]:
        """A branch whose sides are emitted by two functions."""
        at = self.at
        sides = []
        for side in (then, otherwise):
            with self.inside(Draft()) as draft:
                sides.append((draft, side() or ()))
        self.at = at
        return self.branch(condition, sides[0], sides[1], shortcut)

    def for_(
        self,
        start: Value | int,
        stop: Value | int,
        step: Value | int,
        initial: Values,
        body: Callable[[Value, Values], Values | None],
    ) -> Values:
        """A counted loop, whose body maps the counter and the carried values to the next ones."""
        bounds = [v if isinstance(v, Value) else constant(v) for v in (start, stop, step)]
        first, last, stride = map(known, bounds)
        if None not in (first, last, stride) and len(turns := range(first, last, stride)) < 2:
            return (body(bounds[0], initial) or ()) if turns else initial
        span = ir.Span(Variable(I64), *bounds)
        carried = tuple(Variable(value.type) for value in initial)
        at = self.at
        with self.inside(Draft(repeats=True)) as draft:
            yields = body(span.counter, carried) or ()
        self.at = at
        return self.loop(span, carried, initial, Block((), (TRUE,)), draft.close(yields))

    def marked(self, routine: ir.Routine, body: Block) -> None:
        span = ir.Span(Variable(I64), ir.ZERO, ir.ONE, ir.ONE)
        self.emit(ir.Loop(span, (), (), Block((), (TRUE,)), body, (), at=self.at, routine=routine))

    def loop(
        self,
        span: ir.Span | None,
        carried: Sequence[Variable],
        initial: Values,
        head: Block,
        body: Block,
    ) -> Values:
        results = tuple(Variable(value.type, value.name) for value in carried)
        self.emit(ir.Loop(span, tuple(carried), tuple(initial), head, body, results, at=self.at))
        return results


def _position(index: tuple[Value, ...]) -> int:
    """A constant index into a flat buffer, or -1."""
    return int(index[0].value) if isinstance(index[0], ir.Constant) else -1


def _or_zero(value: Value | None, like: Value | None) -> Value:
    if value is not None:
        return value
    assert like is not None
    return constant(0, like.type)


def _is_worth_speculating(draft: Draft) -> bool:
    checks = [s for s in draft.statements if isinstance(s, ir.Check) and s.fault.is_overflow]
    free = {*checks, *(check.condition for check in checks)}  # most of them are dropped later
    work = [statement for statement in draft.statements if statement not in free]
    return len(work) <= SPECULATION_LIMIT and all(
        (isinstance(statement, ir.Op) and OPERATIONS[statement.name].cost == CHEAP)
        or (isinstance(statement, ir.Check) and _is_raise(statement))
        for statement in work
    )


def _is_raise(check: ir.Check) -> bool:
    """A window's check keeps its own condition, which says whether the data decide it."""
    return check.condition is FALSE and not check.fault.is_window
