"""Takes messages out of the versions of a statement, as `grid.exchange(u)` has after a swap.

Every version sends the same parcels, so only the packing need know which array it is. The host can
then send without asking a GPU which way it went, and the work that follows can overlap.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Values
from triga.compiler.ir.requests import Leg, legs_in
from triga.compiler.ir.rewriter import Rewriter
from triga.compiler.transform.prune import prune

Kinds = frozenset[tuple[Leg, object]]


def kinds_of_legs(body: ir.Block, inputs: Mapping[ir.Value, int]) -> Kinds:
    """Those of one kind do the same in this launch."""

    def kind(leg: Leg) -> object:
        parcels = [(each.array, *(int(inputs[n]) for n in each.shape)) for each in leg.parcels]
        return leg.route, leg.sending is None, *parcels

    return frozenset((leg, kind(leg)) for leg in legs_in(body))


def unswitched(body: ir.Block, kinds: Kinds) -> ir.Block:
    known: dict[object, object] = dict(kinds)

    def outline(piece: Sequence[ir.Statement]) -> object:
        """A leg stands for itself only if it is sure to run."""
        if isinstance(last := piece[-1], ir.Groups) and last.id in known:
            return known[last.id]
        return [region.at for region in ir.regions(ir.Block((last,)))][:1]

    def rule(copy: Rewriter, s: ir.Statement) -> Values | None:
        if not (isinstance(s, ir.If) and all(map(legs_in, s.blocks))):
            return None
        sides = [Rewriter(rule=rule).run(side) for side in s.blocks]
        (ours, our_rest), (theirs, their_rest) = map(_pieces, sides)
        if list(map(outline, ours)) != list(map(outline, theirs)):
            return None
        condition = copy.value(s.condition)
        for own, other in zip(ours, theirs, strict=True):
            is_leg = getattr(own[-1], "id", None) in known
            _either(copy, condition, own[: -is_leg or None], other[: -is_leg or None])
            if is_leg:
                copy.visit(own[-1])
        _either(copy, condition, our_rest, their_rest)
        pairs = zip(*(copy.values(side.yields) for side in sides), strict=True)
        return [copy.build.op("select", condition, *pair) for pair in pairs]

    return prune(Rewriter(rule=rule).run(body))


def _pieces(block: ir.Block) -> tuple[list[list[ir.Statement]], list[ir.Statement]]:
    """Each ends with a statement that holds a region. The rest comes after the last."""
    pieces: list[list[ir.Statement]] = [[]]
    for s in block.statements:
        pieces[-1].append(s)
        pieces += [[]] * ir.holds_region(s)
    return pieces[:-1], pieces[-1]


def _either(copy: Rewriter, condition: ir.Value, *sides: Sequence[ir.Statement]) -> None:
    """Operations never trap, so those that need nothing from a side go before the branch."""
    inner: list[list[ir.Statement]] = [[], []]
    inside: set[ir.Value] = set()
    for side, kept in zip(sides, inner, strict=True):
        for s in side:
            if isinstance(s, ir.Op) and inside.isdisjoint(s.args):
                copy.visit(s)
            else:
                kept.append(s)
                inside.update(s.defined)
    ours, theirs = (ir.Block(tuple(kept), sum((s.defined for s in kept), ())) for kept in inner)
    if any(inner):
        results = copy.build.if_(
            condition,
            lambda: [*copy.inline(ours), *[None] * len(theirs.yields)],
            lambda: [*[None] * len(ours.yields), *copy.inline(theirs)],
        )
        copy.bind((*ours.yields, *theirs.yields), results)
