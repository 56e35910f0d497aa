"""Which of a function's variables may still be read, at each of its statements.

Only those are merged where paths meet, so a name that is reused for something else never causes
a clash of types, and a temporary never looks like a dependence between iterations.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence
from typing import TypeAlias
from weakref import WeakKeyDictionary

from triga.compiler.frontend.source import Definition

Names: TypeAlias = frozenset[str]


def names_read(*nodes: ast.AST | None) -> Names:
    return frozenset(
        inner.id
        for node in nodes
        if node is not None
        for inner in ast.walk(node)
        if isinstance(inner, ast.Name) and isinstance(inner.ctx, ast.Load)
    )


def names_bound(nodes: Iterable[ast.AST]) -> set[str]:
    """The names that these nodes bind in their own scope."""
    names = set()
    for node in nodes:
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.FunctionDef):
            names.add(node.name)
        elif not isinstance(node, ast.Lambda | ast.comprehension):
            names |= names_bound(ast.iter_child_nodes(node))
    return names


def holds(node: ast.AST, *kinds: type[ast.stmt]) -> bool:
    """Whether a statement is, or holds, one of these kinds, leaving aside inner functions."""
    if isinstance(node, ast.FunctionDef):
        return False
    return isinstance(node, kinds) or any(
        holds(each, *kinds) for each in ast.iter_child_nodes(node)
    )


class Liveness:
    def __init__(self, definition: Definition) -> None:
        body = definition.body if isinstance(definition.body, list) else [definition.body]
        self.locals = names_bound(body)
        # An inner function may read a variable at any time.
        self.captured = names_read(
            *(inner for node in body for inner in ast.walk(node) if isinstance(inner, Definition))
        )
        self.during: dict[ast.stmt, Names] = {}
        self.after: dict[ast.stmt, Names] = {}
        self.across: dict[ast.stmt, Names] = {}  # from one turn of a loop to the next, or out of it
        if isinstance(definition, ast.FunctionDef):
            self._block(definition.body, frozenset(), frozenset())

    def _block(self, body: Sequence[ast.stmt], live: Names, at_jump: Names) -> Names:
        jumps_ahead = at_jump | self.captured
        for statement in reversed(body):
            # A path that jumped earlier joins this one here, and brings its values along.
            self.after[statement] = live | jumps_ahead
            live = self._statement(statement, live, at_jump)
            self.during[statement] = self.after[statement] | live | names_read(statement)
        return live

    def _statement(self, statement: ast.stmt, live: Names, at_jump: Names) -> Names:
        match statement:
            case ast.Assign(targets=targets):
                return live - names_bound(targets) | names_read(statement)
            case ast.AnnAssign(target=target, value=value) if value is not None:
                return live - names_bound([target]) | names_read(target, value)
            case ast.AugAssign(target=target):
                return live | names_bound([target]) | names_read(statement)
            case ast.Return() | ast.Raise():
                return names_read(statement)
            case ast.Break() | ast.Continue():
                return at_jump
            case ast.If(test=test, body=body, orelse=orelse):
                sides = self._block(body, live, at_jump) | self._block(orelse, live, at_jump)
                return sides | names_read(test)
            case ast.For() | ast.While():
                return self._loop(statement, live, at_jump)
            case ast.Try(body=body, handlers=handlers, orelse=orelse):
                wanted = (self._block(each.body, live, at_jump) for each in handlers)
                caught = names_read(*(each.type for each in handlers)).union(*wanted)
                rest = self._block(orelse, live, at_jump)
                return self._block(body, rest, at_jump | caught) | caught
            case ast.With(items=items, body=body):
                return self._block(body, live, at_jump) | names_read(*items)
        return live | names_read(statement)

    def _loop(self, loop: ast.For | ast.While, live: Names, at_jump: Names) -> Names:
        header = loop.target if isinstance(loop, ast.For) else loop.test
        rebound = names_bound([header]) if isinstance(loop, ast.For) else set()
        across = live | self._block(loop.orelse, live, at_jump) | names_read(header) | self.captured
        while not (needed := self._block(loop.body, across, across) - rebound) <= across:
            across |= needed
        self.across[loop] = across
        return across | names_read(loop.iter if isinstance(loop, ast.For) else None)


_analysed: WeakKeyDictionary[ast.AST, Liveness] = WeakKeyDictionary()


def liveness_of(definition: Definition) -> Liveness:
    if definition not in _analysed:
        _analysed[definition] = Liveness(definition)
    return _analysed[definition]
