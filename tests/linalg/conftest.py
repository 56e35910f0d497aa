import pytest

import triga as tg


@pytest.fixture(
    params=[
        "cpu",
        "sim+sim+sim+sim",
        pytest.param("cuda", marks=pytest.mark.gpu),
        pytest.param("cpu+cuda:0+cuda:0", marks=pytest.mark.gpu),
    ]
)
def blas_devices(request):
    """Runs the test where tiles go to a BLAS library, on one device and on several."""
    with tg.on(request.param):
        yield request.param
