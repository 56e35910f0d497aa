"""What the compiler is told: a kernel's arguments, its options, and the code it should write.

Arrays and scalars are each numbered in the order that a depth-first walk of the arguments meets
them. Every sequence of arrays or of scalars that crosses the compiler's border is in that order.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

Triple: TypeAlias = tuple[int, int, int]
Dialect: TypeAlias = Literal["c", "cuda", "opencl"]

WIDEST_ACCESS = 16  # bytes that a GPU item can load or store at once
LONGEST_AXIS = 2**48  # of the arrays of a launch whose sizes are not known


@dataclass(frozen=True)
class ScalarArgument:
    """A number, whose `kind` is `bool`, `int`, `float`, `complex` or a NumPy scalar type."""

    kind: type


@dataclass(frozen=True)
class ArrayArgument:
    dtype: np.dtype[Any]
    ndim: int


@dataclass(frozen=True, eq=False)
class ConstantArgument:
    """A value that is compiled in: a `tg.Const`, a function, a dtype, a string or None."""

    value: object


@dataclass(frozen=True)
class RecordArgument:
    """A tuple, named tuple or frozen dataclass, with its items in the order of its fields."""

    kind: type
    items: tuple[Argument, ...]


Argument: TypeAlias = ScalarArgument | ArrayArgument | ConstantArgument | RecordArgument


# Gives an array's type and shape, or a TypeError. Only the runtime knows other libraries' arrays.
DescribeArray: TypeAlias = Callable[[Any], tuple[np.dtype[Any], tuple[int, ...]]]


class Layout(NamedTuple):
    """Where an array's elements lie in the memory that the kernel will see.

    Strides are in bytes, and are multiples of the item size (of half of it, for complex numbers).
    Arrays whose bytes may overlap carry the same `memory` label, and `offset` is the distance in
    bytes from any point that they agree on to this array's element (0, ..., 0). The address of
    that element is a multiple of `alignment`, a power of two up to `WIDEST_ACCESS`.

    A *notional* layout stands for any in which the array does not overlap itself. It tells the
    array's own elements apart, and says nothing of how they lie among others' with its label.
    """

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    memory: int
    offset: int = 0
    alignment: int = 1
    is_notional: bool = False


@dataclass(frozen=True)
class Options:
    """The arguments of `@tg.kernel`. On a GPU, loops run in groups of `group_size` items."""

    checked: bool = True
    fast_math: bool = False
    group_size: int | None = None
    max_registers: int | None = None
    libraries: bool = True
    choices: tuple[tuple[str, bool | int | str], ...] = ()  # of schedules, as `tg.tune` made them
    clipped: frozenset[Hashable] = frozenset()  # the places of slices, as a `ClipError` named them
    is_exported: bool = False  # so that its caller is not Python, and its result a flat list


def no_routines(name: str) -> bool:
    return False


@dataclass(frozen=True)
class Target:
    """What the generated code may rely on."""

    dialect: Dialect  # which decides only how code is spelled
    has_groups: bool = True  # of items, as a GPU does. Otherwise it has threads and vectors
    has_shuffles: bool = False  # and votes, among the items of a subgroup
    fma: bool = True
    float64: bool = True
    atomics64: bool = True
    # Of those in `ir.requests`. It may have to load a library, so it is asked only about a use.
    has_routine: Callable[[str], bool] = no_routines

    # Without groups: the width of a vector register, this device's part of the last-level caches,
    # and the symbols that the system's libmvec exports.
    vector_bytes: int = 16
    cache_bytes: int = 1 << 30
    vector_functions: frozenset[str] = frozenset()
    threads: int = 1  # which may decide nothing that changes a bit of a result

    # With groups.
    compute_units: int = 1
    max_group_size: int = 1024
    max_group_shape: Triple = (1024, 1024, 64)
    max_groups: Triple = (2**31 - 1, 65535, 65535)
    local_bytes: int = 48 * 1024
    # A CPU's OpenCL runs the items of a group in turn. Barriers are then slow, and PoCL has been
    # seen to compile wrongly those that a group may skip, by a branch, a loop or an early return.
    runs_items_together: bool = True

    @property
    def widest_group(self) -> int:
        """The most items in a group that has one dimension."""
        return min(self.max_group_size, self.max_group_shape[0])
