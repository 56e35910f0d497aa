"""Random numbers that depend on a seed and a counter alone, so every device gives the same stream.

The generator is Philox-4x32-10 (Salmon, Moraes, Dror and Shaw, 2011), which enciphers a block of
128 bits under a key of 64. The first two counters are the block and the seed is the key. A third
counter is scrambled into the key. Missing counters are zero.
"""

# This file is written in the kernel language, and compiled like any other helper. All its products
# are of two 32-bit words, which every vector unit can form in one instruction.

import math
from typing import Any, TypeAlias

import numpy as np

__all__ = ["normal", "uniform"]

_Integer: TypeAlias = int | np.integer[Any]
_Counter: TypeAlias = _Integer | tuple[_Integer, ...]
_Pair: TypeAlias = tuple[np.uint32, np.uint32]
_Block: TypeAlias = tuple[np.uint32, np.uint32, np.uint32, np.uint32]

# Flips bits of the key, so that `normal` is independent of `uniform` at the same counter.
_NORMAL_STREAM = 0x6A09E667


def uniform(seed: _Integer, counter: _Counter) -> float:
    """A float in [0, 1) with 53 random bits. `counter` is an int or a tuple of up to three."""
    bits = _draw(seed, counter, 0)
    return _fraction(bits[0], bits[1])


def normal(seed: _Integer, counter: _Counter) -> float:
    """A float from the standard normal distribution, independent of what `uniform` gives."""
    bits = _draw(seed, counter, _NORMAL_STREAM)
    radius = math.sqrt(-2.0 * math.log(1.0 - _fraction(bits[0], bits[1])))
    return radius * math.cos(2.0 * math.pi * _fraction(bits[2], bits[3]))


def _draw(seed: _Integer, counter: _Counter, stream: int) -> _Block:
    counters = counter if isinstance(counter, tuple) else (counter,)
    if len(counters) < 1 or len(counters) > 3:
        raise ValueError("a random counter is an int, or a tuple of one to three ints")
    first = _words(counters[0])
    second = _words(counters[1] if len(counters) > 1 else 0)
    low, high = _words(seed)
    if len(counters) > 2:
        third = _scramble(_words(counters[2]))
        low, high = low ^ third[0], high ^ third[1]
    return _philox((first[0], first[1], second[0], second[1]), (low, high ^ np.uint32(stream)))


def _philox(block: _Block, key: _Pair) -> _Block:
    a, b, c, d = block
    for step in range(10):
        low_a, high_a = _product(a, 0xD2511F53)
        low_c, high_c = _product(c, 0xCD9E8D57)
        a, b = high_c ^ b ^ _wrapping_sum(key[0], step * 0x9E3779B9), low_c
        c, d = high_a ^ d ^ _wrapping_sum(key[1], step * 0xBB67AE85), low_a
    return a, b, c, d


def _scramble(pair: _Pair) -> _Pair:
    """A permutation that keeps zero and sends small numbers far from each other."""
    a, b = pair
    for _ in range(4):
        low, high = _product(a, 0xD256D193)
        a, b = high ^ b, low
    return a, b


def _words(value: _Integer) -> _Pair:
    """The low and high halves of an integer. `| 0` refuses a float, which a cast would truncate."""
    return _halves(np.uint64(np.int64(value | 0)))


def _product(word: np.uint32, factor: int) -> _Pair:
    return _halves(np.uint64(word) * np.uint64(factor))


def _halves(wide: np.uint64) -> _Pair:
    return np.uint32(wide), np.uint32(wide >> np.uint64(32))


def _wrapping_sum(word: np.uint32, addend: int) -> np.uint32:
    return np.uint32(np.uint64(word) + np.uint64(addend))


def _fraction(high: np.uint32, low: np.uint32) -> float:
    """27 bits of one word and 26 of the other, by way of int32, which vector units can convert."""
    return (float(np.int32(high >> 5)) * 2.0**26 + float(np.int32(low >> 6))) * 2.0**-53
