"""Exchanges halos.

Corners travel in steps: each axis has a round of its own, whose slabs include the halos that
earlier rounds filled. Without corners one round serves all axes. Adding halos into their owners is
the same plan, run backwards.

A round is two tasks. One starts the messages and is urgent; the other waits for them and is not, so
that even a rank with one thread computes its interior in between. Both run on the host, and the
runtime brings them just their slabs, through its pinned staging, from whichever devices have them.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import triga as tg
from triga.mpi.channel import DIGEST_BYTES, SAME_ARRAYS, UNLIKE, Channel, Pending, digest
from triga.mpi.job import turn
from triga.mpi.layout import Axis
from triga.ranks import births

Slab = tuple[Any, ...]  # an index into a local array


class Side(NamedTuple):
    """One side of a block, which has another rank beyond it."""

    peer: int
    edge: Slab
    halo: Slab
    number: int  # the peer's facing side has this number with its last bit flipped


class Round(NamedTuple):
    sides: list[Side]
    wraps: list[tuple[Slab, Slab]]  # a halo and its owner, on a periodic axis that is not cut
    has_messages: bool  # on any rank


def plan(
    axes: Sequence[Axis], place: Sequence[int], chosen: Sequence[int], corners: bool
) -> list[Round]:
    """The rounds that fill the halos of the chosen axes, for the block at this place."""
    lengths = [len(range(a.cells)[a.block(p)]) for a, p in zip(axes, place, strict=True)]
    spans = [_span(*each, corners) for each in zip(axes, place, lengths, strict=True)]
    rounds: list[Round] = []
    for number in chosen:
        axis, length, width = axes[number], lengths[number], axes[number].halo
        if not width:
            continue

        def slab(start: int, width: int = width, number: int = number) -> Slab:
            return ..., *spans[:number], slice(start, start + width), *spans[number + 1 :]

        sides, wraps = [], []
        if axis.ranks > 1:
            for upper, step in enumerate((-1, 1)):
                if (peer := _neighbour(axes, place, number, step)) is not None:
                    edge, halo = (length, length + width) if upper else (width, 0)
                    sides.append(Side(peer, slab(edge), slab(halo), 2 * number + upper))
        elif axis.periodic:
            wraps = [(slab(h, w), slab(owner, w)) for h, owner, w in _wraps(length, width)]
        rounds.append(Round(sides, wraps, axis.ranks > 1))
        if corners:
            spans[number] = slice(None)
    if corners:
        return rounds
    sides = [side for each in rounds for side in each.sides]
    wraps = [wrap for each in rounds for wrap in each.wraps]
    return [Round(sides, wraps, any(each.has_messages for each in rounds))]


def _span(axis: Axis, place: int, length: int, corners: bool) -> slice:
    """What a block owns along an axis. For corners, that includes cells beyond the grid's end."""
    has_ends = corners and not axis.periodic
    start = 0 if has_ends and place == 0 else axis.halo
    return slice(start, None if has_ends and place == axis.ranks - 1 else axis.halo + length)


def _neighbour(axes: Sequence[Axis], place: Sequence[int], number: int, step: int) -> int | None:
    there = [*place[:number], place[number] + step, *place[number + 1 :]]
    if not axes[number].periodic and not 0 <= there[number] < axes[number].ranks:
        return None
    return int(np.ravel_multi_index(there, [axis.ranks for axis in axes], mode="wrap"))


def _wraps(length: int, width: int) -> Iterator[tuple[int, int, int]]:
    """The starts of a halo and of its owner, and their width. A halo may wrap more than once."""
    for done in range(0, width, length):
        part = min(length, width - done)
        yield width - done - part, width + length - part, part
        yield width + length + done, width, part


def fill(channel: Channel | None, rounds: Sequence[Round], arrays: Sequence[Any]) -> None:
    """Copy each owner's values into the halos that mirror them."""
    labels = births.labels(arrays) if channel else []
    for sides, wraps, has_messages in rounds:
        if channel and has_messages:
            messages = _Messages(channel, sides, "copy", labels)
            _start_exchange(turn(), messages, *(a[side.edge] for side in sides for a in arrays))
            _fill_halos(turn(), messages, *(a[side.halo] for side in sides for a in arrays))
        for halo, owner in wraps:
            for a in arrays:
                a[halo] = a[owner]


def fold(
    channel: Channel | None, rounds: Sequence[Round], arrays: Sequence[Any], op: np.ufunc
) -> None:
    """Combine each halo into the cells that it mirrors."""
    labels = births.labels(arrays) if channel else []
    for sides, wraps, has_messages in reversed(rounds):
        if channel and has_messages:
            messages = _Messages(channel, sides, op.__name__, labels)
            _start_exchange(turn(), messages, *(a[side.halo] for side in sides for a in arrays))
            _fold_halos(turn(), messages, op, *(a[side.edge] for side in sides for a in arrays))
        for halo, owner in wraps:
            for a in arrays:
                _combine(a[owner], a[halo], op)


