"""Gives every access one flat address, in place of an index for each axis."""

from __future__ import annotations

from collections.abc import Sequence

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Values
from triga.compiler.ir.folding import is_op, known
from triga.compiler.ir.rewriter import Rewriter


def flatten_addresses(block: ir.Block, strides: Sequence[Sequence[int | None]]) -> ir.Block:
    """`strides` has those of each argument that are compiled in."""
    return _Flattener(strides).run(block)


class _Flattener(Rewriter):
    def __init__(self, strides: Sequence[Sequence[int | None]]) -> None:
        super().__init__()
        self.strides = strides

    def index(self, access: ir.Access) -> Values:
        positions, number = self.values(access.index), access.buffer.number
        if access.buffer.space != "argument":
            return positions
        # Constant parts are added last, where the compilers fold them into the instruction.
        address: ir.Value = ir.ZERO
        displacement = 0
        for axis, position in enumerate(positions):
            stride = self.strides[number][axis]
            if stride is not None and is_op(position, "add") and (shift := known(position.args[1])):
                position, displacement = position.args[0], displacement + shift * stride
            scale = ir.input_("stride", number, axis) if stride is None else stride
            address = self.build.op("add", address, self.build.op("mul", position, scale))
        return [self.build.op("add", address, displacement)]
