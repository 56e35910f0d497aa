"""The transfer of halos: a message each way on each side, by the best road that the side has."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np
from mpi4py import MPI

from triga.backends.base import Backend, HostArray, Stream
from triga.backends.cpu.transfer import (
    BY_DEVICE,
    BY_HOST,
    BY_SHARING,
    IN_THE_MESSAGE,
    Form,
    Header,
)
from triga.mpi import channel as channels
from triga.mpi import roads
from triga.mpi.channel import SAME_ARRAYS, UNLIKE, Channel, End
from triga.mpi.roads import Port
from triga.mpi.transfers import HEADER_BYTES, RankTransfer
from triga.ranks import births
from triga.runtime.caches import keep

_WITH_THE_HEADER = 8 << 10  # bytes. A longer payload is a message of its own


class Exchange(RankTransfer):
    def __init__(
        self,
        channel: Channel,
        ends: Sequence[End],
        forms: Sequence[Sequence[Form]],
        meaning: object,
    ) -> None:
        super().__init__(channel, forms, meaning)
        self.ends, self._ports = ends, [self.line.ports[end] for end in ends]
        self._buffers = [[self.allocate(HEADER_BYTES + s.nbytes) for _ in "oi"] for s in self.sides]
        for side, port, buffers in zip(self.sides, self._ports, self._buffers, strict=True):
            side.port = ctypes.pointer(port.state)
            side.said, side.heard = (b.ctypes.data_as(ctypes.POINTER(Header)) for b in buffers)
            side.sent, side.received = (b.ctypes.data + HEADER_BYTES for b in buffers)

    def requests(self, backend: Backend) -> list[list[Any]]:
        comm, receives, sends = self.channel.comm, [], []
        for number, (peer, tag) in enumerate(self.ends):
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
        sides = list(zip(self.ends, self._ports, self.sides, strict=True))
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
        for (peer, _), side in zip(self.ends, self.sides, strict=True):
            if (form := side.heard[0].form) not in (0, side.said[0].form):  # 0: it has yet to come
                self.require_no_failure(peer, form)
                raise ValueError(f"rank {peer} is in another kind of exchange: {UNLIKE}")

    def _compare(self, ends: list[End]) -> None:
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

    def _trade(self, ports: dict[End, Port]) -> None:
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
