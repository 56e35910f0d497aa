import numpy as np
import pytest

import triga as tg
from tests.lattice import oracle
from tests.lattice.published import check_published_values
from triga import lattice
from triga.lattice import Gauge, Wilson, hopping
from triga.linalg import ConvergenceError

# Each length of time compiles a hop of its own, so most tests share one.
DIMS, KAPPA = (6, 2, 4, 8), 0.13
LINKS, PSI = oracle.links(DIMS), oracle.spinors(DIMS)
TWISTED = 1, -1, np.exp(0.7j), 1j


def distance(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def test_published_values(compiled_device, shared):
    check_published_values(shared)


@pytest.mark.slow
def test_the_pion_on_every_real_file(shared):
    check_published_values(shared, pions=True)


def test_gauge_observables(compiled_device):
    gauge = Gauge(LINKS)
    assert gauge.plaquette() == pytest.approx(oracle.plaquette(LINKS).real, rel=1e-13)
    assert gauge.link_trace() == pytest.approx(np.einsum("...ii", LINKS).real.mean() / 3, rel=1e-13)
    assert gauge.polyakov_loop() == pytest.approx(oracle.polyakov_loop(LINKS), rel=1e-12)


@pytest.mark.parametrize(("dtype", "reals", "error"), [(None, 18, 1e-14), (np.complex64, 12, 3e-7)])
@pytest.mark.parametrize("mu", [0.0, 0.4])
def test_the_operator_and_its_adjoint(compiled_device, dtype, reals, error, mu):
    wilson = Wilson(Gauge(LINKS), KAPPA, (-1, 1, -1, -1), mu, dtype=dtype, reals=reals)
    result = wilson.apply(PSI)
    assert result.dtype == (dtype or np.complex128)
    assert distance(result, oracle.dirac(LINKS, PSI, KAPPA, (-1, 1, -1, -1), mu)) < error

    other = oracle.spinors(DIMS, seed=2)
    mismatch = np.vdot(other, result) - np.vdot(wilson.apply(other, adjoint=True), PSI)
    assert abs(mismatch) < error * PSI.size


@pytest.mark.parametrize(
    ("time", "dtype", "reals"),
    [
        (32, np.complex128, 12),
        pytest.param(64, np.complex64, 18, marks=pytest.mark.slow),
        pytest.param(2, np.complex128, 18, marks=pytest.mark.slow),
        pytest.param(22, np.complex64, 12, marks=pytest.mark.slow),
    ],
)
def test_complex_phases_and_other_lengths_of_time(compiled_device, time, dtype, reals):
    dims = 2, 4, 2, time
    links, psi = oracle.links(dims), oracle.spinors(dims)
    found = Wilson(Gauge(links), KAPPA, TWISTED, 0.2j, dtype=dtype, reals=reals).apply(psi)
    expected = oracle.dirac(links, psi, KAPPA, TWISTED, 0.2j)
    assert distance(found, expected) < 10 * np.finfo(dtype).eps


def test_gamma5_hermiticity():
    wilson, other = Wilson(Gauge(LINKS), KAPPA), oracle.spinors(DIMS, seed=2)
    sandwiched = oracle.GAMMA5 @ wilson.apply(oracle.GAMMA5 @ other)
    assert np.vdot(sandwiched, PSI) == pytest.approx(np.vdot(other, wilson.apply(PSI)), rel=1e-12)


def test_gauge_covariance():
    omega = oracle.matrices(DIMS[::-1], seed=3, spread=2.0)
    here, there = Gauge(LINKS), Gauge(oracle.transformed(LINKS, omega))
    rotated = Wilson(there, KAPPA, mu=0.2).apply(PSI @ omega.mT)
    assert distance(rotated, Wilson(here, KAPPA, mu=0.2).apply(PSI) @ omega.mT) < 1e-14
    assert there.plaquette() == pytest.approx(here.plaquette(), rel=1e-13)
    assert there.polyakov_loop() == pytest.approx(here.polyakov_loop(), rel=1e-12)


def test_the_free_propagator_and_its_pion(compiled_device):
    momenta = [2 * np.pi * (np.arange(n) + 0.5 * (mu == 3)) / n for mu, n in enumerate(DIMS)]
    p = np.meshgrid(*momenta[::-1], indexing="ij")[::-1]
    symbol = np.eye(4) - 2 * KAPPA * sum(
        np.cos(p[mu])[..., None, None] * np.eye(4)
        - 1j * np.sin(p[mu])[..., None, None] * oracle.GAMMA[mu]
        for mu in range(4)
    )
    free = np.fft.ifftn(np.linalg.inv(symbol), axes=range(4))
    free *= np.exp(1j * np.pi * np.arange(8) / 8).reshape(8, 1, 1, 1, 1, 1)

    wilson = Wilson(Gauge.random(DIMS, spread=0), KAPPA)
    expected = np.einsum("...rs,ab->...rasb", free, np.eye(3))
    assert distance(lattice.propagator(wilson, 1e-13), expected) < 1e-12
    correlator = 3 * (abs(free) ** 2).reshape(8, -1).sum(axis=1)
    np.testing.assert_allclose(lattice.pion(wilson, 1e-13), correlator, rtol=1e-11)


@pytest.mark.parametrize("method", ["cg", "bicgstab"])
@pytest.mark.parametrize("mixed", [False, True])
def test_a_solve_reports_its_true_residual(compiled_device, method, mixed):
    wilson, reports = Wilson(Gauge(LINKS), KAPPA, mu=0.3), []
    x = wilson.solve(tg.array(PSI), 1e-12, method=method, mixed=mixed, report=reports.append)
    assert isinstance(x, tg.Array)
    residual = distance(oracle.dirac(LINKS, x.numpy(), KAPPA, mu=0.3), PSI)
    assert residual <= 1e-12
    assert reports[0].residual == pytest.approx(residual, abs=2e-15)


def test_solves_that_fall_short_or_have_nothing_to_do():
    wilson = Wilson(Gauge(LINKS), KAPPA)
    with pytest.raises(ConvergenceError, match="after 3 iterations") as caught:
        wilson.solve(PSI, maxiter=3)
    assert caught.value.residual == pytest.approx(distance(wilson.apply(caught.value.x), PSI))
    assert not wilson.solve(0 * PSI).any()


def test_a_pion_that_sinks_below_the_residual_is_warned_of():
    with pytest.warns(UserWarning, match="t = 2, 3, 4, 5, 6 is too small for a residual of 0.0001"):
        lattice.pion(Wilson(Gauge(LINKS), kappa=0.02), tol=1e-4)


@pytest.mark.slow
def test_the_interpreter_finds_no_race_and_no_bad_index():
    links, psi = oracle.links((2,) * 4), oracle.spinors((2,) * 4)
    with tg.on("debug"):
        found = Wilson(Gauge(links), KAPPA, reals=12).apply(psi)
    assert distance(found, oracle.dirac(links, psi, KAPPA)) < 1e-14


def test_the_effective_mass_of_a_cosh():
    masses = lattice.effective_mass(np.cosh(0.4 * (np.arange(16) - 8)))
    assert np.isnan(masses[0])
    np.testing.assert_allclose(masses[1:], 0.4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Gauge(LINKS[:3]), r"shape \(4, t, z, y, x, 3, 3\)"),
        (lambda: Gauge(LINKS[:, :7]), "6×2×4×7 has an odd extent"),
        (lambda: Gauge(LINKS, dims=(6, 2, 4, 4)), "span 6×2×4×8"),
        (lambda: Gauge.random((4, 4, 4)), "four extents"),
        (lambda: Wilson(Gauge(LINKS), np.nan), "kappa"),
        (lambda: Wilson(Gauge(LINKS), np.complex64(0.1 + 0.1j)), "kappa must be a real"),
        (lambda: Wilson(Gauge(LINKS), KAPPA, (1, 1, -1)), "four phases"),
        (lambda: Wilson(Gauge(LINKS), KAPPA, (1, 1, 1, 0)), "modulus one"),
        (lambda: Wilson(Gauge(LINKS), KAPPA, mu=300), "lattice units"),
        (lambda: Wilson(Gauge(LINKS), KAPPA, reals=8), "18 reals or as 12"),
        (lambda: Wilson(Gauge(LINKS), KAPPA, dtype=int), "dtype"),
        (lambda: Wilson(Gauge(1j * LINKS), KAPPA, reals=12), r"need links in SU\(3\)"),
        (lambda: Wilson(Gauge(np.nan * LINKS), KAPPA), "NaN"),
        (lambda: Wilson(Gauge(LINKS), KAPPA).apply(PSI.T), r"shape \(8, 4, 2, 6, 4, 3\)"),
        (lambda: Wilson(Gauge(LINKS), KAPPA).solve(PSI, method="gmres"), "cg or bicgstab"),
        (lambda: Wilson(Gauge(LINKS), KAPPA).solve(np.nan * PSI), "NaN"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_lattice_that_cannot_fit_is_refused_at_once():
    with pytest.raises(MemoryError, match="1024×1024×1024×1024 needs"):
        Gauge.random((1024,) * 4)


def test_the_hop_fills_vectors_and_compiles_for_cuda(nvrtc):
    dirac = Wilson(Gauge(LINKS), KAPPA, dtype=np.complex64, reals=12)._dirac
    out, psi = dirac.board.spinors(dirac.real)
    arguments = out, 0.0, psi, 1.0, psi, dirac._stencils[0][0], dirac.layout, None
    explained = hopping.hop.explain(*arguments)
    assert f"vectorised in {tg.devices('cpu')[0].vector_bytes // 4} lanes" in explained
    assert "gathered" not in explained
    assert nvrtc(hopping.hop.source("cuda", *arguments))
