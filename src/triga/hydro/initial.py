"""Initial states. Each rank makes only its own block, a band at a time."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

import triga as tg
from triga.hydro import kernels
from triga.hydro.blasts import TESTCASES
from triga.hydro.block import Block
from triga.hydro.deck import Deck
from triga.hydro.fields import NAMES
from triga.hydro.gas import Primitive, conserved
from triga.hydro.problems import PROBLEMS, Places, State
from triga.hydro.units import REMEDIES, ROOM, Units, limits_of_storage

Start: TypeAlias = Callable[[tg.Array, Block, Deck], None]  # fills the block's cells
Region: TypeAlias = tuple[slice, slice]  # of the whole grid


def from_deck(u: tg.Array, block: Block, deck: Deck) -> None:
    if deck.problem:
        state = PROBLEMS[deck.problem].state
        from_function(lambda x, y: state(x, y, deck))(u, block, deck)
        return
    energy = 1 / deck.dx / deck.dx
    if not np.finfo(u.dtype).tiny < np.float64(energy) < np.finfo(u.dtype).max:
        raise ValueError(f"dx = {deck.dx} gives the hot cells an energy that {u.dtype} cannot hold")
    hot_cells = TESTCASES[deck.testcase](np.asarray(block.rows), deck.nx, deck.ny)
    kernels.ignite(u, hot_cells - block.columns.start, energy)


def from_function(function: Callable[[Places, Places], State]) -> Start:
    def state_in(region: Region, deck: Deck) -> State:
        y, x = (centres(part, deck.dx) for part in region)
        return function(*np.meshgrid(x, y))

    return functools.partial(fill, state_in)


def from_arrays(arrays: Sequence[Any]) -> Start:
    """Only a rank's own part is read, so the arrays may be memory maps or HDF5 datasets."""

    fields = [a if hasattr(a, "shape") else np.asarray(a) for a in arrays]
    return functools.partial(fill, lambda region, _: [a[region] if a.shape else a for a in fields])


def centres(cells: slice, dx: float) -> Places:
    return (np.arange(cells.start, cells.stop) + 0.5) * dx


def fill(state_in: Callable[[Region, Deck], Any], u: tg.Array, block: Block, deck: Deck) -> None:
    for rows, region in block.bands():
        state = four_fields(state_in(region, deck))
        q = Primitive(*(checked(*each, region) for each in zip(NAMES, state, strict=True)))
        is_above = q.rho >= deck.gas.least_density
        require(is_above, f"density is below the floor smallr = {deck.smallr}", region)
        with np.errstate(over="ignore"):
            cells = conserved(q, deck.gas)
        for fits, complaint in limits_of_storage(cells, deck.dtype):
            require(fits, f"state {complaint}", region, f": {REMEDIES[deck.dtype]}")
        u[:, rows] = np.array(cells, u.dtype)


def own_units(u: tg.Array, block: Block, deck: Deck) -> Units:
    """Units amid the whole grid's gas, what flows in, and the speed of a fall through the box."""
    extremes = np.array(block.comm.allgather(kernels.find_extremes(u)))
    densities = [*extremes[:, :2].flat, *(cell.mass for cell in deck.inflows)]
    energies = [*extremes[:, 2:].flat, *(cell.energy / cell.mass for cell in deck.inflows)]
    fall = abs(deck.gravity_x) * deck.width + abs(deck.gravity_y) * deck.height
    if fall > extremes[:, 3].max():
        energies.append(fall)
    units = Units.amid(densities, [math.sqrt(energy) for energy in energies], deck.dtype)
    thinnest = min(densities)
    if thinnest <= 0:  # as a run with a raised floor may leave it
        raise ValueError(f"a density of {thinnest:.3g} can go on only with the method that made it")
    if deck.smallr is None and thinnest < ROOM[deck.dtype].least_density * units.density:
        advice = "set dtype=float64" if deck.dtype == "float32" else "raise the least"
        span = f"from {thinnest:.3g} to {max(densities):.3g}"
        raise ValueError(f"densities {span} are too far apart for {deck.dtype}: {advice}")
    return units


def four_fields(state: Any) -> Sequence[Any]:
    if isinstance(state, Mapping) or not hasattr(state, "__len__") or len(state) != len(NAMES):
        raise ValueError(f"an initial state is four arrays or numbers: {', '.join(NAMES)}")
    return [state[k] for k in range(len(NAMES))]


def checked(name: str, given: Any, region: Region) -> Any:
    shape = tuple(part.stop - part.start for part in region)
    values = np.asarray(given)
    if values.dtype.kind not in "biuf" or np.ma.is_masked(given):
        raise ValueError(f"the initial {name} must be real numbers, with none missing")
    if values.ndim and values.shape not in (shape, (1, shape[1]), (shape[0], 1)):
        raise ValueError(f"the initial {name} has shape {values.shape}, but x and y have {shape}")
    values = np.broadcast_to(values.astype(np.float64), shape)
    require(np.isfinite(values), f"{name} is NaN or infinite", region)
    if name == "density":
        require(values > 0, "density is not positive", region)
    if name == "pressure":
        require(values >= 0, "pressure is negative", region)
    return values


def require(holds: Any, complaint: str, region: Region, advice: str = "") -> None:
    if not holds.all():
        j, i = np.argwhere(~holds)[0] + [part.start for part in region]
        raise ValueError(f"the initial {complaint} at cell (i, j) = ({i}, {j}){advice}")
