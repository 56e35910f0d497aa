"""`matmul`: three plain loops, which the compiler tiles for each device."""

from typing import Any

import numpy as np

import triga as tg
from triga.algorithms.operands import (
    NUMBERS,
    Data,
    Operand,
    as_array,
    as_dtype,
    computed,
    total_type,
)


def matmul(a: Any, b: Any) -> Operand:
    """The matrix product, with the shapes and types of `a @ b`.

    Either may be a vector or a stack of matrices. The result is a `tg.Array` if either is one.
    """
    a, b = as_array("a", a, NUMBERS), as_array("b", b, NUMBERS)
    if a.ndim == 0 or b.ndim == 0 or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ValueError(f"arrays of shapes {a.shape} and {b.shape} have no matrix product")
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shape = *stack, *a.shape[-2:-1], *b.shape[1:][-1:]
    dtype = as_dtype("the product", np.result_type(a.dtype, b.dtype), NUMBERS)

    def fill(c: tg.Array, a: tg.Array, b: tg.Array) -> None:
        a = a[None] if a.ndim == 1 else a
        b = b[:, None] if b.ndim == 1 else b
        c = c.reshape(*stack, a.shape[-2], b.shape[-1])
        for index in np.ndindex(stack):
            multiply(c[index], _matrix_at(a, index), _matrix_at(b, index))

    c = computed(fill, shape, dtype, a, b)
    return c if shape or isinstance(c, tg.Array) else c[()]


def _matrix_at(a: tg.Array, index: tuple[int, ...]) -> tg.Array:
    """Of a stack that is broadcast."""
    own = zip(index[len(index) + 2 - a.ndim :], a.shape, strict=False)
    return a[tuple(position % length for position, length in own)]


@tg.kernel(libraries=False)
def multiply(c: Data, a: Data, b: Data) -> None:
    kind = total_type(c.dtype).type
    for i, j in tg.parallel(*c.shape):
        total = kind(0)
        for k in range(a.shape[1]):
            total += kind(a[i, k]) * kind(b[k, j])
        c[i, j] = total
