"""Inflows and sources that are the user's functions, against known solutions."""

import collections
import math
import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy.integrate import quad

import triga as tg
from tests.hydro import driven
from triga.hydro import Simulation
from triga.hydro.problems import TORUS

EXAMPLES = Path(__file__).parents[2] / "examples"
TUBE = {"nx": 64, "ny": 2, "dx": 1 / 64, "boundary_right": "outflow"}
DTYPES = ["float64", pytest.param("float32", marks=pytest.mark.slow)]
Jumbled = collections.namedtuple("Jumbled", "density pressure vx vy")

# Each function costs a compilation, so most tests turn the knobs of one inflow and of one source.
KNOBS = {"ripple": 0, "start": 1, "stop": 2, "speed": 3, "pressure": 4}
KNOBS |= {"rate": 5, "target": 6, "heating": 7, "spring": 8}
knobs = tg.zeros(len(KNOBS))


def turn(**values):
    knobs[...] = np.array([({"stop": math.inf} | values).get(name, 0.0) for name in KNOBS])


def wind(x, y, t):
    ripple, start, stop, speed, pressure = knobs[:5]
    if start <= t < stop:
        return 1 + ripple * math.sin(2 * math.pi * (x - speed * t)), speed, 0, pressure


def bath(x, y, t, gas):
    """For a while it draws the pressure to a target, and heats. It always pulls to (0.5, 0.5)."""
    _, start, stop, _, _, rate, target, heating, spring = knobs
    fx, fy = gas.density * spring * (0.5 - x), gas.density * spring * (0.5 - y)
    heat = rate * (target - gas.pressure) + heating if start <= t < stop else 0
    return 0, fx, fy, heat / 0.4 + fx * gas.velocity_x + fy * gas.velocity_y


def test_a_wave_comes_in_to_second_order():
    def error(n):
        def exact(x, t):
            return 1 + 0.2 * np.sin(2 * np.pi * (x - 2 * t))

        box = TUBE | {"nx": n, "dx": 1 / n}
        gas = Simulation(lambda x, y: (exact(x, 0), 2, 0, 1), inflow_left=wind, **box)
        gas.advance(until=0.7)
        return abs(gas.density[0] - exact(gas.x, 0.7)).mean()

    turn(ripple=0.2, speed=2, pressure=1)
    assert 3.5 * error(128) < error(64) < 1e-3


def test_a_jet_that_starts_late_is_foreseen():
    """In this cold gas, a step would otherwise be 10,000 times as long as the whole run."""
    turn(start=3, speed=100, pressure=1)
    gas = Simulation((1e-3, 0, 0, 1e-17), inflow_left=wind, **TUBE)
    gas.advance(until=3.005)
    assert gas.totals()[0] * 32 == pytest.approx(1e-3 + 100 * 0.005, abs=0.4 / 64)  # half a step's
    assert 0.005 * 100 * 64 / 0.8 < gas.nstep < 120


@pytest.mark.parametrize("start", [0.1, 0.27, 0.9])
def test_a_pulse_in_cold_gas_is_not_stepped_over(start):
    turn(start=start, stop=start + 0.03, speed=3, pressure=0.01, heating=5)
    gas = Simulation((1e-3, 0, 0, 1e-12), inflow_left=wind, **TUBE | {"nx": 512})
    gas.advance(until=1)
    assert gas.totals()[0] * 32 == pytest.approx(8e-3 + 3 * 0.03, abs=0.8 / 64)  # a step's
    gas = Simulation((1, 0, 0, 1e-12), nx=2, ny=2, dx=0.01, source=bath)
    gas.advance(until=1)
    np.testing.assert_allclose(gas.pressure, 5 * 0.03, rtol=1e-4)


def test_a_jet_that_is_turned_up_in_the_middle_of_a_pair_of_steps():
    turn(speed=1, pressure=1)
    gas = Simulation((1, 1, 0, 1), inflow_left=wind, **TUBE)
    gas.advance(steps=3)
    turn(speed=1000, pressure=1)
    before = gas.t
    gas.advance(steps=1)
    assert gas.t - before == pytest.approx(0.8 / 64 / (1000 + 1.4**0.5))


