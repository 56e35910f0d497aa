"""Kernels that are typed at Python's own prompt."""

import subprocess
import sys

import pytest

TYPED = """\
import numpy as np, triga as tg
def twice(x):
    return 2 * x

@tg.kernel
def total(a):
    return twice(a).sum()

older = total
@tg.kernel
def total(a):
    return {a}

for device in "cpu", "debug":
    with tg.on(device):
        print(device, older(np.ones(100)), tg.kernel(lambda a: a.size)(np.ones(7)))

total(np.ones(1))
"""


@pytest.mark.skipif(sys.version_info < (3, 13), reason="an older prompt keeps no source")
def test_a_kernel_runs_and_a_refusal_quotes_its_line():
    done = subprocess.run(
        [sys.executable, "-q", "-i"], input=TYPED, capture_output=True, text=True, check=True
    )
    assert done.stdout == "cpu 200.0 7\ndebug 200.0 7\n"
    assert "CompileError" in done.stderr
    assert "    return {a}\n           ^^^" in done.stderr
