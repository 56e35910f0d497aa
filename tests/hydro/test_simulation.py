"""`Simulation` as a program drives it."""

import runpy
import signal
from pathlib import Path

import h5py
import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.image import imread

import triga as tg
from triga import hydro
from triga.hydro import Simulation, block
from triga.hydro.deck import read_deck
from triga.hydro.gas import FIELDS
from triga.hydro.solver import Solver

BLAST = Path(__file__).parent / "cases" / "corner_tend.nml"


def ripple(x, y):
    return 1 + 0.1 * np.sin(x + 2 * y), 0.1 * x, -0.2, 1 + y


def state(gas):
    return np.stack([getattr(gas, name) for name in FIELDS])


def test_functions_arrays_and_datasets_give_one_state(tmp_path, monkeypatch):
    monkeypatch.setattr(block, "BAND", 15)
    x, y = np.meshgrid(0.5 * np.arange(7) + 0.25, 0.5 * np.arange(5) + 0.25)
    expected = np.array(np.broadcast_arrays(*ripple(x, y)))
    with h5py.File(tmp_path / "state.h5", "w") as file:
        stored = [file.create_dataset(str(k), data=field) for k, field in enumerate(expected)]
        for given in (ripple, ripple(x, y), expected, expected.tolist(), stored):
            gas = Simulation(given, dx=0.5, **({"nx": 7, "ny": 5} if given is ripple else {}))
            np.testing.assert_allclose(state(gas), expected, rtol=1e-15)
    np.testing.assert_equal((gas.x, gas.y, gas.t, gas.nstep), (x[0], y[:, 0], 0, 0))
    np.testing.assert_array_equal(gas.gather("pressure"), gas.pressure)
    assert gas.totals()[0] == pytest.approx(0.25 * expected[0].sum())
    with pytest.raises(ValueError, match="read-only"):
        gas.density[0, 0] = 2


def test_advance_lands_exactly(compiled_device):
    gas = Simulation(ripple, nx=9, ny=8, dx=0.1)
    gas.advance(steps=3)  # so that the next begins in the middle of a pair
    for until in [0.1, 0.1, np.nextafter(0.1, 1), 0.1 + 0.2, 1 / 3, 2]:
        gas.advance(until=until)
        assert gas.t == until
    steps = gas.nstep
    gas.advance(until=100, steps=5)
    assert (gas.nstep, gas.t < 100) == (steps + 5, True)


def test_the_gas_is_where_it_should_be_at_the_time_landed_on():
    gas = Simulation("wave", nx=32, slope_type=2)
    for until in np.linspace(0.001, 0.25, 60):
        gas.advance(until=until)
    x, y = np.meshgrid(gas.x, gas.y)
    phase = np.angle((gas.density * np.exp(2j * np.pi * (x + y))).sum() / 1j)
    assert abs(phase) == pytest.approx(np.pi, rel=0.005)


def test_a_deck_gives_what_run_gives():
    gas = Simulation.from_deck(BLAST, tend=1)
    gas.advance()
    expected = hydro.run(BLAST, tend=1, exact_times=True)
    np.testing.assert_equal((gas.t, gas.nstep, gas.density), (1, expected.nstep, expected.u[0]))


def test_it_follows_the_current_devices():
    moved, still = (Simulation(ripple, nx=9, ny=8) for _ in range(2))
    moved.advance(steps=3)
    with tg.on("sim"), tg.trace() as trace:
        moved.advance(steps=3)
    moved.advance(steps=3)
    still.advance(steps=9)
    assert {task.device for task in trace.tasks if task.name == "sweep_y"} == {"sim:0"}
    np.testing.assert_array_equal(state(moved), state(still))


def test_ctrl_c_stops_between_steps(monkeypatch):
    stopped, unbroken = (Simulation(ripple, nx=9, ny=8) for _ in range(2))
    replay = tg.Recording.replay

    def interrupted(recording, n, **options):
        if stopped.nstep:
            monkeypatch.undo()
            signal.raise_signal(signal.SIGINT)
        replay(recording, n, **options)

    monkeypatch.setattr(tg.Recording, "replay", interrupted)
    with pytest.raises(KeyboardInterrupt):
        stopped.advance(steps=1100)  # more than one batch holds
    assert 1 < stopped.nstep < 1100
    stopped.advance(steps=1100 - stopped.nstep)
    unbroken.advance(steps=1100)
    np.testing.assert_equal((stopped.t, state(stopped)), (unbroken.t, state(unbroken)))


