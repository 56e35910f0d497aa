"""A `Grid` as a kernel sees it. These methods are written in the kernel language."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import triga as tg
from triga.language.arrays.primitives import at_compile_time, refuse, static
from triga.language.messages import carry, is_dropped
from triga.mpi.halos import Topology, fold


class Communicator(NamedTuple):
    rank: int
    size: int

    def allreduce(self, *_: Any, **keywords: Any) -> None:
        refuse("A kernel cannot call mpi4py.", "Use `grid.allreduce`.")


@dataclass(frozen=True)
class Block:
    """Its lengths are run-time values, so a grid of another size needs no other code."""

    topology: tg.Const[Topology]
    shape: tuple[int, ...]
    starts: tuple[int, ...]
    local_shape: tuple[int, ...]

    @property
    def comm(self) -> Communicator:
        return Communicator(self.topology.comm.rank, self.topology.comm.size)

    @property
    def halo(self) -> tuple[int, ...]:
        return self.topology.halo

    @property
    def periodic(self) -> tuple[bool, ...]:
        return self.topology.periodic

    @property
    def ranks(self) -> tuple[int, ...]:
        return self.topology.ranks

    @property
    def coordinates(self) -> tuple[int, ...]:
        return self.topology.coordinates

    @property
    def slices(self) -> tuple[slice, ...]:
        parts = tuple(zip(self.starts, self.local_shape, self.halo, strict=True))
        return tuple([slice(start, start + length - 2 * halo) for start, length, halo in parts])

    @property
    def interior(self) -> tuple[slice, ...]:
        parts = tuple(zip(self.local_shape, self.halo, strict=True))
        return tuple([slice(halo, length - halo) for length, halo in parts])

    def zeros(self, dtype: Any = np.float64, lead: Any = ()) -> Any:
        return np.zeros((*(lead if isinstance(lead, tuple) else (lead,)), *self.local_shape), dtype)

    def gather(self, *_: Any, **keywords: Any) -> None:
        refuse("A kernel cannot gather or scatter a grid.", "Do that from Python.")

    scatter = gather

    def exchange(
        self, *arrays: Any, op: str | None = None, axes: Any = None, corners: bool = True
    ) -> None:
        for a in arrays:
            if a.ndim < len(self.shape) or a.shape[-len(self.shape) :] != self.local_shape:
                raise ValueError(
                    f"a local array has shape {a.shape}, which must end in this rank's block with "
                    f"its halos, {self.local_shape}"
                )
        options = op, static(axes, "`axes`"), static(corners, "`corners`")
        for route, folds, ufunc in at_compile_time(Topology.rounds, self.topology, *options):
            for halo, owner in route.copies:
                for a in arrays:
                    a[halo] = a[owner]
            carry(route, arrays)
            fold(arrays, folds, ufunc)

    def allreduce(self, a: Any, op: str = "sum") -> Any:
        route = at_compile_time(Topology.reduction, self.topology, op)
        if isinstance(a, np.ndarray):
            carry(route, (a,))
            return a
        if is_dropped():
            refuse("A number cannot be reduced in place.", "Write `x = grid.allreduce(x)`.")
        total = np.array([a])
        if total.dtype == bool and op == "sum":  # which counts, as `np.sum` and mpi4py do
            total = total.astype(np.int64)
        carry(route, (total,))
        return total[0]
