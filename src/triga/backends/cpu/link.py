"""Transfers between two devices of one process, which need no library: see `links.c`.

Each end counts the messages that it has sent, and packs them into two buffers in turn. It packs one
again only after it has heard from the other end, which had by then unpacked its last contents.
"""

from __future__ import annotations

import ctypes
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from triga.backends.base import (
    NO_BUFFER,
    MemoryView,
    QueuedBackend,
    QueuedStream,
    Stream,
    packed_view,
)
from triga.backends.cpu import library
from triga.backends.cpu.transfer import (
    BY_SHARING,
    Form,
    Header,
    Office,
    PortState,
    SideState,
    Slab,
    Stage,
    Transfer,
    packed_bytes,
)

_BYTE = np.dtype(np.uint8)


class BrokenLinkError(Exception):
    """Another device has failed, so its message will never come."""


class _EndState(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("peer", "sent", "received")),
        ("buffers", ctypes.c_void_p * 2),
        ("is_broken", ctypes.c_void_p),
        ("count", ctypes.c_int64),
    )


class End(Transfer):
    """One device's end of a link. Every `Send` needs its `Receive`, and both at the other end."""

    def __init__(self, stream: Stream, nbytes: int, is_broken: ctypes.c_int64) -> None:
        super().__init__(Office(queue=stream.queue), [[Form(_BYTE, (nbytes,))]], None)
        self.stream, self.side, self.port = stream, self.sides[0], PortState()
        self.owned: list[Any] = []  # memory and events
        sent, received = (
            ctypes.addressof(self.side) + field.offset
            for field in (SideState.sent, SideState.received)
        )
        self.own = _EndState(None, sent, received, is_broken=ctypes.addressof(is_broken))
        # The two ends keep in step, so each would hear just what it has said.
        self.side.said = self.side.heard = ctypes.pointer(Header())
        self.side.port, state = ctypes.pointer(self.port), self.state
        state.epoch, state.stage_count = 0, 1
        state.stages = ctypes.pointer(Stage(1, ctypes.addressof(self.own)))
        state.start, state.test = map(
            library.current().address_of, ("triga_start_link", "triga_test_link")
        )

    def restart(self) -> None:
        """Forget the messages so far, after a run that failed."""
        self.own.count = self.port.turn = self.office.under_way = 0
        self.side.sent = self.own.buffers[0]

    def _places(self, slabs: Sequence[Slab]) -> Iterator[tuple[tuple[int, MemoryView], Slab]]:
        """A link carries any slabs that fit, and other ones each way."""
        offset = 0
        for slab in slabs:
            place = packed_view(NO_BUFFER, slab.view.shape, slab.view.dtype)
            yield (0, place._replace(offset=offset)), slab
            offset += packed_bytes(slab.view)

    def refuse(self, stream: Stream, status: int) -> None:
        raise BrokenLinkError

    def check(self, stream: Stream, nanoseconds: int) -> None:
        """No wait is in vain, since a device that fails breaks its links."""

    def prepare(self, stream: Stream, _: int) -> None:
        raise AssertionError("a link keeps to its stream, and to one message at a time")

    review = prepare


def connect(one: Stream, other: Stream, nbytes: int, is_broken: ctypes.c_int64) -> tuple[End, End]:
    """The ends of a link for messages of up to this size. All waits end once it `is_broken`."""
    ends = End(one, nbytes, is_broken), End(other, nbytes, is_broken)
    pairs = ends, ends[::-1]
    is_shared = all(_reaches(end.stream, peer.stream) for end, peer in pairs)
    for end, peer in pairs:
        end.own.peer = ctypes.addressof(peer.own)
        (_share if is_shared else _through_host)(end, peer, nbytes)
        end.restart()
    return ends


def _reaches(stream: Stream, other: Stream) -> bool:
    own = stream.backend
    return isinstance(own, QueuedBackend) and own.shares_events and own.reaches(other.backend)


def _share(end: End, peer: End, nbytes: int) -> None:
    """The peer reads this GPU's outboxes, once an event says that they are packed."""
    assert isinstance(end.stream, QueuedStream)
    end.side.road, end.side.reaches_port = BY_SHARING, True
    for slot in range(2):
        outbox = end.stream.backend.allocate(nbytes)
        event: Any = end.stream.record()
        end.owned += outbox, event
        end.port.outboxes[slot][:] = peer.port.their_outboxes[slot][:] = outbox.as_bytes().pointer
        end.port.packed[slot] = peer.port.their_packed[slot] = int(event.handle)


def _through_host(end: End, peer: End, nbytes: int) -> None:
    backend = end.stream.backend
    pinner = max(backend, peer.stream.backend, key=lambda each: each.pins_memory)
    end.owned += (pinner.allocate_on_host(nbytes) for _ in range(2))
    end.own.buffers[:] = [buffer.address for buffer in end.owned]
    if backend.queued:
        end.owned.append(mailbox := backend.allocate(nbytes))
        end.side.outbox[:] = end.side.inbox[:] = mailbox.as_bytes().pointer
