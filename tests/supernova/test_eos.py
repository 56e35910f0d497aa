"""The built-in equation of state is consistent and has the right limits, and tables are read."""

import itertools
import math

import h5py
import numpy as np
import pytest

import triga as tg
from triga import supernova
from triga.supernova import eos
from triga.supernova.constants import GRAVITY, HBAR_C, MASS_GAP, SOLAR_MASS
from triga.supernova.nuclear import electrons, equilibrium, liquid_drop
from triga.supernova.nuclear.builtin import PER_GRAM
from triga.supernova.problem import Star
from triga.supernova.progenitor import read_progenitor


def test_cold_nuclear_matter_is_what_the_force_was_fitted_to():
    def energy(n, x=0.5):
        total = n * np.array([[1 - x], [x]])
        start = equilibrium.kinetic_potential(total, 0.01)
        return equilibrium.newton(equilibrium.uniform, start, total, 0.01)[1][0, 0] + x * MASS_GAP

    below, at, above = (energy(0.155 * each) for each in (0.99, 1, 1.01))
    assert at == pytest.approx(-16, abs=1e-3)
    assert above == pytest.approx(below, abs=1e-5)
    assert 9 * (above - 2 * at + below) / 0.01**2 == pytest.approx(220, 1e-3)
    assert energy(0.155, 1e-6) - at == pytest.approx(29.3, abs=0.01)


def test_fermi_integrals():
    eta, x = np.linspace(-20, 60, 161), np.linspace(0, 11, 2000)[:, None]
    occupied = 4 / math.sqrt(math.pi) * x**2 / (1 + np.exp(x**2 - eta))
    exact = [np.trapezoid(occupied * factor, x, axis=0) for factor in (1, 2 / 3 * x**2)]
    np.testing.assert_allclose(liquid_drop.fermi_integrals(eta), exact, rtol=3e-4)


def test_electrons_when_cold_and_when_hot():
    m, x = 0.51099895, 2.0  # Chandrasekhar's gas, with a Fermi momentum of x m
    cold = electrons.plasma(m * math.hypot(1, x), 2e-4)
    form = x * (2 * x**2 - 3) * math.hypot(1, x) + 3 * math.asinh(x)
    assert cold.pressure * HBAR_C**3 == pytest.approx(m**4 * form / (24 * math.pi**2), 1e-5)
    mu, t = 300.0, 200.0
    hot = electrons.plasma(mu, t)
    massless = mu**4 / (12 * math.pi**2) + (mu * t) ** 2 / 6 + 11 * math.pi**2 * t**4 / 180
    assert hot.pressure * HBAR_C**3 == pytest.approx(massless, 1e-5)
    assert hot.energy + hot.pressure == pytest.approx(t * hot.entropy + mu * hot.density, 1e-8)


def test_pressure_entropy_and_potentials_are_slopes_of_one_free_energy():
    def thrice(values):
        return np.outer(values, [1 - 1e-4, 1, 1 + 1e-4]).ravel()

    # Each point is solved from its neighbour, so the axes lead up to those that are checked.
    n = np.append(np.geomspace(1e-5, 0.008, 20), thrice([0.01, 0.02, 0.03, 0.05, 0.07, 0.2]))
    t = np.append(np.geomspace(0.2, 0.9, 10), thrice([1, 1.5, 2, 3, 4, 5, 6, 8, 11, 15, 20]))
    ye = thrice([0.3])
    found = equilibrium.solve(n, t, ye)
    assert 0.2 < np.mean(found.nuclei[1, 11::3, 21::3] > 0.1) < 0.8

    f, n, t = found.free_energy, n[21::3], t[11::3, None]
    middle = equilibrium.Baryons(*(each[1, 11::3, 21::3] for each in found))
    by_density = (f[1, 11::3, 22::3] - f[1, 11::3, 20::3]) / 2e-4
    by_temperature = (f[1, 12::3, 21::3] - f[1, 10::3, 21::3]) / (2e-4 * t)
    by_ye = (f[2, 11::3, 21::3] - f[0, 11::3, 21::3]) / (2e-4 * 0.3)
    np.testing.assert_allclose(middle.pressure / n, by_density, atol=1e-5)
    np.testing.assert_allclose(middle.entropy, -by_temperature, atol=1e-5)
    np.testing.assert_allclose(middle.mu_p - middle.mu_n, by_ye, atol=1e-5)
    np.testing.assert_allclose(sum(middle[5:9]), 1, atol=1e-9)


