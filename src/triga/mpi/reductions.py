"""The transfer of `allreduce`, which gives every rank the same bits."""

from __future__ import annotations

import ctypes
import functools
from typing import Any

import numpy as np
from mpi4py import MPI

from triga.backends.base import Backend, HostArray, Stream
from triga.backends.cpu.transfer import (
    Form,
    Header,
)
from triga.mpi.channel import Channel
from triga.mpi.transfers import HEADER_BYTES, RankTransfer
from triga.ranks import births
from triga.runtime.caches import keep


class Reduction(RankTransfer):
    """Every rank gathers every rank's block, in stages that each double what it has, and then all
    combine them alike. A block holds a header, and the values if they are few."""

    _BLOCK_BYTES, _TAG = 192, 32
    _OPS = np.add, np.multiply, np.minimum, np.maximum

    def __init__(self, channel: Channel, form: Form, op: np.ufunc) -> None:
        self._meaning = f"the {op.__name__} of {form.dtype.name} with shape {form.shape}"
        super().__init__(channel, [[form]], self._meaning)
        self._dtype, self._op, self._port = form.dtype, op, self.line.ports[-1, 0]
        self._blocks = self.allocate(channel.size * self._BLOCK_BYTES).reshape(channel.size, -1)
        self._is_short = HEADER_BYTES + form.nbytes <= self._BLOCK_BYTES
        self._values, side, state = self.allocate(form.nbytes), self.sides[0], self.state
        side.port = ctypes.pointer(self._port.state)
        side.said = side.heard = self._blocks.ctypes.data_as(ctypes.POINTER(Header))
        side.received = self._values.ctypes.data
        side.sent = self._blocks.ctypes.data + HEADER_BYTES if self._is_short else side.received
        state.rank, state.ranks, state.block_bytes = channel.rank, channel.size, self._BLOCK_BYTES
        state.operation = 1 + self._OPS.index(op)
        letters = {"float64": "d", "float32": "f", "int64": "q", "int32": "i"}
        letters |= {"complex128": "d", "complex64": "f"} if op is np.add else {}
        state.type = ord(letters.get(form.dtype.name, "\0")) * self._is_short

    def requests(self, backend: Backend) -> list[list[Any]]:
        comm, rank, size, stages = self.channel.comm, self.channel.rank, self.channel.size, []
        for had in (2**n for n in range((size - 1).bit_length())):
            new = self._blocks[had : 2 * had]
            receive = comm.Recv_init([new, MPI.BYTE], (rank + had) % size, self._TAG)
            own = [self._blocks[: len(new)], MPI.BYTE]
            stages.append([receive, comm.Send_init(own, (rank - had) % size, self._TAG)])
        return stages

    def review(self, stream: Stream, _: int) -> None:
        forms, identities = self._by_rank()[:, :16].copy().view(np.int64).T
        for rank, form in enumerate(forms.tolist()):
            self.require_no_failure(rank, form)
        self.channel.require_alike("things to reduce", self._meaning, forms)
        codes, calls = zip(*map(births.parts_of, identities.tolist()), strict=True)
        if len(set(calls)) == 1 and (key := (hash(codes), 0)) not in self._port.cleared:
            self.channel.agree_on_arrays("reduce", births.labels(self.sides[0].said[0].identity))
            keep(self._port.cleared, key, True)

    def combine(self, stream: Stream, _: int) -> None:
        """For many values, or a type that the executor does not combine."""
        values = self._values.view(self._dtype)
        with np.errstate(all="ignore"):
            if self._is_short:
                rows = self._by_rank()[:, HEADER_BYTES : HEADER_BYTES + values.nbytes].copy()
                values[...] = functools.reduce(self._op, rows.view(self._dtype))
            else:
                values[...] = self.channel.allreduce(values, self._op)

    def _by_rank(self) -> HostArray:
        return np.roll(self._blocks, self.channel.rank, axis=0)
