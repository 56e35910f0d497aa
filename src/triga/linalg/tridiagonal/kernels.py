"""Products and sweeps: the kernels that a solve spends its time in, bound by memory alone.

Blocks are stored by columns, as `blocks[zone, column, row]`, so that the items of neighbouring rows
read neighbouring elements. A diagonal block is just `blocks[zone, row]`. A vector has a ghost zone
at each end, so zone i of the matrix meets `x[i]`, `x[i + 1]` and `x[i + 2]`.
"""

from typing import Any, NamedTuple

import numpy as np

import triga as tg

Array = Any  # a `tg.Array` outside a kernel, and what it holds inside one

UNROLL = 16  # loads that an item has in flight. A GPU needs this many when zones are few
# Small groups leave few items idle at a block's last rows, and the registers hold all those loads.
by_rows = tg.kernel(group_size=64, max_registers=80)


class Rows(NamedTuple):
    """Some zones of the matrix. Where the matrix ends, `lower` or `upper` holds zeros."""

    lower: Array
    diag: Array
    upper: Array


def row_times(block: Array, r: int, x: Array, unroll: int | None = None) -> Any:
    """Element r of a block's product with x."""
    if block.ndim == 1:
        return block[r] * x[r]
    step = unroll or UNROLL
    total, whole = x.dtype.type(0), len(x) // step * step
    for c in range(0, whole, step):
        total += block[c : c + step, r] @ x[c : c + step]
    for c in range(whole, len(x)):
        total += block[c, r] * x[c]
    return total


def from_neighbours(m: Rows, i: int, r: int, x: Array) -> Any:
    """What the zones on either side add to row r of zone i."""
    return row_times(m.lower[i], r, x[i]) + row_times(m.upper[i], r, x[i + 2])


@by_rows
def multiply(y: Array, m: Rows, x: Array) -> None:
    """y ← M x."""
    for i, r in tg.parallel(*m.diag.shape[:2]):
        y[i + 1, r] = row_times(m.diag[i], r, x[i + 1]) + from_neighbours(m, i, r, x)


@by_rows
def remainder(rest: Array, m: Rows, x: Array, b: Array) -> None:
    """rest ← b - (M - Q) x, where Q is the block diagonal of M."""
    for i, r in tg.parallel(*m.diag.shape[:2]):
        rest[i + 1, r] = b[i + 1, r] - from_neighbours(m, i, r, x)


def blend(old: Any, new: Any, weight: Array, from_zero: bool) -> Any:
    return weight[()] * new + (0 if from_zero else (1 - weight[()]) * old)


@by_rows
def relax(x: Array, inverse: Array, rest: Array, weight: Array, from_zero: bool) -> None:
    """x ← (1 - weight) x + weight Q⁻¹ rest."""
    for i, r in tg.parallel(*inverse.shape[:2]):
        x[i + 1, r] = blend(x[i + 1, r], row_times(inverse[i], r, rest[i + 1]), weight, from_zero)


@tg.kernel
def relax_strips(x: Array, inverse: Array, rest: Array, weight: Array, from_zero: bool) -> None:
    """The same for blocks cut into strips of one vector of rows, which a CPU reads as a stream."""
    zones, strips, n, width = inverse.shape
    for i, strip, lane in tg.parallel(zones, strips, width):
        new, r = row_times(inverse[i, strip], lane, rest[i + 1], unroll=4), strip * width + lane
        if r < n:
            x[i + 1, r] = blend(x[i + 1, r], new, weight, from_zero)


@tg.kernel
def subtract_from(x: Array, y: Array) -> Any:
    """x ← y - x. Gives its largest element."""
    largest = x.dtype.type(0)
    for i, r in tg.parallel(range(1, len(x) - 1), x.shape[1]):
        x[i, r] = y[i, r] - x[i, r]
        largest = max(largest, abs(x[i, r]))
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
