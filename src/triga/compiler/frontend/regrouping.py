"""Where a statement is the wrong unit to translate in versions: see `choices`.

One that uses the array which its own call chooses, as `evolve(u, v)[0]` does, is too large, since
versions serve only for choices that were made before it. So its calls are made first. And one that
names an intermediate array is too small: its versions would meet before the next statement read
that array, which would then have to be stored. So the two are versioned together.
"""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any

from triga.compiler.frontend.liveness import Names, names_bound, names_read

# These evaluate all their parts, once, and in the order of their fields.
_STRICT = ast.Call, ast.keyword, ast.BinOp, ast.UnaryOp, ast.Subscript, ast.Attribute, ast.Tuple
_INERT = ast.Name, ast.Constant, ast.operator, ast.unaryop, ast.expr_context


def variable_of(call: ast.Call) -> str:
    return f"<call {id(call)}>"


def early_calls(statement: ast.stmt, evaluate: Callable[[ast.expr], Any]) -> Iterator[ast.Call]:
    """The calls that may be made before the rest of a statement, in order.

    That keeps Python's order as long as all that it would evaluate before such a call is a name, a
    constant or another such call.
    """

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


def joined(body: Sequence[ast.stmt], choices: Names) -> Sequence[ast.stmt]:
    """The first statements of a body, as far as they feed each other. `choices` are variables.

    A call joins only if it reads a choice, and so would be copied anyway, since it may be large.
    """
    count, bound = 1, set[str]()
    for position, statement in enumerate(body):
        match statement:
            case ast.Assign(targets=[ast.Name() | ast.Subscript()]) | ast.AugAssign():
                reads = names_read(statement)
            case _:
                break
        has_call = any(isinstance(node, ast.Call) for node in ast.walk(statement))
        if not reads & choices and (has_call or not reads & bound):
            break
        count = position + 1 if reads & bound else count
        bound |= names_bound([statement])
        if not bound:
            break
    return body[:count]