def test_a_brief_pulse_needs_dtmax():
    turn(start=0.501, stop=0.503, speed=100, pressure=1)
    gas = Simulation((1e-3, 0, 0, 1e-17), inflow_left=wind, dtmax=0.004, **TUBE)
    gas.advance(until=0.504)
    assert gas.totals()[0] * 32 == pytest.approx(1e-3 + 100 * 0.002, rel=0.07)

    turn(start=0.24999, stop=0.25001, speed=100, pressure=1)  # in the middle of the first step
    with pytest.raises(FloatingPointError, match="too briefly to be foreseen in step 1"):
        Simulation((1e-3, 0, 0, 1e-17), inflow_left=wind, **TUBE).advance(until=1)


def test_a_side_with_no_inflow_is_the_side_that_it_was():
    turn(start=math.inf)
    state = np.random.default_rng(0).uniform(0.5, 1, (4, 2, 64))
    for kind, plain in [("wall", "wall"), ("outflow", "outflow"), ("inflow", "wall")]:
        gas = Simulation(state, inflow_left=wind, boundary_left=kind, **TUBE)
        expected = Simulation(state, boundary_left=plain, **TUBE)
        for each in (gas, expected):
            each.advance(steps=10)
        np.testing.assert_equal((gas.t, gas.pressure), (expected.t, expected.pressure))


def test_an_inflow_that_is_no_gas():
    turn(speed=1, pressure=-1)
    with pytest.raises(ValueError, match="inflow_left gave no gas at t = 0 and y = 0.0078"):
        Simulation((1, 0, 0, 1), inflow_left=wind, **TUBE)
    turn(start=0.1, speed=1, pressure=-1)
    with pytest.raises(FloatingPointError, match=r"an inflow gave no gas in step 1\d, .* \(0, 0\)"):
        Simulation((1, 0, 0, 1), inflow_left=wind, **TUBE).advance(until=1)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("rate", [1.0, 1e3, 1e7])
def test_cooling_of_any_stiffness(rate, dtype):
    turn(rate=rate, target=0.01)
    gas = Simulation((1, 0.5, 0, 1), nx=2, ny=2, dx=0.1, source=bath, dtype=dtype, **TORUS)
    for t in (1 / rate, 4 / rate, min(1e4 / rate, 10)):
        gas.advance(until=t)
        np.testing.assert_allclose(gas.pressure, 0.01 + 0.99 * math.exp(-rate * t), rtol=1e-4)
    assert gas.nstep < 350  # each advance may take a hundred


def test_heating_that_starts_late_in_gas_with_no_heat():
    turn(start=0.37, stop=0.81, heating=100)
    gas = Simulation((1, 0, 0, 0), nx=2, ny=2, dx=0.1, source=bath, dtmax=0.2)
    gas.advance(until=1)
    np.testing.assert_allclose(gas.pressure, 44, rtol=1e-4)
    assert gas.nstep > 0.19 * math.sqrt(1.4 * 44) / 0.08


def test_cold_gas_falls_as_dust_does():
    """In a harmonic well it stays uniform, and its density grows as 1/cos²(t)."""
    turn(spring=1)
    gas = Simulation((1, 0, 0, 1e-12), nx=40, ny=40, dx=0.025, source=bath)
    gas.advance(until=0.6)
    middle = np.s_[13:27, 13:27]
    np.testing.assert_allclose(gas.density[middle], 1 / math.cos(0.6) ** 2, rtol=5e-3)
    fall = math.tan(0.6) * (0.5 - gas.x[13:27])
    np.testing.assert_allclose(gas.velocity_x[20, 13:27], fall, rtol=5e-3)