def test_the_whole_table_is_stable():
    values = eos.builtin_table().thermal
    assert (np.diff(values[..., eos.LOG_ENERGY], axis=1) > 0).all()
    assert (np.diff(values[..., eos.ENTROPY], axis=1) > 0).all()
    assert (np.diff(values[..., eos.LOG_PRESSURE], axis=2) > 0).all()
    assert values[..., eos.GAMMA].min() > 0.5


def test_compression_keeps_the_entropy():
    table, densities = eos.builtin_table(), np.geomspace(1e9, 5e14, 3000).tolist()
    energy, _, entropy, _ = table.at_temperature(densities[0], 0.6, 0.35)
    found = table.at_energy(densities[0], energy, 0.35, 1.0)
    for before, after in itertools.pairwise(densities):
        squeeze = 1 / before - 1 / after
        ahead = table.at_energy(after, energy + found.pressure * squeeze, 0.35, found.temperature)
        energy += (found.pressure + ahead.pressure) / 2 * squeeze
        found = ahead
    at_last = table.at_temperature(5e14, found.temperature, 0.35)
    assert at_last.entropy == pytest.approx(entropy, 0.01)


def test_iron_is_bound_and_then_comes_apart():
    table = eos.builtin_table()
    iron = table.composition(1e4, 0.01, 26 / 56)
    assert iron.nuclei > 0.999
    assert iron.mass_number == pytest.approx(56, 0.1)
    mass = 1 + table.at_temperature(1e4, 0.01, 26 / 56).energy / 2.99792458e10**2
    assert 56 * mass == pytest.approx(55.9349, abs=0.02)
    assert table.composition(1e8, 0.65, 0.5).alphas > 0.8
    assert table.composition(1e8, 2.0, 0.3)[1:3] == pytest.approx((0.7, 0.3), 1e-4)


@tg.kernel
def there_and_back(out, table, states):
    for i in tg.parallel(len(states)):
        density, temperature, ye, guess = states[i]
        state = table.at_temperature(density, temperature, ye)
        back = table.at_energy(density, state.energy, ye, guess)
        out[i] = back.temperature / temperature, back.pressure / state.pressure, back.is_inside


@pytest.mark.slow_on_pocl
def test_the_temperature_is_found_again(compiled_device):
    logs = np.random.default_rng(0).uniform([3, -0.5, -1.69, -3], [15, 2.3, -0.23, 3], (1000, 4))
    states, out = 10**logs, np.zeros((1000, 3))
    states[:4, :3] = [1e3, 0.01, 0.02], [1e16, 10**2.3, 0.6], [2e16, 10, 0.3], [1e10, 1, np.nan]
    there_and_back(out, eos.load_table(None), states)
    assert np.flatnonzero(out[:, 2] == 0).tolist() == [2, 3]
    np.testing.assert_allclose(out[:, :2], 1, rtol=1e-8)


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ((2e16, 1e20, 0.3), "the density, 2e+16 g/cm³, is outside the table, which goes from 1000"),
        ((1e10, 1e19, 0.7), "the electron fraction, 0.7, is outside"),
        ((1e10, -1e19, 0.4), "the energy, -1e+19 erg/g, is outside the table, which at 1e+10"),
        ((1e10, 1e30, 0.4), "at 199.5 MeV"),
        ((1e10, math.nan, 0.4), "the energy, nan"),
    ],
)
def test_states_outside_the_table(state, message):
    assert not eos.builtin_table().at_energy(*state, 1.0).is_inside
    assert message in eos.complaint(eos.builtin_table(), *state)


