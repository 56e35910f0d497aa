"""The energy and the leptons that neutrinos and matter trade in an implicit step.

The opacities are those of the step's start, but the equilibrium that they drive towards follows the
temperature and Yₑ at its end. Those two are unknowns of Newton's method. They meet only the bins of
their own zone, so they are eliminated from its block, which keeps its size.

The matter then takes just the energy and leptons that the neutrinos' streaming leaves unexplained.
So both are conserved to rounding, however loose Newton's tolerance is.

Arrays of the transport have ghosts: zone i of the star is their row i + 1.
"""

import math
from typing import Any, NamedTuple

import numpy as np

import triga as tg
from triga.linalg.tridiagonal.kernels import Array
from triga.supernova.hydro import Star
from triga.transport import kernels
from triga.transport.kernels import Equations, Feedback, Medium, Stride
from triga.transport.streaming import Mesh

NUDGE = 1e-6  # of T and Yₑ, for derivatives
LONGEST_STRIDE = 0.4  # of T and Yₑ, in one of Newton's iterations


class Exchange(NamedTuple):
    """The matter's side of Newton's method. An axis of 2 is for (T, Yₑ), or for (ε, Yₑ)."""

    content: Array  # [2, s, g]: the erg and the g of leptons in a cm³, if J is 1
    state: Array  # [zone, 2]: T and Yₑ, so far
    held: Array  # [zone, 2]: ε and Yₑ of that state
    left: Array  # [zone, 2]: ε and Yₑ that the neutrinos leave
    capacity: Array  # [zone, 2, 2]: the derivatives of `held` by `state`
    potential: Array  # [zone, 3]: of electron neutrinos, and its derivatives by `state`
    correction: Array  # [zone, 2]: of `state`, if f were to stay
    gains: Array  # [zone, s, g, 2]: the means of 1 and μ times what collisions give a bin


def lepton_sign(s: int) -> int:
    return 1 if s == 0 else -1 if s == 1 else 0


@tg.kernel
def balance(exchange: Exchange, medium: Medium, mesh: Mesh, star: Star, table: Any) -> None:
    """Makes each rate's reverse from it, by detailed balance at the matter's latest state."""
    zones, species, groups, _ = exchange.gains.shape
    for i in tg.parallel(zones):
        density, (temperature, ye) = 1 / star.volume[i], exchange.state[i]
        here = table.at_temperature(density, temperature, ye)
        exchange.held[i] = here.energy, ye
        exchange.potential[i, 0] = here.neutrino_potential
        for k in range(2):
            top = table.highest_ye if k else table.highest_temperature
            step = NUDGE * exchange.state[i, k]
            step = step if exchange.state[i, k] + step < top else -step
            near = table.at_temperature(density, temperature + (1 - k) * step, ye + k * step)
            exchange.capacity[i, :, k] = (near.energy - here.energy) / step, float(k)
            exchange.potential[i, 1 + k] = (
                near.neutrino_potential - here.neutrino_potential
            ) / step

    for i, s, g in tg.parallel(zones, species, groups):
        energy, temperature = mesh.energy[g], exchange.state[i, 0]
        excess = (energy - lepton_sign(s) * exchange.potential[i, 0]) / temperature
        medium.equilibrium[i + 1, s, g] = 1 / (math.exp(excess) + 1)
        for h in range(groups):
            boltzmann = math.exp(-(energy + mesh.energy[h]) / temperature)
            medium.production[i + 1, s, g, h] = medium.annihilation[i + 1, s, g, h] * boltzmann
        for h in range(g):
            boltzmann = math.exp((mesh.energy[h] - energy) / temperature)
            medium.exchange[i + 1, s, h, g] = medium.exchange[i + 1, s, g, h] * boltzmann


@tg.kernel
def settle_up(
    exchange: Exchange, f: Array, stride: Stride, mesh: Mesh, star: Star
) -> tuple[float, int]:
    """Finds what f leaves for the matter. Gives the most that its state is off that, and where."""
    zones, species, groups, _ = exchange.gains.shape
    for i, s, g in tg.parallel(zones, species, groups):
        number, momentum = 0.0, 0.0
        for j in range(len(mesh.mu)):
            gain = mesh.weight[j] * kernels.gain(f, stride, i + 1, s, g, j)
            number, momentum = number + gain, momentum + mesh.mu[j] * gain
        exchange.gains[i, s, g] = number, momentum

    worst, where = 0.0, 0
    for i in tg.parallel(zones):
        taken = np.zeros(2)
        for s, g in np.ndindex(species, groups):
            taken += exchange.content[:, s, g] * exchange.gains[i, s, g, 0]
        left = np.array([star.energy[i], star.ye[i]]) - exposure(stride, star, i) * taken
        exchange.left[i] = left
        scale = np.array([exchange.capacity[i, 0, 0], 1.0]) * exchange.state[i]
        off = np.abs((left - exchange.held[i]) / scale).max()
        if off > worst:
            worst, where = off, i
    return worst, where


