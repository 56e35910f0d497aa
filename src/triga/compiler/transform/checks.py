"""Takes out checks that are known not to matter."""

from __future__ import annotations

from collections.abc import Collection

from triga.compiler.analysis.overflow import masked_checks
from triga.compiler.analysis.ranges import Ranges
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.rewriter import Rewriter


def drop_masked_checks(block: ir.Block) -> ir.Block:
    return without_checks(block, masked_checks(block, Ranges()))


def without_checks(block: ir.Block, checks: Collection[ir.Check]) -> ir.Block:
    if not checks:
        return block
    return Rewriter(rule=lambda _, s: () if s in checks else None).run(block)
