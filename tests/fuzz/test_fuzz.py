"""A quick run of the random kernels, and proof that the comparison can fail."""

import pytest

from tests.fuzz.compare import Fault, find_fault, shrink
from tests.fuzz.programs import generate


@pytest.mark.parametrize("seed", range(60))
def test_the_cpu_agrees_with_the_interpreter(seed):
    assert find_fault(generate(seed), ["cpu"]) is None


@pytest.mark.parametrize(
    "seed",
    [*range(105, 110), *(pytest.param(n, marks=pytest.mark.slow_on_pocl) for n in range(100, 105))],
)
def test_every_device_agrees_with_the_interpreter(compiled_device, seed):
    assert find_fault(generate(seed), [compiled_device]) is None


def test_one_wrong_bit_is_noticed():
    text = """
import numpy as np
LAUNCH, values = None, iter([0.1, np.nextafter(0.1, 1)])
def kernel(a): a[0] = a[1]
def arguments(): return (np.array([0.0, next(values), np.nan]),)
"""
    assert find_fault(text, ["cpu"]).kind == "cpu: wrong value"


def test_shrinking_keeps_only_what_the_fault_needs():
    text = "def kernel():\n    a = 1\n    if a:\n        b = 2\n        bad = 3\n    c = 4"
    fault = Fault("kind", "")
    shrunk, _ = shrink(text, fault, lambda text: fault if "bad" in text else None, 40)
    assert shrunk == "def kernel():\n    if a:\n        bad = 3\n"
