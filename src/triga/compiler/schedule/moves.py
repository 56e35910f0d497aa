"""A schedule is a value: a nest, and the moves that say how its iterations are dealt out.

A legal move changes no result, except that some regroup a floating-point reduction. No move looks
at the number of threads, so a sum is the same however many there are.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import TypeVar

from triga.compiler.ir.items import group_for
from triga.compiler.schedule.stage_nest import StageNest
from triga.compiler.signature import Target
from triga.compiler.transform.stages import MOST_PIECES, Stage


class Move(ABC):
    """Its `str` is what `explain` prints."""

    @abstractmethod
    def is_legal(self, nest: StageNest, target: Target) -> bool: ...


Kind = TypeVar("Kind", bound=Move)


@dataclass(frozen=True)
class Schedule:
    nest: StageNest
    moves: tuple[Move, ...] = ()

    def of_version(self, stage: Stage) -> Schedule:
        return Schedule(replace(self.nest, stage=stage), self.moves)

    def find(self, kind: type[Kind]) -> Kind | None:
        return next((move for move in self.moves if isinstance(move, kind)), None)


@dataclass(frozen=True)
class Vectorise(Move):
    """Runs neighbours in a row, or in a group, as the lanes of a CPU's vector.

    It gains up to `lanes` times on arithmetic. But lanes take both sides of a branch, wait for the
    longest inner loop, and gather what is not side by side. It regroups reductions. A mask must
    fill one register, and the vectorised nests of a program must agree, since they share their
    vector types.
    """

    lanes: int
    lane_bytes: int = 8  # of a mask

    def is_legal(self, nest: StageNest, target: Target) -> bool:
        fills = self.lane_bytes in (4, 8) and self.lanes * self.lane_bytes == target.vector_bytes
        return not target.has_groups and (self.lanes == 1 or (fills and not nest.has_lone_items))

    def __str__(self) -> str:
        return f"vectorised in {self.lanes} lanes" if self.lanes > 1 else "as scalar code"


@dataclass(frozen=True)
class Chunk(Move):
    """Cuts a region into at `most` chunks of at least `work` operations, for a CPU's threads.

    More chunks balance the threads better, and each costs a hand-over. It regroups reductions, and
    is legal while the frame has room for the partial results of every chunk.
    """

    work: int
    most: int

    def is_legal(self, nest: StageNest, target: Target) -> bool:
        return not target.has_groups and self.work > 0 and 0 < self.most <= MOST_PIECES

    def __str__(self) -> str:
        return f"in up to {self.most} chunks"


@dataclass(frozen=True)
class Peel(Move):
    """Gives the whole vectors inside each row a copy of the body with no mask, wrap, clamp or
    test for an edge.

    Their accesses become plain loads and stores, and the body is compiled twice. It is legal for
    any loop on a CPU, as each row works out where its `edges` do nothing.
    """

    def is_legal(self, nest: StageNest, target: Target) -> bool:
        return not target.has_groups and nest.loop is not None

    def __str__(self) -> str:
        return "with edges peeled"


@dataclass(frozen=True)
class Stream(Move):
    """Lets outputs bypass a CPU's cache, in launches that touch more than `least_bytes`.

    That saves reading each line before it is overwritten, but the next kernel finds none of it in
    the cache. Vectors are aligned to the output, so it is not legal with reductions: their grouping
    would depend on where an array happens to lie. The lines at the ends of a row go through the
    cache, a vector at a time, so rows need `least_row_bytes`.
    """

    least_bytes: int
    least_row_bytes: int = 0

    def is_legal(self, nest: StageNest, target: Target) -> bool:
        return not (target.has_groups or nest.stage.partials) and nest.output is not None

    def __str__(self) -> str:
        return "streaming large outputs"


@dataclass(frozen=True)
class Group(Move):
    """Runs a loop, or the joining of its partial results, in a GPU's groups of `size` items.

    Larger groups leave fewer partial results, and fewer registers to an item. It regroups
    reductions. It is not legal for a group kernel, whose size the caller chose. A group holds
    whole teams.
    """

    size: int

    def is_legal(self, nest: StageNest, target: Target) -> bool:
        fits = 0 < self.size <= target.widest_group
        holds_teams = self.size == group_for(nest.team, self.size)
        return target.has_groups and bool(nest.loop or nest.stage.partials) and fits and holds_teams

    def __str__(self) -> str:
        return f"in groups of {self.size} items"


@dataclass(frozen=True)
class Batch(Move):
    """Gives each item or lane `count` iterations at once, in straight code: of the inner loops, if
    a team shares those, and otherwise of the outer one.

    More loads are then in flight, and the rows of a stencil share theirs. It costs registers and
    `count` more copies of the body, and regroups reductions. On a CPU it is for the inner loops
    that sum floats, whose additions then need not wait for each other.
    """

    count: int

    def is_legal(self, nest: StageNest, target: Target) -> bool:
        return bool(nest.loop if target.has_groups else nest.inner) and self.count > 0

    def __str__(self) -> str:
        return f"{self.count} iterations at a time"


@dataclass(frozen=True)
class StrideGrid(Move):
    """Starts at `most` so many groups on a GPU, which stride over a loop until it is done.

    It costs a loop around the body and regroups reductions, and some nests cannot do without it.
    It is legal while the frame has room for the partial results of every group.
    """

    most: int

    def is_legal(self, nest: StageNest, target: Target) -> bool:
        can_stride = nest.loop is not None or nest.is_open_ended
        return target.has_groups and can_stride and 0 < self.most <= MOST_PIECES

    def __str__(self) -> str:
        return f"on a grid of up to {self.most} groups"
