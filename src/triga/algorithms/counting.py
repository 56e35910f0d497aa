"""`histogram`: each group counts a piece of the data in local memory, and adds that to the whole.

Few bins are kept in several copies, which neighbouring items use by turns. On a GPU each lane then
has a memory bank to itself, and on a CPU no increment waits for the last, however skewed the data.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

import triga as tg
from triga.algorithms import hardware
from triga.algorithms.hardware import WIDEST_LOAD, Hardware
from triga.algorithms.operands import (
    REALS,
    Data,
    Operand,
    as_integer,
    as_vector,
    computed,
    total_type,
)
from triga.algorithms.reduction import reduce

FAST_COUNTERS = 8192  # as many as fit a first-level cache, or any GPU's local memory
SHORTEST_PIECE = 1 << 16
PIECES_PER_UNIT = 16


def histogram(a: Any, bins: int, range: tuple[float, float] | None = None) -> Operand:
    """Count the elements of `a` into `bins` counters of int64.

    An integer `k` counts in counter `k`, and one that has no counter is a `ValueError`. Floats, and
    integers if a `range` is given, fall into equal bins as in `np.histogram`: the last bin includes
    its end, and NaN and whatever is outside the range are left out. The default range is the
    data's own, which must then be finite.
    """
    values, bins = as_vector("a", a, REALS), as_integer("bins", bins)
    if bins < 1:
        raise ValueError(f"`bins` must be at least 1, not {bins}")
    edges = None
    if range is not None or values.dtype.kind == "f":
        edges = tg.array(_edges(values, bins, range))

    def fill(counts: tg.Array, values: tg.Array) -> None:
        counts[...] = 0
        _count(counts, values, edges, hardware.current())

    return computed(fill, bins, np.int64, values)


def _edges(a: Operand, bins: int, range: tuple[float, float] | None) -> Data:
    """NumPy's own, so that a value on an edge falls on the same side of it."""
    extremes = [reduce(a, "min"), reduce(a, "max")] if range is None and a.size else []
    sample = [np.asarray(extreme) for extreme in extremes]
    dtype = np.uint8 if a.dtype == bool else a.dtype
    return np.histogram_bin_edges(np.array(sample, dtype), bins, range)


def _count(counts: tg.Array, a: tg.Array, edges: tg.Array | None, device: Hardware) -> None:
    bins = len(counts)
    counters = device.local_bytes // 4 if device.is_serial else FAST_COUNTERS
    counters = min(counters, device.local_bytes // 4)
    if bins > counters:
        count_globally(counts, a, edges)
        return
    copies = min(max(FAST_COUNTERS // bins, 1), 4 if device.is_serial else 32)
    copies = 1 << min(copies, counters // bins).bit_length() - 1
    width = copies if device.is_serial else WIDEST_LOAD // a.dtype.itemsize
    step = max(SHORTEST_PIECE, 1 << bins.bit_length())
    groups, steps = device.pieces(len(a), step, PIECES_PER_UNIT)
    count_locally[groups, device.group_size](
        counts, a, edges, steps * step // width, counters, copies, width
    )


def counter_of(x: Any, bins: int, edges: Data | None) -> int:
    """The counter that a value belongs in, or -1 if it is to be left out."""
    if edges is None:
        if not 0 <= x < bins:
            raise ValueError(f"the value {x} is outside the histogram's counters, 0 to {bins - 1}")
        return int(x)
    x = edges.dtype.type(x)
    if not edges[0] <= x <= edges[bins]:
        return -1
    first = total_type(edges.dtype).type(edges[0])
    guess = (x - first) / (edges[bins] - first) * bins
    k = min(int(guess), bins - 1) if guess < bins else bins - 1
    while x < edges[k]:  # the guess was rounded
        k -= 1
    while k < bins - 1 and x >= edges[k + 1]:
        k += 1
    return k


def visit_piece(a: Data, rows: int, width: int, visit: Callable[[Any, int], None]) -> None:
    """Show `visit` each element of this group's piece, which is `rows` runs of `width`.

    It also gets a number, which differs between neighbouring items and between an item's turns.
    """
    t, size, first = tg.local_id(0), tg.local_size(0), tg.group_id(0) * rows
    for row in range(first + t, min(first + rows, len(a) // width), size):
        for k, x in enumerate(a[row * width : row * width + width].copy()):
            visit(x, t + k)
    if tg.group_id(0) == tg.num_groups(0) - 1:
        for i in range(len(a) // width * width + t, len(a), size):
            visit(a[i], t)


@tg.kernel(checked=False)
def count_locally(
    counts: Data,
    a: Data,
    edges: Data | None,
    rows: int,
    counters: tg.Const[int],
    copies: tg.Const[int],
    width: tg.Const[int],
) -> None:
    t, size, bins = tg.local_id(0), tg.local_size(0), len(counts)
    own = tg.local_array(counters, np.uint32)

    def tally(x: Any, turn: int) -> None:
        k = counter_of(x, bins, edges)
        if edges is None or k >= 0:
            tg.atomic.add(own, k * copies + turn % copies, 1)

    for k in range(t, bins * copies, size):
        own[k] = 0
    tg.barrier()
    visit_piece(a, rows, width, tally)
    tg.barrier()
    for k in range(t, bins, size):
        total = sum(own[k * copies + (t + copy) % copies] for copy in range(copies))
        if total:
            tg.atomic.add(counts, k, total)


@tg.kernel
def count_globally(counts: Data, a: Data, edges: Data | None) -> None:
    for i in tg.parallel(len(a)):
        k = counter_of(a[i], len(counts), edges)
        if k >= 0:
            tg.atomic.add(counts, k, 1)
