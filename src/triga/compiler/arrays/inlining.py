"""Fusion: works out the elements of a temporary where they are read, in place of storing them.

That is sound if all that they are made from is still the same there. So a first pass, in the order
of the program, finds the temporaries that must be stored. In `a[1:] = a[:-1] + 1` that is the sum,
the last one before the assignment. A second pass goes backwards, and so knows in which loops each
of the others would end up, and how often. It stores those that cost more to make again.

An element that nothing reads is never worked out, so an error in it goes unreported.
"""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

from triga.compiler.arrays.outline import Outline
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.affine import Affine, form_of, term, weighted_sum
from triga.compiler.ir.builder import Values
from triga.compiler.ir.operations import CHEAP, OPERATIONS
from triga.compiler.ir.rewriter import Rewriter
from triga.compiler.ir.types import BOOL, I64
from triga.compiler.transform.prune import prune

Forms: TypeAlias = tuple[Affine | None, ...]  # of an index. None stands for one that may be any

# In cheap operations: a loop; one more array to stream through; and the work that may be done
# again to save storing an element and fetching it.
_A_LOOP, _A_STREAM, _WORTH_REPEATING = 1000, 16, 48
_A_RAMP = 3  # such as `linspace` is, which costs no more than a load
_MOST_READS, _DEEPEST = 400, 60  # of one fused element, to bound the time and the recursion


class _Read(NamedTuple):
    buffer: ir.Buffer
    forms: Forms


@dataclass(eq=False)
class _Definition:
    """A temporary that one loop fills, and that nothing else changes."""

    loop: ir.Parallel
    store: ir.Store
    reads: set[_Read] = field(default_factory=set)  # and those of what may be inlined into it
    depth: int = 0
    # Where it would be worked out: in which loop, and for which index.
    sites: set[tuple[object, tuple[object, ...]]] = field(default_factory=set)
    is_repeated: bool = False  # some element would be wanted many times


def inline_temporaries(block: ir.Block, kept: Collection[ir.Buffer], may_overlap: bool) -> ir.Block:
    """The `kept` ones are stored in any case. Unless arguments `may_overlap`, each is apart."""
    kept = {*kept, *ir.routine_arrays(block)}
    while True:
        block = _without_unread(block, kept)
        outline = Outline(block)
        if not (inlined := _Planner(outline, kept, may_overlap).plan()):
            return block
        block = prune(_Inliner(inlined).run(block))
        # A loop that had temporaries of its own may now be plain enough to be inlined itself.
        if not any(
            isinstance(s, ir.Parallel) for d in inlined.values() for s in outline.loops[d.loop]
        ):
            return _without_unread(block, kept)


def _without_unread(block: ir.Block, kept: Collection[ir.Buffer]) -> ir.Block:
    while True:
        outline = Outline(block)
        unread = [b for b in outline.temporaries() if b not in kept and not outline.reads[b]]
        writes = {s for b in unread if not _has_atomics(outline, b) for s in outline.writes[b]}
        if not writes:
            return block
        block = prune(block, writes)


def _has_atomics(outline: Outline, buffer: ir.Buffer) -> bool:
    return any(isinstance(s, ir.Atomic) for s in outline.writes[buffer])


