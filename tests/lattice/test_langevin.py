import numpy as np
import pytest
from scipy.linalg import expm
from scipy.signal import lfilter

import triga as tg
from tests.lattice import oracle
from triga.lattice import Gauge, Langevin
from triga.lattice.gauge import summary_of
from triga.lattice.langevin import analysis, kernels
from triga.lattice.su3 import dagger, determinant, exponential, gaussian, inverse, traceless
from triga.linalg import ConvergenceError

DIMS = 2, 2, 2, 4
SETTINGS = {"beta": 5.7, "kappa": 0.12, "mu": 0.3, "flavours": 3}
COMPLEX = oracle.links(DIMS, complexity=0.05)
SLOW = pytest.mark.slow


def drift_components(run):
    """Kₐ on each link, as `[mu, t, z, y, x, a]`."""
    return np.einsum("aij,mjixyzt->mtzyxa", oracle.GELL_MANN, run._drift.numpy()) / 2


def assert_is_minus_the_gradient(drift, action, h=1e-4):
    places = [(mu, 3, 1, 0, 1) for mu in range(4)] + [(mu, 0, 0, 1, 0) for mu in range(4)]
    for a, place in enumerate(places):
        ends = [COMPLEX.copy(), COMPLEX.copy()]
        for u, angle in zip(ends, (h, -h), strict=True):
            u[place] = expm(1j * angle * oracle.GELL_MANN[a]) @ u[place]
        assert drift[*place, a] == pytest.approx(
            (action(ends[1]) - action(ends[0])) / (2 * h), 1e-6
        )


def test_the_gauge_drift_is_the_gradient(compiled_device):
    run = Langevin(Gauge(COMPLEX), beta=5.7)
    run.advance(1)
    assert_is_minus_the_gradient(
        drift_components(run), lambda u: -5.7 * 6 * 32 * oracle.plaquette(u)
    )
    first = {name: column[0] for name, column in run.history.items()}
    assert first["plaquette"] == pytest.approx(oracle.plaquette(COMPLEX))
    assert first["polyakov_loop"] == pytest.approx(oracle.polyakov_loop(COMPLEX))
    backwards = np.linalg.inv(COMPLEX[:, ::-1])
    assert first["inverse_polyakov_loop"] == pytest.approx(oracle.polyakov_loop(backwards))
    assert first["unitarity_norm"] == pytest.approx((abs(COMPLEX) ** 2).mean() * 3 - 1)
    sizes = np.linalg.norm(drift_components(run), axis=-1)
    assert first["largest_drift"] == pytest.approx(sizes.max())
    with pytest.warns(UserWarning, match="shorter than"):
        results = run.results()
    assert (results.drift_counts == np.histogram(sizes, results.drift_edges)[0]).all()


@pytest.mark.slow(but={"compiled_device": []})
def test_the_quark_drift_is_the_gradient(compiled_device):
    """With ξ held fixed, the estimator is the gradient of −N_f ξ† D(U) ψ."""
    run = Langevin(Gauge(COMPLEX), **SETTINGS | {"beta": 0, "tol": 1e-13})
    run.advance(1)
    xi, psi = (field.numpy().T for field in run._quarks.sea[:2])
    np.testing.assert_allclose(oracle.dirac(COMPLEX, psi, 0.12, mu=0.3), xi, atol=1e-11)

    def action(u, mu=0.3):
        return -3 * np.vdot(xi, oracle.dirac(u, psi, 0.12, mu=mu))

    assert_is_minus_the_gradient(drift_components(run), action)
    slope = (action(COMPLEX, 0.2999) - action(COMPLEX, 0.3001)) / 2e-4
    assert run.history["density"][0] == pytest.approx(slope / 32, rel=1e-6)
    assert run.history["condensate"][0] == pytest.approx(3 * np.vdot(xi, psi) / 32)
    np.testing.assert_allclose(abs(xi), 1)
    assert max(abs(xi.mean()), abs((xi**2).mean())) < 4 / np.sqrt(xi.size)


@SLOW
def test_over_a_full_basis_the_quark_drift_is_that_of_the_determinant():
    run = Langevin(Gauge(COMPLEX), **SETTINGS | {"tol": 1e-13})
    quarks, block = run._quarks, run._lattice.block
    for unit in np.eye(quarks.sea.xi.size):
        quarks.sea.xi[...] = unit.reshape(quarks.sea.xi.shape)
        quarks.solve(run._u)
        kernels.add_quark_drift(run._drift, run._log, run._u, quarks.sea, block)

    first = np.linalg.det(oracle.dense_dirac(COMPLEX, 0.12, (1, 1, 1, -1), 0.3))
    assert_is_minus_the_gradient(
        drift_components(run),
        lambda u: (
            -3 * np.log(np.linalg.det(oracle.dense_dirac(u, 0.12, (1, 1, 1, -1), 0.3)) / first)
        ),
    )


