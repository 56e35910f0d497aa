"""Wilson's hopping term, from the sites of one parity to those of the other:

    Hψ(x) = Σ_μ (1 − γ_μ) U_μ(x) ψ(x + μ) + (1 + γ_μ) U_μ(x − μ)† ψ(x − μ)

A field is stored by *lines*: the sites of one parity at one point of space, at every other time.
A line holds each real component for all its sites in turn, so neighbouring items read neighbouring
numbers: one vector on a CPU, and one transaction on a GPU. A neighbour in space is the same place
in the next line. A neighbour in time is in the same line.

So a spinor field of one parity is `psi[x, y, z, component and k]`, with a halo along each axis that
is cut among ranks. Along time, that is one more site at each end of each component.
"""

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np

import triga as tg
from triga.lattice.geometry import Block, Four
from triga.lattice.links import TIME, Reverse, Site, link, shifted
from triga.lattice.su3 import GAMMA, Array, Matrix, from_two_rows

Half: TypeAlias = Any  # of a spinor: [2 spins, 3 colours]
Spinor: TypeAlias = tuple[Half, Half]
Point: TypeAlias = tuple[int, int, int]  # of space

AHEAD, BEHIND = 0, 1
UPPER, LOWER = 0, 1
REALS = 24  # in a spinor


class Layout(NamedTuple):
    """What is compiled into the kernels."""

    sites: int  # in a line, without its halo
    halo: Four
    link_rows: int  # that are stored: 3, or 2


class Order(NamedTuple):
    """Changes the speed, and never the numbers: a line should be reread while it is in a cache."""

    extent: Point
    band: int  # the values of y that are swept through all of x and z before the next
    brick: Point  # the lines that are taken together, and so share a GPU's group

    def counts(self) -> tuple[int, ...]:
        """The bands, the bricks in a band along each axis, and the lines in a brick."""
        (nx, ny, nz), (bx, by, bz) = self.extent, self.brick
        return ny // self.band, nx // bx, self.band // by, nz // bz, bx * by * bz

    def point(self, place: Any) -> Point:
        (band, i, j, k, line), (bx, by, bz) = place, self.brick
        x, y, z = line // (by * bz), line // bz % by, line % bz
        return i * bx + x, band * self.band + j * by + y, k * bz + z


class Stencil(NamedTuple):
    """All that the sites of one parity know of their surroundings. It has no halos."""

    links: Array  # [x, y, z, ...]: for each mu and side; those behind are stored already reversed
    start: Array  # (): the time of the first line's first site, 0 or 1
    weights: Array  # [mu, position, side]: boundary phases, and 1 elsewhere
    time_weights: Array  # [start, side, k]: the same, with the chemical potential
    swap: Array  # (): 1 to apply γ₅ H γ₅, by swapping the halves of each spinor
    order: tg.Const[Order]  # which spares a GPU a tenth of its instructions


def site_of(line: Array, k: int, shape: tuple[int, ...], length: int) -> Array:
    """A view of the `k`th site in a line of this length, as `[*shape, real or imaginary]`."""
    return line[: math.prod(shape) * 2 * length].reshape(*shape, 2, length)[..., k]


def links_at(line: Array, k: int, layout: Layout) -> Array:
    return site_of(line, k, (4, 2, layout.link_rows, 3), layout.sites)


def spinor_at(psi: Array, point: Point, k: int, swap: int, layout: Layout) -> tuple[Array, Array]:
    """Views of the upper and lower halves of ψ, or of γ₅ψ if `swap` is 1. Halos lie from −1."""
    (x, y, z), (hx, hy, hz, ht) = point, layout.halo
    halves = site_of(psi[x + hx, y + hy, z + hz], k + ht, (2, 2, 3), layout.sites + 2 * ht)
    return halves[swap], halves[1 - swap]


