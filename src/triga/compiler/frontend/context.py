"""The state of one translation, shared by all the parts of the front end."""

from __future__ import annotations

import ast
import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum
from numbers import Number
from types import BuiltinFunctionType, EllipsisType, FunctionType, ModuleType, NoneType, UnionType
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np

from triga.compiler.diagnostics import refusal
from triga.compiler.frontend.captures import Captures
from triga.compiler.frontend.liveness import Liveness, Names
from triga.compiler.frontend.source import Definition
from triga.compiler.frontend.values import (
    Case,
    Choice,
    Function,
    Masked,
    Scalar,
    Series,
    StandIn,
    Unusable,
    View,
    describe,
    is_integral,
    is_record_type,
    leaves,
    own_method,
    together,
)
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Builder, Draft
from triga.compiler.ir.evaluation import worked_out
from triga.compiler.ir.folding import known
from triga.compiler.reports import Message
from triga.compiler.signature import DescribeArray, Options, Triple

# The longest axis of an argument whose length a kernel is specialised on.
LONGEST_FIXED_AXIS = 64
# The most operations that a kernel may have once its helpers are inlined and its loops unrolled.
MOST_OPERATIONS = 50_000

Shapes: TypeAlias = Sequence[tuple[int, ...]]

_IMMUTABLE = (
    *(StandIn, NoneType, EllipsisType, Number, str, bytes, Enum, np.generic, np.dtype),
    *(type, FunctionType, BuiltinFunctionType, np.ufunc, ModuleType, UnionType),
)


class Unreachable(Exception):
    """The code being translated is sure to have raised, so this path ends here."""


class NotConstantError(Exception):
    """A value was needed at compile time. Unless unrolling helps, its argument is raised."""


class SharedArrayError(Exception):
    """A loop would copy a shared array, or convert one. Its first turn apart may avoid that."""


class UndecidedError(Exception):
    """An array was needed where there is a choice, so the statement has to be made in versions."""

    def __init__(self, choice: Choice, at: ir.Location) -> None:
        self.choice, self.at = choice, at
        self.statement: ast.stmt | None = None  # that made the choice, once the error has left it


@dataclass(eq=False)
class Frame:
    """One call that is being inlined."""

    function: FunctionType  # gives globals and closure; for an inner function, the outermost
    liveness: Liveness
    variables: dict[str, Any]
    parent: Frame | None = None
    caller: ir.Location | None = None
    is_library: bool = False
    live: Names | None = None  # during the current statement
    loops: list[Names] = field(default_factory=list)  # what is live across each open loop


@dataclass(frozen=True, eq=False)
class Closure(Function):
    """A function that was defined inside a kernel."""

    definition: Definition
    parent: Frame
    defaults: dict[str, Any]


class Group(NamedTuple):
    """The group kernel that is being translated. The first three are as in `ir.Groups`."""

    counters: tuple[ir.Variable, ...]
    counts: tuple[ir.Value, ...]
    size: Triple
    local_arrays: list[ir.Buffer]


class Level(NamedTuple):
    """A differentiation that is under way. Later ones have greater numbers."""

    number: int
    is_reverse: bool
    in_rules: frozenset[object] = frozenset()  # the helpers whose rules it is transposing


def _for_shapes(condition: ir.Value, shapes: Shapes) -> bool | None:
    """None if it depends on anything else, or on a negative length, which stands for any."""

    def leaf(value: ir.Value) -> ir.Value | None:
        if isinstance(value, ir.Input) and value.name == "extent":
            length = shapes[value.key[0]][value.key[1]]
            return value if length < 0 else ir.constant(length)
        return None if isinstance(value, ir.Op) else value

    settled = worked_out(condition, leaf, Builder(ir.Location("", 0)).redo)
    return bool(settled.value) if isinstance(settled, ir.Constant) else None


class Assumption(NamedTuple):
    """A condition on the arguments' lengths had this outcome, and the code relies on it."""

    condition: ir.Value
    outcome: bool
    shapes: Shapes

    def holds(self, given: Shapes) -> bool:
        """Outer arrays come last, and are watched as globals are."""
        return _for_shapes(self.condition, [*given, *self.shapes[len(given) :]]) is self.outcome


