"""One pass of a GPU's radix sort: a stable sort by one byte of the keys.

It counts the digits in each tile, and adds up the counts to learn where the tile's share of each
digit goes. A group then moves each tile. It first sorts the tile in local memory, so that
neighbouring items write to neighbouring places. The groups that run together take neighbouring
tiles, so the cache joins their writes. No group ever waits for another.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import triga as tg
from triga.algorithms.hardware import WIDEST_LOAD, Hardware, ceil_div
from triga.algorithms.keys import last_key, ordinal, shifted
from triga.algorithms.operands import Data

RADIX = 256  # also the size of a group, in which each item looks after one digit
LANES = 32
SUBGROUPS = RADIX // LANES
LONGEST_RUN = 36  # keys that an item has registers for
TILES = 8  # in a piece, which one group counts. All but its last must hold fewer than 2**16 keys.
COUNTS_PER_ITEM = 8
_TABLE_BYTES = RADIX * (4 * SUBGROUPS + 8) + 512


class Tables(NamedTuple):
    """What a pass knows of its digits."""

    totals: Any  # [digit]: how many there are
    pieces: Any  # [digit, piece]: how many the piece has, and then where the first of them goes
    tiles: Any  # [tile, digit]: how many the piece has before this tile
    run: tg.Const[int]  # of keys, which each item takes from a tile


def fits(device: Hardware) -> bool:
    return device.group_size == RADIX and device.local_bytes >= 2 * _TABLE_BYTES


def tables_for(target: tg.Array, device: Hardware) -> Tables:
    run = min((device.local_bytes - _TABLE_BYTES) // (RADIX * target.dtype.itemsize), LONGEST_RUN)
    pieces = ceil_div(len(target), TILES * RADIX * run)
    pieces += -pieces % 8  # rows that are always aligned need no other code for a new length
    return Tables(
        tg.empty(RADIX, np.int64),
        tg.empty((RADIX, pieces), np.int64),
        tg.empty((pieces * TILES, RADIX), np.uint16),
        run,
    )


def sort_by_byte(
    target: Data,
    source: Data,
    byte: int,
    tables: Tables,
    packed: Callable[[Any, int], Any] = lambda key, _: key,
    unpacked: Callable[[Any], Any] = lambda word: word,
) -> None:
    """In a kernel. What moves is `packed(key, position)`, which must have the key's own digit."""
    tile = RADIX * tables.run
    count_digits[tables.pieces.shape[1], RADIX](tables, source, byte, tile)
    add_up_counts[RADIX, RADIX](tables)
    scan_counts[RADIX, RADIX](tables)
    move_tiles[ceil_div(len(source), tile), RADIX](target, source, byte, tables, packed, unpacked)


def digit_at(byte: int) -> Callable[[Any], np.uint8]:
    return lambda key: np.uint8(shifted(ordinal(key), 8 * byte))


