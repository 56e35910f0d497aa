"""`matmul`. A group computes one block of the product, from slabs of the factors that it copies to
local memory, and each item keeps a small patch of the block in registers.

The two kernels differ in what is scarce. A GPU has registers for the whole block, and fetches the
next slabs while it works. A CPU keeps the block in its cache, and goes over it patch by patch.
"""

from typing import Any

import numpy as np

import triga as tg
from triga.algorithms import hardware
from triga.algorithms.hardware import Hardware, ceil_div
from triga.algorithms.operands import NUMBERS, Data, Operand, as_array, as_dtype, computed

SIDE = 16  # of a GPU's square of items
PATCH_ROWS = 6  # on a CPU, where the patch and one row of a slab must fit the vector registers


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
        _on_cpu(c, a, b, device)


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


def _on_cpu(c: tg.Array, a: tg.Array, b: tg.Array, device: Hardware) -> None:
    lanes = max(device.vector_bytes // max(c.dtype.itemsize, 4), 2)
    vectors = 4 if device.vector_bytes == 64 else 2
    rows, columns, depth = 32 * PATCH_ROWS, 256, 128
    while (rows * columns + (rows + columns) * depth) * c.dtype.itemsize > device.local_bytes:
        if columns > rows:
            columns //= 2
        else:
            rows, depth = rows // 2, depth // 2
    groups = ceil_div(c.shape[1], columns), ceil_div(c.shape[0], rows)
    multiply_in_cache[groups, lanes](c, a, b, rows, columns, depth, vectors)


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


def read_across(a: Data, i: int, j: int, kind: Any) -> Any:
    """The group reads a row from (i, j) on. It needs no mask unless it passes an edge."""
    if i < a.shape[0] and j + tg.local_size(0) <= a.shape[1]:
        return kind(a[i, j + tg.local_id(0)])
    return element(a, i, j + tg.local_id(0), kind)


@tg.kernel(checked=False)
def multiply_in_cache(
    c: Data,
    a: Data,
    b: Data,
    rows: tg.Const[int],
    columns: tg.Const[int],
    depth: tg.Const[int],
    vectors: tg.Const[int],
) -> None:
    """The group is one vector, so each item has one column in each of the patch's `vectors`."""
    t, lanes, kind = tg.local_id(0), tg.local_size(0), c.dtype.type
    top, left, width = tg.group_id(1) * rows, tg.group_id(0) * columns, vectors * lanes
    a_slab = tg.local_array((rows, depth), kind)
    b_slab = tg.local_array((columns // width, depth, vectors, lanes), kind)
    block = tg.local_array((columns // width, rows, vectors, lanes), kind)
    height = min(rows, ceil_div(c.shape[0] - top, PATCH_ROWS) * PATCH_ROWS)
    strips = ceil_div(min(columns, c.shape[1] - left), width)

    for start in range(0, a.shape[1], depth):
        deep = min(depth, a.shape[1] - start)
        for i in range(height):
            for k in range(0, deep, lanes):
                a_slab[i, k + t] = read_across(a, top + i, start + k, kind)
        for k in range(deep):
            for strip in range(strips):
                for v in range(vectors):
                    j = left + strip * width + v * lanes
                    b_slab[strip, k, v, t] = read_across(b, start + k, j, kind)
        tg.barrier()
        for strip in range(strips):
            for i in range(0, height, PATCH_ROWS):
                sums = np.zeros((PATCH_ROWS, vectors), kind)
                for k in range(deep):
                    sums += np.outer(a_slab[i : i + PATCH_ROWS, k], b_slab[strip, k, :, t])
                patch = block[strip, i : i + PATCH_ROWS, :, t]
                patch[...] = patch + sums if start else sums
        tg.barrier()

    for i in range(min(rows, c.shape[0] - top)):
        for strip in range(strips):
            for v in range(vectors):
                j = left + strip * width + v * lanes + t
                if j < c.shape[1]:
                    c[top + i, j] = block[strip, i, v, t]
