"""A file that all ranks write at once is whole, or is not there."""

from pathlib import Path

import numpy as np
import pytest

from tests.full_disk import full_disk
from triga import mpi

ROWS = np.arange(12 * 3000.0).reshape(12, -1)


def write(path, rows=ROWS, fails=False):
    world = mpi.world()

    def pieces():
        for row in range(world.rank, len(rows), world.size):
            yield 4 + row * rows[0].nbytes, rows[row]
            if fails:
                raise KeyError("the cause")

    with mpi.replacing(path) as draft:
        draft.write(pieces())
        if draft.file:
            draft.file.seek(0)
            draft.file.write(b"head")


def check_writing(path):
    world = mpi.world()
    write(path)
    for rank in range(world.size):
        with pytest.raises(KeyError, match="the cause"):
            write(path, -ROWS, fails=world.rank == rank)
        room = 5000 if world.rank == rank else 10**6
        with pytest.raises(OSError, match=f"too large: '{path}'"), full_disk(room):
            write(path, -ROWS)
    with mpi.together():
        if world.rank == 0:
            assert path.read_bytes() == b"head" + ROWS.tobytes()
            assert list(path.parent.iterdir()) == [path]


def test_one_rank(tmp_path):
    check_writing(tmp_path / "file")


ON_THREE_RANKS = """
import os, sys
from pathlib import Path
import pytest
from tests.mpi.test_drafts import ROWS, check_writing, write
from triga import mpi
from triga.mpi import drafts

path, rank = Path(sys.argv[1], "file"), mpi.world().rank
send, drafts._send = drafts._send, None  # where all share a disk, nothing passes through rank 0
check_writing(path)

drafts._send = send
if rank == 1:  # as on a disk of its own, where another file has the draft's name
    drafts._identity = lambda name: (1, 2, 3)
write(path, -ROWS)
for failing in range(3):
    with pytest.raises(KeyError, match="the cause"):
        write(path, fails=rank == failing)
assert path.read_bytes() == b"head" + (-ROWS).tobytes()
write("/dev/stdout", ROWS[:3, :1].astype("u1") * 0 + ord("a") + rank)
"""


def test_three_ranks(mpiexec, tmp_path):
    job = mpiexec(3, "-c", ON_THREE_RANKS, tmp_path, cwd=Path(__file__).parents[2])
    assert (job.returncode, job.stdout, job.stderr) == (0, "headabc", "")
