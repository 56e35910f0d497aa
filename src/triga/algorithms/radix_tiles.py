"""Radix sort for GPUs: a stable pass over all the keys for each byte, from the lowest.

In a pass, each group counts the digits in its piece, a scan of the counts says where its share of
each digit goes, and the group then moves its keys a tile at a time. A tile is first sorted in local
memory, so that neighbouring items write to neighbouring places.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

import triga as tg
from triga.algorithms.counting import visit_piece
from triga.algorithms.hardware import WIDEST_LOAD, Hardware
from triga.algorithms.keys import Items, last_key, ordinal, ordinal_type, spare_like
from triga.algorithms.operands import Data

RADIX = 256  # also the size of a group, in which each item looks after one digit
LANES = 32
SUBGROUPS = RADIX // LANES
LONGEST_RUN = {4: 32, 8: 18}  # keys that an item has registers for, by the size of their ordinals
PIECES_PER_UNIT = 128  # short pieces keep the groups that run together writing close together
COUNTS_PER_ITEM = 8
_TABLE_BYTES = RADIX * (4 * SUBGROUPS + 8) + 2048


def fits(device: Hardware) -> bool:
    return device.group_size == RADIX and device.local_bytes >= 2 * _TABLE_BYTES


def sort_into(target: Items, source: Items, device: Hardware) -> None:
    length, passes = len(source.keys), source.keys.dtype.itemsize
    room = (device.local_bytes - _TABLE_BYTES) // (passes + 2 * (source.origins is not None))
    run = min(room // RADIX, LONGEST_RUN[max(passes, 4)])
    groups, tiles = device.pieces(length, RADIX * run, PIECES_PER_UNIT)
    counts, totals = tg.empty((RADIX, groups), np.int64), tg.empty(RADIX, np.int64)
    spare = spare_like(source, length)
    byte = tg.zeros((), np.int64)  # on the device, so that one plan serves every pass
    for done in range(passes):
        moved = target if (passes - done) % 2 else spare
        sort_by_byte(moved, source, (counts, totals), byte, tiles, run)
        source = moved


@tg.kernel(checked=False, max_registers=128)
def sort_by_byte(
    target: Items,
    source: Items,
    sums: tuple[Data, Data],
    byte: Data,
    tiles: int,
    run: tg.Const[int],
) -> None:
    """One pass. A loop over them here would compile the long `move_tiles` three times."""
    groups, width = sums[0].shape[1], WIDEST_LOAD // source.keys.itemsize
    count_digits[groups, RADIX](sums[0], source.keys, byte, tiles * run * RADIX // width, width)
    scan_counts[RADIX, RADIX](*sums)
    move_tiles[groups, RADIX](target, source, sums, byte, tiles, run)
    byte[()] += 1


def digit_at(byte: Data, keys: Data) -> Callable[[Any], np.uint8]:
    shift = ordinal_type(keys.dtype)(8 * (byte[()] % keys.dtype.itemsize))
    return lambda key: np.uint8(ordinal(key) >> shift)


@tg.kernel
def count_digits(counts: Data, keys: Data, byte: Data, rows: int, width: tg.Const[int]) -> None:
    t, own, digit = tg.local_id(0), tg.local_array(RADIX, np.uint32), digit_at(byte, keys)
    own[t] = 0
    tg.barrier()
    visit_piece(keys, rows, width, lambda key, _: tg.atomic.add(own, digit(key), 1))
    tg.barrier()
    counts[t, tg.group_id(0)] = own[t]


@tg.kernel
def scan_counts(counts: Data, totals: Data) -> None:
    """Each count of a digit becomes the sum of those before it, in earlier pieces."""
    t, row, total = tg.local_id(0), counts[tg.group_id(0)], np.int64(0)
    for start in range(0, len(row), RADIX * COUNTS_PER_ITEM):
        first = start + t * COUNTS_PER_ITEM
        own = [row[first + k] if first + k < len(row) else 0 for k in range(COUNTS_PER_ITEM)]
        end = total + tg.group.scan(sum(own))
        for k in range(COUNTS_PER_ITEM):
            if first + k < len(row):
                row[first + k] = end - sum(own[k:])
        total = tg.group.broadcast(end, RADIX - 1)
    if t == 0:
        totals[tg.group_id(0)] = total


def claim_place(places: Data, digit: np.uint8) -> Any:
    """Take the next of a digit's places. The first lane with that digit claims for all of them."""
    lane = np.uint32(tg.local_id(0) % LANES)
    peers = tg.subgroup.match(digit)
    ahead = np.uint32((peers & (1 << lane) - 1).bit_count())
    first = np.uint32(0)
    if ahead == 0:
        first = tg.atomic.add(places, digit, peers.bit_count())
    return tg.subgroup.shuffle(first, (peers - 1 & ~peers).bit_count()) + ahead


def read_tile(keys: Data, start: int, first: int, run: int) -> list[Any]:
    """An item's keys, `LANES` apart. Past the end come some that stay last."""
    at = start + first
    if start + run * RADIX <= len(keys):
        return [keys[at + k * LANES] for k in range(run)]
    last = last_key(keys.dtype)
    return [keys[at + k * LANES] if at + k * LANES < len(keys) else last for k in range(run)]


@tg.kernel
def move_tiles(
    target: Items,
    source: Items,
    sums: tuple[Data, Data],
    byte: Data,
    tiles: int,
    run: tg.Const[int],
) -> None:
    t, length, tile = tg.local_id(0), len(source.keys), RADIX * run
    places = tg.local_array((SUBGROUPS, RADIX), np.uint32)  # at first, counts
    offsets = tg.local_array(RADIX, np.int64)  # from a place in the sorted tile to one in `target`
    ordered = tg.local_array(tile, source.keys.dtype)
    came_from = tg.local_array(tile, np.uint16)
    subgroup, (in_earlier_pieces, totals) = t // LANES, sums
    written = tg.group.scan(totals[t]) - totals[t] + in_earlier_pieces[t, tg.group_id(0)]
    first = subgroup * LANES * run + t % LANES
    piece, digit = tg.group_id(0) * tiles * tile, digit_at(byte, source.keys)

    def write_out(i: int, start: int) -> None:
        to = offsets[digit(ordered[i])] + i
        target.keys[to] = ordered[i]
        if source.origins is not None:
            target.origins[to] = source.origins[start + int(came_from[i])]

    for start in range(piece, min(piece + tiles * tile, length), tile):
        keys = read_tile(source.keys, start, first, run)
        places[:, t] = 0
        tg.barrier()
        for key in keys:
            tg.atomic.add(places, (subgroup, digit(key)), 1)
        tg.barrier()

        counts = places[:, t].copy()
        total = np.uint32(counts.sum())
        place = tg.group.scan(total) - total
        offsets[t] = written - place
        written += total
        for each in range(SUBGROUPS):
            places[each, t] = place
            place += counts[each]
        tg.barrier()

        for k, key in enumerate(keys):
            place = claim_place(places[subgroup], digit(key))
            ordered[place] = key
            if source.origins is not None:
                came_from[place] = np.uint16(first + k * LANES)
        tg.barrier()

        if start + tile <= length:  # and with no test between them, all the writes overlap
            for k in range(run):
                write_out(k * RADIX + t, start)
        else:
            for i in range(t, length - start, RADIX):
                write_out(i, start)
