"""Radix sort for GPUs: a stable pass over all the keys for each byte, from the lowest.

A pass counts the digits in each tile, and adds up the counts to learn where the tile's share of
each digit goes. A group then moves each tile. It first sorts the tile in local memory, so that
neighbouring items write to neighbouring places. No group ever waits for another.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import triga as tg
from triga.algorithms.hardware import WIDEST_LOAD, Hardware, ceil_div
from triga.algorithms.keys import last_key, ordinal, ordinal_type
from triga.algorithms.operands import Data

RADIX = 256  # also the size of a group, in which each item looks after one digit
LANES = 32
SUBGROUPS = RADIX // LANES
LONGEST_RUN = 24  # keys that an item has registers for
TILES = 8  # in a piece, which one group counts. All but its last must hold fewer than 2**16 keys.
COUNTS_PER_ITEM = 8
_TABLE_BYTES = RADIX * (4 * SUBGROUPS + 8) + 128

Digit = Callable[[Any], np.uint8]


class Tables(NamedTuple):
    """What a pass knows of its digits."""

    totals: Any  # [digit]: how many there are
    pieces: Any  # [digit, piece]: how many the piece has, and then where the first of them goes
    tiles: Any  # [tile, digit]: how many the piece has before this tile
    digits: Any  # each key's own, if keys are so long that it pays to count these in their place


def fits(device: Hardware) -> bool:
    return device.group_size == RADIX and device.local_bytes >= 2 * _TABLE_BYTES


def sort_into(target: tg.Array, keys: tg.Array, device: Hardware) -> None:
    spare, tables, run = _room_beside(target, device)
    there, back = (target, spare) if keys.dtype.itemsize % 2 else (spare, target)
    sort_keys(there, back, keys, tables, keys.dtype.itemsize, run)


def argsort_into(order: tg.Array, keys: tg.Array, device: Hardware) -> None:
    spare, tables, run = _room_beside(order, device)
    words, spare = (spare, order) if keys.dtype.itemsize % 2 else (order, spare)
    sort_positions(
        words, spare, keys, tables, keys.dtype.itemsize, run, 4 if len(keys) <= 2**31 else 2
    )


def _room_beside(keys: tg.Array, device: Hardware) -> tuple[tg.Array, Tables, int]:
    """A second array like this, the tables, and how many keys an item takes."""
    run = min(
        (device.local_bytes - _TABLE_BYTES) // (RADIX * (keys.dtype.itemsize + 2)), LONGEST_RUN
    )
    run -= run % _width(keys.dtype.itemsize)
    pieces = ceil_div(len(keys), TILES * RADIX * run)
    tables = Tables(
        tg.empty(RADIX, np.int64),
        tg.empty((RADIX, pieces), np.int64),
        tg.empty((pieces * TILES, RADIX), np.uint16),
        tg.empty(len(keys), np.uint8) if keys.dtype.itemsize == 8 else None,
    )
    return tg.empty(len(keys), keys.dtype), tables, run


def _width(itemsize: int) -> int:
    """How many neighbours an item reads at once."""
    return min(WIDEST_LOAD // itemsize, 4)


@tg.kernel(checked=False, max_registers=64)
def sort_keys(
    there: Data, back: Data, keys: Data, tables: Tables, passes: int, run: tg.Const[int]
) -> None:
    if tables.digits is not None:
        for i in tg.parallel(len(keys)):
            tables.digits[i] = digit_at(0, keys)(keys[i])
    for byte in range(passes):
        sort_by_byte(there, keys, byte, tables, run)
        keys, there, back = there, back, there


@tg.kernel(checked=False, max_registers=64)
def sort_positions(
    words: Data,
    spare: Data,
    keys: Data,
    tables: Tables,
    passes: int,
    run: tg.Const[int],
    width: tg.Const[int],
) -> None:
    """What moves is one word: a key's position, above the next `width` bytes of its ordinal."""
    bits, kind = 8 * width, ordinal_type(keys.dtype)
    for byte in range(passes):
        if byte % width == 0:
            for i in tg.parallel(len(keys)):
                position = words[i] >> bits if byte else i
                part = ordinal(keys[position]) >> kind(8 * byte) & kind(2**bits - 1)
                words[i], tables.digits[i] = position << bits | np.int64(part), np.uint8(part)
        sort_by_byte(spare, words, byte % width, tables, run)
        words, spare = spare, words
    for i in tg.parallel(len(keys)):
        words[i] >>= bits


def sort_by_byte(target: Data, source: Data, byte: int, tables: Tables, run: int) -> None:
    counted = source if tables.digits is None else tables.digits
    tables.totals[:] = 0
    count_digits[tables.pieces.shape[1], RADIX](tables, counted, byte, RADIX * run)
    scan_counts[RADIX, RADIX](tables)
    move_tiles[ceil_div(len(source), RADIX * run), RADIX](target, source, byte, tables, run)


