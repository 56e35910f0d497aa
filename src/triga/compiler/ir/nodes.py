"""The IR: typed, immutable, structured, and in single-assignment form.

Every value is a scalar. Tuples, records and helpers are gone by the time IR exists, and so are
`break`, `continue` and `return`, which the front end turns into conditions. What is left is `If`,
`Loop` and the two kinds of parallel region. A block hands values to its owner by *yielding* them,
and the owner defines them afresh as its `results`. With no jumps and no assignment, the lanes of a
vector that run a statement are exactly those that passed the conditions around it, and what an
analysis learns about a value holds wherever the value is visible.

A statement that computes one value *is* that value, so a pattern is matched by looking at operands.
Nodes compare by identity.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar, overload
from weakref import WeakValueDictionary

import numpy as np

from triga.compiler.ir.types import BOOL, I64, Type
from triga.compiler.signature import Triple
from triga.language.messages import Route


class Location(NamedTuple):
    """A span of the user's source, and the call that led there. Columns count UTF-8 bytes."""

    file: str
    line: int
    start: int = 0
    end: int | None = None
    caller: Location | None = None


Space: TypeAlias = Literal["argument", "table", "frame", "local", "private", "temporary"]


@dataclass(frozen=True, eq=False)
class Buffer:
    """Memory. Arguments and temporaries have an index for each axis; all other buffers are flat.

    The frame is scratch memory that all the stages of one launch share. A temporary is an array of
    any size that the kernel makes. Only `compiler.arrays` sees one, and makes it something else.
    """

    name: str
    space: Space
    type: Type
    size: int = 0
    number: int = -1  # of an argument
    data: np.ndarray[Any, Any] | None = None  # of a table
    is_divided: bool = False  # among a CPU's threads, so that an update need not be atomic


@dataclass(frozen=True, eq=False)
class Fault:
    """An error that a kernel can raise. `make` builds it from the values that the check saved.

    A check of an overflow protects only a value, which it saves if it may turn out not to matter.
    No later code relies on it to be safe, so it may be dropped, or be moved out of its branch.
    """

    summary: str
    make: Callable[[Sequence[Any]], BaseException]
    implicit: bool = True  # as against `raise` and `assert`, which `checked=False` keeps
    is_overflow: bool = False
    is_window: bool = False  # it guards the guess that a short slice is not clipped


# No error: a stage reports it to say that the serial loop around the stages is over.
END_OF_LOOP = Fault("the end of a loop", lambda _: AssertionError("a loop ended"), implicit=False)
# Nor is this: a stage leaves, since the status block is set already.
EARLIER_FAULT = Fault("nothing has failed", lambda _: AssertionError("never recorded"))


@dataclass(frozen=True, eq=False)
class Value:
    type: Type


@dataclass(frozen=True, eq=False)
class Constant(Value):
    value: Any  # a Python bool, int, float or complex that the type holds exactly


@dataclass(frozen=True, eq=False)
class Input(Value):
    """A value that the launch or the hardware provides, visible everywhere.

    From the launch: scalar(number, part), extent(array, axis), stride(array, axis),
    num_groups(d), first_group(d), pieces(stage), row_shift(), tag().
    From the hardware: local_id(d), group_id(d), chunk(), lane().
    """

    name: str
    key: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Variable(Value):
    """A counter, a carried value or a result of a compound statement."""

    name: str = ""


@dataclass(frozen=True, eq=False)
class Block:
    statements: tuple[Statement, ...] = ()
    yields: tuple[Value, ...] = ()

    @cached_property
    def nested(self) -> tuple[Statement, ...]:
        """What `walk` gives. Passes ask many times, and a block never changes."""
        found: list[Statement] = []
        for statement in self.statements:
            found.append(statement)
            for inner in statement.blocks:
                found += inner.nested
        return tuple(found)


@dataclass(frozen=True, eq=False)
class Statement:
    at: Location = field(kw_only=True)

    @property
    def operands(self) -> tuple[Value, ...]:
        """The values that it reads itself, leaving aside those that its blocks read."""
        return ()

    @property
    def blocks(self) -> tuple[Block, ...]:
        return ()

    @property
    def defined(self) -> tuple[Value, ...]:
        """The values that it gives to the statements after it."""
        return (self,) if isinstance(self, Value) else ()


