"""The same flow in any units."""

import numpy as np
import pytest

from triga.hydro import Simulation
from triga.hydro.gas import FIELDS

# Of density, speed and length: a nebula, a neutron star, and two gases that hardly move.
UNITS = [(1e-24, 1e6, 3e18), (1e14, 3e9, 1e6), (1, 1e-11, 1), (1e14, 1e-11, 3e18)]


def windy_box(density=1, speed=1, length=1, **settings):
    """A blast under gravity, with a wind that blows in."""

    def state(x, y):
        inside = np.hypot(x / length - 0.5, y / length - 0.4) < 0.21
        rho, p = np.where(inside, 3, 1), np.where(inside, 10, 1)
        return density * rho, 0, 0.1 * speed, density * speed**2 * p

    return Simulation(
        state,
        nx=24,
        ny=20,
        dx=length / 24,
        gravity_y=-0.5 * speed**2 / length,
        boundary_left="inflow",
        inflow_left=(2 * density, speed, 0, 2 * density * speed**2),
        boundary_right="outflow",
        **settings,
    )


def flow(density=1, speed=1, length=1, **settings):
    gas = windy_box(density, speed, length, **settings)
    gas.advance(until=0.125 * length / speed)
    units = density, speed, speed, density * speed**2
    found = [getattr(gas, name) for name in FIELDS]
    assert {field.dtype.name for field in found} == {settings["dtype"]}
    return np.array(found, float) / np.reshape(units, (4, 1, 1))


@pytest.mark.parametrize(
    ("choices", "tolerance"),
    [
        ({"dtype": "float64"}, 1e-12),
        ({"dtype": "float32"}, 1e-4),
        ({"dtype": "float32", "riemann": "iterative", "slope_type": 1, "scheme": "plmde"}, 1e-4),
        pytest.param({"dtype": "float32", "safeguards": False}, 1e-4, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_any_units(choices, tolerance):
    expected = flow(**choices)
    for units in UNITS:
        np.testing.assert_allclose(flow(*units, **choices), expected, tolerance, tolerance)


@pytest.mark.slow_on_pocl
def test_powers_of_two_change_no_bit(compiled_device):
    expected = flow(dtype="float32")
    np.testing.assert_array_equal(flow(2.0**-80, 2.0**20, 2.0**61, dtype="float32"), expected)


def test_a_restart_keeps_the_units_that_the_run_began_with(tmp_path):
    gas = windy_box(*UNITS[0], dtype="float32")
    gas._solver.u[0, 3:4, 3:4] = 1e-29  # from which other units would follow
    gas.save(tmp_path / "a.h5")
    assert Simulation.load(tmp_path / "a.h5")._solver.units == gas._solver.units


def test_floors_that_are_set_are_in_the_users_units():
    gas = Simulation((1e-24, 0, 0, 0), dx=1e9, smallr=1e-30, smallc=1e5)
    gas.advance(steps=1)
    assert gas.t == pytest.approx(0.5 * 0.8 * 1e9 / 1e5)


@pytest.mark.parametrize(
    ("state", "settings", "complaint"),
    [
        ((1, 0, 0, 1e39), {}, "state overflows float32"),
        ((1e-24, 0, 0, 1e-46), {}, "state underflows float32"),
        ((1e-40, 0, 0, 1), {}, "state underflows float32"),
        (([[1, 1e-20]], 0, 0, [[1, 1e-20]]), {}, "from 1e-20 to 1 are too far apart"),
        ((1, 0, 0, 1), {"boundary_up": "inflow", "inflow_up": (1, 1e20, 0, 1)}, "overflows"),
    ],
)
def test_what_float32_cannot_hold_is_refused_with_advice_that_works(state, settings, complaint):
    with pytest.raises(ValueError, match=f"{complaint}.*set dtype=float64"):
        Simulation(state, dtype="float32", **settings)
    gas = Simulation(state, dtype="float64", **settings)
    gas.advance(steps=4)
    assert gas.density.min() > 0
