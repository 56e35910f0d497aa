"""Submits the pieces of one launch, so that they succeed or fail as one launch would."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from triga.runtime.array import Array, new
from triga.runtime.launch.arrange import Arrangement, Piece
from triga.runtime.launch.plan import Plan
from triga.runtime.launch.single import Binder, finish, operands_of
from triga.runtime.memory import boxes, nodes
from triga.runtime.memory.nodes import Node
from triga.runtime.memory.section import section_of
from triga.runtime.memory.storage import Operand
from triga.runtime.scheduler import graph
from triga.runtime.scheduler.graph import NOTHING, Failed, Failure, Future
from triga.runtime.scheduler.monitor import monitor
from triga.runtime.scope import Scope
from triga.runtime.submit import Job, Siblings, check_access, keep_pace, submit


def job_for(piece: Piece, arrays: Sequence[Array], scalars: list[Any], wants_whole: bool) -> Job:
    plan = piece.plan
    own = [arrays[n] if piece.part is None else arrays[n][*piece.part, ...] for n in piece.arrays]
    operands = operands_of(plan, own, wants_whole)
    values = [] if piece.place is None else [*scalars, *piece.place]
    return Job(plan.name, piece.node, operands, Binder(plan, piece.node, values))


def _is_on(node: Node, operand: Operand) -> bool:
    windows = operand.storage.windows.get(node, ())
    return any(boxes.contains(box, operand.needs or ()) for box in windows)


class Submission:
    def __init__(self, plan: Plan, scope: Scope, arrays: list[Array], is_timed: bool) -> None:
        self._plan, self._scope, self._arrays, self._is_timed = plan, scope, arrays, is_timed
        self.futures: list[tuple[Future, int]] = []  # each with its work
        self._jobs: list[Job] = []
        self._risks: list[Future] = []  # if one of these fails, the phases after it must not run
        self._failures: list[Failure] = []

    def submit(self, arrangement: Arrangement, scalars: list[Any]) -> None:
        plan, is_alone = self._plan, len(arrangement.cut.nodes) == 1
        pool = [*self._arrays, *(new(*extra) for extra in arrangement.extras)]
        keep_pace()
        with monitor:  # so that neither Ctrl-C nor another thread comes between two pieces
            if any([section_of(array).storage.is_restricted for array in self._arrays]):  # noqa: C419
                for operand in operands_of(plan, self._arrays):
                    check_access(plan.name, operand)
            try:
                for wave in arrangement.waves:
                    jobs = [
                        job_for(p, pool, scalars, is_alone and p.plan is plan) for p in wave.pieces
                    ]
                    self._submit_wave(wave.pieces, jobs)
            except BaseException as error:
                self._spoil(error)
                raise

    def outcome(self, given: list[Any], waits: bool) -> Any:
        """What the kernel returns, or the error of any piece, if the caller has to wait for it."""
        bind: Any = self._jobs[-1].bind if self._jobs else None
        if not (waits or (bind and bind.action.executable.program.report_bytes)):
            return None
        graph.wait(future for future, _ in self.futures)
        value = bind and finish(bind.action, given)
        for future, _ in self.futures:
            if future.failure:
                future.failure.throw()
        return value

    def has_raised(self, error: BaseException) -> bool:
        return any(future.failure and future.failure.error is error for future, _ in self.futures)

    def _submit_wave(self, pieces: Sequence[Piece], jobs: Sequence[Job]) -> None:
        earlier, risks = list(self._jobs), len(self._risks)
        siblings = Siblings((*self._risks, *self._send_halos(jobs)), self._failures, self._is_timed)
        for piece, job in zip(pieces, jobs, strict=True):
            job.siblings = siblings
            self.futures.append((future := submit(job, self._scope), piece.plan.work))
            self._jobs.append(job)
            if piece.plan.analysis.variant.checks:
                self._risks.append(future)
        if len(self._risks) > risks:
            self._share_fate(earlier)

    def _send_halos(self, jobs: Sequence[Job]) -> list[Future]:
        """A device with one queue must send its halos before it starts, or others would wait."""
        firsts = {job.node: job for job in reversed(jobs)}
        if len(firsts) == 1 or not any(node.backend.has_one_queue for node in firsts):
            return []
        return [
            self._mark(node, [operand.with_boxes(operand.reads, ()) for operand in job.operands])
            for node, job in firsts.items()
        ]

    def _share_fate(self, jobs: Sequence[Job]) -> None:
        """If a late phase raises, what the early ones wrote must raise too."""
        storages = {section_of(array).storage for array in self._arrays}
        for job in jobs:
            written = [o for o in job.operands if o.writes and o.storage in storages]
            if written:  # which a streamed piece has left on the host
                is_there = all(_is_on(job.node, operand) for operand in written)
                node = job.node if is_there else nodes.host()
                self._mark(node, [o.with_boxes(o.writes, o.writes) for o in written])

    def _mark(self, node: Node, operands: list[Operand]) -> Future:
        """A job that does nothing with its operands, but follows the risks so far."""
        siblings = Siblings(tuple(self._risks), self._failures, False)
        job = Job(self._plan.name, node, operands, lambda _: NOTHING, is_traced=False)
        job.siblings = siblings
        return submit(job, self._scope)

    def _spoil(self, cause: BaseException) -> None:
        """Half a launch must not pass for a whole one, or for none."""
        if not self.futures:
            return
        error = RuntimeError(f"{self._plan.name} was cut short by {cause!r} when partly done")
        graph.unreported.pop(failure := Failure(error))  # the caller is getting the cause
        operands = [o.with_boxes((), o.writes) for o in operands_of(self._plan, self._arrays)]
        job = Job(self._plan.name, nodes.host(), operands, lambda _: Failed(error), is_traced=False)
        job.siblings = Siblings((), [failure], False)
        submit(job, self._scope)