@dataclass(frozen=True, eq=False)
class Op(Statement, Value):
    """A pure operation, which never traps. `operations.py` lists them."""

    name: str
    args: tuple[Value, ...]

    @property
    def operands(self) -> tuple[Value, ...]:
        return self.args


@dataclass(frozen=True, eq=False)
class Load(Statement, Value):
    buffer: Buffer
    index: tuple[Value, ...]

    @property
    def operands(self) -> tuple[Value, ...]:
        return self.index


@dataclass(frozen=True, eq=False)
class Store(Statement):
    buffer: Buffer
    index: tuple[Value, ...]
    value: Value

    @property
    def operands(self) -> tuple[Value, ...]:
        return (*self.index, self.value)


@dataclass(frozen=True, eq=False)
class Atomic(Statement, Value):
    """An indivisible update, by a reduction's operation, "exchange" or "cas": the old value."""

    name: str
    buffer: Buffer
    index: tuple[Value, ...]
    args: tuple[Value, ...]

    @property
    def operands(self) -> tuple[Value, ...]:
        return (*self.index, *self.args)


@dataclass(frozen=True, eq=False)
class Collective(Statement, Value):
    """An exchange among a group: a reduction's operation, its scan such as "scan.add", or
    "broadcast", "shuffle", "ballot" or "match"."""

    name: str
    args: tuple[Value, ...]

    @property
    def operands(self) -> tuple[Value, ...]:
        return self.args


@dataclass(frozen=True, eq=False)
class Check(Statement):
    """Unless `condition` holds, record the fault. If it `stops`, the item then ends."""

    condition: Value
    fault: Fault
    saved: tuple[Value, ...]
    stops: bool = True

    @property
    def operands(self) -> tuple[Value, ...]:
        return (self.condition, *self.saved)


@dataclass(frozen=True, eq=False)
class Declare(Statement):
    """The birth of a private array."""

    buffer: Buffer


@dataclass(frozen=True, eq=False)
class Allocate(Statement):
    """From here on a temporary has these lengths, and its elements are unset. But if one
    statement follows another of the same temporary, as when a list grows, the old ones stay."""

    buffer: Buffer
    lengths: tuple[Value, ...]

    @property
    def operands(self) -> tuple[Value, ...]:
        return self.lengths


@dataclass(frozen=True, eq=False)
class Barrier(Statement):
    pass


@dataclass(frozen=True, eq=False)
class Fence(Statement):
    pass


@dataclass(frozen=True, eq=False)
class If(Statement):
    """A branch. A `shortcut` evaluates the right side of an `and` or `or` of its condition."""

    condition: Value
    then: Block
    otherwise: Block
    results: tuple[Variable, ...]
    shortcut: bool = False

    @property
    def operands(self) -> tuple[Value, ...]:
        return (self.condition,)

    @property
    def blocks(self) -> tuple[Block, ...]:
        return self.then, self.otherwise

    @property
    def defined(self) -> tuple[Value, ...]:
        return self.results


class Span(NamedTuple):
    """A counter that runs as Python's `range` does."""

    counter: Variable
    start: Value
    stop: Value
    step: Value


# Names one loop or region through all the passes that copy it. Its location would not do, since
# inlining and unrolling can make several of one line.
RegionId: TypeAlias = Hashable


class Routine(NamedTuple):
    """What a library could do in place of some code, on whole temporaries of these shapes.

    With a `route`, it is what other ranks must do: they get the first half of the arrays, and fill
    the second. The analysis then finds their lengths for the host, as inputs with its `name`.

    `ir.marks` has two more kinds, which ask for derivatives and have `settings`.
    """

    name: str
    arrays: tuple[Buffer, ...]
    shapes: tuple[tuple[Value, ...], ...]
    route: Route | None = None
    recording: int | None = None  # the scalar that brings one, to be replayed here
    settings: tuple[Any, ...] = ()
    is_portable: bool = True  # or else the code only stands in for the routine, and must never run

    def lengths(self) -> list[list[Input]]:
        return [
            [input_(self.name, number, axis) for axis in range(len(shape))]
            for number, shape in enumerate(self.shapes)
        ]


