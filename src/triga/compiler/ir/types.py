"""The types of the IR are NumPy's dtypes. This module names those that the compiler itself uses."""

from __future__ import annotations

from functools import cache
from typing import Any, TypeAlias

import numpy as np

Type: TypeAlias = np.dtype[Any]

BOOL: Type = np.dtype(np.bool_)
U8: Type = np.dtype(np.uint8)
U16: Type = np.dtype(np.uint16)
I32: Type = np.dtype(np.int32)
U32: Type = np.dtype(np.uint32)
I64: Type = np.dtype(np.int64)
U64: Type = np.dtype(np.uint64)
F16: Type = np.dtype(np.float16)
F32: Type = np.dtype(np.float32)
F64: Type = np.dtype(np.float64)
C128: Type = np.dtype(np.complex128)

SUPPORTED: frozenset[Type] = frozenset(
    map(np.dtype, "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16".split())  # noqa: SIM905
)

# What an `exact_` operation gives once it, or one before it, has left 64 bits. It is to these
# integers what NaN is to floats, so a reduction can be checked once, after its loop.
OVERFLOWED = -(2**63)


def is_integer(type: Type) -> bool:
    return type.kind in "iu"


@cache
def limits(type: Type) -> tuple[int, int]:
    """The least and greatest values of an integer type, or of bool."""
    if type == BOOL:
        return 0, 1
    info = np.iinfo(type)
    return int(info.min), int(info.max)


def holds(outer: Type, inner: Type) -> bool:
    """Whether every value of `inner` converts to `outer` exactly."""
    if is_integer(inner) and outer.kind in "fc":
        return inner.itemsize < component(outer).itemsize
    return bool(np.can_cast(inner, outer))


def unsigned(type: Type) -> Type:
    """The unsigned integer type of the same size."""
    return np.dtype(f"u{type.itemsize}")


def component(type: Type) -> Type:
    """The type of a complex number's parts. Any other type is its own."""
    return np.dtype(f"f{type.itemsize // 2}") if type.kind == "c" else type


def for_totals(type: Type) -> Type:
    """The type in which NumPy accumulates many terms of this one."""
    return F32 if type == F16 else type


def short_name(type: Type) -> str:
    return "bool" if type == BOOL else f"{type.kind}{8 * type.itemsize}"
