"""The types of elements that Triga has."""

from __future__ import annotations

from typing import Any

import numpy as np

from triga.backends.base import HostArray

DTYPES = {
    (dtype.kind, dtype.itemsize): dtype
    for dtype in map(np.dtype, "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16".split())  # noqa: SIM905
}
SUPPORTED = "bool, 8- to 64-bit integers, 16- to 64-bit floats, complex64 and complex128"


def native(dtype: np.dtype[Any], what: str = "an array") -> np.dtype[Any]:
    """The same type in this machine's byte order, if Triga supports it."""
    try:
        return DTYPES[dtype.kind, dtype.itemsize]
    except KeyError:
        raise TypeError(f"{what} has dtype {dtype}; Triga supports {SUPPORTED}") from None


def is_tidy(array: HostArray) -> bool:
    """Whether a kernel can work on it where it lies."""
    return array.flags.aligned and array.dtype.isnative
