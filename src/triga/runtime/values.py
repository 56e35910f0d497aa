"""Gives a task its values as they were at the call.

Each list, dict, array or other piece of data in a value gets a *twin*: a copy, which the task sees
in its place. Pending tasks share one twin for as long as the caller leaves the original alone, so
they see each other's changes as they would without it. A task's changes are written to the
original when it ends. If the caller has changed that too, one change would be lost: the task fails.

What cannot be copied, or is there to be shared, stays itself: a lock, an event, a queue, a file.
"""

from __future__ import annotations

import array
import collections
import copy
import dataclasses
import functools
import operator
import os
import pickle
import threading
import types
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from triga.runtime.array import Array

State = list[Any]  # the objects that a value holds, or its bytes


class _Kind(NamedTuple):
    """How to take one sort of value apart, and put it together again."""

    read: Callable[[Any], State]
    write: Callable[[Any, State], None] | None  # None for a tuple, and for what is flat
    is_flat: bool = False  # it holds bytes, and not objects


def _write_items(value: Any, items: State) -> None:
    if isinstance(value, list):
        value[:] = items  # in one step, since the caller may be looking
    else:
        value.clear()
        value.extend(items)


def _write_set(value: set[Any], items: State) -> None:
    value.intersection_update(items)
    value.update(items)


def _read_pairs(value: dict[Any, Any]) -> State:
    return [part for pair in list(value.items()) for part in pair]


def _write_pairs(value: dict[Any, Any], parts: State) -> None:
    keys = parts[::2]
    if not _same(list(value), keys[: len(value)]):  # some have gone, or moved
        value.clear()
    for key, item in zip(keys, parts[1::2], strict=True):
        value[key] = item


def _attributes(value: object) -> dict[str, Any]:
    state: Any = object.__getstate__(value)  # a dict, or two if there are slots
    return {**(state[0] or {}), **state[1]} if isinstance(state, tuple) else dict(state or {})


def _write_attributes(value: object, parts: State) -> None:
    for name in _attributes(value).keys() - parts[::2]:
        object.__delattr__(value, name)
    for name, item in zip(parts[::2], parts[1::2], strict=True):
        object.__setattr__(value, name, item)


def _read_array(value: Any) -> State:
    parts = (value, value.mask) if hasattr(value, "mask") else (value,)
    return [np.asarray(part).tobytes() for part in parts]


_ARRAY = _Kind(_read_array, None, is_flat=True)
_OTHER_ARRAY = _Kind(lambda value: [pickle.dumps(value)], None, is_flat=True)  # CuPy's, PyTorch's
_BYTES = _Kind(lambda value: [bytes(value)], None, is_flat=True)
_OBJECT = _Kind(lambda value: _read_pairs(_attributes(value)), _write_attributes)
_TUPLE = _Kind(list, None)
_KINDS = {
    tuple: _TUPLE,
    list: _Kind(list, _write_items),
    collections.deque: _Kind(list, _write_items),
    set: _Kind(list, _write_set),
    dict: _Kind(_read_pairs, _write_pairs),
    np.ndarray: _ARRAY,
    bytearray: _BYTES,
    array.array: _BYTES,
    types.SimpleNamespace: _OBJECT,
}
_COPYING_HOOKS = "__new__", "__reduce__", "__reduce_ex__", "__getstate__"


@functools.lru_cache(maxsize=1024)
def kind_of(cls: type) -> _Kind | None:
    """None for a class whose instances cannot change, or are not data."""
    if _is_resource(cls) or issubclass(cls, np.memmap):
        return None
    for base, kind in _KINDS.items():
        if issubclass(cls, base):
            return kind
    if hasattr(cls, "__dlpack__") and hasattr(cls, "__setitem__"):
        return None if cls is Array or cls.__module__.startswith("jax") else _OTHER_ARRAY
    is_plain = all(getattr(cls, hook) is getattr(object, hook) for hook in _COPYING_HOOKS)
    return _OBJECT if is_plain or dataclasses.is_dataclass(cls) else None


@functools.lru_cache(maxsize=1024)
def _is_resource(cls: type) -> bool:
    """Whether its instances stand for something outside themselves, as a lock or a file does."""
    is_released = hasattr(cls, "__exit__") or hasattr(cls, "__del__")
    return (is_released and not issubclass(cls, os.PathLike)) or cls.__module__.startswith("mpi4py")


