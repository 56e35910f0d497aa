"""Takes out checks that are known not to matter."""

from __future__ import annotations

from collections.abc import Collection

from triga.compiler.analysis.overflow import masked_checks
from triga.compiler.analysis.ranges import Ranges
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Values
from triga.compiler.ir.rewriter import Rewriter


def drop_masked_checks(block: ir.Block) -> ir.Block:
    return without_checks(block, masked_checks(block, Ranges()))


def without_checks(block: ir.Block, checks: Collection[ir.Check]) -> ir.Block:
    return _Dropper(checks).run(block) if checks else block


class _Dropper(Rewriter):
    def __init__(self, checks: Collection[ir.Check]) -> None:
        super().__init__()
        self.checks = checks

    def rewrite(self, s: ir.Statement) -> Values:
        return () if s in self.checks else super().rewrite(s)
