"""Submits the pieces of one launch, so that they succeed or fail as one launch would."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, cast

from triga.backends.base import MemoryView
from triga.compiler.ir import nodes as ir
from triga.runtime.array import Array, new
from triga.runtime.launch.arrangement import Arrangement, Blank, Piece, TimeLoop, Wave
from triga.runtime.launch.linking import evaluate
from triga.runtime.launch.plan import Plan
from triga.runtime.launch.single import Binder, finish, operands_of
from triga.runtime.memory import boxes, nodes
from triga.runtime.memory.coherence import Fill
from triga.runtime.memory.nodes import Node
from triga.runtime.memory.section import section_of
from triga.runtime.memory.storage import Operand
from triga.runtime.scheduler import graph
from triga.runtime.scheduler.graph import NOTHING, Action, Failed, Failure, Future
from triga.runtime.scheduler.monitor import monitor
from triga.runtime.scope import Scope
from triga.runtime.submit import Job, Siblings, check_access, keep_pace, submit


def job_for(piece: Piece, arrays: Sequence[Array], scalars: list[Any], wants_whole: bool) -> Job:
    plan = piece.plan
    own = [arrays[n] if piece.part is None else arrays[n][*piece.part, ...] for n in piece.arrays]
    operands = operands_of(plan, own, wants_whole)
    values = [] if piece.place is None else [*scalars, *piece.place]
    return Job(plan.name, piece.node, operands, Binder(plan, piece.node, values), talks=plan.talks)


def _is_on(node: Node, operand: Operand) -> bool:
    windows = operand.storage.windows.get(node, ())
    return any(boxes.contains(box, operand.needs or ()) for box in windows)


class _Look(Action):
    """Reads the flag by which the devices end a time loop."""

    is_set = False

    def __call__(self, views: list[MemoryView]) -> Action:
        (self._flag,) = views
        return self

    def run(self, stream: Any, gate: object) -> None:
        self.is_set = bool(self._flag.numpy())


class Submission:
    def __init__(
        self, plan: Plan, scope: Scope, arrays: list[Array], scalars: list[Any], is_timed: bool
    ) -> None:
        self._plan, self._scope, self._arrays, self._scalars = plan, scope, arrays, scalars
        self._is_timed = is_timed
        self._pool = list(arrays)  # and then the extra ones
        self._is_alone = False
        # These two have each piece once, as it was in the last turn of any loop around it.
        self._jobs: dict[int, Job] = {}
        self._futures: dict[int, tuple[Future, int]] = {}
        self._exposed = 0  # so many of the jobs came before a piece that can fail
        self._risks: list[Future] = []  # if one of these fails, the phases after it must not run
        self._failures: list[Failure] = []

    @property
    def futures(self) -> list[tuple[Future, int]]:
        """Each with its work."""
        return list(self._futures.values())

    def submit(self, arrangement: Arrangement) -> None:
        self._is_alone = len(arrangement.cut.nodes) == 1
        self._pool += [new(*extra, None) for extra in arrangement.extras]
        try:
            self._submit_steps(arrangement.steps)
        except BaseException as error:
            self._spoil(error)
            raise

    def outcome(self, given: list[Any], waits: bool) -> Any:
        """What the kernel returns, or the error of any piece, if the caller has to wait for it."""
        bind: Any = next(reversed(self._jobs.values())).bind if self._jobs else None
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

    def _submit_steps(self, steps: Sequence[Wave | TimeLoop]) -> None:
        for kind, run in itertools.groupby(steps, type):
            if kind is Wave:
                self._submit_waves(cast("Iterator[Wave]", run))
            else:
                for loop in cast("Iterator[TimeLoop]", run):
                    self._repeat(loop)

    def _repeat(self, loop: TimeLoop) -> None:
        turns = evaluate(loop.turns, self._input) if loop.turns else math.inf
        for turn in itertools.count():
            is_over = turn >= turns or (loop.flag is not None and self._is_set(*loop.flag))
            has_failed = any(future.failure for future in self._risks)
            if has_failed or not is_over:  # a last turn hands a failure on to all that it writes
                self._submit_steps(loop.body)
            if has_failed or is_over:
                return

    def _input(self, value: ir.Input) -> int:
        if value.name == "scalar":
            return int(self._scalars[value.key[0]])
        return self._plan.analysis.inputs[value]

    def _is_set(self, array: int, column: int) -> bool:
        """Wait for a flag. If it has been lost to a failure, so has the rest of the launch."""
        flag = section_of(self._pool[array][0, column, ...]).whole("r")
        job = Job(self._plan.name, nodes.host(), [flag], look := _Look(), is_traced=False)
        job.siblings, job.waits = Siblings(tuple(self._risks), self._failures, False), True
        self._risks = [submit(job, self._scope)]
        graph.wait(self._risks)
        return look.is_set

    def _submit_waves(self, waves: Iterable[Wave]) -> None:
        keep_pace()
        with monitor:  # so that neither Ctrl-C nor another thread comes between two pieces
            if any([section_of(array).storage.is_restricted for array in self._arrays]):  # noqa: C419
                for operand in operands_of(self._plan, self._arrays):
                    check_access(self._plan.name, operand)
            for wave in waves:
                self._submit_wave(wave)
            if self._exposed:
                self._share_fate(list(self._jobs.values())[: self._exposed])

    def _submit_wave(self, wave: Wave) -> None:
        for blank in wave.blanks:
            submit(self._fill(blank), self._scope)
        jobs = [
            job_for(piece, self._pool, self._scalars, self._is_alone and piece.plan is self._plan)
            for piece in wave.pieces
        ]
        earlier, risks = len(self._jobs), []
        siblings = Siblings((*self._risks, *self._send_halos(jobs)), self._failures, self._is_timed)
        for piece, job in zip(wave.pieces, jobs, strict=True):
            job.siblings = siblings
            future = submit(job, self._scope)
            self._jobs[id(piece)], self._futures[id(piece)] = job, (future, piece.plan.work)
            if piece.plan.analysis.variant.checks:
                risks.append(future)
        if risks:  # which follow the earlier ones, and so stand for them too
            self._risks, self._exposed = risks, earlier

    def _fill(self, blank: Blank) -> Job:
        operand = section_of(self._pool[blank.array]).whole("w")
        job = Job(self._plan.name, blank.node, [operand], lambda to: Fill(to[0], blank.element))
        job.siblings, job.is_traced = Siblings((), self._failures, False), False
        return job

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
        if not self._futures:
            return
        error = RuntimeError(f"{self._plan.name} was cut short by {cause!r} when partly done")
        graph.unreported.pop(failure := Failure(error))  # the caller is getting the cause
        operands = [o.with_boxes((), o.writes) for o in operands_of(self._plan, self._arrays)]
        job = Job(self._plan.name, nodes.host(), operands, lambda _: Failed(error), is_traced=False)
        job.siblings = Siblings((), [failure], False)
        submit(job, self._scope)
