"""`Grid`: a Cartesian decomposition, and the arrays that live on it."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

import triga as tg
from triga.language.messages import Recordlike, Slab
from triga.mpi import halos, job, layout
from triga.mpi.block import Block
from triga.mpi.channel import Channel
from triga.ranks import births

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

T = TypeVar("T")

_MOST_AXES = 4


class Grid(Recordlike):
    """A grid of one to four axes, cut into one block for each rank of `comm`.

    `halo` is the number of the neighbours' cells that a block keeps on each side. It and `periodic`
    are one value, or one for each axis. `comm` is by default `mpi.world()`. `ranks` may fix the
    number of ranks along some axes, with 0 for those that are left open.

    A *local array* holds this rank's block and its halos, in its last axes. All ranks must make the
    same calls, in the same order. A kernel may take a grid as an argument or a global, and call its
    `exchange` and `allreduce`.
    """

    __module__ = "triga.mpi"

    def __init__(
        self,
        shape: int | Sequence[int],
        halo: int | Sequence[int] = 0,
        periodic: bool | Sequence[bool] = False,
        comm: Any = None,
        *,
        ranks: Sequence[int] | None = None,
    ) -> None:
        self.comm = job.world() if comm is None else comm  #: the communicator
        self._link = job.link(self.comm) if self.comm.size > 1 else None
        self._axes = axes = layout.cut(_read_axes(shape, halo, periodic, ranks), self.comm.size)
        if channel := self._begin_call():
            channel.agree("grids", axes)

        self.shape = tuple(axis.cells for axis in axes)  #: the cells of the whole grid
        self.halo = tuple(axis.halo for axis in axes)  #: the width of the halos along each axis
        self.periodic = tuple(axis.periodic for axis in axes)  #: whether each axis wraps round
        self.ranks = tuple(axis.ranks for axis in axes)  #: the number of blocks along each axis
        self.coordinates = self._place_of(self.comm.rank)  #: this block's place among them
        self.slices = self._slices_of(self.comm.rank)  #: this block, as an index into the whole
        extents = list(zip(_lengths(self.slices), self.halo, strict=True))
        self.interior = tuple(slice(h, h + n) for n, h in extents)  #: the same, in a local array
        self.local_shape = tuple(n + 2 * h for n, h in extents)  #: the block with its halos

        own = [axis._replace(cells=min(e)) for axis, e in zip(axes, extents, strict=True)]
        channel = self._link and self._link.messages
        self._topology = halos.topology(self.comm, channel, tuple(own), self.coordinates)
        starts = tuple(part.start for part in self.slices)
        self._block = Block(self._topology, self.shape, starts, self.local_shape)

    def as_record(self) -> Block:
        """The record that stands for this grid in a kernel. Triga calls this at each launch."""
        return self._block

    def __repr__(self) -> str:
        return f"Grid({self.shape}, halo={self.halo}, periodic={self.periodic}, ranks={self.ranks})"

    def zeros(self, dtype: DTypeLike = np.float64, lead: int | Sequence[int] = ()) -> tg.Array:
        """A local `tg.Array` of zeros. `lead` is the shape of any axes in front of the grid's."""
        return tg.zeros((*_as_tuple(lead), *self.local_shape), dtype)

    def scatter(self, whole: Any, root: int = 0) -> tg.Array:
        """Cut the root's array `whole` into blocks, and return this rank's local array.

        Its halos hold zeros. The other ranks may pass None.
        """
        is_root = self._is_root(root)
        with job.together(self.comm):
            if is_root:
                whole = np.asarray(whole)
                _check_shape("the array to scatter", whole, self.shape, "the grid's")
        form = (whole.dtype, whole.shape[: -len(self.shape)]) if is_root else None
        dtype, lead = self.comm.bcast(form, root)
        local = self.zeros(dtype, lead)

        block = (
            whole[_trailing(self.slices)] if is_root else np.empty(self._inner(local).shape, dtype)
        )
        if channel := self._begin_call():
            if is_root:
                for rank in self._others():
                    part = np.ascontiguousarray(whole[_trailing(self._slices_of(rank))])
                    channel.wait(channel.send(part, rank))
            else:
                channel.wait(channel.receive(block, root))
        self._inner(local)[...] = block
        return local

    def gather(self, a: Any, root: int = 0) -> NDArray[Any] | None:
        """The whole grid, without halos, as a NumPy array on the root. The others get None."""
        is_root = self._is_root(root)
        self._check_local(a)
        block = np.ascontiguousarray(self._inner(a))
        lead = block.shape[: -len(self.shape)]
        if channel := self._begin_call():
            channel.agree("things to gather", (block.dtype.name, lead, root))
            channel.agree_on_arrays("gather", births.labels(births.identify([a])))
            channel.begin()  # a rank may yet leave between agreeing and sending
        if channel and not is_root:
            channel.wait(channel.send(block, root))
            return None
        whole = np.empty((*lead, *self.shape), block.dtype)
        whole[_trailing(self.slices)] = block
        if channel:
            for rank in self._others():
                slices = self._slices_of(rank)
                part = np.empty((*lead, *_lengths(slices)), block.dtype)
                channel.wait(channel.receive(part, rank))
                whole[_trailing(slices)] = part
        return whole

    def exchange(
        self,
        *arrays: Any,
        op: str | None = None,
        axes: int | Sequence[int] | None = None,
        corners: bool = True,
    ) -> None:
        """Fill the halos of local arrays with the neighbours' cells. It does not wait for them.

        `axes` keeps to some of the grid's axes. `corners=False` leaves out the corners, and so
        sends all faces at once. With an `op` of "sum", "prod", "min" or "max", each halo is instead
        combined into the cells that it mirrors, and is left without meaning.

        Halos beyond the end of an axis that is not periodic are the program's own, for boundary
        conditions. Corners that lie among them are copied from the neighbour's.
        """
        for a in arrays:
            if getattr(a, "shape", None) != self.local_shape:
                self._check_local(a)
        rounds = self._topology.rounds(op, axes, corners)
        identity = births.identify(arrays) if self._link else 0
        for route, folds, ufunc in rounds if arrays else ():
            route.travel(arrays, identity)
            if ufunc:
                halos.fold(arrays, folds, ufunc)

    def allreduce(self, a: Any, op: str = "sum") -> None:
        """Combine an array across ranks, in place and without waiting. All get the same bits.

        `op` is "sum", "prod", "min" or "max".
        """
        route = self._topology.reduction(op)
        if isinstance(a, np.generic) or not hasattr(a, "__dlpack__"):
            raise TypeError(
                f"allreduce works in place on an array, not on a {type(a).__name__}: "
                "use `grid.comm.allreduce` for a number"
            )
        if self._link:
            route.travel((a,), births.identify((a,)))

    def _place_of(self, rank: int) -> tuple[int, ...]:
        return tuple(map(int, np.unravel_index(rank, self.ranks)))

    def _slices_of(self, rank: int) -> tuple[slice, ...]:
        return tuple(map(layout.Axis.block, self._axes, self._place_of(rank)))

    def _inner(self, a: Any) -> Any:
        return a[_trailing(self.interior)]

    def _others(self) -> list[int]:
        return [rank for rank in range(self.comm.size) if rank != self.comm.rank]

    def _is_root(self, root: int) -> bool:
        if not 0 <= root < self.comm.size:
            raise ValueError(f"root is {root}, but the ranks are 0 to {self.comm.size - 1}")
        return bool(self.comm.rank == root)

    def _begin_call(self) -> Channel | None:
        if self._link is None:
            return None
        self._link.calls.begin()
        return self._link.calls

    def _check_local(self, a: Any) -> None:
        if not hasattr(a, "shape"):
            raise TypeError(f"a local array must be an array, not a {type(a).__name__}")
        _check_shape("a local array", a, self.local_shape, "this rank's block with its halos,")


