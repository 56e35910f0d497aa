"""Radix sort for CPUs, which passes over main memory only once.

That pass deals the keys into buckets by the leading bits in which they differ. Each bucket then
fits a cache, where one thread finishes it from its lowest digit up. A bucket that is too large for
that is dealt out again, and only then is much spare memory needed: one copy of that bucket.
"""

from typing import Any

import numpy as np

import triga as tg
from triga.algorithms.hardware import Hardware, ceil_div
from triga.algorithms.keys import Items, copy, ordinal, ordinal_type, spare_like
from triga.algorithms.operands import Data
from triga.algorithms.prefixes import scan_into

DIGIT_BITS = 11
RADIX = 1 << DIGIT_BITS
FITS_CACHE = 1 << 17  # keys
FEW = 24  # keys, which are quicker to sort by insertion
SHORTEST_PIECE, PIECES_PER_UNIT = 1 << 16, 8


def sort_into(target: Items, source: Items, device: Hardware) -> None:
    largest = max(FITS_CACHE, len(source.keys) // (16 * device.units))
    pending = _sort_all_but_largest(target, source, largest, device)
    while pending:
        bucket = pending.pop()
        pending += _sort_all_but_largest(bucket, bucket, largest, device)


def _sort_all_but_largest(
    target: Items, source: Items, largest: int, device: Hardware
) -> list[Items]:
    """Gives the buckets of `target` that are still to be sorted."""
    length = len(source.keys)
    least, most = extremes(source.keys)
    bits = int(most - least).bit_length()
    origin = tg.array(least)  # as an array, so that launches need not be planned for each value
    if bits == 0 or length <= FITS_CACHE // 4:
        if target is not source:
            copy(target, source)
        bounds = np.array([0, length])
    else:
        bits = max(bits - DIGIT_BITS, 0)
        bounds = _deal(target, source, origin, bits, device)
    if bits == 0:
        return []
    lengths = np.diff(bounds)
    longest = int(lengths.max(initial=0, where=lengths <= largest))
    threads, room = min(device.units, len(lengths)), 1 << longest.bit_length()
    spare = spare_like(source, threads * min(room, largest))
    finish_buckets[threads, 1](target, spare, bounds, origin, bits, tg.zeros((), np.int64))
    return [target.part(bounds[k], bounds[k + 1]) for k in np.flatnonzero(lengths > largest)]


def _deal(target: Items, source: Items, origin: tg.Array, shift: int, device: Hardware) -> Data:
    """Gives where each bucket starts, and where the last ends."""
    length = len(source.keys)
    if source is target:
        source = spare_like(target, length)
        copy(source, target)
    groups, steps = device.pieces(length, SHORTEST_PIECE, PIECES_PER_UNIT)
    counts, starts = tg.empty((RADIX, groups), np.int64), tg.empty((RADIX, groups), np.int64)
    count_pieces[groups, 1](counts, source, origin, shift, steps * SHORTEST_PIECE)
    scan_into(starts.reshape(-1), counts.reshape(-1), True, device)
    deal_pieces[groups, 1](target, source, starts, origin, shift, steps * SHORTEST_PIECE)
    return np.append(starts[:, 0].numpy(), length)


@tg.kernel
def extremes(keys: Data) -> tuple[Any, Any]:
    least = most = ordinal(keys[0])
    for i in tg.parallel(len(keys)):
        least, most = min(least, ordinal(keys[i])), max(most, ordinal(keys[i]))
    return least, most


def digit_at(origin: Any, shift: int, radix: int) -> Any:
    """The function that gives one digit of a key's distance from the least."""
    kind = ordinal_type(origin.dtype)
    places, mask = kind(shift % (8 * origin.dtype.itemsize)), kind(radix - 1)
    return lambda key: (ordinal(key) - origin) >> places & mask


def count(counts: Data, keys: Data, digit: Any) -> None:
    for key in keys:
        counts[digit(key)] += 1


def deal(target: Items, source: Items, places: Data, digit: Any) -> None:
    for i, key in enumerate(source.keys):
        place = places[digit(key)]
        places[digit(key)] = place + 1
        target.keys[place] = key
        if source.origins is not None:
            target.origins[place] = source.origins[i]


def own_piece(items: Items, length: int) -> Items:
    first = tg.group_id(0) * length
    return items.part(first, min(first + length, len(items.keys)))


@tg.kernel(checked=False)
def count_pieces(counts: Data, source: Items, origin: Data, shift: int, length: int) -> None:
    own = np.zeros(RADIX, np.uint32)
    count(own, own_piece(source, length).keys, digit_at(origin[()], shift, RADIX))
    for k in range(RADIX):
        counts[k, tg.group_id(0)] = own[k]


@tg.kernel(checked=False)
def deal_pieces(
    target: Items, source: Items, starts: Data, origin: Data, shift: int, length: int
) -> None:
    places = tg.local_array(RADIX, np.int64)
    for k in range(RADIX):
        places[k] = starts[k, tg.group_id(0)]
    deal(target, own_piece(source, length), places, digit_at(origin[()], shift, RADIX))


def sort_by_digit(target: Items, source: Items, origin: Any, shift: int, bits: int) -> None:
    places, digit = tg.local_array(RADIX, np.int64), digit_at(origin, shift, 1 << bits)
    for k in range(1 << bits):
        places[k] = 0
    count(places, source.keys, digit)
    total = 0
    for k in range(1 << bits):
        places[k], total = total, total + places[k]
    deal(target, source, places, digit)


def sort_by_insertion(items: Items, spare: Items) -> None:
    for i in range(1, len(items.keys)):
        spare.take(0, items, i)
        place, rank = i, ordinal(items.keys[i])
        while place > 0 and rank < ordinal(items.keys[place - 1]):
            items.take(place, items, place - 1)
            place -= 1
        items.take(place, spare, 0)


def digit_bits(length: int) -> int:
    """Clearing counters must not cost more than moving keys."""
    return min(length.bit_length(), DIGIT_BITS)


def sort_by_bits(items: Items, spare: Items, origin: Any, low: int, high: int) -> None:
    """Digits come in pairs, there and back."""
    pairs = ceil_div(high - low, 2 * digit_bits(len(items.keys)))
    width = ceil_div(high - low, 2 * pairs)
    for shift in range(low, high, 2 * width):
        sort_by_digit(spare, items, origin, shift, width)
        sort_by_digit(items, spare, origin, shift + width, width)


def finish(items: Items, spare: Items, origin: Any, bits: int) -> None:
    """Two digits tell most keys apart, however long they are. The rest only break ties."""
    length = len(items.keys)
    rest = bits if length <= FEW else max(bits - 2 * digit_bits(length), 0)
    if rest < bits:
        sort_by_bits(items, spare, origin, rest, bits)
    leading = digit_at(origin, rest, RADIX * RADIX)
    start = 0
    while rest and start < length:
        stop = length if length <= FEW else start + 1
        while stop < length and leading(items.keys[stop]) == leading(items.keys[start]):
            stop += 1
        if stop - start > FEW:
            sort_by_bits(items.part(start, stop), spare.part(start, stop), origin, 0, rest)
        else:
            sort_by_insertion(items.part(start, stop), spare)
        start = stop


@tg.kernel(checked=False)
def finish_buckets(
    items: Items, spare: Items, bounds: Data, origin: Data, bits: int, taken: Data
) -> None:
    """Each thread takes the next bucket that is left, and has its own part of `spare`."""
    room = len(spare.keys) // tg.num_groups(0)
    first = tg.group_id(0) * room
    k = tg.atomic.add(taken, (), 1)
    while k < len(bounds) - 1:
        bucket, length = items.part(bounds[k], bounds[k + 1]), bounds[k + 1] - bounds[k]
        if length <= room:
            finish(bucket, spare.part(first, first + length), origin[()], bits)
        k = tg.atomic.add(taken, (), 1)
