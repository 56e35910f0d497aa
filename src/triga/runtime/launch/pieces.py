"""Submits the pieces of one launch, so that they succeed or fail as one launch would."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from triga.backends.formulas import MOST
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
from triga.runtime.scheduler.graph import NOTHING, Failed, Failure, Future
from triga.runtime.scheduler.monitor import monitor
from triga.runtime.scope import Scope
from triga.runtime.slabs import relay
from triga.runtime.slabs.relay import Cast, Look, Relay
from triga.runtime.slabs.timetable import Waves
from triga.runtime.submit import Job, Siblings, check_access, keep_pace, submit


def job_for(piece: Piece, arrays: Sequence[Array], scalars: list[Any], wants_whole: bool) -> Job:
    plan = piece.plan
    own = [arrays[n] if piece.part is None else arrays[n][*piece.part, ...] for n in piece.arrays]
    operands = operands_of(plan, own, wants_whole)
    values = [] if piece.place is None else [*scalars, *piece.place]
    return Job(plan.name, piece.node, operands, Binder(plan, piece.node, values), talks=plan.talks)


def jobs_for(wave: Wave, arrays: Sequence[Array], scalars: list[Any]) -> list[Job]:
    """Its blanks, and then its pieces."""
    fills = [_fill(blank, arrays[blank.array]) for blank in wave.blanks]
    return fills + [job_for(piece, arrays, scalars, wants_whole=False) for piece in wave.pieces]


def with_extras(arrays: Sequence[Array], arrangement: Arrangement) -> list[Array]:
    return [*arrays, *(new(*extra, None) for extra in arrangement.extras)]


def _fill(blank: Blank, array: Array) -> Job:
    operands = [section_of(array).whole("w")]
    return Job("fill", blank.node, operands, lambda to: Fill(to[0], blank.element), is_traced=False)


def _is_on(node: Node, operand: Operand) -> bool:
    windows = operand.storage.windows.get(node, ())
    return any(boxes.contains(box, operand.needs or ()) for box in windows)


class Submission:
    """Waves that recur go together, as a relay. Of any others, each piece is a job."""

    def __init__(
        self,
        plan: Plan,
        scope: Scope,
        arrays: list[Array],
        scalars: list[Any],
        arrangement: Arrangement,
        is_timed: bool,
    ) -> None:
        self._plan, self._scope, self._arrays, self._scalars = plan, scope, arrays, scalars
        self._is_timed = is_timed
        self._arrangement, self._pool = arrangement, with_extras(arrays, arrangement)
        # These two have each piece once, as it was in the last turn of any loop around it.
        self._pieces: dict[int, Piece] = {}
        self._futures: dict[int, tuple[Future, int]] = {}
        self._exposed = 0  # so many of the pieces came before one that can fail
        self._last: Any = None  # the `Binder` of the last job, which may have a result
        self._risks: list[Future] = []  # if one of these fails, the phases after it must not run
        self._failures: list[Failure] = []
        self._is_complete = False

    @property
    def futures(self) -> list[tuple[Future, int]]:
        """Each with its work."""
        return list(self._futures.values())

    def submit(self) -> None:
        try:
            self._submit_steps(self._arrangement.steps)
        except BaseException as error:
            if not self._is_complete:  # as it is if Ctrl-C was held back until the end
                self._spoil(error)
            raise

    def outcome(self, given: list[Any], waits: bool) -> Any:
        """What the kernel returns, or the error of any piece, if the caller has to wait for it."""
        bind = self._last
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
        waves: list[Wave] = []
        for step in steps:
            if isinstance(step, Wave):
                waves.append(step)
            else:
                self._submit_waves(waves)
                self._repeat(step)
                waves = []
        self._submit_waves(waves, are_last=steps is self._arrangement.steps)

    def _repeat(self, loop: TimeLoop) -> None:
        turns = evaluate(loop.turns, self._input) if loop.turns else MOST
        waves = [step for step in loop.body if isinstance(step, Wave)]
        flag = loop.flag and section_of(self._pool[loop.flag[0]][0, loop.flag[1], ...]).whole("r")
        for turn in itertools.count():
            is_over = turn >= turns or (flag is not None and self._is_set(flag))
            has_failed = bool(self._failures) or any(future.failure for future in self._risks)
            is_free = not (is_over or has_failed or (self._is_timed and not turn))
            if is_free and len(waves) == len(loop.body) and self._relay(waves, turns - turn, flag):
                if flag:
                    graph.wait(self._risks)  # as it does on one device, so that Ctrl-C can end it
                return
            if has_failed or not is_over:  # a last turn hands a failure on to all that it writes
                self._submit_steps(loop.body)
            if has_failed or is_over:
                return

    def _input(self, value: ir.Input) -> int:
        if value.name == "scalar":
            return int(self._scalars[value.key[0]])
        return self._plan.analysis.inputs[value]

    def _is_set(self, flag: Operand) -> bool:
        """Wait for a flag. If it has been lost to a failure, so has the rest of the launch."""
        job = Job(self._plan.name, nodes.host(), [flag], look := Look(), is_traced=False)
        job.siblings, job.waits = Siblings(tuple(self._risks), self._failures, False), True
        self._risks = [submit(job, self._scope)]
        graph.wait(self._risks)
        return look.is_set

    def _submit_waves(self, waves: Iterable[Wave], are_last: bool = False) -> None:
        keep_pace()
        with monitor:  # so that neither Ctrl-C nor another thread comes between two pieces
            if any([section_of(array).storage.is_restricted for array in self._arrays]):  # noqa: C419
                for operand in operands_of(self._plan, self._arrays):
                    check_access(self._plan.name, operand)
            for is_plain, run in itertools.groupby(waves, lambda wave: wave.is_plain):
                some = list(run)
                if not (is_plain and self._is_worth_relaying(some) and self._relay(some)):
                    for wave in some:
                        self._submit_wave(wave)
            self._share_fate()
            self._is_complete = are_last

    def _is_worth_relaying(self, waves: Sequence[Wave]) -> bool:
        """Its lists take milliseconds to make, which only a launch that recurs can repay."""
        is_known = (key := (id(waves[0]), len(waves), False)) in self._arrangement.relays
        self._arrangement.relays.setdefault(key, None)
        return is_known and self._plan.case.on_arrays and not self._is_timed

    def _relay(self, waves: Sequence[Wave], times: int = 1, flag: Operand | None = None) -> bool:
        """Submit them as one future, if that can be done."""
        if not relay.is_possible(self._scope):
            return False

        def jobs() -> Waves:
            return relay.until(flag, [jobs_for(wave, self._pool, self._scalars) for wave in waves])

        storages = [section_of(array).storage for array in self._pool]
        cast = Cast(storages, repr(self._scalars), jobs)  # the text tells -0.0 from 0.0
        relays, key = self._arrangement.relays, (id(waves[0]), len(waves), bool(flag))
        known = relays[key] = relays.get(key) or Relay(cast)
        siblings = Siblings(self._risks, self._failures, False)
        with monitor:  # Ctrl-C may cut its turns short, and must then find its future here
            if (run := known.submit(cast, self._scope, times, siblings)) is None:
                return False
            self._futures[id(known)] = run.future, 0
        if run.can_fail or flag:
            self._risks = [run.future]
        if run.can_fail:
            self._exposed = len(self._pieces)
        self._pieces.update({id(piece): piece for wave in waves for piece in wave.pieces})
        return True

    def _submit_wave(self, wave: Wave) -> None:
        for blank in wave.blanks:
            job = _fill(blank, self._pool[blank.array])
            job.siblings = Siblings((), self._failures, False)
            submit(job, self._scope)
        is_alone = len(self._arrangement.cut.nodes) == 1
        jobs = [
            job_for(piece, self._pool, self._scalars, is_alone and piece.plan is self._plan)
            for piece in wave.pieces
        ]
        earlier, risks = len(self._pieces), []
        siblings = Siblings((*self._risks, *self._send_halos(jobs)), self._failures, self._is_timed)
        for piece, job in zip(wave.pieces, jobs, strict=True):
            job.siblings = siblings
            future = submit(job, self._scope)
            self._pieces[id(piece)], self._futures[id(piece)] = piece, (future, piece.plan.work)
            self._last = job.bind
            if piece.plan.analysis.variant.checks:
                risks.append(future)
        if risks:  # which follow the earlier ones, and so stand for them too
            self._risks, self._exposed = risks, earlier

    def _send_halos(self, jobs: Sequence[Job]) -> list[Future]:
        """A device with one queue must send its halos before it starts, or others would wait."""
        firsts = {job.node: job for job in reversed(jobs)}
        if len(firsts) == 1 or not any(node.backend.has_one_queue for node in firsts):
            return []
        return [
            self._mark(node, [operand.with_boxes(operand.reads, ()) for operand in job.operands])
            for node, job in firsts.items()
        ]

    def _share_fate(self) -> None:
        """If a late phase raises, what the early ones wrote must raise too."""
        if not self._exposed:
            return
        storages = {section_of(array).storage for array in self._arrays}
        for piece in list(self._pieces.values())[: self._exposed]:
            job = job_for(piece, self._pool, self._scalars, wants_whole=False)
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
