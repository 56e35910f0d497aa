"""The scheme against exact solutions, and against what it must conserve."""

import gc
import itertools
import math

import numpy as np
import pytest

import triga as tg
from triga import transport
from triga.transport import units
from triga.transport.problem import read_problem
from triga.transport.solver import Solver

QUADRATURE = np.polynomial.legendre.leggauss(200)
SMALL = {"zones": 12, "stretch": 8, "species": 3, "groups": 4, "angles": 4, "highest_energy": 100}

# OpenCL on a CPU takes longer to compile these kernels than all the other tests here take to run.
on_each_device = pytest.mark.parametrize(
    "compiled_device",
    [
        "cpu",
        pytest.param("opencl", marks=pytest.mark.slow),
        *(pytest.param(name, marks=pytest.mark.gpu) for name in ("cuda", "opencl-gpu")),
    ],
    indirect=True,
)


def fixed_steps(dt, count, **others):
    return {"first_step": dt, "growth": 1, "end": dt * count, "accuracy": math.inf, **others}


def exact_mean(r, chi=4.0):
    """J around a sphere of radius 1, integrated only over the directions that meet it."""
    nodes, weights = QUADRATURE
    lowest = -1 if r < 1 else math.sqrt(1 - 1 / r**2)
    mu = lowest + (1 - lowest) * (nodes + 1) / 2
    g = np.sqrt(1 - r**2 * (1 - mu**2))
    return (1 - lowest) / 4 * weights @ -np.expm1(-chi * (r * mu + g if r < 1 else 2 * g))


@pytest.mark.slow(but={"zones": [75, 150, 300]})
@pytest.mark.parametrize(
    ("zones", "angles", "error", "flux"),
    [
        (75, 8, 5.5e-3, 0.23947),
        (150, 16, 2.6e-3, 0.24020),
        (300, 32, 1.3e-3, 0.24107),
        (600, 64, 6.6e-4, 0.24161),
    ],
)
def test_the_homogeneous_sphere_converges(pytestconfig, zones, angles, error, flux):
    path = pytestconfig.rootpath / "examples/sphere.toml"
    solver = Solver(read_problem(path, {"grid.zones": zones, "grid.angles": angles}), {})
    list(solver.run())
    result = solver.finish()
    radius = result.radius / 10
    found = np.abs(result.J[:, 0, 0] - [exact_mean(r) for r in radius]).mean()
    assert found == pytest.approx(error, rel=0.025)
    assert 3**2 * result.H[-1, 0, 0] == pytest.approx(flux, abs=1e-5)  # exactly, it is 0.24221

    states = 4 * math.pi * 2**3 / 3 / (2 * math.pi * 197.3269804e-13) ** 3
    watts = 4 * math.pi * 1e6**2 * flux * 299_792_458e2 * states * 1.602176634e-13
    assert result.luminosity[-1, 0] == pytest.approx(1e7 * watts, rel=1e-4)


@on_each_device
def test_equilibrium_is_kept(compiled_device):
    """All four processes act, and the density jumps, but T and μ are the same everywhere."""
    star = {
        "profile": "sphere",
        "density": 1e12,
        "chemical_potential": 20,
        "outside": "equilibrium",
    }
    result = transport.run({"star": star, "grid": SMALL, "time": fixed_steps(1e-3, 2)})
    potential = np.array([20, -20, 0])[:, None]
    expected = 1 / (np.exp((result.energy - potential) / 15) + 1)
    np.testing.assert_allclose(
        result.f, np.broadcast_to(expected[..., None], result.f.shape), 1e-12
    )
    assert result.newton_residuals[0][0] < 1e-15


def test_an_empty_star_fills_to_equilibrium():
    star = {
        "profile": "sphere",
        "density": 1e12,
        "chemical_potential": 20,
        "outside": "equilibrium",
    }
    time = fixed_steps(10, 4, start="empty")
    result = transport.run({"star": star, "grid": SMALL | {"species": 4}, "time": time})
    expected = 1 / (np.exp((result.energy - np.array([20, -20, 0, 0])[:, None]) / 15) + 1)
    np.testing.assert_allclose(result.J, np.broadcast_to(expected, result.J.shape), 1e-9)


def particles(result):
    volumes = 4 * math.pi * np.diff((units.KM * result.radius_edges) ** 3) / 3
    states = units.STATE_DENSITY * np.diff(result.energy_edges**3) / 3
    return np.einsum("i,isg,g->s", volumes, result.J, states)


@on_each_device
def test_scattering_conserves_particles(compiled_device):
    problem = {
        "star": {"density": 1e12},
        "grid": SMALL,
        "rates": {"absorption": 0, "pairs": 0, "exchange": 10},
        "time": fixed_steps(1e-4, 3),
        "solver": {"tolerance": 1e-15},
    }
    before, after = Solver(read_problem(problem), {}).finish(), transport.run(problem)
    escaped = 1e-4 * after.number_luminosity.sum(axis=0)
    np.testing.assert_allclose(particles(after) + escaped, particles(before), rtol=2e-14)
    assert (escaped > 1e-4 * particles(before)).all()
    assert np.abs(after.J - before.J).max() > 0.01


def test_pairs_conserve_lepton_number():
    rates = {"absorption": 0, "pairs": 1e4}
    problem = {
        "star": {"density": 1e12},
        "grid": SMALL,
        "rates": rates,
        "time": fixed_steps(1e-4, 2),
    }
    before, after = Solver(read_problem(problem), {}).finish(), transport.run(problem)
    made = particles(after) + 1e-4 * after.number_luminosity.sum(axis=0) - particles(before)
    assert abs(made[0]) > 0.01 * particles(before)[1]
    assert made[0] == pytest.approx(made[1], rel=1e-9)


