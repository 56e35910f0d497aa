"""Shares the memory behind an array with other libraries, by DLPack."""

from __future__ import annotations

import weakref
from typing import Any

from triga.backends.base import MemoryView
from triga.runtime import scope
from triga.runtime.memory import capsules, nodes, views
from triga.runtime.memory.nodes import Node
from triga.runtime.memory.storage import AN_ELEMENT, Operand, Storage
from triga.runtime.scheduler.graph import NOTHING
from triga.runtime.scheduler.monitor import monitor
from triga.runtime.submit import Job, acquire


def home_for(storage: Storage) -> Node:
    """Where it is shared already, or else the current GPU, or else the host."""
    first = scope.current().first
    if storage.home is not None and storage.sharers:
        return storage.home.node
    return first if first.kind == "cuda" else nodes.host()


def destination(
    storage: Storage, dl_device: tuple[int, int] | None, copy: bool | None
) -> tuple[Node, bool]:
    """Where a consumer gets an array, and whether what it gets is a copy."""
    node = home_for(storage)
    if dl_device is None or tuple(dl_device) == capsules.device_of(node):
        return node, bool(copy)
    if dl_device[0] not in (capsules.CPU, capsules.CUDA) or (storage.sharers and copy is False):
        raise BufferError(f"this array cannot be shared on DLPack's device {dl_device}")
    node = nodes.host() if dl_device[0] == capsules.CPU else nodes.node("cuda", dl_device[1])
    return node, bool(copy or storage.sharers)


def export(storage: Storage, view: MemoryView, node: Node, max_version: Any, is_copy: bool) -> Any:
    """Waits for the contents, so that they are ready on whatever stream the consumer names."""
    if storage.is_element:  # a consumer may ignore "read-only", and its write would be lost
        raise BufferError(f"cannot share this array: it is {AN_ELEMENT}")
    if storage.read_only and not capsules.has_flags(max_version):
        raise BufferError(
            "this array is read-only, which DLPack before 1.0 cannot say: pass a copy"
        )
    flags = capsules.IS_COPIED * is_copy | capsules.READ_ONLY * storage.read_only
    if 0 in view.shape:
        return capsules.capsule_of(view, node, None, max_version, flags)

    # As a write, so that pending readers are done before the consumer can change anything.
    sharer, everything = capsules.Sharer(storage), (storage.box,)
    writes = () if storage.read_only else everything
    whole = views.embed(storage.view, storage.view)
    operand = Operand(storage, whole, everything, writes, wants_whole=True)
    with monitor:
        acquire(Job("DLPack", node, [operand], lambda _: NOTHING, is_traced=False), scope.current())
        storage.home = storage.on_host() if node.is_host else storage.windows[node][storage.box]
        storage.home.is_lent = True
        storage.sharers = storage.sharers or weakref.WeakSet()
        if isinstance(storage.sharers, weakref.WeakSet):
            storage.sharers.add(sharer)
    shared = views.embed(view, storage.view).within(storage.home.view)
    return capsules.capsule_of(shared, node, sharer, max_version, flags)
