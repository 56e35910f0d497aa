"""The host's part in transfers to and from a GPU."""

import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest

from triga.backends.cuda.staging import SLOT_BYTES, Line, start_copy

LONG, SHORT = (SimpleNamespace(nbytes=slots * SLOT_BYTES) for slots in (100, 1))


def test_long_transfers_go_in_order_and_short_ones_pass_them():
    line, order, threads = Line(), [], []

    def transfer(name, view):
        with line.place_for(view):
            order.append(name)

    with line.place_for(LONG):
        for number in range(3):
            threads.append(threading.Thread(target=transfer, args=(number, LONG)))
            threads[-1].start()
            while len(line._waiting) < number + 2:
                time.sleep(0.001)
        transfer("short", SHORT)
    for thread in threads:
        thread.join()
    assert order == ["short", 0, 1, 2]


@pytest.mark.parametrize(
    ("shape", "key"),
    [
        ((5_000_003,), np.s_[3:-1]),
        ((1500, 4099), np.s_[1:, 5:-7]),
        ((1500, 4099), np.s_[::-1, :4000]),
        ((3, 3_000_001), np.s_[1:, 1:]),
        ((1500, 8000), np.s_[:, ::2]),
    ],
)
def test_a_large_copy_moves_its_own_bytes_and_no_others(shape, key):
    whole = np.random.default_rng(0).integers(1, 256, shape, np.uint8)
    slot, back, expected = np.zeros_like(whole[key], order="C"), 0 * whole, 0 * whole
    start_copy(slot, whole[key]).wait()
    start_copy(back[key], slot).wait()
    expected[key] = whole[key]
    assert np.array_equal(back, expected)