def test_a_sound_wave_under_stiff_cooling_is_of_second_order():
    """With the pressure drawn to a constant, a wave obeys ω² + iω·rate = (ck)², and is damped."""

    def error(n):
        k, rate = 2 * np.pi, 8.0
        omega = -0.5j * rate + np.sqrt(1.4 * k**2 - 0.25 * rate**2)

        def mode(x, t):
            p = 1e-5 * np.exp(1j * (k * x - omega * t))
            return 1 + (p * (k / omega) ** 2).real, (p * k / omega).real, 0, 1 + p.real

        turn(rate=rate, target=1)
        gas = Simulation(lambda x, y: mode(x, 0), nx=n, ny=2, dx=1 / n, source=bath, **TORUS)
        gas.advance(until=0.3)
        return abs(gas.velocity_x[0] - mode(gas.x, 0.3)[1]).mean()

    assert 3.3 * error(128) < error(64) < 3e-8


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"heating": -1}, r"took all the mass or heat .* at cell \(i, j\) = \(0, 0\)"),
        ({"heating": math.nan}, "the source was NaN or infinite in step 1"),
        ({"start": 0.004, "stop": 0.012, "heating": 1e6}, "sped the gas up too suddenly"),
        ({"start": 0.004, "stop": 0.012, "rate": 1e9, "target": 0.5}, "too stiff"),
    ],
)
def test_a_source_that_cannot_be_followed(values, complaint):
    turn(**values)
    gas = Simulation((1, 0, 0, 1), nx=2, ny=2, dx=0.1, source=bath)
    with pytest.raises(FloatingPointError, match=complaint):
        gas.advance(until=2)


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        (
            {"inflow_left": lambda x, y: (1, 0, 0, 1)},
            r"inflow_left must be a function of \(x, y, t",
        ),
        ({"inflow_up": lambda x, y, t: (1, 0, 1)}, "it gave 3 numbers"),
        ({"inflow_up": wind, **TORUS}, "boundary_up is periodic"),
        ({"source": lambda x: 0}, r"function of \(x, y, t, gas\)"),
        ({"source": lambda x, y, t: (0, 0, 0, 1, 1)}, "it gave 5 numbers"),
        ({"inflow_up": lambda x, y, t: {"rho": 1}}, "a dict must have the keys .'density'"),
        ({"inflow_up": lambda x, y, t: Jumbled(1, 1, 0, 0)}, "has pressure out of place"),
        ({"inflow_up": Jumbled(1, 1, 0, 1)}, "has pressure out of place"),
        ({"source": 3}, "must be a Python function"),
        ({"boundary_up": wind}, "only inflow_left, "),
        ({"dtmax": 0}, "must be positive"),
    ],
)
def test_bad_functions(settings, complaint):
    with pytest.raises(ValueError, match=complaint):
        Simulation((1, 0, 0, 1), **settings)


@pytest.mark.slow
def test_dicts_go_by_their_keys():
    def stream(x, y, t):
        return {"dye": 1, "pressure": 1, "velocity_y": 0, "velocity_x": 5, "density": 2}

    def heating(x, y, t):
        return {"energy": 0.25, "mass": 0, "momentum_x": 0, "momentum_y": 0}

    gas = Simulation((2, 5, 0, 1), inflow_left=stream, source=heating, tracers="dye", **TUBE)
    gas.advance(until=0.1)
    assert gas.tracers["dye"].mean() == pytest.approx(0.5, rel=2e-3)
    assert gas.pressure[0, -1] == pytest.approx(1 + 0.4 * 0.25 * 0.1)


def test_a_refusal_says_what_a_function_should_give():
    with pytest.raises(tg.CompileError, match="(?s)a str on one path.* or else None"):
        Simulation((1, 0, 0, 1), inflow_up=lambda x, y, t: "wall" if x > 1 else (1, 0, 0, 1))


