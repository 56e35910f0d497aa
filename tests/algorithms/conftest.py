"""The algorithms have kernels for CPUs and kernels for GPUs. Both kinds run on any machine."""

import pytest

import triga as tg
from tests.conftest import need_device
from triga.algorithms import hardware, radix_pass, radix_tiles

GPUS = [pytest.param(name, marks=pytest.mark.gpu) for name in ("cuda", "opencl-gpu")]
SLOW = [pytest.param(name, marks=pytest.mark.slow) for name in ("sim", "opencl", "opencl-as-a-gpu")]


def pretend_to_be_a_gpu(monkeypatch):
    monkeypatch.setattr(hardware, "current", lambda: hardware.Hardware(1, 256, 48 << 10, True))
    monkeypatch.setattr(radix_pass, "LONGEST_RUN", 2)  # which compiles sooner
    monkeypatch.setattr(radix_tiles, "FEWEST_TO_TRY", 0)


@pytest.fixture(params=["cpu", "cpu-as-a-gpu", *SLOW, *GPUS])
def device(request, monkeypatch):
    name = request.param.removesuffix("-as-a-gpu")
    if name != request.param:
        pretend_to_be_a_gpu(monkeypatch)
    spec = need_device(name, request.config)
    with tg.on(spec):
        yield spec


@pytest.fixture
def as_a_gpu(monkeypatch):
    pretend_to_be_a_gpu(monkeypatch)
