"""Runs against exact solutions, conservation laws and symmetries."""

import numpy as np
import pytest

from tests.hydro import exact
from triga.hydro import Simulation
from triga.hydro.problems import PROBLEMS

SHARP = {"slope_type": 2, "courant_factor": 0.8}
HLLC = {"riemann": "hllc", **SHARP}
each_solver = pytest.mark.parametrize("riemann", ["iterative", "hllc"])

# Left and right (ρ, u, p), the time, and the star pressure that Toro's book gives.
TORO = {
    "sod": ((1, 0, 1), (0.125, 0, 0.1), 0.25, 0.30313),
    "two fans": ((1, -2, 0.4), (1, 2, 0.4), 0.15, 0.00189),
    "left blast": ((1, 0, 1000), (1, 0, 0.01), 0.012, 460.894),
    "right blast": ((1, 0, 0.01), (1, 0, 100), 0.035, 46.0950),
    "two shocks": ((5.99924, 19.5975, 460.894), (5.99242, -6.19633, 46.0950), 0.035, 1691.64),
}


def tube(left, right, t, cells, **settings):
    def state(x, y):
        rho, u, p = (np.where(x < 0.5, *pair) for pair in zip(left, right, strict=True))
        return rho, u, 0, p

    sides = {"boundary_left": "outflow", "boundary_right": "outflow"}
    gas = Simulation(state, nx=cells, ny=1, dx=1 / cells, **sides, **SHARP, **settings)
    gas.advance(until=t)
    return gas


def tube_error(left, right, t, cells, **settings):
    """The mean error over the largest value, for the worst of density, velocity and pressure."""
    gas = tube(left, right, t, cells, **settings)
    expected = exact.solution(left, right, (gas.x - 0.5) / t)
    found = np.vstack([gas.density, gas.velocity_x, gas.pressure])
    return (abs(found - expected).mean(axis=1) / abs(expected).max(axis=1)).max()


@each_solver
@pytest.mark.parametrize("name", TORO)
def test_toros_tubes(name, riemann):
    *problem, star_pressure = TORO[name]
    assert exact.star(*problem[:2], 1.4)[0] == pytest.approx(star_pressure, rel=1e-5, abs=1e-5)
    coarse, fine = (tube_error(*problem, cells, riemann=riemann) for cells in (200, 800))
    assert fine < min(0.005, 0.6 * coarse)


@pytest.mark.slow_on_pocl
def test_sod_along_each_axis(compiled_device):
    along_x, along_y = (Simulation(f"sod_{axis}", **HLLC) for axis in "xy")
    along_x.advance()
    along_y.advance()
    expected, *_ = exact.solution(*TORO["sod"][:2], (along_x.x - 0.5) / 0.2)
    assert along_x.t == along_y.t == 0.2
    assert abs(along_x.density - expected).mean() < 0.0015
    np.testing.assert_allclose(along_y.density.T, along_x.density, rtol=1e-11)
    np.testing.assert_allclose(along_y.velocity_y.T, along_x.velocity_x, atol=1e-11)


@pytest.mark.slow(but={"riemann": ["hllc"]})
@each_solver
def test_second_order_on_the_smooth_wave(riemann):
    errors = []
    for cells in (32, 64, 128):
        gas = Simulation("wave", nx=cells, riemann=riemann, **SHARP)
        start = gas.density
        gas.advance()
        errors.append(abs(gas.density - start).mean())
    assert (np.log2(errors[:-1]) - np.log2(errors[1:]) > [1.8, 1.9]).all()


@pytest.mark.slow(but={"riemann": ["hllc"]})
@each_solver
def test_the_sedov_radius(riemann):
    gas = Simulation("sedov", nx=128, riemann=riemann, **SHARP)
    assert gas.totals()[1] == pytest.approx(1, rel=1e-4)
    for t in (0.05, 0.15):
        gas.advance(until=t)
        radius = 1.004 * np.sqrt(t)  # of a cylindrical blast with γ = 1.4 and E = ρ = 1
        for ray, spacing in [(gas.density[64], 1), (gas.density.diagonal(), np.sqrt(2))]:
            outside = np.flatnonzero(ray > 0.5 * (1 + ray.max()))[-1] + 0.5
            assert spacing * (outside + 0.5 - 64) / 128 == pytest.approx(radius, abs=1.5 / 128)


@each_solver
def test_a_closed_box_conserves_mass_and_energy(riemann):
    gas = Simulation("implosion", nx=48, riemann=riemann, **SHARP)
    before = gas.totals()
    gas.advance(steps=1000)
    assert gas.totals() == pytest.approx(before, rel=1e-13)


@pytest.mark.slow(but={"riemann": ["hllc"]})
@each_solver
def test_cold_streams_compress_fourfold(riemann):
    gas = tube((1, 1, 1e-6), (1, -1, 1e-6), 0.6, 200, gamma=5 / 3, riemann=riemann)
    density, distance = gas.density[0], abs(gas.x - 0.5)
    # The shocks leave at a third of the speed. Every scheme overheats the cells where they formed.
    assert density[(distance > 0.04) & (distance < 0.18)] == pytest.approx(4, rel=0.01)
    assert density[distance > 0.22] == pytest.approx(1, rel=1e-6)


@pytest.mark.parametrize("left", [(70, 0, 70), (70, 1, 1), (70, -1, 1), (70, 0, 1000)])
def test_hllc_at_a_density_jump_of_70(left):
    assert tube_error(left, (1, left[1], 1), 0.03, 400, riemann="hllc") < 0.005


