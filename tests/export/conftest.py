import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import triga as tg
from tests.conftest import absent, in_ci, need_device

DEVICES = [
    "cpu",
    "opencl",
    pytest.param("cuda", marks=pytest.mark.gpu),
    pytest.param("opencl-gpu", marks=pytest.mark.gpu),
]


@pytest.fixture(scope="module", params=DEVICES)
def destination(request):
    """The spec of each device that kernels are exported for. Python runs its own there too."""
    spec = need_device(request.param, request.config)
    with tg.on(spec):
        yield spec


@pytest.fixture(scope="session")
def tools():
    """Runs a command with the environment's programs at hand, and gives what it printed."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    def run(program, *arguments, cwd=None, env=None, status=0):
        if not (found := shutil.which(program, path=path)):
            absent(program, required=in_ci() and program != "cmake")
        done = subprocess.run(
            [found, *map(str, arguments)],
            cwd=cwd,
            env=os.environ | {"PATH": path} if env is None else env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert done.returncode == status, done.stdout[-4000:] + done.stderr[-4000:]
        return done.stdout + done.stderr

    return run
