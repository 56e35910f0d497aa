"""Spares a split launch a new arrangement at every step.

In `traces[step, r] = u[row[r], column[r]]`, `step` decides what is written, so every launch would
be cut into pieces anew, which takes milliseconds. Once a scalar has shown that it never repeats,
launches share a *generic* plan that does not know it. That plan has wider boxes and a few more
checks, so it is used only where those cost little.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from triga.errors import CompileError
from triga.runtime.caches import keep
from triga.runtime.launch.plan import Case, Compiled, Plan
from triga.runtime.memory.section import section_of

_PLANS_BEFORE_GENERIC = 32  # which cost about as much as compiling once more
SMALL_EXCESS = 16 << 20  # bytes, which are quicker to copy than a launch is to plan


def generic_plan(case: Case, arrays: Sequence[Any], scalars: Sequence[Any]) -> Plan | None:
    if case.generic is None and len(case.plans) >= _PLANS_BEFORE_GENERIC:
        case.generic = GenericPlans(case)
    return case.generic and case.generic.plan(arrays, scalars)  # type: ignore[no-any-return]


class GenericPlans:
    def __init__(self, case: Case) -> None:
        spec, plans = case.compiled.spec, list(case.plans.values())
        values = {number: {plan.scalars[number] for plan in plans} for number in spec.decisive}
        counters = {number for number, seen in values.items() if 2 * len(seen) > len(plans)}
        self._compiled = Compiled(spec.name, spec.ignoring(counters)) if counters else None
        self._case = case
        self._plans: dict[object, Plan | None] = {}

    def _exact(self, arrays: Sequence[Any], scalars: Sequence[Any]) -> Plan:
        return Plan(self._case, arrays, scalars)

    def plan(self, arrays: Sequence[Any], scalars: Sequence[Any]) -> Plan | None:
        if self._compiled is None:
            return None
        key = self._compiled.spec.survey_key(scalars), *[array.shape for array in arrays]
        if key not in self._plans:
            keep(self._plans, key, self._make(self._compiled, arrays, scalars))
        plan = self._plans.get(key)
        return plan if plan and _are_apart(arrays, plan) else None

    def _make(
        self, compiled: Compiled, arrays: Sequence[Any], scalars: Sequence[Any]
    ) -> Plan | None:
        exact = self._exact(arrays, scalars)
        try:
            generic = Plan(Case(compiled, self._case.groups, arrays), arrays, scalars)
            generic.exact, generic.excess = self._exact, generic.nbytes - exact.nbytes
        except (CompileError, ValueError):
            return None
        is_modest = generic.excess <= exact.nbytes + SMALL_EXCESS
        serves = compiled.spec.is_as_good(generic.first_survey, exact.first_survey)
        return generic if is_modest and serves else None


def _are_apart(arrays: Sequence[Any], plan: Plan) -> bool:
    """Only an exact plan can tell whether an overlap, or an open `map`, is in the way."""
    if plan.case.on_arrays:
        storages = [section_of(array).storage for array in arrays]
        is_plain = not any([s.maps or s.home for s in storages])  # noqa: C419  # a list is quicker
        return is_plain and all(storages.count(storages[n]) == 1 for n in plan.written)
    return plan.case.on_numpy and not any(
        np.may_share_memory(arrays[written], other)
        for written in plan.written
        for number, other in enumerate(arrays)
        if number != written
    )
