"""Bitonic sort, in place: a fixed network of about n log²(n) / 4 comparisons.

Each merge first compares mirror images, so every comparison puts the lesser key first. The network
then fits any length: a key past the end would never move. Steps that stay inside a tile are done
together, in local memory.
"""

import numpy as np

import triga as tg
from triga.algorithms.hardware import Hardware, ceil_div
from triga.algorithms.keys import Items, copy, ordinal

TILE_BITS = 10
TILE = 1 << TILE_BITS


def sort_into(target: Items, source: Items, device: Hardware) -> None:
    copy(target, source)
    long_merges = max((len(target.keys) - 1).bit_length() - TILE_BITS, 0)
    take_steps(target, 1 + sum(range(2, long_merges + 2)), device.group_size)


@tg.kernel(checked=False)
def take_steps(items: Items, turns: int, size: tg.Const[int]) -> None:
    """One loop of a given length, as a call would have to wait for nested ones."""
    level = step = TILE_BITS - 1
    for _ in range(turns):
        take_step[ceil_div(len(items.keys), TILE), size](items, level, step)
        level, step = (level, step - 1) if step >= TILE_BITS else (level + 1, level + 1)


@tg.kernel
def take_step(items: Items, level: int, step: int) -> None:
    if step >= TILE_BITS:  # a group takes `TILE` pairs, whose numbers may go up to the length
        for k in range(tg.local_id(0), TILE, tg.local_size(0)):
            order_pair(items, tg.group_id(0) * TILE + k, level, step)
    else:
        merge_in_tile(items, level if level >= TILE_BITS else 0, level + 1)


def order_pair(items: Items, pair: int, level: int, step: int) -> None:
    """One comparison of the merge that makes sorted runs of `2 << level` keys."""
    keys, origins, half = items.keys, items.origins, 1 << step
    low = pair + (pair & -half)
    high = low ^ (2 * half - 1 if step == level else half)
    if high < len(keys):
        a, b = keys[low], keys[high]
        swaps = ordinal(b) < ordinal(a)
        if origins is not None:
            i, j = origins[low], origins[high]
            swaps |= (ordinal(a) == ordinal(b)) & (j < i)
            origins[low], origins[high] = (j, i) if swaps else (i, j)
        keys[low], keys[high] = (b, a) if swaps else (a, b)


def merge_in_tile(items: Items, first_level: int, last_level: int) -> None:
    t, size, first = tg.local_id(0), tg.local_size(0), tg.group_id(0) * TILE
    length = min(TILE, len(items.keys) - first)
    origins = None if items.origins is None else tg.local_array(TILE, np.int64)
    tile = Items(tg.local_array(TILE, items.keys.dtype), origins).part(0, length)
    for i in range(t, length, size):
        tile.take(i, items, first + i)
    for level in range(first_level, last_level):
        for step in range(min(level, TILE_BITS - 1), -1, -1):
            tg.barrier()
            for pair in range(t, min(TILE // 2, length), size):
                order_pair(tile, pair, level, step)
    tg.barrier()
    for i in range(t, length, size):
        items.take(first + i, tile, i)
