"""What depends most on the MPI library, with each of them, through shared memory and through TCP.

`pytest --mpi NAME` runs every other test of ranks in one of these ways.
"""

import re

import pytest

from tests.mpi import checks
from tests.mpi.test_faults import PROGRAM, RAISE, TIMEOUT, assert_ended
from tests.mpi.test_grid import HEAT

ON_THE_LOOPBACK = """
from pathlib import Path
from triga import mpi

def bytes_on_the_loopback():
    return int(Path("/proc/net/dev").read_text().partition(" lo:")[2].split()[0])

grid, before = mpi.Grid((4, 2**17), (1, 0), True, ranks=(2, 1)), bytes_on_the_loopback()
u = grid.zeros()
u[1:3] = grid.comm.rank
grid.exchange(u)
assert (u.numpy()[[0, 3]] == 1 - grid.comm.rank).all()
if grid.comm.allreduce(1) and grid.comm.rank == 0:
    from mpi4py import MPI
    print(MPI.get_vendor()[0], bytes_on_the_loopback() - before, sep=",")
"""


def test_halos_take_the_library_and_the_path_that_is_meant(every_mpiexec):
    job = every_mpiexec(2, "-c", ON_THE_LOOPBACK)
    assert (job.returncode, job.stderr) == (0, "")
    vendor, sent = job.stdout.split(",")
    assert every_mpiexec.name.startswith(vendor.replace(" ", "").lower())
    if every_mpiexec.name.endswith("-tcp"):
        assert int(sent) >= 4 * 2**20


@pytest.mark.slow(but={"every_mpiexec": ["mpich-tcp", "openmpi"]})
def test_grids(every_mpiexec):
    job = every_mpiexec(3, checks.__file__, "cpu", env={"OMP_NUM_THREADS": "1"})
    assert (job.returncode, job.stdout.count("checked")) == (0, 3), job.stderr


@pytest.mark.slow(but={"every_mpiexec": ["openmpi-tcp"]})
def test_the_heat_example(every_mpiexec):
    job = every_mpiexec(2, HEAT, env={"TRIGA_DEVICES": "cpu"})
    assert float(re.fullmatch(r".*error of (\S+)\n", job.stdout)[1]) < 1e-13, job.stderr


@pytest.mark.slow(but={"every_mpiexec": ["openmpi-tcp"]})
@pytest.mark.parametrize(
    ("fault", "cause"),
    [(RAISE, "the cause"), ("sys.exit(0)", "Error: rank 1 exited while")],
    ids=["raises", "leaves"],
)
def test_a_fault_ends_the_job(every_mpiexec, fault, cause):
    program = PROGRAM.format(f"if rank == 1: {fault}")
    assert_ended(every_mpiexec(2, "-c", program, timeout=TIMEOUT), cause)


def test_a_rank_that_is_killed_ends_the_job(every_mpiexec):
    program = PROGRAM.format("if rank == 1: os.kill(os.getpid(), 9)")
    job = every_mpiexec(2, "-c", program, timeout=TIMEOUT)
    # Over TCP, the other rank may find its connection broken before the launcher finds the cause.
    assert re.search("signal 9|Socket closed", job.stdout + job.stderr), job.stderr
    assert job.returncode != 0
