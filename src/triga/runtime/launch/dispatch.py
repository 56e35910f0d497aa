"""Sends a launch to one device, or has it split. Splitting is loaded only once it is needed."""

from __future__ import annotations

import functools
from types import ModuleType
from typing import Any

from triga.runtime.launch import single
from triga.runtime.launch.plan import Plan
from triga.runtime.scope import Scope


def launch(plan: Plan, scope: Scope, arrays: list[Any], scalars: list[Any]) -> Any:
    if scope.splits:
        return _split().launch(plan, scope, arrays, scalars)
    return single.launch(plan, scope, arrays, scalars, _in_pieces)


def _in_pieces(plan: Plan, scope: Scope, arrays: list[Any], scalars: list[Any]) -> Any:
    return _split().in_pieces(plan, scope, arrays, scalars)


@functools.cache
def _split() -> ModuleType:
    from triga.runtime.launch import split

    return split
