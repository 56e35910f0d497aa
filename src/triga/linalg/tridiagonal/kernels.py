"""Products and sweeps: the kernels that a solve spends its time in, bound by memory alone.

Blocks are stored by columns, as `blocks[zone, column, row]`, so that the items of neighbouring rows
read neighbouring elements. A diagonal block is just `blocks[zone, row]`. A vector has a ghost zone
at each end, so zone i of the matrix meets `x[i]`, `x[i + 1]` and `x[i + 2]`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import triga as tg

Array = Any  # a `tg.Array` outside a kernel, and what it holds inside one

# An item has this many loads in flight, which a GPU needs when zones are few. It takes registers,
# and small groups leave few items idle at a block's last rows.
UNROLL, STRIP_UNROLL = 24, 4
by_rows = tg.kernel(group_size=64, max_registers=80)
by_rows_twice = tg.kernel(group_size=64, max_registers=160)


class Rows(NamedTuple):
    """Some zones of the matrix. Where the matrix ends, `lower` or `upper` holds zeros."""

    lower: Array
    diag: Array
    upper: Array


def row_times(block: Array, r: int, x: Array, unroll: int = UNROLL) -> Any:
    """Row r of a block's product with x, which is a vector or a few of them side by side."""
    if block.ndim == 1:
        return block[r] * x[r]
    total, whole = np.zeros_like(x[0])[()], len(x) // unroll * unroll
    for c in range(0, whole, unroll):
        total += block[c : c + unroll, r] @ x[c : c + unroll]
    for c in range(whole, len(x)):
        total += block[c, r] * x[c]
    return total


def for_each_product(blocks: Array, x: Array, zones: range, use: Callable[..., None]) -> None:
    """Calls `use(i, r, row r of blocks[i] @ x[i])` in parallel.

    The blocks may be cut into strips of rows, as `[zone, strip, column, row]`. With a strip as wide
    as its vectors, a CPU reads them as one stream, which is twice as fast.
    """
    if blocks.ndim == 3:
        for i, r in tg.parallel(zones, blocks.shape[1]):
            use(i, r, row_times(blocks[i], r, x[i]))
    else:
        _, strips, n, width = blocks.shape
        for i, strip, lane in tg.parallel(zones, strips, width):
            product = row_times(blocks[i, strip], lane, x[i], STRIP_UNROLL)
            if strip * width + lane < n:
                use(i, strip * width + lane, product)


def from_neighbours(m: Rows, i: int, r: int, x: Array) -> Any:
    """What the zones on either side add to row r of zone i."""
    return row_times(m.lower[i], r, x[i]) + row_times(m.upper[i], r, x[i + 2])


@by_rows
def multiply(y: Array, m: Rows, x: Array) -> None:
    """y ← M x."""
    for i, r in tg.parallel(*m.diag.shape[:2]):
        y[i + 1, r] = row_times(m.diag[i], r, x[i + 1]) + from_neighbours(m, i, r, x)


@by_rows
def multiply_blocks(y: Array, blocks: Array, x: Array) -> None:
    """The product with a block-diagonal matrix."""

    def store(i: int, r: int, product: Any) -> None:
        y[i + 1, r] = product

    for_each_product(blocks, x[1:-1], range(len(blocks)), store)


@by_rows
def multiply_neighbours(y: Array, m: Rows, x: Array) -> None:
    """y ← (Q - M) x, where Q is the block diagonal of M."""
    for i, r in tg.parallel(*m.diag.shape[:2]):
        y[i + 1, r] = -from_neighbours(m, i, r, x)


@by_rows_twice
def sweep_twice(
    x: tuple[Array, Array],
    rest: Array,
    m: Rows,
    inverse: Array,
    b: Array,
    weights: Array,
    first: int,
) -> None:
    """Takes every other zone two sweeps on, from the last two iterates of the zones between."""
    earlier, later = x
    zones = range(first, len(inverse), 2)
    for i, r in tg.parallel(zones, b.shape[1]):
        for k in range(2):
            rest[i, r, k] = b[i + 1, r] - from_neighbours(m, i, r, x[k])

    def relax(i: int, r: int, targets: Array) -> None:
        once = later[i + 1, r] + weights[0] * (targets[0] - later[i + 1, r])
        earlier[i + 1, r], later[i + 1, r] = once, once + weights[1] * (targets[1] - once)

    for_each_product(inverse, rest, zones, relax)


@tg.kernel
def subtract_from(x: Array, y: Array) -> Any:
    """x ← y - x. Gives its largest element."""
    largest = x.dtype.type(0)
    for i, r in tg.parallel(range(1, len(x) - 1), x.shape[1]):
        x[i, r] = y[i, r] - x[i, r]
        largest = max(largest, abs(x[i, r]))
    return largest


def row_norm(block: Array, r: int) -> Any:
    if block.ndim == 1:
        return abs(block[r])
    total = block.dtype.type(0)
    for c in range(len(block)):
        total += abs(block[c, r])
    return total


@tg.kernel
def largest_row(m: Rows) -> Any:
    """The ∞-norm of these zones."""
    largest = m.diag.dtype.type(0)
    for i, r in tg.parallel(*m.diag.shape[:2]):
        row = row_norm(m.lower[i], r) + row_norm(m.diag[i], r) + row_norm(m.upper[i], r)
        largest = max(largest, row)
    return largest


@tg.kernel
def scramble(x: Array, first_zone: int) -> None:
    """Numbers between -1 and 1 that look random. `tg.random` would need a device with float64."""
    for i, r in tg.parallel(len(x) - 2, x.shape[1]):
        bits = np.uint32(((first_zone + i) * x.shape[1] + r + 1) % 2**32)
        for _ in range(3):
            bits = (bits ^ bits >> 15) * np.uint32(2654435761)
        x[i + 1, r] = x.dtype.type(bits >> 8) / 2**23 - 1


@tg.kernel
def transpose(target: Array, blocks: Array) -> None:
    for i, c, r in tg.parallel(*target.shape):
        target[i, c, r] = blocks[i, r, c]
