"""Tracers ride with the gas: they are conserved, make no new extremes, and change nothing else."""

import numpy as np
import pytest

from triga import hydro
from triga.hydro import Simulation
from triga.hydro.problems import TORUS


def ripple(x, y):
    return 0.5 + 0.4 * np.sin(2 * np.pi * (x - y))


@pytest.mark.parametrize("dtype", ["float64", pytest.param("float32", marks=pytest.mark.slow)])
@pytest.mark.slow(but={"compiled_device": ["cpu"]})
def test_in_a_violent_flow(compiled_device, dtype):
    random = np.random.default_rng(0)
    density, pressure = 10 ** random.uniform(-4, 0, (2, 24, 30))
    state = density, *random.normal(0, 20, (2, 24, 30)), pressure
    marks = {"noise": random.uniform(0.25, 0.75, (24, 30)), "all": 1}
    gas, plain = (Simulation(state, dtype=dtype, tracers=each) for each in (marks, None))
    before, eps = (gas.density * gas.tracers["noise"]).sum(dtype=float), float(np.finfo(dtype).eps)
    for _ in range(20):
        gas.advance(steps=3)
        assert abs(gas.tracers["noise"] - 0.5).max() <= 0.25 + 4 * eps
    plain.advance(steps=60)
    assert (gas.tracers["all"] == 1).all()
    after = (gas.density * gas.tracers["noise"]).sum(dtype=float)
    assert after == pytest.approx(before, rel=20 * eps)
    np.testing.assert_array_equal(gas.pressure, plain.pressure)


@pytest.mark.slow
def test_to_second_order():
    def error(n):
        def state(x, y):
            return 1 + 0.5 * np.sin(2 * np.pi * x), 1, -1, 1

        tracers = {"a": ripple, "b": 0}
        gas = Simulation(state, nx=n, ny=n, dx=1 / n, tracers=tracers, **TORUS)
        gas.advance(until=0.5)
        return abs(gas.gather("a") - ripple(*np.meshgrid(gas.x, gas.y))).mean()

    assert 3.3 * error(64) < error(32) < 0.01


@pytest.mark.slow
def test_a_deck_marks_its_inflow(tmp_path):
    (deck := tmp_path / "a.nml").write_text(
        "problem=sod_x nx=50 tend=0.005 tracers='Wind', 'dust'\n"
        "boundary_left=inflow inflow_left=20, 10, 0, 1, 1, 0.5"
    )
    u = hydro.run(deck).u
    entered = u[0, 0].mean() - 0.5625
    assert entered == pytest.approx(20 * 10 * 0.005, rel=0.03)
    np.testing.assert_allclose(u[4:, 0].mean(axis=1), [entered, entered / 2], rtol=1e-12)


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"tracers": {"pressure": 0}}, "the name of another field"),
        ({"tracers": ["a", "a"]}, "the name of another field"),
        ({"tracers": ["<b>"]}, "no name that Python takes"),
        ({"tracers": {"my dye": 1}}, "no field 'my dye'"),
        ({"tracers": [f"a{k}" for k in range(17)]}, "at most 16"),
        ({"tracers": {"a": np.ones(20)}}, r"a has shape \(20,\)"),
        ({"tracers": {"a": np.nan}}, "a is NaN"),
        ({"tracers": "a b", "inflow_up": (1, 0, 0, 1, 1)}, "and then perhaps a and b"),
    ],
)
def test_bad_tracers(settings, complaint):
    with pytest.raises(ValueError, match=complaint):
        Simulation((1, 0, 0, 1), **settings)
