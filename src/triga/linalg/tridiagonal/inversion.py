"""Inverts blocks by Gauss-Jordan elimination with partial pivoting, one group for each block.

Each item of the group owns a few rows. The group takes a narrow panel of columns into registers and
eliminates there, which leaves in the panel all that those steps do to any other column. One pass
over the block then applies it, as a matrix product, and moves the rows that were swapped.

The kernels are unchecked, since pivots steer their indices. The tests run them in the interpreter,
which checks every index and looks for races. On the CPU, LAPACK is faster for all but small blocks.
"""

from typing import Any, NamedTuple

import numpy as np

import triga as tg
from triga.linalg.blas import address_of
from triga.linalg.on_host import HOST
from triga.linalg.tridiagonal.kernels import Array

SMALL = 32  # the largest block for which a call costs more than the work
TASKS_PER_CORE = 2


def suits_lapack(n: int) -> bool:
    return n > SMALL and [device.kind for device in tg.hardware()] == ["cpu"]


def invert_blocks(inverses: tg.Array, blocks: tg.Array) -> None:
    """inverses[i] ← blocks[i]⁻¹, in the precision of `inverses`. A singular one is not finite."""
    zones, n, _ = blocks.shape
    if inverses.ndim == 4 or suits_lapack(n):
        strips = inverses if inverses.ndim == 4 else inverses[:, None]
        step = -(-zones // (TASKS_PER_CORE * tg.hardware()[0].compute_units))
        for i in range(0, zones, step):
            invert_with_lapack(strips[i : i + step], blocks[i : i + step])
    else:
        size, shape = choose_shape(n, inverses.dtype)
        invert_each[zones, size](inverses, tg.empty((zones, n), np.int32), blocks, shape)


@tg.task(checked=False)
def invert_with_lapack(inverses: tg.Out, blocks: tg.In) -> None:
    _, strips, n, width = inverses.shape
    lu, columns = np.empty((n, n), inverses.dtype), np.empty((n, strips * width), inverses.dtype)
    swaps, info = np.empty(n, np.int32), np.zeros(1, np.int32)
    factors = address_of(lu), n, address_of(swaps)
    solution = address_of(columns), strips * width
    for inverse, block in zip(inverses, blocks, strict=True):
        with np.errstate(all="ignore"):
            lu[...] = block
            if lu.dtype != block.dtype:
                round_away_dust(lu)
        HOST.call("getrf", lu.dtype, n, n, *factors, address_of(info))
        columns[...] = np.nan if info[0] else 0
        np.fill_diagonal(columns, 1)  # solving for the identity is faster than getri
        HOST.call("getrs", lu.dtype, "N", n, n, *factors, *solution, address_of(info))
        inverse[...] = columns.reshape(n, strips, width).swapaxes(0, 1)


def round_away_dust(a: Array) -> None:
    """Zeroes what is under ε² of the largest element: its products would be slow subnormals."""
    offset = np.finfo(a.dtype).eps * max(a.max(), -a.min())
    a += offset
    a -= offset


class Shape(NamedTuple):
    """How a group shares a block."""

    share: tg.Const  # rows that each item owns
    panel: tg.Const  # columns that are eliminated together
    chunk: tg.Const  # columns that are updated together


def choose_shape(n: int, dtype: np.dtype[Any]) -> tuple[int, Shape]:
    """The size of a group, and its `Shape`, for the current devices."""
    devices = tg.devices(current=True)
    most = min(512, *(device.max_group_size or 512 for device in devices))
    share = -(-n // most)
    size = 32 * -(-n // (32 * share))
    # As many as stay in registers, and a power of two, so that panels never pass the last item.
    room = 128 // dtype.itemsize // share if all(device.is_gpu for device in devices) else 8
    panel = 1 << min(max(room, 2).bit_length() - 1, max(n - 1, 3).bit_length())
    return size, Shape(share, panel, min(panel // 2, 8))


def own_rows(shape: Shape) -> Array:
    return np.int32(tg.local_id(0)) + tg.local_size(0) * np.arange(shape.share, dtype=np.int32)


def read(a: Array, left: int, width: int, shape: Shape) -> Array:
    """Some columns of this item's rows. Beyond its edges, the block goes on as the identity."""
    part = np.zeros((shape.share, width), a.dtype)
    for s in range(shape.share):
        r = tg.local_id(0) + s * tg.local_size(0)
        if r < len(a) and left + width <= len(a):
            part[s] = a[r, left : left + width]
        else:
            for k in range(width):
                part[s, k] = a[r, left + k] if max(r, left + k) < len(a) else r == left + k
    return part


def write(a: Array, rows: Array, left: int, part: Array) -> None:
    for r, values in zip(rows, part, strict=True):
        if r < len(a) and left + len(values) <= len(a):
            a[r, left : left + len(values)] = values
        elif r < len(a):
            for k in range(len(values)):
                if left + k < len(a):
                    a[r, left + k] = values[k]


def choose_pivot(column: Array, places: Array, k: np.int32, n: int) -> Any:
    """The row, from k on, with the largest element. Among NaNs it is k."""
    sizes = np.where(places >= k, np.abs(column), -1)
    largest = tg.group.max(sizes.max())
    chosen = tg.group.min(np.where(sizes == largest, places, np.int32(n)).min())
    return chosen if chosen < n else np.int32(k)


def eliminate_panel(panel: Array, places: Array, swaps: Array, start: int) -> None:
    """The panel turns as it goes, so that the column to eliminate is always its first."""
    share, width = panel.shape
    pivot_row = tg.local_array(width, panel.dtype)
    for step in range(start, start + width):
        k = np.int32(step)
        chosen = choose_pivot(panel[:, 0], places, k, len(swaps))
        places[:] = np.where(places == chosen, k, np.where(places == k, chosen, places))
        for s in range(share):
            if places[s] == k:
                pivot_row[:] = panel[s]
                panel[s] = 0
                panel[s, 0] = -1  # so that what follows leaves it divided by the pivot
                if k < len(swaps):
                    swaps[k] = chosen
        tg.barrier()
        for s in range(share):
            multiplier = panel[s, 0] / pivot_row[0]
            panel[s, :-1] = panel[s, 1:] - multiplier * pivot_row[1:]
            panel[s, -1] = -multiplier
        tg.barrier()


def invert(columns: Array, swaps: Array, shape: Shape) -> None:
    """Inverts a block in place. A zero pivot leaves infinities or NaNs in it."""
    a, n = columns.T, len(columns)
    pivot_rows = tg.local_array((shape.panel, shape.chunk), a.dtype)
    for start in range(0, n, shape.panel):
        panel, places = read(a, start, shape.panel, shape), own_rows(shape)
        eliminate_panel(panel, places, swaps, start)
        write(a, places, start, panel)

        for left in range(0, n, shape.chunk):
            if not start <= left < start + shape.panel:
                part = read(a, left, shape.chunk, shape)
                for s in range(shape.share):
                    if start <= places[s] < start + shape.panel:
                        pivot_rows[places[s] - start] = part[s]
                        part[s] = 0
                tg.barrier()
                write(a, places, left, part + panel @ pivot_rows)
                tg.barrier()
        tg.barrier()

    for k in range(n - 1, -1, -1):  # swapping rows has swapped the inverse's columns
        other = swaps[k]
        if other != k:
            for r in range(tg.local_id(0), n, tg.local_size(0)):
                a[r, k], a[r, other] = a[r, other], a[r, k]


@tg.kernel(checked=False)
def invert_each(inverses: Array, swaps: Array, blocks: Array, shape: Shape) -> None:
    i, n = tg.group_id(0), blocks.shape[1]
    for c in range(n):
        for r in range(tg.local_id(0), n, tg.local_size(0)):
            inverses[i, c, r] = blocks[i, c, r]
    invert(inverses[i], swaps[i], shape)