@pytest.mark.slow
def test_a_changed_attribute_counts_from_the_next_advance():
    class Heater:
        def __call__(self, x, y, t):
            return 0, 0, 0, self.power

    heater = Heater()
    heater.power = 1.0
    gas = Simulation((1, 0, 0, 1), nx=2, ny=2, source=heater)
    gas.advance(until=1)
    heater.power = 3.0
    gas.advance(until=2)
    np.testing.assert_allclose(gas.pressure, 1 + 0.4 * 4, rtol=1e-14)


@pytest.mark.slow
def test_bremsstrahlung_in_cgs_and_float32():
    """The heat runs out in a finite time, and the square of this density is no float32."""

    def cooling(x, y, t, gas):
        return 0, 0, 0, -1e17 * gas.density**2 * math.sqrt(gas.pressure / gas.density)

    gas = Simulation((1e-24, 0, 0, 1e-10), nx=2, ny=2, dx=3e21, source=cooling, dtype="float32")
    end = 2e7 / (0.4 * 1e17 * 1e-24)
    gas.advance(until=0.9 * end)
    np.testing.assert_allclose(gas.pressure, 1e-12, rtol=1e-3)
    gas.advance(until=2 * end)
    assert 0 <= gas.pressure.min() <= gas.pressure.max() < 1e-20


@pytest.mark.slow
def test_stiff_cooling_makes_a_shock_isothermal():
    def cooling(x, y, t, gas):
        return 0, 0, 0, 1e5 * (gas.density - gas.pressure)

    gas = Simulation((1, -3, 0, 1), source=cooling, **TUBE)
    gas.advance(until=1.5)
    mach = 1.5 + math.sqrt(1.5**2 + 1)
    assert gas.density[0, 2:25].mean() == pytest.approx(mach**2, rel=2e-3)
    assert gas.x[gas.density[0] > 6].max() == pytest.approx(1.5 * (mach - 3), abs=1 / 64)


