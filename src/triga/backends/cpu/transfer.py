"""Python's side of `messages.c`: the messages of one exchange, as the executor sees them.

A transfer has one message each way on each of its *sides*. That is a header, and a payload of
packed slabs, which takes one of three roads:

    BY_HOST     through host memory, which is pinned for a GPU
    BY_DEVICE   from one GPU's memory to another's, by a library that knows them
    BY_SHARING  not at all: the receiver reads the sender's outbox, once an event says it is packed

The sender chooses, and a receiver on any device can take any of them.
"""

from __future__ import annotations

import ctypes
import itertools
import math
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from triga.backends import support
from triga.backends.base import MemoryView, Stream, packed_strides
from triga.backends.commands import Move, Pointer, Receive, Send
from triga.backends.formulas import Number

BY_HOST, BY_DEVICE, BY_SHARING = range(3)
IN_THE_MESSAGE = -1
FAILURE_BITS = 24  # the lowest of a header's form, which count the sender's failures

_Word, _Address, _Pointer = ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64 * 2


def _named(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class Header(ctypes.Structure):
    """`form` is a digest of what the slabs are, and `identity` of which arrays they are from.

    `offer` numbers the outboxes that the sender could share, and `slot` is the one that it used.
    """

    _fields_ = _named(_Word, "form identity offer slot")


class PortState(ctypes.Structure):
    """The outboxes that the two ends of a side share, which serve all of their transfers.

    Each end uses its two in turn. It packs one only after it has heard from the other end, who had
    by then unpacked that one's last contents. So no message needs an acknowledgement.
    """

    _fields_ = (
        *_named(_Word, "offer offer_heard turn"),
        *_named(_Pointer * 2, "outboxes their_outboxes"),
        *_named(_Address * 2, "packed their_packed"),
    )


class SideState(ctypes.Structure):
    """`sent` and `received` are on the host. `mailbox` is where the executor's moves go now.

    A side whose `road` is `BY_DEVICE` also receives straight into its `inbox`.
    """

    _fields_ = (
        ("port", ctypes.POINTER(PortState)),
        *_named(ctypes.POINTER(Header), "said heard"),
        *_named(_Address, "sent received"),
        *_named(_Pointer, "outbox inbox"),
        *_named(_Word, "nbytes form road reaches_port"),
        ("mailbox", _Pointer),
    )


class Stage(ctypes.Structure):
    """Requests that start together, once those of the stage before are done."""

    _fields_ = ("count", _Word), ("requests", _Address)


class Office(ctypes.Structure):
    """What transfers share that go one at a time. A new `epoch` has them all prepared again."""

    _fields_ = *_named(_Word, "count epoch failures"), *_named(_Address, "queue under_way")


class TransferState(ctypes.Structure):
    """`start` and `test` are called as `MPI_Startall` and `MPI_Testall` are."""

    _fields_ = (
        ("owner", _Address),
        ("office", ctypes.POINTER(Office)),
        *_named(_Word, "epoch side_count stage_count stage"),
        ("sides", ctypes.POINTER(SideState)),
        ("stages", ctypes.POINTER(Stage)),
        *_named(_Address, "start test statuses"),
        *_named(_Word, "rank ranks block_bytes operation type"),
    )


class Form(NamedTuple):
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class Slab(NamedTuple):
    """Some elements of an array that a list is given. The view's offset counts from `pointer`."""

    pointer: Pointer
    view: MemoryView


def packed_bytes(slab: Form | MemoryView) -> int:
    """What a slab takes of a message, so that the next one is aligned."""
    return -(-slab.nbytes // 16) * 16


def digest(value: object) -> int:
    return zlib.crc32(repr(value).encode())


class Transfer(ABC):
    """`forms` has those of each side's slabs. Its two ends must agree on them, and on `meaning`.

    The executor calls the abstract methods.
    """

    def __init__(self, office: Office, forms: Sequence[Sequence[Form]], meaning: object) -> None:
        self.office, self.sides = office, (SideState * len(forms))()
        self._offsets = [[0, *itertools.accumulate(map(packed_bytes, own))] for own in forms]
        for side, own, offsets in zip(self.sides, forms, self._offsets, strict=True):
            side.nbytes = offsets[-2] + own[-1].nbytes
            side.form = (1 + digest((meaning, *own))) << FAILURE_BITS
        self.state = TransferState(id(self), ctypes.pointer(office), -1, len(forms))
        self.state.sides, self.address = self.sides, ctypes.addressof(self.state)

    @property
    def is_under_way(self) -> bool:
        return bool(self.office.under_way == self.address)

    def send(self, slabs: Sequence[Slab], identity: Number, heeds_status: bool) -> Send:
        """The slabs come side by side."""
        moves = [move for at, slab in self._places(slabs) for move in moves_between(at, slab)]
        return Send(self, moves, identity, heeds_status)

    def receive(self, slabs: Sequence[Slab]) -> Receive:
        moves = [move for at, slab in self._places(slabs) for move in moves_between(slab, at)]
        return Receive(self, moves)

    def _places(self, slabs: Sequence[Slab]) -> Iterator[tuple[tuple[int, MemoryView], Slab]]:
        places = ((n, offset) for n, own in enumerate(self._offsets) for offset in own[:-1])
        for (side, offset), slab in zip(places, slabs, strict=True):
            strides = packed_strides(slab.view.shape, slab.view.dtype.itemsize)
            yield (side, slab.view._replace(offset=offset, strides=strides)), slab

    @abstractmethod
    def prepare(self, stream: Stream, _: int) -> None:
        """Before it is sent from another stream or in a new epoch, or while one is under way."""

    @abstractmethod
    def refuse(self, stream: Stream, status: int) -> None:
        """Raise what `start` or `test` has returned."""

    @abstractmethod
    def check(self, stream: Stream, nanoseconds: int) -> None:
        """Now and then in a long wait. Raise if that is in vain."""

    @abstractmethod
    def review(self, stream: Stream, _: int) -> None:
        """A header that was heard differs from the one that was said, or makes a new offer."""

    def download(self, stream: Stream, side: int) -> None:
        """Bring a payload that has arrived on a GPU to the host."""
        raise NotImplementedError


def moves_between(
    target: tuple[Pointer | int, MemoryView], source: tuple[Pointer | int, MemoryView]
) -> Iterator[Move]:
    for groups, words in support.moves(target[1], source[1]):
        if groups:
            yield Move(groups, target[0], source[0], words)
