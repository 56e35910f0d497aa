"""What a rewritten function calls. Each hook's first arguments are bound by `rewrite`.

A slice is a view, and taking one touches no memory. Its elements count as read at the moment when
it is used as a value: as an operand, as the argument of a NumPy function, or by being unpacked.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from triga.debug import arithmetic
from triga.debug.arithmetic import Operator
from triga.debug.indexing import FromEnd, check_index
from triga.debug.memory import Kind, Memory
from triga.debug.source import HOOKS, Line

running_memory: ContextVar[Memory] = ContextVar("running_memory")


def read(line: Line, value: Any) -> Any:
    if isinstance(value, np.ndarray):
        running_memory.get().touch(Kind.READ, line, value)
    elif hasattr(type(value), "__dlpack__"):
        return running_memory.get().on_host(value)
    return value


def read_all(line: Line, value: Any) -> Any:
    if isinstance(value, tuple | list):
        for item in value:
            read_all(line, item)
    return read(line, value)


def iterate(line: Line, value: Any) -> Any:
    """Iterating over a vector reads it. Over a matrix, it only takes views."""
    return read(line, value) if getattr(value, "ndim", 2) < 2 else value


def unary(line: Line, operator: Operator, operand: Any) -> Any:
    return arithmetic.UNARY[operator](read(line, operand))


def binary(line: Line, operator: Operator, left: Any, right: Any) -> Any:
    return arithmetic.binary(operator, read(line, left), read(line, right))


def accumulate(line: Line, operator: Operator, variable: object, left: Any, right: Any) -> Any:
    """One step of a parallel loop's reduction, which carries a float16 in float32."""
    result, totals = binary(line, operator, left, right), running_memory.get().half_totals
    if type(result) is not np.float16:
        return result
    rounded, exact = totals.get(variable, (None, None))
    wide = (exact if x is rounded else np.float32(np.float16(x)) for x in (left, right))
    exact = arithmetic.binary(operator, *wide)
    totals[variable] = (rounded := np.float16(exact)), exact
    return rounded


def augment(
    line: Line, operator: Operator, reduces: bool, variable: object, old: Any, operand: Any
) -> Any:
    """`old += operand` and the like, which change an array in place.

    `variable` stands for the target if a parallel loop reduces into it, and is otherwise None.
    """
    if not isinstance(old, np.ndarray):
        if variable:
            return accumulate(line, operator, variable, old, operand)
        return binary(line, operator, old, operand)
    whole = Indexer(line, "the array", reduces, old)
    whole.updated(..., operator, whole.load(...), operand)
    return old


class GroupCall(NamedTuple):
    """`kernel[groups, size]`, in another kernel."""

    function: Any
    grid: Any


