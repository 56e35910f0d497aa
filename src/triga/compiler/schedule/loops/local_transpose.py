"""Turns tiles round in a GPU's local memory."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Builder, Values
from triga.compiler.schedule.loops import tiles
from triga.compiler.schedule.loops.nest import LoopMove, LoopNest
from triga.compiler.schedule.loops.tiles import ITEMS, GroupTile

_SECTOR = 32  # the bytes that a GPU fetches at the least


@dataclass(frozen=True)
class LocalTranspose(LoopMove):
    """Runs square tiles with the lanes `across`, but loads with the lanes `down` what lies so.

    Both kinds of array then move in whole lines. It costs a barrier, and a tile of local memory for
    each such load. A load must not pass a check, so the loop may have none.
    """

    down: int
    across: int
    side: int

    def staged(self, nest: LoopNest) -> list[ir.Load]:
        def bytes_apart(load: ir.Load, axis: int) -> int:
            return (nest.strides.distance(load, nest.loop.counters[axis]) or 0) * load.type.itemsize

        return [
            load
            for load in tiles.early_loads(nest)
            if 0 < bytes_apart(load, self.down) < _SECTOR <= bytes_apart(load, self.across)
        ]

    def is_legal(self, nest: LoopNest) -> bool:
        if not tiles.can_tile(nest) or ir.find(nest.loop.body, ir.Check):
            return False
        needed = self.side * (self.side + 1) * sum(s.type.itemsize for s in self.staged(nest))
        is_even = ITEMS % self.side == 0 and self.side**2 % ITEMS == 0
        return is_even and 0 < needed <= tiles.local_room(nest.target)

    def apply(self, nest: LoopNest, build: Builder) -> Values:
        lengths = dict.fromkeys([self.across, self.down], self.side)
        return tiles.emit_groups(tiles.fused(nest), build, lengths, self._run)

    def _run(self, tile: GroupTile) -> None:
        build, pitch = tile.build, self.side + 1  # so that a column lies across all the banks
        buffers = {
            load: tiles.local_buffer(n, load.type, self.side * pitch)
            for n, load in enumerate(self.staged(tile.nest))
        }
        first, lane = tiles.split(build, tile.item, self.side)
        rows = [build.op("add", first, n) for n in range(0, self.side, ITEMS // self.side)]
        others = [load for load in tiles.early_loads(tile.nest) if load not in buffers]

        # All the loads come first, to be in flight together.
        turned = [tile.iteration({self.down: lane, self.across: row}, clamped=True) for row in rows]
        fetched = [{load: each.early(load) for load in buffers} for each in turned]
        own = [tile.iteration({self.down: row, self.across: lane}, clamped=True) for row in rows]
        given: list[dict[ir.Value, ir.Value]] = [{s: it.early(s) for s in others} for it in own]
        for row, values in zip(rows, fetched, strict=True):
            for load, value in values.items():
                build.store(buffers[load], [build.multiply_add(row, pitch, lane)], value)
        build.barrier()
        for row, loaded in zip(rows, given, strict=True):
            place = build.multiply_add(lane, pitch, row)
            loaded |= {load: build.load(buffer, place) for load, buffer in buffers.items()}
            offsets = {self.down: row, self.across: lane}
            build.if_(tile.holds(offsets), partial(tile.run, offsets, loaded))

    def __str__(self) -> str:
        return f"tiles of {self.side} x {self.side} turned round in local memory"
