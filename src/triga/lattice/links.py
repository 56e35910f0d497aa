"""Kernels on a gauge field, which on a device is `u[mu, row, column, x, y, z, t]`.

`reverse` is how a link is walked backwards: `dagger` in SU(3), and `inverse` in SL(3,C).
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

import triga as tg
from triga.lattice.geometry import Block, Four
from triga.lattice.su3 import (
    Array,
    Matrix,
    dagger,
    exponential,
    from_two_rows,
    gaussian,
    squared_norm,
)

Site: TypeAlias = tuple[Any, ...]  # x, y, z and t, as indices into a field with halos
Reverse: TypeAlias = Callable[[Matrix], Matrix]

TIME = 3


def sites(block: Block) -> Any:
    """The ranges of a loop over this rank's sites."""
    return [range(halo, halo + extent) for halo, extent in zip(block.halo, block.extent)]  # noqa: B905


def shifted(field: Array, site: Site, mu: int, step: int = 1) -> Site:
    """A neighbour. Along an axis that has halos it never needs to wrap."""
    extents: Four = field.shape[-4:]
    return tuple([(site[axis] + step * (axis == mu)) % extents[axis] for axis in range(4)])


def position(block: Block, site: Site, axis: int) -> Any:
    """A site's coordinate in the whole lattice."""
    return site[axis] - block.halo[axis] + block.origin[axis]


def site_number(block: Block, site: Site) -> Any:
    """The same on any number of ranks, and so a counter for random numbers."""
    number = 0
    for axis in range(4):
        number = number * block.dims[axis] + position(block, site, axis)
    return number


def link(u: Array, mu: int, site: Site) -> Matrix:
    return u[mu, :, :, *site].copy()


def plaquette(u: Array, mu: int, nu: int, site: Site, reverse: Reverse) -> Matrix:
    there = link(u, mu, site) @ link(u, nu, shifted(u, site, mu))
    other_way = link(u, nu, site) @ link(u, mu, shifted(u, site, nu))
    return there @ reverse(other_way)


def in_file_order(block: Block, site: Site) -> Site:
    return tuple([site[axis] - block.halo[axis] for axis in (3, 2, 1, 0)])


@tg.kernel
def arrange(u: Array, links: Array, block: Block) -> None:
    """From `links[mu, t, z, y, x, row, column]`, as users have them."""
    for mu, *site in tg.parallel(4, *sites(block)):
        u[mu, :, :, *site] = links[mu, *in_file_order(block, tuple(site))]


@tg.kernel
def disarrange(links: Array, u: Array, block: Block) -> None:
    for mu, *site in tg.parallel(4, *sites(block)):
        links[mu, *in_file_order(block, tuple(site))] = u[mu, :, :, *site]


@tg.kernel
def randomise(links: Array, block: Block, spread: float, seed: int) -> None:
    for mu, x, y, z, t in tg.parallel(4, *sites(block)):
        noise = gaussian(seed, 4 * site_number(block, (x, y, z, t)) + mu, -1)
        links[mu, *in_file_order(block, (x, y, z, t))] = exponential(1j * spread * noise)


@tg.kernel
def sum_plaquettes(u: Array, block: Block) -> tuple[float, float]:
    """Re tr P, over the planes in space and over those that take in time."""
    spatial = temporal = 0.0
    for mu, x, y, z, t in tg.parallel(range(1, 4), *sites(block)):
        for nu in range(mu):
            trace = np.trace(plaquette(u, mu, nu, (x, y, z, t), dagger)).real
            spatial += 0.0 if mu == TIME else trace
            temporal += trace if mu == TIME else 0.0
    return spatial, temporal


@tg.kernel
def inspect(u: Array, block: Block) -> tuple[float, float]:
    """The sum of Re tr U, and how far the worst link is from SU(3)."""
    traces = worst = 0.0
    for mu, x, y, z, t in tg.parallel(4, *sites(block)):
        a = link(u, mu, (x, y, z, t))
        traces += np.trace(a).real
        error = squared_norm(a @ dagger(a) - np.eye(3)) + squared_norm(a - from_two_rows(a))
        worst = max(worst, error)
    return traces, np.sqrt(worst)