def _read_axes(shape: Any, halo: Any, periodic: Any, ranks: Any) -> list[layout.Axis]:
    cells = _as_tuple(shape)
    if not 1 <= len(cells) <= _MOST_AXES or min(cells) < 1:
        raise ValueError(f"a grid has 1 to {_MOST_AXES} axes of at least one cell, not {cells}")

    def for_each_axis(name: str, given: Any, kind: Callable[[Any], T]) -> list[T]:
        values = [kind(value) for value in (given if np.ndim(given) else [given] * len(cells))]
        if len(values) != len(cells):
            raise ValueError(f"{name} has {len(values)} values, and the grid {len(cells)} axes")
        if np.any(np.less(given, 0)):
            raise ValueError(f"{name} cannot be negative: {given}")
        return values

    return list(
        map(
            layout.Axis,
            cells,
            for_each_axis("halo", halo, operator.index),
            for_each_axis("periodic", periodic, bool),
            for_each_axis("ranks", 0 if ranks is None else ranks, operator.index),
        )
    )


def _check_shape(what: str, a: Any, last: tuple[int, ...], whose: str) -> None:
    if tuple(a.shape[-len(last) :]) != last:
        raise ValueError(f"{what} has shape {tuple(a.shape)}, which must end in {whose} {last}")


def _as_tuple(given: Any) -> tuple[int, ...]:
    return tuple(map(operator.index, given if np.ndim(given) else [given]))


def _trailing(slices: Sequence[slice]) -> Slab:
    return ..., *slices


def _lengths(slices: Sequence[slice]) -> tuple[int, ...]:
    return tuple(part.stop - part.start for part in slices)
