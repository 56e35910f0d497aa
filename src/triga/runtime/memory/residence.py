"""Finds each operand of a job a window on the device, evicting others if it must.

A kernel's arrays get whole windows when they fit, since the next kernel usually wants a slightly
different part. A tile gets a window of its own, unless one that holds it is there already. A piece
of a split launch gets slabs, with a margin for the halos of the kernels that follow.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import TypeAlias

from triga.backends.base import OutOfMemoryError
from triga.runtime.memory import boxes, coherence, sharing
from triga.runtime.memory.boxes import Box
from triga.runtime.memory.nodes import Node
from triga.runtime.memory.storage import Operand, Placed, Storage, Window
from triga.runtime.scheduler import graph, timeline
from triga.runtime.scheduler.graph import NOTHING, Future

Wish: TypeAlias = tuple[Storage, Box]

_LONGEST_FENCE = 8


def find_windows(
    name: str, node: Node, operands: Sequence[Operand], cap: int | None, is_piece: bool
) -> Placed:
    if _is_settled(node, cap):
        with contextlib.suppress(KeyError):
            if is_piece:
                return {
                    o: _only_window(node, o.storage, o.storage.box if o.wants_whole else o.needs)
                    for o in operands
                }
            placed = {o: o.storage.windows[node][o.storage.box] for o in operands}
            for window in placed.values():
                node.memory.touch(window)
            return placed
    windows = _choose(name, node, operands, cap, is_piece)
    placed = dict(zip(operands, windows, strict=True))
    for operand, window in placed.items() if is_piece else ():
        window.is_slab = operand.storage.has_slabs = True
    return placed


def find_slabs(name: str, node: Node, wishes: Sequence[Wish], cap: int | None) -> list[Window]:
    """The same for pieces that need these boxes between them."""
    if node.is_host:
        windows = [storage.on_host() for storage, _ in wishes]
        for window in windows:
            window.is_lent = True
        return windows
    if _is_settled(node, cap):
        with contextlib.suppress(KeyError):
            return [_only_window(node, *wish) for wish in wishes]
    operands = [Operand(storage, storage.embedding, (box,), ()) for storage, box in wishes]
    return list(find_windows(name, node, operands, cap, is_piece=True).values())


def _is_settled(node: Node, cap: int | None) -> bool:
    """Whether to try the usual case of a long run, in which every array is there already."""
    memory = node.memory
    memory.collect()
    return not timeline.logs and (cap is None or memory.used + memory.pooled <= cap)


def _only_window(node: Node, storage: Storage, wanted: Box | None) -> Window:
    present = storage.windows[node]
    if len(present) == 1:
        (window,) = present.values()
        if wanted and boxes.contains(window.box, wanted):
            node.memory.touch(window)
            return window
    raise KeyError(node)


def limit_of(node: Node, cap: int | None) -> int:
    return min(cap or node.memory.capacity, node.memory.capacity)


def room_on(node: Node, cap: int | None) -> int:
    """What pieces may count on now. A GPU's driver and other programs hold part of its memory."""
    limit, memory, headroom = limit_of(node, cap), node.memory, node.backend.headroom
    if not headroom:
        return limit
    reachable = memory.used + memory.pooled + (node.backend.free_memory() or 0)
    return min(limit, max(reachable - headroom, reachable // 2))


def needed_bytes(node: Node, operands: Sequence[Operand]) -> int:
    """The least memory that a job with these operands can do with."""
    return _demand(node, _needs(node, [operand for operand in operands if operand.needs]))


def fits(node: Node, operands: Sequence[Operand], cap: int | None) -> bool:
    return node.is_host or needed_bytes(node, operands) <= room_on(node, cap)


def _choose(
    name: str, node: Node, operands: Sequence[Operand], cap: int | None, is_piece: bool
) -> list[Window]:
    limit = limit_of(node, cap)
    if all(o.wants_whole or o.needs == o.storage.box for o in operands):  # `_needs` is slow
        wishes = [(operand.storage, operand.storage.box) for operand in operands]
        if _demand(node, wishes) <= limit:
            with contextlib.suppress(MemoryError):
                return _grant(node, wishes, limit)
    needs = _needs(node, operands)
    whole = {operand.storage for operand in operands if operand.wants_whole}
    for has_margin in (True, False)[not is_piece :]:
        wishes = [
            (storage, storage.box if storage in whole else _roomy(node, storage, box, has_margin))
            for storage, box in needs
        ]
        if wishes != needs and _demand(node, wishes) <= limit:
            with contextlib.suppress(MemoryError):
                return _grant(node, wishes, limit)
    if (needed := _bytes(node, needs)) > limit:
        bound = "the memory cap is" if limit == cap else "it has"
        raise OutOfMemoryError(
            f"{name} needs {format_bytes(needed)} on {node.name} at once, "
            f"and {bound} {format_bytes(limit)}"
        )
    if _demand(node, needs) > limit:
        most = format_bytes(node.backend.largest_buffer)
        raise OutOfMemoryError(
            f"{name} needs an array beyond the {most} that {node.name} allows one"
        )
    return _grant(node, needs, limit)


def evict(window: Window) -> None:
    if storage := window.storage():
        if storage.home is window:
            sharing.catch_up(storage)
        coherence.abandon(storage, window)
        del storage.windows[window.node][window.box]
    window.node.memory.release(window)


def is_pinned(window: Window) -> bool:
    storage = window.storage()
    return storage is not None and storage.home is window and bool(storage.sharers)


def format_bytes(nbytes: int) -> str:
    power = min(max(nbytes.bit_length() - 1, 0) // 10, 4)
    short = f"{nbytes / 1024**power:.4g} {' KMGT'[power]}iB"
    return f"{nbytes:,} bytes" + f" ({short})" * (power > 0)


def _needs(node: Node, operands: Sequence[Operand]) -> list[Wish]:
    """The smallest window for each operand. Those that overlap share one, to see each other."""
    merged: dict[Storage, list[Box]] = {}
    for operand in operands:
        storage, box = operand.storage, operand.needs or ()
        if storage.home is not None and storage.home.node is node:
            box = storage.box
        boxes.absorb(merged.setdefault(storage, []), box)
    return [
        (
            future.storage,
            next(box for box in merged[future.storage] if boxes.overlap(box, future.needs or ())),
        )
        for future in operands
    ]


def _roomy(node: Node, storage: Storage, box: Box, has_margin: bool) -> Box:
    """The window that is there already, or else the one to make."""
    present = storage.windows.get(node, {})
    if storage.box in present:
        return storage.box
    if box in present and not present[box].is_slab:
        return box
    may_be_held = storage.has_slabs or boxes.volume(box) < storage.largest_window
    if may_be_held and (holders := [other for other in present if boxes.contains(other, box)]):
        return max(holders, key=boxes.volume)
    if not has_margin:
        return box
    slab = tuple(map(_with_margin, box, storage.view.shape))
    outgrown = (
        other
        for other, window in present.items()
        if window.is_slab and 2 * boxes.volume(boxes.common(other, slab)) > boxes.volume(other)
    )
    return boxes.hull([slab, *outgrown])


def _with_margin(span: tuple[int, int], length: int) -> tuple[int, int]:
    start, stop = span
    margin = 2 + (stop - start) // 64
    if 8 * (stop - start + 2 * margin) >= 7 * length:
        return 0, length
    return max(start - margin, 0), min(stop + margin, length)


def _bytes(node: Node, wishes: Sequence[Wish]) -> int:
    return sum(
        boxes.volume(box) * storage.dtype.itemsize
        for storage, box in set(wishes)
        if storage.foreign is None or storage.foreign.node is not node
    )


def _demand(node: Node, wishes: Sequence[Wish]) -> int:
    """OpenCL limits each buffer too. One beyond that counts as too much, and in proportion."""
    total, most = _bytes(node, wishes), node.backend.largest_buffer
    largest = max(_bytes(node, [wish]) for wish in wishes) if total > most else 0
    return max(total, -(-largest * node.memory.capacity // most)) if largest > most else total


def _grant(node: Node, wishes: Sequence[Wish], limit: int) -> list[Window]:
    memory = node.memory
    keep = {w for storage, box in wishes if (w := storage.windows.get(node, {}).get(box))}
    windows = []
    for storage, box in wishes:
        window = storage.windows.setdefault(node, {}).get(box)
        if window is None:
            window = storage.windows[node][box] = _allocate(node, storage, box, limit, keep)
            keep.add(window)
            storage.largest_window = max(storage.largest_window, boxes.volume(box))
            if storage.has_slabs:
                _absorb_slabs(storage, window, keep)
        memory.touch(window)
        windows.append(window)
    if memory.used + memory.pooled > limit:  # the cap is lower than it was
        while memory.used > limit and _evict_oldest(node, keep):
            pass
        memory.shrink(limit - memory.used)
    timeline.note_use(memory.used)
    return windows


def _absorb_slabs(storage: Storage, window: Window, keep: set[Window]) -> None:
    """Move into a new window what the slabs inside it hold, and give their memory up."""
    for old in list(storage.windows[window.node].values()):
        if old.is_slab and old not in keep and boxes.contains(window.box, old.box):
            held = [r.box for r in storage.fragments.cover(old.box) if r.writer and old in r.copies]
            for box in boxes.join(held):
                coherence.fetch(storage, window, box, set())
            evict(old)


def _allocate(node: Node, storage: Storage, box: Box, limit: int, keep: set[Window]) -> Window:
    memory, nbytes = node.memory, boxes.volume(box) * storage.dtype.itemsize
    while True:
        refusal = ""
        if memory.used + nbytes <= limit:
            if memory.is_tight(nbytes) and _evict_oldest(node, keep):
                continue
            try:
                buffer, fence = memory.take(nbytes, limit)
                break
            except MemoryError as error:
                refusal = f", and the device refused more: {error}"
        if not _evict_oldest(node, keep):
            raise OutOfMemoryError(
                f"{node.name} cannot allocate {format_bytes(nbytes)}: arrays that must stay there "
                f"hold {format_bytes(memory.used)} of its {format_bytes(limit)}{refusal}"
            )
    window = Window.packed(storage, node, box, buffer)
    if len(fence) > _LONGEST_FENCE:  # or every future on this window would wait for each of them
        barrier = Future(NOTHING, node.lane)
        graph.add(barrier, set(), set(fence), node.is_inline)
        fence = [barrier]
    window.fence = fence
    memory.add(window)
    return window


def _evict_oldest(node: Node, keep: set[Window]) -> bool:
    for window in node.memory.windows:
        if window not in keep and not is_pinned(window):
            evict(window)
            return True
    return False
