"""The weak rates, against measured cross-sections and integrals that share no algebra with them."""

import math

import numpy as np
import pytest
from scipy import integrate, optimize
from scipy.special import expit

import triga as tg
from triga.supernova import eos, rates
from triga.supernova.constants import ATOMIC_MASS, MASS_GAP, NEUTRON_MASS
from triga.supernova.eos import Composition
from triga.supernova.rates import HC, Matter
from triga.transport.kernels import Medium

G2 = 5.297e-44  # (G ħc)², in cm²/MeV²
LEFT, RIGHT = 0.7312**2, 0.2312**2


def matter(baryons=1e30, temperature=2.0, mu_e=-50.0, mu_hat=MASS_GAP, **parts):
    empty = Composition(mu_e, 0.0, 0.0, 0.0, 0.0, 1.0, 0.5)
    return Matter(baryons, temperature, mu_e - mu_hat, empty._replace(**parts))


def test_inverse_beta_decay_has_its_measured_cross_section():
    """The neutron's lifetime gives 9.52e-44 E p cm², of which 1.5% is radiative."""
    hydrogen = matter(mu_e=0.0, temperature=0.1, mu_hat=-20.0, baryons=1e24, protons=1.0)
    positron = 10 - MASS_GAP
    expected = 9.52e-44 / 1.015 * positron * math.sqrt(positron**2 - 0.511**2) * 1e24
    assert rates.capture_on_nucleons(hydrogen, 10.0, -1) == pytest.approx(expected, 5e-3, abs=0)
    assert rates.capture_on_nucleons(hydrogen, 1.8, -1) == 0


@pytest.mark.parametrize(("density", "temperature"), [(1e10, 2), (1e13, 5), (1e14, 30), (3e14, 10)])
@pytest.mark.parametrize("protons", [0.1, 0.3, 0.5, 0.6])
def test_blocking_follows_the_integral_over_fermi_seas(density, temperature, protons):
    energy = np.linspace(0, 25, 4000) ** 2
    states = (2 * NEUTRON_MASS) ** 1.5 * np.sqrt(energy) / (2 * math.pi**2 * HC**3)
    baryons = density / ATOMIC_MASS

    def count(occupation):
        return np.trapezoid(states * occupation, energy)

    def sea(mu):
        return expit((mu - energy) / temperature)

    mu_n, mu_p = (
        optimize.brentq(lambda mu, x=x: count(sea(mu)) - x * baryons, -300, 300)
        for x in (1 - protons, protons)
    )
    gap = mu_n - mu_p + MASS_GAP
    found = matter(baryons, temperature, 0.0, gap, neutrons=1 - protons, protons=protons)
    expected = count(sea(mu_n) * (1 - sea(mu_p))), count(sea(mu_p) * (1 - sea(mu_n)))
    np.testing.assert_allclose(
        rates.convertible(found), expected, rtol=0.2 if density > 1e10 else 2e-3
    )


def test_kirchhoffs_law_gives_the_rate_of_electron_capture():
    """Emission, as absorption times the equilibrium, is what free protons and iron would emit."""
    t, mu_e, mu_hat, energy = 1.0, 12.0, 4.0, 6.0
    ratio = math.exp((mu_hat - MASS_GAP) / t)
    gas = matter(1e30, t, mu_e, mu_hat, neutrons=ratio * 1e-3, protons=1e-3)
    iron = matter(1e30, t, mu_e, mu_hat, nuclei=1.0, mass_number=62.0, charge=26.0)
    equilibrium = expit((mu_e - mu_hat - energy) / t)

    def emission(targets, electron):
        states = electron * math.sqrt(electron**2 - 0.511**2) * expit((mu_e - electron) / t)
        return pytest.approx(G2 * 0.9482 / math.pi * targets * states, 1e-3, abs=0)

    on_protons = emission(1e27 * (1 + 3 * 1.2754**2), energy + MASS_GAP)
    on_iron = emission(1e30 / 62 * 1.2754**2 * 2 / 7 * 6 * 4, energy + mu_hat + 3)
    assert rates.capture_on_nucleons(gas, energy, 1) * equilibrium == on_protons
    assert rates.capture_on_nuclei(iron, energy) * equilibrium == on_iron
    closed_shell = matter(1e30, t, mu_e, mu_hat, nuclei=1.0, mass_number=70.0, charge=29.0)
    assert rates.capture_on_nuclei(closed_shell, energy) == 0


def test_scattering_on_neutrons():
    def turned(mu):
        return (1 - mu) * G2 * 10**2 / (8 * math.pi) * (1 + mu + 1.2754**2 * (3 - mu))

    expected = 1e30 * integrate.quad(turned, -1, 1)[0]
    found = rates.scattering_on_nucleons(matter(neutrons=1.0), 10.0)
    assert found == pytest.approx(expected, 1e-3, abs=0)


@pytest.mark.parametrize("energy", [0.01, 7.5, 7.8, 30, 300])
def test_coherent_scattering_on_iron(energy):
    mean_square = 0.6 * (1.07e-13 * 56 ** (1 / 3)) ** 2

    def turned(mu):
        form = math.exp(-2 * (energy / HC) ** 2 * (1 - mu) * mean_square / 6)
        return (1 - mu) * (1 + mu) * (form * (30 - 26 * 0.0752)) ** 2

    expected = G2 * energy**2 / (8 * math.pi) * integrate.quad(turned, -1, 1)[0]
    assert rates.coherent_cross_section(56, 26, energy) == pytest.approx(expected, 2e-4, abs=0)


