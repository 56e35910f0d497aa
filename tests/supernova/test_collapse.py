"""Whole runs: the published collapses, what a run conserves, and how one ends early."""

import numpy as np
import pytest

from triga import supernova

HYBRID = {"eos": {"kind": "hybrid"}, "grid": {"zones": 100}}
COARSE = {"grid": {"zones": 48}, "neutrinos": {"species": 2, "groups": 6, "angles": 2}}


def drift(total):
    return np.abs(total - total[0]).max()


@pytest.mark.slow(but={"gamma1": [1.28]})
@pytest.mark.parametrize(
    ("gamma1", "gravity", "bounce", "settled"),
    [
        (1.28, "gr", 32.35, 3.84),
        (1.28, "newtonian", 32.27, 3.50),
        (1.31, "gr", 57.54, 3.55),
        (1.31, "newtonian", 58.31, 3.02),
    ],
)
def test_an_adiabatic_collapse_agrees_with_gr1d(shared, gamma1, gravity, bounce, settled):
    problem = {
        "star": {"progenitor": shared / "supernova/s15s7b2"},
        "eos": {"kind": "hybrid", "gamma1": gamma1},
        "gravity": {"kind": gravity},
        "time": {"after_bounce": 0.011},
    }
    result = supernova.run(problem)
    is_settled = np.abs(result.time - result.bounce_time - 0.009) <= 0.001
    assert 1e3 * result.bounce_time == pytest.approx(bounce, rel=0.02)
    assert 1e-14 * result.central_density[is_settled].mean() == pytest.approx(settled, rel=0.03)
    assert drift(result.total_energy) < 2e49


@pytest.mark.slow
def test_zones_that_slide_do_as_well_as_three_times_as_many_that_stay():
    problem = {"eos": {"kind": "hybrid", "gamma1": 1.28}, "time": {"after_bounce": 0.01}}
    sliding, fixed = (
        supernova.run(problem | {"grid": grid})
        for grid in ({"zones": 300}, {"zones": 900, "rezone": False})
    )
    assert sliding.bounce_time == pytest.approx(fixed.bounce_time, rel=2e-3)
    settled = [each.central_density[-15:].mean() for each in (sliding, fixed)]  # as both still ring
    assert settled[0] == pytest.approx(settled[1], rel=0.02)
    assert sliding.shock_radius[-1] == pytest.approx(fixed.shock_radius[-1], rel=0.1)
    assert drift(sliding.rest_mass) < 1e-14 * sliding.rest_mass[0]
    assert drift(sliding.lepton_number) < 1e-14 * sliding.lepton_number[0]

    def share_ahead_of_the_shock(result):
        return (np.abs(result.at_end.radius / result.shock_radius[-1] - 1.5) < 0.5).mean()

    assert share_ahead_of_the_shock(sliding) > 1.5 * share_ahead_of_the_shock(fixed)


@pytest.mark.slow
def test_zones_that_slide_leave_the_centre_its_entropy():
    problem = {"grid": {"zones": 64}, "neutrinos": {"enabled": False}}
    entropy = supernova.run(problem | {"time": {"after_bounce": 0.02}}).central_entropy
    assert entropy == pytest.approx(entropy[0], rel=0.05)


@pytest.mark.parametrize("gravity", ["gr", "newtonian"])
def test_a_core_that_never_stiffens_ends_as_a_black_hole(gravity):
    eos = {"kind": "hybrid", "gamma1": 1.28, "gamma2": 1.28, "gamma_thermal": 1.3}
    result = supernova.run(HYBRID | {"eos": eos, "gravity": {"kind": gravity}})
    assert result.outcome == "black hole"
    assert result.central_density[-1] > 1e15
    assert np.isfinite(result.at_end.velocity).all()


def test_a_star_that_stands_does_not_bounce():
    result = supernova.run(
        HYBRID | {"eos": {"kind": "hybrid", "gamma1": 1.34}, "time": {"end": 0.05}}
    )
    assert (result.outcome, result.bounce_time, result.time[-1]) == ("no bounce", None, 0.05)


@pytest.mark.parametrize("gravity", ["gr", pytest.param("newtonian", marks=pytest.mark.slow)])
def test_a_collapse_with_neutrinos_bursts_and_conserves(gravity):
    time = {"after_bounce": 0.012, "longest_step": 5e-3, "change": 0.1}
    result = supernova.run(COARSE | {"gravity": {"kind": gravity}, "time": time})
    burst = result.luminosity[:, 0].argmax()
    assert 0.002 < result.time[burst] - result.bounce_time < 0.01
    assert 2e53 < result.luminosity[burst, 0] < 6e53
    assert result.at_bounce.ye[0] < result.at_bounce.lepton_fraction[0] < 0.4
    assert drift(result.rest_mass) < 1e-14 * result.rest_mass[0]
    assert drift(result.lepton_number) < 1e-12 * result.lepton_number[0]
    assert drift(result.total_energy) < 2e50


def test_a_step_that_cannot_converge_says_where_and_keeps_the_run():
    place = r"step 1, from t = 0 s, .* residual of .*, in zone \d+ \(.* km\), for .* MeV"
    solver = {"tolerance": 1e-13, "newton_iterations": 1}
    with pytest.raises(FloatingPointError, match=place) as caught:
        supernova.run(COARSE | {"solver": solver, "time": {"most_steps": 3}})
    assert caught.value.result.outcome == "a failed step"
