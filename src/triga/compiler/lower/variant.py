"""Applies what the analysis of a launch proved."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from triga.compiler.analysis.launch import Variant
from triga.compiler.analysis.transactions import Transaction
from triga.compiler.analysis.updates import Update
from triga.compiler.ir import nodes as ir
from triga.compiler.ir import operations
from triga.compiler.ir.builder import Values
from triga.compiler.ir.rewriter import Rewriter
from triga.compiler.ir.types import F16, F32, F64
from triga.compiler.lower.marks import Marker
from triga.compiler.lower.transactions import Attempt
from triga.compiler.signature import Target
from triga.compiler.transform.promote import promote


def fix_extents(block: ir.Block, extents: Mapping[tuple[int, ...], int]) -> ir.Block:
    """Compile in the lengths that the front end came to rely on, wherever else they are used."""
    rewriter = Rewriter()
    for key, length in extents.items():
        rewriter.mapping[ir.input_("extent", *key)] = ir.constant(length)
    return rewriter.run(block) if extents else block


def apply_variant(
    block: ir.Block, variant: Variant, updates: Mapping[ir.Store, Update], target: Target
) -> ir.Block:
    specialiser = _Specialiser(variant, updates, target)
    specialiser.marker.start()
    return promote(specialiser.run(block), only=specialiser.variables)


class _Specialiser(Rewriter):
    def __init__(
        self, variant: Variant, updates: Mapping[ir.Store, Update], target: Target
    ) -> None:
        super().__init__()
        self.variant, self.updates = variant, updates
        self.cheaper = dict(variant.cheaper)
        self.marker = Marker(self, variant.watches, target)
        self.put_off = {s: each for each in variant.transactions for s in each.statements}
        self.attempts: dict[ir.Statement, Attempt] = {}
        self.variables: set[ir.Buffer] = set()
        # A path through branches or loops is not copied. It starts from the identity instead.
        self.restarted: dict[ir.Value, str] = {}
        self.overwritten_at: dict[ir.Statement, list[tuple[ir.Value, ...]]] = defaultdict(list)
        for store, update in updates.items():
            if store in variant.atomic and update.name:
                if update.has_control_flow:
                    self.restarted |= dict.fromkeys([*update.loads, *update.path], update.name)
                for earlier in update.overwrites:
                    self.overwritten_at[earlier].append(update.loads[0].index)

    def inline(self, block: ir.Block) -> list[ir.Value]:
        for s in block.statements:
            if (transaction := self.put_off.get(s)) is None:
                self.visit(s)
            elif s is transaction.statements[-1]:
                self._transact(transaction)
        return self.values(block.yields)

    def _transact(self, transaction: Transaction) -> None:
        self.build.at = transaction.statements[-1].at
        attempt = Attempt(self.build, transaction)
        self.variables.update(attempt.variables)
        self.attempts |= dict.fromkeys(transaction.accesses, attempt)

        def statements() -> None:
            for s in transaction.statements:
                self.visit(s)

        attempt.repeat(statements)

    def rewrite(self, s: ir.Statement) -> Values:
        if isinstance(s, ir.Parallel):
            self.marker.enter(s)
        if isinstance(s, ir.Loop):
            s = self.marker.unless_waiting(s)
        if isinstance(s, ir.Load | ir.Store):
            self.marker.mark(s)
        if isinstance(s, ir.Load) and s in self.attempts:
            return [self.attempts[s].load(self.index(s))]
        if isinstance(s, ir.Store) and s in self.attempts:
            self.attempts[s].store(self.index(s), self.value(s.value))
            return ()
        if isinstance(s, ir.Check) and s not in self.variant.checks and s not in self.marker.added:
            return ()
        if isinstance(s, ir.Op) and s in self.cheaper:
            return [self.build.op(self.cheaper[s], *self.values(s.args))]
        if isinstance(s, ir.Load) and s in self.restarted:
            return [operations.identity(self.restarted[s], s.type)]
        if isinstance(s, ir.Op) and s in self.restarted and s.name in ("min", "max"):
            return [self.build.op(self.restarted[s], *self.values(s.args))]
        if isinstance(s, ir.Store):
            survives = self._survives(s)
            is_sure = survives is ir.TRUE
            return self._store(s) if is_sure else self.build.if_(survives, lambda: self._store(s))
        return super().rewrite(s)

    def _survives(self, store: ir.Store) -> ir.Value:
        """In `a[p], a[q] = a[p] + 1, a[q] + 1`, the first update is lost if p equals q."""
        build, survives = self.build, []
        for index in self.overwritten_at.get(store, ()):
            pairs = zip(self.values(store.index), self.values(index), strict=True)
            survives.append(build.op("not", build.all(build.op("eq", *pair) for pair in pairs)))
        return build.all(survives)

    def _store(self, store: ir.Store) -> Values:
        if store not in self.variant.atomic:
            return super().rewrite(store)
        update = self.updates[store]
        assert update.name is not None
        as_written = update.has_control_flow or not update.path
        change = self.value(store.value) if as_written else self._change(store.value, update)
        self.build.atomic(update.name, store.buffer, self.index(store), change)
        return ()

    def _change(self, value: ir.Value, update: Update) -> ir.Value:
        """What an update would store, had the element held the identity of its operation."""
        assert update.name is not None
        if value in update.loads:
            return operations.identity(update.name, value.type)
        assert isinstance(value, ir.Op)
        args = self.values(value.args)
        for position in update.path[value]:
            args[position] = self._change(value.args[position], update)
        name = update.name if value.name in ("min", "max") else value.name
        return self.build.op(name, *args, type=value.type)


def narrow_scalars(block: ir.Block) -> ir.Block:
    """Have the host round a Python float that is used as a narrower one, if there is no float64."""

    def narrow(_: Rewriter, s: ir.Statement) -> Values | None:
        match s:
            case ir.Op(name="cast", args=[ir.Input() as given]) if s.type in (F16, F32):
                if given.type == F64:
                    return [ir.input_(given.name, *given.key, type=s.type)]
        return None

    return Rewriter(rule=narrow).run(block)
