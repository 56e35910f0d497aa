"""Recognises updates such as `s = s + x` and `a[k] = max(a[k], x)` by their syntax."""

import ast
from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

import numpy as np

Resolve: TypeAlias = Callable[[ast.expr], object]

# Operators of one family can be applied to an accumulator in any order.
FAMILIES: dict[type[ast.AST], str] = {
    ast.Add: "+",
    ast.Sub: "+",
    ast.Mult: "*",
    ast.BitAnd: "&",
    ast.BitOr: "|",
    ast.BitXor: "^",
    ast.And: "and",
    ast.Or: "or",
}
_CALLS = ((min, "min"), (max, "max"), (np.minimum, "min"), (np.maximum, "max"))


def assigned_pairs(statement: ast.Assign) -> Iterator[tuple[ast.expr, ast.expr]]:
    """Each target with its value. `a, b = x, y` counts as two assignments."""
    value = statement.value
    for target in statement.targets:
        if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
            yield from zip(target.elts, value.elts, strict=False)
        else:
            yield target, value


def update_path(
    target: ast.expr, value: ast.expr, resolve: Resolve, family: str | None = None
) -> list[ast.expr]:
    """The nodes from `value` down to its use of `target`, or none if this is not an update."""
    if family and ast.unparse(value) == ast.unparse(target):
        return [value]
    own_family, operands = _operation(value, resolve)
    if own_family and family in (None, own_family):
        for operand in operands:
            if path := update_path(target, operand, resolve, own_family):
                return [value, *path]
    return []


def _operation(node: ast.expr, resolve: Resolve) -> tuple[str | None, list[ast.expr]]:
    """An expression's family, and those of its operands that may hold the accumulator."""
    match node:
        case ast.BinOp(left, ast.Sub(), _):
            return "+", [left]
        case ast.BinOp(left, operator, right):
            return FAMILIES.get(type(operator)), [left, right]
        case ast.BoolOp(operator, values):
            return FAMILIES[type(operator)], values
        case ast.Call(function, arguments, []):
            called = resolve(function)
            return next((name for known, name in _CALLS if known is called), None), arguments
    return None, []


def assigned_names(nodes: Iterable[ast.AST]) -> dict[str, int]:
    """The variables that the nodes assign in their own scope, each with the first such line."""
    found: dict[str, int] = {}
    for node in nodes:
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            found.setdefault(node.id, node.lineno)
        elif not isinstance(node, ast.FunctionDef | ast.Lambda | ast.comprehension):
            found = assigned_names(ast.iter_child_nodes(node)) | found
    return found


def accumulators(loop: ast.For | ast.While) -> set[str]:
    """The variables that a loop assigns and reads only in order to update them."""
    updated: set[str] = set()
    otherwise_used: set[str] = set()

    def visit(node: ast.AST, updating: set[str]) -> None:
        if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            (updated if type(node.op) in FAMILIES else otherwise_used).add(node.target.id)
            visit(node.value, set())
            return
        if isinstance(node, ast.If) and isinstance(loop, ast.For) and _keeps_extreme(node):
            updating = set(assigned_names(node.body[:1]))
        elif isinstance(node, ast.Assign):
            updating = updating | (set(assigned_names(node.targets)) & _names_in(node.value))
            updated.update(updating)
        if isinstance(node, ast.Name) and node.id not in updating:
            otherwise_used.add(node.id)
        for child in ast.iter_child_nodes(node):
            visit(child, updating)

    for part in [loop.test if isinstance(loop, ast.While) else loop.target, *loop.body]:
        visit(part, set())
    return updated - otherwise_used


def _keeps_extreme(node: ast.If) -> bool:
    """Whether this is `if x > best: best = x`, or the like."""
    match node:
        case ast.If(ast.Compare(left, _, [right]), [ast.Assign([target], value), *_], []):
            return {*map(ast.unparse, (left, right))} == {*map(ast.unparse, (target, value))}
    return False


def _names_in(node: ast.AST) -> set[str]:
    return {child.id for child in ast.walk(node) if isinstance(child, ast.Name)}
