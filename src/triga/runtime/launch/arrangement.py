"""A launch in pieces, as plain data. `arrange` makes it, and `pieces` submits it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from triga.compiler.ir import nodes as ir
from triga.runtime.launch.plan import Plan
from triga.runtime.memory.nodes import Node
from triga.runtime.slabs.cut import Cut
from triga.runtime.slabs.relay import Relay


class Piece(NamedTuple):
    node: Node
    plan: Plan
    arrays: Sequence[int]  # where its own are, among the launch's and then the extra ones
    # More scalars; None if it takes none at all, not even the launch's.
    place: tuple[int, ...] | None
    part: tuple[slice, ...] | None = None  # of each array, if it does not take them whole


class Blank(NamedTuple):
    """An extra array that a device fills with one element, to gather its own updates there."""

    node: Node
    array: int
    element: bytes


class Wave(NamedTuple):
    """The pieces of one phase, and what `explain` says of them."""

    pieces: list[Piece]
    story: str
    blanks: Sequence[Blank] = ()
    is_plain: bool = False  # it has no blanks or result, and neither fails nor talks


class TimeLoop(NamedTuple):
    """Waves to submit again and again.

    If the devices may end the loop, they say so before each turn, by setting the `flag`: a column
    in the first row of an extra array.
    """

    body: Sequence[Wave | TimeLoop]
    turns: ir.Value | None  # at most so many, which follows from the launch's arguments
    flag: tuple[int, int] | None


class Extra(NamedTuple):
    """An array that a launch needs beside its arguments."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class Arrangement(NamedTuple):
    steps: Sequence[Wave | TimeLoop]
    extras: list[Extra]
    cut: Cut  # which may have moved a little, to suit this kernel
    axes: dict[int, int]  # the arrays that it cuts along another axis than before
    relays: dict[object, Relay | None]  # for runs of waves, with None for those only met once
    refusal: str = ""
    is_too_brief: bool = False  # it runs whole, since a turn of its time loop is too little work


def waves_in(steps: Iterable[Wave | TimeLoop]) -> Iterator[Wave]:
    for step in steps:
        yield from waves_in(step.body) if isinstance(step, TimeLoop) else [step]
