"""Physics that takes a GPU. With `-s`, each test prints what it found."""

import numpy as np
import pytest

import triga as tg
from triga.lattice import Gauge, Langevin

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore:the run is shorter")]


def extrapolated_plaquette(dims, steps, warm_up, time):
    """A parabola through runs of one length in Langevin time, each from the end of the last."""
    field, means, errors = Gauge.random(dims, spread=0), [], []
    for seed, step in enumerate(steps):
        discard = round((2 if seed else warm_up) / step)
        run = Langevin(field, beta=6.0, step=step, discard=discard, seed=seed)
        run.advance(discard + round(time / step))
        mean, error, tau = run.results().averages["plaquette"]
        print(f"step {step}: {mean.real:.5f} ± {error.real:.5f}, τ = {tau * step:.2f}", flush=True)
        field = Gauge(run.links)
        means.append(mean.real)
        errors.append(error.real)
    fit, covariance = np.polyfit(steps, means, 2, w=1 / np.array(errors), cov="unscaled")
    return fit[-1], np.sqrt(covariance[-1, -1])


def test_the_plaquette_at_beta_6_on_cuda():
    with tg.on("cuda"):
        steps = 0.008, 0.006, 0.004, 0.0025, 0.0012
        found, error = extrapolated_plaquette((16,) * 4, steps, warm_up=40, time=8)
    print(f"step 0: {found:.5f} ± {error:.5f}")
    assert error < 4e-4
    assert abs(found - 0.5937) < 3 * error


def test_quarks_at_a_chemical_potential_on_cuda():
    with tg.on("cuda"):
        run = Langevin(Gauge.random((8,) * 4, spread=0), 5.9, kappa=0.12, mu=0.3, discard=200)
        run.advance(600)
    averages, _, _, doubts = run.results()
    norm = run.history["unitarity_norm"].max()
    print(f"largest unitarity norm {norm:.2e}", *averages.items(), sep="\n")
    assert 0 < norm < 0.01
    assert not any("trusted" in doubt for doubt in doubts)
    assert 0.55 < averages["plaquette"].mean.real < 0.65