def test_hllc_keeps_a_resting_contact_sharp():
    gas = tube((70, 0, 1), (1, 0, 1), 1.0, 20, riemann="hllc")
    assert gas.density[0].tolist() == [70] * 10 + [1] * 10


def test_every_problem_runs_and_has_its_proportions():
    assert len(PROBLEMS) == 8
    for name, problem in PROBLEMS.items():
        nx, ny = (cells // 4 for cells in problem.cells)
        gas = Simulation(name, nx=nx, ny=ny, **HLLC)
        before = gas.density
        gas.advance(steps=40)
        assert max(gas.x[-1] + gas.x[0], gas.y[-1] + gas.y[0]) == pytest.approx(problem.length)
        assert abs(gas.density - before).max() > 1e-3
        assert min(gas.density.min(), gas.pressure.min()) > 0


def test_the_shear_layer_rolls_up():
    gas = Simulation("kelvin_helmholtz", nx=64, **HLLC)
    gas.advance(until=1.0)
    assert abs(gas.velocity_y).max() > 0.1


def test_the_quadrants_are_joined_by_single_shocks():
    gas = Simulation("quadrants", nx=10, **HLLC)
    left, right = np.stack([gas.density, gas.velocity_x, gas.pressure])[:, -1, [0, -1]].T
    assert exact.star(left, right, 1.4) == pytest.approx(right[[2, 1]], abs=2e-3)


@pytest.mark.slow_on_pocl
def test_gravity_conserves_mass_and_total_energy_between_walls(compiled_device):
    gas = Simulation("rayleigh_taylor", nx=16, **HLLC)

    def totals():
        mass, energy = gas.totals()
        return mass, energy + 0.1 * (gas.density * gas.y[:, None]).sum() / 32**2

    before = totals()
    gas.advance()
    assert totals() == pytest.approx(before, rel=1e-13)
    assert gas.density[gas.y < 0.6].max() > 1.5  # the heavy gas has fallen


def test_hllc_keeps_an_unstable_flow_exactly_symmetric():
    gas = Simulation("rayleigh_taylor", nx=15, **HLLC)
    gas.advance()
    np.testing.assert_array_equal(gas.density, gas.density[:, ::-1])


@pytest.mark.parametrize("axis", [pytest.param("x", marks=pytest.mark.slow), "y"])
def test_an_atmosphere_stays_at_rest(axis):
    def layers(x, y):
        height = (x if axis == "x" else y) - 0.5
        density = np.where(height > 0, 1, 3)
        return density, 0, 0, 4 - 2 * density * height

    gas = Simulation(layers, nx=16, ny=16, dx=1 / 16, **{f"gravity_{axis}": -2}, **HLLC)
    gas.advance(steps=200)
    assert np.hypot(gas.velocity_x, gas.velocity_y).max() < 1e-13


def test_cold_gas_falls_freely_in_steps_that_stay_stable():
    sides = {"boundary_down": "periodic", "boundary_up": "periodic"}
    gas = Simulation((2, 0, 0, 1e-8), nx=2, ny=10, dx=0.1, gravity_y=-3, **sides, **HLLC)
    gas.advance(until=2)
    assert gas.velocity_y == pytest.approx(-6, rel=1e-13)
    assert gas.pressure == pytest.approx(1e-8, rel=1e-4)
    assert gas.nstep > 0.5 * 3 * 2**2 / 0.1  # the cells that it has fallen


@pytest.mark.parametrize(
    ("side", "u", "v"), [("left", 1, 0), ("right", -1, 0), ("down", 0, 1), ("up", 0, -1)]
)
def test_an_inflow_drives_a_shock_into_still_gas(side, u, v):
    behind = 27 / 7, 20 / 9 * np.sqrt(1.4), 31 / 3  # a shock at Mach 3
    inflow = {f"boundary_{side}": "inflow"}
    inflow[f"inflow_{side}"] = behind[0], u * behind[1], v * behind[1], behind[2]
    cells = {"nx": 100 if u else 2, "ny": 100 if v else 2}
    gas = Simulation((1, 0, 0, 1), dx=0.01, **cells, **inflow, **HLLC)
    gas.advance(until=0.2)
    profile = (gas.density[0] if u else gas.density[:, 0])[:: u + v]
    assert profile[:68] == pytest.approx(behind[0], rel=0.03)
    assert profile[74:] == pytest.approx(1, rel=1e-3)


@pytest.mark.slow_on_pocl
def test_float32_follows_float64(compiled_device):
    single, double = (
        Simulation("quadrants", nx=40, dtype=dtype, **HLLC) for dtype in (np.float32, np.float64)
    )
    single.advance(until=0.2)
    double.advance(until=0.2)
    assert (single.density.dtype, single.t) == (np.float32, 0.2)
    assert 0 < abs(single.density - double.density).max() < 1e-4


@pytest.mark.slow(but={"riemann": ["hllc"]})
@each_solver
@pytest.mark.parametrize("scale", [1e-6, 1e12])
def test_float32_has_room_for_other_units(riemann, scale):
    left, right = (scale, 0, scale), (0.125 * scale, 0, 0.1 * scale)
    assert tube_error(left, right, 0.2, 200, riemann=riemann, dtype="float32") < 0.005


@pytest.mark.slow(but={"riemann": ["hllc"]})
@each_solver
def test_float32_survives_a_pressure_that_rounds_to_nothing(riemann):
    gas = tube((1, -1, 1e-9), (1, 1, 1e-9), 0.1, 50, riemann=riemann, dtype="float32")
    assert gas.density[0, [0, -1]] == pytest.approx(1)
    assert 0 <= gas.density.min() < 0.1
