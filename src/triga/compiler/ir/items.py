"""How the items of a group are numbered."""

from __future__ import annotations

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Builder
from triga.compiler.signature import Triple

SUBGROUP = 32


def local_id(size: Triple, dimension: int) -> ir.Value:
    return ir.input_("local_id", dimension) if size[dimension] > 1 else ir.ZERO


def flat_id(build: Builder, size: Triple) -> ir.Value:
    """The item's number in its group, with dimension 0 fastest."""
    row = build.multiply_add(local_id(size, 2), size[1], local_id(size, 1))
    return build.multiply_add(row, size[0], local_id(size, 0))
