"""What the compiler knows of messages between ranks. `triga.mpi` is written in these words."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

Slab: TypeAlias = tuple[Any, ...]  # an index into an array, of slices alone


class Side(NamedTuple):
    """One side of a block, which has another rank beyond it."""

    peer: int
    number: int  # the peer's facing side has this number with its last bit flipped
    sent: Slab
    received: Slab


class Route(ABC):
    """One message each way on each side, with a slab of each array."""

    sides: tuple[Side, ...]
    channel: Any  # routes that share one take turns on it

    @abstractmethod
    def carry(self, arrays: Sequence[Any]) -> None:
        """Make the trip now, from Python."""

    @abstractmethod
    def connect(self, forms: Sequence[Any]) -> Any:
        """A `Transfer` for slabs of these dtypes and shapes, which come side by side."""

    @abstractmethod
    def give_up(self) -> None:
        """A kernel that takes this route has failed."""


class Recordlike(ABC):
    """An object that a kernel sees as a record."""

    @abstractmethod
    def as_record(self) -> Any:
        """Always the same one."""


def carry(route: Route, arrays: Sequence[Any]) -> None:
    """Send each side's slabs of the arrays, and overwrite those that it receives."""
    route.carry(arrays)


def is_dropped() -> bool:
    """Whether the user's call that led here stands as a statement. Only the compiler can tell."""
    return False


def shape_of(a: Any, slab: Slab) -> Any:
    return a[slab].shape


def pack(parcel: Any, a: Any, slab: Slab) -> None:
    parcel[...] = a[slab]


def unpack(parcel: Any, a: Any, slab: Slab) -> None:
    a[slab] = parcel
