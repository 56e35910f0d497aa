"""What Slurm's variables say about this process."""

from __future__ import annotations

import os
import re
from pathlib import Path


def tasks_here() -> int:
    """The step's tasks on this machine. Slurm counts those of each machine, as in "4(x2),3"."""
    text = os.environ.get("SLURM_STEP_TASKS_PER_NODE", "")
    runs = re.findall(r"([0-9]+)(?:\(x([0-9]+)\))?", text)
    counts = [int(count) for count, repeats in runs for _ in range(int(repeats or 1))]
    machine = os.environ.get("SLURM_NODEID", "")
    if machine.isdecimal() and int(machine) < len(counts):
        return counts[int(machine)]
    return max(counts, default=0)


def is_alone() -> bool:
    """Whether this process has only inherited the variables of a step of many tasks.

    `srun -n 16 --pty bash` starts 16 shells, of which all but the first read no input and end. What
    is typed into the first runs once, as does a batch script that is submitted from there.
    """
    if os.environ.get("SLURM_PROCID") != "0":
        return False
    if os.environ.get("SLURM_GTIDS") == "0" and tasks_here() > 1:
        return True  # a batch script: Slurm lists it as the only task here, so the count is stale
    return "SLURM_PTY_PORT" in os.environ and _was_typed()


def _was_typed() -> bool:
    """An interactive shell reads a terminal, and gives each command a process group of its own.

    Neither `srun --pty python` nor an `srun` that was typed into such a shell does both, though
    their tasks have the terminal's variables too.
    """
    try:
        task = int(os.environ["SLURM_TASK_PID"])
        reads_terminal = Path(f"/proc/{task}/fd/0").readlink().is_relative_to("/dev/pts")
        return reads_terminal and os.getpgid(task) != os.getpgid(0)
    except (KeyError, ValueError, OSError):  # a container hides the task
        return True
