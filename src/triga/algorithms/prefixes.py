"""`scan`: add up each tile, scan those totals, then scan each tile from where it starts.

No group waits for another, and the grouping depends only on the length, so a device gives the same
bits every time. The price is that the input is read twice.
"""

import functools
from typing import Any

from numpy.typing import DTypeLike

import triga as tg
from triga.algorithms import hardware
from triga.algorithms.hardware import Hardware, ceil_div
from triga.algorithms.operands import (
    NUMBERS,
    Data,
    Operand,
    as_vector,
    computed,
    sum_type,
    total_type,
)

SERIAL_TILE, SERIAL_LANES = 1 << 14, 16
# An odd number of elements for each item, so that their runs start in different memory banks.
RUN = 9


def scan(a: Any, *, exclusive: bool = False, dtype: DTypeLike | None = None) -> Operand:
    """The running sums of `a`, flattened, as `np.cumsum` gives them and of the same `dtype`.

    With `exclusive`, each sum stops short of its own element, so the first is zero.
    """
    values = as_vector("a", a, NUMBERS)
    fill = functools.partial(scan_into, exclusive=bool(exclusive), device=hardware.current())
    return computed(fill, values.size, sum_type(values.dtype, dtype), values)


def scan_into(out: tg.Array, a: tg.Array, exclusive: bool, device: Hardware) -> None:
    tile = tile_of(device.group_size)
    counts = [ceil_div(len(a), tile)]
    while counts[-1] > 1 or len(counts) < 2:  # short vectors need no kernel of their own
        counts.append(ceil_div(counts[-1], tile))
    sums = tg.empty(2 * sum(counts), total_type(out.dtype))
    scan_levels(out, a, sums, exclusive, len(counts), device.group_size)


def tile_of(group_size: int) -> int:
    return group_size * RUN if group_size > 1 else SERIAL_TILE


@tg.kernel
def scan_levels(
    out: Data, a: Data, sums: Data, exclusive: bool, levels: tg.Const[int], size: tg.Const[int]
) -> None:
    """Each level takes the start of `sums`, for its tiles' totals and for the scan of those."""
    tiles, adders = ceil_div(len(a), tile_of(size)), size if size > 1 else SERIAL_LANES
    totals, ends = sums[:tiles], sums[tiles : 2 * tiles]
    if levels > 1 and tiles > 1:
        add_up_tiles[tiles, adders](totals, a, tile_of(size) // adders)
        scan_levels(ends, totals, sums[2 * tiles :], False, levels - 1, size)
    if size > 1:
        scan_tiles[tiles, size](out, a, ends, exclusive, RUN)
    else:
        scan_serially[tiles, 1](out, a, ends, exclusive)


def nothing(like: Data) -> Any:
    """What changes no sum. For floats that is -0.0, as -0.0 + 0.0 is 0.0."""
    return like.dtype.type(False) if like.dtype.kind == "b" else -like.dtype.type(0)


def term(a: Data, i: int, like: Data) -> Any:
    return like.dtype.type(a[i]) if i < len(a) else nothing(like)


def before_tile(ends: Data, exclusive: bool) -> Any:
    start = ends.dtype.type(0) if exclusive else nothing(ends)
    return start + ends[tg.group_id(0) - 1] if tg.group_id(0) > 0 else start


@tg.kernel
def add_up_tiles(totals: Data, a: Data, run: tg.Const[int]) -> None:
    t, size, tile = tg.local_id(0), tg.local_size(0), tg.group_id(0)
    total = nothing(totals)
    for k in range(run):
        total += term(a, (tile * run + k) * size + t, totals)
    total = tg.group.sum(total)
    if t == 0:
        totals[tile] = total


@tg.kernel
def scan_serially(out: Data, a: Data, ends: Data, exclusive: bool) -> None:
    first, total = tg.group_id(0) * SERIAL_TILE, before_tile(ends, exclusive)
    for i in range(first, min(first + SERIAL_TILE, len(a))):
        after = total + out.dtype.type(a[i])
        out[i] = total if exclusive else after
        total = after


@tg.kernel
def scan_tiles(out: Data, a: Data, ends: Data, exclusive: bool, run: tg.Const[int]) -> None:
    """Items read and write side by side but each scans a run, so they trade in local memory."""
    t, size = tg.local_id(0), tg.local_size(0)
    first, total = tg.group_id(0) * size * run, before_tile(ends, exclusive)
    tile, run_ends = tg.local_array(size * run, out.dtype), tg.local_array(size, ends.dtype)
    for k, x in enumerate([term(a, first + k * size + t, out) for k in range(run)]):
        tile[k * size + t] = x
    tg.barrier()
    own = tile[t * run : t * run + run].copy()
    run_total = nothing(ends)
    for x in own:
        run_total += x
    run_ends[t] = tg.group.scan(run_total)
    tg.barrier()
    if t > 0:
        total += run_ends[t - 1]
    for k, x in enumerate(own):
        tile[t * run + k] = total if exclusive else total + x
        total += x
    tg.barrier()
    for k in range(run):
        if first + k * size + t < len(out):
            out[first + k * size + t] = tile[k * size + t]
