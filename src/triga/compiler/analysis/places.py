"""Which values of one iteration are sure to be equal, and so which accesses reach one element."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from triga.compiler.analysis.guards import Implications
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.affine import constant_difference

_DEEPEST = 64


class Places:
    """It takes an array that the block does not write to stay as it is."""

    def __init__(self, block: ir.Block, implications: Implications) -> None:
        self._written = {write.buffer for write in ir.find(block, ir.Store, ir.Atomic)}
        self._choices = implications.choices
        self._numbers: dict[object, object] = {}

    def of(self, access: ir.Access) -> Hashable:
        return access.buffer, *map(self.number, access.index)

    def number(self, value: ir.Value, depth: int = 0) -> object:
        """The same for values that are sure to be equal, such as two loads of one index array."""
        if value not in self._numbers:
            what, operands = self._recipe(value) if depth < _DEEPEST else (value, ())
            key = what, value.type, *(self.number(operand, depth + 1) for operand in operands)
            self._numbers[value] = self._numbers.setdefault(key, value)
        return self._numbers[value]

    def sources(self, accesses: Sequence[ir.Access]) -> list[ir.Value]:
        """The indices of some accesses, and all the values that those follow from."""
        pending, seen = [value for s in accesses for value in s.index], dict[ir.Value, None]()
        while pending:
            if (value := pending.pop()) not in seen:
                seen[value] = None
                pending += self._recipe(value)[1]
        return list(seen)

    def follows(self, value: ir.Value) -> bool:
        """Whether it is decided by other values."""
        return self._recipe(value)[0] is not value

    def _recipe(self, value: ir.Value) -> tuple[object, Sequence[ir.Value]]:
        if isinstance(value, ir.Op):
            return value.name, value.args
        if isinstance(value, ir.Load) and value.buffer not in self._written:
            return value.buffer, value.index
        if value in self._choices:
            return "select", self._choices[value]
        return value, ()


def differ(a: ir.Access, b: ir.Access) -> bool:
    """Whether they are to different elements of one array, as `a[k]` and `a[k + 1]` are."""
    return a.buffer is b.buffer and any(map(constant_difference, a.index, b.index))