@dataclass(frozen=True, eq=False)
class Loop(Statement):
    """Repeats `body` while the span, if any, lasts and `head` yields true.

    `carried` start as `initial`, take the body's yields after each turn, and end as `results`.
    The body sees the values of the head. If `reductions` is not None, the loop was written as a
    parallel one, and they are named as those of a `Parallel` are. One that `regroups` was written
    as a parallel loop too, but holds a scan: its turns keep their order, and its sums need not.
    One that is marked with a `routine` has a single turn, and only shows where that code is.
    """

    span: Span | None
    carried: tuple[Variable, ...]
    initial: tuple[Value, ...]
    head: Block
    body: Block
    results: tuple[Variable, ...]
    reductions: tuple[str, ...] | None = None
    id: RegionId = field(default_factory=object, kw_only=True)
    regroups: bool = field(default=False, kw_only=True)
    routine: Routine | None = field(default=None, kw_only=True)

    @property
    def operands(self) -> tuple[Value, ...]:
        lengths = sum(self.routine.shapes, ()) if self.routine else ()
        return (*(self.span[1:] if self.span else ()), *lengths, *self.initial)

    @property
    def blocks(self) -> tuple[Block, ...]:
        return self.head, self.body

    @property
    def defined(self) -> tuple[Value, ...]:
        return self.results


class Team(NamedTuple):
    """The lanes of a CPU's vector, or `width` items of a GPU's group that are `spacing` apart."""

    width: int = 1
    spacing: int = 1


@dataclass(frozen=True, eq=False)
class Parallel(Statement):
    """Runs `body` in any order for all `counters` from zero up to `counts`.

    It carries values as a loop does. Each must be a reduction; `reductions` names their operations.
    Where a schedule has left parallel loops inside it, a `team` runs each iteration and shares out
    those loops. If it `is_coarse`, each iteration is enough work for a CPU's thread. If it
    `is_chain`, its one iteration is a stretch of the kernel's serial code. If it
    `is_implicit`, the front end wrote it for whole arrays, and it is never to be refused.
    """

    counters: tuple[Variable, ...]
    counts: tuple[Value, ...]
    carried: tuple[Variable, ...]
    initial: tuple[Value, ...]
    body: Block
    results: tuple[Variable, ...]
    reductions: tuple[str, ...] = ()
    id: RegionId = field(default_factory=object, kw_only=True)
    team: Team = field(default=Team(), kw_only=True)
    is_coarse: bool = field(default=False, kw_only=True)
    is_chain: bool = field(default=False, kw_only=True)
    is_implicit: bool = field(default=False, kw_only=True)

    def with_axes(self, axes: Sequence[int]) -> Parallel:
        counters = tuple(self.counters[axis] for axis in axes)
        return replace(self, counters=counters, counts=tuple(self.counts[axis] for axis in axes))

    @property
    def operands(self) -> tuple[Value, ...]:
        return (*self.counts, *self.initial)

    @property
    def blocks(self) -> tuple[Block, ...]:
        return (self.body,)

    @property
    def defined(self) -> tuple[Value, ...]:
        return self.results


@dataclass(frozen=True, eq=False)
class Groups(Statement):
    """Runs `body` for every item of `counts` groups. Dimension 0 is fastest.

    The `counters` are the three ids of the group, and then those of the item in it.
    """

    counters: tuple[Variable, ...]
    counts: tuple[Value, ...]
    size: Triple
    body: Block
    registers: int | None = None  # the most that an item should have, so that more groups fit
    id: RegionId = field(default_factory=object, kw_only=True)

    @property
    def operands(self) -> tuple[Value, ...]:
        return self.counts

    @property
    def blocks(self) -> tuple[Block, ...]:
        return (self.body,)


Access: TypeAlias = Load | Store | Atomic
Region: TypeAlias = Parallel | Groups

_constants: WeakValueDictionary[tuple[Type, str], Constant] = WeakValueDictionary()


def constant(value: Any, type: Type = I64) -> Constant:
    """The one node for `value` in `type`, which wraps integers and rounds floats."""
    if type.kind in "iu":
        bits = 8 * type.itemsize
        shift = 1 << bits - 1 if type.kind == "i" else 0
        value = (int(value) + shift) % (1 << bits) - shift
    else:
        with np.errstate(all="ignore"):
            value = type.type(value).item()
    key = type, repr(value)
    return _constants.get(key) or _constants.setdefault(key, Constant(type, value))


TRUE, FALSE = constant(True, BOOL), constant(False, BOOL)
ZERO, ONE = constant(0), constant(1)


_input = cache(Input)


def input_(name: str, *key: int, type: Type = I64) -> Input:
    """The one node for an input."""
    return _input(type, name, key)


ON_CPU = input_("on_cpu", type=BOOL)  # It only picks a way, and `compiler.arrays` settles it.


