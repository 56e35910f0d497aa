"""The transport in a star that the test moves by hand, against exact solutions."""

import numpy as np
import pytest
from scipy.optimize import fsolve

import triga as tg
from triga.supernova import hydro, start
from triga.supernova.constants import ATOMIC_MASS
from triga.supernova.eos import load_table
from triga.supernova.hydro import Model, on_host
from triga.supernova.neutrinos import Neutrinos
from triga.supernova.problem import read_problem
from triga.transport.units import ERG_PER_MEV, KM, LIGHT_SPEED, STATE_DENSITY

ZONES = 32
pytestmark = [
    pytest.mark.usefixtures("compiled_device"),
    pytest.mark.parametrize(
        "compiled_device",
        [
            "cpu",
            pytest.param("opencl", marks=pytest.mark.slow),
            pytest.param("cuda", marks=pytest.mark.gpu),
        ],
        indirect=True,
    ),
]


def sphere(radius, density, temperature, ye, relativity=0.0, scattering=None, **solver):
    """Empty of neutrinos. With `scattering`, in each zone, that is all that they do."""
    model, ones = Model(load_table(None), relativity, 0.0), np.ones(ZONES)
    matter = {"temperature": temperature * ones, "ye": ye * ones}
    energy = np.asarray(start.look_up(model.eos, density * ones, *matter.values()))[0]
    star = hydro.make_star(model, radius, 0 * radius, density * ones, energy=energy, **matter)
    radiation = hydro.no_radiation(ZONES)
    assert hydro.advance(star, radiation, model, 0.0, 0.5, np.inf).first_bad == ZONES
    problem = read_problem({"neutrinos": {"groups": 14, "lowest_energy": 2}, "solver": solver})
    field = Neutrinos(problem, star, radiation, model)
    if scattering is not None:
        field._find_rates = lambda: None
        field._medium.scattering[1:-1] = np.multiply.outer(scattering * ones, np.ones((3, 14)))
    return field


def closed_box(radius, density, temperature, **others):
    field = sphere(KM * np.linspace(0, radius, ZONES + 1), density, temperature, 0.35, **others)
    field._medium.scattering[-1], field._mesh.width[-1:] = 1e30, 1.0  # a mirror
    return field


def fermi_dirac(energy, temperature, potential=0.0):
    return 1 / (np.exp((energy - np.multiply.outer([1, -1, 0], [potential])) / temperature) + 1)


def fill(field, zones, temperature):
    f = np.zeros_like(field.occupation())
    f[zones] = fermi_dirac(field.bins.energy, temperature)[..., None]
    field.f[...] = f.reshape(ZONES, -1)


def step_at_rest(field, dt):
    """The star is held against the push of the neutrinos."""
    field.step(dt)
    field.star.velocity[...] = 0


def test_light_that_climbs_out_of_a_star_is_redshifted():
    radius = KM * np.append(np.linspace(0, 10, 5)[:-1], 9.5 + np.geomspace(0.5, 50, ZONES - 3))
    is_core = np.arange(ZONES) < 4
    field = sphere(radius, np.where(is_core, 7e14, 1e9), 8, 0.3, LIGHT_SPEED**-2, 1e-2 * is_core)
    gamma = field.star.gamma.numpy()
    field.star.lapse[...] = np.append(np.full(4, gamma[4]), gamma[4:])  # held up against gravity
    star = on_host(field.star)
    assert star.lapse[4] < 0.78
    fill(field, slice(4), 8)
    for _ in range(3):
        step_at_rest(field, 1e-2)

    # These are α² L and α E, since Γ = α outside the star.
    light = [field.light(star, r) for r in radius[5:]]
    luminosity, number = (np.array([each[k][0] for each in light]) for k in range(2))
    assert luminosity == pytest.approx(luminosity[-1], rel=0.01)
    assert luminosity / number == pytest.approx(luminosity[-1] / number[-1], rel=0.01)

    beam = field.occupation()[4:, 0, :, -1] * field.bins.states
    at_faces = (beam @ field.bins.energy) / beam.sum(axis=1)  # upwind, so at each outer face
    seen_from_afar = star.lapse[5:] * at_faces
    assert seen_from_afar == pytest.approx(seen_from_afar[-1], rel=0.01)


def test_trapped_neutrinos_heat_up_as_they_are_squeezed():
    field = closed_box(100, 1e10, 10, scattering=1e-2)
    star, bins = field.star, field.bins
    fill(field, slice(None), 2)

    def number_and_energy():
        particles = field.occupation()[:, 0] @ bins.weight * bins.states
        return star.volume.numpy() * np.array([particles.sum(axis=1), particles @ bins.energy])

    step_at_rest(field, 1e-3)
    number, energy = number_and_energy()
    for _ in range(100):
        field.mark()
        star.radius[...], star.volume[...] = star.radius / 10**0.01, star.volume / 10**0.03
        star.energy[...] = start.look_up(
            field.model.eos, 1 / star.volume, star.temperature, star.ye
        )[0]
        step_at_rest(field, 1e-3)
    assert number_and_energy()[0] == pytest.approx(number, rel=1e-5)
    assert number_and_energy()[1] == pytest.approx(10 * energy, rel=1e-3)


def test_a_closed_box_finds_the_equilibrium_that_its_energy_and_leptons_dictate():
    field = closed_box(10, 1e12, 8, tolerance=1e-8)
    bins, first = field.bins, on_host(field.star)

    @tg.kernel
    def matter(table, temperature, ye):
        return table.at_temperature(1e12, temperature, ye)

    def misfit(unknowns):
        state = matter(field.model.eos, *unknowns)
        f = fermi_dirac(bins.energy, unknowns[0], state.neutrino_potential)
        particles = STATE_DENSITY * bins.states * f / 1e12
        energy = state.energy + ERG_PER_MEV * np.array([1, 1, 4]) @ particles @ bins.energy
        leptons = unknowns[1] + ATOMIC_MASS * (particles[0] - particles[1]).sum()
        return energy / first.energy[0] - 1, leptons / 0.35 - 1

    temperature, ye = fsolve(misfit, (7.9, 0.29), xtol=1e-10)
    assert ye < 0.32
    for dt in np.geomspace(1e-6, 1, 16):
        step_at_rest(field, dt)
    assert field.star.temperature.numpy() == pytest.approx(temperature, rel=1e-6)
    assert field.star.ye.numpy() == pytest.approx(ye, rel=1e-6)


def test_newton_converges_quadratically_with_the_matter():
    field, newton, found = closed_box(10, 1e12, 8, tolerance=1e-11), Neutrinos.newton, []
    field.newton = lambda dt: found.append(newton(field, dt)) or found[0]
    step_at_rest(field, 1e-5)
    residuals = np.array(found[0][0])
    assert 4 <= len(residuals) <= 7
    assert (residuals[2:] <= np.maximum(10 * residuals[1:-1] ** 2, 1e-11)).all()
