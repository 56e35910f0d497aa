"""Rechecks scopes, types and nesting between passes, to catch a fault where it is made."""

from __future__ import annotations

from collections.abc import Sequence

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.operations import OPERATIONS
from triga.compiler.ir.types import BOOL, I64, Type


class InvalidIRError(AssertionError):
    """The compiler is at fault, not the kernel."""


def verify(block: ir.Block) -> None:
    _verify_block(block, set())
    regions = ir.find(block, ir.Parallel, ir.Groups)
    if len({region.id for region in regions}) < len(regions):
        raise InvalidIRError("two regions have one identity")
    # Regions stand in serial branches and loops, and parallel loops in each other too.
    for owner in regions:
        for s in ir.find(owner.body, ir.Parallel, ir.Groups):
            if isinstance(owner, ir.Groups) or isinstance(s, ir.Groups):
                kinds = f"{type(s).__name__} from {s.at} inside {type(owner).__name__}"
                raise InvalidIRError(f"no schedule knows the nesting of {kinds}")


def _verify_block(block: ir.Block, outer: set[ir.Value]) -> set[ir.Value]:
    visible = set(outer)
    for statement in block.statements:
        _require_visible(statement.operands, visible)
        if not _is_well_typed(statement):
            raise InvalidIRError(f"ill-typed {type(statement).__name__} from {statement.at}")
        if statement.blocks:
            scope = visible | set(ir.bound_inside(statement))
            for inner in statement.blocks:
                left = _verify_block(inner, scope)
                scope = left if isinstance(statement, ir.Loop) else scope
        visible.update(statement.defined)
    _require_visible(block.yields, visible)
    return visible


def _require_visible(values: Sequence[ir.Value], visible: set[ir.Value]) -> None:
    for value in values:
        if value not in visible and not isinstance(value, ir.Constant | ir.Input):
            origin = getattr(value, "at", None)
            raise InvalidIRError(f"{type(value).__name__} from {origin} is used out of its scope")


def _types(values: Sequence[ir.Value]) -> list[Type]:
    return [value.type for value in values]


def _is_well_typed(statement: ir.Statement) -> bool:
    if isinstance(statement, ir.Access) and any(i.type != I64 for i in statement.index):
        return False
    match statement:
        case ir.Op():
            return _is_well_typed_op(statement)
        case ir.Store():
            return statement.value.type == statement.buffer.type
        case ir.Atomic():
            return set(_types(statement.args)) == {statement.buffer.type}
        case ir.Check():
            return statement.condition.type == BOOL
        case ir.If():
            sides = statement.then.yields, statement.otherwise.yields
            agree = all(_types(side) == _types(statement.results) for side in sides)
            return agree and statement.condition.type == BOOL
        case ir.Loop() | ir.Parallel():
            if isinstance(statement, ir.Loop) and _types(statement.head.yields) != [BOOL]:
                return False
            if statement.reductions and len(statement.reductions) != len(statement.carried):
                return False
            stages = statement.initial, statement.body.yields, statement.results
            return all(_types(stage) == _types(statement.carried) for stage in stages)
    return True


def _is_well_typed_op(op: ir.Op) -> bool:
    if (operation := OPERATIONS.get(op.name)) is None or operation.arity != len(op.args):
        return False
    return operation.types.allows(_types(op.args), op.type)
