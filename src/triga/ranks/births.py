"""Tells whether two ranks mean the same array, by where and when each made its own.

Ranks make the same Grid calls in the same order, so those calls cut the run into periods that all
agree on. An array's birth is its period, the stack of calls that made it, and its number among
those made there in that period. An array of another library is born when a Grid first sees it.

Unlike births prove nothing, since ranks may make one field in different ways, and some may make
arrays that others do not. Two arrays are different only if each of the two ranks has made both.
"""

from __future__ import annotations

import contextlib
import sys
import weakref
from collections import Counter
from collections.abc import Sequence
from types import FrameType
from typing import NamedTuple


class Period:
    def __init__(self, number: int) -> None:
        self.number = number
        self.made: Counter[int] = Counter()  # at each site
        self.total = 0
        _periods[number] = self


class Label(NamedTuple):
    """A birth in numbers, which can be sent to another rank."""

    call: int  # the period that this use of the array ends
    period: int
    site: int
    number: int  # among those made at that site
    siblings: int  # how many those were
    order: int  # among all those of the period
    total: int  # and how many those were

    def is_distinct_from(self, theirs: Label) -> bool:
        """Whether this rank has made the array that another passes, besides the one it passes.

        That is half of the proof. The other rank must find the same.
        """
        if self.call != theirs.call:  # one has made more calls, on another communicator
            return False
        if self.period == theirs.period and (
            (self.site, self.number) == (theirs.site, theirs.number)
            or (self.order, self.total) == (theirs.order, theirs.total)  # made in different ways
        ):
            return False
        period = _periods.get(theirs.period)
        return period is not None and period.made[theirs.site] == theirs.siblings


SOURCE = slice(4)  # labels that agree in these first fields are of one array, whatever the rest


class Birth(NamedTuple):
    period: Period
    site: int
    number: int
    order: int

    def label(self, call: int) -> Label:
        period, site, number, order = self
        return Label(call, period.number, site, number, period.made[site], order, period.total)


_periods: weakref.WeakValueDictionary[int, Period] = weakref.WeakValueDictionary()
_births: dict[int, Birth] = {}  # by the id of each living array
_now: Period | None = None  # None in a process that is not one of several ranks


def watch() -> None:
    global _now
    _now = _now or Period(0)


def note(array: object) -> None:
    """An array has just been made."""
    if _now is None:
        return
    lines = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        lines.append(frame.f_lineno or 0)
        frame = frame.f_back
    _enter(array, hash(tuple(lines)), _now)  # a hash of integers is the same in every process


def labels(arrays: Sequence[object]) -> list[Label]:
    """End the period, and describe the arguments of the Grid call that ends it."""
    global _now
    ended = _now or Period(0)
    _now = Period(ended.number + 1)
    return [
        (_births.get(id(array)) or _enter(array, position, ended)).label(ended.number)
        for position, array in enumerate(arrays)
    ]


def _enter(array: object, site: int, period: Period) -> Birth:
    birth = Birth(period, site, period.made[site], period.total)
    period.made[site] += 1
    period.total += 1
    with contextlib.suppress(TypeError):  # an array without weak references is new at every call
        weakref.finalize(array, _births.pop, id(array), None).atexit = False
        _births[id(array)] = birth
    return birth