class Context(ABC):
    def __init__(
        self,
        function: FunctionType,
        shapes: Sequence[tuple[int, ...]],
        options: Options,
        describe_array: DescribeArray,
    ) -> None:
        # A derivative's errors are put down to the function that it is of.
        code = getattr(function, "triga_origin", None) or function.__code__
        self.kernel_name = function.__name__
        self.shapes = list(shapes)
        self.describe_array = describe_array
        self.group: Group | None = None
        self.local_arrays: dict[Hashable, ir.Buffer] = {}
        # A launch changes no variable, so the trials of a loop need not translate its kernel.
        self.skips_launches = self.has_skipped_launch = False
        self.options = options
        self.build = Builder(ir.Location(code.co_filename, code.co_firstlineno))
        self.captures = Captures()
        self.frames: list[Frame] = []
        self.held: list[Any] = []
        self.fixed_extents: dict[tuple[int, ...], int] = {}
        self.assumptions: list[Assumption] = []  # that other shapes must meet too
        self.births: dict[ir.Buffer, int] = {}
        self.arguments: list[View] = []  # those that were given, and then the outer arrays
        self.outer_arrays: list[Any] = []
        self.tables: list[np.ndarray[Any, Any]] = []
        self.outer_views: dict[int, View] = {}  # of both, by the identity of the array
        # Buffers that Python would have had as one array, had a merge not made a copy.
        self.twins: dict[ir.Buffer, set[ir.Buffer]] = {}
        # Pairs of arguments: one is written while a copy stands in for a view of the other.
        self.kept_apart: set[tuple[ir.Buffer, ir.Buffer]] = set()
        self.assigned: list[ir.Buffer] = []  # the kernel's own arrays, each time that one changes
        self.changes: Counter[ir.Buffer | None] = Counter()  # to each of those, and to all others
        # The usual lengths of slices such as `a[i : i + 3]`, with what checks that one is whole.
        self.windows: dict[ir.Value, tuple[int, Callable[[], object]]] = {}
        self.broadcast_from: dict[ir.Value, frozenset[ir.Value]] = {}  # the lengths behind each
        self.repeated: set[ir.Buffer] = set()  # those with views that repeat their elements
        self.masks: dict[Hashable, tuple[View, View]] = {}  # copies, with their true positions
        self.allocated: dict[ir.Buffer, tuple[ir.Value, ...]] = {}  # the shapes of temporaries
        self.has_mixed_dtypes = False  # of arrays, where paths meet
        self.has_doubts = False  # whether any reshape is doubtful
        self.in_c_order: set[ir.Buffer] = set()  # the temporaries that NumPy would lay out so
        self.contiguous: set[int] = set()  # the arguments that have to be
        self.exchanged: list[int] = []  # the arguments that other ranks get parts of
        self.long_lists: set[ir.Buffer] = set()  # their columns
        self.lengthened: set[object] = set()  # the lists that the open loops may append to
        self.masked: dict[View, Masked] = {}
        self.messages: list[Message] = []
        self.unused_results: set[ir.Location] = set()  # calls that stand as statements
        self.is_serial = True  # so not in a parallel loop or a group kernel
        self.is_iteration = False  # of one that the user wrote, whose small arrays are unrolled
        self.choices = 0  # how many have been made
        self.forms: dict[Hashable, int] = {}  # that number the options of choices
        self.cases: list[Case] = [{}]  # that the branches around this place leave possible
        # Where paths bring different arrays, a copy may stand in for one that has other names too.
        # If the kernel is then refused, it is translated again with choices in place of those.
        self.copies_arguments, self.has_copied_arguments = True, False
        self.split_statements: frozenset[ast.stmt] = frozenset()  # see `regrouping`
        self.small_array_accesses = 0
        self.depth_of_failure = 0  # the blocks that were open at the last refusal
        self.is_factorising = False  # a matrix too large for registers, which is not to be unrolled
        self.levels: tuple[Level, ...] = ()  # outermost first
        self.levels_opened = 0
        self.stood_in_for: frozenset[object] = frozenset()  # by the calls that are open

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    @abstractmethod
    def call(self, function: Any, /, *args: Any, **keywords: Any) -> Any:
        """Call a function as the kernel would."""

    def refuse(self, problem: str, advice: str, kind: type[Exception] | None = None) -> NoReturn:
        """If Python too is sure to fail here, `kind` is its error, which a `try` may catch."""
        self.depth_of_failure = len(self.build.drafts)
        raise refusal(self.build.at, problem, advice) from kind

    def refuse_unknown(self, problem: str, advice: str) -> NoReturn:
        """Refuse for want of a compile-time value."""
        raise NotConstantError(refusal(self.build.at, problem, advice))

    def usable(self, value: Any) -> Any:
        if isinstance(value, Unusable):
            self.refuse_unknown(value.problem, value.advice)
        if isinstance(value, Choice):
            form, *others = self.forms_of(value) or [min(value.options)]  # none: nothing gets here
            if others:
                raise UndecidedError(value, self.build.at)
            return value.options[form]
        return value

    def forms_of(self, choice: Choice) -> list[int]:
        """The options that a choice may have taken, on the paths that get here."""
        cases = together(self.cases, choice.cases)
        return sorted({case[choice.key] for case in cases if choice.key in case})

    @contextmanager
    def assuming(self, cases: Sequence[Case]) -> Iterator[None]:
        outer, self.cases = self.cases, together(self.cases, cases)
        try:
            yield
        finally:
            self.cases = outer

    def require_immutable(self, value: Any) -> None:
        """Before Python computes with an object, since launches watch only its attributes."""
        for leaf in leaves(value):
            if not isinstance(leaf, _IMMUTABLE):
                self.refuse(
                    f"A kernel cannot compute with {describe(leaf)}, which could change unseen.",
                    "Use one of its attributes, or a number, a tuple or a record.",
                )

    def require_transparent(self, function: Any) -> None:
        """Before a call or a launch, which may be under differentiation."""
        if self.levels and (what := getattr(type(function), "_opaque", None)):
            self.refuse(f"{what} has no derivative.", "Make it a kernel, or a plain helper.")

    def require_ordinary(self, record: Any, *methods: str) -> None:
        """Before the compiler does to a record what its class may do in its own way."""
        kind = record if isinstance(record, type) else type(record)
        for name in methods:
            if is_record_type(kind) and own_method(kind, name):
                self.refuse(
                    f"`{kind.__name__}` has its own `{name}`, which kernels do not run.",
                    "Move that code to a helper or to a method with a plain name, and call it.",
                )

    def spend(self, operations: int = 1, expected: int = 0) -> None:
        """Count work that emits nothing, and stop a kernel that grows, or would grow, too large."""
        self.build.emitted += operations
        if self.build.emitted + expected > MOST_OPERATIONS:
            self.refuse(
                f"Unrolled, this kernel would pass the limit of {MOST_OPERATIONS:,} operations.",
                "Work on arrays element by element, in loops over `range`, which stay rolled.",
            )

    def check(self, condition: ir.Value, fault: ir.Fault, saved: Sequence[ir.Value] = ()) -> None:
        if self.options.checked or fault.is_window or not fault.implicit or condition is ir.FALSE:
            self.build.check(condition, fault, saved)
        if condition is ir.FALSE:
            raise Unreachable

    def require(
        self,
        condition: ir.Value,
        summary: str,
        error: Callable[..., BaseException],
        *saved: ir.Value,
        is_window: bool = False,
    ) -> None:
        """Raise `error(*saved)` unless the condition holds, as Python or NumPy would."""
        if condition is ir.TRUE:
            return
        place = self.place()

        def make(values: Sequence[Any]) -> BaseException:
            bare = error(*(value.item() for value in values))
            return type(bare)(f"{bare} ({place})")

        self.check(condition, ir.Fault(summary, make, is_window=is_window), saved)

    def place(self) -> str:
        at = self.build.at
        return f'in kernel `{self.kernel_name}`, file "{at.file}", line {at.line}'

    def static_int(self, value: Any, what: str) -> int:
        """An integer that must be known now. It may depend on the lengths of short axes."""
        if not is_integral(value):
            self.refuse(f"{what} must be an integer, not {describe(value)}.", "Use `int(...)`.")
        return self.fix(value.value, what) if isinstance(value, Scalar) else int(value)

    def fix(self, value: ir.Value, what: str) -> int:
        (settled,), extents = self._settle([value])
        if settled is None and self.windows:
            (settled,), extents = self._settle([value], with_windows=True)
        if settled is not None:
            self.fixed_extents |= extents
            return settled
        if (longest := max(extents.values(), default=0)) > LONGEST_FIXED_AXIS:
            self.refuse(
                f"{what} must be known at compile time, but comes from an axis of {longest:,}"
                f" elements, and only those of at most {LONGEST_FIXED_AXIS} are compiled in.",
                "Loop over that axis with `range` or `tg.parallel`.",
            )
        return self.refuse_unknown(
            f"{what} must be known at compile time.",
            "Use a literal, a global, or a parameter annotated `tg.Const`.",
        )

    def decide(self, condition: ir.Value) -> bool | None:
        """By the arguments' shapes, if they say. The kernel then serves only shapes that agree."""
        own = self.shapes
        if (outcome := _for_shapes(condition, own)) is not None and known(condition) is None:
            self.assumptions.append(Assumption(condition, outcome, own))
        return outcome

    def fix_if_small(self, lengths: Sequence[ir.Value], most: int) -> tuple[ir.Value, ...]:
        """As constants, if short axes decide them all and they come to at most so many elements."""
        if all(isinstance(length, ir.Constant) for length in lengths):
            return tuple(lengths)
        settled, extents = self._settle(lengths)
        numbers = [number for number in settled if number is not None]
        is_fixed = extents.keys() <= self.fixed_extents.keys()
        if len(numbers) < len(lengths) or not (is_fixed or math.prod(numbers) <= most):
            return tuple(lengths)
        self.fixed_extents |= extents
        return tuple(map(ir.constant, numbers))

    def _settle(
        self, values: Sequence[ir.Value], with_windows: bool = False
    ) -> tuple[list[int | None], dict[tuple[int, ...], int]]:
        """Each as a number if that can be, and the lengths of the axes that were looked at."""
        extents: dict[tuple[int, ...], int] = {}

        def leaf(value: ir.Value) -> ir.Value | None:
            if with_windows and value in self.windows:
                length, require_whole = self.windows[value]
                require_whole()
                return ir.constant(length)
            if isinstance(value, ir.Input) and value.name == "extent":
                extents[value.key] = length = self.shapes[value.key[0]][value.key[1]]
                return ir.constant(length) if length <= LONGEST_FIXED_AXIS else None
            return value if isinstance(value, ir.Constant) else None

        found = (worked_out(value, leaf, self.build.redo) for value in values)
        return [int(v.value) if isinstance(v, ir.Constant) else None for v in found], extents

    @contextmanager
    def in_region(self, is_iteration: bool) -> Iterator[None]:
        outer = self.is_serial, self.is_iteration
        self.is_serial, self.is_iteration = False, self.is_iteration or is_iteration
        try:
            yield
        finally:
            self.is_serial, self.is_iteration = outer

    @contextmanager
    def tentatively(self) -> Iterator[None]:
        """If what is translated inside fails, it leaves no trace. A path may end there, though."""
        build, frame, trial = self.build, self.frame, Draft()
        before = dict(frame.variables), build.emitted, build.at
        try:
            with build.inside(trial):
                yield
        except Unreachable:
            build.adopt(trial)
            raise
        except Exception:
            frame.variables, build.emitted, build.at = before
            raise
        build.adopt(trial)

    @contextmanager
    def holding(self, value: Any) -> Iterator[None]:
        """Count a value that is not in a variable, but will be read after the code inside."""
        self.held.append(value)
        try:
            yield
        finally:
            self.held.pop()

    def references(self, buffer: ir.Buffer) -> int:
        """How many views of a buffer may still be read."""
        return sum(isinstance(leaf, View) and leaf.buffer is buffer for leaf in self.readable())

    def readable(self) -> Iterator[Any]:
        """The parts of all values that may still be read: those that are held, and in variables."""
        values = list(self.held)
        for frame in self.frames:
            values += (
                value
                for name, value in frame.variables.items()
                if frame.live is None or name in frame.live or not name.isidentifier()
            )
        seen = set(self.frames)
        while values:
            for leaf in leaves(values.pop()):
                yield leaf
                if isinstance(leaf, Series):
                    values.append(leaf.source)
                # A closure keeps the variables of a call that has returned.
                if isinstance(leaf, Closure) and leaf.parent not in seen:
                    seen.add(leaf.parent)
                    values += leaf.parent.variables.values()
