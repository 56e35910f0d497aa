"""A launch of a kernel that replays recordings: one job, whose list has theirs in its gaps."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from operator import is_not
from typing import Any

from triga.backends.base import MemoryView
from triga.backends.commands import Bound, Command, Gap, Repeat, Routine
from triga.language.replays import segment_of
from triga.runtime.array import Array
from triga.runtime.launch import single
from triga.runtime.launch.executable import Executable
from triga.runtime.launch.plan import Plan
from triga.runtime.memory.nodes import Node
from triga.runtime.memory.section import section_of
from triga.runtime.scheduler.graph import Part
from triga.runtime.scope import Scope
from triga.runtime.segment import Segment
from triga.runtime.submit import Job, check_allowed

_FRAME_ALIGNMENT = 256


def launch(plan: Plan, scope: Scope, arrays: list[Any], scalars: list[Any]) -> Any:
    check_allowed(f"{plan.name}, which replays a recording,", scope)
    if not all(scalars[number].can_join_kernel for number in plan.recordings):
        raise ValueError(
            f"{plan.name} cannot replay this recording: it must hold only kernels, copies and "
            "exchanges on the one current device, with no cap on memory and no trace"
        )
    value = single.as_job(plan, scope, arrays, scalars, _Binder)
    if value is NotImplemented:
        raise MemoryError(f"the arrays of {plan.name} and of its recordings do not fit together")
    return value


class _Binder(single.Binder):
    def __init__(self, plan: Plan, node: Node, scalars: list[Any]) -> None:
        super().__init__(plan, node, scalars)
        self._segments: dict[int, Segment] = {n: segment_of(scalars[n]) for n in plan.recordings}

    def job(self, arrays: Sequence[Array], waits: bool) -> Job:
        job, plan = super().job(arrays, waits=True), self._plan
        theirs = [operand for each in self._segments.values() for operand in each.operands]
        changed = {operand.storage for operand in theirs if operand.writes}
        for number, array in enumerate(arrays):
            if number not in plan.written and section_of(array).storage in changed:
                raise ValueError(
                    f"{plan.name} reads as a global an array that its recording writes: pass that "
                    "array as an argument"
                )
        # A replay may never be reached, so what it would overwrite must be there too.
        job.operands = [
            *job.operands,
            *(o.with_boxes(o.reads + o.writes, o.writes) for o in theirs),
        ]
        job.talks |= any(each.talks for each in self._segments.values())
        return job

    def __call__(self, views: list[MemoryView]) -> single.KernelAction:
        parts = {}
        for number, segment in reversed(self._segments.items()):
            start = len(views) - len(segment.operands)
            views, parts[number] = views[:start], segment.part(views[start:])
        action, keeper = super().__call__(views), self._segments[min(parts)]
        made_from = action.executable, *parts.values()
        if keeper.joined is None or any(map(is_not, keeper.joined[0], made_from)):
            keeper.joined = made_from, _joined(action.executable, parts)
        action.wait_for(keeper.joined[1])
        return action


def _joined(executable: Executable, parts: Mapping[int, Part]) -> Executable:
    """The recordings' frames lie after the kernel's, which holds its variables meanwhile."""
    own = executable.commands
    frame = -(-own.frame_bytes // _FRAME_ALIGNMENT) * _FRAME_ALIGNMENT

    def filled(commands: Sequence[Command]) -> Iterator[Command]:
        for command in commands:
            if isinstance(command, Gap):
                for theirs in parts[command.recording].commands:
                    yield theirs._replace(frame=frame) if isinstance(theirs, Bound) else theirs
            elif isinstance(command, Repeat):
                yield command._replace(body=list(filled(command.body)))
            elif isinstance(command, Routine) and command.body:
                if body := list(filled(command.body)):
                    yield command._replace(body=body)
            else:
                yield command

    fallible = {tag: program for part in parts.values() for tag, program in part.fallible.items()}
    whole = own._replace(
        commands=list(filled(own.commands)),
        frame_bytes=frame + max(part.frame_bytes for part in parts.values()),
        can_fail=own.can_fail or bool(fallible),
    )
    return executable.with_commands(whole, fallible)