class _Messages:
    """What the first task of a round hands to the second.

    Each side gets one message: a digest of what its slabs are, their arrays' labels, and the slabs.
    """

    def __init__(
        self, channel: Channel, sides: Sequence[Side], purpose: str, labels: list[births.Label]
    ) -> None:
        self._channel, self._sides, self._purpose = channel, sides, purpose
        self._labels = labels
        self._table = np.array(labels, np.int64).reshape(-1, len(births.Label._fields))
        self._pending: list[Pending] = []
        self._incoming: list[tuple[NDArray[Any], bytes]] = []

    def start(self, slabs: Sequence[NDArray[Any]]) -> None:
        self._channel.begin()
        self._pending, self._incoming = [], []
        for place, side in enumerate(self._sides):
            count = len(slabs) // len(self._sides)
            own = slabs[place * count : (place + 1) * count]
            layout, mark = _layout(self._purpose, *((slab.dtype, slab.shape) for slab in own))
            outgoing, incoming = np.empty((), layout), np.empty((), layout)
            fields = [mark, self._table, *own]
            for name, values in zip(outgoing.dtype.names or (), fields, strict=True):
                outgoing[name] = values
            self._pending += self._channel.receive(incoming, side.peer, side.number ^ 1)
            self._pending += self._channel.send(outgoing, side.peer, side.number)
            self._incoming.append((incoming, mark))

    def finish(self) -> list[NDArray[Any]]:
        self._channel.wait(self._pending)
        slabs, doubts = [], {}
        for side, (incoming, mark) in zip(self._sides, self._incoming, strict=True):
            theirs, labels, *values = (incoming[name] for name in incoming.dtype.names or ())
            if theirs.tobytes() != mark:
                raise ValueError(f"rank {side.peer} is in another kind of exchange: {UNLIKE}")
            if labels[:, births.SOURCE].tobytes() != self._table[:, births.SOURCE].tobytes():
                others = [births.Label(*row) for row in labels.tolist()]
                doubts[side.number] = list(map(births.Label.is_distinct_from, self._labels, others))
            slabs += values
        if doubts:
            self._compare(doubts)
        return slabs

    def _compare(self, doubts: dict[int, list[bool]]) -> None:
        """Both ends of a side see that their labels differ. Raise if both find the arrays to."""
        sides = [side for side in self._sides if side.number in doubts]
        own = np.array([doubts[side.number] for side in sides])
        theirs, pending = np.empty_like(own), []
        for side, outgoing, incoming in zip(sides, own, theirs, strict=True):
            pending += self._channel.receive(incoming, side.peer, side.number ^ 1)
            pending += self._channel.send(outgoing, side.peer, side.number)
        self._channel.wait(pending)
        for side, proved in zip(sides, own & theirs, strict=True):
            if proved.any():
                raise ValueError(
                    f"ranks {self._channel.rank} and {side.peer} exchange different arrays, as "
                    f"argument {proved.argmax() + 1}: {SAME_ARRAYS}"
                )


@functools.lru_cache(maxsize=1024)
def _layout(purpose: str, *forms: tuple[Any, tuple[int, ...]]) -> tuple[np.dtype[Any], bytes]:
    labels = np.int64, (len(forms), len(births.Label._fields))
    fields = [("", *form) for form in [(f"V{DIGEST_BYTES}", ()), labels, *forms]]
    return np.dtype(fields, align=True), digest((purpose, forms))


@tg.task(priority=1, host=True, checked=False)
def _start_exchange(turn: tg.InOut, messages: _Messages, *slabs: tg.In) -> None:
    messages.start(slabs)


@tg.task(priority=-1, host=True, checked=False)
def _fill_halos(turn: tg.InOut, messages: _Messages, *halos: tg.Out) -> None:
    for halo, values in zip(halos, messages.finish(), strict=True):
        halo[...] = values


@tg.task(priority=-1, host=True, checked=False)
def _fold_halos(turn: tg.InOut, messages: _Messages, op: np.ufunc, *edges: tg.InOut) -> None:
    for edge, values in zip(edges, messages.finish(), strict=True):
        op(edge, values, out=edge)


@tg.kernel
def _combine(owner: Any, halo: Any, op: Callable[[Any, Any], Any]) -> None:
    for cell in tg.parallel(*owner.shape):
        owner[cell] = op(owner[cell], halo[cell])