@pytest.mark.slow
def test_a_cold_disk_orbits_a_point_mass_to_second_order():
    def spin(x, y):
        return ((x - 2) ** 2 + (y - 2) ** 2 + 0.25) ** -0.75

    def star(x, y, t, gas):
        fx, fy = (gas.density * spin(x, y) ** 2 * (2 - each) for each in (x, y))
        return 0, fx, fy, fx * gas.velocity_x + fy * gas.velocity_y

    def disk(x, y):
        return 1, spin(x, y) * (2 - y), spin(x, y) * (x - 2), 0.01

    def error(n):
        gas = Simulation(disk, nx=n, ny=n, dx=4 / n, source=star)
        gas.advance(until=0.5)
        return abs(gas.density[n // 4 : -n // 4, n // 4 : -n // 4] - 1).mean()

    assert 3.5 * error(120) < error(60) < 5e-4


@pytest.mark.slow
def test_a_source_feeds_and_burns_tracers():
    def burn(x, y, t, gas):
        flame = 50 * gas.density * gas.fuel
        return 0, 0, 0, 2 * flame, -flame, flame

    gas = Simulation((2, 0, 0, 1), nx=2, ny=2, source=burn, tracers={"fuel": 1, "ash": 0})
    gas.advance(until=0.1)
    np.testing.assert_allclose(gas.tracers["fuel"], math.exp(-5), rtol=1e-4)
    np.testing.assert_allclose(gas.tracers["ash"], 1 - gas.tracers["fuel"], rtol=1e-14)
    np.testing.assert_allclose(gas.pressure, 1 + 0.4 * 4 * gas.tracers["ash"], rtol=1e-14)


@pytest.mark.slow
def test_with_gravity_no_gas_leaks_through_the_wall_beside_a_nozzle():
    def nozzle(x, y, t):
        return (1 + t, 0, 20, 1) if 0.25 < x < 0.5 else None

    gas = Simulation((1, 0, 0, 1), nx=32, ny=32, dx=1 / 32, gravity_y=-3, inflow_down=nozzle)
    gas.advance(until=0.01)
    before = gas.totals()[0]
    gas.advance(until=0.04)
    entered = 0.25 * quad(lambda t: (1 + t) * 20, 0.01, 0.04)[0]
    assert gas.totals()[0] - before == pytest.approx(entered, rel=1e-3)


def test_a_restart_needs_its_functions(tmp_path):
    turn(speed=2, pressure=1)
    Simulation((1, 0, 0, 1), inflow_left=wind, **TUBE).save(path := tmp_path / "a.h5")
    with pytest.raises(ValueError, match=r"Simulation.load\(path, inflow_left=wind\)"):
        Simulation.load(path)
    with pytest.warns(UserWarning, match="was made with inflow_left = wind, not None"):
        closed = Simulation.load(path, inflow_left=None)
    for gas, mass in [(closed, 1), (Simulation.load(path, inflow_left=wind), 1.2)]:
        gas.advance(until=0.1)
        assert gas.density.mean() == pytest.approx(mass, rel=0.02)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.slow(but={"compiled_device": []})
def test_a_restart_equals_the_unbroken_run(compiled_device, tmp_path, dtype):
    unbroken = driven.go_on(driven.begin(dtype=dtype))
    gas = driven.begin(dtype=dtype)
    gas.advance(steps=5)
    gas.pressure = gas.pressure * (1 + np.add.outer(gas.y, gas.x))
    gas.save(tmp_path / "a.h5")
    gas = Simulation.load(tmp_path / "a.h5", **driven.FUNCTIONS)
    gas.advance(steps=4)
    gas.save(tmp_path / "a.h5")
    gas = Simulation.load(tmp_path / "a.h5", **driven.FUNCTIONS)
    gas.advance(until=0.1)
    np.testing.assert_equal(driven.contents(gas), driven.contents(unbroken))

    with tg.on("cpu"):
        expected = driven.contents(driven.go_on(driven.begin()))[2]
    tolerance = {"float64": 1e-9, "float32": 2e-3}[dtype]
    np.testing.assert_allclose(driven.contents(gas)[2], expected, atol=tolerance)


@pytest.mark.filterwarnings("error::RuntimeWarning")  # of a launch that runs whole
@pytest.mark.parametrize(
    "devices",
    [
        pytest.param("sim+sim", marks=pytest.mark.slow),
        pytest.param("cuda:0+cuda:0", marks=pytest.mark.gpu),
    ],
)
def test_several_devices_give_the_bits_of_one(devices):
    with tg.on(devices.partition("+")[0]):
        expected = driven.contents(driven.go_on(driven.begin()))
    with tg.on(devices, shares=[2, 3]):
        np.testing.assert_equal(driven.contents(driven.go_on(driven.begin())), expected)


@pytest.mark.slow
def test_the_double_mach_reflection():
    """The incident shock is where it must be, and the stem where Woodward and Colella drew it."""
    gas = runpy.run_path(EXAMPLES / "double_mach.py")["reflect"](60)
    front = [gas.x[row > 4].max() for row in gas.density]
    np.testing.assert_allclose(front[35:], 1 / 6 + (gas.y[35:] + 4) / 3**0.5, atol=1 / 60)
    assert front[0] == pytest.approx(2.78, abs=0.03)
    np.testing.assert_allclose(gas.density[50:, :100], 8, rtol=0.02)


@pytest.mark.slow
def test_the_jet_keeps_its_mass_and_bores_at_the_pace_of_its_momentum():
    example = runpy.run_path(EXAMPLES / "jet.py")
    gas, speed = example["launch"](80), example["SPEED"]
    gas.advance(until=0.02)  # by when its shocks have left the nozzle
    before = (gas.tracers["jet"] * gas.density).sum()
    gas.advance(until=0.1)
    marked = gas.tracers["jet"]
    assert (marked.min(), marked.max()) == (0, 1)
    entered = ((marked * gas.density).sum() - before) / 80**2
    assert entered == pytest.approx(0.01 * speed * 0.08, rel=1e-3)
    head = gas.x[marked.max(axis=0) > 0.5].max()
    assert head == pytest.approx(0.1 * speed / (1 + 10**0.5), rel=0.15)
