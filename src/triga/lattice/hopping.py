"""Wilson's hopping term, from the sites of one parity to those of the other:

    Hψ(x) = Σ_μ (1 − γ_μ) U_μ(x) ψ(x + μ) + (1 + γ_μ) U_μ(x − μ)† ψ(x − μ)

A field is stored by *lines*: the sites of one parity at one point of space, at every other time.
A line holds each real component for all its sites in turn, so neighbouring items read neighbouring
numbers: one vector on a CPU, and one transaction on a GPU. A neighbour in space is the same place
in another line, which a table names. A neighbour in time is in the same line.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

import triga as tg
from triga.lattice.links import TIME, Reverse, Site, link, shifted
from triga.lattice.su3 import GAMMA, Array, Matrix, dagger, from_two_rows

Half: TypeAlias = Any  # of a spinor: [2 spins, 3 colours]
Spinor: TypeAlias = tuple[Half, Half]

AHEAD, BEHIND = 0, 1
UPPER, LOWER = 0, 1
SPINOR = 2, 2, 3  # halves, spins and colours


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


def parts(line: Array, shape: tuple[int, ...], layout: Layout) -> Array:
    """A view of a line as `[*shape, real or imaginary, k]`."""
    size = 2 * layout.sites
    for length in shape:
        size *= length
    return line[:size].reshape(*shape, 2, layout.sites)


def links_of(line: Array, layout: Layout) -> Array:
    return parts(line, (4, 2, layout.link_rows, 3), layout)


def load(place: Array, k: int) -> Array:
    return place[..., 0, k] + 1j * place[..., 1, k]


def store(place: Array, k: int, values: Array) -> None:
    place[..., 0, k], place[..., 1, k] = values.real, values.imag


def load_link(place: Array, k: int) -> Matrix:
    rows = load(place, k)
    return rows if len(rows) == 3 else from_two_rows(rows)


def load_spinor(line: Array, k: int, swap: int, layout: Layout) -> Spinor:
    """Times γ₅, if `swap` is 1."""
    halves = parts(line, SPINOR, layout)
    return load(halves[swap], k), load(halves[1 - swap], k)


def neighbour(psi: Array, halo: Array, line: int, k: int, swap: int, layout: Layout) -> Spinor:
    if halo is not None and line >= len(psi):
        return load_spinor(halo[line - len(psi)], k, swap, layout)
    return load_spinor(psi[line], k, swap, layout)


def hop_in_space(u: Matrix, psi: Spinor, mu: int, sign: int) -> Spinor:
    """(1 + sign γ_μ) U ψ. That has rank two in spin, so only half a spinor meets the link."""
    corner = sign * GAMMA[mu, :2, 2:].astype(u.dtype)
    moved = (psi[UPPER] + corner @ psi[LOWER]) @ u.T
    return moved, dagger(corner) @ moved


def neighbours_in_time(line: Array, k: int, start: int, swap: int, layout: Layout) -> Any:
    """The halves that 1 ∓ γ_t keep: the lower from ahead, and the upper from behind."""
    halves, k = parts(line, SPINOR, layout), k + start
    upper, lower = halves[swap], halves[1 - swap]
    ahead = load(lower, k) if k < layout.sites else load(lower, 0)
    behind = load(upper, k - 1) if k > 0 else load(upper, layout.sites - 1)
    return ahead, behind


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
        links, start = links_of(stencil.links[line], layout), int(stencil.starts[line])
        near, weights = stencil.neighbours[line].copy(), factor * stencil.weights[line]
        ahead, behind = neighbours_in_time(psi[line], k, start, swap, layout)
        upper = lower = np.zeros_like(ahead)
        if keep != 0:
            upper, lower = load_spinor(source[line], k, swap, layout)

        to_ahead, to_behind = 2 * factor * stencil.time_weights[start, :, k]
        lower = keep * lower + to_ahead * (ahead @ load_link(links[TIME, AHEAD], k).T)
        upper = keep * upper + to_behind * (behind @ load_link(links[TIME, BEHIND], k).T)

        for mu in (0, 1, 2):
            for side, sign in ((AHEAD, -1), (BEHIND, 1)):
                there = neighbour(psi, halo, near[mu, side], k, swap, layout)
                to_upper, to_lower = hop_in_space(load_link(links[mu, side], k), there, mu, sign)
                upper = upper + weights[mu, side] * to_upper
                lower = lower + weights[mu, side] * to_lower

        result = parts(out[line], SPINOR, layout)
        store(result[swap], k, upper)
        store(result[1 - swap], k, lower)


@tg.kernel
def collect(halo: Array, psi: Array, lines: Array) -> None:
    """Copies out the lines that another rank needs."""
    for n, i in tg.parallel(*halo.shape):
        halo[n, i] = psi[lines[n], i]


def site_at(places: Array, starts: Array, parity: int, line: int, k: int) -> Site:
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
        site, rows = site_at(places, starts, parity, line, k), layout.link_rows
        pair = ahead(link(u, mu, site)), behind(link(u, mu, shifted(u, site, mu, -1)))
        for side in (AHEAD, BEHIND):
            store(links_of(packed[parity, line], layout)[mu, side], k, pair[side][:rows])


@tg.kernel
def pack_spinors(packed: Array, psi: Array, places: Array, starts: Array) -> None:
    """From `psi[colour, spin, x, y, z, t]` to `packed[parity, line, spin, colour, part, k]`."""
    for line, parity, spin, k in tg.parallel(len(places), 2, 4, packed.shape[-1]):
        store(
            packed[parity, line, spin], k, psi[:, spin, *site_at(places, starts, parity, line, k)]
        )


@tg.kernel
def unpack_spinors(psi: Array, packed: Array, places: Array, starts: Array) -> None:
    for line, parity, spin, k in tg.parallel(len(places), 2, 4, packed.shape[-1]):
        psi[:, spin, *site_at(places, starts, parity, line, k)] = load(
            packed[parity, line, spin], k
        )
