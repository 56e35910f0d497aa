"""Chooses how a planned launch runs.

Every launch binds its plan's command list to where the arrays lie, and runs it. What differs is how
much must be settled first. NumPy's arrays on the CPU, and a task's own arguments, are in place
already. So are arrays that the device has leased. Any others are fetched and ordered by a job, or
by one for each piece. Splitting is loaded only once it is needed.
"""

from __future__ import annotations

import functools
from types import ModuleType
from typing import Any

from triga.runtime.launch import replays, single
from triga.runtime.launch.plan import Plan
from triga.runtime.memory.admission import may_lease
from triga.runtime.scheduler import timeline
from triga.runtime.scheduler.monitor import monitor
from triga.runtime.scope import Scope


def launch(plan: Plan, scope: Scope, arrays: list[Any], scalars: list[Any]) -> Any:
    if plan.recordings:
        return replays.launch(plan, scope, arrays, scalars)
    if scope.splits:
        if (node := _split().sole_device(plan, scope, arrays)) is None:
            return _split().in_pieces(plan, scope, arrays, scalars)
        scope = scope.alone(node)
    case = plan.case
    if case.on_arrays and scope.may_lease:
        if may_lease(scope.first, scope.cap):
            with monitor.lock:
                value = single.under_leases(plan, scope, arrays, scalars)
            if value is not NotImplemented:
                return value
    elif case.on_numpy and scope.runs_in_place and (not timeline.logs or scope.task_stream):
        if not case.is_tidy:
            return single.on_tidied_copies(plan, scope.first.lane.stream, arrays, scalars)
        outcome = plan.run(scope.first.lane.stream, arrays, scalars, arrays)
        return outcome and outcome.result(arrays)
    if scope.task_stream is not None:
        return single.in_task(plan, scope, scope.task_stream, arrays, scalars)
    value = single.as_job(plan, scope, arrays, scalars)
    return _split().in_pieces(plan, scope, arrays, scalars) if value is NotImplemented else value


@functools.cache
def _split() -> ModuleType:
    from triga.runtime.launch import split

    return split
