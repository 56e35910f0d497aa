"""Physics that takes a GPU. With `-s`, each test prints what it found."""

import numpy as np
import pytest

import triga as tg
from triga.lattice import Gauge, Langevin

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore:the run is shorter")]


def extrapolated_plaquette(dims, schedule):
    """A parabola through runs at several steps, each from the end of the last.

    A short run can miss the slow tail of its autocorrelation. That is nearly the same for all in
    Langevin time, so the longest that any of them finds sets every error.
    """
    field, found = Gauge.random(dims, spread=0), []
    for seed, (step, discarded_time, kept_time) in enumerate(schedule):
        discard = round(discarded_time / step)
        run = Langevin(field, beta=6.0, step=step, discard=discard, seed=seed)
        run.advance(discard + round(kept_time / step))
        mean, error, tau = run.results().averages["plaquette"]
        found.append((step, mean.real, error.real, tau * step))
        print("step {}: {:.5f} ± {:.5f}, τ = {:.2f}".format(*found[-1]), flush=True)
        field = Gauge(run.links)
    steps, means, errors, times = np.transpose(found)
    errors *= np.sqrt(times.max() / times)
    fit, covariance = np.polyfit(steps, means, 2, w=1 / errors, cov="unscaled")
    return fit[-1], np.sqrt(covariance[-1, -1])


def test_the_plaquette_at_beta_6_on_cuda():
    # Longer steps act like a coupling in the crossover near β = 5.6, where no parabola holds.
    schedule = (0.005, 24, 10), (0.003, 4, 16), (0.001, 4, 12)
    with tg.on("cuda"):
        found, error = extrapolated_plaquette((16,) * 4, schedule)
    print(f"step 0: {found:.5f} ± {error:.5f}")
    assert error < 4e-4
    assert abs(found - 0.5937) < 3 * error


def test_quarks_at_a_chemical_potential_on_cuda():
    with tg.on("cuda"):
        start = Gauge.random((8,) * 4, spread=0)
        run = Langevin(start, beta=6.2, kappa=0.12, mu=0.3, step=0.003, discard=100)
        run.advance(250)
    averages, _, _, doubts = run.results()
    norm = run.history["unitarity_norm"].max()
    print(f"largest unitarity norm {norm:.2e}", *averages.items(), sep="\n")
    assert 0 < norm < 0.01
    assert not any("trusted" in doubt for doubt in doubts)
    assert 0.55 < averages["plaquette"].mean.real < 0.65
