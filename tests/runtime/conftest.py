import gc
import os
import subprocess
import sys
import textwrap

import pytest

import triga as tg


@pytest.fixture(autouse=True)
def no_error_is_left_behind():
    yield
    tg.wait()


@pytest.fixture
def fresh_devices():
    """Frees the arrays that earlier tests' tracebacks still hold, for tests that count bytes."""
    gc.collect()


@pytest.fixture
def run_script(tmp_path):
    """Runs a program in a new process."""

    def run(text, **environment):
        path = tmp_path / "script.py"
        path.write_text("import numpy as np\nimport triga as tg\n" + textwrap.dedent(text))
        return subprocess.run(
            [sys.executable, str(path)],
            env=os.environ | environment,
            capture_output=True,
            text=True,
            timeout=120,
        )

    return run
