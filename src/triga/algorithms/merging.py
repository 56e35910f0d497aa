"""Merge sort for GPUs, of vectors so short that the time goes into launches.

A pass merges each eight sorted runs into one. Every key finds its own place, by counting the keys
of those runs that go before it. That is more work than a radix sort's, but a pass is a single
parallel loop, and 100,000 keys of any width need only six of them.
"""

from typing import Any

import numpy as np

import triga as tg
from triga.algorithms.hardware import Hardware, ceil_div
from triga.algorithms.keys import Items, spare_like
from triga.algorithms.operands import Data

WAY_BITS = 3
WAYS = 1 << WAY_BITS
KEYS_PER_UNIT = 2048  # as many as run at once


def suits(length: int, device: Hardware) -> bool:
    return length <= KEYS_PER_UNIT * device.units


def sort_into(target: Items, source: Items) -> None:
    length = len(source.keys)
    passes, spare = ceil_div(length.bit_length(), WAY_BITS), spare_like(source, length)
    merge_runs(*((target, spare) if passes % 2 else (spare, target)), source, passes)


@tg.kernel(checked=False)
def merge_runs(there: Items, back: Items, source: Items, passes: int) -> None:
    for done in range(passes):
        for i in tg.parallel(len(source.keys)):
            there.take(place_of(source.keys, np.int32(i), np.int32(WAY_BITS * done)), source, i)
        source, there, back = there, back, there


def goes_before(other: Any, key: Any, is_earlier: Any) -> Any:
    """The order of `ordinal`, in fewer operations."""
    if key != key:
        return is_earlier | (other == other)
    return (other < key) | is_earlier & (other == key)


def place_of(keys: Data, i: Any, run_bits: Any) -> Any:
    """The binary searches go in step, so that an item waits for all their loads at once."""
    key, run = keys[i], np.int32(1) << run_bits
    first = i & -(WAYS * run)
    bounds = [np.minimum(first + way * run, np.int32(len(keys))) for way in range(WAYS + 1)]
    reached, step = np.array(bounds[:WAYS]), run
    while step > 0:
        for way in range(WAYS):
            stop = np.minimum(reached[way] + step, bounds[way + 1])
            if goes_before(keys[stop - 1], key, stop <= i):
                reached[way] = stop
        step >>= 1
    return first + sum([reached[way] - bounds[way] for way in range(WAYS)])
