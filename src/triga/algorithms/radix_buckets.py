"""Radix sort for CPUs, which passes over main memory only once.

That pass deals the keys into buckets by the leading bits in which they differ. Each bucket then
fits a cache, where one thread finishes it from its lowest digit up. A bucket that is too large for
that is dealt out again, and only then is much spare memory needed: one copy of that bucket.
"""

from typing import Any, NamedTuple

import numpy as np

import triga as tg
from triga.algorithms.hardware import Hardware, ceil_div
from triga.algorithms.keys import Items, copy, ordinal, shifted, spare_like
from triga.algorithms.operands import Data
from triga.algorithms.prefixes import scan_into

DIGIT_BITS = 11
RADIX = 1 << DIGIT_BITS
BUCKETS = 2 * RADIX  # at most: one for each digit, and as many again for the common ones
SAMPLES, SMALLEST_BUCKET = 8 * RADIX, 2048  # keys
CROWDED = 8  # buckets' worth of keys with one digit, which pay for looking buckets up
FITS_CACHE = 1 << 17  # keys
FEW = 24  # keys, which are quicker to sort by insertion
SHORTEST_PIECE, PIECES_PER_UNIT = 1 << 16, 8


class Buckets(NamedTuple):
    """Which bucket each key goes to, by its distance from the least."""

    origin: Any
    shift: int  # to the leading digit
    shifts: Any = None  # for each such digit, to the bits that pick a bucket, if some have several
    offsets: Any = None  # and from those bits to the bucket's number

    def of(self, key: Any) -> Any:
        distance = ordinal(key) - self.origin[()]
        digit = shifted(distance, self.shift)
        if self.offsets is None:
            return digit
        return self.offsets[digit] + np.int64(shifted(distance, self.shifts[digit]))


