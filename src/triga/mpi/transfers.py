"""Transfers between ranks, as persistent requests that the executor starts and tests by itself.

It calls MPI by the addresses of two functions in the library that mpi4py loaded, so Triga needs
none of MPI's headers.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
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
    BY_DEVICE,
    BY_HOST,
    BY_SHARING,
    FAILURE_BITS,
    IN_THE_MESSAGE,
    Form,
    Header,
    Office,
    Stage,
    Transfer,
)
from triga.errors import DeviceError
from triga.mpi import channel as channels
from triga.mpi import roads
from triga.mpi.channel import SAME_ARRAYS, UNLIKE, Channel, Pending
from triga.mpi.roads import Port
from triga.ranks import births
from triga.runtime.caches import keep

HEADER_BYTES = ctypes.sizeof(Header)
_STATUS_BYTES = 64  # more than any library's
_WITH_THE_HEADER = 8 << 10  # bytes. A longer payload is a message of its own


class Line:
    """What the transfers of one channel share."""

    def __init__(self, channel: Channel) -> None:
        self.ports: dict[tuple[int, int], Port] = defaultdict(Port)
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

    def require_no_failure(self, peer: int, form: int) -> None:
        if (failures := form % (1 << FAILURE_BITS)) != self.office.failures:
            pair = peer, self.channel.rank
            failed, other = pair if failures > self.office.failures else pair[::-1]
            raise ConnectionError(f"a kernel failed on rank {failed}, and {other} needed it")


def _retire(office: Office, address: int, stages: list[list[Any]]) -> None:
    if office.under_way == address:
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


class Exchange(RankTransfer):
    """`ends` has the rank beyond each side, and the side's number."""

    def __init__(
        self,
        channel: Channel,
        ends: Sequence[tuple[int, int]],
        forms: Sequence[Sequence[Form]],
        meaning: object,
    ) -> None:
        super().__init__(channel, forms, meaning)
        self._ends, self._ports = ends, [self.line.ports[end] for end in ends]
        self._buffers = [[self.allocate(HEADER_BYTES + s.nbytes) for _ in "oi"] for s in self.sides]
        for side, port, buffers in zip(self.sides, self._ports, self._buffers, strict=True):
            side.port = ctypes.pointer(port.state)
            side.said, side.heard = (b.ctypes.data_as(ctypes.POINTER(Header)) for b in buffers)
            side.sent, side.received = (b.ctypes.data + HEADER_BYTES for b in buffers)

    def requests(self, backend: Backend) -> list[list[Any]]:
        comm, receives, sends = self.channel.comm, [], []
        for number, (peer, tag) in enumerate(self._ends):
            outgoing, incoming = self._messages(backend, number)
            receives += [comm.Recv_init([part, MPI.BYTE], peer, tag ^ 1) for part in incoming]
            sends += [comm.Send_init([part, MPI.BYTE], peer, tag) for part in outgoing]
        return [receives + sends]

    def _messages(self, backend: Backend, number: int) -> tuple[list[Any], list[Any]]:
        """Their number follows from the size alone, so the two ends need not take one road."""
        side, port = self.sides[number], self._ports[number]
        self.office.epoch += port.reserve(backend, side.nbytes)
        side.reaches_port = port.backend is backend
        is_short = side.nbytes <= min(_WITH_THE_HEADER, channels.MESSAGE_BYTES)
        if side.reaches_port and port.is_open:
            side.road = BY_SHARING
        elif backend.kind == "cuda" and not is_short and roads.takes_device_memory():
            side.road = BY_DEVICE
        else:
            side.road = BY_HOST

        def parts(buffer: HostArray, box: Any) -> list[Any]:
            header, payload = buffer[:HEADER_BYTES], buffer[HEADER_BYTES:]
            if side.road == BY_DEVICE:
                payload = np.ctypeslib.as_array((ctypes.c_uint8 * side.nbytes).from_address(box[1]))
            return [buffer] if is_short else [header, *channels.pieces(payload)]

        outgoing, incoming = map(parts, self._buffers[number], (side.outbox, side.inbox))
        if side.road == BY_SHARING:
            outgoing = [outgoing[0][:HEADER_BYTES], *(part[:0] for part in outgoing[1:])]
        return outgoing, incoming

    def check(self, stream: Stream, nanoseconds: int) -> None:
        self._require_alike()
        super().check(stream, nanoseconds)

    def review(self, stream: Stream, _: int) -> None:
        self._require_alike()
        sides = list(zip(self._ends, self._ports, self.sides, strict=True))
        doubts = {}
        for end, port, side in sides:
            own, theirs = (births.parts_of(h[0].identity) for h in (side.said, side.heard))
            if (
                own[0] != theirs[0]
                and own[1] == theirs[1]
                and (own[0], theirs[0]) not in port.cleared
            ):
                doubts[end] = port, (own[0], theirs[0])
        if doubts:
            self._compare(list(doubts))
        for port, pair in doubts.values():
            keep(port.cleared, pair, True)
        if trading := {end: port for end, port, side in sides if port.hear(side.heard[0].offer)}:
            self._trade(trading)

    def _require_alike(self) -> None:
        for (peer, _), side in zip(self._ends, self.sides, strict=True):
            if (form := side.heard[0].form) not in (0, side.said[0].form):  # 0: it has yet to come
                self.require_no_failure(peer, form)
                raise ValueError(f"rank {peer} is in another kind of exchange: {UNLIKE}")

    def _compare(self, ends: list[tuple[int, int]]) -> None:
        """Both ends of a side see that their births differ. Raise if both find the arrays to."""
        own = births.labels(self.sides[0].said[0].identity)
        others = self.channel.swap(dict.fromkeys(ends, own))
        found = [list(map(births.Label.is_distinct_from, own, theirs)) for theirs in others]
        answers = self.channel.swap(dict(zip(ends, found, strict=True)))
        for (peer, _), here, there in zip(ends, found, answers, strict=True):
            if True in (proved := list(map(min, here, there))):
                raise ValueError(
                    f"ranks {self.channel.rank} and {peer} exchange different arrays, as "
                    f"argument {proved.index(True) + 1}: {SAME_ARRAYS}"
                )

    def _trade(self, ports: dict[tuple[int, int], Port]) -> None:
        terms = self.channel.swap({end: port.terms() for end, port in ports.items()})
        opened = {end: ports[end].accept(*theirs) for end, theirs in zip(ports, terms, strict=True)}
        for end, has_opened in zip(ports, self.channel.swap(opened), strict=True):
            ports[end].is_open = has_opened and opened[end]
        self.office.epoch += 1

    def download(self, stream: Stream, number: int) -> None:
        side, port = self.sides[number], self._ports[number]
        sender: Any = self.line.stream
        backend = sender.backend
        if (slot := side.heard[0].slot) == IN_THE_MESSAGE:
            source = self.boxes(sender)[number][1]
        else:
            backend, source = port.backend, port.await_theirs(slot, side.nbytes)
        backend.download(self._buffers[number][1][HEADER_BYTES:], source.as_bytes())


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
