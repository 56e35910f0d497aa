"""Recognises updates such as `s = s + x` and `a[k] = max(a[k], x)` by their syntax."""

import ast
from collections import Counter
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
_ORDERINGS = ast.Lt | ast.LtE | ast.Gt | ast.GtE
_CALLS = (
    (min, "min"),
    (max, "max"),
    (np.minimum, "min"),
    (np.maximum, "max"),
    (np.fmin, "fmin"),
    (np.fmax, "fmax"),
)


class Updates:
    """Finds the updates in one function, before any of it is rewritten."""

    def __init__(self, definition: ast.AST, resolve: Resolve) -> None:
        self.resolve = resolve
        assignments = [node for node in ast.walk(definition) if isinstance(node, ast.Assign)]
        pairs = [pair for assignment in assignments for pair in _assigned_pairs(assignment)]
        mentions = Counter(node.id for node in ast.walk(definition) if isinstance(node, ast.Name))
        # A name that is assigned once and read once only passes a value along.
        self.temporaries = {
            target.id: value
            for target, value in pairs
            if isinstance(target, ast.Name) and mentions[target.id] == 2
        }
        # For the target of each update: the nodes from its value down to the old value.
        self.paths = {target: self._path(ast.unparse(target), value) for target, value in pairs}
        for node in ast.walk(definition):
            if extreme := _conditional_extreme(node):
                self.paths[extreme[0]] = list(extreme[1:])
        for target, value in pairs:
            if isinstance(target, ast.Subscript) and not self.paths[target]:
                self.paths[target] = _compared_before(target, value, definition)
            if isinstance(value, ast.Name) and not self.paths[target]:
                self.paths[target] = _gathered_in(value.id, target, definition)

    def _path(self, target: str, value: ast.expr, family: str | None = None) -> list[ast.expr]:
        if ast.unparse(value) == target:
            return [value] if family else []
        match value:
            case ast.Name(name) if name in self.temporaries:
                passed = self.temporaries.pop(name)  # It may be defined by itself.
                path = self._path(target, passed, family)
                self.temporaries[name] = passed
                return path
            case ast.IfExp(ast.Compare(left, _, [right]), yes, no) if not family:
                if _same_pair((left, right), (yes, no)):  # `x if x > best else best`
                    return [side for side in (left, right, yes, no) if ast.unparse(side) == target]
        if isinstance(value, ast.IfExp):
            sides = [
                [side] if ast.unparse(side) == target else self._path(target, side, family)
                for side in (value.body, value.orelse)
            ]
            return [*sides[0], *sides[1]] if all(sides) else []
        own_family, operands = self._operation(value)
        if own_family and family in (None, own_family):
            for operand in operands:
                if path := self._path(target, operand, own_family):
                    return [value, *path]
        return []

    def _operation(self, node: ast.expr) -> tuple[str | None, list[ast.expr]]:
        """An expression's family, and those of its operands that may hold the old value."""
        match node:
            case ast.BinOp(left, ast.Sub(), _):
                return "+", [left]
            case ast.BinOp(left, operator, right):
                return FAMILIES.get(type(operator)), [left, right]
            case ast.BoolOp(operator, values):
                return FAMILIES[type(operator)], values
            case ast.Call(function, arguments, []):
                called = self.resolve(function)
                return next((name for known, name in _CALLS if known is called), None), arguments
        return None, []

    def accumulators(self, loop: ast.For | ast.While) -> set[str]:
        """The variables that a loop assigns, and reads only in order to update them."""
        others = self._other_mentions(loop, lambda value: True)
        return set(assigned_names(loop.body)) - {name.id for name in others}

    def scanned(self, loop: ast.For) -> set[str]:
        """The variables that a loop assigns only by updating them. It may read them anywhere."""
        others = self._other_mentions(loop, lambda value: isinstance(value, ast.Call))
        return set(assigned_names(loop.body)) - set(assigned_names(others))

    def _other_mentions(
        self, loop: ast.For | ast.While, may_hide_update: Callable[[ast.expr], bool]
    ) -> list[ast.Name]:
        """The mentions of variables that are no part of their own updates."""
        parts = [loop.test if isinstance(loop, ast.While) else loop.target, *loop.body]
        nodes = [node for part in parts for node in ast.walk(part)]
        updating: set[ast.AST] = set()
        for node in nodes:
            match node:
                case ast.AugAssign(target, operator) if type(operator) in FAMILIES:
                    updating.add(target)
                case ast.Assign([target], ast.Constant(bool())):  # A flag is an `and` or an `or`.
                    updating.add(target)
                case ast.If() if isinstance(loop, ast.For):
                    updating.update(_conditional_extreme(node))
                case ast.Assign():
                    for targets, value in _assigned_pairs(node):
                        # A helper may hide the operator, so any use of the old value counts.
                        inner = [*ast.walk(value)] if may_hide_update(value) else []
                        for target in targets.elts if isinstance(targets, ast.Tuple) else [targets]:
                            uses = {n for n in inner if _same_name(n, target)}
                            if old := uses.union(self.paths.get(target, ())):
                                updating |= {target, *old}
        return [node for node in nodes if isinstance(node, ast.Name) and node not in updating]


