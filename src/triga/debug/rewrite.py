"""Recompiles a function with hooks around whatever may differ from plain Python.

    a[i] = f(x) / n     becomes     hook0(a)[i] = hook2(hook1(f)(x), n)

Each hook is a function of `hooks`, bound to the facts about its place in the source. Statements
keep their lines, variables their names and calls their frames, so a debugger sees nothing odd.
"""

import ast
import builtins
import contextlib
import functools
from collections.abc import Callable, Iterable
from types import CodeType, FunctionType
from typing import Any

from triga import language
from triga.debug import calls, hooks, source, updates
from triga.debug.indexing import from_end
from triga.debug.source import Line
from triga.errors import CompileError

_codes: dict[tuple[str, CodeType], tuple[CodeType, list[object]]] = {}


def rewrite(function: FunctionType) -> FunctionType:
    """The same function with its hooks in. The functions that it calls follow when called."""
    code = function.__code__
    if source.is_rewritten(code):
        return function
    key = code.co_filename, code  # Equal code objects may come from different files.
    if key not in _codes:
        definition = source.definition_of(function)
        rewriter = _Rewriter(function, definition)
        rewriter.visit(definition)
        _codes[key] = source.compile_like(code, definition), rewriter.hooks
    return source.with_code(function, *_codes[key])


