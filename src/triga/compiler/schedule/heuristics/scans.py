"""Whether a scan is run in blocks, and how large they are."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache, partial

from triga.compiler.analysis.launch import Variant
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.types import component
from triga.compiler.schedule.choices import Choices
from triga.compiler.schedule.heuristics.binding import DEFAULT_GROUP_SIZE, GROUPS_PER_UNIT
from triga.compiler.schedule.heuristics.costs import TURNS_IF_UNKNOWN
from triga.compiler.schedule.heuristics.lanes import PIECES_FOR_THREADS
from triga.compiler.schedule.loops.nest import Remark
from triga.compiler.schedule.loops.scannable import ScanLoop, as_scan
from triga.compiler.schedule.loops.scans import Blocked, in_blocks
from triga.compiler.schedule.loops.sizes import Sizes
from triga.compiler.signature import Target

# Turns, with those of inner loops, that make up for two more launches or for waking the threads.
FEWEST_ON_A_GPU, FEWEST_ON_A_CPU = 2**8, 2**18
RUNS = (9, 5, 3, 1)  # odd, so that the items' runs start in different banks of local memory


class Scans:
    """Of one variant of a kernel. They are serial loops, which no other heuristic sees."""

    def __init__(self, counted: Iterable[ir.Loop], variant: Variant, target: Target) -> None:
        self._ids = {loop.id for loop in counted if not ir.holds_region(loop)}
        self._as_scan, self._target = cache(partial(as_scan, variant=variant)), target
        self._blocked = cache(in_blocks)

    def reshape(
        self, body: ir.Block, sizes: Sizes, choices: Choices
    ) -> tuple[ir.Block, dict[ir.Location, Remark]]:
        moves: list[tuple[ir.Loop, ScanLoop, Blocked]] = []
        remarks: dict[ir.Location, Remark] = {}

        def take(loop: ir.Loop, is_repeated: bool) -> bool:
            # A thread gains nothing from collapsing, whereas a GPU's accesses are then coalesced.
            scan = self._target.has_groups and self._as_scan(loop, collapsed=True)
            scan = scan if isinstance(scan, ScanLoop) else self._as_scan(loop, collapsed=False)
            if not isinstance(scan, ScanLoop):
                remarks.update({loop.at: Remark(loop.at, "stays serial", scan)} if scan else {})
            elif isinstance(move := self._block(loop, scan, sizes, is_repeated, choices), str):
                remarks[loop.at] = Remark(loop.at, "stays serial", move)
            else:
                why = f"each block's start follows from the totals of {scan.names}"
                nest = ir.find(ir.Block((loop,)), ir.Loop, ir.Parallel)
                remarks.update({s.at: Remark(loop.at, str(move), why) for s in nest})
                moves.append((loop, scan, move))
                return True
            return False

        def search(block: ir.Block, is_repeated: bool) -> None:
            for s in block.statements:
                if isinstance(s, ir.Loop) and s.id in self._ids and take(s, is_repeated):
                    continue
                for inner in s.blocks if isinstance(s, ir.If | ir.Loop) else ():
                    search(inner, is_repeated or isinstance(s, ir.Loop))

        if self._ids:
            search(body, is_repeated=False)
        return self._blocked(body, tuple(moves)) if moves else body, remarks

    def _block(
        self, source: ir.Loop, scan: ScanLoop, sizes: Sizes, is_repeated: bool, choices: Choices
    ) -> Blocked | str:
        """The move, or why the loop had better stay serial."""
        loop, target = scan.loop, self._target
        turns = loop.span and sizes.turns(loop.span)
        lengths = (s.span and sizes.turns(s.span) for s in ir.find(loop.body, ir.Loop))
        inner = max((TURNS_IF_UNKNOWN if n is None else n for n in lengths), default=1)
        on_a_gpu = target.has_groups and target.runs_items_together
        if turns is None:
            pays, why = on_a_gpu and not is_repeated, "its length is in the data"
        elif inner > turns and ir.holds_region(source):
            pays, why = False, "its inner loops have more to share out"
        elif turns * inner < (FEWEST_ON_A_GPU if on_a_gpu else FEWEST_ON_A_CPU):
            pays, why = False, "it is a scan too short to share out"
        else:
            pays = target.has_groups or _has_enough_threads(scan, target)
            why = "so few threads would not make up for reading its terms twice"
        if not choices.whether(loop.at, "scan", pays):
            return why
        runs = _runs_that_fit(scan, target) if target.has_groups else []
        if runs and choices.whether(loop.at, "tiles", on_a_gpu):
            return _in_tiles(scan, turns, runs, target, choices)
        return _in_stretches(scan, target)


def _has_enough_threads(scan: ScanLoop, target: Target) -> bool:
    """Two gain only if memory is not the limit. Their number must not change a sum's grouping."""
    only_streams = not ir.find(scan.loop.body, ir.If, ir.Loop)
    return scan.has_float_sums or target.threads > 1 + only_streams


def _in_stretches(scan: ScanLoop, target: Target) -> Blocked:
    """Sums are found in vectors. An extreme is not, so that the first of two zeros stays."""
    types = [value.type for value in scan.totals.carried]
    keeps_order = scan.is_exact and any(type.kind == "f" for type in types)
    is_plain = not (target.has_groups or keeps_order or ir.find(scan.totals.body, ir.Loop))
    lanes = target.vector_bytes // max(4, *(component(type).itemsize for type in types))
    adders = lanes if is_plain else 1
    return Blocked(PIECES_FOR_THREADS, size=1, run=adders, adders=adders)


def _in_tiles(
    scan: ScanLoop, turns: int | None, runs: list[int], target: Target, choices: Choices
) -> Blocked:
    """Long runs need fewer barriers for each turn, but must leave every unit a tile."""
    size = _group_size(target)
    filling = (n for n in runs if turns is None or turns >= n * size * target.compute_units)
    run = choices.pick(scan.loop.at, "run", next(filling, runs[-1]), runs)
    return Blocked(GROUPS_PER_UNIT * target.compute_units, size, run, size)


def _group_size(target: Target) -> int:
    return min(DEFAULT_GROUP_SIZE, target.widest_group)


def _runs_that_fit(scan: ScanLoop, target: Target) -> list[int]:
    """Beside its run, an item holds its total, a collective's scratch and its other reductions."""
    running = sum(value.type.itemsize for value in scan.totals.carried)
    every = sum(value.type.itemsize for value in scan.loop.carried)
    room = target.local_bytes // _group_size(target) - every - 8 * (len(scan.others.selections) + 1)
    return [run for run in RUNS if (run + 1) * running <= room]