def test_a_run_that_has_blown_up_neither_goes_on_nor_is_saved(tmp_path):
    gas = Simulation((1, 0, 0, 1))
    gas.save(tmp_path / "good.h5")
    gas._solver.u[3, 4:5, 5:6] = np.nan
    with pytest.raises(FloatingPointError, match="NaN or infinite in step 1"):
        gas.advance(steps=5)
    for attempt in (lambda: gas.advance(steps=1), lambda: gas.save(tmp_path / "good.h5")):
        with pytest.raises(RuntimeError, match="go back to a checkpoint"):
            attempt()
    assert (Simulation.load(tmp_path / "good.h5").density == 1).all()


def test_a_change_touches_only_what_it_names():
    gas = Simulation(ripple, nx=9, ny=8)
    gas.advance(steps=3)
    before, stored = state(gas), gas._solver.u.numpy().copy()
    gas.density = np.where(gas.x > 4, 5, gas.density)
    np.testing.assert_allclose(state(gas)[1:], before[1:], rtol=1e-14)
    np.testing.assert_array_equal(gas._solver.u.numpy()[..., :4], stored[..., :4])
    gas.set(velocity_x=lambda x, y: y - x, pressure=2)
    np.testing.assert_allclose(gas.velocity_x, np.subtract.outer(gas.y, gas.x), atol=1e-15)
    assert (gas.density[:, 4:] == 5).all()


@pytest.mark.parametrize("scale", [1e4, 1e60])
@pytest.mark.parametrize("steps", [2, 3])
def test_after_a_change_it_goes_on_as_a_new_gas_would(scale, steps):
    """The step that was chosen, and the units, were those of a far colder gas."""
    blast = np.tile(np.where(np.arange(9) < 3, scale, 0.1 * scale), (8, 1))
    gas, fresh = Simulation((1, 0, 0, 1e-30), nx=9, ny=8), Simulation((1, 0, 0, blast))
    for _ in range(steps):
        gas.advance(until=gas.t + scale**-0.5, steps=1)
    gas.pressure = blast
    gas.advance(steps=1)
    fresh.advance(steps=1)
    np.testing.assert_allclose(gas.pressure, fresh.pressure, rtol=1e-13)


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"pressure": lambda x, y: 7 - y}, r"pressure is negative at cell .* \(0, 7\)"),
        ({"density": np.ones((9, 8))}, r"density has shape \(9, 8\), but .* \(8, 9\)"),
        ({"temperature": 1}, "no field 'temperature'"),
        ({"density": lambda x, y: 1e-60 ** (y > 4)}, "too far apart"),
    ],
)
def test_a_bad_change_changes_nothing(monkeypatch, changes, complaint):
    monkeypatch.setattr(block, "BAND", 18)
    gas, untouched = (Simulation(ripple, nx=9, ny=8) for _ in range(2))
    with pytest.raises(ValueError, match=complaint):
        gas.set(velocity_y=3, **changes)
    for each in (gas, untouched):
        each.advance(steps=3)
    np.testing.assert_array_equal(state(gas), state(untouched))


@pytest.mark.parametrize("name", ["gamma", "source", "rho", "t"])
def test_no_assignment_is_lost(name):
    with pytest.raises(AttributeError, match=name):
        setattr(Simulation(ripple, nx=9, ny=8), name, 2)


def test_a_start_that_is_written_for_single_numbers():
    with pytest.raises(ValueError, match="use np.where in place of `if`"):
        Simulation(lambda x, y: (1, 0, 0, 2 if x > 1 else 1))


def test_plot(tmp_path):
    gas = Simulation(ripple, nx=30, ny=20, dx=0.1)
    figure = gas.plot("velocity_x")
    np.testing.assert_array_equal(figure.axes[0].images[0].get_array(), gas.velocity_x)
    assert figure is pyplot.gcf()
    pyplot.close(figure)
    gas.plot(path=tmp_path / "density.png")
    assert len(np.unique(imread(tmp_path / "density.png")[..., :3].sum(axis=-1))) > 100
    with pytest.raises(ValueError, match="no field 'entropy'.*pressure"):
        gas.plot("entropy")


