"""The shortest path: NumPy arrays, on the CPU. There is nothing to move and nothing to order."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from triga.backends.base import Buffer, HostArray, byte_span
from triga.backends.cpu.backend import Code
from triga.backends.host import hostmem
from triga.backends.host.hostmem import ADDRESS_FIELD, word_at
from triga.compiler import STATUS_BYTES
from triga.runtime.memory import nodes

if TYPE_CHECKING:
    from triga.runtime.launch.plan import Executable, Plan

_STATUS_ROOM = -(-STATUS_BYTES // hostmem.ALIGNMENT) * hostmem.ALIGNMENT


class Direct:
    """A plan fixes the arrays' shapes and strides. What is left to vary is how they overlap."""

    def __init__(self, plan: Plan, arrays: Sequence[HostArray]) -> None:
        self._plan = plan
        self._pack = struct.Struct(f"{len(arrays) + 2}q").pack
        self._entries: dict[tuple[int, ...], _Entry] = {}
        spans = [byte_span(array.shape, array.strides, array.itemsize) for array in arrays]
        # For each pair that matters, the differences of address at which the two would meet.
        self._pairs = [
            (i, j, spans[j][0] - spans[i][1], spans[j][1] - spans[i][0])
            for i in range(len(arrays))
            for j in range(i)
            if i in plan.written or j in plan.written
        ]

    def launch(self, arrays: Sequence[HostArray], scalars: Sequence[Any]) -> Any:
        addresses = [word_at(id(array) + ADDRESS_FIELD).value for array in arrays]
        overlaps: tuple[int, ...] = ()
        for i, j, low, high in self._pairs:
            if low < addresses[i] - addresses[j] < high:
                overlaps += i, j, addresses[i] - addresses[j]
        entry = self._entries.get(overlaps) or self._prepare(overlaps, arrays)

        program = entry.program
        tail = entry.words + program.pack_scalars(scalars)
        if not entry.scratch_bytes:
            entry.run(self._pack(0, 0, *addresses) + tail, entry.main)
            return None

        # Taken from a list, as several threads may be here at once. A failure never puts it back.
        try:
            scratch = entry.spare.pop()
        except IndexError:
            scratch = hostmem.allocate(entry.scratch_bytes, zeroed=True)
        block = self._pack(scratch.address, scratch.address + _STATUS_ROOM, *addresses) + tail
        failed = entry.run(block, entry.main)
        value = None
        if program.report_bytes:
            report = scratch.handle.data[_STATUS_ROOM : _STATUS_ROOM + program.report_bytes]
            value = program.finish(bytes(report), arrays)
        if failed:
            raise program.error(bytes(scratch.handle.data[:STATUS_BYTES]))
        entry.spare.append(scratch)
        return value

    def _prepare(self, overlaps: tuple[int, ...], arrays: Sequence[HostArray]) -> _Entry:
        executable = self._plan.executable(
            nodes.host().backend, [hostmem.view_of(a) for a in arrays]
        )
        if len(self._entries) > 64:
            self._entries.clear()
        entry = self._entries[overlaps] = _Entry(executable)
        return entry


class _Entry:
    def __init__(self, executable: Executable) -> None:
        program = self.program = executable.program
        code: Code = executable.load() if executable.launches else Code(lambda block, main: 0, 0)
        self.run, self.main = code
        self.words = executable.launches[0].words if executable.launches else b""
        needs_scratch = program.can_fail or program.frame_bytes
        self.scratch_bytes = _STATUS_ROOM + program.frame_bytes if needs_scratch else 0
        self.spare: list[Buffer] = []
