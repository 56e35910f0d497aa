"""A loop nest as the moves see it, and what a move is."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple

from triga.compiler.analysis.effects import Effects, accumulators
from triga.compiler.analysis.launch import Variant
from triga.compiler.analysis.strides import Strides
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Builder, Values
from triga.compiler.signature import Target
from triga.compiler.transform.serialise import serialised


@dataclass(frozen=True, eq=False)
class LoopNest:
    """An outermost parallel loop, with the facts that hold for every launch of its variant."""

    loop: ir.Parallel
    variant: Variant
    target: Target
    is_repeated: bool = False  # by a serial loop around it

    @cached_property
    def strides(self) -> Strides:
        return Strides(self.loop.body, self.variant.strides)

    @cached_property
    def varying(self) -> set[ir.Value]:
        return ir.varying_in(self.loop)

    @cached_property
    def accesses(self) -> list[ir.Access]:
        """Those to memory that outlives an iteration."""
        return [s for s in ir.accesses(self.loop.body) if s.buffer.space in ("argument", "frame")]

    @cached_property
    def inner(self) -> list[ir.Parallel]:
        """The parallel loops in it that stand in no further one."""
        return [loop for loop in ir.regions(self.loop.body) if isinstance(loop, ir.Parallel)]

    @cached_property
    def serial(self) -> LoopNest:
        """The same, with serial loops for the parallel ones in it."""
        loop = replace(self.loop, body=serialised(self.loop.body))
        return replace(self, loop=loop) if self.inner else self

    @cached_property
    def effects(self) -> Effects:
        return Effects(self.loop.body, self.variant.aliased)

    @cached_property
    def accumulators(self) -> dict[ir.Buffer, str]:
        return accumulators(self.loop.body, self.variant.aliased)

    @property
    def written(self) -> set[ir.Buffer]:
        return self.effects.written

    def is_read_only(self, buffer: ir.Buffer) -> bool:
        """Whether nothing in the nest changes it, under any name."""
        return self.effects.is_read_only(buffer)


class LoopMove(ABC):
    """A frozen value, whose `str` is what `explain` prints."""

    is_final: ClassVar[bool] = False  # no further move is proposed for the regions that it makes

    @abstractmethod
    def is_legal(self, nest: LoopNest) -> bool: ...

    @abstractmethod
    def apply(self, nest: LoopNest, build: Builder) -> Values:
        """Emit what replaces the loop, and give the values that replace its results.

        The region that does the loop's work keeps its id. Any other is `(loop.id, "some name")`.
        """


class Proposal(NamedTuple):
    move: LoopMove
    why: str


class Remark(NamedTuple):
    """What was done with a loop, or was not, for `explain`."""

    at: ir.Location
    what: str
    why: str
