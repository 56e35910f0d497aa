"""Wilson's hopping term, from the sites of one parity to those of the other:

    Hψ(x) = Σ_μ (1 − γ_μ) U_μ(x) ψ(x + μ) + (1 + γ_μ) U_μ(x − μ)† ψ(x − μ)

A field is stored by *lines*: the sites of one parity at one point of space, at every other time.
A line holds each real component for all its sites in turn, so neighbouring items read neighbouring
numbers: one vector on a CPU, and one transaction on a GPU. A neighbour in space is the same place
in another line, which a table names. A neighbour in time is in the same line.
"""

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np

import triga as tg
from triga.lattice.links import TIME, Reverse, Site, link, shifted
from triga.lattice.su3 import GAMMA, Array, Matrix, from_two_rows

Half: TypeAlias = Any  # of a spinor: [2 spins, 3 colours]
Spinor: TypeAlias = tuple[Half, Half]

AHEAD, BEHIND = 0, 1
UPPER, LOWER = 0, 1


class Layout(NamedTuple):
    """What is compiled into the kernels."""

    sites: int  # in a line
    link_rows: int  # that are stored: 3, or 2


class Stencil(NamedTuple):
    """All that the sites of one parity know of their surroundings."""

    links: Array  # [line, ...]: for each mu and side; those behind are stored already reversed
    neighbours: Array  # [line, mu, side]; numbers past the last line are in the halo
    starts: Array  # [line]: the time of its first site, 0 or 1
    weights: Array  # [line, mu, side]: boundary phases, and 1 elsewhere
    time_weights: Array  # [start, side, k]: the same, with the chemical potential
    swap: Array  # (): 1 to apply γ₅ H γ₅, by swapping the halves of each spinor


def site_of(line: Array, k: int, shape: tuple[int, ...], layout: Layout) -> Array:
    """A view of a line's `k`th site, as `[*shape, real or imaginary]`."""
    size = math.prod(shape) * 2 * layout.sites
    return line[:size].reshape(*shape, 2, layout.sites)[..., k]


def links_at(line: Array, k: int, layout: Layout) -> Array:
    return site_of(line, k, (4, 2, layout.link_rows, 3), layout)


def spinor_at(line: Array, k: int, swap: int, layout: Layout) -> tuple[Array, Array]:
    """Views of the upper and lower halves of ψ, or of γ₅ψ if `swap` is 1."""
    halves = site_of(line, k, (2, 2, 3), layout)
    return halves[swap], halves[1 - swap]


def load(place: Array) -> Array:
    return place[..., 0] + 1j * place[..., 1]


def store(place: Array, values: Array) -> None:
    place[..., 0], place[..., 1] = values.real, values.imag


def load_link(place: Array) -> Matrix:
    return load(place) if len(place) == 3 else from_two_rows(load(place))


def load_in_time(line: Array, k: int, swap: int, layout: Layout) -> tuple[Half, Half]:
    """The lower half of site `k`, and the upper half of the one before. Time wraps."""

    def half(which: int, k: int) -> Half:
        return load(spinor_at(line, k, swap, layout)[which])

    ahead = half(LOWER, k) if k < layout.sites else half(LOWER, 0)
    behind = half(UPPER, k - 1) if k > 0 else half(UPPER, layout.sites - 1)
    return ahead, behind


def load_in_space(psi: Array, halo: Array, line: int, k: int, swap: int, layout: Layout) -> Spinor:
    if halo is not None and line >= len(psi):
        upper, lower = spinor_at(halo[line - len(psi)], k, swap, layout)
        return load(upper), load(lower)
    upper, lower = spinor_at(psi[line], k, swap, layout)
    return load(upper), load(lower)


