"""One step of complex Langevin dynamics, for links in SL(3,C):

    U ← exp(i (ε K + √(2ε) η)) U

K = Σ λₐ Kₐ is the drift, with Kₐ = −∂ₐS, and η is Hermitian noise. Since Σ λₐ tr(λₐ X) is twice the
traceless part of X, no Gell-Mann matrix appears. The noise depends on the seed, the step and the
link's place in the whole lattice, and so not on the ranks or the devices.
"""

import math
from typing import Any, NamedTuple

import numpy as np

import triga as tg
from triga.lattice.geometry import Block
from triga.lattice.links import (
    TIME,
    Site,
    link,
    plaquette,
    position,
    shifted,
    site_number,
    sites,
)
from triga.lattice.su3 import (
    GAMMA,
    Array,
    Matrix,
    dagger,
    exponential,
    gaussian,
    inverse,
    squared_norm,
    traceless,
)

# What each step measures. Those from PLAQUETTE on are this rank's share of a sum over sites.
QUANTITIES = (
    *("step", "largest_drift", "plaquette", "polyakov_loop", "inverse_polyakov_loop"),
    *("unitarity_norm", "condensate", "density"),
)
STEP, LARGEST_DRIFT, PLAQUETTE, LOOP, INVERSE_LOOP, UNITARITY, CONDENSATE, DENSITY = range(8)

# The histogram of |K| has bins of equal ratio.
BINS_PER_OCTAVE, LOWEST_OCTAVE, BINS = 16, -4, 320


class Log(NamedTuple):
    """The part of a run's record that is still on the device."""

    steps: Array  # (): how many have been taken
    largest: Array  # (): |K| on any link of any rank
    now: Array  # [quantity]
    history: Array  # [step, quantity], as a ring
    counts: Array  # [t, bin]: each time has its own, so that neighbouring items do not collide


def moved(u: Matrix, drift: Matrix, noise: Matrix, epsilon: float) -> Matrix:
    return exponential(1j * (epsilon * drift + math.sqrt(2 * epsilon) * noise)) @ u


def lower_plaquette(u: Array, mu: int, nu: int, site: Site) -> Matrix:
    below = shifted(u, site, nu, -1)
    other_way = link(u, mu, below) @ link(u, nu, shifted(u, below, mu))
    return link(u, mu, site) @ inverse(other_way) @ link(u, nu, below)


@tg.kernel(group_size=128)
def gauge_drift(drift: Array, log: Log, u: Array, block: Block, beta: float) -> None:
    """Of S = −(β/6) Σ tr(P + P⁻¹), from the link times each of its six staples."""
    traces = 0j
    for mu, x, y, z, t in tg.parallel(4, *sites(block)):
        site, total = (x, y, z, t), np.zeros((3, 3), np.complex128)
        for nu in range(len(u)):
            if nu != mu:
                upper, lower = plaquette(u, mu, nu, site, inverse), lower_plaquette(u, mu, nu, site)
                total = total + (upper - inverse(upper)) + (lower - inverse(lower))
                traces += np.trace(upper)  # P for μν, and P⁻¹ for νμ
        drift[mu, :, :, *site] = 1j * beta / 3 * traceless(total)
    log.now[PLAQUETTE] = traces * (1 / 36)


@tg.kernel
def draw_sources(xi: Array, log: Log, block: Block, seed: int) -> None:
    """Z₄ noise, for which the mean of ξξ† is one."""
    for colour, spin, x, y, z, t in tg.parallel(3, 4, *sites(block)):
        component = 12 * site_number(block, (x, y, z, t)) + 3 * spin + colour
        quadrant = 4 * tg.random.uniform(seed, (component, log.steps[()]))
        real, imag = 1.0 if quadrant < 2 else -1.0, 1.0 if 1 <= quadrant < 3 else -1.0
        xi[colour, spin, x, y, z, t] = math.sqrt(0.5) * complex(real, imag)


class Sea(NamedTuple):
    """What the quarks' drift is made from. The fields are `[colour, spin, x, y, z, t]`."""

    xi: Array
    psi: Array  # D⁻¹ ξ
    weights: Array  # [mu, position]: the boundary phase and the chemical potential
    kappa: float
    flavours: float