class _Planner:
    def __init__(self, outline: Outline, kept: Collection[ir.Buffer], may_overlap: bool) -> None:
        self.outline, self.may_overlap = outline, may_overlap
        self.writes: dict[object, list[ir.Statement]] = defaultdict(list)
        for buffer, writes in outline.writes.items():
            self.writes[self._memory(buffer)] += writes
        for writes in self.writes.values():
            writes.sort(key=outline.start.__getitem__)
        found = ((b, self._definition(b)) for b in outline.temporaries() if b not in kept)
        self.definitions = {buffer: definition for buffer, definition in found if definition}
        self.costs = {buffer: _cost(d.loop.body) for buffer, d in self.definitions.items()}

    def _memory(self, buffer: ir.Buffer) -> object:
        return "arguments" if self.may_overlap and buffer.space == "argument" else buffer

    def _definition(self, buffer: ir.Buffer) -> _Definition | None:
        outline = self.outline
        if not (loop := outline.filling(buffer)):
            return None
        (store,) = (s for s in outline.writes[buffer] if isinstance(s, ir.Store))
        own = {s.buffer for s in ir.find(loop.body, ir.Declare)}
        changed = {s.buffer for s in ir.find(loop.body, ir.Store, ir.Atomic, ir.Allocate)}
        is_pure = changed <= {*own, buffer} and not ir.find(loop.body, ir.Fence)
        loads = outline.reads[buffer]
        is_in_groups = any(isinstance(s, ir.Groups) for load in loads for s in outline.loops[load])
        return _Definition(loop, store) if is_pure and not is_in_groups else None

    def plan(self) -> dict[ir.Buffer, _Definition]:
        """One that is stored after all no longer ties its readers to what it is made from."""
        while True:
            legal = self._legal()
            inlined = self._paying(legal)
            if len(legal) in (len(inlined), len(self.definitions)):
                return inlined
            rest = [b for b in self.definitions if b in inlined or b not in legal]
            self.definitions = {
                b: _Definition(self.definitions[b].loop, self.definitions[b].store) for b in rest
            }

    def _legal(self) -> dict[ir.Buffer, _Definition]:
        legal: dict[ir.Buffer, _Definition] = {}
        by_position = sorted(self.definitions.items(), key=lambda p: self.outline.start[p[1].loop])
        for buffer, definition in by_position:
            self._gather_reads(definition, legal)
            is_modest = len(definition.reads) <= _MOST_READS and definition.depth <= _DEEPEST
            if is_modest and all(self._holds(definition, s) for s in self.outline.reads[buffer]):
                legal[buffer] = definition
        return legal

    def _paying(self, legal: Mapping[ir.Buffer, _Definition]) -> dict[ir.Buffer, _Definition]:
        inlined: dict[ir.Statement, _Definition] = {}
        for buffer, definition in reversed([*legal.items()]):
            for load in self.outline.reads[buffer]:
                self._add_sites(definition, load, inlined)
            if self._pays(buffer, definition, legal):
                inlined[definition.loop] = definition
        return {definition.store.buffer: definition for definition in inlined.values()}

    def _gather_reads(
        self, definition: _Definition, legal: Mapping[ir.Buffer, _Definition]
    ) -> None:
        own = {s.buffer for s in ir.find(definition.loop.body, ir.Declare)}
        for load in ir.find(definition.loop.body, ir.Load):
            if load.buffer not in own:
                forms = self._forms_in(definition, load)
                definition.reads.add(_Read(load.buffer, forms))
                if source := legal.get(load.buffer):
                    definition.reads.update(_reads_at(source, forms))
                    definition.depth = max(definition.depth, source.depth + 1)

    def _forms_in(self, definition: _Definition, load: ir.Load) -> Forms:
        def is_plain(value: ir.Value) -> bool:
            return self.outline.births.get(value, -1) <= self.outline.start[definition.loop]

        forms = map(form_of, load.index)
        return tuple(form if all(is_plain(v) for v, _ in form.terms) else None for form in forms)

    def _holds(self, definition: _Definition, load: ir.Load) -> bool:
        """Whether nothing that it reads can change before this load of it."""
        outline, loop = self.outline, definition.loop
        span, between = (outline.end[loop], outline.reach(loop, load)), {}
        for memory in {self._memory(read.buffer) for read in definition.reads}:
            writes = self.writes.get(memory, [])
            first, last = (bisect_right(writes, n, key=outline.start.__getitem__) for n in span)
            between[memory] = writes[first:last]
        return not any(between.values()) or all(
            self._misses(write, read, loop, load)
            for read in _reads_at(definition, tuple(map(form_of, load.index)))
            for write in between[self._memory(read.buffer)]
        )

    def _misses(self, write: ir.Statement, read: _Read, loop: ir.Parallel, load: ir.Load) -> bool:
        if not isinstance(write, ir.Store) or write.buffer is not read.buffer:
            return False
        outline, written = self.outline, tuple(map(form_of, write.index))
        for mine, theirs in zip(read.forms, written, strict=True):
            is_beside = mine and mine.terms == theirs.terms and mine.offset != theirs.offset
            if is_beside and all(outline.is_older(value, loop) for value, _ in theirs.terms):
                return True
        # Or no iteration reads an element that another writes, as in `a[i] -= 2 * a[k]` of rows.
        around = outline.loops_between(loop, write)
        if len(around) != 1 or not isinstance(region := around[0], ir.Parallel):
            return False
        alike = (form for form, mine in zip(written, read.forms, strict=True) if form == mine)
        moving = ([v for v, _ in form.terms if not outline.is_older(v, region)] for form in alike)
        alone = {values[0] for values in moving if len(values) == 1}
        return (
            region in outline.loops[load]
            and outline.start[load] < outline.start[write]
            and alone.issuperset(_long_counters(region))
        )

    def _add_sites(
        self, definition: _Definition, load: ir.Load, inlined: Mapping[ir.Statement, _Definition]
    ) -> None:
        loops = self.outline.loops_between(definition.loop, load)
        definition.is_repeated |= self._repeats(load, loops)
        reader = next((inlined[loop] for loop in loops if loop in inlined), None)
        if reader is None:
            definition.sites.add((loops[-1:], tuple(map(form_of, load.index))))
            return
        definition.is_repeated |= reader.is_repeated
        forms = self._forms_in(reader, load)
        for place, at in reader.sites:
            known = tuple(form if isinstance(form, Affine) else None for form in at)
            composed = (_substituted(form, reader.loop.counters, known) for form in forms)
            definition.sites.add((place, tuple(form or (load, at) for form in composed)))

    def _repeats(self, load: ir.Load, loops: Sequence[ir.Statement]) -> bool:
        """Whether these loops seem to come back to an element, as when it is broadcast."""
        if any(isinstance(loop, ir.Loop) and not loop.span for loop in loops):
            return True
        counters = {counter for loop in loops for counter in _long_counters(loop)}
        steering = [self._sources(index, loops[0]) & counters for index in load.index if counters]
        return set().union(*steering) != counters or sum(map(bool, steering)) < len(counters)

    def _sources(self, value: ir.Value, loop: ir.Statement) -> set[ir.Value]:
        found, pending = set(), [value]
        while pending:
            if (value := pending.pop()) not in found and not self.outline.is_older(value, loop):
                found.add(value)
                pending += value.operands if isinstance(value, ir.Statement) else ()
        return found

    def _pays(
        self, buffer: ir.Buffer, definition: _Definition, legal: Collection[ir.Buffer]
    ) -> bool:
        loads = [read for read in definition.reads if read.buffer not in legal]
        made = [buffer, *(read.buffer for read in definition.reads if read.buffer in legal)]
        work = sum(self.costs[each] for each in made)
        if definition.is_repeated:
            return work == 0 and len(loads) <= 1 if loads else work <= _A_RAMP
        if self._is_product(definition):
            return False
        streams = max(len({read.buffer for read in loads}) - 1, 0) * _A_STREAM
        places = len({place for place, _ in definition.sites})
        again = (len(definition.sites) - 1) * (work + len(loads)) + (places - 1) * streams
        return again <= _WORTH_REPEATING

    def _is_product(self, definition: _Definition) -> bool:
        """Such a nest has its own best schedule, unless it is a part of a larger one."""
        loop = definition.loop
        is_alone = len(_long_counters(loop)) > 1 and not self.outline.loops[loop]
        inner = [s for nested in ir.regions(loop.body) for s in ir.find(nested.body, ir.Load)]
        return is_alone and any(self._repeats(s, self.outline.loops[s]) for s in inner)


