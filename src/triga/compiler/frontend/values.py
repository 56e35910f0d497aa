"""What a Python expression can stand for while a kernel is translated.

Beside the classes here, any Python object stands for itself. Tuples, lists and records are real
ones, whose items may be stand-ins.
"""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cache
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from triga.compiler.frontend.dicts import Entries
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.folding import known
from triga.compiler.ir.types import BOOL, C128, F64, I64, Type, component

PYTHON_TYPES: dict[type, Type] = {bool: BOOL, int: I64, float: F64, complex: C128}


class StandIn:
    """Something that exists only while a kernel runs."""


@dataclass(frozen=True, eq=False)
class Scalar(StandIn):
    """A number. A weak one is Python's own, and takes the type of a NumPy one that it meets."""

    value: ir.Value
    weak: bool
    alternatives: tuple[Alternative, ...] = ()
    is_literal: bool = False  # it is one of several constants that float32 would not harm


class Negated(Scalar):
    """An index that the user wrote with a minus sign, and that counts from the end if negative."""


class Alternative(NamedTuple):
    """What a number really is if `taken`. See `alternatives.py`."""

    kind: Kind
    taken: ir.Value
    number: Any  # a constant, a plain `Scalar`, or None if the common value equals it


class Axis(NamedTuple):
    """One axis of a view: each step along it moves `step` along an axis of the buffer."""

    along: int
    step: ir.Value
    length: ir.Value


@dataclass(frozen=True, eq=False)
class Lens:
    """A way to see the elements of another view, which steps along its axes could not give.

    A reshape is `doubtful` if NumPy would give a view or a copy, as the strides fall out.
    """

    kind: Literal["reshape", "flat", "diagonal", "real", "imag"]
    base: View
    shape: tuple[ir.Value, ...] = ()  # of the first two kinds
    is_doubtful: bool = False


@dataclass(frozen=True, eq=False)
class View(StandIn):
    """An array. `origin` is where its first element lies in the buffer, or in what a lens shows."""

    buffer: ir.Buffer
    origin: tuple[ir.Value, ...]
    axes: tuple[Axis, ...]
    lens: Lens | None = None

    def along(self, axes: Iterable[Axis], origin: Iterable[ir.Value] | None = None) -> View:
        start = self.origin if origin is None else tuple(origin)
        return View(self.buffer, start, tuple(axes), self.lens)

    @property
    def dtype(self) -> Type:
        if self.lens is None:
            return self.buffer.type
        is_part = self.lens.kind in ("real", "imag")
        return component(self.buffer.type) if is_part else self.lens.base.dtype

    @property
    def ndim(self) -> int:
        return len(self.axes)

    @property
    def shape(self) -> tuple[ir.Value, ...]:
        return tuple(axis.length for axis in self.axes)

    @property
    def form(self) -> Hashable:
        """All that is compiled in: its array, and how its axes run."""
        lens = self.lens and (self.lens.kind, self.lens.base.form, self.lens.is_doubtful)
        return self.buffer, lens, len(self.origin), *((a.along, known(a.step)) for a in self.axes)


class Masked(NamedTuple):
    """What `full[mask]` was made from. Nothing ever writes to either."""

    full: View
    mask: View


# One way that things may be together: the options of choices, by their keys, and the truths of
# conditions. See `choices.py`.
Case: TypeAlias = dict[Hashable, int]


@dataclass(frozen=True, eq=False)
class Choice(StandIn):
    """One of several arrays: the option whose number the selector holds. Later keys are greater."""

    key: int
    selector: ir.Value
    options: Mapping[int, View]
    cases: list[Case]


def together(left: Iterable[Case], right: Sequence[Case]) -> list[Case]:
    """The cases that agree with one of each list."""
    pairs = ((a, b) for a in left for b in right)
    return distinct(a | b for a, b in pairs if all(a.get(key, b[key]) == b[key] for key in b))


def distinct(cases: Iterable[Case]) -> list[Case]:
    return list({frozenset(case.items()): case for case in cases}.values())


@dataclass(frozen=True, eq=False)
class Range(StandIn):
    start: Any
    stop: Any
    step: Any


@dataclass(frozen=True, eq=False)
class ParallelRanges(StandIn):
    ranges: tuple[Range, ...]


@dataclass(frozen=True, eq=False)
class Series(StandIn):
    """Anything else that a loop can run over. If `fixed`, positions must be constants."""

    length: Any
    item: Callable[[Any], Any]
    fixed: bool = False
    source: Any = None  # what the items are read from, as the loop comes to each


@dataclass(frozen=True)
class LongList:
    """A list whose length is known only at run time, as a record. See `growing.py`.

    Each column has a row for each item, and holds one field if the items are of a `record` class.
    Lists of lists have an axis for each level of their `depth`.
    """

    columns: tuple[View, ...]
    kinds: tuple[Kind, ...]
    record: type | None
    depth: int


class Function(StandIn):
    """Something to call."""


@dataclass(frozen=True, eq=False)
class Method(Function):
    """A function with its first argument given."""

    function: Any
    receiver: Any


@dataclass(frozen=True, eq=False)
class Deferred(StandIn):
    """A call that the host makes after the kernel has run, as to format a message."""

    function: Callable[..., Any]
    args: tuple[Any, ...]


@dataclass(frozen=True, eq=False)
class Maybe(StandIn):
    """A variable that only some paths have set."""

    is_set: Any
    value: Any


