"""Gives a task its values as they were at the call.

Each list, dict, array or other piece of data in a value gets a *twin*: a copy, which the task sees
in its place. Pending tasks share one twin for as long as the caller leaves the original alone, so
they see each other's changes as they would without it. A task's changes are written to the
original when it ends. If the caller has changed that too, one change would be lost: the task fails.

What cannot be copied, or is there to be shared, stays itself: a lock, an event, a queue, a file.
"""

from __future__ import annotations

import copy
import os
import threading
import weakref
from collections.abc import Iterable
from typing import Any

from triga.runtime.tasks.value_kinds import (
    OBJECT,
    TUPLE,
    Kind,
    State,
    kind_of,
    same,
    shell_of,
    stays_itself,
)


class Twin:
    """A value's copy, and what each of the two held when they last agreed."""

    copy: Any

    def __init__(self, original: Any, kind: Kind) -> None:
        self.original, self.kind = original, kind
        self.original_state = self.copy_state = kind.read(original)
        self.parts: list[Twin] = []  # of the values that it holds
        self.guests: dict[int, Twin] = {}  # by their copies' ids: objects that tasks have put in it

    def holds(self, value: Any, state: State) -> bool:
        now = self.kind.read(value)
        return now == state if self.kind.clone else same(now, state)

    def family(self) -> list[Twin]:
        """This twin, and those of all the values inside it."""
        found, seen = [self], {self}
        for twin in found:
            new = [part for part in dict.fromkeys(twin.parts) if part not in seen]
            seen.update(new)
            found += new
        return found

    def is_current(self) -> bool:
        return all(
            twin.holds(twin.original, twin.original_state) and id(twin.original) not in _keys
            for twin in self.family()
        )

    def write_back(self, objects: dict[int, Twin]) -> None:
        """Copies of these objects become their originals again, as `results[node] = x` needs."""
        self.copy_state = self.kind.read(self.copy)
        if self.kind.assign:
            self.kind.assign(self.original, self.copy)
        elif self.kind.write:
            self.guests |= {key: objects[key] for key in objects.keys() & map(id, self.copy_state)}
            twins = {id(part.copy): part for part in self.parts} | self.guests
            state = [twins[id(x)].original if id(x) in twins else x for x in self.copy_state]
            self.kind.write(self.original, state)
        self.original_state = self.kind.read(self.original)


def _has_identity(value: Any) -> bool:
    """Whether it is an object that is equal only to itself, and so is not equal to its copy."""
    return kind_of(value.__class__) is OBJECT and value.__class__.__hash__ is object.__hash__


# By the original's id, which a twin keeps from being reused; and by the recording, if any.
_twins: weakref.WeakValueDictionary[tuple[int, int], Twin] = weakref.WeakValueDictionary()
# Such objects, by id, while they are keys in some twin. Their copies would not be found there.
_keys: weakref.WeakValueDictionary[int, Twin] = weakref.WeakValueDictionary()
_lock = threading.RLock()


def _note_keys(keys: Iterable[Any], holder: Twin) -> None:
    for key in keys:
        if isinstance(key, tuple | frozenset):
            _note_keys(key, holder)
        elif _has_identity(key):
            _keys[id(key)] = holder


class Values:
    """The twins of one call's values. A recording's are its own, so that they stay as they were."""

    def __init__(self, values: dict[int, Any], recording: object) -> None:
        self._group = id(recording)
        self._made: dict[int, Twin] = {}
        self._unfilled: list[Twin] = []
        with _lock:
            self._twins = self._twins_of(values)
            if _keys and any(id(twin.original) in _keys for _, twin in self._families()):
                # It was copied before it was met as a key. The first twins keep `_keys` filled.
                self._first_twins, self._made = self._made, {}
                self._twins = self._twins_of(values)

    def substitute(self, args: list[Any]) -> None:
        for number, twin in self._twins.items():
            args[number] = twin.copy

    def write_back(self) -> int | None:
        """Pass on what the task changed. Return an argument that the caller has changed too."""
        clash = None
        with _lock:
            families = self._families()
            objects = {id(twin.copy): twin for _, twin in families if _has_identity(twin.copy)}
            for number, twin in families:
                if twin.holds(twin.copy, twin.copy_state):
                    continue
                if twin.holds(twin.original, twin.original_state):
                    twin.write_back(objects)
                else:
                    clash = number
        return clash

    def _families(self) -> list[tuple[int, Twin]]:
        return [(number, twin) for number, whole in self._twins.items() for twin in whole.family()]

    def _twins_of(self, values: dict[int, Any]) -> dict[int, Twin]:
        twins = {number: twin for number, value in values.items() if (twin := self._twin_of(value))}
        while self._unfilled:  # not by recursion, as objects may be linked in long chains
            self._fill(self._unfilled.pop())
        for key, twin in self._made.items():
            _twins[key, self._group] = twin
        return twins

    def _twin_of(self, value: Any) -> Twin | None:
        kind = kind_of(value.__class__)
        if kind is None or stays_itself(value, kind) or id(value) in _keys:
            return None
        twin = self._made.get(id(value))
        if twin is None:
            twin = _twins.get((id(value), self._group))
            if twin is None or not twin.is_current():
                twin = self._make(value, kind)
            self._made[id(value)] = twin
        return twin if twin.copy is not value else None

    def _make(self, value: Any, kind: Kind) -> Twin:
        twin = Twin(value, kind)
        if kind.clone:
            twin.copy = kind.clone(value)
            if kind.clone is copy.deepcopy:  # its pickle may name its memory. This waits for it too
                twin.copy_state = kind.read(twin.copy)
        elif kind is TUPLE:
            twin.copy_state = self._copy_parts(twin)
            twin.copy = tuple.__new__(type(value), twin.copy_state) if twin.parts else value
        else:
            twin.copy = shell_of(value, kind)
            self._unfilled.append(twin)
        return twin

    def _fill(self, twin: Twin) -> None:
        value, kind = twin.original, twin.kind
        if isinstance(value, dict | set):
            _note_keys(twin.original_state[:: 2 if isinstance(value, dict) else 1], twin)
        if kind is not OBJECT and (part := self._twin_of(getattr(value, "__dict__", None))):
            object.__setattr__(twin.copy, "__dict__", part.copy)  # a subclass's attributes
            twin.parts.append(part)
        state = self._copy_parts(twin)
        if kind.write and not same(kind.read(twin.copy), state):
            kind.write(twin.copy, state)
        twin.copy_state = kind.read(twin.copy)

    def _copy_parts(self, twin: Twin) -> State:
        value, state = twin.original, list(twin.original_state)
        # A dict's keys and a set's members are looked up by what they are, so they stay themselves.
        first, step = (1, 2) if isinstance(value, dict) else (0, 1)
        for place in () if isinstance(value, set) else range(first, len(state), step):
            if part := self._twin_of(state[place]):
                state[place] = part.copy
                twin.parts.append(part)
        return state


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_after_fork)
