"""Grids on one rank without MPI, and on several under a real launcher."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import triga as tg
from tests.mpi import checks, in_kernels
from triga import mpi
from triga.mpi.layout import Axis, cut

ROOT = Path(__file__).parents[2]
HEAT = ROOT / "examples" / "heat.py"


@pytest.mark.slow_on_pocl
def test_one_rank(device):
    checks.check_everything()


def test_one_rank_needs_no_mpi4py():
    program = "import sys; from triga import mpi; mpi.Grid(4); assert 'mpi4py' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(
    ("ranks", "specs", "threads"),
    [
        (2, ["cpu", "sim+sim", "debug"], "2"),
        (4, ["cpu", "sim"], "1"),
        pytest.param(6, ["cpu", "cpu+sim", "opencl"], "1", marks=pytest.mark.slow),
        pytest.param(2, ["cuda", "cpu+cuda"], "2", marks=pytest.mark.gpu, id="cuda"),
    ],
)
def test_several_ranks(mpiexec, ranks, specs, threads):
    job = mpiexec(ranks, checks.__file__, *specs, env={"OMP_NUM_THREADS": threads})
    assert (job.returncode, job.stdout.count("checked")) == (0, ranks), job.stderr


def test_one_rank_in_kernels(device):
    in_kernels.check_time_loops()
    in_kernels.check_loops_that_the_data_end()


@pytest.mark.parametrize(
    ("ranks", "specs"),
    [
        (2, ["cpu", "debug"]),
        pytest.param(4, ["cpu", "sim+sim"], marks=pytest.mark.slow),
        pytest.param(3, ["opencl"], marks=pytest.mark.slow),
        pytest.param(2, ["cuda"], marks=pytest.mark.gpu, id="cuda"),
    ],
)
def test_several_ranks_in_kernels(mpiexec, ranks, specs):
    job = mpiexec(ranks, "-m", in_kernels.__name__, *specs, env={"OMP_NUM_THREADS": "1"}, cwd=ROOT)
    assert (job.returncode, job.stdout.count("checked")) == (0, ranks), job.stderr


@pytest.mark.parametrize(
    ("ranks", "spec", "seeds"),
    [
        (2, "cpu", range(3)),
        pytest.param(4, "cpu", range(3, 40), marks=pytest.mark.slow),
        pytest.param(2, "opencl", range(45, 55), marks=pytest.mark.slow),
        pytest.param(2, "cuda", range(20), marks=pytest.mark.gpu, id="cuda"),
    ],
)
def test_random_overlaps(mpiexec, ranks, spec, seeds):
    env = {"OMP_NUM_THREADS": "1", "TRIGA_DEVICES": spec}
    job = mpiexec(ranks, "-m", "tests.mpi.random_overlaps", *seeds, env=env, cwd=ROOT, timeout=600)
    assert job.returncode == 0, job.stderr
    assert max(map(int, re.findall(r"overlapped (\d+)", job.stdout))) >= len(seeds) / 5


def drops_a_number(grid, u, axis):
    grid.allreduce(u[0])


def calls_mpi4py(grid, u, axis):
    return grid.comm.allreduce(u[0])


def gathers(grid, u, axis):
    return grid.gather(u)


def picks_an_axis(grid, u, axis):
    grid.exchange(u, axes=axis)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (drops_a_number, r"Write `x = grid.allreduce\(x\)`"),
        (calls_mpi4py, "Use `grid.allreduce`"),
        (gathers, "cannot gather or scatter"),
        (picks_an_axis, "`axes` must be known at compile time"),
    ],
)
def test_what_a_kernel_cannot_do_with_a_grid(function, message):
    with pytest.raises(tg.CompileError, match=message):
        tg.kernel(function)(mpi.Grid(4, 1), np.zeros(6), 0)


INTERRUPTED = """
import os, signal, threading
import triga as tg
from triga import mpi

@tg.kernel
def talk(grid, u, least):
    while u[1] >= least:
        grid.exchange(u)

grid = mpi.Grid(8, 1, True)
u = grid.zeros()
talk(grid, u, 1.0)
grid.comm.barrier()
if hasattr(os, "sched_setaffinity"):  # ranks that share a core get every signal while they wait
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
if grid.comm.rank == 0:
    threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
talk(grid, u, 0.0)
"""


def test_ctrl_c_stops_a_loop_of_short_exchanges(mpiexec, tmp_path):
    (program := tmp_path / "talk.py").write_text(INTERRUPTED)
    job = mpiexec(2, program, timeout=40)
    assert job.returncode != 0
    assert "KeyboardInterrupt" in job.stderr


@pytest.mark.parametrize(
    ("spec", "ranks", "road"),
    [
        pytest.param("opencl", 2, "pinned", marks=pytest.mark.slow),
        pytest.param("cuda", 2, "pinned", marks=pytest.mark.gpu),
        pytest.param("cuda", 3, "ipc", marks=pytest.mark.gpu),
    ],
)
def test_every_road_gives_the_same_bits(mpiexec, spec, ranks, road):
    job = mpiexec(ranks, "-m", "tests.mpi.on_gpus", spec, env={"TRIGA_ROADS": road}, cwd=ROOT)
    assert (job.returncode, job.stdout.count(road)) == (0, ranks), job.stderr


HUGE = """
import numpy as np
import triga as tg
from triga import mpi

