"""`matmul`. On a CPU it is three plain loops, which the compiler tiles.

On a GPU, a group computes one block of the product, from slabs of the factors that it copies to
local memory. Each item keeps a small patch of the block in registers, and fetches the next slabs
while it works.
"""

from typing import Any

import numpy as np

import triga as tg
from triga.algorithms import hardware
from triga.algorithms.hardware import Hardware, ceil_div
from triga.algorithms.operands import NUMBERS, Data, Operand, as_array, as_dtype, computed

SIDE = 16  # of a GPU's square of items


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
        c, device = c.reshape(*stack, a.shape[-2], b.shape[-1]), hardware.current()
        for index in np.ndindex(stack):
            _multiply(c[index], _matrix_at(a, index), _matrix_at(b, index), device)

    c = computed(fill, shape, dtype, a, b)
    return c if shape or isinstance(c, tg.Array) else c[()]


def _matrix_at(a: tg.Array, index: tuple[int, ...]) -> tg.Array:
    """Of a stack that is broadcast."""
    own = zip(index[len(index) + 2 - a.ndim :], a.shape, strict=False)
    return a[tuple(position % length for position, length in own)]


def _multiply(c: tg.Array, a: tg.Array, b: tg.Array, device: Hardware) -> None:
    if a.shape[1] == 0:
        c[...] = 0
    elif device.group_size == SIDE * SIDE:
        _on_gpu(c, a, b, device)
    else:
        multiply(c, a, b)


def _on_gpu(c: tg.Array, a: tg.Array, b: tg.Array, device: Hardware) -> None:
    fills_device = c.size >= device.units * (8 * SIDE) ** 2
    patch = 8 if fills_device and c.dtype.kind != "c" else 4
    block = patch * SIDE
    depth = 16
    while 2 * depth * (2 * block + 4) * c.dtype.itemsize > device.local_bytes:
        depth //= 2
    groups = ceil_div(c.shape[1], block), ceil_div(c.shape[0], block)
    kernel = multiply_two_at_once if c.dtype.itemsize <= 4 else multiply_in_registers
    kernel[groups, SIDE * SIDE](c, a, b, patch, depth)


@tg.kernel
def multiply(c: Data, a: Data, b: Data) -> None:
    kind = c.dtype.type
    for i, j in tg.parallel(*c.shape):
        total = kind(0)
        for k in range(a.shape[1]):
            total += kind(a[i, k]) * kind(b[k, j])
        c[i, j] = total


def element(a: Data, i: int, j: int, kind: Any) -> Any:
    """Zero outside the matrix, which lets blocks hang over its edges."""
    return kind(a[i, j]) if i < a.shape[0] and j < a.shape[1] else kind(0)


def read_runs(a: Data, top: int, left: int, rows: int, columns: int, kind: Any) -> list[Any]:
    """This item's share of the slab whose corner is at (top, left)."""
    run, starts = shares(rows, columns)
    if top + rows <= a.shape[0] and left + columns <= a.shape[1]:
        return [[kind(a[top + i, left + j + k]) for k in range(run)] for i, j in starts]
    return [[element(a, top + i, left + j + k, kind) for k in range(run)] for i, j in starts]


def shares(rows: int, columns: int) -> tuple[int, list[tuple[int, int]]]:
    """The length of the runs in which a group copies a slab, and where this item's start."""
    run = min(rows * columns // SIDE**2, 4)
    turns = range(rows * columns // (run * SIDE**2))
    places = [divmod(tg.local_id(0) + turn * SIDE**2, columns // run) for turn in turns]
    return run, [(i, j * run) for i, j in places]


def write_run(c: Data, i: int, j: int, values: Data) -> None:
    if i < c.shape[0] and j + len(values) <= c.shape[1]:
        c[i, j : j + len(values)] = values
    elif i < c.shape[0]:
        for k, value in enumerate(values):
            if j + k < c.shape[1]:
                c[i, j + k] = value


def spread(k: int, position: int) -> int:
    """Where row or column k of a patch is in the block: in runs of four, with others' between."""
    return (k // 4 * SIDE + position) * 4 + k % 4


@tg.kernel
def multiply_in_registers(
    c: Data, a: Data, b: Data, patch: tg.Const[int], depth: tg.Const[int]
) -> None:
    t, kind, block = tg.local_id(0), c.dtype.type, patch * SIDE
    top, left = tg.group_id(1) * block, tg.group_id(0) * block
    # Neighbouring lanes read the same runs by pairs, which halves the traffic in local memory.
    across, down = t // 2 % SIDE, t // (2 * SIDE) * 2 + t % 2
    a_slabs = tg.local_array((2, depth, block + 4), kind)  # transposed, and padded across banks
    b_slabs = tg.local_array((2, depth, block), kind)
    (run, in_a), (_, in_b) = shares(block, depth), shares(depth, block)

    def fetch(start: int) -> tuple[list[Any], list[Any]]:
        return (
            read_runs(a, top, start, block, depth, kind),
            read_runs(b, start, left, depth, block, kind),
        )

    sums = np.zeros((patch, patch), kind)
    from_a, from_b = fetch(0)
    for slab in range(ceil_div(a.shape[1], depth)):
        a_slab, b_slab = a_slabs[slab % 2], b_slabs[slab % 2]
        for (i, k), values in zip(in_a, from_a):  # noqa: B905
            a_slab[k : k + run, i] = values
        for (k, j), values in zip(in_b, from_b):  # noqa: B905
            b_slab[k, j : j + run] = values
        tg.barrier()
        from_a, from_b = fetch((slab + 1) * depth)
        for k in range(depth):
            column = a_slab[k, [spread(m, down) for m in range(patch)]]
            row = b_slab[k, [spread(n, across) for n in range(patch)]]
            sums += np.outer(column, row)

    for m in range(patch):
        for n in range(0, patch, 4):
            write_run(c, top + spread(m, down), left + spread(n, across), sums[m, n : n + 4])


# With narrow elements, two groups fit one compute unit, and work while the other waits.
multiply_two_at_once = tg.kernel(multiply_in_registers, max_registers=128)