def exposure(stride: Stride, star: Star, i: int) -> Any:
    """Turns a change in each cm³, for each cm of path, into that of a gram in the whole step."""
    return stride.frame.lapse[i + 1] * stride.c_dt * star.volume[i]


def sensitivity(
    exchange: Exchange, medium: Medium, mesh: Mesh, mean: Array, i: int, s: int, g: int
) -> tuple[Array, Array]:
    """The derivatives of the emissivity η and of the opacity χ by T and Yₑ."""
    temperature, energy, sign = exchange.state[i, 0], mesh.energy[g], lepton_sign(s)
    potential, by_temperature, by_ye = sign * exchange.potential[i]
    equilibrium = medium.equilibrium[i + 1, s, g]
    capture = medium.absorption[i + 1, s, g] * equilibrium * (1 - equilibrium) / temperature
    captures = capture * np.array([(energy - potential) / temperature + by_temperature, by_ye])

    gain, loss = 0.0, 0.0
    for h in range(len(mesh.energy)):
        same, anti = mean[i + 1, s, h], mean[i + 1, kernels.partner(s, mean.shape[1]), h]
        states, other = mesh.states[h], mesh.energy[h]
        gain += states * medium.production[i + 1, s, g, h] * (energy + other) * (1 - anti)
        gain += states * medium.exchange[i + 1, s, h, g] * max(energy - other, 0.0) * same
        loss += states * medium.exchange[i + 1, s, g, h] * max(other - energy, 0.0) * (1 - same)
    thermal = np.array([1 / temperature**2, 0.0])
    return captures + gain * thermal, loss * thermal - captures


@tg.kernel
def eliminate(
    feedback: Feedback,
    exchange: Exchange,
    equations: Equations,
    f: Array,
    mean: Array,
    stride: Stride,
    medium: Medium,
    mesh: Mesh,
    star: Star,
) -> None:
    """Solves the matter's two equations for its two unknowns, in terms of those of the bins."""
    zones, species, groups, _ = exchange.gains.shape
    angles, content = len(mesh.mu), exchange.content
    collisions = np.empty((zones, species, groups, 3))  # their mean, and its derivatives
    for i, s, g in tg.parallel(zones, species, groups):
        eta, chi = kernels.emissivity_and_opacity(medium, mesh, mean, i + 1, s, g)
        eta_slope, chi_slope = sensitivity(exchange, medium, mesh, mean, i, s, g)
        collisions[i, s, g, 0] = eta - (eta + chi) * mean[i + 1, s, g]
        collisions[i, s, g, 1:] = eta_slope - (eta_slope + chi_slope) * mean[i + 1, s, g]
        for j in range(angles):
            slope = eta_slope - (eta_slope + chi_slope) * f[i + 1, s, g, j]
            feedback.effect[i + 1, :, s, g, j] = slope

    inverse = np.empty((zones, 2, 2))
    for i in tg.parallel(zones):
        taken = np.zeros((2, 3))
        for s, g in np.ndindex(species, groups):
            taken += exposure(stride, star, i) * np.outer(content[:, s, g], collisions[i, s, g])
        (a, b), (c, d) = exchange.capacity[i] + taken[:, 1:]
        inverse[i] = np.array([[d, -b], [-c, a]]) / (a * d - b * c)
        misfit = np.array([star.energy[i], star.ye[i]]) - taken[:, 0] - exchange.held[i]
        exchange.correction[i] = inverse[i] @ misfit

    for i, t, h in tg.parallel(zones, species, groups):
        drawn = -content[:, t, h] * equations.opacity[i + 1, t, h, 0]
        for s, g in np.ndindex(species, groups):
            here = mean[i + 1, s, g]
            drawn += content[:, s, g] * kernels.response(medium, mesh, here, i + 1, s, g, t, h)
        feedback.cause[i + 1, :, t, h] = -exposure(stride, star, i) * (inverse[i] @ drawn)
        for j in range(angles):
            change = feedback.effect[i + 1, :, t, h, j] @ exchange.correction[i]
            equations.right_side[i + 1, t, h, j] += equations.scale[i + 1, t, h, j] * change


@tg.kernel
def correct(exchange: Exchange, feedback: Feedback, mean_change: Array, table: Any) -> None:
    """Takes T and Yₑ along with a change in J, within the table."""
    zones, species, groups, _ = exchange.gains.shape
    for i, k in tg.parallel(zones, 2):
        now, change = exchange.state[i, k], exchange.correction[i, k]
        for s, g in np.ndindex(species, groups):
            change += feedback.cause[i + 1, k, s, g] * mean_change[i + 1, s, g]
        new = now + min(max(change, -LONGEST_STRIDE * now), LONGEST_STRIDE * now)
        lowest = table.lowest_ye if k else table.lowest_temperature
        highest = table.highest_ye if k else table.highest_temperature
        exchange.state[i, k] = min(max(new, lowest), highest)
