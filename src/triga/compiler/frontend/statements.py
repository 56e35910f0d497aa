"""Statements."""

from __future__ import annotations

import ast
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from triga.compiler.frontend import (
    arithmetic,
    arrays,
    catching,
    conversions,
    exports,
    growing,
    picking,
    regrouping,
    reshaping,
    series,
    storage,
)
from triga.compiler.frontend.context import UndecidedError
from triga.compiler.frontend.control import (
    LOOPING,
    PENDING,
    RESULT,
    RUNNING,
    branch,
    in_versions,
    jump,
    while_running,
)
from triga.compiler.frontend.expressions import UFUNCS, Expressions
from triga.compiler.frontend.liveness import Names, holds, names_bound, names_read
from triga.compiler.frontend.loops import LoopTranslator
from triga.compiler.frontend.python_functions import operate
from triga.compiler.frontend.source import Definition
from triga.compiler.frontend.values import (
    DEAD,
    UNSET,
    Choice,
    Deferred,
    OrNone,
    Series,
    Unusable,
    View,
    describe,
    is_number,
    number,
)
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.folding import known

_ADVICE = {
    "Import": "Import it at the top of the module.",
    "ImportFrom": "Import it at the top of the module.",
    "Global": "A kernel can read globals. To hand a value back, return it or store it in an array.",
    "Nonlocal": "Return the new value from the inner function.",
    "Match": "Use `if` and `elif`.",
}


