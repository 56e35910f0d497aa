"""The decisions that heuristics leave open, which `tg.tune` may make otherwise."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeAlias, TypeVar

from triga.compiler.ir import nodes as ir

Setting: TypeAlias = bool | int | str
Picked = TypeVar("Picked", bound=Setting)


class Choices:
    """`open` has, for each decision so far, what was picked and then its alternatives."""

    def __init__(self, given: Iterable[tuple[str, Setting]] = ()) -> None:
        self._given = dict(given)
        self.open: dict[str, tuple[Setting, ...]] = {}

    def pick(self, at: ir.Location, name: str, default: Picked, among: Iterable[Picked]) -> Picked:
        """The default, unless one of the others was asked for. All of them must be legal."""
        key, legal = f"{name} on line {at.line}", [default, *among]
        picked = next((each for each in legal if each == self._given.get(key)), default)
        self.open[key] = tuple(dict.fromkeys([picked, *legal]))
        return picked

    def whether(self, at: ir.Location, name: str, default: bool) -> bool:
        return self.pick(at, name, bool(default), [False, True])
