"""Statements that use the array which one of their own calls chooses, as `evolve(u, v)[0]` does.

A statement is translated in versions only for choices that were made before it. So such a one is
split: its calls are made first, into hidden variables. That keeps Python's order as long as all
that Python would evaluate before a call is a name, a constant or another such call.
"""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable, Generator, Iterator
from typing import Any

# These evaluate all their parts, once, and in the order of their fields.
_STRICT = ast.Call, ast.keyword, ast.BinOp, ast.UnaryOp, ast.Subscript, ast.Attribute, ast.Tuple
_INERT = ast.Name, ast.Constant, ast.operator, ast.unaryop, ast.expr_context


def variable_of(call: ast.Call) -> str:
    return f"<call {id(call)}>"


def calls_of(statement: ast.stmt, evaluate: Callable[[ast.expr], Any]) -> Iterator[ast.Call]:
    """The calls that may be made before the rest of a statement, in order."""

    def is_module(node: ast.expr) -> bool:
        is_dotted = isinstance(node, ast.Attribute) and is_module(node.value)
        return (is_dotted or isinstance(node, ast.Name)) and inspect.ismodule(evaluate(node))

    def walk(node: ast.AST) -> Generator[ast.Call, None, bool]:
        """Says whether a later call may be moved in front of what is left of the node."""
        if isinstance(node, _INERT) or (isinstance(node, ast.Attribute) and is_module(node.value)):
            return True
        if isinstance(node, _STRICT):
            for part in ast.iter_child_nodes(node):
                if not (yield from walk(part)):
                    break
        if isinstance(node, ast.Call) and not (isinstance(statement, ast.Expr) and node is whole):
            yield node
            return True
        return False

    if any(isinstance(node, ast.NamedExpr) for node in ast.walk(statement)):
        return  # a call could change what an earlier name means
    match statement:
        case ast.Assign() | ast.Return() | ast.Expr() | ast.AugAssign(target=ast.Name()):
            if whole := statement.value:
                yield from walk(whole)