def walk(block: Block) -> Iterator[Statement]:
    """Every statement in a block, each before those inside it."""
    return iter(block.nested)


Kind = TypeVar("Kind", bound=Statement)
Other = TypeVar("Other", bound=Statement)
Third = TypeVar("Third", bound=Statement)


@overload
def find(block: Block, kind: type[Kind], /) -> list[Kind]: ...
@overload
def find(block: Block, kind: type[Kind], other: type[Other], /) -> list[Kind | Other]: ...
@overload
def find(
    block: Block, kind: type[Kind], other: type[Other], third: type[Third], /
) -> list[Kind | Other | Third]: ...
def find(block: Block, *kinds: type[Statement]) -> list[Any]:
    return [statement for statement in walk(block) if isinstance(statement, kinds)]


def accesses(block: Block) -> list[Access]:
    return find(block, Load, Store, Atomic)


def regions(block: Block) -> Iterator[Region]:
    """Those that stand in no other."""
    for s in block.statements:
        if isinstance(s, Parallel | Groups):
            yield s
        else:
            yield from (region for inner in s.blocks for region in regions(inner))


def routine_arrays(block: Block) -> set[Buffer]:
    return {array for s in find(block, Loop) if s.routine for array in s.routine.arrays}


def messages(block: Block) -> list[Routine]:
    return [s.routine for s in find(block, Loop) if s.routine and s.routine.route]


def contains(statement: Statement, *kinds: type[Statement]) -> bool:
    """Whether a statement is, or holds, one of these kinds."""
    return any(isinstance(inner, kinds) for inner in walk(Block((statement,))))


def has_versions(branch: If) -> bool:
    """Whether its sides begin with the same region of the source, for different arrays."""
    places = [[region.at for region in find(side, Parallel, Groups)[:1]] for side in branch.blocks]
    return bool(places[0]) and places[0] == places[1]


def bound_inside(statement: Statement) -> tuple[Variable, ...]:
    """The counters and carried values that a statement gives to its blocks."""
    if isinstance(statement, Loop):
        return (*((statement.span.counter,) if statement.span else ()), *statement.carried)
    if isinstance(statement, Parallel):
        return (*statement.counters, *statement.carried)
    return statement.counters if isinstance(statement, Groups) else ()


def definitions(block: Block) -> set[Value]:
    """All the values that are defined inside a block."""
    return {value for s in walk(block) for value in (*s.defined, *bound_inside(s))}


def holds_region(statement: Statement) -> bool:
    return contains(statement, Parallel, Groups)


def varying_in(region: Region) -> set[Value]:
    """The values that may differ between the iterations, or the items, of a region."""
    return {*bound_inside(region), *definitions(region.body)}


def is_invariant(value: Value, varying: Collection[Value]) -> bool:
    """Whether it can be worked out from values that are not among these."""
    if isinstance(value, Op) and value in varying:
        return all(is_invariant(arg, varying) for arg in value.args)
    return value not in varying


def uses(block: Block) -> Iterator[Value]:
    """Every use of a value in a block, one for each time that it is read or yielded."""
    for statement in block.statements:
        yield from statement.operands
        for inner in statement.blocks:
            yield from uses(inner)
    yield from block.yields


def free_values(block: Block) -> list[Value]:
    """The values from outside that a block uses, in a fixed order."""
    inside = definitions(block)
    return [value for value in dict.fromkeys(uses(block)) if value not in inside]


def joins(s: Statement) -> Iterator[tuple[Value, tuple[Value, ...]]]:
    """Each result of a branch, or variable of a loop, with the values that it may come from."""
    if isinstance(s, If):
        yield from zip(s.results, zip(s.then.yields, s.otherwise.yields, strict=True), strict=True)
    elif isinstance(s, Loop | Parallel):
        yield from zip(s.carried, zip(s.initial, s.body.yields, strict=True), strict=True)
        yield from zip(s.results, zip(s.carried), strict=True)


def merges(block: Block) -> dict[Value, tuple[Value, ...]]:
    """The joins of all the branches and serial loops in a block."""
    return dict(join for s in find(block, If, Loop) for join in joins(s))


def controls(s: Statement) -> tuple[Value, ...]:
    """What a statement reads, leaving aside the values that only pass through its joins."""
    own = s.operands[: -len(s.initial) or None] if isinstance(s, Loop | Parallel) else s.operands
    return own + s.head.yields if isinstance(s, Loop) else own
