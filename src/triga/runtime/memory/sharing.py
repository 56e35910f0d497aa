"""Keeps the promise made for an array that another library can see: it has one home, and no copies.

The other library may write there at any time, and tells nobody. So every job starts by forgetting
all other copies, and does not return before its results are home, or are on their way there in a
stream that the other library's follows.

On CUDA a job acts as if it were on the stream that the other library is using at the call: it comes
after what is on that stream, and before what is put there later. CUDA itself keeps that order with
the default stream. With any other, events do.
"""

from __future__ import annotations

from triga.backends.base import MemoryView
from triga.runtime.memory import coherence
from triga.runtime.memory.nodes import Node
from triga.runtime.memory.storage import Operand, Placed, Storage, Window, storage_over
from triga.runtime.scheduler.graph import Future
from triga.runtime.scheduler.monitor import monitor


def adopt(node: Node, memory: MemoryView, writable: bool) -> tuple[Storage, MemoryView]:
    """A storage over another library's memory, and the view of it that `memory` is."""
    storage, view = storage_over(node, memory)
    storage.read_only = not writable
    if 0 not in view.shape:
        storage.home, storage.sharers = storage.foreign, (True,)  # for as long as it exists
        with monitor:
            catch_up(storage)
    return storage, view


def catch_up(storage: Storage) -> None:
    """Allow for whatever the other library has done, and notice if it has let go."""
    home = storage.home
    if home is None:
        return
    for fragment in storage.fragments.cover(storage.box):
        if home in fragment.copies:
            fragment.copies = {home: fragment.copies[home]}
    if home.node.backend.queued:
        # The first stream follows the other library's work. Transfers and tasks follow this.
        marker = home.node.lane.after_libraries()
        home.fence = [*(future for future in home.fence if not future.done), marker]
    if not storage.sharers:
        storage.home = None


def send_home(operand: Operand, future: Future) -> set[Future]:
    """Return the futures to wait for before the other library may look."""
    storage, unseen = operand.storage, {future}
    if storage.home is None:
        return set()
    for box in operand.writes:
        coherence.fetch(storage, storage.home, box, unseen)
    lane = storage.home.node.lane
    queued = {future for future in unseen if future.issued and future.lane is lane}
    for stream in {
        future.backlog.stream for future in queued if future.backlog and not future.done
    }:
        stream.lead(stream.library_streams())
    return unseen - queued


def check_apart(name: str, placed: Placed) -> None:
    """Refuse arrays that are one piece of memory at home, but would be two on this device."""
    away = [
        (operand, place)
        for operand, window in placed.items()
        if (place := operand.storage.home or operand.storage.foreign) and place is not window
    ]
    for writer, one in away:
        for other, two in away if writer.writes else ():
            is_shared = writer.storage.home or other.storage.home
            if one is not two and is_shared and one.node is two.node and _overlap(one, two):
                raise ValueError(
                    f"two arguments of {name} share memory on {one.node.name}, and it writes one: "
                    "run it on that device, or pass views of a single tg.Array"
                )


def _overlap(one: Window, two: Window) -> bool:
    a, b = one.view.buffer, two.view.buffer
    return a.address < b.address + b.nbytes and b.address < a.address + a.nbytes
