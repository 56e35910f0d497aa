"""Whatever goes wrong on one rank, the job ends, fails, and gives the cause once."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.mpi.libraries import TIMED_OUT, said_by_ranks

PROGRAM = """
import os, signal, sys
import triga as tg
from triga import mpi

@tg.task
def spoil(u: tg.InOut):
    raise ValueError("the " + "cause")

grid = mpi.Grid(30, 1, True)
u, rank = grid.zeros(), grid.comm.rank
def go_on():
    grid.exchange(u)
    grid.gather(u)
go_on()
{}
go_on()
"""
RAISE = 'raise ValueError("the " + "cause")'
RANK = "os.environ.get('PMI_RANK', os.environ.get('PMIX_RANK'))"  # before MPI has started
# Some seconds over what is promised, for starting on a busy machine; a hang would last for ever.
TIMEOUT = 40


def assert_ended(job, cause):
    printed = job.stdout + job.stderr
    assert job.returncode != 0
    assert not re.search(TIMED_OUT, printed)
    assert printed.count(cause) == 1, printed


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        pytest.param(f"if rank == 1: {RAISE}", "the cause", id="one raises"),
        pytest.param(RAISE, "the cause", id="all raise"),
        pytest.param("if rank == 2: sys.exit(0)", "Error: rank 2 exited while", id="one leaves"),
        pytest.param(
            "if rank == 1: sys.exit('the ' + 'cause')\ngrid.comm.barrier()",
            "the cause",
            id="one gives up",
        ),
        pytest.param(
            "if rank == 1: raise SystemExit('the ' + 'cause')\ngrid.comm.recv(source=1)",
            "the cause",
            id="one gives up by a bare SystemExit",
        ),
        pytest.param(
            "if rank == 1: raise SystemExit\ngrid.comm.allreduce(1)",
            "Error: rank 1 exited while",
            id="one leaves a collective of mpi4py's",
        ),
        pytest.param(
            "if rank == 1: sys.exit()\nif rank == 0: grid.comm.recv(source=1)",
            "Error: rank 1 exited while",
            id="one leaves before it sends",
        ),
        pytest.param(
            "if rank == 0: grid.allreduce(u)\ngrid.exchange(u)\ntg.wait()",
            "in an exchange, and rank 0 in another or in an allreduce",
            id="only one reduces",
        ),
        pytest.param(
            "grid.exchange(grid.zeros(int if rank else float))",
            "ValueError: rank",
            id="halos of unlike types",
        ),
        pytest.param(
            "v = grid.zeros()\ngrid.exchange(v if rank else u)",
            "exchange different arrays",
            id="different arrays",
        ),
        pytest.param(
            "if rank == 0: spoil(u)\ngrid.exchange(u)\nif rank: tg.wait()\ngrid.comm.barrier()",
            "the cause",
            id="a task fails unseen",
        ),
        pytest.param(
            f"with mpi.together():\n    if rank == 2: {RAISE}\n    go_on()",
            "the cause",
            id="the others are stuck inside together",
        ),
    ],
)
def test_a_fault_ends_the_job(mpiexec, fault, cause):
    assert_ended(mpiexec(3, "-c", PROGRAM.format(fault), timeout=TIMEOUT), cause)


IN_A_KERNEL = """
import contextlib, os, sys, threading
import triga as tg
from triga import mpi

grid = mpi.Grid(30, 1, True)
u, v, rank = grid.zeros(), grid.zeros(), grid.comm.rank

@tg.kernel
def steps(u, count, fails_at):
    for step in range(count):
        grid.exchange(u)
        if step == fails_at:
            raise ValueError("the " + "cause")
        u[1:-1] += 1

