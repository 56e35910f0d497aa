"""Large temporaries on the host use old pages again, but never those of a living array."""

import sys

import numpy as np
import pytest

from triga.backends.host.scratch import scratch

SHAPE, FLOAT = (5, 2**20), np.dtype(float)


@pytest.mark.skipif(sys.platform != "linux", reason="only there are pages kept")
def test_pages_are_used_again_once_the_last_view_is_gone():
    row = scratch(SHAPE, FLOAT)[0]
    row[:], address = 1, row.ctypes.data
    other = scratch(SHAPE, FLOAT)
    other[:] = 2
    assert (row == 1).all()
    del row
    assert scratch(SHAPE, FLOAT).ctypes.data == address
