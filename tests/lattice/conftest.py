import pytest

import triga as tg
from tests.conftest import need_device

GPU, SLOW = pytest.mark.gpu, pytest.mark.slow


@pytest.fixture(
    params=[
        "cpu",
        pytest.param("opencl", marks=SLOW),
        pytest.param("sim+sim", marks=SLOW),
        pytest.param("cuda", marks=GPU),
        pytest.param("opencl-gpu", marks=GPU),
    ]
)
def compiled_device(request):
    """These kernels are large, so of the devices on the host only the CPU is a default."""
    several = "+" in request.param
    spec = request.param if several else need_device(request.param, request.config)
    with tg.on(spec, shares=[1, 1] if several else None):
        yield spec
