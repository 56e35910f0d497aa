"""The hydrodynamics against exact solutions. Each is in units of its own, turned to cgs."""

import math

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.optimize import brentq

from triga.supernova import hydro
from triga.supernova.constants import GRAVITY, SOLAR_MASS
from triga.supernova.hybrid import Hybrid
from triga.supernova.hydro import Model, between
from triga.transport.units import LIGHT_SPEED

LENGTH = GRAVITY * SOLAR_MASS / LIGHT_SPEED**2  # where G = c = M☉ = 1
DENSITY, TIME = SOLAR_MASS / LENGTH**3, LENGTH / LIGHT_SPEED
EINSTEIN, NEWTON = LIGHT_SPEED**-2, 0.0


def ideal_gas(gamma):
    return Hybrid(gamma, gamma, gamma, constant=0.0)


class Sphere:
    """Starts at rest."""

    def __init__(self, model, radius, density, energy):
        self.model, self.radiation = model, hydro.no_radiation(len(density))
        self.on_device = hydro.make_star(model, radius, 0 * radius, density, energy=energy)
        self.advance(0.0)

    def advance(self, duration):
        matter = self.on_device, self.radiation, self.model
        elapsed, _, first_bad = hydro.advance(*matter, duration, 0.5, math.inf)
        assert (elapsed, first_bad) == (duration, len(self.on_device.mass))
        self.star = hydro.on_host(self.on_device)
        return self.star

    def energy(self):
        return self.star.mass @ hydro.total_energy(self.star, hydro.on_host(self.radiation))


def polytrope_in_equilibrium(zones):
    """Tolman, Oppenheimer and Volkoff's equations, for P = 100 ρ² and ρ = 1.28e-3 at the centre."""

    def slopes(r, state):
        rho, m, _ = state
        pressure, energy = 100 * rho**2, rho + 100 * rho**2
        pull = (m + 4 * math.pi * r**3 * pressure) / (r * (r - 2 * m))
        return -(1 + 200 * rho) * pull / 200, 4 * math.pi * r**2 * energy, 4 * math.pi * r**2 * rho

    def surface(r, state):
        return state[0]

    surface.terminal = True
    options = {"events": surface, "dense_output": True, "rtol": 1e-11, "atol": 1e-20}
    solution = solve_ivp(slopes, (1e-9, 20), (1.28e-3, 0, 0), **options)
    radius = solution.t[-1] * np.sin(np.linspace(0, math.pi / 2, zones + 1))  # fine at the surface
    density = np.diff(solution.sol(radius)[2]) / np.diff(hydro.sphere(radius))
    eos = Hybrid(2.0, 2.0, 2.0, constant=100 * LIGHT_SPEED**2 / DENSITY)
    energy = 100 * density * LIGHT_SPEED**2
    return Sphere(Model(eos, EINSTEIN, 0.0), LENGTH * radius, DENSITY * density, energy)


def test_a_star_in_equilibrium_stays_and_rings():
    sphere = polytrope_in_equilibrium(100)
    star = sphere.star
    found = star.enclosed[-1] / SOLAR_MASS, star.mass.sum() / SOLAR_MASS, star.radius[-1] / LENGTH
    assert (*found, star.lapse[0]) == pytest.approx((1.4002, 1.5062, 9.5856, 0.66986), rel=1e-3)

    sphere.on_device.velocity[...] = 1e-4 * LIGHT_SPEED * star.radius / star.radius[-1]  # a tap
    density = np.array([1 / sphere.advance(5e-5).volume[0] for _ in range(200)]) / DENSITY
    assert density == pytest.approx(1.28e-3, rel=5e-3)
    spectrum = np.abs(np.fft.rfft((density - density.mean()) * np.hanning(200), 2**16))
    frequency = np.fft.rfftfreq(2**16, 5e-5)
    assert frequency[spectrum.argmax()] == pytest.approx(1442.5, rel=0.01)


def test_a_ball_of_dust_falls_on_a_cycloid():
    radius, zones = 10 * LENGTH * np.linspace(0, 1, 51), np.ones(50)
    density = SOLAR_MASS / hydro.sphere(radius[-1]) * zones
    ball = Sphere(Model(ideal_gas(5 / 3), EINSTEIN, 0.0), radius, density, 0 * zones)
    assert ball.star.enclosed[-1] == pytest.approx(SOLAR_MASS, rel=1e-12)
    proper_time = 0.0
    while ball.star.radius[-1] > 2.5 * LENGTH:
        proper_time += 0.2 * (ball.star.lapse[-1] + ball.advance(0.2 * TIME).lapse[-1]) / 2
        eta = brentq(lambda x, t=proper_time: math.sqrt(1000 / 8) * (x + math.sin(x)) - t, 0, 3)
        assert ball.star.radius == pytest.approx(radius * (1 + math.cos(eta)) / 2, rel=5e-3)


