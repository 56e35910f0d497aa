"""The order of long transfers to and from a GPU."""

import threading
import time
from types import SimpleNamespace

from triga.backends.cuda.staging import SLOT_BYTES, Line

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
