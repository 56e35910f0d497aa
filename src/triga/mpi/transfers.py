"""Transfers between ranks, as persistent requests that the executor starts and tests by itself.

It calls MPI by the addresses of two functions in the library that mpi4py loaded, so Triga needs
none of MPI's headers.
"""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import mmap
import weakref
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
from mpi4py import MPI

from triga.backends.base import Backend, DeviceBuffer, HostArray, QueuedStream, Stream
from triga.backends.cpu.transfer import (
    FAILURE_BITS,
    Form,
    Header,
    Office,
    Stage,
    Transfer,
)
from triga.errors import DeviceError
from triga.mpi import channel as channels
from triga.mpi import roads
from triga.mpi.channel import UNLIKE, Channel, End, Pending
from triga.mpi.roads import Port

HEADER_BYTES = ctypes.sizeof(Header)
_STATUS_BYTES = 64  # more than any library's


class Line:
    """What the transfers of one channel share."""

    def __init__(self, channel: Channel) -> None:
        self.ports: dict[End, Port] = defaultdict(Port)
        self.transfers: weakref.WeakValueDictionary[int, RankTransfer]
        self.transfers = weakref.WeakValueDictionary()
        self.stream: Stream | None = None  # that sent last
        channel.closers.append(self._close)

    def _close(self) -> None:
        for transfer in list(self.transfers.values()):
            _free(transfer.stages)
        for port in self.ports.values():
            port.close()


_lines: weakref.WeakKeyDictionary[Channel, Line] = weakref.WeakKeyDictionary()


class RankTransfer(Transfer):
    ends: Sequence[End] = ()  # of its sides, if those face neighbours

    def __init__(self, channel: Channel, forms: Sequence[Sequence[Form]], meaning: object) -> None:
        super().__init__(channel.office, forms, meaning)
        self.channel = channel
        self.line = _lines.get(channel) or _lines.setdefault(channel, Line(channel))
        self.line.transfers[self.address] = self
        self.pages: list[HostArray] = []
        self.stages: list[list[Any]] = []  # the requests of each
        self._boxes: dict[Backend, list[list[DeviceBuffer]]] = {}
        weakref.finalize(self, _retire, self.office, self.address, self.stages).atexit = False
        self.state.start, self.state.test = (
            ctypes.cast(getattr(roads.library(), name), ctypes.c_void_p)
            for name in ("MPI_Startall", "MPI_Testall")
        )

    @abstractmethod
    def requests(self, backend: Backend) -> list[list[Any]]:
        """Choose the roads, and make each stage's requests."""

    def allocate(self, nbytes: int) -> HostArray:
        self.pages.append(np.frombuffer(mmap.mmap(-1, nbytes or 1), np.uint8))
        return self.pages[-1][:nbytes]

    def boxes(self, stream: QueuedStream) -> list[list[DeviceBuffer]]:
        """The outbox and the inbox of each side, on a GPU."""
        if (backend := stream.backend) not in self._boxes:
            boxes = [[backend.allocate(side.nbytes or 1) for _ in "oi"] for side in self.sides]
            weakref.finalize(self, _free_boxes, stream, boxes, self.pages).atexit = False
            self._boxes[backend] = boxes
            for pages in self.pages:
                roads.pin(backend, pages)
        return self._boxes[backend]

    def prepare(self, stream: Stream, _: int) -> None:
        self.channel.require_open()
        office, line = self.office, self.line
        if left := line.transfers.get(office.under_way):  # by a kernel that failed
            self.channel.wait(list(map(Pending, left.stages[left.state.stage])))
        office.under_way = None
        if isinstance(line.stream, QueuedStream):
            line.stream.wait()  # until it has unpacked, as a new road may no longer see to that
        if line.stream is not stream:
            line.stream, office.queue = stream, stream.queue
            office.epoch += 1
        if isinstance(stream, QueuedStream):
            for side, boxes in zip(self.sides, self.boxes(stream), strict=True):
                side.outbox[:], side.inbox[:] = ((box.memory, box.address) for box in boxes)
        _free(self.stages)
        self.stages += self.requests(stream.backend)
        word = {4: ctypes.c_uint32, 8: ctypes.c_uint64}[MPI._sizeof(MPI.Request)]
        self._handles = [(word * len(own))(*(r.handle for r in own)) for own in self.stages]
        stages = [Stage(len(own), ctypes.addressof(own)) for own in self._handles]
        self._statuses = ctypes.create_string_buffer(_STATUS_BYTES * max(map(len, self._handles)))
        state = self.state
        state.stages, state.stage_count = (Stage * len(stages))(*stages), len(stages)
        state.statuses, state.epoch = ctypes.addressof(self._statuses), office.epoch

    def refuse(self, stream: Stream, status: int) -> NoReturn:
        self.check(stream, 0)
        raise ValueError(
            f"rank {self.channel.rank} could not receive ({MPI.Get_error_string(status)}). "
            f"Most likely a message was too long: {UNLIKE}"
        )

    def check(self, stream: Stream, nanoseconds: int) -> None:
        self.channel.check(nanoseconds / 1e9)
        self.channel.check_neighbours(nanoseconds / 1e9, self.ends)

    def require_no_failure(self, peer: int, form: int) -> None:
        if (failures := form % (1 << FAILURE_BITS)) != self.office.failures:
            pair = peer, self.channel.rank
            failed, other = pair if failures > self.office.failures else pair[::-1]
            raise ConnectionError(f"a kernel failed on rank {failed}, and {other} needed it")


def _retire(office: Office, address: int, stages: list[list[Any]]) -> None:
    if office.under_way == address:
        office.under_way = None  # as another transfer may come to have this address
        channels.abandoned.append(stages)
    else:
        _free(stages)


def _free(stages: list[list[Any]]) -> None:
    while stages and not MPI.Is_finalized():
        for request in stages.pop():
            request.Free()


def _free_boxes(stream: QueuedStream, boxes: list[list[DeviceBuffer]], pages: object) -> None:
    """The pages must last until the stream has read them."""
    with contextlib.suppress(DeviceError):
        stream.wait()
        for box in itertools.chain(*boxes):
            stream.backend.free(box)
