"""Which work is worth running while messages travel, and how thin its rims can be."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial

from triga.compiler.analysis.launch import Variant
from triga.compiler.analysis.walk import Walk
from triga.compiler.ir import nodes as ir
from triga.compiler.schedule.choices import Choices
from triga.compiler.schedule.loops.nest import Remark
from triga.compiler.schedule.loops.overlap import Overlap, Rims, candidates, overlapped
from triga.compiler.schedule.loops.unswitch import kinds_of_legs, unswitched
from triga.compiler.signature import Target

# In operations. Less work would hide less time than its rims cost, in launches and in compiling.
_LEAST_WORK, _LEAST_WORK_ON_A_GPU = 2**22, 2**26
_WIDTHS = 1, 2, 3, 4, 8


class Overlaps:
    def __init__(self, variant: Variant, target: Target) -> None:
        self._variant = variant
        self._least_work = _LEAST_WORK_ON_A_GPU if target.has_groups else _LEAST_WORK
        self._candidates = cache(lambda body: list(candidates(body, variant)))
        self._overlapped, self._unswitched = cache(overlapped), cache(unswitched)

    def reshape(
        self, body: ir.Block, inputs: Mapping[ir.Value, int], choices: Choices
    ) -> tuple[ir.Block, list[Remark]]:
        body = self._unswitched(body, kinds_of_legs(body, inputs))
        moves = tuple(self._propose(body, inputs, choices))
        remarks = [
            Remark(
                move.regions[0].at,
                "its interior runs while messages travel",
                f"only its rims need the exchange on line {move.send.at.line}",
            )
            for move, _ in moves
        ]
        return self._overlapped(body, moves) if moves else body, remarks

    def _propose(
        self, body: ir.Block, inputs: Mapping[ir.Value, int], choices: Choices
    ) -> Iterator[tuple[Overlap, Rims]]:
        extents, taken = Walk(body, inputs, {}).extents, set[ir.Statement]()
        for moves in self._candidates(body):
            for move in itertools.takewhile(lambda move: move.work not in taken, moves):
                own = [extents[region] for region in move.regions if region in extents]
                if not own or not move.is_legal():
                    continue
                counts = tuple(map(min, zip(*(extent.counts for extent in own), strict=True)))
                pays = math.prod(counts) * own[0].work >= self._least_work
                if not choices.whether(move.regions[0].at, "overlap", pays):
                    continue
                is_clear = partial(move.is_clear, body, inputs=inputs, variant=self._variant)
                if rims := _thinnest(counts, is_clear):
                    taken.add(move.work)
                    yield move, rims
                break


def _thinnest(counts: Sequence[int], is_clear: Callable[[Rims], bool]) -> Rims | None:
    """Rims all round first, and then without each one that is not needed."""
    all_round = (tuple((w, w) if n > 4 * w else (0, 0) for n in counts) for w in _WIDTHS)
    if (rims := next(filter(is_clear, dict.fromkeys(all_round)), None)) is None:
        return None
    for axis, end in itertools.product(reversed(range(len(counts))), range(2)):
        widths = (0, rims[axis][1]) if end == 0 else (rims[axis][0], 0)
        thinner = (*rims[:axis], widths, *rims[axis + 1 :])
        rims = thinner if thinner != rims and is_clear(thinner) else rims
    return rims
