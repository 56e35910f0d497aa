import pytest

import triga as tg
from tests.conftest import need_device
from triga.exporting import search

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


@pytest.fixture(scope="module")
def few_probes():
    """Each program takes a compilation, and most tests need only the first few and the general."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(search, "MOST_ANALYSES", 2)
        yield
