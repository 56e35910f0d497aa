"""A self-gravitating sphere on a grid that moves with it, after Misner and Sharp. With G = c = 1,

    ∂r/α∂t = u                          Γ² = 1 + u² - 2m/r             1/ρ = 4πr² r′/Γ
    ∂u/α∂t = Γ a - m/r² - 4πr P         h a = -4πr² P′ + F             m′ = Γ (1 + ε + J) + u H
    ∂ε/∂t = -P ∂(1/ρ)/∂t                α′/α = a / 4πr²ρ

where a prime is the derivative by enclosed rest mass, and a is what an accelerometer would read.
Neutrinos have the specific energy J and flux H, and exert the force F. Newton's equations are these
with α = Γ = h = 1, with rest mass for m, and without the pull of pressure.

Radii and velocities lie on faces, and the rest in the zones between. A viscous stress spreads each
shock over about three zones. The work of a stress is that of the forces which it exerts, so energy
is conserved across shocks.
"""

import math
from typing import Any, NamedTuple, TypeVar

import numpy as np

import triga as tg
from triga.linalg.tridiagonal.kernels import Array
from triga.supernova.constants import GRAVITY
from triga.transport.units import LIGHT_SPEED

QUADRATIC, LINEAR = 1.5, 0.5  # the viscosity is ρh (QUADRATIC Δu² + LINEAR c_s |Δu|)
STRAIN = 0.04  # the most that a step of Courant number 1 may squeeze a zone, or let it fall
HORIZON = 0.9  # of 2m/r: beyond Buchdahl's 8/9, no pressure can hold a star up


class Star(NamedTuple):
    """In cgs units. Faces have one element more than zones, and the first of them stays at rest."""

    mass: Array  # [zone]: its rest mass
    volume: Array  # [zone]: 1/ρ
    energy: Array  # [zone]: ε
    ye: Array  # [zone]
    radius: Array  # [face]
    velocity: Array  # [face]: u
    # The others follow from those, and are kept because the next step starts from them.
    temperature: Array  # [zone], in MeV
    pressure: Array  # [zone]
    stress: Array  # [zone]: the pressure and the viscosity
    sound: Array  # [zone]: its speed
    enclosed: Array  # [face]: m, the mass that gravitates
    gamma: Array  # [face]
    lapse: Array  # [face]: α
    push: Array  # [face]: a
    acceleration: Array  # [face]: ∂u/∂t


class Radiation(NamedTuple):
    """What the matter feels of the neutrinos between two steps of their transport, for each gram.

    Those that are trapped are part of the fluid, with an adiabatic index of 4/3. To hold their
    force fixed instead would feed every sound wave that is shorter than such a step.
    """

    adiabat: Array  # [zone]: the energy of the trapped ones, over ρ^(1/3)
    free: Array  # [zone]: the energy of the others
    flux: Array  # [zone]: H, of all
    free_pressure: Array  # [zone]: the others' radial pressure, over ρ
    force: Array  # [face]: F, less what the trapped fluid accounts for

    def trapped(self, star: Star) -> Array:
        return self.adiabat / np.cbrt(star.volume)


class Model(NamedTuple):
    eos: Any  # a `Table`, or a `Hybrid`
    relativity: float  # 1/c², or 0 for Newton's equations
    outside: float  # the pressure on the surface


FACES = {"radius", "velocity", "enclosed", "gamma", "lapse", "push", "acceleration", "force"}
Record = TypeVar("Record", Star, Radiation)


def between(values: Array) -> Array:
    return (values[:-1] + values[1:]) / 2


def sphere(radius: Array) -> Array:
    return 4 * math.pi / 3 * radius**3


def on_faces(amounts: Array) -> Array:
    """Half of what the zones on either side hold, for every face but the first."""
    return (amounts + np.append(amounts[1:], 0.0)) / 2


def binding(star: Star) -> Array:
    """c² (Γ - 1) in each zone: the kinetic and gravitational energy of a gram."""
    r, u = star.radius[1:], star.velocity[1:]
    at_faces = (u**2 - 2 * GRAVITY * star.enclosed[1:] / r) / (star.gamma[1:] + 1)
    return between(np.append(0.0, at_faces))