class _Rewriter(ast.NodeTransformer):
    def __init__(self, function: FunctionType, definition: source.Definition) -> None:
        self.function = function
        self.hooks: list[object] = []
        self.updates = updates.Updates(definition, self.resolve)
        self.in_updates: dict[ast.AST, ast.expr] = {}  # Each node of an update, and its target.
        self.mark_updates(definition, lambda target: isinstance(target, ast.Subscript))
        self.outer_names: set[str] = set()  # Assigned so far, but not in a closed parallel loop.
        self.carried_names: set[str] = set()  # Assigned there and in a parallel loop too.
        self.reduced_names: set[str] = set()  # By the parallel loops around this place.

    def mark_updates(self, within: ast.AST, is_shared: Callable[[ast.expr], bool]) -> None:
        for node in ast.walk(within):
            if isinstance(node, ast.expr) and self.updates.paths.get(node) and is_shared(node):
                self.in_updates |= dict.fromkeys([node, *self.updates.paths[node]], node)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        self.outer_names |= {arg.arg for arg in ast.walk(node.args) if isinstance(arg, ast.arg)}
        node.body = self.block(node.body)
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        if node.value is None:
            return node
        return self.visit_Assign(ast.copy_location(ast.Assign([node.target], node.value), node))

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.targets[0], ast.Tuple | ast.List):
            node.value = self.hook(node.value, hooks.iterate)(node.value)
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        target, operator, value = node.target, type(node.op), self.visit(node.value)
        reduces = operator in updates.FAMILIES
        if isinstance(target, ast.Name):
            old = self.visit(ast.copy_location(ast.Name(target.id, ast.Load()), target))
            new = self.hook(node, hooks.augment, operator, reduces, self.total(target))(old, value)
            return ast.copy_location(ast.Assign([target], new), node)
        if isinstance(target, ast.Subscript):
            name = ast.unparse(target.value)
            updater = self.hook(node, hooks.Updater, name, reduces, operator)
            index = self.index(target.slice)
            element = ast.Subscript(updater(self.visit(target.value)), index, ast.Load())
            return ast.copy_location(ast.Expr(ast.Call(element, [value], [])), node)
        return node

    def visit_For(self, node: ast.For) -> ast.AST | list[ast.stmt]:
        if isinstance(node.iter, ast.Call) and self.resolve(node.iter.func) is language.parallel:
            return self.parallel_loop(node)
        self.generic_visit(node)
        node.iter = self.hook(node.iter, hooks.iterate)(node.iter)
        return node

    def visit_While(self, node: ast.While) -> list[ast.stmt]:
        watchdog = self.hook(node.test, hooks.Watchdog, self.updates.accumulators(node))()
        name = f"{source.HOOKS}{len(self.hooks)}"
        self.generic_visit(node)
        test = ast.Call(ast.Name(name, ast.Load()), [node.test], [])
        node.test = ast.copy_location(test, node.test)
        return [self.assignment(name, watchdog), node]

    def parallel_loop(self, node: ast.For) -> list[ast.stmt]:
        """Wipe the loop's private variables before each iteration, and after the last."""
        if jump := _jump_out_of(node.body):
            raise CompileError(
                f"{self.line(jump)}: iterations run in any order, so none can `break` or `return`. "
                "Use `continue`, or record what was found in a reduction such as `min`."
            )
        outer_names, node.iter = set(self.outer_names), self.visit(node.iter)
        reductions = self.updates.accumulators(node) & outer_names
        self.mark_updates(node, lambda target: ast.unparse(target) in reductions)
        kept = {*reductions, *updates.assigned_names([node.target])}
        kept |= (self.updates.scanned(node) | updates.selected(node, outer_names)) & outer_names
        wipes: list[ast.stmt] = []
        for name, number in updates.assigned_names(node.body).items():
            if name not in kept:
                wipes += self.wipe(name, number, node.iter)
        around, self.reduced_names = self.reduced_names, self.reduced_names | reductions
        node.body = [*wipes, *self.block(node.body)]
        self.outer_names, self.reduced_names = outer_names, around
        return [node, *wipes]

    def total(self, target: ast.expr | None) -> object:
        """A key for a variable that a parallel loop reduces into, or None for any other target."""
        if isinstance(target, ast.Name) and target.id in self.reduced_names:
            return self.function.__code__, target.id
        return None

    def wipe(self, name: str, assigned_on: int, at: ast.expr) -> list[ast.stmt]:
        if name in self.outer_names:
            self.carried_names.add(name)
            line = Line(self.function.__code__.co_filename, assigned_on)
            return [self.assignment(name, self.constant(at, hooks.Carried(name, line)))]
        unbind = ast.copy_location(ast.Delete([ast.Name(name, ast.Del())]), at)
        return [self.assignment(name, self.constant(at, None)), unbind]

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if isinstance(node.ctx, ast.Store):
            self.outer_names.add(node.id)
        elif node.id in self.carried_names and isinstance(node.ctx, ast.Load):
            return self.hook(node, hooks.refuse_carried)(node)
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        indexer = self.hook(node, hooks.Indexer, ast.unparse(node.value), node in self.in_updates)
        node.value, node.slice = indexer(self.visit(node.value)), self.index(node.slice)
        return node

    def index(self, node: ast.expr) -> ast.expr:
        """Rewrite an index, marking the parts that have a minus sign."""
        match node:
            case ast.UnaryOp(ast.USub()):
                marked = ast.Call(self.constant(node, from_end), [self.visit(node)], [])
                return ast.copy_location(marked, node)
            case ast.Tuple() | ast.List():
                node.elts = [self.index(item) for item in node.elts]
                return node
        rewritten: ast.expr = self.visit(node)
        return rewritten

    def visit_Call(self, node: ast.Call) -> ast.expr:
        atomic = calls.is_atomic(self.resolve(node.func))
        callee = self.hook(node, calls.callee, rewrite, self.in_updates.get(node))
        node.func = callee(self.visit(node.func))
        node.args = [
            self.index(argument) if atomic and position == 1 else self.visit(argument)
            for position, argument in enumerate(node.args)
        ]
        node.keywords = [self.visit(keyword) for keyword in node.keywords]
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        if total := self.total(self.in_updates.get(node)):
            return self.hook(node, hooks.accumulate, type(node.op), total)(node.left, node.right)
        return self.hook(node, hooks.binary, type(node.op))(node.left, node.right)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.operand, ast.Constant):
            return node
        return self.hook(node, hooks.unary, type(node.op))(node.operand)

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        if not isinstance(node.ops[0], ast.Is | ast.IsNot):
            operands = [node.left, *node.comparators]
            node.left, *node.comparators = [self.hook(node, hooks.read)(x) for x in operands]
        return node

    def visit_Starred(self, node: ast.Starred) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load):
            node.value = self.hook(node, hooks.iterate)(node.value)
        return node

    def visit_comprehension(self, node: ast.comprehension) -> ast.AST:
        node.iter = self.hook(node.iter, hooks.iterate)(self.visit(node.iter))
        node.ifs = [self.visit(condition) for condition in node.ifs]
        return node

    def block(self, statements: Iterable[ast.stmt]) -> list[ast.stmt]:
        holder = ast.Module(list(statements), [])
        self.generic_visit(holder)
        return holder.body

    def hook(self, at: ast.stmt | ast.expr, hook: Any, *facts: object) -> Callable[..., ast.expr]:
        """Bind a hook to a line and to `facts`. The result builds a call of it."""
        bound = self.constant(at, functools.partial(hook, self.line(at), *facts))
        return lambda *arguments: ast.copy_location(ast.Call(bound, list(arguments), []), at)

    def constant(self, at: ast.stmt | ast.expr, value: object) -> ast.expr:
        self.hooks.append(value)
        table, number = ast.Name(source.HOOKS, ast.Load()), ast.Constant(len(self.hooks) - 1)
        return ast.copy_location(ast.Subscript(table, number, ast.Load()), at)

    def assignment(self, name: str, value: ast.expr) -> ast.stmt:
        return ast.copy_location(ast.Assign([ast.Name(name, ast.Store())], value), value)

    def line(self, node: ast.stmt | ast.expr) -> Line:
        return Line(self.function.__code__.co_filename, node.lineno)

    def resolve(self, node: ast.expr) -> object:
        """What a dotted name from outside the function stands for, or None."""
        if isinstance(node, ast.Attribute):
            return getattr(self.resolve(node.value), node.attr, None)
        if not isinstance(node, ast.Name) or node.id in self.function.__code__.co_varnames:
            return None
        if cell := source.closure_of(self.function).get(node.id):
            with contextlib.suppress(ValueError):  # The cell may still be empty.
                return cell.cell_contents
        return self.function.__globals__.get(node.id, getattr(builtins, node.id, None))


def _jump_out_of(nodes: Iterable[ast.AST], in_inner_loop: bool = False) -> ast.stmt | None:
    for node in nodes:
        if isinstance(node, ast.Return) or (isinstance(node, ast.Break) and not in_inner_loop):
            return node
        inner = in_inner_loop or isinstance(node, ast.For | ast.While)
        children = () if isinstance(node, ast.FunctionDef) else ast.iter_child_nodes(node)
        if jump := _jump_out_of(children, inner):
            return jump
    return None
