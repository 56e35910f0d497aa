"""Ranks never each run alone, and a lone process never takes itself for many."""

import os
import pty
import shlex
import subprocess
import sys

import pytest

from triga.mpi import launcher
from triga.ranks.place import place

SRUN = "SLURM_PROCID=0 SLURM_LOCALID=0 SLURM_STEP_NUM_TASKS=16 SLURM_STEP_TASKS_PER_NODE=16"
SHELL = f"{SRUN} SLURM_PTY_PORT=40000"
HYDRA = "MPI_LOCALRANKID=0 MPI_LOCALNRANKS=4"


def variables(text):
    return dict(word.split("=") for word in text.split())


@pytest.mark.parametrize(
    ("text", "size", "here"),
    [
        pytest.param(SRUN, 16, 16, id="srun"),
        pytest.param(f"{SRUN} PMI_RANK=0 PMI_SIZE=16", 16, 16, id="srun with PMI"),
        pytest.param(f"{SRUN} SLURM_STEP_NUM_TASKS=1 PMIX_RANK=0", None, 16, id="one task"),
        pytest.param(SHELL, None, 1, id="srun's shell"),
        pytest.param(f"{SHELL} PMI_RANK=0 PMI_SIZE=16", None, 1, id="shell with PMI"),
        pytest.param(f"{SHELL} PMIX_RANK=0 PMIX_NAMESPACE=slurm.pmix.7.0", None, 1, id="and PMIx"),
        pytest.param(f"{SHELL} SLURM_PROCID=3 SLURM_LOCALID=3", 16, 16, id="a later task"),
        pytest.param(f"{SHELL} {HYDRA} PMI_RANK=0 PMI_SIZE=16", 16, 4, id="mpiexec in a shell"),
        pytest.param("SLURM_NTASKS=16 SLURM_TASKS_PER_NODE=16", None, 1, id="salloc"),
        pytest.param("SLURM_NTASKS=16 SLURM_PROCID=0 SLURM_LOCALID=0", None, 1, id="sbatch"),
        pytest.param(f"{SRUN} SLURM_GTIDS=0", None, 1, id="sbatch from a step"),
        pytest.param(f"{HYDRA} PMI_ID=0", 4, 4, id="pmi-port"),
        pytest.param("MV2_COMM_WORLD_RANK=0 MV2_COMM_WORLD_SIZE=4", 4, 1, id="MVAPICH"),
        pytest.param("PALS_RANKID=0 PALS_LOCAL_RANKID=0 PALS_LOCAL_SIZE=4", 4, 4, id="PALS"),
        pytest.param("PALS_RANKID=0", 1, 1, id="PALS without a count"),
        pytest.param(
            "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1 PMIX_RANK=0 PMIX_NAMESPACE=prterun-7@1",
            1,
            1,
            id="PMIx inside one task",
        ),
    ],
)
def test_what_the_variables_mean(monkeypatch, text, size, here):
    monkeypatch.setattr(os, "environ", variables(text))
    monkeypatch.setattr(launcher, "place", place.__wrapped__)
    launch = launcher.find_launch()
    assert (launch and launch.size, launcher.place().ranks) == (size, here)


@pytest.mark.parametrize(
    ("flags", "has_terminal", "size"),
    [("-ic", True, "None"), ("-c", True, "16"), ("-c", False, "16")],
    ids=["typed into srun's shell", "a script under srun --pty", "srun typed into such a shell"],
)
def test_only_what_is_typed_into_a_shell_is_alone(flags, has_terminal, size):
    program = "from triga.mpi import launcher; print((l := launcher.find_launch()) and l.size)"
    script = f"export SLURM_TASK_PID=$$; {shlex.join([sys.executable, '-c', program])}; true"
    keyboard, terminal = pty.openpty()
    job = subprocess.run(
        ["bash", "--norc", flags, script],
        env=os.environ | variables(SHELL),
        stdin=terminal if has_terminal else subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=terminal,
        text=True,
        start_new_session=True,
        check=True,
    )
    os.close(keyboard)
    os.close(terminal)
    assert job.stdout.strip() == size


def test_ranks_that_reach_their_launcher_by_a_port(mpiexec):
    program = "from triga import mpi; assert mpi.Grid(8).ranks == (2,)"
    job = mpiexec(2, "-c", program, options=["-pmi-port"], env=variables(SHELL))
    assert (job.returncode, job.stderr) == (0, "")