def exact_shock_tube(speeds, left=(10.0, 40 / 3), right=(1.0, 1e-6), gamma=5 / 3):
    """The density and velocity at some x/t, with c = 1, for two gases (ρ, P) that start at rest."""

    def enthalpy(rho, p):
        return 1 + gamma / (gamma - 1) * p / rho

    def rarefied(p):
        rho = left[0] * (p / left[1]) ** (1 / gamma)
        sound, first = (np.sqrt(gamma * b / (a * enthalpy(a, b))) for a, b in ((rho, p), left))
        root = math.sqrt(gamma - 1)
        return rho, np.tanh(2 / root * (np.arctanh(first / root) - np.arctanh(sound / root))), sound

    def shocked(p):
        def taub(rho):
            h, ahead = enthalpy(rho, p), enthalpy(*right)
            return h**2 - ahead**2 - (h / rho + ahead / right[0]) * (p - right[1])

        rho = brentq(taub, right[0], 1e3)
        behind, ahead = rho * enthalpy(rho, p) - p, right[0] * enthalpy(*right) - right[1]
        return rho, math.sqrt((p - right[1]) * (behind - ahead) / (ahead + p) / (behind + right[1]))

    middle = brentq(lambda p: rarefied(p)[1] - shocked(p)[1], 0.01, left[1])
    rho, v, sound = rarefied(np.geomspace(left[1], middle, 1000))
    fan, (shell, contact) = (v - sound) / (1 - v * sound), shocked(middle)
    shock = contact / (1 - right[0] * math.sqrt(1 - contact**2) / shell)
    regions = [speeds > shock, speeds > contact]
    density = np.select(regions, [right[0], shell], np.interp(speeds, fan, rho))
    return density, np.where(speeds > shock, 0, np.interp(speeds, fan, v))


def test_a_relativistic_shock_tube_converges():
    """Martí and Müller's first problem, in a shell too thin to curve and too light to pull."""
    errors = []
    for zones in (100, 400, 1600):
        x, is_left = np.linspace(-0.5, 0.5, zones + 1), np.arange(zones) < zones // 2
        density, pressure = np.where(is_left, 10.0, 1.0), np.where(is_left, 40 / 3, 1e-6)
        model = Model(ideal_gas(5 / 3), EINSTEIN, 1e-6 * LIGHT_SPEED**2)
        tube = Sphere(model, 1e5 + x, density, 1.5 * pressure / density * LIGHT_SPEED**2)
        star = tube.advance(0.4 / LIGHT_SPEED)

        # Where the gas moves, its clocks agree with each other and not with the laboratory's.
        velocity = between(star.velocity / star.gamma) / LIGHT_SPEED
        time = 0.4 - np.append(np.cumsum((velocity * np.diff(star.radius))[::-1])[::-1], 0)
        exact = exact_shock_tube(between(star.radius - 1e5) / between(time))
        misses = np.abs(np.array([1 / star.volume, velocity]) - exact)
        errors.append(misses @ np.diff(star.radius) / (exact @ np.diff(star.radius)))
    assert (np.array(errors[1:]) < 0.5 * np.array(errors[:-1])).all()
    assert max(errors[-1]) < 0.01


def test_sedovs_blast_converges():
    """An erg in a gas of 1 g/cm³ and γ = 1.4 reaches 1.0328 cm in a second."""
    errors = []
    for zones in (50, 200):
        radius, energy = np.linspace(0, 1.2, zones + 1), np.zeros(zones)
        energy[0] = 1 / hydro.sphere(radius[1])
        blast = Sphere(Model(ideal_gas(1.4), NEWTON, 0.0), radius, np.ones(zones), energy)
        star = blast.advance(1.0)
        half = star.velocity.max() / 2
        shock = np.interp(
            half, *(each[star.velocity.argmax() :][::-1] for each in (star.velocity, star.radius))
        )
        errors.append(np.abs([shock / 1.0328 - 1, 1 / (6 * star.volume.min()) - 1]))
        assert blast.energy() == pytest.approx(1, rel=0.01)
    assert errors[1][0] < 0.02
    assert (errors[1] < errors[0] / 2).all()
