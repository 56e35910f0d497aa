"""Primes, by the sieve of Eratosthenes.

Past 11, a prime leaves one of only 480 remainders when divided by 2·3·5·7·11. Each group sieves a
segment of the numbers with one such remainder, at a bit apiece in local memory, so the multiples of
those five primes are never stored or visited.
"""

import math
from typing import Any

import numpy as np

import triga as tg
from triga.algorithms import hardware
from triga.algorithms.hardware import Hardware, ceil_div
from triga.algorithms.operands import Data, as_integer
from triga.algorithms.prefixes import scan_into

WHEEL_PRIMES = (2, 3, 5, 7, 11)
WHEEL = math.prod(WHEEL_PRIMES)
SPOKES = np.array([r for r in range(WHEEL) if math.gcd(r, WHEEL) == 1], np.int16)
INVERSES = np.array([pow(r, -1, WHEEL) if r in SPOKES else 0 for r in range(WHEEL)], np.int16)

WORDS = 7680  # of 32 bits in a segment, which leaves a little of 32 KiB free
SHARED_PRIMES = 512  # the first so many strike so often that a GPU gives each a whole subgroup
SEGMENTS_PER_LAUNCH = 16
WINDOW = 2048  # wider than any gap between primes below 2**64
MOST_COUNTED, MOST_SEARCHED = 2**52, 2**63 - 1


def count_primes(limit: int) -> int:
    """How many primes are below `limit`, which may be up to 2**52."""
    limit = _as_limit(limit, MOST_COUNTED)
    on_wheel = sum(prime < limit for prime in WHEEL_PRIMES)
    if limit <= 13:
        return on_wheel
    device = hardware.current()
    with hardware.one_device():
        primes = _primes_up_to(math.isqrt(limit - 1), device)[len(WHEEL_PRIMES) :]
    survivors, segments = tg.zeros((), np.int64), ceil_div(limit, WHEEL * 32 * WORDS)
    for first in range(0, segments, SEGMENTS_PER_LAUNCH):
        groups = len(SPOKES), min(segments - first, SEGMENTS_PER_LAUNCH)
        sieve_segments[groups, device.group_size](survivors, primes, np.array([first, limit]))
    return on_wheel + int(survivors) - 1  # as 1 survives


def largest_prime(limit: int) -> int:
    """The largest prime below `limit`, which must be at least 3 and below 2**63."""
    limit = _as_limit(limit, MOST_SEARCHED)
    if limit < 3:
        raise ValueError(f"there is no prime below {limit}")
    low = max(limit - WINDOW, 0)
    with hardware.one_device():
        return low + int(last_set(_sieve_window(low, limit)))


def _as_limit(limit: Any, most: int) -> int:
    number = as_integer("limit", limit)
    if number > most:
        raise ValueError(f"`limit` must be at most {most:,}, not {number:,}")
    return number


def _sieve_window(low: int, high: int) -> tg.Array:
    """Whether each number from `low` to just below `high` is prime."""
    is_prime = tg.empty(high - low, bool)
    strike_window(is_prime, low, math.isqrt(high - 1))
    return is_prime


def _primes_up_to(most: int, device: Hardware) -> tg.Array:
    is_prime, places = _sieve_window(0, most + 1), tg.empty(most + 1, np.int64)
    scan_into(places, is_prime, False, device)
    primes = tg.empty(int(places[-1, ...]), np.int32)
    gather_primes(primes, is_prime, places)
    return primes


@tg.kernel
def strike_window(is_prime: Data, low: int, root: int) -> None:
    """Every odd number strikes, as a list of the primes up to `root` would cost more."""
    for i in tg.parallel(len(is_prime)):
        is_prime[i] = low + i == 2 or (low + i > 2 and (low + i) % 2 == 1)
    for divisor in tg.parallel(range(3, root + 1, 2)):
        for i in range(max(divisor * divisor - low, -low % divisor), len(is_prime), divisor):
            is_prime[i] = False


@tg.kernel
def last_set(flags: Data) -> int:
    last = -1
    for i in tg.parallel(len(flags)):
        last = max(last, i if flags[i] else -1)
    return last


@tg.kernel
def gather_primes(primes: Data, is_prime: Data, places: Data) -> None:
    for i in tg.parallel(len(is_prime)):
        if is_prime[i]:
            primes[places[i] - 1] = i


def first_strike(prime: int, low: int) -> int:
    """The least k for which `low + k * WHEEL` is a multiple of the prime, from its square on."""
    factor = max(prime, int(np.uint64(low + prime - 1) // np.uint64(prime)))
    factor += (low % WHEEL * int(INVERSES[prime % WHEEL]) - factor) % WHEEL
    return (prime * factor - low) // WHEEL


def strike(struck: Data, length: int, first: int, step: int) -> None:
    for k in range(first, length, max(step, 1)):
        tg.atomic.or_(struck, k >> 5, np.uint32(1) << np.uint32(k & 31))


@tg.kernel(checked=False)
def sieve_segments(survivors: Data, primes: Data, bounds: Data) -> None:
    """`bounds` holds the number of the launch's first segment, and the limit."""
    t, size = tg.local_id(0), tg.local_size(0)
    struck = tg.local_array(WORDS, np.uint32)
    low = (int(bounds[0]) + tg.group_id(1)) * 32 * WORDS * WHEEL + int(SPOKES[tg.group_id(0)])
    length = max(min(ceil_div(int(bounds[1]) - low, WHEEL), 32 * WORDS), 0)
    for word in range(t, ceil_div(length, 32), size):
        struck[word] = 0
    tg.barrier()

    team = min(size, 32)
    for n in range(t // team, min(SHARED_PRIMES, len(primes)), size // team):
        prime = int(primes[n])
        strike(struck, length, first_strike(prime, low) + t % team * prime, team * prime)
    for n in range(SHARED_PRIMES + t, len(primes), size):
        prime = int(primes[n])
        strike(struck, length, first_strike(prime, low), prime)
    tg.barrier()

    composites = 0
    for word in range(t, ceil_div(length, 32), size):
        composites += int(struck[word].bit_count())
    composites = tg.group.sum(composites)
    if t == 0:
        tg.atomic.add(survivors, (), length - composites)
