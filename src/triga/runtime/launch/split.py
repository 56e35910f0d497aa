"""Submits a launch's pieces, unless one device has all the work."""

from __future__ import annotations

import contextlib
import functools
import sys
import time
import warnings
from collections.abc import Sequence
from typing import Any

from triga.runtime.array import Array
from triga.runtime.launch import single
from triga.runtime.launch.arrange import arrange
from triga.runtime.launch.arrangement import Arrangement, Piece, Wave, waves_in
from triga.runtime.launch.pieces import Submission, job_for, jobs_for, with_extras
from triga.runtime.launch.plan import Plan
from triga.runtime.memory import coherence
from triga.runtime.memory.nodes import Node
from triga.runtime.memory.section import section_of
from triga.runtime.scheduler import graph
from triga.runtime.scope import Scope
from triga.runtime.slabs.balance import Balancer, Timing, balancer_for
from triga.runtime.submit import Job, Spread


def sole_device(plan: Plan, scope: Scope, arrays: list[Any]) -> Node | None:
    """Of several devices, the one that is to have all of a launch, if any is."""
    if _has_tiles(arrays):
        return _tile_owner(plan, scope, arrays)
    if scope.recording is not None:
        return None
    balancer = balancer_for(scope, arrays, plan)
    balancer.count(plan)
    return balancer.alone if balancer.alone and not balancer.wants_timing(plan) else None


def in_pieces(plan: Plan, scope: Scope, given: list[Any], scalars: list[Any]) -> Any:
    start = time.thread_time()
    loan, arrays, waits = single.take_arrays(plan, given, on_host=False)
    balancer = balancer_for(scope, arrays, plan)
    if scope.recording is not None:
        single.check_recordable(plan, scope, balancer.cut.lead, arrays, scalars, waits)
        scope.record(_Recorded(plan, scope, arrays, scalars))
        _arranged(plan, scope, balancer, arrays, scalars)  # to warn now, and to settle the cut
        return None

    arrangement = _arranged(plan, scope, balancer, arrays, scalars)
    planning = time.thread_time() - start
    is_timed, moved = balancer.wants_timing(plan), coherence.traffic.nbytes
    pieces = Submission(plan, scope, arrays, scalars, arrangement, is_timed)
    try:
        pieces.submit()
    except BaseException:
        graph.abandon(future for future, _ in pieces.futures)
        if loan is not None:
            with contextlib.suppress(Exception):  # nothing may touch the caller's arrays later
                loan.settle(single.operands_of(plan, arrays))
        raise
    if is_timed:
        traffic = max(coherence.traffic.nbytes - moved - plan.numpy_bytes, 0)
        balancer.note(plan, Timing(pieces.futures, traffic, planning))
    try:
        if loan is not None:
            loan.settle(single.operands_of(plan, arrays))
    except Exception as error:
        if not pieces.has_raised(error):  # which comes next, after what the kernel printed
            raise
    return pieces.outcome(given, waits)


def _arranged(
    plan: Plan, scope: Scope, balancer: Balancer, arrays: Sequence[Array], scalars: Sequence[Any]
) -> Arrangement:
    cut = balancer.cut
    arrangement = arrange(plan, arrays, scalars, cut, scope.cap, balancer.is_fixed)
    if balancer.cut is cut:
        balancer.cut = arrangement.cut
    for number, axis in arrangement.axes.items():
        section_of(arrays[number]).storage.cut_axis = axis
    if arrangement.refusal and len(cut.nodes) > 1 and not plan.compiled.has_warned:
        plan.compiled.has_warned = True
        warnings.warn(
            f"kernel `{plan.name}` cannot be split: it {next(waves_in(arrangement.steps)).story}",
            RuntimeWarning,
            stacklevel=_depth_of_caller(),
        )
    return arrangement


def _depth_of_caller() -> int:
    frame, depth = sys._getframe(1), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("triga.runtime"):
        frame, depth = frame.f_back, depth + 1
    return depth


def _has_tiles(arrays: Sequence[Any]) -> bool:
    tiles = [section_of(array).tile for array in arrays if type(array) is Array]
    return any(tiles)


def _tile_owner(plan: Plan, scope: Scope, arrays: Sequence[Any]) -> Node:
    tiles = (section_of(arrays[n]).tile for n in sorted(plan.written) if type(arrays[n]) is Array)
    return scope.owner(next(tiles, None))


def explain(plan: Plan, scope: Scope, given: list[Any], scalars: list[Any]) -> list[str]:
    """Where each part of a launch would run, if that is not simply the one device."""
    if scope.splits and _has_tiles(given):
        return [f"runs whole on {_tile_owner(plan, scope, given).name}, as it works on tiles"]
    _, arrays, _ = single.take_arrays(plan, given, on_host=False)
    balancer = balancer_for(scope, arrays, plan)
    arrangement = arrange(plan, arrays, scalars, balancer.cut, scope.cap, balancer.is_fixed)
    waves = list(waves_in(arrangement.steps))
    stories = [wave.story for wave in waves]
    is_whole = [piece.plan for wave in waves for piece in wave.pieces] == [plan]
    if arrangement.refusal or not is_whole:
        return stories
    if not balancer.is_fixed and (balancer.alone or arrangement.is_too_brief):
        return [f"{stories[0]}, because the other devices would not pay"]
    return stories if scope.splits else []


class _Recorded(Spread):
    def __init__(self, plan: Plan, scope: Scope, arrays: list[Array], scalars: list[Any]) -> None:
        self._plan, self._arrays, self._scalars = plan, arrays, scalars
        self._scope = scope.unrecorded
        self._on = functools.cache(self._job)
        self._last: tuple[Arrangement, list[list[Job]]] | None = None

    def __call__(self) -> None:
        plan, scope, arrays, scalars = self._plan, self._scope, self._arrays, self._scalars
        node = sole_device(plan, scope, arrays)
        if not node or single.as_job(plan, scope.alone(node), arrays, scalars) is NotImplemented:
            in_pieces(plan, scope, arrays, scalars)

    def job(self) -> Job | None:
        balancer = balancer_for(self._scope, self._arrays, self._plan)
        if not balancer.alone or balancer.is_timing or balancer.wants_timing(self._plan):
            return None
        return self._on(balancer.alone)

    def waves(self) -> list[list[Job]] | None:
        plan, scope, arrays, scalars = self._plan, self._scope, self._arrays, self._scalars
        balancer = balancer_for(scope, arrays, plan)
        if balancer.alone or balancer.wants_timing(plan):
            return None
        arrangement = _arranged(plan, scope, balancer, arrays, scalars)
        if not (self._last and self._last[0] is arrangement):
            waves = [step for step in arrangement.steps if isinstance(step, Wave)]
            if len(waves) < len(arrangement.steps):  # a time loop is a relay of its own
                return None
            pool = with_extras(arrays, arrangement)
            self._last = arrangement, [jobs_for(wave, pool, scalars) for wave in waves]
        return self._last[1]

    def count(self, times: int) -> None:
        balancer_for(self._scope, self._arrays, self._plan).count(self._plan, times)

    def _job(self, node: Node) -> Job:
        whole = Piece(node, self._plan, range(len(self._arrays)), ())
        return job_for(whole, self._arrays, self._scalars, wants_whole=True)
