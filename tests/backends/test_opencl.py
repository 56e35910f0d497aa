"""What the OpenCL specification lets a driver do, which the one at hand may not."""

from types import SimpleNamespace

import numpy as np
import pytest

import triga as tg
from tests.conftest import need_device
from triga.backends import opencl
from triga.runtime.memory import nodes

SOUND = {
    "profile": "FULL_PROFILE",
    "extensions": "",
    "version": "OpenCL 1.2 vendor",
    "available": 1,
    "compiler_available": 1,
    "endian_little": 1,
}


@pytest.fixture
def spec(request):
    return need_device("opencl", request.config)


@pytest.mark.parametrize(
    "flaw",
    [
        {"profile": "EMBEDDED_PROFILE"},
        {"version": "OpenCL 1.1 Mesa"},
        {"available": 0},
        {"compiler_available": 0},
        {"endian_little": 0},
    ],
)
def test_devices_that_could_not_run_a_kernel_are_not_listed(flaw):
    assert opencl._is_suitable(SimpleNamespace(**SOUND))
    assert not opencl._is_suitable(SimpleNamespace(**SOUND | flaw))


def test_no_launch_counts_its_items_beyond_32_bits(spec):
    target = nodes.resolve(spec)[0].backend.target
    assert target.max_groups[0] * target.max_group_size < 2**31


def test_memory_that_runs_out_at_first_use_is_a_device_error(spec, monkeypatch):
    import pyopencl

    def refuse(*args, **kwargs):
        raise pyopencl.MemoryError("MEM_OBJECT_ALLOCATION_FAILURE")

    a = tg.array(np.ones(8))
    with tg.on(spec), monkeypatch.context() as patch:
        patch.setattr(pyopencl, "enqueue_copy", refuse)
        a.prefetch()
        with pytest.raises(tg.DeviceError, match="copy to the device") as caught:
            tg.wait()
    assert isinstance(caught.value, MemoryError)
    assert a.numpy().sum() == 8
