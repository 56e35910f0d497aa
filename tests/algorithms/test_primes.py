"""The sieve, beside a plain one and beside published counts."""

import numpy as np
import pytest

from triga.algorithms import count_primes, largest_prime


def primes_below(limit):
    is_prime = np.arange(limit) > 1
    for divisor in range(2, int(limit**0.5) + 1):
        is_prime[divisor * divisor :: divisor] = False
    return np.flatnonzero(is_prime)


def test_limits_on_and_beside_primes_squares_and_turns_of_the_wheel(device):
    primes = primes_below(1_020_000)
    for limit in [*range(3, 20), 169, 170, 2310, 2311, 2312, 1009**2, 1009**2 + 1]:
        below = primes[primes < limit]
        assert (count_primes(limit), largest_prime(limit)) == (len(below), below[-1])
    assert [count_primes(limit) for limit in (-5, 0, 1, 2)] == [0] * 4


def test_the_primes_of_32_bits(device, request):
    assert largest_prime(2**32) == 4_294_967_291
    if "as-a-gpu" in request.node.name:  # which is slow on a CPU
        assert count_primes(10**8) == 5_761_455
    else:
        assert count_primes(2**32) == 203_280_221


def test_the_far_end_of_a_wide_gap(device):
    assert largest_prime(1_693_182_318_746_371 + 1132) == 1_693_182_318_746_371


@pytest.mark.slow
def test_several_launches():
    assert count_primes(10**10) == 455_052_511


@pytest.mark.slow
def test_the_largest_limit():
    assert largest_prime(2**63 - 1) == 2**63 - 25