steps(u, 2, -1)
{}
grid.comm.barrier()
"""
CAUGHT = "with contextlib.suppress(ValueError): steps(u, 100, 5 if rank else -1)"


@pytest.mark.parametrize("spec", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        pytest.param("steps(u, 100, 5 if rank else -1)", "the cause", id="one raises"),
        pytest.param(CAUGHT, "a kernel failed on rank 1", id="one raises, and waits"),
        pytest.param(
            f"{CAUGHT}\nsteps(v, 100, -1)",
            "a kernel failed on rank 1",
            id="one raises, and goes on",
        ),
        pytest.param(
            "steps(u, 5 if rank else 100, -1)\nsys.exit()", "rank 1 exited while", id="one leaves"
        ),
        pytest.param(
            "if rank: threading.Timer(0.3, os.kill, [os.getpid(), 9]).start()\nsteps(u, 9**9, -1)",
            "signal 9",
            id="one dies",
        ),
        pytest.param("steps(v if rank else u, 1, -1)", "different arrays", id="different arrays"),
    ],
)
def test_a_fault_in_the_middle_of_a_kernel_ends_the_job(mpiexec, tmp_path, spec, fault, cause):
    (program := tmp_path / "steps.py").write_text(IN_A_KERNEL.format(fault))
    assert_ended(mpiexec(2, program, timeout=TIMEOUT, env={"TRIGA_DEVICES": spec}), cause)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("spoil(u); grid.exchange(u)", "the cause"),
        ("if rank: go_on()", "Error: rank 0 exited while"),
        (f"grid.comm.recv() if rank else grid.exchange(u); {RAISE}", "the cause"),
    ],
    ids=["a task fails unseen", "one leaves", "one raises in an exchange"],
)
def test_freeing_the_communicator_hides_no_fault(mpiexec, fault, cause):
    ending = f"try:\n    {fault}\nfinally:\n    grid.comm.Free()\nsys.exit()"
    program = PROGRAM.replace("True)", "True, mpi.world().Dup())").format(ending)
    assert_ended(mpiexec(2, "-c", program, timeout=TIMEOUT), cause)


@pytest.mark.parametrize(
    ("ranks", "fault"), [("1", RAISE), ("01", RAISE), ("0", "sys.exit('the ' + 'cause')")]
)
def test_a_fault_before_mpi_has_started(mpiexec, ranks, fault):
    program = f"import os, sys; from triga import mpi\nif {RANK} in '{ranks}': "
    job = mpiexec(2, "-c", f"{program}{fault}\nmpi.Grid(8)", timeout=TIMEOUT)
    assert_ended(job, "the cause")


@pytest.mark.parametrize(
    ("program", "cause"),
    [
        ("from triga import mpi\nif mpi.world().rank: mpi.Grid(8)", "Error: rank 0 exited while"),
        (
            "from mpi4py import MPI; from triga import mpi\nif MPI.COMM_WORLD.rank: mpi.Grid(8)",
            "Error: rank 0 exited while",
        ),
        pytest.param(
            "from mpi4py import MPI; from triga import mpi\nif (w := mpi.world()).rank: w.recv()",
            "Error: rank 0 exited while",
            marks=pytest.mark.slow,
        ),
        (
            f"import os\nif {RANK} == '1': from triga import mpi; mpi.Grid(8)",
            "a rank exited before `mpi.world()`",
        ),
    ],
    ids=["after world", "after the program started MPI", "in recv", "before MPI has started"],
)
def test_a_rank_that_leaves_before_the_first_grid(mpiexec, program, cause):
    assert_ended(mpiexec(2, "-c", program, timeout=TIMEOUT), cause)


@pytest.mark.parametrize("start", ["from triga import mpi; mpi.world()", "import triga.mpi"])
def test_a_bare_system_exit_gives_the_job_its_status(mpiexec, start):
    program = f"{start}; from mpi4py import MPI\nif MPI.COMM_WORLD.rank: raise SystemExit(3)\n"
    assert mpiexec(2, "-c", program + "MPI.COMM_WORLD.Barrier()", timeout=TIMEOUT).returncode == 3


def test_ranks_may_be_slow_to_start_and_leave_once_they_have_done_their_part(mpiexec):
    program = f"""
import os, pickle, time
from triga import mpi

time.sleep(4 * ({RANK} == "2"))
world = mpi.world()
from mpi4py import MPI
assert world == MPI.COMM_WORLD == pickle.loads(pickle.dumps(world))
if world.rank == 0:
    world.Split().barrier()
else:
    world.Split(MPI.UNDEFINED)