@on_each_device
def test_newton_converges_quadratically(compiled_device):
    problem = {
        "grid": SMALL,
        "rates": {"exchange": 300},
        "time": fixed_steps(1e-5, 1, start="empty"),
    }
    (residuals,) = transport.run(problem).newton_residuals
    assert len(residuals) >= 5
    assert residuals[-1] <= 1e-13
    for before, after in itertools.pairwise(residuals[1:]):
        assert after <= max(10 * before**2, 1e-14)


def test_the_jacobian_is_the_derivative_of_the_residual():
    """The equations are quadratic in f, so a central difference is exact."""
    solver = Solver(read_problem({"grid": SMALL, "rates": {"pairs": 1e4, "exchange": 30}}), {})
    system, equations = solver.system, solver._equations
    f, direction = np.random.default_rng(0).random((2, 12, 48))

    def unscaled_residual(at):
        solver._f[1:-1] = at
        solver.linearise(1e-4)
        return (equations.right_side.numpy()[1:-1] / equations.scale.numpy()[1:-1]).reshape(f.shape)

    difference = (unscaled_residual(f - direction) - unscaled_residual(f + direction)) / 2
    unscaled_residual(f)
    solver.assemble()
    system.multiply(product := system.vector(), system.vector(direction))
    scale = equations.scale.numpy()[1:-1].reshape(f.shape)
    np.testing.assert_allclose(product.numpy()[1:-1], scale * difference, atol=1e-14)


def test_step_control_follows_the_accuracy():
    def run(**time):
        result = transport.run({"grid": SMALL, "time": {"end": 5e-5, "first_step": 1e-7, **time}})
        assert result.time[-1] == 5e-5
        return result

    rough, fine, finest = (run(accuracy=accuracy) for accuracy in (0.16, 0.01, 0.0006))
    assert 2 * len(fine.time) < len(finest.time) < 5 * len(fine.time)
    assert np.abs(fine.J - finest.J).max() < np.abs(rough.J - finest.J).max() / 2.5


def test_a_step_that_is_too_long_is_taken_again():
    solver = Solver(read_problem({"grid": SMALL, "time": {"accuracy": 0.01}}), {})
    solver.step()
    solver.dt = 5e-4
    assert solver.step().dt < 1e-4
    assert solver.rejected > 0


def test_a_step_that_cannot_converge_says_where():
    problem = {"grid": SMALL, "time": fixed_steps(1, 1), "solver": {"newton_iterations": 1}}
    place = r"step 1, from t = 0 s, .* in zone \d+ \(.* km\), for \w+ of .* MeV at μ = "
    with pytest.raises(FloatingPointError, match=place):
        transport.run(problem)


def test_both_methods_agree():
    problem = {"grid": SMALL, "time": fixed_steps(1e-4, 2)}
    direct = transport.run(problem | {"solver": {"method": "direct"}})
    np.testing.assert_allclose(direct.f, transport.run(problem).f, atol=1e-11)


def test_a_rate_of_ones_own():
    def grey(matter, neutrino):
        return 2e-6 if neutrino.is_anti else 1e-6

    star = {"profile": "sphere", "radius": 1e6, "chemical_potential": 0}
    rates = {"scattering": 0, "exchange": 0, "pairs": 0}
    time = fixed_steps(1e6 / units.LIGHT_SPEED, 1, start="empty")
    result = transport.run(
        {"star": star, "grid": SMALL, "rates": rates, "time": time}, absorption=grey
    )
    # Far from the surface, a step of k absorption lengths fills k / (1 + k) of equilibrium.
    filled = result.J[0] * (np.exp(result.energy / 15) + 1)
    np.testing.assert_allclose(filled, np.repeat([[1 / 2], [2 / 3], [1 / 2]], 4, axis=1), 1e-10)


def test_a_bad_rate_is_refused():
    with pytest.raises(ValueError, match=r"scattering rate is -1 at a radius of .* km"):
        transport.run({"grid": SMALL}, scattering=lambda matter, neutrino: -1.0)
    with pytest.raises(TypeError, match="`emission` must be a function, and one of absorption"):
        transport.run({"grid": SMALL}, emission=abs)


@pytest.mark.parametrize("spec", ["sim", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_step_moves_only_scalars_and_memory_is_linear(spec):
    gc.collect()
    peaks, others = [], tg.devices(spec)[0].used_memory
    for zones in (40, 160):
        with tg.on(spec), tg.trace() as whole:
            solver = Solver(read_problem({"grid": SMALL | {"zones": zones}}), {})
            solver.step()
            with tg.trace() as step:
                solver.step()
        del solver
        peaks.append(whole.peak_bytes - others)
        assert max(copy.nbytes for copy in step.transfers) <= 13 * 12 * 8  # Arnoldi's overlaps
    assert 3.5 < peaks[1] / peaks[0] < 4.1


def test_newton_finds_the_physical_root():
    """With pairs and a very long step, it would otherwise settle on f from -0.13 to 1.83."""
    problem = {
        "star": {"profile": "sphere", "density": 2.5e11, "temperature": 30},
        "grid": {"zones": 1, "species": 4, "groups": 4, "angles": 3},
        "rates": {"pairs": 100},
        "time": {"first_step": 9.4, "end": 28, "accuracy": math.inf},
    }
    f = transport.run(problem).f
    assert 0 < f.min() < f.max() < 1


def test_the_first_step_is_judged_too_and_a_short_run_warns():
    time = {"first_step": 1e-3, "accuracy": 0.01, "most_steps": 1}
    with pytest.warns(UserWarning, match="most_steps were taken"):
        assert transport.run({"grid": SMALL, "time": time}).time[0] < 1e-5