def test_a_step_follows_the_formula_and_shortens_under_a_large_drift(compiled_device):
    run = Langevin(Gauge(COMPLEX), beta=5.7, step=0.5, drift_limit=4.0, cooling=0, seed=7)
    run.advance(1)
    epsilon = run.history["step"][0]
    assert epsilon == pytest.approx(0.5 * 4.0 / run.history["largest_drift"][0])
    counters = 8 * np.arange(128).reshape(*DIMS, 4).T[..., None] + np.arange(8)
    eta = np.vectorize(lambda counter: tg.random.normal(7, (counter, 0)))(counters)
    angles = epsilon * drift_components(run) + np.sqrt(2 * epsilon) * eta
    expected = expm(1j * np.tensordot(angles, oracle.GELL_MANN, 1)) @ COMPLEX
    np.testing.assert_allclose(run.links, expected, atol=1e-13)


def test_cooling_undoes_a_complex_gauge_transformation(compiled_device):
    links = oracle.links(DIMS)
    copy = oracle.transformed(links, oracle.matrices(DIMS[::-1], seed=5, complexity=0.1))
    run = Langevin(Gauge(copy), beta=5.7, step=1e-30, cooling=50)
    with pytest.warns(UserWarning, match="unitarity norm reached .* cannot be trusted"):
        run.advance(4)
    norms = run.history["unitarity_norm"]
    assert norms[0] > 0.1
    assert abs(norms[-1]) < 1e-12
    np.testing.assert_allclose(run.history["plaquette"], oracle.plaquette(links), atol=1e-13)


def test_a_real_action_keeps_the_links_in_su3():
    run = Langevin(Gauge(oracle.links(DIMS)), beta=5.7, step=0.005)
    run.advance(600)
    assert len(run.history["step"]) == 600
    assert summary_of(Gauge(run.links)).distance_from_su3 < 1e-12


def test_a_checkpoint_continues_the_same_stream(compiled_device, tmp_path):
    run = Langevin(Gauge(oracle.links(DIMS)), **SETTINGS, seed=3, discard=2)
    run.advance(3)
    run.save(tmp_path / "run")
    run.advance(3)
    resumed = Langevin.load(tmp_path / "run")
    resumed.advance(3)
    assert (resumed.steps, resumed.settings) == (6, run.settings)
    np.testing.assert_array_equal(resumed.links, run.links)
    np.testing.assert_equal(resumed.history, run.history)
    np.testing.assert_array_equal(resumed._counts, run._counts)
    assert run._counts.sum() == 4 * 128
    assert 0 < run.history["unitarity_norm"][-1] < 1e-3


def test_a_damaged_checkpoint_is_refused(tmp_path):
    path = tmp_path / "run"
    Langevin(Gauge(COMPLEX), beta=5.7).save(path)
    good = path.read_bytes()
    for bad, message in [
        (good.replace(b"5.7", b"5.8"), "do not match their checksum"),
        (good[:-1000] + b"x" + good[-999:], "checksum"),
        (good[:-1000], "cut short"),
        (oracle.ildg(COMPLEX), "not the checkpoint"),
        (b"", "not the checkpoint"),
    ]:
        path.write_bytes(bad)
        with pytest.raises(ValueError, match=message):
            Langevin.load(path)


def test_runs_that_fail_say_when_and_keep_their_checkpoint(tmp_path):
    run = Langevin(Gauge(COMPLEX), beta=5.7, step=1.0, drift_limit=1e300, cooling=0)
    run.save(tmp_path / "run")
    with pytest.raises(FloatingPointError, match="ran away to infinity by step"):
        run.advance(50)
    with pytest.raises(FloatingPointError, match="not written"):
        run.save(tmp_path / "run")
    assert Langevin.load(tmp_path / "run").steps == 0
    with pytest.raises(ConvergenceError, match="solve failed in step 1"):
        Langevin(Gauge(COMPLEX), **SETTINGS, tol=1e-20).advance(1)