@dataclass(frozen=True, eq=False)
class OrNone:
    """A tuple on some paths, and None on the others. It merges as a record does."""

    is_given: Any
    value: Any

    @classmethod
    def of(cls, value: Any) -> OrNone:
        if isinstance(value, OrNone):
            return value
        return cls(False, DEAD) if value is None else cls(True, value)


@dataclass(frozen=True, eq=False)
class Unusable(StandIn):
    """Something that is refused only if it is used."""

    problem: str
    advice: str


class Absent(Enum):
    UNSET = "not assigned on this path"
    DEAD = "never read on this path"


UNSET, DEAD = Absent.UNSET, Absent.DEAD


class Kind(NamedTuple):
    """The type of a number."""

    type: Type
    weak: bool

    def sample(self) -> Any:
        one = self.type.type(1)
        return one.item() if self.weak else one


def is_number(value: Any) -> bool:
    return isinstance(value, Scalar | int | float | complex | np.number | np.bool_)


def is_integral(value: Any) -> bool:
    return is_number(value) and kind_of(value).type.kind in "iu"


def kind_of(number: Any) -> Kind:
    if isinstance(number, Scalar):
        return Kind(number.value.type, number.weak)
    if isinstance(number, np.generic):
        return Kind(number.dtype, False)
    return _weak_kind(number.__class__)


@cache
def _weak_kind(python_type: type) -> Kind:
    return Kind(next(t for base, t in PYTHON_TYPES.items() if issubclass(python_type, base)), True)


def number(value: ir.Value, weak: bool = True) -> Any:
    """The stand-in for an IR value, or the number itself if it is known."""
    if isinstance(value, ir.Constant):
        return value.value if weak else value.type.type(value.value)
    return Scalar(value, weak)


def is_record_type(kind: Any) -> bool:
    if not isinstance(kind, type) or issubclass(kind, StandIn):
        return False
    if dataclasses.is_dataclass(kind):
        return bool(kind.__dataclass_params__.frozen)  # type: ignore[attr-defined]
    return kind in (tuple, list) or (issubclass(kind, tuple) and hasattr(kind, "_fields"))


def items_of(value: Any) -> Sequence[Any] | None:
    """The items of a tuple, list or record. None for anything else."""
    if not is_record_type(type(value)):
        return None
    if isinstance(value, tuple | list):
        return value
    return [getattr(value, field.name) for field in dataclasses.fields(value)]


def field_names(kind: Any) -> Sequence[str]:
    """Empty for plain tuples and lists."""
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    return getattr(kind, "_fields", ())


def own_method(kind: type, name: str) -> bool:
    """Whether a class has a method that somebody wrote, as against a built-in or generated one."""
    code = getattr(inspect.unwrap(getattr(kind, name, kind)), "__code__", None)
    return code is not None and code.co_filename != "<string>"


def make_record(kind: Any, items: Sequence[Any]) -> Any:
    """A record with these items, made without running any of its own code."""
    if kind is list:
        return list(items)
    if issubclass(kind, tuple):
        return tuple.__new__(kind, items)
    record = object.__new__(kind)
    for name, item in zip(field_names(kind), items, strict=True):
        object.__setattr__(record, name, item)
    return record


def map_items(value: Any, change: Callable[[Any], Any]) -> Any:
    """`change` applied to the items of a record, which is kept if they all are."""
    items = items_of(value) or ()
    changed = [change(item) for item in items]
    same = all(new is old for new, old in zip(changed, items, strict=True))
    return value if same else make_record(type(value), changed)


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, Maybe):
        yield from leaves(value.value)
    elif isinstance(value, Method):
        yield from leaves(value.receiver)
    elif isinstance(value, Choice):
        yield from (value, *value.options.values())
    elif isinstance(value, slice):
        yield from leaves((value.start, value.stop, value.step))
    elif (items := items_of(value)) is None:
        yield value
    else:
        for item in items:
            yield from leaves(item)


def is_static(value: Any) -> bool:
    """Whether it is known in full at compile time."""
    return not any(isinstance(leaf, StandIn) for leaf in leaves(value))


def are_same_constant(a: Any, b: Any) -> bool:
    """Whether two Python objects are sure to compile alike. 0.0 and -0.0 are not."""
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if (items := items_of(a)) is not None:
        others = items_of(b) or ()
        return len(items) == len(others) and all(map(are_same_constant, items, others))
    simple = int | float | complex | str | range | np.generic | np.dtype
    return isinstance(a, simple) and repr(a) == repr(b)


def python_type(value: Any) -> type:
    """The class that the value would have in the interpreter."""
    if isinstance(value, Scalar):
        return type(kind_of(value).sample())
    if isinstance(value, Entries):
        return dict
    classes = {View: np.ndarray, Range: range, Deferred: str, LongList: list}
    return classes.get(type(value), type(value))


def describe(value: Any) -> str:
    """What a value is, for a message."""
    if value is None:
        return "None"
    if isinstance(value, View):
        return f"a {value.ndim}-dimensional array"
    if isinstance(value, Choice):
        return "one of several arrays"
    if type(value) in (tuple, list):
        return f"a {type(value).__name__} of {len(value)}"
    if isinstance(value, Series | ParallelRanges):
        return "an iterator"
    if isinstance(value, ModuleType):
        return f"the module `{value.__name__}`"
    is_function = isinstance(value, Function | FunctionType | BuiltinFunctionType | np.ufunc)
    name = "function" if is_function else python_type(value).__name__
    return f"{'an' if name[0] in 'aeioAEIO' else 'a'} {name}"


def describe_first(value: Any) -> str:
    """The same, to open a sentence."""
    text = describe(value)
    return text[0].upper() + text[1:]


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
