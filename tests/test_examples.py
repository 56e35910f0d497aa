"""The examples that are written in the obvious way get their physics right."""

import runpy
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"

pytestmark = [
    pytest.mark.usefixtures("compiled_device"),
    pytest.mark.parametrize(
        "compiled_device",
        [
            "cpu",
            pytest.param("opencl", marks=pytest.mark.slow),
            pytest.param("cuda", marks=pytest.mark.gpu),
        ],
        indirect=True,
    ),
]


def load(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


def test_the_cluster_keeps_its_energy_to_second_order():
    drift = load("nbody")["energy_drift"]
    assert drift(50, 20, 0.01) / drift(50, 40, 0.005) == pytest.approx(4, rel=0.05)


def test_the_shot_arrives_and_leaves_no_echo():
    heard, exact = load("seismic")["shoot"](64, 260)
    assert np.abs(heard - exact).max() < 0.03 * exact.max()


def test_the_channel_flows_in_a_parabola():
    found, exact = load("channel_lbm")["profile"](16, 8, 3000)
    assert np.abs(found - exact).max() < 0.002 * exact.max()


def test_the_option_has_its_exact_price():
    example = load("asian_option")
    estimate, error = example["price"](example["Option"](), 100_000, 1)
    assert abs(estimate - example["exact"](example["Option"]())) < 3 * error < 0.08


def test_the_sparse_product_solves_poissons_equation():
    example = load("csr_product")
    matrix = example["poisson"](20)
    np.testing.assert_allclose(matrix @ example["solve"](matrix, np.ones(400)), 1, rtol=1e-8)


@pytest.mark.slow
def test_the_inversion_finds_the_hidden_body():
    example = load("inversion")
    truth = example["hidden_body"](56)
    found, misfits = example["invert"](truth, 4, 15)
    assert min(misfits) < 0.05 * misfits[0]
    assert np.corrcoef(found.ravel(), truth.ravel())[0, 1] > 0.7


def test_the_fit_finds_the_rates():
    pytest.importorskip("torch")
    example = load("fit_reactions")
    history, _ = example["fit"](48, 200, 150)
    np.testing.assert_allclose(history[-1], example["TRUTH"], rtol=0.05)