@tg.kernel(group_size=128)
def add_quark_drift(drift: Array, log: Log, u: Array, sea: Sea, block: Block) -> None:
    """Of S = −N_f ln det D, with tr(D⁻¹ ∂D) estimated by ξ† ∂D ψ."""
    strength = -sea.kappa * sea.flavours
    condensate = density = 0j
    for mu, x, y, z, t in tg.parallel(4, *sites(block)):
        site = x, y, z, t
        ahead, here = shifted(u, site, mu), link(u, mu, site)
        weight = sea.weights[mu, position(block, site, mu)]
        xi, psi, gamma = sea.xi[:, :, *site], sea.psi[:, :, *site], GAMMA[mu].T
        forth = here @ (sea.psi[:, :, *ahead] @ (np.eye(4) - gamma) @ dagger(xi))
        back = psi @ (np.eye(4) + gamma) @ dagger(sea.xi[:, :, *ahead]) @ inverse(here)
        current = strength * (weight * forth - 1 / weight * back)
        drift[mu, :, :, *site] = drift[mu, :, :, *site] + 2j * traceless(current)
        if mu == TIME:
            condensate += sea.flavours * np.vdot(xi, psi)
            density += np.trace(current)
    log.now[CONDENSATE], log.now[DENSITY] = condensate, density


def drift_at(drift: Array, mu: int, site: Site, is_real: bool) -> Matrix:
    """A real action has a Hermitian drift. The rest is noise, and would only lead out of SU(3)."""
    k = link(drift, mu, site)
    return 0.5 * (k + dagger(k)) if is_real else k


def bin_of(size: float) -> Any:
    place = BINS_PER_OCTAVE * (math.log2(size) - LOWEST_OCTAVE)
    return int(min(place, BINS - 1)) if place > 0 else 0


@tg.kernel
def watch(log: Log, drift: Array, u: Array, block: Block, is_real: bool, discard: Array) -> None:
    """Finds what says whether the run can be trusted: the sizes of the drift, and of the links."""
    largest = norm = 0.0
    for mu, x, y, z, t in tg.parallel(4, *sites(block)):
        size = math.sqrt(squared_norm(drift_at(drift, mu, (x, y, z, t), is_real)) / 2)
        largest = max(largest, size)
        norm += squared_norm(link(u, mu, (x, y, z, t))) / 3 - 1
        if log.steps[()] >= discard[()]:
            tg.atomic.add(log.counts, (t, bin_of(size)), 1)
    log.largest[()], log.now[UNITARITY] = largest, norm / 4


class Stepping(NamedTuple):
    step: float
    drift_limit: float
    seed: int
    is_real: bool


@tg.kernel(group_size=128)
def move(u: Array, log: Log, drift: Array, block: Block, stepping: Stepping) -> None:
    steps, largest = log.steps[()], log.largest[()]
    epsilon = stepping.step * min(1.0, stepping.drift_limit / largest)
    for mu, x, y, z, t in tg.parallel(4, *sites(block)):
        site = x, y, z, t
        noise = gaussian(stepping.seed, 4 * site_number(block, site) + mu, steps)
        force = drift_at(drift, mu, site, stepping.is_real)
        u[mu, :, :, *site] = moved(link(u, mu, site), force, noise, epsilon)

    log.now[STEP], log.now[LARGEST_DRIFT] = epsilon, largest
    log.history[steps % len(log.history)] = log.now
    log.steps[()] = steps + 1


@tg.kernel(group_size=128)
def choose_cooling(omega: Array, u: Array, block: Block, rate: float) -> None:
    """The gauge transformation that goes down the slope of the unitarity norm."""
    for x, y, z, t in tg.parallel(*sites(block)):
        site, slope = (x, y, z, t), np.zeros((3, 3), np.complex128)
        for mu in range(len(u)):
            leaving, arriving = link(u, mu, site), link(u, mu, shifted(u, site, mu, -1))
            slope = slope + leaving @ dagger(leaving) - dagger(arriving) @ arriving
        omega[:, :, *site] = exponential(-rate * traceless(slope))


@tg.kernel(group_size=128)
def transform(u: Array, omega: Array, block: Block) -> None:
    for mu, x, y, z, t in tg.parallel(4, *sites(block)):
        site = x, y, z, t
        ahead = omega[:, :, *shifted(u, site, mu)]
        u[mu, :, :, *site] = omega[:, :, *site] @ link(u, mu, site) @ inverse(ahead)
