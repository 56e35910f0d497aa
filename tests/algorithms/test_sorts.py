"""`sort` and `argsort`, beside NumPy's stable sort."""

import tracemalloc

import numpy as np
import pytest

import triga as tg
from tests.algorithms.conftest import GPUS, SLOW
from tests.algorithms.support import any_bits, assert_identical, dtypes
from triga.algorithms import argsort, merging, radix_buckets, radix_pass, radix_tiles, sort

LENGTHS = [0, 1, 2, 257, 70_001]  # the last is dealt into buckets on a CPU


def orders(length, dtype):
    keys = any_bits(length, dtype)
    return keys, np.sort(keys), np.sort(keys)[::-1].copy(), keys[:1].repeat(length)


@dtypes("i4")
def test_sort(device, dtype):
    for length in LENGTHS:
        for keys in orders(length, dtype):
            assert sort(keys).tobytes() == keys[np.argsort(keys, kind="stable")].tobytes()


@dtypes("f4")
def test_argsort_is_stable(device, dtype):
    for length in LENGTHS:
        for keys in orders(length, dtype):
            assert_identical(argsort(keys), np.argsort(keys, kind="stable"))


@dtypes("f8")
@pytest.mark.parametrize("most_merged", [0, 5000])
@pytest.mark.parametrize("device", ["cpu-as-a-gpu", *GPUS], indirect=True)
@pytest.mark.slow(but={"length": [1, 513]})
@pytest.mark.parametrize("length", [1, 7, 8, 9, 64, 513, 4099])
def test_short_vectors_by_either_way_of_a_gpu(device, dtype, most_merged, length, monkeypatch):
    monkeypatch.setattr(merging, "KEYS_PER_UNIT", most_merged)
    monkeypatch.setattr(radix_tiles, "FEWEST_TO_TRY", 0)
    keys = any_bits(length, dtype)
    keys[::3] = keys[0]
    assert sort(keys).tobytes() == keys[np.argsort(keys, kind="stable")].tobytes()


@tg.kernel
def guess_and_outcome(target, keys, seen):
    return radix_tiles.has_few_ties(keys, seen), radix_tiles.break_ties(target, keys)


@dtypes("f8", others=["i8", "u8"])
@pytest.mark.parametrize("device", ["cpu-as-a-gpu", *SLOW[2:], *GPUS], indirect=True)
def test_keys_that_tie_in_their_upper_bytes(device, dtype, monkeypatch):
    monkeypatch.setattr(merging, "KEYS_PER_UNIT", 0)
    monkeypatch.setattr(radix_tiles, "FEWEST_TO_TRY", 0)
    random, most = np.random.default_rng(0), radix_tiles.MOST_TIED
    seen = np.zeros(2 << radix_tiles.SAMPLE_BITS, np.uint32)
    cases = {2: (True, True), most: (True, True), most + 1: (True, False), 3000: (False, False)}
    for tied, expected in cases.items():
        keys = random.uniform(1, 1e6, 4099).view(dtype)
        keys[:tied] = (2**62 + 2**40 + np.arange(tied)[::-1]).view(dtype)
        keys[-100:] = keys[-1]  # a long run that is in order anyway
        by_upper_bytes = keys[np.argsort(keys.view(np.int64) >> 24, kind="stable")]
        assert guess_and_outcome(np.empty_like(keys), by_upper_bytes, seen) == expected
        keys = random.permutation(keys)
        assert_identical(sort(keys), np.sort(keys))


@pytest.mark.slow(but={"most": [0], "dtype": ["f4"]})
@pytest.mark.parametrize("most", [0, radix_tiles.MOST_IN_32_BITS])
@pytest.mark.parametrize("dtype", ["i2", "f4", "i8"])
@pytest.mark.parametrize("device", ["cpu-as-a-gpu", *GPUS], indirect=True)
def test_keys_that_are_longer_than_the_room_beside_a_position(device, dtype, most, monkeypatch):
    monkeypatch.setattr(merging, "KEYS_PER_UNIT", 0)
    monkeypatch.setattr(radix_tiles, "MOST_IN_32_BITS", most)
    keys = any_bits(9001, dtype)
    assert_identical(argsort(keys), np.argsort(keys, kind="stable"))


@pytest.mark.parametrize("dtype", ["?", "i2", "u4", "f4", "i8", "f8"])
@pytest.mark.parametrize("device", GPUS, indirect=True)
def test_vectors_that_fill_a_gpu(device, dtype):
    keys = any_bits(radix_tiles.FEWEST_TO_TRY + 1001, dtype)
    order = np.argsort(keys, kind="stable")
    assert sort(keys).tobytes() == keys[order].tobytes()
    assert_identical(argsort(keys), order)


@dtypes("f4")
def test_bitonic(device, dtype):
    for length in (0, 1, 2, 257, 1024, 5003):
        for keys in orders(length, dtype):
            np.testing.assert_array_equal(sort(keys, method="bitonic"), np.sort(keys), strict=True)
            assert_identical(argsort(keys, method="bitonic"), np.argsort(keys, kind="stable"))


@pytest.mark.slow(but={"crowd": [1]})
@pytest.mark.parametrize("crowd", range(3))
def test_keys_that_crowd_together(device, crowd):
    random, length = np.random.default_rng(0), 4 * radix_buckets.FITS_CACHE + 1
    crowds = [
        random.integers(-3, 3, length),
        np.where(random.random(length) < 0.01, 2**31 - 1, random.integers(0, 1 << 14, length)),
        random.integers(0, 2**31, length) >> random.integers(0, 32, length),
    ]
    keys = crowds[crowd].astype(np.int32)
    assert_identical(sort(keys), np.sort(keys))
    floats = keys.view(np.float32)
    assert_identical(argsort(floats), np.argsort(floats, kind="stable"))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_floats_that_share_a_few_exponents(dtype):
    random = np.random.default_rng(0)
    normal = random.standard_normal(200_003)
    for keys in normal, normal.round(1), np.where(normal > 2, np.nan, normal), 1 + 1e-13 * normal:
        keys = keys.astype(dtype)
        assert sort(keys).tobytes() == np.sort(keys, kind="stable").tobytes()


def test_more_pieces_than_one_turn_of_their_scan(as_a_gpu, monkeypatch):
    monkeypatch.setattr(radix_pass, "COUNTS_PER_ITEM", 1)
    keys = any_bits(1_100_021, "u1")
    assert_identical(argsort(keys), np.argsort(keys, kind="stable"))


def test_long_keys_that_differ_only_at_their_ends(device):
    random = np.random.default_rng(0)
    for crowd in (5, 500):
        starts = random.normal(size=50_000 // crowd).view(np.int64).repeat(crowd)
        keys = random.permutation(starts + random.integers(0, 1000, len(starts))).view(np.float64)
        assert_identical(sort(keys), np.sort(keys))


@pytest.mark.parametrize(("most", "spare_copies"), [(2**31, 0.1), (2**15, 1.1)])
def test_the_memory_that_a_sort_takes_on_the_cpu(most, spare_copies):
    keys = np.random.default_rng(0).integers(0, most, 4_000_037, np.int32)
    keys[0] = 2**31 - 1  # which puts small keys all in one bucket
    sort(keys)
    tracemalloc.start()
    try:
        result = sort(keys)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert result.nbytes <= peak < result.nbytes + spare_copies * keys.nbytes