@pytest.mark.parametrize(
    ("given", "settings", "complaint"),
    [
        ("sod", {}, "problem = 'sod' must be sod_x, sod_y, sedov"),
        (ripple, {"problem": "wave"}, "the first argument"),
        (ripple, {"dtoutput": 1}, "dtoutput is for the command"),
        (ripple, {"gama": 2}, "'gamma'"),
        (lambda x, y: None, {}, "four arrays or numbers"),
        (lambda x, y: (x, y, 1), {}, "four arrays or numbers"),
        (lambda x, y: (1, x[0], 0, 1), {}, r"velocity_x has shape \(20,\)"),
        (lambda x, y: (1, 1j, 0, 1), {}, "velocity_x must be real"),
        (lambda x, y: (3 - x, 0, 0, 1), {}, r"density is not positive at cell .* \(3, 0\)"),
        (lambda x, y: (1, 0, 0, 3 - y), {}, r"pressure is negative at cell .* \(0, 3\)"),
        ((1e-24, 0, 0, 1e-12), {"smallr": 1e-10}, "density is below the floor smallr = 1e-10"),
        ((1, 0, np.nan, 1), {}, "velocity_y is NaN"),
        ((1, 0, 0, 1e39), {"dtype": "float32"}, "overflows float32"),
        ((np.ones((2, 3)), np.ones((3, 2)), 0, 1), {}, "of one shape"),
        ((np.ones(3), 0, 0, 1), {}, "of one shape"),
        ((np.ones((2, 3)), 0, 0, 1), {"nx": 2}, "nx is 2, but the initial arrays have 3"),
        ((np.ma.masked_equal([[1, 2]], 2), 0, 0, 1), {}, "none missing"),
    ],
)
def test_bad_states(given, settings, complaint):
    with pytest.raises(ValueError, match=complaint):
        Simulation(given, **settings)


@pytest.mark.parametrize(
    "bounds", [{}, {"until": -1}, {"until": np.nan}, {"until": np.inf}, {"steps": -1}]
)
def test_bad_bounds(bounds):
    with pytest.raises(ValueError, match="advance"):
        Simulation(ripple).advance(**bounds)


@pytest.mark.parametrize(
    ("tend", "times"),
    [(0.4, [0, 0.1, 0.2, 0.3, 0.4]), (1, [0, 1 / 3, 2 / 3, 1]), (1, [0, 0.3, 0.6, 0.9])],
)
def test_outputs_land_on_the_requested_times(tend, times):
    settings = {"tend": tend, "dtoutput": times[1], "exact_times": True}
    solver = Solver(read_deck(BLAST, settings))
    assert [solver.t for is_due in solver.run() if is_due] == times
    assert solver.t == tend
    np.testing.assert_array_equal(hydro.run(BLAST, **settings).u, solver.u.numpy())


def test_the_manuals_example(pytestconfig, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page, names = (pytestconfig.rootpath / "docs" / "hydro.md").read_text(encoding="utf-8"), {}
    exec(page.partition("```python\n")[2].partition("```")[0], names)
    assert names["again"].nstep == names["gas"].nstep + 10
    assert Path("bubble.png").exists()


@pytest.mark.slow
def test_the_shock_and_the_bubble(pytestconfig, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    gas = runpy.run_path(pytestconfig.rootpath / "examples" / "shock_bubble.py")["gas"]
    assert gas.x[(gas.pressure[0] > 2)].max() == pytest.approx(0.4 * 3 * 1.4**0.5, abs=0.15)
    assert Path("shock_bubble.png").exists()


def test_new_shares_on_the_same_devices_are_heeded():
    with tg.on("sim+sim", shares=[1, 0]):
        simulation = Simulation("sod_x", nx=24, ny=16)
    with tg.on("sim+sim", shares=[0, 1]), tg.trace() as trace:
        simulation.advance(steps=2)
    assert {task.device for task in trace.tasks if "sweep" in task.name} == {"sim:1"}


def test_a_problem_without_its_end_has_none_after_loading(tmp_path):
    Simulation("sod_x", nx=24, ny=16, tend=None, nstepmax=40).save(tmp_path / "start.h5")
    simulation = Simulation.load(tmp_path / "start.h5")
    simulation.advance()
    assert simulation.nstep == 40
