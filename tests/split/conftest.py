import warnings

import pytest

import triga as tg
from tests.conftest import need_device

TEAMS = [
    "sim+sim",
    "cpu+sim+sim",
    "cpu+opencl",
    pytest.param("cpu+cuda", marks=pytest.mark.gpu),
    pytest.param("cuda+cuda", marks=pytest.mark.gpu),
    pytest.param("cuda+opencl-gpu", marks=pytest.mark.gpu),
]


@pytest.fixture(autouse=True)
def nothing_goes_unnoticed():
    """A kernel that runs whole warns, and so fails its test."""
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "kernel .* cannot be split")
        yield
    tg.wait()


@pytest.fixture(params=TEAMS)
def team(request):
    """Runs the test split evenly over several devices, and gives their number."""
    specs = [need_device(name, request.config) for name in request.param.split("+")]
    with tg.on("+".join(specs), shares=[1] * len(specs)):
        yield len(specs)
