"""Between the indices of a shape and flat positions in it."""

from __future__ import annotations

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Builder, Values


def ravel(build: Builder, indices: Values, counts: Values) -> ir.Value:
    """The flat position of some indices, the last running fastest."""
    position: ir.Value = ir.ZERO
    for index, count in zip(indices, counts, strict=True):
        position = build.multiply_add(position, count, index)
    return position


def unravel(
    build: Builder, position: ir.Value, counts: Values, division: str = "quot"
) -> list[ir.Value]:
    """The indices of a flat position, the last running fastest."""
    indices: list[ir.Value] = []
    for count in counts[:0:-1]:
        rest = build.op(division, position, count)
        indices.append(build.op("sub", position, build.op("mul", rest, count)))
        position = rest
    return [position, *indices[::-1]] if counts else []


def product(build: Builder, counts: Values) -> ir.Value:
    total: ir.Value = ir.ONE
    for count in counts:
        total = build.op("mul", total, count)
    return total
