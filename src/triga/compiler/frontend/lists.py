"""Lets a function change a list, or a dict, that only one of its names can reach.

The front end has no values that change, so the function's syntax tree is rewritten to make a new
list and bind the name to that:

    keys[axis] = k      becomes     keys = with_item(k, keys, axis)

Python's answer differs only if the old list can still be reached in another way. So a name *owns*
its list from where it is bound to a new one until it is used in any way that could keep a
reference. A change to a list that is not owned is left as it is, and is then refused.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from typing import Any

from triga.compiler.frontend.containers import LIST_METHODS, added_to, with_item


def rebind_lists(function: ast.FunctionDef) -> None:
    """In place, and in the functions that it defines too."""
    for scope in ast.walk(function):
        if isinstance(scope, ast.FunctionDef):
            inner = [n for n in _nodes(scope.body) if isinstance(n, ast.FunctionDef | ast.Lambda)]
            captured = {node.id for node in _nodes(inner) if isinstance(node, ast.Name)}
            _rewrite(scope.body, set(), captured)


def _rewrite(body: list[ast.stmt], owned: set[str], captured: set[str]) -> set[str]:
    """Gives the names that own their lists after these statements."""
    rewritten: list[ast.stmt] = []
    for statement in body:
        before, owned = owned, owned - _given_away(statement) if owned else owned
        match statement:
            case ast.If():
                entry = before - _given_away(statement.test)
                sides = [_rewrite(s, entry, captured) for s in (statement.body, statement.orelse)]
                owned = sides[0] & sides[1]
            case ast.For() | ast.While() | ast.With():
                # What any turn gives away is lost to all of them.
                _rewrite(statement.body, owned, captured)
            case ast.Assign(targets=[target], value=value):
                owned = owned | (_new_owners(target, value) - captured)
        rewritten += _rebinding(statement, owned) or [statement]
    body[:] = rewritten
    return owned


def _new_owners(target: ast.expr, value: ast.expr) -> set[str]:
    match target, value:
        case ast.Name(id=name), _ if _is_new_list(value):
            return {name}
        case ast.Tuple(elts=targets), ast.Tuple(elts=values):
            names = [each.id for each in targets if isinstance(each, ast.Name)]
            is_spread = any(isinstance(each, ast.Starred) for each in values)
            if len(set(names)) == len(targets) == len(values) and not is_spread:
                return {
                    name for name, each in zip(names, values, strict=True) if _is_new_list(each)
                }
    return set()


def _is_new_list(node: ast.expr) -> bool:
    match node:
        case ast.List() | ast.ListComp() | ast.Dict() | ast.Call(func=ast.Name(id="list" | "dict")):
            return True
        case ast.BinOp(op=ast.Add() | ast.Mult()):
            return _is_new_list(node.left) or _is_new_list(node.right)
    return False


def _given_away(code: ast.AST) -> set[str]:
    """The names that this code binds anew, or uses as more than a source of items."""
    harmless: set[ast.AST] = set()
    used_up: set[ast.AST] = set()  # so that a view of a dict can show no later change
    for node in ast.walk(code):  # which reaches a node before its parts
        used_up.update(_used_up_by(node))
        match node:
            case ast.Subscript() | ast.Starred(ctx=ast.Load()):
                harmless.add(node.value)
            case ast.Return():  # after which nothing changes
                harmless.update(ast.walk(node))
            case ast.AugAssign(op=ast.Add()):
                harmless.add(node.target)
            case ast.Compare(ops=[ast.In() | ast.NotIn()]):
                harmless.update(node.comparators)
            case ast.If() | ast.While() | ast.IfExp():
                harmless.add(node.test)
            case ast.UnaryOp(op=ast.Not()):
                harmless.add(node.operand)
            case ast.Call(func=ast.Name(id="len" | "list" | "tuple" | "sum" | "min" | "max")):
                harmless.update(node.args[:1] if len(node.args) == 1 else ())
            case ast.Call(func=ast.Attribute(value=ast.Name(id="np" | "numpy"))):
                harmless.update(node.args)
            case ast.Call(func=ast.Attribute(value=owner, attr=method)):
                if method not in ("keys", "values", "items") or node in used_up:
                    harmless.add(owner)
    return {n.id for n in ast.walk(code) if isinstance(n, ast.Name) and n not in harmless}


def _used_up_by(node: ast.AST) -> Sequence[ast.AST]:
    """The iterables that this reads to the end, with no change to an item that is yet to come."""
    match node:
        case ast.Call(func=ast.Name(id="len" | "list" | "tuple" | "dict" | "sum" | "min" | "max")):
            return node.args
        case ast.comprehension(iter=items):
            return [items]
        case ast.For(iter=ast.Call(func=ast.Attribute(value=owner, attr=method)) as items):
            is_pair = method == "items" and isinstance(node.target, ast.Tuple)
            key = getattr(node.target, "elts", [node.target])[0]
            stores = [n for n in _nodes(node.body) if isinstance(getattr(n, "ctx", 0), ast.Store)]
            written = {ast.unparse(n) for n in stores}
            name = ast.unparse(owner)
            if (is_pair or method == "keys") and ast.unparse(key) not in written:
                written.discard(f"{name}[{ast.unparse(key)}]")
            return [] if any(each.startswith(f"{name}[") for each in written) else [items]
    return []


def _rebinding(statement: ast.stmt, owned: set[str]) -> list[ast.stmt]:
    def bind(name: str, function: Any, *args: ast.expr) -> ast.stmt:
        return ast.Assign(
            [ast.Name(name, ast.Store())], ast.Call(ast.Constant(function), [*args], [])
        )

    new: list[ast.stmt] = []
    match statement:
        case ast.Expr(ast.Call(ast.Attribute(ast.Name(name) as items, method), args, [])):
            if name in owned and method in LIST_METHODS:
                new = [bind(name, LIST_METHODS[method], items, *args)]
        case ast.AugAssign(ast.Name(name), ast.Add(), value) if name in owned:
            new = [bind(name, added_to, ast.Name(name, ast.Load()), value)]
        case ast.Assign([ast.Subscript(ast.Name(name) as items, key)], value):
            if name in owned and _is_simple(key):
                new = [bind(name, with_item, value, items, key)]
        case ast.AugAssign(ast.Subscript(ast.Name(name) as items, key), operator, value):
            if name in owned and _is_simple(key):
                item = f"{name}[...]"  # through a variable, so that an array is updated in place
                new = [
                    ast.Assign(
                        [ast.Name(item, ast.Store())], ast.Subscript(items, key, ast.Load())
                    ),
                    ast.AugAssign(ast.Name(item, ast.Store()), operator, value),
                    bind(name, with_item, ast.Name(item, ast.Load()), items, key),
                ]
    for node in _nodes(new):
        if not hasattr(node, "lineno"):
            ast.copy_location(node, statement)
    return new


def _is_simple(key: ast.expr) -> bool:
    """One position, which may be worked out twice."""
    others = ast.Slice | ast.Tuple | ast.Call | ast.NamedExpr
    return not any(isinstance(node, others) for node in ast.walk(key))


def _nodes(trees: Sequence[ast.AST]) -> Iterator[ast.AST]:
    return (node for tree in trees for node in ast.walk(tree))
