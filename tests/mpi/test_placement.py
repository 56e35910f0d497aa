"""Ranks on one machine share out its cores and GPUs."""

import os

import pytest

from triga.backends.cpu import toolchain
from triga.backends.cpu.backend import CpuBackend
from triga.backends.host import placement
from triga.backends.sim import SimBackend
from triga.ranks.place import place


@pytest.fixture
def launched(monkeypatch):
    def launch(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))
        place.cache_clear()

    yield launch
    place.cache_clear()


def test_ranks_share_the_cores(mpiexec):
    program = "import os, triga; os.write(1, b'%d ' % triga.devices('cpu')[0].compute_units)"
    job = mpiexec(2, "-c", program, env={"OMP_NUM_THREADS": ""})
    assert job.stdout.split() == [str(max(placement.own_cores() // 2, 1))] * 2


def test_ranks_and_sim_devices_share_the_last_cache(launched):
    launched(OMPI_COMM_WORLD_LOCAL_RANK=1, OMPI_COMM_WORLD_LOCAL_SIZE=4)
    whole = toolchain.current().target.cache_bytes
    assert CpuBackend(0).target.cache_bytes == whole // 4
    assert SimBackend(0).target.cache_bytes == whole // os.cpu_count()


@pytest.mark.parametrize(
    ("ranks", "gpus", "shares"),
    [(2, 4, [[0, 2], [1, 3]]), (4, 4, [[0], [1], [2], [3]]), (3, 2, [[0], [1], [0]]), (1, 0, [[]])],
)
def test_ranks_share_the_gpus(launched, ranks, gpus, shares):
    for rank, share in enumerate(shares):
        launched(OMPI_COMM_WORLD_LOCAL_RANK=rank, OMPI_COMM_WORLD_LOCAL_SIZE=ranks)
        assert placement.own_share(range(gpus)) == share


@pytest.mark.parametrize(("machine", "ranks"), [(0, 4), (1, 4), (2, 3)])
def test_slurm_counts_the_ranks_of_each_machine(launched, machine, ranks):
    launched(SLURM_LOCALID=1, SLURM_NODEID=machine, SLURM_STEP_TASKS_PER_NODE="4(x2),3")
    assert place()[:2] == (1, ranks)
