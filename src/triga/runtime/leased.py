"""Small copies, fills and reads of leased arrays. Each says whether it could be done at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from triga.backends.base import HostArray
from triga.runtime.memory import admission, nodes
from triga.runtime.memory.admission import READ, READ_ANY, WRITE, Reach
from triga.runtime.memory.coherence import SMALL_BYTES
from triga.runtime.memory.lease import Use, note_done
from triga.runtime.memory.section import Section
from triga.runtime.memory.storage import Storage
from triga.runtime.scheduler import graph, timeline
from triga.runtime.scheduler.monitor import monitor
from triga.runtime.scope import current

_LARGEST_READ = 4 << 10  # bytes. A larger result is worth keeping on the host
_LARGEST_PEEK = 64 << 10  # up to here, a job costs more than reading again would


def copy(target: Section, source: Section) -> bool:
    return _do((target, source), (WRITE, READ), _copy_on_host, _queue_copy)


def _copy_on_host(target: Use, source: Use) -> None:
    target.host[...] = source.host


def _queue_copy(stream: Any, target: Use, source: Use) -> None:
    stream.copy(target.memory, source.memory)


def copy_element(target: Section, source: Section) -> bool:
    """The lease is on all of the source, which ever new elements would cut into many fragments."""
    is_at_hand = source.storage.lease and not source.storage.foreign
    return bool(is_at_hand) and _do((target, source), (WRITE, READ_ANY), _copy_on_host, _queue_copy)


def fill(target: Section, value: HostArray) -> bool:
    def queued(stream: Any, use: Use) -> None:
        stream.fill(use.memory, value.tobytes())

    return _do([target], (WRITE,), lambda use: use.host.fill(value), queued)


def read(result: HostArray, source: Section) -> bool:
    """Only under a lease that is there, and writes: any wait is then for the whole stream."""

    def queued(stream: Any, from_: Use) -> None:
        result.reshape(-1)[:] = np.frombuffer(stream.read(from_.memory), result.dtype)

    storage, lease = source.storage, source.storage.lease
    if not lease or result.nbytes > _LARGEST_READ or storage.foreign:
        return False
    if storage.windows and not (lease.has_writes and source.view.is_packed):
        return False
    return _do([source], (READ,), lambda from_: np.copyto(result, from_.host), queued)


def peek(result: HostArray, source: Section) -> bool:
    """Wait for a small array that jobs leave on a GPU, such as a verdict, and read them there."""
    storage, scope = source.storage, current()
    is_plain = not (storage.host or storage.foreign or storage.home or storage.is_restricted)
    if not (is_plain and 0 < storage.nbytes <= _LARGEST_PEEK and source.view is storage.own_view):
        return False
    if not scope.may_lease or timeline.logs or nodes.lost:
        return False
    with monitor:
        makers = _makers(storage, scope.first)
    graph.wait(makers)
    with monitor:  # so that nothing is submitted that writes to it
        makers = _makers(storage, scope.first)
        if not makers or not all(maker.done and not maker.failure for maker in makers):
            return False
        backend: Any = scope.first.backend
        content = backend.peek(storage.windows[scope.first][storage.box].view)
    result.reshape(-1)[:] = np.frombuffer(content, result.dtype)
    return True


def _makers(storage: Storage, node: nodes.Node) -> list[graph.Future]:
    """Those of the array's whole copy on a device. There are none if it has no such copy."""
    window: Any = storage.windows.get(node, {}).get(storage.box)
    fragments = storage.fragments.cover(storage.box)
    if not all(window in fragment.copies for fragment in fragments):
        return []
    return [fragment.copies[window] for fragment in fragments]


def _do(
    sections: Sequence[Section],
    reaches: Sequence[Reach],
    on_host: Callable[..., None],
    queued: Callable[..., None],
) -> bool:
    scope = current()
    node, first = scope.first, sections[0]
    if not scope.may_lease or not admission.may_lease(node, scope.cap):
        return False
    is_large = first.storage.nbytes > SMALL_BYTES and first.view.nbytes > SMALL_BYTES
    if 0 in first.shape or (is_large and node.is_host):  # which threads and Ctrl-C would want
        return False
    with monitor.lock:
        uses = admission.admit_all(node, sections, reaches)
        if uses is None:
            return False
        if node.is_host:
            on_host(*uses)
            return True
        if any(use.lease.gates or use.lease.is_shared for use in uses):
            return False
        with node.lane.lock:
            node.lane.marker()
            queued(node.lane.stream, *uses)
            note_done(uses, node)
        return True
