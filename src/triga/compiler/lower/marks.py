"""Finds conflicts between iterations as they run, by marking each element that is watched.

A cell holds the number of the first iteration to reach its element, and two sets of *sites*, which
are lines of the source: those at which that iteration reached it, and those at which others did.
An iteration adds its mark by compare-and-swap *before* it makes an access, and fails if the cell
then holds a site that clashes and is not its own. Marks are only ever added, so of two accesses
that conflict the later one fails, whichever that is. Thus no iteration sees what another wrote.

A time loop does not clear the cells at each turn. Its iterations are numbered on from those of the
turn before, and a cell with an older number counts as empty.

Until a kernel is scheduled a mark is only a `Check`, like that of an index. So its loops are dealt
out, and its sums grouped, as those of an unchecked twin are.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from triga.compiler.analysis.watches import Role, Watch, dependence_error
from triga.compiler.diagnostics import source_line
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Builder, Draft, Values
from triga.compiler.ir.positions import product
from triga.compiler.ir.rewriter import Rewriter
from triga.compiler.ir.types import BOOL, I64, U32, component, limits, unsigned
from triga.compiler.signature import Target

# Each site takes two bits from the iteration's number. Further lines share sites.
_MOST_SITES = {I64: 8, U32: 3}
_SCRAMBLER = 0x9E3779B97F4A7C15  # 2**64 over the golden ratio

_TOO_MANY = ir.Fault(
    "the iterations can be numbered",
    lambda _: OverflowError(
        "This loop has too many iterations for this device to check that they do not conflict."
        " If they never do, use `checked=False`."
    ),
)


class _Site(NamedTuple):
    role: Role
    accesses: Sequence[ir.Access]


@dataclass(frozen=True, eq=False, kw_only=True)
class _Conflict(ir.Fault):
    """Until it is spelled out, its check saves whether the access changes nothing, a grain, the
    iteration's number, the least number that counts, and the index. Afterwards it saves the
    clashing sites and the index."""

    cells: ir.Buffer
    entries: int
    width: int  # the bits of a set of sites
    own: int
    rivals: int


class Marker:
    """Puts the checks into a kernel as a rewriter copies it."""

    def __init__(self, copy: Rewriter, watches: Sequence[Watch], target: Target) -> None:
        self.copy, self.build = copy, copy.build
        is_wide = target.atomics64 or any(w.entries and w.reach >= 2**32 for w in watches)
        type = I64 if is_wide else U32
        self._sites = {watch: _sites(watch, _MOST_SITES[type]) for watch in watches}
        self._width = max(map(len, self._sites.values()), default=0)
        self._lasting = [w for w in watches if is_wide and w.is_repeated and not w.entries]
        self._watch_of = {access: watch for watch in watches for access, _ in watch.roles}
        # Loops run one after another, so they can share their cells.
        self._cells: dict[Watch, ir.Buffer] = {}
        shared: dict[object, ir.Buffer] = {}
        taken = Counter[object]()
        for watch in watches:
            kind = watch.cells, watch in self._lasting
            taken[watch.region, kind] += 1
            new = watch.room or ir.Buffer("marks", "frame", type, watch.cells)
            self._cells[watch] = shared.setdefault((kind, taken[watch.region, kind]), new)
        self._next = ir.Buffer("numbered", "frame", I64, 1)
        self._faults: dict[object, _Conflict] = {}
        self.added: set[ir.Statement] = set()  # to the loops that it gives back
        self._loop: ir.Parallel | None = None
        self._first: ir.Value = ir.ONE

    def start(self) -> None:
        """At the start of the kernel."""
        for watch in {self._cells[watch]: watch for watch in self._lasting}.values():
            self._clear(watch, watch.roles[0][0].at._replace(start=0, end=0))
        if self._lasting:
            self.build.store(self._next, [ir.ZERO], ir.ONE)

    def enter(self, loop: ir.Parallel) -> None:
        """Just before a parallel loop."""
        build, own = self.build, [watch for watch in self._cells if watch.region == loop.id]
        self._loop, self._first = loop, ir.ONE
        for watch in own:
            if watch not in self._lasting:
                self._clear(watch, loop.at)
        if any(watch in self._lasting for watch in own):
            self._first = build.load(self._next, ir.ZERO)
            count = product(build, self.copy.values(loop.counts))
            build.store(self._next, [ir.ZERO], build.op("add", self._first, count))

    def _clear(self, watch: Watch, at: ir.Location) -> None:
        build, cells, position = self.build, self._cells[watch], ir.Variable(I64)
        build.at = at
        with build.inside(Draft(repeats=True)) as body:
            build.store(cells, [position], ir.constant(0, cells.type))
        counts = (ir.input_("extent", cells.number, 0) if watch.room else ir.constant(cells.size),)
        build.emit(
            ir.Parallel((position,), counts, (), (), body.close(), (), at=at, id=watch.clearing)
        )

    def mark(self, access: ir.Access) -> None:
        """Just before an access."""
        if (watch := self._watch_of.get(access)) is None:
            return
        assert self._loop is not None
        build, array, index = self.build, access.buffer, self.copy.values(access.index)
        number: ir.Value = ir.ZERO
        for counter, count in zip(self._loop.counters, self._loop.counts, strict=True):
            number = build.multiply_add(number, self.copy.value(count), self.copy.value(counter))
        number = build.op("add", number, self._first)
        address: ir.Value = ir.constant(dict(watch.offsets)[array])
        mask = watch.reach - 1
        if watch.room:
            address, mask = ir.input_("origin", array.number), -1
        for axis, position in enumerate(index):
            stride: ir.Value = ir.constant(array.type.itemsize)
            if array.space == "argument":
                unit = component(array.type).itemsize
                stride = build.op("mul", ir.input_("stride", array.number, axis), unit)
            address = build.multiply_add(position, stride, address)
        first = build.op("shr", address, watch.grain.bit_length() - 1)
        fault, is_idle = self._fault(watch, access), self._keeps_bits(watch, access)
        for part in range(array.type.itemsize // watch.grain):
            # The mask keeps the grains within reach distinct, and any address inside the cells.
            grain = build.op("and", build.op("add", first, part), mask)
            # A builder drops a repeated check, so the operands are all that tells marks apart.
            line = list(self._faults.values()).index(fault)
            is_free = build.op("unopposed", grain, number, line, type=BOOL)
            saved = [is_idle, grain, number, self._first, *index]
            build.check(build.op("or", is_idle, is_free), fault, saved)

    def _keeps_bits(self, watch: Watch, access: ir.Access) -> ir.Value:
        if (load := dict(watch.optional).get(access)) is None:
            return ir.FALSE
        pair = self.copy.values([load, access.operands[-1]])
        if load.type.kind == "f":
            pair = [self.build.op("bitcast", each, type=unsigned(load.type)) for each in pair]
        return self.build.op("eq", *pair)

    def _fault(self, watch: Watch, access: ir.Access) -> _Conflict:
        sites = self._sites[watch]
        own = next(n for n, site in enumerate(sites) if access in site.accesses)
        if (key := (watch, own, access.buffer, access.at[:2])) not in self._faults:
            self._faults[key] = _Conflict(
                "no other iteration conflicts",
                partial(_error, watch.kernel, access, sites, self._width),
                cells=self._cells[watch],
                entries=watch.entries,
                width=self._width,
                own=1 << own,
                rivals=sum(1 << n for n, s in enumerate(sites) if s.role.clashes(sites[own].role)),
            )
        return self._faults[key]

    def unless_waiting(self, loop: ir.Loop) -> ir.Loop:
        """If a `while` loop writes nothing, a turn that changes no variable can only be waiting for
        another iteration. That one may never start, so the conflict must be reported here."""
        accesses = ir.accesses(ir.Block((loop,))) if self._watch_of and not loop.span else []
        watched = [access for access in accesses if access in self._watch_of]
        if not watched or not all(isinstance(access, ir.Load) for access in accesses):
            return loop
        watch = self._watch_of[watched[0]]
        write = next(access for access, role in watch.roles if role.writes)
        fault = ir.Fault("no iteration waits", lambda _: _endless(watch.kernel, loop.at, write.at))
        build = Builder(loop.at)
        is_idle = build.all(map(partial(build.op, "eq"), loop.carried, loop.body.yields))
        build.check(build.op("not", is_idle), fault, ())
        self.added.update(tests := build.draft.statements)
        return replace(loop, body=replace(loop.body, statements=(*loop.body.statements, *tests)))


def _sites(watch: Watch, most: int) -> list[_Site]:
    lines: dict[Role, dict[object, list[ir.Access]]] = defaultdict(lambda: defaultdict(list))
    for access, role in watch.roles:
        lines[role][access.buffer, access.at[:2]].append(access)
    shares = {role: len(own) for role, own in lines.items()}
    while sum(shares.values()) > max(most, len(shares)):
        shares[max(shares, key=shares.__getitem__)] -= 1
    return [
        _Site(role, [access for line in [*lines[role].values()][n::share] for access in line])
        for role, share in shares.items()
        for n in range(share)
    ]


def _error(
    kernel: str, access: ir.Access, sites: Sequence[_Site], width: int, saved: Sequence[Any]
) -> ValueError:
    clashing, *index = map(int, saved)
    lowest = (clashing & -clashing).bit_length() - 1
    others = sites[lowest % width].accesses
    if lowest >= 2 * width:  # no site is named, as when a message is written before any launch
        own = next(site.role for site in sites if access in site.accesses)
        others = [other for site in sites if site.role.clashes(own) for other in site.accesses]
    is_alike = all(other.buffer is access.buffer for other in others)
    sides = ([access], index), (others, index if is_alike else None)
    # The side whose index is unknown comes second, and otherwise the one that reads.
    return dependence_error(
        kernel, *sides[:: -1 if is_alike and isinstance(access, ir.Load) else 1]
    )


def _endless(kernel: str, loop: ir.Location, write: ir.Location) -> ValueError:
    waiting, writing = (
        f'in file "{at.file}", line {at.line}\n    {source_line(at).strip()}'
        for at in (loop, write)
    )
    return ValueError(
        f"The iterations of a parallel loop in kernel `{kernel}` depend on each other.\n"
        f"  One would wait for ever {waiting}\n  unless another wrote {writing}\n"
        "Iterations may run one after another, in any order. Loop with `range`."
    )


def spell_out_marks(block: ir.Block) -> ir.Block:
    def rule(copy: Rewriter, s: ir.Statement) -> Values | None:
        if not (isinstance(s, ir.Check) and isinstance(s.fault, _Conflict)):
            return None
        build, (is_idle, grain, number, first, *index) = copy.build, copy.values(s.saved)
        most = limits(s.fault.cells.type)[1] >> 2 * s.fault.width
        build.check(build.op("le", number, most), _TOO_MANY, ())
        mark = partial(_mark, build, s.fault, grain, number, first)
        (clashing,) = build.if_(is_idle, lambda: [ir.ZERO], lambda: [mark()])
        reported = reports.setdefault(s.fault, ir.Fault(s.fault.summary, s.fault.make))
        build.check(build.op("eq", clashing, 0), reported, [clashing, *index])
        return ()

    reports: dict[ir.Fault, ir.Fault] = {}
    has_marks = any(isinstance(check.fault, _Conflict) for check in ir.find(block, ir.Check))
    return Rewriter(rule=rule).run(block) if has_marks else block


def _mark(
    build: Builder, fault: _Conflict, grain: ir.Value, number: ir.Value, first: ir.Value
) -> ir.Value:
    """Add a mark to a grain's cell, and give the sites there that clash with it.

    The first look may be stale. If that shows the mark already, it was there before this access.
    """
    cells, width, op = fault.cells, fault.width, build.op
    cell, held = _entry(build, fault, grain) if fault.entries else grain, ir.Variable(I64)
    initial = build.cast(build.load(cells, cell), I64)
    with build.inside(Draft(repeats=True)) as head:
        is_empty = op("lt", op("shr", held, 2 * width), first)
        marks = op("select", is_empty, op("shl", number, 2 * width), held)
        is_first = op("eq", op("shr", marks, 2 * width), number)
        wanted = op("or", marks, op("select", is_first, fault.own, fault.own << width))
        is_due = op("ne", wanted, held)
        with build.inside(Draft()) as body:
            words = (build.cast(value, cells.type) for value in (held, wanted))
            found = build.cast(build.atomic("cas", cells, [cell], *words), I64)
            now = op("select", op("eq", found, held), wanted, found)
    (final,) = build.loop(None, [held], [initial], head.close([is_due]), body.close([now]))
    of_others, is_first = fault.rivals << width, op("eq", op("shr", final, 2 * width), number)
    return op("and", final, op("select", is_first, of_others, of_others | fault.rivals))


def _entry(build: Builder, fault: _Conflict, grain: ir.Value) -> ir.Value:
    """Find or claim a grain's cell in a hash table. The table is never more than half full."""
    cells, last, op = fault.cells, fault.entries - 1, build.op
    key = build.cast(op("add", grain, 1), cells.type)
    start = op("and", op("shr", op("mul", grain, _SCRAMBLER), 64 - last.bit_length()), last)
    carried = entry, is_due = ir.Variable(I64), ir.Variable(BOOL)
    with build.inside(Draft(repeats=True)) as body:
        found = build.atomic("cas", cells, [op("mul", entry, 2)], ir.constant(0, key.type), key)
        is_taken = op("and", op("ne", found, 0), op("ne", found, key))
        following = op("select", is_taken, op("and", op("add", entry, 1), last), entry)
    span = ir.Span(ir.Variable(I64), ir.ZERO, ir.constant(fault.entries), ir.ONE)
    head, yields = ir.Block((), (is_due,)), [following, is_taken]
    ends = build.loop(span, carried, [start, ir.TRUE], head, body.close(yields))
    return build.multiply_add(ends[0], 2, 1)
