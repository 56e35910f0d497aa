"""The kinds of value that a task gets a copy of, and how to copy, compare and write each."""

from __future__ import annotations

import array
import collections
import copy
import dataclasses
import functools
import inspect
import operator
import os
import pickle
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from triga.runtime.array import Array

State = list[Any]  # the objects that a value holds, or its bytes


class Kind(NamedTuple):
    """How to take one sort of value apart, and put it together again."""

    read: Callable[[Any], State]
    write: Callable[[Any, State], None] | None  # None for a tuple, and for what is flat
    # A flat value holds bytes and not objects. It is copied whole, and assigned from its copy.
    clone: Callable[[Any], Any] | None = None
    assign: Callable[[Any, Any], None] | None = None


def _write_items(value: Any, items: State) -> None:
    if isinstance(value, list):
        value[:] = items  # in one step, since the caller may be looking
    else:
        value.clear()
        value.extend(items)


def _write_set(value: set[Any], items: State) -> None:
    value.intersection_update(items)
    value.update(items)


def _dict_type(value: dict[Any, Any]) -> Any:
    """Whose methods to use. A subclass's own may refuse, or lead to its attributes."""
    return collections.OrderedDict if isinstance(value, collections.OrderedDict) else dict


def _read_pairs(value: dict[Any, Any]) -> State:
    return [part for pair in list(_dict_type(value).items(value)) for part in pair]


def _write_pairs(value: dict[Any, Any], parts: State) -> None:
    base, keys = _dict_type(value), parts[::2]
    if not same(old := list(base.keys(value)), keys[: len(old)]):  # some have gone, or moved
        base.clear(value)
    for key, item in zip(keys, parts[1::2], strict=True):
        base.__setitem__(value, key, item)


def _attributes(value: object) -> dict[str, Any]:
    state: Any = object.__getstate__(value)  # a dict, or two if there are slots
    return {**(state[0] or {}), **state[1]} if isinstance(state, tuple) else dict(state or {})


def _write_attributes(value: object, parts: State) -> None:
    for name in _attributes(value).keys() - parts[::2]:
        object.__delattr__(value, name)
    for name, item in zip(parts[::2], parts[1::2], strict=True):
        if isinstance(getattr(type(value), name, None), types.MemberDescriptorType):  # a slot
            object.__setattr__(value, name, item)
        else:
            vars(value)[name] = item  # past any property of that name


def _read_array(value: Any) -> State:
    parts = (value, value.mask) if hasattr(value, "mask") else (value,)
    return [np.asarray(part).tobytes() for part in parts]


def _read_pickle(value: Any) -> State:
    return [pickle.dumps(value)]


def _assign_elements(value: Any, source: Any) -> None:
    value[...] = source


def _assign_bytes(value: Any, source: Any) -> None:
    value[:] = source


def _assign_state(value: Any, source: Any) -> None:
    if hasattr(type(value), "bit_generator"):  # NumPy's Generator keeps all its state there
        value, source = value.bit_generator, source.bit_generator
    value.__setstate__(copy.deepcopy(source).__reduce_ex__(pickle.HIGHEST_PROTOCOL)[2])


def _read_table(table: Any) -> State:
    """By column, since pandas regroups its memory when it is only read."""
    columns = table.items() if table.ndim == 2 else [(table.name, table)]
    state = [list(axis.names) for axis in table.axes]
    for name, column in ("index", table.index), *columns:
        values = column.to_numpy()
        state.append([name, repr(column.dtype), _read_array(values)])
        if values.dtype.hasobject:  # its bytes are only addresses
            state[-1][-1] = list(map(repr, values))
    return state


_ARRAY = Kind(_read_array, None, copy.copy, _assign_elements)
_OTHER_ARRAY = Kind(_read_pickle, None, copy.deepcopy, _assign_elements)  # CuPy's, PyTorch's
_BYTES = Kind(lambda value: [bytes(value)], None, copy.copy, _assign_bytes)
_GENERATOR = Kind(_read_pickle, None, copy.deepcopy, _assign_state)
_TABLE = Kind(_read_table, None, copy.deepcopy, _assign_state)
OBJECT = Kind(lambda value: _read_pairs(_attributes(value)), _write_attributes)
TUPLE = Kind(list, None)
_KINDS = {
    tuple: TUPLE,
    list: Kind(list, _write_items),
    collections.deque: Kind(list, _write_items),
    set: Kind(list, _write_set),
    dict: Kind(_read_pairs, _write_pairs),
    np.ndarray: _ARRAY,
    bytearray: _BYTES,
    array.array: _BYTES,
    types.SimpleNamespace: OBJECT,
}
_NAMED_KINDS = {  # by name, so that these libraries need not be loaded
    ("numpy", "Generator"): _GENERATOR,
    ("numpy", "BitGenerator"): _GENERATOR,
    ("numpy", "RandomState"): _GENERATOR,
    ("random", "SystemRandom"): None,  # it has no state
    ("random", "Random"): _GENERATOR,
    ("pandas", "DataFrame"): _TABLE,
    ("pandas", "Series"): _TABLE,
}
_COPYING_HOOKS = "__new__", "__reduce__", "__reduce_ex__", "__getstate__"


@functools.lru_cache(maxsize=1024)
def kind_of(cls: type) -> Kind | None:
    """None for a class whose instances cannot change, or are not data."""
    if _is_resource(cls) or issubclass(cls, np.memmap):
        return None
    for base, kind in _KINDS.items():
        if issubclass(cls, base):
            return kind
    library = cls.__module__.partition(".")[0]  # a user's subclass may hold more than it pickles
    for base in cls.__mro__:
        if (library, base.__name__) in _NAMED_KINDS:
            return _NAMED_KINDS[library, base.__name__]
    if hasattr(cls, "__dlpack__") and hasattr(cls, "__setitem__"):
        return None if cls is Array or cls.__module__.startswith("jax") else _OTHER_ARRAY
    is_plain = all(getattr(cls, hook) is getattr(object, hook) for hook in _COPYING_HOOKS)
    return OBJECT if is_plain or dataclasses.is_dataclass(cls) else None


@functools.lru_cache(maxsize=1024)
def _is_resource(cls: type) -> bool:
    """Whether its instances stand for something outside themselves, as a lock or a file does."""
    is_released = hasattr(cls, "__exit__") or hasattr(cls, "__del__")
    return (is_released and not issubclass(cls, os.PathLike)) or cls.__module__.startswith("mpi4py")


def stays_itself(value: Any, kind: Kind) -> bool:
    if kind is _ARRAY:
        return value.base is None and not value.flags.writeable
    if kind is not OBJECT or dataclasses.is_dataclass(value) or type(value) in _KINDS:
        return False
    # Without attributes it is a sentinel. An event or a queue is known by the lock that it holds.
    held = _attributes(value).values()
    return not held or any(_is_resource(item.__class__) for item in held)


def shell_of(value: Any, kind: Kind) -> Any:
    """A new container or object of the same class, for `kind.write` to fill."""
    is_guarded = isinstance(value, dict) and inspect.isfunction(type(value).__setitem__)
    if is_guarded and not isinstance(value, collections.defaultdict):
        return _dict_type(value).__new__(type(value))
    return value.__new__(type(value)) if kind is OBJECT else copy.copy(value)


def same(one: State, two: State) -> bool:
    return len(one) == len(two) and all(map(operator.is_, one, two))
