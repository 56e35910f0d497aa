"""Recognises a parallel loop that multiplies matrices, whatever else it does with each element."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from triga.compiler.analysis.effects import Effects
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.affine import summands
from triga.compiler.ir.builder import Builder, Values
from triga.compiler.ir.folding import is_op
from triga.compiler.ir.requests import strides_of
from triga.compiler.ir.rewriter import Rewriter
from triga.compiler.transform.prune import prune
from triga.compiler.transform.reductions import has_terms
from triga.compiler.transform.turns import is_counted


class Product(NamedTuple):
    """Each iteration sums `scales * left * right` over its `sums`, and makes one store.

    If it reads the element that it stores, it is an update, and `path` leads from the sum to the
    stored value by operations that are linear. Otherwise `path` is None.
    """

    loop: ir.Parallel
    sums: Sequence[ir.Loop]  # each inside the one before
    left: ir.Load
    right: ir.Load
    scales: Sequence[ir.Value]
    store: ir.Store
    path: Sequence[ir.Op] | None
    varying: Collection[ir.Value]
    needs_terms: bool  # since with none, the loop as it was written leaves its element alone

    @property
    def spans(self) -> list[ir.Span]:
        return [each.span for each in self.sums if each.span]

    @property
    def counters(self) -> list[ir.Variable]:
        return [*self.loop.counters, *(span.counter for span in self.spans)]

    @property
    def accesses(self) -> tuple[ir.Access, ...]:
        return self.store, self.left, self.right

    def follows_from_counters(self, value: ir.Value) -> bool:
        return ir.is_invariant(value, {*self.varying} - {*self.counters})

    def counts(self, copy: Rewriter) -> list[ir.Value]:
        """One for each counter."""
        ends = ([copy.recompute(end, self.varying) for end in s[1:3]] for s in self.spans)
        op = copy.build.op
        return [*self.loop.counts, *(op("sub", op("max", a, b), a) for a, b in ends)]

    def stride(self, copy: Rewriter, access: ir.Access, counter: ir.Value) -> ir.Value:
        """How far an access moves in memory at each step of a counter."""
        total: ir.Value = ir.ZERO
        strides = strides_of(access.buffer, len(access.index))
        for index, stride in zip(access.index, strides, strict=True):
            total = copy.build.multiply_add(self._slope(copy, index, counter), stride, total)
        return total

    def _slope(self, copy: Rewriter, index: ir.Value, counter: ir.Value) -> ir.Value:
        total: ir.Value = ir.ONE if index is counter else ir.ZERO
        for part, weight in _terms(index, self.varying) or ():
            factor = weight if isinstance(weight, int) else copy.recompute(weight, self.varying)
            total = copy.build.multiply_add(self._slope(copy, part, counter), factor, total)
        return total

    def is_affine(self, index: ir.Value) -> bool:
        if index in self.counters or ir.is_invariant(index, self.varying):
            return True
        terms = _terms(index, self.varying)
        return bool(terms) and all(self.is_affine(part) for part, _ in terms)


def _terms(
    index: ir.Value, varying: Collection[ir.Value]
) -> Sequence[tuple[ir.Value, ir.Value | int]]:
    """Its summands, where a weight may be any value that is the same throughout the loop."""
    if ir.is_invariant(index, varying):
        return []
    if is_op(index, "mul"):
        pairs = (index.args[0], index.args[1]), (index.args[1], index.args[0])
        return [pair for pair in pairs if ir.is_invariant(pair[1], varying)]
    return summands(index)


def find_product(written: ir.Parallel, aliased: Collection[int]) -> Product | None:
    """The loop's inner loops must be serial ones."""
    if written.carried or not (loop := _with_one_store(written)):
        return None
    varying, sums = ir.varying_in(loop), ir.find(loop.body, ir.Loop)
    stores, kinds = ir.find(loop.body, ir.Store), ir.Op | ir.Load | ir.Check | ir.Loop | ir.Store
    if not sums or len(stores) != 1 or stores[0] not in loop.body.statements:
        return None
    if not all(isinstance(s, kinds) for s in ir.walk(loop.body)) or not _are_one_sum(sums, varying):
        return None
    (store,), (total,), (carried,) = stores, sums[-1].body.yields, sums[-1].carried
    if not (is_op(total, "add", "sub") and carried in total.args[: 1 + (total.name == "add")]):
        return None
    factors = _factors(total.args[total.args[0] is carried], varying)
    factors += [ir.constant(-1, total.type)] * (total.name == "sub")
    loads = [each for each in factors if isinstance(each, ir.Load) and each in varying]
    scales = [each for each in factors if ir.is_invariant(each, varying)]
    if len(loads) != 2 or len(scales) + 2 != len(factors):
        return None

    effects, path = Effects(loop.body, aliased), None
    if any(s.buffer is store.buffer for s in ir.find(sums[0].body, ir.Load)):
        return None
    if own := [s for s in ir.find(loop.body, ir.Load) if s.buffer is store.buffer]:
        path = _linear_path(loop.body, sums[0].results[0], store, varying)
        if path is None or any(load.index != store.index for load in own):
            return None
    needs_terms = bool(ir.find(written.body, ir.If))
    found = Product(loop, sums, loads[0], loads[1], scales, store, path, varying, needs_terms)
    inner_checks = ir.find(sums[0].body, ir.Check)
    is_plain = (
        all(s.buffer.space == "argument" and s.buffer.type == total.type for s in found.accesses)
        and all(found.is_affine(index) for s in found.accesses for index in s.index)
        and all(effects.is_read_only(load.buffer) for load in loads)
        and not effects.is_aliased(store.buffer)
        and all(check.fault.implicit for check in ir.find(loop.body, ir.Check))
        and all(found.follows_from_counters(v) for check in inner_checks for v in check.operands)
    )
    return found if is_plain and total.type.char in "fdFD" else None


