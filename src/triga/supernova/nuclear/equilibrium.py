"""Finds the least free energy of `liquid_drop`, at each point of a table.

Newton's method needs a good start, so each point takes the solution of its neighbour. Drops are
followed from cold matter upwards, until they evaporate. Uniform matter is followed from hot matter
downwards, for as long as it has the lower free energy.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from triga.supernova.nuclear import liquid_drop
from triga.supernova.nuclear.liquid_drop import BINDING, SATURATION, Pair, Phase, Values

Unknowns = Any  # stacked, as a `Pair` is
TOLERANCE, MOST_ITERATIONS = 1e-10, 40
FEWEST_DROPS = 1e-10  # by mass
NO_NUCLEI = 0.0, 1.0, 0.5


class Baryons(NamedTuple):
    """The free energy and the entropy are those of one baryon, and the fractions are by mass."""

    free_energy: Any
    pressure: Any
    entropy: Any
    mu_n: Any
    mu_p: Any
    neutrons: Any
    protons: Any
    alphas: Any
    nuclei: Any
    mass_number: Any
    charge: Any


def baryons(
    total: Pair, outside: Phase, rest: Values, pressure: Values, entropy: Values, nuclei: Any
) -> Baryons:
    """The vapour takes the part `rest` of space, and `nuclei` are the last three fields.

    Found from the pressure, the free energy errs only by the square of the equations' misfit.
    """
    n, (mu_n, mu_p) = sum(total), outside.mu
    neutrons, protons = rest * (outside.density - 2 * outside.alphas) / n
    free_energy = sum(outside.mu * total) - pressure
    alphas = 4 * rest * outside.alphas / n
    return Baryons(
        free_energy / n, pressure, entropy / n, mu_n, mu_p, neutrons, protons, alphas, *nuclei
    )


def uniform(kinetic: Unknowns, total: Pair, temperature: float) -> tuple[Unknowns, Baryons]:
    """The misfit of the equations, and the matter if that is zero."""
    gas = liquid_drop.vapour(kinetic, temperature)
    found = baryons(total, gas, 1.0, gas.pressure, gas.entropy, NO_NUCLEI)
    return np.log(gas.density / total), found


def mixed(unknowns: Unknowns, total: Pair, temperature: float) -> tuple[Unknowns, Baryons]:
    """The same, for the kinetic potentials outside and inside, and the logit of the filling."""
    gas = liquid_drop.vapour(unknowns[:2], temperature)
    liquid = liquid_drop.nucleons(unknowns[2:4], temperature)
    filling, rest = 1 / (1 + np.exp(-unknowns[4])), 1 / (1 + np.exp(unknowns[4]))
    drops = liquid_drop.drops(liquid.density, filling, rest, temperature)

    counted = rest * gas.density + filling * liquid.density
    exchange = liquid.mu + drops.by_density / filling - gas.mu
    growth = liquid.free_energy - sum(gas.mu * liquid.density) + gas.pressure + drops.by_filling

    free_energy = rest * gas.free_energy + filling * liquid.free_energy + drops.free_energy
    entropy = rest * gas.entropy + filling * liquid.entropy + drops.entropy
    inside = sum(liquid.density)
    size = drops.mass_number
    nuclei = filling * inside / sum(total), size, size * liquid.density[1] / inside
    found = baryons(total, gas, rest, sum(gas.mu * counted) - free_energy, entropy, nuclei)
    return np.array([*np.log(counted / total), *exchange, growth / inside]), found


def newton(
    equations: Callable[..., Any], unknowns: Unknowns, total: Pair, temperature: float
) -> tuple[Unknowns, Values]:
    """Gives the solution at each point, and `Baryons` as a stack. Where it fails, those are NaN."""
    unknowns, (size, points) = unknowns.copy(), unknowns.shape
    matter, left = np.full((len(Baryons._fields), points), np.nan), np.arange(points)
    scale = np.array([temperature] * 4 + [1.0])[:size, None]
    for _ in range(MOST_ITERATIONS):
        x = unknowns[:, left]
        misfit, found = equations(x, total[:, left], temperature)
        matter[:, left] = np.broadcast_arrays(*found)
        worst = np.abs(misfit).max(axis=0)
        matter[:, left[~(worst <= TOLERANCE)]] = np.nan
        goes_on = (worst > TOLERANCE) & np.isfinite(worst)
        left, x, misfit = left[goes_on], x[:, goes_on], misfit[:, goes_on]
        if not len(left):
            break
        nudges = 1e-7 * np.diagflat(scale)[:, :, None]
        nudged, _ = equations(x[:, None] + nudges, total[:, None, left], temperature)
        jacobians = np.moveaxis((nudged - misfit[:, None]) / (1e-7 * scale), -1, 0)
        # In cold matter one equation can repeat another to rounding, as if there were only alphas.
        step = -np.linalg.solve(jacobians + 1e-10 * np.eye(size), misfit.T[..., None])[..., 0].T
        stride = np.abs(step) / (scale + 0.2 * np.abs(x))
        unknowns[:, left] = x + step / np.maximum(stride.max(axis=0), 1)
    return unknowns, matter


def kinetic_potential(density: Pair, temperature: float) -> Pair:
    """Roughly that of free nucleons, for a start."""
    crowding = density / (2 * liquid_drop.quantum_density(temperature))
    return temperature * (np.log(crowding / (1 + crowding)) + 1.209 * crowding ** (2 / 3))


def cold_drops(total: Pair, temperature: float) -> Unknowns:
    """A start: drops at saturation, and outside them the nucleons that they cannot bind."""
    x = np.clip(total[1] / sum(total), 0.35, 0.5)
    inside = SATURATION * np.array([1 - x, x])
    filling = np.min(total / inside, axis=0)
    outside = total - filling * inside
    gas = np.where(outside > 1e-3 * sum(total), kinetic_potential(outside, temperature), -BINDING)
    return np.array([*gas, *kinetic_potential(inside, temperature), np.log(filling)])


def follow(
    equations: Callable[..., Any],
    unknowns: Unknowns,
    total: Pair,
    temperatures: Values,
    out: Values,
) -> None:
    """Solves for each temperature in turn, and fills `out[t]` where that lowers the free energy.

    A point is given up as soon as it does not, or has no solution.
    """
    left, trend, last = np.arange(total.shape[1]), 0 * unknowns, temperatures[0]
    for temperature, row in zip(temperatures, out, strict=True):
        step, last = temperature - last, temperature
        solved, matter = newton(equations, unknowns + step * trend, total[:, left], temperature)
        is_lower = matter[0] <= row[0, left] + 1e-7
        row[:, left[is_lower]] = matter[:, is_lower]
        nuclei = Baryons(*matter).nuclei
        goes_on = is_lower & ((nuclei == 0) | (nuclei > FEWEST_DROPS))
        trend = (solved - unknowns) / step if step else trend
        left, unknowns, trend = left[goes_on], solved[:, goes_on], trend[:, goes_on]


@np.errstate(all="ignore")  # a wild step ends in NaN, which only marks its point as unsolved
def solve(densities: Values, temperatures: Values, fractions: Values) -> Baryons:
    """Each quantity as `[y, t, i]`. The axes must increase, in small steps and from cold matter."""
    total = np.array([np.outer(densities, 1 - fractions), np.outer(densities, fractions)])
    coldest, starts = temperatures[0], []
    unknowns = cold_drops(total[:, 0], coldest)
    for i in np.flatnonzero(densities < SATURATION):
        unknowns, _ = newton(mixed, unknowns, total[:, i], coldest)
        starts.append(unknowns)

    total = total.reshape(2, -1)
    out = np.full((len(temperatures), len(Baryons._fields), total.shape[1]), np.inf)
    below = np.hstack(starts)
    follow(mixed, below, total[:, : below.shape[1]], temperatures, out)
    follow(
        uniform, kinetic_potential(total, temperatures[-1]), total, temperatures[::-1], out[::-1]
    )
    return Baryons(*out.reshape(*out.shape[:2], len(densities), -1).transpose(1, 3, 0, 2))
