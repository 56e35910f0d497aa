"""Expressions."""

from __future__ import annotations

import ast
import builtins
import functools
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from types import FunctionType, MethodType
from typing import Any, NamedTuple

import numpy as np

from triga.compiler.frontend import (
    arrays,
    conversions,
    exports,
    growing,
    launches,
    series,
)
from triga.compiler.frontend.calls import Calls, library_function
from triga.compiler.frontend.context import Closure, Frame, NotConstantError
from triga.compiler.frontend.control import NOT_JUMPED, branch
from triga.compiler.frontend.dicts import Entries
from triga.compiler.frontend.indexing import Literal
from triga.compiler.frontend.liveness import names_bound
from triga.compiler.frontend.members import member
from triga.compiler.frontend.outer_arrays import adopt
from triga.compiler.frontend.python_functions import operate, truth
from triga.compiler.frontend.registry import Handled
from triga.compiler.frontend.regrouping import variable_of
from triga.compiler.frontend.source import Definition
from triga.compiler.frontend.values import (
    DEAD,
    UNSET,
    Choice,
    LongList,
    Maybe,
    Method,
    Negated,
    OrNone,
    Scalar,
    View,
    describe,
    describe_first,
    is_integral,
    is_number,
    is_static,
    kind_of,
    map_items,
    number,
)
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.folding import known
from triga.compiler.ir.types import BOOL
from triga.errors import CompileError

UFUNCS: dict[type, np.ufunc] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.remainder,
    ast.Pow: np.power,
    ast.MatMult: np.matmul,
    ast.LShift: np.left_shift,
    ast.RShift: np.right_shift,
    ast.BitAnd: np.bitwise_and,
    ast.BitOr: np.bitwise_or,
    ast.BitXor: np.bitwise_xor,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Invert: np.invert,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
}


class _Index(NamedTuple):
    """A key, and the moment before it was worked out. It holds until something older changes."""

    state: object
    births: int
    assignments: int
    key: Any