@pytest.mark.parametrize(
    "settings",
    [
        {"beta": np.nan},
        {"step": 0},
        {"seed": -1},
        {"cooling": 1.5},
        {"cooling_rate": 0.2},
        {"mu": 0.3},
        {"boundary": (1, 1, 1, 1j)},
    ],
    ids=str,
)
def test_bad_settings(settings):
    with pytest.raises(ValueError, match=f"{next(iter(settings))}|chemical potential"):
        Langevin(Gauge(COMPLEX), **{"beta": 6.0} | settings)


def test_bad_starts():
    with pytest.raises(ValueError, match="determinant one"):
        Langevin(Gauge(np.exp(0.05j) * COMPLEX), beta=6.0)
    with pytest.raises(TypeError, match="from a Gauge"):
        Langevin(COMPLEX, beta=6.0)


def resolvent(a):
    """a (1 + a)⁻¹, whose trace against λ is the slope of ln det(1 + a)."""
    return np.eye(3) - inverse(np.eye(3) + a) / determinant(np.eye(3) + a)


@tg.kernel
def run_one_link_models(means, beta, forward, backward, epsilon, warm_up, steps):
    for n in tg.parallel(means.shape[1]):
        u, total = np.eye(3, dtype=np.complex128), np.zeros(2, np.complex128)
        for step in range(warm_up + steps):
            v = inverse(u)
            pull = beta / 6 * (u - v) + resolvent(forward * u) - resolvent(backward * v)
            u = kernels.moved(u, 2j * traceless(pull), gaussian(1, n, step), epsilon)
            omega = exponential(-0.03 * (u @ dagger(u) - dagger(u) @ u))
            u = omega @ u @ inverse(omega)
            if step >= warm_up:
                total = total + np.array([np.trace(u), np.trace(inverse(u))])
        means[:, n] = total / (3 * steps)


@pytest.mark.parametrize(
    ("beta", "kappa", "mu", "exact"),
    [
        pytest.param(5.7, 0, 0, [0.4027166073, 0.4027166073], marks=SLOW),
        pytest.param(1, 0.25, 0, [0.1702387931, 0.1702387931], marks=SLOW),
        (1, 0.25, 1, [0.2098437309, 0.2335385632]),
        pytest.param(2, 0.25, 0.5, [0.2473757601, 0.2650967996], marks=SLOW),
    ],
)
def test_the_one_link_model(compiled_device, beta, kappa, mu, exact):
    on_gpu = tg.devices(current=True)[0].is_gpu
    epsilon, models = (0.0002, 8192) if on_gpu else (0.005, 128)
    means, steps = np.zeros((2, models), complex), round(1 / epsilon)
    couplings = float(beta), kappa * np.exp(mu), kappa * np.exp(-mu)
    run_one_link_models(means, *couplings, epsilon, 2 * steps, (3 if on_gpu else 30) * steps)
    found, errors = means.real.mean(axis=1), means.real.std(axis=1) / np.sqrt(models)
    print(f"{found} ± {errors}, exactly {exact}")
    assert (errors < 0.003).all()
    assert (abs(found - exact) < 3.5 * errors).all()


def test_errors_allow_for_autocorrelation():
    rho, n = 0.9, 200_000
    noise = np.random.default_rng(0).normal(size=(2, n))
    series = lfilter([np.sqrt(1 - rho**2)], [1, -rho], noise[0]) + 1j * noise[1]
    _, error, time = analysis.average(series, np.ones(n))
    assert time == pytest.approx((1 + rho) / (1 - rho) / 2, rel=0.1)
    assert error.real == pytest.approx(np.sqrt(19 / n), rel=0.05)
    assert error.imag == pytest.approx(np.sqrt(1 / n), rel=0.05)
    assert analysis.average(np.array([1.0, 4.0]), np.array([2.0, 1.0])).mean == 2
    assert np.isnan(analysis.average(np.ones(1), np.ones(1)).error)


@pytest.mark.parametrize(
    ("draw", "is_heavy"),
    [
        (lambda rng, n: 3.8 * np.sqrt(rng.chisquare(8, n)), False),
        (lambda rng, n: 10 + 3 * rng.exponential(size=n), False),
        (lambda rng, n: 10 * (1 + rng.pareto(6, n)), True),
        (lambda rng, n: 3.8 * np.sqrt(rng.chisquare(8, n)) + rng.pareto(2, n) / 2, True),
    ],
    ids=["gaussian", "exponential", "power", "gaussian with a faint power"],
)
def test_only_a_power_law_in_the_drift_raises_a_doubt(draw, is_heavy):
    counts, _ = np.histogram(draw(np.random.default_rng(0), 10**6), analysis.DRIFT_EDGES)
    assert any("histogram" in doubt for doubt in analysis.doubts(counts, {}, 0)) == is_heavy
