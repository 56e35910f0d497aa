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
    code: int  # a hash of the first three

    def label(self, call: int) -> Label:
        period, site, number, order, _ = self
        return Label(call, period.number, site, number, period.made[site], order, period.total)


_CALL_BITS, _CODE_MASK = 20, (1 << 43) - 1
_REMEMBERED = 4096
_periods: weakref.WeakValueDictionary[int, Period] = weakref.WeakValueDictionary()
_births: dict[int, Birth] = {}  # by the id of each living array
_coded: dict[int, list[Birth]] = {}  # of the arguments of recent calls
_is_watching = False  # only one of several ranks is
_calls = 0
_now: Period | None = None  # made when its first array is


def watch() -> None:
    global _is_watching
    _is_watching = True


def note(array: object) -> None:
    """An array has just been made."""
    if not _is_watching:
        return
    lines = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        lines.append(frame.f_lineno or 0)
        frame = frame.f_back
    _enter(array, hash(tuple(lines)))  # a hash of integers is the same in every process


def identify(arrays: Sequence[object]) -> int:
    """End the period, and give one word for the Grid call that ends it and for its arguments."""
    global _calls, _now
    code = 0
    found: list[Birth] = []
    for array in arrays:
        found.append(birth := _births.get(id(array)) or _enter(array, len(found)))
        code = (3 * code + birth.code) & _CODE_MASK
    if len(_coded) > _REMEMBERED:
        _coded.clear()
    _coded[code], _now = found, None
    _calls += 1
    return code << _CALL_BITS | _calls % (1 << _CALL_BITS)


def parts_of(identity: int) -> tuple[int, int]:
    """What stands for its arrays, and for its call."""
    return divmod(identity, 1 << _CALL_BITS)


def labels(identity: int) -> list[Label]:
    """None, if that call was long ago."""
    code, call = parts_of(identity)
    return [birth.label(call) for birth in _coded.get(code, ())]


def _enter(array: object, site: int) -> Birth:
    global _now
    period = _now = _now or Period(_calls)
    number = period.made[site]
    birth = Birth(period, site, number, period.total, hash((period.number, site, number)))
    period.made[site] += 1
    period.total += 1
    with contextlib.suppress(TypeError):  # an array without weak references is new at every call
        weakref.finalize(array, _births.pop, id(array), None).atexit = False
        _births[id(array)] = birth
    return birth
