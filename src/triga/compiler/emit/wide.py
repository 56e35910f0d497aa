"""Prints a GPU item's code, with each bundle of accesses as one load or store of a struct."""

from __future__ import annotations

from collections.abc import Sequence

from triga.compiler.analysis.bundles import Bundler, Plain
from triga.compiler.emit.scalar import Emitter, Unit
from triga.compiler.ir import nodes as ir


class WideEmitter(Emitter):
    def __init__(self, unit: Unit, block: ir.Block, bundler: Bundler) -> None:
        super().__init__(unit, block)
        self._bundler = bundler
        self._bundles: dict[ir.Statement, Sequence[Plain]] = {}
        self._passed: set[ir.Statement] = set()

    def block(self, block: ir.Block) -> None:
        for bundle in self._bundler.bundles(block):
            self._bundles |= dict.fromkeys(bundle, bundle)
        super().block(block)

    def statement(self, s: ir.Statement) -> None:
        if s not in self._bundles:
            super().statement(s)
            return
        assert isinstance(s, ir.Load | ir.Store)
        bundle = self._bundles[s]
        self._passed.add(s)
        count = sum(member in self._passed for member in bundle)
        if count != (1 if isinstance(s, ir.Load) else len(bundle)):
            return
        type, length = s.buffer.type, len(bundle)
        struct = self.use(
            "bundle", type, f"of{length}", COUNT=str(length), BYTES=str(length * type.itemsize)
        )
        pointer = f"{self.spelling.pointer.get(s.buffer.space, '')}{struct} *"
        start, name = f"&{self.element(s)} - {bundle.index(s)}".removesuffix(" - 0"), self.fresh()
        if isinstance(s, ir.Load):
            self.line(f"{struct} {name} = *(const {pointer})({start});")
            for n, member in enumerate(bundle):
                assert isinstance(member, ir.Load)
                self.names[member] = f"{name}.e[{n}]"
        else:
            values = ", ".join(self.text(member.operands[-1]) for member in bundle)
            self.line(f"{struct} {name} = {{{{{values}}}}};")
            self.line(f"*({pointer})({start}) = {name};")
