import pytest

import triga as tg
from tests.conftest import need_device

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
