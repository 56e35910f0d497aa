"""Fills, copies and prefetches under several devices: each does the part that lies in its slab."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from triga.backends.base import MemoryView
from triga.runtime.memory.nodes import Node
from triga.runtime.memory.section import section_of
from triga.runtime.memory.storage import Mode
from triga.runtime.scheduler.graph import Action
from triga.runtime.scheduler.monitor import monitor
from triga.runtime.scope import Scope
from triga.runtime.slabs.anchors import across_the_cut
from triga.runtime.slabs.balance import balancer_for
from triga.runtime.slabs.cut import LONG, axis_of
from triga.runtime.submit import (
    Job,
    Siblings,
    Spread,
    check_access,
    keep_pace,
    submit_or_leave_to_host,
)

if TYPE_CHECKING:
    from triga.runtime.array import Array


class Assignment(Spread):
    """Work on each element of some arrays of one shape. It follows the slabs of the first."""

    def __init__(
        self,
        name: str,
        arrays: Sequence[Array],
        modes: Sequence[Mode],
        bind: Callable[[list[MemoryView]], Action],
        scope: Scope,
    ) -> None:
        self._name, self._arrays, self._modes, self._bind = name, arrays, modes, bind
        self._scope = scope.unrecorded
        self._on = functools.cache(self._whole)
        self._under = functools.lru_cache(1)(lambda cut, axis: [self.jobs()])

    def __call__(self) -> None:
        jobs = self.jobs()
        keep_pace()
        with monitor:  # all or nothing, as on one device
            for job in (
                jobs
                if any(section_of(array).storage.is_restricted for array in self._arrays)
                else ()
            ):
                for operand in job.operands:
                    check_access(self._name, operand)
            for job in jobs:
                submit_or_leave_to_host(job, self._scope)

    def job(self) -> Job | None:
        node = balancer_for(self._scope, self._arrays[:1]).alone
        return self._on(node) if node else None

    def waves(self) -> list[list[Job]] | None:
        cut = balancer_for(self._scope, self._arrays[:1]).cut
        return self._under(cut, axis_of(section_of(self._arrays[0]).storage))

    def jobs(self) -> list[Job]:
        target = self._arrays[0]
        balancer = balancer_for(self._scope, [target])
        if balancer.alone or any(section_of(array).storage.home for array in self._arrays):
            return [self._whole(balancer.cut.lead)]
        length = section_of(target).storage.view.shape[axis_of(section_of(target).storage)]
        if length < LONG or not (across := across_the_cut(target)):
            return [self._job(balancer.cut.holder([section_of(target).whole("r")]), self._arrays)]
        before, track = (slice(None),) * across[0], across[1]
        portions = sorted(
            balancer.cut.follow(track, length), key=lambda portion: portion.node.is_host
        )
        return [
            self._job(node, [array[*before, first:stop] for array in self._arrays])
            for node, first, stop in portions
        ]

    def _whole(self, node: Node) -> Job:
        return self._job(node, self._arrays, wants_whole=True)

    def _job(self, node: Node, arrays: Sequence[Array], wants_whole: bool = False) -> Job:
        operands = [
            section_of(a).whole(mode, wants_whole)
            for a, mode in zip(arrays, self._modes, strict=True)
        ]
        return Job(self._name, node, operands, self._bind, siblings=Siblings((), [], False))
