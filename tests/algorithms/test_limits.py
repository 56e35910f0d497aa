"""The kernels fit the local memory of GPUs that this machine does not have."""

import dataclasses

import pytest

import triga as tg
from triga.algorithms import argsort, histogram, matmul, scan, sort
from triga.compiler.signature import Target
from triga.runtime.kernel import Launcher

CALLS = {
    "sort": sort,
    "argsort": argsort,
    "scan": scan,
    "histogram": lambda a: histogram(a, 7000, (0, 1)),
    "matmul": lambda a: matmul(a.reshape(-1, 4), a.reshape(4, -1)),
}
USUAL = [("sort", "i8", 48), ("argsort", "f4", 48), ("argsort", "f8", 32)]
EVERY = [(name, dtype, size) for name in CALLS for dtype in ("u1", "f4", "f8") for size in (32, 48)]


@pytest.mark.parametrize(
    ("name", "dtype", "kibibytes"),
    [*USUAL, *(pytest.param(*case, marks=pytest.mark.slow) for case in EVERY if case not in USUAL)],
)
def test_through_opencl(name, dtype, kibibytes, monkeypatch):
    target, sources = Target("opencl", local_bytes=kibibytes << 10), []
    gpu = dataclasses.replace(
        tg.devices("cpu")[0],
        kind="opencl",
        is_gpu=True,
        compute_units=1,
        max_group_size=256,
        local_memory=target.local_bytes,
    )

    def generate(launcher, *args):
        """In place of a launch. It raises if the kernel needs too much."""
        call = launcher._analyse(args, {})
        sources.append(call.compiled.spec.program(call.analysis, target).source)

    monkeypatch.setattr(tg, "hardware", lambda: (gpu,))
    monkeypatch.setattr(Launcher, "__call__", generate)
    CALLS[name](tg.zeros(5000, dtype))
    assert any("__local" in source for source in sources)