def total_energy(star: Star, radiation: Radiation) -> Array:
    """What a gram in each zone adds to m c², beyond its rest mass."""
    internal = star.energy + radiation.trapped(star) + radiation.free
    carried = between(star.velocity) / LIGHT_SPEED * radiation.flux
    return binding(star) + between(star.gamma) * internal + carried


def weigh(star: Star, model: Model) -> None:
    """Finds Γ from m. Each depends on the other, but m hardly changes in a step."""
    r, u = star.radius[1:], star.velocity[1:]
    star.gamma[1:] = np.sqrt(1 + model.relativity * (u**2 - 2 * GRAVITY * star.enclosed[1:] / r))


def add_up_mass(star: Star, radiation: Radiation, model: Model) -> None:
    star.enclosed[1:] = np.cumsum(
        star.mass * (1 + model.relativity * total_energy(star, radiation))
    )


def enthalpy(star: Star, model: Model) -> Array:
    return 1 + model.relativity * (star.energy + star.pressure * star.volume)


def find_pressure(star: Star, model: Model) -> int:
    """Gives the innermost zone whose state is impossible or off the table, or the zones' count."""
    first_bad = len(star.mass)
    for i in tg.parallel(len(star.mass)):
        density, energy = 1 / star.volume[i], star.energy[i]
        state = model.eos.at_energy(density, energy, star.ye[i], star.temperature[i])
        h = 1 + model.relativity * (energy + state.pressure / density)
        star.pressure[i], star.temperature[i] = state.pressure, state.temperature
        star.sound[i] = math.sqrt(max(state.sound_squared, 0.0) / h)
        if not (
            state.is_inside and density > 0 and math.isfinite(density * energy * star.sound[i])
        ):
            first_bad = min(first_bad, i)
    return first_bad


def shock_jump(radius: Array, velocity: Array) -> Array:
    """How fast each zone's faces close, beyond what the smooth flow around it explains.

    This is Christensen's limiter. It leaves nothing in a homologous collapse, which stays cold.
    """
    slope = np.diff(velocity) / np.diff(radius)
    inner, outer = np.append(slope[0], slope[:-1]), np.append(slope[1:], slope[-1])
    smooth = np.minimum(np.maximum((inner + outer) / 2, 2 * np.maximum(inner, outer)), 0)
    return np.maximum(smooth - slope, 0) * np.diff(radius)


def find_forces(star: Star, radiation: Radiation, model: Model, jump: Array) -> None:
    r, h, trapped = star.radius[1:], enthalpy(star, model), radiation.trapped(star)
    viscosity = h / star.volume * jump * (QUADRATIC * jump + LINEAR * star.sound)
    star.stress[:] = star.pressure + viscosity
    stress = np.append(star.stress + trapped / (3 * star.volume), model.outside)
    inertia = star.mass * (h + model.relativity * (viscosity * star.volume + 4 / 3 * trapped))
    area = 4 * math.pi * r**2
    force = -area * np.diff(stress) + on_faces(star.mass) * radiation.force[1:]
    star.push[1:] = force / on_faces(inertia)

    # Only this differencing of α′ conserves momentum in a relativistic shock. The surface's
    # clocks are set by a distant observer's.
    gradient, half = (
        np.append(0.0, model.relativity * star.push[1:] / area),
        star.mass * star.volume / 2,
    )
    rise = np.append(1.0, np.cumprod((1 + half * gradient[:-1]) / (1 - half * gradient[1:])))
    surface = 1 - 2 * GRAVITY * model.relativity * star.enclosed[-1] / star.radius[-1]
    star.lapse[:] = surface / star.gamma[-1] * rise / rise[-1]

    pressure = between(stress) + on_faces(radiation.free_pressure / star.volume)
    pull = GRAVITY * (star.enclosed[1:] / r**2 + model.relativity * 4 * math.pi * r * pressure)
    star.acceleration[1:] = star.lapse[1:] * (star.gamma[1:] * star.push[1:] - pull)