class Statements(Expressions):
    def run_body(self, definition: Definition) -> Any:
        outer, self.recent_indices = getattr(self, "recent_indices", {}), {}
        may_be_none = len(self.frames) > 1 and not self.frame.is_library  # as a helper's result
        try:
            if isinstance(definition, ast.Lambda):
                return self.evaluate(definition.body, or_none=may_be_none)
            self.run(definition.body)
        finally:
            self.recent_indices = outer
        result, running = self.frame.variables[RESULT], self.frame.variables[RUNNING]
        if result is DEAD or result is None:
            return None
        if self.frame.caller in self.unused_results:
            return result
        with self.at(definition):
            has_returned = self.build.op("not", conversions.truth(self, running))
            if may_be_none and running is not False and isinstance(result, tuple | OrNone):
                given = conversions.truth(self, (result := OrNone.of(result)).is_given)
                return OrNone(number(self.build.op("and", has_returned, given)), result.value)
            self.require(
                has_returned,
                "a value is returned",
                lambda: TypeError(f"`{definition.name}` came to its end without returning a value"),
            )
            return result if may_be_none else self.not_none(result)

    def run(self, body: Sequence[ast.stmt]) -> None:
        frame, done = self.frame, 0
        for position, statement in enumerate(body):
            if position < done:
                continue
            if frame.variables[RUNNING] is True:
                done = position + self._execute_first(body[position:])
                continue
            # Each run of statements up to the next jump is guarded by itself, so a long series of
            # early returns stays flat.
            end = next((n for n in range(position, len(body)) if _may_jump(body[n])), len(body) - 1)
            guarded = body[position : end + 1]
            with self.at(statement):
                while_running(self, lambda: self.run(guarded), frame.liveness.after[guarded[-1]])  # noqa: B023
            self.run(body[end + 1 :])
            return

    def _execute_first(self, body: Sequence[ast.stmt]) -> int:
        """Translate the first statement and those that share its versions, and count them."""
        frame, group, choices = self.frame, body[:1], {}
        if self.choices and self.is_serial:
            choices = {name: v for name, v in frame.variables.items() if isinstance(v, Choice)}
            group = regrouping.joined(body, frozenset(choices))

        def version() -> None:
            frame.live = frame.liveness.during[group[0]]
            for name in sorted(names_read(group[0]) & choices.keys()):
                self.usable(choices[name])
            for statement in group:
                self._execute(statement)

        if len(group) == 1:
            self._execute(group[0])
        else:
            with self.at(group[0]):
                in_versions(self, version, frame.liveness.after[group[-1]])
        return len(group)

    def _execute(self, statement: ast.stmt) -> None:
        kind, liveness = type(statement).__name__, self.frame.liveness

        def begin() -> None:
            self.frame.live = liveness.during[statement]
            self.recent_indices.clear()

        def version() -> None:
            begin()
            getattr(self, name)(statement)

        begin()
        with self.at(statement):
            self.spend()
            if not hasattr(self, name := f"_run_{kind.lower()}"):
                advice = _ADVICE.get(kind, "Do it outside the kernel.")
                self.refuse(f"Kernels do not have this kind of statement ({kind}).", advice)
            older, early = self.choices, []
            try:
                if statement in self.split_statements:
                    for call in regrouping.early_calls(statement, self.evaluate):
                        early.append(self._call_early(call, liveness.during[statement]))
                in_versions(self, version, liveness.after[statement])
            except UndecidedError as undecided:
                if undecided.choice.key > older:
                    undecided.statement = undecided.statement or statement
                raise
            finally:
                for variable in early:
                    self.frame.variables.pop(variable, None)

    def _call_early(self, call: ast.Call, live: Names) -> str:
        variable = regrouping.variable_of(call)
        self.frame.variables[variable] = UNSET

        def version() -> None:
            self.recent_indices.clear()
            self.frame.variables[variable] = self.evaluate(call)

        in_versions(self, version, live | {variable})
        return variable

    def _test_in_versions(self, node: ast.expr) -> ir.Value:
        """So that the statements under a condition need not be copied with it."""

        def version() -> Any:
            self.recent_indices.clear()
            return number(self.test(node))

        return conversions.truth(self, in_versions(self, version))

    def assign(self, target: ast.expr, value: Any) -> None:
        with self.at(target):
            match target:
                case ast.Name() if target.id in self.frame.variables:
                    self.frame.variables[target.id] = value
                    self.recent_indices.clear()
                case ast.Tuple() | ast.List():
                    self._unpack(target.elts, series.unpack(self, value))
                case ast.Subscript():
                    with self.holding(value):
                        place = self._place(target)
                    arrays.assign(self, place, self.usable(value))
                case ast.Attribute(value=ast.Name() as name, attr="shape"):
                    self._reshape(name, value)
                case ast.Attribute(attr="real" | "imag" | "flat") if isinstance(
                    part := self._part_of(target, value), View
                ):
                    arrays.assign(self, part, self.usable(value))
                case _:
                    self.refuse(
                        "A kernel can assign only to its variables and to elements of arrays.",
                        "Records are frozen: make a new one, as with `record._replace(x=1)`.",
                    )

    def _part_of(self, target: ast.Attribute, value: Any) -> Any:
        with self.holding(value):
            part = self.evaluate(target)
        is_zeros = target.attr == "imag" and isinstance(part, View) and not part.lens
        return None if is_zeros else part

    def _reshape(self, name: ast.Name, shape: Any) -> None:
        """`a.shape = shape`, which changes the array under all of its names."""
        array = self.evaluate(name)
        is_own = isinstance(array, View) and array.buffer.space in storage.OWN_SPACES
        if not is_own or sum(leaf is array for leaf in self.readable()) > 1:
            self.refuse(
                "A kernel can set the shape only of an array that it made, and that has one name.",
                "Write `a = a.reshape(...)`.",
            )
        self.assign(name, reshaping.reshape(self, array, shape))

    def _unpack(self, targets: list[ast.expr], items: list[Any]) -> None:
        star = next(
            (n for n, target in enumerate(targets) if isinstance(target, ast.Starred)), None
        )
        if star is not None and len(items) >= len(targets) - 1:
            end = len(items) - (len(targets) - star - 1)
            items = [*items[:star], items[star:end], *items[end:]]
        if len(items) != len(targets):
            self.refuse(
                f"There are {len(items)} values here for {len(targets)} names.", "Make them match."
            )
        self._assign_each([t.value if isinstance(t, ast.Starred) else t for t in targets], items)

    def _assign_each(self, targets: list[ast.expr], items: list[Any]) -> None:
        for position, target in enumerate(targets):
            with self.holding(items[position + 1 :]):
                self.assign(target, items[position])

    def _place(self, target: ast.Subscript) -> View | picking.Picked:
        owner = self.usable(self.evaluate(target.value))
        if not isinstance(owner, View):
            self.refuse(
                f"A kernel cannot change an item of {describe(owner)}.",
                "Use an array, or a list that this function has made and not yet passed on.",
                TypeError if is_number(owner) else None,
            )
        return picking.locate(self, owner, self.index_of(target.slice), ast.unparse(target.value))

    def _run_assign(self, node: ast.Assign) -> None:
        are_names = all(isinstance(target, ast.Name) for target in node.targets)
        value = self.evaluate(node.value, or_none=are_names)
        is_iterator = isinstance(value, Series) or isinstance(node.value, ast.GeneratorExp)
        if is_iterator and any(isinstance(target, ast.Name) for target in node.targets):
            self.refuse(
                "A kernel cannot keep an iterator, which is used up as it is read.",
                "Loop over it at once, or keep `tuple(...)` of it.",
            )
        if len(node.targets) > 1 or not isinstance(node.targets[0], ast.Subscript):
            self.recent_indices.clear()
        self._assign_each(node.targets, [value] * len(node.targets))

    def _run_annassign(self, node: ast.AnnAssign) -> None:
        if node.value is not None:
            self.assign(node.target, self.evaluate(node.value))

    def _run_augassign(self, node: ast.AugAssign) -> None:
        target, ufunc = node.target, UFUNCS[type(node.op)]
        if isinstance(target, ast.Subscript):
            with self.at(target):
                place = self._place(target)
                old = arrays.value_at(self, place)
        else:
            place, old = None, self.evaluate(target)
        start = len(self.build.draft.statements)
        other = self.evaluate(node.value)
        if place is not None and _waits_for_group(self.build.draft.statements[start:], place):
            old = arrays.value_at(self, place)  # so that no barrier divides the update
        if operator := arithmetic.OPERATORS.get(ufunc):
            self.require_ordinary(old, f"__i{operator.__name__.rstrip('_')}__")
        if isinstance(old, list):
            self.refuse("In a kernel `+=` does not change a list.", "Use `.append` or `.extend`.")
        if isinstance(old, View):
            arrays.deliver(self, place or old, arrays.apply_ufunc(self, ufunc, old, other))
        elif place is None:
            self.assign(target, operate(self, ufunc, old, other))
        else:
            arrays.assign(self, place, operate(self, ufunc, old, other))

    def _run_expr(self, node: ast.Expr) -> None:
        if not self.frame.is_library:  # whose place is that of the user's call
            self.unused_results.add(self.build.at)
        self.evaluate(node.value, or_none=True)

    def _run_pass(self, node: ast.Pass) -> None:
        pass

    def _run_delete(self, node: ast.Delete) -> None:
        for target in node.targets:
            if not isinstance(target, ast.Name):
                self.refuse("A kernel can delete only its variables.", "Leave it out.")
            self.assign(target, UNSET)

    def _run_functiondef(self, node: ast.FunctionDef) -> None:
        if node.decorator_list:
            self.refuse("A function inside a kernel takes no decorator.", "Leave it out.")
        self.frame.variables[node.name] = self._lambda(node)

    def _run_return(self, node: ast.Return) -> None:
        self.frame.variables[RESULT] = node.value and self.evaluate(node.value, or_none=True)
        jump(self, RUNNING, LOOPING, PENDING)

    def _run_break(self, node: ast.Break) -> None:
        jump(self, RUNNING, LOOPING)

    def _run_continue(self, node: ast.Continue) -> None:
        jump(self, RUNNING)

    def _run_raise(self, node: ast.Raise) -> None:
        exception: Any = node.exc and self.evaluate(node.exc)
        kind: Any = exception.function if isinstance(exception, Deferred) else exception
        if not (isinstance(kind, type) and issubclass(kind, BaseException)):
            self.refuse("A kernel can raise only a new exception.", 'Write `ValueError("why")`.')
        exports.emit_raise(self, ir.FALSE, Deferred(kind, ()) if kind is exception else exception)

    def _run_assert(self, node: ast.Assert) -> None:
        def fail() -> None:
            message = (self.evaluate(node.msg),) if node.msg else ()
            exports.emit_raise(self, ir.FALSE, Deferred(AssertionError, message))

        branch(self, self.test(node.test), lambda: None, fail)

    def _run_if(self, node: ast.If) -> None:
        live = self.frame.liveness.after[node]
        sides = functools.partial(self.run, node.body), functools.partial(self.run, node.orelse)
        condition = self._test_in_versions(node.test)
        lists = (
            growing.lists_among(self, names_bound([node]) & live)
            if known(condition) is None
            else []
        )
        growing.in_branch(self, lists, lambda: branch(self, condition, *sides, live))

    def _run_try(self, node: ast.Try) -> None:
        if node.finalbody:
            self.refuse("Kernels have no `finally`.", "Put its statements after the `try`.")
        handled = [self.evaluate(each.type) if each.type else Exception for each in node.handlers]
        if (number := catching.attempt(self, lambda: self.run(node.body), handled)) is None:
            self.run(node.orelse)
            return
        handler = node.handlers[number]
        if handler.name:
            problem = "A kernel cannot look at the exception that it has caught."
            self.frame.variables[handler.name] = Unusable(problem, "Leave out the `as`.")
        self.run(handler.body)

    def _run_with(self, node: ast.With) -> None:
        for item in node.items:
            if item.optional_vars or not self._only_sets_warnings(item.context_expr):
                self.refuse(
                    "In a kernel, `with` takes only an `np.errstate` that ignores or warns.",
                    "Do anything else around the launch.",
                )
        self.run(node.body)

    def _only_sets_warnings(self, manager: ast.expr) -> bool:
        """Which is idle here, since a kernel's floats never warn."""
        return (
            isinstance(manager, ast.Call)
            and self.evaluate(manager.func) is np.errstate
            and all(self.evaluate(k.value) in ("ignore", "warn", None) for k in manager.keywords)
        )

    def _run_for(self, node: ast.For) -> None:
        def turn(item: Any) -> None:
            self.assign(node.target, item)
            self.run(node.body)

        subject = self.evaluate(node.iter)
        with self.at(node.iter), self.holding(subject):
            loop = LoopTranslator(self, node, turn)
            loop.run_over(subject)
        self._run_else(node, loop)

    def _run_while(self, node: ast.While) -> None:
        if any(isinstance(inner, ast.NamedExpr) for inner in ast.walk(node.test)):
            self.refuse("A loop's condition cannot assign.", "Use `while True:` with a `break`.")

        loop = LoopTranslator(self, node, lambda _: self.run(node.body))
        loop.repeat_while(lambda: self._test_in_versions(node.test))
        self._run_else(node, loop)

    def _run_else(self, node: ast.For | ast.While, loop: LoopTranslator) -> None:
        completed, live = conversions.truth(self, loop.leave()), self.frame.liveness.after[node]
        if node.orelse:
            branch(self, completed, lambda: self.run(node.orelse), lambda: None, live)


def _waits_for_group(operand: list[ir.Statement], place: View | picking.Picked) -> bool:
    """Whether the operand of an update has a barrier, and leaves the array itself alone."""
    code = ir.Block(tuple(operand))
    buffer = (place if isinstance(place, View) else place.view).buffer
    writes = (write.buffer for write in ir.find(code, ir.Store, ir.Atomic))
    return buffer.space == "argument" and bool(ir.find(code, ir.Barrier)) and buffer not in writes


def _may_jump(statement: ast.stmt) -> bool:
    return holds(statement, ast.Return, ast.Break, ast.Continue)