def sort_into(target: Items, source: Items, device: Hardware) -> None:
    length = len(source.keys)
    if length <= FITS_CACHE // 2:
        copy(target, source)
        _finish(target, np.array([0, length]), length, device)
        return
    largest = min(max(FITS_CACHE, length // (16 * device.units)), 2**31)
    pending = _sort_all_but_largest(target, source, largest, device)
    while pending:
        bucket = pending.pop()
        pending += _sort_all_but_largest(bucket, bucket, largest, device)


def _sort_all_but_largest(
    target: Items, source: Items, largest: int, device: Hardware
) -> list[Items]:
    """Gives the buckets of `target` that are still to be sorted."""
    least, most = extremes(source.keys)
    if least == most:
        if target is not source:
            copy(target, source)
        return []
    shift = max(int(most - least).bit_length() - DIGIT_BITS, 0)
    bounds = _deal(target, source, _plan(source.keys, least, shift), device)
    if shift == 0:
        return []
    lengths = np.diff(bounds)
    longest = int(lengths.max(initial=0, where=lengths <= largest))
    _finish(target, bounds, min(1 << longest.bit_length(), largest), device)
    return [target.part(bounds[k], bounds[k + 1]) for k in np.flatnonzero(lengths > largest)]


def _finish(items: Items, bounds: Data, room: int, device: Hardware) -> None:
    """Sort the buckets that have at most `room` keys."""
    threads = min(device.units, len(bounds) - 1)
    spare = spare_like(items, threads * room)
    finish_buckets[threads, 1](items, spare, tg.array(bounds), tg.zeros((), np.int64))


def _plan(keys: tg.Array, least: Any, shift: int) -> Buckets:
    """A leading digit that is common in a sample gets several buckets, as floats' exponents are."""
    origin = tg.array(least)  # as an array, so that launches need not be planned for each value
    sample, counts = keys[:: max(len(keys) // SAMPLES, 1)], tg.zeros(RADIX, np.int64)
    count_sample(counts, sample, origin, shift)
    shares = counts.numpy() * min(len(keys) // SMALLEST_BUCKET, RADIX) // len(sample)
    if shares.max() < CROWDED:
        return Buckets(origin, shift)
    shifts = np.maximum(shift - np.log2(np.maximum(shares, 1)).astype(np.int64), 0)
    widths = 1 << shift - shifts
    offsets = widths.cumsum() - widths - np.arange(RADIX) * widths
    return Buckets(origin, shift, tg.array(shifts), tg.array(offsets))


def _deal(target: Items, source: Items, buckets: Buckets, device: Hardware) -> Data:
    """Gives where each bucket starts, and where the last ends."""
    length = len(source.keys)
    if source is target:
        source = spare_like(target, length)
        copy(source, target)
    groups, steps = device.pieces(length, SHORTEST_PIECE, PIECES_PER_UNIT)
    counts, starts = tg.empty((BUCKETS, groups), np.int64), tg.empty((BUCKETS, groups), np.int64)
    count_pieces[groups, 1](counts, source, buckets, steps * SHORTEST_PIECE)
    scan_into(starts.reshape(-1), counts.reshape(-1), True, device)
    deal_pieces[groups, 1](target, source, starts, buckets, steps * SHORTEST_PIECE)
    return np.append(starts[:, 0].numpy(), length)


@tg.kernel
def extremes(keys: Data) -> tuple[Any, Any]:
    least = most = ordinal(keys[0])
    for i in tg.parallel(len(keys)):
        least, most = min(least, ordinal(keys[i])), max(most, ordinal(keys[i]))
    return least, most


def digit_at(origin: Any, shift: int, radix: int) -> Any:
    """The function that gives one digit of a key's distance from the least."""
    mask = origin.dtype.type(radix - 1)
    return lambda key: shifted(ordinal(key) - origin, shift) & mask


def count(counts: Data, keys: Data, digit: Any) -> None:
    for key in keys:
        counts[digit(key)] += 1


def deal(target: Items, source: Items, places: Data, digit: Any) -> None:
    for i, key in enumerate(source.keys):
        own = digit(key)
        place = places[own]
        places[own] = place + 1
        target.keys[place] = key
        if source.origins is not None:
            target.origins[place] = source.origins[i]


def own_piece(items: Items, length: int) -> Items:
    first = tg.group_id(0) * length
    return items.part(first, min(first + length, len(items.keys)))


@tg.kernel(checked=False)
def count_sample(counts: Data, sample: Data, origin: Data, shift: int) -> None:
    count(counts, sample, digit_at(origin[()], shift, RADIX))


@tg.kernel(checked=False)
def count_pieces(counts: Data, source: Items, buckets: Buckets, length: int) -> None:
    own = np.zeros(BUCKETS, np.uint32)
    count(own, own_piece(source, length).keys, buckets.of)
    for k in range(BUCKETS):
        counts[k, tg.group_id(0)] = own[k]


@tg.kernel(checked=False)
def deal_pieces(target: Items, source: Items, starts: Data, buckets: Buckets, length: int) -> None:
    places = tg.local_array(BUCKETS, np.int64)
    for k in range(BUCKETS):
        places[k] = starts[k, tg.group_id(0)]
    deal(target, own_piece(source, length), places, buckets.of)


def sort_by_two_digits(items: Items, spare: Items, origin: Any, shift: int, bits: int) -> None:
    """There and back."""
    places = tg.local_array((2, RADIX), np.uint32)
    low, high = digit_at(origin, shift, 1 << bits), digit_at(origin, shift + bits, 1 << bits)
    for k in range(1 << bits):
        places[:, k] = 0
    for key in items.keys:
        places[0, low(key)] += 1
        places[1, high(key)] += 1
    totals = np.zeros(2, np.uint32)
    for k in range(1 << bits):
        places[:, k], totals = totals, totals + places[:, k]
    deal(spare, items, places[0], low)
    deal(items, spare, places[1], high)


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
    pairs = ceil_div(high - low, 2 * digit_bits(len(items.keys)))
    width = ceil_div(high - low, 2 * pairs)
    for shift in range(low, high, 2 * width):
        sort_by_two_digits(items, spare, origin, shift, width)


def finish(items: Items, spare: Items) -> None:
    """Two digits tell most keys apart, however long they are. The rest only break ties."""
    length = len(items.keys)
    if length <= FEW:
        sort_by_insertion(items, spare)
        return
    origin = most = ordinal(items.keys[0])
    for key in items.keys:
        origin, most = min(origin, ordinal(key)), max(most, ordinal(key))
    if most == origin:
        return
    bits = int(most - origin >> 1).bit_length() + 1  # halved, so that it fits an int
    rest = max(bits - 2 * digit_bits(length), 0)
    sort_by_bits(items, spare, origin, rest, bits)
    leading = digit_at(origin, rest, RADIX * RADIX)
    stop = 1
    while rest and stop < length:
        start, digits = stop - 1, leading(items.keys[stop - 1])
        while stop < length and leading(items.keys[stop]) != digits:
            start, digits, stop = stop, leading(items.keys[stop]), stop + 1
        while stop < length and leading(items.keys[stop]) == digits:
            stop += 1
        if stop - start > FEW:
            sort_by_bits(items.part(start, stop), spare.part(start, stop), origin, 0, rest)
        else:
            sort_by_insertion(items.part(start, stop), spare)
        stop += 1


@tg.kernel(checked=False)
def finish_buckets(items: Items, spare: Items, bounds: Data, taken: Data) -> None:
    """Each thread takes the next bucket that is left, and has its own part of `spare`."""
    room = len(spare.keys) // tg.num_groups(0)
    first = tg.group_id(0) * room
    k = tg.atomic.add(taken, (), 1)
    while k < len(bounds) - 1:
        bucket, length = items.part(bounds[k], bounds[k + 1]), bounds[k + 1] - bounds[k]
        if length <= room:
            finish(bucket, spare.part(first, first + length))
        k = tg.atomic.add(taken, (), 1)
