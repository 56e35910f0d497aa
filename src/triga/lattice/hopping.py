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


def load_link(stencil: Stencil, line: int, mu: int, side: int, k: int, layout: Layout) -> Matrix:
    rows = load(links_of(stencil.links[line], layout)[mu, side], k)
    return rows if layout.link_rows == 3 else from_two_rows(rows)


def load_spinor(line: Array, k: int, swap: int, layout: Layout) -> tuple[Half, Half]:
    """Times γ₅, if `swap` is 1."""
    halves = parts(line, SPINOR, layout)
    return load(halves[swap], k), load(halves[1 - swap], k)


def neighbour(psi: Array, halo: Array, line: int, k: int, swap: int, layout: Layout) -> Any:
    if halo is not None and line >= len(psi):
        return load_spinor(halo[line - len(psi)], k, swap, layout)
    return load_spinor(psi[line], k, swap, layout)


def hop_in_space(u: Matrix, upper: Half, lower: Half, mu: int, sign: int) -> tuple[Half, Half]:
    """(1 + sign γ_μ) U ψ. That has rank two in spin, so only half a spinor meets the link."""
    corner = sign * GAMMA[mu, :2, 2:].astype(u.dtype)
    moved = (upper + corner @ lower) @ u.T
    return moved, dagger(corner) @ moved


def hop_in_time(u: Matrix, half: Array, k: int, side: int, layout: Layout) -> Half:
    """(1 ∓ γ_t) U ψ is twice one half of U ψ. Time wraps at the ends of the line."""
    if side == AHEAD:
        there = load(half, k) if k < layout.sites else load(half, 0)
    else:
        there = load(half, k - 1) if k > 0 else load(half, layout.sites - 1)
    return there @ u.T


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
        upper = lower = np.zeros((2, 3), np.result_type(out.dtype, np.complex64))
        if keep != 0:
            upper, lower = [keep * half for half in load_spinor(source[line], k, swap, layout)]

        near, weights = stencil.neighbours[line].copy(), factor * stencil.weights[line]
        for mu in (0, 1, 2):
            for side, sign in ((AHEAD, -1), (BEHIND, 1)):
                there = neighbour(psi, halo, near[mu, side], k, swap, layout)
                u = load_link(stencil, line, mu, side, k, layout)
                to_upper, to_lower = hop_in_space(u, there[UPPER], there[LOWER], mu, sign)
                weight = weights[mu, side]
                upper, lower = upper + weight * to_upper, lower + weight * to_lower

        start, halves = int(stencil.starts[line]), parts(psi[line], SPINOR, layout)
        u = load_link(stencil, line, TIME, AHEAD, k, layout)
        weight = 2 * factor * stencil.time_weights[start, AHEAD, k]
        lower = lower + weight * hop_in_time(u, halves[1 - swap], k + start, AHEAD, layout)
        u = load_link(stencil, line, TIME, BEHIND, k, layout)
        weight = 2 * factor * stencil.time_weights[start, BEHIND, k]
        upper = upper + weight * hop_in_time(u, halves[swap], k + start, BEHIND, layout)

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
