"""The `debug` device: calls run in Python on the calling thread, and raise at once."""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from triga.runtime.array import Array, lend
from triga.runtime.array import array as new_array
from triga.runtime.launch.arguments import replace_arrays
from triga.runtime.memory.section import section_of
from triga.runtime.memory.storage import AN_ELEMENT, Mode, Storage
from triga.runtime.scope import Scope
from triga.runtime.submit import check_allowed


def run_kernel(
    function: Any, names: Sequence[str], values: Sequence[Any], grid: Any, scope: Scope
) -> Any:
    from triga.debug import interpret

    found: list[Any] = []

    def collect(name: str, array: Any) -> Any:
        found.append(array)
        return array

    def substitute(replace: Callable[[str, Any], Any]) -> tuple[Any, ...]:
        return tuple(replace_arrays(n, v, replace) for n, v in zip(names, values, strict=True))

    substitute(collect)
    storages = [section_of(array).storage if isinstance(array, Array) else None for array in found]

    def run(hosts: list[Any]) -> Any:
        remaining = iter(hosts)
        try:
            args = substitute(lambda *_: next(remaining))
            groups, size = grid or (None, None)
            result = interpret(function, args, groups, size, _copy_to_host)
        except ValueError as error:
            if "read-only" in str(error) and any(s.is_element for s in storages if s):
                error.add_note(f"An argument is {AN_ELEMENT}")
            if "read-only" in str(error) and any(s.is_shared_on_gpu for s in storages if s):
                error.add_note("The debugger cannot write to an array that is shared on a GPU")
            raise
        if result is not None:
            check_allowed(f"{function.__name__}, which returns a value,", scope)
        return _handed_back(result, dict(zip(map(id, hosts), found, strict=True)))

    modes: list[Mode] = ["r" if s and _is_only_read(s) else "rw" for s in storages]
    return run_on_host(function.__name__, found, modes, run, scope)


def _handed_back(result: Any, known: dict[int, Any]) -> Any:
    """As other devices return arrays: an argument as itself, and any other as a new one."""
    new = new_array if any(isinstance(each, Array) for each in known.values()) else _in_c_order

    def convert(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            if id(value) not in known:
                known[id(value)] = new(value)
            return known[id(value)]
        if isinstance(value, tuple):
            return tuple.__new__(type(value), map(convert, value))
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            value = copy.copy(value)
            for field in dataclasses.fields(value):
                object.__setattr__(value, field.name, convert(getattr(value, field.name)))
        return list(map(convert, value)) if isinstance(value, list) else value

    return convert(result)


def _in_c_order(values: Any) -> Any:
    return np.array(values, order="C")


def _is_only_read(storage: Storage) -> bool:
    return storage.read_only or storage.is_element or storage.is_shared_on_gpu


def _copy_to_host(array: Any) -> Any:
    return replace_arrays("a global", array, lambda _, plain: np.asarray(plain))


def run_on_host(
    name: str, arrays: list[Any], modes: list[Mode], run: Callable[[list[Any]], Any], scope: Scope
) -> Any:
    """Call `run` with the arrays as NumPy arrays; or, in a recording, have that done later."""
    if scope.recording is None:
        return _now(name, arrays, modes, run)
    check_allowed(name, scope, waits=any(isinstance(array, np.ndarray) for array in arrays))
    scope.record(functools.partial(_now, name, arrays, modes, run))
    return None


def _now(name: str, arrays: list[Any], modes: list[Mode], run: Callable[[list[Any]], Any]) -> Any:
    ours = [number for number, array in enumerate(arrays) if isinstance(array, Array)]
    hosts = list(arrays)
    if ours:
        lent = lend(name, [arrays[n] for n in ours], [modes[n] for n in ours])
        for number, host in zip(ours, lent, strict=True):
            hosts[number] = host
    return run(hosts)