@tg.kernel
def count_digits(tables: Tables, keys: Data, byte: int, tile: tg.Const[int]) -> None:
    t, piece, digit = tg.local_id(0), tg.group_id(0), digit_at(byte)
    counts = tg.local_array((TILES, RADIX), np.uint32)
    first, width = piece * TILES * tile, WIDEST_LOAD // keys.itemsize
    counts[:, t] = 0
    tg.barrier()
    if first + TILES * tile <= len(keys):
        for i in range(t * width, TILES * tile, RADIX * width):
            for key in keys[first + i : first + i + width].copy():
                tg.atomic.add(counts, (np.uint32(i) // tile, digit(key)), 1)
    else:
        for i in range(t, len(keys) - first, RADIX):
            tg.atomic.add(counts, (np.uint32(i) // tile, digit(keys[first + i])), 1)
    tg.barrier()
    total = 0
    for k in range(TILES):
        tables.tiles[piece * TILES + k, t] = np.uint16(total)
        total += int(counts[k, t])
    tables.pieces[t, piece] = total


@tg.kernel
def add_up_counts(tables: Tables) -> None:
    row, total = tables.pieces[tg.group_id(0)], np.int64(0)
    for i in range(tg.local_id(0), len(row), RADIX):
        total += row[i]
    total = tg.group.sum(total)
    if tg.local_id(0) == 0:
        tables.totals[tg.group_id(0)] = total


@tg.kernel
def scan_counts(tables: Tables) -> None:
    """Each count of a digit becomes that of all lesser digits, and of its own in earlier pieces."""
    t, row = tg.local_id(0), tables.pieces[tg.group_id(0)]
    total = tg.group.sum(tables.totals[t] if t < tg.group_id(0) else np.int64(0))
    for start in range(0, len(row), RADIX * COUNTS_PER_ITEM):
        first = start + t * COUNTS_PER_ITEM
        own = [row[first + k] if first + k < len(row) else 0 for k in range(COUNTS_PER_ITEM)]
        end = total + tg.group.scan(sum(own))
        for k in range(COUNTS_PER_ITEM):
            if first + k < len(row):
                row[first + k] = end - sum(own[k:])
        total = tg.group.broadcast(end, RADIX - 1)


@tg.kernel
def move_tiles(
    target: Data,
    source: Data,
    byte: int,
    tables: Tables,
    packed: Callable[[Any, int], Any],
    unpacked: Callable[[Any], Any],
) -> None:
    t, number, digit = tg.local_id(0), tg.group_id(0), digit_at(byte)
    tile = tg.local_array(RADIX * tables.run, target.dtype)
    offsets = tg.local_array(RADIX, np.int64)  # from a place in the tile to one in `target`
    start, goes_to = number * len(tile), tables.pieces[t, number // TILES] + tables.tiles[number, t]
    length = min(len(source) - start, len(tile))

    def read(i: int) -> None:
        tile[i] = packed(source[start + i], start + i)

    def write(i: int) -> None:
        target[offsets[digit(tile[i])] + i] = unpacked(tile[i])

    for i in range(length + t, len(tile), RADIX):
        tile[i] = last_key(tile.dtype)
    share_out(read, length, tables.run)
    offsets[t] = goes_to - sort_tile(tile, digit)
    tg.barrier()
    share_out(write, length, tables.run)


def share_out(visit: Callable[[int], None], length: int, run: int) -> None:
    """In a whole tile, no test stands between an item's accesses, so they all overlap."""
    if length == RADIX * run:
        for k in range(run):
            visit(k * RADIX + tg.local_id(0))
    else:
        for i in range(tg.local_id(0), length, RADIX):
            visit(i)


def sort_tile(tile: Data, digit: Callable[[Any], np.uint8]) -> Any:
    """Gives the place where this item's digit starts. Each subgroup takes one stretch of keys."""
    t, places = tg.local_id(0), tg.local_array((SUBGROUPS, RADIX), np.uint32)  # at first, counts
    own, run = places[t // LANES], len(tile) // RADIX
    stretch = [t // LANES * LANES * run + t % LANES + k * LANES for k in range(run)]
    places[:, t] = 0
    tg.barrier()
    for each in [digit(tile[i]) for i in stretch]:
        tg.atomic.add(own, each, 1)
    tg.barrier()

    counts = places[:, t].copy()
    total = np.uint32(counts.sum())
    start = place = tg.group.scan(total) - total
    for subgroup in range(SUBGROUPS):
        places[subgroup, t] = place
        place += counts[subgroup]
    keys = [tile[i] for i in stretch]  # again, as keeping them and their digits would spill
    tg.barrier()

    for key in keys:
        tile[claim_place(own, digit(key))] = key
    return start


def claim_place(places: Data, digit: np.uint8) -> Any:
    """Take the next of a digit's places. The first lane with that digit claims for all of them."""
    lane = np.uint32(tg.local_id(0) % LANES)
    peers = tg.subgroup.match(digit)
    ahead = np.uint32((peers & (1 << lane) - 1).bit_count())
    first = np.uint32(0)
    if ahead == 0:
        first = tg.atomic.add(places, digit, peers.bit_count())
    return tg.subgroup.shuffle(first, (peers - 1 & ~peers).bit_count()) + ahead
