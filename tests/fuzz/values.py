"""The values that a generated program has in hand: their code, and the type that Python gives."""

import functools
import operator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]
WIDE_FLOATS = [np.float32, np.float64]  # A sum of float16 would round, and so show its order.
FLOATS = [np.float16, *WIDE_FLOATS]
WHOLE = [*INTEGERS, int, int, int, np.int32, np.int64]
REAL = [*FLOATS, float]
TYPES = [*WHOLE, *REAL, *REAL, bool, np.bool_]

OPERATORS = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv,
    "//": operator.floordiv, "%": operator.mod, "**": operator.pow, "&": operator.and_,
    "|": operator.or_, "^": operator.xor, "<<": operator.lshift, ">>": operator.rshift,
    "<": operator.lt, "<=": operator.le, "==": operator.eq, "!=": operator.ne, ">": operator.gt,
}  # fmt: skip


# How each form of compound is made, and how its items are read.
FORMS = {
    "tuple": ("({}, {})", ["[0]", "[-1]"]),
    "named": ("Pair({}, {})", [".first", "[1]"]),
    "dataclass": ("Box({}, {})", [".left", ".right"]),
    "complex": ("complex({}, {})", [".real", ".imag"]),
    "vector": ("np.array([{}, {}, {}, {}])", ["[0]", "[1]", "[2]", "[3]"]),
}


class Compound(NamedTuple):
    """The kind of a value that holds others. The kind of a number is its type."""

    form: str
    items: tuple


class Value(NamedTuple):
    code: str
    kind: type | Compound

    def __str__(self):
        return self.code


class Helper(NamedTuple):
    name: str
    parameters: list
    result: type | Compound

    @property
    def is_pure(self):
        """A helper may write to the arrays that it is given."""
        return not vectors(Value("", kind) for kind in self.parameters)


def vector_of(kind):
    return Compound("vector", (kind,) * 4)


def form_of(kind):
    return kind.form if isinstance(kind, Compound) else "number"


def parts(values):
    """These values, and all that they hold."""
    for value in values:
        yield value
        if isinstance(value.kind, Compound):
            items = zip(FORMS[value.kind.form][1], value.kind.items, strict=True)
            yield from parts(Value(f"{value}{selector}", kind) for selector, kind in items)


def numbers(values):
    return [part for part in parts(values) if form_of(part.kind) == "number"]


def vectors(values):
    return [part for part in parts(values) if form_of(part.kind) == "vector"]


@dataclass
class Scope:
    """What an expression may use."""

    fixed: list = field(default_factory=list)  # Never assigned, written to or given a second name.
    variables: list = field(default_factory=list)
    # Arrays that nothing writes, `n` long in a row. Their kind is that of their elements.
    inputs: list = field(default_factory=list)
    helpers: list = field(default_factory=list)
    row: str = ""  # What comes before the last index of an input: "j, " in two dimensions.
    has_index: bool = False  # Whether `i` is defined.

    def nested(self, **changes):
        copies = {name: list(x) if isinstance(x, list) else x for name, x in vars(self).items()}
        return Scope(**copies | changes)

    def read_only(self, *more, **changes):
        """The scope of a parallel iteration or an inner function, which only read this one."""
        return self.nested(fixed=[*self.fixed, *self.variables, *more], variables=[], **changes)


def spelled(kind):
    return kind.__name__ if kind in (bool, int, float) else f"np.{kind.__name__}"


@functools.cache
def result_kind(symbol, left, right):
    """The type of `left symbol right`, or None if NumPy refuses it."""
    try:
        return type(OPERATORS[symbol](left(1), right(1)))
    except TypeError:
        return None


def cast(value, kind):
    """Convert in a way that never raises."""
    if value.kind == kind:
        return value
    if value.kind in REAL and kind in WHOLE:
        return cast(Value(f"whole({value})", int), kind)
    narrows_python_int = value.kind is int and kind in (*INTEGERS, np.float16, np.float32)
    if kind is not np.int64 and (narrows_python_int or (value.kind, kind) == (np.uint64, int)):
        value = cast(value, np.int64)
    return Value(f"{spelled(kind)}({value})", kind)


def combine(left, symbol, right):
    kind = result_kind(symbol, left.kind, right.kind)
    if kind is int and symbol in ("*", "**", "<<"):  # Or else few programs would stay in 64 bits.
        return Value(f"(({left} {symbol} {right}) & {2**36 - 1})", kind)
    return kind and Value(f"({left} {symbol} {right})", kind)


def fitted(value, other):
    """Keep a Python int within what the type that it meets can hold exactly."""
    if value.kind is int and other.kind not in (int, bool, np.int64):
        return Value(f"({value} & 127)", int)
    return value