def _long_counters(loop: ir.Statement) -> list[ir.Value]:
    if isinstance(loop, ir.Parallel):
        return [
            c for c, count in zip(loop.counters, loop.counts, strict=True) if count is not ir.ONE
        ]
    return list(ir.bound_inside(loop)[:1])


def _cost(body: ir.Block) -> int:
    """Of one element, leaving aside its loads and the arithmetic of their indices."""
    if ir.find(body, ir.Loop, ir.Parallel):
        return _A_LOOP
    stored = {store.value for store in ir.find(body, ir.Store)}
    costs = ((op, OPERATIONS[op.name].cost) for op in ir.find(body, ir.Op))
    return sum(n for op, n in costs if n > CHEAP or op.type not in (I64, BOOL) or op in stored)


def _reads_at(definition: _Definition, index: Forms) -> Iterator[_Read]:
    counters = definition.loop.counters
    for buffer, forms in definition.reads:
        yield _Read(buffer, tuple(_substituted(form, counters, index) for form in forms))


def _substituted(form: Affine | None, counters: Sequence[ir.Value], index: Forms) -> Affine | None:
    if form is None:
        return None
    given: dict[ir.Value, Affine | None] = dict(zip(counters, index, strict=True))
    parts = [(part, weight) for v, weight in form.terms if (part := given.get(v, term(v)))]
    is_known = len(parts) == len(form.terms)
    return weighted_sum([*parts, (Affine(offset=form.offset), 1)]) if is_known else None


class _Inliner(Rewriter):
    def __init__(self, inlined: Mapping[ir.Buffer, _Definition]) -> None:
        super().__init__()
        self.inlined, self.loops = inlined, {definition.loop for definition in inlined.values()}
        self.depth = 0

    def rewrite(self, s: ir.Statement) -> Values:
        if s in self.loops or (isinstance(s, ir.Allocate) and s.buffer in self.inlined):
            return ()
        if isinstance(s, ir.Store) and s.buffer in self.inlined:
            return ()
        if isinstance(s, ir.Load) and s.buffer in self.inlined:
            return [self._element(self.inlined[s.buffer], self.values(s.index))]
        if self.depth and isinstance(s, ir.Loop | ir.Parallel):
            s = replace(s, id=object())  # as there may be several copies
        return super().rewrite(s)

    def _element(self, definition: _Definition, index: Values) -> ir.Value:
        if older := self.build.recall(key := (definition, *index)):
            return older
        self.bind(definition.loop.counters, index)
        self.depth += 1
        self.inline(definition.loop.body)
        self.depth -= 1
        value = self.build.draft.computed[key] = self.value(definition.store.value)
        return value
