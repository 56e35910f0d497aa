"""Radix sort for GPUs: a pass over all the keys for each byte, from the lowest.

Many keys of eight bytes are nearly in order once they are sorted by their upper five, and one
more pass then breaks the ties. That is tried if a sample promises well. Should the ties turn out
to be too many, the sort starts again with every byte. All this is decided on the device.
"""

from typing import Any

import numpy as np

import triga as tg
from triga.algorithms.hardware import Hardware
from triga.algorithms.keys import ordinal, shifted
from triga.algorithms.operands import Data
from triga.algorithms.radix_pass import Tables, sort_by_byte, tables_for

UPPER_BYTES = 5  # odd, so that with the pass over the ties the keys end in the same array
LOWER_BITS = 64 - 8 * UPPER_BYTES
FEWEST_TO_TRY = 1 << 23  # keys. With fewer, the further launches cost more than is saved.
MOST_TIED = 16  # keys with the same upper bytes, which each find their own place among those
SAMPLE_BITS = 16
MOST_IN_32_BITS = 2**31  # positions


def sort_into(target: tg.Array, keys: tg.Array, device: Hardware) -> None:
    size, spare = keys.dtype.itemsize, tg.empty(len(keys), target.dtype)
    there, back = (target, spare) if size % 2 else (spare, target)
    tries = size == 8 and len(keys) >= FEWEST_TO_TRY
    seen = tg.empty(2 << SAMPLE_BITS, np.uint32) if tries else None
    sort_keys(there, back, keys, tables_for(target, device), seen, size)


@tg.kernel(checked=False, max_registers=64)
def sort_keys(
    there: Data, back: Data, keys: Data, tables: Tables, seen: Data | None, size: int
) -> None:
    """The turns below zero are for the upper bytes."""
    is_promising, is_sorted = seen is not None and has_few_ties(keys, seen), False
    for turn in range(0 if seen is None else -UPPER_BYTES, size):
        if is_promising if turn < 0 else not is_sorted:
            sort_by_byte(there, keys, turn % size, tables)
            keys, there, back = there, back, there
        if is_promising and turn == -1:
            is_sorted = break_ties(there, keys)
            keys, there, back = there, back, there


def upper(key: Any) -> Any:
    return ordinal(key) >> LOWER_BITS


def has_few_ties(keys: Data, seen: Data) -> bool:
    """A guess that the average key ties with less than half of another.

    A sample goes into a hash table by its upper bytes. Unequal keys that tie meet there, and leave
    marks that differ only in their lowest byte.
    """
    seen[:] = 0
    samples, ties = min(len(keys), 1 << SAMPLE_BITS), 0
    for i in tg.parallel(samples):
        key = keys[int(scrambled(np.uint64(i * i)) >> 16) % len(keys)]
        code = scrambled(upper(key))
        mark = np.uint32(code >> 15 ^ scrambled(ordinal(key)) >> 56)
        ties += 0 < tg.atomic.exchange(seen, code >> 63 - SAMPLE_BITS, mark) ^ mark < 256
    return ties * (len(keys) // samples) <= samples // 4


def scrambled(x: Any) -> Any:
    return x * np.uint64(0x9E3779B97F4A7C15)  # the golden ratio, which spreads numbers evenly


def break_ties(target: Data, source: Data) -> bool:
    """Gives whether that left all in order. Long runs of ties stay as they are."""
    falls = 0
    for i in tg.parallel(len(source)):
        key, place = source[i], i
        start, stop = i, i + 1
        if i >= MOST_TIED and upper(source[i - MOST_TIED]) == upper(key):
            start -= MOST_TIED  # which spares equal keys the search
        while start > 0 and stop - start <= MOST_TIED and upper(source[start - 1]) == upper(key):
            start -= 1
            place -= ordinal(source[start]) > ordinal(key)
        while (
            stop < len(source) and stop - start <= MOST_TIED and upper(source[stop]) == upper(key)
        ):
            place += ordinal(source[stop]) < ordinal(key)
            stop += 1
        if stop - start > MOST_TIED:
            falls += i > 0 and ordinal(source[i - 1]) > ordinal(key)
            place = i
        target[place] = key
    return falls == 0


def argsort_into(order: tg.Array, keys: tg.Array, device: Hardware) -> None:
    size, spare = keys.dtype.itemsize, tg.empty(len(keys), np.int64)
    there, back = (order, spare) if size % 2 else (spare, order)
    width = 4 if len(keys) <= MOST_IN_32_BITS else 2
    sort_positions(there, back, keys, tables_for(order, device), size, width)


@tg.kernel(checked=False, max_registers=64)
def sort_positions(
    there: Data, back: Data, keys: Data, tables: Tables, size: int, width: tg.Const[int]
) -> None:
    """What moves is one word: a key's position, above the next `width` bytes of its ordinal."""
    bits = 8 * width

    def packed(key: Any, position: int, byte: int = 0) -> Any:
        return position << bits | np.int64(shifted(ordinal(key), 8 * byte) & 2**bits - 1)

    def unpacked(byte: int) -> Any:
        return lambda word: word >> bits * (byte == size - 1)

    sort_by_byte(there, keys, 0, tables, packed, unpacked(0))
    for byte in range(1, size if keys.itemsize > 1 else 1):
        if keys.itemsize > width and byte % width == 0:
            for i in tg.parallel(len(keys)):
                there[i] = packed(keys[there[i] >> bits], there[i] >> bits, byte)
        sort_by_byte(back, there, byte % width, tables, unpacked=unpacked(byte))
        there, back = back, there
