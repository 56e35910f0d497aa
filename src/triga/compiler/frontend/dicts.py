"""A dict whose keys are known at compile time, as a record with one field for each key.

So it passes through branches, loops and helpers as any record does. Its methods are written in the
kernel language.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, ClassVar

from triga.language.arrays.primitives import at_compile_time, refuse


class Entries:
    """The base of a class for each sequence of keys."""

    names: ClassVar[tuple[Any, ...]]
    __hash__ = object.__hash__

    def keys(self) -> tuple[Any, ...]:
        return self.names

    def values(self) -> tuple[Any, ...]:
        return fields_of(self)

    def items(self) -> tuple[tuple[Any, Any], ...]:
        return tuple(zip(self.names, fields_of(self), strict=True))

    def get(self, key: Any, default: Any = None) -> Any:
        position = at_compile_time(_position, self.names, key)
        return default if position is None else fields_of(self)[position]

    def __getitem__(self, key: Any) -> Any:
        if key not in self.names:
            raise KeyError(key)
        return self.get(key)

    def __repr__(self) -> str:
        return repr(dict(self.items()))

    def __eq__(self, other: object) -> bool:
        refuse("Kernels do not compare dicts.", "Compare their values.")


def _position(keys: tuple[Any, ...], key: Any) -> int | None:
    return {each: position for position, each in enumerate(keys)}.get(key)


def fields_of(entries: Any) -> tuple[Any, ...]:
    """The compiler knows this one by itself."""
    return tuple(getattr(entries, field.name) for field in dataclasses.fields(entries))


def entries_of(pairs: Mapping[Any, Any]) -> Entries:
    entries: Entries = _class_for(*pairs)(*pairs.values())
    return entries


@lru_cache(maxsize=None, typed=True)
def _class_for(*keys: Any) -> type:
    fields = [f"value{position}" for position in range(len(keys))]
    return dataclasses.make_dataclass(
        "dict",
        fields,
        bases=(Entries,),
        namespace={"names": keys},
        frozen=True,
        eq=False,
        repr=False,
    )