def compactness(star: Star) -> Array:
    """2Gm/rc², at every face but the first. Newton's equations too mean nothing as it nears 1."""
    return 2 * GRAVITY / LIGHT_SPEED**2 * star.enclosed[1:] / star.radius[1:]


def longest_step(star: Star) -> float:
    """At a Courant number of 1."""
    width, closing = np.diff(star.radius) / between(star.gamma), np.abs(np.diff(star.velocity))
    signal = (star.sound + 4 * QUADRATIC * closing / between(star.gamma)) / width
    fall = np.sqrt(GRAVITY * star.enclosed[1:] / star.radius[1:] ** 3)
    return 1 / float(np.max(between(star.lapse) * np.maximum(signal, fall / STRAIN)))


def move(
    star: Star, radiation: Radiation, model: Model, start: Star, dt: float, mean_velocity: Array
) -> None:
    """Takes the faces on from where they were at the start of the step, and the zones with them."""
    star.radius[:] = start.radius + dt * star.lapse * mean_velocity
    weigh(star, model)
    if dt > 0:
        star.volume[:] = np.diff(sphere(star.radius)) / (star.mass * between(star.gamma))
        star.energy[:] = start.energy - star.stress * (star.volume - start.volume)
    add_up_mass(star, radiation, model)


class Progress(NamedTuple):
    elapsed: float
    steps: int
    first_bad: int  # as `find_pressure` gives it


@tg.kernel
def advance(
    star: Star, radiation: Radiation, model: Model, duration: float, courant: float, densest: float
) -> Progress:
    """Takes explicit steps, each with the forces at its middle.

    It stops early at a bad zone, at a black hole, or when the central density passes `densest`.
    The first step and the last have no length: they only find what follows from the state.
    """
    t, dt, steps, first_bad, is_last, is_over = 0.0, 0.0, 0, 0, False, False
    while not is_over:
        start = star._replace(
            radius=star.radius.copy(),
            velocity=star.velocity.copy(),
            volume=star.volume.copy(),
            energy=star.energy.copy(),
        )
        star.velocity[:] = start.velocity + dt / 2 * star.acceleration
        move(star, radiation, model, start, dt / 2, start.velocity)
        first_bad = find_pressure(star, model)
        find_forces(star, radiation, model, shock_jump(star.radius, start.velocity))

        is_over = is_last or first_bad < len(star.mass)
        if not is_over:
            star.velocity[:] = start.velocity + dt * star.acceleration
            move(star, radiation, model, start, dt, (start.velocity + star.velocity) / 2)
        t, steps = duration if dt == duration - t else t + dt, steps + int(dt > 0)
        must_stop = star.volume[0] * densest < 1 or np.max(compactness(star)) > HORIZON
        is_last = t == duration or (t > 0 and bool(must_stop))
        dt = 0.0 if is_last else min(courant * longest_step(star), duration - t)
    return Progress(t, steps, first_bad)


def no_radiation(zones: int, zeros: Any = tg.zeros) -> Radiation:
    return Radiation(*(zeros(zones + (name in FACES)) for name in Radiation._fields))


def make_star(model: Model, radius: Array, velocity: Array, density: Array, **zones: Array) -> Star:
    """From NumPy arrays. `zones` has the energy, and may have Yₑ and a guess at the temperature."""
    count, nothing = len(density), no_radiation(len(density), np.zeros)
    blank = Star(*(np.zeros(count + (name in FACES)) for name in Star._fields))
    star = blank._replace(radius=radius, velocity=velocity, volume=1 / density, **zones)
    star.gamma[:] = 1
    with np.errstate(invalid="ignore"):
        for _ in range(60):  # the rest mass depends on the curvature that it causes
            star.mass[:] = density * np.diff(sphere(radius)) / between(star.gamma)
            add_up_mass(star, nothing, model)
            weigh(star, model)
    if not compactness(star).max() < HORIZON:
        raise ValueError("the star starts inside its own horizon: are its units right?")
    return Star(*(tg.array(each, np.float64) for each in star))


def on_host(record: Record, *names: str) -> Record:
    """With NumPy's copies of the named arrays, or of all."""
    copies = {name: np.array(getattr(record, name).numpy()) for name in names or record._fields}
    return record._replace(**copies)
