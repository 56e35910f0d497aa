"""`tg.random`: Philox's own numbers, well distributed, and the same on every device."""

import numpy as np
import pytest
from scipy import stats

import triga as tg
from tests.conformance.oracle import check_elementwise, combinations

# Philox-4x32-10's known answers from Random123: the counter, the key and the first two results.
KNOWN_ANSWERS = [
    ((0, 0), 0, (0x6627E8D5, 0xE169C58D)),
    ((2**64 - 1, 2**64 - 1), 2**64 - 1, (0x408F276D, 0x41C83B0E)),
    ((0x85A308D3_243F6A88, 0x03707344_13198A2E), 0x299F31D0_A4093822, (0xD16CFE09, 0x94FDCCEB)),
]


@pytest.mark.parametrize(("counter", "key", "words"), KNOWN_ANSWERS)
def test_known_answers(device, counter, key, words):
    @tg.kernel
    def draw(seed, counter):
        return tg.random.uniform(seed, counter)

    expected = (words[0] >> 5 << 26 | words[1] >> 6) / 2**53
    assert draw(np.uint64(key), tuple(map(np.uint64, counter))) == expected


def test_every_device_gives_the_stream_of_plain_python(device):
    def uniform(seed, i, j):
        return (
            tg.random.uniform(seed, i),
            tg.random.uniform(7, (int(i), j)),
            tg.random.uniform(seed, (j, 3, i)),
        )

    def normal(seed, i, j):
        return (tg.random.normal(seed, (i, j)),)

    seeds, counters = np.array([0, -1, 2**40]), np.array([0, 1, -1, 2**32, 2**63 - 1])
    operands = combinations(seeds, counters, np.arange(-3, 4, dtype=np.int8))
    check_elementwise(uniform, *operands)
    check_elementwise(normal, *operands, rtol=16 * np.finfo(float).eps)


def test_neighbouring_streams_are_well_distributed_and_independent():
    @tg.kernel
    def sample(out):
        for i in tg.parallel(out.shape[1]):
            for k in range(2):
                out[k, i] = tg.random.uniform(k, i)
                out[2 + k, i] = tg.random.uniform(k, (i, 1))
                out[4 + k, i] = tg.random.uniform(k, (i, 0, 1))
                out[6 + k, i] = tg.random.uniform(k, (0, 2, i))
            out[8, i] = tg.random.normal(0, i)

    n = 200_000
    out = np.zeros((9, n))
    sample(out)
    assert ((out[:8] >= 0) & (out[:8] < 1)).all()
    assert len(np.unique(out)) == out.size
    for row, law in zip(out, ["uniform"] * 8 + ["norm"], strict=True):
        assert stats.kstest(row, law).pvalue > 1e-3
    rows = np.vstack([out, abs(out[8]), np.roll(out[0], 1)])
    assert abs(np.corrcoef(rows) - np.eye(len(rows))).max() < 5 / np.sqrt(n)


@pytest.mark.filterwarnings("error")
def test_plain_python_needs_no_launch_and_refuses_bad_counters():
    assert tg.random.uniform(-1, 5) == tg.random.uniform(np.uint64(2**64 - 1), (5, 0, 0))
    assert type(tg.random.normal(1, 2)) is float
    with pytest.raises(ValueError, match="one to three"):
        tg.random.uniform(0, (1, 2, 3, 4))
    with pytest.raises(TypeError):
        tg.random.uniform(0, 0.5)
