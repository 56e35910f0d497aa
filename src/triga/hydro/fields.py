"""The fields that people look at, from those that the solver keeps."""

import functools
from typing import Any

import numpy as np

from triga.hydro.block import Band, Field
from triga.hydro.deck import Deck
from triga.hydro.gas import FIELDS


def names(deck: Deck) -> list[str]:
    return [*FIELDS, *deck.tracers]


def index_of(name: str, deck: Deck) -> int:
    if name not in names(deck):
        raise ValueError(f"there is no field {name!r}: choose from {', '.join(names(deck))}")
    return names(deck).index(name)


def stored(u: Any) -> list[Field]:
    """The conserved fields of a `tg.Array`."""
    return [functools.partial(lambda k, rows: u[k, rows].numpy(), k) for k in range(len(u))]


def primitive(name: str, conserved: list[Field], deck: Deck) -> Field:
    """A field by its name, as the stored state has it: no floor hides anything."""
    index, mass = index_of(name, deck), conserved[0]

    def per_mass(rows: slice) -> Band:
        return conserved[index](rows) / mass(rows)

    def pressure(rows: slice) -> Band:
        rho, total = mass(rows).astype(np.float64), conserved[3](rows)
        # The square of a momentum may be out of range where its product with a velocity is not.
        kinetic = 0.5 * sum(m * (m / rho) for m in (momentum(rows) for momentum in conserved[1:3]))
        p: Band = ((deck.gamma - 1) * (total - kinetic)).astype(total.dtype)
        return p

    return {"density": mass, "pressure": pressure}.get(name, per_mass)


def primitives(cells: Band, deck: Deck) -> list[Band]:
    """All of them, for some cells on the host."""
    conserved: list[Field] = [field.__getitem__ for field in cells]
    return [primitive(name, conserved, deck)(slice(None)) for name in names(deck)]