def digit_at(byte: int, keys: Data) -> Digit:
    shift = ordinal_type(keys.dtype)(8 * (byte % keys.itemsize))
    return lambda key: np.uint8(ordinal(key) >> shift)


@tg.kernel
def count_digits(tables: Tables, keys: Data, byte: int, tile: tg.Const[int]) -> None:
    t, piece, digit = tg.local_id(0), tg.group_id(0), digit_at(byte, keys)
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
    tg.atomic.add(tables.totals, t, total)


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
def move_tiles(target: Data, source: Data, byte: int, tables: Tables, run: tg.Const[int]) -> None:
    t, number = tg.local_id(0), tg.group_id(0)
    tile, order = tg.local_array(RADIX * run, source.dtype), tg.local_array(RADIX * run, np.uint16)
    offsets = tg.local_array(RADIX, np.int64)  # from a place in `order` to one in `target`
    digit, next_digit = digit_at(byte, source), digit_at(byte + 1, source)
    start, goes_to = number * len(tile), tables.pieces[t, number // TILES] + tables.tiles[number, t]
    read_tile(tile, source, start)
    offsets[t] = goes_to - sort_tile(order, lambda i: digit(tile[i]))
    tg.barrier()

    def write_out(i: int) -> None:
        key = tile[order[i]]
        to = offsets[digit(key)] + i
        target[to] = key
        if tables.digits is not None:
            tables.digits[to] = next_digit(key)

    if start + len(tile) <= len(source):  # and with no test between them, the writes overlap
        for k in range(run):
            write_out(k * RADIX + t)
    else:
        for i in range(t, len(source) - start, RADIX):
            write_out(i)


def read_tile(tile: Data, keys: Data, start: int) -> None:
    """Past the end of the keys come some that stay last."""
    t, width = tg.local_id(0), _width(keys.itemsize)
    if start + len(tile) <= len(keys):
        for k in range(len(tile) // (RADIX * width)):
            i = (k * RADIX + t) * width
            tile[i : i + width] = keys[start + i : start + i + width]
    else:
        for i in range(t, len(tile), RADIX):
            tile[i] = keys[start + i] if start + i < len(keys) else last_key(keys.dtype)


def sort_tile(order: Data, digit: Digit) -> Any:
    """Sort a tile's positions by their digits, and give where in `order` this item's digit starts.

    Each subgroup takes one stretch of the tile, and gets its own places for each digit. The quick
    way to fill those is an atomic for each key, which is stable only if lanes are served in order.
    GPUs do so but do not promise it, so the outcome is checked. The sure way matches lanes. It is
    also the quicker one if most digits are alike.
    """
    t, run = tg.local_id(0), len(order) // RADIX
    places = tg.local_array((SUBGROUPS, RADIX), np.uint32)  # at first, counts
    own, first = places[t // LANES], t // LANES * LANES * run + t % LANES
    places[:, t] = 0
    tg.barrier()
    digits = [digit(first + k * LANES) for k in range(run)]
    for each in digits:
        tg.atomic.add(own, each, 1)
    tg.barrier()

    counts = places[:, t].copy()
    total = np.uint32(counts.sum())
    start = place = tg.group.scan(total) - total
    for subgroup in range(SUBGROUPS):
        places[subgroup, t] = place
        place += counts[subgroup]
    must_match = tg.group.max(total) > len(order) // 2
    tg.barrier()

    if not must_match:
        for k, place in enumerate([tg.atomic.add(own, each, 1) for each in digits]):
            order[place] = np.uint16(first + k * LANES)
        tg.barrier()
        must_match = is_unstable(order, start, total)
        if must_match:  # each subgroup's places start where those of the one before now end
            places[1:, t], places[0, t] = places[:-1, t].copy(), start
            tg.barrier()
    if must_match:
        for k in range(run):
            i = first + k * LANES
            order[claim_in_order(own, digit(i))] = np.uint16(i)
    return start


def is_unstable(order: Data, start: Any, total: Any) -> Any:
    """Whether the positions fall anywhere but at the start of a digit."""
    run = len(order) // RADIX
    first = tg.local_id(0) * run
    own = order[first : first + run].copy()
    falls = np.uint32(order[max(first - 1, 0)] > own[0])
    for k in range(1, run):
        falls += own[k - 1] > own[k]
    if start > 0 and total > 0:
        falls -= order[start - 1] > order[start]
    return tg.group.sum(falls) > 0


def claim_in_order(places: Data, digit: np.uint8) -> Any:
    """Take the next of a digit's places. The first lane with that digit claims for all of them."""
    lane = np.uint32(tg.local_id(0) % LANES)
    peers = tg.subgroup.match(digit)
    ahead = np.uint32((peers & (1 << lane) - 1).bit_count())
    first = np.uint32(0)
    if ahead == 0:
        first = tg.atomic.add(places, digit, peers.bit_count())
    return tg.subgroup.shuffle(first, (peers - 1 & ~peers).bit_count()) + ahead