def _with_one_store(loop: ir.Parallel) -> ir.Parallel | None:
    """If it changes only one element, the loop with that in a variable until the end.

    `holding.py` adds a sum to an element only if it had terms, and perhaps atomically. This adds
    it plainly, which is the same if the sum has terms and each iteration has its own element.
    """
    statements: list[ir.Statement] = []
    for s in loop.body.statements:
        is_held = isinstance(s, ir.If) and _adds_any_terms(s)
        statements += s.blocks[0].statements if is_held else [s]
    writes = [s for s in statements if isinstance(s, ir.Store | ir.Atomic)]
    if len({(s.buffer, s.index) for s in writes}) != 1:
        return None
    latest: list[ir.Value] = []

    def rule(copy: Rewriter, s: ir.Statement) -> Values | None:
        if not isinstance(s, ir.Access) or (s.buffer, s.index) != element or s not in statements:
            return None
        if isinstance(s, ir.Store):
            latest.append(copy.value(s.value))
            return ()
        old = latest[-1] if latest else copy.build.load(s.buffer, *copy.index(s))
        if isinstance(s, ir.Atomic):
            latest.append(copy.build.op("add", old, copy.value(s.args[0])))
        return [old]

    if any(isinstance(s, ir.Atomic) and s.name != "add" for s in writes):
        return None
    element, copy = (writes[0].buffer, writes[0].index), Rewriter(rule=rule)
    copy.inline(ir.Block(tuple(statements)))
    copy.build.emit(ir.Store(element[0], (*copy.index(writes[0]),), latest[-1], at=writes[-1].at))
    return replace(loop, body=prune(copy.build.draft.close()))


def _adds_any_terms(branch: ir.If) -> bool:
    match branch.then.statements:
        case [ir.Atomic(name="add", args=(total,))]:
            pass
        case [ir.Load() as old, ir.Op(name="add", args=args) as new, ir.Store() as store] if (
            old in args and (old.buffer, old.index, new) == (store.buffer, store.index, store.value)
        ):
            total = args[args[0] is old]
        case _:
            return False
    is_plain = not (branch.results or branch.otherwise.statements)
    return is_plain and _are_alike(branch.condition, has_terms(Builder(branch.at), "add", total))


def _are_alike(a: ir.Value, b: ir.Value) -> bool:
    if a is b or not (isinstance(a, ir.Op) and isinstance(b, ir.Op)):
        return a is b
    return (a.name, a.type) == (b.name, b.type) and all(map(_are_alike, a.args, b.args))


def _are_one_sum(sums: Sequence[ir.Loop], varying: Collection[ir.Value]) -> bool:
    """Whether they are a rectangular nest, which hands one value inwards and back."""
    for outer, inner in zip(sums, [*sums[1:], None], strict=True):
        span = outer.span
        if not span or span.step is not ir.ONE or len(outer.carried) != 1:
            return False
        if not is_counted(outer):
            return False
        if not all(ir.is_invariant(end, varying) for end in span[1:]):
            return False
        if inner and (inner.initial, inner.results) != (outer.carried, outer.body.yields):
            return False
    return True


def _factors(term: ir.Value, varying: Collection[ir.Value]) -> list[ir.Value]:
    if is_op(term, "neg"):
        return [ir.constant(-1, term.type), *_factors(term.args[0], varying)]
    if is_op(term, "mul") and not ir.is_invariant(term, varying):
        return [factor for arg in term.args for factor in _factors(arg, varying)]
    return [term]


def _linear_path(
    body: ir.Block, total: ir.Value, store: ir.Store, varying: Collection[ir.Value]
) -> list[ir.Op] | None:
    uses, path = Counter(ir.uses(body)), []
    while uses[total] == 1 and total is not store.value:
        user = next((op for op in ir.find(body, ir.Op) if total in op.args), None)
        if not (user and user.name in ("add", "sub", "neg", "mul")):
            return None
        if user.name == "mul" and not ir.is_invariant(user.args[user.args[0] is total], varying):
            return None
        path.append(total := user)
    return path if uses[total] == 1 else None