def collide(first, second, rng):
    """Four-momenta before and after random collisions of massless particles of these energies."""

    def isotropic():
        direction = rng.normal(size=(3, len(second)))
        return direction / np.linalg.norm(direction, axis=0)

    a, b = (np.vstack([e + 0 * second, e * isotropic()]) for e in (first, second))
    whole = a + b
    mass = np.sqrt(dot(whole, whole))
    at_rest = mass / 2 * isotropic()
    along = np.sum(at_rest * whole[1:], axis=0) / mass
    c = np.vstack([whole[0] / 2 + along, at_rest + whole[1:] * (0.5 + along / (whole[0] + mass))])
    return a, b, c, whole - c


def dot(p, q):
    return p[0] * q[0] - np.sum(p[1:] * q[1:], axis=0)


@pytest.mark.parametrize(("mu", "t", "before"), [(20, 1.5, 30), (2, 3, 12), (100, 2, 150)])
def test_scattering_on_electrons_matches_random_collisions(mu, t, before):
    rng, top = np.random.default_rng(1), mu + 14 * t
    q, p, q_out, p_out = collide(before, rng.uniform(0, top, 400_000), rng)
    electrons = top * p[0] ** 2 / (math.pi**2 * HC**3) * expit((mu - p[0]) / t)
    scale = 2 * G2 / math.pi * electrons * expit((p_out[0] - mu) / t) / (before * p[0])
    for low, high in [(0.2 * before, 0.6 * before), (0.6 * before, before)]:
        lands = (low < q_out[0]) & (q_out[0] < high)
        expected = [np.mean(scale * lands * dot(q, other) ** 2) for other in (p, p_out)]
        found, _ = integrate.fixed_quad(
            lambda e: (
                np.transpose([rates.scattering_on_electrons(mu, t, before, x) for x in e]) * e**2
            ),
            low,
            high,
            n=12,
        )
        np.testing.assert_allclose(found, expected, rtol=0.025)


@pytest.mark.parametrize(
    ("mu", "t", "high", "low"), [(0, 5, 20, 20), (20, 4, 30, 6), (60, 3, 20, 9)]
)
def test_annihilation_matches_random_collisions(mu, t, high, low):
    q, anti, electron, positron = collide(
        high, np.full(400_000, float(low)), np.random.default_rng(2)
    )
    room = expit((electron[0] - mu) / t) * expit((positron[0] + mu) / t)
    scale = 4 * G2 / math.pi * room / (high * low) / (2 * math.pi**2 * HC**3)
    expected = [np.mean(scale * dot(each, positron) ** 2) for each in (q, anti)]
    np.testing.assert_allclose(rates.annihilation(mu, t, high, low), expected, rtol=0.015)


def test_annihilation_in_a_vacuum():
    """There σ = 2 G² s (g_L² + g_R²) / 3π, and s (1 - cos θ) has the mean 8/3 E E'."""
    found = rates.coupled(*rates.annihilation(0.0, 1e3, 2e-3, 1e-3), 0, 2) * 4  # half are blocked
    expected = 2 * G2 * (LEFT + RIGHT) / (3 * math.pi) * 8 / 3 * 2e-6 / (2 * math.pi**2 * HC**3)
    assert found == pytest.approx(expected, 1e-3, abs=0)


@pytest.mark.slow_on_pocl
@pytest.mark.parametrize("species", [3, pytest.param(4, marks=pytest.mark.slow)])
def test_the_kernel_fills_a_medium(compiled_device, species):
    zones = np.array([[1e6, 0.15, 0.5], [1e10, 0.8, 0.42], [1e12, 6, 0.1], [4e14, 12, 0.3]])
    energy = np.array([2.0, 7.0, 20.0, 60.0, 250.0])
    shape = len(zones) + 2, species, len(energy)
    medium = Medium(*(np.zeros((*shape, 5)[:axes]) for axes in (3, 3, 3, 4, 4, 4)))
    rates.evaluate_rates(medium, eos.load_table(None), *zones.T.copy(), energy)
    tg.wait()

    assert all(np.isfinite(each).all() and each.min() == 0 for each in medium)
    assert not any(each[[0, -1]].any() for each in medium)
    partners = medium.annihilation[:, [1, 0, 3, 2] if species == 4 else [1, 0, 2]]
    np.testing.assert_allclose(medium.annihilation, partners.swapaxes(2, 3), rtol=1e-14)

    table, zone = eos.builtin_table(), zones[2].tolist()
    parts, potential = table.composition(*zone), table.at_temperature(*zone).neutrino_potential
    there = Matter(1e12 / ATOMIC_MASS, 6.0, potential, parts)
    left, right = rates.scattering_on_electrons(parts.electron_potential, 6.0, 20.0, 7.0)
    pairs = rates.annihilation(parts.electron_potential, 6.0, 20.0, 7.0)
    expected = {
        medium.absorption[3, 1, 2]: rates.capture_on_nucleons(there, 20.0, -1),
        medium.scattering[3, 2, 2]: rates.scattering_on_nucleons(there, 20.0)
        + rates.scattering_on_nuclei(there, 20.0),
        medium.exchange[3, 1, 2, 1]: RIGHT * left + LEFT * right,
        medium.annihilation[3, 0, 2, 1]: LEFT * pairs[0] + RIGHT * pairs[1],
    }
    np.testing.assert_allclose(list(expected), list(expected.values()), rtol=1e-9)