time.sleep(3.5 * (world.rank == 2))
if ranks := world.gather(world.rank):
    print(ranks)
raise SystemExit(0)
"""
    job = mpiexec(3, "-c", program, timeout=TIMEOUT)
    assert (job.returncode, job.stdout, job.stderr) == (0, "[0, 1, 2]\n", "")


def test_abort_on_all_ranks_is_one_line_and_its_status(mpiexec):
    job = mpiexec(3, "-c", PROGRAM.format("mpi.abort('no good', 7)"), timeout=TIMEOUT)
    assert (job.returncode, job.stdout, said_by_ranks(job)) == (7, "", "no good\n")


def test_a_blocked_exit_keeps_its_status(mpiexec):
    blocked = "import threading; threading.Thread(target=threading.Event().wait).start()"
    job = mpiexec(2, "-c", PROGRAM.format(f"{blocked}; mpi.abort('no', 130)"), timeout=TIMEOUT)
    assert job.returncode == 130


def test_a_message_may_be_awaited_from_a_slow_rank_and_from_one_that_has_left(mpiexec):
    program = """
import time, numpy as np
from triga import mpi

world = mpi.world()
if world.rank:
    time.sleep(6.5 * (world.rank == 2))
    world.send(world.rank, 0, tag=world.rank)
    world.Send(np.full(1, world.rank), 0)
else:
    world.Recv(got := np.zeros(1, int), 1, 0)
    print(got, world.recv(tag=2), world.recv(source=1))
    world.Recv(got, source=2)
"""
    job = mpiexec(3, "-c", program, timeout=TIMEOUT)
    assert (job.returncode, job.stdout, job.stderr) == (0, "[1] 2 1\n", "")


def test_a_rank_may_work_on_after_the_others_have_left(mpiexec):
    program = (
        PROGRAM.format("try: sys.exit(1)\nexcept SystemExit: pass")
        + "if rank == 1: import time; time.sleep(1.5); print('late')"
    )
    job = mpiexec(2, "-c", program, timeout=TIMEOUT)
    assert (job.returncode, job.stdout, job.stderr) == (0, "late\n", "")


@pytest.mark.parametrize("array", ["tg.array([0, 3.5][rank])", "tg.zeros(2 + 100 * rank)"])
def test_unlike_arrays_are_not_reduced(mpiexec, array):
    job = mpiexec(2, "-c", PROGRAM.format(f"grid.allreduce({array})"), timeout=TIMEOUT)
    assert_ended(job, "ValueError: ranks 0 and 1 have different things to reduce")


def test_a_command_that_cannot_spread_says_so_once(mpiexec):
    job = mpiexec(2, "-m", "triga", "solve", "matrix.mtx", timeout=TIMEOUT)
    assert (job.returncode, job.stdout, said_by_ranks(job).count("\n")) == (2, "", 1)
    assert job.stderr.startswith("error: started on 2 MPI ranks")


@pytest.mark.usefixtures("mpiexec")
@pytest.mark.parametrize(
    ("program", "rank", "message"),
    [
        ("pass", 0, "Open MPI's launcher started 4 ranks, but each believes that it is alone"),
        ("pass", 3, ""),
        ("sys.modules['mpi4py'] = None", 0, "install the `mpi` extra"),
    ],
)
def test_a_launcher_that_does_not_match_the_library(program, rank, message):
    launch = {"OMPI_COMM_WORLD_SIZE": "4", "OMPI_COMM_WORLD_RANK": str(rank), "UCX_TLS": "self,sm"}
    job = subprocess.run(
        [sys.executable, "-c", f"import sys; {program}; from triga import mpi; mpi.Grid(8)"],
        env=os.environ | launch,
        capture_output=True,
        text=True,
        check=False,
    )
    assert job.returncode != 0
    assert message in job.stderr
    assert bool(job.stderr) == (rank == 0)


def test_different_arrays_of_one_shape(mpiexec):
    job = mpiexec(3, Path(__file__).with_name("identities.py"), timeout=TIMEOUT)
    assert (job.returncode, job.stdout.count("checked")) == (0, 3), job.stderr
