"""Sorts the values that a loop carries into plain reductions and selections."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import NamedTuple

from triga.compiler.analysis.reductions import Chains, NoReductionError
from triga.compiler.analysis.selections import Selection, find_selection
from triga.compiler.ir import nodes as ir


class Carries(NamedTuple):
    plain: Mapping[ir.Variable, str]  # with the operation of each
    selections: tuple[Selection, ...]


def sort_carried(loop: ir.Loop | ir.Parallel, given: Collection[ir.Value] = ()) -> Carries:
    """Raises `NoReductionError` for one that is neither. The `given` ones may be anything."""
    plain = [value for value in loop.carried if value not in given]
    selections: list[Selection] = []
    while True:
        try:
            chains = Chains(loop, plain)
            return Carries({v: chains.operation_of(v) for v in plain}, tuple(selections))
        except NoReductionError as error:
            try:
                selections.append(selection := find_selection(loop, error.carried))
            except NoReductionError as closer:
                raise (closer if closer.hint else error) from None
            if not set(selection.members) <= set(plain):
                raise
            plain = [value for value in plain if value not in selection.members]