def add_hop(total: Spinor, weight: complex, gamma: Array, u: Matrix, psi: Spinor) -> None:
    """Adds weight (1 + γ) U ψ, for a γ of space. That has rank two, so U meets only two spins."""
    corner = gamma[:2, 2:].astype(u.dtype)
    upper, lower = total
    for spin in (0, 1):
        moved = u @ (psi[UPPER][spin] + corner[spin] @ psi[LOWER])
        upper[spin] += weight * moved
        lower += weight * np.outer(corner[spin].conj(), moved)


# Products with γ's zeros fold away only under `fast_math`. The tables are ours, and need no checks.
@tg.kernel(fast_math=True, checked=False, group_size=128)
def hop(
    out: Array,
    keep: float,
    source: Array,
    factor: float,
    psi: Array,
    halo: Array,
    stencil: Stencil,
    lines: tuple[int, int],
    layout: tg.Const[Layout],
) -> None:
    """out = keep source + factor H ψ, on a range of lines."""
    swap = int(stencil.swap[()]) % 2
    for line, k in tg.parallel(range(*lines), layout.sites):
        links, start = links_at(stencil.links[line], k, layout), int(stencil.starts[line])
        near, weights = stencil.neighbours[line].copy(), factor * stencil.weights[line]
        ahead, behind = load_in_time(psi[line], k + start, swap, layout)
        upper = lower = np.zeros_like(ahead)
        if keep != 0:
            upper, lower = load_in_space(source, None, line, k, swap, layout)

        # 1 − γ_t is twice the lower half, and 1 + γ_t twice the upper.
        forth, back = 2 * factor * stencil.time_weights[start, :, k]
        lower = keep * lower + forth * (ahead @ load_link(links[TIME, AHEAD]).T)
        upper = keep * upper + back * (behind @ load_link(links[TIME, BEHIND]).T)

        for mu in (0, 1, 2):
            for side, gamma in ((AHEAD, -GAMMA[mu]), (BEHIND, GAMMA[mu])):
                u = load_link(links[mu, side])
                there = load_in_space(psi, halo, near[mu, side], k, swap, layout)
                add_hop((upper, lower), weights[mu, side], gamma, u, there)

        result = spinor_at(out[line], k, swap, layout)
        store(result[UPPER], upper)
        store(result[LOWER], lower)


@tg.kernel
def collect(halo: Array, psi: Array, lines: Array) -> None:
    """Copies out the lines that another rank needs."""
    for n, i in tg.parallel(*halo.shape):
        halo[n, i] = psi[lines[n], i]


def coordinates(places: Array, starts: Array, parity: int, line: int, k: int) -> Site:
    return places[line, 0], places[line, 1], places[line, 2], 2 * k + starts[parity, line]


@tg.kernel
def pack_links(
    packed: Array,
    u: Array,
    places: Array,
    starts: Array,
    ahead: tg.Const[Reverse],
    behind: tg.Const[Reverse],
    layout: tg.Const[Layout],
) -> None:
    for line, parity, mu, k in tg.parallel(len(places), 2, 4, layout.sites):
        site, rows = coordinates(places, starts, parity, line, k), layout.link_rows
        pair = ahead(link(u, mu, site)), behind(link(u, mu, shifted(u, site, mu, -1)))
        for side in (AHEAD, BEHIND):
            store(links_at(packed[parity, line], k, layout)[mu, side], pair[side][:rows])


@tg.kernel
def pack_spinors(packed: Array, psi: Array, places: Array, starts: Array) -> None:
    """From `psi[colour, spin, x, y, z, t]` to `packed[parity, line, spin, colour, part, k]`."""
    for line, parity, spin, k in tg.parallel(len(places), 2, 4, packed.shape[-1]):
        site = coordinates(places, starts, parity, line, k)
        store(packed[parity, line, spin, :, :, k], psi[:, spin, *site])


@tg.kernel
def unpack_spinors(psi: Array, packed: Array, places: Array, starts: Array) -> None:
    for line, parity, spin, k in tg.parallel(len(places), 2, 4, packed.shape[-1]):
        site = coordinates(places, starts, parity, line, k)
        psi[:, spin, *site] = load(packed[parity, line, spin, :, :, k])