@pytest.fixture
def ideal_gas(tmp_path):
    """Writes a table of P = n T, with some of its datasets replaced or, by None, left out."""

    def write(**changes):
        axes = {"ye": [0.1, 0.3, 0.5], "logtemp": [-1.0, 0, 1, 2], "logrho": np.arange(4.0, 16)}
        ye, t, rho = np.meshgrid(*axes.values(), indexing="ij")
        heat = t + np.log10(PER_GRAM)
        datasets = axes | dict.fromkeys(["entropy", "munu", *eos.COMPOSITION_DATASETS], ye)
        datasets |= {"logpress": heat + rho, "logenergy": heat + np.log10(1.5)}
        datasets |= {"cs2": 5 / 3 * 10**heat, "energy_shift": [1e18]} | changes
        with h5py.File(tmp_path / "gas.h5", "w") as hdf:
            hdf.update({name: each for name, each in datasets.items() if each is not None})
        return tmp_path / "gas.h5"

    return write


def test_a_table_from_a_file(ideal_gas):
    found = eos.read_table(ideal_gas()).at_energy(3e9, 1.5 * 7 * PER_GRAM - 1e18, 0.2, 0.1)
    assert found == pytest.approx((3e9 * 7 * PER_GRAM, 5 / 3 * 7 * PER_GRAM, 7, True), 1e-12)
    relativistic = eos.read_table(ideal_gas(have_rel_cs2=1)).at_energy(
        1e9, 1.5e2 * PER_GRAM - 1e18, 0.3, 1.0
    )
    enthalpy = 1 + (2.5e2 * PER_GRAM - 1e18) / 2.99792458e10**2
    assert relativistic.sound_squared == pytest.approx(5 / 3 * 1e2 * PER_GRAM * enthalpy)


def test_the_built_in_table_as_a_file(tmp_path):
    supernova.save_table(path := tmp_path / "table.h5")
    assert np.array_equal(eos.read_table(path).thermal, eos.builtin_table().thermal)
    with h5py.File(path) as hdf:
        assert hdf["dedt"].shape == tuple(hdf[f"points{name}"][0] for name in ("ye", "temp", "rho"))
        at = {name: float(each[10, 56, 48]) for name, each in hdf.items() if each.ndim == 3}
    path.unlink()
    # At 1e6 g/cm³ and 6 MeV, radiation and pairs are all that counts.
    energy = 10 ** at["logenergy"]
    expected = 4 / 3, 1e6 / 3, energy / 3, 4 * energy / 10**0.8, at["mu_e"] - at["muhat"]
    found = [at[name] for name in ("gamma", "dpderho", "dpdrhoe", "dedt", "munu")]
    assert found == pytest.approx(expected, 0.01)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"munu": None}, "has no dataset of numbers called `munu`"),
        ({"Xn": "none"}, "has no dataset of numbers called `Xn`"),
        ({"cs2": np.ones((12, 4, 3))}, r"`cs2` has the shape \(12, 4, 3\), but .* \(3, 4, 12\)"),
        ({"Xa": np.full((3, 4, 12), np.nan)}, r"`Xa` is nan at the index \(0, 0, 0\)"),
        ({"ye": [0.1, 0.2, 0.5]}, "`ye` must increase in equal steps"),
        ({"ye": [0.1]}, "`ye` must increase in equal steps"),
    ],
)
def test_faults_in_a_table(ideal_gas, changes, message):
    with pytest.raises(ValueError, match=f"gas.h5.*{message}"):
        eos.read_table(ideal_gas(**changes))


def test_a_table_that_was_cut_short(ideal_gas):
    path = ideal_gas()
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(ValueError, match=r"gas\.h5 is not a whole HDF5 file"):
        eos.read_table(path)


def test_the_built_in_star_is_nearly_in_equilibrium():
    star = read_progenitor(Star(density=5e9, entropy=0.9, ye=0.44))
    table, r = eos.builtin_table(), star.radius
    states = eos.State(
        *np.transpose(list(map(table.at_temperature, star.density, star.temperature, star.ye)))
    )
    shells = np.diff(r**3, prepend=0) * np.convolve(star.density, [0.5, 0.5])[: len(r)]
    mass = 4 / 3 * math.pi * np.cumsum(shells)
    support = -np.gradient(states.pressure, r) * r**2 / (GRAVITY * mass * star.density)
    np.testing.assert_allclose(support[10:-1], 0.95, rtol=0.01)
    assert (star.density[0], states.entropy[0], star.ye[0]) == pytest.approx((5e9, 0.9, 0.44), 1e-3)
    assert 1.5 < mass[star.density > 3e5][-1] / SOLAR_MASS < 2.2