def by_component(psi: Array) -> Array:
    """A view as `[component, x, y, z, k]`, for a grid that has halos along time."""
    return psi.reshape(*psi.shape[:3], REALS, psi.shape[3] // REALS).transpose(3, 0, 1, 2, 4)


def load(place: Array) -> Array:
    return place[..., 0] + 1j * place[..., 1]


def store(place: Array, values: Array) -> None:
    place[..., 0], place[..., 1] = values.real, values.imag


def load_link(place: Array) -> Matrix:
    return load(place) if len(place) == 3 else from_two_rows(load(place))


def load_spinor(psi: Array, point: Point, k: int, swap: int, layout: Layout) -> Spinor:
    upper, lower = spinor_at(psi, point, k, swap, layout)
    return load(upper), load(lower)


def load_in_time(psi: Array, point: Point, k: int, swap: int, layout: Layout) -> tuple[Half, Half]:
    """The lower half of site `k`, and the upper half of the last. With no halo, time wraps."""

    def half(which: int, k: int) -> Half:
        return load(spinor_at(psi, point, k, swap, layout)[which])

    if layout.halo[TIME]:
        return half(LOWER, k), half(UPPER, k - 1)
    ahead = half(LOWER, k) if k < layout.sites else half(LOWER, 0)
    behind = half(UPPER, k - 1) if k > 0 else half(UPPER, layout.sites - 1)
    return ahead, behind


def neighbour(point: Point, mu: int, side: int, extent: Point, layout: Layout) -> Any:
    there = point[mu] + (1 if side == AHEAD else -1)
    if not layout.halo[mu]:
        beyond, other_end = (extent[mu], 0) if side == AHEAD else (-1, extent[mu] - 1)
        there = other_end if there == beyond else there
    return tuple([there if axis == mu else point[axis] for axis in range(3)])


def add_hop(total: Spinor, weight: complex, gamma: Array, u: Matrix, psi: Spinor) -> None:
    """Adds weight (1 + γ) U ψ, for a γ of space. That has rank two, so U meets only two spins."""
    corner = gamma[:2, 2:].astype(u.dtype)
    upper, lower = total
    for spin in (0, 1):
        moved = u @ (psi[UPPER][spin] + corner[spin] @ psi[LOWER])
        upper[spin] += weight * moved
        lower += weight * np.outer(corner[spin].conj(), moved)


# Products with γ's zeros fold away only under `fast_math`. The arrays are ours, and need no checks.
@tg.kernel(fast_math=True, checked=False, group_size=128)
def hop(
    out: Array,
    keep: float,
    source: Array,
    factor: float,
    psi: Array,
    stencil: Stencil,
    layout: tg.Const[Layout],
    grid: Any,
) -> None:
    """out = keep source + factor H ψ. It fills the halos of ψ, unless the `grid` is None."""
    swap, extent = int(stencil.swap[()]) % 2, stencil.order.extent
    if grid is not None:
        grid.exchange(by_component(psi) if layout.halo[TIME] else psi, corners=False)
    for *place, k in tg.parallel(*stencil.order.counts(), layout.sites):
        point = stencil.order.point(place)
        links = links_at(stencil.links[point], k, layout)
        start = (int(stencil.start[()]) + sum(point)) % 2
        ahead, behind = load_in_time(psi, point, k + start, swap, layout)
        upper = lower = np.zeros_like(ahead)
        if keep != 0:
            upper, lower = load_spinor(source, point, k, swap, layout)

        # 1 − γ_t is twice the lower half, and 1 + γ_t twice the upper.
        forth, back = 2 * factor * stencil.time_weights[start, :, k]
        lower = keep * lower + forth * (ahead @ load_link(links[TIME, AHEAD]).T)
        upper = keep * upper + back * (behind @ load_link(links[TIME, BEHIND]).T)

        for mu in (0, 1, 2):
            for side, gamma in ((AHEAD, -GAMMA[mu]), (BEHIND, GAMMA[mu])):
                u, weight = load_link(links[mu, side]), stencil.weights[mu, point[mu], side]
                there = load_spinor(
                    psi, neighbour(point, mu, side, extent, layout), k, swap, layout
                )
                add_hop((upper, lower), factor * weight, gamma, u, there)

        result = spinor_at(out, point, k, swap, layout)
        store(result[UPPER], upper)
        store(result[LOWER], lower)


def natural_site(block: Block, parity: int, x: int, y: int, z: int, k: int) -> Site:
    """Where the `k`th site of a line is in a field of both parities, which has halos."""
    t = 2 * k + (parity + x + y + z + sum(block.origin)) % 2
    return x + block.halo[0], y + block.halo[1], z + block.halo[2], t + block.halo[TIME]


@tg.kernel
def pack_links(
    packed: Array,
    u: Array,
    block: Block,
    ahead: tg.Const[Reverse],
    behind: tg.Const[Reverse],
    layout: tg.Const[Layout],
) -> None:
    for x, y, z, parity, mu, k in tg.parallel(*packed.shape[1:4], 2, 4, layout.sites):
        site, rows = natural_site(block, parity, x, y, z, k), layout.link_rows
        pair = ahead(link(u, mu, site)), behind(link(u, mu, shifted(u, site, mu, -1)))
        for side in (AHEAD, BEHIND):
            store(links_at(packed[parity, x, y, z], k, layout)[mu, side], pair[side][:rows])


@tg.kernel
def pack_spinors(packed: Array, psi: Array, block: Block) -> None:
    """From `psi[colour, spin, x, y, z, t]` to `packed[parity, x, y, z, spin, colour, part, k]`."""
    for x, y, z, parity, spin, k in tg.parallel(*packed.shape[1:4], 2, 4, packed.shape[-1]):
        site = natural_site(block, parity, x, y, z, k)
        store(packed[parity, x, y, z, spin, :, :, k], psi[:, spin, *site])


@tg.kernel
def unpack_spinors(psi: Array, packed: Array, block: Block) -> None:
    for x, y, z, parity, spin, k in tg.parallel(*packed.shape[1:4], 2, 4, packed.shape[-1]):
        site = natural_site(block, parity, x, y, z, k)
        psi[:, spin, *site] = load(packed[parity, x, y, z, spin, :, :, k])
