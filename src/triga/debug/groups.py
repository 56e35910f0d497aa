"""Runs the items of one group, each from one barrier or collective to the next.

An item must be able to pause anywhere, deep in a helper too, so each has a thread to hold its
stack. The threads never run together: the group hands the turn to one item after another. When
all have had theirs, all must be waiting at the same place, or all must have finished. Anything
else is reported, so a barrier cannot hang.
"""

from __future__ import annotations

import contextvars
import copy
import itertools
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from triga.debug.hooks import read_all
from triga.debug.memory import Actor, Array, Memory
from triga.debug.source import Line, is_rewritten
from triga.language.items import Combine, Triple, running_item


class _Meeting(NamedTuple):
    word: str
    calls: tuple[Line, ...]  # The innermost first.
    value: object
    combine: Combine | None


def run_groups(body: Callable[[], object], memory: Memory, groups: Triple, size: Triple) -> None:
    for group_id in _positions(groups):
        _Group(body, memory, group_id, groups, size).run()


class _Group:
    def __init__(
        self, body: Callable[[], object], memory: Memory, at: Triple, groups: Triple, size: Triple
    ) -> None:
        self.body, self.memory = body, memory
        self.actor = Actor("group", _shortened(at, groups))
        self.local_arrays: dict[object, Array] = {}
        self.turn = _held_lock()
        self.items = [_Item(self, local_id, at, size, groups) for local_id in _positions(size)]

    def run(self) -> None:
        try:
            while self.advance():
                pass
        except BaseException as error:
            self.memory.abandoned = True
            for item in self.items:
                item.abandon()
            if isinstance(error, Exception):  # It may only be the effect of an unset value.
                self.memory.report_unset_read()
            raise
        self.memory.report_unset_read()
        for array in self.local_arrays.values():
            self.memory.drop_local(array)

    def advance(self) -> bool:
        """Bring every item to its next meeting, and hold it. False if all finished instead."""
        for item in self.items:
            item.take_turn()
        meetings = [item.meeting for item in self.items if item.meeting]
        if not meetings:
            return False
        waiting = next(item for item in self.items if item.meeting)
        for item in self.items:
            if not item.meeting or item.meeting[:2] != meetings[0][:2]:
                raise RuntimeError(
                    f"uneven barrier: {waiting.describe()}, but {item.describe()}. "
                    "The whole group must reach each barrier and collective."
                )
        self.memory.progress += 1
        if combine := meetings[0].combine:
            results = combine([meeting.value for meeting in meetings])
            for item, result in zip(self.items, results, strict=True):
                item.result = result
        else:
            self.memory.barrier(self.actor)
        return True


class _Item:
    def __init__(
        self, group: _Group, local_id: Triple, group_id: Triple, size: Triple, groups: Triple
    ) -> None:
        self.local_id, self.group_id = local_id, group_id
        self.local_size, self.num_groups = size, groups
        self.group = group
        self.actor = Actor("item", _shortened(local_id, size), group.actor)
        self.meeting: _Meeting | None = None
        self.result: object = None
        self.error: BaseException | None = None
        self.allocations: Counter[object] = Counter()
        self.kernel_frame: FrameType | None = None
        self.turn = _held_lock()
        context = contextvars.copy_context()
        self.thread = threading.Thread(target=context.run, args=[self.main], daemon=True)

    # These run on the launching thread.

    def take_turn(self) -> None:
        self.group.memory.actor = self.actor
        if self.meeting:
            self.meeting = None
            self.turn.release()
        else:
            self.thread.start()
        self.group.turn.acquire()
        if self.error:
            raise self.error

    def abandon(self) -> None:
        if self.meeting:
            self.turn.release()
            self.thread.join()

    def describe(self) -> str:
        if self.meeting:
            calls = ", called from ".join(map(str, self.meeting.calls))
            return f"{self.actor} waits at tg.{self.meeting.word} on {calls}"
        assert self.kernel_frame is not None
        return f"{self.actor} left the kernel on {Line.of(self.kernel_frame)}"

    # These run on the item's own.

    def main(self) -> None:
        running_item.set(self)
        profiler = sys.getprofile()

        def note_frame(frame: FrameType, event: str, argument: object) -> None:
            """Keep the kernel's frame, which remembers its last line after it has returned."""
            if event == "call":
                self.kernel_frame = frame
                sys.setprofile(profiler)

        try:
            sys.setprofile(note_frame)
            self.group.body()
        except BaseException as error:
            self.error = error
        if not self.group.memory.abandoned:
            self.group.turn.release()

    def meet(self, word: str, value: object, combine: Combine | None) -> Any:
        if not self.group.memory.abandoned:
            calls = _user_calls()
            given = copy.deepcopy(read_all(calls[0], value))  # This item may go on to change it.
            self.meeting = _Meeting(word, calls, given, combine)
            self.group.turn.release()
            self.turn.acquire()
        if self.group.memory.abandoned:
            raise SystemExit
        return self.result.copy() if isinstance(self.result, np.ndarray) else self.result

    def barrier(self) -> None:
        self.meet("barrier", None, None)

    def local_array(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> Array:
        calls = _user_calls()
        self.allocations[calls] += 1
        key = calls, self.allocations[calls]
        if key not in self.group.local_arrays:
            self.group.local_arrays[key] = np.zeros(shape, dtype)
            self.group.memory.add_local(self.group.local_arrays[key], calls[0])
        return self.group.local_arrays[key]


def _user_calls() -> tuple[Line, ...]:
    calls = []
    frame: FrameType | None = sys._getframe()
    while frame:
        if is_rewritten(frame.f_code):
            calls.append(Line.of(frame))
        frame = frame.f_back
    return tuple(calls)


def _positions(extent: Triple) -> Iterator[Triple]:
    for z, y, x in itertools.product(*map(range, reversed(extent))):
        yield x, y, z


def _shortened(position: Triple, extent: Triple) -> object:
    """A position as the launch would have spelled it, without the dimensions that it left out."""
    if extent[2] > 1:
        return position
    return position[:2] if extent[1] > 1 else position[0]


def _held_lock() -> threading.Lock:
    lock = threading.Lock()
    lock.acquire()
    return lock
