"""A `Grid` as a kernel sees it. These methods are written in the kernel language."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

import triga as tg
from triga.language.arrays.primitives import at_compile_time
from triga.language.messages import carry
from triga.mpi.halos import Topology, fold


@dataclass(frozen=True)
class Block:
    """Its lengths are run-time values, so a grid of another size needs no other code."""

    topology: tg.Const[Topology]
    shape: tuple[int, ...]
    starts: tuple[int, ...]
    local_shape: tuple[int, ...]

    @property
    def comm(self) -> Any:
        return self.topology.comm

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

    def exchange(
        self, *arrays: Any, op: str | None = None, axes: Any = None, corners: bool = True
    ) -> None:
        for a in arrays:
            if a.ndim < len(self.shape) or a.shape[-len(self.shape) :] != self.local_shape:
                raise ValueError(
                    f"a local array has shape {a.shape}, which must end in this rank's block with "
                    f"its halos, {self.local_shape}"
                )
        for route, folds, ufunc in at_compile_time(
            Topology.rounds, self.topology, op, axes, corners
        ):
            for halo, owner in route.copies:
                for a in arrays:
                    _copy(a[halo], a[owner])
            carry(route, arrays)
            fold(arrays, folds, ufunc)

    def allreduce(self, a: Any, op: str = "sum") -> Any:
        route = at_compile_time(Topology.reduction, self.topology, op)
        if isinstance(a, np.ndarray):
            return carry(route, (a,))
        total = np.array([a])
        carry(route, (total,))
        return total[0]


def _copy(halo: Any, owner: Any) -> None:
    """An assignment would take a temporary, in case the two overlap."""
    for cell in tg.parallel(*halo.shape):
        halo[cell] = owner[cell]