grid = mpi.Grid((2, 2**31 + 8), (1, 0), ranks=(2, 1))
u, rank = grid.zeros(np.uint8), grid.comm.rank
u[1] = 1 + rank
grid.exchange(u)
assert int(u[2 - 2 * rank].min()) == int(u[2 - 2 * rank].max()) == 2 - rank
"""


@pytest.mark.slow
def test_a_halo_of_more_than_two_gibibytes(mpiexec):
    job = mpiexec(2, "-c", HUGE, timeout=600)
    assert (job.returncode, job.stderr) == (0, "")


@pytest.mark.parametrize("spec", ["cpu+sim", pytest.param("cpu+cuda", marks=pytest.mark.gpu)])
def test_the_heat_example(mpiexec, spec):
    job = mpiexec(2, HEAT, env={"TRIGA_DEVICES": spec})
    assert (job.returncode, job.stderr) == (0, "")
    assert float(re.fullmatch(r".*error of (\S+)\n", job.stdout)[1]) < 1e-13


OVERLAP = """
import pathlib, sys, time
import triga as tg
from triga import mpi

@tg.task
def note(out: tg.Out, u: tg.In):
    out[...] = u
    pathlib.Path(sys.argv[1]).touch()

grid = mpi.Grid((64, 64), 1, True)
with tg.on("sim"):
    u, out = grid.zeros(), grid.zeros()
    u[...] = 1.0
    while grid.comm.rank == 1 and not pathlib.Path(sys.argv[1]).exists():
        time.sleep(0.01)
    with tg.trace() as trace:
        grid.exchange(u, axes=0, corners=False)
        note(out[grid.interior], u[grid.interior])
assert trace.bytes_to_host == 2 * 64 * 8, trace
"""


def test_the_interior_runs_before_the_halos_come_and_only_edges_leave_the_device(mpiexec, tmp_path):
    job = mpiexec(2, "-c", OVERLAP, tmp_path / "ran", timeout=30, env={"OMP_NUM_THREADS": "1"})
    assert job.returncode == 0, job.stderr


@pytest.mark.parametrize(
    ("axes", "size", "ranks"),
    [
        ([Axis(100, 2, False)] * 2, 2, (2, 1)),
        ([Axis(100, 2, False)] * 2, 4, (2, 2)),
        ([Axis(100, 2, False)] * 2, 6, (3, 2)),
        ([Axis(1, 2, True), Axis(400, 2, False)], 4, (1, 4)),
        ([Axis(100, 1, False, ranks=1), Axis(10, 1, False)], 5, (1, 5)),
        ([Axis(6000, 2, True)] * 2, 1024, (32, 32)),
    ],
)
def test_the_cut_keeps_halos_small(axes, size, ranks):
    assert tuple(axis.ranks for axis in cut(axes, size)) == ranks


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: mpi.Grid((2,) * 5), ValueError, "1 to 4 axes"),
        (lambda: mpi.Grid((4, 0)), ValueError, "at least one cell"),
        (lambda: mpi.Grid((4, 4), (1, 1, 1)), ValueError, "halo has 3 values, and the grid 2"),
        (lambda: mpi.Grid(4, -1), ValueError, "halo cannot be negative"),
        (lambda: mpi.Grid(4, ranks=[2]), ValueError, "cannot be cut among 1 ranks as 2"),
        (lambda: mpi.Grid(4, 1).exchange(tg.zeros(4)), ValueError, r"must end in .* \(6,\)"),
        (lambda: mpi.Grid(4).exchange([0] * 4), TypeError, "not a list"),
        (lambda: mpi.Grid(4).exchange(tg.zeros(4), axes=1), ValueError, "the grid has 1"),
        (lambda: mpi.Grid(4).allreduce(tg.zeros(4), "mean"), ValueError, "one of sum, prod"),
        (lambda: mpi.Grid(4).allreduce(1.0), TypeError, "in place on an array"),
        (lambda: mpi.Grid(4).allreduce(np.float64(1)), TypeError, "in place on an array"),
        (lambda: mpi.Grid(4).gather(tg.zeros(4), root=1), ValueError, "ranks are 0 to 0"),
    ],
)
def test_bad_input(call, kind, message):
    with pytest.raises(kind, match=message):
        call()


def test_freeing_a_communicator_finishes_its_exchanges_and_leaves_none_behind(mpiexec):
    program = """
from triga import mpi

world = mpi.world()
for _ in range(400):  # with six of its own for each, Triga would use up MPICH's 2,048
    comm = world.Dup()
    grid = mpi.Grid(2, 1, True, comm)
    u = grid.zeros()
    u[1] = comm.rank
    grid.exchange(u)
    comm.Free()
    assert u.numpy().tolist() == [1 - world.rank, world.rank, 1 - world.rank]
"""
    job = mpiexec(2, "-c", program)
    assert (job.returncode, job.stderr) == (0, "")


def test_a_grid_cannot_outlive_its_communicator(mpiexec):
    program = """
import triga as tg
from triga import mpi

comm = mpi.world().Dup()
grid = mpi.Grid(2, 1, True, comm)
u = grid.zeros()
grid.exchange(u)
comm.Free()
tg.wait()
grid.exchange(u)
u.numpy()
"""
    job = mpiexec(2, "-c", program)
    assert job.returncode != 0
    assert "since its communicator was freed" in job.stderr
