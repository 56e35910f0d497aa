"""Initial states, and changes to a state. Each rank makes only its own block, a band at a time."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

import triga as tg
from triga.hydro import fields, kernels
from triga.hydro.blasts import TESTCASES
from triga.hydro.block import Block
from triga.hydro.deck import Deck
from triga.hydro.gas import FIELDS, Conserved, Primitive, conserved, in_order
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
    return functools.partial(fill, functools.partial(evaluated, function))


def from_arrays(arrays: Sequence[Any]) -> Start:
    """Only a rank's own part is read, so the arrays may be memory maps or HDF5 datasets."""
    given = [a if hasattr(a, "shape") else np.asarray(a) for a in arrays]
    return functools.partial(fill, lambda region, _: [a[region] if a.shape else a for a in given])


def centres(cells: slice, dx: float) -> Places:
    return (np.arange(cells.start, cells.stop) + 0.5) * dx


def evaluated(function: Callable[[Places, Places], Any], region: Region, deck: Deck) -> Any:
    try:
        return function(*np.meshgrid(*(centres(part, deck.dx) for part in region[::-1])))
    except (TypeError, ValueError) as error:
        error.add_note(
            "Unlike an inflow, this function takes (x, y) as arrays: use np.where in place of "
            "`if`, and NumPy's functions in place of math's."
        )
        raise


def fill(state_in: Callable[[Region, Deck], Any], u: tg.Array, block: Block, deck: Deck) -> None:
    for rows, region in block.bands():
        state = four_fields(state_in(region, deck))
        q = Primitive(*(checked(*each, region) for each in zip(FIELDS, state, strict=True)))
        u[:4, rows] = storable(q, region, deck)


def with_tracers(start: Start, settings: Mapping[str, object]) -> Start:
    """Tracers that the settings only name begin at zero."""
    tracers: Any = next((value for key, value in settings.items() if key.lower() == "tracers"), ())

    def both(u: tg.Array, block: Block, deck: Deck) -> None:
        start(u, block, deck)
        changed(u, tracers)(u, block, deck)

    return both if isinstance(tracers, Mapping) and tracers else start


def changed(old: tg.Array, changes: Mapping[str, Any]) -> Start:
    """The cells of `old`, with some fields given anew. What does not change keeps its bits."""

    def start(u: tg.Array, block: Block, deck: Deck) -> None:
        for rows, region in block.bands():
            cells = np.array(old[:, rows].numpy())
            before = np.array(fields.primitives(cells, deck), np.float64)
            after = before.copy()
            for name, given in changes.items():
                values = part_of(name, given, rows, region, block, deck)
                after[fields.index_of(name, deck)] = checked(name, values, region)
            differs = after != before
            is_new = differs[:4].any(axis=0)
            cells[:4] = np.where(
                is_new, storable(Primitive(*after[:4]), region, deck, is_new), cells[:4]
            )
            with np.errstate(over="ignore"):
                cells[4:] = np.where(differs[0] | differs[4:], cells[0] * after[4:], cells[4:])
            require(np.isfinite(cells).all(axis=0), f"a tracer overflows {deck.dtype}", region)
            u[:, rows] = cells

    return start


def part_of(name: str, given: Any, rows: slice, region: Region, block: Block, deck: Deck) -> Any:
    """A band of a function, a number, or an array for the whole grid or for this rank's block."""
    if callable(given):
        return evaluated(given, region, deck)
    given = given if hasattr(given, "shape") else np.asarray(given)
    if given.shape not in ((), block.shape, block.grid.shape):
        shapes = " or ".join(map(str, dict.fromkeys([block.shape, block.grid.shape])))
        raise ValueError(f"{name} has shape {given.shape}, but must be a number or of {shapes}")
    return given[rows if given.shape == block.shape else region] if given.shape else given


def storable(q: Primitive, region: Region, deck: Deck, where: Any = np.True_) -> Any:
    is_above = q.rho >= deck.gas.least_density
    require(is_above | ~where, f"the density is below the floor smallr = {deck.smallr}", region)
    with np.errstate(over="ignore"):
        cells = conserved(q, deck.gas)
    for fits, complaint in limits_of_storage(cells, deck.dtype):
        require(fits | ~where, f"the state {complaint}", region, f": {REMEDIES[deck.dtype]}")
    return np.array(cells, deck.dtype)


def own_units(
    u: tg.Array, entering: list[Conserved], block: Block, deck: Deck, old: Units | None = None
) -> Units:
    """Units amid the whole grid's gas, what flows in, and the speed of a fall through the box.

    `old` ones are kept while they have room for that, since the floors follow them.
    """
    extremes = np.array(block.comm.allgather(kernels.find_extremes(u)))
    inflows = {cell for cells in block.comm.allgather(set(entering)) for cell in cells}
    densities = [*extremes[:, :2].flat, *(cell.mass for cell in inflows)]
    energies = [*extremes[:, 2:].flat, *(cell.energy / cell.mass for cell in inflows)]
    fall = abs(deck.gravity_x) * deck.width + abs(deck.gravity_y) * deck.height
    if fall > extremes[:, 3].max():
        energies.append(fall)
    speeds = [math.sqrt(energy) for energy in energies if energy < math.inf]
    if old and old.have_room(densities, speeds, deck.dtype):
        return old
    units = Units.amid(densities, speeds, deck.dtype)
    thinnest = min(densities)
    if thinnest <= 0:  # as a run with a raised floor may leave it
        raise ValueError(f"a density of {thinnest:.3g} can go on only with the method that made it")
    if deck.smallr is None and thinnest < ROOM[deck.dtype].least_density * units.density:
        advice = "set dtype=float64" if deck.dtype == "float32" else "raise the least"
        span = f"from {thinnest:.3g} to {max(densities):.3g}"
        raise ValueError(f"densities {span} are too far apart for {deck.dtype}: {advice}")
    return units


def four_fields(state: Any) -> Sequence[Any]:
    if isinstance(state, Mapping) or not hasattr(state, "__len__") or len(state) != len(FIELDS):
        raise ValueError(f"an initial state is four arrays or numbers: {', '.join(FIELDS)}")
    state = in_order(state, FIELDS)
    return [state[k] for k in range(len(FIELDS))]


def checked(name: str, given: Any, region: Region) -> Any:
    shape = tuple(part.stop - part.start for part in region)
    values = np.asarray(given)
    if values.dtype.kind not in "biuf" or np.ma.is_masked(given):
        raise ValueError(f"the {name} must be real numbers, with none missing")
    if values.ndim and values.shape not in (shape, (1, shape[1]), (shape[0], 1)):
        raise ValueError(f"the {name} has shape {values.shape}, but x and y have {shape}")
    values = np.broadcast_to(values.astype(np.float64), shape)
    require(np.isfinite(values), f"the {name} is NaN or infinite", region)
    if name == "density":
        require(values > 0, "the density is not positive", region)
    if name == "pressure":
        require(values >= 0, "the pressure is negative", region)
    return values


def require(holds: Any, complaint: str, region: Region, advice: str = "") -> None:
    if not holds.all():
        j, i = np.argwhere(~holds)[0] + [part.start for part in region]
        raise ValueError(f"{complaint} at cell (i, j) = ({i}, {j}){advice}")
