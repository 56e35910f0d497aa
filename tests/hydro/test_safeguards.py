"""The default method in the flows that break a plain Godunov scheme."""

import numpy as np
import pytest

from triga.hydro import Simulation
from triga.hydro.gas import Conserved, Gas, Primitive, conserved, kinetic_energy, updated
from triga.hydro.positivity import positive_flux
from triga.hydro.problems import OPEN, TORUS

GAMMA = 1.4
SOUND = GAMMA**0.5
each_dtype = pytest.mark.parametrize("dtype", ["float64", "float32"])


def assert_stays_a_gas(gas, steps):
    """Looks at the stored state after every step."""
    for _ in range(steps):
        gas.advance(steps=1)
        rho, mx, my, energy = gas._solver.u.numpy().astype(float)
        assert rho.min() > 0
        assert (energy - 0.5 * (mx**2 + my**2) / rho).min() > 0


@pytest.mark.parametrize("ratio", [0.01, 0.3, 10])
def test_no_flux_and_no_step_can_empty_a_cell(ratio):
    rng, gas = np.random.default_rng(3), Gas(GAMMA, 0, 0)
    for states in rng.normal(0, 3, (300, 5, 4)).tolist():
        cells = [conserved(Primitive(np.exp(r), u, v, np.exp(p)), gas) for r, u, v, p in states[:3]]
        inflow = positive_flux(Conserved(*states[3]), *cells[:2], ratio, gas)
        outflow = positive_flux(Conserved(*states[4]), *cells[1:], ratio, gas)
        cell = updated(cells[1], inflow, outflow, ratio)
        assert cell.mass > 0
        assert cell.energy > kinetic_energy(cell)


def bullet(mach, heading, **settings):
    def disc(x, y):
        inside = np.hypot(x - 0.5, y - 0.5) < 0.15
        u, v = (mach * SOUND * inside * part / np.hypot(*heading) for part in heading)
        return np.where(inside, 10, 1), u, v, 1

    return Simulation(disc, nx=32, ny=32, dx=1 / 32, **TORUS, **settings)


@each_dtype
@pytest.mark.parametrize("heading", [(1, 0), (0, -1), (1, 1)])
@pytest.mark.parametrize("mach", [6, 100, 1e5])
def test_a_bullet_stays_a_gas_and_conserves(mach, heading, dtype):
    gas = bullet(mach, heading, dtype=dtype)
    before = gas.totals()
    assert_stays_a_gas(gas, 60)
    assert gas.totals() == pytest.approx(before, rel=30 * float(np.finfo(dtype).eps))


@pytest.mark.slow_on_pocl
def test_a_bullet_on_every_device(compiled_device):
    gas = bullet(100, (1, 1))
    before = gas.totals()
    assert_stays_a_gas(gas, 20)
    assert gas.totals() == pytest.approx(before, rel=1e-14)


@each_dtype
@pytest.mark.parametrize("speed", [6, 100])
def test_a_vacuum_opens_and_lasts(speed, dtype):
    def parting(x, y):
        return 1, np.where(x < 0.5, -speed, speed), np.where(y < 0.5, -speed, speed), 0.4

    gas = Simulation(parting, nx=24, ny=24, dx=1 / 24, dtype=dtype, **OPEN)
    assert_stays_a_gas(gas, 400)
    assert gas.density.max() < 0.01
    assert gas.t > 0.25 * 400 * 0.8 / 24 / speed  # the steps have not collapsed


def test_cold_gas_that_falls_on_a_floor_keeps_its_total_energy():
    def cloud(x, y):
        return np.where(abs(y - 0.7) < 0.1, 1, 1e-4), 0, 0, 1e-7

    gas = Simulation(cloud, nx=1, ny=64, dx=1 / 64, gravity_y=-1)

    def total():
        return gas.totals()[1] + (gas.density[:, 0] * gas.y).sum() / 64**2

    before = total()
    assert_stays_a_gas(gas, 400)
    assert gas.t > 1.5
    assert total() == pytest.approx(before, rel=1e-3)  # no cell has the heat to pay for a bounce


