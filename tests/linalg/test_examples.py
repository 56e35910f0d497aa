"""The examples in which a library joins a run of kernels."""

import runpy
from pathlib import Path

import numpy as np

import triga as tg

EXAMPLES = Path(__file__).parents[2] / "examples"


def ran_on(trace, name):
    return {task.device for task in trace.tasks if task.name == name}


def expected_place(device):
    (found,) = tg.devices(device)
    return {"cpu" if found.kind == "opencl" else found.spec}


def test_the_soliton_converges_at_second_order(compiled_device):
    example = runpy.run_path(str(EXAMPLES / "soliton_fft.py"))
    with tg.trace() as t:
        coarse, fine = (example["evolve"](512, 0.5, steps) for steps in (20, 40))
    errors = [abs(psi - example["exact"](512, 0.5)).max() for psi in (coarse, fine)]
    assert errors[1] < 1e-4
    assert 3.9 < errors[0] / errors[1] < 4.1
    assert ran_on(t, "fft") == expected_place(compiled_device)


def test_pagerank_solves_its_linear_system(compiled_device):
    example = runpy.run_path(str(EXAMPLES / "pagerank_sparse.py"))
    web, damping = example["random_web"](300), example["DAMPING"]
    with tg.trace() as t:
        rank = example["pagerank"](web)
    direct = np.linalg.solve(np.eye(300) - damping * web, np.full(300, (1 - damping) / 300))
    np.testing.assert_allclose(rank, direct, rtol=0, atol=1e-11)
    assert ran_on(t, "spmv") == expected_place(compiled_device)
