"""The IR as text, for people who work on the compiler."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.types import short_name


def show(block: ir.Block) -> str:
    return "\n".join(_Printer().block(block))


class _Printer:
    def __init__(self) -> None:
        self.numbers: dict[ir.Value, int] = {}

    def name(self, value: ir.Value) -> str:
        if isinstance(value, ir.Constant):
            return repr(value.value)
        if isinstance(value, ir.Input):
            return f"{value.name}({', '.join(map(str, value.key))})"
        return f"%{self.numbers.setdefault(value, len(self.numbers))}"

    def names(self, values: Iterable[ir.Value]) -> str:
        return ", ".join(map(self.name, values))

    def typed(self, values: Iterable[ir.Value]) -> str:
        return ", ".join(f"{self.name(value)}: {short_name(value.type)}" for value in values)

    def block(self, block: ir.Block) -> Iterator[str]:
        for statement in block.statements:
            defined = self.typed(statement.defined)
            yield (f"{defined} = " if defined else "") + self.heading(statement)
            for number, inner in enumerate(statement.blocks):
                if number:
                    yield "else" if isinstance(statement, ir.If) else "do"
                yield from (f"    {line}" for line in self.block(inner))
        if block.yields:
            yield f"yield {self.names(block.yields)}"

    def heading(self, statement: ir.Statement) -> str:
        words = [type(statement).__name__.lower()] * (not isinstance(statement, ir.Op))
        operands = statement.operands
        if isinstance(statement, ir.Op | ir.Atomic | ir.Collective):
            words.append(statement.name)
        if isinstance(statement, ir.Access):
            words.append(f"{statement.buffer.name}[{self.names(statement.index)}]")
            operands = operands[len(statement.index) :]
        if isinstance(statement, ir.Declare):
            words.append(f"{statement.buffer.name}[{statement.buffer.size}]")
        if isinstance(statement, ir.Allocate):
            words.append(statement.buffer.name)
        if isinstance(statement, ir.Check):
            words.append(f"<{statement.fault.summary}>")
        if isinstance(statement, ir.Parallel) and statement.reductions:
            words.append(f"<{', '.join(statement.reductions)}>")
        if inside := ir.bound_inside(statement):
            words.append(f"({self.typed(inside)}) from")
        return " ".join([*words, self.names(operands)]).rstrip()