def shock(mach, drift, axis, noise=1e-6, **settings):
    """A noisy shock in a stream that takes away this share of its speed."""
    compression = (GAMMA + 1) / (GAMMA - 1 + 2 / mach**2)
    speed, stream = mach * SOUND, -drift * mach * SOUND
    p = (2 * GAMMA * mach**2 - GAMMA + 1) / (GAMMA + 1)
    sides = np.array(
        [[compression, speed * (1 - 1 / compression) + stream, 0, p], [1, stream, 0, 1]]
    )
    sides = sides[:, [0, 1, 2, 3] if axis == "x" else [0, 2, 1, 3]]
    state = np.repeat(sides[(np.arange(200) >= 30).astype(int)].T[:, None], 8, axis=1)
    state[0] *= 1 + noise * np.random.default_rng(0).uniform(-1, 1, state[0].shape)
    low, high = ("left", "right") if axis == "x" else ("down", "up")
    box = TORUS | {f"boundary_{low}": "inflow", f"boundary_{high}": "inflow"}
    box |= {f"inflow_{low}": sides[0], f"inflow_{high}": sides[1]}
    return Simulation(state if axis == "x" else state.mT, **box, **settings)


@pytest.mark.slow(but={"drift": [0, 0.995]})
@pytest.mark.parametrize("axis", "xy")
@pytest.mark.parametrize("drift", [0, 0.8, 0.995, 1])
@pytest.mark.parametrize("mach", [6, 100])
def test_a_plane_shock_stays_plane(mach, drift, axis):
    gas = shock(mach, drift, axis)
    gas.advance(until=150 / (mach * SOUND * max(1 - drift, 0.3)))
    assert np.ptp(gas.density, axis="xy".index(axis)).max() < 1e-4  # the noise began at 1e-5


@pytest.mark.parametrize("drift", [0, 0.8, 1])
def test_larger_noise_stays_about_its_size(drift):
    gas = shock(100, drift, "x", noise=1e-3)
    before = np.ptp(gas.density, axis=0).max()
    gas.advance(until=150 / (100 * SOUND * max(1 - drift, 0.3)))
    assert np.ptp(gas.density, axis=0).max() < 2 * before


def test_a_standing_shock_settles():
    gas = shock(100, 1, "x")
    gas.advance(steps=4000)
    assert np.ptp(gas.density, axis=0).max() < 1e-6


def test_a_shear_layer_rolls_up_as_it_does_without_safeguards():
    growth = []
    for safeguards in (True, False):
        gas = Simulation("kelvin_helmholtz", nx=64, safeguards=safeguards)
        gas.advance(until=1)
        growth.append(abs(gas.velocity_y).max())
    assert growth[0] == pytest.approx(growth[1], rel=0.02)


def test_a_shear_layer_in_balance_stays_sharp():
    state = [[2] * 5 + [1] * 5], 0, [[0.5] * 5 + [-0.5] * 5], 1
    gas = Simulation(state, **TORUS)
    gas.advance(steps=100)
    np.testing.assert_allclose([gas.density, gas.velocity_y], state[::2], rtol=1e-12)


def mach_number(gas):
    speed = np.hypot(gas.velocity_x, gas.velocity_y)
    return (speed / np.sqrt(GAMMA * gas.pressure / gas.density)).max()


@pytest.mark.parametrize(("dtype", "most"), [("float64", 1e-8), ("float32", 0.01)])
def test_an_exponential_atmosphere_stays_quiet(dtype, most):
    def air(x, y):
        return np.exp(-y), 0, 0, np.exp(-y)

    gas = Simulation(air, nx=2, ny=256, dx=20 / 256, gravity_y=-1, dtype=dtype)
    for crossings in np.linspace(0.25, 10, 40):
        gas.advance(until=crossings * 20 / SOUND)
        assert mach_number(gas) < most


def test_a_polytrope_stays_quiet():
    def air(x, y):
        temperature = 1 - y / 4
        return temperature**3, 0, 0, temperature**4

    gas = Simulation(air, nx=2, ny=64, dx=3 / 64, gravity_y=-1)
    gas.advance(until=20)
    assert mach_number(gas) < 1e-6


def test_the_advice_when_the_mini_apps_method_meets_a_vacuum():
    plain = {"riemann": "iterative", "slope_type": 1, "courant_factor": 0.5, **OPEN}
    plain |= {"smallr": 1e-10, "smallc": 1e-10}
    state = 1, np.repeat([[-6, 6]], 100, axis=1), 0, 0.4
    with pytest.raises(FloatingPointError, match="try safeguards=True$"):
        Simulation(state, safeguards=False, **plain).advance(until=12)
    gas = Simulation(state, safeguards=True, **plain)
    gas.advance(until=12)
    assert 0 < gas.density.min() < 0.01


def test_the_advice_when_a_collision_outgrows_float32():
    state = 1e20, np.repeat([[2e9, -2e9]], 10, axis=1), 0, 1e36
    with pytest.raises(FloatingPointError, match="start again and set dtype=float64"):
        Simulation(state, dtype="float32").advance(steps=20)
    gas = Simulation(state, dtype="float64")
    gas.advance(steps=20)
    assert gas.density.max() > 2e20