class Indexer:
    """Stands for `a` in `a[index]`. `reduces` marks both ends of `a[k] = a[k] + x`."""

    def __init__(self, line: Line, name: str, reduces: bool, container: Any) -> None:
        self.line, self.name, self.reduces, self.memory = line, name, reduces, running_memory.get()
        self.container = self.memory.on_host(container)
        indivisible = reduces and self.memory.updates_are_atomic(container)
        self.loading = Kind.KEEP if indivisible else Kind.READ
        self.storing = Kind.UPDATE if indivisible else Kind.WRITE

    def __getitem__(self, index: Any) -> Any:
        self.check(index)
        value = self.container[index]
        if hasattr(self.container, "py_func"):
            return GroupCall(self.container.py_func, index)
        if not isinstance(self.container, np.ndarray):
            return value
        is_view = isinstance(value, np.ndarray) and np.may_share_memory(value, self.container)
        return value if is_view and not self.reduces else self.load(index)

    def __setitem__(self, index: Any, value: Any) -> None:
        self.check(index)
        array = self.container
        if not isinstance(array, np.ndarray):
            array[index] = value
            return
        self.check_writable()
        before = array[index].tobytes()
        value = read_all(self.line, value)
        # NumPy overlooks some overlaps, as of two vectors with different strides.
        array[index] = value.copy() if isinstance(value, np.ndarray) else value
        same_value = array[index].tobytes() == before
        self.memory.progress += not same_value
        if self.storing is Kind.WRITE:
            self.memory.touch(Kind.WRITE, self.line, array, index, same_value)
            return
        self.memory.touch_changed(self.line, array, index, before)
        if self.memory.nan_wins_at(array, index):
            array[index] = np.nan

    def load(self, index: Any) -> Any:
        self.memory.touch(self.loading, self.line, self.container, index)
        value = self.container[index]
        return value.copy() if isinstance(value, np.ndarray) else value

    def updated(self, index: Any, operator: Operator, old: Any, operand: Any) -> None:
        if self.storing is Kind.UPDATE and not self.memory.in_parallel_loop:
            old = self.load(index)  # other items have run since, if the operand was a collective
        if isinstance(old, np.ndarray):
            arithmetic.in_place(operator, old, read(self.line, operand))
            self[index] = old
        else:
            self[index] = binary(self.line, operator, old, operand)

    def check(self, index: Any) -> None:
        if isinstance(self.container, np.ndarray):
            shared = self.memory.find(self.container)
            if shared and shared.array is self.container:
                self.name = shared.name = shared.name or self.name
            check_index(self.name, index, self.container.shape)
            for part in index if isinstance(index, tuple) else (index,):
                read(self.line, part)
        elif isinstance(self.container, tuple | list) and not isinstance(index, slice):
            # Whether a negative one is known at compile time, as an axis is, cannot be told here.
            place = FromEnd(index) if type(index) is int else index
            check_index(self.name, place, (len(self.container),))

    def check_writable(self) -> None:
        shared = self.memory.find(self.container)
        array = shared.array if shared else self.container
        repeats = array.size and any(
            n > 1 and not step for n, step in zip(array.shape, array.strides, strict=True)
        )
        if repeats or not self.container.flags.writeable:
            name = shared.name if shared else self.name
            what = "a broadcast array" if repeats else "read-only"
            raise ValueError(f"`{name}` is {what}, but the kernel writes to it")


class Updater:
    """`a[index] += x` becomes `Updater(a)[index](x)`, which keeps Python's order of evaluation."""

    def __init__(
        self, line: Line, name: str, reduces: bool, operator: Operator, container: Any
    ) -> None:
        self.indexer, self.operator = Indexer(line, name, reduces, container), operator

    def __getitem__(self, index: Any) -> Callable[[Any], None]:
        self.indexer.check(index)
        is_array = isinstance(self.indexer.container, np.ndarray)
        old = self.indexer.load(index) if is_array else self.indexer[index]
        return functools.partial(self.indexer.updated, index, self.operator, old)


class Carried(NamedTuple):
    """What is left in a variable from outside a parallel loop that the loop overwrites."""

    name: str
    assigned_on: Line


def refuse_carried(line: Line, value: Any) -> Any:
    if isinstance(value, Carried):
        raise ValueError(
            f"race: `{value.name}` is read on {line}, and may hold what any iteration assigned on "
            f"{value.assigned_on}. A parallel loop may update an outer variable only as a "
            "reduction or a scan."
        )
    return value


class Watchdog:
    """Passes on the condition of a `while` loop, and raises if a whole turn changed nothing."""

    PERIOD = 256

    def __init__(self, line: Line, counters: set[str]) -> None:
        self.memory = running_memory.get()
        self.counters = counters  # These change, but have no say in when the loop ends.
        self.turns = 0
        self.state: object = None

    def __call__(self, condition: Any) -> Any:
        self.turns += 1
        if self.turns >= self.PERIOD and self.turns % self.PERIOD < 2 and condition:
            if self.memory.abandoned:
                raise SystemExit
            state = [self.memory.progress] + [
                self.snapshot(value)
                for name, value in sys._getframe(1).f_locals.items()
                if name not in self.counters and not name.startswith(HOOKS)
            ]
            if self.turns % self.PERIOD and state == self.state:
                raise RuntimeError(
                    "this loop never ends, since a turn of it changes nothing. "
                    "No item or iteration may wait for another, except at a barrier."
                )
            self.state = state
        return condition

    def snapshot(self, value: Any) -> object:
        if isinstance(value, np.ndarray):
            shared = self.memory.find(value)
            return value.__array_interface__ if shared else value.tobytes()
        if isinstance(value, tuple | list):
            return [self.snapshot(item) for item in value]
        if hasattr(value, "__dataclass_fields__") and not isinstance(value, type):
            return [self.snapshot(getattr(value, name)) for name in value.__dataclass_fields__]
        return repr(value)
