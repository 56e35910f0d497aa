"""The user's functions, bound to one rank's cells so that kernels can call them."""

import collections
import contextlib
import functools
import inspect
from collections.abc import Iterator
from typing import NamedTuple

import triga as tg
from triga.hydro.block import Block
from triga.hydro.deck import Deck
from triga.hydro.gas import FIELDS, Gas
from triga.hydro.inflows import Inflow
from triga.hydro.keys import SIDES, Function
from triga.hydro.patch import X, Y
from triga.hydro.sources import Source
from triga.hydro.units import Units

CONTRACT = (
    "Hydro compiles its functions. They take single numbers, and return a tuple that is of one "
    "length on every path, or else None. An inflow's is (density, velocity_x, velocity_y, "
    "pressure), and a source's is the rates of (mass, momentum_x, momentum_y, energy). A list, an "
    "array or a dict will do only if it is returned on every path. The `gas` that a source takes "
    "has the fields of an inflow. A table over 32 KiB must be a tg.Array."
)


class Forcing(NamedTuple):
    inflows: tuple[Inflow, ...]
    source: Source | None


def bind_inflows(deck: Deck, block: Block, gas: Gas) -> dict[str, Inflow]:
    """By side. A rank that does not touch one has no places on it, but runs the same kernels."""
    bound = {}
    for axis, along, size in [(X, block.rows, deck.width), (Y, block.columns, deck.height)]:
        for end, side in enumerate(SIDES[axis]):
            if (function := deck.functions.get(f"inflow_{side}")) is None:
                continue
            if not takes(function, 3):
                raise ValueError(f"inflow_{side} must be a function of (x, y, t)")
            places = 0 if block.has_neighbour(axis, end) else len(along)
            bound[side] = Inflow(
                function=compilable(function),
                axis=axis,
                names=(*FIELDS, *deck.tracers),
                states=tg.zeros((deck.shape[0], places), deck.dtype),
                first=along.start,
                beside=end * (block.shape[1 - axis] - 1),
                position=end * size,
                dx=deck.dx,
                gas=gas,
            )
    return bound


def bind_source(deck: Deck, block: Block, gas: Gas, cells: tg.Array, units: Units) -> Source | None:
    if deck.source is None:
        return None
    if not (takes(deck.source, 4) or takes(deck.source, 3)):
        raise ValueError("source must be a function of (x, y, t, gas), or of (x, y, t)")
    return Source(
        function=compilable(deck.source),
        cell_type=None if takes(deck.source, 3) else cell_type(deck.tracers),
        names=("mass", "momentum_x", "momentum_y", "energy", *deck.tracers),
        cells=cells,
        first_row=block.rows.start,
        first_column=block.columns.start,
        dx=deck.dx,
        gas=gas,
        least_heat=1e-12 * units.speed**2 if deck.needs_units else gas.least_sound_speed**2,
        safeguards=deck.conversion(units) if deck.safeguards else None,
    )


@contextlib.contextmanager
def explaining(deck: Deck) -> Iterator[None]:
    """The compiler's complaints say nothing of what these functions are for."""
    try:
        yield
    except (tg.CompileError, TypeError, RuntimeError) as error:
        if deck.functions:
            error.add_note(CONTRACT)
        raise


def compilable(function: Function) -> Function:
    """Kernels call methods, but not the objects that have them."""
    is_object = inspect.isfunction(type(function).__call__) and not isinstance(function, tg.Kernel)
    return function.__call__ if is_object else function  # type: ignore[operator]


def takes(function: Function, count: int) -> bool:
    try:
        inspect.signature(function).bind(*range(count))
    except (TypeError, ValueError):
        return False
    return True


@functools.cache  # so that like simulations share their kernels
def cell_type(tracers: tuple[str, ...]) -> type:
    return collections.namedtuple("Cell", [*FIELDS, *tracers])