class Expressions(Calls):
    # Indices already worked out in this statement, by their text: see `index_of`.
    recent_indices: dict[str, _Index]

    @abstractmethod
    def assign(self, target: ast.expr, value: Any) -> None: ...

    @contextmanager
    def at(self, node: ast.expr | ast.stmt) -> Iterator[None]:
        """Point errors at a node, unless it is the compiler's own."""
        outer, frame = self.build.at, self.frame
        if not frame.is_library:
            end = node.end_col_offset if node.end_lineno == node.lineno else None
            file = frame.function.__code__.co_filename
            self.build.at = ir.Location(file, node.lineno, node.col_offset, end, frame.caller)
        try:
            yield
        except (ArithmeticError, IndexError, TypeError, ValueError) as error:
            # Whatever is known at compile time is computed by Python itself, which may object.
            advice = "Check the operands: this would fail in plain Python too."
            self.refuse(f"Python refuses this: {error}.", advice, type(error))
        finally:
            self.build.at = outer

    def evaluate(self, node: ast.expr, or_none: bool = False) -> Any:
        """What may be None must not be so, except where the caller can take an `OrNone`."""
        with self.at(node):
            method = getattr(self, f"_{type(node).__name__.lower()}", None)
            if method is None:
                self.refuse(
                    f"Kernels do not have this kind of expression ({type(node).__name__}).",
                    "Build values from numbers, tuples, records and small arrays.",
                )
            return method(node) if or_none else self.not_none(method(node))

    def not_none(self, value: Any) -> Any:
        if not isinstance(value, OrNone):
            return value
        self.require(
            truth(self, value.is_given),
            "a value is not None",
            lambda: TypeError("a value was None on the path taken: test it with `is None` first"),
        )
        return value.value

    def evaluate_all(self, nodes: Sequence[ast.expr]) -> list[Any]:
        items: list[Any] = []
        with self.holding(items):
            for node in nodes:
                if isinstance(node, ast.Starred):
                    items += series.unpack(self, self.evaluate(node.value))
                else:
                    items.append(self.evaluate(node))
        return items

    def test(self, node: ast.expr) -> ir.Value:
        """The truth of an expression, whose `and` and `or` then need no common type."""
        with self.at(node):
            if isinstance(node, ast.BoolOp):
                tests = [lambda side=side: number(self.test(side)) for side in node.values]
                return truth(self, self._short_circuit(isinstance(node.op, ast.And), tests))
            return truth(self, self.evaluate(node))

    def _constant(self, node: ast.Constant) -> Any:
        return node.value

    def _tuple(self, node: ast.Tuple) -> Any:
        return tuple(self.evaluate_all(node.elts))

    def _list(self, node: ast.List) -> Any:
        return self.evaluate_all(node.elts)

    def _dict(self, node: ast.Dict) -> Any:
        if None in node.keys:
            self.refuse("In a kernel, a dict is not made by `**`.", "Name each key.")
        pairs = zip(node.keys, node.values, strict=True)
        flat = self.evaluate_all([part for pair in pairs for part in pair if part])
        return self.call(dict, tuple(zip(flat[::2], flat[1::2], strict=True)))

    def _name(self, node: ast.Name) -> Any:
        name = node.id
        frame: Frame | None = self.frame
        while frame is not None:
            if name in frame.variables:
                return self._local(name, frame.variables[name])
            frame = frame.parent
        value = self._outer(self.frame.function, name)
        if value is UNSET:
            self.refuse(f"`{name}` is not defined.", "Define it before the kernel is launched.")
        return self.usable(adopt(self, value))

    def _local(self, name: str, value: Any) -> Any:
        if value is UNSET and self.is_serial and any(name in live for live in self.frame.loops):
            value = Maybe(False, DEAD)  # An earlier turn may set it, as the next trial will show.
        if value is UNSET or value is DEAD:
            self.refuse(f"`{name}` is read before it is set.", "Give it a value first.")
        if isinstance(value, Maybe):
            self.require(
                conversions.truth(self, value.is_set),
                f"`{name}` is set",
                lambda: UnboundLocalError(f"`{name}` was not set on the path taken"),
            )
            value = value.value
        return self._decided(self.usable(value)) if self.choices else self.usable(value)

    def _decided(self, value: Any) -> Any:
        """With an array in place of each choice in a record, as no built-in knows choices."""
        return self.usable(value) if isinstance(value, Choice) else map_items(value, self._decided)

    def _outer(self, function: FunctionType, name: str) -> Any:
        free = function.__code__.co_freevars
        if function.__closure__ and name in free:
            return self.captures.cell(function.__closure__[free.index(name)])
        if self.frame.is_library:
            value = function.__globals__.get(name, UNSET)
        else:
            value = self.captures.variable(function.__globals__, name)
        return getattr(builtins, name, UNSET) if value is UNSET else value

    def _attribute(self, node: ast.Attribute) -> Any:
        return member(self, self.usable(self.evaluate(node.value)), node.attr)

    def index_of(self, node: ast.expr) -> Any:
        """A subscript's key. In `a[f(i)] = a[f(i)] + 1` both are one value, so that the statement
        is seen as an update of one element."""
        text, state = ast.dump(node), (self.build.draft, self.frame, self.build.writes)
        if "NamedExpr(" in text:
            return self._key(node)
        if (recent := self.recent_indices.get(text)) and recent.state == state:
            changed = self.assigned[recent.assignments :]
            if all(self.births[buffer] >= recent.births for buffer in changed):
                return recent.key
        counts = len(self.births), len(self.assigned)
        self.recent_indices[text] = recent = _Index(state, *counts, self._key(node))
        return recent.key

    def _key(self, node: ast.expr) -> Any:
        match node:
            case ast.UnaryOp(op=ast.USub()):
                if isinstance(index := self.evaluate(node), Scalar):
                    return Negated(index.value, index.weak, index.alternatives)
                return Literal(index) if is_integral(index) else index
            case ast.Slice():
                return slice(
                    *(part and self._key(part) for part in (node.lower, node.upper, node.step))
                )
            case ast.Tuple() | ast.List():
                parts = [
                    self.evaluate_all([e]) if isinstance(e, ast.Starred) else [self._key(e)]
                    for e in node.elts
                ]
                keys = [key for part in parts for key in part]
                return tuple(keys) if isinstance(node, ast.Tuple) else keys
        return self.evaluate(node)

    def _subscript(self, node: ast.Subscript) -> Any:
        owner = self.usable(self.evaluate(node.value))
        if is_number(owner) and not kind_of(owner).weak:  # as in `total[()]` and `total[..., None]`
            owner = self.call(np.asarray, owner)
        with self.holding(owner):
            key = self.index_of(node.slice)
        if isinstance(owner, View):
            return arrays.subscript(self, owner, key, ast.unparse(node.value))
        self.require_transparent(owner)
        if isinstance(getattr(owner, "py_func", None), FunctionType | MethodType):
            return Method(Method(Handled(launches.launch, "a launch"), owner), key)
        if isinstance(owner, LongList):
            return series.part_of(self, owner, key, ast.unparse(node.value))
        if isinstance(owner, Entries):
            return self.call(Entries.__getitem__, owner, key)
        self.require_ordinary(owner, "__getitem__")
        if not isinstance(owner, tuple | list | str):
            if owner is np.s_:
                return key
            if function := library_function(owner):
                return self.call(function, key)
            kind = TypeError if is_number(owner) or owner is None else None
            self.refuse(f"{describe_first(owner)} cannot be indexed.", "Index an array.", kind)
        if isinstance(key, slice):
            ends = (key.start, key.stop, key.step)
            return owner[
                slice(*(end and self.static_int(end, "A slice of a tuple") for end in ends))
            ]
        if isinstance(key, Scalar) and not isinstance(owner, str):
            return series.look_up(self, owner, key, ast.unparse(node.value))
        if not -len(owner) <= (position := self.static_int(key, "An index")) < len(owner):
            self.require(
                ir.FALSE,
                "the index is in range",
                lambda: IndexError(f"index {position} is out of range for {describe(owner)}"),
            )
        return self.usable(owner[position])

    def _binop(self, node: ast.BinOp) -> Any:
        # Long sums lean left, and must not cost a level of recursion for each term.
        spine = [node]
        while isinstance(spine[-1].left, ast.BinOp):
            spine.append(spine[-1].left)
        value = self.evaluate(spine[-1].left)
        for step in reversed(spine):
            with self.holding(value):
                right = self.evaluate(step.right)
            with self.at(step):
                value = operate(self, UFUNCS[type(step.op)], value, right)
        return value

    def _unaryop(self, node: ast.UnaryOp) -> Any:
        if isinstance(node.op, ast.Not):
            return number(self.build.op("not", self.test(node.operand)))
        return operate(self, UFUNCS[type(node.op)], self.evaluate(node.operand))

    def _boolop(self, node: ast.BoolOp) -> Any:
        sides = [functools.partial(self.evaluate, side) for side in node.values]
        return self._short_circuit(isinstance(node.op, ast.And), sides)

    def _short_circuit(self, is_and: bool, sides: Sequence[Callable[[], Any]]) -> Any:
        value = sides[0]()
        for side in sides[1:]:
            value = self._and_or(is_and, value, side)
        return value

    def _and_or(self, is_and: bool, left: Any, right: Callable[[], Any]) -> Any:
        condition = truth(self, left)
        if known(condition) is not None:
            return right() if known(condition) == is_and else left
        if not (isinstance(left, Scalar) and left.value.type == BOOL):
            order = (right, lambda: left) if is_and else (lambda: left, right)
            return branch(self, condition, *order)
        # Joined by a plain `and` or `or` afterwards, the two sides can be seen as a reduction.
        decided = kind_of(left).type.type(not is_and)
        skipped = decided.item() if left.weak else decided
        order = (right, lambda: skipped) if is_and else (lambda: skipped, right)
        rest = branch(self, condition, *order, shortcut=True)
        if not is_number(rest) or kind_of(rest).type != BOOL:
            return rest
        both = self.build.op("and" if is_and else "or", condition, truth(self, rest))
        return number(both, kind_of(rest).weak)

    def _compare(self, node: ast.Compare) -> Any:
        is_identity = all(isinstance(relation, ast.Is | ast.IsNot) for relation in node.ops)

        def chain(left: Any, position: int) -> Any:
            with self.holding(left):
                right = self.evaluate(node.comparators[position], or_none=is_identity)
            result = self._relation(node.ops[position], left, right)
            if position + 1 == len(node.ops):
                return result
            return self._and_or(True, result, lambda: chain(right, position + 1))

        return chain(self.evaluate(node.left, or_none=is_identity), 0)

    def _relation(self, relation: ast.cmpop, left: Any, right: Any) -> Any:
        if isinstance(relation, ast.Is | ast.IsNot):
            if not (left is None or right is None or is_static((left, right))):
                self.refuse("`is` can only compare with None or a constant.", "Use `==`.")
            if isinstance(other := right if left is None else left, OrNone):
                given = truth(self, other.is_given)
                return number(
                    self.build.op("not", given) if isinstance(relation, ast.Is) else given
                )
            return (left is right) == isinstance(relation, ast.Is)
        if not isinstance(relation, ast.In | ast.NotIn):
            return operate(self, UFUNCS[type(relation)], left, right)
        if isinstance(right, str):
            return (left in right) == isinstance(relation, ast.In)
        self.require_ordinary(right, "__contains__")
        is_flat = isinstance(right, LongList) and not right.record and is_number(left)
        if is_flat or (isinstance(right, View) and series.is_long(self, right)):
            found = truth(self, self.call(np.any, self.call(np.equal, left, right)))
        else:
            matches = [operate(self, np.equal, left, item) for item in series.unpack(self, right)]
            found = truth(self, self.call(any, matches))
        return number(found if isinstance(relation, ast.In) else self.build.op("not", found))

    def _ifexp(self, node: ast.IfExp) -> Any:
        evaluate = functools.partial(self.evaluate, or_none=True)
        sides = (functools.partial(evaluate, side) for side in (node.body, node.orelse))
        return branch(self, self.test(node.test), next(sides), next(sides))

    def _namedexpr(self, node: ast.NamedExpr) -> Any:
        value = self.evaluate(node.value, or_none=True)
        self.assign(node.target, value)
        return value

    def _call(self, node: ast.Call) -> Any:
        if (made := self.frame.variables.get(variable_of(node), UNSET)) is not UNSET:
            return self._decided(self.usable(made))
        function = self.evaluate(node.func)
        args: list[Any] = []
        keywords: dict[str, Any] = {}
        is_atomic = getattr(function, "__module__", None) == "triga.language.atomic"
        for position, arg in enumerate(node.args):
            is_index = is_atomic and position == 1 and not isinstance(arg, ast.Starred)
            with self.holding((function, args)):
                args += [self._key(arg)] if is_index else self.evaluate_all([arg])
        for keyword in node.keywords:
            with self.holding((function, args, *keywords.values())):
                value = self.evaluate(keyword.value)
            if keyword.arg is not None:
                keywords[keyword.arg] = value
            elif isinstance(value, Entries):
                keywords.update(value.items())
            else:
                self.refuse(f"`**` takes a dict, not {describe(value)}.", "Name each argument.")
        return self.call(function, *args, **keywords)

    def _lambda(self, node: Definition) -> Closure:
        spec = node.args
        positional = [*spec.posonlyargs, *spec.args]
        optional = [*positional[len(positional) - len(spec.defaults) :], *spec.kwonlyargs]
        pairs = zip(optional, [*spec.defaults, *spec.kw_defaults], strict=True)
        return Closure(node, self.frame, {arg.arg: self.evaluate(e) for arg, e in pairs if e})

    def _listcomp(self, node: ast.ListComp | ast.GeneratorExp) -> Any:
        """Written out if its length is known, and otherwise made by loops."""
        first = self.evaluate(node.generators[0].iter)
        may_roll = not (
            self.frame.is_library or any(type(n) is ast.NamedExpr for n in ast.walk(node))
        )
        if not (may_roll and series.is_long(self, first)):
            with suppress(*(CompileError, NotConstantError) * may_roll), self.tentatively():
                return self._written_out(node, first)
        return self.call(Closure(growing.as_function(node), self.frame, {}), first)

    def _written_out(self, node: ast.ListComp | ast.GeneratorExp, first: Any) -> list[Any]:
        outer, items = self.frame, []

        def expand(clauses: Sequence[ast.comprehension], subject: Any) -> None:
            for item in series.unpack(self, subject):
                self.spend()
                self.assign(clauses[0].target, item)
                tests = (self.test(condition) for condition in clauses[0].ifs)
                if not all(self.fix(test, "The condition of a comprehension") for test in tests):
                    continue
                if clauses[1:]:
                    expand(clauses[1:], self.evaluate(clauses[1].iter))
                else:
                    items.append(self.evaluate(node.elt))

        names = dict.fromkeys(sorted(names_bound(c.target for c in node.generators)), UNSET)
        frame = Frame(outer.function, outer.liveness, names | NOT_JUMPED, outer, outer.caller)
        frame.is_library = outer.is_library
        self.frames.append(frame)
        try:
            with self.holding(items):
                expand(node.generators, first)
        finally:
            self.frames.pop()
            self.recent_indices.clear()
        return items

    _generatorexp = _listcomp

    def _joinedstr(self, node: ast.JoinedStr) -> Any:
        return exports.now_or_later(
            self, lambda *parts: "".join(parts), *self.evaluate_all(node.values)
        )

    def _formattedvalue(self, node: ast.FormattedValue) -> Any:
        spec = self.evaluate(node.format_spec) if node.format_spec else ""
        return exports.formatted(self, self.evaluate(node.value), node.conversion, spec)