def _stays_itself(value: Any, kind: _Kind) -> bool:
    if kind is _ARRAY:
        return value.base is None and not value.flags.writeable
    if kind is not _OBJECT or dataclasses.is_dataclass(value) or type(value) in _KINDS:
        return False
    # Without attributes it is a sentinel. An event or a queue is known by the lock that it holds.
    held = _attributes(value).values()
    return not held or any(_is_resource(item.__class__) for item in held)


def _same(one: State, two: State) -> bool:
    return len(one) == len(two) and all(map(operator.is_, one, two))


class Twin:
    """A value's copy, and what each of the two held when they last agreed."""

    copy: Any

    def __init__(self, original: Any, kind: _Kind) -> None:
        self.original, self.kind = original, kind
        self.original_state = self.copy_state = kind.read(original)
        self.parts: list[Twin] = []  # of the values that it holds

    def holds(self, value: Any, state: State) -> bool:
        now = self.kind.read(value)
        return now == state if self.kind.is_flat else _same(now, state)

    def family(self) -> list[Twin]:
        """This twin, and those of all the values inside it."""
        found, seen = [self], {self}
        for twin in found:
            new = [part for part in dict.fromkeys(twin.parts) if part not in seen]
            seen.update(new)
            found += new
        return found

    def is_current(self) -> bool:
        return all(twin.holds(twin.original, twin.original_state) for twin in self.family())

    def write_back(self) -> None:
        self.copy_state = self.kind.read(self.copy)
        if self.kind.write is None:
            self.original[slice(None) if self.kind is _BYTES else ...] = self.copy
        else:
            originals = {id(part.copy): part.original for part in self.parts}
            self.kind.write(self.original, [originals.get(id(x), x) for x in self.copy_state])
        self.original_state = self.kind.read(self.original)


# By the original's id, which a twin keeps from being reused; and by the recording, if any.
_twins: weakref.WeakValueDictionary[tuple[int, int], Twin] = weakref.WeakValueDictionary()
_lock = threading.RLock()


class Values:
    """The twins of one call's values. A recording's are its own, so that they stay as they were."""

    def __init__(self, values: dict[int, Any], recording: object) -> None:
        self._group = id(recording)
        self._made: dict[int, Twin] = {}
        with _lock:
            self._twins = {n: twin for n, value in values.items() if (twin := self._twin_of(value))}

    def substitute(self, args: list[Any]) -> None:
        for number, twin in self._twins.items():
            args[number] = twin.copy

    def write_back(self) -> int | None:
        """Pass on what the task changed. Return an argument that the caller has changed too."""
        clash = None
        with _lock:
            for number, whole in self._twins.items():
                for twin in whole.family():
                    if twin.holds(twin.copy, twin.copy_state):
                        continue
                    if twin.holds(twin.original, twin.original_state):
                        twin.write_back()
                    else:
                        clash = number
        return clash

    def _twin_of(self, value: Any) -> Twin | None:
        kind = kind_of(value.__class__)
        if kind is None or _stays_itself(value, kind):
            return None
        twin = self._made.get(id(value))
        if twin is None:
            twin = _twins.get((id(value), self._group))
            if twin is None or not twin.is_current():
                twin = self._make(value, kind)
            _twins[id(value), self._group] = self._made[id(value)] = twin
        return twin if twin.copy is not value else None

    def _make(self, value: Any, kind: _Kind) -> Twin:
        twin = Twin(value, kind)
        if kind.is_flat:
            twin.copy = copy.deepcopy(value) if kind is _OTHER_ARRAY else copy.copy(value)
            if kind is _OTHER_ARRAY:  # its pickle may name its memory. This also waits for the copy
                twin.copy_state = kind.read(twin.copy)
            return twin
        if kind is _TUPLE:
            twin.copy = value
        else:
            twin.copy = value.__new__(type(value)) if kind is _OBJECT else copy.copy(value)
            self._made[id(value)] = twin  # before its parts, which may lead back to it
        state = list(twin.original_state)
        # A dict's keys and a set's members are looked up by what they are, so they stay themselves.
        first, step = (1, 2) if isinstance(value, dict) else (0, 1)
        for place in () if isinstance(value, set) else range(first, len(state), step):
            if part := self._twin_of(state[place]):
                state[place] = part.copy
                twin.parts.append(part)
        if kind.write is not None:
            if twin.parts or kind is _OBJECT:
                kind.write(twin.copy, state)
            twin.copy_state = kind.read(twin.copy)
        elif twin.parts:
            twin.copy, twin.copy_state = tuple.__new__(type(value), state), state
        return twin


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_after_fork)
