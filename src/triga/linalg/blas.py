"""Puts the routines on views into BLAS's terms, for the CPU and CUDA alike.

BLAS knows only matrices stored by columns. One stored by rows is, to BLAS, its own transpose. That
costs nothing: an input gets the flag "T", and for an output the whole equation is transposed.

There is no flag that conjugates without transposing. So a conjugated input must be the transpose
of one that is stored as the output is, which it is wherever the algorithms use one.
"""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from triga.linalg.portable import Routines, Tile
from triga.vendor import Address, Stored


def address_of(a: Tile) -> Address:
    return Address(a.ctypes.data if isinstance(a, np.ndarray) else a.pointer)


def by_columns(a: Tile) -> Stored | None:
    """None unless each column is contiguous. The stride of an axis of length 1 means nothing."""
    (rows, columns), (down, across), size = a.shape, a.strides, a.dtype.itemsize
    leading = across // size if columns > 1 else rows
    is_contiguous = down == size or rows == 1
    return Stored(address_of(a), leading) if is_contiguous and leading >= rows else None


def as_input(a: Tile, conjugate: bool) -> tuple[str, Stored] | None:
    """The flag and the stored matrix that together mean `a`, or its conjugate."""
    conjugate = conjugate and a.dtype.kind == "c"
    if not conjugate and (stored := by_columns(a)):
        return "N", stored
    if stored := by_columns(a.T):
        return "C" if conjugate else "T", stored
    return None


class Blas(Routines, ABC):
    @abstractmethod
    def call(self, name: str, dtype: np.dtype[Any], *arguments: str | int | np.generic) -> None:
        """Call a routine, given its name without a prefix and its arguments in Fortran's order."""

    def gemm(
        self,
        c: Tile,
        a: Tile,
        b: Tile,
        alpha: float,
        conjugate_a: bool = False,
        conjugate_b: bool = False,
    ) -> None:
        out, left, right = by_columns(c), as_input(a, conjugate_a), as_input(b, conjugate_b)
        shape, number = c.shape, c.dtype.type
        if not (out and left and right):  # cᵀ ← cᵀ + alpha bᵀ aᵀ
            out, shape = by_columns(c.T), shape[::-1]
            left, right = as_input(b.T, conjugate_b), as_input(a.T, conjugate_a)
        if not (out and left and right):
            raise _unfit(c, a, b)
        sizes = *shape, a.shape[1]
        operands = number(alpha), *left[1], *right[1], number(1), *out
        self.call("gemm", c.dtype, left[0], right[0], *sizes, *operands)

    def herk(self, c: Tile, a: Tile) -> None:
        name, adjoint = ("herk", "C") if c.dtype.kind == "c" else ("syrk", "T")
        flags, out, factor = ("L", "N"), by_columns(c), by_columns(a)
        if not (out and factor):  # cᵀ ← cᵀ - (aᵀ)ᴴ aᵀ
            flags, out, factor = ("U", adjoint), by_columns(c.T), by_columns(a.T)
        if not (out and factor):
            raise _unfit(c, a)
        one = c.dtype.type(1).real
        self.call(name, c.dtype, *flags, *a.shape, -one, *factor, one, *out)

    def trsm(
        self, b: Tile, t: Tile, *, lower: bool, unit: bool = False, conjugate: bool = False
    ) -> None:
        side, shape, out, triangle = "L", b.shape, by_columns(b), as_input(t, conjugate)
        if not (out and triangle):  # bᵀ ← bᵀ t⁻ᵀ
            side, shape, lower = "R", shape[::-1], not lower
            out, triangle = by_columns(b.T), as_input(t.T, conjugate)
        if not (out and triangle):
            raise _unfit(b, t)
        operation, stored = triangle
        flags = side, "L" if lower == (operation == "N") else "U", operation, "U" if unit else "N"
        self.call("trsm", b.dtype, *flags, *shape, b.dtype.type(1), *stored, *out)


def lower_triangle(a: Tile) -> tuple[str, Stored]:
    """Which triangle of which stored matrix is the lower one of `a`."""
    if not (found := as_input(a, conjugate=False)):
        raise _unfit(a)
    return "L" if found[0] == "N" else "U", found[1]


def _unfit(*tiles: Tile) -> Exception:
    return ValueError(f"BLAS cannot work on tiles with strides {[tile.strides for tile in tiles]}")