def selected(loop: ast.For, outer_names: set[str]) -> set[str]:
    """The `best` and `where` of `if x > best: best, where = x, i`, however that is spelled.

    One is compared before it is assigned, and the others are never read.
    """
    assigned = {name: n for name, n in assigned_names(loop.body).items() if name in outer_names}
    keys = {
        name.id
        for test in ast.walk(loop)
        if isinstance(test, ast.Compare) and isinstance(test.ops[0], _ORDERINGS)
        for name in _names_read(test)
        if test.lineno <= assigned.get(name.id, 0)
    }
    return keys and keys | (set(assigned) - {name.id for name in _names_read(*loop.body)})


def _names_read(*nodes: ast.AST) -> Iterator[ast.Name]:
    every = (inner for node in nodes for inner in ast.walk(node))
    return (n for n in every if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load))


def _assigned_pairs(statement: ast.Assign) -> Iterator[tuple[ast.expr, ast.expr]]:
    """Each target with its value. `a, b = x, y` counts as two assignments."""
    value = statement.value
    for target in statement.targets:
        if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
            yield from zip(target.elts, value.elts, strict=False)
        else:
            yield target, value


def _conditional_extreme(node: ast.AST) -> tuple[ast.expr, ...]:
    """Both mentions of `best` in `if x > best: best = x`, the target first."""
    match node:
        case ast.If(test, [ast.Assign([target], value), *_], []):
            is_and = isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And)
            for part in ast.iter_child_nodes(test) if is_and else [test]:
                sides = [part.left, *part.comparators] if isinstance(part, ast.Compare) else []
                if _same_pair(sides, (target, value)):
                    return target, *(s for s in sides if ast.unparse(s) == ast.unparse(target))
    return ()


def _compared_before(target: ast.expr, value: ast.expr, definition: ast.AST) -> list[ast.expr]:
    """The `a[k]` of an earlier `if` that orders it against the `x` of `a[k] = x`, in any way."""
    for branch in ast.walk(definition):
        if isinstance(branch, ast.If) and branch.lineno <= target.lineno:
            for node in ast.walk(branch.test):
                match node:
                    case ast.Compare(left, [ast.Lt() | ast.LtE() | ast.Gt() | ast.GtE()], [right]):
                        if _same_pair((left, right), (target, value)):
                            return [left if ast.unparse(left) == ast.unparse(target) else right]
    return []


def _gathered_in(name: str, target: ast.expr, definition: ast.AST) -> list[ast.expr]:
    """The first `a[k]` in `t = a[k]; t += x; a[k] = t`, if `t` has no other use."""
    loads: list[ast.expr] = []
    families = []
    for node in ast.walk(definition):
        match node:
            case ast.Assign([ast.Name(assigned)], value) if assigned == name:
                loads += [value] * (ast.unparse(value) == ast.unparse(target))
            case ast.AugAssign(ast.Name(assigned), operator) if assigned == name:
                families.append(FAMILIES.get(type(operator)))
    mentions = sum(isinstance(n, ast.Name) and n.id == name for n in ast.walk(definition))
    is_update = len(set(families)) == 1 and all(families) and mentions == len(families) + 2
    return loads if is_update else []


def _same_name(first: ast.AST, second: ast.AST) -> bool:
    return isinstance(first, ast.Name) and isinstance(second, ast.Name) and first.id == second.id


def _same_pair(first: Iterable[ast.expr], second: Iterable[ast.expr]) -> bool:
    return set(map(ast.unparse, first)) == set(map(ast.unparse, second))


def assigned_names(nodes: Iterable[ast.AST]) -> dict[str, int]:
    """The variables that the nodes assign in their own scope, each with the first such line."""
    found: dict[str, int] = {}
    for node in nodes:
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            found.setdefault(node.id, node.lineno)
        elif not isinstance(node, ast.FunctionDef | ast.Lambda | ast.comprehension):
            found = assigned_names(ast.iter_child_nodes(node)) | found
    return found
